"""Runs the passes, verifying and recording each."""

import time
import weakref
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


def _fold(program: Program, target: Target) -> Program:
    return skip_needless_zeroing(fold_accesses(program, target))


PASSES: dict[str, Callable[[Program, Target], Program]] = {
    "prepare": lambda program, target: target.prepare(program),
    "fold accesses": _fold,
    "fuse": fuse,
    "tile": tile_blocks,
}


_seconds = 0.0
_folded: weakref.WeakKeyDictionary[Program, tuple[Target, Program]] = weakref.WeakKeyDictionary()


def _folded_once(program: Program, target: Target) -> Program:
    """Folding reads no tile shape, so all the retiles of a program share it."""
    known = _folded.get(program)
    if known is None or known[0] != target:
        known = _folded[program] = target, _fold(program, target)
    return known[1]


def total_seconds() -> float:
    """The time that this process has spent in the passes."""
    return _seconds


def compile_program(
    program: Program, target: Target, tiles: Mapping[TileSite, Sequence[Any]] | None = None
) -> Plan:
    """Plans `program` for `target`. `tiles` replaces the shapes of some of its tile sites."""
    global _seconds
    start = time.perf_counter()
    stages = [Stage("traced", retile(program, tiles) if tiles else program)]
    for name, run in PASSES.items():
        if tiles and run is _fold and len(stages) == 1:
            result = retile(_folded_once(program, target), tiles)
        else:
            result = run(stages[-1].program, target)
        if result is not stages[-1].program:
            # A slider retiles many times a second, so then only the end result is verified.
            if not tiles or run is tile_blocks:
                verify(result, name)
            stages.append(Stage(name, result))
    _seconds += time.perf_counter() - start
    return Plan(target, tuple(stages))
