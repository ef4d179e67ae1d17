"""Gathers and scatters in one step of a nest, with the checks of their indices."""

from collections.abc import Callable, Mapping

from pypto.backends.cpu.dimensions import Point
from pypto.backends.cpu.lanes import Vector, Vectors
from pypto.backends.cpu.terms import Index, Lookup, Position, Put, Term
from pypto.ir import scalars
from pypto.ir.dtypes import BOOL, INT64, DataType
from pypto.ir.program import Op
from pypto.ir.scalars import Scalar

Fail = Callable[[Op, Scalar, Scalar], None]
"""Ends the launch, given an index and the size that it is outside of."""
Values = Mapping[Term, Vector]


class LookupWriter:
    def __init__(self, vectors: Vectors, lane_axis: int, fail: Fail) -> None:
        self.v, self.f = vectors, vectors.f
        self._axis, self._fail = lane_axis, fail
        self._settled: dict[Index, tuple[Scalar, Scalar]] = {}

    def settle(self, lookup: Lookup, point: Point, values: Values) -> None:
        """Checks, once for all the steps that follow, the indices that the lanes share."""
        for index in lookup.indices:
            if self._axis not in index.term.varies:
                self._settled[index] = self._shared(lookup.op, index, point, values)

    def fetch(self, lookup: Lookup, dtype: DataType, point: Point, values: Values) -> Vector:
        address, offsets, mask = self._find(lookup, point, values)
        if offsets:
            return self.v.gather(address, offsets, dtype, mask)
        return self.v.load(address, 1, dtype, point.width, mask)

    def put(self, put: Put, point: Point, values: Values) -> None:
        v, x = self.v, values[put.term]
        address, offsets, mask = self._find(put.lookup, point, values)
        if offsets and x.width == 1:
            address, offsets = address + v.first(offsets) * x.dtype.bytes, None
        if put.combine != "set":
            logical = {"add": "bitwise_or", "mul": "bitwise_and"}
            fn = logical[put.combine] if x.dtype is BOOL else put.combine
            x = v.apply(fn, x.dtype, v.load(address, 1, x.dtype, x.width, mask), x)
        if offsets:
            v.scatter(address, offsets, x, mask)
        else:
            v.store(address, 1, x, mask)

    def _find(
        self, lookup: Lookup, point: Point, values: Values
    ) -> tuple[Scalar, Vector | None, Vector | None]:
        """An address, each lane's offset from it unless they form a row, and the lanes in range."""
        v, width = self.v, point.width
        is_row = lookup.is_row(self._axis)
        offsets = None if is_row else v.constant(0, INT64, width)
        mask, starts = point.mask, []
        for index, stride in zip(lookup.indices, lookup.table.strides, strict=True):
            if self._axis not in index.term.varies:
                at, inside = self._settled.get(index) or self._shared(
                    lookup.op, index, point, values
                )
                if inside != 1:
                    mask = v.both(mask, v.integer(inside, BOOL, width))
                starts.append(at)
                continue
            if not (is_row and index.fits):
                wide = v.cast(values[index.term], INT64)
                outside = v.compare("icmp uge", wide, v.integer(index.size, INT64, width))
                if index.strict:
                    self._check_lanes(lookup.op, wide, v.both(point.mask, outside), index.size)
                elif not index.fits:
                    mask = v.both(mask, v.invert(outside))
                if offsets:
                    scaled = v.binary("mul", wide, v.integer(stride, INT64, width))
                    offsets = v.binary("add", offsets, scaled)
            starts.append(self._first(index.term, point, values) if is_row else 0)
        return lookup.table.at(starts).address, offsets, mask

    def _first(self, term: Term, point: Point, values: Values) -> Scalar:
        return point.position(term) if isinstance(term, Position) else self.v.first(values[term])

    def _shared(self, op: Op, index: Index, point: Point, values: Values) -> tuple[Scalar, Scalar]:
        """An index that all lanes share, and whether it is in range."""
        at = self._first(index.term, point, values)
        beyond = scalars.maximum(scalars.less(at, 0), 1 - scalars.less(at, index.size))
        if index.fits or beyond == 0:
            return at, 1
        if not index.strict:
            return at, 1 - beyond
        with self.f.when(beyond):
            self._fail(op, at, index.size)
        return at, 1

    def _check_lanes(self, op: Op, indices: Vector, outside: Vector | None, size: Scalar) -> None:
        assert outside
        f, bits = self.f, f"i{outside.width}"
        with f.when(self.v.any(outside)):
            lanes = f.value(f"bitcast {outside} to {bits}")
            lane = f.value(f"call {bits} @llvm.cttz.{bits}({bits} {lanes}, i1 0)")
            self._fail(op, f.define(f"extractelement {indices}, {bits} {lane}"), size)
