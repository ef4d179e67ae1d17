"""Finds the axes along which a group of ops can be cut into independent tiles.

Each primitive *ties* axes of its values that must be cut alike, and keeps others *whole*. Tied
axes form classes. The grid is the classes of the largest value that nothing keeps whole.
"""

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from pypto.ir import primitives as prim
from pypto.ir.program import Op, reads, writes
from pypto.ir.values import Shape, Value

Axis = tuple[Value, int]
# Other ops may be repeated by each tile that needs them; these cost too much for that.
_NOT_REPEATED = (prim.Reduce, prim.Scan, prim.Sort, prim.Matmul, prim.Scatter)


@dataclass(frozen=True, eq=False)
class Space:
    """A group of ops and the grid on which they can be tiled together."""

    ops: tuple[Op, ...]
    extents: tuple[int, ...]
    axes: Mapping[Value, tuple[int | None, ...]]
    """For each value, the position in `extents` that can cut each of its axes."""

    @functools.cached_property
    def cuts(self) -> set[tuple[Shape, tuple[int | None, ...]]]:
        """Each value's shape and axes. Long chains have only a few that differ."""
        return {(value.shape, axes) for value, axes in self.axes.items()}

    def tile_shape(self, value: Value, sizes: Sequence[int]) -> Shape:
        return _cut(value.shape, self.axes[value], sizes)

    def largest_tile(self, sizes: Sequence[int]) -> int:
        """The most elements that any value has in a tile of these sizes."""
        return max(math.prod(_cut(shape, axes, sizes)) for shape, axes in self.cuts)

    @functools.cached_property
    def uncut(self) -> int:
        """`largest_tile` of the finest possible grid."""
        return self.largest_tile([1] * len(self.extents))

    @functools.cached_property
    def matmuls(self) -> tuple[Op, ...]:
        return tuple(op for op in self.ops if isinstance(op.primitive, prim.Matmul))


def _cut(shape: Shape, axes: Sequence[int | None], sizes: Sequence[int]) -> Shape:
    pairs = zip(shape, axes, strict=True)
    return tuple(whole if axis is None else sizes[axis] for whole, axis in pairs)


def _pairs(op: Op) -> Iterator[tuple[Axis, Axis]]:
    """Each axis of an operand that corresponds, element by element, to one of `op.value`."""
    result = op.value
    rank = len(result.shape)
    same: Sequence[int] = range(rank)
    match op.primitive:
        case prim.Layout(axes):
            source = op.operands[0]
            yield from (((source, a), (result, j)) for j, a in enumerate(axes) if a is not None)
            return
        case prim.Matmul(a_transposed, b_transposed):
            yield (op.operands[0], rank - 2 + a_transposed), (result, rank - 2)
            yield (op.operands[1], rank - 1 - b_transposed), (result, rank - 1)
            same = range(rank - 2)
        case prim.Reduce(axis=axis) | prim.Scan(axis=axis) | prim.Sort(axis) | prim.Concat(axis):
            same = [a for a in same if a != axis]
        case prim.Reshape(kept):
            same = range(kept)
        case prim.Window(offsets):
            same = [a for a in same if offsets[a] == 0]
    for operand in op.operands:
        for a in same:
            if operand.shape[a] == result.shape[a]:
                yield (operand, a), (result, a)


def _whole(op: Op, pairs: Sequence[tuple[Axis, Axis]]) -> list[Axis]:
    cuttable = {axis for pair in pairs for axis in pair}
    # The result's other axes are cut freely where they only repeat or address data.
    free = not isinstance(
        op.primitive, prim.Scan | prim.Sort | prim.Concat | prim.Reshape | prim.Window
    )
    values = op.operands if free else (*op.operands, op.value)
    return [(v, a) for v in values for a in range(len(v.shape)) if (v, a) not in cuttable]


Rules = tuple[list[tuple[Axis, Axis]], list[Axis]]


def rules_of(op: Op) -> Rules:
    """The op's ties, and the axes that it keeps whole."""
    pairs = list(_pairs(op))
    return pairs, _whole(op, pairs)


def find_space(
    ops: Sequence[Op],
    overlaps: Sequence[tuple[Op, Op]] = (),
    rules: Mapping[Op, Rules] | None = None,
) -> Space:
    """The space of `ops`. `overlaps` are the pairs among them that touch the same memory."""
    parents: dict[Axis, Axis] = {}

    def find(axis: Axis) -> Axis:
        while axis in parents:
            axis = parents[axis]
        return axis

    ties: list[tuple[Axis, Axis]] = []
    whole: list[Axis] = []
    for op in ops:
        pairs, kept = rules[op] if rules else rules_of(op)
        ties += pairs
        whole += kept
    once = [op.value for op in ops if isinstance(op.primitive, _NOT_REPEATED)]
    for first, second in overlaps:
        once += (first.value, second.value)
        if _same_box(first, second):
            ties += [((first.value, a), (second.value, a)) for a in range(len(first.value.shape))]
        else:
            whole += [(op.value, a) for op in ops for a in range(len(op.value.shape))]
    for one, other in ties:
        if (one := find(one)) != (other := find(other)):
            parents[other] = one

    values = dict.fromkeys([value for op in ops for value in (*op.operands, op.value)])
    classes = {v: tuple([find((v, a)) for a in range(len(v.shape))]) for v in values}
    distinct = set(classes.values())
    blocked = set(map(find, whole))
    for found in distinct:
        if len(set(found)) < len(found):
            blocked.update(root for root in found if found.count(root) > 1)
    candidates = once or [op.value for op in ops]
    anchor = max(candidates, key=lambda value: value.elements)
    grid = [
        root
        for root, size in zip(classes[anchor], anchor.shape, strict=True)
        if size > 1 and root not in blocked and all(root in classes[value] for value in once)
    ]
    positions = {root: position for position, root in enumerate(grid)}
    axes = {found: tuple(map(positions.get, found)) for found in distinct}
    return Space(
        tuple(ops),
        tuple(value.shape[a] for value, a in grid),
        {value: axes[found] for value, found in classes.items()},
    )


def conflict(first: Op, second: Op) -> bool:
    """Whether two ops may touch the same element, one of them writing it."""
    if first.result and second.result:
        return False
    a, b = first.primitive, second.primitive
    if isinstance(a, prim.Load | prim.Store) and isinstance(b, prim.Load | prim.Store):
        return not a.region.is_apart_from(b.region)
    views = [reads(op) + writes(op) for op in (first, second)]
    return any(x.buffer is y.buffer for x in views[0] for y in views[1])


def _same_box(first: Op, second: Op) -> bool:
    """Whether two accesses put element `i` of their values at the same address."""
    a, b = first.primitive, second.primitive
    return (
        isinstance(a, prim.Load | prim.Store)
        and isinstance(b, prim.Load | prim.Store)
        and (a.region.view, a.region.offsets) == (b.region.view, b.region.offsets)
        and first.value.shape == second.value.shape
    )
