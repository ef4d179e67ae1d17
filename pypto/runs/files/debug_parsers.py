"""Parses each of Huawei's debug files, in either layout, into plain rows."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pypto.runs.files import layout
from pypto.runs.files.reading import RunFileError, read_json, reading
from pypto.timing import Lane

Key = tuple[int, int]
"""`seqNo` and `taskId`, which join the files."""

_LANE_KINDS: dict[str, Any] = {name: kind for kind, name in layout.LANE_TYPES.items()}
_UNITS = {"AIC": "cube", "AIV": "vector"}
_UNIT_OF_CORE_TYPE = {number: unit for unit, number in layout.CORE_TYPES.items()}
_EVENT_NAME = re.compile(r"\d+-(\d+)-(\d+)-(\d+-\d+)(?:\((.*)\))?", re.DOTALL)
_LEAF_HASH = re.compile(r"leafHash:(\d+)")
_WORKLESS_LANES = ("HUB", "Fake Core")
_MARKERS = ("COPY", "L1_TO", "L0C_TO", "PHASE", "SYNC", "BAR")
# Only a card's free-running counter gives times this large, in microseconds.
_ABSOLUTE_US = 1e9


class Task(NamedTuple):
    instance: int
    call: int
    unit: str
    leaf: str
    """The leaf's hash, or else anything that its calls share."""
    label: str = ""
    title: str = ""
    root: str = ""
    opmagic: int = 0


@dataclass
class Tasks:
    by_key: dict[Key, Task] = field(default_factory=dict)
    edges: list[tuple[Key, Key]] = field(default_factory=list)


@dataclass
class Capture:
    """A swimlane or a profile. A span is its task, lane, start and duration in microseconds."""

    tasks: Tasks = field(default_factory=Tasks)
    lanes: list[Lane] = field(default_factory=list)
    spans: list[tuple[Key, int, float, float]] = field(default_factory=list)
    about: dict[str, Any] = field(default_factory=dict)

    def add_span(self, key: Key, lane: int, start: float, duration: float) -> None:
        if not (abs(start) < 1e18 and 0 <= duration < 1e18):
            raise ValueError(f"task {key[1]} starts at {start} and lasts {duration}")
        self.spans.append((key, lane, start, duration))

    @property
    def has_card_clock(self) -> bool:
        return self.spans[0][2] > _ABSOLUTE_US


def _integer(value: Any) -> int:
    number = int(value)
    if (number != float(value) and abs(number) < 2**53) or not 0 <= number < 2**63:
        raise ValueError(f"{value!r} is not the number of a task, batch or core")
    return number


def as_text(value: Any) -> str:
    """JSON can hold half a surrogate pair, which nothing could print."""
    return str(value or "").encode(errors="replace").decode()


def _key(record: dict[str, Any]) -> Key:
    return _integer(record["seqNo"]), _integer(record["taskId"])


def _nearest(times: list[float], wanted: list[float]) -> list[int]:
    order = np.argsort(times, kind="stable")
    ordered = np.asarray(times)[order]
    return order[np.searchsorted((ordered[1:] + ordered[:-1]) / 2, wanted)].tolist()


def _arrow_ends(
    arrows: list[dict[str, Any]], times: dict[Any, list[tuple[float, Key]]]
) -> dict[Any, Key]:
    """By the arrow's id, the task of its track whose time is closest to the arrow's."""
    by_track: dict[Any, list[dict[str, Any]]] = {}
    for arrow in arrows:
        by_track.setdefault((arrow["pid"], arrow["tid"]), []).append(arrow)
    ends = {}
    for track, own in by_track.items():
        if tasks := times.get(track):
            found = _nearest([time for time, _ in tasks], [float(arrow["ts"]) for arrow in own])
            ends.update({arrow["id"]: tasks[at][1] for arrow, at in zip(own, found, strict=True)})
    return ends


def _event_task(event: dict[str, Any], key: Key, core_type: str) -> Task:
    named = _EVENT_NAME.match(as_text(event["name"]))
    instance, call, leaf, title = named.groups("") if named else (0, key[1], event["name"], "")
    if hashed := _LEAF_HASH.search(event["args"].get("event-hint", "")):
        leaf = hashed[1]
    label = as_text(event["args"].get("color"))
    return Task(int(instance), int(call), _UNITS.get(core_type, "other"), leaf, label, title)


def parse_swimlane(document: dict[str, Any]) -> Capture:
    phases: dict[str, list[dict[str, Any]]] = {phase: [] for phase in "MXsf"}
    for event in document["traceEvents"]:
        phases.get(event["ph"], []).append(event)
    names = {
        (event["pid"], event["tid"]): as_text(event["args"]["name"])
        for event in phases["M"]
        if event["name"] == "thread_name"
    }
    capture = Capture(about=dict(document.get("otherData") or {}))
    lanes: dict[str, int] = {}
    for _, title in sorted(names.items()):
        if (kind := _LANE_KINDS.get(title.rpartition("_")[0])) and title not in lanes:
            lanes[title] = len(lanes)
            capture.lanes.append(Lane(title, kind))

    starts: dict[Any, list[tuple[float, Key]]] = {}
    ends: dict[Any, list[tuple[float, Key]]] = {}
    for event in phases["X"] if lanes else ():
        track = pid, tid = event["pid"], event["tid"]
        # Tasks that overlap on a core go on the track after its own.
        name = names.get(track) or names.get((pid, tid - 1))
        if "taskId" not in event.get("args", ()) and not (
            name in lanes and event.get("cat") == "event"
        ):
            continue
        if name is None:
            raise ValueError(f"a task is on the thread {tid}, which has no name")
        key, start, duration = _key(event["args"]), float(event["ts"]), float(event["dur"])
        capture.tasks.by_key[key] = _event_task(event, key, name.rpartition("_")[0])
        starts.setdefault(track, []).append((start, key))
        ends.setdefault(track, []).append((start + duration - layout.FLOW_LEAD_US, key))
        if not name.startswith(_WORKLESS_LANES):
            if name not in lanes:
                lanes[name] = len(lanes)
                capture.lanes.append(Lane(name, "scheduler"))
            capture.add_span(key, lanes[name], start, duration)
    producers, consumers = _arrow_ends(phases["s"], ends), _arrow_ends(phases["f"], starts)
    capture.tasks.edges = [(producers[n], consumers[n]) for n in producers.keys() & consumers]
    return capture


