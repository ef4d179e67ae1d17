"""The words that Python and native code share during a launch.

A context is a header and one worker record per thread. Every native function takes its worker and
returns a `Status`. Offsets count 64-bit words.
"""

import ctypes
import enum
import functools
import mmap
import os
import struct
import weakref

import numpy as np
from numpy.typing import NDArray

from pypto.backends.cpu.text import WORD
from pypto.ir.scalars import INT_MAX
from pypto.ir.sizes import round_up

LINE = 64
MEMORY_LIMIT = min(16 << 30, os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2)
"""The most bytes of local tensors and scratch that one launch may hold."""
MEMORY_KEPT = 256 << 20
"""A context that holds more than this gives it back after the launch."""
ERROR_VALUES = 16
MOST_SPANS = 1 << 20
SPAN_WORDS = 5
"""Epoch, item, number of tasks, start and end."""

_libc = ctypes.CDLL(None)
_libc.free.argtypes = [ctypes.c_void_p]


class Status(enum.IntEnum):
    OK = 0
    FAILED = 1
    CANCELLED = 2
    DECLINED = 3
    """Iterations could not be shown to be independent, and none has run."""
    LENGTHY = 4
    """Nothing has run: the launch may take long, and must be made again with interrupts watched."""
    BLOATED = 5
    """Success, but holding more than `MEMORY_KEPT`."""


class Sharing:
    """How threads share the items of a region."""

    NONE = 0
    FIXED = 1
    """Each takes one run, so its data stays in its cache from one launch to the next."""
    BALANCED = 2
    """Each starts on its own run, and then helps with the others'."""
    IN_TURN = 3
    """Items start in order, so each may wait for the one before it."""


class Header:
    """Each group has its own cache line: one that another core has written is slow to read."""

    CANCEL, THREADS, STRIDE, PROBE = range(4)
    # The parallel region that is running. No item after LAST starts.
    FUNCTION, CAPTURED, COUNT, TASKS_PER_ITEM, SHARING, LAST = range(8, 14)
    HELD, EPOCH, START, END = range(16, 20)
    SIZE = 32


class Worker:
    CONTEXT, ALONE = range(2)
    """ALONE is 1 where the worker may not start a parallel region."""
    # The open span: it began at SINCE, in ITEM, and closes when it holds PERIOD tasks.
    TASKS, PERIOD, SINCE, ITEM, SPAN_COUNT, SPANS = range(2, 8)
    FAILED_ITEM, SITE, VALUES = range(8, 11)
    # The worker's share of a parallel region, on a cache line of its own.
    NEXT, END = 32, 33
    SLOTS = 48
    """For each slot of memory: the aligned address, its capacity, and the address to free."""


class Slot:
    SCRATCH, PART_SCRATCH, TASKS, BOXES, FIRST_BUFFER = range(5)
    SIZE = 3


class Context:
    """Serves one launch at a time, and keeps its memory for the next."""

    def __init__(self, threads: int, slots: int) -> None:
        self.threads, self.slots = threads, slots
        stride = round_up(Worker.SLOTS + slots * Slot.SIZE, 16)
        size = Header.SIZE + threads * stride
        memory = np.zeros(size + LINE // WORD, np.int64)
        words = memory[-memory.ctypes.data % LINE // WORD :][:size]
        self.address: int = words.ctypes.data
        self.header, self.workers = words[: Header.SIZE], words[Header.SIZE :].reshape(threads, -1)
        self.unwatched, self.watched = (struct.pack("2q", self.address, on) for on in (0, 1))
        """The start of a launch's packet."""
        self.header[Header.THREADS], self.header[Header.STRIDE] = threads, stride * WORD
        self.workers[:, Worker.CONTEXT] = self.address
        self.workers[:, Worker.ALONE] = 1
        self.workers[:, Worker.PERIOD] = INT_MAX
        self.cancel = ctypes.c_int64.from_buffer(words.data, Header.CANCEL * WORD)
        # A daemon thread may still be in a launch when the interpreter exits.
        weakref.finalize(self, _free_slots, self.workers).atexit = False

    def free_memory(self) -> None:
        _free_slots(self.workers)
        self.header[Header.HELD] = 0

    def failure(self) -> tuple[int, list[int]]:
        """The site and values of the failure that comes first in program order."""
        failed = self.workers[self.workers[:, Worker.SITE] != 0]
        first = failed[failed[:, Worker.FAILED_ITEM].argmin()]
        return int(first[Worker.SITE]), first[Worker.VALUES :][:ERROR_VALUES].tolist()

    @functools.cached_property
    def _spans(self) -> NDArray[np.int64]:
        """Anonymous pages take memory only once they are written."""
        pages = mmap.mmap(-1, self.threads * MOST_SPANS * SPAN_WORDS * WORD, mmap.MAP_PRIVATE)
        spans = np.frombuffer(pages, np.int64).reshape(self.threads, MOST_SPANS, SPAN_WORDS)
        self.workers[:, Worker.SPANS] = [lane.ctypes.data for lane in spans]
        return spans

    def start_tracing(self) -> None:
        _ = self._spans
        self.workers[:, Worker.TASKS : Worker.SPANS] = 0, 1, 0, 0, 0

    def stop_tracing(self) -> None:
        self.workers[:, Worker.PERIOD] = INT_MAX

    def spans(self) -> list[NDArray[np.int64]]:
        """A copy of each worker's finished spans, a row apiece."""
        counts = self.workers[:, Worker.SPAN_COUNT].tolist()
        lanes = [lane[:count].copy() for lane, count in zip(self._spans, counts, strict=True)]
        if MOST_SPANS in counts:  # End every lane where the first one filled up.
            epoch = min(lane[-1, 0] for lane in lanes if len(lane) == MOST_SPANS)
            lanes = [lane[lane[:, 0] < epoch] for lane in lanes]
        return lanes


def _free_slots(workers: NDArray[np.int64]) -> None:
    allocations = workers[:, Worker.SLOTS + 2 :: Slot.SIZE]
    addresses = allocations[allocations != 0].tolist()
    workers[:, Worker.SLOTS :] = 0
    for address in addresses:
        _libc.free(address)
