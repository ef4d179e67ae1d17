"""The native routines that every kernel shares: threads, memory, timing and padding.

They come in groups, each compiled when a kernel first needs it.
"""

import ctypes
import functools
import inspect
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import torch

from pypto.backends.cpu import context, machine
from pypto.backends.cpu.context import LINE, SPAN_WORDS, Header, Sharing, Slot, Status, Worker
from pypto.backends.cpu.text import WORD, Function, Module
from pypto.ir.scalars import (
    INT_MAX,
    Scalar,
    div,
    equal,
    less,
    logical_not,
    maximum,
    minimum,
    mod,
    select,
)

PACKET = ("context", "whether interrupts are watched", "kernel")
CHUNKS_PER_THREAD = 32
SINGLE_SPANS = 256
"""Later spans on a lane take in tasks until they last `SPAN_NANOSECONDS`, so timing stays cheap."""
SPAN_NANOSECONDS = 2000
SPANS_PER_DOUBLING = 2048
"""After this many more, spans last twice as long, so their number stays bounded."""
LAZILY_ZEROED_BYTES = 32 << 20
COMPARISONS_PER_BOX = 512

# Searching from torch's own library finds the OpenMP runtime that it uses.
_torch_library = ctypes.CDLL(torch._C.__file__)
_OPENMP = ("GOMP_parallel", "omp_get_thread_num", "omp_get_num_threads")
HAS_OPENMP = all(hasattr(_torch_library, name) for name in _OPENMP)

# Stores that bypass the caches are ordered only by this.
_FLUSH = "fence release" if machine.host().is_arm else "call void @llvm.x86.sse.sfence()"
_EXTERNAL = (
    "declare ptr @calloc(i64, i64)",
    "declare void @free(ptr)",
    "declare void @qsort(ptr, i64, i64, ptr)",
    "declare i32 @clock_gettime(i32, ptr)",
    "declare i32 @sched_yield()",
    "declare void @GOMP_parallel(ptr, ptr, i32, i32)",
    "declare i32 @omp_get_thread_num()",
    "declare i32 @omp_get_num_threads()",
)


@dataclass(eq=False)
class Group:
    routines: list[Routine] = field(default_factory=list)

    def __call__(self, build: Callable[..., Scalar]) -> Routine:
        self.routines.append(Routine(self, build))
        return self.routines[-1]

    @functools.cached_property
    def code(self) -> machine.NativeCode:
        for name in _OPENMP if HAS_OPENMP else ():
            address = ctypes.cast(getattr(_torch_library, name), ctypes.c_void_p).value
            machine.add_symbol(name, address or 0)
        module = Module()
        module.add(*_EXTERNAL)
        for routine in self.routines:
            f = Function(routine.parameters)
            text = f.text(routine.build(f, *f.parameters))
            module.add(f"define i64 {routine.name}{text}")
        code = machine.compile_text(str(module), machine.host())
        _loaded.append(code)
        for routine in self.routines:
            machine.add_symbol(routine.name[1:], code.address(routine.name[1:]))
        return code


# Two threads may compile a group at once, and kernels may link to either copy.
_loaded: list[machine.NativeCode] = []


class Routine:
    def __init__(self, group: Group, build: Callable[..., Scalar]) -> None:
        self.group, self.build = group, build
        self.name = f"@pypto_{build.__name__.lstrip('_')}"
        self.parameters = list(inspect.signature(build).parameters)[1:]

    def __call__(self, f: Function, *arguments: Scalar) -> Scalar:
        return f.call(self.name, *arguments)

    @property
    def address(self) -> int:
        return self.group.code.address(self.name[1:])

    def link(self, module: Module) -> Routine:
        """Makes the routine callable from the module's functions."""
        _ = self.group.code
        module.add(f"declare i64 {self.name}({', '.join('i64' for _ in self.parameters)})")
        return self


_core, _padding, _overlap = Group(), Group(), Group()


def _worker(f: Function, header: Scalar, lane: Scalar) -> Scalar:
    return header + Header.SIZE * WORD + lane * f.read(header, Header.STRIDE)


def _now(f: Function) -> Scalar:
    moment = f.words(2)
    f.value(f"call i32 @clock_gettime(i32 {time.CLOCK_MONOTONIC}, ptr {f.pointer(moment)})")
    return f.read(moment) * 10**9 + f.read(moment, 1)


