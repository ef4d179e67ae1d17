"""The compiler's result."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

from pypto.compiler.diagnostics import Diagnostics
from pypto.compiler.target import Target
from pypto.ir.program import Block, Program, walk


class Stage(NamedTuple):
    """The program as one pass left it."""

    name: str
    program: Program


@dataclass(frozen=True, eq=False)
class Plan:
    """A program's control flow over Blocks, for one target."""

    target: Target
    stages: tuple[Stage, ...]
    """From `traced` to the last pass."""

    @property
    def program(self) -> Program:
        """The last stage, in which every op is inside a Block."""
        return self.stages[-1].program

    @functools.cached_property
    def blocks(self) -> tuple[Block, ...]:
        """In program order; a block's position is its `id`."""
        return tuple(s for s in walk(self.program.body) if isinstance(s, Block))

    @functools.cached_property
    def diagnostics(self) -> Diagnostics:
        found = (item for block in self.blocks for item in self.target.diagnose(block))
        return Diagnostics(sorted(dict.fromkeys(found), key=lambda item: item.level != "error"))

    def __str__(self) -> str:
        return str(self.program)
