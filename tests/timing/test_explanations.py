import dataclasses
import linecache

import numpy as np
import pytest
import torch

import pypto
from pypto.runs.explanations import explain
from tests.timing import kernels
from tests.timing.kernels import latency, matmul_operands, meta, simulate


def main_cause(run):
    idle = run.explanation.idle_us
    return max(idle, key=idle.get)


def test_the_critical_path_of_a_chain_is_the_chain():
    run = simulate(kernels.running_sum, meta(400, 16), meta(4, 16))
    assert run.explanation.critical_path.tolist() == list(range(len(run.topology)))
    assert main_cause(run) == "dependency"
    finding = run.explanation.findings[1]
    assert "total + pypto.view" in linecache.getline(finding.file, finding.line)
    assert "(estimated)" in str(run.explanation)


def test_the_critical_path_runs_from_start_to_end_without_overlap():
    operands = [meta(1024, 128, dtype=torch.float16) for _ in range(4)]
    run = simulate(kernels.attention, *operands)
    path, timeline = run.explanation.critical_path, run.timeline
    assert timeline.end[path[-1]] == timeline.latency_us
    assert np.all(timeline.start[path[1:]] >= timeline.end[path[:-1]])
    assert not len(run.topology.predecessors(path[0]))


def test_each_cause_of_idling_is_told_apart():
    square = [meta(512, 512) for _ in range(3)]
    assert main_cause(simulate(kernels.add, *square, tile=(1, 32))) == "dispatch"
    assert main_cause(simulate(kernels.matmul, *matmul_operands(128, 8192, 512))) == "too few tasks"
    run = simulate(
        kernels.by_rows, meta(4096, 64), meta(4096, 64), runtime={"stitch_function_max_num": 2}
    )
    assert main_cause(run) == "stitch barrier"
    assert "stitch_function_max_num" in str(run.explanation)


def test_a_block_reports_its_bound_bytes_and_buffers():
    (report,) = simulate(kernels.add, *[meta(4096, 4096) for _ in range(3)]).explanation.blocks
    assert (report.bound, report.l2_hit_rate, report.padding) == ("memory bandwidth", 0, 0)
    assert (report.bytes_read, report.bytes_written) == (2**27, 2**26)
    assert [use[:2] for use in report.buffers] == [("UB", 2 * 64 * 256 * 4)]
    (report,) = simulate(
        kernels.blocked_matmul, *matmul_operands(3072, 3072, 3072)
    ).explanation.blocks
    assert report.bound == "cube"
    assert {use.name: use.bytes // 1024 for use in report.buffers} == {
        "L1": 192,
        "L0A": 16,
        "L0B": 32,
        "L0C": 128,
    }


def test_timelines_without_the_model_are_explained_too():
    run = simulate(kernels.two_stages, meta(512, 512), meta(512, 512))
    loaded = dataclasses.replace(run.timeline, source="loaded", simulation=None)
    assert np.array_equal(
        explain(loaded, run.topology).critical_path, run.explanation.critical_path
    )
    assert "(loaded)" in str(explain(loaded, None))
    operands = torch.rand(64, 64), torch.rand(64, 64)
    measured = pypto.profile(pypto.jit(kernels.by_rows), *operands, backend="cpu")
    assert "threads" in str(measured.explanation)


def test_advice_is_ranked_and_following_it_gives_what_it_promised():
    operands = [meta(512, 512) for _ in range(3)]
    run = simulate(kernels.add, *operands, tile=(2, 64))
    gains = [advice.gain for advice in run.advice]
    assert gains == sorted(gains, reverse=True) and gains[0] > 0.5
    assert any(advice.tiles for advice in run.advice) and any(
        advice.options for advice in run.advice
    )
    for advice in run.advice:
        options = {"runtime": advice.options.get("runtime"), "passes": advice.options.get("pass")}
        followed = simulate(kernels.add, *operands, tile=(2, 64), **options).retile(advice.tiles)
        assert followed.timeline.latency_us == advice.latency_us
        assert not followed.diagnostics.errors


def test_advice_raises_a_small_stitch_limit():
    operands = meta(2048, 1024), meta(2048, 1024)
    best = simulate(kernels.by_rows, *operands, runtime={"stitch_function_max_num": 2}).advice[0]
    assert best.code.startswith('runtime_options={"stitch_function_max_num"')
    assert best.latency_us == pytest.approx(
        latency(kernels.by_rows, *operands, runtime=best.options["runtime"])
    )


def test_cores_that_finish_first_point_at_the_work_that_remains():
    def body(a: pypto.Tensor(), b: pypto.Tensor(), out: pypto.Tensor()):
        pypto.set_cube_tile_shapes([128, 128], [64, 64], [128, 128])
        pypto.set_vec_tile_shapes(4, 128)
        out[:] = pypto.exp(pypto.matmul(a, b, pypto.DT_FP32))

    run = simulate(body, *matmul_operands(1024, 64, 1024, torch.float16, torch.float32))
    (finding,) = (one for one in run.explanation.findings if "after their last task" in one.text)
    assert finding.text.startswith("The cube cores") and "while exp on line" in finding.text
    assert run.plan.blocks[finding.block].unit == "vector"
