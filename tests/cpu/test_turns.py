"""Loops that carry something run on several threads, and give exactly one thread's results."""

import pytest
import torch

import pypto
from pypto.backends import cpu
from pypto.ir.errors import PyptoRtError

Rows = pypto.Tensor([pypto.DYNAMIC, pypto.STATIC])
Whole = pypto.Tensor()
STEP, WIDTH = 16, 512


@pypto.jit
def moving_average(x: Rows, slots: Rows, out: Rows, table: Whole, average: Whole):
    """The average and the table's duplicate slots both show the order of the iterations."""
    running = pypto.zeros(1, WIDTH)
    for start in pypto.loop(0, x.shape[0], STEP):
        block = pypto.softmax(pypto.tanh(x[start : start + STEP, :]), -1)
        out[start:, :] = block
        running[:] = running * 0.5 + pypto.sum(block, 0, keepdim=True)
        pypto.index_put_(table, (pypto.reshape(slots[start : start + STEP, :], [STEP]),), block)
    average[:] = running


def arguments(rows):
    x = torch.randn(rows, WIDTH, generator=torch.Generator().manual_seed(0))
    slots = (torch.arange(rows, dtype=torch.int32) * 7 % 23)[:, None].clone()
    return x, slots, torch.zeros_like(x), torch.zeros(23, WIDTH), torch.zeros(1, WIDTH)


def regions_so_far():
    return cpu.executable._idle[-1].header[cpu.context.Header.EPOCH] // 2


@pytest.mark.parametrize("threads", [2, 5])
def test_any_number_of_threads_gives_the_same_bits(threads):
    torch.set_num_threads(1)
    expected = arguments(40 * STEP)
    moving_average(*expected)
    weights = expected[0].tanh().softmax(-1)
    halved = 0.5 ** torch.arange(39, -1, -1)[:, None] * weights.view(40, STEP, WIDTH).sum(1)
    torch.testing.assert_close(expected[4], halved.sum(0, keepdim=True))
    torch.testing.assert_close(expected[3][expected[1][-23:, 0]], weights[-23:])

    torch.set_num_threads(threads)
    moving_average(*arguments(STEP))
    before = regions_so_far()
    for _ in range(10):
        moving_average(*(found := arguments(40 * STEP)))
        assert all(map(torch.equal, found, expected, strict=True))
    assert regions_so_far() - before == 10


def test_a_failure_frees_the_threads_that_wait_and_the_first_is_reported():
    given = arguments(40 * STEP)
    given[1][[9 * STEP, 10 * STEP], 0] = torch.tensor([70, 80], dtype=torch.int32)
    for _ in range(10):
        with pytest.raises(PyptoRtError, match="index 70 is out of range"):
            moving_average(*given)


def test_measured_spans_respect_what_is_carried():
    run = pypto.profile(moving_average, *arguments(40 * STEP + 3 * STEP), backend="cpu")
    timeline, topology = run.timeline, run.topology
    assert timeline.count.sum() == len(topology)
    span = timeline.span_of_task(len(topology))
    before, after = span[topology.edge_source], span[topology.edge_target]
    assert ((before == after) | (timeline.end[before] <= timeline.start[after])).all()
