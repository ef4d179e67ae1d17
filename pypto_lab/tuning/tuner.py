"""Runs a sweep."""

import concurrent.futures as futures
import contextlib
import functools
import gc
import math
import signal
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from types import FrameType
from typing import Any

from pypto.chips import Chip
from pypto.frontend.launch import prepare
from pypto.ir.errors import FeError, PyptoError
from pypto.ir.program import Program
from pypto.runs.run import Run
from pypto_lab.tuning.search import Point, Search
from pypto_lab.tuning.space import Config, Configurer, Space, dimensions
from pypto_lab.tuning.sweep import Candidate, Reason, Sweep
from pypto_lab.tuning.trials import (
    Checker,
    Job,
    Measured,
    Outcome,
    assess,
    assess_remotely,
    measure,
)

# A search of the default space has converged after this many candidates per dimension gain nothing.
# The cpu back end picks its own tiles, which a few candidates show.
_PATIENCE, _PATIENCE_ON_CPU, _LEAST_GAIN = 400, 10, 0.001
_REPORT_EVERY_S = 0.2
_BATCH, _BATCHES_IN_FLIGHT = 4, 16
_FINALISTS, _FINAL_S = 4, 0.3
_QUICK_CHECK_BYTES, _QUICK_CHECK_US = 2**22, 1000

Results = Iterator[tuple[Point, Candidate] | None]
"""None says only that time has passed."""


@contextlib.contextmanager
def _older_objects_frozen() -> Iterator[None]:
    """Compiling sets off full collections, and each would walk all of torch's objects again."""
    if gc.get_freeze_count():
        yield
        return
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


@contextlib.contextmanager
def _interrupts_noted(note: Callable[[int], None]) -> Iterator[None]:
    """Python drops a KeyboardInterrupt raised in a finaliser, and a sweep runs many of those."""
    handler = signal.getsignal(signal.SIGINT)
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield
        return

    def noting(number: int, frame: FrameType | None) -> None:
        try:
            handler(number, frame)
        except KeyboardInterrupt:
            note(number)
            raise

    try:
        signal.signal(signal.SIGINT, noting)
        yield
    finally:
        signal.signal(signal.SIGINT, handler)


