"""The language as plain torch, statement by statement. It shares no code with `pypto`.

Generated programs compute on small integers, so every order of summation gives the same bits.
Where that fails, or the language leaves a result open, `Undecided` is raised.
"""

import builtins
import itertools
import math

import torch

DT_FP32, DT_FP16, DT_BF16 = torch.float32, torch.float16, torch.bfloat16
DT_INT8, DT_INT32, DT_INT64 = torch.int8, torch.int32, torch.int64
DYNAMIC = None
_EXACT = 2**24


class Undecided(Exception):
    """The program has no single right result."""


def Tensor(shape, dtype):
    """An annotation, which means nothing here."""


def _box(sizes, offsets=None):
    offsets = offsets or [0] * len(sizes)
    return tuple(slice(at, at + size) for at, size in zip(offsets, sizes, strict=True))


def _clamp(sizes, limits):
    return [min(max(size, 0), limit) for size, limit in zip(sizes, limits, strict=True)]


def _fitting(sizes, offsets, room):
    return _clamp([whole - at for whole, at in zip(room, offsets, strict=True)], sizes)


def _with(items, axis, item):
    items = list(items)
    items[axis] = item
    return items


def _exact(x):
    if x.is_floating_point() and (x[x.isfinite()].abs() >= _EXACT).any():
        raise Undecided("a float is too large to be exact")
    return x


def _convert(x, dtype):
    if x.is_floating_point() and not dtype.is_floating_point:
        if not x.isfinite().all():
            raise Undecided("an integer cast of infinity")
        x = x.long()
    return _exact(x.double()).float().to(dtype) if dtype.is_floating_point else x.to(dtype)


class Slot:
    """A tensor at its whole shape, with zeros outside the valid box."""

    def __init__(self, data, valid=None, is_memory=False):
        self.data, self.is_memory = data, is_memory
        self.valid = list(data.shape if valid is None else valid)

    shape = property(lambda self: list(self.data.shape))
    dtype = property(lambda self: self.data.dtype)
    valid_shape = property(lambda self: list(self.valid))
    wide = property(lambda self: self.data.to(_wide_type(self.dtype), copy=True))
    real = property(lambda self: self.wide[_box(self.valid)])

    def __getitem__(self, key):
        key = key if isinstance(key, tuple) else (key,)
        if not any(isinstance(part, slice) for part in key):
            if any(at >= size for at, size in zip(key, self.valid, strict=True)):
                raise Undecided("an invalid element is read")
            return SymbolicScalar(self.data[key])
        starts = [part.start if isinstance(part, slice) else part for part in key]
        sizes = [part.stop - part.start if isinstance(part, slice) else 1 for part in key]
        kept = [size for size, part in zip(sizes, key, strict=True) if isinstance(part, slice)]
        block = view(self, sizes, starts)
        return block if len(kept) == len(key) else reshape(block, kept)

    def __setitem__(self, key, value):
        if key == slice(None):
            self.move(value)
        elif isinstance(value, int):
            self.data[key] = value
        else:
            assemble(value, [part.start for part in key], self)

    def move(self, value):
        if self.is_memory:
            self.data[_box(value.valid)] = _convert(value.real, self.dtype)
        else:
            self.data, self.valid = value.data.clone(), list(value.valid)

    def __add__(self, other):
        return _elementwise(torch.add, self, other)

    def __sub__(self, other):
        return _elementwise(torch.sub, self, other)

    def __mul__(self, other):
        return _elementwise(torch.mul, self, other)

    def __truediv__(self, other):
        return _elementwise(torch.div, self, other)

    def __lt__(self, other):
        return _elementwise(torch.lt, self, other, dtype=torch.bool)

    def __ge__(self, other):
        return _elementwise(torch.ge, self, other, dtype=torch.bool)


def _wide_type(dtype):
    return torch.float64 if dtype.is_floating_point else torch.int64


def _result(values, dtype, valid=None, shape=None):
    """A new slot that holds the `valid` box of `values`."""
    data = torch.zeros(list(values.shape if shape is None else shape), dtype=dtype)
    valid = _clamp(data.shape if valid is None else valid, data.shape)
    data[_box(valid)] = _convert(values[_box(valid)], dtype)
    return Slot(data, valid)


