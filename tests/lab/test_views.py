"""What Python tells the views, checked against torch and against what the kernels do."""

import dataclasses
import json
import sys

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import pypto
from pypto.ir.errors import PyptoError
from pypto.runs.checking import compare_values
from pypto_lab import picture, show, wire, write_report
from pypto_lab.__main__ import main
from pypto_lab.session import Launch, Session
from pypto_lab.summary import summarise
from pypto_lab.views.wrong import Wrong


@dataclasses.dataclass(frozen=True)
class Config:
    tile: list


@pypto.jit
def rows(x: pypto.Tensor([pypto.DYNAMIC, 48]), out: pypto.Tensor([pypto.DYNAMIC, 48]), config):
    pypto.set_vec_tile_shapes(4, 32)
    for i in pypto.loop(0, x.shape[0], config.tile[0]):
        shifted = x[i : i + config.tile[0], :] + 1
        out[i:, :] = shifted * shifted


@pypto.jit
def product(a: pypto.Tensor(), b: pypto.Tensor(), c: pypto.Tensor()):
    pypto.set_cube_tile_shapes([32, 64], [16, 32], [16, 48])
    c[:] = pypto.matmul(a, b, pypto.DT_FP32, b_trans=True)


@pypto.jit
def increment(x: pypto.Tensor(), out: pypto.Tensor()):
    pypto.set_vec_tile_shapes(2, 2, 8, 8)
    out[:] = x + 1


X = torch.randn(21, 48, generator=torch.Generator().manual_seed(0))


def session_of(run):
    session = Session()
    session.load([Launch(run)])
    return session


def rows_session(**options):
    return session_of(pypto.profile(rows, X, torch.zeros_like(X), Config([8]), **options))


def product_session():
    return session_of(
        pypto.profile(product, torch.ones(100, 64), torch.ones(96, 64), torch.ones(100, 96))
    )


def operand(session, name):
    (block,) = session.scene()["blocks"]
    return [item["name"] for item in block["operands"]].index(name)


def field(scene, label):
    return next(x for card in scene["knobs"] for x in card["fields"] if x["label"] == label)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.lists(st.integers(1, 19), min_size=1, max_size=4))
def test_tiles_cover_each_element_once(shape):
    x = torch.empty(shape, device="meta")
    session = session_of(pypto.profile(increment, x, torch.empty_like(x)))
    grid = session.grid(0, operand(session, "out"))
    touched = np.zeros(grid["shape"], int)
    for offsets, extent in zip(grid["offsets"], grid["extent"], strict=True):
        touched[tuple(map(slice, offsets, offsets + extent, strict=True))] += 1
    assert touched.size == x.numel() and (touched == 1).all()


@pytest.mark.parametrize("backend", ["sim", "cpu"])
def test_heat_maps_hold_the_kernels_values(backend):
    session = rows_session(backend=backend)
    expected = {"x": X, "shifted = add": X[16:] + 1, "out": (X + 1) ** 2}
    for name, values in expected.items():
        heat = session.values(0, operand(session, name), instance=2, slice=[0, 0])
        np.testing.assert_allclose(heat["data"], values, rtol=1e-6)


@pytest.mark.parametrize(("backend", "code"), [("sim", "pto."), ("cpu", "define ")])
def test_every_stage_has_a_listing(backend, code):
    session = rows_session(backend=backend)
    stages = range(len(session.scene()["stages"]))
    texts = ["\n".join(row["text"] for row in session.listing(stage)) for stage in stages]
    assert all(texts) and texts[0].startswith("kernel rows") and code in texts[-2]


def test_a_heat_map_says_why_it_is_empty():
    with pytest.raises(PyptoError, match="were not kept"):
        rows_session(input_budget=0).values(0, 0, 0, [0, 0])


def test_matmul_operands_have_letters_and_levels():
    session = product_session()
    grids = {name: session.grid(0, operand(session, name)) for name in "abc"}
    assert [grid["letters"] for grid in grids.values()] == ["M×K", "N×K", "M×N"]
    assert grids["a"]["levels"] == {"L0": [32, 16], "L1": [64, 32]}


def test_l0_keeps_dividing_l1():
    session = product_session()
    for label, value in (("m L0", 128), ("n L1", 64), ("k L0", 48), ("m L1", 32)):
        scene = session.turn(field(session.scene(), label)["id"], value)
        assert field(scene, label)["value"] == value
        (site,) = session.current.run.tile_sites
        assert all(size % axis[0] == 0 for axis in site.shape[:3] for size in axis)


def test_an_int_inside_a_dataclass_turns_and_resets():
    session = rows_session()
    knob = field(session.scene(), "config.tile[0]")
    assert len(session.turn(knob["id"], 4)["blocks"][0]["instances"]) == 6
    assert session.tuned_source().startswith("# Call it with config.tile[0] = 4\n")
    assert session.reset()["start"] is None


