"""What each span of a timeline waited for: the critical path, and why cores stood idle."""

from typing import NamedTuple

import numpy as np

from pypto.timing.arrays import Floats, Ints, changes
from pypto.timing.timeline import Timeline
from pypto.timing.topology import Topology

GAP_CAUSES = ("dependency", "dispatch", "stitch barrier", "too few tasks")
_DEPENDENCY, _DISPATCH, _BARRIER, _TOO_FEW = range(len(GAP_CAUSES))


class Gaps(NamedTuple):
    """Every idle stretch, on each kind of core that has work. One with two causes is two rows."""

    lane: Ints
    start: Floats
    end: Floats
    cause: Ints
    """A position in `GAP_CAUSES`."""
    task: Ints
    """The task that the core runs next, or -1."""


class Waits:
    """The working spans in order of their ends, each with the latest that it waited for.

    Each of `data`, `core` and `batch` is a position in that order, or -1. Without a topology, any
    wait before a span counts as a dependency.
    """

    def __init__(self, timeline: Timeline, topology: Topology | None) -> None:
        self.timeline = timeline
        is_core = np.array([lane.kind != "scheduler" for lane in timeline.lanes], bool)
        working = np.flatnonzero(is_core[timeline.lane])
        self.spans = working[np.lexsort((timeline.start[working], timeline.end[working]))]
        self.start, self.end = timeline.start[self.spans], timeline.end[self.spans]
        self.lane, self.task = timeline.lane[self.spans], timeline.task[self.spans]
        count = len(self.spans)
        self.data, self.core, self.batch = np.full((3, count), -1)
        by_lane = np.argsort(self.lane, kind="stable")
        self.core[by_lane] = np.where(changes(self.lane[by_lane]), -1, np.roll(by_lane, 1))
        self.opened, self.ready = np.zeros(count), self.start
        if topology is not None and len(topology) and count:
            self._follow(topology)

    def _follow(self, topology: Topology) -> None:
        timeline, count = self.timeline, len(self.spans)
        position = np.full(len(timeline) + 1, -1)
        position[self.spans] = np.arange(count)
        of_task = position[timeline.span_of_task(len(topology))]
        source, target = of_task[topology.edge_source], of_task[topology.edge_target]
        real = (source >= 0) & (source < target)
        np.maximum.at(self.data, target[real], source[real])
        # Threads on a host know nothing of batches.
        if any(lane.kind in ("cube", "vector") for lane in timeline.lanes):
            batch = topology.batch[self.task]
            last = np.full(batch.max() + 2, -1)
            np.maximum.at(last, batch + 1, np.arange(count))
            before = np.maximum.accumulate(last)[batch]
            self.batch = np.where(before < np.arange(count), before, -1)
            self.opened = self._end_of(self.batch)
            stitched = np.sort(timeline.end[timeline.count == 0])
            if timeline.source == "estimated" and len(stitched) > batch.max():
                self.opened = np.maximum(self.opened, stitched[batch])
        self.ready = np.maximum(self.opened, self._end_of(self.data))

    def _end_of(self, position: Ints) -> Floats:
        return np.where(position >= 0, self.end[position], 0.0)

    def critical_path(self) -> tuple[Ints, Ints]:
        """The spans that set the latency, and whether each waited for data, core or batch."""
        options = np.array([self.data, self.core, self.batch])
        blocker = options.max(axis=0).tolist()
        path, at = [], len(self.spans) - 1
        while at >= 0:
            path.append(at)
            at = blocker[at]
        path.reverse()
        return self.spans[path], options[:, path].argmax(axis=0)

    def gaps(self) -> Gaps:
        lanes, latency = self.timeline.lanes, self.timeline.latency_us
        free = np.minimum(self._end_of(self.core), self.start)
        opened = np.clip(self.opened, free, self.start)
        ready = np.clip(self.ready, opened, self.start)
        kinds = {lanes[lane].kind for lane in np.unique(self.lane)}
        used = np.flatnonzero([lane.kind in kinds for lane in lanes])
        done = np.zeros(len(lanes))
        np.maximum.at(done, self.lane, self.end)
        parts = (
            (self.lane, free, opened, _BARRIER, self.task),
            (self.lane, opened, ready, _DEPENDENCY, self.task),
            (self.lane, ready, self.start, _DISPATCH, self.task),
            (used, done[used], latency, _TOO_FEW, -1),
        )
        rows = (np.broadcast_arrays(*part) for part in parts)
        gaps = Gaps._make(map(np.concatenate, zip(*rows, strict=True)))
        return Gaps._make(column[gaps.end > gaps.start] for column in gaps)
