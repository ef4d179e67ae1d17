"""Launches on the stand-in card, as users make them."""

import json
import subprocess
import sys

import numpy as np
import pytest
import torch

import pypto
from pypto import doctor
from pypto.backends import npu
from pypto.backends.npu import schedule, tools
from pypto.chips import get_chip
from pypto.ir.errors import PassError, PyptoRtError, VerifyError
from tests.npu import kernels
from tests.npu.harness import check, traced

pytestmark = pytest.mark.full


def fresh(kernel):
    """The kernel with nothing built yet."""
    return pypto.jit(kernel.__wrapped__)


def integers(*shape):
    return torch.randint(-4, 5, shape).float()


def test_one_build_serves_every_size_in_three_launches(card):
    executable, weight = None, integers(32, 32)
    for rows in (16, 2000, 37, 0):
        before, out = card.launches, torch.ones(rows, 32)
        program, arguments = traced(kernels.layers, integers(rows, 32), weight, out)
        executable = check(card, program, arguments, executable=executable)
        assert card.launches - before == (3 if rows else 0)


@pytest.mark.parametrize("budget", [schedule.WORKSPACE_BYTES, 1024])
def test_control_flow_follows_the_tensors_of_each_launch(card, monkeypatch, budget):
    monkeypatch.setattr(schedule, "WORKSPACE_BYTES", budget)
    executable, x = None, integers(60, 32)
    for offsets in ([0, 30, 32, 32, 60], [0, 1, 20, 45, 47]):
        traces = traced(kernels.segment_sums, x, torch.tensor(offsets), torch.ones(4, 32))
        executable = check(card, *traces, executable=executable)


def test_scalars_that_the_kernel_computes_or_writes(card):
    @pypto.jit
    def kernel(x: kernels.Rows, counts: pypto.Tensor(), out: kernels.Rows):
        pypto.set_vec_tile_shapes(8, 32)
        doubled = counts * 2
        for row in pypto.loop(doubled[0, 1]):
            out[row:, :] = x[row : row + 1, :] + 1
            counts[0, 2] = row + 10

    counts = torch.tensor([[1, 3, 5, 7]], dtype=torch.int32)
    check(card, *traced(kernel, integers(9, 32), counts, torch.ones(9, 32)))


def test_tiles_larger_than_the_buffer_and_in_place(card):
    @pypto.jit
    def kernel(wide: pypto.Tensor(), deep: pypto.Tensor(), square: pypto.Tensor()):
        pypto.set_vec_tile_shapes(2, 20_000)
        wide[:] = pypto.softmax(wide, 1)
        pypto.set_vec_tile_shapes(200, 200)
        square[:] = pypto.erfc(square) - pypto.amax(square, 0, keepdim=True)
        pypto.set_vec_tile_shapes(5, 8, 64)
        deep[:] = pypto.softmax(deep, 0)

    tensors = torch.randn(3, 20_000), torch.randn(5, 20, 70), torch.randn(200, 200)
    check(card, *traced(kernel, *tensors), rtol=1e-4, atol=1e-6)


def test_bad_offsets_and_indices_are_errors_at_the_users_line(card):
    x, out = integers(60, 32), torch.ones(2, 32)
    with pypto.backend("npu"):
        with pytest.raises(PyptoRtError, match="negative") as raised:
            kernels.segment_sums(x, torch.tensor([0, -9, 60]), out)
        assert raised.value.source.file == kernels.__file__ and card.launches == 0
        index = torch.zeros(2, 32, dtype=torch.int64)
        index[1, 7] = 2**40
        with pytest.raises(PyptoRtError, match=f"index {2**40} is out of range.* size 32"):
            fresh(kernels.pick)(x[:2].clone(), index, out)
    assert out.eq(1).all()


def test_an_unsupported_operation_writes_nothing(card):
    @pypto.jit
    def kernel(x: pypto.Tensor(), out: pypto.Tensor(), wide: pypto.Tensor()):
        pypto.set_vec_tile_shapes(8, 8)
        out[:] = x + 1
        wide[:] = pypto.exp(wide)

    x, out, wide = torch.ones(8, 8), torch.ones(8, 8), torch.ones(8, 8).double()
    with pytest.raises(PassError, match="DT_DOUBLE"), pypto.backend("npu"):
        kernel(x, out, wide)
    assert out.eq(1).all() and card.launches == 0


def test_a_launch_that_the_runtime_refuses_is_an_error(card):
    kernel, x, out = fresh(kernels.double), integers(9, 40), torch.ones(9, 40)
    with pypto.backend("npu"):
        for _ in ("compared with the CPU", "not compared"):
            card.refusal = 507_000
            with pytest.raises(PyptoRtError, match=r"did not launch mul.*error 507000") as raised:
                kernel(x, out)
            assert raised.value.source.file == kernels.__file__
            card.refusal = 0
            kernel(x, out.zero_())
            assert torch.equal(out, x * 2)


@pytest.mark.parametrize("overlap", [lambda x: x[:40].expand(9, 40), lambda x: x.unfold(0, 40, 3)])
def test_rows_that_overlap_in_shared_memory(arch, card, overlap):
    @pypto.jit
    def kernel(rows: pypto.Tensor(), x: pypto.Tensor(), out: pypto.Tensor()):
        pypto.set_vec_tile_shapes(8, 32)
        out[:] = rows * 2 + x[0:40]

    x, out = integers(64), torch.ones(9, 40)
    expected = overlap(x) * 2 + x[:40]
    with pypto.backend("npu"):
        kernel(overlap(x), x, out)
    assert torch.equal(out, expected)


