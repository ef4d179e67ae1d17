"""Emits the function that runs one tile of a block."""

import contextlib
from collections.abc import Callable, Iterator, Sequence

from pypto.backends.cpu import effort, runtime
from pypto.backends.cpu.context import LINE, Slot, Worker
from pypto.backends.cpu.lanes import Vectors
from pypto.backends.cpu.matmul import gemm
from pypto.backends.cpu.nests import NestWriter
from pypto.backends.cpu.rearranging import product_shape
from pypto.backends.cpu.schedule import Schedule
from pypto.backends.cpu.sharing import share_nests
from pypto.backends.cpu.sorting import sorter
from pypto.backends.cpu.terms import Nest, Ordering, Pad, Parts, Product, Transpose, arrays_of
from pypto.backends.cpu.text import Function
from pypto.backends.cpu.traffic import plan_traffic
from pypto.backends.cpu.transposing import transposer
from pypto.backends.cpu.unit import Closure, Unit
from pypto.ir import primitives as prim
from pypto.ir import scalars
from pypto.ir.program import Block, Loop, Op
from pypto.ir.scalars import Scalar, Var
from pypto.ir.sizes import round_up

STACK_BYTES = 2048
"""A tile with no more scratch than this may be so short that asking for memory would show."""


def live_tiles(block: Block) -> Scalar:
    """How many tiles come before those that can neither write nor fail, as in a loop's tail."""
    cut = next((n for n, axis in enumerate(block.grid) if axis.tiles > 1), None)
    if cut is None:
        return block.tiles
    axis = block.grid[cut]
    reach: Scalar = 0
    for op, whole in zip(block.ops, block.untiled, strict=True):
        if op.result is None or isinstance(op.primitive, prim.Gather):
            stored = isinstance(whole.primitive, prim.Store) and whole.primitive.region.extent
            sizes = dict(zip(block.axes[op.value], stored or whole.value.valid, strict=True))
            reach = scalars.maximum(reach, sizes.get(cut, axis.extent))
    rows = scalars.ceil_div(reach, axis.size)
    return rows * (block.tiles // axis.tiles)


def tile_closure(unit: Unit, block: Block, loop: Loop | None) -> Closure:
    """The closure's index is the tile's row-major position. `loop` is the one around the block."""
    f = Function.closure("expressions")
    schedule = Schedule(block.ops, unit.addresses, unit.machine)
    advance = {axis.index: axis.index + 1 for axis in block.grid if axis.tiles > 1}
    if advance:
        plan_traffic(schedule.steps, unit.addresses, dict([advance.popitem()]))
    else:
        advance = {loop.index: loop.index + loop.step} if loop else {}
        plan_traffic(schedule.steps, unit.addresses, advance)
        share_nests(schedule)
    _TileWriter(unit, f, block, schedule).write()
    return unit.closure("block", f)


class _TileWriter:
    def __init__(self, unit: Unit, f: Function, block: Block, schedule: Schedule) -> None:
        self.unit, self.f, self.block = unit, f, block
        self.worker = f.parameters[0]
        self.schedule = schedule
        self.offsets, self.values_bytes = _pack(self.schedule)
        self.workspace_bytes = 0
        self.scratch = Var("scratch")

    def write(self) -> None:
        f = self.f
        position = f.bind(Var("tile", 0, max(self.block.tiles - 1, 0)), "%index")
        rest: Scalar = position
        for axis in reversed(self.block.grid):
            outermost = axis is self.block.grid[0]
            f.bind(axis.index, f.number(rest if outermost else scalars.mod(rest, axis.tiles)))
            rest = scalars.div(rest, axis.tiles)
        # How much scratch the steps need is known only once they are written.
        with f.scope() as steps:
            f.bind(self.scratch, "%scratch")
            for piece, offset in self.offsets.items():
                f.bind(piece, f.number(self.scratch + offset))
            for step in self.schedule.steps:
                match step:
                    case Nest():
                        self._nest(f, step, self._workspace)
                    case Parts():
                        self._parts(step)
                    case Pad():
                        self._pad(step)
                    case Transpose():
                        self._transpose(step)
                    case Product():
                        self._product(step)
                    case Ordering():
                        self._ordering(step)
        size = self.values_bytes + self.workspace_bytes
        address = self._reserve(f, Slot.SCRATCH, size) if size else 0
        f.emit(f"%scratch = add i64 {f.number(address)}, 0")
        for line in steps:
            f.emit(line)

    def _workspace(self, size: int) -> Scalar:
        self.workspace_bytes = max(self.workspace_bytes, size)
        return self.scratch + self.values_bytes

    def _nest(self, f: Function, nest: Nest, workspace: Callable[[int], Scalar]) -> None:
        def fail(op: Op, index: Scalar, size: Scalar) -> None:
            name, source = op.origin.name, op.origin.source
            self.unit.fail(
                f, lambda numbers: prim.index_error(name, *numbers), (index, size), source
            )

        NestWriter(Vectors(f, self.unit.module, self.unit.machine), nest, workspace, fail).write()

    def _reserve(self, f: Function, slot: int, size: int) -> Scalar:
        what = f"A tile of {self.block.name}"
        if size <= STACK_BYTES:
            return f.address_of(f.stack(f"[{size} x i8], align {LINE}"))
        return self.unit.reserve(f, slot, size, False, what, self.block.source)

    def _parts(self, step: Parts) -> None:
        f, part = self.f, Function.closure("variables")
        part.bind(step.index, "%index")
        self._nest(part, step.nest, lambda size: self._reserve(part, Slot.PART_SCRATCH, size))
        # The parts are all one task, so the worker's open span stays open.
        period = f.read(self.worker, Worker.PERIOD)
        f.write(self.worker, Worker.PERIOD, scalars.INT_MAX)
        self.unit.spread(
            f, self.unit.closure("part", part), step.count, 0, effort.sharing(step.cycles)
        )
        f.write(self.worker, Worker.PERIOD, period)

    @contextlib.contextmanager
    def _loops(self, valid: Sequence[Scalar], inner: Sequence[int]) -> Iterator[list[Scalar]]:
        """Loops over all axes but `inner`, whose indices stay 0."""
        with contextlib.ExitStack() as stack:
            yield [
                0 if axis in inner else stack.enter_context(self.f.loop(0, size))
                for axis, size in enumerate(valid)
            ]

    def _pad(self, step: Pad) -> None:
        f, item, rank = self.f, step.target.dtype.bytes, len(step.valid)
        with f.when(1 - step.covered):
            table = f.words(4 * rank)
            axes = zip(
                step.valid, step.extent, step.target.strides, step.source.strides, strict=True
            )
            for axis, (wanted, present, *strides) in enumerate(axes):
                f.write(table, 4 * axis, wanted, present, *(stride * item for stride in strides))
            pad = runtime.pad.link(self.unit.module)
            pad(f, step.target.address, step.source.address, table, rank, item)

    def _transpose(self, step: Transpose) -> None:
        routine = transposer(step.target.dtype.bytes, self.unit.machine, step.streams)
        self.unit.module.add(routine.declaration)
        with self._loops(step.valid, (step.rows, step.columns)) as at:
            self.f.call_typed(
                routine.name,
                ("i64", step.valid[step.rows]),
                ("i64", step.valid[step.columns]),
                ("ptr", step.source.at(at).address),
                ("i64", step.source.strides[step.rows]),
                ("ptr", step.target.at(at).address),
                ("i64", step.target.strides[step.columns]),
            )

    def _product(self, step: Product) -> None:
        matmul, result, (a, b) = step.op.primitive, step.op.value, step.op.operands
        assert isinstance(matmul, prim.Matmul)
        a_depth, b_depth = -1 - matmul.a_transposed, -2 + matmul.b_transposed
        shape, b_transposed = product_shape(step.op), matmul.b_transposed
        if shape[1] == 1 and not b_transposed and step.b.strides[-2] == 1:
            b_transposed = True  # A dense column is also a row, which is read in whole vectors.
        layout = shape, matmul.a_transposed, b_transposed
        rounded = result.dtype if result.dtype.bytes == 2 else None
        routine = gemm(a.dtype, *layout, self.unit.machine, rounded)
        self.unit.module.add(routine.declaration)
        rank = len(result.shape)
        with self._loops(result.valid, (rank - 2, rank - 1)) as at:
            matrices: list[tuple[str, Scalar]] = []
            for value, array in ((a, step.a), (b, step.b), (result, step.target)):
                batch = [i if size > 1 else 0 for i, size in zip(at, value.shape, strict=True)]
                matrices += ("ptr", array.at(batch).address), ("i64", array.strides[-2])
            self.f.call_typed(
                routine.name,
                *(("i64", size) for size in result.valid[-2:]),
                ("i64", scalars.minimum(a.valid[a_depth], b.valid[b_depth])),
                *matrices,
                ("i1", 0),
                ("ptr", self._workspace(routine.scratch_bytes)),
            )

    def _ordering(self, step: Ordering) -> None:
        sort, result, (operand,) = step.op.primitive, step.op.value, step.op.operands
        assert isinstance(sort, prim.Sort)
        lengths = operand.shape[sort.axis], result.shape[sort.axis]
        routine = sorter(operand.dtype, *lengths, sort.descending, self.unit.machine)
        self.unit.module.add(routine.declaration)
        header = self.f.read(self.worker, Worker.CONTEXT)
        with self._loops(result.valid, (sort.axis,)) as at:
            self.f.call_typed(
                routine.name,
                *(("i64", value.valid[sort.axis]) for value in (operand, result)),
                *(("ptr", x.at(at).address) for x in (step.source, step.values, step.positions)),
                ("ptr", self._workspace(routine.scratch_bytes)),
                ("ptr", header),  # Its first word is the cancel flag.
            )
            runtime.poll(self.f, header)


def _pack(schedule: Schedule) -> tuple[dict[Var, int], int]:
    """An offset for each piece of scratch, reusing what earlier steps are done with; the total."""
    used = [
        scalars.variables(array.address for array in arrays_of(step)) for step in schedule.steps
    ]
    first = {var: n for n, variables in reversed(list(enumerate(used))) for var in variables}
    last = {var: n for n, variables in enumerate(used) for var in variables}
    offsets: dict[Var, int] = {}
    live: list[tuple[int, int, int]] = []
    total = 0
    for var in sorted(filter(first.__contains__, schedule.scratch), key=first.__getitem__):
        live = sorted(piece for piece in live if piece[2] >= first[var])
        size, offset = round_up(schedule.scratch[var], LINE), 0
        for start, end, _ in live:
            if offset + size <= start:
                break
            offset = max(offset, end)
        offsets[var] = offset
        live.append((offset, offset + size, last[var]))
        total = max(total, offset + size)
    return offsets, total
