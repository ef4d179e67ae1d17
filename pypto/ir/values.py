"""What ops work on: immutable values, and regions of mutable buffers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from pypto.ir import scalars
from pypto.ir.dtypes import DataType
from pypto.ir.scalars import Scalar

Shape = tuple[int, ...]
Scalars = tuple[Scalar, ...]


@dataclass(eq=False, slots=True)
class Value:
    """An immutable tensor of static shape, defined by exactly one op.

    Only the box `valid` (each entry in `0..shape`) holds data. No primitive lets the rest reach a
    valid element, so a back end need not compute it. `name` is a display hint, and the only field
    that may change.
    """

    shape: Shape
    dtype: DataType
    valid: Scalars
    name: str = ""

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    @property
    def bytes(self) -> int:
        return self.elements * self.dtype.bytes


@dataclass(eq=False, slots=True)
class Buffer:
    """Mutable memory. Two different buffers never overlap.

    `argument` is the caller's memory. `local` is declared or carried by the program, `temporary`
    passes a value between blocks, and `scalar` is one INT64 that only `ReadScalar` and
    `WriteScalar` touch.
    """

    name: str
    shape: Scalars
    dtype: DataType
    role: Literal["argument", "local", "temporary", "scalar"]

    @property
    def bytes(self) -> Scalar:
        return scalars.product(self.shape) * self.dtype.bytes

    @property
    def view(self) -> View:
        return View.dense(self, self.shape, self.dtype)


def row_major(shape: Sequence[Scalar]) -> Scalars:
    """The strides of a contiguous array."""
    return tuple(scalars.product(shape[axis + 1 :]) for axis in range(len(shape)))


@dataclass(frozen=True, slots=True)
class View:
    """A buffer seen as an array, wholly inside it. `strides` count elements, `start` bytes."""

    buffer: Buffer
    shape: Scalars
    dtype: DataType
    strides: Scalars
    start: int = 0

    @staticmethod
    def dense(buffer: Buffer, shape: Sequence[Scalar], dtype: DataType, start: int = 0) -> View:
        return View(buffer, tuple(shape), dtype, row_major(shape), start)

    @property
    def is_dense(self) -> bool:
        return self.strides == row_major(self.shape)

    def scalars(self) -> Scalars:
        return self.shape + self.strides


@dataclass(frozen=True, slots=True)
class Region:
    """The box of `extent` elements at `offsets` in a view.

    Either some extent is 0 and nothing is touched, or the box lies inside the view: extents are
    clipped as they are built, and a `Check` precedes any offset that could be negative.
    """

    view: View
    offsets: Scalars
    extent: Scalars

    @staticmethod
    def clipped(view: View, offsets: Sequence[Scalar], wanted: Sequence[Scalar]) -> Region:
        room = (size - offset for size, offset in zip(view.shape, offsets, strict=True))
        return Region(view, tuple(offsets), tuple(map(scalars.clamp, room, wanted, strict=True)))

    def scalars(self) -> Scalars:
        return self.view.scalars() + self.offsets + self.extent

    def is_apart_from(self, other: Region) -> bool:
        """Whether the two certainly share no element."""
        if self.view != other.view:
            return self.view.buffer is not other.view.buffer
        return any(
            scalars.at_least(b - a, scalars.bounds(a_size)[1])
            or scalars.at_least(a - b, scalars.bounds(b_size)[1])
            for a, a_size, b, b_size in zip(
                self.offsets, self.extent, other.offsets, other.extent, strict=True
            )
        )
