"""The times that a launch recorded."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pypto.timing import Lane, Timeline, Topology


@dataclass(frozen=True, eq=False)
class Measurement:
    spans: Sequence[NDArray[np.int64]]
    """For each thread, rows of epoch, item, number of tasks, start and end in nanoseconds."""
    start: int
    end: int

    @property
    def latency_us(self) -> float:
        return (self.end - self.start) / 1000

    def timeline(self, topology: Topology) -> Timeline:
        lane = np.repeat(np.arange(len(self.spans)), [len(rows) for rows in self.spans])
        epoch, item, count, start, end = np.concatenate(self.spans).T
        # Parallel regions, and the items in one, are numbered in program order, as tasks are.
        order = np.lexsort((item, epoch))
        task = np.empty_like(count)
        task[order] = np.cumsum(count[order]) - count[order]
        return Timeline(
            source="measured",
            lanes=tuple(Lane(f"thread {n}", "thread") for n in range(len(self.spans))),
            lane=lane,
            start=(start - self.start) / 1000,
            end=(end - self.start) / 1000,
            block=topology.block[task],
            task=task,
            count=count,
            latency_us=self.latency_us,
        )
