"""Cuts a buffer into cells, so that overlaps are found by sorting and never pair by pair."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pypto.timing.accesses import Boxes
from pypto.timing.arrays import Floats, Ints, changes, distinct, spread

_FREE_PIECES, _PIECES_PER_BOX = 1_000_000, 16


class Pieces(NamedTuple):
    """A row for each cell of each box."""

    box: Ints
    cell: Ints
    volume: Floats
    """Meaningful only for the boxes that cut, and only if `exact`."""
    exact: bool
    """False if cells were joined to keep the number of pieces linear in that of boxes."""


def cut(boxes: Boxes, cutting: NDArray[np.bool_]) -> Pieces:
    """Cuts along the faces of the `cutting` boxes. Two boxes that overlap share a cell.

    Each axis is cut within the slabs of the axes before it, so a ragged edge in one place does not
    divide the whole buffer.
    """
    box, cell = np.arange(len(boxes.who)), boxes.allocation
    volume, exact = np.ones(len(box)), True
    budget = _FREE_PIECES + _PIECES_PER_BOX * len(box)
    for low, high in zip(boxes.low, boxes.high, strict=True):
        span = int(high.max()) + 1
        if low.min() == low.max() and high.min() == span - 1:
            continue
        base = cell * span
        start, stop = base + low[box], base + high[box]
        chosen = cutting[box]
        cuts = distinct(np.concatenate((start[chosen], stop[chosen])))
        while True:
            first = np.searchsorted(cuts, start, "right")
            counts = np.searchsorted(cuts, stop) + 1 - first
            if (total := counts.sum()) <= budget:
                break
            cuts, exact = _every_other(cuts, span), False
        if total == len(box):
            cell = first
        else:
            piece, position = spread(counts)
            box, cell, volume = box[piece], first[piece] + position, volume[piece]
        widths = np.ones(len(cuts) + 1)
        widths[1:-1] = cuts[1:] - cuts[:-1]
        volume = volume * widths[cell]
    return Pieces(box, cell, volume, exact)


def _every_other(cuts: Ints, span: int) -> Ints:
    """Halves each slab's cuts. Its first moves to its edge, so that in the end it is one cell."""
    _, position = spread(np.bincount(np.cumsum(changes(cuts // span)) - 1))
    return np.where(position == 0, cuts - cuts % span, cuts)[position % 2 == 0]


def in_order(cell: Ints, time: Ints) -> Ints:
    """The order that groups pieces by cell, each group by time."""
    return np.argsort(cell * (int(time.max()) + 1) + time, kind="stable")


def hazards(boxes: Boxes) -> tuple[Ints, Ints]:
    """Pairs of `who`, earlier and later, that imply every ordering that the boxes need."""
    if not boxes.writes.any():
        return boxes.who[:0], boxes.who[:0]
    box, cell, _, _ = cut(boxes, boxes.writes)
    # A task reads before it writes.
    order = in_order(cell, (boxes.who * 2 + boxes.writes)[box])
    box, cell = box[order], cell[order]
    who, writes = boxes.who[box], boxes.writes[box]
    written, reads = np.flatnonzero(writes), np.flatnonzero(~writes)
    rank = np.cumsum(writes)[reads]
    after, before = rank > 0, rank < len(written)
    # Where a read lies between two writes, it already orders them.
    repeated = np.flatnonzero(writes[1:] & writes[:-1])
    earlier = np.concatenate((written[rank[after] - 1], reads[before], repeated))
    later = np.concatenate((reads[after], written[rank[before]], repeated + 1))
    sources, targets = who[earlier], who[later]
    real = (cell[earlier] == cell[later]) & (sources != targets)
    return sources[real], targets[real]
