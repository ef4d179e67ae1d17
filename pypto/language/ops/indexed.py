"""Gathers and scatters.

Only valid index entries are used. One that is out of range fails the launch, unless noted.
"""

import enum
import math
from collections.abc import Sequence

from pypto.ir import scalars
from pypto.ir.dtypes import INT32, INT64
from pypto.ir.primitives import Along
from pypto.ir.values import View
from pypto.language import contents as held
from pypto.language import emit
from pypto.language.emit import replaced
from pypto.language.ops.formats import filled
from pypto.language.ops.operands import (
    INTEGER,
    NUMERIC,
    Number,
    Operand,
    axis_of,
    integer,
    is_number,
    number,
    operand,
    refuse,
    require_kind,
    require_same_dtype,
    storable,
)
from pypto.language.ops.shapes import clone, extended
from pypto.language.ops.terms import Term, select
from pypto.language.symbolic import to_shape
from pypto.language.tensor import Tensor, operation, require_tensor


class ScatterMode(enum.Enum):
    """`scatter`'s `reduce`, as an alternative to None, "add" and "multiply"."""

    NONE = 0
    ADD = 1
    MULTIPLY = 2


_COMBINE: dict[object, str] = {
    **dict.fromkeys((None, ScatterMode.NONE), "set"),
    **dict.fromkeys(("add", ScatterMode.ADD), "add"),
    **dict.fromkeys(("multiply", ScatterMode.MULTIPLY), "mul"),
}


def indices_of(index: object, what: str = "index") -> Term:
    x = operand(index, INTEGER, what)
    return x if x.dtype in (INT32, INT64) else x.to(INT32 if x.dtype.bytes < 4 else INT64)


def _coordinates(rank: int, axis: int, index: Term) -> tuple[emit.Coordinate, ...]:
    return replaced([Along(a) for a in range(rank)], axis, index.value)


def take_along(view: View, axis: int, index: Term) -> Term:
    coordinates = _coordinates(index.rank, axis, index)
    return Term(emit.gather(view, coordinates, index.shape, index.valid))


def _elementwise_index(input: Tensor, dim: int, index: Tensor) -> tuple[int, Term]:
    axis, positions = axis_of(dim, require_tensor(input, "input").dim), indices_of(index)
    sizes = zip(replaced(input.contents.shape, axis), replaced(positions.valid, axis), strict=False)
    if positions.rank != input.dim or any(scalars.less(*both) == 1 for both in sizes):
        refuse(
            f"index has the shape {index.shape} and input {input.shape}. They need the same number "
            f"of axes, and index may be the larger only on axis {axis}."
        )
    return axis, positions


