import dataclasses

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import pypto
from pypto import DT_FP32, DT_INT32, Tensor, timing
from pypto.compiler.host import HostTarget
from pypto.error import PyptoRtError
from pypto.timing import BlockInfo, Topology, accesses, cells
from pypto.timing.topology import BATCH_CAUSES
from tests.timing import kernels, shuffling
from tests.timing.kernels import meta, simulate
from tests.timing.shuffling import assert_any_order_works


def check(body, *args, **constants):
    return assert_any_order_works(pypto.jit(body).trace(*args, **constants))


def rand(*shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(sum(shape)))


def ints(values):
    return torch.tensor(values, dtype=torch.int32)


def edges(topology):
    return list(zip(topology.edge_source.tolist(), topology.edge_target.tolist(), strict=True))


def test_each_tile_waits_for_just_the_tiles_that_it_reads():
    topology = check(kernels.two_stages, rand(8, 8), rand(8, 8), first=(2, 8), second=(4, 8))
    assert topology.block.tolist() == [0, 0, 0, 0, 1, 1]
    assert edges(topology) == [(0, 4), (1, 4), (2, 5), (3, 5)]


def test_the_shuffler_notices_a_missing_edge(monkeypatch):
    def without_edges(plan, inputs):
        built = timing.build_topology(plan, inputs)
        nothing = {"edge_start": built.edge_start * 0, "edge_target": built.edge_target[:0]}
        return dataclasses.replace(built, **nothing)

    monkeypatch.setattr(shuffling, "build_topology", without_edges)
    with pytest.raises(AssertionError, match="not equal"):
        check(kernels.two_stages, rand(8, 8), rand(8, 8), first=(2, 8), second=(4, 8))


def test_independent_iterations_have_no_edges():
    topology = check(kernels.by_rows, rand(64, 8), rand(64, 8))
    assert (len(topology), edges(topology)) == (8, [])
    assert topology.root.tolist() == list(range(8))
    assert topology.loop_indices(5) == (1, 8)


def test_a_carried_tensor_chains_each_tile_by_itself():
    topology = check(kernels.running_sum, rand(16, 32), rand(4, 32))
    assert all(topology.tile[a] == topology.tile[b] for a, b in edges(topology))


def test_attention_with_ragged_tails():
    q, k = rand(20, 16), rand(40, 16)
    topology = check(kernels.attention, q, k, k + 1, q * 0, rows=8, keys=16)
    rows = topology.loops[topology.instance, 0]
    assert np.array_equal(rows[topology.edge_source], rows[topology.edge_target])


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(0, 20), st.integers(0, 20)), min_size=3, max_size=3))
def test_bounds_and_offsets_from_a_tensor(bounds):
    topology = check(kernels.segments, rand(20, 16), ints(bounds), rand(20, 16) + 1)
    assert len(topology) == 4 * sum(len(range(a, b, 4)) for a, b in bounds)


def test_a_bound_computed_by_tasks_ends_the_batch_once():
    def body(x: Tensor(), counts: Tensor(), out: Tensor()):
        pypto.set_vec_tile_shapes(2, 8)
        doubled = counts * 2
        for i in pypto.loop(2):
            for j in pypto.loop(doubled[0, i]):
                out[j:, :] = out[j : j + 1, :] + x[j : j + 1, :]

    topology = check(body, rand(8, 8), ints([[1, 3]]), rand(8, 8))
    assert len(topology) == 1 + 2 + 6
    assert [BATCH_CAUSES[cause] for cause in topology.batch_cause] == ["launch", "scalar"]


def test_carried_scalars_and_scalar_stores():
    def body(sizes: Tensor(), ends: Tensor(), out: Tensor()):
        pypto.set_vec_tile_shapes(8)
        at = 0
        for i in pypto.loop(4):
            ends[:] = ends + 1
            at = at + sizes[i]
            ends[i] = at
            out[at:] = ends * 2

    check(body, ints([1, 0, 2, 3]), ints([0] * 4), ints([0] * 12))


def test_branches_and_negative_steps():
    def body(x: Tensor(), out: Tensor()):
        pypto.set_vec_tile_shapes(1, 8)
        for i in pypto.loop(6, 0, -1):
            if i % 2 == 0:
                out[i:, :] = out[i + 1 : i + 2, :] + x[i : i + 1, :]
            else:
                for j in pypto.loop(i):
                    out[j:, :] = out[j : j + 1, :] * 0.5

    topology = check(body, rand(8, 8), rand(8, 8))
    assert len(topology) == 3 + 5 + 3 + 1


@pytest.mark.parametrize("shape", [(4, 36), (18, 8), (2, 6, 12), (144,)])
def test_one_buffer_under_two_shapes(shape):
    def body(x: Tensor(), out: Tensor(), result: Tensor()):
        pypto.set_vec_tile_shapes(2, 4, 4)
        out[:] = x + 1.0
        other = pypto.reshape(out, list(shape), inplace=True)
        result[:] = other * 2.0
        out[:] = x * 3.0

    check(body, rand(12, 12), rand(12, 12) + 1, rand(*shape))


def update_cache(cache: Tensor(), slots: Tensor(), rows: Tensor(), out: Tensor()):
    pypto.set_vec_tile_shapes(2, 8)
    for i in pypto.loop(slots.shape[0]):
        pypto.scatter_update(cache, -2, slots[i : i + 1, :], rows[2 * i : 2 * i + 2, :])
    out[:] = cache + 1.0


