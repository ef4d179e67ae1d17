"""A *slab* is the part of a value that one PTO tile holds.

PTO tiles have two axes and a block's values up to five. A slab picks one position on each axis but
two at most, along which it takes a `Span`.
"""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from pypto.ir import scalars
from pypto.ir.scalars import Scalar
from pypto.ir.values import Scalars, View

Role = Literal["rows", "columns"]


class Span(NamedTuple):
    """A stretch of one axis, laid along a tile's rows or columns. `length` is at least 1."""

    role: Role
    offset: Scalar
    length: Scalar
    capacity: int

    def turned(self) -> Span:
        return self._replace(role="rows" if self.role == "columns" else "columns")


Slab = tuple[Scalar | Span, ...]


class Strip(NamedTuple):
    """The most rows and columns that a tile in the buffer may have."""

    rows: int
    columns: int


def corner(slab: Slab, row: Scalar = 0, column: Scalar = 0) -> Scalars:
    """The position of one of the slab's elements."""
    steps = {"rows": row, "columns": column}
    return tuple(x.offset + steps[x.role] if isinstance(x, Span) else x for x in slab)


def spans(slab: Iterable[Scalar | Span]) -> tuple[Span | None, Span | None]:
    found = {x.role: x for x in slab if isinstance(x, Span)}
    return found.get("rows"), found.get("columns")


def within(slab: Slab, box: Scalars) -> Scalars:
    """How much of the slab lies in a box, on each axis. Anything below 1 means nothing."""
    return tuple(
        scalars.minimum(x.length, size - x.offset) if isinstance(x, Span) else size - x
        for x, size in zip(slab, box, strict=True)
    )


def by_role(slab: Slab, items: Scalars) -> dict[Role, Scalar]:
    """Of an item for each axis, those of the spans."""
    return {x.role: item for x, item in zip(slab, items, strict=True) if isinstance(x, Span)}


def held_part(slab: Slab, parts: Scalars) -> tuple[Scalar, Scalar]:
    """Sizes for each axis, as the valid shape of the slab's tile."""
    sizes = by_role(slab, parts)
    if len(sizes) == 2:
        return sizes["rows"], sizes["columns"]
    return 1, next(iter(sizes.values()), 1)


def strides_along(slab: Slab, view: View) -> tuple[Scalar, Scalar]:
    """The view's strides along a row of the slab's tile, and from one row to the next."""
    found = by_role(slab, view.strides)
    return found.get("columns", found.get("rows", 1)), found.get("rows", 1)