def poll(f: Function, header: Scalar) -> None:
    f.leave_if(f.read(header, Header.CANCEL, shared=True), int(Status.CANCELLED))


@_core
def mark(f: Function, worker: Scalar) -> Scalar:
    """Ends the worker's open span and starts another, when tracing."""
    f.leave_if(equal(f.read(worker, Worker.PERIOD), INT_MAX))
    now, since, tasks = _now(f), f.read(worker, Worker.SINCE), f.read(worker, Worker.TASKS)
    f.write(worker, Worker.SINCE, now)
    f.leave_if(equal(tasks, 0))
    count = f.read(worker, Worker.SPAN_COUNT)
    f.leave_if(equal(count, context.MOST_SPANS))
    epoch, item = f.read(f.read(worker, Worker.CONTEXT), Header.EPOCH), f.read(worker, Worker.ITEM)
    f.write(f.read(worker, Worker.SPANS), count * SPAN_WORDS, epoch, item, tasks, since, now)
    f.emit("fence release")  # Another thread may be reading the spans so far.
    f.write(worker, Worker.SPAN_COUNT, count + 1)
    doublings = minimum(div(count, SPANS_PER_DOUBLING), 40)
    wanted = f.define(f"shl i64 {SPAN_NANOSECONDS}, {f.number(doublings)}")
    period = f.read(worker, Worker.PERIOD)
    grows = less(SINGLE_SPANS, count) * less(period - 1, tasks) * less(now - since, wanted)
    shrunk = select(less(4 * wanted, now - since), div(period + 1, 2), period)
    f.write(worker, Worker.TASKS, 0, select(grows, 2 * period, shrunk))
    return 0


def count_tasks(f: Function, worker: Scalar, done: Scalar) -> None:
    tasks = f.read(worker, Worker.TASKS) + done
    f.write(worker, Worker.TASKS, tasks)
    with f.when(logical_not(less(tasks, f.read(worker, Worker.PERIOD)))):
        mark(f, worker)


@_core
def _run_items(
    f: Function,
    worker: Scalar,
    function: Scalar,
    captured: Scalar,
    first: Scalar,
    end: Scalar,
    tasks_per_item: Scalar,
) -> Scalar:
    header = f.read(worker, Worker.CONTEXT)
    with f.loop(first, end) as item:
        poll(f, header)
        status = f.call(function, worker, captured, item)
        f.leave_if(status, status)
        count_tasks(f, worker, tasks_per_item)
    return 0


def _ask_openmp(f: Function, name: str) -> Scalar:
    return (
        f.define(f"sext i32 {f.value(f'call i32 @omp_get_{name}()')} to i64") if HAS_OPENMP else 0
    )


def _run_of(count: Scalar, owners: Scalar, lane: Scalar) -> list[Scalar]:
    """The first item of a lane's even share, and its end."""
    share = div(count, owners)
    extra = count - share * owners
    return [minimum(n, owners) * share + minimum(n, extra) for n in (lane, lane + 1)]


@_core
def _work(f: Function, header: Scalar) -> Scalar:
    """One thread of a parallel region.

    A failure stops only later items, so the error reported is the one a single thread would meet.
    """
    lane = _ask_openmp(f, "thread_num")
    worker, threads = _worker(f, header, lane), f.read(header, Header.THREADS)
    function, captured, count, tasks, sharing = (
        f.read(header, Header.FUNCTION + n) for n in range(5)
    )
    expected = f.words(1)
    f.write(expected, 0, -1)

    def run(first: Scalar, stop: Scalar) -> None:
        with f.when(first - f.read(expected)):
            mark(f, worker)
            f.write(worker, Worker.ITEM, first)
        f.write(expected, 0, stop)
        with f.when(_run_items(f, worker, function, captured, first, stop, tasks)):
            f.write(worker, Worker.FAILED_ITEM, first)
            f.atomic("min", header, Header.LAST, first)

    with f.when(equal(sharing, Sharing.FIXED)):
        # OpenMP may grant fewer threads than were asked for.
        run(*_run_of(count, _ask_openmp(f, "num_threads"), lane))
    grain = select(equal(sharing, Sharing.IN_TURN), 0, div(count, threads * CHUNKS_PER_THREAD)) + 1
    with f.when(sharing - Sharing.FIXED), f.loop(lane, lane + threads) as turn:
        owner = _worker(f, header, mod(turn, threads))
        end = f.read(owner, Worker.END)
        with f.repeat() as done:
            first = f.atomic("add", owner, Worker.NEXT, grain)
            f.jump_if(less(minimum(end - 1, f.read(header, Header.LAST, shared=True)), first), done)
            run(first, first + minimum(grain, end - first))
    f.emit(_FLUSH)
    return mark(f, worker)


