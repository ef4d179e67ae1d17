"""`loop` and `loop_unroll`.

A loop is a generator that yields a symbolic index. If the body changes something that existed
before it, that pass is thrown away and the body is entered again, with joints in those places,
until nothing new changes.
"""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from types import FrameType
from typing import Any

from pypto.ir import scalars
from pypto.ir.errors import ParserError
from pypto.ir.program import Loop
from pypto.ir.scalars import Scalar, Var
from pypto.ir.source import Source
from pypto.language.builder import Draft, Scope, current, fail
from pypto.language.callers import user_frame
from pypto.language.joints import Clash, Joint, Kind, Number, Same, Seen, assign, kind_of
from pypto.language.paths import Paths
from pypto.language.places import UNBOUND, Place, Snapshot
from pypto.language.symbolic import Condition, SymbolicScalar, SymInt, to_scalar

_MAX_PASSES = 16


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
) -> Iterator[SymbolicScalar]:
    """A run-time loop over the indices of `range(*args)`, whose bounds may be symbolic.

    No keyword changes the result. `submit_before_loop` is a barrier in the simulator's schedule.
    """
    whole = _parse_range(args)
    header = _Header(name or "", idx_name, bool(submit_before_loop), bool(parallel))
    return _iterate(header, whole, whole, 1)


def loop_unroll(
    *args: SymInt,
    name: str | None = None,
    idx_name: str | None = None,
    unroll_list: Iterable[int] | None = None,
    submit_before_loop: bool = False,
    parallel: bool = False,
    **ignored: Any,
) -> Iterator[tuple[SymbolicScalar, int]]:
    """Like `loop`, but yields `(index, k)`: the body handles `k` items, a Python int.

    Each factor of `unroll_list`, largest first and then 1, takes as many whole chunks as remain.
    """
    whole = _parse_range(args)
    factors = sorted({1, *(int(factor) for factor in unroll_list or ())}, reverse=True)
    if factors[-1] < 1:
        fail(f"The factors of unroll_list must be positive, but got {factors}.")
    header = _Header(name or "", idx_name, bool(submit_before_loop), bool(parallel))
    start, left = whole.start, whole.trips
    for factor in factors:
        left = scalars.mod(left, factor)
        stop = whole.start + (whole.trips - left) * whole.step
        items = factor * whole.step if isinstance(whole.step, int) and whole.step > 0 else factor
        for index in _iterate(header, _Range(start, stop, factor * whole.step), whole, factor):
            yield index, items
        start = stop


class _Header:
    def __init__(self, name: str, index_name: str | None, barrier: bool, parallel: bool) -> None:
        self.source: Source = current().source()
        self.index_name = index_name or ""
        self.keywords: dict[str, Any] = {"name": name, "barrier": barrier, "parallel": parallel}


def _consumer_frame() -> FrameType:
    """The frame that holds the loop's body, even if a user's generator passes the index on."""
    frame = user_frame()
    while frame.f_code.co_flags & inspect.CO_GENERATOR and frame.f_back:
        frame = frame.f_back
    return frame


def _iterate(header: _Header, own: _Range, whole: _Range, unroll: int) -> Iterator[SymbolicScalar]:
    if own.trips == 0:
        return
    builder, frame = current(), _consumer_frame()
    outer = builder.scope
    carrier, written = _Carrier(), set(builder.written)
    for _ in range(_MAX_PASSES):
        snapshot = Snapshot(frame)
        joints = carrier.enter()
        this = OpenLoop(Scope(outer), unroll)
        builder.move_to(this.body)
        counter = builder.define(own.new_index(header.index_name))
        index = LoopIndex.of(own.start if own.trips == 1 else counter)
        index.whole, index.stride = whole, own.step
        for place, joint in joints.items():
            place.set(joint.read())
        entry = {place: place.get() for place in joints}
        builder.loops += [this] if own.trips != 1 or unroll > 1 else []
        paths = Paths(frame)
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
        changes = snapshot.changes()
        counter.name = counter.name or _bound_name(changes, index)
        if own.trips == 1:
            snapshot.close()
            this.body.splice()
            return
        ends = {place: Seen.of(place.get()) for place in {**changes, **entry}}
        if carrier.settles(changes, ends, this.maybe_unbound):
            snapshot.close()
            with builder.at(this.body):
                assign(joints, ends)
            make = partial(Loop, counter, own.start, own.stop, own.step, source=header.source)
            builder.append(Draft(partial(make, **header.keywords), [this.body]))
            _leave(joints, ends, always_runs=scalars.at_least(own.trips, 1))
            return
        this.body.is_abandoned = True
        builder.written &= written
        snapshot.restore()
        snapshot.close()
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

    def enter(self) -> dict[Place, Joint]:
        joints = {place: Joint(kind, place) for place, kind in self.kinds.items()}
        assign(joints, {place: Seen.of(self.before[place]) for place in joints})
        return joints

    def settles(
        self, changes: dict[Place, Any], ends: dict[Place, Seen], maybe_unbound: set[Place]
    ) -> bool:
        """Takes in how a pass ended, and says whether its joints were already right."""
        for place, old in changes.items():
            if old is not UNBOUND or place in maybe_unbound:
                self.before.setdefault(place, old)
        kinds = {}
        for place, old in self.before.items():
            self.seen.setdefault(place, []).extend([ends[place]] if place in ends else [])
            kind = kind_of([Seen.of(old), *self.seen[place]])
            if not isinstance(kind, Same) or Seen.of(old).is_blank:
                kinds[place] = kind
        settled, self.kinds = kinds == self.kinds, kinds
        return settled


def _leave(joints: dict[Place, Joint], ends: dict[Place, Seen], always_runs: bool) -> None:
    for place, joint in joints.items():
        constant = isinstance(joint.kind, Number) and isinstance(ends[place].item, int)
        if not (isinstance(joint.kind, Clash) or (constant and always_runs)):
            place.set(joint.read())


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
