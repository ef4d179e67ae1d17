"""The rounding modes of `cast`, built on primitives that only round to nearest."""

import enum

from pypto.ir.dtypes import FP16, FP32, FP64, INT16, INT32, DataType
from pypto.language.ops.terms import Term, apply, select


class CastMode(enum.Enum):
    """How `cast` rounds. By default, floats round to nearest and integers truncate.

    RINT is to nearest with ties to even, and ROUND with ties away from zero. ODD, from FP32 to
    FP16, truncates and sets the last bit if that lost anything.
    """

    CAST_NONE = 0
    CAST_RINT = 1
    CAST_ROUND = 2
    CAST_FLOOR = 3
    CAST_CEIL = 4
    CAST_TRUNC = 5
    CAST_ODD = 6


DIRECTED = {CastMode.CAST_FLOOR: "floor", CastMode.CAST_CEIL: "ceil", CastMode.CAST_TRUNC: "trunc"}


def to_whole(x: Term, mode: CastMode) -> Term:
    """A float rounded to a whole number; unchanged in a mode that has no such meaning."""
    if mode is CastMode.CAST_ROUND:
        x = x.widened()
        # Adding exactly a half would carry the largest number below a half up to 1.
        almost_half = 0.5 - 2.0 ** (-54 if x.dtype is FP64 else -25)
        return apply("trunc", x + x.constant(almost_half).with_sign_of(x))
    if mode is CastMode.CAST_RINT:
        return apply("round", x)
    return apply(DIRECTED[mode], x) if mode in DIRECTED else x


def exactly_floating(x: Term) -> Term:
    """`x` as FP32 or FP64, losing nothing that a later rounding to FP32 or less could notice."""
    if x.dtype.is_float:
        return x.widened()
    if x.dtype.bytes == 8:
        # Bits that FP64 would round away are folded into one sticky bit.
        sticky = (x | ((x & 0x7FF) + 0x7FF)) & ~0x7FF
        x = select((x.abs() >> 53).ne(0), sticky, x)
    return x.to(FP32 if x.dtype.bytes < 4 else FP64)


def to_float(x: Term, dtype: DataType, mode: CastMode) -> Term:
    """Converts to the nearest float, then steps to its neighbour where `mode` asks for that."""
    is_odd = mode is CastMode.CAST_ODD and (x.dtype, dtype) == (FP32, FP16)
    has_mode = is_odd or mode in DIRECTED or mode is CastMode.CAST_ROUND
    if not has_mode or dtype is FP64 or x.dtype.bytes < dtype.bytes:
        return x.to(dtype)
    exact, word = exactly_floating(x), INT32 if dtype is FP32 else INT16
    nearest = exact.to(dtype)
    bits, size, rounded = nearest.bits_as(word), exact.abs(), nearest.to(exact.dtype).abs()
    fell, rose = rounded < size, rounded > size
    if mode is CastMode.CAST_ROUND:
        above = (bits + 1).bits_as(dtype).to(exact.dtype).abs()
        return (bits + (fell & (above - size).eq(size - rounded)).to(word)).bits_as(dtype)
    toward_zero = bits - rose.to(word)
    if mode is CastMode.CAST_TRUNC:
        return toward_zero.bits_as(dtype)
    if is_odd:
        return (toward_zero | (fell | rose).to(word)).bits_as(dtype)
    is_outward = exact < 0 if mode is CastMode.CAST_FLOOR else exact > 0
    return select(is_outward, bits + fell.to(word), toward_zero).bits_as(dtype)
