"""Where the time of a run goes, as plain records."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from pypto.ir.source import TileShape, TileSite
from pypto.timing.arrays import Floats, Ints

if TYPE_CHECKING:
    from pypto.compiler.ascend import BufferUse

GAP_CAUSES = ("dependency", "dispatch", "stitch barrier", "too few tasks")


class Finding(NamedTuple):
    """One sentence, with the line and block that it is about (0 and -1 for none)."""

    text: str
    file: str = ""
    line: int = 0
    block: int = -1


class Gaps(NamedTuple):
    """Every idle stretch of every core."""

    lane: Ints
    start: Floats
    end: Floats
    cause: Ints
    """A position in `GAP_CAUSES`."""
    task: Ints
    """The task that ends the gap, or -1."""


class BlockReport(NamedTuple):
    """One block over the whole launch. Only an estimate fills the fields that have defaults."""

    block: int
    finding: Finding
    tasks: int
    busy_us: float
    critical_us: float
    """Its time on the critical path."""
    bound: str = ""
    """A name from `PIPES`, or `memory bandwidth`, `latency` or `dispatch`."""
    pipe_us: tuple[float, ...] = ()
    """The busy time of each of `PIPES`."""
    bytes_read: int = 0
    bytes_written: int = 0
    l2_hit_rate: float = 0.0
    padding: float = 0.0
    """The share of the computed elements that only fill up the hardware's units."""
    buffers: tuple[BufferUse, ...] = ()


@dataclass(frozen=True, eq=False)
class Explanation:
    findings: tuple[Finding, ...]
    """The story in a few sentences, most important first."""
    critical_path: Ints
    """Tasks in order of time. Each waited for the one before: for its data, core or batch."""
    gaps: Gaps
    idle_us: Mapping[str, float]
    """Core time lost to each of `GAP_CAUSES`."""
    blocks: tuple[BlockReport, ...]
    """The blocks that ran, busiest first."""

    def __repr__(self) -> str:
        findings = (*self.findings, *(report.finding for report in self.blocks))
        return "\n".join(finding.text for finding in findings)


@dataclass(frozen=True, eq=False)
class Advice:
    """A change that was simulated and found to help."""

    finding: Finding
    code: str
    """What to write in the kernel."""
    latency_us: float
    """The estimate with this change alone."""
    gain: float
    """The share of the time that it saves."""
    tiles: Mapping[TileSite, TileShape]
    """For `retile`; empty where the change is an option."""
    options: Mapping[str, Mapping[str, Any]]
    """By family, such as `{"runtime": {"device_sched_mode": 1}}`."""

    def __repr__(self) -> str:
        return self.finding.text
