"""Computes any part of a vector block's value, on demand.

Asking for a value on a slab asks its operands for the slabs that it needs. So a permutation costs
nothing until it meets a load, and a tile too large for the buffer is simply asked for in strips.

A slab may reach outside the valid box. What is computed there is never stored, and each access to
global memory guards itself.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence

import torch

from pypto.backends.npu import elementwise
from pypto.backends.npu.elementwise import needs_scalar_unit, wide_type
from pypto.backends.npu.reductions import Lines
from pypto.backends.npu.slabs import (
    Role,
    Slab,
    Span,
    Strip,
    by_role,
    corner,
    held_part,
    spans,
    strides_along,
    within,
)
from pypto.backends.npu.tiles import Mask, Operand, Tile, VectorCore, spans_of
from pypto.backends.npu.writer import Address, Unsupported, Writer, element_type
from pypto.ir import primitives as prim
from pypto.ir import reference, scalars
from pypto.ir.dtypes import BOOL, INT32, INT64, DataType
from pypto.ir.errors import PassError
from pypto.ir.program import Block, Op, reads, writes
from pypto.ir.scalars import Expr, Scalar, Var
from pypto.ir.values import Region, Scalars, Value, View


@contextlib.contextmanager
def lowering(op: Op) -> Iterator[None]:
    """Words a missing lowering for the user, at the operation that needs it."""
    try:
        yield
    except Unsupported as missing:
        raise PassError(
            f"{op.origin.name} cannot run on the npu back end, which has no {missing}. "
            'Leave it out of this kernel, or use backend="sim" or "cpu".',
            op.origin.source,
        ) from None


class Values:
    def __init__(self, block: Block, writer: Writer, strip: Strip, checked: list[Op]) -> None:
        # A comparison's result stays a mask.
        held = (op for op in block.ops if op.value.dtype is not BOOL or reads(op) or writes(op))
        narrowest = min(op.value.dtype.bytes for op in held)
        self.writer, self.core, self.strip = writer, VectorCore(writer, narrowest), strip
        self.producers = {op.result: op for op in block.ops if op.result}
        self.checked = checked
        """The gathers and scatters that can report a bad index."""
        self.reads: list[tuple[Op, Slab, frozenset[Var]]] = []
        """Each read of global memory so far, with the counters of the loops around it."""

    @contextlib.contextmanager
    def walk(self, role: Role | None, size: int, valid: Scalar) -> Iterator[Scalar | Span]:
        """Covers the valid part of an axis in spans, or with no role position by position."""
        capacity = min(size, getattr(self.strip, role)) if role else 1
        with self.writer.loop(valid, capacity) as offset:
            count = scalars.maximum(scalars.minimum(valid - offset, capacity), 1)
            yield Span(role, offset, count, capacity) if role else offset

    def _once[T](self, form: str, value: Value, slab: Slab, make: Callable[[], T]) -> T:
        given = [s for x in slab for s in (x[1:3] if isinstance(x, Span) else (x,))]
        with lowering(self.producers[value]):
            return self.writer.once((form, value, slab), given, make)

    def _computed(self, value: Value, slab: Slab) -> Operand | Mask:
        """The value in whichever form its op yields: stored, widened, a mask or a number."""
        return self._once("computed", value, slab, lambda: self._compute(value, slab))

    def wide(self, value: Value, slab: Slab) -> Operand:
        def make() -> Operand:
            x = self._computed(value, slab)
            if isinstance(x, Mask):
                return x.choose(1, 0, INT32)
            return self.core.widen(x) if isinstance(x, Tile) else x

        return self._once("wide", value, slab, make)

    def stored(self, value: Value, slab: Slab, rows: Span | None, columns: Span | None) -> Tile:
        """The value in its own dtype, with exactly these spans."""
        x = self._computed(value, slab)
        if isinstance(x, Tile) and x.dtype is value.dtype and spans_of(x) == (rows, columns):
            return x
        wide = self.core.expand(self.wide(value, slab), wide_type(value.dtype), rows, columns)
        return self.core.narrow(wide, value.dtype)

    def operand_slab(self, operand: Value, result: Value, slab: Slab) -> Slab:
        return tuple(
            0 if size == 1 and (whole > 1 or not isinstance(x, Span)) else x
            for x, size, whole in zip(slab, operand.shape, result.shape, strict=True)
        )

    def _compute(self, value: Value, slab: Slab) -> Operand | Mask:
        op = self.producers[value]
        element_type(value.dtype)
        match op.primitive:
            case prim.Load(region):
                self.reads.append((op, slab, self.writer.open_variables))
                return self._load(value, region, slab)
            case prim.Gather() as gather:
                self.reads.append((op, slab, self.writer.open_variables))
                return self._gather(op, gather, slab)
            case prim.Fill(number):
                return self._fill(value, number)
            case prim.Iota(axis, start):
                return self.iota(value.dtype, slab[axis], start)
            case prim.Elementwise(fn):
                return self._elementwise(op, fn, slab)
            case prim.Reduce(kind, axis):
                return self._rounded(Lines(self, op.operands[0], axis, slab).reduce(kind), value)
            case prim.Scan(running, axis):
                return self._rounded(Lines(self, op.operands[0], axis, slab).scan(running), value)
            case prim.Sort(axis) as sort:
                return self._rounded(Lines(self, op.operands[0], axis, slab).sort(sort), value)
            case prim.Layout(axes):
                taken = dict(zip(axes, slab, strict=True))
                source = op.operands[0]
                return self._computed(
                    source, tuple(taken.get(a, 0) for a in range(len(source.shape)))
                )
            case prim.Window(offsets) if not any(offsets) and op.operands[0].shape == value.shape:
                return self._grown(op.operands[0], value, slab)
        raise Unsupported(type(op.primitive).__name__.lower())

    def _rounded(self, x: Operand | Mask, value: Value) -> Operand | Mask:
        if isinstance(x, Tile) and value.dtype.is_float:
            return self.core.narrow(x, value.dtype)
        return x

    def _fill(self, value: Value, number: float | Scalar) -> Operand:
        dtype = value.dtype
        if not isinstance(number, Expr):
            exact = torch.float64 if isinstance(number, float) else torch.int64
            converted = reference.cast(torch.tensor(number, dtype=exact), dtype)
            return reference.widen(
                converted.view(torch.int8) if dtype.is_opaque else converted
            ).item()
        cell = self.core.new(INT64, None, None)
        self.core.set(cell, 0, 0, self.writer.integer(number, "i64"))
        result = self._rounded(elementwise.lower(self.core, "cast", (cell,), INT64, dtype), value)
        assert isinstance(result, Tile)
        return result

    def iota(self, dtype: DataType, at: Scalar | Span, start: Scalar) -> Tile:
        tile = self.core.new(dtype, *spans((at,)))
        if dtype is INT32:
            first = self.writer.integer(start + corner((at,))[0], "i32")
            return self.core.instruction("tci", tile, (first, "i32"), scratch=1024)
        with self.core.elements(tile) as element:
            position = start + corner((at,), *element)[0]
            self.core.set(tile, *element, self.writer.integer(position, "i64"))
        return tile

    def _elementwise(self, op: Op, fn: str, slab: Slab) -> Operand | Mask:
        value, given = op.value, op.operands[-1].dtype
        slabs = [self.operand_slab(operand, value, slab) for operand in op.operands]
        if fn == "bitcast":
            return self.core.bitcast(
                self.stored(op.operands[0], slabs[0], *spans(slabs[0])), value.dtype
            )
        if fn == "where" and not needs_scalar_unit(given):
            mask = self._computed(op.operands[0], slabs[0])
            if isinstance(mask, Mask) and spans_of(mask.bits) == spans(slab):
                a, b = map(self.wide, op.operands[1:], slabs[1:], strict=True)
                return self._rounded(mask.choose(a, b, wide_type(given)), value)
        operands = list(map(self.wide, op.operands, slabs, strict=True))
        return self._rounded(elementwise.lower(self.core, fn, operands, given, value.dtype), value)

    def _grown(self, source: Value, value: Value, slab: Slab) -> Operand | Mask:
        """The source in another valid box, with zeros where that is larger."""
        if all(map(scalars.at_least, source.valid, value.valid, strict=True)):
            return self._computed(source, slab)
        core, dtype, parts = self.core, wide_type(value.dtype), within(slab, source.valid)
        x = core.expand(self.wide(source, slab), dtype, *spans(slab))
        result, part = core.fill(core.like(x), 0), held_part(slab, parts)
        with self.writer.when(*parts):
            if needs_scalar_unit(dtype):
                with self.inside(slab, parts) as element:
                    core.set(result, *element, core.get(x, *element))
            else:
                # Unlike a move, a product stops at the last valid element of a block.
                with core.narrowed(result, part), core.narrowed(x, part):
                    core.instruction("tmuls", result, x, core.number(1, dtype))
        return result

    def _load(self, value: Value, region: Region, slab: Slab) -> Tile:
        core = self.core
        rows, columns = spans(slab)
        parts = within(slab, region.extent)
        padded = not all(map(scalars.at_least, region.extent, value.valid, strict=True))
        across, down = strides_along(slab, region.view)
        if across != 1 and rows and columns and down == 1 and value.dtype.bytes <= 4:
            other = tuple(x.turned() if isinstance(x, Span) else x for x in slab)
            return core.transpose(core.widen(self._load(value, region, other)), rows, columns)

        # A copy overwrites the rest of a row's last block, with zeros only in a padded tile.
        copied = self.is_one_copy(region.view, slab)
        tile = core.new(value.dtype, rows, columns, ", pad=1" if padded and copied else "")
        if padded:
            core.fill(tile, 0)
        part = held_part(slab, parts)
        with self.writer.when(*parts):
            if copied:
                pitch = down if rows and columns else part[1]
                with core.narrowed(tile, part):
                    core.load(tile, self.writer.matrix(self.address(region, slab), part, pitch))
            else:
                with self.inside(slab, parts) as element:
                    core.set(tile, *element, self.writer.read(self.address(region, slab, *element)))
        if padded and copied:
            return core.instruction("tmov", core.like(tile), tile)
        return tile

    def is_one_copy(self, view: View, slab: Slab) -> bool:
        """Whether a copy can move the slab. If not, the scalar unit takes each element."""
        across, down = strides_along(slab, view)
        rows, columns = spans(slab)
        # DAV_2201 takes the gap between rows unsigned, so rows that overlap would be 4 GiB apart.
        # They do in a convolution and after `expand`, where the strides are constants.
        if rows and columns and self.writer.chip.arch == "DAV_2201" and isinstance(down, int):
            width = scalars.minimum(by_role(slab, view.shape)["columns"], columns.capacity)
            return across == 1 and scalars.at_least(down, width)
        return across == 1

    def address(self, region: Region, slab: Slab, row: Scalar = 0, column: Scalar = 0) -> Address:
        pairs = zip(region.offsets, corner(slab, row, column), strict=True)
        return self.writer.address(region.view, [offset + at for offset, at in pairs])

    @contextlib.contextmanager
    def inside(self, slab: Slab, parts: Scalars) -> Iterator[tuple[Scalar, Scalar]]:
        """Loops the scalar unit over the rows and columns of that part of a slab."""
        sizes = by_role(slab, parts)
        with (
            self.writer.loop(sizes.get("rows", 1)) as row,
            self.writer.loop(sizes.get("columns", 1)) as column,
        ):
            yield row, column

    @contextlib.contextmanager
    def addressed(
        self, op: Op, indices: Sequence[Operand], slab: Slab, element: tuple[Scalar, Scalar]
    ) -> Iterator[Scalars]:
        """Runs the body with the position that a gather or scatter touches, if in range."""
        access = op.primitive
        assert isinstance(access, prim.Gather | prim.Scatter)
        here, given = corner(slab, *element), iter(indices)
        position: list[Scalar] = []
        margins: list[Scalar] = []
        for along, size in zip(access.coordinates, access.view.shape, strict=True):
            at = (
                here[along.axis] + along.offset
                if along
                else self.core.get_integer(next(given), *element)
            )
            fits = scalars.minimum(scalars.less(-1, at), scalars.less(at, size))
            if access.strict and not along:
                if op not in self.checked:
                    self.checked.append(op)
                with self.writer.when(1 - fits):
                    self.writer.report(self.checked.index(op) + 1, at, size)
            position.append(at)
            margins.append(fits)
        with self.writer.unless_empty(*margins):
            yield tuple(position)

    def _gather(self, op: Op, gather: prim.Gather, slab: Slab) -> Tile:
        value = op.value
        indices = [self.wide(x, self.operand_slab(x, value, slab)) for x in op.operands]
        tile = self.core.new(value.dtype, *spans(slab))
        self.core.fill(tile, 0)
        parts = within(slab, value.valid)
        with (
            self.writer.when(*parts),
            self.inside(slab, parts) as element,
            self.addressed(op, indices, slab, element) as position,
        ):
            self.core.set(
                tile, *element, self.writer.read(self.writer.address(gather.view, position))
            )
        return tile
