"""Where the time of a run goes, as plain records."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pypto.compiler.ascend import AscendTarget, BufferUse
from pypto.ir.source import TileShape, TileSite
from pypto.timing import PIPES, BlockInfo, Timeline, Topology
from pypto.timing.arrays import Floats, Ints
from pypto.timing.simulator import Simulation
from pypto.timing.topology import BATCH_CAUSES
from pypto.timing.waits import GAP_CAUSES, Gaps, Waits

__all__ = ["GAP_CAUSES", "Advice", "BlockReport", "Explanation", "Finding", "Gaps", "explain"]

# Smaller shares of time, or of padding, are not worth a sentence.
_NOTABLE = 0.1


class Finding(NamedTuple):
    """One sentence, with the line and block that it is about (0 and -1 for none)."""

    text: str
    file: str = ""
    line: int = 0
    block: int = -1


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


def explain(timeline: Timeline, topology: Topology | None) -> Explanation:
    """Explains any timeline. What bounds each block is known only for a fresh estimate."""
    waits = Waits(timeline, topology)
    path, reasons = waits.critical_path()
    gaps = waits.gaps()
    idle = np.bincount(gaps.cause, gaps.end - gaps.start, len(GAP_CAUSES))
    blocks = _block_reports(timeline, topology, path)
    findings = [_overview(timeline, waits)]
    if len(path):
        findings.append(_path_finding(timeline, topology, path, reasons, blocks))
        findings += _idle_findings(timeline, topology, gaps)
    idle_us = dict(zip(GAP_CAUSES, map(float, idle), strict=True))
    return Explanation(tuple(findings), timeline.task[path], gaps, idle_us, blocks)


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _cores(kind: str) -> str:
    return "threads" if kind == "thread" else f"{kind} cores"


def _size(amount: float) -> str:
    for unit, size in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if amount >= size:
            return f"{amount / size:,.1f} {unit}"
    return f"{amount:.0f} bytes"


def _info(topology: Topology | None, block: int) -> BlockInfo:
    known = topology is not None and 0 <= block < len(topology.blocks)
    return topology.blocks[block] if topology and known else BlockInfo(f"block {block}", "other")


def _mention(info: BlockInfo) -> str:
    return f"{info.name} on line {info.line}" if info.line else info.name


def _about(text: str, topology: Topology | None, block: int) -> Finding:
    info = _info(topology, block)
    return Finding(text, info.file, info.line, block)


def _overview(timeline: Timeline, waits: Waits) -> Finding:
    if not len(waits.spans):
        return Finding("No task runs in this launch.")
    kinds = dict.fromkeys(timeline.lanes[lane].kind for lane in np.unique(waits.lane))
    busy = " and ".join(
        f"{_cores(kind)} are {timeline.utilisation(kind):.0%} busy" for kind in kinds
    )
    tasks = _count(int(timeline.count.sum()), "task")
    return Finding(f"{tasks} in {timeline.latency_us:,.1f} µs ({timeline.source}); the {busy}.")


def _path_finding(
    timeline: Timeline,
    topology: Topology | None,
    path: Ints,
    reasons: Ints,
    blocks: tuple[BlockReport, ...],
) -> Finding:
    latency = timeline.latency_us or 1.0
    between = max(0.0, latency - float((timeline.end - timeline.start)[path].sum()))
    text = f"The critical path has {_count(len(path), 'step')}"
    top = max(blocks, key=lambda report: report.critical_us, default=None)
    if top:
        name = _mention(_info(topology, top.block))
        text += f", and spends {top.critical_us / latency:.0%} of the time in {name}"
    text += f"; {between / latency:.0%} passes before and between tasks."
    if len(path) > 1 and topology is not None:
        waited = np.bincount(reasons[1:], minlength=3)
        what = ("the result of the one before", "a free core", "the end of a stitch batch")
        text += f" Its steps mostly wait for {what[waited.argmax()]}."
    return _about(text, topology, top.block) if top else Finding(text)


def _idle_findings(timeline: Timeline, topology: Topology | None, gaps: Gaps) -> list[Finding]:
    length = gaps.end - gaps.start
    found = []
    for kind in ("cube", "vector", "thread"):
        lanes = np.array([lane.kind == kind for lane in timeline.lanes])
        for number, cause in enumerate(GAP_CAUSES):
            rows = np.flatnonzero(lanes[gaps.lane] & (gaps.cause == number))
            share = length[rows].sum() / (lanes.sum() * timeline.latency_us or 1.0)
            if share < _NOTABLE:
                continue
            if cause == "too few tasks":
                block, why = _why_unemployed(timeline, topology, lanes, share)
            else:
                block, why = _why_waiting(cause, topology, gaps.task[rows], length[rows])
            text = f"The {_cores(kind)} idle for {share:.0%} of the time {why}."
            found.append((share, _about(text, topology, block)))
    return [finding for _, finding in sorted(found, key=lambda pair: -pair[0])]


def _why_unemployed(
    timeline: Timeline, topology: Topology | None, lanes: NDArray[np.bool_], share: float
) -> tuple[int, str]:
    """For lanes with no task left: the block to look at, and the end of a sentence."""
    own = lanes[timeline.lane]
    tasks, cores = int(timeline.count[own].sum()), int(lanes.sum())
    ends = np.where(timeline.block >= 0, timeline.end, -1.0)
    left_to_others = 1 - ends[own].max(initial=0.0) / timeline.latency_us
    if tasks >= cores and left_to_others > share / 2:
        block = int(timeline.block[ends.argmax()])
        name = _mention(_info(topology, block))
        return block, f"after their last task, while {name} finishes on other cores"
    block = int(timeline.block[own][ends[own].argmax()]) if own.any() else -1
    counts = f"{_count(tasks, 'task')} for {cores} of them"
    return block, f"with no task left for them: the launch has {counts}"


def _why_waiting(
    cause: str, topology: Topology | None, tasks: Ints, lengths: Floats
) -> tuple[int, str]:
    """The block that waits longest, and the end of a sentence."""
    if topology is None or not len(topology):
        return -1, "before a later task; without the task graph, the cause is unknown"
    block = int(np.bincount(topology.block[tasks], lengths).argmax())
    name = _mention(topology.blocks[block])
    if cause == "dispatch":
        return block, f"while ready tasks, most of {name}, wait to be handed out"
    if cause == "dependency":
        own = topology.block[tasks] == block
        before = topology.predecessors(int(tasks[own][lengths[own].argmax()]))
        source = topology.block[before[-1]] if len(before) else block
        needed = "its own earlier tasks" if source == block else _mention(topology.blocks[source])
        return block, f"on dependencies, most while {name} waits for {needed}"
    why = BATCH_CAUSES[np.bincount(topology.batch_cause[topology.batch[tasks]], lengths).argmax()]
    batches = f"at the barriers between {len(topology.batch_cause):,} stitch batches"
    return block, {
        "launch": "while the launch's first batch of tasks is stitched",
        "stitch_function_max_num": f"{batches}, which stitch_function_max_num keeps short",
        "submit_before_loop": f"{batches}, which submit_before_loop asks for before {name}",
        "scalar": f"{batches}, as control flow before {name} needs a number that a task computes",
    }[why]


def _block_reports(
    timeline: Timeline, topology: Topology | None, path: Ints
) -> tuple[BlockReport, ...]:
    # Spans of no block are counted in a slot of their own, and dropped.
    slot, length = timeline.block + 1, timeline.end - timeline.start
    busy = np.bincount(slot, length)[1:]
    tasks = np.bincount(slot, timeline.count)[1:]
    critical = np.bincount(slot[path], length[path], len(busy) + 1)[1:]
    reports = []
    for block in np.argsort(-busy, kind="stable").tolist():
        if not tasks[block]:
            continue
        info = _info(topology, block)
        text = (
            f"{_mention(info)}: {_count(int(tasks[block]), 'task')} of "
            f"{busy[block] / tasks[block]:,.2f} µs"
        )
        report = BlockReport(
            block,
            _about(f"{text}.", topology, block),
            int(tasks[block]),
            float(busy[block]),
            float(critical[block]),
        )
        if timeline.simulation:
            report = _with_workings(report, timeline.simulation)
            report = report._replace(finding=_about(text + _workings(report), topology, block))
        reports.append(report)
    return tuple(reports)


def _with_workings(report: BlockReport, simulation: Simulation) -> BlockReport:
    group, work = simulation.topology.instances[report.block], simulation.works[report.block]
    target, tasks = simulation.plan.target, group.tasks
    assert isinstance(target, AscendTarget)
    pipes = simulation.pipes[:, tasks].sum(axis=1)
    read, missed = simulation.bytes_read[tasks].sum(), simulation.bytes_missed[tasks].sum()
    computed = simulation.total(report.block, work.computed)
    return report._replace(
        bound=_bound(report, simulation, pipes),
        pipe_us=tuple(pipes.tolist()),
        bytes_read=round(read),
        bytes_written=round(simulation.bytes_written[tasks].sum()),
        l2_hit_rate=max(0.0, float(1 - missed / read)) if read else 0.0,
        padding=1 - simulation.total(report.block, work.useful) / computed if computed else 0.0,
        buffers=target.buffer_use(group.block),
    )


def _bound(report: BlockReport, simulation: Simulation, pipes: Floats) -> str:
    group, chip = simulation.topology.instances[report.block], simulation.chip
    alone = simulation.alone[group.tasks].sum()
    if report.busy_us > alone * (1 + _NOTABLE):
        return "memory bandwidth"
    # A scheduler thread must get round all its cores before the first is free again.
    cores = chip.cores(group.block.unit)
    dispatches = len(np.unique(simulation.dispatch[group.tasks]))
    round_trip = (chip.send_cycles + chip.poll_cycles) * cores / chip.schedulers / chip.clock_mhz
    if dispatches > cores and report.busy_us / dispatches < round_trip:
        return "dispatch"
    return "latency" if alone - pipes.sum() > pipes.max() else PIPES[pipes.argmax()]


def _workings(report: BlockReport) -> str:
    they, their, s = ("It", "its", "s") if report.tasks == 1 else ("They", "their", "")
    bound = {
        "memory bandwidth": "the memory bandwidth that all cores share",
        "dispatch": "dispatch, as they end faster than the schedulers hand them out",
        "latency": f"the fixed latency of {their} copies",
    }.get(report.bound, f"the {report.bound} pipe")
    text = (
        f", bound by {bound}. {they} read{s} {_size(report.bytes_read)} "
        f"({report.l2_hit_rate:.0%} from L2) and write{s} {_size(report.bytes_written)}, using "
    )
    text += ", ".join(f"{use.bytes / use.limit:.0%} of {use.name}" for use in report.buffers) + "."
    if any(use.bytes > use.limit and use.name in ("UB", "L1") for use in report.buffers):
        text += " Those bytes include what does not fit, and spills to memory."
    if report.padding >= _NOTABLE:
        text += f" Padding is {report.padding:.0%} of {their} arithmetic."
    return text