@operation
def gather(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """`torch.gather`: for each element of `index`, the element of `input` at it along `dim`."""
    axis, positions = _elementwise_index(input, dim, index)
    return take_along(input.readable(), axis, positions).tensor()


def take_slices(input: Tensor, axis: int, index: Term, sizes: Sequence[object]) -> Term:
    """The first `sizes` elements of each slice that `index` names."""
    source = input.settled()
    shape = to_shape(replaced(sizes, axis, *index.shape), f"{emit.operation_name()}: the result")
    valid = map(scalars.minimum, replaced(source.valid, axis, *index.valid), shape, strict=True)
    others = [Along(a if a < axis else a + index.rank - 1) for a in range(input.dim)]
    coordinates = replaced(others, axis, index.along(axis, len(shape)).value)
    return Term(emit.gather(input.readable(), coordinates, shape, tuple(valid)))


@operation
def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """The slices of `input` along `dim` that `index` names. Its shape replaces that axis."""
    axis = axis_of(dim, require_tensor(input, "input").dim)
    return take_slices(input, axis, indices_of(index), input.shape).tensor()


@operation
def scatter_(
    input: Tensor, dim: int, index: Tensor, src: Operand, *, reduce: str | None = None
) -> Tensor:
    """`scatter` in place; returns `input`."""
    axis, positions = _elementwise_index(input, dim, index)
    if reduce not in _COMBINE:
        refuse(f'reduce must be None, "add" or "multiply", not {reduce!r}.')
    if _COMBINE[reduce] != "set":
        require_kind(input.dtype, NUMERIC, "input")
    if is_number(src):
        updates = filled(positions.shape, storable(input.dtype, src), input.dtype, positions.valid)
    else:
        given = operand(src, what="src")
        require_same_dtype(input, given)
        sizes = zip(given.shape, positions.valid, strict=False)
        if given.rank != positions.rank or any(scalars.less(*both) == 1 for both in sizes):
            refuse(f"src has the shape {list(given.shape)}, but must cover index's {index.shape}.")
        valid = tuple(map(scalars.minimum, positions.valid, given.valid, strict=True))
        updates = given.resized(positions.shape, valid)
    coordinates = _coordinates(positions.rank, axis, positions)
    emit.scatter(updates.value, input.memory().view, coordinates, _COMBINE[reduce])
    return input


@operation
def scatter(
    input: Tensor, dim: int, index: Tensor, src: Operand, *, reduce: str | None = None
) -> Tensor:
    """`torch.scatter`: a copy of `input` with `src` written at `index` along `dim`.

    `src` may be a number, and `reduce` "add" or "multiply". Of two writes, the later wins.
    """
    return scatter_(clone(input), dim, index, src, reduce=reduce)


@operation
def scatter_update(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """Writes rows into a paged cache, in place, and returns an alias of it. `dim` must be -2.

    `index` is `[b, s]`; an entry out of range, such as -1, is skipped. For `input` `[rows, d]`,
    `src` is `[b * s, d]`. For `[blocks, block_size, 1, d]`, it is `[b, s, 1, d]`.
    """
    rank, slots, rows = (
        require_tensor(input, "input").dim,
        indices_of(index),
        operand(src, what="src"),
    )
    require_same_dtype(input, rows)
    if rank not in (2, 4) or integer(dim, "dim") not in (-2, rank - 2):
        refuse(f"input must have 2 or 4 axes and dim must be -2; got {input.shape} and {dim}.")
    lead = (math.prod(slots.shape),) if rank == 2 else slots.shape
    row = input.contents.shape[rank // 2 :]
    differs = any(
        scalars.equal(*both) == 0 for both in zip(row[::-1], rows.shape[::-1], strict=False)
    )
    if rows.rank != rank or rows.shape[: rank // 2] != lead or differs:
        refuse(
            f"for input {input.shape} and index {index.shape}, src must have the shape "
            f"{[*lead, *row]}, not {src.shape}."
        )
    cache = input.memory().view
    if rank == 2:
        slots = extended(slots, slots.shape, slots.shape, -1).reshape((*lead, 1))
        emit.scatter(rows.value, cache, [slots.value, Along(1)], strict=False)
    else:
        rows = rows.revalid(
            [*map(scalars.minimum, rows.valid[:2], slots.valid, strict=True), *rows.valid[2:]]
        )
        flat = held.reinterpret(cache, (cache.shape[0] * cache.shape[1], *cache.shape[2:]))
        emit.scatter(rows.value, flat, [slots.along(0, 4).value, Along(2), Along(3)], strict=False)
    return input.alias(cache)


def _slices_for(input: Tensor, axis: int, indices: list[Term], source: Tensor, what: str) -> Term:
    """`source`, checked to hold a slice of `input` for each entry of the 1-D `indices`."""
    slices, whole = operand(source, what=what), input.contents.shape
    require_same_dtype(input, slices)
    if any(index.shape != indices[0].shape[:1] for index in indices):
        refuse(f"each index must be 1-D and of one length, not {[list(i.shape) for i in indices]}.")
    expected = [*whole[:axis], *indices[0].shape, *whole[axis + len(indices) :]]
    if slices.rank != len(expected) or 0 in map(scalars.equal, slices.shape, expected, strict=True):
        refuse(f"{what} has the shape {source.shape}, but must be {expected}.")
    count = slices.valid[axis]
    for index in indices:
        count = scalars.minimum(count, index.valid[0])
    return slices.revalid(replaced(slices.valid, axis, count))


@operation
def index_put_(
    input: Tensor, indices: Sequence[Tensor], values: Tensor, accumulate: bool = False
) -> None:
    """`input[indices] = values`, or `+=`. `indices` holds a 1-D tensor for each leading axis."""
    given = [indices] if isinstance(indices, Tensor) else list(indices)
    if not 1 <= len(given) <= require_tensor(input, "input").dim:
        refuse(f"it got {len(given)} indices for a tensor of shape {input.shape}.")
    if accumulate:
        require_kind(input.dtype, NUMERIC, "input")
    positions = [indices_of(index, "each index") for index in given]
    slices, view = _slices_for(input, 0, positions, values, "values"), input.memory().view
    coordinates: list[emit.Coordinate] = []
    for index, size in zip(positions, view.shape, strict=False):
        from_end = index + index.constant(size)
        index = select((index < 0) & (from_end >= 0), from_end, index)
        coordinates.append(index.along(0, slices.rank).value)
    coordinates += map(Along, range(1, slices.rank))
    emit.scatter(slices.value, view, coordinates, "add" if accumulate else "set")


@operation
def index_add_(
    input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Number = 1
) -> Tensor:
    """`index_add` in place; returns `input`."""
    require_kind(require_tensor(input, "input").dtype, NUMERIC, "input")
    axis, positions = axis_of(dim, input.dim), indices_of(index)
    slices = _slices_for(input, axis, [positions], source, "source")
    if number(alpha, "alpha") != 1:
        slices = slices * storable(input.dtype, alpha)
    coordinates = _coordinates(input.dim, axis, positions.along(axis, input.dim))
    emit.scatter(slices.value, input.memory().view, coordinates, "add")
    return input


@operation
def index_add(
    input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Number = 1
) -> Tensor:
    """A copy of `input` with `alpha * source` added to the slices at `index` along `dim`."""
    return index_add_(clone(input), dim, index, source, alpha=alpha)


@operation
def index_add__ub(
    input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Number = 1
) -> Tensor:
    """The same as `index_add_`."""
    return index_add_(input, dim, index, source, alpha=alpha)


@operation
def index_add_ub(
    input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Number = 1
) -> Tensor:
    """The same as `index_add`."""
    return index_add(input, dim, index, source, alpha=alpha)
