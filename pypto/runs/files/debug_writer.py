"""Writes a Run as Huawei's five debug files, in their newer layout.

The files are built as text, a row per task, as a launch may have millions.
"""

import itertools
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pypto.runs.files import layout
from pypto.runs.files.debug_program import Function, Functions
from pypto.runs.run import Run
from pypto.timing import Timeline, Topology
from pypto.timing.arrays import Ints, changes, offsets, spread

# Past this many dependencies the swimlane has one arrow per task, from the input that came last.
ARROW_LIMIT = 100_000
_FAKE_TID = 1000


class _Numbering(NamedTuple):
    """Per task, where Huawei's runtime would file it."""

    sequence: Ints
    instance: Ints
    call: Ints
    task_id: Ints
    root: Ints
    """A position in `Functions.roots`."""


class _Placement(NamedTuple):
    """Per task, its core (-1 if it has no span) and its times in counter ticks."""

    core: Ints
    start: Ints
    end: Ints
    core_types: list[str]


def _positions(starts: np.ndarray) -> Ints:
    """Each row's distance from the last marked one."""
    return np.arange(len(starts)) - np.flatnonzero(starts)[np.cumsum(starts) - 1]


def _number(topology: Topology, functions: Functions) -> _Numbering:
    # A root or a batch too large for the bits of a task id continues as another.
    call = _positions(changes(topology.batch, topology.root)) % 2**layout.CALL_BITS
    firsts = np.flatnonzero(call == 0)
    instance = _positions(changes(topology.batch[firsts])) % 2**layout.INSTANCE_BITS
    sequence = np.cumsum(instance == 0) - 1
    known: dict[bytes, int] = {}
    roots = []
    for first, stop in itertools.pairwise([*firsts.tolist(), len(topology)]):
        calls = topology.block[first:stop]
        roots.append(known.setdefault(calls.tobytes(), len(known)))
        if len(known) > len(functions.roots):
            functions.add_root(calls.tolist())
    owner = np.cumsum(call == 0) - 1
    task_id = instance[owner] << layout.CALL_BITS | call
    return _Numbering(sequence[owner], instance[owner], call, task_id, np.array(roots, int)[owner])


def _place(timeline: Timeline, tasks: int, ticks: int) -> _Placement:
    """Shares a span evenly among its tasks. CPU threads stand as vector cores."""
    types = [layout.LANE_TYPES.get(lane.kind, "AIV") for lane in timeline.lanes]
    working = set(timeline.lane[timeline.count > 0].tolist())
    order = [
        lane
        for wanted in ("AIC", "AIV", "AI-CPU")
        for lane, kind in enumerate(types)
        if kind == wanted and (kind != "AI-CPU" or lane in working)
    ]
    cores = np.full(len(types), -1)
    cores[order] = np.arange(len(order))
    span, position = spread(timeline.count)
    task = timeline.task[span] + position
    each = (timeline.end - timeline.start)[span] / timeline.count[span]
    start, end = np.zeros((2, tasks), int)
    placement = _Placement(np.full(tasks, -1), start, end, [types[lane] for lane in order])
    placement.core[task] = cores[timeline.lane[span]]
    placement.start[task] = np.rint((timeline.start[span] + each * position) * ticks)
    placement.end[task] = np.rint((timeline.start[span] + each * (position + 1)) * ticks)
    return placement


def _rows(*columns: np.ndarray) -> Iterator[tuple]:
    for first in range(0, len(columns[0]), 2**16):
        yield from zip(*(c[first : first + 2**16].tolist() for c in columns), strict=True)


def _joined(items: Iterable[str]) -> Iterator[str]:
    return (f",\n{item}" if at else f"\n{item}" for at, item in enumerate(items))


