"""Lets Ctrl-C stop a native call.

Python runs a signal's handler only between bytecodes, but it writes the signal's number to the
wakeup descriptor at once. A thread waits on that, and sets the launch's cancel flag.
"""

import contextlib
import ctypes
import os
import select
import signal
import threading
from collections.abc import Callable


class _Watcher:
    def __init__(self) -> None:
        self.reader, self.writer = os.pipe()
        os.set_blocking(self.reader, False)
        os.set_blocking(self.writer, False)
        self.lock = threading.Lock()
        self.flags: tuple[ctypes.c_int64, ...] = ()
        """Of the main thread's launches: a probe may start one inside another."""
        self.previous = -1
        threading.Thread(target=self._watch, name="pypto interrupts", daemon=True).start()

    def _watch(self) -> None:
        waiting = select.poll()
        waiting.register(self.reader, select.POLLIN)
        while waiting.poll():
            self.drain()

    def drain(self) -> None:
        with self.lock, contextlib.suppress(OSError):
            numbers = os.read(self.reader, 512)
            for flag in self.flags if signal.SIGINT in numbers else ():
                flag.value = 1
            if self.previous >= 0:  # An event loop is waiting for these.
                os.write(self.previous, numbers)


_watcher: _Watcher | None = None


def _forget_watcher() -> None:
    global _watcher
    _watcher = None


os.register_at_fork(after_in_child=_forget_watcher)


def call_interruptibly(
    function: Callable[[bytes], int], packet: bytes, flag: ctypes.c_int64
) -> int:
    """`function(packet)`, during which SIGINT sets `flag`. Only the main thread gets signals."""
    global _watcher
    if threading.current_thread() is not threading.main_thread():
        return function(packet)
    watcher = _watcher = _watcher or _Watcher()
    outer = watcher.flags
    restored = watcher.writer if outer else -1
    try:
        watcher.flags = (*outer, flag)
        restored = signal.set_wakeup_fd(watcher.writer)
        if restored != watcher.writer:
            watcher.previous = restored
        return function(packet)
    except BaseException:
        watcher.drain()  # Or the signal that raised this could cancel the next launch.
        raise
    finally:
        watcher.flags = outer
        signal.set_wakeup_fd(restored)