@_core
def spread(
    f: Function,
    worker: Scalar,
    function: Scalar,
    captured: Scalar,
    count: Scalar,
    tasks_per_item: Scalar,
    sharing: Scalar,
) -> Scalar:
    """Calls a closure for each index below `count`, on all threads if `sharing` and allowed."""
    with f.when(maximum(equal(sharing, Sharing.NONE), f.read(worker, Worker.ALONE))):
        f.leave(_run_items(f, worker, function, captured, 0, count, tasks_per_item))
    header = f.read(worker, Worker.CONTEXT)
    threads, epoch = f.read(header, Header.THREADS), f.read(header, Header.EPOCH)
    owners = select(equal(sharing, Sharing.IN_TURN), 1, threads)
    with f.when(sharing - Sharing.FIXED), f.loop(0, threads) as lane:
        f.write(_worker(f, header, lane), Worker.NEXT, *_run_of(count, owners, lane))
    f.write(header, Header.FUNCTION, function, captured, count, tasks_per_item, sharing, INT_MAX)
    mark(f, worker)
    f.write(header, Header.EPOCH, epoch + 1)
    f.write(worker, Worker.ALONE, 1)
    f.emit(_FLUSH)
    if HAS_OPENMP:
        team, data = f.value(f"trunc i64 {f.number(threads)} to i32"), f.pointer(header)
        f.emit(f"call void @GOMP_parallel(ptr {_work.name}, ptr {data}, i32 {team}, i32 0)")
    f.write(worker, Worker.ALONE, 0)
    f.write(header, Header.EPOCH, epoch + 2)
    mark(f, worker)
    poll(f, header)
    return less(f.read(header, Header.LAST), INT_MAX) * int(Status.FAILED)


@_core
def await_turn(f: Function, worker: Scalar, turn: Scalar, item: Scalar) -> Scalar:
    """Returns once the word at `turn` is `item`, or with a status if it never will be."""
    header = f.read(worker, Worker.CONTEXT)
    mark(f, worker)
    with f.repeat() as reached:
        f.jump_if(equal(f.read(turn, shared=True), item), reached)
        poll(f, header)
        f.leave_if(less(f.read(header, Header.LAST, shared=True), item), int(Status.CANCELLED))
        f.value("call i32 @sched_yield()")
    f.emit("fence acquire")
    return mark(f, worker)


@_core
def pass_turn(f: Function, worker: Scalar, turn: Scalar) -> Scalar:
    mark(f, worker)
    f.emit(_FLUSH)
    f.emit("fence release")
    f.atomic("add", turn, 0, 1)
    return 0


@_core
def enter(f: Function, packet: Scalar) -> Scalar:
    """Runs a kernel. The packet's words are `PACKET`, then the kernel's arguments."""
    header, watched, kernel = (f.read(packet, n) for n in range(len(PACKET)))
    worker = header + Header.SIZE * WORD
    f.write(worker, Worker.ALONE, less(f.read(header, Header.THREADS), 2))
    mark(f, worker)
    f.write(header, Header.START, f.read(worker, Worker.SINCE))
    status = f.call(kernel, worker, packet + len(PACKET) * WORD, watched)
    f.emit(_FLUSH)
    mark(f, worker)
    f.write(header, Header.END, f.read(worker, Worker.SINCE))
    bloated = less(context.MEMORY_KEPT, f.read(header, Header.HELD))
    return select(status, status, bloated * int(Status.BLOATED))


