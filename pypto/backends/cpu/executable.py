"""A compiled kernel, and its launches."""

import ctypes
import functools
import gc
import os
import struct
import time
from collections.abc import Callable, Mapping

import torch

from pypto.backends.cpu import machine, runtime
from pypto.backends.cpu.context import Context, Header, Status
from pypto.backends.cpu.control import ENTRY, KernelWriter
from pypto.backends.cpu.interrupts import call_interruptibly
from pypto.backends.cpu.measurement import Measurement
from pypto.backends.cpu.probes import ProbeCaller
from pypto.compiler.driver import compile_program
from pypto.compiler.host import HostTarget
from pypto.compiler.plan import Plan
from pypto.ir.errors import PyptoRtError
from pypto.ir.program import Arguments, Program
from pypto.ir.source import TileShape, TileSite

# The text names no source position, so a kernel that only moved in its cell compiles nothing.
_compile = functools.lru_cache(maxsize=64)(machine.compile_text)
_idle: list[Context] = []


def _one_thread() -> int:
    return 1


_threads = torch.get_num_threads if runtime.HAS_OPENMP else _one_thread


def _after_fork() -> None:
    """OpenMP would wait for threads that the child does not have."""
    global _threads
    _threads = _one_thread


os.register_at_fork(after_in_child=_after_fork)


@functools.cache
def _entry() -> Callable[[bytes], int]:
    return ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_char_p)(runtime.enter.address)


def build(program: Program, tiles: Mapping[TileSite, TileShape] | None = None) -> Executable:
    """Compiles a program for this processor. `tiles` replaces the shapes of some tile sites."""
    # Compiling sets off full collections, and each would walk all of torch's objects again.
    collecting = gc.isenabled()
    gc.disable()
    try:
        return Executable(compile_program(program, HostTarget(), tiles or {}))
    finally:
        if collecting:
            gc.enable()


class Executable:
    """A plan as native code. Any number of Python threads may launch it at once."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        program, target = plan.program, machine.current()
        writer = KernelWriter(program, target)
        self._native = _compile(writer.text, target)
        self._kernel, self._enter = self._native.address(ENTRY), _entry()
        self._sites, self._probes = writer.unit.sites, writer.unit.probes
        self._slots = writer.slots
        self._measuring: Context | None = None

    @functools.cached_property
    def code(self) -> dict[str, str]:
        """Listings by name, for display."""
        return {"LLVM IR": self._native.optimized(), "Assembly": self._native.assembly()}

    def launch(self, arguments: Arguments) -> None:
        self.run(self._packed(arguments))

    def pack(self, *words: int) -> bytes:
        """What `run` takes for the buffers' addresses and then the sizes."""
        return struct.pack(f"{1 + len(words)}q", self._kernel, *words)

    def run(self, packed: bytes) -> None:
        context = self._context()
        if status := self._enter(context.unwatched + packed):
            self._finish(status, context, packed)
        _idle.append(context)

    def measure(self, arguments: Arguments) -> Measurement:
        """Launches, and records when each thread ran which tasks."""
        context = self._context()
        context.start_tracing()
        self._measuring = context
        try:
            self._finish(Status.LENGTHY, context, self._packed(arguments))
        finally:
            self._measuring = None
        context.stop_tracing()
        start, end = context.header[Header.START : Header.END + 1].tolist()
        measurement = Measurement(context.spans(), start, end)
        _idle.append(context)
        return measurement

    def in_flight(self) -> Measurement | None:
        """The spans so far of a `measure` in another thread. Their task numbers are provisional."""
        context = self._measuring
        if not context:
            return None
        spans, start = context.spans(), int(context.header[Header.START])
        if self._measuring is not context or not any(map(len, spans)):
            return None
        return Measurement(spans, start, time.clock_gettime_ns(time.CLOCK_MONOTONIC))

    def _packed(self, arguments: Arguments) -> bytes:
        return self.pack(*map(torch.Tensor.data_ptr, arguments.memory), *arguments.sizes)

    def _context(self) -> Context:
        """One that no other launch is using. After a failure it is dropped, memory and all."""
        try:
            context = _idle.pop()
        except IndexError:
            return Context(_threads(), self._slots)
        if context.threads != _threads() or context.slots < self._slots:
            return Context(_threads(), max(self._slots, context.slots))
        return context

    def _finish(self, status: int, context: Context, packed: bytes) -> None:
        if status == Status.LENGTHY:
            status = self._run_watched(context, context.watched + packed)
        if status:
            context.free_memory()
        if status == Status.FAILED:
            number, values = context.failure()
            site = self._sites[number - 1]
            raise PyptoRtError(site.describe(values[: site.values]), site.source)
        if status == Status.CANCELLED:  # The signal's handler did not raise.
            raise KeyboardInterrupt

    def _run_watched(self, context: Context, packet: bytes) -> int:
        probes = ProbeCaller(self._probes) if self._probes else None
        if probes:
            context.header[Header.PROBE] = probes.address
        status = call_interruptibly(self._enter, packet, context.cancel)
        context.cancel.value = 0
        if probes and probes.error:
            raise probes.error
        return status
