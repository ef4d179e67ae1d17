"""Unrolls a plan's control flow, a whole loop level at a time."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from pypto.compiler.ascend.split_k import SPLIT_K_LOOP
from pypto.ir import scalars
from pypto.ir.errors import PyptoRtError
from pypto.ir.program import (
    Alloc,
    Block,
    Body,
    Check,
    If,
    Loop,
    Program,
    ReadScalar,
    WriteScalar,
    scalars_of,
    walk,
)
from pypto.ir.scalars import Expr, Scalar, Var
from pypto.ir.source import Source
from pypto.ir.values import Buffer, Region
from pypto.timing.arrays import Ints, offsets, spread
from pypto.timing.inputs import Contents, MissingContents

TASK_LIMIT = 2_000_000


class TooManyTasks(PyptoRtError):
    """The launch has more tasks than a topology holds."""


class Frame(dict[Expr | Buffer, Any]):
    """Every execution of one body, a row each, in program order.

    It maps an expression to its value in each row, and a local buffer to the number of its
    allocation. What is the same in every row stays a NumPy scalar.
    """

    def __init__(self, parent: Frame | None, rows: Ints, loops: tuple[Loop, ...]) -> None:
        self.parent, self.rows, self.loops = parent, rows, loops
        self.size = len(rows)
        self.unread: dict[Var, Callable[[], Any]] = {}
        self.offset: Any = 0
        """Where each row starts, in steps from the start of its parent's row."""

    def __missing__(self, key: Any) -> Any:
        if key in self.unread:
            value = self.unread[key]()
        elif self.parent is None:
            raise KeyError(key)
        else:
            value = self.parent[key]
            value = value[self.rows] if value.ndim else value
        self[key] = value
        return value

    def evaluate(self, scalar: Scalar) -> Any:
        return scalars.evaluate_arrays(scalar, self)  # type: ignore[arg-type]

    def column(self, scalar: Scalar) -> Ints:
        return np.broadcast_to(self.evaluate(scalar), self.size)

    @functools.cached_property
    def start(self) -> Ints:
        return self.parent.start[self.rows] + self.offset if self.parent is not None else self.rows


@dataclass(frozen=True, eq=False)
class Event:
    """Every execution of one statement. A *step* is a task, or a scalar access that may wait."""

    statement: Block | ReadScalar | WriteScalar | Loop
    frame: Frame
    offset: Any

    @property
    def steps(self) -> Ints:
        """The step at which each execution starts."""
        return self.frame.start + self.offset


class Unrolling:
    """The events of one launch. Raises if a check fails."""

    def __init__(
        self, program: Program, sizes: tuple[int, ...], contents: Contents, limit: int
    ) -> None:
        self.contents, self.limit = contents, limit
        self.events: list[Event] = []
        self.root_starts: list[Event] = []
        self.tasks = 0
        self._allocations = 0
        top = Frame(None, np.zeros(1, np.int64), ())
        top.update(zip(program.sizes, map(np.int64, sizes), strict=True))
        top.update(dict.fromkeys(program.buffers, np.int64(0)))
        self.steps = int(np.sum(self._body(program.body, top)))

    def _body(self, body: Body, frame: Frame) -> Any:
        """Records the body's events, and returns the steps that each row takes."""
        at: Any = 0
        for statement in body if frame.size else ():
            match statement:
                case Block():
                    self.tasks += statement.tiles * frame.size
                    _refuse_past(self.limit, self.tasks, "tasks", statement.source)
                    self.events.append(Event(statement, frame, at))
                    at = at + statement.tiles
                case Alloc(buffer):
                    frame[buffer] = self._allocations + np.arange(frame.size)
                    self._allocations += frame.size
                case ReadScalar(view=view) | WriteScalar(view=view):
                    if isinstance(statement, ReadScalar):
                        read = functools.partial(self._read, statement, frame)
                        frame.unread[statement.var] = read
                    if view.buffer.role != "scalar" and not self.contents.is_constant(view.buffer):
                        self.events.append(Event(statement, frame, at))
                        at = at + 1
                case Check():
                    _check(statement, frame)
                case Loop() if _matters(statement):
                    if statement.barrier:
                        self.events.append(Event(statement, frame, at))
                    at = self._loop(statement, frame, at)
                case If(condition, then, otherwise) if _matters(statement):
                    taken = frame.column(condition) != 0
                    for arm, mask in ((then, taken), (otherwise, ~taken)):
                        if arm:
                            inner = Frame(frame, np.flatnonzero(mask), frame.loops)
                            at = self._nest(arm, inner, frame, at)
        return at

    def _loop(self, loop: Loop, frame: Frame, at: Any) -> Any:
        start, stop, step = (frame.column(s) for s in (loop.start, loop.stop, loop.step))
        # Unsigned, as the distance between two bounds may not fit in 63 bits.
        distance = np.where(step > 0, stop - start, start - stop).astype(np.uint64)
        trips = (distance - np.uint64(1)) // np.abs(step).astype(np.uint64) + np.uint64(1)
        trips[np.where(step > 0, stop <= start, stop >= start)] = 0
        _refuse_past(TASK_LIMIT, int(trips.sum(dtype=float)), "loop iterations", loop.source)
        rows, position = spread(trips.astype(np.int64))
        inner = Frame(frame, rows, (*frame.loops, loop))
        inner[loop.index] = start[rows] + position * step[rows]
        end = self._nest(loop.body, inner, frame, at)
        if loop.name != SPLIT_K_LOOP:
            self.root_starts += (Event(loop, inner, 0), Event(loop, frame, end))
        return end

    def _nest(self, body: Body, inner: Frame, frame: Frame, at: Any) -> Ints:
        before = offsets(np.broadcast_to(self._body(body, inner), inner.size))
        first = before[offsets(np.bincount(inner.rows, minlength=frame.size))]
        inner.offset = before[:-1] + (at - first[:-1])[inner.rows]
        return at + np.diff(first)

    def _read(self, read: ReadScalar, frame: Frame) -> Any:
        if not self.contents.is_constant(read.view.buffer):
            return np.array(self.contents.tape(read), np.int64)
        pairs = zip(read.indices, read.view.strides, strict=True)
        return self.contents.elements(read, frame.evaluate(sum(i * s for i, s in pairs)))


