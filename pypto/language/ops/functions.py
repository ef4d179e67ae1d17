"""Functions of one operand.

Each equals the torch function of its name, to within 4 units in the last place. FP16 and BF16 are
computed in FP32 and rounded once.
"""

import math

from pypto.ir.dtypes import FP64, INT32, INT64, UINT64
from pypto.language.ops.arithmetic import HIGH, INTRINSIC, PrecisionType
from pypto.language.ops.operands import FLOAT, NUMERIC, Number, integer, number, operand, refuse
from pypto.language.ops.terms import Term, apply, select
from pypto.language.tensor import Tensor, operation

# From here on `exp(-x)` is lost beside `exp(x)`, and 1 beside `x * x`, even in FP64.
_LARGE_EXPONENT, _LARGE = 80.0, 2.0**28


def _primitive(fn: str, tensor: Tensor) -> Tensor:
    return apply(fn, operand(tensor, FLOAT)).tensor()


def _wide(tensor: Tensor) -> Term:
    return operand(tensor, FLOAT).widened()


def _to_whole(fn: str, tensor: Tensor) -> Tensor:
    x = operand(tensor, NUMERIC)
    return (apply(fn, x) if x.dtype.is_float else x).tensor()


@operation
def abs(a: Tensor) -> Tensor:
    """The magnitude."""
    return operand(a, NUMERIC).abs().tensor()


@operation
def neg(a: Tensor) -> Tensor:
    """`-a`."""
    return (-operand(a, NUMERIC)).tensor()


@operation
def sign(a: Tensor) -> Tensor:
    """-1, 0 or 1; 0 for NaN."""
    x = operand(a, NUMERIC)
    return select(x < 0, -1, (x > 0).to(x.dtype)).tensor()


@operation
def signbit(a: Tensor) -> Tensor:
    """Where the sign is negative, as BOOL: true for -0.0, false for any NaN."""
    x = operand(a, NUMERIC)
    if x.dtype.is_integer:
        return (x < 0).tensor()
    return ((x.constant(1.0).with_sign_of(x) < 0) & x.eq(x)).tensor()


@operation
def ceil(input: Tensor) -> Tensor:
    """Rounds up to a whole number."""
    return _to_whole("ceil", input)


@operation
def floor(input: Tensor) -> Tensor:
    """Rounds down to a whole number."""
    return _to_whole("floor", input)


@operation
def trunc(input: Tensor) -> Tensor:
    """Rounds toward zero to a whole number."""
    return _to_whole("trunc", input)


