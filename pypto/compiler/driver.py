"""Runs the passes, verifying and recording each."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pypto.compiler.accesses import fold_accesses
from pypto.compiler.fusion import fuse
from pypto.compiler.plan import Plan, Stage
from pypto.compiler.retiling import retile
from pypto.compiler.target import Target
from pypto.compiler.tiling import tile_blocks
from pypto.compiler.zeroing import skip_needless_zeroing
from pypto.ir.program import Program
from pypto.ir.source import TileSite
from pypto.ir.verifier import verify

PASSES: dict[str, Callable[[Program, Target], Program]] = {
    "fold accesses": lambda program, target: skip_needless_zeroing(fold_accesses(program, target)),
    "fuse": fuse,
    "tile": tile_blocks,
}


def compile_program(
    program: Program, target: Target, tiles: Mapping[TileSite, Sequence[Any]] | None = None
) -> Plan:
    """Plans `program` for `target`. `tiles` replaces the shapes of some of its tile sites."""
    stages = [Stage("traced", retile(program, tiles) if tiles else program)]
    for name, run in PASSES.items():
        stages.append(Stage(name, run(stages[-1].program, target)))
        verify(stages[-1].program, name)
    return Plan(target, tuple(stages))
