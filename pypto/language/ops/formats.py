"""The 8-bit and 4-bit formats, which primitives only move, decoded and encoded with bit tricks."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from pypto.ir.dtypes import FP32, INT8, INT32, UINT8, DataType
from pypto.ir.scalars import Scalar
from pypto.ir.values import Scalars
from pypto.language import emit
from pypto.language.ops.operands import refuse
from pypto.language.ops.rounding import DIRECTED, CastMode, to_whole
from pypto.language.ops.terms import Term, select, strided, woven

INT4, E8M0 = DataType.DT_INT4, DataType.DT_FP8E8M0
_FRACTION, _BIAS, _INFINITY = 23, 127, 0x7F800000  # Of FP32.


class Minifloat(NamedTuple):
    width: int
    fraction: int
    bias: int
    largest: int
    """The code of the largest finite value. Any above it are infinite or NaN."""
    infinity: int | None = None

    @property
    def sign(self) -> int:
        return 1 << self.width - 1

    @property
    def top_exponent(self) -> int:
        return (self.largest >> self.fraction) - self.bias


MINIFLOATS = {
    DataType.DT_FP8E4M3: Minifloat(8, 3, 7, 0x7E),
    DataType.DT_FP8E5M2: Minifloat(8, 2, 15, 0x7B, 0x7C),
    DataType.DT_FP4_E2M1: Minifloat(4, 1, 1, 7),
    DataType.DT_FP4_E1M2: Minifloat(4, 2, 1, 7),
}
PAIRS = {
    DataType.DT_FP4_E2M1X2: DataType.DT_FP4_E2M1,
    DataType.DT_FP4_E1M2X2: DataType.DT_FP4_E1M2,
}
"""Types whose element is a byte holding two values, low nibble first, and the type of each."""
NIBBLES = (INT4, *PAIRS.values())
"""Types whose element is a nibble. Inside a kernel, each has a byte to itself."""
DECODABLE = (INT4, E8M0, *MINIFLOATS, *PAIRS)


def split_nibbles(packed: Term, dtype: DataType) -> Term:
    byte = packed.bits_as(UINT8)
    return woven([byte & 0xF, byte >> 4]).bits_as(dtype)


def join_nibbles(nibbles: Term, dtype: DataType) -> Term:
    if nibbles.shape[-1] % 2:
        refuse(f"two 4-bit values share a byte, so the last size cannot be {nibbles.shape[-1]}.")
    codes = nibbles.bits_as(UINT8)
    return (strided(codes, 0, 2) | (strided(codes, 1, 2) << 4)).bits_as(dtype)


def _minifloat(dtype: DataType) -> Minifloat:
    if dtype not in MINIFLOATS:
        refuse(
            f"{dtype.name} has no published encoding, so its bytes can be moved and viewed but not "
            "computed with. Use DT_FP8E4M3, DT_FP8E5M2 or DT_FP4_E2M1."
        )
    return MINIFLOATS[dtype]


def power_of_two(byte: Term) -> Term:
    """`2 ** (byte - 127)` as FP32, or NaN for 255: what an INT32 `byte` means in E8M0."""
    bits = (byte << _FRACTION).at_least(1 << _FRACTION - 1)
    return select(byte.eq(255), math.nan, bits.bits_as(FP32))


def decode(x: Term) -> Term:
    """The values of `x` in a type that primitives compute with: FP32, or INT8 for INT4."""
    if not x.dtype.is_opaque:
        return x
    if x.dtype in PAIRS:
        x = split_nibbles(x, PAIRS[x.dtype])
    if x.dtype is INT4:
        return x.bits_as(INT8) << 4 >> 4
    code = x.bits_as(UINT8).to(INT32)
    if x.dtype is E8M0:
        return power_of_two(code)
    form = _minifloat(x.dtype)
    size = code & form.sign - 1
    normal = (size << _FRACTION - form.fraction) + (_BIAS - form.bias << _FRACTION)
    subnormal = size.to(FP32) * 2.0 ** (1 - form.bias - form.fraction)
    bits = select(size < 1 << form.fraction, subnormal.bits_as(INT32), normal)
    if form.largest < form.sign - 1:
        bits = select(size > form.largest, _INFINITY | 1 << _FRACTION - 1, bits)
    if form.infinity:
        bits = select(size.eq(form.infinity), _INFINITY, bits)
    return (bits | (code & form.sign) << 32 - form.width).bits_as(FP32)


def encode(x: Term, dtype: DataType, mode: CastMode, saturate: bool) -> Term:
    """FP32 as an 8-bit or 4-bit float. Only a format with an infinity can overflow."""
    if dtype in PAIRS:
        return join_nibbles(encode(x, PAIRS[dtype], mode, saturate), dtype)
    bits = x.bits_as(INT32)
    size = bits & 0x7FFFFFFF
    if dtype is E8M0:
        return _nearest_exponent(size.at_most(_INFINITY), mode).to(UINT8).bits_as(dtype)
    form = _minifloat(dtype)
    # Scaled so that the format's spacing at `x` is 1, rounding is rounding to a whole number.
    lowest = _BIAS + 1 - form.bias
    exponent = (size >> _FRACTION).at_least(lowest).at_most(_BIAS + form.top_exponent)
    scale = (2 * _BIAS + form.fraction - exponent << _FRACTION).bits_as(FP32)
    has_mode = mode in DIRECTED or mode is CastMode.CAST_ROUND
    steps = to_whole(x * scale, mode if has_mode else CastMode.CAST_RINT).abs()
    steps = select(steps < form.sign, steps, float(form.sign))
    code = (exponent - lowest << form.fraction) + _small_integer(steps)
    if form.infinity and not saturate:
        code = code.at_most(_overflow_code(x, form, mode))
    else:
        code = code.at_most(form.largest)
    code = select(x.is_nan(), form.sign - 1 if form.width == 8 else 0, code)
    return (code | (bits >> 32 - form.width) & form.sign).to(UINT8).bits_as(dtype)


def _small_integer(whole: Term) -> Term:
    return (whole + 2.0**_FRACTION).bits_as(INT32) & 0xFFFF


def _overflow_code(x: Term, form: Minifloat, mode: CastMode) -> Term | int:
    """Infinity, but for finite numbers that `mode` rounds toward zero."""
    if mode not in DIRECTED:
        return form.largest + 1
    overflows = x.abs().eq(math.inf)
    if mode is not CastMode.CAST_TRUNC:
        overflows |= x < 0 if mode is CastMode.CAST_FLOOR else x > 0
    return overflows.to(INT32) + form.largest


def _nearest_exponent(size: Term, mode: CastMode) -> Term:
    if mode in (CastMode.CAST_FLOOR, CastMode.CAST_TRUNC):
        return size >> _FRACTION
    half = 1 << _FRACTION - 1
    carry = 2 * half - 1 if mode is CastMode.CAST_CEIL else half
    # The lowest scale, 2**-127, is itself subnormal in FP32, so halfway to the next is nearer.
    is_lowest = size <= half if mode is CastMode.CAST_CEIL else size < half + half // 2
    return select(is_lowest, 0, size + carry >> _FRACTION)


def filled(
    shape: Sequence[int], value: float | Scalar, dtype: DataType, valid: Scalars | None = None
) -> Term:
    """One number everywhere, in any dtype."""
    if not dtype.is_opaque:
        return Term(emit.fill(shape, value, dtype, valid))
    if value == 0:
        return Term(emit.fill(shape, 0, UINT8, valid)).bits_as(dtype)
    if dtype is INT4:
        return (Term(emit.fill(shape, value, INT8, valid)) & 0xF).bits_as(dtype)
    wide = Term(emit.fill(shape, value, FP32, valid))
    code = encode(wide, PAIRS.get(dtype, dtype), CastMode.CAST_NONE, saturate=False)
    return (code.bits_as(UINT8) * 0x11).bits_as(dtype) if dtype in PAIRS else code
