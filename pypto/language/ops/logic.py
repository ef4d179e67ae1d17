"""Comparisons, logic, bit operations and selection.

Operands broadcast as in torch and must have one dtype.
"""

import enum
import math

from pypto.ir.dtypes import BOOL, FP32, FP64, UINT8
from pypto.language.ops.formats import filled
from pypto.language.ops.operands import (
    BITS,
    INTEGER,
    NUMERIC,
    PLAIN,
    Element,
    Operand,
    aligned_pair,
    is_number,
    number,
    operand,
    pair,
    refuse,
    scalar_for,
)
from pypto.language.ops.terms import Term, apply, select, woven
from pypto.language.tensor import Tensor, operation


class OpType(enum.Enum):
    """Names a comparison. No operation takes it."""

    EQ = 0
    NE = 1
    LT = 2
    LE = 3
    GT = 4
    GE = 5


class OutType(enum.Enum):
    """Names the form of a comparison's result. No operation takes it."""

    BOOL = 0
    BIT = 1


def _compared(input: Tensor, other: Operand) -> list[Term]:
    if not is_number(other):
        return aligned_pair(input, other, PLAIN)
    x, given = operand(input, PLAIN), number(other)
    if not x.dtype.is_float:
        low, high = x.dtype.limits
        if low <= given <= high and given == int(given):
            return [x, x.constant(int(given))]
        x = x.to(FP32 if x.dtype.bytes < 4 else FP64)
        # Any number between the same two integers, or beyond them all, compares alike.
        given = math.floor(given) + 0.5 if low < given < high else given * math.inf
    return [x, x.constant(float(given))]


@operation
def eq(input: Tensor, other: Operand) -> Tensor:
    """`input == other`, as BOOL."""
    return apply("eq", *_compared(input, other)).tensor()


@operation
def ne(input: Tensor, other: Operand) -> Tensor:
    """`input != other`, as BOOL."""
    return apply("ne", *_compared(input, other)).tensor()


@operation
def lt(input: Tensor, other: Operand) -> Tensor:
    """`input < other`, as BOOL."""
    return apply("lt", *_compared(input, other)).tensor()


@operation
def le(input: Tensor, other: Operand) -> Tensor:
    """`input <= other`, as BOOL."""
    return apply("le", *_compared(input, other)).tensor()


@operation
def gt(input: Tensor, other: Operand) -> Tensor:
    """`input > other`, as BOOL."""
    return apply("lt", *reversed(_compared(input, other))).tensor()


@operation
def ge(input: Tensor, other: Operand) -> Tensor:
    """`input >= other`, as BOOL."""
    return apply("le", *reversed(_compared(input, other))).tensor()


@operation
def greater(input: Tensor, other: Operand) -> Tensor:
    """The same as `gt`."""
    return gt(input, other)


@operation
def isfinite(self: Tensor) -> Tensor:
    """Where an element is neither infinite nor NaN, as BOOL."""
    x = operand(self, PLAIN)
    return (x.abs() < math.inf if x.dtype.is_float else x.eq(x)).tensor()


@operation
def isnan(self: Tensor) -> Tensor:
    """Where an element is NaN, as BOOL."""
    return operand(self, NUMERIC).is_nan().tensor()


@operation
def logical_and(input: Tensor, other: Tensor) -> Tensor:
    """Where both are non-zero, as BOOL. The dtypes may differ."""
    return (operand(input, PLAIN).to(BOOL) & operand(other, PLAIN).to(BOOL)).tensor()


@operation
def logical_not(input: Tensor) -> Tensor:
    """Where an element is zero, as BOOL."""
    return operand(input, PLAIN).eq(0).tensor()


@operation
def bitwise_and(self: Operand, other: Operand) -> Tensor:
    """`self & other` on integers or BOOL."""
    return apply("bitwise_and", *pair(self, other, BITS, wraps=True)).tensor()


@operation
def bitwise_or(input1: Operand, input2: Operand) -> Tensor:
    """`input1 | input2` on integers or BOOL."""
    return apply("bitwise_or", *pair(input1, input2, BITS, wraps=True)).tensor()


@operation
def bitwise_xor(first: Operand, second: Operand) -> Tensor:
    """`first ^ second` on integers or BOOL."""
    return apply("bitwise_xor", *pair(first, second, BITS, wraps=True)).tensor()


@operation
def bitwise_not(self: Tensor) -> Tensor:
    """`~self` on integers or BOOL."""
    return (operand(self, BITS) ^ -1).tensor()


@operation
def bitwise_left_shift(input: Operand, other: Operand) -> Tensor:
    """`input << other`. A count that is negative or beyond the width gives 0."""
    return apply("shift_left", *pair(input, other, INTEGER)).tensor()


@operation
def bitwise_right_shift(input: Operand, other: Operand) -> Tensor:
    """`input >> other`. Signed types shift their sign in."""
    return apply("shift_right", *pair(input, other, INTEGER)).tensor()


@operation
def where(condition: Tensor, input: Operand, other: Operand) -> Tensor:
    """`input` where `condition` holds, else `other`.

    `condition` is BOOL, or UINT8 with eight flags a byte, lowest bit first. A bare float is FP32:
    beside another dtype, pass an `Element`.
    """
    mask = operand(condition, what="condition")
    if mask.dtype not in (BOOL, UINT8):
        refuse(f"condition is {mask.dtype.name}, but must be BOOL. Compare it, as in `t != 0`.")
    tensors = [operand(side) for side in (input, other) if not is_number(side)]
    elements = [side.dtype for side in (input, other) if isinstance(side, Element)]
    dtype = [*(x.dtype for x in tensors), *elements, FP32][0]
    if mask.dtype is UINT8:
        if not tensors or max(x.shape[-1] for x in tensors) == 8 * mask.shape[-1]:
            mask = woven([mask & 1 << bit for bit in range(8)])
        mask = mask.to(BOOL)

    def branch(side: Operand) -> Term:
        if not is_number(side):
            return tensors.pop(0)
        if not isinstance(side, Element) and isinstance(number(side), float) and dtype is not FP32:
            refuse(
                f"the bare number {side} is DT_FP32, but the other side is {dtype.name}. "
                f"Pass pypto.Element(pypto.{dtype.name}, {side})."
            )
        return filled((1,), scalar_for(dtype, side), dtype)

    return select(mask, branch(input), branch(other)).tensor()
