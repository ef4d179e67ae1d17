"""Groups the ops of one tile into steps.

A value either has a *home* in memory, or is an expression that each nest computes in registers.
Loads, layouts, windows and reshapes only describe a home. An expression gets one when something
needs it in memory, or when it costs more to compute again than to keep.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from pypto.backends.cpu import effort
from pypto.backends.cpu.context import LINE
from pypto.backends.cpu.machine import Machine
from pypto.backends.cpu.rearranging import aim_at_stores, hazards, regrouped, shift_window
from pypto.backends.cpu.terms import (
    Array,
    Axes,
    Constant,
    Fetch,
    Fold,
    Index,
    Lookup,
    Nest,
    Ordering,
    Pad,
    Position,
    Product,
    Put,
    Step,
    Term,
    Transpose,
    Write,
    own_axes,
)
from pypto.ir import dtypes, scalars
from pypto.ir import primitives as prim
from pypto.ir.dtypes import DataType
from pypto.ir.program import Op, reads, writes
from pypto.ir.scalars import Expr, Scalar, Var
from pypto.ir.sizes import round_up
from pypto.ir.values import Buffer, Region, Scalars, Shape, Value, View, row_major

RECOMPUTED_INSTRUCTIONS = 2
SHIFTED_INSTRUCTIONS = 10
"""A window of an expression this cheap is computed from windows of its operands."""
LARGEST_KEPT_BYTES = 1 << 20
"""A larger value would not stay in cache, so it is computed again instead."""
SMALLEST_TRANSPOSE = 4

Use = tuple[Value, Axes]


class Schedule:
    """The `steps` of a tile, and the size of each piece of `scratch` whose address they use."""

    def __init__(
        self, ops: Sequence[Op], addresses: Mapping[Buffer, Var], machine: Machine
    ) -> None:
        ops = aim_at_stores(ops, machine)
        self.steps: list[Step] = []
        self._first_steps: list[Step] = []
        self.scratch: dict[Var, int] = {}
        self._addresses = addresses
        self._producers = {op.result: op for op in ops if op.result}
        self._users: dict[Value, list[Op]] = defaultdict(list)
        for op in ops:
            for operand in op.operands:
                self._users[operand].append(op)
        self._homes: dict[Value, Array] = {}
        self._ready: dict[Value, int] = {}
        """The step that fills each home."""
        self._computed: dict[Value, int] = {}
        """The first nest that has all of an expression in registers."""
        self._costs: dict[Value, int] = {}
        self._sorted: dict[object, tuple[Array, Array, int]] = {}
        self._padded: dict[object, tuple[Array, int]] = {}
        self._done: set[Op] = set()
        self._late = hazards(ops)
        for op in ops:
            if op not in self._late and op not in self._done:
                self._lower(op)
        self._write_late()
        self.steps[:0] = self._first_steps
        bases = frozenset((*addresses.values(), *self.scratch))
        for step in self.steps:
            if isinstance(step, Nest):
                step.is_repeatable = not step.rereads(bases)

    def _lower(self, op: Op) -> None:
        value, operands = op.value, op.operands
        match op.primitive:
            case prim.Load(region):
                self._window(value, self._array(region), region.extent, -1)
            case prim.Window(offsets):
                self._lower_window(op, offsets)
            case prim.Layout(axes) if operands[0] in self._homes or _transposes(op):
                source = self._materialize(operands[0])
                strides = tuple(0 if axis is None else source.strides[axis] for axis in axes)
                self._settle(value, source._replace(strides=strides), self._ready[operands[0]])
                self._straighten(value)
            case prim.Reshape():
                self._reshape(value, operands[0])
            case prim.Concat(axis):
                self._concat(value, operands, axis)
            case prim.Reduce(axis=axis) | prim.Scan(axis=axis) as fold:
                (operand,) = operands
                valid = _replaced(value.valid, axis, operand.valid[axis])
                if isinstance(fold, prim.Scan):
                    valid = value.valid
                step, nest, (term,) = self._place(operands, operand.shape, valid, folded=axis)
                nest.sinks.append(Fold(term, self._new_home(value, step), fold))
            case prim.Matmul():
                a, b = (self._contiguous(operand, -1) for operand in operands)
                self.steps.append(Product(self._new_home(value, len(self.steps)), a, b, op))
            case prim.Sort() as sort:
                self._sort(op, sort)
            case prim.Store() | prim.Scatter():
                self._write(op, operands)
            case _:
                self._express(op)

    # Homes

    def _view(self, view: View) -> Array:
        return Array(self._addresses[view.buffer] + view.start, view.strides, view.dtype)

    def _array(self, region: Region) -> Array:
        return self._view(region.view).at(region.offsets)

    def allocate(self, shape: Shape, dtype: DataType, inner: int = -1) -> Array:
        """Dense scratch in which the axis `inner` is contiguous."""
        address = Var("scratch")
        self.scratch[address] = math.prod(shape) * dtype.bytes
        order = sorted(range(len(shape)), key=lambda axis: axis == inner % len(shape))
        strides = dict(zip(order, row_major([shape[axis] for axis in order]), strict=True))
        return Array(address, tuple(strides[axis] for axis in range(len(shape))), dtype)

    def _settle(self, value: Value, array: Array, step: int) -> Array:
        self._homes[value], self._ready[value], self._costs[value] = array, step, 0
        return array

    def _new_home(self, value: Value, step: int) -> Array:
        """Where `step` should put the value: straight in a buffer, if that is all it is for."""
        for store in self._users[value] if len(self._users[value]) == 1 else ():
            match store.primitive:
                case prim.Store(region, accumulate=False) if (
                    store not in self._late
                    and region.extent == value.valid
                    and region.view.strides[-1:] == (1,)
                ):
                    self._done.add(store)
                    return self._settle(value, self._array(region), step)
        return self._settle(value, self.allocate(value.shape, value.dtype), step)

    def _copy(self, value: Value, target: Array, valid: Scalars, after: int = 0) -> int:
        source = self._homes.get(value)
        if source and (pair := _crossed(target, source, value.shape)):
            self.steps.append(Transpose(target, source, valid, *pair))
            return len(self.steps) - 1
        step, nest, (term,) = self._place([value], value.shape, valid, after)
        nest.sinks.append(Write(term, target.along(own_axes(value.shape), len(valid))))
        return step

    def _move(self, value: Value, inner: int = -1) -> Array:
        """Gives the value a new home in scratch."""
        target = self.allocate(value.shape, value.dtype, inner)
        return self._settle(value, target, self._copy(value, target, value.valid))

    def _materialize(self, value: Value) -> Array:
        return self._homes.get(value) or self._move(value)

    def _contiguous(self, value: Value, axis: int) -> Array:
        home = self._homes.get(value)
        if home and (home.strides[axis] == 1 or value.shape[axis] == 1):
            return home
        return self._move(value, axis)

    def _straighten(self, value: Value) -> None:
        """Transposes a value once, so that the nests that use it read whole vectors."""
        dense = Array(0, row_major(value.shape), value.dtype)
        stays = prim.Layout | prim.Store | prim.Concat
        if (
            _crossed(dense, self._homes[value], value.shape)
            and value.bytes <= LARGEST_KEPT_BYTES
            and not all(isinstance(user.primitive, stays) for user in self._users[value])
        ):
            self._move(value)

    def _window(self, value: Value, source: Array, extent: Scalars, ready: int) -> None:
        """Where `extent` may fall short of the valid box, the home is chosen at run time."""
        pairs = zip(extent, value.valid, strict=True)
        covered = scalars.all_of(1 - scalars.less(have, need) for have, need in pairs)
        if covered != 1:
            extent = tuple(map(scalars.minimum, extent, value.valid, strict=True))
            key = source, value.shape, value.valid, extent
            if key not in self._padded:
                padded = self.allocate(value.shape, value.dtype)
                pad = Pad(padded, source, value.valid, extent, covered)
                if ready < 0:  # Out of the way, so that it keeps no two nests apart.
                    self._first_steps.append(pad)
                else:
                    ready = len(self.steps)
                    self.steps.append(pad)
                self._padded[key] = padded, ready
            padded, ready = self._padded[key]
            choices = zip(source.strides, padded.strides, strict=True)
            strides = tuple(scalars.select(covered, *pair) for pair in choices)
            address = scalars.select(covered, source.address, padded.address)
            source = Array(address, strides, value.dtype)
        self._settle(value, source, ready)
        self._straighten(value)

    def _lower_window(self, op: Op, offsets: Scalars) -> None:
        value, (operand,) = op.value, op.operands
        room = (size - at for size, at in zip(operand.valid, offsets, strict=True))
        extent = tuple(map(scalars.clamp, room, value.valid, strict=True))
        producer = self._producers[operand]
        if (
            operand in self._homes
            or self._costs[operand] > SHIFTED_INSTRUCTIONS
            or not isinstance(producer.primitive, prim.Elementwise | prim.Fill)
        ):
            source = self._materialize(operand)
            self._window(value, source.at(offsets), extent, self._ready[operand])
            return
        for shifted in shift_window(op, producer, extent):
            self._producers[shifted.value] = shifted
            for x in shifted.operands:
                self._users[x].append(shifted)
            self._lower(shifted)

    def _reshape(self, value: Value, operand: Value) -> None:
        source = self._materialize(operand)
        strides = regrouped(operand.shape, source.strides, value.shape)
        if strides is None:
            source, strides = self._move(operand), row_major(value.shape)
        self._settle(value, source._replace(strides=strides), self._ready[operand])

    def _concat(self, value: Value, operands: Sequence[Value], axis: int) -> None:
        home, start = self._new_home(value, -1), 0
        for operand in operands:
            size = operand.shape[axis]
            part = home.at([0] * axis + [start])
            step = self._copy(operand, part, _replaced(value.valid, axis, size))
            self._ready[value] = max(self._ready[value], step)
            start += size

    def _sort(self, op: Op, sort: prim.Sort) -> None:
        value, (operand,) = op.value, op.operands
        key = (operand, sort.axis, sort.descending, value.shape, value.valid)
        if key not in self._sorted:
            source = self._contiguous(operand, sort.axis)
            values = self.allocate(value.shape, operand.dtype, sort.axis)
            positions = self.allocate(value.shape, dtypes.INT32, sort.axis)
            self._sorted[key] = values, positions, len(self.steps)
            self.steps.append(Ordering(values, positions, source, op))
        values, positions, step = self._sorted[key]
        self._settle(value, values if sort.output == "values" else positions, step)
        self._straighten(value)

    # Expressions

    def _express(self, op: Op) -> None:
        value = op.value
        for operand in op.operands:
            # Otherwise it would be computed again for every element that it is broadcast to.
            repeats = operand.elements < value.elements
            if repeats and self._costs[operand] > 1 and operand.bytes <= LARGEST_KEPT_BYTES:
                self._move(operand)
        match op.primitive:
            case prim.Elementwise(fn):
                own = effort.instructions(fn)
            case prim.Gather():
                own = RECOMPUTED_INSTRUCTIONS + 1
            case _:
                own = 0
        self._costs[value] = own + sum(self._costs[x] for x in set(op.operands))

    def _operands(self, value: Value, axes: Axes) -> list[Use]:
        op = self._producers[value]
        if isinstance(op.primitive, prim.Layout):
            followed = dict(zip(op.primitive.axes, axes, strict=True))
            axes = tuple(map(followed.get, range(len(op.operands[0].shape))))
        return [(operand, _broadcast(operand, axes)) for operand in op.operands]

    def _walk(self, uses: Sequence[Use], is_leaf: Callable[[Use], bool]) -> Iterator[Use]:
        """The uses and all that they need, operands first. Chains may be too long to recurse."""
        seen: set[Use] = set()
        stack = [(use, False) for use in reversed(uses)]
        while stack:
            use, expanded = stack.pop()
            if expanded:
                yield use
            elif use not in seen:
                seen.add(use)
                stack.append((use, True))
                if not is_leaf(use):
                    stack += ((inner, False) for inner in reversed(self._operands(*use)))

    def _is_kept(self, use: Use) -> bool:
        value = use[0]
        return value in self._homes or (
            value in self._computed
            and self._costs[value] > RECOMPUTED_INSTRUCTIONS
            and value.bytes <= LARGEST_KEPT_BYTES
        )

    def _place(
        self,
        values: Sequence[Value],
        shape: Shape,
        valid: Scalars,
        after: int = 0,
        folded: int | None = None,
    ) -> tuple[int, Nest, list[Term]]:
        """Computes the values in the first suitable nest from step `after` on, or a new one."""
        own = own_axes(shape)
        uses = [(value, _broadcast(value, own)) for value in values]
        for use in filter(self._is_kept, self._walk(uses, self._is_kept)):
            step = self._ready[use[0]] if use[0] in self._homes else self._computed[use[0]]
            source = self.steps[step] if step >= 0 else None
            in_registers = isinstance(source, Nest) and use in source.known
            after = max(after, step + (not in_registers))
        for step, nest in enumerate(self.steps[after:], after):  # noqa: B007
            if (
                isinstance(nest, Nest)
                and (nest.shape, nest.valid) == (shape, valid)
                and (folded is None or nest.folded in (None, folded))
                and not any(isinstance(sink, Put) for sink in nest.sinks)
            ):
                break
        else:
            step, nest = len(self.steps), Nest(shape, valid)
            self.steps.append(nest)
        if folded is not None:
            nest.folded = folded
        known = nest.known
        needed = list(self._walk(uses, lambda use: use in known or self._is_kept(use)))
        for use in needed:
            if use not in known:
                known[use] = self._term(nest, *use)
        for value, axes in needed:
            if (value.shape, value.valid, axes) == (shape, valid, own):
                self._computed.setdefault(value, step)
        return step, nest, [known[use] for use in uses]

    def _term(self, nest: Nest, value: Value, axes: Axes) -> Term:
        if self._is_kept((value, axes)):
            home = self._homes.get(value) or self._spill(value)
            return nest.read(home.along(axes, len(nest.shape)))
        op = self._producers[value]
        operands = [nest.known[use] for use in self._operands(value, axes)]
        match op.primitive:
            case prim.Elementwise(fn):
                return nest.compute(fn, value.dtype, *operands)
            case prim.Fill(Expr() as number):
                exact = nest.add(Constant(dtypes.INT64, frozenset(), number))
                return nest.compute("cast", value.dtype, exact)
            case prim.Fill(constant):
                return nest.add(Constant(value.dtype, frozenset(), constant))
            case prim.Iota(axis, start):
                return _position(nest, value.dtype, axes[axis], start)
            case prim.Gather():
                lookup = self._lookup(nest, op, axes, operands)
                varies = frozenset().union(*(index.term.varies for index in lookup.indices))
                return nest.add(Fetch(value.dtype, varies, lookup))
        return operands[0]

    def _spill(self, value: Value) -> Array:
        step = self._computed[value]
        nest, own = self.steps[step], own_axes(value.shape)
        assert isinstance(nest, Nest)
        *outer, row = value.shape
        if row > 4 * LINE:  # Then padding costs little, and keeps every vector aligned.
            row = round_up(row, LINE)
        home = self._settle(value, self.allocate((*outer, row), value.dtype), step)
        nest.sinks.append(Write(nest.known[value, own], home.along(own, len(own))))
        return home

    def _lookup(self, nest: Nest, op: Op, axes: Axes, operands: Sequence[Term]) -> Lookup:
        access = op.primitive
        assert isinstance(access, prim.Gather | prim.Scatter)
        given, indices = iter(operands), []
        for along, size in zip(access.coordinates, access.view.shape, strict=True):
            if along:
                term = _position(nest, dtypes.INT64, axes[along.axis], along.offset)
                fits = scalars.at_least(along.offset, 0) and scalars.at_least(
                    size - along.offset, op.value.valid[along.axis]
                )
                indices.append(Index(term, size, False, fits))
            else:
                indices.append(Index(next(given), size, access.strict))
        return Lookup(self._view(access.view), tuple(indices), op)

    # Writes

    def _write(self, op: Op, operands: Sequence[Value], after: int = 0) -> None:
        value = operands[0]
        own = own_axes(value.shape)
        match op.primitive:
            case prim.Store(region, accumulate=False):
                self._copy(value, self._array(region), region.extent, after)
            case prim.Store(region):
                _, nest, (term,) = self._place(operands, value.shape, region.extent, after)
                target = self._array(region).along(own, len(own))
                fn = "bitwise_or" if value.dtype is dtypes.BOOL else "add"
                total = nest.compute(fn, value.dtype, nest.read(target), term)
                nest.sinks.append(Write(total, target))
            case prim.Scatter(combine=combine):
                # A nest of its own keeps to row-major order.
                _, nest, terms = self._place(operands, value.shape, value.valid, len(self.steps))
                nest.sinks.append(Put(terms[0], self._lookup(nest, op, own, terms[1:]), combine))

    def _write_late(self) -> None:
        """Does last the writes that may change what the tile reads, or each other."""
        earlier: list[Op] = []
        operands: dict[Op, list[Value]] = {}
        for op in self._late:
            operands[op] = [
                self._snapshot(value) if self._is_clobbered(value, op, earlier) else value
                for value in op.operands
            ]
            earlier.append(op)
        for position, op in enumerate(self._late):
            last = len(self.steps) - 1
            joins = position == 0 and last >= 0 and not self._clobbers(op, self.steps[last])
            self._write(op, operands[op], last + (not joins))

    def _clobbers(self, write: Op, step: Step) -> bool:
        if not isinstance(step, Nest):
            return True
        target = self._target(write)
        base = self._addresses[writes(write)[0].buffer]
        return any(isinstance(term, Fetch) for term in step.terms) or any(
            array != target and base in scalars.variables([array.address])
            for array in step.arrays()
        )

    def _target(self, write: Op) -> Array | None:
        if not isinstance(write.primitive, prim.Store):
            return None
        own = own_axes(write.value.shape)
        return self._array(write.primitive.region).along(own, len(own))

    def _is_clobbered(self, value: Value, write: Op, earlier: Sequence[Op]) -> bool:
        """Whether computing the value as it is written could see a write of this tile."""
        own = own_axes(write.value.shape)
        changed = {self._addresses[writes(op)[0].buffer] for op in earlier}
        base, target = self._addresses[writes(write)[0].buffer], self._target(write)
        for inner, axes in self._walk([(value, _broadcast(value, own))], self._is_kept):
            if home := self._homes.get(inner):
                source: Array | None = home.along(axes, len(own))
                bases = scalars.variables([home.address])
            else:
                views = reads(self._producers[inner])
                source, bases = None, frozenset(self._addresses[view.buffer] for view in views)
            if bases & changed or (base in bases and (source is None or source != target)):
                return True
        return False

    def _snapshot(self, value: Value) -> Value:
        copy, home = replace(value), self.allocate(value.shape, value.dtype)
        self._settle(copy, home, self._copy(value, home, value.valid))
        return copy


def _position(nest: Nest, dtype: DataType, axis: int | None, start: Scalar) -> Term:
    return nest.add(Position(dtype, frozenset(() if axis is None else (axis,)), axis, start))


def _broadcast(value: Value, axes: Axes) -> Axes:
    return tuple(axis if size > 1 else None for axis, size in zip(axes, value.shape, strict=True))


def _replaced(items: Scalars, axis: int, item: Scalar) -> Scalars:
    return (*items[:axis], item, *items[axis + 1 :])


def _transposes(op: Op) -> bool:
    """Whether a layout moves its operand's innermost axis outward."""
    assert isinstance(op.primitive, prim.Layout)
    shape = op.operands[0].shape
    moved = [axis for axis in op.primitive.axes if axis is not None and shape[axis] > 1]
    return bool(moved) and moved[-1] != max(moved) and op.value.bytes <= LARGEST_KEPT_BYTES


def _crossed(target: Array, source: Array, shape: Shape) -> tuple[int, int] | None:
    """The contiguous axes of the two arrays, if a copy between them is a transposition."""
    wide = [axis for axis, size in enumerate(shape) if size >= SMALLEST_TRANSPOSE]
    rows, columns = ([a for a in wide if array.strides[a] == 1] for array in (target, source))
    if rows and columns and source.strides[rows[-1]] not in (0, 1):
        return rows[-1], columns[-1]
    return None