class _Tuner:
    def __init__(self, start: Run, space: Space | None, budget_s: float) -> None:
        self.began, self.budget_s = time.perf_counter(), budget_s
        self.start, self.configurer = start, Configurer(start)
        self.dimensions = dimensions(start, space)
        self.search = Search(self.dimensions)
        patience = _PATIENCE_ON_CPU if start.backend == "cpu" else _PATIENCE
        self.patience = patience * len(self.dimensions) if space is None else math.inf
        self.sweep = Sweep(start.name, start.backend, self.search.size)
        self.faults: dict[Program | None, str | None] = {start.program: None}
        self.measured: Measured = {}
        self.best_us, self.improved_at = math.inf, 0
        self.interrupts: list[int] = []

    def candidate(self, point: Point) -> Candidate:
        config: Config = {}
        for dimension, option in zip(self.dimensions, point, strict=True):
            config |= dimension.options[option]
        try:
            return Candidate(config, Outcome(), self.configurer.run(config))
        except PyptoError as error:
            return Candidate(config, Outcome(rejected=error.message), None)

    def local_results(self) -> Results:
        while (point := self.search.ask()) is not None:
            candidate = self.candidate(point)
            if candidate.traced:
                # A copy takes the plan and the timeline with it when it goes.
                candidate.outcome = assess(replace(candidate.traced), self.measured)
            yield point, candidate

    def remote_results(self, executor: futures.Executor) -> Results:
        jobs: dict[Program | None, Job] = {}
        pending: dict[futures.Future[list[Outcome]], list[tuple[Point, Candidate]]] = {}
        try:
            while True:
                while len(pending) < _BATCHES_IN_FLIGHT and (point := self.search.ask()):
                    points = filter(None, [point, *(self.search.ask() for _ in range(_BATCH - 1))])
                    batches: dict[Program | None, list[tuple[Point, Candidate]]] = {}
                    for point in points:
                        if (candidate := self.candidate(point)).traced:
                            batches.setdefault(candidate.run.program, []).append((point, candidate))
                        else:
                            yield point, candidate
                    for program, batch in batches.items():
                        if program not in jobs:
                            jobs[program] = Job.of(batch[0][1].run)
                        shapes = [[site.shape for site in c.run.tile_sites] for _, c in batch]
                        tilings = [dict(enumerate(each)) for each in shapes]
                        pending[executor.submit(assess_remotely, jobs[program], tilings)] = batch
                if not pending:
                    return
                yield None
                done, _ = futures.wait(pending, _REPORT_EVERY_S, futures.FIRST_COMPLETED)
                for future in done:
                    for result, outcome in zip(pending.pop(future), future.result(), strict=True):
                        result[1].outcome = outcome
                        yield result
        finally:
            for future in pending:
                future.cancel()

    def begin(self) -> None:
        written: Config = {site: site.shape for site in self.start.tile_sites}
        self.accept(Candidate(written, assess(self.start, self.measured), self.start))
        options = [dimension.options[0] for dimension in self.dimensions]
        if all(option.items() <= written.items() for option in options):
            self.search.tell((0,) * len(options), self.sweep.baseline.latency_us)

    @functools.cached_property
    def checker(self) -> Checker | None:
        """Made on first use, so that a long launch does not take the search's time."""
        reason = self.start.why_no_values
        if reason is None:
            try:
                return Checker(self.start)
            except PyptoError as error:
                reason = f"The kernel as written did not run: {error.message}"
        self.sweep.check = f"Values were not checked. {reason}"
        return None

    def check_knobs(self, candidate: Candidate) -> None:
        """Rejects the candidate if its trace gives wrong values. Each trace is checked once."""
        program = candidate.run.program
        if program not in self.faults and self.checker:
            self.faults[program] = self.checker.fault(replace(candidate.run))
        candidate.outcome = candidate.outcome._replace(rejected=self.faults.get(program))

    def check_the_rest(self) -> None:
        """Spends what is left of the budget on the knobs that never led."""
        for candidate in self.sweep.ranking:
            if candidate.run.program in self.faults or self.elapsed() < self.budget_s:
                self.check_knobs(candidate)

    def elapsed(self) -> float:
        return time.perf_counter() - self.began

    def accept(self, candidate: Candidate) -> None:
        if code := candidate.outcome.code:
            candidate.outcome = self.measured.setdefault(code, candidate.outcome)
        latency = candidate.latency_us
        if latency is not None and latency < self.best_us:
            # A knob can be fast because it skips work, and must not lead the search astray.
            self.check_knobs(candidate)
            if not candidate.rejected:
                if latency < self.best_us * (1 - _LEAST_GAIN):
                    self.improved_at = len(self.sweep)
                self.best_us = latency
        self.sweep.candidates.append(candidate)

    def explore(self, results: Results, on_progress: Callable[[Sweep], object] | None) -> Reason:
        sweep, reported = self.sweep, -math.inf
        for result in results:
            if result:
                self.accept(result[1])
                self.search.tell(result[0], result[1].latency_us)
            sweep.seconds = self.elapsed()
            sweep.progress = min(max(sweep.seconds / self.budget_s, len(sweep) / sweep.size), 1.0)
            if on_progress and sweep.seconds - reported >= _REPORT_EVERY_S:
                on_progress(sweep)
                reported = self.elapsed()
            if self.interrupts:
                return "interrupted"
            if self.search.told < sweep.size:
                if sweep.seconds >= self.budget_s:
                    return "budget"
                if len(sweep) - self.improved_at > self.patience:
                    return "converged"
        return "exhausted"

    def run_off(self) -> None:
        """The fastest of many measurements is partly luck, so the leaders are measured again."""
        sweep, ranking = self.sweep, self.sweep.ranking
        codes = {one: one.outcome.code for one in ranking}
        runs = {code: one.run for one, code in codes.items()}
        leaders = dict.fromkeys([*list(runs)[:_FINALISTS], codes.get(sweep.baseline)])
        finalists = [code for code in leaders if code]
        if len(runs) == 1 and len(ranking) > 1:
            sweep.note = (
                "The cpu back end picks its own tiles, so all of these ran the same code. Tune the "
                "kernel's int arguments with `space`, or its tiles on sim."
            )
        if not finalists:
            return
        times = measure([runs[code] for code in finalists], _FINAL_S)
        again = dict(zip(finalists, times, strict=True))
        # The others stay behind the leaders, whatever else the machine is doing now.
        drift = max(1.0, min(times) / (ranking[0].latency_us or math.inf))
        for one, code in codes.items():
            latency = again.get(code, (one.latency_us or 0.0) * drift)
            one.outcome = one.outcome._replace(latency_us=latency)

    def check_winner(self) -> None:
        for candidate in self.sweep.ranking if self.checker else ():
            assert self.checker is not None
            fault = self.faults.get(candidate.run.program) or self.checker.fault(candidate.run)
            if not fault:
                self.sweep.check = "Its values match those of the kernel as written."
                return
            candidate.outcome = candidate.outcome._replace(rejected=fault)

    def check_is_quick(self) -> bool:
        """A check launches the kernel as written and the winner. A long loop needs little data."""
        assert self.start.inputs is not None
        launched = (self.sweep.baseline, *self.sweep.ranking[:1])
        return self.start.inputs.bytes <= _QUICK_CHECK_BYTES and all(
            (one.latency_us or 0.0) <= _QUICK_CHECK_US for one in launched
        )

    def conclude(self) -> None:
        sweep = self.sweep
        sweep.check = sweep.check or "Values were not checked, as the sweep was cut short."
        with contextlib.suppress(KeyboardInterrupt):
            if sweep.stopped != "interrupted":
                self.check_the_rest()
                if sweep.backend == "cpu":
                    self.run_off()
            # Whoever interrupts is waiting.
            if sweep.stopped != "interrupted" or self.check_is_quick():
                self.check_winner()
        if not sweep.ranking:
            sweep.check = ""
        sweep.seconds, sweep.progress = self.elapsed(), 1.0


