"""A SwiGLU feed-forward layer with INT8 weights, whose activations are quantised per token.

Each weight has one FP32 scale per output column. `w_in` holds the gate's columns, then the rest.
"""

from dataclasses import dataclass
from typing import Any

import torch

import pypto
from pypto_lab.gallery.example import Example

Tokens = pypto.Tensor([pypto.DYNAMIC, pypto.STATIC], pypto.DT_BF16)
Weight = pypto.Tensor([pypto.STATIC, pypto.STATIC], pypto.DT_INT8)
Scale = pypto.Tensor([1, pypto.STATIC], pypto.DT_FP32)


@dataclass(frozen=True)
class Config:
    unroll: tuple[int, ...] = (128, 16)
    vector_tile: tuple[int, int] = (2, 2048)
    m: tuple[int, int] = (128, 128)
    k: tuple[int, int] = (128, 512)
    n: tuple[int, int] = (128, 128)


def quantised_linear(x: pypto.Tensor, weight: pypto.Tensor, scale: pypto.Tensor) -> pypto.Tensor:
    """`x @ (weight * scale)` for FP32 `x`, multiplied in INT8."""
    token_scale = pypto.maximum(pypto.amax(pypto.abs(x), -1, keepdim=True), 1e-12) / 127.0
    # The chip has no direct conversion from FP32 to INT8.
    whole = pypto.cast(x / token_scale, pypto.DT_INT32, pypto.CastMode.CAST_RINT)
    narrow = pypto.cast(
        pypto.cast(whole, pypto.DT_FP16), pypto.DT_INT8, satmode=pypto.SaturationMode.ON
    )
    product = pypto.matmul(narrow, weight, pypto.DT_INT32)
    return pypto.cast(product, pypto.DT_FP32) * token_scale * scale


@pypto.jit
def w8a8_ffn(
    x: Tokens,
    w_in: Weight,
    in_scale: Scale,
    w_out: Weight,
    out_scale: Scale,
    out: Tokens,
    config: Config = Config(),
) -> None:
    inner = w_out.shape[0]
    pypto.set_vec_tile_shapes(*config.vector_tile)
    pypto.set_cube_tile_shapes(list(config.m), list(config.k), list(config.n))
    for start, count in pypto.loop_unroll(x.shape[0], unroll_list=list(config.unroll)):
        block = pypto.cast(x[start : start + count, :], pypto.DT_FP32)
        both = quantised_linear(block, w_in, in_scale)
        gate, up = both[:, :inner], both[:, inner:]
        result = quantised_linear(gate * pypto.sigmoid(gate) * up, w_out, out_scale)
        out[start:, :] = pypto.cast(result, out.dtype)


def reference(
    x: torch.Tensor,
    w_in: torch.Tensor,
    in_scale: torch.Tensor,
    w_out: torch.Tensor,
    out_scale: torch.Tensor,
    out: torch.Tensor,
    config: Config = Config(),
) -> None:
    def linear(x: torch.Tensor, weight: torch.Tensor, scale: torch.Tensor) -> torch.Tensor:
        token_scale = x.abs().amax(-1, keepdim=True).clamp(min=1e-12) / 127
        return ((x / token_scale).round() @ weight.float()) * token_scale * scale

    gate, up = linear(x.float(), w_in, in_scale).chunk(2, -1)
    out.copy_(linear(torch.nn.functional.silu(gate) * up, w_out, out_scale))


def make_arguments(tokens: int, width: int, inner: int) -> tuple[Any, ...]:
    def weight(rows: int, columns: int) -> tuple[torch.Tensor, torch.Tensor]:
        scale = (0.5 + torch.rand(1, columns)) / (73 * rows**0.5)  # 73 is the integers' deviation.
        return torch.randint(-127, 128, (rows, columns), dtype=torch.int8), scale

    x = torch.randn(tokens, width).bfloat16()
    return x, *weight(width, 2 * inner), *weight(inner, width), torch.zeros_like(x), Config()


EXAMPLE = Example(
    "w8a8_ffn",
    w8a8_ffn,
    reference,
    make_arguments,
    sizes={
        "small": {"tokens": 147, "width": 128, "inner": 192},
        "large": {"tokens": 512, "width": 2048, "inner": 1536},
    },
    # A last-bit difference in the activation can move one INT8 value by a whole step.
    rtol=2**-7,
    atol=1e-2,
)
