"""Lowers a vector block: loops that cover each of its writes in slabs that fit the buffer."""

import contextlib
from collections.abc import Iterator, Mapping

from pypto.backends.npu import elementwise
from pypto.backends.npu.slabs import (
    Role,
    Slab,
    Span,
    Strip,
    corner,
    held_part,
    spans,
    strides_along,
    within,
)
from pypto.backends.npu.tiles import Tile, spans_of
from pypto.backends.npu.values import Values, lowering
from pypto.backends.npu.writer import Address, Unsupported, Writer, largest, smallest
from pypto.chips import Chip
from pypto.ir import primitives as prim
from pypto.ir import scalars
from pypto.ir.program import Block, Op, reads, writes
from pypto.ir.scalars import Scalar, Var
from pypto.ir.values import Buffer, Scalars, Value

# An instruction repeats at most 255 times, a row each.
_MOST_ROWS, _MOST_COLUMNS = 128, 16384


def lower(block: Block, chip: Chip, ub_share: float, checked: list[Op]) -> Writer:
    """The block with the largest strips that fit. A task is still the whole of its tile."""
    for strip in _strips(block):
        writer = Writer(chip)
        _Nest(block, writer, strip, checked).write()
        if writer.task.peak_bytes() <= ub_share * chip.ub_bytes:
            return writer
    with lowering(block.main_op):
        raise Unsupported("way to fit it in the UB")


def _strips(block: Block) -> Iterator[Strip]:
    """Whole rows for as long as they fit, since a reduction along a cut row is done twice."""
    longest = max(size for op in block.ops for size in (1, *op.value.shape))
    columns = min(_MOST_COLUMNS, max(64, 1 << (longest - 1).bit_length()))
    rows = min(_MOST_ROWS, columns)
    while rows >= 8:
        yield Strip(rows, columns)
        rows //= 2
    while columns >= 8:
        yield Strip(1, columns)
        columns //= 2


def _long_axes(value: Value) -> list[int]:
    return [axis for axis, size in enumerate(value.shape) if size > 1]


def _box(op: Op) -> Scalars:
    return op.primitive.region.extent if isinstance(op.primitive, prim.Store) else op.value.valid


