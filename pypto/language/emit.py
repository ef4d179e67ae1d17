"""Builds primitives over `Value`s, keeping the promises of `ir.primitives`.

Public operations check their arguments and then compose these.
"""

import math
from collections.abc import Sequence
from typing import Any

from pypto.ir import primitives as prim
from pypto.ir import scalars
from pypto.ir.dtypes import BOOL, FP32, INT8, INT32, DataType
from pypto.ir.scalars import Scalar
from pypto.ir.values import Buffer, Region, Scalars, Value, View
from pypto.language.builder import current, fail

Operand = Value | float
"""A Python number takes the dtype of the tensor beside it."""

MAX_ELEMENTS = 2**40


def operation_name() -> str:
    operation = current().operation
    return operation[0] if operation else "pypto"


def _emit(
    primitive: prim.Primitive,
    operands: Sequence[Value],
    shape: Sequence[int],
    dtype: DataType,
    valid: Sequence[Scalar] | None,
) -> Value:
    if min(shape, default=-1) < 0 or math.prod(shape) > MAX_ELEMENTS:
        fail(
            f"{operation_name()}: a tensor cannot have the shape {list(shape)}. It needs at least "
            "one axis, no negative size and at most 2**40 elements."
        )
    builder = current()
    result = builder.new_value(shape, dtype, shape if valid is None else valid)
    return builder.op(primitive, operands, result)


def replaced(items: Sequence[Any], axis: int, *new: Any) -> tuple[Any, ...]:
    """`items` with the one at `axis` replaced by any number of others."""
    return (*items[:axis], *new, *items[axis + 1 :])


def fill(
    shape: Sequence[int], value: float | Scalar, dtype: DataType, valid: Scalars | None = None
) -> Value:
    if not isinstance(value, float):
        (value,) = current().visible([scalars.wrap(value) if isinstance(value, int) else value])
    return _emit(prim.Fill(value), (), shape, dtype, valid)


def iota(
    shape: Sequence[int],
    axis: int,
    dtype: DataType = INT32,
    start: Scalar = 0,
    valid: Scalars | None = None,
) -> Value:
    return _emit(prim.Iota(axis, *current().visible([start])), (), shape, dtype, valid)


def window(x: Value, offsets: Sequence[Scalar], shape: Sequence[int], valid: Scalars) -> Value:
    if not any(offsets) and tuple(shape) == x.shape and tuple(valid) == x.valid:
        return x
    offsets = current().visible(offsets)
    _check_offsets(offsets, valid)
    return _emit(prim.Window(offsets), (x,), shape, x.dtype, valid)


def revalid(x: Value, valid: Sequence[Scalar]) -> Value:
    """`x` with another valid box, zero where the box grows."""
    return window(x, (0,) * len(x.shape), x.shape, tuple(valid))


def cover(x: Value, needed: Sequence[Scalar]) -> Value:
    """`x`, valid at least as far as `needed`."""
    return x if all(map(scalars.at_least, x.valid, needed, strict=True)) else revalid(x, needed)


def _cover_broadcast(x: Value, shape: Sequence[int], valid: Sequence[Scalar]) -> Value:
    return cover(x, [v if a == b else 1 for a, b, v in zip(x.shape, shape, valid, strict=True)])


def with_rank(x: Value, rank: int) -> Value:
    """`x` with leading axes of size 1 added."""
    return layout(x, [None] * (rank - len(x.shape)) + list(range(len(x.shape))))


def broadcast_box(values: Sequence[Value]) -> tuple[list[int], list[Scalar]]:
    """The shape that values of one rank broadcast to, and the leftmost valid size on each axis."""
    shape, valid = [], []
    for axis in range(len(values[0].shape)):
        lead = next((x for x in values if x.shape[axis] != 1), values[0])
        if any(x.shape[axis] not in (1, lead.shape[axis]) for x in values):
            shapes = " and ".join(str(list(x.shape)) for x in values)
            fail(
                f"{operation_name()}: shapes {shapes} do not broadcast. On each axis the sizes "
                "must be equal, or one of them 1."
            )
        shape.append(lead.shape[axis])
        valid.append(lead.valid[axis])
    return shape, valid


