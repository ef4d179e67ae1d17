"""Runs a loop over rows on many rows at once.

Every value that depends on the index gains a leading axis of rows, and keeps a single row on the
axis that had them. That holds while each iteration's rows lie inside their tensors; the original
loop takes whatever iterations are left.
"""

import functools
from collections.abc import Iterator
from dataclasses import replace

from pypto.ir import primitives as prim
from pypto.ir import scalars
from pypto.ir.program import Body, Check, Loop, Op, Program, Statement, map_bodies, reads, writes
from pypto.ir.scalars import Apply, Expr, Scalar, Sum, Var
from pypto.ir.values import Region, Scalars, Value

_MOST_OPS = 200
_MOST_ROWS = 256
_WIDE_ELEMENTS = 2**16
_FEWEST_ROWS = 16
"""With fewer, a row is long enough as it is, and a matmul is better off not packing."""
# A matmul packs its weights once per iteration, so more rows keep paying.
_MOST_MATMUL_ROWS = 512
_WIDE_MATMUL_ELEMENTS = 2**22
_HEAVY_WEIGHTS = 2**16


class _NotUniformError(Exception):
    """The iterations differ by more than their rows."""


def widen_loops(program: Program) -> Program:
    widened = False

    def visit(body: Body) -> Iterator[Statement]:
        nonlocal widened
        for statement in body:
            try:
                yield from _Widener(statement).loops()
                widened = True
            except _NotUniformError:
                yield map_bodies(statement, visit)

    body = tuple(visit(program.body))
    return replace(program, body=body) if widened else program


def _require(condition: object) -> None:
    if not condition:
        raise _NotUniformError


