import ast
import json
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch

import pypto
from pypto.runs.files import debug_writer, latest_debug_folder, layout
from tests.runs.kernels import layer, layer_arguments, layer_result, scale, scale_arguments

DEBUG = {"compile_debug_mode": 1, "runtime_debug_mode": 1}


@pytest.fixture
def base(tmp_path, monkeypatch):
    monkeypatch.setenv("TILE_FWK_OUTPUT_DIR", str(tmp_path / "reports"))
    monkeypatch.chdir(tmp_path)
    return tmp_path / "reports"


def check_files_agree(folder):
    """Joins the five files as their specification does, and gives the rows by task."""
    header, *lines = (folder / "dyn_topo.txt").read_text().splitlines()
    assert header == (
        "seqNo,taskId,rootIndex,rootHash,opmagic,leafIndex,leafHash,coreType,psgId,wrapId,"
        "staticSuccCount,successors"
    )
    rows = {tuple(row[:2]): row for row in ([int(n) for n in line.split(",")] for line in lines)}
    assert len(rows) == len(lines)
    program, profile, swimlane, static = (
        json.loads((folder / f"{name}.json").read_text())
        for name in ("program", "tilefwk_L1_prof_data", "merged_swimlane", "topo")
    )
    functions = {function["hash"]: function for function in program["functions"]}
    for function in functions.values():
        tensors = {tensor["magic"]: tensor["rawtensor"] for tensor in function["tensors"]}
        assert set(tensors.values()) <= {raw["rawmagic"] for raw in function["rawtensors"]}
        for operation in function["operations"]:
            assert {*operation["ioperands"], *operation["ooperands"]} <= set(tensors)
    calls = {(key, op["opmagic"]): op for key, f in functions.items() for op in f["operations"]}
    timed = {(t["seqNo"], t["taskId"]): (core, t) for core in profile for t in core["tasks"]}
    events = swimlane["traceEvents"]
    names = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
    bars = {(e["args"]["seqNo"], e["args"]["taskId"]): e for e in events if e["ph"] == "X"}
    assert rows.keys() == timed.keys() == bars.keys()
    for key, row in rows.items():
        sequence, task, _, root, opmagic, leaf_index, leaf, _, psg, _, near, *successors = row
        (core, times), bar = timed[key], bars[key]
        assert (functions[str(root)]["graphtype"], functions[str(leaf)]["graphtype"]) == (2, 3)
        assert calls[str(root), opmagic]["calleehash"] == str(leaf)
        assert times["leafIndex"] == leaf_index
        assert names[bar["tid"]] == f"{core['coreType']}_{core['blockIdx'] + 1}"
        assert bar["ts"] == times["execStart"] / 50
        assert bar["dur"] == (times["execEnd"] - times["execStart"]) / 50
        assert re.match(rf"{sequence}-{task >> 16}-{task & 0xFFFF}-\d+-{psg}\(", bar["name"])
        assert f"leafHash:{leaf}" in bar["args"]["event-hint"]
        inside = [successor >> 16 == task >> 16 for successor in successors]
        assert inside == [True] * near + [False] * (len(successors) - near)
        assert all((sequence, successor) in rows for successor in successors)
    assert ast.literal_eval(bar["args"]["ooperand-hint"])
    assert all(
        0 <= successor < len(static) for entry in static for successor in entry["successors"]
    )
    return rows, timed


