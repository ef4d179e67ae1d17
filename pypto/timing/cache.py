"""Which bytes L2 serves, and which go to memory.

Arguments start in memory and end there. A second touch hits by how much other data was touched in
between, which follows from all the reuse times by Denning's working-set formula.
"""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pypto.chips import Chip
from pypto.ir import primitives as prim
from pypto.ir.program import Op, reads, writes
from pypto.ir.values import Buffer
from pypto.timing.accesses import gather_boxes, region_access
from pypto.timing.arrays import Floats, Ints, changes
from pypto.timing.cells import cut, in_order
from pypto.timing.instances import Instances
from pypto.timing.work import Work


class Copy(NamedTuple):
    op: Op
    instances: Instances
    bytes: Floats


class Traffic(NamedTuple):
    """Bytes between L2 and memory, per task."""

    missed: Floats
    written_back: Floats

    @property
    def total(self) -> float:
        return float(self.missed.sum() + self.written_back.sum())


class Touches(NamedTuple):
    """A row for each cell that a task copies."""

    task: Ints
    cell: Ints
    bytes: Floats
    writes: NDArray[np.bool_]
    is_argument: NDArray[np.bool_]

    def rows(self, chosen: NDArray[Any]) -> Touches:
        return Touches._make(column[chosen] for column in self)


class Cache:
    def __init__(
        self, instances: Mapping[int, Instances], works: Mapping[int, Work], tasks: int, chip: Chip
    ) -> None:
        self.tasks, self.kept = tasks, chip.l2_bytes * chip.l2_retention
        copies: dict[Buffer, list[Copy]] = defaultdict(list)
        for number, work in works.items():
            group = instances[number]
            for op, amount in work.copied.items():
                copies[(writes(op) or reads(op))[0].buffer].append(
                    Copy(op, group, group.flat(amount))
                )
        footprint = sum(_footprint(buffer, found) for buffer, found in copies.items())
        self.holds_everything = footprint <= self.kept
        """If so, the order of the tasks does not matter."""
        self._scattered = Traffic(np.zeros(tasks), np.zeros(tasks))
        self._cells = 0
        parts = [
            part
            for buffer, found in copies.items()
            if buffer.role == "argument" or not self.holds_everything
            if (part := self._touches(buffer, found))
        ]
        self._all = Touches._make(map(np.concatenate, zip(*parts, strict=True))) if parts else None

    def _touches(self, buffer: Buffer, copies: list[Copy]) -> Touches | None:
        boxed = [c for c in copies if isinstance(c.op.primitive, prim.Load | prim.Store)]
        self._scatter(buffer, [c for c in copies if not any(c is other for other in boxed)])
        if not boxed:
            return None
        boxes = gather_boxes([region_access(c.op, c.instances, c.instances.tasks) for c in boxed])
        if not len(boxes.who):
            return None
        box, cell, volume, exact = cut(boxes, np.ones(len(boxes.who), bool))
        if not exact:
            self._scatter(buffer, boxed)
            return None
        amount = np.concatenate([copy.bytes for copy in boxed])[boxes.position]
        share = amount[box] * volume / np.bincount(box, volume)[box]
        cell, self._cells = cell + self._cells, self._cells + int(cell.max()) + 1
        is_argument = np.full(len(box), buffer.role == "argument")
        touches = Touches(boxes.who[box], cell, share, boxes.writes[box], is_argument)
        # An operand that stays in L1 is not touched at all.
        return touches if share.all() else touches.rows(share > 0)

    def _scatter(self, buffer: Buffer, copies: list[Copy]) -> None:
        """Charges copies whose places are unknown as if they were spread evenly."""
        for is_read, charged in zip((True, False), self._scattered, strict=True):
            chosen = [copy for copy in copies if bool(copy.op.result) == is_read]
            if total := sum(copy.bytes.sum() for copy in chosen):
                size = _footprint(buffer, copies)
                once = min(1.0, size / total) if buffer.role == "argument" else 0.0
                share = once + (1 - once) * (1 - self._survival(size))
                for copy in chosen:
                    charged[copy.instances.tasks] += copy.bytes * share

    def _survival(self, distance: Floats | float) -> Floats:
        return self.kept / np.maximum(distance, self.kept)

    def traffic(self, order: Ints | None) -> Traffic:
        """For tasks that start in this order. Without one, nothing is evicted early."""
        if self._all is None or not len(self._all.task):
            return self._scattered
        rank = np.arange(self.tasks)
        if order is not None:
            rank[order] = np.arange(self.tasks)
        by_cell = in_order(self._all.cell, rank[self._all.task] * 2 + self._all.writes)
        task, cell, amount, is_write, is_argument = self._all.rows(by_cell)
        first, written = changes(cell), np.flatnonzero(is_write)
        final = np.roll(changes(cell[written]), -1)
        missing = (first & is_argument).astype(np.float64)
        evicted = (final & is_argument[written]).astype(np.float64)
        if order is not None:
            # The clock counts the bytes touched so far.
            clock = np.cumsum(np.bincount(rank[task], amount, self.tasks))
            now = clock[rank[task]]
            since = np.where(first, clock[-1], np.diff(now, prepend=0.0))
            curve = _working_sets(since, amount, self.kept)
            missing = np.where(first, missing, 1 - self._survival(np.interp(since, *curve)))
            # A write matters until the next one, or else until its cell is last read.
            last_touch = np.searchsorted(cell, cell[written], "right") - 1
            until = np.where(final, now[last_touch], np.roll(now[written], -1)) - now[written]
            evicted = np.maximum(evicted, 1 - self._survival(np.interp(until, *curve)))
        missed = np.bincount(task, amount * missing * ~is_write, self.tasks)
        written_back = np.bincount(task[written], amount[written] * evicted, self.tasks)
        return Traffic(self._scattered.missed + missed, self._scattered.written_back + written_back)


def _working_sets(since: Floats, amount: Floats, smallest: float) -> tuple[Floats, Floats]:
    """Some lengths of time, and the different bytes that are touched in each on average."""
    total = amount.sum()
    windows = np.geomspace(min(smallest, total) / 2, total, 33)
    bins = np.minimum(np.searchsorted(windows, since), len(windows) - 1)
    shorter = np.cumsum(np.bincount(bins, amount * since, len(windows)))
    longer = total - np.cumsum(np.bincount(bins, amount, len(windows)))
    return windows, (shorter + longer * windows) / total


def _footprint(buffer: Buffer, copies: list[Copy]) -> float:
    """At most this many different bytes are touched."""
    moved = sum(float(copy.bytes.sum()) for copy in copies)
    group = copies[0].instances
    size = float(group.per_instance(buffer.bytes).max())
    if buffer.role != "argument":
        size *= max(int(changes(c.instances.allocation(buffer)).sum()) for c in copies)
    return min(moved, size)
