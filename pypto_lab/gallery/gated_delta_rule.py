"""The gated delta rule of linear attention, a chunk of tokens at a time.

Token by token, a head's state is `S = exp(g) * S`, then `S += beta * outer(k, v - k @ S)`, and its
output is `q @ S`. Within a chunk those corrections form a triangular system, which matrix products
solve. `state` holds each sequence's `S` before the call and after it.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

import pypto
from pypto_lab.gallery.example import Example

Heads = pypto.Tensor([pypto.DYNAMIC, pypto.STATIC, pypto.STATIC], pypto.DT_FP32)
PerHead = pypto.Tensor([pypto.DYNAMIC, pypto.STATIC], pypto.DT_FP32)
Offsets = pypto.Tensor([pypto.DYNAMIC], pypto.DT_INT32)
State = pypto.Tensor([pypto.DYNAMIC, ...], pypto.DT_FP32)  # sequences, heads, key size, value size


@dataclass(frozen=True)
class Config:
    chunk: int = 64
    vector_tile: tuple[int, int] = (32, 128)
    cube_tile: tuple[int, int, int] = (64, 64, 128)


def product(a: pypto.Tensor, b: pypto.Tensor, **transposed: bool) -> pypto.Tensor:
    return pypto.matmul(a, b, pypto.DT_FP32, **transposed)


def invert_unit_triangle(lower: pypto.Tensor) -> pypto.Tensor:
    """The inverse of `I + lower`, by doubling the size of the inverted diagonal blocks."""
    size = lower.shape[0]
    index = pypto.arange(size)
    rows = pypto.expand_clone(pypto.reshape(index, [size, 1]), [size, size])
    # Two indices share a block of `width` exactly when their xor is below `width`.
    apart = pypto.cast(pypto.bitwise_xor(rows, pypto.reshape(index, [1, size])), pypto.DT_FP32)
    inverse = pypto.where(apart < 1.0, 1.0, 0.0) - pypto.where(apart < 2.0, lower, 0.0)
    width = 2
    while width < size:
        joins = pypto.logical_and(apart >= float(width), apart < 2.0 * width)
        inverse = inverse - product(product(inverse, pypto.where(joins, lower, 0.0)), inverse)
        width *= 2
    return inverse


def advance(
    memory: pypto.Tensor,
    q: pypto.Tensor,
    k: pypto.Tensor,
    v: pypto.Tensor,
    g: pypto.Tensor,
    beta: pypto.Tensor,
) -> pypto.Tensor:
    """Moves `memory` past one chunk and returns the chunk's outputs."""
    elapsed = pypto.cumsum(g, 0)
    overall = elapsed[-1:, :]
    # The inner `tril` keeps the unused half from overflowing.
    decay = pypto.tril(pypto.exp(pypto.tril(elapsed - pypto.transpose(elapsed, 0, 1))))
    overlap = pypto.tril(product(k, k, b_trans=True) * decay * beta, -1)
    surprise = (v - product(k, memory) * pypto.exp(elapsed)) * beta
    correction = product(invert_unit_triangle(overlap), surprise)

    earlier = product(q, memory) * pypto.exp(elapsed)
    within = product(product(q, k, b_trans=True) * decay, correction)
    learnt = product(k * pypto.exp(overall - elapsed), correction, a_trans=True)
    memory[:] = memory * pypto.exp(overall) + learnt
    return earlier + within


@pypto.jit
def gated_delta_rule(
    q: Heads,
    k: Heads,
    v: Heads,
    g: PerHead,
    beta: PerHead,
    offsets: Offsets,
    state: State,
    out: Heads,
    config: Config = Config(),
) -> None:
    sequences, heads, key_size, value_size = state.shape
    q_rows, k_rows, v_rows, out_rows = [
        pypto.reshape(x, [x.shape[0], heads * x.shape[2]], inplace=True) for x in (q, k, v, out)
    ]
    state_rows = pypto.reshape(state, [sequences * heads * key_size, value_size], inplace=True)
    pypto.set_vec_tile_shapes(*config.vector_tile)
    pypto.set_cube_tile_shapes(*[[side, side] for side in config.cube_tile])

    for sequence in pypto.loop(sequences, name="sequences"):
        begin, end = offsets[sequence], offsets[sequence + 1]
        for head in pypto.loop(heads, name="heads"):
            home = (sequence * heads + head) * key_size
            memory = pypto.clone(state_rows[home : home + key_size, :])
            for row in pypto.loop(begin, end, config.chunk, name="chunks"):
                rows = min(end - row, config.chunk)
                operands = []
                for tensor in (q_rows, k_rows, v_rows, g, beta):
                    width = tensor.shape[1] // heads
                    chunk = pypto.view(
                        tensor,
                        [config.chunk, width],
                        [row, head * width],
                        valid_shape=[rows, width],
                    )
                    # A token of zeros neither decays the state nor adds to it.
                    operands.append(pypto.fillpad(chunk))
                result = advance(memory, *operands)
                result = pypto.view(result, result.shape, [0, 0], valid_shape=[rows, value_size])
                out_rows[row:, head * value_size :] = result
            state_rows[home:, :] = memory


def reference(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    g: torch.Tensor,
    beta: torch.Tensor,
    offsets: torch.Tensor,
    state: torch.Tensor,
    out: torch.Tensor,
    config: Config = Config(),
) -> None:
    for memory, (begin, end) in zip(state, itertools.pairwise(offsets.tolist()), strict=True):
        for token in range(begin, end):
            memory *= g[token, :, None, None].exp()
            surprise = v[token, :, None] - k[token, :, None] @ memory
            memory += k[token, :, :, None] * (beta[token, :, None, None] * surprise)
            out[token] = (q[token, :, None] @ memory)[:, 0]


def make_arguments(
    lengths: Sequence[int], heads: int, key_size: int, value_size: int
) -> tuple[Any, ...]:
    tokens = sum(lengths)
    q, k = (
        torch.nn.functional.normalize(torch.randn(tokens, heads, key_size), dim=-1)
        for _ in range(2)
    )
    v = torch.randn(tokens, heads, value_size)
    g, beta = -torch.rand(tokens, heads) / 10, torch.rand(tokens, heads)
    offsets = torch.tensor([0, *itertools.accumulate(lengths)], dtype=torch.int32)
    state = torch.randn(len(lengths), heads, key_size, value_size)
    return q, k, v, g, beta, offsets, state, torch.zeros_like(v), Config()


EXAMPLE = Example(
    "gated_delta_rule",
    gated_delta_rule,
    reference,
    make_arguments,
    sizes={
        "small": {"lengths": (150, 0, 3), "heads": 2, "key_size": 32, "value_size": 48},
        "large": {"lengths": (1024, 700, 324), "heads": 8, "key_size": 128, "value_size": 128},
    },
    rtol=1e-4,
    atol=2e-5,
)