@_core
def reserve(f: Function, worker: Scalar, slot: Scalar, size: Scalar, zeroed: Scalar) -> Scalar:
    """The address of at least `size` bytes in one of the worker's slots, or 0 past the limit."""
    record = worker + (slot * Slot.SIZE + Worker.SLOTS) * WORD
    address, capacity = f.read(record), f.read(record, 1)
    # Fresh pages are zero already, and cost nothing until they are touched.
    with f.when(less(size, capacity) * less(size * zeroed, LAZILY_ZEROED_BYTES)):
        with f.when(zeroed):
            f.zero(address, size)
        f.leave(address)
    header = f.read(worker, Worker.CONTEXT)
    f.call_typed("@free", ("ptr", f.read(record, 2)))
    f.write(record, 0, 0, 0, 0)
    held = f.atomic("add", header, Header.HELD, size + 1 - capacity) + size - capacity
    f.leave_if(less(context.MEMORY_LIMIT, held))
    fresh = f.address_of(f.value(f"call ptr @calloc(i64 {f.number(size + 2 * LINE)}, i64 1)"))
    f.leave_if(equal(fresh, 0))
    aligned = f.define(f"and i64 {f.number(fresh + LINE)}, {-LINE}")
    f.write(record, 0, aligned, size + 1, fresh)
    return aligned


@_padding
def pad(
    f: Function, target: Scalar, source: Scalar, axes: Scalar, rank: Scalar, item: Scalar
) -> Scalar:
    """Fills a box of a dense target with a smaller box of the source, and zeros.

    Each of `axes` is four words: the two boxes' sizes, and the two strides in bytes.
    """
    wanted, present, target_stride, source_stride = (f.read(axes, n) for n in range(4))
    f.zero(target + present * target_stride, (wanted - present) * target_stride)
    with f.when(equal(rank, 1) * equal(source_stride, item)):
        f.copy(target, source, present * item)
        f.leave()
    with f.loop(0, present) as i:
        places = target + i * target_stride, source + i * source_stride
        with f.when(equal(rank, 1)):
            f.copy(*places, item)
        with f.when(rank - 1):
            f.call("@pypto_pad", *places, axes + 4 * WORD, rank - 1, item)
    return 0


class Box:
    """The words that describe one access of one task. Bounds, a pair per axis, come last."""

    FIRST_BYTE, END_BYTE, TASK, WRITES, VIEW, BOUNDS = range(6)


@_overlap
def _compare_boxes(f: Function, left: Scalar, right: Scalar) -> Scalar:
    a, b = f.read(left, Box.FIRST_BYTE), f.read(right, Box.FIRST_BYTE)
    return less(b, a) - less(a, b)


@_overlap
def may_conflict(f: Function, boxes: Scalar, count: Scalar, rank: Scalar) -> Scalar:
    """0 if no task writes what another touches: a sweep over the boxes in order of address."""
    size = (rank * 2 + Box.BOUNDS) * WORD
    order = f.address_of(_compare_boxes.name)
    f.call_typed("@qsort", ("ptr", boxes), ("i64", count), ("i64", size), ("ptr", order))
    budget, cursor, shared = f.words(1), f.words(1), f.words(1)
    f.write(budget, 0, count * COMPARISONS_PER_BOX)
    with f.loop(0, count) as i:
        a = boxes + i * size
        f.write(cursor, 0, i + 1)
        with f.repeat() as done:
            j, left = f.read(cursor), f.read(budget)
            b = boxes + j * size
            f.jump_if(equal(j, count), done)
            f.jump_if(less(f.read(a, Box.END_BYTE), f.read(b, Box.FIRST_BYTE) + 1), done)
            f.leave_if(equal(left, 0), 1)
            f.write(cursor, 0, j + 1)
            f.write(budget, 0, left - 1)
            writes = f.read(a, Box.WRITES) + f.read(b, Box.WRITES)
            with f.when(select(f.read(a, Box.TASK) - f.read(b, Box.TASK), writes, 0)):
                f.leave_if(f.read(a, Box.VIEW) - f.read(b, Box.VIEW), 1)
                f.write(shared, 0, 1)
                with f.loop(0, rank) as axis:
                    low = maximum(*(f.read(box, axis * 2 + Box.BOUNDS) for box in (a, b)))
                    high = minimum(*(f.read(box, axis * 2 + Box.BOUNDS + 1) for box in (a, b)))
                    f.write(shared, 0, minimum(f.read(shared), less(low, high)))
                f.leave_if(f.read(shared), 1)
    return 0


@_overlap
def run_task(f: Function, worker: Scalar, table: Scalar, index: Scalar) -> Scalar:
    """A closure over a table: the size of a row, then rows of function, index and captures."""
    row = table + WORD + index * f.read(table)
    return f.call(f.read(row), worker, row + 2 * WORD, f.read(row, 1))
