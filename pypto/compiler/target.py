"""The decisions that the passes leave to a target."""

from collections.abc import Iterable
from typing import Protocol

from pypto.compiler.diagnostics import Diagnostic
from pypto.compiler.space import Space
from pypto.ir.program import Block, Op, Program


class Target(Protocol):
    """A policy for fusion and tiling. Any answers give right values; they only change speed."""

    @property
    def name(self) -> str: ...

    def prepare(self, program: Program) -> Program:
        """Rewrites that only this target wants, such as splitting K. May return `program`."""
        ...

    def rearranges_in_tile(self, op: Op, space: Space) -> bool:
        """Whether a window, reshape or concat may stay in a block, or must go through memory.

        `space` is that of the op alone, and shows which axes it would keep from being cut.
        """
        ...

    def fuses(self, joined: Space, producer: Space, consumer: Space) -> bool:
        """Whether two groups of ops should become one block."""
        ...

    def tile(self, space: Space) -> tuple[int, ...]:
        """A tile size for each of `space.extents`."""
        ...

    def diagnose(self, block: Block) -> Iterable[Diagnostic]: ...
