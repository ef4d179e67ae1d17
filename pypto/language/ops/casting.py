"""Conversion between types."""

import enum
import math

from pypto.ir.dtypes import BOOL, FP32, INT8, UINT8, DataType
from pypto.language import memory
from pypto.language.ops import formats, rounding
from pypto.language.ops.operands import member, operand, refuse
from pypto.language.ops.rounding import CastMode
from pypto.language.ops.terms import Term, apply
from pypto.language.tensor import Tensor, operation, require_tensor


class SaturationMode(enum.Enum):
    """Whether `cast` clamps to an integer type's range (ON) or keeps the low bits (OFF)."""

    OFF = 0
    ON = 1


def _to_integer(x: Term, dtype: DataType, mode: CastMode, saturate: bool) -> Term:
    if x.dtype.is_float:
        whole = x if mode is CastMode.CAST_TRUNC else rounding.to_whole(x, mode)
        return apply("saturate" if saturate else "cast", whole, dtype=dtype)
    if saturate:
        (low, high), (own_low, own_high) = dtype.limits, x.dtype.limits
        x = x.at_least(low) if own_low < low else x
        x = x.at_most(high) if own_high > high else x
    return x.to(dtype)


def convert(
    x: Term, dtype: DataType, mode: CastMode = CastMode.CAST_NONE, saturate: bool = False
) -> Term:
    """`cast` on a term."""
    if x.dtype is dtype:
        return rounding.to_whole(x, mode) if dtype is FP32 else x
    if formats.PAIRS.get(x.dtype) is dtype:
        return formats.split_nibbles(x, dtype)
    if formats.PAIRS.get(dtype) is x.dtype:
        return formats.join_nibbles(x, dtype)
    x = formats.decode(x)
    if dtype is formats.INT4:
        byte = _to_integer(x, INT8, mode, saturate)
        return ((byte.at_least(-8).at_most(7) if saturate else byte) & 0xF).bits_as(dtype)
    if dtype.is_opaque:
        return formats.encode(x.to(FP32), dtype, mode, saturate)
    if dtype is BOOL or x.dtype is dtype:
        return x.to(dtype)
    if dtype.is_float:
        return rounding.to_float(x, dtype, mode)
    return _to_integer(x, dtype, mode, saturate)


@operation
def cast(
    input: Tensor,
    dtype: DataType,
    mode: CastMode = CastMode.CAST_NONE,
    satmode: SaturationMode = SaturationMode.OFF,
) -> Tensor:
    """Converts to `dtype`; by default as torch's `input.to(dtype)`.

    From FP32 to FP32, an explicit `mode` rounds to a whole number. An `X2` type holds two values
    in each element, so the last axis halves or doubles.
    """
    member(dtype, DataType, "dtype")
    member(mode, CastMode, "mode")
    saturate = member(satmode, SaturationMode, "satmode") is SaturationMode.ON
    if require_tensor(input, "input").dtype is dtype and mode is CastMode.CAST_NONE:
        return input
    return convert(operand(input), dtype, mode, saturate).tensor()


def reinterpret(x: Term, dtype: DataType) -> Term:
    """The same bytes as another type, as they lie in a caller's memory."""
    if x.dtype in formats.NIBBLES and dtype in formats.NIBBLES:
        return x.bits_as(dtype)
    if x.dtype in formats.NIBBLES:
        x = formats.join_nibbles(x, UINT8)
    if dtype in formats.NIBBLES:
        return formats.split_nibbles(Term(memory.bitcast(x.value, UINT8)), dtype)
    return Term(memory.bitcast(x.value, dtype))


def viewed_as(input: Tensor, dtype: DataType) -> Tensor:
    return reinterpret(operand(input), member(dtype, DataType, "dtype")).tensor()


@operation
def pack(input: Tensor) -> Tensor:
    """The raw bytes, as a 1-D UINT8 tensor."""
    x = operand(input)
    return reinterpret(x.reshape([math.prod(x.shape)]), UINT8).tensor()


@operation
def unpack(input: Tensor, dtype: DataType) -> Tensor:
    """UINT8 bytes read as `dtype`: the inverse of `pack`."""
    if require_tensor(input).dtype is not UINT8:
        refuse(f"input is {input.dtype.name}, but must be DT_UINT8. Use pypto.view(t, dtype=...).")
    return viewed_as(input, dtype)


def bytes_of(dtype: DataType) -> int:
    """The bytes in one element; 1 for 4-bit types."""
    return dtype.bytes
