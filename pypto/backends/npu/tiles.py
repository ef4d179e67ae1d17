"""Tiles in a vector core's buffer, and the instructions on them.

Arithmetic is done in FP32 and INT32, which both chips have. Every other type is widened first.
"""

import contextlib
import math
import struct
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from pypto.backends.npu.slabs import Span
from pypto.backends.npu.writer import Storage, Writer, element_type
from pypto.ir import scalars
from pypto.ir.dtypes import BF16, FP16, FP32, INT8, INT16, INT32, UINT8, DataType
from pypto.ir.scalars import Scalar
from pypto.ir.sizes import round_up

ROW_BYTES = 32
# ptoas gives some instructions a scratch tile of its own; the row broadcasts' is the largest.
_BROADCAST_SCRATCH = 8192
_COMMUTATIVE = ("add", "mul", "max", "min")


@dataclass(frozen=True, eq=False)
class Tile:
    """Elements over `rows` and `columns`; they repeat along whichever is missing.

    With one span, either one, they are held as a single row.
    """

    core: VectorCore
    name: str
    type: str
    storage: Storage
    dtype: DataType
    rows: Span | None
    columns: Span | None

    @property
    def valid(self) -> tuple[Scalar, Scalar]:
        return _held(self.rows, self.columns, "length")

    @property
    def pitch(self) -> int:
        return self.core.capacity(self.rows, self.columns)[1]

    def __add__(self, other: Operand) -> Tile:
        return self.core.binary("add", self, other)

    def __radd__(self, other: float) -> Tile:
        return self + other

    def __sub__(self, other: Operand) -> Tile:
        return self.core.binary("sub", self, other)

    def __rsub__(self, other: float) -> Tile:
        return self.core.binary("sub", other, self)

    def __mul__(self, other: Operand) -> Tile:
        return self.core.binary("mul", self, other)

    def __truediv__(self, other: Operand) -> Tile:
        return self.core.binary("div", self, other)

    def __rtruediv__(self, other: float) -> Tile:
        return self.core.binary("div", other, self)

    def __neg__(self) -> Tile:
        return self * -1

    def __abs__(self) -> Tile:
        return self.apply("abs") if self.dtype is FP32 else self.core.binary("max", self, -self)

    def __lshift__(self, count: int) -> Tile:
        return self.core.with_number("shl", self, count)

    def __rshift__(self, count: int) -> Tile:
        return self.core.with_number("shr", self, count)

    def apply(self, instruction: str) -> Tile:
        return self.core.instruction(f"t{instruction}", self.core.like(self), self)

    def clamp(self, low: float, high: float) -> Tile:
        return self.core.binary("min", self.core.binary("max", self, low), high)

    def compare(self, relation: str, other: Operand) -> Mask:
        return self.core.compare(relation, self, other)


class Mask(NamedTuple):
    """A comparison's result, a bit an element."""

    bits: Tile
    inverted: bool = False

    def __invert__(self) -> Mask:
        return Mask(self.bits, not self.inverted)

    def choose(self, a: Operand, b: Operand, dtype: DataType = FP32) -> Tile:
        """`a` where the mask is set, else `b`. Neither may have a span that the mask lacks."""
        core, spans = self.bits.core, (self.bits.rows, self.bits.columns)
        a, b = (core.expand(x, dtype, *spans) for x in ((b, a) if self.inverted else (a, b)))
        return core.instruction("tsel", core.like(a), self.bits, a, b)


Operand = Tile | float
Argument = Tile | tuple[str, str]


def _held(rows: Span | None, columns: Span | None, field: str) -> tuple:
    sizes = [getattr(span, field) for span in (rows, columns) if span]
    return (1, 1, *sizes)[-2:]


def spans_of(*operands: Operand) -> tuple[Span | None, Span | None]:
    """The spans of the operands broadcast together."""
    tiles = [x for x in operands if isinstance(x, Tile)]
    return (
        next((x.rows for x in tiles if x.rows), None),
        next((x.columns for x in tiles if x.columns), None),
    )


