"""What a Tensor slot can hold, and how each kind is read and written."""

import contextlib
import math
import operator
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from pypto.ir import scalars
from pypto.ir.dtypes import DataType
from pypto.ir.scalars import Scalar, Var
from pypto.ir.values import Buffer, Scalars, Value, View
from pypto.language import emit
from pypto.language.builder import Scope, current, fail

# Along a dynamic axis, about this many elements are handled at a time.
_BLOCK_ELEMENTS = 1 << 16


@dataclass(frozen=True)
class Stored:
    """Memory that the slot reads, and that `assemble` writes in place."""

    view: View
    valid: Scalars
    has_leftovers: bool = False
    """Outside the valid box it may hold what an earlier iteration or branch wrote."""

    @property
    def shape(self) -> Scalars:
        return self.view.shape

    @property
    def dtype(self) -> DataType:
        return self.view.dtype


@dataclass(eq=False)
class Declared:
    """A tensor with no data yet. It gets zeroed memory, in its own scope, when first used."""

    shape: Scalars
    dtype: DataType
    valid: Scalars
    scope: Scope | None
    stored: Stored | None = None


@dataclass(frozen=True)
class Unusable:
    """Stands for something that has no single meaning at run time. Any use explains why."""

    reason: str

    def __repr__(self) -> str:
        return f"<{self.reason}>"

    def refuse(self, *_: object) -> Any:
        fail(self.reason)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        self.refuse()

    __bool__ = __index__ = __float__ = __len__ = __iter__ = __call__ = __neg__ = refuse
    __add__ = __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = __pow__ = refuse
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rfloordiv__ = __rmod__ = __rpow__ = refuse
    __lt__ = __le__ = __gt__ = __ge__ = __eq__ = __ne__ = __getitem__ = __setitem__ = refuse
    __hash__ = object.__hash__


Contents = Value | Stored | Declared


def static_shape(contents: Contents) -> tuple[int, ...] | None:
    shape = tuple(size for size in contents.shape if isinstance(size, int))
    return shape if len(shape) == len(contents.shape) else None


def memory_of(contents: Any) -> Any:
    """The memory of a declared tensor that has been given some; any other contents as they are."""
    return contents.stored or contents if isinstance(contents, Declared) else contents


def shared_view(contents: object) -> View | None:
    """The contents' memory, if other tensors see it too."""
    memory = memory_of(contents)
    is_shared = isinstance(memory, Stored) and memory.view.buffer in current().shared
    return memory.view if is_shared else None


def allocate(name: str, shape: Scalars, dtype: DataType) -> View:
    """A new zeroed buffer."""
    builder = current()
    shape = builder.visible(shape)
    check_sizes(shape, emit.MAX_ELEMENTS, "must have no negative size and at most 2**40 elements")
    return builder.allocate(Buffer(name, shape, dtype, "local"))


def check_sizes(shape: Scalars, limit: Scalar, complaint: str) -> None:
    """Checks that no size is negative, and that the product, without wrapping, is within limit."""
    conditions = [1 - scalars.less(size, 0) for size in shape]
    for size in shape:
        conditions.append(1 - scalars.less(limit, size))
        limit = scalars.div(limit, scalars.maximum(size, 1))
    is_empty = scalars.logical_not(scalars.all_of(shape))
    fits = scalars.any_of([is_empty, scalars.all_of(conditions[len(shape) :])])
    slots = ", ".join("{}" for _ in shape)
    condition = scalars.all_of([*conditions[: len(shape)], fits])
    current().check(condition, f"The shape [{slots}] {complaint}.", *shape)


def reinterpret(view: View, shape: Scalars) -> View:
    """The memory of a contiguous view, under another shape."""
    if not view.is_dense:
        fail(
            f"`{view.buffer.name}` is strided and shares elements with another argument, so it "
            "cannot be reshaped in place. Pass a contiguous tensor."
        )
    elements = scalars.product(view.shape)
    if Counter(s for s in shape if s != 1) != Counter(s for s in view.shape if s != 1):
        check_sizes(shape, elements, "must fit in the tensor that is being reshaped")
    return View.dense(view.buffer, shape, view.dtype, view.start)


