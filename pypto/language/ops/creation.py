"""New tensors."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from pypto.ir.dtypes import FP32, FP64, INT32, INT64, DataType
from pypto.language import emit
from pypto.language.ops.formats import filled
from pypto.language.ops.operands import (
    INTEGER,
    Number,
    integer,
    member,
    number,
    operand,
    refuse,
    storable,
)
from pypto.language.ops.terms import Term
from pypto.language.symbolic import SymbolicScalar, SymInt, to_scalar, to_shape, to_valid
from pypto.language.tensor import Tensor, operation


@operation
def full(
    size: Sequence[SymInt],
    fill_value: Number | SymbolicScalar,
    dtype: DataType,
    *,
    valid_shape: Sequence[SymInt] | None = None,
) -> Tensor:
    """A tensor of one value, which may be known only at run time. A finite value stays finite."""
    shape = to_shape(size, f"{emit.operation_name()}: size")
    member(dtype, DataType, "dtype")
    if isinstance(fill_value, SymbolicScalar) and not fill_value.is_concrete():
        return filled(shape, fill_value.scalar, dtype, to_valid(valid_shape, shape)).tensor()
    value = number(fill_value, "fill_value")
    if math.isfinite(value) and dtype.is_float:
        largest = torch.finfo(dtype.torch).max
        value = max(-largest, min(value, largest))
    elif math.isfinite(value) and dtype.is_integer:
        value = int(value)
    return filled(shape, storable(dtype, value), dtype, to_valid(valid_shape, shape)).tensor()


def _loose(size: tuple[Any, ...]) -> Any:
    return size[0] if len(size) == 1 and isinstance(size[0], Sequence) else size


@operation
def zeros(*size: SymInt | Sequence[SymInt], dtype: DataType | None = None) -> Tensor:
    """A tensor of zeros, FP32 by default. Sizes come loose or in one list."""
    return full(_loose(size), 0, dtype or FP32)


@operation
def ones(*size: SymInt | Sequence[SymInt], dtype: DataType | None = None) -> Tensor:
    """A tensor of ones, FP32 by default. Sizes come loose or in one list."""
    return full(_loose(size), 1, dtype or FP32)


@operation
def arange(*args: Number | SymbolicScalar) -> Tensor:
    """`arange(end)`, `(start, end)` or `(start, end, step)`: INT32 if all are ints, else FP32.

    The start may be known only at run time, if the length is constant.
    """
    if not 1 <= len(args) <= 3:
        refuse("it takes (end), (start, end) or (start, end, step).")
    first, last, stride = (0, args[0], 1) if len(args) == 1 else (*args, 1)[:3]
    start: Any
    step: float
    if isinstance(first, SymbolicScalar) and not first.is_concrete():
        start, step = first.scalar, integer(stride, "step")
        span = number(SymbolicScalar.of(to_scalar(last, "arange: end") - start), "end - start")
    else:
        start, step = number(first, "start"), number(stride, "step")
        span = number(last, "end") - start
    if not step or not 0 < span / step < math.inf:
        refuse(f"there are no numbers from {first} to {last} in steps of {stride}.")
    count = math.ceil(span / step)
    if isinstance(span + step, int):
        if isinstance(start, int):
            for end in (start, start + (count - 1) * step):
                storable(INT32, end)
        if step == 1:
            return Tensor.holding(emit.iota([count], 0, INT32, start))
        counted = Term(emit.iota([count], 0))
        return (counted * step + counted.constant(start)).tensor()
    is_exact = start % 1 == step % 1 == 0 and abs(start) + abs(span) < 2**24
    counted = Term(emit.iota([count], 0)).to(FP32 if is_exact else FP64)
    return (counted * float(step) + float(start)).tensor(FP32)


@operation
def one_hot(input: Tensor, num_classes: int) -> Tensor:
    """A new last axis of `num_classes`, holding 1 at each given class and 0 elsewhere, as INT64."""
    x, classes = operand(input, INTEGER), integer(num_classes, "num_classes", 1)
    every = Term(emit.iota([classes], 0))
    # Looking each class up fails the launch for one that is out of range.
    checked = Term(emit.gather(emit.spill(every.value), [x.to(INT64).value], x.shape, x.valid))
    return checked.along(0, x.rank + 1).eq(every).tensor(INT64)
