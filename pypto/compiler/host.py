"""Fusion and tiling for the CPU, which picks its own tiles whatever the kernel asks for."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from pypto.compiler.diagnostics import Diagnostic
from pypto.compiler.space import Space
from pypto.ir.program import Block, Op

_TILE_ELEMENTS = 8192
_MAX_UNCUT = 65536
_MATMUL_TILE = 256


@dataclass(frozen=True)
class HostTarget:
    name: str = "cpu"

    def rearranges_in_tile(self, op: Op, space: Space) -> bool:
        return space.uncut <= _TILE_ELEMENTS

    def fuses(self, joined: Space, producer: Space, consumer: Space) -> bool:
        if joined.matmuls:
            owner = producer if producer.matmuls else consumer
            return len(joined.matmuls) == 1 and joined.extents == owner.extents
        return joined.uncut <= _MAX_UNCUT

    def tile(self, space: Space) -> tuple[int, ...]:
        sizes = [1] * len(space.extents)
        if space.matmuls:
            for axis in space.axes[space.matmuls[0].value][-2:]:
                if axis is not None:
                    sizes[axis] = _MATMUL_TILE
            return tuple(sizes)
        for axis in reversed(range(len(sizes))):
            room = _TILE_ELEMENTS // max(1, space.largest_tile(sizes))
            sizes[axis] = min(space.extents[axis], max(room, 1))
        return tuple(sizes)

    def diagnose(self, block: Block) -> Iterable[Diagnostic]:
        return ()
