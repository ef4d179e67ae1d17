"""A kernel of one operation on whole tensors, against the torch function that equals it."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

import pypto
from benchmarks.contest import Action, Contest, assert_close, bytes_of, torch_rivals

Whole = pypto.Tensor()


def kernel_for(operation: Callable[..., Any], inputs: int, outputs: int) -> Any:
    def unary(a: Whole, out: Whole):
        out[:] = operation(a)

    def binary(a: Whole, b: Whole, out: Whole):
        out[:] = operation(a, b)

    def ternary(a: Whole, b: Whole, c: Whole, out: Whole):
        out[:] = operation(a, b, c)

    def pair(a: Whole, first: Whole, second: Whole):
        first[:], second[:] = operation(a)

    return pypto.jit(pair if outputs == 2 else (unary, binary, ternary)[inputs - 1])


def contest(
    operation: Callable[..., Any],
    function: Callable[..., Any],
    inputs: Sequence[torch.Tensor],
    compiled: bool = True,
) -> Contest:
    result = function(*inputs)
    expected = tuple(result) if isinstance(result, tuple) else (result,)
    # The language gives positions as INT32.
    narrow = {} if inputs[0].dtype is torch.int64 else {torch.int64: torch.int32}
    outputs = [torch.zeros(x.shape, dtype=narrow.get(x.dtype, x.dtype)) for x in expected]
    kernel = kernel_for(operation, len(inputs), len(outputs))
    rivals: dict[str, Action] = {"eager": lambda: function(*inputs)}
    if compiled:
        rivals = torch_rivals(function, *inputs)
    spare = tuple(x.clone() for x in expected)
    into = functools.partial(function, *inputs, out=spare if len(spare) > 1 else spare[0])
    try:
        into()
        rivals["eager, out="] = into
    except TypeError:
        pass  # This function has no `out`.

    def check() -> None:
        assert_close(outputs[0], expected[0])
        if len(outputs) > 1:  # Equal values may trade places.
            assert_close(inputs[0].gather(-1, outputs[1].long()), expected[0])

    arguments = *inputs, *outputs
    return Contest(lambda: kernel(*arguments), rivals, check, bytes_of(*arguments))
