"""What the machine can do at best: copy bytes, and multiply and add."""

import ctypes
import functools
import time
from collections.abc import Callable

import torch

from pypto.backends.cpu import machine
from pypto.backends.cpu.matmul.words import Words
from pypto.backends.cpu.routines import Function
from pypto.ir.dtypes import FROM_TORCH


def copier(traffic: int) -> Callable[[], object]:
    """A copy that reads and writes `traffic` bytes in all, so it meets the same level of cache."""
    source, target = torch.ones(traffic // 8), torch.ones(traffic // 8)
    return lambda: target.copy_(source)


@functools.cache
def peak_products(dtype: torch.dtype) -> float:
    """Multiply-adds a second: one core's rate on registers alone, times the thread count."""
    words = Words.best(FROM_TORCH[dtype], machine.host())
    chains, steps = words.machine.registers - 4, 200_000
    f = Function("peak", words.machine)
    data = f.pointer(words.total)
    totals = [f.variable((data + i * words.lanes).load(words.lanes)) for i in range(chains)]
    factor = data.to("i32").load(words.lanes)
    with f.loop(steps):
        for total in totals:
            # Without a fused instruction, a product of constants would leave the loop.
            separate = words.instruction in ("pmaddwd", "mla") or not words.machine.fused
            other = total.get().bits() if separate else factor
            total.set(words.multiply_add(total.get(), other, factor))
    for i, total in enumerate(totals):
        (data + i * words.lanes).store(total.get())
    run = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(f.publish().address)
    zeros, times = torch.zeros(chains * words.lanes), []
    for _ in range(100):
        start = time.perf_counter()
        run(zeros.data_ptr())
        times.append(time.perf_counter() - start)
    return torch.get_num_threads() * steps * chains * words.lanes * words.group / min(times)