def test_a_change_that_fails_leaves_the_run_on_show():
    session = rows_session()
    before = session.current
    with pytest.raises(PyptoError):
        session.turn(field(session.scene(), "config.tile[0]")["id"], 0)
    assert session.current is before


def test_comparison_is_by_source_line():
    session = rows_session()
    session.turn(field(session.scene(), "axis 0")["id"], 8)
    (row,) = session.comparison()["lines"]
    assert row["text"] == "out[i:, :] = shifted * shifted"
    assert (row["before"]["tasks"], row["after"]["tasks"]) == (12, 6)


def test_a_retiled_call_says_so_in_the_source():
    session = rows_session()
    scene = session.turn(field(session.scene(), "axis 0")["id"], 8)
    assert any(row["text"].endswith("shapes(4, 32)  # now 8, 32") for row in scene["source"])


def failed(run, expected, actual):
    mismatches = compare_values({"out": expected}, {"out": actual})
    return Launch(run, wrong=tuple(map(Wrong.of, mismatches)))


def test_what_differs_between_processors_is_in_the_picture_and_not_the_summary():
    run, expected = rows_session().current.run, torch.ones_like(X)
    here, there = expected.clone(), expected.clone()
    here[5:], there[5:] = 1.23454, 1.23456
    here[9, 9], there[9, 9] = 1.00199, 1.00201  # Either side of the tolerance.
    launches = [failed(run, expected, actual) for actual in (here, there)]
    assert [launch.wrong[0].total for launch in launches] == [767, 768]
    (summary,) = set(map(summarise, launches))
    assert summary.endswith("check FAILED\n  about 76% of out is wrong, first at out[5, 0]")
    sessions = Session("timeline"), Session("timeline")
    for session, launch in zip(sessions, launches, strict=True):
        session.load([launch])
    assert picture.draw(sessions[0]) != picture.draw(sessions[1])


@pytest.mark.parametrize(("expected", "actual"), [(1234567, 1234568), (1.0, 1.000001)])
def test_a_wrong_element_never_reads_like_the_right_one(expected, actual):
    (wrong,) = failed(None, *torch.from_numpy(np.array([[expected], [actual]]))).wrong
    assert wrong.examples == {0: f"out[0] is {actual}, not {expected}"}


def test_a_script_gets_the_summary_alone(capsys):
    show(rows_session().current.run)
    summary, hint = capsys.readouterr().out.splitlines()
    assert summary.startswith("rows on sim") and "write_report" in hint


def test_only_requests_can_be_called():
    with pytest.raises(ValueError, match="no request"):
        rows_session().answer("load", {})


def test_large_integers_cross_the_wire_unharmed():
    text, (narrow, wide) = wire.pack([np.array([1, -2]), np.array([2**40])])
    assert [item["$array"] for item in json.loads(text)] == ["int32", "float64"]
    assert np.frombuffer(narrow, np.int32).tolist() == [1, -2]
    assert np.frombuffer(wide).tolist() == [2**40]


@pytest.mark.parametrize("backend", ["sim", "cpu"])
def test_a_launch_with_no_tasks_can_be_shown(backend, tmp_path):
    run = pypto.profile(rows, X[:0], X[:0].clone(), Config([8]), backend=backend)
    assert picture.draw(session_of(run)).startswith(b"\x89PNG")
    assert write_report(run, tmp_path / "report.html").stat().st_size > 10_000


@pytest.mark.parametrize("kept", ["*", "merged_swimlane.json"])
def test_report_of_a_saved_run(tmp_path, monkeypatch, kept):
    folder = rows_session().current.run.save(tmp_path / "run")
    for path in set(folder.glob("*.*")) - set(folder.glob(kept)):
        path.unlink()
    monkeypatch.setattr(sys, "argv", ["pypto_lab", "report", str(folder)])
    main()
    assert "<title>" in (folder / "report.html").read_text("utf-8")
    assert picture.draw(session_of(pypto.load_run(folder))).startswith(b"\x89PNG")


def test_a_name_stays_text_in_a_report(tmp_path):
    run = dataclasses.replace(rows_session().current.run, name="</title><script>alert(1)")
    assert "<script>alert" not in write_report(run, tmp_path / "report.html").read_text("utf-8")


def test_a_report_needs_a_run(tmp_path):
    with pytest.raises(TypeError, match="write_report takes a Run, not str"):
        write_report("folder", tmp_path / "report.html")


def test_report_of_a_folder_with_no_run(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["pypto_lab", "report", str(tmp_path)])
    with pytest.raises(SystemExit, match=tmp_path.name):
        main()
