"""Estimates a launch's timeline on an Ascend chip."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pypto.chips import Chip
from pypto.compiler.ascend import AscendTarget
from pypto.compiler.plan import Plan
from pypto.timing.arrays import Floats, Ints, changes
from pypto.timing.cache import Cache, Traffic
from pypto.timing.merging import find_merging
from pypto.timing.scheduler import Batches, Dispatches, Schedule, schedule
from pypto.timing.timeline import PIPES, Lane, PipeSpans, Timeline, core_lanes
from pypto.timing.topology import BATCH_CAUSES, Topology, compress_edges
from pypto.timing.work import COPY_IN, COPY_OUT, CUBE, TO_L0, VECTOR, Work, cube_work, vector_work

_NEGLIGIBLE = 0.005


@dataclass(frozen=True, eq=False)
class Simulation:
    """What the model found for each task. Times are in microseconds."""

    plan: Plan
    topology: Topology
    chip: Chip
    works: Mapping[int, Work]
    dispatch: Ints
    """Equal for tasks that were merged."""
    pipes: Floats
    """A row for each of `PIPES`."""
    alone: Floats
    """The duration with no other core using memory."""
    bytes_read: Floats
    bytes_written: Floats
    bytes_missed: Floats
    """Read from memory, not from L2."""

    @property
    def bytes_moved(self) -> int:
        """All that tasks read from and write to global memory, through L2 or not."""
        return round(self.bytes_read.sum() + self.bytes_written.sum())

    @property
    def flops(self) -> float:
        """Useful operations; a multiply-add is two."""
        return sum(self.total(block, work.flops) for block, work in self.works.items())

    @property
    def compute_us(self) -> float:
        """The time of those operations with every cube, or every vector core, at its peak."""
        cycles = {"cube": 0.0, "vector": 0.0}
        for block, work in self.works.items():
            cycles[self.plan.blocks[block].unit] += self.total(block, work.peak_cycles)
        return max(n / self.chip.cores(unit) for unit, n in cycles.items()) / self.chip.clock_mhz

    def total(self, block: int, amount: Any) -> float:
        """One of the amounts of a block's `Work`, summed over its tasks."""
        return float(np.mean(amount)) * len(self.topology.instances[block].tasks)


def estimate(
    plan: Plan, topology: Topology, options: Mapping[str, Mapping[str, Any]] | None = None
) -> Timeline:
    """`options` override `device_sched_mode` or the merging options, by family."""
    assert isinstance(plan.target, AscendTarget), "only an Ascend plan can be estimated"
    chip, options = plan.target.chip, options or {}
    runtime = {**plan.program.options.get("runtime", {}), **options.get("runtime", {})}
    mode = runtime.get("device_sched_mode", 0)
    model = _Model(plan, topology, chip, options.get("pass", {}))
    cache = Cache(topology.instances, model.works, len(topology), chip)
    # Hits depend on the order of the tasks, which depends little on the hits. So a first schedule
    # gives the order, unless that is known to be the program's, and a second the times.
    needs_order = not cache.holds_everything
    if needs_order and model.runs_in_program_order:
        traffic, needs_order = cache.traffic(np.argsort(model.dispatch, kind="stable")), False
    else:
        traffic = cache.traffic(None)
    result = schedule(model.dispatches(traffic), model.batches, chip, mode)
    if needs_order:
        ordered = cache.traffic(np.argsort(result.start[model.dispatch], kind="stable"))
        if ordered.total > traffic.total * (1 + _NEGLIGIBLE):
            traffic = ordered
            result = schedule(model.dispatches(traffic), model.batches, chip, mode)
    return model.timeline(result, traffic)


