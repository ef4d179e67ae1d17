"""A call like the last one takes a short cut, which must notice every difference."""

import random
from dataclasses import dataclass

import numpy as np
import pytest
import torch

import pypto

FACTOR = 2.0


@pypto.jit
def flip(x: pypto.Tensor(), out: pypto.Tensor(), shift=0.0):
    out[:] = pypto.transpose(x, 0, 1) * FACTOR + shift


def test_each_difference_from_the_last_call_counts(monkeypatch):
    def check(x, out, *shift):
        for _ in range(2):
            flip(torch.ones(40, 40), torch.zeros(40, 40))
        expected = x.T * FACTOR + sum(shift)
        flip(x, out, *shift)
        assert torch.equal(out, expected)

    x, pool = torch.randn(40, 40), torch.randn(60, 40)
    check(x, torch.zeros(40, 40))
    check(x, torch.zeros(40, 40), 1.0)
    check(x.T, torch.zeros(40, 40))
    check(x.double(), torch.zeros(40, 40).double())
    check(x[:8, :8].clone(), torch.zeros(8, 8))
    check(x, x)
    check(pool[:40], pool[20:])
    monkeypatch.setitem(globals(), "FACTOR", 4.0)
    check(x, torch.zeros(40, 40))


def test_a_repeated_call_counts_as_a_write_for_autograd():
    x, out = torch.ones(40, 40), torch.zeros(40, 40)
    for _ in range(3):
        before = x._version, out._version
        flip(x, out)
        assert (x._version, out._version) == (before[0], before[1] + 1)


@pytest.mark.filterwarnings("ignore:The given NumPy array is not writable")
def test_a_tensor_over_read_only_pages_is_read_but_never_written(tmp_path):
    np.save(tmp_path / "ones.npy", np.ones((40, 40), np.float32))
    mapped = torch.from_numpy(np.load(tmp_path / "ones.npy", mmap_mode="r"))
    out = torch.from_numpy(np.zeros((40, 40), np.float32))
    flip(mapped, out)
    assert (out == FACTOR).all()
    with pytest.raises(pypto.error.FeError, match="`out`, but its memory is read-only"):
        flip(out, mapped)


@dataclass(frozen=True)
class Shifts:
    amounts: tuple[float, ...] | list[float]


@pypto.jit
def shifted_sum(x: pypto.Tensor(), y: pypto.Tensor(), out: pypto.Tensor(), shifts=None, scale=1):
    out[:] = (pypto.transpose(x, 0, 1) + y) * scale + (sum(shifts.amounts) if shifts else 0)


def test_a_seeded_mix_of_calls_never_takes_the_wrong_short_cut():
    rng, pool = random.Random(0), torch.zeros(5, 64)
    editable = Shifts([1.0])
    for _ in range(400):
        pool.copy_(torch.randint(9, pool.shape))
        side = rng.choice([4, 8])
        starts = rng.choices([0, 8, 64, 128], k=3)
        x, y, out = (pool.view(-1)[at : at + side * side].view(side, side) for at in starts)
        shifts, scale = rng.choice([None, Shifts((2.0,)), editable]), rng.choice([1, 1, 1, 2])
        editable.amounts[0] = rng.choice([1.0, 1.0, 3.0])
        expected = (x.T + y) * scale + (sum(shifts.amounts) if shifts else 0)
        named = [("x", x), ("y", y), ("out", out), ("shifts", shifts), ("scale", scale)]
        by_position = rng.choice([2, 3, 5])
        keywords = named[by_position:][:: rng.choice([1, -1])]
        for _ in range(2):
            before = pool.clone()
            shifted_sum(*(item for _, item in named[:by_position]), **dict(keywords))
            assert torch.equal(out, expected)
            pool.copy_(before)


@pytest.mark.filterwarnings("ignore:This would fail")
def test_a_repeated_call_follows_the_back_end_in_force(monkeypatch):
    x, out = torch.ones(40, 40), torch.zeros(40, 40)
    for _ in range(2):
        flip(x, out)
    assert pypto.profile(flip, x, out).timeline.source == "estimated"
    monkeypatch.setenv("PYPTO_BACKEND", "gpu")
    with pytest.raises(pypto.error.FeError, match="PYPTO_BACKEND"):
        flip(x, out)


def test_calls_that_come_round_again_bind_no_arguments(monkeypatch):
    x, y, small = torch.ones(8, 8), torch.ones(8, 8), torch.ones(3, 4, 4)
    calls = [
        lambda: shifted_sum(x, y, torch.zeros(8, 8)),
        lambda: shifted_sum(x, y, y),
        lambda: shifted_sum(x, y, y.view(8, 8)),
        lambda: shifted_sum(*small, Shifts([1.0])),
        lambda: shifted_sum(x, y=y, out=torch.zeros(8, 8), scale=2),
    ]
    shifted_sum._kernel_module_cache.clear()
    for call in calls:
        call()
    monkeypatch.setattr(pypto.frontend.kernel, "bind", None)
    for call in calls:
        call()
    assert y.max() > 1
