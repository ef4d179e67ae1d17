"""Shapes and data movement."""

import enum
import math
from collections.abc import Sequence
from operator import add

from pypto.ir import scalars
from pypto.ir.scalars import Scalar
from pypto.language import emit, memory
from pypto.language.emit import replaced
from pypto.language.ops.formats import filled
from pypto.language.ops.operands import (
    NUMERIC,
    Number,
    axis_of,
    integer,
    operand,
    refuse,
    require_kind,
    require_same_dtype,
    scalar_for,
)
from pypto.language.ops.terms import Term, joined, select, strided, woven
from pypto.language.symbolic import SymInt, to_scalar, to_shape, to_valid
from pypto.language.tensor import Tensor, operation, require_tensor

# For each mode of `gathermask`, the start and step of the positions that it keeps.
_PATTERNS = {1: (0, 2), 2: (1, 2), 3: (0, 4), 4: (1, 4), 5: (2, 4), 6: (3, 4), 7: (0, 1)}


class ReduceMode(enum.Enum):
    """Names how cores combine their results. No operation takes it."""

    ATOMIC_ADD = 0


class AtomicRMWMode(enum.Enum):
    """Names an atomic update. No operation takes it."""

    ADD = 0
    MIN = 1
    MAX = 2


class AtomicType(enum.Enum):
    """Names a write to another device. No operation takes it."""

    SET = 0
    ADD = 1


@operation
def atomic_add(src: Tensor, offsets: Sequence[SymInt], dst: Tensor) -> None:
    """As `assemble`, but adds the valid part of `src` to what `dst` holds."""
    require_kind(require_tensor(src, "src").dtype, NUMERIC, "src")
    memory.write(src, offsets, dst, accumulate=True)


@operation
def clone(input: Tensor) -> Tensor:
    """An independent copy."""
    copy = Tensor()
    memory.move(copy, require_tensor(input, "input"))
    return copy


@operation
def unsqueeze(input: Tensor, dim: int) -> Tensor:
    """Inserts an axis of size 1 at `dim`."""
    x = operand(input)
    axis = axis_of(dim, x.rank + 1)
    return x.arrange([*range(axis), None, *range(axis, x.rank)]).tensor()


@operation
def transpose(input: Tensor, dim0: int, dim1: int) -> Tensor:
    """Swaps two axes."""
    x = operand(input)
    a, b = axis_of(dim0, x.rank, "dim0"), axis_of(dim1, x.rank, "dim1")
    return x.arrange([{a: b, b: a}.get(axis, axis) for axis in range(x.rank)]).tensor()


@operation
def permute(input_tensor: Tensor, dims: Sequence[int]) -> Tensor:
    """Reorders the axes: axis `i` of the result is axis `dims[i]`."""
    x = operand(input_tensor)
    axes = [axis_of(dim, x.rank, "an axis") for dim in to_shape(dims, "permute: dims", x.rank)]
    if len(set(axes)) != x.rank:
        refuse(f"dims is {list(dims)}, but must name each of the {x.rank} axes once.")
    return x.arrange(axes).tensor()


@operation
def expand_clone(
    input: Tensor, shape: Sequence[SymInt], *, valid_shape: Sequence[SymInt] | None = None
) -> Tensor:
    """Repeats axes of size 1 to fill `shape`. It is wholly valid unless `valid_shape` is given."""
    asked = to_shape(shape, "expand_clone: shape")
    x = operand(input)
    x = x.with_rank(max(x.rank, len(asked)))
    sizes = tuple(old if new == -1 else new for old, new in zip(x.shape, asked, strict=False))
    if len(asked) < x.rank or any(a not in (1, b) for a, b in zip(x.shape, sizes, strict=True)):
        refuse(f"{input.shape} cannot expand to {list(asked)}: only axes of size 1 can grow.")
    valid = to_valid(valid_shape, sizes) or sizes
    axes = [axis if x.shape[axis] == sizes[axis] else None for axis in range(x.rank)]
    x = x.revalid([1 if axis is None else valid[axis] for axis in axes])
    return Tensor.holding(emit.layout(x.value, axes, sizes, valid))


