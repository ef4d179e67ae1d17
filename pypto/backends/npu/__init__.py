"""Runs the Ascend Plan on a card: PTO text, through ptoas and bisheng, onto torch_npu's stream."""

from __future__ import annotations

from collections.abc import Mapping

import torch

from pypto.backends.npu import device, lowering, tools
from pypto.backends.npu.executable import Executable, Measurement, Reference, cpp_text
from pypto.chips import Chip
from pypto.compiler.ascend import AscendTarget
from pypto.compiler.driver import compile_program
from pypto.compiler.plan import Plan
from pypto.ir.errors import PyptoError
from pypto.ir.program import Program
from pypto.ir.source import TileShape, TileSite

__all__ = [
    "Executable",
    "Measurement",
    "build",
    "device_chip",
    "has_card",
    "listings",
    "require_device",
]


def has_card() -> bool:
    try:
        device.Card()
    except tools.Missing:
        return False
    return True


def require_device() -> None:
    """Raises one error that names all there is to install."""
    tools.require((lambda: device.Card().chip, *tools.FINDERS.values()))


def device_chip(where: torch.device | None = None) -> Chip:
    """The chip of the card that holds tensors of that device, or else of the current card."""
    return device.Card(where).chip


def build(
    program: Program,
    chip: Chip,
    tiles: Mapping[TileSite, TileShape] | None = None,
    reference: Reference | None = None,
) -> Executable:
    """Compiles for a card. The first launch must agree with `reference`, run on CPU copies."""
    lowering.architecture(chip)
    plan = compile_program(lowering.for_device(program), AscendTarget(chip), tiles or {})
    lowered = lowering.lower(plan)
    tools.require(tuple(tools.FINDERS.values()))
    return Executable(plan, lowered, chip, reference)


def listings(plan: Plan, cpp: bool = True) -> dict[str, str]:
    """An Ascend Plan's PTO text and C++. Where there is none, a comment says why."""

    def comment(error: PyptoError) -> str:
        return "".join(f"// {line}\n" for line in str(error).splitlines())

    try:
        modules = lowering.lower(plan).modules().values()
    except PyptoError as error:
        return dict.fromkeys(("PTO", "C++")[: 1 + cpp], comment(error))
    found = {"PTO": "\n".join(map(lowering.pto_text, modules))}
    if cpp:
        assert isinstance(plan.target, AscendTarget)
        try:
            found["C++"] = "\n".join(cpp_text(kernels, plan.target.chip) for kernels in modules)
        except PyptoError as error:
            found["C++"] = comment(error)
    return found
