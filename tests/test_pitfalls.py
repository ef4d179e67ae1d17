"""Faults that users report of other kernel compilers, each tried through the public interface."""

import os
import signal
import threading
import weakref

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import pypto
import pypto_lab
from pypto.ir.printer import program_lines

ANY = pypto.Tensor()
ROWS = pypto.Tensor([pypto.DYNAMIC, pypto.STATIC], pypto.DT_FP32)


def integers(*shape):
    """Floats whose sums are exact in any order."""
    return torch.randint(-4, 5, shape, generator=torch.Generator().manual_seed(0)).float()


@pypto.jit
def double(x: ANY, out: ANY):
    pypto.set_vec_tile_shapes(8, 64)
    out[:] = x * 2.0


def test_kernels_of_one_factory_keep_their_own_closures():
    def scaling(factor):
        @pypto.jit
        def scale(x: ANY):
            x[:] = x * factor

        return scale

    twice, thrice, x = scaling(2.0), scaling(3.0), torch.ones(4)
    for kernel, expected in [(twice, 2), (thrice, 6), (twice, 12)]:
        kernel(x)
        assert x.eq(expected).all()


def test_an_unrelated_array_in_the_namespace_changes_nothing(monkeypatch):
    x = torch.ones(8, 64)
    first = double.trace(x, x.clone()).specialization
    monkeypatch.setitem(globals(), "unrelated", np.arange(5))
    assert double.trace(x, x.clone()).specialization is first


def test_an_output_made_like_a_transposed_input():
    x = integers(70, 9).T
    out = torch.empty_like(x)
    double(x, out)
    assert not out.is_contiguous()
    assert_close(out, x * 2)


@pytest.mark.parametrize("backend", ["cpu", "sim"])
def test_an_empty_batch_is_valid_whatever_its_strides(backend):
    @pypto.jit
    def count(x: ROWS, total: ANY):
        pypto.set_vec_tile_shapes(8, 64)
        for row in pypto.loop(0, x.shape[0], 8):
            total[:] = total + pypto.sum(x[row : row + 8, :], 0, True)

    total = torch.ones(1, 64)
    for empty in (torch.ones(0, 64), torch.ones(64, 0).T, torch.ones(8, 128)[:0, ::2]):
        assert len(pypto.profile(count, empty, total, backend=backend).topology) == 0
    assert total.eq(1).all()


def test_a_cast_keeps_the_valid_extent_for_a_row_sum():
    @pypto.jit
    def row_sums(x: ANY, length: ANY, out: ANY):
        tile = pypto.view(x, [8, 64], [0, 0], valid_shape=[8, length[0]])
        out[:] = pypto.sum(pypto.cast(tile, pypto.DT_FP32), -1, True)

    x, out = integers(8, 64).half(), torch.empty(8, 1)
    x[:, 37:] = torch.nan
    row_sums(x, torch.tensor([37]), out)
    assert_close(out, x[:, :37].float().sum(-1, keepdim=True))


@pytest.mark.parametrize("parallel", [False, True])
def test_dependent_iterations_run_in_order_whatever_the_loop_promises(parallel):
    @pypto.jit
    def running_sums(x: ROWS, total: ANY):
        pypto.set_vec_tile_shapes(1, 2048)
        for i in pypto.loop(1, x.shape[0], parallel=parallel):
            x[i:, :] = x[i - 1 : i, :] + x[i : i + 1, :]
        for i in pypto.loop(x.shape[0], parallel=parallel):
            total[:] = total + x[i : i + 1, :]

    x, total = integers(500, 2048), torch.zeros(1, 2048)
    expected = x.cumsum(0)
    run = pypto.profile(running_sums, x, total, backend="sim")
    assert x.equal(expected) and total.equal(expected.sum(0, keepdim=True))
    start, end = run.timeline.start[:499], run.timeline.end[:499]
    assert (start[1:] >= end[:-1]).all()


def test_a_python_counter_advances_and_print_shows_only_tracing(capsys):
    @pypto.jit
    def number(out: ANY):
        counter = 0
        for i in pypto.loop(out.shape[0]):
            print("tracing")
            counter += 3
            out[i] = counter

    out = torch.zeros(50, dtype=torch.int32)
    number(out)
    assert out.tolist() == list(range(3, 153, 3))
    assert 1 <= capsys.readouterr().out.count("tracing") <= 2
    number(out)
    assert not capsys.readouterr().out


def test_nested_loops_that_share_an_index_name_keep_their_own_indices():
    @pypto.jit
    def number(out: ANY):
        for i in pypto.loop(3, name="outer", idx_name="k"):
            for j in pypto.loop(4, name="inner", idx_name="k"):
                out[i, j] = i * 4 + j

    out = torch.zeros(3, 4, dtype=torch.int32)
    number(out)
    assert out.flatten().tolist() == list(range(12))


def test_branches_in_an_unrolled_loop_grow_the_program_linearly():
    @pypto.jit
    def count(flags: ANY, x: ANY):
        for i in range(flags.shape[0]):
            if flags[i] > 0:
                x[:] = x + 1.0

    sizes = []
    for branches in (4, 40):
        flags, x = torch.arange(branches) % 2, torch.zeros(8)
        count(flags, x)
        assert x.eq(branches // 2).all()
        sizes.append(len(program_lines(count.trace(flags, x).specialization.program)))
    assert sizes[1] <= 10 * sizes[0]


def test_a_helper_that_rebinds_its_parameter_leaves_the_callers_name():
    def shifted(t):
        t = t + 1.0
        return t

    @pypto.jit
    def kernel(x: ANY, out: ANY):
        for i in pypto.loop(3):
            out[i:, :] = shifted(x) * 10.0 + x

    x, out = torch.ones(1, 4), torch.zeros(3, 4)
    kernel(x, out)
    assert x.eq(1).all() and out.eq(21).all()


@pytest.fixture
def interruptible():
    """A process started in the background ignores SIGINT."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler


def test_an_interrupted_simulation_can_be_asked_for_again(interruptible):
    x = torch.empty(8192, 4096, device="meta")
    run, undisturbed = (pypto.profile(double, x, torch.empty_like(x)) for _ in range(2))
    timer = threading.Timer(0.01, os.kill, (os.getpid(), signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        _ = run.timeline
        timer.join()
    assert run.timeline.latency_us == undisturbed.timeline.latency_us


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("in_finaliser", [False, True])
def test_a_signal_ends_a_sweep_wherever_it_lands(interruptible, in_finaliser):
    def interrupt(sweep):
        if in_finaliser:
            weakref.finalize(set(), signal.raise_signal, signal.SIGINT)
        else:
            signal.raise_signal(signal.SIGINT)

    x, out = integers(512, 512), torch.zeros(512, 512)
    sweep = pypto_lab.tune(double, x, out, on_progress=interrupt)
    assert sweep.stopped == "interrupted" and len(sweep) <= 2
    assert not out.any()
    double(x, out)
    assert_close(out, x * 2)


def test_an_interrupted_sweep_does_not_go_on_to_check_a_long_kernel():
    @pypto.jit
    def spin(x: ANY):
        pypto.set_vec_tile_shapes(8, 64)
        for _ in pypto.loop(5000):
            x[:] = pypto.sin(x)

    def interrupt(sweep):
        raise KeyboardInterrupt

    sweep = pypto_lab.tune(spin, torch.ones(8, 64), on_progress=interrupt)
    assert sweep.stopped == "interrupted" and "cut short" in sweep.check
