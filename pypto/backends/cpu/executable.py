"""A compiled kernel, and its launches."""

from __future__ import annotations

import ctypes
import functools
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
_data_pointer = torch.Tensor.data_ptr
_may_use_threads = runtime.HAS_OPENMP


def _after_fork() -> None:
    """OpenMP would wait for threads that the child does not have."""
    global _may_use_threads
    _may_use_threads = False


os.register_at_fork(after_in_child=_after_fork)


def thread_count() -> int:
    """The threads that a launch from this Python thread may use."""
    return torch.get_num_threads() if _may_use_threads else 1


@functools.cache
def _entry() -> Callable[[bytes], int]:
    return ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_char_p)(runtime.enter.address)


def build(program: Program, tiles: Mapping[TileSite, TileShape] | None = None) -> Executable:
    """Compiles a program for this processor. `tiles` replaces the shapes of some tile sites."""
    return Executable(compile_program(program, HostTarget(), tiles or {}))


class Executable:
    """A plan as native code. Any number of Python threads may launch it at once."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        program, target = plan.program, machine.current()
        writer = KernelWriter(program, target)
        self._native = _compile(writer.text, target)
        self._kernel, self._enter = self._native.address(ENTRY), _entry()
        self._sites, self._probes = writer.unit.sites, writer.unit.probes
        self._slots, self._uses_threads = writer.slots, writer.unit.uses_threads
        self._measuring: tuple[Context, int] | None = None
        words = len(runtime.PACKET) + len(program.buffers) + len(program.sizes)
        self._pack = struct.Struct(f"{words}q").pack

    @functools.cached_property
    def code(self) -> dict[str, str]:
        """Listings by name, for display."""
        return {"LLVM IR": self._native.optimized(), "Assembly": self._native.assembly()}

    def launch(self, arguments: Arguments) -> None:
        threads = thread_count() if self._uses_threads else 1
        context = self._context(threads)
        self._run(context, threads, arguments)
        _idle.append(context)

    def measure(self, arguments: Arguments) -> Measurement:
        """Launches, and records when each thread ran which tasks."""
        threads = thread_count()
        context = self._context(threads)
        context.start_tracing()
        self._measuring = context, threads
        try:
            self._run(context, threads, arguments)
        finally:
            self._measuring = None
        context.stop_tracing()
        start, end = context.header[Header.START : Header.END + 1].tolist()
        measurement = Measurement(context.spans()[:threads], start, end)
        _idle.append(context)
        return measurement

    def in_flight(self) -> Measurement | None:
        """The spans so far of a `measure` in another thread. Their task numbers are provisional."""
        measuring = self._measuring
        if not measuring:
            return None
        context, threads = measuring
        spans, start = context.spans()[:threads], int(context.header[Header.START])
        if self._measuring is not measuring or not any(map(len, spans)):
            return None
        return Measurement(spans, start, time.clock_gettime_ns(time.CLOCK_MONOTONIC))

    def _context(self, threads: int) -> Context:
        """One that no other launch is using. After a failure it is dropped, memory and all."""
        try:
            context = _idle.pop()
        except IndexError:
            return Context(threads, self._slots)
        if context.threads < threads or context.slots < self._slots:
            return Context(max(threads, context.threads), max(self._slots, context.slots))
        return context

    def _run(self, context: Context, threads: int, arguments: Arguments) -> None:
        memory, sizes = arguments
        packet = self._pack(
            context.address, self._kernel, threads, 0, *map(_data_pointer, memory), *sizes
        )
        status = self._enter(packet)
        if not status:
            return
        if status == Status.LENGTHY:
            addresses = map(_data_pointer, memory)
            packet = self._pack(context.address, self._kernel, threads, 1, *addresses, *sizes)
            status = self._run_watched(context, packet)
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
