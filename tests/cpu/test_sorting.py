"""The native sort and top-k, called directly and compared with the reference."""

import ctypes
import itertools

import pytest
import torch

from pypto.backends.cpu import machine as machines
from pypto.backends.cpu.sorting import sorter
from pypto.ir import reference
from pypto.ir.dtypes import BF16, FP16, FP32, FP64, INT8, INT32, INT64, UINT16, UINT64
from pypto.ir.primitives import Sort

PROTOTYPE = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 2, *[ctypes.c_void_p] * 5)
SIZES = [(0, 0), (5, 0), (1, 1), (17, 17), (64, 8), (191, 191), (257, 1), (3000, 3000), (5001, 300)]


def leading(routine, row, k, cancel=0):
    values, indices = row.new_zeros(k + 1), torch.full((k + 1,), -1, dtype=torch.int32)
    scratch = torch.full((routine.scratch_bytes + 256,), 255, dtype=torch.uint8)
    arrays = row, values, indices, scratch, torch.tensor(cancel)
    PROTOTYPE(routine.address)(len(row), k, *(x.data_ptr() for x in arrays))
    assert (scratch[routine.scratch_bytes :] == 255).all()
    assert indices[k] == -1
    return values[:k], indices[:k]


def rows(dtype, n):
    yield torch.randint(256, (n * dtype.bytes + 8,), dtype=torch.uint8).view(dtype.torch)[:n]
    yield torch.randint(-2, 3, (n,)).to(dtype.torch)
    yield torch.arange(n).to(dtype.torch)
    if dtype.is_float:
        special = torch.tensor([0.0, -0.0, torch.inf, -torch.inf, torch.nan, -torch.nan])
        yield special[torch.randint(6, (n,))].to(dtype.torch)


def check(dtype, descending, machine):
    torch.manual_seed(0)
    for n, k in SIZES:
        for row in rows(dtype, n):
            values, indices = leading(sorter(dtype, n, k, descending, machine), row, k)
            expected = reference.sort(Sort(0, descending, "indices"), row)[:k]
            assert torch.equal(indices.long(), expected), (n, k)
            as_bytes = row.view(torch.uint8).view(n, dtype.bytes)
            assert torch.equal(values.view(torch.uint8), as_bytes[expected].flatten())


@pytest.mark.parametrize(
    ("dtype", "descending"),
    list(
        itertools.product(
            [FP32, FP16, BF16, FP64, INT8, UINT16, INT32, INT64, UINT64], [False, True]
        )
    ),
)
def test_sort_is_stable_and_keeps_bits(dtype, descending):
    check(dtype, descending, machines.host())


@pytest.mark.parametrize("machine", machines.MACHINES.values(), ids=machines.MACHINES)
def test_other_processors(machine):
    if machines.runnable(machine):
        check(FP32, True, machine)
    else:
        routine = sorter(FP32, 8, 8, True, machine)
        assert routine.name[1:] in machines.assembly(routine.text, machine)


def test_a_cancelled_sort_writes_nothing():
    routine = sorter(FP32, 9000, 9000, False, machines.host())
    _, indices = leading(routine, torch.randn(9000), 9000, cancel=1)
    assert (indices == -1).all()