def _matters(statement: Loop | If) -> bool:
    return any(isinstance(s, Block | WriteScalar | Check) for s in walk([statement]))


def _refuse_past(limit: int, count: int, what: str, source: Source) -> None:
    if count > limit:
        raise TooManyTasks(
            f"This launch has at least {count:,} {what}, and a task graph holds at most "
            f"{limit:,}. Use larger tiles, more work per iteration or a smaller input.",
            source,
        )


def _check(check: Check, frame: Frame) -> None:
    try:
        failed = np.flatnonzero(frame.column(check.condition) == 0)
    except MissingContents:
        return
    if len(failed):
        values = (int(frame.column(value)[failed[0]]) for value in check.values)
        raise PyptoRtError(check.message.format(*values), check.source)


class _TaskScope(dict[Expr, Any]):
    def __init__(self, instances: Instances) -> None:
        self.frame, self.grid = instances.frame, instances.block.grid
        for position, axis in enumerate(self.grid):
            shape = (-1,) + (1,) * (len(self.grid) - position - 1)
            self[axis.index] = np.arange(axis.tiles).reshape(shape)

    def __missing__(self, key: Any) -> Any:
        value = self.frame[key]
        return value.reshape((-1,) + (1,) * len(self.grid)) if value.ndim else value


class Instances:
    """Every execution of one block. Per-task results have the order of `tasks`."""

    def __init__(self, block: Block, frame: Frame, first_task: Ints) -> None:
        self.block, self.frame, self.first_task = block, frame, first_task
        self.shape = (frame.size, *(axis.tiles for axis in block.grid))
        self.tasks: Ints = (first_task[:, None] + np.arange(block.tiles)).ravel()
        self._scope = _TaskScope(self)

    def __len__(self) -> int:
        return self.frame.size

    def evaluate(self, scalar: Scalar) -> Any:
        """An int, or an array that broadcasts to `shape`."""
        return scalar if isinstance(scalar, int) else scalars.evaluate_arrays(scalar, self._scope)

    def flat(self, values: Any) -> Any:
        """Something that broadcasts to `shape`, as an entry per task."""
        result = np.empty(self.shape, np.result_type(values))
        result[...] = values
        return result.ravel()

    def per_task(self, scalar: Scalar) -> Ints:
        return self.flat(self.evaluate(scalar))

    def per_instance(self, scalar: Scalar) -> Ints:
        """For a scalar that uses no tile index."""
        return self.frame.column(scalar)

    def allocation(self, buffer: Buffer) -> Ints:
        """Per instance, a number that is equal where the buffer is the same memory."""
        return np.broadcast_to(self.frame[buffer], len(self))

    def regions(self, region: Region) -> tuple[Ints, Ints]:
        """The offsets and the extent, each with a row per task and a column per axis."""
        table = np.empty((2, len(region.offsets), *self.shape), np.int64)
        for axis, (offset, size) in enumerate(zip(region.offsets, region.extent, strict=True)):
            table[0, axis], table[1, axis] = self.evaluate(offset), self.evaluate(size)
        low, extent = table.reshape(2, len(region.offsets), len(self.tasks))
        return low.T, extent.T

    @functools.cached_property
    def variables(self) -> frozenset[Var]:
        """What the block's ops use, other than tile indices."""
        used = scalars.variables(s for op in self.block.ops for s in scalars_of(op))
        return used - {axis.index for axis in self.block.grid}

    def numbers(self, task: int) -> dict[Var, int]:
        row = int(np.searchsorted(self.first_task, task, "right")) - 1
        tile = np.unravel_index(task - self.first_task[row], (1, *self.shape[1:]))[1:]
        result = {axis.index: int(at) for axis, at in zip(self.block.grid, tile, strict=True)}
        for var in self.variables | {loop.index for loop in self.frame.loops}:
            try:
                result[var] = int(self.per_instance(var)[row])
            except MissingContents:
                continue  # It is only data: no region uses it.
        return result
