"""A matrix product in any float dtype, accumulated in FP32."""

from dataclasses import dataclass
from typing import Any

import torch

import pypto
from pypto_lab.gallery.example import Example

Matrix = pypto.Tensor([pypto.STATIC, pypto.STATIC])


@dataclass(frozen=True)
class Config:
    """The cube's tile along each axis, as (L0, L1)."""

    m: tuple[int, int] = (128, 128)
    k: tuple[int, int] = (64, 256)
    n: tuple[int, int] = (128, 128)


@pypto.jit
def matmul(a: Matrix, b: Matrix, out: Matrix, config: Config = Config()) -> None:
    pypto.set_cube_tile_shapes(list(config.m), list(config.k), list(config.n))
    out[:] = pypto.matmul(a, b, out.dtype)


def reference(
    a: torch.Tensor, b: torch.Tensor, out: torch.Tensor, config: Config = Config()
) -> None:
    out.copy_(a.float() @ b.float())


def make_arguments(m: int, k: int, n: int, dtype: torch.dtype = torch.float32) -> tuple[Any, ...]:
    a, b = torch.randn(m, k), torch.randn(k, n) / k**0.5
    return a.to(dtype), b.to(dtype), torch.zeros(m, n), Config()


EXAMPLE = Example(
    "matmul",
    matmul,
    reference,
    make_arguments,
    sizes={"small": {"m": 200, "k": 300, "n": 150}, "large": {"m": 1024, "k": 1024, "n": 1024}},
    rtol=1e-5,
    atol=2e-5,
)