@pytest.mark.parametrize("backend", ["cpu", "sim"])
def test_debug_launch_writes_five_files_that_agree(base, backend):
    x, w, length, out, config = layer_arguments()
    with pypto.options(debug_options=DEBUG):
        run = pypto.profile(layer, x, w, length, out, config, backend=backend)
    (folder,) = base.iterdir()
    assert re.fullmatch(r"output_\d{8}_\d{6}_\d{6}_\d+", folder.name)
    assert Path(latest_debug_folder()) == folder
    rows, timed = check_files_agree(folder)
    assert len(rows) == len(run.topology)
    assert (folder / "CostModelSimulationOutput/merged_swimlane.json").exists() == (
        backend == "sim"
    )
    torch.testing.assert_close(out, layer_result(x, w, length))
    assert pypto.load_run(folder).inputs.bytes == length.nbytes
    if backend == "sim":
        assert sum(len(row[11:]) for row in rows.values()) == len(run.topology.edge_target) > 0
        for key, row in rows.items():
            assert timed[key][0]["coreType"] == ("AIV", "AIC")[row[7]]
            for successor in row[11:]:
                assert timed[key][1]["execEnd"] <= timed[key[0], successor][1]["execStart"]


def test_nothing_is_written_without_the_options(base, tmp_path):
    scale(*scale_arguments())
    pypto.profile(scale, *scale_arguments())
    assert not list(tmp_path.iterdir())


def test_each_launch_of_each_thread_gets_its_own_folder(base):
    def launch(_):
        with pypto.options(debug_options=DEBUG):
            scale(*scale_arguments())

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(launch, range(8)))
    assert [len(check_files_agree(folder)[0]) > 0 for folder in base.iterdir()] == [True] * 8


def test_results_survive_a_folder_that_cannot_be_made(base):
    base.write_text("a file")
    x, out = scale_arguments()
    with pypto.options(debug_options=DEBUG), pytest.warns(RuntimeWarning, match="not written"):
        scale(x, out)
    torch.testing.assert_close(out, x.exp() * 2)


def test_batches_become_sequence_numbers(tmp_path):
    with pypto.options(runtime_options={"stitch_function_max_num": 2}):
        run = pypto.profile(layer, *layer_arguments())
    rows, _ = check_files_agree(run.save(tmp_path))
    assert {sequence for sequence, _ in rows} == {0, 1}


def test_root_too_large_for_a_task_id_continues_as_another(tmp_path, monkeypatch):
    monkeypatch.setattr(layout, "CALL_BITS", 2)
    monkeypatch.setattr(layout, "INSTANCE_BITS", 1)
    folder = pypto.profile(scale, *scale_arguments(80, 128)).save(tmp_path)
    rows = [line.split(",")[:2] for line in (folder / "dyn_topo.txt").read_text().split()[1:]]
    assert rows == [[str(task // 8), str(task % 8)] for task in range(10)]


@pytest.mark.parametrize("alone", [False, True])
def test_our_export_reads_back_as_huaweis_would(tmp_path, alone):
    run = pypto.profile(layer, *layer_arguments())
    run.save(tmp_path)
    for path in list(tmp_path.iterdir()):
        if path.name == "run.json" or (alone and path.name != "merged_swimlane.json"):
            path.unlink()
    loaded = pypto.load_run(tmp_path)
    np.testing.assert_array_equal(loaded.topology.edge_source, run.topology.edge_source)
    np.testing.assert_array_equal(loaded.topology.edge_target, run.topology.edge_target)
    ours, theirs = (r.timeline.span_of_task(len(run.topology)) for r in (run, loaded))
    start = run.timeline.start[ours]
    np.testing.assert_allclose(loaded.timeline.start[theirs], start - start.min(), atol=0.021)
    assert (loaded.name, loaded.backend) == ("layer", "sim")
    assert {block.label for block in loaded.topology.blocks} == {"project", "normalise"}


def test_many_dependencies_leave_one_arrow_per_task(tmp_path, monkeypatch):
    monkeypatch.setattr(debug_writer, "ARROW_LIMIT", 1)
    run = pypto.profile(layer, *layer_arguments())
    events = json.loads((run.save(tmp_path) / "merged_swimlane.json").read_text())["traceEvents"]
    arrows = sum(event["ph"] == "f" for event in events)
    assert arrows == len(set(run.topology.edge_target)) < len(run.topology.edge_target)