class _Export:
    def __init__(self, run: Run) -> None:
        assert run.topology is not None
        self.run, self.topology = run, run.topology
        self.functions = Functions(run, run.topology.blocks)
        self.ids = _number(run.topology, self.functions)
        self.ticks = layout.ticks_per_us(run.chip)
        self.placed = _place(run.timeline, len(run.topology), self.ticks)

        # The format has no edge between batches: each waits for the whole of the one before.
        sources, targets = run.topology.edge_source, run.topology.edge_target
        listed = self.ids.sequence[sources] == self.ids.sequence[targets]
        sources, targets = sources[listed], targets[listed]
        leaves_root = self.ids.instance[sources] != self.ids.instance[targets]
        order = np.lexsort((leaves_root, sources))
        self.sources, self.targets = sources[order], targets[order]
        self.edge_start = offsets(np.bincount(sources, minlength=len(run.topology)))
        self.in_root = np.bincount(sources[~leaves_root], minlength=len(run.topology))

    def _call(self, root: int, call: int) -> tuple[Function, dict]:
        function = self.functions.roots[root]
        return function, function.operations[call]

    def dynamic_topology(self) -> Iterator[str]:
        yield ",".join(layout.NEW_COLUMNS) + ",successors\n"
        ids, successor_ids = self.ids, self.ids.task_id[self.targets]
        edges = self.edge_start[:-1], self.edge_start[1:], self.in_root
        columns = ids.sequence, ids.task_id, ids.root, ids.call, self.topology.block, *edges
        for sequence, task_id, root, call, block, first, stop, in_root in _rows(*columns):
            function, operation = self._call(root, call)
            core_type = layout.CORE_TYPES[self.topology.blocks[block].unit]
            successors = "".join([f",{n}" for n in successor_ids[first:stop].tolist()])
            yield (
                f"{sequence},{task_id},{root},{function.hash},{operation['opmagic']},{block},"
                f"{operation['calleehash']},{core_type},{operation['subgraphid']},-1,{in_root}"
                f"{successors}\n"
            )

    def static_topology(self) -> Iterator[str]:
        """The graph inside the last root, as its first instance had it."""
        tasks = np.flatnonzero(self.ids.root == len(self.functions.roots) - 1)
        tasks = tasks[: len(self.functions.roots[-1].operations)] if len(tasks) else tasks
        columns = self.topology.block[tasks], self.edge_start[tasks], self.in_root[tasks]
        calls = self.ids.call[self.targets]
        entries = [
            {
                "taskId": call,
                "successors": calls[first : first + count].tolist(),
                "funcName": self.functions.leaves[block].magic_name,
                "semanticLabel": self.topology.blocks[block].label,
            }
            for call, (block, first, count) in enumerate(_rows(*columns))
        ]
        yield json.dumps(entries)

    def profile(self) -> Iterator[str]:
        placed = self.placed
        order = np.lexsort((placed.end, placed.start, placed.core))
        bounds = np.searchsorted(placed.core[order], np.arange(len(placed.core_types) + 1))
        columns = self.ids.sequence, self.ids.task_id, self.topology.block, placed.start, placed.end
        yield "["
        for core, (first, stop) in enumerate(itertools.pairwise(bounds)):
            yield ",\n" * (core > 0)
            yield f'{{"blockIdx":{core},"coreType":"{placed.core_types[core]}","tasks":['
            yield from _joined(
                f'{{"seqNo":{sequence},"taskId":{task_id},"leafIndex":{block},'
                f'"execStart":{start},"execEnd":{end}}}'
                for sequence, task_id, block, start, end in _rows(
                    *(column[order[first:stop]] for column in columns)
                )
            )
            yield "]}"
        yield "]\n"

    def swimlane(self) -> Iterator[str]:
        about = {"kernel": self.run.name, "backend": self.run.backend}
        yield f'{{"otherData":{json.dumps(about)},"traceEvents":['
        yield from _joined(itertools.chain(self._metadata(), self._tasks(), self._arrows()))
        yield "\n]}\n"

    def _tids(self) -> Ints:
        return _FAKE_TID + 2 * (self.placed.core + 1)

    def _metadata(self) -> Iterator[str]:
        def event(name: str, tid: int, /, **args: str) -> str:
            fields = {"ph": "M", "cat": "__metadata", "name": name, "pid": 1, "tid": tid}
            return json.dumps(fields | {"args": args})

        run = self.run
        place = "CPU threads, shown as AIV lanes" if run.backend == "cpu" else run.arch
        source = f"{run.timeline.source} on {place}" if run.program else run.timeline.source
        yield event("process_name", 0, name="Machine View")
        yield event("process_labels", 0, labels=source)
        if (self.placed.core < 0).any():
            yield event("thread_name", _FAKE_TID, name="Fake Core_0")
        for number, kind in enumerate(self.placed.core_types, 1):
            yield event("thread_name", _FAKE_TID + 2 * number, name=f"{kind}_{number}")

    def _block_hints(self, root: int, call: int, block: int, ticks: Ints) -> tuple[str, str]:
        """The end of the name, and the arguments, that all of a root's calls of a block share."""
        function, operation = self._call(root, call)
        label = self.topology.blocks[block].label
        mean, longest, shortest = (f(ticks) / self.ticks for f in (np.mean, np.max, np.min))
        shared = {
            "color": label,
            "ioperand-hint": function.operand_hint(operation["ioperands"]),
            "ooperand-hint": function.operand_hint(operation["ooperands"]),
            "execution-hint": f"mean {mean:.2f} us, longest {longest} us, shortest {shortest} us",
            "wrapId": -1,
        }
        title = label or self.topology.blocks[block].name
        name = f"{function.position}-{operation['subgraphid']}({title})"
        return json.dumps(name)[1:], json.dumps(shared, separators=(",", ":"))[1:]

    def _tasks(self) -> Iterator[str]:
        ids, placed, blocks = self.ids, self.placed, self.topology.block
        ticks = np.where(placed.core < 0, self.ticks, placed.end - placed.start)
        counts = np.bincount(blocks, minlength=len(self.topology.blocks))
        by_block = np.split(ticks[np.argsort(blocks, kind="stable")], np.cumsum(counts))
        hints: dict[tuple[int, int], tuple[str, str]] = {}
        rows = _rows(*ids, blocks, self._tids(), placed.start / self.ticks, ticks / self.ticks)
        for number, row in enumerate(rows):
            sequence, instance, call, task_id, root, block, tid, start, duration = row
            if (root, block) not in hints:
                hints[root, block] = self._block_hints(root, call, block, by_block[block])
            name, shared = hints[root, block]
            function, operation = self._call(root, call)
            task = f"{sequence}-{instance}-{call}"
            yield (
                f'{{"ph":"X","cat":"event","id":{number},"name":"{task}-{name},"pid":1,"tid":{tid},'
                f'"ts":{start},"dur":{duration},"args":{{"taskId":{task_id},"seqNo":{sequence},'
                f'"event-hint":"Task:[{task}], rootHash:{function.hash}, '
                f"callOpMagic:{operation['opmagic']}, leafHash:{operation['calleehash']}, "
                f'TaskId:{task_id}",{shared}}}'
            )

    def _arrows(self) -> Iterator[str]:
        placed, tids = self.placed, self._tids()
        drawn = np.flatnonzero((placed.core[self.sources] >= 0) & (placed.core[self.targets] >= 0))
        if len(drawn) > ARROW_LIMIT:
            drawn = drawn[np.lexsort((-placed.end[self.sources[drawn]], self.targets[drawn]))]
            drawn = drawn[changes(self.targets[drawn])]
        sources, targets = self.sources[drawn], self.targets[drawn]
        leaves = np.round(placed.end[sources] / self.ticks - layout.FLOW_LEAD_US, 4).clip(0)
        rows = _rows(tids[sources], leaves, tids[targets], placed.start[targets] / self.ticks)
        shared = '"cat":"machine-view-last-dep","name":"machine-view-last-dep","pid":1'
        for number, (from_tid, from_us, to_tid, to_us) in enumerate(rows):
            yield f'{{"ph":"s",{shared},"id":{number},"tid":{from_tid},"ts":{from_us}}}'
            yield f'{{"ph":"f",{shared},"id":{number},"tid":{to_tid},"ts":{to_us},"bp":"e"}}'


def write_debug_files(run: Run, folder: Path) -> None:
    export = _Export(run)
    contents = {
        layout.PROGRAM: [json.dumps(export.functions.json(), separators=(",", ":"))],
        layout.STATIC_TOPOLOGY: export.static_topology(),
        layout.TOPOLOGY: export.dynamic_topology(),
        layout.PROFILE: export.profile(),
        layout.SWIMLANE: export.swimlane(),
    }
    for name, pieces in contents.items():
        with open(folder / name, "w", encoding="ascii", newline="\n") as file:
            file.writelines(pieces)