class _Model:
    """A launch's tasks, costed and grouped into dispatches."""

    def __init__(
        self, plan: Plan, topology: Topology, chip: Chip, pass_options: Mapping[str, Any]
    ) -> None:
        self.plan, self.topology, self.chip = plan, topology, chip
        self.works: dict[int, Work] = {}
        tasks = len(topology)
        source, target = topology.edge_source, topology.edge_target
        chained = set(
            topology.block[source[topology.instance[source] == topology.instance[target]]]
        )
        leader = np.arange(tasks)
        self.pipes = np.zeros((len(PIPES), tasks))
        self.steps, self.read, self.written = np.zeros((3, tasks))
        ordinals: Counter[str] = Counter()
        for block in plan.blocks:
            ordinal = ordinals[block.unit]
            ordinals[block.unit] += 1
            if (group := topology.instances.get(block.id)) is None:
                continue
            merging = find_merging(block, ordinal, pass_options, block.id not in chained)
            if merging:
                leader[group.tasks] = (group.first_task[:, None] + merging.leader).ravel()
            on_cube = block.unit == "cube"
            work = cube_work(group, chip, merging) if on_cube else vector_work(group, chip)
            self.works[block.id] = work
            read = sum((n for op, n in work.copied.items() if op.result), work.extra_read)
            written = sum((n for op, n in work.copied.items() if not op.result), work.extra_written)
            columns = (*self.pipes, self.steps, self.read, self.written)
            for column, values in zip(
                columns, (*work.pipes, work.steps, read, written), strict=True
            ):
                column[group.tasks] = group.flat(values) if np.ndim(values) else values

        leads = leader == np.arange(tasks)
        self.merged = not leads.all()
        self.dispatch = (np.cumsum(leads) - 1)[leader]
        self.block, self.batch = topology.block[leads], topology.batch[leads]
        source, target = self.dispatch[source], self.dispatch[target]
        kept = (self.batch[source] == self.batch[target]) & (source != target)
        self.edges = (topology.edge_start, topology.edge_target)
        if self.merged or not kept.all():
            self.edges = compress_edges(source[kept], target[kept], len(self.block))
        units = {plan.blocks[block].unit for block in self.works}
        self.runs_in_program_order = len(units) == 1 and not kept.any()
        roots = np.bincount(topology.batch[changes(topology.root)])
        self.batches = Batches(
            chip.batch_cycles + roots * float(chip.stitch_cycles),
            topology.batch_cause == BATCH_CAUSES.index("scalar"),
        )

    def _total(self, per_task: Floats) -> Floats:
        return np.bincount(self.dispatch, per_task).astype(np.float64) if self.merged else per_task

    def _of_block(self, name: str) -> Floats:
        table = np.zeros(len(self.plan.blocks))
        table[list(self.works)] = [getattr(work, name) for work in self.works.values()]
        return table[self.block]

    def _pipes(self, traffic: Traffic) -> Floats:
        slower = max(0.0, 1 / self.chip.memory_read_rate - 1 / self.chip.l2_read_rate)
        pipes = self.pipes.copy()
        pipes[COPY_IN] += traffic.missed * slower
        return pipes

    def alone(self, traffic: Traffic) -> Floats:
        """Steps flow through the pipes: the first takes them all in turn, the rest the slowest."""
        pipes = [self._total(pipe) for pipe in self._pipes(traffic)]
        steps, loads = self._total(self.steps), self._of_block("loads")
        latency = self.chip.read_latency_cycles * (loads > 0)
        hidden = self._of_block("overlaps_l0") * np.minimum(pipes[TO_L0], pipes[CUBE])
        compute = pipes[TO_L0] + pipes[CUBE] + pipes[VECTOR] - hidden
        overlapped = self._of_block("overlaps_output") * pipes[COPY_OUT]
        # A buffer is taken from the request for its data until the last instruction that reads it.
        buffered = (steps * latency + pipes[COPY_IN] + compute) / self._of_block("depth")
        steady = np.maximum.reduce([pipes[COPY_IN], compute, overlapped, buffered])
        first = latency * loads + (pipes[COPY_IN] + compute + overlapped) / steps
        last = pipes[COPY_OUT] - overlapped + self._of_block("write_latency")
        return first + steady * (1 - 1 / steps) + last

    def dispatches(self, traffic: Traffic) -> Dispatches:
        chip = self.chip
        to_memory = traffic.missed + traffic.written_back
        in_l2 = np.maximum(self.read + self.written - to_memory, 0)
        shared = (to_memory / chip.memory_gbps + in_l2 / chip.l2_gbps) * (chip.clock_mhz / 1000)
        on_cube = np.array([block.unit == "cube" for block in self.plan.blocks], np.int64)
        alone = self.alone(traffic)
        return Dispatches(on_cube[self.block], alone, self._total(shared), self.batch, *self.edges)

    def timeline(self, result: Schedule, traffic: Traffic) -> Timeline:
        chip, tasks = self.chip, len(self.topology)
        start, end, alone = result.start, result.end, self.alone(traffic)
        if self.merged:
            # Merged tasks run back to back, and share their dispatch's time equally.
            order = np.argsort(self.dispatch, kind="stable")
            position, ordered = np.empty(tasks), self.dispatch[order]
            position[order] = np.arange(tasks) - np.searchsorted(ordered, ordered)
            size = np.bincount(self.dispatch)[self.dispatch]
            begin, finish = start[self.dispatch], end[self.dispatch]
            start = begin + (finish - begin) * (position / size)
            end = np.minimum(begin + (finish - begin) * ((position + 1) / size), finish)
            alone = alone[self.dispatch] / size
        clock, stitches = chip.clock_mhz, len(result.stitched)
        simulation = Simulation(
            self.plan,
            self.topology,
            chip,
            self.works,
            self.dispatch,
            self._pipes(traffic) / clock,
            alone / clock,
            self.read,
            self.written,
            traffic.missed,
        )

        def column(per_task: ArrayLike, per_stitch: ArrayLike) -> Any:
            return np.concatenate((per_task, np.broadcast_to(per_stitch, stitches)))

        return Timeline(
            "estimated",
            (Lane("Scheduler", "scheduler"), *core_lanes(chip)),
            lane=column(result.core[self.dispatch] + 1, 0),
            start=column(start, result.stitched - self.batches.build) / clock,
            end=column(end, result.stitched) / clock,
            block=column(self.topology.block, -1),
            task=column(np.arange(tasks), -1),
            count=column(np.ones(tasks, np.int64), 0),
            latency_us=float(end.max(initial=0.0)) / clock,
            simulation=simulation,
        )


def pipe_spans(timeline: Timeline, tasks: ArrayLike) -> PipeSpans:
    """When each pipe works on these tasks of a fresh estimate, with its steps drawn as one span.

    Copying in starts the task and copying out ends it. Time lost to other cores' traffic is
    counted as copying in.
    """
    simulation = timeline.simulation
    if simulation is None:
        raise ValueError("Pipe times exist only for an estimate made in this process.")
    tasks = np.atleast_1d(np.asarray(tasks, np.int64))
    start, end = timeline.start[tasks], timeline.end[tasks]
    length = simulation.pipes[:, tasks]
    length[COPY_IN] += np.maximum(end - start - simulation.alone[tasks], 0) * (length[COPY_IN] > 0)
    length = np.minimum(length, end - start)
    slack = end - start - length
    before = np.maximum(slack - length[COPY_OUT], slack / 2)
    before[COPY_IN], before[COPY_OUT] = 0, slack[COPY_OUT]
    column, pipe = np.nonzero(length.T > 0)
    begin = (start + before)[pipe, column]
    finish = np.minimum(begin + length[pipe, column], end[column])
    return PipeSpans(tasks[column], pipe, begin, finish)