def test_scatters_depend_on_their_real_rows():
    def between_iterations(slots):
        topology = simulate(update_cache, rand(8, 8), slots, rand(6, 8), rand(8, 8)).topology
        writers = np.array([info.loops != () for info in topology.blocks])[topology.block]
        pairs = [(a, b) for a, b in edges(topology) if writers[a] and writers[b]]
        found = {(*topology.loop_indices(a), *topology.loop_indices(b)) for a, b in pairs}
        return {(a, b) for a, b in found if a != b}

    slots = ints([[0, 5], [2, 7], [5, 1]])
    check(update_cache, rand(8, 8), slots, rand(6, 8), rand(8, 8))
    assert between_iterations(slots) == {(0, 2)}


@pytest.mark.parametrize("limit", ["_MOST_POINTS", "_MOST_INDICES"])
def test_scatters_stay_ordered_when_there_are_too_many_indices(monkeypatch, limit):
    operands = rand(8, 8), ints([[0, 5], [6, 7], [5, 1]]), rand(6, 8), rand(8, 8) + 1
    exact = edges(check(update_cache, *operands))
    monkeypatch.setattr(accesses, limit, 0)
    assert edges(check(update_cache, *operands)) != exact


def test_scatters_without_indices_are_kept_in_order():
    slots = meta(3, 2, dtype=torch.int32)
    run = simulate(update_cache, meta(8, 8), slots, meta(6, 8), meta(8, 8))
    scatters = np.flatnonzero([run.topology.blocks[b].loops != () for b in run.topology.block])
    assert np.all(run.timeline.start[scatters[-1]] >= run.timeline.end[scatters[:-1]])


def test_all_to_all_dependencies_stay_linear(monkeypatch):
    def body(x: Tensor(), out: Tensor()):
        pypto.set_vec_tile_shapes(1, 8)
        y = pypto.tensor(x.shape, DT_FP32)
        for i in pypto.loop(x.shape[0]):
            y[i:, :] = x[i : i + 1, :] + 1.0
        for i in pypto.loop(x.shape[0]):
            out[i:, :] = pypto.sum(y, 0, keepdim=True)

    assert len(check(body, rand(40, 8), rand(40, 8)).edge_target) == 40 * 40
    monkeypatch.setattr(cells, "_FREE_PIECES", 0)
    monkeypatch.setattr(cells, "_PIECES_PER_BOX", 4)
    assert len(check(body, rand(40, 8), rand(40, 8)).edge_target) <= 4 * 80


def test_only_steering_tensors_are_needed():
    call = pypto.jit(kernels.segments).trace(rand(20, 16), ints([[0, 4]]), rand(20, 16))
    assert [b.name for b in timing.needed_buffers(call.specialization.program)] == ["bounds"]


def test_a_meta_launch_says_which_tensor_to_supply():
    with pytest.raises(PyptoRtError, match=r"real data for `bounds`(.|\n)*bounds\[s, 0\]"):
        len(
            simulate(
                kernels.segments, meta(20, 16), meta(1, 2, dtype=torch.int32), meta(20, 16)
            ).topology
        )
    assert len(simulate(kernels.segments, meta(20, 16), ints([[0, 8]]), meta(20, 16)).topology) == 8


def test_a_meta_launch_fails_the_checks_that_a_real_one_would():
    with pytest.raises(PyptoRtError, match="must not be negative"):
        len(simulate(kernels.segments, meta(20, 16), ints([[-4, 8]]), meta(20, 16)).topology)


def test_too_many_tasks_are_refused_before_any_is_built():
    huge = meta(2**20, 2**18)
    with pytest.raises(timing.TooManyTasks, match="larger tiles"):
        len(simulate(kernels.add, huge, huge, huge, tile=(1, 8)).topology)

    def wild(bound: Tensor(), out: Tensor([8], DT_INT32)):
        for _ in pypto.loop(bound[0]):
            out[:] = out + 1

    with pytest.raises(timing.TooManyTasks, match="loop iterations"):
        len(simulate(wild, torch.tensor([2**63 - 1]), meta(8, dtype=torch.int32)).topology)


@pytest.mark.parametrize(
    "bounds",
    [
        (-(2**63), 2**63 - 1, 2**62),
        (2**63 - 1, -(2**63), -(2**63)),
        (2**62, 2**62 + 3, 1),
        (3, 3, -1),
    ],
)
def test_loops_at_the_edge_of_the_integers(bounds):
    def body(numbers: Tensor(), out: Tensor()):
        for _ in pypto.loop(numbers[0], numbers[1], numbers[2]):
            out[:] = out + 1.0

    topology = simulate(body, torch.tensor(bounds), meta(8)).topology
    assert topology.loops.ravel().tolist() == list(range(*bounds))


def test_a_launch_without_tasks():
    run = simulate(kernels.segments, meta(20, 16), ints([[4, 4]]), meta(20, 16))
    assert (len(run.topology), run.timeline.latency_us, run.advice) == (0, 0, ())
    assert "No task" in str(run.explanation)


def test_host_plans_have_a_topology_too():
    call = pypto.jit(kernels.by_rows).trace(rand(64, 8), rand(64, 8))
    assert len(assert_any_order_works(call, HostTarget())) > 1


def test_a_topology_from_edges_alone():
    blocks = [BlockInfo("a", "cube"), BlockInfo("b", "vector")]
    topology = Topology.from_edges(blocks, [0, 0, 1], [1, 0, 0], [2, 2, 2])
    assert topology.predecessors(2).tolist() == [0, 1]
    assert repr(topology) == "3 tasks, 2 dependencies, 1 batch"