def _round_to_multiple(x: Term, unit: int) -> Term:
    """Of integers, with ties to even. `unit` is even, and a result that overflows wraps."""
    if unit // 2 > UINT64.limits[1]:
        return x * 0
    # Magnitudes round alike on both sides of zero, and UINT64 holds them all.
    size = select(x < 0, -x.to(UINT64), x.to(UINT64))
    below = size // unit
    rounded = (below + (size - below * unit + (below & 1) > unit // 2).to(UINT64)) * unit
    return select(x < 0, -rounded, rounded)


@operation
def round(input: Tensor, decimals: int = 0) -> Tensor:
    """Rounds to `decimals` places, which may be negative. Ties go to even."""
    places = max(-308, min(integer(decimals, "decimals"), 308))
    x = operand(input, NUMERIC).widened()
    if places == 0 or (places > 0 and x.dtype.is_integer):
        return _to_whole("round", input)
    if x.dtype.is_integer:
        return _round_to_multiple(x, 10**-places).tensor(x.dtype)
    if places > 0:
        return (apply("round", x * 10.0**places) / 10.0**places).tensor(input.dtype)
    return (apply("round", x / 10.0**-places) * 10.0**-places).tensor(input.dtype)


@operation
def reciprocal(a: Tensor, precision_type: PrecisionType = HIGH) -> Tensor:
    """`1 / a`."""
    return (1 / operand(a, NUMERIC).floating()).tensor()


@operation
def sqrt(input: Tensor, precision_type: PrecisionType = INTRINSIC) -> Tensor:
    """The square root."""
    return _primitive("sqrt", input)


@operation
def rsqrt(input: Tensor, precision_type: PrecisionType = INTRINSIC) -> Tensor:
    """`1 / sqrt(input)`."""
    return (1 / _wide(input).sqrt()).tensor(input.dtype)


@operation
def cbrt(self: Tensor) -> Tensor:
    """The real cube root, with the sign of the operand."""
    x = _wide(self)
    size = x.abs()
    rough = apply("pow", size, 1 / 3)
    # A Newton step makes up for 1/3 being rounded.
    refined = rough + (size / (rough * rough) - rough) * (1 / 3)
    return select(refined.is_nan(), rough, refined).with_sign_of(x).tensor(self.dtype)


@operation
def exp(input: Tensor, precision_type: PrecisionType = INTRINSIC) -> Tensor:
    """`e ** input`."""
    return _primitive("exp", input)


@operation
def exp2(input: Tensor) -> Tensor:
    """`2 ** input`. Integers give FP32."""
    return apply("exp2", operand(input, NUMERIC).floating()).tensor()


@operation
def expm1(input: Tensor) -> Tensor:
    """`exp(input) - 1`, accurate near zero. Integers give FP32."""
    return apply("expm1", operand(input, NUMERIC).floating()).tensor()


@operation
def log(input: Tensor, precision_type: PrecisionType = INTRINSIC) -> Tensor:
    """The natural logarithm."""
    return _primitive("log", input)


@operation
def log1p(input: Tensor) -> Tensor:
    """`log(1 + input)`, accurate near zero."""
    return _primitive("log1p", input)


def _split_logarithm(x: Term) -> tuple[Term, Term]:
    """`n` and `log(m)`, where `x = m * 2**n` and `m` is near 1: so powers come out exact."""
    word, fraction, bias = (INT64, 52, 1023) if x.dtype is FP64 else (INT32, 23, 127)
    is_subnormal = x < 2.0 ** (1 - bias)
    bits = select(is_subnormal, x * 2.0**fraction, x).bits_as(word)
    three_quarters = (bias << fraction) - (1 << fraction - 1)
    exponent = (bits - three_quarters) >> fraction
    near_one = (bits - (exponent << fraction)).bits_as(x.dtype)
    is_regular = (x > 0) & (x < math.inf)
    n = select(is_subnormal, exponent - fraction, exponent).to(x.dtype)
    return n, apply("log", select(is_regular, near_one, x))


@operation
def log2(input: Tensor, precision_type: PrecisionType = INTRINSIC) -> Tensor:
    """The logarithm to base 2; exact for powers of two."""
    n, rest = _split_logarithm(_wide(input))
    return (n + rest * math.log2(math.e)).tensor(input.dtype)


@operation
def log10(input: Tensor, precision_type: PrecisionType = INTRINSIC) -> Tensor:
    """The logarithm to base 10."""
    n, rest = _split_logarithm(_wide(input))
    # log10(2) in two parts, the first so short that its product with n is exact.
    head, tail = 1233 / 4096, 4.605038981195214e-06
    return (n * head + (n * tail + rest * math.log10(math.e))).tensor(input.dtype)


@operation
def sin(self: Tensor) -> Tensor:
    """The sine."""
    return _primitive("sin", self)


@operation
def cos(self: Tensor) -> Tensor:
    """The cosine."""
    return _primitive("cos", self)


@operation
def tan(x: Tensor) -> Tensor:
    """The tangent."""
    angle = _wide(x)
    return (apply("sin", angle) / apply("cos", angle)).tensor(x.dtype)


def _other_leg(x: Term) -> Term:
    return ((1 - x) * (1 + x)).sqrt()


@operation
def asin(self: Tensor) -> Tensor:
    """The inverse sine."""
    x = _wide(self)
    return apply("atan2", x, _other_leg(x)).tensor(self.dtype)


@operation
def acos(self: Tensor) -> Tensor:
    """The inverse cosine."""
    x = _wide(self)
    return apply("atan2", _other_leg(x), x).tensor(self.dtype)


@operation
def atan(self: Tensor) -> Tensor:
    """The inverse tangent."""
    return apply("atan2", operand(self, FLOAT), 1.0).tensor()


def _growth(fn: str, x: Term) -> tuple[Term, Term]:
    """`fn(|x|)`, and where it is of `|x| - 2` instead, so as not to overflow too early."""
    size = x.abs()
    is_large = size > _LARGE_EXPONENT
    return apply(fn, select(is_large, size - 2, size)), is_large


@operation
def sinh(input: Tensor) -> Tensor:
    """The hyperbolic sine."""
    x = _wide(input)
    t, is_large = _growth("expm1", x)
    size = select(is_large, t * (math.exp(2) / 2), (t + t / (t + 1)) * 0.5)
    return size.with_sign_of(x).tensor(input.dtype)


@operation
def cosh(input: Tensor) -> Tensor:
    """The hyperbolic cosine."""
    t, is_large = _growth("exp", _wide(input))
    return select(is_large, t * (math.exp(2) / 2), (t + 1 / t) * 0.5).tensor(input.dtype)


@operation
def tanh(a: Tensor) -> Tensor:
    """The hyperbolic tangent."""
    return _primitive("tanh", a)


def _area(x: Term, excess: Term) -> Term:
    """`log1p(excess)`; or `log(2 * x)`, where `x` is so large that `excess` may have overflowed."""
    is_large = x > _LARGE
    logarithm = apply("log1p", select(is_large, x - 1, excess))
    return select(is_large, logarithm + math.log(2), logarithm)


@operation
def asinh(input: Tensor) -> Tensor:
    """The inverse hyperbolic sine."""
    x = _wide(input)
    size, square = x.abs(), x * x
    return (
        _area(size, size + square / (1 + (1 + square).sqrt())).with_sign_of(x).tensor(input.dtype)
    )


@operation
def acosh(input: Tensor) -> Tensor:
    """The inverse hyperbolic cosine."""
    x = _wide(input)
    t = select(x < 1, math.nan, x - 1)
    return _area(x, t + (t * (x + 1)).sqrt()).tensor(input.dtype)


@operation
def atanh(input: Tensor) -> Tensor:
    """The inverse hyperbolic tangent."""
    x = _wide(input)
    size = x.abs()
    return (apply("log1p", (size + size) / (1 - size)) * 0.5).with_sign_of(x).tensor(input.dtype)


@operation
def erf(self: Tensor) -> Tensor:
    """The error function."""
    return _primitive("erf", self)


@operation
def erfc(input: Tensor) -> Tensor:
    """`1 - erf(input)`, accurate for large operands."""
    return _primitive("erfc", input)


@operation
def sigmoid(input: Tensor) -> Tensor:
    """`1 / (1 + exp(-input))`."""
    return (1 / (1 + (-_wide(input)).exp())).tensor(input.dtype)


@operation
def relu(a: Tensor) -> Tensor:
    """`maximum(a, 0)`."""
    return operand(a, NUMERIC).at_least(0).tensor()


@operation
def lrelu(other: Tensor, negative_slope: Number = 0.01) -> Tensor:
    """Leaky ReLU: negative elements times `negative_slope`, which is finite and not negative."""
    x, slope = _wide(other), float(number(negative_slope, "negative_slope"))
    if not 0 <= slope < math.inf:
        refuse(f"negative_slope is {slope}, but must be finite and not negative.")
    return select(x > 0, x, x * slope).tensor(other.dtype)
