"""The native transposes, called directly."""

import ctypes

import pytest
import torch

from pypto.backends.cpu import machine as machines
from pypto.backends.cpu.transposing import transposer

SIZE, ADDRESS = ctypes.c_int64, ctypes.c_void_p
PROTOTYPE = ctypes.CFUNCTYPE(None, SIZE, SIZE, ADDRESS, SIZE, ADDRESS, SIZE)


@pytest.mark.parametrize("machine", machines.MACHINES.values(), ids=machines.MACHINES)
@pytest.mark.parametrize("dtype", [torch.int8, torch.int16, torch.int32, torch.int64], ids=str)
@pytest.mark.parametrize("streams", [False, True])
def test_transposes_of_any_size_stay_inside(streams, dtype, machine):
    routine = transposer(dtype.itemsize, machine, streams)
    if not machines.runnable(machine):
        assert routine.name[1:] in machines.assembly(routine.text, machine)
        return
    torch.manual_seed(0)
    small = [(0, 5), (5, 0), (1, 1), (3, 200), (200, 3), (5, 9), (16, 16), (31, 17)]
    for rows, columns in [*small, (62, 40), (131, 277)]:
        source = torch.randint(1, 127, (rows, columns + 3), dtype=dtype)
        target = torch.zeros(columns + 1, rows + 2, dtype=dtype)
        expected = target.clone()
        expected[:columns, :rows] = source[:, :columns].T
        arguments = source.data_ptr(), source.stride(0), target.data_ptr(), target.stride(0)
        PROTOTYPE(routine.address)(rows, columns, *arguments)
        assert torch.equal(target, expected)
