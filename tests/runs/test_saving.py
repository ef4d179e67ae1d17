import errno
import itertools
import json
import os
import shutil

import numpy as np
import pytest
import torch

import pypto
from pypto.error import PyptoRtError
from pypto.runs.files import RunFileError, archive, codec, folders, native, reading
from pypto_lab.gallery import EXAMPLES
from pypto_lab.tuning.storage import SWEEP
from tests.runs.kernels import layer, layer_arguments, layer_result, scale, scale_arguments


def assert_same_columns(a, b):
    for name in codec.FIELDS[type(a).__name__]:
        np.testing.assert_equal(getattr(a, name), getattr(b, name))


@pytest.mark.parametrize("backend", ["sim", "cpu"])
def test_nothing_is_lost(tmp_path, backend):
    arguments = layer_arguments()
    run = pypto.profile(layer, *arguments, backend=backend, arch="DAV_3510")
    run = run.rerun({"config.rows": 64}).retile({1: (4, 64)})
    loaded = pypto.load_run(run.save(tmp_path / "a folder ü"))
    for name in ("name", "backend", "chip", "tile_sites", "diagnostics", "source", "overrides"):
        assert getattr(loaded, name) == getattr(run, name)
    assert str(loaded.program) == str(run.program)
    assert [str(s.program) for s in loaded.plan.stages] == [str(s.program) for s in run.plan.stages]
    assert_same_columns(run.topology, loaded.topology)
    assert_same_columns(run.timeline, loaded.timeline)
    assert repr(loaded.explanation) == repr(run.explanation)
    numbers = [sorted(map(str, one.topology.numbers(3).items())) for one in (run, loaded)]
    assert numbers[0] == numbers[1]
    assert bool(loaded.code) == (backend == "cpu")
    torch.testing.assert_close(loaded.results()["out"], layer_result(*arguments[:3]))
    again = [one.on("sim").retile({1: (8, 64)}).timeline.latency_us for one in (run, loaded)]
    assert again[0] == again[1]
    assert_same_columns(run.timeline, pypto.load_run(loaded.save(tmp_path / "again")).timeline)


@pytest.mark.parametrize("backend", ["sim", "cpu"])
def test_launch_without_tasks(tmp_path, backend):
    run = pypto.profile(layer, *layer_arguments(length=0), backend=backend)
    assert len(pypto.load_run(run.save(tmp_path)).topology) == 0


@pytest.mark.parametrize("name", EXAMPLES)
def test_gallery_programs_survive(name):
    example = EXAMPLES[name]
    program = example.kernel.trace(*example.arguments("small")).specialization.program
    graph, arrays = codec.encode(program)
    decoded = codec.decode(json.loads(json.dumps(graph, allow_nan=False)), arrays)
    assert str(decoded) == str(program)
    assert decoded.tile_sites == program.tile_sites


def test_loaded_run_is_never_executed(tmp_path):
    loaded = pypto.load_run(pypto.profile(scale, *scale_arguments()).save(tmp_path))
    with pytest.raises(PyptoRtError, match="simulated but not executed"):
        _ = loaded.on("cpu").timeline
    with pytest.raises(PyptoRtError, match="cannot be traced again"):
        loaded.rerun(factor=3)


@pytest.fixture(scope="module")
def two_runs():
    return [pypto.profile(scale, *scale_arguments(rows)) for rows in (16, 32)]


