"""FP32 functions within 4 ulp over the whole range, with or without a fused multiply-add."""

import math
from collections.abc import Callable

from pypto.backends.cpu.maths import coefficients
from pypto.backends.cpu.maths.conversions import to_integral
from pypto.backends.cpu.maths.vectors import (
    Vector,
    float32,
    fma,
    libm,
    look_up,
    per_register,
    polynomial,
    rarely,
    select,
)

LN2, LOG2_E = math.log(2), math.log2(math.e)
# The high parts are short, so that their products with a whole number of periods are exact.
LN2_HIGH = round(LN2 * 2**15) / 2**15
LN2_LOW = LN2 - LN2_HIGH
PI_HIGH = round(math.pi * 2**28) / 2**28
PI_LOW = math.pi - PI_HIGH + math.sin(math.pi)
# Adding these rounds to a whole number, and leaves it, or its FP32 exponent, in the low bits.
WHOLE = 1.5 * 2**23
ROUNDER = WHOLE + 127
SQRT_HALF_BITS = 0x3F3504F3


def _power_of_two(rounded: Vector) -> Vector:
    """`2**n` from `n + ROUNDER`, for a normal result."""
    return (rounded.bits() << 23).as_float()


def _scale(x: Vector, rounded: Vector) -> Vector:
    """`x * 2**n` from `n + ROUNDER`, rounded once if it underflows. `abs(n)` is at most 250."""
    if x.body.machine.lanes == 16:
        unmasked = "<16 x float> poison, i16 -1, i32 4"
        return per_register("avx512.mask.scalef.ps.512", "float", x, rounded - ROUNDER, unmasked)
    twice_biased = rounded.bits() + 127
    half = twice_biased >> 1
    return x * (half << 23).as_float() * ((twice_biased - half) << 23).as_float()


def _reduce(x: Vector) -> tuple[Vector, Vector]:
    """`n + ROUNDER` and `r`, where `x = n * log(2) + r`."""
    rounded = fma(x, LOG2_E, ROUNDER)
    n = rounded - ROUNDER
    return rounded, fma(n, -LN2_LOW, fma(n, -LN2_HIGH, x))


def _expm1_near_zero(r: Vector) -> Vector:
    return fma(r * r, polynomial(r, coefficients.EXPM1), r)


def exp(x: Vector) -> Vector:
    rounded, r = _reduce(x.at_least(-150.0).at_most(100.0))
    return _scale(polynomial(r, (1.0, *coefficients.EXP)), rounded)


def _exp2_parts(rounded: Vector, fraction: Vector) -> Vector:
    return _scale(polynomial(fraction, (1.0, *coefficients.EXP2)), rounded)


def exp2(x: Vector) -> Vector:
    x = x.at_least(-200.0).at_most(200.0)
    rounded = x + ROUNDER
    return _exp2_parts(rounded, x - (rounded - ROUNDER))


def expm1(x: Vector) -> Vector:
    rounded, r = _reduce(x.at_least(-20.0).at_most(89.0))
    half = _power_of_two(rounded - 1)  # The whole would overflow before the result does.
    return select(abs(x) < 2.0**-25, x, fma(half, _expm1_near_zero(r), half - 0.5) * 2)


def _expm1_of_negative(x: Vector) -> Vector:
    """For -80 < x <= 0, where the result shrinks the error of a one-step reduction."""
    rounded = fma(x, LOG2_E, ROUNDER)
    scale = _power_of_two(rounded)
    return fma(scale, _expm1_near_zero(fma(rounded - ROUNDER, -LN2, x)), scale - 1)


def tanh(x: Vector) -> Vector:
    e = _expm1_of_negative(abs(x).at_most(10.0) * -2)
    return (e / (e + 2)).intrinsic("copysign", x)


def erf(x: Vector) -> Vector:
    a = abs(x).at_most(coefficients.ERF_LIMIT)
    if x.body.machine.lanes == 16:
        # A register holds a coefficient for each of 16 pieces, so short polynomials will do.
        rounded = fma(a, coefficients.ERF_PIECES_PER_UNIT, WHOLE)
        offset = fma(a, coefficients.ERF_PIECES_PER_UNIT, WHOLE - rounded)
        terms = [look_up(table, rounded.bits()) for table in coefficients.ERF_PIECES]
        return polynomial(offset, terms).intrinsic("copysign", x)
    log_erfc = fma(a, polynomial(a, coefficients.ERF), -a)
    return _expm1_of_negative(log_erfc).intrinsic("copysign", x)


def erfc(x: Vector) -> Vector:
    # erfc(a) = exp(p(t) - a*a) / d. The square must not round before whole octaves leave it.
    a = abs(x).at_most(coefficients.ERFC_LIMIT)
    d = a + coefficients.ERFC_SHIFT
    p = polynomial(a / d, coefficients.ERFC)
    rounded = fma(fma(-a, a, p), LOG2_E, ROUNDER)
    n = rounded - ROUNDER
    if x.body.machine.fused:
        r = fma(-a, a, n * -LN2_HIGH) + fma(n, -LN2_LOW, p)
    else:
        high = (a.bits() & -0x1000).as_float()
        r = n * -LN2_HIGH - high * high + p + (n * -LN2_LOW + (high - a) * (high + a))
    tail = _scale((_expm1_near_zero(r) + 1) / d, rounded)
    return select(x < 0, 2 - tail, tail)


