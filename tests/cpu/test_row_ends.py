"""Rows of every width near a vector's, where steps overlap, narrow or interleave."""

import pytest
import torch

import pypto
from pypto.backends.cpu import machine
from pypto.ir.errors import PyptoRtError

ANY = pypto.Tensor()
WIDTHS = (3, 6, 17, 37, 67)


@pytest.fixture(autouse=True, params=["avx512", "avx2"])
def instructions(request):
    if not machine.runnable(machine.MACHINES[request.param]):
        pytest.skip(f"this processor lacks {request.param}")
    with machine.use(machine.MACHINES[request.param]):
        yield


def whole_numbers(*shape):
    return torch.randint(-9, 9, shape, generator=torch.Generator().manual_seed(0)).float()


@pytest.mark.parametrize("width", WIDTHS)
def test_no_element_is_updated_or_summed_twice(width):
    @pypto.jit
    def update(x: ANY, shifted: ANY, rows: ANY, columns: ANY):
        y = x[:, :width] + 1
        shifted[:, :width] = shifted[:, :width] + y
        rows[:], columns[:] = pypto.sum(y, 1), pypto.sum(y, 0)

    x, shifted = whole_numbers(2, 70, width + 2)
    expected, y = shifted.clone(), x[:, :width] + 1
    expected[:, :width] += y
    rows, columns = torch.empty(70), torch.empty(width)
    update(x, shifted, rows, columns)
    assert torch.equal(shifted, expected)
    assert torch.equal(rows, y.sum(1)) and torch.equal(columns, y.sum(0))


@pytest.mark.parametrize("width", WIDTHS)
def test_one_tensor_may_be_both_input_and_output(width):
    @pypto.jit
    def increment(x: ANY, out: ANY):
        out[:, :width] = x[:, :width] + 1

    x = whole_numbers(70, width + 2)
    expected = x + (torch.arange(width + 2) < width)
    increment(x, x)
    assert torch.equal(x, expected)


@pytest.mark.parametrize("width", WIDTHS)
def test_pairs_are_interleaved(width):
    @pypto.jit
    def swap(x: ANY, out: ANY):
        out[:] = pypto.concat([-x[:, :, 1:], x[:, :, :1]], -1)

    x, out = whole_numbers(2, 9, width, 2)
    swap(x, out)
    assert torch.equal(out, torch.stack([-x[..., 1], x[..., 0]], -1))


@pytest.mark.parametrize("width", WIDTHS)
def test_each_selected_row_has_its_index_checked(width):
    @pypto.jit
    def select(x: ANY, index: ANY, out: ANY):
        out[:] = pypto.index_select(x, 0, index)

    x, index, out = whole_numbers(9, width), torch.tensor([8, 0, 3, 3, 5]), torch.empty(5, width)
    select(x, index, out)
    assert torch.equal(out, x[index])
    index[-1] = 9
    with pytest.raises(PyptoRtError, match="9"):
        select(x, index, out)
