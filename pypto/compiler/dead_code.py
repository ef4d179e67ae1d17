"""Removes whatever cannot affect an argument, a check or a probe."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from pypto.ir import primitives as prim
from pypto.ir.program import (
    Alloc,
    Body,
    Check,
    Op,
    Probe,
    Program,
    ReadScalar,
    Statement,
    bodies,
    map_bodies,
    reads,
    scalars_of,
    writes,
)
from pypto.ir.scalars import variables


def remove_dead_code(program: Program) -> Program:
    parents: dict[Statement, Statement] = {}
    providers: defaultdict[object, list[Statement]] = defaultdict(list)
    allocations: dict[object, Statement] = {}
    work: list[Statement] = []

    def index(body: Body, parent: Statement | None) -> None:
        for statement in body:
            if parent:
                parents[statement] = parent
            match statement:
                case Op(primitive=prim.Store(region)) if 0 in region.extent:
                    continue
                case Op(result=made) | ReadScalar(made) if made:
                    providers[made].append(statement)
                case Alloc(buffer):
                    allocations[buffer] = statement
                case Check() | Probe():
                    work.append(statement)
            for view in writes(statement):
                providers[view.buffer].append(statement)
            for inner in bodies(statement):
                index(inner, statement)

    index(program.body, None)
    for buffer in program.buffers:
        work += providers.pop(buffer, ())
    live: set[Statement] = set()
    while work:
        statement = work.pop()
        if statement in live:
            continue
        live.add(statement)
        needs: list[object] = [*variables(scalars_of(statement))]
        needs += statement.operands if isinstance(statement, Op) else ()
        for view in reads(statement):
            needs.append(view.buffer)
            work += [allocations[view.buffer]] if view.buffer in allocations else []
        for need in needs:
            work += providers.pop(need, ())
        work += [parents[statement]] if statement in parents else []

    def sweep(body: Body) -> Iterator[Statement]:
        return (map_bodies(statement, sweep) for statement in body if statement in live)

    return replace(program, body=tuple(sweep(program.body)))