def require_one_dtype(dtypes: Sequence[DataType]) -> None:
    for other in dtypes[1:]:
        if other is not dtypes[0]:
            fail(
                f"{operation_name()}: the operands are {dtypes[0].name} and {other.name}, and "
                "pypto never promotes types. Convert one with pypto.cast."
            )


def elementwise(fn: str, *operands: Operand, dtype: DataType | None = None) -> Value:
    """Applies a function of `ELEMENTWISE` with broadcasting. `dtype` is for casts."""
    rank = max(len(x.shape) for x in operands if isinstance(x, Value))
    operands = tuple(with_rank(x, rank) if isinstance(x, Value) else x for x in operands)
    shape, valid = broadcast_box([x for x in operands if isinstance(x, Value)])
    typed = [x.dtype for x in operands[fn == "where" :] if isinstance(x, Value)]
    require_one_dtype(typed)
    given = typed[0] if typed else dtype or FP32
    values = [
        _cover_broadcast(x, shape, valid) if isinstance(x, Value) else fill([1] * rank, x, given)
        for x in operands
    ]
    result = BOOL if prim.ELEMENTWISE[fn].result == "bool" else dtype or given
    return _emit(prim.Elementwise(fn), values, shape, result, valid)


def cast(x: Value, dtype: DataType) -> Value:
    return x if x.dtype is dtype else elementwise("cast", x, dtype=dtype)


def reduce(kind: Any, x: Value, axis: int) -> Value:
    dtype = INT32 if kind.startswith("arg") else x.dtype
    shape, valid = replaced(x.shape, axis, 1), replaced(x.valid, axis, 1)
    return _emit(prim.Reduce(kind, axis), (x,), shape, dtype, valid)


def scan(kind: Any, x: Value, axis: int) -> Value:
    return _emit(prim.Scan(kind, axis), (x,), x.shape, x.dtype, x.valid)


def sort(x: Value, axis: int, descending: bool, output: Any, keep: int) -> Value:
    """The first `keep` sorted `"values"` or `"indices"`."""
    shape = replaced(x.shape, axis, keep)
    valid = replaced(x.valid, axis, scalars.minimum(x.valid[axis], keep))
    dtype = INT32 if output == "indices" else x.dtype
    return _emit(prim.Sort(axis, descending, output), (x,), shape, dtype, valid)


def matmul(a: Value, b: Value, a_transposed: bool = False, b_transposed: bool = False) -> Value:
    """Operands have one rank and dtype, and batch axes that broadcast."""
    m, n = -2 + a_transposed, -1 - b_transposed
    leads = [a if a.shape[axis] >= b.shape[axis] else b for axis in range(len(a.shape) - 2)]
    batch = [lead.shape[axis] for axis, lead in enumerate(leads)]
    batch_valid = [lead.valid[axis] for axis, lead in enumerate(leads)]
    a, b = (
        _cover_broadcast(x, [*batch, *x.shape[-2:]], [*batch_valid, *x.valid[-2:]]) for x in (a, b)
    )
    return _emit(
        prim.Matmul(a_transposed, b_transposed),
        (a, b),
        [*batch, a.shape[m], b.shape[n]],
        INT32 if a.dtype is INT8 else FP32,
        [*batch_valid, a.valid[m], b.valid[n]],
    )


def layout(
    x: Value,
    axes: Sequence[int | None],
    shape: Sequence[int] | None = None,
    valid: Scalars | None = None,
) -> Value:
    """Permutes, drops unit axes and adds new ones (`None`).

    A new axis has size 1, or its entry in `shape`, and is valid wholly or as `valid` says.
    """
    if list(axes) == list(range(len(x.shape))):
        return x
    x = cover(x, [size if axis in axes else 1 for axis, size in enumerate(x.valid)])
    shape = shape or [1 if axis is None else x.shape[axis] for axis in axes]
    new = valid or shape
    box = [new[j] if axis is None else x.valid[axis] for j, axis in enumerate(axes)]
    return _emit(prim.Layout(tuple(axes)), (x,), shape, x.dtype, box)


