"""Matrix products.

They accumulate in FP32, or exactly in INT32 for INT8, and convert once at the end.
"""

import enum
from collections.abc import Collection, Mapping
from typing import Any

import torch

from pypto.ir.dtypes import BF16, FP16, FP32, INT8, INT32, INT64, UINT64, DataType
from pypto.language import emit
from pypto.language.ops import formats
from pypto.language.ops.casting import convert
from pypto.language.ops.operands import (
    NUMERIC,
    member,
    number,
    operand,
    refuse,
    require_same_dtype,
)
from pypto.language.ops.rounding import CastMode
from pypto.language.ops.terms import Term, select
from pypto.language.tensor import Tensor, operation

_TF32_DROPPED = 13
"""The low bits of FP32 that TF32, and a card's output scale, do not have."""
_TF32_MASK = -1 << _TF32_DROPPED
_EXTRAS = ("bias_tensor", "relu_type", "scale", "scale_tensor", "trans_mode")


class ReLuType(enum.Enum):
    """`extend_params["relu_type"]` of a product or convolution."""

    NO_RELU = 0
    RELU = 1


class TransMode(enum.Enum):
    """`extend_params["trans_mode"]`: rounds FP32 operands to TF32, with ties to even or away."""

    CAST_NONE = 0
    CAST_RINT = 1
    CAST_ROUND = 2


def extras_of(extend_params: object, known: Collection[str] = _EXTRAS) -> dict[str, Any]:
    """The entries that ask for something."""
    if not isinstance(extend_params, Mapping | None):
        refuse(f"extend_params must be a dict, not {extend_params!r}.")
    for key in extend_params or {}:
        if key not in known:
            refuse(f"extend_params has no key {key!r}. Its keys are {', '.join(known)}.")
    return {
        key: item
        for key, item in (extend_params or {}).items()
        if item is not None and not (isinstance(item, Tensor) and item.dim == 0)
    }


def _to_tf32(x: Term, mode: TransMode) -> Term:
    if mode is TransMode.CAST_NONE or x.dtype is not FP32:
        return x
    bits, half = x.bits_as(INT32), 1 << _TF32_DROPPED - 1
    carry = half if mode is TransMode.CAST_ROUND else (bits >> _TF32_DROPPED & 1) + (half - 1)
    return select(x.is_nan(), x, (bits + carry & _TF32_MASK).bits_as(FP32))


def product(a: Term, b: Term, a_trans: bool = False, b_trans: bool = False) -> Term:
    """The checked product, in the accumulator's type."""
    require_same_dtype(a, b)
    if a.dtype not in (FP16, BF16, FP32, INT8):
        refuse(
            f"the operands are {a.dtype.name}, but must be FP16, BF16, FP32, INT8 or an 8-bit "
            "float. Convert them with pypto.cast."
        )
    shapes = f"{list(a.shape)} and {list(b.shape)}"
    if min(a.rank, b.rank) < 2:
        refuse(f"the shapes {shapes} each need at least two axes.")
    depths = a.shape[-2 if a_trans else -1], b.shape[-1 if b_trans else -2]
    if depths[0] != depths[1]:
        refuse(
            f"the shapes {shapes} cannot be multiplied: K is {depths[0]} in the first and "
            f"{depths[1]} in the second (a_trans={a_trans}, b_trans={b_trans})."
        )
    a, b = (x.with_rank(max(a.rank, b.rank)) for x in (a, b))
    if any(p != q and 1 not in (p, q) for p, q in zip(a.shape[:-2], b.shape[:-2], strict=True)):
        refuse(f"the batch axes of {shapes} do not broadcast: each must be equal, or 1.")
    return Term(emit.matmul(a.value, b.value, bool(a_trans), bool(b_trans)))


def _per_column(tensor: Tensor, total: Term, what: str) -> Term:
    x = operand(tensor, NUMERIC, what)
    sizes = zip(x.shape[::-1], total.shape[::-1], strict=False)
    if x.rank > total.rank or any(own not in (1, size) for own, size in sizes):
        refuse(f"{what} has the shape {tensor.shape}, but must be [1, {total.shape[-1]}].")
    return x


def rectified(total: Term, extras: Mapping[str, Any]) -> Term:
    relu = member(extras.get("relu_type", ReLuType.NO_RELU), ReLuType, "relu_type")
    return total.at_least(0) if relu is ReLuType.RELU else total


