"""Each part of the model moves the estimate as Huawei's notes on the hardware say."""

import numpy as np
import pytest
import torch

import pypto
from pypto import Tensor, timing
from pypto.chips import CHIPS, get_chip
from pypto.compiler.ascend import AscendTarget
from pypto.compiler.driver import compile_program
from pypto.ir.interpreter import interpret
from tests.timing import kernels
from tests.timing.kernels import latency, matmul_operands, meta, simulate
from tests.timing.shuffling import assert_any_order_works, copy_of

CHIP = get_chip("DAV_2201")
ONE_CORE = CHIP.replace(cube_cores=1, vector_cores=1)


def squares(size, count=3):
    return [meta(size, size) for _ in range(count)]


@pytest.mark.parametrize(
    ("body", "published"), [(kernels.matmul, 2100), (kernels.blocked_matmul, 1600)]
)
def test_published_matmuls(body, published):
    assert latency(body, *matmul_operands(6144, 6144, 6144)) == pytest.approx(published, rel=0.05)


def test_a_published_thin_matmul_that_was_not_calibrated_on():
    operands = matmul_operands(221184, 64, 64, torch.bfloat16)
    settings = {"tile": ([512, 512], [64, 64], [64, 64]), "split_k": True}
    reuse = {"cube_l1_reuse_setting": {-1: 9}}
    assert latency(kernels.matmul, *operands, passes=reuse, **settings) == pytest.approx(
        40, rel=0.25
    )


def test_a_small_vector_task_lasts_as_long_as_in_a_public_capture():
    timeline = simulate(kernels.add, *[meta(32, 64) for _ in range(3)]).timeline
    assert 1.5 <= timeline.end[0] - timeline.start[0] <= 4.0