def reshape(x: Value, shape: Sequence[int], valid: Scalars | None = None) -> Value:
    """Reinterprets the whole shape in row-major order; invalid elements become zeros."""
    valid = tuple(shape) if valid is None else valid
    old = [axis for axis, size in enumerate(x.shape) if size != 1]
    if [x.shape[axis] for axis in old] == [size for size in shape if size != 1]:
        remaining = iter(old)
        return revalid(layout(x, [None if size == 1 else next(remaining) for size in shape]), valid)
    kept = 0
    while kept < min(len(shape), len(x.shape)) - 1 and x.shape[kept] == shape[kept]:
        kept += 1
    x = cover(x, valid[:kept] + x.shape[kept:])
    whole = _emit(prim.Reshape(kept), (x,), shape, x.dtype, (*valid[:kept], *shape[kept:]))
    return revalid(whole, valid)


def concat(parts: Sequence[Value], axis: int) -> Value:
    """Joins values at their full sizes on `axis`. On the others it is valid as the first is."""
    first = parts[0]
    total = sum(part.shape[axis] for part in parts)
    parts = [cover(part, replaced(first.valid, axis, part.shape[axis])) for part in parts]
    shape, valid = replaced(first.shape, axis, total), replaced(first.valid, axis, total)
    return _emit(prim.Concat(axis), parts, shape, first.dtype, valid)


def _check_offsets(offsets: Scalars, valid: Sequence[Scalar]) -> None:
    negative = scalars.any_of(scalars.less(offset, 0) for offset in offsets)
    if negative != 0:
        slots = ", ".join("{}" for _ in offsets)
        current().check(
            scalars.logical_not(scalars.all_of([negative, *current().visible(valid)])),
            f"{operation_name()}: the offsets [{slots}] must not be negative.",
            *offsets,
        )


def _region(view: View, offsets: Sequence[Scalar] | None, wanted: Sequence[Scalar]) -> Region:
    offsets = current().visible(offsets or [0] * len(view.shape))
    _check_offsets(offsets, wanted)
    return Region.clipped(view, offsets, current().visible(wanted))


def load(
    view: View, offsets: Sequence[Scalar] | None, shape: Sequence[int], valid: Scalars
) -> Value:
    value = _emit(prim.Load(_region(view, offsets, valid)), (), shape, view.dtype, valid)
    if shape == view.shape and view.buffer.role != "temporary":
        value.name = view.buffer.name
    return value


def store(
    x: Value, view: View, offsets: Sequence[Scalar] | None = None, accumulate: bool = False
) -> None:
    """Writes the valid box of `x`, clipped to the view."""
    current().note_write(view)
    current().op(prim.Store(_region(view, offsets, x.valid), accumulate), (x,), None)


def spill(x: Value) -> View:
    """Memory that holds `x`, and zeros outside its valid box. It must only be read."""
    builder = current()
    if x not in builder.spills:
        # Beside the definition, so that a loop that reads it does not write it again.
        with builder.at(builder.owners[x]):
            buffer = Buffer(x.name, x.shape, x.dtype, "temporary")
            builder.spills[x] = builder.allocate(buffer, zeroed=x.valid != x.shape)
            store(x, builder.spills[x])
    return builder.spills[x]


Coordinate = Value | prim.Along


def _addressing(
    coordinates: Sequence[Coordinate], shape: Sequence[int], valid: Scalars
) -> tuple[tuple[prim.Along | None, ...], list[Value]]:
    indices = [c for c in coordinates if isinstance(c, Value)]
    along = tuple(
        None if isinstance(c, Value) else prim.Along(c.axis, *current().visible([c.offset]))
        for c in coordinates
    )
    return along, [_cover_broadcast(index, shape, valid) for index in indices]


def gather(
    view: View,
    coordinates: Sequence[Coordinate],
    shape: Sequence[int],
    valid: Scalars,
    strict: bool = True,
) -> Value:
    """Index values have the result's rank, and broadcast to `shape`."""
    along, indices = _addressing(coordinates, shape, valid)
    return _emit(prim.Gather(view, along, strict), indices, shape, view.dtype, valid)


def scatter(
    x: Value,
    view: View,
    coordinates: Sequence[Coordinate],
    combine: Any = "set",
    strict: bool = True,
) -> None:
    """Writes the valid box of `x`. Index values have its rank, and broadcast to its shape."""
    along, indices = _addressing(coordinates, x.shape, x.valid)
    current().note_write(view)
    current().op(prim.Scatter(view, along, combine, strict), (x, *indices), None)
