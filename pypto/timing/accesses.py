"""The memory that tasks touch, as boxes."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pypto.ir import primitives as prim
from pypto.ir.program import Op, ReadScalar, WriteScalar
from pypto.ir.values import View
from pypto.timing.arrays import Ints
from pypto.timing.inputs import Contents, MissingContents
from pypto.timing.instances import Frame, Instances
from pypto.timing.slicing import index_operands

# Past the first, a task's indices are replaced by their range; past the second, by the whole axis.
_MOST_POINTS, _MOST_INDICES = 500_000, 20_000_000


class Access(NamedTuple):
    """Boxes in one view. `low` and `high` have a row per axis and a column per box."""

    view: View
    writes: bool
    frame: Frame
    row: Ints
    """The row of `frame` that each box belongs to."""
    who: Ints
    low: Ints
    high: Ints


class Boxes(NamedTuple):
    """The non-empty boxes of several accesses to one buffer, in common coordinates."""

    who: Ints
    writes: NDArray[np.bool_]
    allocation: Ints
    low: Ints
    high: Ints
    position: Ints
    """Where each box was among those of all the accesses."""


def _rows(instances: Instances) -> Ints:
    return np.repeat(np.arange(len(instances)), instances.block.tiles)


def region_access(op: Op, instances: Instances, who: Ints) -> Access:
    assert isinstance(op.primitive, prim.Load | prim.Store)
    region = op.primitive.region
    low, extent = (part.T for part in instances.regions(region))
    writes = isinstance(op.primitive, prim.Store)
    return Access(region.view, writes, instances.frame, _rows(instances), who, low, low + extent)


def scalar_access(statement: ReadScalar | WriteScalar, frame: Frame, who: Ints) -> Access:
    low = np.array([frame.column(index) for index in statement.indices]).reshape(-1, frame.size)
    writes = isinstance(statement, WriteScalar)
    return Access(statement.view, writes, frame, np.arange(frame.size), who, low, low + 1)


def indexed_access(
    op: Op, untiled: Op, instances: Instances, who: Ints, contents: Contents
) -> Access:
    """A gather's or scatter's boxes: by its real indices if they can be had, else whole axes."""
    access = op.primitive
    assert isinstance(access, prim.Gather | prim.Scatter)
    sizes = np.array([instances.per_task(size) for size in access.view.shape])
    low, high = np.zeros_like(sizes), sizes.copy()
    for axis, along in enumerate(access.coordinates):
        if along:
            low[axis] = instances.per_task(along.offset)
            high[axis] = low[axis] + instances.per_task(op.value.valid[along.axis])
    active = np.all([instances.per_task(size) > 0 for size in op.value.valid], axis=0)
    task = np.flatnonzero(active)
    indexed = [axis for axis, along in enumerate(access.coordinates) if not along]
    found = _indices_by_task(op, untiled, instances, contents) if indexed else None
    if found is None:
        low, high = low[:, task], high[:, task]
    elif found[0].size > _MOST_POINTS:
        ignored = found[:, task] < 0
        low, high = low[:, task], high[:, task]
        low[indexed] = np.where(ignored, sizes.max(), found[:, task]).min(axis=2)
        high[indexed] = found[:, task].max(axis=2) + 1
    else:
        task, point = np.nonzero((found >= 0).all(axis=0) & active[:, None])
        low, high = low[:, task], high[:, task]
        low[indexed] = found[:, task, point]
        high[indexed] = low[indexed] + 1
    low, high = np.maximum(low, 0), np.minimum(high, sizes[:, task])
    writes = isinstance(access, prim.Scatter)
    row = task // instances.block.tiles
    return Access(access.view, writes, instances.frame, row, who[task], low, high)


def _indices_by_task(op: Op, untiled: Op, instances: Instances, contents: Contents) -> Ints | None:
    """Indexed by operand, task and point. Points outside the valid box are negative."""
    tile = np.broadcast_shapes(*(value.shape for value in index_operands(op)))
    whole = np.broadcast_shapes(*(value.shape for value in index_operands(untiled)))
    if len(instances.tasks) * math.prod(tile) > _MOST_INDICES:
        return None
    try:
        tape = contents.tape(untiled)
    except MissingContents:
        return None
    if len(tape) != len(instances):
        return None
    grid, cuts = instances.block.grid, instances.block.axes[op.value]
    rank = len(tile)
    where: list[Any] = [_rows(instances).reshape((-1,) + (1,) * rank)]
    for axis, cut in enumerate(cuts):
        position = np.arange(tile[axis]).reshape((-1,) + (1,) * (rank - axis - 1))
        if cut is not None and whole[axis] > 1:
            first = instances.per_task(grid[cut].index) * grid[cut].size
            position = position + first.reshape(where[0].shape)
        where.append(position)
    result = []
    for number, value in enumerate(index_operands(untiled)):
        # One spare element on each axis stands for whatever overhangs the tensor.
        table = np.full((len(instances), *(size + (size > 1) for size in value.shape)), -1)
        for row, arrays in enumerate(tape):
            table[row][tuple(map(slice, arrays[number].shape))] = arrays[number]
        clipped = (np.minimum(at, size - 1) for at, size in zip(where, table.shape, strict=True))
        result.append(table[tuple(clipped)].reshape(len(instances.tasks), -1))
    return np.array(result)


def gather_boxes(accesses: Sequence[Access]) -> Boxes:
    """Boxes that share a byte overlap in the result. With one view, no others do."""
    view = accesses[0].view
    if view.is_dense and all(access.view == view for access in accesses):
        corners = [(access.low, access.high) for access in accesses]
    else:
        corners = _address_digits(accesses)
    columns = (
        [access.who for access in accesses],
        [np.full(len(access.who), access.writes) for access in accesses],
        [_pick(access.frame[view.buffer], access.row) for access in accesses],
        *zip(*corners, strict=True),
    )
    joined = [np.concatenate(column, axis=-1) for column in columns]
    filled = np.concatenate([(access.high > access.low).all(axis=0) for access in accesses])
    if not filled.all():
        joined = [column[..., filled] for column in joined]
    return Boxes._make((*joined, np.flatnonzero(filled)))


def _pick(values: Any, row: Ints) -> Ints:
    return values[row] if values.ndim else np.full(len(row), values)


def _address_digits(accesses: Sequence[Access]) -> list[tuple[Ints, Ints]]:
    """Each box's range in the digits of its byte addresses, with the views' strides as radix."""
    strides = [
        np.array(
            [_pick(a.frame.evaluate(stride), a.row) for stride in a.view.strides], np.int64
        ).reshape(a.low.shape)
        * a.view.dtype.bytes
        for a in accesses
    ]
    steady = {int(s[0]) for table in strides for s in table if len(s) and s.min() == s.max() > 0}
    places = sorted(steady | {min(a.view.dtype.bytes for a in accesses)}, reverse=True)
    result = []
    for access, stride in zip(accesses, strides, strict=True):
        base = access.view.start + (access.low * stride).sum(axis=0)
        reach = (access.high - access.low - 1) * stride
        last_byte = access.view.dtype.bytes - 1
        low, high = [base // places[0]], [(base + reach.sum(axis=0) + last_byte) // places[0] + 1]
        for period, place in itertools.pairwise(places):
            first = base % period
            last = first + np.where(stride % period, reach, 0).sum(axis=0) + last_byte
            wraps = last >= period
            low.append(np.where(wraps, 0, first // place))
            high.append(np.where(wraps, period - 1, last) // place + 1)
        result.append((np.array(low), np.array(high)))
    return result
