"""The task graph folded to its blocks, in rows inside the frames of their loops."""

from collections.abc import Iterable, Iterator

import numpy as np

from pypto.ir.program import Block, Loop, Statement, bodies
from pypto.runs.run import Run
from pypto.timing.arrays import Ints, distinct
from pypto_lab.views import Json
from pypto_lab.views.source import SourceLines

_MOST_EDGES = 10_000_000
Item = tuple[Json, set[int]]
"""A block or a loop as it is drawn, and the blocks in it."""


def graph(run: Run, lines: SourceLines) -> Json:
    topology = run.topology
    if topology is None:
        return {"root": None, "edges": [], "dependencies": 0, "summary": ""}
    count = len(topology.blocks)

    def pairs(sources: Ints, targets: Ints) -> list[tuple[int, int]]:
        keys = distinct(topology.block[sources] * count + topology.block[targets])
        return [divmod(key, count) for key in keys.tolist()]

    edges = pairs(topology.edge_source, topology.edge_target)
    path = run.explanation.critical_path
    critical = set(pairs(path[:-1], path[1:]))
    inputs: list[set[int]] = [set() for _ in range(count)]
    for source, target in edges:
        inputs[target].add(source)

    def frame(items: Iterable[Item], **more: object) -> Item:
        ranks: dict[int, int] = {}
        rows: dict[int, list[Json]] = {}
        for drawn, blocks in items:
            feeding = (ranks[source] for block in blocks for source in inputs[block] & ranks.keys())
            rank = max(feeding, default=-1) + 1
            rows.setdefault(rank, []).append(drawn)
            ranks.update(dict.fromkeys(blocks, rank))
        return {"rows": [rows[rank] for rank in sorted(rows)], **more}, set(ranks)

    def node(block: int) -> Item:
        return {"block": block}, {block}

    def items_of(body: Iterable[Statement]) -> Iterator[Item]:
        for statement in body:
            if isinstance(statement, Block):
                yield node(statement.id)
            elif not isinstance(statement, Loop):
                for branch in bodies(statement):
                    yield from items_of(branch)
            elif inner := list(items_of(statement.body)):
                label = statement.name or statement.index.name
                yield frame(inner, label=label, line=lines.of(statement.source))

    root, _ = frame(items_of(run.plan.program.body) if run.plan else map(node, range(count)))
    return {
        "root": root,
        "edges": [{"source": a, "target": b, "critical": (a, b) in critical} for a, b in edges],
        "dependencies": len(topology.edge_target),
        "summary": repr(topology),
    }


def tasks(run: Run) -> Json:
    if run.topology is None:
        return dict.fromkeys(("block", "instance", "firstTask"), np.zeros(0, np.int32))
    topology = run.topology
    return {
        "block": topology.block,
        "instance": topology.instance,
        "firstTask": topology.instance_start,
    }


def edges(run: Run) -> Json | None:
    topology = run.topology
    if topology is None or len(topology.edge_target) > _MOST_EDGES:
        return None
    return {"starts": topology.edge_start, "targets": topology.edge_target}
