import threading
import warnings

import pytest
import torch

import pypto
from pypto.error import FeError, PyptoRtError
from pypto.frontend.launch import TileWarning, choose_backend
from pypto.frontend.recording import Scope, record
from tests.runs.kernels import F32, accumulate, randn, scale, scale_arguments


@pytest.fixture(autouse=True)
def no_backend_variable(monkeypatch):
    monkeypatch.delenv("PYPTO_BACKEND", raising=False)


@pytest.mark.parametrize(
    ("scope", "variable", "run_mode", "device", "expected"),
    [
        (Scope(), None, None, "cpu", "cpu"),
        (Scope(default_backend="sim"), None, None, "cpu", "sim"),
        (Scope(default_backend="sim"), "cpu", None, "cpu", "cpu"),
        (Scope(backend="cpu"), "sim", 1, "virtual", "cpu"),
        (Scope(), "cpu", 1, "virtual", "cpu"),
        (Scope(), None, 1, "npu", "sim"),
        (Scope(default_backend="sim"), None, None, "npu", "npu"),
        (Scope(), None, None, "virtual", "sim"),
        (Scope(), None, 0, "cpu", "sim"),
        (Scope(), "cpu", None, "meta", "sim"),
    ],
)
def test_first_rule_that_applies_chooses(monkeypatch, scope, variable, run_mode, device, expected):
    if variable:
        monkeypatch.setenv("PYPTO_BACKEND", variable)
    call = scale.trace(*scale_arguments())._replace(run_mode=run_mode, device=device)
    assert choose_backend(call, scope) == expected


def test_warm_launch_still_sees_the_variable(monkeypatch):
    x, out = scale_arguments()
    scale(x, out)
    scale(x, out)
    monkeypatch.setenv("PYPTO_BACKEND", "gpu")
    with pytest.raises(FeError, match="PYPTO_BACKEND must be 'cpu', 'sim' or 'npu', not 'gpu'"):
        scale(x, out)


def test_npu_without_a_card_is_an_error_and_writes_nothing():
    x, out = scale_arguments()
    with pytest.raises(PyptoRtError), pypto.backend("npu"):
        scale(x, out)
    assert not out.any()


@pytest.mark.parametrize(("backend", "source"), [("cpu", "measured"), ("sim", "estimated")])
def test_profile_launches_exactly_once(backend, source):
    x, total = randn(32, 64), torch.ones(32, 64)
    run = pypto.profile(accumulate, x, total, backend=backend)
    assert (run.backend, run.timeline.source) == (backend, source)
    assert run.timeline.latency_us > 0
    assert run.timeline.count.sum() == len(run.topology)
    torch.testing.assert_close(total, x + 1)


def test_profile_of_something_that_launches_nothing():
    with pytest.raises(PyptoRtError, match="launched no kernel"):
        pypto.profile(lambda: None)


def test_arch_reaches_the_trace_and_is_undone():
    @pypto.jit
    def which(out: F32):
        pypto.set_vec_tile_shapes(8)
        out[:] = pypto.full([8], float(pypto.platform.npuarch[4:]), pypto.DT_FP32)

    out = torch.zeros(8)
    run = pypto.profile(which, out, arch="DAV_3510")
    assert (run.arch, out[0]) == ("DAV_3510", 3510)
    assert run.on(arch="DAV_1001").results()["out"][0] == 1001
    which(out)
    assert out[0] == 2201


def test_sim_warns_once_of_a_tile_that_a_card_refuses():
    x, out = scale_arguments(512, 512)
    with pypto.backend("sim"):
        with pytest.warns(TileWarning, match="overflows the UB") as caught:
            scale(x, out, tile=(512, 512))
        with warnings.catch_warnings(action="error"):
            scale(x, out, tile=(512, 512))
    assert caught[0].filename.endswith("kernels.py")
    torch.testing.assert_close(out, x.exp() * 2)


def test_cpu_and_the_workbench_do_not_warn():
    x, out = scale_arguments(512, 512)
    runs = []
    with warnings.catch_warnings(action="error"):
        scale(x, out, tile=(512, 256))
        with record(runs.append, backend="sim"):
            scale(x, out, tile=(512, 256))
    assert runs[0].diagnostics.errors


def test_compile_stage_traces_without_running():
    @pypto.jit(host_options={"compile_stage": pypto.CompStage.TENSOR_GRAPH})
    def double(x: F32, out: F32):
        pypto.set_vec_tile_shapes(16, 64)
        out[:] = x + x

    x, out = scale_arguments()
    double(x, out)
    assert len(pypto.profile(double, x, out).topology) == 8
    assert not out.any()


def test_listener_sees_stages_then_values_then_the_run():
    x, total, events = randn(8, 64), torch.ones(8, 64), []

    def on_values(run, before, after):
        events.append("values")
        assert torch.equal(before["total"], torch.ones(8, 64))
        assert torch.equal(after["total"], x + 1)

    with record(
        lambda run: events.append("run"),
        on_stage=lambda stage, run: events.append((stage, bool((total == 1).all()))),
        on_values=on_values,
    ):
        accumulate(x, total)
    assert events == [("traced", True), ("compiled", True), "values", "run"]


def test_copies_from_before_overlap_as_the_arguments_did():
    x, seen = randn(8, 64), {}
    with record(lambda run: None, on_values=lambda run, before, after: seen.update(before)):
        accumulate(x, x)
    assert seen["x"].data_ptr() == seen["total"].data_ptr() != x.data_ptr()
    torch.testing.assert_close(seen["x"] * 2, x)


def test_listener_bounds_what_is_kept():
    x, total, runs = torch.ones(8, 64), torch.zeros(8, 64), []
    budgets = iter([2**20, 0] + [None] * 98)
    with record(runs.append, keep=lambda program: next(budgets)):
        for _ in range(100):
            accumulate(x, total)
    assert [run.inputs.bytes for run in runs] == [2 * x.nbytes, 0]
    assert (total == 100).all()


def test_scopes_nest_and_belong_to_their_thread():
    x, out = scale_arguments()
    outer, elsewhere = [], []
    with record(outer.append, backend="cpu"):
        inner = pypto.profile(scale, x, out, backend="sim")
        thread = threading.Thread(target=lambda: elsewhere.append(pypto.profile(scale, x, out)))
        thread.start()
        thread.join()
        scale(x, out)
    assert [run.backend for run in outer] == ["sim", "cpu"]
    assert outer[0] is inner
    assert elsewhere[0].backend == "sim"