def _elementwise(function, *operands, dtype=None):
    slots = [x for x in operands if isinstance(x, Slot)]
    values = function(*[x.wide if isinstance(x, Slot) else torch.tensor(x) for x in operands])
    valid = [
        next(x.valid[axis] for x in slots if len(x.shape) >= -axis and x.shape[axis] == size)
        for axis, size in enumerate(values.shape, -values.dim())
    ]
    return _result(values, dtype or slots[-1].dtype, valid)


def _lift(function):
    return lambda *operands: _elementwise(function, *operands)


abs, neg, relu, clone = map(_lift, (torch.abs, torch.neg, torch.relu, torch.clone))
exp, sqrt, tanh, sigmoid = map(_lift, (torch.exp, torch.sqrt, torch.tanh, torch.sigmoid))
maximum, minimum = map(_lift, (torch.maximum, torch.minimum))
remainder, clip = map(_lift, (torch.remainder, torch.clamp))
where = _lift(lambda condition, a, b: torch.where(condition != 0, a, b))


def round(x):
    if ((x.real % 1 - 0.5).abs() < 1e-5 * (1 + x.real.abs())).any():
        raise Undecided("an approximate value is close to a tie")
    return _elementwise(torch.round, x)


def cast(x, dtype):
    return _result(x.wide, dtype, x.valid)


def full(shape, value, dtype, valid_shape=None):
    return _result(torch.full(shape, value, dtype=_wide_type(dtype)), dtype, valid_shape)


def arange(size):
    return Slot(torch.arange(size, dtype=DT_INT32))


def tensor(shape, dtype):
    return Slot(torch.zeros(shape, dtype=dtype))


def view(x, shape, offsets, valid_shape=None):
    values = torch.zeros(shape, dtype=_wide_type(x.dtype))
    inside = _fitting(shape, offsets, x.shape)
    values[_box(inside)] = x.wide[_box(inside, offsets)]
    return _result(values, x.dtype, valid_shape or _fitting(shape, offsets, x.valid))


def _store(source, offsets, target, keep):
    inside = _fitting(source.valid, offsets, target.shape)
    if all(inside) and inside != _fitting(source.valid, offsets, target.valid):
        raise Undecided("a write outside the destination's valid box")
    region = _box(inside, offsets)
    values = source.wide[_box(inside)]
    target.data[region] = _convert(values + target.wide[region] if keep else values, target.dtype)


def assemble(source, offsets, target):
    _store(source, offsets, target, keep=False)


def atomic_add(source, offsets, target):
    _store(source, offsets, target, keep=True)


def reshape(x, shape, valid_shape=None, inplace=False):
    if inplace:
        return Slot(x.data.view(shape), is_memory=True)
    valid = _clamp(valid_shape or shape, shape)
    if valid_shape and math.prod(valid) == math.prod(x.valid):
        return _result(x.real.reshape(valid), x.dtype, valid, shape)
    return _result(x.wide.reshape(shape), x.dtype, valid)


def transpose(x, first, second):
    valid = _with(_with(x.valid, first, x.valid[second]), second, x.valid[first])
    return _result(x.wide.transpose(first, second), x.dtype, valid)


def expand_clone(x, shape):
    return _result(x.wide.expand(shape), x.dtype)


def concat(parts, axis):
    return _result(torch.cat([part.wide for part in parts], axis), parts[0].dtype)


def fillpad(x, value):
    values = torch.full_like(x.wide, value)
    values[_box(x.valid)] = x.real
    return _result(values, x.dtype)


def tril(x, diagonal):
    return _result(x.wide.tril(diagonal), x.dtype, x.valid)


def _reduction(function, dtype=None):
    def reduce(x, axis, keepdim=False):
        real, valid = x.real, _with(x.valid, axis, 1)
        if function is torch.sum:
            _exact(real.abs().sum(axis))
        elif not x.valid[axis] and all(valid):
            raise Undecided("the extreme of nothing")
        values = function(real, axis, keepdim=True) if all(valid) else real.new_zeros(valid)
        result = _result(values, dtype or x.dtype, valid, _with(x.shape, axis, 1))
        if not keepdim:
            del result.valid[axis]
            result.data = result.data.squeeze(axis)
        return result

    return reduce


