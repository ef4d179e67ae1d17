"""Arithmetic on two operands.

Operands broadcast as in torch and must have one dtype. Either may be a number, which is converted
to the tensor's dtype.
"""

import enum
import math

from pypto.ir.dtypes import FP32, FP64
from pypto.language.ops.operands import (
    FLOAT,
    INTEGER,
    NUMERIC,
    Number,
    Operand,
    aligned_pair,
    is_number,
    number,
    operand,
    pair,
    refuse,
    require_same_dtype,
    scalar_for,
    storable,
)
from pypto.language.ops.terms import Term, aligned, apply, select
from pypto.language.tensor import Tensor, operation


class PrecisionType(enum.Enum):
    """Chooses between a card's approximations. Both give the accurate result here."""

    INTRINSIC = 0
    HIGH_PRECISION = 1


HIGH, INTRINSIC = PrecisionType.HIGH_PRECISION, PrecisionType.INTRINSIC


@operation
def add(input_tensor: Operand, other: Operand) -> Tensor:
    """`input_tensor + other`. Integers wrap."""
    return apply("add", *pair(input_tensor, other, NUMERIC, wraps=True)).tensor()


@operation
def sub(input_tensor: Operand, other: Operand) -> Tensor:
    """`input_tensor - other`. Integers wrap."""
    return apply("sub", *pair(input_tensor, other, NUMERIC, wraps=True)).tensor()


@operation
def mul(input_tensor: Operand, other: Operand) -> Tensor:
    """`input_tensor * other`. Integers wrap."""
    return apply("mul", *pair(input_tensor, other, NUMERIC, wraps=True)).tensor()


def _floating_pair(a: Operand, b: Operand) -> tuple[Term, Term]:
    """`pair`, with integers as FP32."""
    if is_number(a) == is_number(b):
        x, y = pair(a, b, NUMERIC)
        return x.floating(), y.floating()
    tensor, scalar = (b, a) if is_number(a) else (a, b)
    x = operand(tensor, NUMERIC)
    y = x.floating().constant(float(scalar_for(x.dtype, scalar, wraps=True)))
    return (y, x.floating()) if is_number(a) else (x.floating(), y)


@operation
def div(input: Operand, other: Operand, precision_type: PrecisionType = HIGH) -> Tensor:
    """`input / other`. Integers give FP32."""
    return apply("div", *_floating_pair(input, other)).tensor()


def _needs_flooring(rest: Term, divisor: Term) -> Term:
    return rest.ne(0) & ((rest < 0) ^ (divisor < 0))


