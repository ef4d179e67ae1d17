import pytest
import torch
from torch.testing import assert_close

import pypto
from pypto.error import FeError, PyptoRtError


def run_last(*tensors):
    pypto.runtime._device_run_once_data_from_host(*map(pypto.from_torch, tensors))


def test_a_recording_runs_later_on_any_data():
    x, y = (pypto.tensor([-1, 4], pypto.DT_FP32) for _ in range(2))
    with pypto.function("twice", x, y) as passes:
        for _ in passes:
            for r in pypto.loop(pypto.ceildiv(x.shape[0], 2)):
                y[2 * r :, :] = x[2 * r : 2 * r + 2, :] * 2.0
    assert pypto.get_last_function().raw_name == "twice"
    for rows in (3, 8):
        a, b = torch.randn(rows, 4), torch.zeros(rows, 4)
        run_last(a, b)
        assert_close(b, 2 * a)


def test_cond_records_every_path():
    x, flags = pypto.tensor([5, 4]), pypto.tensor([5], pypto.DT_INT32)
    out = pypto.tensor([1, 4])
    with pypto.function("signed_sum", x, flags, out):
        total = pypto.tensor([1, 4])
        for i in pypto.loop(5):
            row = x[i : i + 1, :]
            if pypto.cond(flags[i] > 0):
                row = -row
            if pypto.cond(pypto.is_loop_begin(i)):
                total[:] = row
            else:
                total[:] = total + row
            if pypto.cond(pypto.is_loop_end(i)):
                out[:] = total
    a, signs, b = torch.randn(5, 4), torch.tensor([1, 0, 0, 1, 0]).int(), torch.zeros(1, 4)
    run_last(a, signs, b)
    assert_close(b, (a * (1 - 2 * signs)[:, None]).sum(0, True))


def test_cond_may_test_what_its_loop_computes():
    x, out = pypto.tensor([4], pypto.DT_INT32), pypto.tensor([4], pypto.DT_INT32)
    with pypto.function("positive", x, out):
        for i in pypto.loop(4):
            shifted = x[i : i + 1] - 2
            out[i:] = out[i : i + 1] + 10
            if pypto.cond(shifted[0] > 0):
                out[i:] = out[i : i + 1] + shifted
    b = torch.zeros(4, dtype=torch.int32)
    run_last(torch.tensor([5, 1, 2, 3]).int(), b)
    assert b.tolist() == [13, 10, 10, 11]


def test_the_declared_shape_wins_and_wrapped_tensors_can_be_parameters():
    a, b = torch.arange(8.0), torch.zeros(4, 2)
    x, y = pypto.tensor([2, 4]), pypto.from_torch(b)
    with pypto.function("flip", x, y):
        y.move(x.transpose(0, 1))
    pypto._cost_model_run_once_data_from_host([pypto.from_torch(a)], [y])
    assert_close(b, a.view(2, 4).T)


def test_mistakes():
    x = pypto.tensor([4])
    with pytest.raises(FeError, match="ZeroDivisionError"), pypto.function("broken", x):
        x[:] = x + 1 / 0
    with pytest.raises(PyptoRtError, match="No function has been recorded"):
        run_last(torch.ones(4))
    with pypto.function("fine", x):
        x[:] = x + 1.0
    with pytest.raises(PyptoRtError, match=r"declared DT_FP32 \[4\]"):
        run_last(torch.ones(3))
    with pytest.raises(PyptoRtError, match="from_torch"):
        pypto.runtime._device_run_once_data_from_host(torch.ones(4))


def test_one_tensor_given_twice_keeps_the_writes_through_both():
    a, b = pypto.tensor([4]), pypto.tensor([2, 2])
    with pypto.function("halves", a, b):
        a[0:] = a[0:2] + 1.0
        b[1:, :] = b[0:1, :] * 10.0
    x = torch.arange(4.0)
    run_last(x, x)
    assert x.tolist() == [1, 2, 10, 20]


@pytest.mark.parametrize("shape", [(3,), (2, 3)])
def test_a_dynamic_axis_counts_elements_of_the_dtype_that_reinterprets_it(shape):
    words, copy = torch.randn(shape), torch.zeros(shape)
    x, y = (pypto.from_torch(t, dynamic_axis=[-1], dtype=pypto.DT_UINT8) for t in (words, copy))
    with pypto.function("copy_bytes", x, y):
        y[:] = x
    pypto.runtime._device_run_once_data_from_host(x, y)
    assert_close(copy, words)
