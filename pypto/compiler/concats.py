"""Stores the parts of a concat where they belong, without ever joining them."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from pypto.ir import primitives as prim
from pypto.ir import scalars
from pypto.ir.program import Body, Op, Statement, all_ops, map_bodies
from pypto.ir.values import Region, Value


def store_concat_parts(body: Body, wanted: Callable[[Op], bool] = lambda op: True) -> Body:
    """For each wanted concat that is only stored, perhaps after functions of itself alone."""
    uses = Counter(operand for op in all_ops(body) for operand in op.operands)

    def visit(statements: Body) -> Iterable[Statement]:
        result: dict[Statement, None] = {}
        concats: dict[Value, Op] = {}
        for statement in statements:
            made = [map_bodies(statement, visit)]
            if isinstance(statement, Op):
                concat = (
                    concats.get(statement.operands[0]) if len(statement.operands) == 1 else None
                )
                if concat and (moved := [*_on_parts(statement, concat)]):
                    del result[concat]
                    made = [*moved]
            result.update(dict.fromkeys(made))
            match made[-1]:
                case Op(prim.Concat()) as last if uses[last.value] == 1 and wanted(last):
                    concats[last.value] = last
        return result

    return tuple(visit(body))


def _on_parts(op: Op, concat: Op) -> Iterator[Op]:
    """What does the work of both, if `op` can be done to each part."""
    assert isinstance(concat.primitive, prim.Concat)
    axis = concat.primitive.axis
    match op.primitive:
        case prim.Elementwise() if op.value.shape == concat.value.shape:
            pieces = tuple(replace(part, dtype=op.value.dtype) for part in concat.operands)
            for piece, part in zip(pieces, concat.operands, strict=True):
                yield replace(op, operands=(part,), result=piece)
            yield replace(concat, operands=pieces, result=op.value)
        case prim.Store(region) as store:
            start = 0
            for part in concat.operands:
                offsets, extent = list(region.offsets), list(region.extent)
                offsets[axis] += start
                extent[axis] = scalars.clamp(extent[axis] - start, part.shape[axis])
                place = Region(region.view, tuple(offsets), tuple(extent))
                yield replace(op, primitive=replace(store, region=place), operands=(part,))
                start += part.shape[axis]
