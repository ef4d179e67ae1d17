"""What a kernel costs besides its arithmetic: compiling, launching, threads and recording."""

import functools
import random
from collections.abc import Callable
from typing import Any

import torch

import pypto
from benchmarks import fused, gallery, products
from benchmarks.contest import (
    COMPILED,
    Action,
    Cases,
    Contest,
    Result,
    assert_close,
    seconds_for,
    torch_rivals,
)

Whole = pypto.Tensor()
Rows = pypto.Tensor([pypto.DYNAMIC, pypto.STATIC])
# Seeded generators would let torch.compile find an earlier run's code on disk.
fresh_number = functools.partial(random.SystemRandom().uniform, 0.5, 1.5)


def softmax(library: Any, x: Any, factor: float) -> Any:
    return library.softmax(x * factor, -1)


def dense_layer(library: Any, x: Any, factor: float) -> Any:
    return library.tanh(x @ x * factor) + x


def first_call(function: Callable[..., Any], size: int) -> Result:
    """The median of three new kernels, after one that pays for each compiler's own start."""
    x, out = torch.randn(size, size) / size, torch.zeros(size, size)

    def both(factor: float) -> tuple[float, float]:
        @pypto.jit
        def kernel(x: Whole, out: Whole):
            out[:] = function(pypto, x, factor)

        compiled = torch_rivals(lambda x: function(torch, x, factor), x)[COMPILED]
        times = seconds_for(lambda: kernel(x, out)), seconds_for(compiled)
        assert_close(out, function(torch, x, factor))
        return times

    both(fresh_number())
    ours, theirs = zip(*(both(fresh_number()) for _ in range(3)), strict=True)
    return Result(sorted(ours)[1], COMPILED, sorted(theirs)[1])


def long_chain(library: Any, x: Any, factor: float) -> Any:
    """500 operations. Constants differ, and so does the order of the steps."""
    steps = [
        lambda x, c: library.tanh(x * c + 0.1) * c - x * 0.2,
        lambda x, c: (x - library.amax(x, -1, keepdim=True)) * 0.1 * c + x * 0.5,
        lambda x, c: library.exp(library.abs(x) * -c) * x + x * 0.3,
        lambda x, c: x / library.sqrt(library.sum(x * x, -1, keepdim=True) + c) + c,
    ]
    order = random.Random(0)
    for step in range(84):
        x = order.choice(steps)(x, factor + step / 1000)
    return x


def long_kernel(factors: list[int], rows: int, allowance: float) -> Result:
    factor = fresh_number()

    @pypto.jit
    def kernel(x: Whole, out: Whole):
        pypto.set_vec_tile_shapes(8, 256)
        for start, count in pypto.loop_unroll(x.shape[0], unroll_list=factors):
            out[start:, :] = long_chain(pypto, x[start : start + count, :], factor)

    x, out = torch.randn(rows, 256), torch.zeros(rows, 256)
    seconds = seconds_for(lambda: kernel(x, out))
    assert_close(out, long_chain(torch, x, factor))
    return Result(seconds, "allowance", allowance)


def launch() -> Contest:
    @pypto.jit
    def add(a: Whole, b: Whole, out: Whole):
        out[:] = a + b

    a, b, out = torch.randn(3, 32, 32)
    compiled = torch_rivals(lambda a, b: a + b, a, b)[COMPILED]
    return Contest(
        lambda: add(a, b, out), {"compiled call": compiled}, lambda: assert_close(out, a + b)
    )


def on_threads(count: int, action: Action) -> Action:
    def run() -> None:
        before = torch.get_num_threads()
        torch.set_num_threads(count)
        try:
            action()
        finally:
            torch.set_num_threads(before)

    return run


def scaling(make: Callable[[], Contest]) -> Contest:
    work = make()
    return Contest(on_threads(2, work.ours), {"one thread": on_threads(1, work.ours)}, work.check)


def recording(make: Callable[[], Contest]) -> Contest:
    work = make()
    return Contest(
        lambda: pypto.profile(work.ours, backend="cpu", input_budget=0),
        {"plain launch": work.ours},
        work.check,
    )


def row_loop(function: Callable[..., Any], rows: int, width: int) -> Contest:
    @pypto.jit
    def whole(x: Whole, out: Whole):
        out[:] = function(x)

    @pypto.jit
    def by_row(x: Rows, out: Rows):
        for row in pypto.loop(x.shape[0]):
            out[row:, :] = function(x[row : row + 1, :])

    x, out, expected = torch.randn(3, rows, width)
    whole(x, expected)
    return Contest(
        lambda: by_row(x, out),
        {"whole tensor": lambda: whole(x, expected)},
        lambda: assert_close(out, expected),
    )


FIRST_CALLS: Cases = {
    "softmax": lambda: first_call(softmax, 512),
    "matmul, tanh and add": lambda: first_call(dense_layer, 256),
}
LONG_KERNELS: Cases = {
    "500 ops": lambda: long_kernel([1], 16, 2.0),
    "500 ops, 1000 times the trips": lambda: long_kernel([1], 16000, 2.0),
    "500 ops, eight unroll factors": lambda: long_kernel([128, 64, 32, 16, 8, 4, 2, 1], 255, 4.0),
}
LAUNCHES: Cases = {"add 32×32": launch}
ROW_LOOPS: Cases = {
    "softmax 4096×1024": lambda: row_loop(lambda x: pypto.softmax(x, -1), 4096, 1024),
    "RMS norm 16384×128": lambda: row_loop(pypto.rms_norm, 16384, 128),
}
_square = functools.partial(products.contest, torch.float32, (1024, 1024, 1024), "")
_gelu = functools.partial(fused.contest, "bias+GELU+residual", torch.bfloat16, 1024, 2048)
_softmax = functools.partial(fused.contest, "softmax", torch.float32, 4096, 4096)
_attention = functools.partial(gallery.contest, "flash_attention", "large")
SCALING: Cases = {
    "FP32 matmul 1024×1024×1024": lambda: scaling(_square),
    "bias+GELU+residual BF16 1024×2048": lambda: scaling(_gelu),
    "flash_attention, large": lambda: scaling(_attention),
}
RECORDING: Cases = {
    "FP32 matmul 1024×1024×1024": lambda: recording(_square),
    "softmax FP32 4096×4096": lambda: recording(_softmax),
    "flash_attention, large": lambda: recording(_attention),
}
