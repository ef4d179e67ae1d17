"""Rewrites each block for a single tile of its grid."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from pypto.compiler.space import Space, conflict, find_space
from pypto.compiler.target import Target
from pypto.ir import primitives as prim
from pypto.ir import scalars
from pypto.ir.dtypes import exact_key
from pypto.ir.program import (
    Block,
    Body,
    GridAxis,
    Op,
    Program,
    Statement,
    map_bodies,
    reads,
    writes,
)
from pypto.ir.scalars import Scalar, Var
from pypto.ir.values import Region, Scalars, Value


def tile_blocks(program: Program, target: Target) -> Program:
    def visit(body: Body) -> Iterator[Statement]:
        for statement in body:
            if isinstance(statement, Block):
                space = space_of(statement.ops)
                yield _Tiler(space, target.tile(space)).block(statement)
            else:
                yield map_bodies(statement, visit)

    return replace(program, body=tuple(visit(program.body)))


def space_of(ops: Sequence[Op]) -> Space:
    accesses = [op for op in ops if reads(op) or writes(op)]
    overlaps = [(a, b) for at, b in enumerate(accesses) for a in accesses[:at] if conflict(a, b)]
    return find_space(ops, overlaps)


class _Tiler:
    def __init__(self, space: Space, sizes: Sequence[int]) -> None:
        self.space = space
        self.sizes = [
            max(1, min(size, extent)) for size, extent in zip(sizes, space.extents, strict=True)
        ]
        self.grid = tuple(
            GridAxis(Var(f"t{position}", 0, (extent - 1) // size), extent, size)
            for position, (extent, size) in enumerate(zip(space.extents, self.sizes, strict=True))
        )
        self.starts = {
            position: axis.index * axis.size
            for position, axis in enumerate(self.grid)
            if axis.tiles > 1
        }
        self._clipped: dict[tuple[Scalar, int | None], Scalar] = {}

    def block(self, block: Block) -> Block:
        tiled: dict[Value, Value] = {}
        ops: dict[object, tuple[Op, Op]] = {}
        axes: dict[Value, tuple[int | None, ...]] = {}
        whole: dict[Value, Value] = {}
        for op in block.ops:
            value, operands = op.value, tuple(tiled[x] for x in op.operands)
            cuts, primitive = self.space.axes[value], self.primitive(op)
            # Equal ops, such as each user's copy of a load, are done once.
            same = exact_key(primitive.value) if isinstance(primitive, prim.Fill) else primitive
            key = (same, operands, value.shape, value.dtype, value.valid, cuts) if op.result else op
            if key not in ops:
                shape = self.space.tile_shape(value, self.sizes)
                result = op.result and Value(
                    shape, value.dtype, self.clip(value.valid, cuts), value.name
                )
                untiled = replace(op, operands=tuple(whole[x] for x in op.operands))
                ops[key] = Op(primitive, operands, result, op.origin), untiled
            tiled[value], whole[value] = (version.value for version in ops[key])
            axes[tiled[value]] = cuts
        ordered = any(self.may_collide(op) for op in block.ops)
        kept, untiled_ops = zip(*ops.values(), strict=True)
        return Block(block.id, block.unit, self.grid, kept, untiled_ops, axes, ordered)

    def start(self, cut: int | None) -> Scalar:
        return 0 if cut is None else self.starts.get(cut, 0)

    def clip(self, box: Scalars, cuts: Sequence[int | None]) -> Scalars:
        """The part of a box at the origin that lies in the tile."""
        for size, cut in zip(box, cuts, strict=True):
            if cut in self.starts and (size, cut) not in self._clipped:
                self._clipped[size, cut] = scalars.clamp(size - self.starts[cut], self.sizes[cut])
        return tuple(self._clipped.get(side, side[0]) for side in zip(box, cuts, strict=True))

    def primitive(self, op: Op) -> prim.Primitive:
        cuts = self.space.axes[op.value]
        match primitive := op.primitive:
            case prim.Load(region):
                return prim.Load(self.region(region, cuts))
            case prim.Store(region, accumulate):
                region = self.region(region, cuts)
                # Every tile along the other axes has the same value; only the first writes it.
                others = [self.grid[cut].index for cut in self.starts if cut not in cuts]
                first = scalars.select(scalars.any_of(others), 0, region.extent[0])
                return prim.Store(replace(region, extent=(first, *region.extent[1:])), accumulate)
            case prim.Gather(_, coordinates) | prim.Scatter(_, coordinates):
                shifted = (
                    along and prim.Along(along.axis, along.offset + self.start(cuts[along.axis]))
                    for along in coordinates
                )
                return replace(primitive, coordinates=tuple(shifted))
            case prim.Iota(axis, start):
                return prim.Iota(axis, start + self.start(cuts[axis]))
        return primitive

    def region(self, region: Region, cuts: Sequence[int | None]) -> Region:
        offsets = (at + self.start(cut) for at, cut in zip(region.offsets, cuts, strict=True))
        return Region(region.view, tuple(offsets), self.clip(region.extent, cuts))

    def may_collide(self, op: Op) -> bool:
        if not isinstance(op.primitive, prim.Scatter):
            return False
        cuts = self.space.axes[op.value]
        return not self.starts.keys() <= {cuts[a.axis] for a in op.primitive.coordinates if a}
