"""Spans of time on lanes: measured, estimated or loaded."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from pypto.chips import Chip
from pypto.timing.arrays import Floats, Ints, spread

if TYPE_CHECKING:
    from pypto.timing.simulator import Simulation

PIPES = ("copy in", "L1 to L0", "cube", "vector", "copy out")


class Lane(NamedTuple):
    name: str
    kind: Literal["scheduler", "cube", "vector", "thread"]


def core_lanes(chip: Chip) -> tuple[Lane, ...]:
    """Cube cores and then vector cores, numbered as in Huawei's swimlanes."""
    cubes, cores = chip.cube_cores, chip.cube_cores + chip.vector_cores
    return (
        *(Lane(f"AIC_{core + 1}", "cube") for core in range(cubes)),
        *(Lane(f"AIV_{core + 1}", "vector") for core in range(cubes, cores)),
    )


class PipeSpans(NamedTuple):
    """When each pipe of a core works on a task. `pipe` is a position in `PIPES`."""

    task: Ints
    pipe: Ints
    start: Floats
    end: Floats


@dataclass(frozen=True, eq=False, repr=False)
class Timeline:
    """A column per property of a span, in any order. Times are microseconds from the launch.

    A span covers `count` tasks from `task` on, and `block` is that of the first. One that covers
    no task, such as a scheduler's, has `count` 0 and -1 for `task` and `block`.
    """

    source: Literal["measured", "estimated", "loaded"]
    lanes: tuple[Lane, ...]
    lane: Ints
    start: Floats
    end: Floats
    block: Ints
    task: Ints
    count: Ints
    latency_us: float
    simulation: Simulation | None = None
    """The model's workings, on a fresh estimate. Not saved."""

    def __len__(self) -> int:
        return len(self.lane)

    def __repr__(self) -> str:
        return f"{self.latency_us:,.1f} µs ({self.source}), {len(self):,} spans"

    def busy_us(self) -> Floats:
        """The time that each lane spends in spans."""
        return np.bincount(self.lane, self.end - self.start, len(self.lanes)).astype(np.float64)

    def utilisation(self, kind: str) -> float:
        """The busy share of all lanes of one kind."""
        busy = self.busy_us()[[lane.kind == kind for lane in self.lanes]]
        return float(busy.mean() / self.latency_us) if len(busy) and self.latency_us else 0.0

    def span_of_task(self, tasks: int) -> Ints:
        """For each of a topology's tasks, the span that covers it, or -1."""
        span, position = spread(self.count)
        result = np.full(tasks, -1)
        result[self.task[span] + position] = span
        return result
