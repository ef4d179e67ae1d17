"""Stands in for torch_npu and its card. Tensors are the virtual device's, in host memory."""

import ctypes
from types import SimpleNamespace

import torch

from pypto import virtual_npu
from pypto.backends.npu import device
from pypto.chips import get_chip
from pypto.virtual_npu.state import state

NAMES = {"DAV_1001": "Ascend910A", "DAV_2201": "Ascend910B1", "DAV_3510": "Ascend950PR_9579"}


class Stream(ctypes.Structure):
    """See include/stream.h."""

    _fields_ = (
        ("launches", ctypes.c_int64),
        ("refusal", ctypes.c_int64),
        ("ranges", ctypes.c_int64),
        ("memory", ctypes.c_uint64 * 2 * 256),
        ("fault", ctypes.c_char * 256),
    )


def plug_in(monkeypatch, arch):
    """Makes the back end find a card, and returns its stream."""
    virtual_npu.install()
    monkeypatch.setattr(state, "selected", state.selected)
    monkeypatch.setattr(state, "used", True)
    chip, stream = get_chip(arch), Stream()
    npu = SimpleNamespace(
        is_available=lambda: True,
        current_device=lambda: 0,
        device=torch.npu.device,
        current_stream=lambda _: SimpleNamespace(npu_stream=ctypes.addressof(stream)),
        get_device_properties=lambda _: SimpleNamespace(
            name=NAMES[arch], cube_core_num=chip.cube_cores, vector_core_num=chip.vector_cores
        ),
    )
    monkeypatch.setattr(
        device, "torch_npu", lambda: SimpleNamespace(npu=npu, __version__="stand-in")
    )

    def allocated(tensor):
        slot = stream.ranges if stream.ranges < 256 else stream.next_slot % 256
        stream.memory[slot][:] = tensor.data_ptr(), tensor.data_ptr() + tensor.nbytes
        stream.ranges, stream.next_slot = max(stream.ranges, slot + 1), slot + 1
        return tensor

    empty, upload = device.Card.empty, device.Card.upload
    # Fresh memory is full of NaNs, and kernels may copy only to and from what is registered.
    monkeypatch.setattr(device.Card, "empty", lambda *given: allocated(empty(*given).fill_(255)))
    monkeypatch.setattr(
        device.Card, "upload", lambda *given, **named: allocated(upload(*given, **named))
    )
    return stream
