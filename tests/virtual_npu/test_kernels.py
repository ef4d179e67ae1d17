"""Test programs as they are written for a card: npu tensors in, values and files out."""

import pytest
import torch

import pypto
from pypto.frontend.recording import record

Ints = pypto.Tensor([pypto.STATIC, pypto.STATIC], pypto.DT_INT32)
Bytes = pypto.Tensor([pypto.STATIC, pypto.STATIC], pypto.DT_INT8)


def on_device(*shape, dtype=torch.int32):
    return torch.randint(-100, 100, shape, dtype=dtype, device="npu:0")


@pypto.frontend.jit(runtime_options={"device_sched_mode": 2})
def repeat(step: Ints, total: Ints, times, side=8):
    pypto.set_vec_tile_shapes(side, side)
    for turn in pypto.loop(times, name="turns", idx_name="turn"):
        if turn == 0:
            total.move(pypto.clone(step))
        else:
            total.move(total + step)


def test_a_parameter_carries_through_a_loop_and_each_call_sees_new_data():
    torch.npu.set_device(0)
    for _ in range(2):
        step, total = on_device(12, 20), on_device(12, 20)
        repeat(step, total, 7, side=16)
        torch.npu.synchronize()
        torch.testing.assert_close(total, 7 * step)


def test_npu_tensors_choose_the_simulator():
    runs = []
    with record(runs.append):
        repeat(on_device(12, 20), on_device(12, 20), 7)
    assert [run.timeline.source for run in runs] == ["estimated"]


def test_int8_products_are_exact():
    @pypto.frontend.jit
    def project(left: Bytes, right: Bytes, out: Ints):
        pypto.set_vec_tile_shapes(8, 32)
        pypto.set_cube_tile_shapes([16, 16], [32, 64], [32, 32])
        out.move(pypto.matmul(left, right, pypto.DT_INT32) - out)

    left, right = on_device(24, 400, dtype=torch.int8), on_device(400, 40, dtype=torch.int8)
    out = on_device(24, 40)
    expected = left.int() @ right.int() - out
    project(left, right, out)
    torch.testing.assert_close(out, expected)


def test_names_outlive_their_blocks_and_keep_their_values():
    @pypto.frontend.jit
    def lag(counter: Ints, out: Ints):
        pypto.set_vec_tile_shapes(8, 32)
        for stride in (1, 10, 100):
            if stride > 1:
                seen = counter * 2
            counter[:] = counter + stride
        out[:] = seen

    counter, out = on_device(4, 8), torch.zeros(4, 8, dtype=torch.int32, device=0)
    start = counter.clone()
    lag(counter, out)
    torch.testing.assert_close((counter, out), (start + 111, (start + 11) * 2))


def test_a_kernel_sees_the_platform_and_the_options_around_it():
    seen = []

    @pypto.frontend.jit(runtime_options={"run_mode": pypto.RunMode.SIM})
    def look(x: pypto.Tensor([pypto.DYNAMIC, 8], pypto.DT_INT32)):
        seen.append((pypto.platform.npuarch, pypto.get_pass_options()["vec_nbuffer_setting"]))
        pypto.set_vec_tile_shapes(8, 32)
        for row in pypto.loop(x.shape[0]):
            x[row : row + 1, :] = x[row : row + 1, :] * 0

    x = on_device(3, 8)
    with pypto.options(pass_options={"vec_nbuffer_setting": {2: 8}}):
        look(x)
    assert set(map(str, seen)) == {"('DAV_2201', {2: 8})"} and not x.any()


def test_the_soc_version_follows_the_platform(monkeypatch):
    monkeypatch.setattr(pypto.platform, "npuarch", "DAV_3510")
    assert torch.npu.get_soc_version() == 260


def test_debug_files_follow_the_environment_at_each_launch(tmp_path, monkeypatch):
    for folder in (tmp_path / "first", tmp_path / "second"):
        monkeypatch.setenv("TILE_FWK_OUTPUT_DIR", str(folder))
        with pypto.options(debug_options={"compile_debug_mode": 1, "runtime_debug_mode": 1}):
            repeat(on_device(12, 20), on_device(12, 20), 7)
        (launch,) = folder.iterdir()
        assert {path.name for path in launch.iterdir()} >= {
            "dyn_topo.txt",
            "merged_swimlane.json",
            "program.json",
            "tilefwk_L1_prof_data.json",
            "topo.json",
        }


def test_a_captured_launch_runs_on_replay():
    step, total = on_device(12, 20), torch.zeros(12, 20, dtype=torch.int32).npu()
    graph = torch.npu.NPUGraph()
    with torch.npu.graph(graph):
        repeat(step + 1, total, 7)
        negated = -total
    assert not total.any()
    for _ in range(2):
        step.random_(50)
        graph.replay()
        torch.testing.assert_close(negated, -7 * (step + 1))


def test_transposed_npu_tensors_are_read_and_written_in_place():
    step, total, graph = on_device(20, 12), on_device(20, 12), torch.npu.NPUGraph()
    with torch.npu.graph(graph):
        repeat(step.T, total.T, 7)
    step.random_(50)
    graph.replay()
    torch.testing.assert_close(total, 7 * step)


def test_cpu_and_npu_tensors_do_not_mix():
    total = on_device(12, 20)
    before = total.clone()
    with pytest.raises(pypto.error.PyptoError, match="npu"):
        repeat(total.cpu(), total, 7)
    assert torch.equal(total, before)
