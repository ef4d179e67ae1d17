"""Turns data movement into addressing.

Each use of a load or constant gets its own copy, right before it, so that it never costs a
temporary. Windows and reshapes of memory become plain loads and stores. Those that the target will
not do inside a tile go through memory, and so become loads too.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from pypto.compiler.dead_code import remove_dead_code
from pypto.compiler.space import find_space
from pypto.compiler.target import Target
from pypto.compiler.temporaries import Temporary, copy_of
from pypto.ir import primitives as prim
from pypto.ir import scalars
from pypto.ir.program import Body, Loop, Op, Program, Statement, all_ops, map_bodies, walk, writes
from pypto.ir.values import Buffer, Region, Shape, Value, View

# Of a buffer that is being written, so that the pass stays linear in an unrolled program.
_MAX_TRACKED_LOADS = 32


def fold_accesses(program: Program, target: Target) -> Program:
    folder = _Folder(program, target)
    body = tuple(folder.body(program.body))
    return remove_dead_code(replace(program, body=tuple(folder.with_spills(body))))


class _Folder:
    def __init__(self, program: Program, target: Target) -> None:
        self.target = target
        self.traced = {op.result: op for op in all_ops(program.body)}
        self.definitions: dict[Value, Op] = {}
        self.current: defaultdict[Buffer, dict[Value, Region]] = defaultdict(dict)
        """The loads of each buffer that would still give the same value."""
        self.spills: dict[Value, Temporary] = {}

    def body(self, body: Body) -> Iterator[Statement]:
        local: set[Value] = set()
        for statement in body:
            if isinstance(statement, Op):
                for new in self.op(statement, local):
                    if isinstance(new, Op) and new.result:
                        self.define(new)
                        local.add(new.result)
                    yield new
                continue
            # A write late in a loop's body precedes the next iteration's reads.
            for inner in walk([statement]) if isinstance(statement, Loop) else [statement]:
                self.overwrite(inner)
            yield map_bodies(statement, self.body)

    def with_spills(self, body: Body) -> Iterator[Statement]:
        for statement in body:
            yield map_bodies(statement, self.with_spills)
            if isinstance(statement, Op) and statement.result in self.spills:
                spill = self.spills[statement.value]
                yield from (spill.alloc(), spill.store())

    def define(self, op: Op) -> None:
        self.definitions[op.value] = op
        if isinstance(op.primitive, prim.Load):
            self.current[op.primitive.region.view.buffer][op.value] = op.primitive.region

    def overwrite(self, statement: Statement) -> None:
        for view in writes(statement):
            loads, kept = self.current[view.buffer], {}
            if isinstance(statement, Op) and isinstance(statement.primitive, prim.Store):
                written = statement.primitive.region
                recent = itertools.islice(reversed(loads.items()), _MAX_TRACKED_LOADS)
                kept = {value: region for value, region in recent if region.is_apart_from(written)}
            self.current[view.buffer] = dict(reversed(kept.items()))

    def region_of(self, value: Value) -> Region | None:
        """The memory that holds `value` now, if any."""
        primitive = self.definitions[value].primitive
        if isinstance(primitive, prim.Load) and value in self.current[primitive.region.view.buffer]:
            return primitive.region
        return None

    def op(self, op: Op, local: set[Value]) -> Iterator[Statement]:
        match op.primitive:
            case prim.Window() | prim.Reshape():
                op = self.rearranged(op, op.operands[0] in local)
            case prim.Concat(axis) if not self.target.rearranges_in_tile(op, find_space([op])):
                yield from self.concatenated(op, axis, local)
                return
            case prim.Store(region, accumulate=False) if self.region_of(op.value) == region:
                return
            case prim.Store(region) as store:
                made = self.traced[op.value]
                if isinstance(made.primitive, prim.Reshape):
                    shape, kept = made.operands[0].shape, made.primitive.kept
                    if regrouped := _regroup(region, op.value.shape, shape, kept):
                        op = Op(replace(store, region=regrouped), made.operands, None, op.origin)
        self.overwrite(op)
        copies: list[Op] = []
        operands = tuple(self.repeat(operand, op, copies) for operand in op.operands)
        yield from copies
        yield Op(op.primitive, operands, op.result, op.origin)

    def is_repeatable(self, value: Value) -> bool:
        op = self.definitions[value]
        if isinstance(op.primitive, prim.Layout):
            return self.is_repeatable(op.operands[0])
        return isinstance(op.primitive, prim.Fill | prim.Iota) or bool(self.region_of(value))

    def repeat(self, value: Value, user: Op, copies: list[Op]) -> Value:
        if not self.is_repeatable(value):
            return value
        op = self.definitions[value]
        operands = tuple(self.repeat(operand, user, copies) for operand in op.operands)
        # Only the settings in force where it is used say how it should be tiled.
        origin = replace(op.origin, settings=user.origin.settings)
        copies.append(Op(op.primitive, operands, copy_of(value), origin))
        return copies[-1].value

    def rearranged(self, op: Op, is_local: bool) -> Op:
        """A window or reshape, as a load where it can or must be one."""
        (operand,) = op.operands
        made = self.definitions[operand].primitive
        if isinstance(made, prim.Fill) and _reads_only_valid(op):
            return Op(made, (), op.result, op.origin)
        if (region := self.region_of(operand)) and (load := _as_load(op, region)):
            return load
        if is_local and self.target.rearranges_in_tile(op, find_space([op])):
            return op
        spill = self.spills.get(operand) or Temporary(self.definitions[operand])
        if load := _as_load(op, spill.region):
            self.spills[operand] = spill
        return load or op

    def concatenated(self, op: Op, axis: int, local: set[Value]) -> Iterator[Statement]:
        joined = Temporary(op)
        yield joined.alloc()
        offsets = [0] * len(op.value.shape)
        for part in op.operands:
            region = Region(joined.region.view, tuple(offsets), part.valid)
            yield from self.op(Op(prim.Store(region), (part,), None, op.origin), local)
            offsets[axis] += part.shape[axis]
        yield Op(prim.Load(joined.region), (), op.result, op.origin)


def _reads_only_valid(op: Op) -> bool:
    if not isinstance(op.primitive, prim.Window):
        return True
    sides = zip(op.operands[0].valid, op.primitive.offsets, op.value.valid, strict=True)
    return all(scalars.at_least(valid - offset, wanted) for valid, offset, wanted in sides)


def _as_load(op: Op, region: Region) -> Op | None:
    """A window or reshape of what `region` holds."""
    operand, result = op.operands[0], op.value
    found: Region | None
    if isinstance(op.primitive, prim.Window):
        shifts = op.primitive.offsets
        offsets = tuple(a + b for a, b in zip(region.offsets, shifts, strict=True))
        left = (a - b for a, b in zip(region.extent, shifts, strict=True))
        found = Region(
            region.view, offsets, tuple(map(scalars.clamp, left, result.valid, strict=True))
        )
    else:
        assert isinstance(op.primitive, prim.Reshape)
        found = _regroup(region, operand.shape, result.shape, op.primitive.kept)
        if found:
            found = replace(
                found, extent=tuple(map(scalars.minimum, found.extent, result.valid, strict=True))
            )
    return Op(prim.Load(found), (), result, op.origin) if found else None


def _regroup(region: Region, old: Shape, new: Shape, kept: int) -> Region | None:
    """The same memory for a value reshaped from `old` to `new`, if that is a box again."""
    view, rest = region.view, slice(kept + 1, None)
    old_row, new_row = math.prod(old[rest]), math.prod(new[rest])
    spans_rows = view.shape[rest] == region.extent[rest] == old[rest] and not any(
        region.offsets[rest]
    )
    rows = [side[kept] * old_row for side in (view.shape, region.offsets, region.extent)]
    if not (view.is_dense and spans_rows and new_row) or any(scalars.mod(x, new_row) for x in rows):
        return None
    size, offset, extent = (scalars.div(x, new_row) for x in rows)
    return Region(
        View.dense(view.buffer, (*view.shape[:kept], size, *new[rest]), view.dtype, view.start),
        (*region.offsets[:kept], offset, *[0] * len(new[rest])),
        (*region.extent[:kept], extent, *new[rest]),
    )
