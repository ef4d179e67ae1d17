"""The operations that read and write parts of tensors: view, assemble, move and reshape."""

import math
from collections.abc import Sequence
from typing import Any

from pypto.ir import scalars
from pypto.ir.dtypes import DataType
from pypto.ir.values import Buffer, Scalars, Value, View, row_major
from pypto.language import contents as held
from pypto.language import emit
from pypto.language.builder import current, fail
from pypto.language.contents import Declared, Stored
from pypto.language.symbolic import SymInt, to_scalars, to_shape, to_valid
from pypto.language.tensor import Tensor, operation, require_tensor


def window(tensor: Tensor, offsets: Scalars, shape: Sequence[int], valid: Scalars | None) -> Value:
    contents = tensor.settled()
    if valid is None:
        valid = held.remaining(contents.valid, offsets, shape)
    if isinstance(contents, Stored):
        return emit.load(contents.view, offsets, shape, valid)
    return emit.window(contents, offsets, shape, valid)


@operation
def view(
    input: Tensor,
    shape: Sequence[SymInt] | None = None,
    offsets: Sequence[SymInt] | None = None,
    *,
    valid_shape: Sequence[SymInt] | None = None,
    dtype: DataType | None = None,
) -> Tensor:
    """A block of `shape` at `offsets`; whatever overhangs `input` is invalid.

    This is a window, not torch's `view`. With `dtype`, it reads the same bytes as another type.
    """
    require_tensor(input, "input")
    if dtype is not None:
        from pypto.language.ops import casting  # The operations are built on this module.

        return casting.viewed_as(input, dtype)
    sizes = to_shape(shape, "view: shape", input.dim)
    starts = to_scalars([0] * input.dim if offsets is None else offsets, "view: offsets", input.dim)
    return Tensor.holding(window(input, starts, sizes, to_valid(valid_shape, sizes)))


