"""What each computing primitive gives, as plain torch on the valid boxes of its operands."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch

from pypto.ir import primitives as prim
from pypto.ir.dtypes import INT64, UINT64, DataType
from pypto.ir.scalars import INT_MIN


def storage_type(dtype: DataType) -> torch.dtype:
    return torch.uint8 if dtype.is_opaque else dtype.torch


def widen(x: torch.Tensor) -> torch.Tensor:
    """`x` in the type that arithmetic uses: at least FP32, or INT64."""
    if x.is_floating_point():
        return x if x.dtype == torch.float64 else x.float()
    return x.long()


def _sortable(x: torch.Tensor) -> torch.Tensor:
    """`x` widened so that order survives: torch cannot compare UINT64."""
    return x.long() ^ INT_MIN if x.dtype == torch.uint64 else widen(x)


def saturate(x: torch.Tensor, dtype: DataType) -> torch.Tensor:
    low, high = dtype.limits
    x = x.double().nan_to_num(0.0, math.inf, -math.inf).trunc()
    inside = torch.where(x >= 2.0**63, x - 2.0**64, x).clamp(min=-(2.0**63), max=2.0**63).long()
    all_ones = -1 if dtype is UINT64 else high
    return torch.where(x >= float(high), all_ones, torch.where(x <= float(low), low, inside))


def cast(x: torch.Tensor, dtype: DataType) -> torch.Tensor:
    if x.is_floating_point() and dtype.is_integer:
        x = saturate(x, INT64)
    return x.to(storage_type(dtype))


def _divide(fn: Callable[..., torch.Tensor], a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    # Dividing the lowest INT64 by -1 traps, so both special divisors stay away from torch.
    by_one = fn(a, torch.where((b == 0) | (b == -1), 1, b))
    return torch.where(b == 0, 0, torch.where(b == -1, -by_one, by_one))


def _unsigned(fn: str, operands: Sequence[torch.Tensor]) -> torch.Tensor:
    """Where the top bit of a UINT64 must not be taken for a sign: torch has no such kernels."""
    with np.errstate(divide="ignore"):
        return torch.from_numpy(getattr(np, fn)(*(x.numpy() for x in operands)))


def _shift(fn: str, a: torch.Tensor, count: torch.Tensor, dtype: DataType) -> torch.Tensor:
    inside = (count >= 0) & (count < 8 * dtype.bytes)
    count = torch.where(inside, count, 0)
    if fn == "shift_left":
        return torch.where(inside, a << count, 0)
    if dtype.is_signed:
        return torch.where(inside, a >> count, a >> 63)
    sign_copies = (torch.full_like(count, INT_MIN) >> count) << 1
    return torch.where(inside, (a >> count) & ~sign_copies, 0)


def elementwise(fn: str, operands: Sequence[torch.Tensor], dtype: DataType) -> torch.Tensor:
    """The result, possibly in a wider type than `dtype`."""
    first = operands[0]
    match fn:
        case "cast":
            return cast(first, dtype)
        case "saturate":
            return saturate(first, dtype)
        case "bitcast":
            return first.contiguous().view(storage_type(dtype))
        case "eq" | "ne" | "lt" | "le":
            return getattr(torch, fn)(*map(_sortable, operands))
    wide = [widen(x) for x in operands]
    match fn:
        case "where":
            return torch.where(first, wide[1], wide[2])
        case "shift_left" | "shift_right":
            return _shift(fn, wide[0], wide[1], dtype)
        case "abs" | "minimum" | "maximum" | "floor_divide" | "fmod" | "gcd" if dtype is UINT64:
            return _unsigned(fn, operands)
        case "floor_divide" | "fmod" if dtype.is_integer:
            return _divide(getattr(torch, fn), *wide)
    return getattr(torch, fn)(*wide)


def reduce(primitive: prim.Reduce, x: torch.Tensor, dtype: DataType) -> torch.Tensor:
    kind, axis = primitive.kind, primitive.axis
    if kind in ("sum", "prod"):
        return getattr(torch, kind)(x.double() if dtype.is_float else x.long(), axis, keepdim=True)
    if x.shape[axis] == 0:
        low, high = (-math.inf, math.inf) if dtype.is_float else dtype.limits
        identity = torch.tensor({"max": low, "min": high}.get(kind, 0), dtype=dtype.torch)
        return identity.expand(*x.shape[:axis], 1, *x.shape[axis + 1 :])
    winner = getattr(torch, f"arg{kind[-3:]}")(_sortable(x), axis, keepdim=True)
    return winner if kind.startswith("arg") else widen(x).gather(axis, winner)


def scan(primitive: prim.Scan, x: torch.Tensor) -> torch.Tensor:
    wide = x.double() if x.is_floating_point() else x.long()
    return getattr(torch, f"cum{primitive.kind}")(wide, primitive.axis)


def sort(primitive: prim.Sort, x: torch.Tensor) -> torch.Tensor:
    order = _sortable(x).argsort(dim=primitive.axis, descending=primitive.descending, stable=True)
    return order if primitive.output == "indices" else widen(x).gather(primitive.axis, order)


def matmul(primitive: prim.Matmul, a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    a = a.mT if primitive.a_transposed else a
    b = b.mT if primitive.b_transposed else b
    depth = min(a.shape[-1], b.shape[-2])
    product = a[..., :depth].double() @ b[..., :depth, :].double()
    return product if a.is_floating_point() else product.long()
