"""Parallel loops that need a look at the launch's scalars first.

The inspector runs only a nest's scalar statements. It lists the iterations of the innermost loops
that it can collapse, with the regions that each would touch, and runs them on all threads if no
two conflict. At any doubt it declines, having changed nothing.
"""

from collections.abc import Callable

from pypto.backends.cpu import effort, loops, runtime
from pypto.backends.cpu.context import Header, Sharing, Slot, Status, Worker
from pypto.backends.cpu.dependence import Access, Dependence, accesses
from pypto.backends.cpu.runtime import Box
from pypto.backends.cpu.text import WORD, Function
from pypto.backends.cpu.unit import Closure, Unit, read_integer
from pypto.ir import scalars
from pypto.ir.program import Alloc, Body, Check, If, Loop, ReadScalar, Statement, walk
from pypto.ir.scalars import Scalar, Var
from pypto.ir.values import View

MOST_ACCESSES = 128
MOST_TASKS = 1 << 16
MOST_BOXES = 1 << 17
_DECLINED = int(Status.DECLINED)


class Inspector:
    """`iteration(loop)` gives the closure that runs one iteration of a loop."""

    def __init__(
        self, unit: Unit, dependence: Dependence, iteration: Callable[[Loop], Closure]
    ) -> None:
        self.unit, self.root, self.iteration = unit, dependence, iteration
        self.f = f = Function.closure("variables")
        self.worker = f.parameters[0]
        regions = [access.region for found in dependence.shared.values() for access in found]
        self.rank = max((len(region.offsets) for region in regions), default=0)
        self.views = list(dict.fromkeys(region.view for region in regions))
        self.changing = {s.buffer for s in dependence.statements if isinstance(s, Alloc)}
        self.changing.update(dependence.shared)
        self.unknown: set[Var] = set()
        """Variables that only running the iterations would tell."""
        leaves = self._leaves(dependence.loop)
        self.row_words = 2 + max(len(iteration(leaf).captured) for leaf in leaves)
        self.box_words = Box.BOUNDS + 2 * self.rank
        self.tasks = self._reserve(Slot.TASKS, 1 + MOST_TASKS * self.row_words)
        self.boxes = self._reserve(Slot.BOXES, MOST_BOXES * self.box_words)
        self.task_count, self.box_count, self.cycles = f.words(1), f.words(1), f.words(1)

    def closure(self) -> Closure:
        f, module = self.f, self.unit.module
        for cell in (self.task_count, self.box_count, self.cycles):
            f.write(cell, 0, 0)
        self._collapse(self.root.loop)
        count = f.read(self.task_count)
        threads = f.read(f.read(self.worker, Worker.CONTEXT), Header.THREADS)
        f.leave_if(1 - effort.beats_tiles(self.root.loop, count, threads), _DECLINED)
        f.leave_if(scalars.less(f.read(self.cycles), effort.PARALLEL_CYCLES), _DECLINED)
        conflict = runtime.may_conflict.link(module)
        f.leave_if(conflict(f, self.boxes, f.read(self.box_count), self.rank), _DECLINED)
        f.write(self.tasks, 0, self.row_words * WORD)
        run = f.address_of(runtime.run_task.link(module).name)
        status = runtime.spread.link(module)(
            f, self.worker, run, self.tasks, count, 0, Sharing.BALANCED
        )
        return self.unit.closure("inspect", f, status)

    def _reserve(self, slot: int, words: int) -> Scalar:
        reserve = runtime.reserve.link(self.unit.module)
        address = reserve(self.f, self.worker, slot, words * WORD, 0)
        self.f.leave_if(scalars.equal(address, 0), _DECLINED)
        return address

    def _leaves(self, statement: Statement) -> list[Loop]:
        if isinstance(statement, Loop) and not Dependence(statement).collapses:
            return [statement]
        body: Body = ()
        if isinstance(statement, Loop | If):
            body = statement.body if isinstance(statement, Loop) else statement.then
            body += statement.otherwise if isinstance(statement, If) else ()
        return [leaf for inner in body for leaf in self._leaves(inner)]

    def _next(self, counter: Scalar, limit: int) -> Scalar:
        count = self.f.read(counter)
        self.f.leave_if(scalars.equal(count, limit), _DECLINED)
        self.f.write(counter, 0, count + 1)
        return count

    def _collapse(self, loop: Loop) -> None:
        f = self.f
        if Dependence(loop).collapses:
            with loops.sequential(f, loop):
                self._visit(loop.body, None)
            return
        closure = self.iteration(loop)
        with loops.sequential(f, loop) as trip:
            task = self._next(self.task_count, MOST_TASKS)
            row = (f.address_of(closure.name), trip, *closure.captured)
            f.write(self.tasks, 1 + task * self.row_words, *row)
            work = min(effort.cycles(loop.body), effort.PARALLEL_CYCLES)
            f.write(self.cycles, 0, f.read(self.cycles) + work)
            self._visit(loop.body, task)

    def _is_known(self, *numbers: Scalar) -> bool:
        return self.unknown.isdisjoint(scalars.variables(numbers))

    def _touched(self, statement: Statement) -> list[Access]:
        return [a for a in accesses(statement) if a.region.view.buffer in self.root.shared]

    def _visit(self, body: Body, task: Scalar | None, certain: bool = True) -> None:
        """Follows a body inside `task`, or between tasks. Unless `certain`, it may not run."""
        f = self.f
        for statement in body:
            if task is not None:
                for access in self._touched(statement):
                    self._record(access, task)
                if isinstance(statement, Loop | If) and not any(
                    map(self._touched, walk([statement]))
                ):
                    continue
            match statement:
                case Alloc(buffer):
                    self.unknown.add(self.unit.addresses[buffer])
                case Check(condition) if certain and self._is_known(condition):
                    f.leave_if(scalars.logical_not(condition), _DECLINED)
                case ReadScalar():
                    self._read(statement, certain)
                case If(condition, then, otherwise) if self._is_known(condition):
                    for taken, branch in (
                        (condition, then),
                        (scalars.equal(condition, 0), otherwise),
                    ):
                        with f.when(taken), f.inner():
                            self._visit(branch, task, certain)
                case If(_, then, otherwise):
                    self._visit(then + otherwise, task, False)
                case Loop() if task is None:
                    self._collapse(statement)
                case Loop(_, start, stop, step) if certain and self._is_known(start, stop, step):
                    with loops.sequential(f, statement):
                        self._visit(statement.body, task)
                case Loop(index):
                    self.unknown.add(index)
                    self._visit(statement.body, task, False)

    def _read(self, read: ReadScalar, certain: bool) -> None:
        f, view = self.f, read.view
        known = certain and self._is_known(*read.indices, *view.scalars())
        if not known or view.buffer in self.changing:
            self.unknown.add(read.var)
            return
        # The check that guards the read may have been one that cannot be evaluated here.
        for index, size in zip(read.indices, view.shape, strict=True):
            f.leave_if(
                scalars.maximum(scalars.less(index, 0), 1 - scalars.less(index, size)), _DECLINED
            )
        f.bind(read.var, read_integer(f, self.unit.element(view, read.indices), view))

    def _record(self, access: Access, task: Scalar) -> None:
        f, region = self.f, access.region
        view: View = region.view
        if scalars.variables(view.scalars()) & self.root.inner:
            f.leave(_DECLINED)
            return
        lows: list[Scalar] = []
        highs: list[Scalar] = []
        for offset, extent, size in zip(region.offsets, region.extent, view.shape, strict=True):
            if not self._is_known(offset):
                offset, extent = 0, size
            elif not self._is_known(extent):
                extent = scalars.bounds(extent)[1]
            lows.append(scalars.clamp(offset, size))
            highs.append(lows[-1] + scalars.clamp(extent, size - lows[-1]))
        with f.when(scalars.all_of(map(scalars.less, lows, highs, strict=True))):
            first = self.unit.element(view, lows)
            end = self.unit.element(view, [high - 1 for high in highs]) + view.dtype.bytes
            bounds = [bound for pair in zip(lows, highs, strict=True) for bound in pair]
            bounds += [0, 1] * (self.rank - len(lows))
            box = (first, end, task, int(access.writes), self.views.index(view), *bounds)
            f.write(self.boxes, self._next(self.box_count, MOST_BOXES) * self.box_words, *box)
