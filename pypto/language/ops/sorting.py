"""Sorting.

Sorts are stable, NaN is the largest value, and only valid elements take part.
"""

import enum
import math

from pypto.ir import scalars
from pypto.ir.dtypes import FP32, INT32
from pypto.language import emit
from pypto.language.emit import replaced
from pypto.language.ops.indexed import take_along
from pypto.language.ops.operands import NUMERIC, axis_of, integer, operand, refuse
from pypto.language.ops.shapes import extended
from pypto.language.ops.terms import Term, strided, woven
from pypto.language.symbolic import SymInt, to_scalar
from pypto.language.tensor import Tensor, operation

_RUN = 32


class TopKAlgo(enum.Enum):
    """How a card finds the top k. The result is the same."""

    MERGE_SORT = 0
    RADIX_SELECT = 1


def _sorted(x: Term, axis: int, descending: bool, keep: int) -> list[Term]:
    return [
        Term(emit.sort(x.value, axis, descending, part, keep)) for part in ("values", "indices")
    ]


@operation
def topk(
    input: Tensor,
    k: int,
    dim: int | None = None,
    largest: bool = True,
    algo: TopKAlgo = TopKAlgo.MERGE_SORT,
) -> list[Tensor]:
    """The `k` best elements along `dim` (the last by default) in order, and their INT32 positions.

    Where fewer than `k` are valid, the rest are the worst possible value, at position 0.
    """
    x, keep = operand(input, NUMERIC), integer(k, "k", 0)
    axis = axis_of(-1 if dim is None else dim, x.rank)
    if keep > x.shape[axis]:
        refuse(f"k is {keep}, but the axis has only {x.shape[axis]} elements.")
    values, positions = _sorted(x, axis, bool(largest), keep)
    low, high = (-math.inf, math.inf) if x.dtype.is_float else x.dtype.limits
    valid = replaced(x.valid, axis, keep)
    values = extended(values, values.shape, valid, low if largest else high)
    return [values.tensor(), positions.revalid(valid).tensor()]


@operation
def argsort(input: Tensor, dim: int | None = None, descending: bool = False) -> Tensor:
    """The INT32 positions that sort `input` along `dim`, the last by default."""
    x = operand(input, NUMERIC)
    axis = axis_of(-1 if dim is None else dim, x.rank)
    return Tensor.holding(emit.sort(x.value, axis, bool(descending), "indices", x.shape[axis]))


def _fp32(input: Tensor) -> Term:
    x = operand(input)
    if x.dtype is not FP32:
        refuse(f"input is {x.dtype.name}, but must be DT_FP32. Convert it with pypto.cast.")
    return x


@operation
def sort32(input: Tensor, index: SymInt | None = None) -> Tensor:
    """Sorts each run of 32 on the last axis, descending, into (value, position) pairs.

    The last axis doubles. Positions count from `index`, and are INT32 bits held in FP32.
    """
    x = _fp32(input)
    last, runs = x.rank - 1, -(-x.shape[-1] // _RUN)
    rows, valid_rows = x.shape[:last], x.valid[:last]
    padded = extended(x, (*rows, runs * _RUN), (*valid_rows, runs * _RUN), -math.inf)
    grouped = padded.reshape((*rows, runs, _RUN), (*valid_rows, runs, _RUN))
    values, positions = _sorted(grouped, last + 1, True, _RUN)
    start = positions.constant(0 if index is None else to_scalar(index, "sort32: index"))
    positions = positions + positions.positions(last) * _RUN + start
    pairs = woven([values.bits_as(INT32), positions])
    flat = pairs.reshape((*rows, 2 * runs * _RUN), (*valid_rows, 2 * runs * _RUN))
    return flat.span(last, 0, 2 * x.shape[last], 2 * x.valid[last]).bits_as(FP32).tensor()


@operation
def mrgsort(input: Tensor, mergesize: int) -> Tensor:
    """Merges the sorted runs of `mergesize` pairs that `sort32` gives into one descending run."""
    x = _fp32(input)
    integer(mergesize, "mergesize", 1)
    last = x.rank - 1
    if x.shape[last] % 2:
        refuse(f"the last axis holds pairs, so its size cannot be {x.shape[last]}.")
    x = x.revalid(replaced(x.valid, last, scalars.div(x.valid[last], 2) * 2))
    values, order = _sorted(strided(x, 0, 2), last, True, x.shape[last] // 2)
    positions = take_along(emit.spill(x.bits_as(INT32).value), last, order * 2 + 1)
    return woven([values.bits_as(INT32), positions]).bits_as(FP32).tensor()
