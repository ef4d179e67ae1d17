"""Stops zeroing buffers that are overwritten whole before anything reads them."""

from dataclasses import replace

from pypto.ir import primitives as prim
from pypto.ir.program import Alloc, Body, Op, Program, Statement, map_bodies, reads, walk, writes
from pypto.ir.values import Buffer


def skip_needless_zeroing(program: Program) -> Program:
    def visit(body: Body) -> list[Statement]:
        first_use: dict[Buffer, Statement] = {}
        for statement in body:
            for inner in walk([statement]):
                for view in reads(inner) + writes(inner):
                    first_use.setdefault(view.buffer, statement)
        return [
            replace(statement, zeroed=False)
            if isinstance(statement, Alloc) and _overwrites(first_use.get(statement.buffer))
            else map_bodies(statement, visit)
            for statement in body
        ]

    return replace(program, body=tuple(visit(program.body)))


def _overwrites(statement: Statement | None) -> bool:
    match statement:
        case Op(primitive=prim.Store(region, accumulate=False)):
            return region.view == region.view.buffer.view and region.extent == region.view.shape
    return False
