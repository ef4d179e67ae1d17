"""The loops of a nest, and a place in them."""

from collections.abc import Sequence
from typing import NamedTuple

from pypto.backends.cpu.lanes import Vector
from pypto.backends.cpu.terms import Nest, Position
from pypto.ir import scalars
from pypto.ir.scalars import Scalar


class Dimension(NamedTuple):
    """A loop. It may stand for several axes, and then `axis` is the innermost."""

    axis: int
    size: int
    valid: Scalar
    shortest: int = 1
    """A lower bound on `valid`, if the loop runs at all."""


class Point(NamedTuple):
    """Where the loops stand: an index for some of the nest's axes, and the lanes from there."""

    indices: dict[int, Scalar]
    width: int
    mask: Vector | None = None
    repeated: Scalar = 0
    """How many of the first lanes an earlier step has done."""

    def position(self, term: Position) -> Scalar:
        """Of the first lane."""
        return term.start + (0 if term.axis is None else self.indices.get(term.axis, 0))


def dimensions_of(nest: Nest) -> Sequence[Dimension]:
    """A loop for each axis longer than 1, joining neighbours that every array has contiguous."""
    pinned = {nest.folded, *(term.axis for term in nest.terms if isinstance(term, Position))}
    arrays = [*nest.arrays(), *(array for array, _ in nest.prefetches)]
    result: list[Dimension] = []
    for axis, (size, valid) in enumerate(zip(nest.shape, nest.valid, strict=True)):
        if size <= 1 and axis != nest.folded:
            continue
        if result and valid == size and pinned.isdisjoint((axis, result[-1].axis)):
            outer = result[-1]
            if all(array.strides[outer.axis] == array.strides[axis] * size for array in arrays):
                result[-1] = Dimension(
                    axis, outer.size * size, outer.valid * size, outer.shortest * size
                )
                continue
        result.append(Dimension(axis, size, valid, max(scalars.bounds(valid)[0], 1)))
    return result
