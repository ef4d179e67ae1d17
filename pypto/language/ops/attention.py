"""Building blocks of attention, in `pypto.experimental`."""

from collections.abc import Sequence

from pypto.ir.dtypes import BF16, INT32, DataType
from pypto.language import emit
from pypto.language.ops.indexed import indices_of, take_along, take_slices
from pypto.language.ops.operands import FLOAT, Number, integer, number, operand, pair, refuse
from pypto.language.ops.products import finished, product
from pypto.language.ops.terms import Term
from pypto.language.tensor import Tensor, operation, require_tensor


def _paged_rows(cache: Tensor, indices: Tensor, block_table: Tensor, block_size: int) -> Term:
    """For each token, its row in the cache."""
    tokens, size = indices_of(indices, "indices"), integer(block_size, "block_size", 1)
    table = require_tensor(block_table, "block_table")
    ranks = require_tensor(cache, "the cache").dim, tokens.rank, table.dim
    if ranks != (2, 2, 2) or tokens.shape[0] != 1 or not table.dtype.is_integer:
        refuse(
            "it takes a cache [rows, d], indices [1, k] and an integer block table [1, n], not "
            f"{cache.shape}, {indices.shape} and {table.dtype.name} {table.shape}."
        )
    block = tokens // size
    first_rows = take_along(table.readable(), 1, block).to(tokens.dtype) * size
    rows = first_rows + (tokens - block * size)
    return rows.reshape(tokens.shape[1:], (tokens.valid[0] * tokens.valid[1],))


@operation
def gather_in_ub(
    param: Tensor, indices: Tensor, block_table: Tensor, block_size: int, axis: int
) -> Tensor:
    """Gathers `k` rows of a paged cache `[rows, d]`. `indices` is `[1, k]` and `axis` is -2.

    Index `t` selects row `block_table[0, t // block_size] * block_size + t % block_size`.
    """
    if integer(axis, "axis") not in (-2, 0):
        refuse(f"axis is {axis}, but must be -2.")
    rows = _paged_rows(param, indices, block_table, block_size)
    return take_slices(param, 0, rows, param.shape).tensor()


@operation
def gather_in_l1(
    src: Tensor,
    indices: Tensor,
    block_table: Tensor,
    block_size: int,
    size: int,
    is_b_matrix: bool,
    is_trans: bool,
) -> Tensor:
    """The first `size` columns of what `gather_in_ub` gives.

    The flags describe the matmul that will use the result, and do not change it.
    """
    rows = _paged_rows(src, indices, block_table, block_size)
    return take_slices(src, 0, rows, [src.shape[0], integer(size, "size", 1)]).tensor()


@operation
def transposed_batchmatmul(tensor_a: Tensor, tensor_b: Tensor, out_dtype: DataType) -> Tensor:
    """`einsum("mbk,bkn->mbn")`."""
    a, b = operand(tensor_a), operand(tensor_b)
    if (a.rank, b.rank) != (3, 3):
        refuse(f"it takes [M, B, K] and [B, K, N], not {tensor_a.shape} and {tensor_b.shape}.")
    return finished(product(a.arrange([1, 0, 2]), b), out_dtype, {}).arrange([1, 0, 2]).tensor()


@operation
def online_softmax(scores: Tensor, scale: Number) -> list[Tensor]:
    """One block of a softmax over axis 0 of `s = scores * scale`.

    With `m` the maximum, it returns `exp(s - m)` as BF16, `m`, and the FP32 sum of `exp(s - m)`.
    """
    scaled = operand(scores, FLOAT).widened() * float(number(scale, "scale"))
    largest = scaled.reduce("max", 0)
    weights = (scaled - largest).exp()
    return [weights.tensor(BF16), largest.tensor(), weights.reduce("sum", 0).tensor()]


@operation
def online_softmax_update(
    previous_max: Tensor,
    previous_sum: Tensor,
    previous_output: Tensor,
    current_max: Tensor,
    current_sum: Tensor,
    current_output: Tensor,
) -> list[Tensor]:
    """Merges two partial softmaxes into their maximum, sum and unnormalised output."""
    before, now = pair(previous_max, current_max, FLOAT)
    largest = before.at_least(now)
    old_weight, new_weight = (before - largest).exp(), (now - largest).exp()

    def merged(old: Tensor, new: Tensor) -> Tensor:
        return (operand(old, FLOAT) * old_weight + operand(new, FLOAT) * new_weight).tensor()

    output = merged(previous_output, current_output)
    return [largest.tensor(), merged(previous_sum, current_sum), output]


@operation
def nop(in_tensors: Sequence[Tensor]) -> Tensor:
    """An ordering token, `[1, 1]` INT32. Statements already take effect in order."""
    return Tensor.holding(emit.fill((1, 1), 0, INT32))