class _Nest:
    """Loops over the grid axes that all writes share, and inside them over each write's others.

    A tile must read memory as it was before its writes, so writes to what it reads come last,
    and those with no loops of their own wait for the end.
    """

    def __init__(self, block: Block, writer: Writer, strip: Strip, checked: list[Op]) -> None:
        self.block, self.writer, self.strip = block, writer, strip
        self.values = Values(block, writer, strip, checked)
        read = {view.buffer for op in block.ops for view in reads(op)}
        in_order = (op for op in block.ops if op.result is None)
        self.writes = sorted(in_order, key=lambda op: writes(op)[0].buffer in read)
        self.waiting: list[tuple[Op, Slab, Tile]] = []
        self.written: set[Buffer] = set()

    def write(self) -> None:
        self.writer.work = largest(smallest(_box(op)) for op in self.writes)
        with contextlib.ExitStack() as loops:
            shared: dict[int | None, Scalar | Span] = {
                axis: loops.enter_context(self.values.walk(*how)) for axis, how in self._shared()
            }
            for op in self.writes:
                with lowering(op):
                    self._cover(op, shared)
            self._flush()

    def _shared(self) -> Iterator[tuple[int, tuple[Role | None, int, Scalar]]]:
        if any(isinstance(op.primitive, prim.Scatter) for op in self.writes):
            return
        main = max(self.writes, key=lambda op: op.value.elements)
        roles = self._roles(main, {})
        for axis in _long_axes(main.value):
            cut = self.block.axes[main.value][axis]
            places = [self.block.axes[op.value] for op in self.writes]
            if cut is not None and all(cut in axes for axes in places):
                pairs = zip(self.writes, places, strict=True)
                valid = largest(op.value.valid[axes.index(cut)] for op, axes in pairs)
                yield cut, (roles.get(axis), main.value.shape[axis], valid)

    def _roles(self, op: Op, shared: Mapping[int | None, Scalar | Span]) -> dict[int, Role]:
        """Which of a write's own axes lie along a tile's columns and rows."""
        value, cuts = op.value, self.block.axes[op.value]
        taken = {x.role for x in shared.values() if isinstance(x, Span)}
        free = [axis for axis in _long_axes(value) if cuts[axis] not in shared]
        roles: dict[int, Role] = {}
        if isinstance(op.primitive, prim.Scatter):
            return dict.fromkeys(free[-1:], "columns")
        if free and "columns" not in taken:
            roles[free.pop()] = "columns"
        # Rows follow the largest load where they can, which then comes in few copies.
        loads = [x.value for x in self.block.ops if isinstance(x.primitive, prim.Load)]
        load = max(loads, key=lambda x: x.elements, default=value)
        wanted = [self.block.axes[load][axis] for axis in _long_axes(load)[-2:]]
        if free and "rows" not in taken and self.strip.rows > 1:
            matching = [axis for axis in free if cuts[axis] is not None and cuts[axis] in wanted]
            if matching:
                roles[max(matching, key=lambda axis: wanted.index(cuts[axis]))] = "rows"
            elif load.elements <= value.elements:
                roles[free[-1]] = "rows"
        if list(roles.values()) == ["columns"] and self.strip.rows > 1:
            # An axis that is a load's rows stays rows, though it is the write's last.
            (axis,) = roles
            if "rows" not in taken and len(wanted) == 2 and cuts[axis] == wanted[0] is not None:
                roles[axis] = "rows"
        return roles

    def _cover(self, op: Op, shared: Mapping[int | None, Scalar | Span]) -> None:
        value, values = op.value, self.values
        buffer, roles = writes(op)[0].buffer, self._roles(op, shared)
        outer, first_read = self.writer.open_variables, len(values.reads)
        if any(writes(other)[0].buffer is buffer for other, _, _ in self.waiting):
            self._flush()
        with contextlib.ExitStack() as loops:
            at: list[Scalar | Span] = []
            for axis, cut in enumerate(self.block.axes[value]):
                walk = values.walk(roles.get(axis), value.shape[axis], value.valid[axis])
                at.append(shared[cut] if cut in shared else loops.enter_context(walk))
            slab, looped = tuple(at), self.writer.open_variables - outer
            if isinstance(op.primitive, prim.Scatter):
                self._scatter(op, op.primitive, slab)
            elif looped:
                self._store(op, slab, values.stored(value, slab, *spans(slab)))
            else:
                self.waiting.append((op, slab, values.stored(value, slab, *spans(slab))))
        for reader, read, around in values.reads[first_read:]:
            source = reads(reader)[0].buffer
            overtaken = source is buffer and not _in_step(reader, read, op, slab, around & looped)
            if source in self.written or overtaken:
                raise Unsupported(f"way to overwrite {source.name} while this tile still reads it")
        if looped or isinstance(op.primitive, prim.Scatter):
            self.written.add(buffer)

    def _flush(self) -> None:
        for op, slab, tile in self.waiting:
            with lowering(op):
                self._store(op, slab, tile)
            self.written.add(writes(op)[0].buffer)
        self.waiting.clear()

    def _store(self, op: Op, slab: Slab, tile: Tile) -> None:
        assert isinstance(op.primitive, prim.Store)
        region, writer = op.primitive.region, self.writer
        combine = "add" if op.primitive.accumulate else "set"
        rows, columns = spans(slab)
        parts = within(slab, region.extent)
        _, down = strides_along(slab, region.view)
        with writer.when(*parts):
            if self.values.is_one_copy(region.view, slab):
                part, start = held_part(slab, parts), self.values.address(region, slab)
                self._copy_out(tile, start, part, down if rows and columns else part[1], combine)
            else:
                with self.values.inside(slab, parts) as element:
                    start = self.values.address(region, slab, *element)
                    self._copy_out(self._cell(tile, element), start, (1, 1), 1, combine)

    def _cell(self, tile: Tile, element: tuple[Scalar, Scalar]) -> Tile:
        """One element in a tile of its own. A scalar store would race for its cache line."""
        core = self.values.core
        cell = core.new(tile.dtype, None, None)
        core.set(cell, 0, 0, core.get(tile, *element))
        return cell

    def _copy_out(
        self, tile: Tile, start: Address, part: tuple[Scalar, Scalar], pitch: Scalar, combine: str
    ) -> None:
        """Tasks that combine into the same elements are never in one launch."""
        core, box = self.values.core, self.writer.matrix(start, part, pitch)
        if sum(other.memory is start[0].memory for other in self.writer.pointers) > 1:
            # ptoas takes two pointers to be different memory, and would not order their copies.
            self.writer.line("pto.barrier <PIPE_ALL>")
        if combine != "set":
            old = core.like(tile)
            with core.narrowed(old, part):
                core.load(old, box)
            operands = core.widen(old), core.widen(tile)
            new = elementwise.lower(core, combine, operands, tile.dtype, tile.dtype)
            assert isinstance(new, Tile)
            tile = core.narrow(new, tile.dtype)
        with core.narrowed(tile, part):
            core.store(tile, box)

    def _scatter(self, op: Op, scatter: prim.Scatter, slab: Slab) -> None:
        value, values, writer = op.value, self.values, self.writer
        data = values.stored(value, slab, *spans(slab))
        indices = [values.wide(x, values.operand_slab(x, value, slab)) for x in op.operands[1:]]
        parts = within(slab, value.valid)
        followers = [
            (along, size, stride)
            for along, size, stride in zip(
                scatter.coordinates, scatter.view.shape, scatter.view.strides, strict=True
            )
            if along and isinstance(slab[along.axis], Span)
        ]
        with writer.unless_empty(*parts):
            # A row that stays in one piece, as in a paged cache, takes one copy.
            if len(followers) == 1 and followers[0][2] == 1 and not any(spans_of(*indices)):
                along, size, _ = followers[0]
                start = corner(slab)[along.axis] + along.offset
                if scalars.at_least(start, 0):
                    part = 1, scalars.minimum(parts[along.axis], size - start)
                    with values.addressed(op, indices, slab, (0, 0)) as position:
                        address = writer.address(scatter.view, position)
                        self._copy_out(data, address, part, part[1], scatter.combine)
                    return
            with (
                values.inside(slab, parts) as element,
                values.addressed(op, indices, slab, element) as position,
            ):
                address = writer.address(scatter.view, position)
                self._copy_out(self._cell(data, element), address, (1, 1), 1, scatter.combine)


def _in_step(reader: Op, read: Slab, writer: Op, written: Slab, loops: frozenset[Var]) -> bool:
    """Whether no step of these loops reads what an earlier step wrote."""
    a, b = reader.primitive, writer.primitive
    if not (loops and isinstance(a, prim.Load) and isinstance(b, prim.Store)):
        return not loops
    if (a.region.view, a.region.offsets) != (b.region.view, b.region.offsets):
        return a.region.is_apart_from(b.region)
    return all(x == y for x, y in zip(corner(read), corner(written), strict=True) if y in loops)
