"""Timelines, sorted by lane and time so that the swimlane can search them."""

from collections.abc import Sequence

import numpy as np

from pypto import timing
from pypto.runs.run import Run
from pypto.timing.arrays import Floats, Ints, offsets
from pypto_lab.views import Json
from pypto_lab.views.blocks import captions


def _by_lane(lanes: int, lane: Ints, start: Floats, **columns: np.ndarray) -> Json:
    order = np.lexsort((start, lane))
    ordered = {name: column[order] for name, column in {"start": start, **columns}.items()}
    return {"firstSpan": offsets(np.bincount(lane, minlength=lanes)), **ordered}


def timeline(run: Run) -> Json:
    spans, gaps = run.timeline, run.explanation.gaps
    lanes = len(spans.lanes)
    # Without a topology there is nothing for a span to lead to.
    task = np.full(len(spans), -1) if run.topology is None else spans.task
    columns = {"end": spans.end, "block": spans.block, "task": task, "count": spans.count}
    return {
        "source": spans.source,
        "latency": spans.latency_us,
        "lanes": [lane._asdict() for lane in spans.lanes],
        **_by_lane(lanes, spans.lane, spans.start, **columns),
        "gaps": _by_lane(lanes, gaps.lane, gaps.start, end=gaps.end, cause=gaps.cause),
    }


def pipes(run: Run, lane: int) -> list[Json]:
    """One core's work, as a timeline of one lane for each pipe that it uses."""
    assert run.topology is not None
    spans = run.timeline
    found = timing.pipe_spans(spans, spans.task[(spans.lane == lane) & (spans.count > 0)])
    described = []
    for index in np.unique(found.pipe):
        own = found.pipe == index
        task, start = found.task[own], found.start[own]
        columns = {"end": found.end[own], "task": task, "block": run.topology.block[task]}
        described.append({"name": timing.PIPES[index], **_by_lane(1, task * 0, start, **columns)})
    return described


def part(run: Run, current: Run | None, **placement: object) -> Json:
    """A timeline among others. The browser already has that of the `current` run."""
    if run is current:
        return {"current": True, "offset": 0, **placement}
    return {"timeline": timeline(run), "blocks": captions(run), "offset": 0, **placement}


def sequence(launches: Sequence[tuple[int, Run]], current: Run) -> Json:
    """Numbered launches, end to end."""
    parts, offset = [], 0.0
    for number, run in launches:
        parts.append(
            part(run, current, offset=offset, label=f"#{number} {run.name}", launch=number)
        )
        offset += run.timeline.latency_us
    return {"parts": parts}
