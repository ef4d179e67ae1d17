"""Finds the accumulators that a loop's first iteration sets afresh, as under `is_loop_begin`.

What they held before the loop is not needed in it, so an outer loop need not carry them.
"""

from collections.abc import Collection, Iterator

from pypto.ir import primitives as prim
from pypto.ir import scalars
from pypto.ir.program import (
    Body,
    If,
    Loop,
    Op,
    ReadScalar,
    Statement,
    map_bodies,
    reads,
    scalars_of,
    walk,
)
from pypto.ir.values import View
from pypto.language.builder import CARRY


def first_iteration(loop: Loop) -> Body:
    """The body, less the arms that the first iteration skips and the reads that only they use."""

    def taken(body: Body) -> Iterator[Statement]:
        for statement in body:
            if isinstance(statement, If):
                outcome = scalars.substitute(statement.condition, {loop.index: loop.start})
                if isinstance(outcome, int):
                    yield from taken(statement.then if outcome else statement.otherwise)
                    continue
            yield map_bodies(statement, taken)

    used: set[object] = set()
    kept: list[Statement] = []
    for statement in reversed(list(taken(loop.body))):
        match statement:
            case Op(prim.Load(), result=made) | ReadScalar(made) if made not in used:
                continue
        kept.append(statement)
        for inner in walk([statement]):
            used.update(scalars.variables(scalars_of(inner)))
            used.update(inner.operands if isinstance(inner, Op) else ())
    return tuple(reversed(kept))


def replaces_unread(body: Body, view: View, cells: Collection[View]) -> bool:
    """Whether each path through `body` replaces a joint before it reads it, or its valid sizes."""
    buffers = {view.buffer, *(cell.buffer for cell in cells)}
    for statement in body:
        match statement:
            case Op(prim.Store(region), origin=origin) if region.view == view:
                return origin.name == CARRY
            case If(_, then, otherwise) if all(
                replaces_unread(arm, view, cells) for arm in (then, otherwise)
            ):
                return True
        if any(read.buffer in buffers for inner in walk([statement]) for read in reads(inner)):
            return False
    return False
