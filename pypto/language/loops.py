"""`loop` and `loop_unroll`.

A loop is a generator that yields a symbolic index. If the body changes something that existed
before it, that pass is thrown away and the body is entered again, with joints in those places,
until nothing new changes.
"""

import dis
import inspect
import itertools
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from types import FrameType
from typing import Any

from pypto.ir import scalars
from pypto.ir.errors import ParserError
from pypto.ir.program import If, Loop
from pypto.ir.scalars import Scalar, Var
from pypto.language import twins
from pypto.language.builder import Draft, Scope, current, fail
from pypto.language.callers import user_frame
from pypto.language.contents import Unusable
from pypto.language.joints import (
    Array,
    Clash,
    Joint,
    Kind,
    Number,
    Same,
    Seen,
    assign,
    kind_of,
    tensors_in,
    tie,
)
from pypto.language.paths import Paths
from pypto.language.places import UNBOUND, Place, Snapshot
from pypto.language.restarts import first_iteration, replaces_unread
from pypto.language.symbolic import Condition, SymbolicScalar, SymInt, to_scalar
from pypto.language.tensor import serials

_MAX_PASSES = 16
_NOT_A_FOR = (
    "A pypto.loop runs at launch, so only a plain `for` statement can iterate over it, not a "
    "comprehension, enumerate, zip or list. Use its index, or Python's range."
)
_NO_START = (
    "An iteration of a pypto.loop reads an item or attribute that an earlier one added. Give it "
    "its first value before the loop."
)


@dataclass(frozen=True)
class _Range:
    start: Scalar
    stop: Scalar
    step: Scalar

    @property
    def trips(self) -> Scalar:
        sign = scalars.select(scalars.less(self.step, 0), -1, 1)
        span = scalars.maximum((self.stop - self.start) * sign, 0)
        return scalars.ceil_div(span, self.step * sign)

    def new_index(self, name: str) -> Var:
        (start_low, start_high), (stop_low, stop_high) = map(
            scalars.bounds, (self.start, self.stop)
        )
        if isinstance(self.step, int) and self.step > 0:
            last = stop_high - 1
            if isinstance(self.start, int):
                last -= (last - self.start) % self.step
            return Var(name, start_low, max(last, start_low))
        return Var(name, min(start_low, stop_low), max(start_high, stop_high))


class LoopIndex(SymbolicScalar):
    """An index that knows its loop's whole range, and how far one iteration advances."""

    whole: _Range
    stride: Scalar


@dataclass(eq=False)
class OpenLoop:
    """One pass over a loop's body."""

    body: Scope
    unroll: int
    maybe_unbound: set[Place] = field(default_factory=set)
    """Places with no value before the loop, which an iteration may leave for the next."""


def _parse_range(args: tuple[SymInt, ...]) -> _Range:
    if not 1 <= len(args) <= 3:
        fail("A loop takes (stop), (start, stop) or (start, stop, step).")
    builder = current()
    given = builder.visible(to_scalar(bound, "A loop's bound") for bound in args)
    start, stop, step = (0, given[0], 1) if len(given) == 1 else (*given, 1)[:3]
    builder.check(scalars.truth(step), "A loop's step must not be 0.")
    return _Range(start, stop, step)


def loop(
    *args: SymInt,
    name: str | None = None,
    idx_name: str | None = None,
    unroll_list: Iterable[int] | None = None,
    submit_before_loop: bool = False,
    parallel: bool = False,
    **ignored: Any,
) -> Iterable[SymbolicScalar]:
    """A run-time loop over the indices of `range(*args)`, whose bounds may be symbolic.

    No keyword changes the result. `submit_before_loop` is a barrier in the simulator's schedule.
    """
    whole = _parse_range(args)
    header = _header(name, idx_name, submit_before_loop, parallel)
    return _Indices(partial(_iterate, header, whole, whole, 1))


def loop_unroll(
    *args: SymInt,
    name: str | None = None,
    idx_name: str | None = None,
    unroll_list: Iterable[int] | None = None,
    submit_before_loop: bool = False,
    parallel: bool = False,
    **ignored: Any,
) -> Iterable[tuple[SymbolicScalar, int]]:
    """Like `loop`, but yields `(index, k)`: the body handles `k` items, a Python int.

    Each factor of `unroll_list`, largest first and then 1, takes as many whole chunks as remain.
    """
    whole = _parse_range(args)
    factors = sorted({1, *(int(factor) for factor in unroll_list or ())}, reverse=True)
    if factors[-1] < 1:
        fail(f"The factors of unroll_list must be positive, but got {factors}.")
    header = _header(name, idx_name, submit_before_loop, parallel)
    return _Indices(partial(_iterate_in_chunks, header, whole, factors))


def _header(name: str | None, index_name: str | None, barrier: bool, parallel: bool) -> Loop:
    """A loop with all but its range and body."""
    index, source = Var(index_name or ""), current().source()
    return Loop(index, 0, 0, 1, (), source, name or "", bool(barrier), bool(parallel))