def tune(
    kernel: Any,
    /,
    *args: Any,
    space: Space | None = None,
    backend: str | None = None,
    arch: str | Chip | None = None,
    budget_s: float = 10,
    executor: futures.Executor | None = None,
    on_progress: Callable[[Sweep], object] | None = None,
    **kwargs: Any,
) -> Sweep:
    """Searches for the fastest tiles of `kernel(*args, **kwargs)`, which it never launches.

    `kernel` may also be a Run, without arguments. The back end is sim, or else that Run's.

    `space` maps a tile site, its position in `tile_sites`, or the path of an argument or knob to
    the values to try; or it lists whole configs. By default it is every shape that the chip allows.
    An interrupt ends the search and returns what it has found.
    """
    if not budget_s > 0:
        raise FeError(f"budget_s must be a number of seconds above 0; got {budget_s!r}.")
    if isinstance(kernel, Run) and not args and not kwargs:
        start = kernel.on(backend, arch)
    elif hasattr(kernel, "trace"):
        start = prepare(lambda: kernel.trace(*args, **kwargs), backend or "sim", arch)
    else:
        raise FeError(
            f"tune takes a jit kernel and its arguments, or a Run alone; got {kernel!r}. For a "
            "function that launches a kernel, tune `pypto.profile(function, ...)`."
        )
    tuner = _Tuner(start, space, budget_s)
    sweep = tuner.sweep
    try:
        with _interrupts_noted(tuner.interrupts.append):
            tuner.begin()
            results = tuner.remote_results(executor) if executor else tuner.local_results()
            with contextlib.closing(results), _older_objects_frozen():  # type: ignore[type-var]
                sweep.stopped = tuner.explore(results, on_progress)
    except KeyboardInterrupt:
        if not sweep.candidates:
            raise
        sweep.stopped = "interrupted"
    except Exception as error:
        if len(sweep) < 2:
            raise
        sweep.stopped = "failed"
        message = f"The sweep stopped early, and kept its results. {error!r}"
        warnings.warn(message, RuntimeWarning, stacklevel=2)

    tuner.conclude()
    return sweep
