"""Compares the tensors that a kernel left with the expected ones."""

from collections.abc import Mapping
from typing import NamedTuple

import torch

TOLERANCES = {torch.float64: 1e-7, torch.float32: 1e-3, torch.float16: 5e-3, torch.bfloat16: 2e-2}
"""Room for another order of summation. Every other type must match exactly."""


class Mismatch(NamedTuple):
    name: str
    expected: torch.Tensor
    actual: torch.Tensor
    wrong: torch.Tensor
    """True where the two differ."""

    @property
    def first(self) -> tuple[int, ...]:
        position = self.wrong.reshape(-1).view(torch.uint8).argmax()
        return tuple(int(index) for index in torch.unravel_index(position, self.wrong.shape))

    def __str__(self) -> str:
        at = self.first
        numbers = self.actual[at].item(), self.expected[at].item()
        actual, expected = (f"{number:.6g}" for number in numbers)
        if actual == expected:
            actual, expected = map(str, numbers)
        return (
            f"{int(self.wrong.sum()):,} of {self.wrong.numel():,} elements of {self.name} differ; "
            f"{self.name}{list(at)} is {actual}, not {expected}"
        )


def _bits(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.view(getattr(torch, f"int{8 * tensor.itemsize}"))


def _wrong(expected: torch.Tensor, actual: torch.Tensor, least: float) -> torch.Tensor:
    differs = _bits(expected) != _bits(actual)
    if expected.dtype not in TOLERANCES or not differs.any():
        return differs
    tolerance = max(TOLERANCES[expected.dtype], least)
    wide = torch.promote_types(expected.dtype, torch.float32)
    expected, actual = expected.to(wide), actual.to(wide)
    # A sum that cancels is off by a share of its terms, which are about as large as the other
    # results. The median keeps a few huge ones, such as masks, from excusing the rest.
    sizes = expected[expected.isfinite() & (expected != 0)].abs()
    typical = min(float(sizes.median()), 1e4) if len(sizes) else 0.0
    return ~torch.isclose(actual, expected, tolerance, tolerance * typical, equal_nan=True)


def compare_values(
    expected: Mapping[str, torch.Tensor],
    actual: Mapping[str, torch.Tensor],
    least_tolerance: float = 0.0,
) -> tuple[Mismatch, ...]:
    """The tensors that differ by more than their type's tolerance. NaN equals NaN."""
    found = (
        Mismatch(name, tensor, actual[name], _wrong(tensor, actual[name], least_tolerance))
        for name, tensor in expected.items()
    )
    return tuple(mismatch for mismatch in found if mismatch.wrong.any())
