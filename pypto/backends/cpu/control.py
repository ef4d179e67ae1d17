"""Emits a whole kernel: its loops, branches, scalars and local memory, around calls of blocks."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch

from pypto.backends.cpu import effort, loops, runtime
from pypto.backends.cpu.context import Header, Sharing, Slot, Status, Worker
from pypto.backends.cpu.dependence import Dependence
from pypto.backends.cpu.inspector import MOST_ACCESSES, Inspector
from pypto.backends.cpu.machine import Machine
from pypto.backends.cpu.text import Function
from pypto.backends.cpu.tiles import live_tiles, tile_closure
from pypto.backends.cpu.turns import Turns
from pypto.backends.cpu.unit import Closure, Unit, read_integer
from pypto.ir import scalars
from pypto.ir.program import (
    Alloc,
    Block,
    Body,
    Check,
    If,
    Loop,
    Probe,
    Program,
    ReadScalar,
    Statement,
    WriteScalar,
    reads,
    scalars_of,
    walk,
    writes,
)
from pypto.ir.scalars import Scalar, Var
from pypto.ir.values import Buffer

ENTRY = "kernel"
TRIPS_PER_THREAD = 8
"""A loop with fewer iterations than this is collapsed with its inner loops, for balance."""
TURNS_PER_THREAD = 2
STATEMENTS_PER_FUNCTION = 64
"""LLVM's time grows faster than a function does."""
_LARGEST_SIZE = 2**60


