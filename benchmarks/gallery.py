"""The gallery's kernels at both their sizes, against the strongest torch code we know for each."""

import copy
import functools
import itertools
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F

from benchmarks.contest import Action, Cases, Contest, torch_rivals
from pypto_lab.gallery import EXAMPLES


def attention(q: Any, k: Any, v: Any, offsets: Any, out: Any, config: Any) -> dict[str, Action]:
    def attend(dtype: torch.dtype) -> None:
        for begin, end in itertools.pairwise(offsets.tolist()):
            operands = (x[None, begin:end].transpose(1, 2).to(dtype) for x in (q, k, v))
            F.scaled_dot_product_attention(*operands, is_causal=config.causal)

    return {"SDPA": lambda: attend(q.dtype), "SDPA through FP32": lambda: attend(torch.float32)}


def quantised_layer(x: Any, w_in: Any, in_scale: Any, w_out: Any, out_scale: Any) -> Any:
    def linear(x: torch.Tensor, weight: torch.Tensor, scale: torch.Tensor) -> torch.Tensor:
        token_scale = x.abs().amax(-1, keepdim=True).clamp(min=1e-12) / 127
        whole = (x / token_scale).round().to(torch.int8)
        return torch._int_mm(whole, weight) * token_scale * scale

    gate, up = linear(x.float(), w_in, in_scale).chunk(2, -1)
    return linear(F.silu(gate) * up, w_out, out_scale).to(x.dtype)


def delta_rule(q: Any, k: Any, v: Any, g: Any, beta: Any, offsets: Any, state: Any) -> list[Any]:
    """The kernel's algorithm, batched over heads and chunks wherever no state is needed."""
    size, outputs = 64, []
    for memory, (begin, end) in zip(state, itertools.pairwise(offsets.tolist()), strict=True):
        if begin == end:
            continue
        qs, ks, vs, gs, betas = (
            F.pad(x[begin:end], (0, 0, 0, 0, 0, (begin - end) % size))
            .unflatten(0, (-1, size))
            .transpose(1, 2)
            .contiguous()
            for x in (q, k, v, g[..., None], beta[..., None])
        )
        elapsed = gs.cumsum(-2)
        decay = (elapsed - elapsed.mT).tril().exp().tril()
        inverse = torch.linalg.solve_triangular(
            ks @ ks.mT * decay * betas, torch.eye(size), upper=False, unitriangular=True
        )
        values, keys = inverse @ (vs * betas), inverse @ (ks * betas * elapsed.exp())
        scores, queries = qs @ ks.mT * decay, qs * elapsed.exp()
        overall = elapsed[..., -1:, :]
        learners = (ks * (overall - elapsed).exp()).mT
        for i in range(len(qs)):
            correction = values[i] - keys[i] @ memory
            outputs.append(torch.baddbmm(queries[i] @ memory, scores[i], correction))
            memory = torch.baddbmm(memory * overall[i].exp(), learners[i], correction)
    return outputs


# References are written to be read. These do the same work faster, or spare a final copy.
STRONGER: dict[str, Callable[..., dict[str, Action]]] = {
    "flash_attention": attention,
    "w8a8_ffn": lambda *arguments: torch_rivals(quantised_layer, *arguments[:5]),
    "gated_delta_rule": lambda *arguments: {"eager": lambda: delta_rule(*arguments[:7])},
    "softmax": lambda x, *_: torch_rivals(lambda x: torch.softmax(x, -1), x),
    "swiglu": lambda gate, up, *_: torch_rivals(lambda g, u: F.silu(g).mul_(u), gate, up),
    "matmul": lambda a, b, out, _: (
        torch_rivals(torch.matmul, a, b) | {"eager": lambda: torch.matmul(a, b, out=out)}
    ),
    "layer_norm": lambda x, gamma, beta, *_: torch_rivals(
        lambda *operands: torch.native_layer_norm(*operands), x, gamma.shape, gamma, beta, 1e-5
    ),
    "layer_norm_backward": lambda grad, x, gamma, mean, rstd, *_: torch_rivals(
        lambda *operands: torch.ops.aten.native_layer_norm_backward(*operands, [True] * 3),
        *(grad, x, gamma.shape, mean, rstd, gamma, gamma),
    ),
}


def contest(name: str, size: str, **changes: Any) -> Contest:
    example = EXAMPLES[name]
    arguments = example.arguments(size, **changes)
    expected, theirs = example.expected(arguments), copy.deepcopy(arguments)
    rivals = (
        STRONGER[name](*theirs) if name in STRONGER else torch_rivals(example.reference, *theirs)
    )
    products = {}
    if name == "w8a8_ffn":
        x, w_in, _, w_out, *_ = arguments
        products[torch.int8] = len(x) * (w_in.numel() + w_out.numel())
        rivals["through FP32"] = lambda: example.reference(*theirs)
    if name == "paged_attention":  # Its shapes follow the data, so every request would recompile.
        rivals = {"eager": rivals["eager"]}
    return Contest(
        lambda: example.kernel(*arguments),
        rivals,
        lambda: example.check(arguments, expected),
        products=products,
    )


def _cases(*names: str) -> Cases:
    return {
        f"{name}, {size}": functools.partial(contest, name, size)
        for name in names
        for size in EXAMPLES[name].sizes
    }


ATTENTION_CASES = _cases("flash_attention") | {
    f"flash_attention, large, {label}": functools.partial(
        contest, "flash_attention", "large", **changes
    )
    for label, changes in {
        "FP32": {"dtype": torch.float32},
        "not causal": {"causal": False},
    }.items()
}
W8A8_CASES = _cases("w8a8_ffn")
OTHER_CASES = _cases(*(name for name in EXAMPLES if name not in ("flash_attention", "w8a8_ffn")))
