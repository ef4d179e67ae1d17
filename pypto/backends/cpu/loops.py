"""The arithmetic of a program's loops, safe for any bounds."""

import contextlib
from collections.abc import Iterator

from pypto.backends.cpu import effort, runtime
from pypto.backends.cpu.context import Worker
from pypto.backends.cpu.text import Function
from pypto.ir import scalars
from pypto.ir.program import Loop
from pypto.ir.scalars import Scalar

MOST_TRIPS = 2**62
"""No longer loop could finish, and sums of counts must not overflow."""


def trip_count(f: Function, loop: Loop) -> Scalar:
    if (count := effort.trips(loop)) is not None:
        return min(count, MOST_TRIPS)
    upward = scalars.less(0, loop.step)
    low = scalars.select(upward, loop.start, loop.stop)
    high = scalars.select(upward, loop.stop, loop.start)
    # The distance and the step's size may need all 64 bits, so they are unsigned.
    size = f.number(scalars.select(upward, loop.step, 0 - loop.step))
    step = f.value(f"call i64 @llvm.umax.i64(i64 {size}, i64 1)")
    distance = f.value(f"sub i64 {f.number(high)}, {f.number(low)}")
    later = f.value(f"udiv i64 {f.value(f'sub i64 {distance}, 1')}, {step}")
    capped = f.define(f"call i64 @llvm.umin.i64(i64 {later}, i64 {MOST_TRIPS})", 0, MOST_TRIPS)
    runs = f.value(f"icmp slt i64 {f.number(low)}, {f.number(high)}")
    return f.define(f"select i1 {runs}, i64 {f.number(capped + 1)}, i64 0", 0, MOST_TRIPS + 1)


def bind_index(f: Function, loop: Loop, trip: Scalar) -> None:
    f.bind(loop.index, f.number(loop.start + trip * loop.step))


@contextlib.contextmanager
def sequential(f: Function, loop: Loop) -> Iterator[Scalar]:
    """Runs the caller's body for each iteration in turn, and gives the iteration's number."""
    header = f.read(f.parameters[0], Worker.CONTEXT)
    with f.loop(0, trip_count(f, loop)) as trip, f.inner():
        runtime.poll(f, header)
        bind_index(f, loop, trip)
        yield trip