def test_full_disk_leaves_the_earlier_run(tmp_path, monkeypatch, two_runs):
    def fill_disk(run, staging):
        (staging / "merged_swimlane.json").write_text('{"traceEv')
        raise OSError(errno.ENOSPC, "No space left on device")

    two_runs[0].save(tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    monkeypatch.setattr(folders, "write_debug_files", fill_disk)
    with pytest.raises(OSError, match="No space"):
        two_runs[1].save(tmp_path)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize("earlier", [True, False])
def test_kill_at_any_step_leaves_one_whole_run_or_none(tmp_path, monkeypatch, two_runs, earlier):
    folder, moments, replace = tmp_path / "run", [], os.replace
    if earlier:
        two_runs[0].save(folder)

    def remember_then_replace(source, target):
        moments.append(shutil.copytree(folder, tmp_path / str(len(moments))))
        replace(source, target)

    monkeypatch.setattr(os, "replace", remember_then_replace)
    two_runs[1].save(folder)
    monkeypatch.undo()
    if earlier:
        assert pypto.load_run(moments[0]).results()["x"].shape == (16, 128)
    else:
        with pytest.raises(RunFileError, match=r"holds no run\.json"):
            pypto.load_run(moments[0])
    assert len(moments) == 7
    for moment in (*moments[1:], folder):
        assert pypto.load_run(moment).results()["x"].shape == (32, 128)


def test_saving_again_keeps_the_users_other_files(tmp_path, two_runs):
    (tmp_path / "notes.txt").write_text("mine")
    for run in two_runs:
        run.save(tmp_path)
    assert (tmp_path / "notes.txt").read_text() == "mine"
    assert len(list(tmp_path.iterdir())) == 8


def test_json_may_be_laid_out_again_but_not_changed(tmp_path, two_runs):
    path = two_runs[0].save(tmp_path) / "run.json"
    document = json.loads(path.read_text())
    text = json.dumps(document, indent=2, sort_keys=True)
    path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert len(pypto.load_run(tmp_path).topology) == 2
    path.write_text(text.replace("128", "129"))
    with pytest.raises(RunFileError, match=r"run\.json: it was changed or damaged"):
        pypto.load_run(tmp_path)
    path.write_text(json.dumps(document | {"version": 99}))
    with pytest.raises(RunFileError, match=r"version 99.*Upgrade pypto-lab"):
        pypto.load_run(tmp_path)


def test_wrong_arrays_are_named(tmp_path, two_runs):
    first, second = (run.save(tmp_path / name) for run, name in zip(two_runs, "ab", strict=True))
    arrays = first / "arrays.npz"
    whole = arrays.read_bytes()
    flipped = whole[:2000] + bytes([whole[2000] ^ 1]) + whole[2001:]
    damages = itertools.chain(
        [lambda: shutil.copy(second / "arrays.npz", arrays), arrays.unlink],
        [lambda: np.savez(arrays, id=np.array([print], object))],
        [lambda: np.savez_compressed(arrays, id=np.zeros(10**7))],
        (lambda data=data: arrays.write_bytes(data) for data in (b"", whole[:-30], flipped)),
    )
    for damage in damages:
        damage()
        with pytest.raises(RunFileError, match=r"arrays\.npz"):
            pypto.load_run(first)


def test_file_over_the_limit_is_refused_unread(tmp_path):
    with open(tmp_path / "merged_swimlane.json", "wb") as file:
        file.truncate(reading.TEXT_LIMIT + 2**20)
    with pytest.raises(RunFileError, match="513 MiB is over the limit of 512 MiB"):
        pypto.load_run(tmp_path)


def test_what_could_not_be_opened_is_not_saved(tmp_path, monkeypatch, two_runs):
    monkeypatch.setattr(archive, "ARRAYS_LIMIT", 1000)
    with pytest.raises(RunFileError, match="over the limit"):
        two_runs[0].save(tmp_path)
    assert not list(tmp_path.iterdir())


def test_saving_onto_a_file_names_it_and_keeps_it(tmp_path):
    (notes := tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(RunFileError, match=r"notes\.txt: it is a file"):
        pypto.profile(scale, *scale_arguments()).save(notes)
    assert notes.read_text() == "mine"


@pytest.mark.parametrize("kind", [native.RUN, SWEEP], ids=["run", "sweep"])
def test_no_save_overwrites_a_file_that_only_has_its_name(tmp_path, kind):
    for name in (kind.document, kind.arrays, *kind.exports):
        (tmp_path / name).write_text('{"learning rate": 0.1}')
        with pytest.raises(RunFileError, match=f"{name}: saving would overwrite it"):
            kind.save(tmp_path, {})
        assert [path.read_text() for path in tmp_path.iterdir()] == ['{"learning rate": 0.1}']
        (tmp_path / name).unlink()


def test_a_save_that_was_cut_short_can_be_replaced(tmp_path, two_runs):
    os.truncate(two_runs[0].save(tmp_path) / "run.json", 200)
    assert len(pypto.load_run(two_runs[1].save(tmp_path)).topology) == 4


def test_a_renamed_document_opens_and_a_mere_part_says_so(tmp_path, two_runs):
    document = two_runs[0].save(tmp_path) / "run.json"
    assert pypto.load_run(document.rename(tmp_path / "run (1).json")).program.name == "scale"
    for name in ("arrays.npz", "dyn_topo.txt"):
        with pytest.raises(RunFileError, match=f"{name}: it is only one part of a run"):
            pypto.load_run(tmp_path / name)