def parse_profile(cores: list[dict[str, Any]], ticks_per_us: int) -> Capture:
    capture = Capture()
    for core in sorted(cores, key=lambda core: core["blockIdx"]):
        core_type = core["coreType"]
        if kind := _LANE_KINDS.get(core_type):
            capture.lanes.append(Lane(f"{core_type}_{_integer(core['blockIdx']) + 1}", kind))
        elif core_type != "HUB":
            raise ValueError(f"the coreType {core_type!r} is not AIC, AIV, AI-CPU or HUB")
        for entry in core["tasks"] or ():
            key, old = _key(entry), "leafIndex" not in entry
            leaf = str(entry["subGraphId" if old else "leafIndex"])
            unit = _UNITS.get(core_type, "other")
            capture.tasks.by_key[key] = Task(*_split_id(key[1], old), unit, leaf)
            if kind:
                start, ticks = entry["execStart"], entry["execEnd"] - entry["execStart"]
                lane = len(capture.lanes) - 1
                capture.add_span(key, lane, start / ticks_per_us, ticks / ticks_per_us)
    return capture


def _split_id(task_id: int, old: bool) -> tuple[int, int]:
    call_bits = layout.OLD_CALL_BITS if old else layout.CALL_BITS
    instance_bits = layout.OLD_INSTANCE_BITS if old else layout.INSTANCE_BITS
    return (task_id >> call_bits) % 2**instance_bits, task_id % 2**call_bits


def _topology_rows(path: Path) -> Iterator[tuple[list[int], list[int], bool]]:
    """Each task's fixed columns and successors, and whether the layout is the old one."""
    columns = 0
    with open(path, encoding="utf-8-sig", newline="") as file:
        for line, row in enumerate(csv.reader(file), 1):
            fields = [text for part in row if (text := part.strip())]
            if not fields or fields[0][0].isalpha():
                if tuple(fields[:-1]) in (layout.OLD_COLUMNS, layout.NEW_COLUMNS):
                    columns = len(fields) - 1
                continue
            if not columns:
                header = ",".join(layout.OLD_COLUMNS[:3])
                problem = f"line {line} follows no known header ({header},... with commas)."
                raise RunFileError(path, problem)
            try:
                numbers = list(map(int, fields))
            except ValueError as error:
                raise RunFileError(path, f"line {line} is not whole numbers ({error}).") from None
            fixed, successors = numbers[:columns], numbers[columns:]
            old = columns == len(layout.OLD_COLUMNS)
            if len(fixed) < columns or (not old and fixed[-1] > len(successors)):
                raise RunFileError(path, f"line {line} is cut short.")
            if not all(",".join(row).replace(" ", "").lstrip(",").split(",")[:columns]):
                raise RunFileError(path, f"line {line} has an empty column.")
            yield fixed, successors, old
    if not columns:
        raise ValueError("it has no header")


def read_topology(path: Path) -> Tasks:
    tasks = Tasks()
    with reading(path, "a task list of Huawei's PyPTO"):
        for fixed, successors, old in _topology_rows(path):
            sequence, task_id, _, root, opmagic, _, leaf, core_type, *_ = fixed
            key = _integer(sequence), _integer(task_id)
            unit = _UNIT_OF_CORE_TYPE.get(core_type, "other")
            place = _split_id(task_id, old)
            tasks.by_key[key] = Task(*place, unit, str(leaf), root=str(root), opmagic=opmagic)
            tasks.edges += [(key, (sequence, successor)) for successor in successors]
    for (sequence, task_id), successor in tasks.edges:
        if successor not in tasks.by_key:
            problem = (
                f"task {task_id} of batch {sequence} leads to {successor[1]}, which is not listed"
            )
            raise RunFileError(path, f"{problem}. Is the file cut short?")
    return tasks


class Leaf(NamedTuple):
    name: str
    file: str
    line: int


@dataclass
class Names:
    """What `program.json` adds: leaves by hash, and labels by root hash and `opmagic`."""

    kernel: str = ""
    leaves: dict[str, Leaf] = field(default_factory=dict)
    labels: dict[tuple[str, int], str] = field(default_factory=dict)


def read_program(path: Path) -> Names:
    names = Names()
    with reading(path, "a program of Huawei's PyPTO"):
        for function in read_json(path)["functions"]:
            digest, operations = str(function["hash"]), function.get("operations") or []
            if function.get("functype") == 2:
                names.kernel = as_text(function.get("rawname"))
            for call in operations:
                if call.get("calleehash") and call.get("semantic_label"):
                    names.labels[digest, call["opmagic"]] = as_text(call["semantic_label"]["label"])
            working = [op for op in operations if not op.get("opcode", "").startswith(_MARKERS)]
            main = (working or operations or [function])[-1]
            name = as_text(main.get("opcode")).lower()
            place = as_text(main.get("file")), _integer(max(main.get("line", 0), 0))
            names.leaves[digest] = Leaf("matmul" if name.startswith("a_mul") else name, *place)
    return names
