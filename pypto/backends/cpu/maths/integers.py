"""Integer functions that are defined for every operand, where LLVM's own would trap or poison."""

from pypto.backends.cpu.maths.conversions import to_integral
from pypto.backends.cpu.maths.vectors import Vector, repeat, select


def shift_left(a: Vector, count: Vector, signed: bool) -> Vector:
    return select(count.compare("ult", a.size), a << count, 0)


def shift_right(a: Vector, count: Vector, signed: bool) -> Vector:
    if signed:
        return a >> count.intrinsic("umin", a.size - 1)
    return select(count.compare("ult", a.size), a.binary("lshr", count), 0)


def _quotient(rounding: str, a: Vector, b: Vector, signed: bool) -> Vector:
    """`a / b` rounded by `floor` or `trunc`, and 0 where `b` is."""
    special = b.equals(0) | b.equals(-1) if signed else b.equals(0)
    safe = select(special, 1, b)
    if a.size < 64:
        # Vectors have no integer division, but a float of twice the width divides exactly enough.
        real = "double" if a.size == 32 else "float"
        to_real = "sitofp" if signed else "uitofp"
        ratio = a.convert(to_real, real) / safe.convert(to_real, real)
        if signed and rounding == "floor":
            ratio = to_integral("floor", ratio)
        quotient = ratio.convert("fptosi" if signed else "fptoui", a.element)
    else:
        quotient = a.binary("sdiv" if signed else "udiv", safe)
        if signed and rounding == "floor":
            rounded_up = ~(quotient * safe).equals(a) & (a ^ safe < 0)
            quotient = select(rounded_up, quotient - 1, quotient)
    return select(special, a * b, quotient)


def floor_divide(a: Vector, b: Vector, signed: bool) -> Vector:
    return _quotient("floor", a, b, signed)


def fmod(a: Vector, b: Vector, signed: bool) -> Vector:
    return select(b.equals(0), 0, a - _quotient("trunc", a, b, signed) * b)


def gcd(a: Vector, b: Vector, signed: bool) -> Vector:
    def euclid(a: Vector, b: Vector) -> tuple[Vector, tuple[Vector, Vector]]:
        rest = fmod(a, b, signed)
        return (~rest.equals(0)).reduce("or"), (select(b.equals(0), a, b), rest)

    divisor, _ = repeat(euclid, a, b)
    return abs(divisor) if signed else divisor


FUNCTIONS = {f.__name__: f for f in (shift_left, shift_right, floor_divide, fmod, gcd)}