class _Indices[T]:
    """Only a `for` statement may iterate: anything else would take our passes for iterations."""

    def __init__(self, passes: Callable[[], Iterator[T]]) -> None:
        self._passes = passes

    def __iter__(self) -> Iterator[T]:
        if _instructions(sys._getframe(1))[-1][0] not in ("GET_ITER", "GET_YIELD_FROM_ITER"):
            fail(_NOT_A_FOR, ParserError)
        return self._passes()


def _instructions(frame: FrameType) -> list[tuple[str, int]]:
    """The names and arguments of a frame's bytecode, up to the instruction that it is running."""
    code = frame.f_code.co_code[: frame.f_lasti + 2]
    steps = zip(map(dis.opname.__getitem__, code[::2]), code[1::2], strict=True)
    return [step for step in steps if step[0] not in ("CACHE", "EXTENDED_ARG")]


def _is_in_comprehension(frame: FrameType) -> bool:
    if frame.f_code.co_name.endswith(("comp>", "genexpr>")):
        return True
    # Most have no frame: they save their variables, and end by adding an element.
    steps = _instructions(frame)
    begun = sum(
        previous in ("LOAD_FAST_AND_CLEAR", "MAKE_CELL") and name == "SWAP"
        for (previous, _), (name, _) in itertools.pairwise(steps)
    )
    adding = ("LIST_APPEND", "SET_ADD", "MAP_ADD", "LIST_EXTEND", "SET_UPDATE", "DICT_UPDATE")
    return begun > sum(name in adding and depth > 1 for name, depth in steps)


def _consumer_frames() -> list[FrameType]:
    """The user's generators that pass the index on, and then the frame with the loop's body."""
    frames = [user_frame()]
    while frames[-1].f_code.co_flags & inspect.CO_GENERATOR and frames[-1].f_back:
        frames.append(frames[-1].f_back)
    if any(map(_is_in_comprehension, frames)) or _instructions(frames[-1])[-1][0] != "FOR_ITER":
        fail(_NOT_A_FOR, ParserError)
    return frames


def _iterate_in_chunks(
    header: Loop, whole: _Range, factors: list[int]
) -> Iterator[tuple[SymbolicScalar, int]]:
    start, left = whole.start, whole.trips
    for factor in factors:
        left = scalars.mod(left, factor)
        stop = whole.start + (whole.trips - left) * whole.step
        items = factor * whole.step if isinstance(whole.step, int) and whole.step > 0 else factor
        for index in _iterate(header, _Range(start, stop, factor * whole.step), whole, factor):
            yield index, items
        start = stop


def _iterate(header: Loop, own: _Range, whole: _Range, unroll: int) -> Iterator[SymbolicScalar]:
    if own.trips == 0:
        return
    builder, frames = current(), _consumer_frames()
    outer = builder.scope
    carrier, written = _Carrier(), set(builder.written)
    for _ in range(_MAX_PASSES):
        snapshot = Snapshot(frames)
        carrier.enter()
        this = OpenLoop(Scope(outer), unroll)
        builder.move_to(this.body)
        counter = builder.define(own.new_index(header.index.name or "i"))
        index = LoopIndex.of(own.start if own.trips == 1 else counter)
        index.whole, index.stride = whole, own.step
        for place, joint in carrier.joints.items():
            place.set(joint.read())
        tie(carrier.joints, carrier.links)
        builder.loops += [this] if own.trips != 1 or unroll > 1 else []
        paths = Paths(frames)
        try:
            for _ in paths:
                yield index
        except GeneratorExit:
            builder.pending = builder.pending or ParserError(
                "`break` and `return` cannot leave a pypto.loop. Put the rest of the body under "
                "an `if`, or shorten the loop's range.",
                header.source,
            )
            raise
        builder.loops = [other for other in builder.loops if other is not this]
        paths.finish()
        builder.move_to(outer)
        snapshot.close()
        if own.trips == 1:
            this.body.splice()
            return
        snapshot.refuse_resizing()
        changes = snapshot.changes()
        counter.name = header.index.name or _bound_name(changes, index)
        if carrier.settles(snapshot, changes, this.maybe_unbound):
            bare = replace(header, index=counter, start=own.start, stop=own.stop, step=own.step)
            carrier.leave(bare, this.body, own.trips)
            return
        this.body.is_abandoned = True
        builder.written &= written
        snapshot.restore()
    fail("What this loop carries from one iteration to the next never settles on one type.")


def _bound_name(changes: dict[Place, Any], index: LoopIndex) -> str:
    names = (place.name for place in changes if place.get() is index)
    return next((name for name in names if name != "_"), "i")


