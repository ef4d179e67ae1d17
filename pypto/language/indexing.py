"""`t[key]` and `t[key] = v`."""

from typing import Any, NamedTuple

from pypto.ir import scalars
from pypto.ir.scalars import INT_MAX, Scalar
from pypto.ir.values import Scalars
from pypto.language import emit, memory
from pypto.language.builder import current, fail
from pypto.language.symbolic import SymbolicScalar, to_scalar
from pypto.language.tensor import Tensor, operation, require_tensor


class _Key(NamedTuple):
    starts: Scalars
    lengths: tuple[Scalar | None, ...]
    """None where the axis is indexed by an int."""

    @property
    def is_element(self) -> bool:
        return all(length is None for length in self.lengths)


def _is_whole(key: Any) -> bool:
    parts = key if isinstance(key, tuple) else (key,)
    return all(
        isinstance(part, slice) and part.start is part.stop is part.step is None for part in parts
    )


def _parse(tensor: Tensor, key: Any) -> _Key:
    parts = list(key) if isinstance(key, tuple) else [key]
    dots = [position for position, part in enumerate(parts) if part is ...]
    missing = tensor.dim - len(parts) + len(dots)
    if missing < 0 or len(dots) > 1:
        fail(f"The index {key!r} does not suit a tensor of shape {tensor.shape}.")
    at = dots[0] if dots else len(parts)
    parts[at : at + 1] = [slice(None)] * missing
    starts, lengths = [], []
    for part, size in zip(parts, tensor.contents.shape, strict=True):
        if isinstance(part, slice):
            if part.step is not None and to_scalar(part.step, "A slice's step") != 1:
                fail(f"Slices cannot have a step ({part.step}). Use reshape or gathermask.")
            start = _position(0 if part.start is None else part.start, size)
            stop = size if part.stop is None else _position(part.stop, size)
            lengths.append(stop - start)
        else:
            start = _position(part, size)
            if isinstance(start, int) and isinstance(size, int) and not 0 <= start < size:
                fail(f"The index {part} is out of range for an axis of size {size}.")
            lengths.append(None)
        starts.append(start)
    return _Key(current().visible(starts), tuple(lengths))


def _position(item: object, size: Scalar) -> Scalar:
    position = to_scalar(item, "An index")
    from_end = not isinstance(item, SymbolicScalar) and scalars.less(position, 0) == 1
    return position + size if from_end else position


def _check_element(tensor: Tensor, key: _Key, verb: str) -> None:
    if not tensor.dtype.is_integer:
        fail(
            f"Only an integer element can be {verb} as a scalar, and this tensor is "
            f"{tensor.dtype.name}. Use a slice of length 1, as in t[i:i + 1]."
        )
    for index, size in zip(key.starts, tensor.settled().shape, strict=True):
        current().check_index(index, size, tensor.name)


def _gathers(key: Any) -> bool:
    return isinstance(key, slice) and isinstance(key.stop, Tensor)


@operation
def _view(tensor: Tensor, key: Any) -> Tensor | SymbolicScalar:
    parsed = _parse(tensor, key)
    if parsed.is_element:
        _check_element(tensor, parsed, "read")
        low, high = tensor.dtype.limits
        limits = (low, high) if high <= INT_MAX else (scalars.INT_MIN, INT_MAX)
        name = f"{tensor.name or 'element'}_at"
        return SymbolicScalar.of(current().read(tensor.readable(), parsed.starts, name, limits))
    shape = []
    for length in parsed.lengths:
        if not isinstance(length, int | None) or (length or 0) < 0:
            fail(
                f"A slice's length must be a constant, not negative, but here it is {length}. "
                "Use pypto.view with a fixed shape, and give a run-time length as valid_shape=."
            )
        shape.append(1 if length is None else length)
    kept = [axis for axis, length in enumerate(parsed.lengths) if length is not None]
    valid = None if len(kept) == len(shape) else tuple(shape)
    return Tensor.holding(emit.layout(memory.window(tensor, parsed.starts, shape, valid), kept))


def get_item(tensor: Tensor, key: Any) -> Tensor | SymbolicScalar:
    if _gathers(key):
        return tensor.gather(key.start, key.stop)
    return tensor if _is_whole(key) else _view(tensor, key)


@operation
def _assemble(tensor: Tensor, key: Any, item: Any) -> None:
    parsed = _parse(tensor, key)
    if parsed.is_element:
        _check_element(tensor, parsed, "written")
        (number,) = current().visible([to_scalar(item, "The value stored in one element")])
        current().write(tensor.memory().view, parsed.starts, number)
        return
    source = require_tensor(item, "the value")
    slices = sum(length is not None for length in parsed.lengths)
    if slices < tensor.dim:
        if source.dim != slices:
            fail(f"The index has {slices} slices, but the value has the shape {source.shape}.")
        kept = iter(range(slices))
        axes = [None if length is None else next(kept) for length in parsed.lengths]
        source = Tensor.holding(emit.layout(source.value, axes))
    memory.write(source, list(map(SymbolicScalar.of, parsed.starts)), tensor)


def set_item(tensor: Tensor, key: Any, item: Any) -> None:
    if _gathers(key):
        tensor.scatter_(key.start, key.stop, item)
    elif _is_whole(key):
        memory.move(tensor, item)
    else:
        _assemble(tensor, key, item)
