"""Emits a nest as loops, one of whose axes runs in the lanes of a vector."""

import contextlib
import functools
from collections.abc import Callable, Iterator

from pypto.backends.cpu.context import LINE
from pypto.backends.cpu.dimensions import Dimension, Point, dimensions_of
from pypto.backends.cpu.folds import STATE_BYTES, Accumulator
from pypto.backends.cpu.lanes import (
    LARGEST_SHUFFLED_STRIDE,
    Vector,
    Vectors,
    next_power_of_two,
)
from pypto.backends.cpu.lookups import Fail, LookupWriter
from pypto.backends.cpu.terms import (
    Array,
    Compute,
    Constant,
    Fetch,
    Fold,
    Nest,
    Position,
    Put,
    Read,
    Term,
    Write,
)
from pypto.ir import primitives as prim
from pypto.ir import scalars
from pypto.ir.dtypes import BOOL, INT32
from pypto.ir.scalars import Expr, Scalar
from pypto.ir.sizes import round_up

UNROLLED_INSTRUCTIONS_PER_REGISTER = 9
SCALAR_INSTRUCTIONS = 7
"""With no more work than this around it, a gather or scatter is quicker element by element."""
HEAVY_INSTRUCTIONS = 24
"""Beside more work than this, cheaper addresses are not worth their compile time."""
SHORTEST_VECTOR_SCAN = 12
ROWS_PER_CHUNK = 16
"""A fold down the columns reads this many rows side by side, as prefetchers can follow."""