class _Widener:
    def __init__(self, loop: Statement) -> None:
        if not isinstance(loop, Loop):
            raise _NotUniformError
        if not isinstance(loop.step, int) or loop.step < 1 or len(loop.body) > _MOST_OPS:
            raise _NotUniformError
        _require(all(isinstance(statement, Op | Check) for statement in loop.body))
        self.loop, self.step = loop, loop.step
        self.ops = [statement for statement in loop.body if isinstance(statement, Op)]
        self.row_axes = {op: self._row_axis(op) for op in self.ops if reads(op) or writes(op)}
        self._require_independence()
        heights = {op.value.shape[axis] for op, axis in self.row_axes.items() if axis is not None}
        _require(len(heights) == 1)
        self.height = heights.pop()
        """The rows of one iteration."""
        self.varying: dict[Value, int] = {}
        """The axis of each one's rows, which matters only where an iteration has several."""
        for op in self.ops:
            self._follow_rows(op)
        self.weights = max(map(self._weights, self.ops))
        self.assumed: dict[Expr, Scalar] = {}
        """What the wide loop's bounds guarantee: no row is before the start or after the end."""
        self.stop = self._safe_stop()
        self.trips = self._choose_trips()
        self.rows = self.trips * self.height
        self.first = Var(loop.index.name, loop.index.low, loop.index.high)
        left = scalars.div(self.stop - self.first, self.step)
        self.count = scalars.clamp(left, self.trips) * self.height
        self.values: dict[Value, Value] = {}
        self.body: list[Statement] = []

    def loops(self) -> list[Loop]:
        for statement in self.loop.body:
            if isinstance(statement, Op):
                self._widen(statement)
            else:
                assert isinstance(statement, Check)
                _require(self._uniform(statement.condition) == 1)
        step, body = self.trips * self.step, tuple(self.body)
        wide = replace(self.loop, index=self.first, stop=self.stop, step=step, body=body)
        finishes = scalars.at_least(self.stop, self.loop.stop)
        return [wide] if finishes else [wide, replace(self.loop, start=self.stop)]

    # What can be widened

    def _row_axis(self, op: Op) -> int | None:
        """The axis on which a load or store takes the next rows in each iteration."""
        if not isinstance(op.primitive, prim.Load | prim.Store):
            raise _NotUniformError
        index, region = self.loop.index, op.primitive.region
        _require(index not in scalars.variables(region.view.scalars()))
        axes = [a for a, at in enumerate(region.offsets) if index in scalars.variables([at])]
        if not axes:
            return None
        axis = axes[0]
        factor, uneven = divmod(op.value.shape[axis], self.step)
        _require(len(axes) == 1 and factor and not uneven)
        _require(index not in scalars.variables([region.offsets[axis] - index * factor]))
        return axis

    def _require_independence(self) -> None:
        written = {view.buffer for op in self.ops for view in writes(op)}
        rows: dict[object, object] = {}
        for op, axis in self.row_axes.items():
            region = _region(op)
            if region.view.buffer in written:
                if axis is None:
                    raise _NotUniformError
                row = region.view, axis, region.offsets[axis]
                _require(rows.setdefault(region.view.buffer, row) == row)
        _require(written)

    def _follow_rows(self, op: Op) -> None:
        """Notes where the op's result has its rows. It must not mix them."""
        axes = {self.varying[x] for x in op.operands if x in self.varying}
        if (own := self.row_axes.get(op)) is not None:
            axes.add(own)
        if not axes:
            return
        axis = min(axes)
        if self.height > 1:
            _require(len(axes) == 1)
            fixed = [x for x in op.operands if x not in self.varying]
            match op.primitive:
                case prim.Matmul():
                    _require(self._weights(op) and axis == 0)
                    fixed = []
                case prim.Layout(order):
                    axis = order.index(axis)
                case prim.Reshape(kept):
                    _require(axis < kept)
                case prim.Window(offsets):
                    _require(offsets[axis] == 0)
                case prim.Reduce() | prim.Scan() | prim.Sort() | prim.Concat() as along:
                    _require(along.axis != axis)
            _require(op.value.shape[axis] == self.height and all(x.shape[axis] == 1 for x in fixed))
        if op.result:
            self.varying[op.result] = axis

    def _weights(self, op: Op) -> int:
        """The size of the one matrix by which the op multiplies every iteration's rows, or 0."""
        match op.primitive, op.operands:
            case prim.Matmul(a_transposed=False), (a, b) if a.shape[:-1] == (self.height,):
                return b.elements if a in self.varying and b not in self.varying else 0
        return 0

    def _offset(self, op: Op, axis: int, index: Scalar) -> Scalar:
        return scalars.substitute(_region(op).offsets[axis], {self.loop.index: index})

    def _safe_stop(self) -> Scalar:
        loop, starts, rooms = self.loop, [], []
        for op, axis in self.row_axes.items():
            if axis is not None:
                offset, size = _region(op).offsets[axis], _region(op).view.shape[axis]
                room = size - offset
                assert isinstance(offset, Expr) and isinstance(room, Expr)
                self.assumed[offset], self.assumed[room] = Var("row", 0), Var("room", self.height)
                first_row = self._offset(op, axis, loop.start)
                starts.append(1 - scalars.less(first_row, 0))
                rooms.append(scalars.div(scalars.maximum(size - first_row, 0), self.height))
        # Should the difference wrap, it is negative, or the loop is empty.
        trips = scalars.div(loop.stop - loop.start, self.step)
        trips = functools.reduce(scalars.minimum, rooms, trips)
        fewest = max(_FEWEST_ROWS // self.height, 2) if self.weights else 1
        enough = scalars.less(fewest - 1, trips)
        runs = scalars.all_of([*starts, enough, scalars.less(loop.start, loop.stop)])
        return scalars.select(runs, loop.start + trips * self.step, loop.start)

    def _choose_trips(self) -> int:
        """How many iterations become one."""
        row = max((value.elements for value in self.varying), default=1) // self.height
        if self.weights >= _HEAVY_WEIGHTS:
            rows = min(_WIDE_MATMUL_ELEMENTS // max(row, 1), _MOST_MATMUL_ROWS)
        else:
            _require(self.height == 1)
            rows = min(_WIDE_ELEMENTS // max(row, 1), _MOST_ROWS)
        most = scalars.bounds(self.stop - self.loop.start)[1] // self.step
        trips = min(rows // self.height, most)
        _require(rows >= _FEWEST_ROWS and trips > 1)
        return trips

    def _uniform(self, scalar: Scalar) -> Scalar:
        """The scalar's one value in all the iterations of the wide loop."""
        index = self.loop.index

        @functools.cache
        def visit(x: Scalar) -> Scalar:
            if isinstance(x, int) or index not in x.variables:
                return x
            if x in self.assumed:
                return self.assumed[x]
            if isinstance(x, Sum):
                return sum((visit(atom) * k for atom, k in x.terms), x.constant)
            return scalars.FUNCTIONS[x.fn](*map(visit, x.args)) if isinstance(x, Apply) else x

        result = visit(scalar)
        _require(scalars.variables([result]).isdisjoint([index, *self.assumed.values()]))
        return result

    def _uniforms(self, items: Scalars) -> Scalars:
        return tuple(map(self._uniform, items))

    # The wide body

    def _emit(
        self, like: Op, primitive: prim.Primitive, operands: list[Value], result: Value | None
    ) -> Value:
        self.body.append(op := Op(primitive, tuple(operands), result, like.origin))
        return op.value

    def _layout(self, like: Op, x: Value, axes: list[int | None], repeated: bool = False) -> Value:
        """New axes have size 1, or with `repeated` one element per row."""
        size, count = (self.rows, self.count) if repeated else (1, 1)
        _require(all(x.valid[a] == 1 for a in range(len(x.shape)) if a not in axes))
        shape = tuple(size if a is None else x.shape[a] for a in axes)
        valid = tuple(count if a is None else x.valid[a] for a in axes)
        return self._emit(like, prim.Layout(tuple(axes)), [x], Value(shape, x.dtype, valid, x.name))

    def _lifted(self, like: Op, value: Value, repeated: bool) -> Value:
        """The value with a leading axis."""
        x = self.values.get(value, value)
        if value in self.varying:
            return x
        return self._layout(like, x, [None, *range(len(x.shape))], repeated)

    def _widen(self, op: Op) -> None:
        value, primitive = op.value, op.primitive
        if isinstance(primitive, prim.Load | prim.Store) and self.row_axes[op] is not None:
            self._widen_access(op, primitive)
            return
        result = replace(value, valid=self._uniforms(value.valid))
        match primitive:
            case prim.Load(region):
                primitive = prim.Load(replace(region, extent=self._uniforms(region.extent)))
            case prim.Window(offsets):
                primitive = prim.Window(self._uniforms(offsets))
            case prim.Fill(Expr() as number) | prim.Iota(_, Expr() as number):
                _require(self.loop.index not in number.variables)
        if value not in self.varying:
            operands = [self.values.get(x, x) for x in op.operands]
            self.values[value] = self._emit(op, primitive, operands, result)
            return
        shape, valid = list(value.shape), list(result.valid)
        if self.height > 1:
            axis = self.varying[value]
            _require(valid[axis] == self.height)
            shape[axis] = valid[axis] = 1
        result = replace(result, shape=(self.rows, *shape), valid=(self.count, *valid))
        match primitive:
            case prim.Matmul() if self._weights(op):
                a, b = (self.values.get(x, x) for x in op.operands)
                matrix = replace(result, shape=result.shape[::2], valid=result.valid[::2])
                product = self._emit(op, primitive, [self._layout(op, a, [0, 2]), b], matrix)
                self.values[value] = self._layout(op, product, [0, None, 1])
                return
            case prim.Reduce() | prim.Scan() | prim.Sort() | prim.Concat():
                primitive = replace(primitive, axis=primitive.axis + 1)
            case prim.Layout(axes):
                primitive = prim.Layout((0, *(None if a is None else a + 1 for a in axes)))
            case prim.Reshape(kept):
                primitive = prim.Reshape(kept + 1)
            case prim.Window(offsets):
                primitive = prim.Window((0, *offsets))
        repeated = isinstance(primitive, prim.Concat)
        operands = [self._lifted(op, x, repeated) for x in op.operands]
        self.values[value] = self._emit(op, primitive, operands, result)

    def _widen_access(self, op: Op, access: prim.Load | prim.Store) -> None:
        value, region, axis = op.value, access.region, self.row_axes[op]
        assert axis is not None
        offsets, extent = list(region.offsets), list(self._uniforms(region.extent))
        shape, valid = list(value.shape), list(self._uniforms(value.valid))
        _require(extent[axis] == valid[axis] == self.height)
        offsets[axis] = self._offset(op, axis, self.first)
        shape[axis], extent[axis], valid[axis] = self.rows, self.count, self.count
        wide = replace(access, region=Region(region.view, tuple(offsets), tuple(extent)))
        axes = range(len(shape))
        if isinstance(access, prim.Load):
            rows = self._emit(op, wide, [], replace(value, shape=tuple(shape), valid=tuple(valid)))
            inner = [None if a == axis else a for a in axes]
            self.values[value] = self._layout(op, rows, [axis, *inner])
        else:
            x = self._lifted(op, value, repeated=True)
            self._emit(
                op, wide, [self._layout(op, x, [0 if a == axis else a + 1 for a in axes])], None
            )


def _region(op: Op) -> Region:
    assert isinstance(op.primitive, prim.Load | prim.Store)
    return op.primitive.region
