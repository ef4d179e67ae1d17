"""Runs the Ascend Plan on a card: PTO text, through ptoas and bisheng, onto torch_npu's stream."""

from collections.abc import Mapping

import torch

from pypto.backends.npu import device, lowering, tools
from pypto.backends.npu.executable import Executable, Measurement, Reference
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
    "card_arch",
    "device_chip",
    "has_card",
    "listings",
    "plan_for",
    "require_device",
]

Tiles = Mapping[TileSite, TileShape]


def has_card() -> bool:
    try:
        device.Card()
    except tools.Missing:
        return False
    return True


def card_arch() -> str | None:
    """The architecture of the current card, if there is one that this back end supports."""
    try:
        return device.Card().chip.arch
    except tools.Missing:
        return None


def require_device() -> None:
    """Raises one error that names all there is to install."""
    tools.require((lambda: device.Card().chip, *tools.FINDERS.values()))


def device_chip(where: torch.device | None = None) -> Chip:
    """The chip of the card that holds tensors of that device, or else of the current card."""
    try:
        return device.Card(where).chip
    except tools.Missing:
        require_device()
        raise


def plan_for(program: Program, chip: Chip, tiles: Tiles | None = None) -> Plan:
    lowering.architecture(chip)
    return compile_program(lowering.for_device(program), AscendTarget(chip), tiles)


def build(
    program: Program,
    chip: Chip,
    tiles: Tiles | None = None,
    reference: Reference | None = None,
) -> Executable:
    """Compiles for a card. The first launch must agree with `reference`, run on CPU copies."""
    plan = plan_for(program, chip, tiles)
    tools.require(tuple(tools.FINDERS.values()))
    return Executable(plan, chip, reference)


def listings(plan: Plan, cpp: bool = True) -> dict[str, str]:
    """An Ascend Plan's PTO text and C++. Where there is none, a comment says why."""

    def comment(error: PyptoError) -> str:
        return "".join(f"// {line}\n" for line in str(error).splitlines())

    if not cpp:
        try:
            return {"PTO": lowering.lower(plan).text()}
        except PyptoError as error:
            return {"PTO": comment(error)}
    try:
        lowered, sources = tools.translate(plan)
    except PyptoError as error:
        return listings(plan, cpp=False) | {"C++": comment(error)}
    return {"PTO": lowered.text(), "C++": "\n".join(sources.values())}
