"""Lowers the primitives that work along an axis: reductions, scans and sorts."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from pypto.backends.npu import elementwise
from pypto.backends.npu.elementwise import needs_scalar_unit, wide_type
from pypto.backends.npu.slabs import Role, Slab, Span, corner, spans
from pypto.backends.npu.tiles import Tile
from pypto.backends.npu.writer import Unsupported, element_type
from pypto.ir import primitives as prim
from pypto.ir import scalars
from pypto.ir.dtypes import FP32, INT32, DataType
from pypto.ir.scalars import Scalar
from pypto.ir.values import Value

if TYPE_CHECKING:
    from pypto.backends.npu.values import Values

_COMBINES = {"sum": "add", "prod": "mul", "max": "maximum", "min": "minimum"}
_LOWEST, _HIGHEST = INT32.limits


class Lines:
    """The lines of `source` along `axis` that pass through a slab of the result."""

    def __init__(self, values: Values, source: Value, axis: int, slab: Slab) -> None:
        self.values, self.source, self.axis = values, source, axis
        self.core, self.writer = values.core, values.writer
        self.at, self.others = slab[axis], self._replaced(slab, 0)
        self.slab = slab

    def _replaced(self, slab: Slab, at: Scalar | Span) -> Slab:
        return (*slab[: self.axis], at, *slab[self.axis + 1 :])

    def elements(self, slab: Slab) -> Tile:
        x = self.values.wide(self.source, slab)
        return self.core.expand(x, wide_type(self.source.dtype), *spans(slab))

    def beside(self, per_line: Tile, slab: Slab) -> Tile:
        """A number for each line, ready to broadcast to a slab of those lines."""
        rows, columns = spans(self._replaced(slab, 0))
        return replace(per_line, rows=rows, columns=columns)

    def fold(
        self, kind: str, given: DataType, term: Callable[[Slab], Tile], stop: Scalar | None = None
    ) -> Tile:
        """For each line, the `sum prod max min` of terms that stand for a `given`, up to `stop`."""
        core, strip, dtype = self.core, self.values.strip, wide_type(given)
        size, valid = self.source.shape[self.axis], self.source.valid[self.axis]
        valid = valid if stop is None else scalars.minimum(valid, stop)
        low, high = (-math.inf, math.inf) if dtype is FP32 else given.limits
        identity = {"sum": 0, "prod": 1, "max": low, "min": high}[kind]

        # With a role to spare the axis becomes a span, in the order of memory, and one instruction
        # combines it. The instructions that combine rows take only floats.
        taken = [a for a, x in enumerate(self.others) if isinstance(x, Span)]
        role: Role | None = None
        if size > 1 and len(taken) < 2 and not needs_scalar_unit(dtype):
            if all(a < self.axis for a in taken):
                role = "columns"
            elif dtype is FP32 and strip.rows > 1:
                role = "rows"
        others = tuple(
            x.turned() if isinstance(x, Span) and x.role == role else x for x in self.others
        )

        def part(at: Scalar | Span) -> Tile:
            slab = self._replaced(others, at)
            tile = core.expand(term(slab), dtype, *spans(slab))
            return core.reduce(kind, tile, at) if isinstance(at, Span) else tile

        if role and size <= getattr(strip, role):
            with self.values.walk(role, size, valid) as at:
                result = part(at)
            if not scalars.at_least(valid, 1):
                with self.writer.when(1 - valid):
                    core.fill(result, identity)
        else:
            result = core.fill(core.new(dtype, *spans(others)), identity)
            with self.values.walk(role, size, valid) as at:
                found = part(at)
                # Where there is no loop, the one step is taken even if nothing is valid.
                with self.writer.when(valid if corner((at,)) == (0,) else 1):
                    elementwise.accumulate(core, _COMBINES[kind], result, found)
        return self.beside(result, self.slab)

    def reduce(self, kind: str) -> Tile:
        dtype = self.source.dtype
        if not kind.startswith("arg"):
            return self.core.wrap(self.fold(kind, dtype, self.elements), dtype)

        def candidates(slab: Slab) -> tuple[Tile, Tile]:
            key = self._key(slab, descending=kind == "argmax")
            if dtype.is_float and kind == "argmin":  # NaN wins here too.
                key = key.compare("eq", _HIGHEST).choose(_LOWEST, key, INT32)
            return key, self._positions(slab)

        _, position = self._first(candidates)
        return position.compare("eq", _HIGHEST).choose(0, position, INT32)

    def scan(self, kind: str) -> Tile:
        core, dtype, at = self.core, self.source.dtype, self.at
        if not isinstance(at, Span):
            return core.wrap(self.fold(kind, dtype, self.elements, at + 1), dtype)
        before, x = self.fold(kind, dtype, self.elements, at.offset), self.elements(self.slab)
        result, name = core.like(x), element_type(x.dtype)
        instruction = f"arith.{_COMBINES[kind]}{'f' if dtype.is_float else 'i'}"
        with core.elements(x) as element:
            operands = f"{core.get(before, *element)}, {core.get(x, *element)}"
            total = self.writer.define("total", f"{instruction} {operands} : {name}")
            core.set(before, *element, total)
            core.set(result, *element, total)
        return core.wrap(result, dtype)

    def sort(self, sort: prim.Sort) -> Tile:
        """Selects the next element of each line again and again, which suits a short result."""
        core, at = self.core, self.at
        last_key, last = (core.fill(core.new(INT32, *spans(self.others)), x) for x in (_LOWEST, -1))
        result = core.new(INT32, *spans(self.slab))

        def unchosen(slab: Slab) -> tuple[Tile, Tile]:
            key, position = self._key(slab, sort.descending), self._positions(slab)
            position = core.expand(position, INT32, *spans(slab))
            later = position.compare("gt", self.beside(last, slab)).choose(
                position, _HIGHEST, INT32
            )
            tied = key.compare("eq", self.beside(last_key, slab)).choose(later, position, INT32)
            position = key.compare("ge", self.beside(last_key, slab)).choose(tied, _HIGHEST, INT32)
            return position.compare("eq", _HIGHEST).choose(_HIGHEST, key, INT32), position

        start, length = (at.offset, at.length) if isinstance(at, Span) else (at, 1)
        with self.writer.counted(start + length) as step:
            for state, found in zip((last_key, last), self._first(unchosen), strict=True):
                core.instruction("tmov", state, found)
            chosen = last if sort.output == "indices" else last_key
            with self.writer.unless_empty(step - start + 1), core.elements(chosen) as (row, column):
                place = {"rows": row, "columns": column}
                if isinstance(at, Span):
                    place[at.role] = step - start
                core.set(result, place["rows"], place["columns"], core.get(chosen, row, column))
        if sort.output == "indices":
            return result
        key = -1 - result if sort.descending else result
        return core.bitcast(_mirrored(key), FP32) if self.source.dtype.is_float else key

    def _positions(self, slab: Slab) -> Tile:
        return self.values.iota(INT32, slab[self.axis], 0)

    def _key(self, slab: Slab, descending: bool) -> Tile:
        """An INT32 that rises in the order asked for. NaN is the largest, and -0.0 is 0.0."""
        x = self.elements(slab)
        if needs_scalar_unit(x.dtype):
            raise Unsupported(f"ordering of {x.dtype.name}")
        if x.dtype is FP32:
            x = x.compare("eq", x).choose(
                _mirrored(self.core.bitcast(x + 0, INT32)), _HIGHEST, INT32
            )
        return -1 - x if descending else x

    def _first(self, candidates: Callable[[Slab], tuple[Tile, Tile]]) -> tuple[Tile, Tile]:
        """Of each line's keys and positions, the lowest key and its lowest position."""

        def pair(slab: Slab) -> tuple[Tile, Tile]:
            return self.writer.remember((candidates, slab), lambda: candidates(slab))

        def positions_of_lowest(slab: Slab) -> Tile:
            key, position = pair(slab)
            return key.compare("eq", self.beside(lowest, slab)).choose(position, _HIGHEST, INT32)

        lowest = self.fold("min", INT32, lambda slab: pair(slab)[0])
        return lowest, self.fold("min", INT32, positions_of_lowest)


def _mirrored(bits: Tile) -> Tile:
    """A float's bits as an integer in the same order, and back: negative ones are reversed."""
    return (bits >> 31).compare("eq", 0).choose(bits, -1 - bits + _LOWEST, INT32)
