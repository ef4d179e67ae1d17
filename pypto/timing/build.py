"""Builds the topology of one launch from a plan and its inputs."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from pypto.compiler.plan import Plan
from pypto.ir import primitives as prim
from pypto.ir.program import Arguments, Block, Body, Loop, ReadScalar, WriteScalar, bodies
from pypto.ir.values import Buffer
from pypto.timing.accesses import (
    Access,
    gather_boxes,
    indexed_access,
    region_access,
    scalar_access,
)
from pypto.timing.arrays import Ints, changes, spread
from pypto.timing.cells import hazards
from pypto.timing.inputs import Contents
from pypto.timing.instances import TASK_LIMIT, Event, Instances, Unrolling
from pypto.timing.topology import BATCH_CAUSES, BlockInfo, Topology, compress_edges

DEFAULT_STITCH = 128
_LAUNCH, _FULL, _SUBMIT, _SCALAR = range(len(BATCH_CAUSES))


def build_topology(plan: Plan, inputs: Arguments, limit: int = TASK_LIMIT) -> Topology:
    """The tasks of a launch with these arguments, which are only read.

    Tensors outside `needed_buffers` may be on the meta device. Raises `TooManyTasks` past
    `limit` tasks.
    """
    program = plan.program
    contents = Contents(program, inputs)
    unrolled = Unrolling(program, inputs.sizes, contents, min(limit, TASK_LIMIT))
    tasks = unrolled.tasks

    is_task = np.ones(unrolled.steps + 1, bool)
    for event in unrolled.events:
        if isinstance(event.statement, ReadScalar | WriteScalar):
            is_task[event.steps] = False
    next_task = np.cumsum(is_task) - is_task
    instances = {
        event.statement.id: Instances(event.statement, event.frame, next_task[event.steps])
        for event in unrolled.events
        if isinstance(event.statement, Block)
    }

    earlier, later = _hazards(unrolled, instances, np.flatnonzero(is_task), contents)
    barriers = np.zeros(tasks + 1, np.int64)
    for event in unrolled.events:
        if isinstance(event.statement, Loop):
            barriers[next_task[event.steps]] = _SUBMIT
    if unrolled.steps > tasks:
        waits = is_task[earlier] & ~is_task[later]
        _wait_for_scalars(barriers, next_task[earlier[waits]], next_task[later[waits]])
        between_tasks = is_task[earlier] & is_task[later]
        earlier, later = next_task[earlier[between_tasks]], next_task[later[between_tasks]]
    starts_root = barriers > 0
    starts_root[0] = True
    for event in unrolled.root_starts:
        starts_root[next_task[event.steps]] = True

    block, instance, tile, loops = _task_columns(instances, tasks)
    root = np.cumsum(starts_root[:tasks]) - 1
    stitch = program.options.get("runtime", {}).get("stitch_function_max_num") or DEFAULT_STITCH
    batch, causes = _batches(root, barriers[:tasks], stitch)
    edges = compress_edges(earlier, later, tasks)
    infos = tuple(_describe(program.body, ()))
    return Topology(infos, block, instance, tile, root, batch, loops, causes, *edges, instances)


def restitch(topology: Topology, limit: int) -> Topology:
    """The same tasks under another `stitch_function_max_num`."""
    barriers = np.zeros(len(topology), np.int64)
    barriers[changes(topology.batch)] = topology.batch_cause
    barriers[barriers == _FULL] = 0
    batch, causes = _batches(topology.root, barriers, limit)
    return replace(topology, batch=batch, batch_cause=causes)


def _describe(body: Body, loops: tuple[str, ...]) -> list[BlockInfo]:
    infos = []
    for item in body:
        if isinstance(item, Block):
            grid = tuple(axis.tiles for axis in item.grid)
            label = item.main_op.origin.settings.label
            infos.append(BlockInfo(item.name, item.unit, *item.source[:2], label, loops, grid))
            continue
        for inner in bodies(item):
            infos += _describe(
                inner, (*loops, item.index.name) if isinstance(item, Loop) else loops
            )
    return infos


def _task_columns(instances: Mapping[int, Instances], tasks: int) -> tuple[Ints, Ints, Ints, Ints]:
    block, first = np.zeros(tasks, np.int64), np.zeros(tasks, bool)
    for number, group in instances.items():
        block[group.tasks], first[group.first_task] = number, True
    instance = np.cumsum(first) - 1
    tile = np.arange(tasks) - np.flatnonzero(first)[instance]
    depth = max((len(group.frame.loops) for group in instances.values()), default=0)
    loops = np.zeros((int(first.sum()), depth), np.int64)
    for group in instances.values():
        for level, loop in enumerate(group.frame.loops):
            loops[instance[group.first_task], level] = group.frame[loop.index]
    return block, instance, tile, loops


def _hazards(
    unrolled: Unrolling, instances: Mapping[int, Instances], step_of: Ints, contents: Contents
) -> tuple[Ints, Ints]:
    """Pairs of steps that touch the same memory, at least one of them to write."""
    users: dict[Buffer, list[tuple[Event, int]]] = defaultdict(list)
    for event in unrolled.events:
        if isinstance(event.statement, ReadScalar | WriteScalar):
            users[event.statement.view.buffer].append((event, 0))
        for position, op in enumerate(getattr(event.statement, "ops", ())):
            match op.primitive:
                case prim.Load(region) | prim.Store(region):
                    users[region.view.buffer].append((event, position))
                case prim.Gather(view) | prim.Scatter(view):
                    users[view.buffer].append((event, position))

    def access(event: Event, position: int) -> Access:
        statement = event.statement
        if isinstance(statement, ReadScalar | WriteScalar):
            return scalar_access(statement, event.frame, event.steps)
        assert isinstance(statement, Block)
        group, op = instances[statement.id], statement.ops[position]
        if isinstance(op.primitive, prim.Load | prim.Store):
            return region_access(op, group, step_of[group.tasks])
        return indexed_access(
            op, statement.untiled[position], group, step_of[group.tasks], contents
        )

    pairs = [(step_of[:0], step_of[:0])] + [
        hazards(gather_boxes([access(*user) for user in found]))
        for buffer, found in users.items()
        if buffer in contents.program.written
    ]
    earlier, later = map(np.concatenate, zip(*pairs, strict=True))
    return earlier, later


def _wait_for_scalars(barriers: Ints, awaited: Ints, before: Ints) -> None:
    """Ends the batch wherever control flow needs a task that may still be running."""
    latest = np.full(len(barriers), -1)
    np.maximum.at(latest, before, awaited)
    submitted = np.maximum.accumulate(np.where(barriers > 0, np.arange(len(barriers)), 0))
    candidates = np.flatnonzero(latest >= submitted)
    finished = 0
    for task, needs in zip(candidates.tolist(), latest[candidates].tolist(), strict=True):
        if needs >= finished:
            barriers[task], finished = _SCALAR, task


def _batches(root: Ints, barriers: Ints, limit: int) -> tuple[Ints, Ints]:
    causes = barriers[changes(root)]
    forced = causes > 0
    forced[:1] = True
    _, position = spread(np.bincount(np.cumsum(forced) - 1))
    starts = position % limit == 0
    causes = np.where(forced, causes, _FULL)[starts]
    causes[:1] = _LAUNCH
    return (np.cumsum(starts) - 1)[root], causes