def finished(total: Term, dtype: DataType, extras: Mapping[str, Any]) -> Term:
    """Bias, ReLU, scale and conversion, in that order."""
    member(dtype, DataType, "out_dtype")
    if "bias_tensor" in extras:
        bias = _per_column(extras["bias_tensor"], total, "bias_tensor")
        if bias.dtype.is_float and total.dtype is INT32:
            refuse(f"bias_tensor is {bias.dtype.name}, but INT8 operands need a DT_INT32 bias.")
        total = total + bias.to(total.dtype)
    total = rectified(total, extras)
    if "scale_tensor" in extras:
        scales = _per_column(extras["scale_tensor"], total, "scale_tensor")
        if scales.dtype not in (INT64, UINT64):
            refuse(
                f"scale_tensor is {scales.dtype.name}, but must be DT_UINT64 or DT_INT64, with the "
                "bits of an FP32 in the low half of each element."
            )
        total = total.to(FP32) * (scales.to(INT32) & _TF32_MASK).bits_as(FP32)
    elif scale := number(extras.get("scale", 0.0), "scale"):
        bits = torch.tensor(float(scale), dtype=torch.float32, device="cpu").view(torch.int32)
        total = total.to(FP32) * (bits & _TF32_MASK).view(torch.float32).item()
    if dtype.is_integer:
        return convert(total, dtype, CastMode.CAST_RINT, saturate=True)
    return convert(total, dtype)


def _refuse_nz(c_matrix_nz: bool) -> None:
    if c_matrix_nz:
        refuse("c_matrix_nz=True is not supported. Leave the result in the ND format.")


@operation
def matmul(
    input: Tensor,
    mat2: Tensor,
    out_dtype: DataType,
    *,
    a_trans: bool = False,
    b_trans: bool = False,
    c_matrix_nz: bool = False,
    extend_params: Mapping[str, Any] | None = None,
) -> Tensor:
    """`input @ mat2` over the valid K. A `*_trans` operand has its last two axes swapped.

    Batch axes of size 1 broadcast. `extend_params` may hold, in order of use: `trans_mode`,
    `bias_tensor` (`[1, N]`), `relu_type`, and `scale` or `scale_tensor` (`[1, N]`, FP32 bits in
    64-bit integers). An integer result is rounded to even and saturated.
    """
    _refuse_nz(c_matrix_nz)
    extras = extras_of(extend_params)
    mode = member(extras.get("trans_mode", TransMode.CAST_NONE), TransMode, "trans_mode")
    a, b = operand(input, what="input"), operand(mat2, what="mat2")
    if a.dtype.is_opaque and b.dtype.is_opaque:
        # BF16 holds every 8-bit and 4-bit float exactly.
        a, b = (convert(x, INT8 if x.dtype is formats.INT4 else BF16) for x in (a, b))
    total = product(_to_tf32(a, mode), _to_tf32(b, mode), a_trans, b_trans)
    return finished(total, out_dtype, extras).tensor()


def _rescaled(matrix: Tensor, scale: Tensor, k_last: bool, groups_first: bool, what: str) -> Term:
    """The operand's values, with each run of 32 along K multiplied by its scale."""
    x, scales = formats.decode(operand(matrix)).to(FP32), operand(scale, what=what)
    if x.rank < 2:
        refuse(f"the operand of shape {matrix.shape} needs at least two axes.")
    other, depth = x.shape[-2:] if k_last else x.shape[:-3:-1]
    groups = -(-depth // 64)
    expected = (groups, other, 2) if groups_first else (other, groups, 2)
    if scales.dtype is not formats.E8M0 or scales.shape != expected:
        refuse(
            f"{what} is {scales.dtype.name} {scale.shape}, but must be DT_FP8E8M0 {list(expected)}."
        )
    group_axis, other_axis = (0, 1) if groups_first else (1, 0)
    factors = formats.decode(scales)
    if k_last:
        repeated = factors.arrange([other_axis, group_axis, 2, None], [other, groups, 2, 32])
        return x * repeated.reshape([other, groups * 64]).span(1, 0, depth)
    repeated = factors.arrange([group_axis, 2, None, other_axis], [groups, 2, 32, other])
    return x * repeated.reshape([groups * 64, other]).span(0, 0, depth)


@operation
def scaled_mm(
    mat_a: Tensor,
    mat_b: Tensor,
    out_dtype: DataType,
    scale_a: Tensor,
    scale_b: Tensor,
    *,
    a_trans: bool = False,
    b_trans: bool = False,
    scale_a_trans: bool = False,
    scale_b_trans: bool = False,
    c_matrix_nz: bool = False,
    extend_params: Mapping[str, Any] | None = None,
) -> Tensor:
    """`matmul` of FP8 or FP4 operands, each run of 32 along K times its FP8E8M0 scale.

    With G = ceil(K / 64), `scale_a` is `[M, G, 2]` and `scale_b` is `[G, N, 2]`. Their flags swap
    the first two axes.
    """
    _refuse_nz(c_matrix_nz)
    a = _rescaled(mat_a, scale_a, not a_trans, scale_a_trans, "scale_a")
    b = _rescaled(mat_b, scale_b, b_trans, not scale_b_trans, "scale_b")
    return finished(product(a, b, a_trans, b_trans), out_dtype, extras_of(extend_params)).tensor()