class NestWriter:
    """`workspace(bytes)` gives scratch."""

    def __init__(
        self,
        vectors: Vectors,
        nest: Nest,
        workspace: Callable[[int], Scalar],
        fail: Fail,
    ) -> None:
        self.v, self.f, self.nest = vectors, vectors.f, nest
        self._workspace = workspace
        self._folds = [sink for sink in nest.sinks if isinstance(sink, Fold)]
        self._puts = [sink for sink in nest.sinks if isinstance(sink, Put)]
        self._dimensions = dimensions_of(nest)
        self._lane = self._choose_lane_dimension()
        self._lookups = LookupWriter(vectors, self._lane.axis, fail)
        self._width, self._unroll = self._choose_width()
        self._writes = _interleaved(nest, self._lane.axis)
        self._loop = functools.partial(self.f.loop, opaque=nest.instructions() > HEAVY_INSTRUCTIONS)

    def write(self) -> None:
        nest, lane = self.nest, self._lane
        folded = next((d for d in self._dimensions if d.axis == nest.folded), None)
        present = [v for axis, v in enumerate(nest.valid) if axis != nest.folded]
        with self.f.when(scalars.all_of(present)), contextlib.ExitStack() as loops:
            indices = {
                d.axis: loops.enter_context(self._loop(0, d.valid))
                for d in self._dimensions
                if d not in (lane, folded)
            }
            if folded and folded != lane:
                self._fold_columns(indices, folded)
            else:
                self._along_lanes(indices)

    # The shape of the loops

    def _choose_lane_dimension(self) -> Dimension:
        """The last, unless it is narrow and a longer one is nearly contiguous."""
        *outer, last = self._dimensions or [Dimension(-1, 1, 1)]
        if last.size >= LARGEST_SHUFFLED_STRIDE or self._puts or not outer:
            return last
        strides = [array.strides[outer[-1].axis] for array in self.nest.arrays()]
        near = all(isinstance(s, int) and s <= LARGEST_SHUFFLED_STRIDE for s in strides)
        return outer[-1] if near and outer[-1].size >= 4 * last.size else last

    def _choose_width(self) -> tuple[int, int]:
        """The lanes of one register, and how many registers a step of the main loop fills."""
        terms, axis = self.nest.terms, self._lane.axis
        if any(put.combine != "set" and not put.lookup.is_row(axis) for put in self._puts):
            return 1, 1  # Two lanes could update one element.
        if self._scans_lanes() and self._lane.size < SHORTEST_VECTOR_SCAN:
            return 1, 4
        in_rows = all(lookup.is_row(axis) for lookup in self.nest.lookups())
        light = self.nest.instructions() <= SCALAR_INSTRUCTIONS and not self._folds
        if light and not in_rows:
            return 1, 4
        # 16-bit floats are computed in FP32.
        computes = any(isinstance(term, Compute) for term in terms)
        widest = max(4 if computes and t.dtype.is_float else t.dtype.bytes for t in terms)
        item = 4 if self._folds else min(widest, 4)
        width = min(self.v.machine.vector_bytes // item, next_power_of_two(self._lane.size))
        if width // 2 <= self._lane.shortest <= self._lane.size < width and self._can_overlap():
            width //= 2
        simple = (
            all(axis < 0 or array.strides[axis] in (0, 1) for array in self.nest.arrays())
            and in_rows
            and not any(fold.is_serial for fold in self._folds)
        )
        cost = self.nest.instructions()
        budget = UNROLLED_INSTRUCTIONS_PER_REGISTER * self.v.machine.registers
        unroll = 4 if simple else 1
        while unroll > 1 and (unroll * cost > budget or unroll * width > self._lane.size):
            unroll //= 2
        return width, unroll

    def _steps(self, indices: dict[int, Scalar]) -> Iterator[Point]:
        """Opens the main loop over the lanes' axis, then its tail, around the caller's body."""
        axis, _, valid, shortest = self._lane
        width, wide = self._width, self._width * self._unroll
        if width == 1:
            groups = scalars.div(valid, self._unroll) * self._unroll
            for start, stop, step in (0, groups, self._unroll), (groups, valid, 1):
                if start != stop:
                    with self.f.loop(start, stop, step) as i:
                        yield from (Point({**indices, axis: i + n}, 1) for n in range(step))
            return
        whole: Scalar = scalars.div(valid, wide) * wide
        left = scalars.mod(valid, wide)
        if left != 0 and self._unroll == 1 and self.v.machine.masked:
            whole = 0  # Masks are free, so one loop will do.
        if whole != 0:
            with self._loop(0, whole, wide) as i:
                yield Point({**indices, axis: i}, wide)
        if left != 0:
            exact = isinstance(left, int) and left % width == 0
            with self._loop(whole, valid, width) as i:
                if exact:
                    yield Point({**indices, axis: i}, width)
                elif shortest >= width and self._can_overlap():
                    start = scalars.minimum(i, valid - width)
                    yield Point({**indices, axis: start}, width, repeated=i - start)
                else:
                    mask = self.v.first_lanes(scalars.minimum(valid - i, width), width)
                    yield Point({**indices, axis: i}, width, mask)

    def _can_overlap(self) -> bool:
        """Whether the last vector should end with the row, instead of needing a slow mask."""
        return self.nest.is_repeatable and not (self.v.machine.masked or self._scans_lanes())

    def _scans_lanes(self) -> bool:
        scans = any(isinstance(fold.primitive, prim.Scan) for fold in self._folds)
        return scans and self.nest.folded == self._lane.axis

    def _along_lanes(self, indices: dict[int, Scalar]) -> None:
        v, axis = self.v, self._lane.axis
        terms = self._lane.size // (self._width * self._unroll)
        accumulators = [Accumulator(v, fold, self._width, terms) for fold in self._folds]
        if self.nest.folded != axis:  # Then the row is not empty.
            self._settle_lookups(Point(indices, 1))
        for point in self._steps(indices):
            values, counted = self._body(point), point.mask
            if accumulators and point.repeated != 0:
                counted = v.invert(v.first_lanes(point.repeated, point.width))
            for accumulator in accumulators:
                x, array = values[accumulator.fold.term], accumulator.fold.array
                if accumulator.scans:
                    self._store(array, point, accumulator.scan_lanes(x, point.mask))
                elif accumulator.finds:
                    accumulator.update(x, counted, v.sequence(point.indices[axis], INT32, x.width))
                else:
                    accumulator.update(x, counted)
        for accumulator in accumulators:
            if not accumulator.scans:
                self._store(accumulator.fold.array, Point(indices, 1), accumulator.result())

    def _fold_columns(self, indices: dict[int, Scalar], folded: Dimension) -> None:
        """Each lane folds a column. Between chunks of rows, the state waits in scratch."""
        f, v, wide = self.f, self.v, self._width * self._unroll
        serial = any(fold.is_serial for fold in self._folds)
        chunked = folded.size > 2 * ROWS_PER_CHUNK and (self._lane.size > wide or not serial)
        chunk = ROWS_PER_CHUNK if chunked else max(folded.size, 1)
        terms = chunk + folded.size // chunk
        room = round_up(self._lane.size, wide) * STATE_BYTES
        saved = self._workspace(room * len(self._folds)) if chunked else 0
        with f.loop(0, scalars.maximum(folded.valid, 1), chunk) as start:
            stop = scalars.minimum(start + chunk, folded.valid)
            for point in self._steps(indices):
                width, column = point.width, point.indices[self._lane.axis] + point.repeated
                totals = [Accumulator(v, fold, width, terms) for fold in self._folds]
                places = [saved + n * room + column * t.bytes for n, t in enumerate(totals)]
                for total, place in zip(totals, places, strict=True) if chunked else ():
                    with f.when(start):
                        total.restore(place)
                self._fold_rows(totals, point, folded.axis, start, stop, chunked)
                for total, place in zip(totals, places, strict=True):
                    if chunked:
                        total.save(place)
                    if not total.scans:
                        with f.when(scalars.equal(stop, folded.valid) if chunked else 1):
                            self._store(total.fold.array, point, total.results())

    def _fold_rows(
        self,
        totals: list[Accumulator],
        point: Point,
        axis: int,
        start: Scalar,
        stop: Scalar,
        chunked: bool,
    ) -> None:
        """A chunk is short enough to sum in FP32, even where its total is kept in FP64."""
        v, width = self.v, point.width
        running = [
            Accumulator(v, total.fold, width, ROWS_PER_CHUNK)
            if chunked and not total.fold.is_serial
            else total
            for total in totals
        ]
        with self.f.loop(start, stop) as row:
            here = point._replace(indices={**point.indices, axis: row})
            values = self._body(here)
            for accumulator in running:
                at = v.integer(row, INT32, width) if accumulator.finds else None
                accumulator.update(values[accumulator.fold.term], None, at)
                if accumulator.scans:
                    self._store(accumulator.fold.array, here, accumulator.results())
        for total, part in zip(totals, running, strict=True):
            if part is not total:
                total.update(part.get()[0], None)

    def _settle_lookups(self, point: Point) -> None:
        if lookups := self.nest.lookups():
            values: dict[Term, Vector] = {}
            for term in self.nest.terms:
                if self._lane.axis not in term.varies:
                    values[term] = self._evaluate(term, point, values)
            for lookup in lookups:
                self._lookups.settle(lookup, self._placed(point), values)

    # One step

    def _body(self, point: Point) -> dict[Term, Vector]:
        for array, wanted in self.nest.prefetches:
            address, stride = self._locate(array, point)
            if stride == 1:
                with self.f.when(wanted):
                    self.v.prefetch(address, point.width * array.dtype.bytes)
        values: dict[Term, Vector] = {}
        for term in self.nest.terms:
            x = self._evaluate(term, point, values)
            if x.dtype is BOOL and self._lane.axis not in term.varies:
                x = self.v.splat(self.v.shuffle(x, [0]), x.width)
            values[term] = x
        for first, *others in self._writes:
            x = values[first.term]
            if others and x.width > 1:
                parts = [x, *(values[write.term] for write in others)]
                self.v.store_interleaved(self._locate(first.array, point)[0], parts, point.mask)
            else:
                for write in first, *others:
                    self._store(write.array, point, values[write.term])
        for put in self._puts:
            self._lookups.put(put, self._placed(point), values)
        return values

    def _placed(self, point: Point) -> Point:
        """The point, counted from the start of the tile instead of the nest's box."""
        moved = {axis: point.indices.get(axis, 0) + at for axis, at in self.nest.origin.items()}
        return point._replace(indices=point.indices | moved) if moved else point

    def _locate(self, array: Array, point: Point) -> tuple[Scalar, Scalar]:
        """The first lane's address, and the stride from lane to lane."""
        indices = self._placed(point).indices
        offsets = [indices.get(axis, 0) for axis in range(len(array.strides))]
        stride = array.strides[self._lane.axis] if self._lane.axis >= 0 else 0
        return array.at(offsets).address, stride

    def _store(self, array: Array, point: Point, x: Vector) -> None:
        address, stride = self._locate(array, point)
        streams = self.nest.streams.get(array, 0)
        if streams != 0 and stride == 1 and not point.mask and x.width * x.dtype.bytes >= LINE:
            self.v.stream(address, x, streams)
        else:
            self.v.store(address, stride, x, point.mask)

    def _evaluate(self, term: Term, point: Point, values: dict[Term, Vector]) -> Vector:
        v, dtype, width = self.v, term.dtype, point.width
        match term:
            case Read(array=array):
                return v.load(*self._locate(array, point), dtype, width, point.mask)
            case Compute(fn=fn, operands=operands):
                return v.apply(fn, dtype, *(values[operand] for operand in operands))
            case Constant(value=Expr() as number):
                return v.integer(number, dtype, width)
            case Constant(value=float() | int() as constant):
                return v.constant(constant, dtype, width)
            case Position():
                spread = v.sequence if term.axis == self._lane.axis else v.integer
                return spread(self._placed(point).position(term), dtype, width)
            case Fetch(lookup=lookup):
                return self._lookups.fetch(lookup, dtype, self._placed(point), values)
        raise AssertionError(term)


def _interleaved(nest: Nest, axis: int) -> list[list[Write]]:
    """The writes, in groups: several where they fill each other's gaps along the axis."""
    writes = [sink for sink in nest.sinks if isinstance(sink, Write)]
    groups = [[write] for write in writes]
    by_array = {write.array: write for write in writes}
    for write in writes if axis >= 0 and len(by_array) == len(writes) else ():
        array, stride = write.array, write.array.strides[axis]
        if isinstance(stride, int) and stride in (2, 4, 8):
            starts = (array.address + n * array.dtype.bytes for n in range(stride))
            found = (by_array.get(array._replace(address=start)) for start in starts)
            group = [other for other in found if other and [other] in groups]
            if len(group) == stride:
                groups = [*(g for g in groups if g[0] not in group), group]
    return groups