@pytest.mark.parametrize(
    ("figure", "body", "operands"),
    [
        ("l2_read_rate", kernels.matmul, matmul_operands(128, 4096, 256)),
        ("l0b_rate", kernels.matmul, matmul_operands(128, 4096, 256)),
        ("cube_macs_fp16", kernels.matmul, matmul_operands(128, 4096, 256)),
        ("cube_write_rate", kernels.matmul, matmul_operands(128, 16, 256)),
        ("vector_rate", kernels.softmax, squares(256, 2)),
        ("vector_write_rate", kernels.add, squares(256)),
    ],
)
def test_every_pipe_can_be_the_bottleneck(figure, body, operands):
    slow = ONE_CORE.replace(**{figure: getattr(CHIP, figure) // 16})
    assert latency(body, *operands, chip=slow) > 1.5 * latency(body, *operands, chip=ONE_CORE)


@pytest.mark.parametrize(("buffer", "size"), [("l1_bytes", 256), ("l0a_bytes", 16)])
def test_the_cube_needs_room_to_double_buffer(buffer, size):
    quick = CHIP.replace(memory_read_rate=CHIP.l2_read_rate)
    operands, cramped = matmul_operands(128, 8192, 256), quick.replace(**{buffer: size * 1024})
    run = simulate(kernels.matmul, *operands, chip=cramped)
    assert not run.diagnostics
    assert run.timeline.latency_us > 1.1 * latency(kernels.matmul, *operands, chip=quick)


def test_a_vector_core_needs_room_to_double_buffer():
    operands = meta(8, 65536), meta(8, 1)
    run = simulate(kernels.row_sums, *operands, chip=CHIP.replace(ub_bytes=48 * 1024))
    assert not run.diagnostics
    assert run.timeline.latency_us > 1.5 * latency(kernels.row_sums, *operands)


def test_cores_share_the_memory_bandwidth():
    operands = squares(8192)
    base = latency(kernels.add, *operands)
    assert base == pytest.approx(3 * 8192**2 * 4 / CHIP.memory_gbps / 1000, rel=0.1)
    assert latency(kernels.add, *operands, chip=CHIP.replace(vector_cores=96)) > 0.95 * base
    assert latency(kernels.add, *operands, chip=CHIP.replace(memory_gbps=710)) > 1.8 * base


def test_l2_serves_what_it_can_hold():
    operands = matmul_operands(4096, 4096, 4096)
    roomy = simulate(kernels.matmul, *operands)
    small = simulate(kernels.matmul, *operands, chip=CHIP.replace(l2_bytes=16 * 2**20))
    assert roomy.timeline.simulation.bytes_missed.sum() == pytest.approx(2 * 4096**2 * 2, rel=0.05)
    assert small.explanation.blocks[0].l2_hit_rate < 0.5
    assert small.timeline.latency_us > 1.5 * roomy.timeline.latency_us


def test_the_cube_pays_for_whole_fractals():
    def cube_time(m):
        report = simulate(kernels.matmul, *matmul_operands(m, 1024, 256)).explanation.blocks[0]
        return report.pipe_us[timing.PIPES.index("cube")], report.padding

    assert cube_time(1) == (cube_time(16)[0], pytest.approx(15 / 16))
    assert cube_time(17)[0] == cube_time(32)[0] > cube_time(16)[0]


def test_narrow_vector_tiles_pay_for_padding_and_short_bursts():
    operands = squares(2048)
    narrow = simulate(kernels.add, *operands, tile=(2048, 4))
    assert narrow.explanation.blocks[0].padding == pytest.approx(0.5)
    assert narrow.timeline.latency_us > 1.2 * latency(kernels.add, *operands, tile=(8, 1024))


def test_tiny_tasks_are_bound_by_dispatch():
    operands, tile = squares(512), (1, 64)
    run = simulate(kernels.add, *operands, tile=tile)
    per_task = (CHIP.send_cycles + CHIP.poll_cycles) / CHIP.schedulers / CHIP.clock_mhz
    assert run.timeline.latency_us == pytest.approx(len(run.topology) * per_task, rel=0.1)
    assert run.explanation.blocks[0].bound == "dispatch"


def test_each_dependency_on_a_chain_costs_its_resolution():
    operands = meta(400, 16), meta(4, 16)
    free = latency(kernels.running_sum, *operands, chip=CHIP.replace(resolve_cycles=0))
    added = 100 * CHIP.resolve_cycles / CHIP.clock_mhz
    assert latency(kernels.running_sum, *operands) - free == pytest.approx(added, rel=0.05)


def test_newest_first_scheduling_keeps_inputs_in_l2():
    runs = [
        simulate(kernels.two_stages, *squares(8192, 2), runtime={"device_sched_mode": m})
        for m in (0, 1)
    ]
    oldest, newest = ({r.block: r for r in run.explanation.blocks}[1] for run in runs)
    assert oldest.l2_hit_rate < 0.5 < 0.9 < newest.l2_hit_rate
    assert runs[1].timeline.latency_us < 0.9 * runs[0].timeline.latency_us


def test_balanced_scheduling_costs_a_little_and_helps_an_overloaded_thread():
    def ratio(body, operands, **more):
        fair, plain = (
            latency(body, *operands, runtime={"device_sched_mode": m}, **more) for m in (2, 0)
        )
        return fair / plain

    assert 1 < ratio(kernels.running_sum, (meta(400, 16), meta(4, 16))) < 1.05
    assert ratio(kernels.add, [meta(16, 64)] * 3, tile=(1, 64)) < 0.95


def test_larger_stitch_batches_overlap_more_and_take_longer_to_build():
    one, some, many = (
        simulate(
            kernels.by_rows,
            meta(4096, 1024),
            meta(4096, 1024),
            runtime={"stitch_function_max_num": n},
        )
        for n in (1, 128, 512)
    )
    assert [len(run.topology.batch_cause) for run in (one, some, many)] == [512, 4, 1]
    assert one.timeline.latency_us > 5 * some.timeline.latency_us
    first_start = [run.timeline.start[0] for run in (one, some, many)]
    assert first_start == sorted(set(first_start))
    busy_span = [run.timeline.latency_us - run.timeline.start[0] for run in (some, many)]
    assert busy_span[1] < busy_span[0]


def test_submit_before_loop_is_a_barrier():
    operands = meta(64, 1024), meta(64, 1024)
    plain, barred = (
        simulate(kernels.by_rows, *operands, barrier=b).timeline for b in (False, True)
    )
    assert plain.start[4] < plain.end[0]
    assert barred.start[4:8].min() > barred.end[:4].max()
    assert barred.latency_us > plain.latency_us


def test_split_k_helps_only_where_cores_are_idle():
    def ratio(m, k, n):
        operands, tile = (
            matmul_operands(m, k, n, out=torch.float32),
            ([128, 128], [128, 512], [128, 128]),
        )
        split, whole = (
            latency(kernels.matmul, *operands, tile=tile, split_k=s) for s in (True, False)
        )
        return split / whole

    assert ratio(128, 16384, 128) < 0.5
    assert ratio(2048, 2048, 2048) > 1


@pytest.mark.parametrize(("a", "b"), [((20, 72), (72, 24)), ((2, 20, 40), (2, 40, 8))])
def test_split_k_keeps_the_values(a, b):
    generator = torch.Generator().manual_seed(0)
    a, b = torch.rand(a, generator=generator), torch.rand(b, generator=generator)
    tile = ([16, 16], [16, 32], [16, 16])
    call = pypto.jit(kernels.matmul).trace(a, b, torch.zeros_like(a @ b), tile=tile, split_k=True)
    topology = assert_any_order_works(call)
    result = copy_of(call.arguments)
    interpret(compile_program(call.specialization.program, AscendTarget(CHIP)).program, result)
    assert [info.unit for info in topology.blocks] == ["cube", "vector"]
    torch.testing.assert_close(result.memory[-1].view(torch.float32).reshape((a @ b).shape), a @ b)


@pytest.mark.parametrize("side", ["left", "right"])
def test_l1_reuse_loads_the_shared_operand_once(side):
    operands, tile = matmul_operands(4096, 512, 4096), ([64, 64], [128, 512], [64, 64])
    plain = simulate(kernels.matmul, *operands, tile=tile)
    reused = simulate(
        kernels.matmul, *operands, tile=tile, passes={"cube_l1_reuse_setting": {-1: (4, side)}}
    )
    assert reused.explanation.blocks[0].bytes_read == plain.explanation.blocks[0].bytes_read * 5 / 8
    assert reused.timeline.latency_us < 0.7 * plain.timeline.latency_us


def test_an_operand_too_large_for_l1_is_not_reused():
    operands = matmul_operands(1024, 8192, 1024)
    reused = simulate(kernels.matmul, *operands, passes={"cube_l1_reuse_setting": {-1: 4}})
    assert reused.bytes_moved == simulate(kernels.matmul, *operands).bytes_moved


@pytest.mark.parametrize(
    ("option", "body", "operands", "tile"),
    [
        ("vec_nbuffer_setting", kernels.add, squares(512), (1, 128)),
        ("cube_nbuffer_setting", kernels.matmul, matmul_operands(1024, 32, 1024), ([32, 32],) * 3),
    ],
)
def test_merging_small_tasks_helps_until_cores_go_idle(option, body, operands, tile):
    plain, merged, one = (
        latency(body, *operands, tile=tile, passes={option: {-1: n}}) for n in (1, 8, 2048)
    )
    assert merged < 0.6 * plain
    assert one > 2 * merged


def test_scopes_keep_ops_in_separate_tasks():
    def body(x: Tensor(), out: Tensor(), second=1):
        pypto.set_vec_tile_shapes(32, 256)
        pypto.set_pass_options(sg_set_scope=1)
        y = pypto.exp(x)
        pypto.set_pass_options(sg_set_scope=second)
        out[:] = y + 1.0

    joined, apart = (simulate(body, *squares(1024, 2), second=scope) for scope in (1, 2))
    assert len(apart.topology) == 2 * len(joined.topology)
    assert apart.timeline.latency_us > joined.timeline.latency_us


def test_pipes_work_inside_their_task():
    timeline = simulate(kernels.matmul, *matmul_operands(256, 1024, 512)).timeline
    spans = timing.pipe_spans(timeline, [0, 3])
    assert {timing.PIPES[pipe] for pipe in spans.pipe} == set(timing.PIPES) - {"vector"}
    assert np.all(
        (timeline.start[spans.task] <= spans.start) & (spans.end <= timeline.end[spans.task])
    )


@pytest.mark.parametrize("chip", CHIPS.values(), ids=list(CHIPS))
def test_every_figure_has_a_source_and_every_core_a_lane(chip):
    assert all(figure.source != "your own" for figure in chip.figures())
    lanes = simulate(kernels.add, *squares(64), chip=chip.name).timeline.lanes
    assert len(lanes) == 1 + chip.cube_cores + chip.vector_cores


def test_figures_may_be_numpy_numbers():
    chip = CHIP.replace(vector_cores=np.int8(120), clock_mhz=np.float32(1000))
    assert repr(chip) == repr(CHIP.replace(vector_cores=120, clock_mhz=1000.0))


def test_your_own_chip():
    assert {f.name: f.source for f in CHIP.replace(cube_cores=20).figures()}[
        "cube_cores"
    ] == "your own"
    with pytest.raises(ValueError, match="Did you mean cube_cores"):
        CHIP.replace(cube_core=20)
    with pytest.raises(ValueError, match="clock_mhz must be a number, above 0"):
        CHIP.replace(clock_mhz=0)
    with pytest.raises(pypto.error.FeError, match="DAV_2201"):
        get_chip("910B")
