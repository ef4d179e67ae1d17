"""The tasks of one launch and their dependencies, as NumPy columns."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from pypto.ir.scalars import Var
from pypto.timing.arrays import Ints, changes, distinct, offsets

if TYPE_CHECKING:
    from pypto.timing.instances import Instances

BATCH_CAUSES = ("launch", "stitch_function_max_num", "submit_before_loop", "scalar")


class BlockInfo(NamedTuple):
    """What a view needs to know of a block without a Plan."""

    name: str
    unit: str
    """`cube`, `vector`, or in loaded files `other`."""
    file: str = ""
    line: int = 0
    label: str = ""
    loops: tuple[str, ...] = ()
    """The indices of the enclosing loops, outermost first."""
    grid: tuple[int, ...] = ()
    """The number of tiles along each axis."""


@dataclass(frozen=True, eq=False, repr=False)
class Topology:
    """A task is one tile of one *instance*, that is one execution, of a block.

    Tasks are numbered in program order: instance by instance, tiles row-major. Any order that
    follows the edges, and runs the batches in turn, gives the program's result. In a built topology
    every edge goes to a higher number. Every field but `blocks` and `instances` is an int64 array.
    """

    blocks: tuple[BlockInfo, ...]
    block: Ints
    instance: Ints
    tile: Ints
    """The row-major position in the block's grid."""
    root: Ints
    """The loop iteration, or stretch between loops, counted over the whole launch."""
    batch: Ints
    """The stitch batch. Each waits for the whole of the one before."""
    loops: Ints
    """A row per *instance*: the values of the enclosing loops' indices, padded with 0."""
    batch_cause: Ints
    """Per *batch*, why it began: a position in `BATCH_CAUSES`."""
    edge_start: Ints
    edge_target: Ints
    """Task `t` comes before each of `edge_target[edge_start[t]:edge_start[t + 1]]`."""
    instances: Mapping[int, Instances] = field(default_factory=dict)
    """By block, the scalars that each instance saw. Empty when loaded from Huawei's files."""

    @staticmethod
    def from_edges(
        blocks: Sequence[BlockInfo],
        block: ArrayLike,
        sources: ArrayLike,
        targets: ArrayLike,
        root: ArrayLike = 0,
        batch: ArrayLike = 0,
    ) -> Topology:
        """A topology without a Plan. Neighbouring tasks of one block and root are an instance."""
        block = np.asarray(block, np.int64)
        root, batch = (np.zeros_like(block) + np.asarray(x, np.int64) for x in (root, batch))
        starts = changes(block, root, batch)
        instance = np.cumsum(starts) - 1
        tile = np.arange(len(block)) - np.flatnonzero(starts)[instance]
        loops = np.zeros((int(starts.sum()), 0), np.int64)
        causes = np.minimum(np.arange(batch.max(initial=-1) + 1), 1)
        edges = compress_edges(sources, targets, len(block))
        return Topology(tuple(blocks), block, instance, tile, root, batch, loops, causes, *edges)

    def __len__(self) -> int:
        return len(self.block)

    def __repr__(self) -> str:
        counts = (
            (len(self), "task", "tasks"),
            (len(self.edge_target), "dependency", "dependencies"),
            (len(self.batch_cause), "batch", "batches"),
        )
        return ", ".join(f"{n:,} {one if n == 1 else many}" for n, one, many in counts)

    @functools.cached_property
    def edge_source(self) -> Ints:
        """The earlier task of each entry of `edge_target`."""
        return np.repeat(np.arange(len(self)), np.diff(self.edge_start))

    @functools.cached_property
    def reversed_edges(self) -> tuple[Ints, Ints]:
        """Like `edge_start` and `edge_target`, for predecessors."""
        return compress_edges(self.edge_target, self.edge_source, len(self))

    @functools.cached_property
    def instance_start(self) -> Ints:
        """The first task of each instance."""
        return np.flatnonzero(changes(self.instance))

    def successors(self, task: int) -> Ints:
        return self.edge_target[self.edge_start[task] : self.edge_start[task + 1]]

    def predecessors(self, task: int) -> Ints:
        start, source = self.reversed_edges
        return source[start[task] : start[task + 1]]

    def loop_indices(self, task: int) -> tuple[int, ...]:
        depth = len(self.blocks[self.block[task]].loops)
        return tuple(self.loops[self.instance[task], :depth].tolist())

    def tile_indices(self, task: int) -> tuple[int, ...]:
        grid = self.blocks[self.block[task]].grid
        return tuple(map(int, np.unravel_index(self.tile[task], grid))) if grid else ()

    def numbers(self, task: int) -> dict[Var, int]:
        """Sizes, loop and tile indices and scalars read, for evaluating the task's regions."""
        return self.instances[int(self.block[task])].numbers(task)


def compress_edges(sources: ArrayLike, targets: ArrayLike, tasks: int) -> tuple[Ints, Ints]:
    """`edge_start` and `edge_target` for these pairs, sorted and without repeats."""
    shift = tasks.bit_length()
    keys = distinct(np.asarray(sources, np.int64) << shift | np.asarray(targets, np.int64))
    return offsets(np.bincount(keys >> shift, minlength=tasks)), keys & ((1 << shift) - 1)
