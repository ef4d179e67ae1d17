"""Loops that carry something, like a running sum, and still run on several threads.

Iterations start in order, and each waits for the one before it only around the statements that
touch what is carried. So results are exactly those of one thread.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from pypto.backends.cpu import runtime
from pypto.backends.cpu.context import LINE
from pypto.backends.cpu.text import Function, Module
from pypto.ir.scalars import Scalar


class Turns:
    """Made in the function around the loop. Unless `shared`, one thread runs every `trip`."""

    def __init__(
        self, f: Function, module: Module, sections: list[range], trip: Scalar, shared: Scalar
    ) -> None:
        self._module, self._trip, self._shared = module, trip, shared
        # A cache line for each section, which counts the iterations that have left it.
        counters = f.address_of(f.stack(f"[{len(sections) * LINE} x i8], align {LINE}"))
        f.zero(counters, len(sections) * LINE)
        self._counters = {section: counters + n * LINE for n, section in enumerate(sections)}

    @contextmanager
    def around(self, f: Function, position: int) -> Iterator[None]:
        """Surrounds the statement at this position in the loop's body."""
        worker = f.parameters[0]
        for section, counter in self._counters.items():
            if position == section[0]:
                with f.when(self._shared):
                    status = runtime.await_turn.link(self._module)(f, worker, counter, self._trip)
                    f.leave_if(status, status)
        yield
        for section, counter in self._counters.items():
            if position == section[-1]:
                with f.when(self._shared):
                    runtime.pass_turn.link(self._module)(f, worker, counter)
