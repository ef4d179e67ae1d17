"""Short chains of vector operations, written as for an NPU: FP32 maths on blocks of rows."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F

import pypto
from benchmarks.contest import (
    DTYPE_LABELS,
    Cases,
    Contest,
    assert_close,
    bytes_of,
    shape_label,
    torch_rivals,
)

Rows = pypto.Tensor([pypto.DYNAMIC, pypto.STATIC])
Weight = pypto.Tensor([1, pypto.STATIC])
BLOCK = 32
EPSILON = 1e-5
SHAPES = (64, 512), (509, 1002), (4096, 4096)


def blocks(x: pypto.Tensor) -> Any:
    pypto.set_vec_tile_shapes(8, 1024)
    return pypto.loop(0, x.shape[0], BLOCK)


def wide(x: pypto.Tensor, start: Any = None) -> pypto.Tensor:
    return pypto.cast(x if start is None else x[start : start + BLOCK, :], pypto.DT_FP32)


def mean(x: pypto.Tensor) -> pypto.Tensor:
    return pypto.sum(x, -1, keepdim=True) * (1.0 / x.shape[-1])


@pypto.jit
def softmax(x: Rows, out: Rows):
    for start in blocks(x):
        scores = wide(x, start)
        weights = pypto.exp(scores - pypto.amax(scores, -1, keepdim=True))
        out[start:, :] = pypto.cast(weights / pypto.sum(weights, -1, keepdim=True), out.dtype)


@pypto.jit
def layer_norm(x: Rows, gamma: Weight, beta: Weight, out: Rows):
    for start in blocks(x):
        block = wide(x, start)
        centred = block - mean(block)
        normed = centred * pypto.rsqrt(mean(centred * centred) + EPSILON)
        out[start:, :] = pypto.cast(normed * wide(gamma) + wide(beta), out.dtype)


@pypto.jit
def rms_norm(x: Rows, gamma: Weight, out: Rows):
    for start in blocks(x):
        block = wide(x, start)
        normed = block * pypto.rsqrt(mean(block * block) + EPSILON)
        out[start:, :] = pypto.cast(normed * wide(gamma), out.dtype)


@pypto.jit
def swiglu(gate: Rows, up: Rows, out: Rows):
    for start in blocks(gate):
        block = wide(gate, start)
        out[start:, :] = pypto.cast(block * pypto.sigmoid(block) * wide(up, start), out.dtype)


@pypto.jit
def bias_gelu_residual(x: Rows, bias: Weight, residual: Rows, out: Rows):
    for start in blocks(x):
        block = wide(x, start) + wide(bias)
        gelu = block * 0.5 * (pypto.erf(block * 0.5**0.5) + 1.0)
        out[start:, :] = pypto.cast(gelu + wide(residual, start), out.dtype)


@pypto.jit
def rope(x: Rows, cos: Rows, sin: Rows, out: Rows):
    half = x.shape[1] // 2
    for start in blocks(x):
        block, c, s = wide(x, start), wide(cos, start), wide(sin, start)
        low, high = block[:, :half], block[:, half:]
        turned = pypto.concat([low * c - high * s, high * c + low * s], -1)
        out[start:, :] = pypto.cast(turned, out.dtype)


@pypto.jit
def quantise(x: Rows, out: Rows, scales: Rows):
    for start in blocks(x):
        block = wide(x, start)
        scale = pypto.amax(pypto.abs(block), -1, keepdim=True) / 127.0
        whole = pypto.cast(block / scale, pypto.DT_INT32, pypto.CastMode.CAST_RINT)
        half = pypto.cast(whole, pypto.DT_FP16)
        out[start:, :] = pypto.cast(half, pypto.DT_INT8, satmode=pypto.SaturationMode.ON)
        scales[start:, :] = scale


def torch_rope(x: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> torch.Tensor:
    low, high = x.chunk(2, -1)
    return torch.cat([low * cos - high * sin, high * cos + low * sin], -1)


def torch_quantise(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    x = x.float()
    scale = x.abs().amax(-1, keepdim=True) / 127
    return (x / scale).round().to(torch.int8), scale


# The kernel, its inputs (full rows, one row, or half rows) and the same work in torch.
WORK: dict[str, tuple[Any, str, Callable[..., Any]]] = {
    "softmax": (softmax, "R", lambda x: torch.softmax(x, -1)),
    "layer norm": (layer_norm, "R11", lambda x, g, b: F.layer_norm(x, x.shape[1:], g[0], b[0])),
    "RMS norm": (rms_norm, "R1", lambda x, g: F.rms_norm(x, x.shape[1:], g[0], EPSILON)),
    "SwiGLU": (swiglu, "RR", lambda gate, up: F.silu(gate).mul_(up)),
    "bias+GELU+residual": (bias_gelu_residual, "R1R", lambda x, b, r: F.gelu(x + b).add_(r)),
    "RoPE": (rope, "RHH", torch_rope),
    "quantisation": (quantise, "R", torch_quantise),
}


def contest(name: str, dtype: torch.dtype, rows: int, width: int) -> Contest:
    kernel, kinds, function = WORK[name]
    shapes = {"R": (rows, width), "1": (1, width), "H": (rows, width // 2)}
    inputs = [torch.randn(shapes[kind]).to(dtype) for kind in kinds]

    def through_fp32() -> tuple[torch.Tensor, ...]:
        result = function(*(x.float() for x in inputs))
        return result if isinstance(result, tuple) else (result.to(dtype),)

    expected = through_fp32()
    outputs = [torch.zeros_like(x) for x in expected]
    rivals = torch_rivals(function, *inputs)
    if name == "softmax":
        spare = torch.zeros_like(inputs[0])
        rivals["eager, out="] = lambda: torch.softmax(inputs[0], -1, out=spare)
    if dtype is not torch.float32:
        rivals["through FP32"] = through_fp32

    def check() -> None:
        for found, wanted in zip(outputs, expected, strict=True):
            assert_close(found, wanted, steps=1)

    arguments = *inputs, *outputs
    return Contest(lambda: kernel(*arguments), rivals, check, bytes_of(*arguments))


CASES: Cases = {
    f"{name} {DTYPE_LABELS[dtype]} {shape_label(*shape)}": functools.partial(
        contest, name, dtype, *shape
    )
    for name, dtype, shape in itertools.product(WORK, (torch.float32, torch.bfloat16), SHAPES)
}