@operation
def floor_div(input: Operand, other: Operand) -> Tensor:
    """The quotient rounded down, in the operands' dtype. An integer divided by zero gives 0."""
    x, y = aligned_pair(input, other, NUMERIC)
    if x.dtype.is_integer:
        return (x // y).tensor()
    a, b = x.widened(), y.widened()
    # Flooring a / b would be one too high where the division rounds up to a whole number.
    rest, ratio = a.fmod(b), a / b
    near = (a - rest) / b - _needs_flooring(rest, b).to(a.dtype)
    below = apply("floor", near)
    whole = below + (near - below > 0.5).to(a.dtype)
    return select(b.eq(0), ratio, whole.with_sign_of(ratio)).tensor(x.dtype)


@operation
def ceil_div(self: Operand, other: Operand) -> Tensor:
    """The quotient of integers, rounded up. Division by zero gives 0."""
    a, b = aligned_pair(self, other, INTEGER)
    return (a // b + a.fmod(b).ne(0).to(a.dtype)).tensor()


@operation
def fmod(input: Operand, other: Operand, precision_type: PrecisionType = HIGH) -> Tensor:
    """The remainder with the sign of `input`."""
    if is_number(other) and not math.isfinite(number(other)):
        refuse(f"a scalar divisor must be finite, not {number(other)}.")
    return apply("fmod", *pair(input, other, NUMERIC)).tensor()


@operation
def remainder(input: Operand, other: Operand, precision_type: PrecisionType = HIGH) -> Tensor:
    """The remainder with the sign of `other`, as Python's `%`."""
    a, b = aligned_pair(input, other, NUMERIC)
    rest = a.fmod(b)
    return select(_needs_flooring(rest, b), rest + b, rest).tensor()


def _constant_power(x: Term, exponent: int) -> Term:
    """By repeated squaring; `exponent` is positive."""
    if exponent == 1:
        return x
    rest = _constant_power(x * x, exponent // 2)
    return rest * x if exponent % 2 else rest


def _float_power(x: Term, exponent: float) -> Term:
    if exponent in (-0.5, -1, -2):
        return 1 / _float_power(x, -exponent)
    if exponent in (1, 2, 3):
        return _constant_power(x, int(exponent))
    return x.sqrt() if exponent == 0.5 else apply("pow", x, float(exponent))


def _integer_power(base: Term, exponent: Term) -> Term:
    result, square = select((exponent & 1).ne(0), base, 1), base
    for bit in range(1, base.dtype.limits[1].bit_length()):
        square = square * square
        result = select((exponent & 1 << bit).ne(0), result * square, result)
    is_fraction = (exponent < 0) & base.abs().ne(1)
    return select(is_fraction, 0, result)


@operation
def pow(base: Operand, other: Operand, precision_type: PrecisionType = HIGH) -> Tensor:
    """`base ** other`. The one operation that promotes types.

    A float beats an integer, and different floats give FP32, as does an integer to a float power.
    """
    if is_number(other):
        x, exponent = operand(base, NUMERIC, "base"), number(other)
        if x.dtype.is_float or isinstance(exponent, float):
            x = x.floating()
            return _float_power(x.widened(), exponent).tensor(x.dtype)
        if exponent > 0:
            return _constant_power(x, exponent).tensor()
        return select(
            x.abs().eq(1) | (exponent == 0), x if exponent % 2 else x.constant(1), 0
        ).tensor()
    y = operand(other, NUMERIC, "the exponent")
    if is_number(base):
        y = y.floating() if isinstance(number(base), float) else y
        x = y.constant(scalar_for(y.dtype, base))
    else:
        x, y = aligned(operand(base, NUMERIC, "base"), y)
    floats = {term.dtype for term in (x, y) if term.dtype.is_float}
    if not floats:
        require_same_dtype(x, y)
        return _integer_power(x, y).tensor()
    working = FP64 if FP64 in floats else FP32
    result = apply("pow", x.to(working), y.to(working))
    return result.tensor(floats.pop() if len(floats) == 1 else working)


def _bounded(fn: str, a: Operand, b: Operand) -> Term:
    if is_number(a) == is_number(b):
        return apply(fn, *pair(a, b, NUMERIC))
    tensor, scalar = (b, a) if is_number(a) else (a, b)
    x, bound = operand(tensor, NUMERIC), number(scalar)
    if x.dtype.is_integer:
        low, high = x.dtype.limits
        if bound <= low if fn == "maximum" else bound >= high:
            return x
    return apply(fn, x, storable(x.dtype, bound))


@operation
def maximum(input: Operand, other: Operand) -> Tensor:
    """The larger of each pair of elements. NaN wins."""
    return _bounded("maximum", input, other).tensor()


@operation
def minimum(input: Operand, other: Operand) -> Tensor:
    """The smaller of each pair of elements. NaN wins."""
    return _bounded("minimum", input, other).tensor()


@operation
def clip(input: Tensor, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    """`torch.clamp`: each element limited to `min..max`. With no bound it returns `input`."""
    raised = input if min is None else maximum(input, min)
    return raised if max is None else minimum(raised, max)


@operation
def hypot(self: Tensor, other: Tensor) -> Tensor:
    """`sqrt(self**2 + other**2)`, without overflow or underflow on the way."""
    x, y = aligned_pair(self, other, FLOAT)
    a, b = x.widened().abs(), y.widened().abs()
    limit, step = (2.0**400, 2.0**600) if a.dtype is FP64 else (2.0**50, 2.0**90)
    larger = a.at_least(b)
    scale = select(larger > limit, 1 / step, select(larger < 1 / limit, a.constant(step), 1.0))
    length = (_constant_power(a * scale, 2) + _constant_power(b * scale, 2)).sqrt() / scale
    return select(a.eq(math.inf) | b.eq(math.inf), math.inf, length).tensor(x.dtype)


@operation
def atan2(y: Tensor, x: Tensor) -> Tensor:
    """The angle of the point (x, y), from -pi to pi."""
    return apply("atan2", *pair(y, x, FLOAT)).tensor()


@operation
def copysign(input: Tensor, other: Tensor) -> Tensor:
    """The magnitude of `input` with the sign of `other`. Integers give FP32."""
    return apply("copysign", *_floating_pair(input, other)).tensor()


@operation
def gcd(input: Operand, other: Operand) -> Tensor:
    """The greatest common divisor of integers."""
    return apply("gcd", *pair(input, other, INTEGER)).tensor()


@operation
def expand_exp_dif(input: Tensor, other: Tensor) -> Tensor:
    """`exp(input - other)`."""
    a, b = pair(input, other, FLOAT)
    return (a.widened() - b.widened()).exp().tensor(a.dtype)


@operation
def axpy_(y: Tensor, x: Tensor, alpha: Number = 1.0) -> Tensor:
    """`y += alpha * x` in place; returns `y`. `x` broadcasts, and may be a narrower float."""
    total, term = operand(y, FLOAT, "y").widened(), operand(x, FLOAT, "x")
    result = total + term.to(total.dtype) * float(number(alpha, "alpha"))
    if result.shape != total.shape:
        refuse(f"x has the shape {x.shape}, which does not broadcast to y's {y.shape}.")
    y.move(result.tensor(y.dtype))
    return y


@operation
def prelu(self: Tensor, weight: Tensor) -> Tensor:
    """Negative elements times `weight`, one slope, or one for each index of axis 1."""
    x, slope = pair(self, weight, FLOAT)
    axis = 1 if x.rank > 1 else 0
    channels = x.shape[1] if axis else 1
    if slope.shape not in ((1,), (channels,)):
        refuse(f"weight has the shape {list(slope.shape)}, but must be [{channels}].")
    return select(x > 0, x, x * slope.along(axis, x.rank)).tensor()