sum, amax, amin = map(_reduction, (torch.sum, torch.amax, torch.amin))
argmax = _reduction(torch.argmax, DT_INT32)


def cumsum(x, axis):
    _exact(x.real.abs().sum(axis))
    return _result(x.real.cumsum(axis), x.dtype, x.valid, x.shape)


def softmax(x, axis):
    return _result(x.real.softmax(axis), x.dtype, x.valid, x.shape)


def argsort(x, axis, descending):
    order = x.real.argsort(dim=axis, descending=descending, stable=True)
    return _result(order, DT_INT32, x.valid, x.shape)


def topk(x, k):
    if x.valid[-1] < k and all(x.valid[:-1]):
        raise Undecided("the best k of fewer than k")
    shape, valid = _with(x.shape, -1, k), _with(x.valid, -1, min(k, x.valid[-1]))
    values, order = x.real.sort(dim=-1, descending=True, stable=True)
    return [_result(values, x.dtype, valid, shape), _result(order, DT_INT32, valid, shape)]


def matmul(a, b, dtype, a_trans=False, b_trans=False):
    a, b = transpose(a, -1, -2) if a_trans else a, transpose(b, -1, -2) if b_trans else b
    depth = min(a.valid[-1], b.valid[-2])
    left, right = a.wide[..., :depth], b.wide[..., :depth, :]
    _exact(left.abs() @ right.abs())
    batch = [
        (a if a.shape[axis] >= b.shape[axis] else b).valid[axis] for axis in range(left.dim() - 2)
    ]
    return _result(left @ right, dtype, [*batch, a.valid[-2], b.valid[-1]])


def gather(x, axis, index):
    return _result(x.wide.gather(axis, index.wide), x.dtype, index.valid)


def index_select(x, axis, index):
    values = x.wide.index_select(axis, index.wide)
    return _result(values, x.dtype, _with(x.valid, axis, index.valid[0]))


def scatter(x, axis, index, source, reduce=None):
    if any(real < used for real, used in zip(source.valid, index.valid, strict=True)):
        raise Undecided("an update with invalid elements")
    values, updates, targets = x.wide.numpy(), source.wide.numpy(), index.wide.numpy()
    for at in itertools.product(*map(range, index.valid)):
        place = tuple(_with(at, axis, targets[at]))
        if any(at >= size for at, size in zip(place, x.valid, strict=True)):
            raise Undecided("a write outside the destination's valid box")
        values[place] = updates[at] + (values[place] if reduce else 0)
    return _result(torch.from_numpy(values), x.dtype, x.valid)


def scatter_update(x, axis, index, source):
    if source.valid[1] < source.shape[1] or source.valid[0] < index.valid[0]:
        raise Undecided("an update with invalid elements")
    rows = source.data.clone()
    for row, target in enumerate(index.real.flatten().tolist()):
        if 0 <= target < x.shape[0]:
            x.data[target] = rows[row]
    return x


class SymbolicScalar(int):
    """Division truncates toward zero, as in C."""

    def __sub__(self, other):
        return SymbolicScalar(int(self) - other)

    def __floordiv__(self, other):
        return builtins.abs(self) // builtins.abs(other) * (-1 if self * other < 0 else 1)

    def __mod__(self, other):
        return int(self) - self // other * other


class _Index(int):
    indices: range


def loop(*bounds, **hints):
    for position in range(*bounds):
        index = _Index(position)
        index.indices = range(*bounds)
        yield index


def loop_unroll(stop, unroll_list):
    position = 0
    for factor in sorted({1, *unroll_list}, reverse=True):
        while position + factor <= stop:
            yield position, factor
            position += factor


def is_loop_begin(index):
    return index == index.indices[0]


def is_loop_end(index):
    return index == index.indices[-1]


def set_vec_tile_shapes(*sizes):
    """Tiles never change a result."""


set_cube_tile_shapes = set_vec_tile_shapes
