"""Finds the part of a program that some scalars or indices depend on."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import NamedTuple

from pypto.ir import primitives as prim
from pypto.ir import scalars
from pypto.ir.program import (
    Alloc,
    Block,
    Body,
    Check,
    If,
    Loop,
    Op,
    Program,
    ReadScalar,
    Statement,
    reads,
    scalars_of,
    writes,
)
from pypto.ir.scalars import Var
from pypto.ir.values import Buffer, Value


class Slice(NamedTuple):
    body: Body
    """Without blocks: their ops stand in it, on whole tensors."""
    arguments: tuple[Buffer, ...]
    """The arguments whose contents it reads."""


def index_operands(op: Op) -> tuple[Value, ...]:
    if isinstance(op.primitive, prim.Scatter):
        return op.operands[1:]
    return op.operands if isinstance(op.primitive, prim.Gather) else ()


def untiled_walk(body: Body) -> Iterator[Statement]:
    for statement in body:
        if isinstance(statement, Block):
            yield from statement.untiled
        elif isinstance(statement, Loop):
            yield from untiled_walk(statement.body)
        elif isinstance(statement, If):
            yield from untiled_walk(statement.then + statement.otherwise)
        else:
            yield statement


def shapes_topology(statement: Statement, program: Program) -> bool:
    """Whether it reads a scalar, or indexes memory in which dependencies can arise."""
    if isinstance(statement, Op) and isinstance(statement.primitive, prim.Gather | prim.Scatter):
        indexed = bool(index_operands(statement))
        return indexed and statement.primitive.view.buffer in program.written
    return isinstance(statement, ReadScalar)


def backward_slice(program: Program, seeds: Collection[Statement]) -> Slice:
    """All that is needed to know each seed's scalar, or its indices."""
    needed: set[Buffer | Value | Var] = set()

    def has_effect(statement: Statement) -> bool:
        match statement:
            case Op(result=Value() as result):
                return result in needed
            case ReadScalar(var):
                return var in needed or statement in seeds
            case Alloc(buffer):
                return buffer in needed
        return any(view.buffer in needed for view in writes(statement))

    def keep(statement: Statement) -> Statement | None:
        match statement:
            case Loop():
                before = -1
                while len(needed) != before:
                    before, body = len(needed), visit(statement.body)
                return replace(statement, body=body) if body else None
            case If():
                then, otherwise = visit(statement.then), visit(statement.otherwise)
                kept = replace(statement, then=then, otherwise=otherwise)
                return kept if then or otherwise else None
        if has_effect(statement):
            needed.update(view.buffer for view in reads(statement))
            needed.update(statement.operands if isinstance(statement, Op) else ())
            return statement
        if isinstance(statement, Op) and statement in seeds:
            needed.update(index_operands(statement))
            return Observe(statement)  # type: ignore[return-value]
        return None

    def visit(body: Body) -> Body:
        kept: list[Statement] = []
        for statement in reversed(body):
            if isinstance(statement, Block):
                kept += reversed(visit(statement.untiled))
            elif isinstance(statement, Check):
                # A check guards what follows it, and costs nothing if its inputs are known anyway.
                used = scalars.variables(scalars_of(statement)) & read_vars
                if kept and used <= needed:
                    kept.append(statement)
            elif (result := keep(statement)) is not None:
                needed.update(scalars.variables(scalars_of(result)))
                kept.append(result)
        return tuple(reversed(kept))

    read_vars = {s.var for s in untiled_walk(program.body) if isinstance(s, ReadScalar)}
    body = visit(program.body)
    return Slice(body, tuple(buffer for buffer in program.buffers if buffer in needed))


class Observe(NamedTuple):
    """Stands in a slice for a gather or scatter of which only the indices matter."""

    op: Op
