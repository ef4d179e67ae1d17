"""Groups a launch's tasks into kernel launches, and gives its temporaries room."""

import collections
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pypto.backends.npu.lowering import Kernel
from pypto.ir.errors import PyptoRtError
from pypto.ir.sizes import round_up
from pypto.ir.values import Buffer
from pypto.timing import Topology
from pypto.timing.arrays import Ints, changes, offsets, spread

WORKSPACE_BYTES = 256 * 2**20
"""Temporaries are not reused until there are this many, since reuse would order their tasks."""
_ALIGNMENT = 512


class Launch(NamedTuple):
    """Independent `tasks` of one block, from position `first` of the schedule's order."""

    block: int
    first: int
    tasks: int
    row: int
    """Where their rows start in the table."""
    recycles: bool
    """Whether this is the first launch to use the recycled part of the workspace again."""


@dataclass(frozen=True, eq=False)
class Schedule:
    launches: tuple[Launch, ...]
    order: Ints
    """The topology's tasks as they are launched. Those that would write nothing are left out."""
    table: Ints
    kept_bytes: int
    """The workspace has this much that is used once, and then the part that is recycled."""
    workspace_bytes: int


def make_schedule(topology: Topology, kernels: Sequence[Kernel]) -> Schedule:
    """Goes round the blocks, launching all the tasks of each that are ready."""
    _check_pitches(topology, kernels)
    workspace = _Workspace(topology, kernels)
    has_work = np.zeros(len(topology), bool)
    for number, instances in topology.instances.items():
        has_work[instances.tasks] = instances.per_task(kernels[number].code.work) > 0
    groups, recycles = [], []
    for low, high in itertools.pairwise(workspace.cuts):
        busy = (ready[has_work[ready]] for ready in ready_groups(topology, low, high))
        for position, group in enumerate(filter(len, busy)):
            groups.append(group)
            recycles.append(low > 0 and position == 0)
    order = np.concatenate([np.zeros(0, np.int64), *groups])
    block, counts = topology.block[order], np.array([len(group) for group in groups], np.int64)
    firsts = offsets(counts)[:-1]

    rows = offsets(np.array([len(kernel.code.columns) for kernel in kernels], np.int64)[block])
    row_of = np.zeros(len(topology), np.int64)
    row_of[order] = rows[:-1]
    table = np.zeros(rows[-1] + 1, np.int64)
    for number, instances in topology.instances.items():
        kernel, working = kernels[number], has_work[instances.tasks]
        for column, var in enumerate(kernel.code.columns):
            if buffer := kernel.code.places.get(var):
                found = np.repeat(workspace.place(instances.allocation(buffer)), kernel.block.tiles)
            else:
                found = instances.per_task(var)
            table[row_of[instances.tasks[working]] + column] = found[working]

    columns = (x.tolist() for x in (block[firsts], firsts, counts, rows[firsts]))
    launches = tuple(map(Launch, *columns, recycles, strict=True))
    return Schedule(launches, order, table, workspace.kept_bytes, workspace.bytes)


def ready_groups(topology: Topology, low: int, high: int) -> Iterator[Ints]:
    """Tasks `low` to `high`, once all before them are done, in groups of one block.

    Each round of the blocks finishes a level of the graph at least.
    """
    start, target = topology.edge_start, topology.edge_target
    inside = target[start[low] : start[high]]
    waiting = np.bincount(inside[inside < high] - low, minlength=high - low)
    ready: dict[int, list[Ints]] = collections.defaultdict(list)

    def release(tasks: Ints) -> None:
        blocks = topology.block[tasks]
        for block in np.unique(blocks).tolist():
            ready[block].append(tasks[blocks == block])

    release(np.flatnonzero(waiting == 0) + low)
    block = -1
    while ready:
        block = min((later for later in ready if later > block), default=min(ready))
        group = np.sort(np.concatenate(ready.pop(block)))
        yield group
        task, position = spread(start[group + 1] - start[group])
        later = target[start[group][task] + position]
        later, finished = np.unique(later[later < high], return_counts=True)
        waiting[later - low] -= finished
        release(later[waiting[later - low] == 0])


def _check_pitches(topology: Topology, kernels: Sequence[Kernel]) -> None:
    for number, instances in topology.instances.items():
        block = kernels[number].block
        for buffer, elements, most in kernels[number].code.pitches:
            if (longest := int(instances.per_instance(elements).max())) > most:
                raise PyptoRtError(
                    f"{block.name}: the rows of `{buffer.name}` are {longest:,} elements apart, "
                    f"and this chip copies rows at most {most:,} apart. Pass it transposed, or "
                    "in parts with shorter rows.",
                    block.source,
                )


class _Workspace:
    """Cuts the tasks into stretches whose temporaries fit the budget, and places each allocation.

    Every dependency leads to a later task, so stretches can run one after another.
    """

    def __init__(self, topology: Topology, kernels: Sequence[Kernel]) -> None:
        uses = [np.zeros((4, 0), np.int64)]
        for number, instances in topology.instances.items():
            kernel = kernels[number]
            buffers: set[Buffer] = set(kernel.code.places.values())
            last = instances.first_task + kernel.block.tiles - 1
            for buffer in buffers:
                size = instances.per_instance(buffer.bytes)
                uses.append(
                    np.stack((instances.allocation(buffer), instances.first_task, last, size))
                )
        table = np.concatenate(uses, axis=1)
        allocation, first, last, size = table[:, np.lexsort(table[1::-1])]
        starts = np.flatnonzero(changes(allocation))
        self.allocations = allocation[starts]
        first, last = first[starts], last[np.roll(starts, -1) - 1]
        size = round_up(size[starts], _ALIGNMENT)

        by_age = np.argsort(first, kind="stable")
        filled = offsets(size[by_age])[:-1] // WORKSPACE_BYTES
        cuts = np.unique(np.concatenate(([0, len(topology)], first[by_age][changes(filled)][1:])))
        self.cuts: list[int] = cuts.tolist()
        stretch = np.searchsorted(cuts, first, "right") - 1
        kept = last >= cuts[stretch + 1]

        before = offsets(np.where(kept, size, 0))
        self.kept_bytes = int(before[-1])
        recycled = offsets(np.where(kept, 0, size)[by_age])
        opening = recycled[np.searchsorted(stretch[by_age], stretch[by_age])]
        self.places = np.empty_like(size)
        self.places[by_age] = self.kept_bytes + recycled[:-1] - opening
        self.places[kept] = before[:-1][kept]
        self.bytes = int((self.places + size).max(initial=0))

    def place(self, allocations: Ints) -> Ints:
        return self.places[np.searchsorted(self.allocations, allocations)]
