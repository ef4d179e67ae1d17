"""What all the functions of one kernel share while they are written."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from pypto.backends.cpu import context, runtime
from pypto.backends.cpu.context import ERROR_VALUES, Status, Worker
from pypto.backends.cpu.machine import Machine
from pypto.backends.cpu.text import Function, Module
from pypto.ir import scalars
from pypto.ir.program import Probe
from pypto.ir.scalars import Scalar, Var
from pypto.ir.source import Source
from pypto.ir.values import Buffer, View

Describe = Callable[[list[int]], str]


class Closure(NamedTuple):
    """A function of a worker, the values of `captured` and an index."""

    name: str
    captured: tuple[Scalar, ...]


class Site(NamedTuple):
    """A place where a launch can fail. Native code knows only its number, counted from 1."""

    describe: Describe
    values: int
    source: Source


class Unit:
    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.module = Module()
        self.addresses: dict[Buffer, Var] = defaultdict(lambda: Var("address"))
        self.sites: list[Site] = []
        self.probes: list[Probe] = []

    def closure(self, stem: str, f: Function, result: Scalar = 0) -> Closure:
        name = self.module.define(stem, f.text(result))
        return Closure(name, tuple(f.captured))

    def spread(
        self, f: Function, closure: Closure, count: Scalar, tasks_each: int, sharing: Scalar
    ) -> None:
        """Calls a closure for each index below `count`, and leaves if that fails."""
        if count == tasks_each == 1:
            status: Scalar = f.call(closure.name, f.parameters[0], f.outgoing(closure.captured), 0)
            f.leave_if(status, status)
            runtime.mark.link(self.module)
            runtime.count_tasks(f, f.parameters[0], 1)
            return
        function, captured = f.address_of(closure.name), f.outgoing(closure.captured)
        spread = runtime.spread.link(self.module)
        status = spread(f, f.parameters[0], function, captured, count, tasks_each, sharing)
        f.leave_if(status, status)

    def element(self, view: View, indices: Sequence[Scalar]) -> Scalar:
        offset = sum(i * stride for i, stride in zip(indices, view.strides, strict=True))
        return self.addresses[view.buffer] + view.start + offset * view.dtype.bytes

    def fail(
        self, f: Function, describe: Describe, values: Sequence[Scalar], source: Source
    ) -> None:
        assert len(values) <= ERROR_VALUES
        self.sites.append(Site(describe, len(values), source))
        number: Scalar = len(self.sites)
        if f.captures == "expressions":
            number = f.capture(number)
        f.write(f.parameters[0], Worker.SITE, number, *values)
        f.leave(int(Status.FAILED))

    def reserve(
        self, f: Function, slot: int, size: Scalar, zeroed: bool, what: str, source: Source
    ) -> Scalar:
        """The address of memory in one of the worker's slots; the launch fails without it."""
        address = runtime.reserve.link(self.module)(f, f.parameters[0], slot, size, int(zeroed))
        with f.when(scalars.equal(address, 0)):
            self.fail(f, lambda numbers: _too_large(what, *numbers), [size], source)
        return address


def _too_large(what: str, size: int) -> str:
    return (
        f"{what} needs {size / 2**20:,.0f} MiB, and there is no room for it: a launch's local "
        f"tensors and scratch may take {context.MEMORY_LIMIT / 2**20:,.0f} MiB in all, if the "
        "system grants that. Work on smaller views in a pypto.loop."
    )


def read_integer(f: Function, address: Scalar, view: View) -> str:
    """The register that holds an element of an integer view, widened to 64 bits."""
    bits = f"i{8 * view.dtype.bytes}"
    value = f.value(f"load {bits}, ptr {f.pointer(address)}, align 1")
    if bits == "i64":
        return value
    return f.value(f"{'sext' if view.dtype.is_signed else 'zext'} {bits} {value} to i64")
