"""What a saved Run holds."""

import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from pypto import timing
from pypto.compiler.ascend import AscendTarget
from pypto.compiler.diagnostics import Diagnostics
from pypto.compiler.host import HostTarget
from pypto.compiler.plan import Plan
from pypto.runs.files import layout
from pypto.runs.files.archive import Archive
from pypto.runs.inputs import Inputs
from pypto.runs.run import Run, check_backend
from pypto.timing import FrozenArguments, Timeline, Topology

RUN = Archive("run", "run.json", "arrays.npz", layout.FILES)


def describe_inputs(inputs: Inputs) -> dict[str, Any]:
    """Memory is its bytes, or their number where they were not kept."""
    memory = [t.nbytes if t.is_meta else t.numpy() for t in inputs.arguments.memory]
    return {"memory": memory, "sizes": inputs.arguments.sizes, "meta": inputs.meta}


def restore_inputs(saved: Mapping[str, Any]) -> Inputs:
    memory = tuple(
        torch.empty(item, dtype=torch.uint8, device="meta")
        if isinstance(item, int)
        else torch.from_numpy(item)
        for item in saved["memory"]
    )
    return Inputs(FrozenArguments(memory, saved["sizes"]), saved["meta"])


def describe_run(run: Run) -> dict[str, Any]:
    return {
        "name": run.name,
        "backend": run.backend,
        "chip": run.chip,
        "program": run.program,
        "inputs": run.inputs and describe_inputs(run.inputs),
        "constants": run.constants,
        "tiles": run.tiles,
        "overrides": run.overrides,
        "stages": run.plan and run.plan.stages,
        "diagnostics": run.diagnostics,
        "topology": run.topology,
        "timeline": run.timeline,
        # Saving a simulation must not start a native compiler.
        "code": run.code if vars(run).keys() & {"code", "executable"} else {},
    }


class _Later(Mapping[int, Any]):
    """A mapping that is computed when first read."""

    def __init__(self, compute: Callable[[], Mapping[int, Any]]) -> None:
        self._compute = compute

    def __getitem__(self, key: int) -> Any:
        return self._compute()[key]

    def __iter__(self) -> Iterator[int]:
        return iter(self._compute())

    def __len__(self) -> int:
        return len(self._compute())


class _SavedEstimate(Timeline):
    """Recovers the model's workings on demand, as long as today's model gives the same spans."""

    _estimate: Callable[[], Timeline]

    def __init__(self, saved: Timeline, estimate: Callable[[], Timeline]) -> None:
        vars(self).update(vars(saved), _estimate=estimate)
        del vars(self)["simulation"]

    @functools.cached_property
    def simulation(self) -> Any:
        fresh = self._estimate()
        columns = ("lane", "task", "start", "end")
        same = all(np.array_equal(getattr(fresh, c), getattr(self, c)) for c in columns)
        return fresh.simulation if same else None


def _check_columns(topology: Topology, timeline: Timeline) -> None:
    def within(column: np.ndarray, rows: int, low: int, high: float) -> bool:
        return column.shape == (rows,) and bool(((column >= low) & (column < high)).all())

    tasks, spans, blocks = len(topology), len(timeline), len(topology.blocks)
    if not (
        within(topology.block, tasks, 0, blocks)
        and within(topology.instance, tasks, 0, len(topology.loops))
        and within(topology.batch, tasks, 0, len(topology.batch_cause))
        and within(topology.edge_start, tasks + 1, 0, len(topology.edge_target) + 1)
        and within(topology.edge_target, topology.edge_start[-1], 0, tasks)
        and within(timeline.lane, spans, 0, len(timeline.lanes))
        and within(timeline.block, spans, -1, blocks)
        and within(timeline.count, spans, 0, tasks + 1)
        and within(timeline.task + timeline.count, spans, -1, tasks + 1)
        and within(timeline.end - timeline.start, spans, 0, np.inf)
    ):
        raise ValueError("its tasks and spans do not agree")


def restore_run(saved: Mapping[str, Any]) -> Run:
    inputs = saved["inputs"] and restore_inputs(saved["inputs"])
    run = Run(
        saved["name"],
        check_backend(saved["backend"]),
        saved["chip"],
        saved["program"],
        inputs,
        saved["constants"],
        saved["tiles"],
        saved["overrides"],
    )
    topology, timeline = saved["topology"], saved["timeline"]
    _check_columns(topology, timeline)
    diagnostics = Diagnostics(saved["diagnostics"])
    if saved["stages"]:
        target = HostTarget() if run.backend == "cpu" else AscendTarget(saved["chip"])
        plan = Plan(target, saved["stages"])
        vars(plan)["diagnostics"] = diagnostics
        run.knowing(plan=plan)
        rebuilt = functools.cache(lambda: timing.build_topology(plan, inputs.arguments))
        topology = replace(topology, instances=_Later(lambda: rebuilt().instances))
        if timeline.source == "estimated":
            timeline = _SavedEstimate(timeline, lambda: timing.estimate(plan, rebuilt()))
    return run.knowing(
        topology=topology, timeline=timeline, diagnostics=diagnostics, code=saved["code"]
    )
