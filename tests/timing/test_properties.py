"""What holds of every estimate."""

import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from pypto.chips import CHIPS
from tests.timing import kernels
from tests.timing.kernels import matmul_operands, meta, simulate

sizes = st.integers(1, 700)
powers = st.sampled_from([16, 32, 64, 128, 256])
counts = st.builds(lambda count: {-1: count}, st.integers(1, 6))


@st.composite
def launches(draw):
    """A kernel, its tensors and constants, and the bytes and multiply-adds that it must spend."""
    m, k, n = draw(sizes), draw(sizes), draw(sizes)
    match draw(st.sampled_from(["add", "stages", "softmax", "matmul", "attention"])):
        case "add":
            operands = [meta(m, n) for _ in range(3)]
            return kernels.add, operands, {"tile": (draw(powers), draw(powers))}, 12 * m * n, 0
        case "stages":
            tiles = {name: (draw(powers), draw(powers)) for name in ("first", "second")}
            return kernels.two_stages, [meta(m, n), meta(m, n)], tiles, 8 * m * n, 0
        case "softmax":
            tile = {"tile": (draw(st.integers(1, 64)), draw(powers))}
            return kernels.softmax, [meta(m, n), meta(m, n)], tile, 8 * m * n, 0
        case "matmul":
            tile = [
                [size, size * draw(st.integers(1, 2))] for size in draw(st.tuples(*[powers] * 3))
            ]
            constants = {"tile": tile, "split_k": draw(st.booleans())}
            operands = matmul_operands(m, k, n, out=torch.float32)
            return kernels.matmul, operands, constants, 2 * k * (m + n) + 4 * m * n, m * k * n
    operands = [meta(rows, 64, dtype=torch.float16) for rows in (m, n, n, m)]
    return kernels.attention, operands, {"keys": 256}, 256 * (m + n), 2 * 64 * m * n


options = st.fixed_dictionaries(
    {
        "chip": st.builds(
            lambda chip, changes: chip.replace(**changes),
            st.sampled_from(list(CHIPS.values())),
            st.sampled_from([{}, {"memory_gbps": 5}, {"l2_bytes": 2**16}, {"cube_macs_fp16": 16}]),
        ),
        "runtime": st.fixed_dictionaries(
            {"device_sched_mode": st.integers(0, 3), "stitch_function_max_num": st.integers(1, 9)}
        ),
        "passes": st.dictionaries(
            st.sampled_from(
                ["vec_nbuffer_setting", "cube_l1_reuse_setting", "cube_nbuffer_setting"]
            ),
            counts,
        ),
    }
)


def assert_schedule_is_sound(topology, timeline):
    start, end = timeline.start[: len(topology)], timeline.end[: len(topology)]
    assert np.all(end > start)
    assert np.all(start[topology.edge_target] >= end[topology.edge_source])
    for batch in range(1, len(topology.batch_cause)):
        assert start[topology.batch == batch].min() >= end[topology.batch == batch - 1].max()
    order = np.lexsort((timeline.start, timeline.lane))
    same_core = np.diff(timeline.lane[order]) == 0
    assert np.all((timeline.start[order][1:] >= timeline.end[order][:-1] - 1e-9)[same_core])
    kinds = [timeline.lanes[lane].kind for lane in timeline.lane[: len(topology)]]
    assert kinds == [topology.blocks[block].unit for block in topology.block]


@settings(max_examples=120, deadline=None, derandomize=True)
@given(launches(), options)
def test_estimates_are_possible_and_repeatable(launch, options):
    body, operands, constants, argument_bytes, macs = launch
    run, again = (simulate(body, *operands, **options, **constants) for _ in range(2))
    chip, timeline = options["chip"], run.timeline
    assert_schedule_is_sound(run.topology, timeline)
    assert timeline.latency_us >= argument_bytes / chip.memory_gbps / 1000
    assert timeline.latency_us >= macs / (chip.cube_macs_fp16 * chip.cube_cores * chip.clock_mhz)
    assert timeline.latency_us >= timeline.simulation.compute_us
    for column in ("lane", "start", "end"):
        assert np.array_equal(getattr(timeline, column), getattr(again.timeline, column))

    kinds = {timeline.lanes[lane].kind for lane in timeline.lane[: len(run.topology)]}
    lanes = [lane.kind in kinds for lane in timeline.lanes]
    accounted = timeline.busy_us()[lanes].sum() + sum(run.explanation.idle_us.values())
    assert np.isclose(accounted, sum(lanes) * timeline.latency_us)
