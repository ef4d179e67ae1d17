"""A call like the last one takes a short cut, which must notice every difference."""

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
