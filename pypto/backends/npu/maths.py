"""The FP32 functions that the vector unit lacks, composed from those it has."""

import math
from collections.abc import Sequence

from pypto.backends.npu.tiles import Tile
from pypto.ir.dtypes import FP32, INT32

# From here on, every FP32 is a whole number.
_WHOLE = 2.0**23
# log(erfc(z) / t) + z² in t = 1 / (1 + z/2): a Chebyshev fit on 0 <= z <= 11, within 6e-8.
_ERFC = (
    *(-1.26546883, 0.999061695, 0.382915306, 0.0525667796, -0.0519280457),
    *(0.0204061021, -0.818513409, 1.24889581, -0.720087767, 0.152152414),
)
# π in parts of 8 bits, so that their products with a count of half turns are exact.
_PI = (3.140625, 0.000965118408203125, 2.5331974029541016e-06, 1.984187036896401e-09)


def _polynomial(x: Tile, coefficients: Sequence[float]) -> Tile:
    """Lowest power first."""
    *lower, second, first = coefficients
    result = x * first + second
    for coefficient in reversed(lower):
        result = result * x + coefficient
    return result


def _integer(x: Tile, rounding: str = "RINT") -> Tile:
    return x.core.convert(x, INT32, rounding)


def _float(n: Tile) -> Tile:
    return n.core.convert(n, FP32)


def _sign_of_parity(n: Tile) -> Tile:
    """1.0 for even integers, -1.0 for odd ones."""
    return n.core.bitcast((n << 31) + 0x3F800000, FP32)


def copysign(x: Tile, sign: Tile) -> Tile:
    return abs(x) * _sign_of_parity(x.core.bitcast(sign, INT32) >> 31)


def to_whole(x: Tile, rounding: str) -> Tile:
    return x.core.convert(x, FP32, rounding)


def exp2(x: Tile) -> Tile:
    x = x.clamp(-160, 130)
    n = _integer(x)
    result = ((x - _float(n)) * math.log(2)).apply("exp")
    # Two factors, as 2^n alone may be outside FP32.
    half = n >> 1
    for part in (half, n - half):
        result = result * x.core.bitcast(part + 127 << 23, FP32)
    return result


def expm1(x: Tile) -> Tile:
    series = x * _polynomial(x, [1 / math.factorial(k) for k in range(1, 9)])
    return abs(x).compare("lt", 0.5).choose(series, x.apply("exp") - 1)


def log1p(x: Tile) -> Tile:
    # The ratio undoes the rounding of 1 + x.
    small = x.core.binary("min", x, _WHOLE)
    added = (small + 1) - 1
    return added.compare("eq", 0).choose(x, (x + 1).apply("log") * (small / added))


def tanh(x: Tile) -> Tile:
    grown = expm1(x.clamp(-10, 10) * 2)
    return grown / (grown + 2)


def erfc(x: Tile) -> Tile:
    z = x.core.binary("min", abs(x), 11)
    t = 1 / (z * 0.5 + 1)
    tail = t * (_polynomial(t, _ERFC) - z * z).apply("exp")
    return x.compare("lt", 0).choose(2 - tail, tail)


def erf(x: Tile) -> Tile:
    terms = [2 / math.sqrt(math.pi) * (-1) ** k / math.factorial(k) / (2 * k + 1) for k in range(7)]
    return abs(x).compare("lt", 0.5).choose(x * _polynomial(x * x, terms), 1 - erfc(x))


def _sine(x: Tile, half_turns: Tile) -> Tile:
    for part in _PI:
        x = x - half_turns * part
    return x * _polynomial(x * x, [(-1) ** k / math.factorial(2 * k + 1) for k in range(7)])


def sin(x: Tile) -> Tile:
    n = _integer(x * (1 / math.pi))
    return _sine(x, _float(n)) * _sign_of_parity(n)


def cos(x: Tile) -> Tile:
    n = _integer(x * (1 / math.pi) + 0.5)
    return _sine(x, _float(n) - 0.5) * _sign_of_parity(n)


def atan2(y: Tile, x: Tile) -> Tile:
    """Both have the same spans."""
    low, high = (x.core.binary(fn, abs(x), abs(y)) for fn in ("min", "max"))
    ratio = high.compare("eq", 0).choose(0, low.compare("eq", high).choose(1, low / high))
    turned = ratio.compare("gt", math.tan(math.pi / 8))
    t = turned.choose((ratio - 1) / (ratio + 1), ratio)
    angle = t * _polynomial(t * t, [(-1) ** k / (2 * k + 1) for k in range(9)])
    angle = turned.choose(angle + math.pi / 4, angle)
    angle = abs(y).compare("gt", abs(x)).choose(math.pi / 2 - angle, angle)
    angle = (x.core.bitcast(x, INT32) >> 31).compare("eq", 0).choose(angle, math.pi - angle)
    return x.compare("eq", x).choose(y.compare("eq", y).choose(copysign(angle, y), y), x)


def power(x: Tile, y: Tile) -> Tile:
    """Both have the same spans."""
    size = (y * abs(x).apply("log")).apply("exp")
    size = abs(x).compare("eq", 1).choose(1, y.compare("eq", 0).choose(1, size))
    near = y.clamp(-2 * _WHOLE, 2 * _WHOLE)
    n = _integer(near)
    fractional = x.compare("lt", 0).choose(x.compare("eq", -math.inf).choose(size, math.nan), size)
    is_negative = x.core.bitcast(x, INT32) >> 31
    return _float(n).compare("eq", near).choose(size * _sign_of_parity(n * is_negative), fractional)