def _split(x: Vector) -> tuple[Vector, Vector]:
    """`e` and `m` near 1, where a positive `x` is `m * 2**e`."""
    tiny = x < 2.0**-126
    bits = select(tiny, x * 2.0**23, x).bits()
    e = (bits - SQRT_HALF_BITS) >> 23
    return select(tiny, e - 23, e).convert("sitofp", "float"), (bits - (e << 23)).as_float()


def _log(x: Vector, correction: Vector | None = None) -> Vector:
    e, m = _split(x)
    f = m - 1
    small = e * LN2_LOW if correction is None else fma(e, LN2_LOW, correction)
    usual = fma(e, LN2_HIGH, fma(f * f, polynomial(f, coefficients.LOG), small) + f)
    return select(
        x <= 0, select(x < 0, math.nan, x.like(-math.inf)), select(x < math.inf, usual, x)
    )


def log(x: Vector) -> Vector:
    return _log(x)


def log1p(x: Vector) -> Vector:
    u = x + 1
    return select(x.equals(0), x, _log(u, (x - (u - 1)) / u))


def _sine(name: str, x: Vector, phase: float) -> Vector:
    """`sin(x + phase * pi)`. Whole half-turns leave in FP64, which is exact enough up to 2**22."""
    wide, rounder = x.convert("fpext", "double"), 1.5 * 2**52
    rounded = (fma(wide, 1 / math.pi, phase) if phase else wide * (1 / math.pi)) + rounder
    turns = rounded - rounder - phase
    r = fma(turns, -PI_LOW, fma(turns, -PI_HIGH, wide)).convert("fptrunc", "float")
    square = r * r
    near = fma(r * square, polynomial(square, coefficients.SIN), r)
    usual = (near.bits() ^ rounded.bits().convert("trunc", "i32") << 31).as_float()
    return rarely(abs(x) > 2.0**22, lambda: libm(name, x), usual)


def sin(x: Vector) -> Vector:
    return select(x.equals(0), x, _sine("sin", x, 0.0))


def cos(x: Vector) -> Vector:
    return _sine("cos", x, 0.5)


def atan2(y: Vector, x: Vector) -> Vector:
    across, up = abs(x), abs(y)
    steep = up > across
    ratio = select(steep, across, up) / select(steep, up, across)
    ratio = select(up.equals(across), select(up.equals(0), up, 1.0), ratio)
    square = ratio * ratio
    angle = fma(ratio * square, polynomial(square, coefficients.ATAN), ratio)
    angle = select(steep, math.pi / 2 - angle, angle)
    angle = select(x.bits() < 0, math.pi - (angle + (float32(math.pi) - math.pi)), angle)
    return angle.intrinsic("copysign", y)


def pow(x: Vector, y: Vector) -> Vector:
    size = abs(x)
    # The exponent magnifies the logarithm's error, so that part runs in FP64.
    e, m = (part.convert("fpext", "double") for part in _split(size))
    s = (m - 1) / (m + 1)
    log2 = fma(s, polynomial(s * s, [2 * LOG2_E / k for k in range(1, 14, 2)]), e)
    power = (log2 * y.convert("fpext", "double")).at_least(-200.0).at_most(200.0)
    rounded = power.convert("fptrunc", "float") + ROUNDER
    fraction = power - (rounded - ROUNDER).convert("fpext", "double")
    result = _exp2_parts(rounded, fraction.convert("fptrunc", "float"))

    edge = select(size.equals(0) ^ (y < 0), 0.0, x.like(math.inf))
    result = select(size.equals(0) | size.equals(math.inf), edge, result)
    result = select(size.equals(1), 1.0, result)
    whole = to_integral("trunc", y).equals(y)
    odd = whole & ~to_integral("trunc", y * 0.5).equals(y * 0.5)
    result = select(odd, result.intrinsic("copysign", x), result)
    undefined = x.compare("uno", y) | ((x < 0) & (x > -math.inf) & ~whole)
    return select(x.equals(1) | y.equals(0), 1.0, select(undefined, math.nan, result))


def fmod(a: Vector, b: Vector) -> Vector:
    wide_a, wide_b = a.convert("fpext", "double"), b.convert("fpext", "double")
    # With a quotient this short, every step is exact in FP64.
    exact = (abs(a) < abs(b) * 2.0**28) & (abs(b) < math.inf)
    rest = fma(-to_integral("trunc", wide_a / wide_b), wide_b, wide_a).convert("fptrunc", "float")
    return rarely(~exact, lambda: libm("fmod", a, b), rest.intrinsic("copysign", a))


FUNCTIONS: dict[str, Callable[..., Vector]] = {
    f.__name__: f
    for f in (exp, exp2, expm1, tanh, erf, erfc, log, log1p, sin, cos, atan2, pow, fmod)
}
