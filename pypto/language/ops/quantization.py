"""Quantisation."""

import enum
import math

from pypto.ir import scalars
from pypto.ir.dtypes import FP32, INT32, UINT8, DataType
from pypto.language.emit import replaced
from pypto.language.ops import formats
from pypto.language.ops.casting import convert
from pypto.language.ops.operands import (
    FLOAT,
    INTEGER,
    NUMERIC,
    axis_of,
    member,
    operand,
    refuse,
    require_kind,
)
from pypto.language.ops.rounding import CastMode
from pypto.language.ops.terms import Term, select
from pypto.language.tensor import Tensor, operation

_RUN = 32


class DequantScaleRoundingMode(enum.Enum):
    """How `quant_mx` picks an exponent: UP never clips a value; DOWN is the OCP MX rule."""

    ROUND_UP = 0
    ROUND_DOWN = 1


ROUND_UP, ROUND_DOWN = DequantScaleRoundingMode.ROUND_UP, DequantScaleRoundingMode.ROUND_DOWN


def _across(tensor: Tensor, x: Term, dim: int, what: str) -> Term:
    """A scale or zero point, as FP32 that broadcasts along `dim` of `x`."""
    axis, given = axis_of(dim, x.rank, "axis"), operand(tensor, NUMERIC, what).to(FP32)
    kept = replaced(x.shape, axis, 1)
    if given.shape == kept:
        return given
    if given.shape != replaced(x.shape, axis):
        refuse(
            f"{what} has the shape {tensor.shape}, but must be {list(replaced(x.shape, axis))}: "
            f"the input's without axis {dim}."
        )
    return given.arrange([*range(axis), None, *range(axis, given.rank)])


@operation
def quantize(
    input: Tensor, scale: Tensor, otype: DataType, axis: int, zero_points: Tensor | None = None
) -> Tensor:
    """`input * scale + zero_points`, rounded to even and saturated to the integer `otype`.

    `scale` and `zero_points` have the input's shape without `axis`.
    """
    require_kind(member(otype, DataType, "otype"), INTEGER, "otype")
    x = operand(input, FLOAT).to(FP32)
    x = x * _across(scale, x, axis, "scale")
    if zero_points is not None:
        x = x + _across(zero_points, x, axis, "zero_points")
    return convert(x, otype, CastMode.CAST_RINT, saturate=True).tensor()


@operation
def dequantize(
    input: Tensor, scale: Tensor, otype: DataType, axis: int, zero_points: Tensor | None = None
) -> Tensor:
    """`(input - zero_points) * scale`, which have the input's shape without `axis`."""
    require_kind(member(otype, DataType, "otype"), FLOAT, "otype")
    x = operand(input, INTEGER).to(FP32)
    if zero_points is not None:
        x = x - _across(zero_points, x, axis, "zero_points")
    return (x * _across(scale, x, axis, "scale")).tensor(otype)


def _shared_exponent(largest: Term, form: formats.Minifloat, round_up: bool) -> Term:
    """The E8M0 byte for a run whose largest magnitude is given, as INT32."""
    bits = largest.bits_as(INT32) & 0x7FFFFFFF
    if round_up:
        # Carries into the exponent just when the significand exceeds the format's largest.
        top_fraction = form.largest % (1 << form.fraction) << 23 - form.fraction
        bits = bits + ((1 << 23) - 1 - top_fraction)
    byte = ((bits >> 23) - form.top_exponent).at_least(0)
    return select(largest.is_nan(), 255, select(largest.eq(math.inf), 254, byte))


@operation
def quant_mx(
    input: Tensor,
    quant_dtype: DataType = DataType.DT_FP8E4M3,
    mode: DequantScaleRoundingMode = ROUND_DOWN,
    axis: int = -1,
    performance_mode: bool = True,
) -> list[Tensor]:
    """Microscaling: FP8 or FP4 values, and an FP8E8M0 scale for each run of 32 along `axis`.

    In the scales, that axis has size ceil(n / 64) and a last axis of 2 is added. An `X2` result
    holds two values in each element, so its last axis is half the input's.
    """
    x = operand(input, FLOAT).to(FP32)
    at = axis_of(axis, x.rank, "axis")
    form = formats.MINIFLOATS.get(formats.PAIRS.get(quant_dtype, quant_dtype))
    if form is None:
        refuse(f"quant_dtype must be DT_FP8E4M3, DT_FP8E5M2 or an FP4 type, not {quant_dtype!r}.")
    round_up = member(mode, DequantScaleRoundingMode, "mode") is ROUND_UP
    groups, valid_groups = -(-x.shape[at] // (2 * _RUN)), scalars.ceil_div(x.valid[at], 2 * _RUN)
    padded = x.span(at, 0, groups * 2 * _RUN)
    runs = padded.reshape(
        replaced(x.shape, at, groups, 2, _RUN), replaced(x.valid, at, groups, 2, _RUN)
    )
    byte = _shared_exponent(runs.abs().reduce("max", at + 2), form, round_up)
    scaled = runs * formats.power_of_two(254 - byte & 0xFF)
    single = formats.encode(
        scaled, formats.PAIRS.get(quant_dtype, quant_dtype), CastMode.CAST_RINT, True
    )
    values = single.reshape(padded.shape, padded.valid).resized(x.shape, x.valid)
    scales = byte.to(UINT8).arrange([*range(at + 1), *range(at + 3, runs.rank), at + 1])
    scales = scales.span(at, 0, groups, valid_groups).bits_as(formats.E8M0)
    return [convert(values, quant_dtype).tensor(), scales.tensor()]