def settle(contents: Contents, name: str) -> Value | Stored:
    """The contents in terms that the current scope sees."""
    builder = current()
    if isinstance(contents, Value):
        return builder.visible_value(contents)
    if isinstance(contents, Declared):
        contents = _give_memory(contents, name)
    view = contents.view
    if builder.sees(view.buffer):
        if builder.sees_all(view.scalars() + contents.valid):
            return contents
        if not builder.sees_all(view.scalars()):
            whole = (scalars.div(view.buffer.bytes - view.start, view.dtype.bytes),)
            flat = View.dense(view.buffer, whole, view.dtype, view.start)
            view = reinterpret(flat, builder.visible(view.shape))
        valid = tuple(map(scalars.clamp, builder.visible(contents.valid), view.shape, strict=True))
        return replace(contents, view=view, valid=valid)
    with builder.at(builder.way_out(view.buffer)[0]):
        last = read(contents)
    return builder.visible_value(last)


def _give_memory(declared: Declared, name: str) -> Stored:
    builder = current()
    if declared.stored is None or declared.stored.view.buffer not in builder.owners:
        if not declared.shape:
            fail(f"`{name or 'This tensor'}` has no shape or data yet. Write it with `t[:] = v`.")
        ours = declared.scope and builder.root in declared.scope.chain()
        with builder.at(declared.scope if declared.scope and ours else builder.root):
            view = allocate(name, declared.shape, declared.dtype)
            valid = declared.valid if builder.sees_all(declared.valid) else view.shape
            declared.stored = Stored(view, valid)
    return declared.stored


def read(contents: Value | Stored) -> Value:
    if isinstance(contents, Value):
        return contents
    shape = static_shape(contents)
    if shape is None:
        fail(
            f"Dynamic shape tensors are not allowed as operation operands: "
            f"`{contents.view.buffer.name}` has the shape {list(contents.shape)}. Take a "
            "fixed-size block with pypto.view, inside a pypto.loop."
        )
    return emit.load(contents.view, None, shape, contents.valid)


def converted(x: Value, dtype: DataType) -> Value:
    from pypto.language.ops import casting, terms  # The operations are built on this module.

    return casting.convert(terms.Term(x), dtype).value


def copy(source: Value | Stored, target: View) -> None:
    """Writes the source's valid box at the origin of a view of the same rank."""
    if isinstance(source, Stored) and source.view == target:
        return
    if isinstance(source, Value) or static_shape(source) is not None:
        emit.store(converted(read(source), target.dtype), target)
        return
    if source.view.buffer is target.buffer:
        source = duplicate(source, target.buffer.name)
    with blocks(source.shape, source.valid) as (offsets, shape, valid):
        part = emit.load(source.view, offsets, shape, valid)
        emit.store(converted(part, target.dtype), target, offsets)


def duplicate(source: Value | Stored, name: str) -> Stored:
    """A copy in new memory."""
    view = allocate(name, source.shape, source.dtype)
    copy(source, view)
    return Stored(view, source.valid)


@contextlib.contextmanager
def blocks(shape: Scalars, valid: Scalars) -> Iterator[tuple[Scalars, list[int], Scalars]]:
    """Loops over the dynamic axes, giving each block's offsets, fixed shape and valid box."""
    builder = current()
    dynamic = [axis for axis, size in enumerate(shape) if not isinstance(size, int)]
    block = [size if isinstance(size, int) else 1 for size in shape]
    if dynamic:
        block[dynamic[-1]] = max(1, _BLOCK_ELEMENTS // max(1, math.prod(block)))
    offsets: list[Scalar] = [0] * len(shape)
    with contextlib.ExitStack() as loops:
        for axis in dynamic:
            index = Var("block", 0, emit.MAX_ELEMENTS)
            offsets[axis] = loops.enter_context(builder.loop(index, valid[axis], block[axis]))
        yield tuple(offsets), block, remaining(valid, offsets, block)


def remaining(valid: Scalars, offsets: Sequence[Scalar], shape: Sequence[int]) -> Scalars:
    """The valid box of a window of `shape` at `offsets`."""
    return tuple(
        map(scalars.clamp, map(operator.sub, valid, offsets, strict=True), shape, strict=True)
    )
