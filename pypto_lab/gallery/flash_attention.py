"""Flash attention over sequences of different lengths, packed end to end.

Sequence `s` is rows `offsets[s]` to `offsets[s + 1]` of `q`, `k`, `v` and `out`.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

import pypto
from pypto_lab.gallery import online_softmax
from pypto_lab.gallery.example import Example

Heads = pypto.Tensor([pypto.DYNAMIC, pypto.STATIC, pypto.STATIC])  # tokens, heads, head size
Offsets = pypto.Tensor([pypto.DYNAMIC], pypto.DT_INT32)


@dataclass(frozen=True)
class Config:
    causal: bool = True
    query_block: int = 128
    key_block: int = 128
    vector_tile: tuple[int, int] = (32, 128)
    cube_tile: tuple[int, int, int] = (128, 64, 128)


def hide_later_keys(scores: pypto.Tensor, lead: pypto.SymbolicScalar) -> pypto.Tensor:
    """Masks a block of scores whose first query is `lead` positions after its first key."""
    hidden = pypto.full(scores.shape, float("-inf"), pypto.DT_FP32)
    return scores + pypto.triu(hidden, lead + 1)


@pypto.jit
def flash_attention(
    q: Heads, k: Heads, v: Heads, offsets: Offsets, out: Heads, config: Config = Config()
) -> None:
    tokens, heads, size = q.shape
    q_rows, k_rows, v_rows, out_rows = [
        pypto.reshape(tensor, [tokens, heads * size], inplace=True) for tensor in (q, k, v, out)
    ]
    pypto.set_vec_tile_shapes(*config.vector_tile)
    pypto.set_cube_tile_shapes(*[[side, side] for side in config.cube_tile])

    for sequence in pypto.loop(offsets.shape[0] - 1, name="sequences"):
        begin, end = offsets[sequence], offsets[sequence + 1]
        for head in pypto.loop(heads, name="heads"):
            column = head * size
            for row in pypto.loop(begin, end, config.query_block, name="queries"):
                rows = min(end - row, config.query_block)
                queries = pypto.view(
                    q_rows, [config.query_block, size], [row, column], valid_shape=[rows, size]
                )
                running = online_softmax.declare(config.query_block, size)
                visible = row + rows if config.causal else end
                for key in pypto.loop(begin, visible, config.key_block, name="keys"):
                    shape = [config.key_block, size]
                    valid = [min(visible - key, config.key_block), size]
                    keys = pypto.view(k_rows, shape, [key, column], valid_shape=valid)
                    values = pypto.view(v_rows, shape, [key, column], valid_shape=valid)
                    scores = pypto.matmul(queries, keys, pypto.DT_FP32, b_trans=True) * size**-0.5
                    if config.causal and key + config.key_block > row + 1:
                        scores = hide_later_keys(scores, row - key)
                    online_softmax.absorb(running, scores, values, pypto.is_loop_begin(key))
                out_rows[row:, column:] = pypto.cast(running.output / running.total, out.dtype)


def reference(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    offsets: torch.Tensor,
    out: torch.Tensor,
    config: Config = Config(),
) -> None:
    for begin, end in itertools.pairwise(offsets.tolist()):
        queries, keys, values = (x[None, begin:end].transpose(1, 2).float() for x in (q, k, v))
        attended = torch.nn.functional.scaled_dot_product_attention(
            queries, keys, values, is_causal=config.causal
        )
        out[begin:end] = attended[0].transpose(0, 1)


def make_arguments(
    lengths: Sequence[int],
    heads: int,
    head_size: int,
    dtype: torch.dtype = torch.float16,
    causal: bool = True,
) -> tuple[Any, ...]:
    q, k, v = (torch.randn(sum(lengths), heads, head_size).to(dtype) for _ in range(3))
    offsets = torch.tensor([0, *itertools.accumulate(lengths)], dtype=torch.int32)
    return q, k, v, offsets, torch.zeros_like(q), Config(causal)


EXAMPLE = Example(
    "flash_attention",
    flash_attention,
    reference,
    make_arguments,
    sizes={
        "small": {"lengths": (300, 1, 0, 77), "heads": 2, "head_size": 64},
        "large": {"lengths": (1500, 333, 1024, 1239), "heads": 8, "head_size": 128},
    },
    rtol=2e-3,
    atol=1e-3,
)
