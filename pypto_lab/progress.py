"""Keeps a workbench up to date while its cell runs, at a pace that launches cannot raise."""

import contextlib
import threading
import time
from dataclasses import replace
from typing import Any

import numpy as np

from pypto.frontend.recording import Stage
from pypto.ir.errors import PyptoError
from pypto.runs.run import Run
from pypto.timing import Lane, Timeline
from pypto_lab.display import open_workbench
from pypto_lab.launches import LaunchLog
from pypto_lab.session import Launch, Session
from pypto_lab.tuning import Sweep
from pypto_lab.widget import Workbench

_PERIOD_S = 0.5
_DOING = {"traced": "compiling", "compiled": "running"}


def _nothing_yet() -> Timeline:
    ints, times = np.zeros(0, np.int64), np.zeros(0)
    return Timeline("measured", (Lane("", "thread"),), ints, times, times, ints, ints, ints, 0.0)


def so_far(stage: Stage, run: Run) -> Run:
    """The parts of a launch in progress that are ready. It never executes anything."""
    parts: dict[str, Any] = {"plan": None, "topology": None, "timeline": _nothing_yet()}
    if stage == "compiled":
        if run.backend == "sim":
            return run
        parts.update(executable=run.executable, plan=run.plan, topology=run.topology)
        # A card tells nothing until it ends.
        in_flight = getattr(run.executable, "in_flight", None)
        if in_flight and (measurement := in_flight()):
            parts["timeline"] = measurement.timeline(run.topology)
    return replace(run).knowing(**parts)


class Progress:
    """Opens the workbench at the first launch. A thread then shows how far the cell has got."""

    def __init__(self, session: Session, log: LaunchLog) -> None:
        self.session, self.log = session, log
        self.workbench: Workbench | None = None
        self._stage: tuple[Stage, Run] | None = None
        self._next_sweep = 0.0
        self._finished = threading.Event()
        self._publishing = threading.Lock()
        self._thread = threading.Thread(target=self._follow, name="pypto progress", daemon=True)

    def on_stage(self, stage: Stage, run: Run) -> None:
        self._stage = stage, run
        if self.workbench is None:
            self.workbench = open_workbench(self.session)
            self._thread.start()

    def on_run(self, run: Run) -> None:
        self._stage = None
        self.log.add(run)

    def stop(self) -> None:
        """Does not wait for the thread, which may be deep in a large topology."""
        with self._publishing:
            self._finished.set()

    def on_sweep(self, sweep: Sweep) -> None:
        if self.workbench and time.monotonic() >= self._next_sweep:
            self.session.load_sweep(sweep, running=True)
            self.workbench.send_preview()
            self._next_sweep = time.monotonic() + _PERIOD_S

    def settle(self) -> None:
        if self.workbench:
            self.workbench.settle()

    def _follow(self) -> None:
        assert self.workbench is not None
        began, earlier, shown = time.monotonic(), None, None
        while not self._finished.wait(_PERIOD_S):
            current, done = self._stage, self.log.counts.copy().total()
            doing = [f"{_DOING[current[0]]} {current[1].name}"] if current else []
            doing += [f"{done:,} launches done"] if done > 1 else []
            with self._publishing:
                if not self._finished.is_set():
                    self.workbench.status = ", ".join([f"{time.monotonic() - began:.0f} s", *doing])
            # Among many short launches, the last to finish is worth more than one half done.
            slow = current if current and (not done or current is earlier) else None
            if (slow, done) != shown or (slow and slow[1].backend != "sim"):
                # The end of the cell reports a launch that cannot be shown.
                with contextlib.suppress(PyptoError):
                    self._publish(
                        [Launch(so_far(*slow), done + 1)] if slow else self.log.kept()[-1:]
                    )
            earlier, shown = current, (slow, done)

    def _publish(self, launches: list[Launch]) -> None:
        assert self.workbench is not None
        if launches and launches[0].run.explanation:  # The slow part, outside the lock.
            with self._publishing:
                if not self._finished.is_set():
                    self.session.load(launches, running=True)
                    self.workbench.send_preview()