class VectorCore:
    """Emits instructions. Each result gets a new tile; ptoas reuses the memory of dead ones."""

    def __init__(self, writer: Writer, narrowest: int) -> None:
        """`narrowest` is the fewest bytes that an element of any tile will have."""
        self.writer, self._granule = writer, ROW_BYTES // min(narrowest, 4)

    def capacity(self, rows: Span | None, columns: Span | None) -> tuple[int, int]:
        """Rows fill whole blocks in every type, as a conversion keeps the shape. So do columns."""
        height, width = _held(rows, columns, "capacity")
        height = round_up(height, self._granule) if rows and columns else 1
        return height, round_up(width, self._granule)

    def _type(self, dtype: DataType, shape: tuple[int, int], option: str = "") -> str:
        text = f"{shape[0]}x{shape[1]}x{element_type(dtype)}"
        tag = {"": "vec", ", pad=1": "padded", ", blayout=col_major": "column"}[option]
        return self.writer.alias(f"{tag}_{text}", f"!pto.tile_buf<vec, {text}, valid=?x?{option}>")

    def new(
        self,
        dtype: DataType,
        rows: Span | None,
        columns: Span | None,
        option: str = "",
        shape: tuple[int, int] | None = None,
        valid: tuple[Scalar, Scalar] | None = None,
    ) -> Tile:
        shape = shape or self.capacity(rows, columns)
        kind = self._type(dtype, shape, option)
        storage = self.writer.reserve(round_up(math.prod(shape) * dtype.bytes, 256))
        height, width = map(self.writer.index, valid or _held(rows, columns, "length"))
        text = f"pto.alloc_tile valid_row = {height} valid_col = {width} : {kind}"
        return Tile(
            self, self.writer.define("t", text, storage), kind, storage, dtype, rows, columns
        )

    def like(self, tile: Tile, dtype: DataType | None = None) -> Tile:
        return self.new(dtype or tile.dtype, tile.rows, tile.columns)

    def instruction(
        self, name: str, result: Tile, *inputs: Argument, attributes: str = "", scratch: int = 0
    ) -> Tile:
        pairs = [(x.name, x.type) if isinstance(x, Tile) else x for x in inputs]
        names, kinds = (", ".join(column) for column in zip(*pairs, strict=True))
        uses = [x.storage for x in (result, *inputs) if isinstance(x, Tile)]
        uses += [self.writer.reserve(scratch)] if scratch else []
        ins = f"ins({names}{attributes} : {kinds})"
        self.writer.line(f"pto.{name} {ins} outs({result.name} : {result.type})", *uses)
        return result

    def set_valid(self, tile: Tile, valid: tuple[Scalar, Scalar]) -> None:
        sizes = self.writer.indices(valid)
        self.writer.line(f"pto.set_validshape {tile.name}, {sizes} : {tile.type}", tile.storage)

    @contextlib.contextmanager
    def narrowed(self, tile: Tile, valid: tuple[Scalar, Scalar]) -> Iterator[None]:
        if valid == tile.valid:
            yield
            return
        self.set_valid(tile, valid)
        yield
        self.set_valid(tile, tile.valid)

    def _view(self, how: str, tile: Tile, kind: str, valid: tuple[Scalar, Scalar]) -> Tile:
        name = self.writer.define(
            "t", f"pto.{how} {tile.name} : {tile.type} -> {kind}", tile.storage
        )
        result = replace(tile, name=name, type=kind)
        self.set_valid(result, valid)  # ptoas does not carry a run-time valid shape over.
        return result

    def bitcast(self, tile: Tile, dtype: DataType) -> Tile:
        kind = self._type(dtype, self.capacity(tile.rows, tile.columns))
        same = tile if kind == tile.type else self._view("bitcast", tile, kind, tile.valid)
        return replace(same, dtype=dtype)

    def _upright(self, tile: Tile) -> Tile:
        """A tile of `rows` alone as a column, which is how row broadcasts take it."""
        kind = self._type(tile.dtype, (tile.pitch, 1), ", blayout=col_major")
        return self._view("treshape", tile, kind, tile.valid[::-1])

    def number(self, value: float, dtype: DataType) -> tuple[str, str]:
        kind = element_type(dtype)
        if dtype.is_float:
            text = np.format_float_scientific(np.float32(value), trim="0")
        else:
            text = str(scalars.wrap(int(value) << 64 - 8 * dtype.bytes) >> 64 - 8 * dtype.bytes)
        return self.writer.constant(text, kind), kind

    def fill(self, tile: Tile, value: float) -> Tile:
        """Sets every element of a tile of any type."""
        if tile.dtype.bytes == 8:
            with self.elements(tile) as (row, column):
                self.set(tile, row, column, self.number(value, tile.dtype)[0])
        elif tile.dtype.bytes == 1:
            halves = self.fill(self.like(tile, FP16), value)
            self.instruction("tcvt", tile, halves, attributes=_rounding("RINT", saturate=True))
        elif math.isfinite(value):
            self.instruction("texpands", tile, self.number(value, tile.dtype))
        else:
            # ptoas prints an infinite or NaN constant as something that is not C++.
            self.fill(self.bitcast(tile, INT32), struct.unpack("i", struct.pack("f", value))[0])
        return tile

    def expand(self, x: Operand, dtype: DataType, rows: Span | None, columns: Span | None) -> Tile:
        """A tile with exactly these spans."""
        if not isinstance(x, Tile):
            return self.fill(self.new(dtype, rows, columns), x)
        if (x.rows, x.columns) == (rows, columns):
            return x
        result = self.new(x.dtype, rows, columns)
        if x.dtype.bytes == 8:
            with self.elements(result) as (row, column):
                self.set(result, row, column, self.get(x, row, column))
            return result
        if x.rows:
            return self.instruction("trowexpand", result, self._upright(x))
        if rows and columns:
            return self.instruction("tcolexpand", result, self.expand(x, dtype, None, columns))
        return self.instruction("trowexpand", result, x)

    def with_number(self, fn: str, tile: Tile, value: float) -> Tile:
        return self.instruction(f"t{fn}s", self.like(tile), tile, self.number(value, tile.dtype))

    def binary(self, fn: str, a: Operand, b: Operand) -> Tile:
        """`add sub mul div max min fmod`. One operand at least is a tile."""
        spans = spans_of(a, b)
        complete = [isinstance(x, Tile) and (x.rows, x.columns) == spans for x in (a, b)]
        if fn in _COMMUTATIVE and not complete[0]:
            a, b, complete = b, a, complete[::-1]
        dtype = next(x.dtype for x in (a, b) if isinstance(x, Tile))
        if fn != "fmod" and complete[0] and isinstance(a, Tile):
            if not isinstance(b, Tile):
                if math.isfinite(b):
                    return self.with_number(*(("add", a, -b) if fn == "sub" else (fn, a, b)))
            elif dtype is FP32 and all(spans) and not complete[1] and any(spans_of(b)):
                if b.columns:
                    return self.instruction(f"tcolexpand{fn}", self.like(a), a, b)
                return self.instruction(
                    f"trowexpand{fn}", self.like(a), a, self._upright(b), scratch=_BROADCAST_SCRATCH
                )
        a, b = (self.expand(x, dtype, *spans) for x in (a, b))
        return self.instruction(f"t{fn}", self.like(a), a, b)

    def compare(self, relation: str, a: Tile, b: Operand) -> Mask:
        """`eq ne lt le gt ge`."""
        if a.dtype is INT32 and relation != "eq":
            # DAV_2201 only tests integers for equality.
            if relation == "ne":
                return ~self.compare("eq", a, b)
            pick = "min" if relation in ("le", "gt") else "max"
            mask = self.compare("eq", self.binary(pick, a, b), a)
            return ~mask if relation in ("lt", "gt") else mask
        spans = spans_of(a, b)
        a = self.expand(a, a.dtype, *spans)
        height, width = self.capacity(*spans)
        shape = height, round_up(-(-width // 8), ROW_BYTES)
        valid = a.valid[0], scalars.ceil_div(a.valid[1], 8)
        bits = self.new(UINT8, *spans, shape=shape, valid=valid)
        mode = f" {{cmpMode = #pto<cmp {relation}>}}"
        if not isinstance(b, Tile) and math.isfinite(b):
            return Mask(
                self.instruction("tcmps", bits, a, self.number(b, a.dtype), attributes=mode)
            )
        b = self.expand(b, a.dtype, *spans)
        return Mask(self.instruction("tcmp", bits, a, b, attributes=mode))

    def bitwise(self, fn: str, a: Tile, b: Tile) -> Tile:
        """`and` or `or` of INT32 tiles of one shape, by halves: DAV_2201 has no wider form."""
        result, (height, width) = self.like(a), self.capacity(a.rows, a.columns)
        kind, valid = self._type(INT16, (height, 2 * width)), (a.valid[0], a.valid[1] * 2)
        self.instruction(
            f"t{fn}", *(self._view("treshape", x, kind, valid) for x in (result, a, b))
        )
        return result

    def convert(self, tile: Tile, dtype: DataType, rounding: str = "RINT") -> Tile:
        """One hardware conversion. Float to integer saturates; FP32 to FP32 makes it whole."""
        attributes = _rounding(rounding, saturate=tile.dtype.is_float and not dtype.is_float)
        return self.instruction("tcvt", self.like(tile, dtype), tile, attributes=attributes)

    def widen(self, tile: Tile) -> Tile:
        """Floats as FP32, and integers of up to 16 bits and booleans as INT32."""
        dtype = tile.dtype
        if dtype.bytes >= 4:
            return tile
        if dtype in (FP16, BF16):
            return self.convert(tile, FP32)
        if dtype.bytes == 1:
            return self.convert(self.convert(tile, FP16), INT32)
        wide = self.convert(self.convert(tile, FP32), INT32)
        return wide if dtype is INT16 else self.wrap(wide, dtype)

    def narrow(self, tile: Tile, dtype: DataType) -> Tile:
        """The inverse of `widen`. Floats are rounded; integers must be in range."""
        if dtype.bytes >= 4:
            return replace(tile, dtype=dtype)
        if dtype.bytes == 1:
            tile = self.convert(self.convert(tile, FP32), FP16)
        elif dtype.is_integer:
            tile = self.convert(tile if dtype is INT16 else self.wrap(tile, INT16), FP32)
        return self.convert(tile, dtype)

    def wrap(self, tile: Tile, dtype: DataType) -> Tile:
        """The low bits of INT32 elements, as many as `dtype` has."""
        bits = 8 * dtype.bytes
        if bits >= 32 or not dtype.is_integer:
            return tile
        if dtype in (INT8, INT16):
            return tile << 32 - bits >> 32 - bits
        return tile - (tile >> bits << bits)

    def reduce(self, fn: str, tile: Tile, along: Span) -> Tile:
        """`sum prod max min` over one of the tile's spans."""
        if along.role == "rows":
            return self.instruction(f"tcol{fn}", self.new(tile.dtype, None, tile.columns), tile)
        scratch = self.like(tile)
        if not tile.rows:
            return self.instruction(f"trow{fn}", self.new(tile.dtype, None, None), tile, scratch)
        result = self.new(tile.dtype, tile.rows, None)
        self.instruction(f"trow{fn}", self._upright(result), tile, scratch)
        return result

    def transpose(self, tile: Tile, rows: Span, columns: Span) -> Tile:
        height, width = self.capacity(tile.rows, tile.columns)
        scratch = self.new(tile.dtype, None, None, shape=(width, round_up(height, 16)))
        return self.instruction("ttrans", self.new(tile.dtype, rows, columns), tile, scratch)

    @contextlib.contextmanager
    def elements(self, tile: Tile) -> Iterator[tuple[Scalar, Scalar]]:
        """Loops the scalar unit over the tile's rows and columns."""
        height, width = (span.length if span else 1 for span in (tile.rows, tile.columns))
        with self.writer.loop(height) as row, self.writer.loop(width) as column:
            yield row, column

    def _position(self, tile: Tile, row: Scalar, column: Scalar) -> str:
        if tile.rows and tile.columns:
            return self.writer.index(row * tile.pitch + column)
        return self.writer.index(row if tile.rows else column if tile.columns else 0)

    def get(self, tile: Tile, row: Scalar, column: Scalar) -> str:
        ins = f"ins({tile.name}, {self._position(tile, row, column)} : {tile.type}, index)"
        text = f"pto.tgetval {ins} outs : {element_type(tile.dtype)}"
        return self.writer.define("e", text, tile.storage)

    def get_integer(self, x: Operand, row: Scalar, column: Scalar) -> Scalar:
        """An element of a widened integer tile."""
        if not isinstance(x, Tile):
            return int(x)
        name, kind = self.get(x, row, column), element_type(x.dtype)
        if x.dtype.bytes == 4 and not x.dtype.is_signed:
            name, kind = self.writer.define("e", f"arith.extui {name} : i32 to i64"), "i64"
        return self.writer.bind(name, kind)

    def set(self, tile: Tile, row: Scalar, column: Scalar, element: str) -> None:
        at = self._position(tile, row, column), "index"
        self.instruction("tsetval", tile, at, (element, element_type(tile.dtype)))

    def load(self, tile: Tile, box: tuple[str, str]) -> None:
        self.instruction("tload", tile, box)

    def store(self, tile: Tile, box: tuple[str, str]) -> None:
        text = f"pto.tstore ins({tile.name} : {tile.type}) outs({' : '.join(box)})"
        self.writer.line(text, tile.storage)


def _rounding(mode: str, saturate: bool) -> str:
    limit = "ON" if saturate else "OFF"
    return f" {{rmode = #pto<round_mode {mode}>, satmode = #pto<saturation_mode {limit}>}}"