class KernelWriter:
    """Writes `text`, whose entry takes the buffers' addresses and then the sizes."""

    def __init__(self, program: Program, machine: Machine) -> None:
        self.unit = unit = Unit(machine)
        self.slots = Slot.FIRST_BUFFER
        self._free_slots: list[int] = []
        self._iterations: dict[Loop, Closure] = {}
        self._loops = {
            inner: loop
            for loop in walk(program.body)
            if isinstance(loop, Loop)
            for inner in walk(loop.body)
            if isinstance(inner, Block)
        }
        """The innermost loop around each block."""
        f = Function.closure("variables")
        arguments = (*(unit.addresses[buffer] for buffer in program.buffers), *program.sizes)
        for position, var in enumerate(arguments):
            f.bind(var, f.number(f.read(f.parameters[1], position)))
        # Watching for interrupts costs more than a small kernel does, so it is done on demand.
        with f.when(scalars.equal(f.parameters[2], 0)):
            cycles = _most_cycles(f, program.body, frozenset(program.sizes))
            f.leave_if(scalars.equal(cycles, effort.BRIEF_CYCLES), int(Status.LENGTHY))
        self._body(f, program.body)
        assert not f.captured, f"{f.captured} are not defined"
        unit.module.add(f"define i64 @{ENTRY}{f.text()}")
        self.text = str(unit.module)

    def _body(self, f: Function, body: Body, turns: Turns | None = None) -> None:
        released = _last_uses(body)
        slots: dict[Buffer, int] = {}
        for start in range(0, len(body), STATEMENTS_PER_FUNCTION):
            run = body[start : start + STATEMENTS_PER_FUNCTION]
            with self._outlined(f, run) if len(run) < len(body) else nullcontext(f) as inner:
                for position, statement in enumerate(run, start):
                    if isinstance(statement, Alloc):
                        slots[statement.buffer] = self._allocate(inner, statement)
                    else:
                        with turns.around(inner, position) if turns else nullcontext():
                            self._statement(inner, statement)
                    self._free_slots += (slots[buffer] for buffer in released[position])

    @contextmanager
    def _outlined(self, f: Function, run: Body) -> Iterator[Function]:
        """A function for some statements, which hands back the variables that they define."""
        defined = [s.var for s in run if isinstance(s, ReadScalar)]
        defined += [self.unit.addresses[s.buffer] for s in run if isinstance(s, Alloc)]
        inner, results = Function.closure("variables"), f.words(len(defined))
        yield inner
        inner.write(results, 0, *defined)
        closure = self.unit.closure("statements", inner)
        status = f.call(closure.name, f.parameters[0], f.outgoing(closure.captured), 0)
        f.leave_if(status, status)
        for position, var in enumerate(defined):
            f.bind(var, f.number(f.read(results, position)))

    def _statement(self, f: Function, statement: Statement) -> None:
        unit = self.unit
        match statement:
            case Block():
                self._block(f, statement)
            case ReadScalar(var, view, indices):
                f.bind(var, read_integer(f, unit.element(view, indices), view))
            case WriteScalar(view, indices, value):
                bits, number = f"i{8 * view.dtype.bytes}", f.number(value)
                if bits != "i64":
                    number = f.value(f"trunc i64 {number} to {bits}")
                place = f.pointer(unit.element(view, indices))
                f.emit(f"store {bits} {number}, ptr {place}, align 1")
            case Check(condition, message, values, source):
                with f.when(scalars.logical_not(condition)):
                    unit.fail(f, lambda numbers: message.format(*numbers), values, source)
            case Probe():
                self._probe(f, statement)
            case If(condition, then, otherwise):
                for taken, branch in (condition, then), (scalars.equal(condition, 0), otherwise):
                    if branch:
                        with f.when(taken), f.inner():
                            self._body(f, branch)
            case Loop():
                self._loop(f, statement)
            case _:
                raise AssertionError(f"{statement} is outside every block")

    def _block(self, f: Function, block: Block) -> None:
        closure = tile_closure(self.unit, block, self._loops.get(block))
        count, cycles = live_tiles(block), effort.cycles([block])
        enough = max(-(-effort.PARALLEL_CYCLES * block.tiles // cycles), 2)
        parallel = 0 if block.ordered else scalars.less(enough - 1, count)
        weight = min(cycles, effort.BRIEF_CYCLES) // effort.TIMED_CYCLES
        self._end_span(f, weight)
        self.unit.spread(f, closure, count, 1, parallel * effort.sharing(cycles))
        self._end_span(f, weight)
        if count != block.tiles:
            with f.when(block.tiles - count):
                runtime.mark.link(self.unit.module)
                runtime.count_tasks(f, f.parameters[0], block.tiles - count)

    def _end_span(self, f: Function, weight: int) -> None:
        """Keeps a block that outlasts `weight` short tasks out of its neighbours' spans."""
        if weight > 1:
            with f.when(scalars.less(f.read(f.parameters[0], Worker.PERIOD), weight)):
                runtime.mark.link(self.unit.module)(f, f.parameters[0])

    def _allocate(self, f: Function, alloc: Alloc) -> int:
        buffer = alloc.buffer
        if not self._free_slots:
            self._free_slots.append(self.slots)
            self.slots += 1
        slot = self._free_slots.pop()
        what = f"The tensor {buffer.name}"
        address = self.unit.reserve(f, slot, _bytes(f, buffer), alloc.zeroed, what, alloc.source)
        f.bind(self.unit.addresses[buffer], f.number(address))
        return slot

    def _probe(self, f: Function, probe: Probe) -> None:
        """Hands Python the numbers, then each view's address, shape and strides."""
        self.unit.probes.append(probe)
        words = list(probe.numbers)
        for view in probe.views:
            words += (self.unit.addresses[view.buffer] + view.start, *view.scalars())
        callback = f.read(f.read(f.parameters[0], Worker.CONTEXT), Header.PROBE)
        succeeded = f.call(callback, len(self.unit.probes) - 1, f.outgoing(words))
        f.leave_if(succeeded - 1, int(Status.CANCELLED))

    def _iteration(self, loop: Loop) -> Closure:
        if loop not in self._iterations:
            f = Function.closure("variables")
            loops.bind_index(f, loop, f.parameters[2])
            self._body(f, loop.body)
            self._iterations[loop] = self.unit.closure("iteration", f)
        return self._iterations[loop]

    def _loop(self, f: Function, loop: Loop) -> None:
        dependence, trips = Dependence(loop), effort.trips(loop)
        enough = max(-(-effort.PARALLEL_CYCLES // effort.cycles(loop.body)), 2)
        if effort.shares_well(loop.body, planned := torch.get_num_threads()):
            enough = planned * TRIPS_PER_THREAD  # Few iterations may be uneven, and tiles are not.
        inspectable = sum(map(len, dependence.shared.values())) <= MOST_ACCESSES
        hopeful = dependence.is_hopeful if inspectable else dependence.is_proved
        if not hopeful and dependence.sections and dependence.overlaps_well:
            enough = max(enough, planned * TURNS_PER_THREAD)
            if trips is None or trips >= enough:
                self._loop_in_turns(f, dependence, enough)
                return
        if not hopeful or (trips is not None and trips < enough):
            with loops.sequential(f, loop):
                self._body(f, loop.body)
            return
        iteration, count, worker = self._iteration(loop), loops.trip_count(f, loop), f.parameters[0]
        threads = f.read(f.read(worker, Worker.CONTEXT), Header.THREADS)
        parallel: Scalar = 0
        if dependence.is_proved:
            plenty = scalars.less(threads * TRIPS_PER_THREAD, count)
            parallel = scalars.maximum(plenty, effort.beats_tiles(loop, count, threads))
            parallel *= scalars.less(enough - 1, count) * _sharing(loop, count, threads)
        if dependence.is_proved and not (inspectable and dependence.collapses):
            self.unit.spread(f, iteration, count, 0, parallel)
            return
        inspector = Inspector(self.unit, dependence, self._iteration).closure()
        pending = f.words(1)
        f.write(pending, 0, 1)
        settled = scalars.maximum(
            plenty if dependence.is_proved else 0, f.read(worker, Worker.ALONE)
        )
        with f.when(scalars.equal(settled, 0)):
            status = f.call(inspector.name, worker, f.outgoing(inspector.captured), 0)
            declined = scalars.equal(status, int(Status.DECLINED))
            f.leave_if(scalars.select(declined, 0, status), status)
            f.write(pending, 0, declined)
        with f.when(f.read(pending)):
            self.unit.spread(f, iteration, count, 0, parallel)

    def _loop_in_turns(self, f: Function, dependence: Dependence, enough: int) -> None:
        loop, iteration = dependence.loop, Function.closure("variables")
        count, trip = loops.trip_count(f, loop), iteration.parameters[2]
        alone = f.read(f.parameters[0], Worker.ALONE)
        shared = f.bind(Var("shared"), f.number(scalars.less(enough - 1, count) * (1 - alone)))
        loops.bind_index(iteration, loop, trip)
        turns = Turns(f, self.unit.module, dependence.sections, trip, shared)
        self._body(iteration, loop.body, turns)
        closure = self.unit.closure("iteration", iteration)
        self.unit.spread(f, closure, count, 0, shared * Sharing.IN_TURN)


def _sharing(loop: Loop, count: Scalar, threads: Scalar) -> Scalar:
    if any(isinstance(statement, Loop | If) for statement in loop.body):
        return Sharing.BALANCED  # Iterations may differ widely.
    most = effort.BALANCED_CYCLES
    even = effort.sharing(scalars.minimum(count, most) * min(effort.cycles(loop.body), most))
    return scalars.select(effort.is_balanced(count, threads), even, Sharing.BALANCED)


def _most_cycles(f: Function, body: Body, sizes: frozenset[Var]) -> Scalar:
    """An estimate from above that stops at `BRIEF_CYCLES`, as does whatever sizes do not decide."""
    limit = effort.BRIEF_CYCLES
    total: Scalar = 1
    for statement in body:
        match statement:
            case Block():
                total += min(effort.cycles([statement]), limit)
            case If(_, then, otherwise):
                total += _most_cycles(f, then + otherwise, sizes)
            case Loop() if scalars.variables(scalars_of(statement)) <= sizes:
                trips = scalars.minimum(loops.trip_count(f, statement), limit)
                total += trips * _most_cycles(f, statement.body, sizes)
            case Loop() | Probe():
                return limit
        total = scalars.minimum(total, limit)
    return total


def _last_uses(body: Body) -> dict[int, list[Buffer]]:
    """By position, the buffers of the body's own that no later statement touches."""
    last = {s.buffer: position for position, s in enumerate(body) if isinstance(s, Alloc)}
    for position, statement in enumerate(body if last else ()):
        for inner in walk([statement]):
            for view in (*reads(inner), *writes(inner)):
                if view.buffer in last:
                    last[view.buffer] = position
    result = defaultdict(list)
    for buffer, position in last.items():
        result[position].append(buffer)
    return result


def _bytes(f: Function, buffer: Buffer) -> Scalar:
    """The buffer's size, or a size beyond every limit where the product would overflow."""
    size: Scalar = buffer.dtype.bytes
    for length in buffer.shape:
        if isinstance(size, int) and isinstance(length, int):
            size = min(size * length, _LARGEST_SIZE)
        else:
            wide = [f.value(f"zext i64 {f.number(x)} to i128") for x in (size, length)]
            product = f.value(f"mul i128 {wide[0]}, {wide[1]}")
            capped = f.value(f"call i128 @llvm.umin.i128(i128 {product}, i128 {_LARGEST_SIZE})")
            size = f.define(f"trunc i128 {capped} to i64")
    return size