class _Carrier:
    """What one loop is known to carry so far."""

    def __init__(self) -> None:
        self.before: dict[Place, Any] = {}
        self.seen: dict[Place, list[Seen]] = {}
        self.kinds: dict[Place, Kind] = {}
        self.joints: dict[Place, Joint] = {}
        self.starts: dict[Place, tuple[Seen, Scope]] = {}
        """What each joint starts from, and the statements that put it there."""
        self.ends: dict[Place, Seen] = {}
        self.maybe_unbound: set[Place] = set()
        self.serial = next(serials)
        self.links: set[twins.Link] = set()
        """The twins that an iteration may start with."""

    def enter(self) -> None:
        """Makes the joints for a pass, ahead of the loop."""
        builder = current()
        self.joints = {place: Joint(kind, place) for place, kind in self.kinds.items()}
        for place, joint in self.joints.items():
            seen, scope = self.starts[place] = Seen.of(self.before[place]), Scope(builder.scope)
            with builder.at(scope):
                assign({place: joint}, {place: seen})
            builder.append(Draft(tuple, [scope]))

    def settles(
        self, snapshot: Snapshot, changes: dict[Place, Any], maybe_unbound: set[Place]
    ) -> bool:
        """Takes in how a pass ended, and says whether its joints were already right."""
        self.ends = ends = {place: Seen.of(place.get()) for place in {**changes, **self.joints}}
        for place, old in changes.items():
            # Unlike a missing variable, a missing item or attribute can be read, with a default.
            if old is not UNBOUND or place in maybe_unbound or not snapshot.is_variable(place):
                self.before.setdefault(place, old)
        self.maybe_unbound |= maybe_unbound
        kinds, starts = {}, {}
        for place, old in self.before.items():
            start = Seen.of(old, changes)
            self.seen.setdefault(place, []).extend([ends[place]] if place in ends else [])
            kind = kind_of([start, *self.seen[place]])
            if old is UNBOUND and place not in self.maybe_unbound and not isinstance(kind, Same):
                kind = Clash(_NO_START)
            if not isinstance(kind, Same) or start.is_blank:
                kinds[place], starts[place] = kind, start
        carried = {place: ends[place] for place in kinds if place in ends}
        links = {
            (at, twin)
            for seen in (starts, carried)
            for at, twin in twins.links(tensors_in(seen))
            if not (isinstance(twin, int) and twin > self.serial)  # The body makes those anew.
        }
        settled = kinds == self.kinds and links <= self.links
        self.kinds, self.links = kinds, self.links | links
        return settled

    def leave(self, bare: Loop, body: Scope, trips: Scalar) -> None:
        """Appends the loop, and gives each place what it holds afterwards."""
        builder, always_runs = current(), scalars.at_least(trips, 1)
        with builder.at(body):
            assign(self.joints, self.ends)
        builder.append(Draft(lambda statements: replace(bare, body=statements), [body]))
        links = twins.links(tensors_in({place: self.ends[place] for place in self.joints}))
        if not always_runs:
            links |= twins.links(tensors_in({at: seen for at, (seen, _) in self.starts.items()}))
        restarted = self._restarted(bare, body) if builder.loops else []
        for place, joint in self.joints.items():
            if place in restarted:
                self.starts[place][1].statements.clear()
                joint = joint if always_runs else self._unless_skipped(joint, trips)
            if not self._keeps_last(joint, always_runs):
                place.set(joint.read())
        tie(self.joints, links)

    def _keeps_last(self, joint: Joint, always_runs: bool) -> bool:
        """Whether a place simply keeps what the last iteration left in it."""
        start, end = self.starts[joint.place][0], self.ends[joint.place]
        if isinstance(joint.kind, Clash):
            has_no_start = isinstance(start.item, Unusable) and start.item.reason is _NO_START
            return always_runs or start.is_blank or start.item is None or has_no_start
        return always_runs and isinstance(joint.kind, Number) and isinstance(end.item, int)

    def _restarted(self, bare: Loop, body: Scope) -> list[Place]:
        arrays = [
            joint
            for place, joint in self.joints.items()
            if isinstance(joint.kind, Array) and not self.starts[place][0].is_blank
        ]
        first = first_iteration(replace(bare, body=body.finish())) if arrays else ()
        return [j.place for j in arrays if replaces_unread(first, j.view, j.cells.values())]

    def _unless_skipped(self, joint: Joint, trips: Scalar) -> Joint:
        """A joint of `joint` and, should the loop not run, of what the place held before it."""
        builder, place = current(), joint.place
        after = Joint(joint.kind, place)
        ran, skipped = Scope(builder.scope), Scope(builder.scope)
        with builder.at(ran):
            assign({place: after}, {place: Seen.of(joint.read())})
        with builder.at(skipped):
            assign({place: after}, {place: self.starts[place][0]})
        builder.append(Draft(partial(If, trips, source=builder.source()), [ran, skipped]))
        return after


def _index_of(scalar: object) -> LoopIndex:
    if not isinstance(scalar, LoopIndex):
        raise ValueError(f"Expected the index of a pypto.loop, but got {scalar!r}.")
    return scalar


def is_loop_begin(scalar: SymInt) -> SymbolicScalar:
    """Whether this is the first iteration of the index's loop."""
    index = _index_of(scalar)
    return Condition.of(scalars.equal(index.scalar, index.whole.start))


def is_loop_end(scalar: SymInt) -> SymbolicScalar:
    """Whether this is the last iteration of the index's loop."""
    index = _index_of(scalar)
    following, stop = index.scalar + index.stride, index.whole.stop
    downward = scalars.less(index.stride, 0)
    more = scalars.select(downward, scalars.less(stop, following), scalars.less(following, stop))
    return Condition.of(1 - more)
