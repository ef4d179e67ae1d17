"""Builds a result in the argument that it would be copied to, and drops the local buffer."""

from collections import defaultdict
from dataclasses import replace

from pypto.ir import primitives as prim
from pypto.ir.program import Alloc, Op, Program, Statement, reads, walk, writes
from pypto.ir.values import Buffer, Region, View


def build_in_outputs(program: Program) -> Program:
    """For a local that starts as a copy, is changed by ops outside loops, and is stored whole."""
    body = program.body
    uses: dict[Buffer, list[int]] = defaultdict(list)
    for position, statement in enumerate(body):
        views = (view for inner in walk([statement]) for view in reads(inner) + writes(inner))
        for buffer in {view.buffer for view in views}:
            uses[buffer].append(position)
    definitions = {s.result: n for n, s in enumerate(body) if isinstance(s, Op)}
    homes: dict[Buffer, View] = {}
    copies = set()
    for position, store in enumerate(body):
        target = _whole(store, prim.Store)
        if not (isinstance(store, Op) and target and target.buffer.role == "argument"):
            continue
        loaded = definitions.get(store.operands[0], position)
        local = _whole(body[loaded], prim.Load)
        if not local or local.buffer.role != "local" or local.buffer in homes:
            continue
        own = uses[local.buffer]
        if (
            (local, local.shape) == (local.buffer.view, target.shape)
            and own[-1] == loaded
            and _whole(body[own[0]], prim.Store)
            and all(isinstance(body[n], Op) and _view(body[n]) == local for n in own)
            and not any(own[0] <= n < position for n in uses[target.buffer])
        ):
            homes[local.buffer] = target
            copies.add(position)
    if not homes:
        return program
    kept = (
        _moved(statement, homes)
        for position, statement in enumerate(body)
        if position not in copies
        and not (isinstance(statement, Alloc) and statement.buffer in homes)
    )
    return replace(program, body=tuple(kept))


def _view(statement: Statement) -> View | None:
    return next(iter(reads(statement) + writes(statement)), None)


def _whole(statement: Statement, kind: type[prim.Load | prim.Store]) -> View | None:
    """The view, if the statement plainly loads or stores all of it."""
    if isinstance(statement, Op) and isinstance(statement.primitive, kind):
        view = statement.primitive.region.view
        whole = Region(view, (0,) * len(view.shape), view.shape)
        return view if statement.primitive == kind(whole) else None
    return None


def _moved(statement: Statement, homes: dict[Buffer, View]) -> Statement:
    view = _view(statement)
    if not (isinstance(statement, Op) and view and view.buffer in homes):
        return statement
    match primitive := statement.primitive:
        case prim.Load(region) | prim.Store(region):
            primitive = replace(primitive, region=replace(region, view=homes[view.buffer]))
        case prim.Gather() | prim.Scatter():
            primitive = replace(primitive, view=homes[view.buffer])
    return replace(statement, primitive=primitive)
