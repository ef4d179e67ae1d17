"""The SwiGLU activation, `silu(gate) * up`, for any number of rows."""

from dataclasses import dataclass
from typing import Any

import torch

import pypto
from pypto_lab.gallery.example import Example

Rows = pypto.Tensor([pypto.DYNAMIC, pypto.STATIC], pypto.DT_FP32)


@dataclass(frozen=True)
class Config:
    block_rows: int = 64
    tile: tuple[int, int] = (16, 512)


@pypto.jit
def swiglu(gate: Rows, up: Rows, out: Rows, config: Config = Config()) -> None:
    step = config.block_rows
    pypto.set_vec_tile_shapes(*config.tile)
    for start in pypto.loop(0, gate.shape[0], step, name="rows"):
        block = gate[start : start + step, :]
        out[start:, :] = block * pypto.sigmoid(block) * up[start : start + step, :]


def reference(
    gate: torch.Tensor, up: torch.Tensor, out: torch.Tensor, config: Config = Config()
) -> None:
    out.copy_(torch.nn.functional.silu(gate) * up)


def make_arguments(rows: int, columns: int) -> tuple[Any, ...]:
    shape = rows, columns
    return 3 * torch.randn(shape), torch.randn(shape), torch.zeros(shape), Config()


EXAMPLE = Example(
    "swiglu",
    swiglu,
    reference,
    make_arguments,
    sizes={"small": {"rows": 150, "columns": 200}, "large": {"rows": 2048, "columns": 2048}},
    rtol=1e-5,
    atol=1e-7,
)
