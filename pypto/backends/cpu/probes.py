"""The way back into Python for `Probe` statements."""

import ctypes
import itertools
from collections.abc import Iterator, Sequence

import torch

from pypto.backends.cpu.text import WORD
from pypto.ir import reference
from pypto.ir.program import Probe
from pypto.ir.values import View

_CALLBACK = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, ctypes.c_int64)


class ProbeCaller:
    """Serves one launch. An exception cannot cross native code, so it waits in `error`."""

    def __init__(self, probes: Sequence[Probe]) -> None:
        self._probes = probes
        self.error: BaseException | None = None
        self._callback = _CALLBACK(self._call)
        self.address = ctypes.cast(self._callback, ctypes.c_void_p).value or 0

    def _call(self, number: int, address: int) -> int:
        try:
            probe = self._probes[number]
            words = (ctypes.c_int64.from_address(a).value for a in itertools.count(address, WORD))
            numbers = [next(words) for _ in probe.numbers]
            probe.action([_copy(view, words) for view in probe.views], numbers)
        except BaseException as error:
            self.error = error
            return 0
        return 1


def _copy(view: View, words: Iterator[int]) -> torch.Tensor:
    address, dtype = next(words), reference.storage_type(view.dtype)
    shape, strides = ([next(words) for _ in view.shape] for _ in range(2))
    if 0 in shape:
        return torch.empty(shape, dtype=dtype)
    elements = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    memory = (ctypes.c_char * (elements * dtype.itemsize)).from_address(address)
    return torch.frombuffer(memory, dtype=dtype).as_strided(shape, strides).clone()