def bitcast(x: Value, dtype: DataType) -> Value:
    """The same bytes as another type; the last axis is rescaled."""
    if dtype is x.dtype:
        return x
    if dtype.bytes == x.dtype.bytes and DataType.DT_BOOL not in (dtype, x.dtype):
        return emit.elementwise("bitcast", x, dtype=dtype)
    row_bytes = x.shape[-1] * x.dtype.bytes
    if row_bytes % dtype.bytes:
        fail(f"view: rows of {row_bytes} bytes do not hold a whole number of {dtype.name}.")
    shape = (*x.shape[:-1], row_bytes // dtype.bytes)
    valid = (*x.valid[:-1], scalars.div(x.valid[-1] * x.dtype.bytes, dtype.bytes))
    if dtype is DataType.DT_BOOL:
        return emit.cast(bitcast(x, DataType.DT_UINT8), dtype)
    return emit.load(View.dense(emit.spill(x).buffer, shape, dtype), None, shape, valid)


def write(source: Tensor, offsets: object, target: Tensor, accumulate: bool = False) -> None:
    name = emit.operation_name()
    require_tensor(source, "the source")
    require_tensor(target, "the destination")
    if held.static_shape(source.settled()) is None:
        fail(
            f"Assemble: shape of src tensor requires integer sizes, but it is {source.shape}. "
            "Copy fixed-size views inside a pypto.loop."
        )
    if source.dim != target.dim:
        fail(
            f"{name}: the source has the shape {source.shape} and the destination {target.shape}. "
            "Reshape the source to the same number of axes."
        )
    if source.dtype is not target.dtype:
        fail(
            f"{name}: the source is {source.dtype.name} and the destination {target.dtype.name}. "
            "Convert the source with pypto.cast."
        )
    starts = to_scalars(offsets, f"{name}: offsets", target.dim)
    emit.store(source.value, target.memory().view, starts, accumulate)


@operation
def assemble(*operands: Any, parallel: bool = False) -> None:
    """`assemble(src, offsets, dst)` copies the valid part of `src` into `dst`, clipped to it.

    `assemble([(src, offsets), ...], dst)` does so for each pair, in order.
    """
    if len(operands) not in (2, 3) or (len(operands) == 2 and isinstance(operands[0], Tensor)):
        fail("assemble takes (src, offsets, dst) or ([(src, offsets), ...], dst).")
    for source, offsets in operands[0] if len(operands) == 2 else [operands[:2]]:
        write(source, offsets, operands[-1])


@operation
def move(self: Tensor, other: Tensor) -> None:
    """Replaces this tensor's value with `other`'s; for a parameter, in the caller's memory."""
    source = require_tensor(other, "the value").settled()
    self.begin_write(other)
    builder, own = current(), held.memory_of(self.contents)
    if isinstance(own, Stored) and own.view.buffer in builder.parameters:
        if source.dtype is not own.dtype and held.static_shape(source):
            source = held.converted(held.read(source), own.dtype)
        held.copy(source, _fitted(self.stored().view, source, self.name))
        return
    if (
        isinstance(own, Stored)
        and own.view.buffer in builder.shared
        and builder.sees(own.view.buffer)
        and (own.shape, own.dtype) == (source.shape, source.dtype)
    ):
        memory = self.stored()
        held.copy(source, memory.view)
        if memory.valid != source.valid:
            self.hold(Stored(memory.view, source.valid))
        return
    if isinstance(own, Declared):
        # Where the slot may still be unwritten, it has the type that it is going to get.
        own.shape, own.dtype, own.valid = source.shape, source.dtype, source.valid
    if held.static_shape(source) is not None:
        self.hold(held.read(source))
    elif source is not own:
        self.hold(held.duplicate(source, self.name))


def _fitted(target: View, source: Value | Stored, name: str) -> View:
    """The target under the shape in which a move writes `source` to it."""
    if len(source.shape) == len(target.shape) and not any(
        scalars.less(size, valid) == 1
        for size, valid in zip(target.shape, source.valid, strict=True)
    ):
        return target
    room, needed = scalars.product(target.shape), scalars.product(source.shape)
    if isinstance(room - needed, int) and room != needed:
        fail(
            f"A value of shape {list(source.shape)} does not match the shape "
            f"{list(target.shape)} of `{name}`. To write part of a tensor, use pypto.assemble."
        )
    return held.reinterpret(target, source.shape)


@operation
def reshape(
    input: Tensor,
    shape: Sequence[SymInt],
    *,
    valid_shape: Sequence[SymInt] | None = None,
    inplace: bool = False,
) -> Tensor:
    """The same elements in row-major order under a new shape, in which one size may be -1.

    The result is wholly valid unless `valid_shape` is given; if that holds as many elements as the
    input's valid box, the box is repacked into it. With `inplace`, the result shares the input's
    memory and sizes may be symbolic.
    """
    sizes = _complete(to_scalars(shape, "reshape: shape"), require_tensor(input, "input"))
    if inplace:
        return input.alias(held.reinterpret(input.stored().view, sizes))
    if not all(isinstance(size, int) for size in sizes):
        fail(
            f"reshape() requires integer shape when using non-inplace reshape, but got "
            f"{list(sizes)}. Pass inplace=True."
        )
    fixed = tuple(size for size in sizes if isinstance(size, int))
    if valid := to_valid(valid_shape, fixed):
        return Tensor.holding(_repack(input.value, fixed, valid))
    return Tensor.holding(emit.reshape(input.value, fixed))


def _complete(sizes: Scalars, input: Tensor) -> Scalars:
    elements, given = scalars.product(input.contents.shape), list(sizes)
    if given.count(-1) == 1:
        rest = scalars.product(size for size in given if size != -1)
        sizes = tuple(scalars.div(elements, rest) if size == -1 else size for size in given)
    difference = scalars.product(sizes) - elements
    if (isinstance(difference, int) and difference) or any(scalars.less(s, 0) == 1 for s in sizes):
        fail(f"reshape: {input.shape} has {elements} elements, which do not make {given}.")
    return sizes


def _repack(x: Value, shape: tuple[int, ...], valid: Scalars) -> Value:
    same_count = scalars.equal(scalars.product(x.valid), scalars.product(valid))
    if same_count == 0 or _lie_alike(x, shape, valid):
        return emit.reshape(x, shape, valid)
    buffer = Buffer(x.name, (math.prod(shape),), x.dtype, "temporary")
    current().allocate(buffer, zeroed=same_count != 1)

    def box(whole: Scalars, part: Scalars) -> View:
        strides = zip(row_major(part), row_major(whole), strict=True)
        return View(buffer, part, x.dtype, tuple(scalars.select(same_count, *s) for s in strides))

    emit.store(x, box(x.shape, x.valid))
    return emit.load(box(shape, valid), None, shape, valid)


def _lie_alike(x: Value, shape: tuple[int, ...], valid: Scalars) -> bool:
    """Whether repacking would move nothing, since both boxes are one run of the same memory."""
    old, new = (
        [axis for axis in zip(*box, strict=True) if axis[0] != 1]
        for box in ((x.shape, x.valid), (shape, valid))
    )
    for end in (0, -1):
        while old and new and old[end] == new[end]:
            del old[end], new[end]
    return all(size == part for size, part in old[1:] + new[1:])