@pytest.fixture
def miscompiling(monkeypatch):
    build = tools.compile_library
    wrong = lambda source, *rest: build(source.replace("TMULS(", "TADDS("), *rest)  # noqa: E731
    monkeypatch.setattr(tools, "compile_library", wrong)


def test_a_card_that_disagrees_with_the_cpu_is_an_error(card, miscompiling):
    kernel, x, out = fresh(kernels.double), torch.full((9, 40), 5.0), torch.ones(9, 40)
    for _ in range(2):
        with pytest.raises(VerifyError, match=r"360 of the 360 elements of `out`.*7.0.*10.0"):
            pypto.profile(kernel, x, out, backend="npu")
        assert out.eq(1).all()


def test_the_comparison_can_be_turned_off(card, miscompiling, monkeypatch):
    monkeypatch.setenv("PYPTO_NPU_VERIFY", "0")
    out = torch.ones(9, 40)
    pypto.profile(fresh(kernels.double), torch.full((9, 40), 5.0), out, backend="npu")
    assert out.eq(7).all()


def test_only_the_first_launch_is_compared(card):
    program, arguments = traced(kernels.double, x := integers(9, 40), x)
    seen = []

    def reference(copies):
        seen.append(copies.memory[0].clone())
        copies.memory[0].mul_(2)

    before, executable = x.clone(), npu.build(program, npu.device_chip(), reference=reference)
    executable.launch(arguments)
    executable.launch(arguments)
    assert len(seen) == 1 and torch.equal(seen[0].view_as(x), before)
    assert torch.equal(x, before * 4)


def test_a_kernel_for_another_chip_is_refused(card):
    with pytest.raises(PyptoRtError, match="built for DAV_3510, and the card is a Ascend910B1"):
        pypto.profile(kernels.double, *integers(2, 8, 8), backend="npu", arch="DAV_3510")


def test_profile_has_a_measured_span_for_every_task(arch, card, tmp_path):
    x, weight, out = integers(1008, 32), integers(32, 32), torch.ones(1008, 32)
    run = pypto.profile(kernels.layers, x, weight, out, backend="npu")
    assert torch.equal(out, (x + 1) @ weight * 2)
    timeline, topology, chip = run.timeline, run.topology, get_chip(arch)
    assert timeline.source == "measured" and sorted(timeline.task) == list(range(len(topology)))
    assert (timeline.end >= timeline.start).all() and timeline.end.max() == timeline.latency_us > 0
    span = timeline.span_of_task(len(topology))
    earlier, later = span[topology.edge_source], span[topology.edge_target]
    assert (timeline.end[earlier] <= timeline.start[later]).all()
    kinds = [timeline.lanes[lane].kind for lane in timeline.lane]
    assert kinds == [topology.blocks[block].unit for block in timeline.block]
    assert len(np.unique(timeline.lane)) == chip.cube_cores + chip.vector_cores

    run.save(tmp_path / "run")
    assert pypto.load_run(tmp_path / "run").timeline.source == "measured"
    swimlane = json.loads(next(tmp_path.rglob("merged_swimlane.json")).read_text())
    assert sum(event["ph"] == "X" for event in swimlane["traceEvents"]) >= len(topology)


def test_the_magic_runs_on_the_card(card):
    from IPython.core.interactiveshell import InteractiveShell

    shell = InteractiveShell.instance()
    try:
        shell.run_line_magic("load_ext", "pypto_lab")
        shell.user_ns.update(double=kernels.double, x=integers(9, 40), out=torch.ones(9, 40))
        shell.run_cell("%%pypto --backend npu -o run\ndouble(x, out)").raise_error()
        names = shell.user_ns
        assert names["run"].timeline.source == "measured" and card.launches
        assert torch.equal(names["out"], names["x"] * 2)
    finally:
        InteractiveShell.clear_instance()


def test_listings_need_only_ptoas():
    run = pypto.profile(kernels.layers, integers(9, 32), integers(32, 32), torch.ones(9, 32))
    shown = npu.listings(run.plan)
    assert "pto.tmatmul" in shown["PTO"]
    assert all(word in shown["C++"] for word in ("TMATMUL(", "wait_flag(", "<<<"))


def test_ptoas_checks_catch_missing_sync(monkeypatch):
    flags = tuple(flag for flag in tools.PTOAS_FLAGS if flag != "--enable-insert-sync")
    monkeypatch.setattr(tools, "PTOAS_FLAGS", flags)
    program, _ = traced(kernels.double, *integers(2, 8, 8))
    with pytest.raises(PassError, match="coverage"):
        tools.translate(npu.plan_for(program, get_chip("DAV_2201")))


def test_doctor_with_a_card(card, capsys):
    status, report = doctor.main(), capsys.readouterr().out
    assert status == 0, report
    assert "Ascend910B1, DAV_2201, 24 cube" in report and report.count(" tasks in ") == 6


def test_doctor_reports_a_wrong_result(card, capsys, miscompiling, monkeypatch):
    x = integers(9, 40)
    trial = doctor.Trial("double", fresh(kernels.double), (x,), x * 2)
    monkeypatch.setattr(doctor, "_trials", lambda: [trial])
    assert doctor.main() == 1
    assert "FAILED   double: the card and the CPU disagree" in capsys.readouterr().out


def test_doctor_command_with_only_ptoas():
    done = subprocess.run([sys.executable, "-m", "pypto", "doctor"], capture_output=True, text=True)
    assert done.stdout.count("ptoas accepts it for both chips") == 6 or npu.has_card()
