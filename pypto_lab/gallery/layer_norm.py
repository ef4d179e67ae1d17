"""Layer norm, which also saves each row's mean and reciprocal deviation for the backward pass."""

from dataclasses import dataclass
from typing import Any

import torch

import pypto
from pypto_lab.gallery.example import Example

Rows = pypto.Tensor([pypto.DYNAMIC, pypto.STATIC])
Weight = pypto.Tensor([pypto.STATIC], pypto.DT_FP32)
PerRow = pypto.Tensor([pypto.DYNAMIC, 1], pypto.DT_FP32)


@dataclass(frozen=True)
class Config:
    epsilon: float = 1e-5
    block_rows: int = 64
    tile: tuple[int, int] = (4, 1024)


def row_mean(x: pypto.Tensor) -> pypto.Tensor:
    return pypto.sum(x, -1, keepdim=True) * (1.0 / x.shape[-1])


@pypto.jit
def layer_norm(
    x: Rows,
    gamma: Weight,
    beta: Weight,
    out: Rows,
    mean: PerRow,
    rstd: PerRow,
    config: Config = Config(),
) -> None:
    rows, width = x.shape
    pypto.set_vec_tile_shapes(*config.tile)
    gain = pypto.reshape(gamma, [1, width], inplace=True)
    shift = pypto.reshape(beta, [1, width], inplace=True)
    for start in pypto.loop(0, rows, config.block_rows, name="rows"):
        block = pypto.cast(x[start : start + config.block_rows, :], pypto.DT_FP32)
        centre = row_mean(block)
        centred = block - centre
        scale = pypto.rsqrt(row_mean(centred * centred) + config.epsilon)
        out[start:, :] = pypto.cast(centred * scale * gain + shift, out.dtype)
        mean[start:, :] = centre
        rstd[start:, :] = scale


def reference(
    x: torch.Tensor,
    gamma: torch.Tensor,
    beta: torch.Tensor,
    out: torch.Tensor,
    mean: torch.Tensor,
    rstd: torch.Tensor,
    config: Config = Config(),
) -> None:
    results = torch.native_layer_norm(x.float(), gamma.shape, gamma, beta, config.epsilon)
    for target, result in zip((out, mean, rstd), results, strict=True):
        target.copy_(result)


def make_arguments(rows: int, width: int) -> tuple[Any, ...]:
    x = 2 * torch.randn(rows, width) + torch.randn(rows, 1)
    outputs = torch.zeros(rows, width), torch.zeros(rows, 1), torch.zeros(rows, 1)
    return x, 1 + torch.randn(width) / 4, torch.randn(width) / 4, *outputs, Config()


EXAMPLE = Example(
    "layer_norm",
    layer_norm,
    reference,
    make_arguments,
    sizes={"small": {"rows": 150, "width": 200}, "large": {"rows": 4096, "width": 1024}},
    rtol=1e-5,
    atol=1e-5,
)
