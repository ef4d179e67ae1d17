"""Times and checks one candidate, in this process or in an executor's."""

import hashlib
import json
import statistics
import time
import uuid
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch

from pypto.frontend.launch import build
from pypto.ir.errors import PyptoError
from pypto.ir.program import Arguments, all_ops
from pypto.runs.checking import TOLERANCES, compare_values
from pypto.runs.files import codec
from pypto.runs.files.native import describe_inputs, restore_inputs
from pypto.runs.inputs import parameter_tensors
from pypto.runs.run import Run

# NaN in every float type, so that an element that one candidate skips cannot look right.
_POISON = 0xFF
_LEAST_REPEATS, _MOST_REPEATS, _MEASURE_S = 3, 50, 0.02


class Outcome(NamedTuple):
    latency_us: float | None = None
    rejected: str | None = None
    """Why the candidate cannot win."""
    tasks: int = 0
    bytes_moved: int = 0
    flops: float = 0.0
    compute_us: float = 0.0
    code: str = ""
    """On cpu, which picks its own tiles: a digest that is equal where the native code is."""


Measured = dict[str, Outcome]
"""Equal code is timed once, so that noise cannot pass for a gain."""


def _arguments(run: Run) -> Arguments:
    """Fresh inputs and poisoned outputs. Inputs that were not kept are 0, to be timed only."""
    assert run.inputs is not None
    return run.inputs.fresh(0 if run.why_no_values else _POISON)


def measure(runs: Sequence[Run], seconds: float = _MEASURE_S) -> list[float]:
    """Median launch times in microseconds. The runs take turns, so they meet the same noise."""
    original, arguments = _arguments(runs[0]), _arguments(runs[0])
    times: list[list[float]] = [[] for _ in runs]
    for run in runs:
        run.executable.launch(arguments)
        for tensor, clean in zip(arguments.memory, original.memory, strict=True):
            tensor.copy_(clean)
    deadline = time.perf_counter() + seconds
    for repeat in range(_MOST_REPEATS):
        if repeat >= _LEAST_REPEATS and time.perf_counter() > deadline:
            break
        for run, own in zip(runs, times, strict=True):
            assert run.program is not None
            start = time.perf_counter()
            run.executable.launch(arguments)
            own.append(time.perf_counter() - start)
            for at, buffer in enumerate(run.program.buffers):
                if buffer in run.program.written:
                    arguments.memory[at].copy_(original.memory[at])
    return [statistics.median(own) * 1e6 for own in times]


def assess(run: Run, measured: Measured) -> Outcome:
    try:
        if run.backend == "cpu":
            code = hashlib.sha256(str(run.plan).encode()).hexdigest()[:16]
            if code not in measured:
                measured[code] = Outcome(measure([run])[0], code=code)
            return measured[code]
        if run.backend == "npu":
            repeats = (replace(run).knowing(executable=run.executable) for _ in range(5))
            return Outcome(statistics.median(again.timeline.latency_us for again in repeats))
        if errors := run.diagnostics.errors:
            return Outcome(rejected=f"line {errors[0].source.line}: {errors[0].message}")
        model = run.timeline.simulation
        assert model is not None and run.topology is not None
        work = len(run.topology), model.bytes_moved, model.flops, model.compute_us
        return Outcome(run.timeline.latency_us, None, *work)
    except PyptoError as error:
        return Outcome(rejected=error.message)


class Checker:
    """Compares what a candidate computes with what the kernel computed as it was written."""

    def __init__(self, start: Run) -> None:
        assert start.program is not None
        self._expected = self._results(start)
        # A knob may move where a narrow intermediate is rounded.
        types = {op.value.dtype.torch for op in all_ops(start.program.body)}
        self._tolerance = max((TOLERANCES.get(dtype, 0.0) for dtype in types), default=0.0)

    @staticmethod
    def _results(run: Run) -> dict[str, torch.Tensor]:
        assert run.program is not None
        arguments = _arguments(run)
        run.executable.launch(arguments)
        return parameter_tensors(run.program, arguments)

    def fault(self, run: Run) -> str | None:
        try:
            mismatches = compare_values(self._expected, self._results(run), self._tolerance)
        except PyptoError as error:
            return error.message
        return f"wrong values: {mismatches[0]}" if mismatches else None


class Job(NamedTuple):
    """A traced kernel as plain data, so that any executor can carry one defined in a cell."""

    id: str
    graph: str
    arrays: codec.Arrays

    @staticmethod
    def of(run: Run) -> Job:
        assert run.program is not None and run.inputs is not None
        inputs = run.inputs.steering(run.program) if run.backend == "sim" else run.inputs
        graph, arrays = codec.encode((run.backend, run.chip, run.program, describe_inputs(inputs)))
        return Job(uuid.uuid4().hex, json.dumps(graph), arrays)


# A worker keeps its last program, which saves decoding it for each batch.
_last_job: tuple[str, Run, Measured] | None = None


def assess_remotely(job: Job, tilings: Sequence[dict[int, Any]]) -> list[Outcome]:
    global _last_job
    known = _last_job
    if known is None or known[0] != job.id:
        # What an executor delivers may be read-only.
        arrays = {name: array.copy() for name, array in job.arrays.items()}
        backend, chip, program, inputs = codec.decode(json.loads(job.graph), arrays)
        run = Run(program.name, backend, chip, program, restore_inputs(inputs), build=build)
        known = _last_job = job.id, run, {}
    return [assess(known[1].retile(tiles), known[2]) for tiles in tilings]
