"""Softmax over the last axis, for any number of rows."""

from dataclasses import dataclass
from typing import Any

import torch

import pypto
from pypto_lab.gallery.example import Example

Rows = pypto.Tensor([pypto.DYNAMIC, pypto.STATIC], pypto.DT_FP32)


@dataclass(frozen=True)
class Config:
    block_rows: int = 64
    tile: tuple[int, int] = (8, 1024)


@pypto.jit
def softmax(x: Rows, out: Rows, config: Config = Config()) -> None:
    rows, columns = x.shape
    pypto.set_vec_tile_shapes(*config.tile)
    for block in pypto.loop(pypto.ceildiv(rows, config.block_rows), name="rows"):
        start = block * config.block_rows
        scores = pypto.view(x, [config.block_rows, columns], [start, 0])
        weights = pypto.exp(scores - pypto.amax(scores, -1, keepdim=True))
        out[start:, :] = weights / pypto.sum(weights, -1, keepdim=True)


def reference(x: torch.Tensor, out: torch.Tensor, config: Config = Config()) -> None:
    out.copy_(torch.softmax(x, -1))


def make_arguments(rows: int, columns: int) -> tuple[Any, ...]:
    return 3 * torch.randn(rows, columns), torch.zeros(rows, columns), Config()


EXAMPLE = Example(
    "softmax",
    softmax,
    reference,
    make_arguments,
    sizes={"small": {"rows": 150, "columns": 200}, "large": {"rows": 4096, "columns": 1024}},
    rtol=1e-5,
    atol=1e-8,
)
