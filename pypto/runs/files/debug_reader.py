"""Joins whichever of Huawei's debug files are present into a Run."""

from pathlib import Path

import numpy as np

from pypto.chips import Chip
from pypto.runs.files import layout
from pypto.runs.files.debug_parsers import (
    Capture,
    Key,
    Leaf,
    Names,
    Tasks,
    as_text,
    parse_profile,
    parse_swimlane,
    read_program,
    read_topology,
)
from pypto.runs.files.reading import RunFileError, read_json, reading
from pypto.runs.run import Run, check_backend
from pypto.timing import BlockInfo, Timeline, Topology
from pypto.timing.arrays import changes

_TIMELINES = (layout.SWIMLANE, layout.SIMULATOR_PROFILE, layout.PROFILE)
_EXPECTED = "a swimlane or profile of Huawei's PyPTO"


def find_timeline(folder: Path) -> Path | None:
    paths = (at / name for name in _TIMELINES for at in (folder, folder / layout.SIMULATOR_FOLDER))
    return next((path for path in paths if path.exists()), None)


def _read_capture(path: Path, chip: Chip | None) -> Capture:
    document = read_json(path)
    if isinstance(document, list) and document and "ph" in document[0]:
        document = {"traceEvents": document}
    if not isinstance(document, list):
        return parse_swimlane(document)
    if path.name == layout.SIMULATOR_PROFILE:
        capture = parse_profile(document, layout.SIMULATOR_TICKS_PER_US)
        capture.about["backend"] = "sim"
        return capture
    capture = parse_profile(document, layout.ticks_per_us(chip))
    if capture.spans and chip is None:
        raise RunFileError(
            path,
            "it counts ticks and does not say how long one is. Name the chip, as in "
            '`load_run(path, arch="DAV_2201")`.',
        )
    capture.about["backend"] = "npu"
    return capture


def _topology(tasks: Tasks, capture: Capture, names: Names) -> tuple[Topology, dict[Key, int]]:
    keys = sorted(tasks.by_key, key=lambda key: (key[0], *tasks.by_key[key][:2], key[1]))
    numbers = {key: number for number, key in enumerate(keys)}
    kinds: dict[tuple[str, str, str], int] = {}
    blocks: list[BlockInfo] = []
    rows = []
    for key in keys:
        task = tasks.by_key[key]
        seen = capture.tasks.by_key.get(key, task)
        shown = "" if seen.label == "fake" else seen.label
        label = names.labels.get((task.root, task.opmagic), shown)
        block = kinds.setdefault((task.leaf, task.unit, label), len(kinds))
        if block == len(blocks):
            leaf = names.leaves.get(task.leaf, Leaf("", "", 0))
            is_hub = task.unit == "other" and task.leaf == "0"
            title = "" if seen.title == "fake" else seen.title
            name = "hub" if is_hub else title or label or leaf.name or f"leaf {block}"
            blocks.append(BlockInfo(name, task.unit, leaf.file, leaf.line, label))
        rows.append((block, key[0], task.instance))
    column, sequence, instance = np.array(rows, np.int64).reshape(-1, 3).T
    pairs = [(numbers[a], numbers[b]) for a, b in tasks.edges if a != b]
    sources, targets = np.array(pairs, np.int64).reshape(-1, 2).T
    root, batch = np.cumsum(changes(sequence, instance)) - 1, np.cumsum(changes(sequence)) - 1
    return Topology.from_edges(blocks, column, sources, targets, root, batch), numbers


def _timeline(capture: Capture, topology: Topology, numbers: dict[Key, int]) -> Timeline:
    keys, lane, start, duration = zip(*capture.spans, strict=True)
    task = np.array([numbers[key] for key in keys], np.int64)
    lanes, starts = np.array(lane, np.int64), np.array(start) - min(start)
    if capture.has_card_clock:
        # A double has no more digits than these left, and a tick is a nanosecond or more.
        starts = starts.round(3)
    ends = starts + duration
    on_core = np.array([lane.kind != "scheduler" for lane in capture.lanes])[lanes]
    latency = float(ends[on_core].max() - starts[on_core].min())
    columns = lanes, starts, ends, topology.block[task], task, np.ones_like(task)
    return Timeline("loaded", tuple(capture.lanes), *columns, latency)


def load_debug_files(path: Path, chip: Chip | None) -> Run:
    """`path` is a swimlane or a profile. Under its usual name, the files beside it are read too."""
    simulated = path.absolute().parent.name == layout.SIMULATOR_FOLDER
    folder = path.absolute().parents[1] if simulated else path.parent
    with reading(path, _EXPECTED):
        capture = _read_capture(path, chip)
        if not any(capture.lanes[lane].kind != "scheduler" for _, lane, _, _ in capture.spans):
            raise RunFileError(
                path, f"it has no task on an AIC or AIV core, so is not {_EXPECTED}."
            )
        tasks, names = capture.tasks, Names()
        if path.name in _TIMELINES and (folder / layout.PROGRAM).exists():
            names = read_program(folder / layout.PROGRAM)
        if path.name in _TIMELINES and (folder / layout.TOPOLOGY).exists():
            tasks = read_topology(folder / layout.TOPOLOGY)
            if unlisted := [key for key, *_ in capture.spans if key not in tasks.by_key]:
                raise RunFileError(
                    folder / layout.TOPOLOGY,
                    f"it lacks task {unlisted[0][1]} of batch {unlisted[0][0]}, which {path.name} "
                    "has. It is cut short or from another launch; without it the rest will open.",
                )
        topology, numbers = _topology(tasks, capture, names)
        timeline = _timeline(capture, topology, numbers)
        origin = "npu" if capture.has_card_clock and not simulated else "sim"
        backend = check_backend(capture.about.get("backend", origin))
    name = names.kernel or as_text(capture.about.get("kernel", folder.absolute().name))
    return Run(name, backend, chip).knowing(topology=topology, timeline=timeline)