@operation
def concat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Joins tensors along `dim` at their full sizes. The result is wholly valid."""
    if not isinstance(tensors, Sequence) or not tensors:
        refuse(f"it takes a list of at least one tensor, not {tensors!r}.")
    parts = [operand(tensor, what="each item") for tensor in tensors]
    require_same_dtype(*parts)
    axis = axis_of(dim, parts[0].rank)
    if len({(part.rank, replaced(part.shape, axis)) for part in parts}) > 1:
        shapes = ", ".join(str(list(part.shape)) for part in parts)
        refuse(f"the shapes {shapes} must agree on every axis but {axis}.")
    parts = [part.revalid(part.shape) for part in parts if part.shape[axis]] or parts[:1]
    return (joined(parts, axis) if len(parts) > 1 else parts[0]).tensor()


def extended(x: Term, shape: Sequence[int], valid: Sequence[Scalar], value: float) -> Term:
    """`x` at the origin of a larger box, with `value` in the rest."""
    grown = x.resized(shape, valid)
    if value == 0 and math.copysign(1, value) > 0:
        return grown
    for axis, size in enumerate(x.valid):
        if not scalars.at_least(size, valid[axis]):
            positions = grown.positions(axis)
            is_inside = positions < positions.constant(size)
            grown = select(is_inside, grown, filled((1,), value, x.dtype))
    return grown


def _padding_value(x: Term, mode: str, value: Number) -> float:
    if mode != "constant":
        refuse(f'mode is {mode!r}, but only "constant" exists.')
    return scalar_for(x.dtype, value)


@operation
def pad(x: Tensor, padding: Sequence[int], mode: str = "constant", value: Number = 0) -> Tensor:
    """Surrounds the valid box with `value`. `padding` is (left, right, top, bottom)."""
    padded, amounts = operand(x), to_shape(padding, "pad: padding")
    fill = _padding_value(padded, mode, value)
    if len(amounts) % 2 or len(amounts) > 2 * padded.rank or min(amounts, default=0) < 0:
        refuse(
            f"padding is {list(amounts)}, but must hold a (before, after) pair for each of the "
            f"last axes of {x.shape}, none negative."
        )
    margins = (*amounts, *[0] * (2 * padded.rank - len(amounts)))
    befores, afters = margins[-2::-2], margins[::-2]
    for axis, before in enumerate(befores):
        if before:
            shape, valid = (replaced(box, axis, before) for box in (padded.shape, padded.valid))
            both = joined([filled(shape, fill, x.dtype, valid), padded], axis)
            padded = both.revalid(replaced(valid, axis, before + padded.valid[axis]))
    shape, valid = (
        tuple(map(add, box, afters, strict=True)) for box in (padded.shape, padded.valid)
    )
    return extended(padded, shape, valid, fill).tensor()


@operation
def fillpad(x: Tensor, mode: str = "constant", value: Number = 0) -> Tensor:
    """Sets everything outside the valid box to `value`. The result is wholly valid."""
    term = operand(x)
    return extended(term, term.shape, term.shape, _padding_value(term, mode, value)).tensor()


def _triangle(input: Tensor, diagonal: SymInt, is_lower: bool) -> Tensor:
    x = operand(input)
    if x.rank < 2:
        refuse(f"input has the shape {input.shape}, but needs at least two axes.")
    offset = to_scalar(diagonal, f"{emit.operation_name()}: diagonal")
    offset = scalars.minimum(scalars.maximum(offset, -x.shape[-2]), x.shape[-1])
    column, edge = x.positions(x.rank - 1), x.positions(x.rank - 2, start=offset)
    is_kept = column <= edge if is_lower else column >= edge
    return select(is_kept, x, filled((1,), 0, x.dtype)).tensor()


@operation
def tril(input: Tensor, diagonal: SymInt = 0) -> Tensor:
    """Zeroes what lies above `diagonal` in the last two axes. It may be a run-time scalar."""
    return _triangle(input, diagonal, is_lower=True)


@operation
def triu(input: Tensor, diagonal: SymInt = 0) -> Tensor:
    """Zeroes what lies below `diagonal` in the last two axes. It may be a run-time scalar."""
    return _triangle(input, diagonal, is_lower=False)


def _twins(input: Tensor, other: Tensor) -> tuple[Term, Term]:
    a, b = operand(input, what="input"), operand(other, what="other")
    require_same_dtype(a, b)
    if a.shape != b.shape:
        refuse(f"the shapes {input.shape} and {other.shape} must be equal.")
    return a, b


@operation
def interleave(input: Tensor, other: Tensor) -> list[Tensor]:
    """Alternates the elements of the two along the last axis, and returns both halves of that."""
    a, b = _twins(input, other)
    both, last, size = woven([a, b]), a.rank - 1, a.shape[-1]
    return [
        both.span(last, start, size, scalars.clamp(both.valid[last] - start, size)).tensor()
        for start in (0, size)
    ]


@operation
def deinterleave(input: Tensor, other: Tensor | None = None) -> list[Tensor]:
    """The even and the odd positions of the last axis: of `input`, or of it followed by `other`."""
    if other is None:
        x = operand(input)
    else:
        a, b = _twins(input, other)
        last = a.rank - 1
        reach = scalars.select(b.valid[last], a.shape[last] + b.valid[last], a.valid[last])
        x = joined([a, b], last)
        x = x.revalid(replaced(x.valid, last, scalars.clamp(reach, x.shape[last])))
    return [strided(x, start, 2).tensor() for start in (0, 1)]


@operation
def gathermask(self: Tensor, pattern_mode: int) -> Tensor:
    """Keeps a pattern of the last axis.

    Modes 1 and 2 are `[0::2]` and `[1::2]`, 3 to 6 are `[0::4]` to `[3::4]`, and 7 keeps all.
    """
    x, mode = operand(self), integer(pattern_mode, "pattern_mode")
    if mode not in _PATTERNS:
        refuse(f"pattern_mode is {mode}, but must be from 1 to 7.")
    return (x if mode == 7 else strided(x, *_PATTERNS[mode])).tensor()
