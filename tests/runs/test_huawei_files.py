import json
import re

import numpy as np
import pytest

import pypto
from pypto.error import PyptoRtError
from pypto.runs.files import RunFileError
from tests.runs import huawei_files

layouts = pytest.mark.parametrize("old", [True, False], ids=["old", "new"])
origins = pytest.mark.parametrize("simulated", [True, False], ids=["simulator", "card"])


def check_launch(run):
    timeline, topology = run.timeline, run.topology
    assert timeline.source == "loaded"
    assert timeline.latency_us == pytest.approx(14.5)
    assert [lane.name for lane in timeline.lanes] == ["AIC_1", "AIC_2", "AIV_25", "AIV_26"]
    order = np.argsort(timeline.task)
    assert timeline.task[order].tolist() == [0, 1, 3, 4, 5]
    assert timeline.lane[order].tolist() == [0, 1, 2, 2, 3]
    np.testing.assert_allclose(timeline.start[order], [0, 0.5, 6, 7.5, 12], atol=1e-9)
    np.testing.assert_allclose(timeline.end[order], [4, 5, 8, 9, 14.5], atol=1e-9)
    assert list(zip(topology.edge_source, topology.edge_target, strict=True)) == huawei_files.EDGES
    assert topology.batch.tolist() == [0, 0, 0, 0, 0, 1, 1]
    assert topology.root.tolist() == [0, 0, 0, 0, 1, 2, 2]
    assert run.explanation.critical_path[-1] == 5


@layouts
@origins
def test_whole_folder(tmp_path, old, simulated):
    huawei_files.write(tmp_path, old, simulated)
    run = pypto.load_run(tmp_path)
    check_launch(run)
    assert (run.name, run.backend) == ("attention", "sim" if simulated else "npu")
    assert [block[:4] for block in run.topology.blocks] == [
        ("qk <b>ü</b>", "cube", "model.py", 10),
        ("hub", "other", "", 0),
        ("add", "vector", "model.py", 12),
    ]


@layouts
@origins
def test_swimlane_alone_under_any_name(tmp_path, old, simulated):
    swimlane = huawei_files.write(tmp_path / "whole", old, simulated)
    run = pypto.load_run(swimlane.rename(tmp_path / "merged_swimlane (1).json"))
    check_launch(run)
    assert (run.backend, run.program, run.tile_sites) == ("sim" if simulated else "npu", None, ())
    with pytest.raises(PyptoRtError, match="hold no kernel"):
        run.retile({0: (8, 8)})


@layouts
@origins
def test_profile_without_a_swimlane(tmp_path, old, simulated):
    huawei_files.write(tmp_path, old, simulated).unlink()
    if simulated:
        check_launch(pypto.load_run(tmp_path))
        return
    with pytest.raises(RunFileError, match=r"prof_data\.json: .*arch="):
        pypto.load_run(tmp_path)
    check_launch(pypto.load_run(tmp_path, arch="DAV_2201"))
    assert pypto.load_run(tmp_path, arch="DAV_3510").timeline.latency_us == pytest.approx(0.725)


def test_files_saved_again_on_windows(tmp_path):
    huawei_files.write(tmp_path, old=True, simulated=False)
    for path in tmp_path.iterdir():
        path.write_text(path.read_text() + "\n\n", encoding="utf-8-sig", newline="\r\n")
    check_launch(pypto.load_run(tmp_path))


def test_loaded_timeline_saves_but_never_over_the_originals(tmp_path):
    swimlane = huawei_files.write(tmp_path / "theirs", old=True, simulated=False)
    original, run = swimlane.read_bytes(), pypto.load_run(swimlane)
    check_launch(pypto.load_run(run.save(tmp_path / "ours")))
    with pytest.raises(RunFileError, match="Choose another folder"):
        run.save(tmp_path / "theirs")
    assert swimlane.read_bytes() == original


@layouts
@pytest.mark.parametrize("name", ["merged_swimlane.json", "dyn_topo.txt", "program.json"])
def test_truncated_file_is_named(tmp_path, old, name):
    huawei_files.write(tmp_path, old, simulated=False)
    whole = (tmp_path / name).read_bytes()
    for length in range(0, len(whole) - 3, len(whole) // 40):
        (tmp_path / name).write_bytes(whole[:length])
        with pytest.raises(RunFileError, match=f"^{re.escape(str(tmp_path / name))}: "):
            pypto.load_run(tmp_path)


@pytest.mark.parametrize(
    "content",
    [
        b"null",
        b"[]",
        b'{"cells": []}',
        b"\x89PNG\r\n\x1a\n\xff",
        b"[" * 100_000,
        b'{"traceEvents": [{"ph": "X", "name": "mm", "pid": 1, "tid": 1, "ts": 0, "dur": 1}]}',
    ],
    ids=["null", "empty", "notebook", "image", "nested", "torch trace"],
)
def test_foreign_file_is_named(tmp_path, content):
    (tmp_path / "merged_swimlane.json").write_bytes(content)
    with pytest.raises(RunFileError, match=r"merged_swimlane\.json: it "):
        pypto.load_run(tmp_path)


@pytest.mark.parametrize(
    ("name", "right", "wrong", "message"),
    [
        ("dyn_topo.txt", ",10002,", ",,", "line 4 has an empty column"),
        ("dyn_topo.txt", str(huawei_files.ROOT), "9.22E+18", "line 2 is not whole numbers"),
        ("dyn_topo.txt", ",", ";", "line 2 follows no known header"),
        ("tilefwk_L1_prof_data.json", "AIC", "aic", "coreType 'aic'"),
    ],
)
def test_edit_that_would_be_misread_is_refused(tmp_path, name, right, wrong, message):
    huawei_files.write(tmp_path, old=True, simulated=False).unlink()
    (tmp_path / name).write_text((tmp_path / name).read_text().replace(right, wrong))
    with pytest.raises(RunFileError, match=message):
        pypto.load_run(tmp_path, arch="DAV_2201")


def test_wrong_folder_points_at_the_right_one(tmp_path):
    for name in ("output_20270101_120000_000001_7", "output_20270102_120000_000001_7"):
        (tmp_path / name).mkdir()
    with pytest.raises(RunFileError, match="the newest is output_20270102"):
        pypto.load_run(tmp_path)
    with pytest.raises(RunFileError, match="missing: there is no such file"):
        pypto.load_run(tmp_path / "missing")


def test_python_in_an_operand_hint_is_not_evaluated(tmp_path):
    swimlane = huawei_files.write(tmp_path, old=False, simulated=False)
    document = json.loads(swimlane.read_text())
    document["traceEvents"][-2]["args"]["ioperand-hint"] = f"open({str(tmp_path / 'ran')!r}, 'w')"
    swimlane.write_text(json.dumps(document))
    check_launch(pypto.load_run(tmp_path))
    assert not (tmp_path / "ran").exists()
