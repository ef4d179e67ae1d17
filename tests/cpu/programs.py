"""Builds IR directly, by hand or at random, and compares native code with the interpreter."""

import contextlib
import ctypes
import itertools
import math
import mmap
import random

import torch

from pypto.backends import cpu
from pypto.ir import dtypes, reference, scalars
from pypto.ir import primitives as prim
from pypto.ir.dtypes import BF16, BOOL, FP16, FP32, FP64, INT8, INT16, INT32, INT64, UINT8
from pypto.ir.interpreter import interpret
from pypto.ir.program import Alloc, Arguments, Check, Loop, Op, Parameter, Program, ReadScalar
from pypto.ir.scalars import INT_MAX, INT_MIN, Var
from pypto.ir.source import Origin, Settings, Source
from pypto.ir.values import Buffer, Region, Value

LIBC = ctypes.CDLL(None)
SOURCE = Source("kernel.py", 7, "kernel")


class Builder:
    def __init__(self):
        self.body, self.buffers, self.sizes = [], {}, {}
        self.serials = itertools.count()

    def size(self, number, low=0, high=2**31):
        """A scalar that the compiler cannot see through."""
        var = Var("n", low, high)
        self.sizes[var] = number
        return var

    def buffer(self, tensor):
        dtype = dtypes.FROM_TORCH[tensor.dtype]
        buffer = Buffer(f"t{len(self.buffers)}", tuple(tensor.shape), dtype, "argument")
        self.buffers[buffer] = tensor.contiguous()
        return buffer.view

    def op(self, primitive, operands, shape=None, dtype=None, valid=None):
        result = None
        if shape is not None:
            result = Value(tuple(shape), dtype, tuple(shape if valid is None else valid))
        origin = Origin(next(self.serials), "op", SOURCE, Settings())
        self.body.append(Op(primitive, tuple(operands), result, origin))
        return result

    def load(self, view, shape=None, offsets=None, valid=None):
        shape = shape or view.shape
        valid = valid or shape
        region = Region.clipped(view, offsets or [0] * len(shape), valid)
        return self.op(prim.Load(region), [], shape, view.dtype, valid)

    def store(self, value, view, offsets=None, accumulate=False):
        region = Region.clipped(view, offsets or [0] * len(value.shape), value.valid)
        self.op(prim.Store(region, accumulate), [value])

    def input(self, tensor, valid=None):
        return self.load(self.buffer(tensor), valid=valid)

    def output(self, value):
        self.store(value, self.buffer(torch.ones(value.shape, dtype=value.dtype.torch)))

    def apply(self, fn, *operands, dtype=None):
        first = operands[0]
        dtype = dtype or operands[-1].dtype
        return self.op(prim.Elementwise(fn), operands, first.shape, dtype, first.valid)

    def fill(self, number, like):
        return self.op(prim.Fill(number), [], like.shape, like.dtype, like.valid)

    def reduce(self, kind, x, axis):
        dtype = INT32 if kind.startswith("arg") else x.dtype
        shape, valid = replaced(x.shape, axis, 1), replaced(x.valid, axis, 1)
        return self.op(prim.Reduce(kind, axis), [x], shape, dtype, valid)

    @contextlib.contextmanager
    def loop(self, start, stop, step=1, **keywords):
        outer, self.body = self.body, []
        upward = isinstance(step, int) and step > 0
        bounds = (scalars.bounds(start)[0], scalars.bounds(stop)[1] - 1) if upward else ()
        index = Var("i", *bounds)
        yield index
        outer.append(Loop(index, start, stop, step, tuple(self.body), SOURCE, **keywords))
        self.body = outer

    def read(self, view, *indices):
        self.body.append(ReadScalar(Var("r"), view, indices, SOURCE))
        return self.body[-1].var

    def require(self, condition, message, *values):
        self.body.append(Check(condition, message, values, SOURCE))

    def local(self, shape, dtype):
        self.body.append(Alloc(Buffer("local", tuple(shape), dtype, "local"), True, SOURCE))
        return self.body[-1].buffer.view

    def program(self):
        parameters = tuple(Parameter(buffer.name, buffer.view) for buffer in self.buffers)
        buffers, sizes = tuple(self.buffers), tuple(self.sizes)
        return Program("kernel", parameters, buffers, sizes, tuple(self.body), SOURCE)

    def arguments(self):
        return Arguments(
            tuple(t.clone() for t in self.buffers.values()), tuple(self.sizes.values())
        )

    def check(self, rtol=0.0, atol=0.0, fence_after=True):
        """Runs both ways. Natively, touching a byte past one end of any buffer is a crash."""
        program, expected = self.program(), self.arguments()
        interpret(program, expected)
        memory = tuple(fenced(tensor, fence_after) for tensor in self.buffers.values())
        cpu.build(program).launch(Arguments(memory, expected.sizes))
        for got, want in zip(memory, expected.memory, strict=True):
            torch.testing.assert_close(
                reference.widen(got), reference.widen(want), rtol=rtol, atol=atol, equal_nan=True
            )


def fenced(tensor, after):
    """A copy that ends, or starts, at a page which may not be touched."""
    page = mmap.PAGESIZE
    room = -(-tensor.nbytes // page) * page
    raw = torch.frombuffer(mmap.mmap(-1, room + 2 * page), dtype=torch.uint8)
    for fence in (raw.data_ptr(), raw.data_ptr() + page + room):
        assert LIBC.mprotect(ctypes.c_void_p(fence), ctypes.c_size_t(page), 0) == 0
    start = page + (room - tensor.nbytes if after else 0)
    return raw[start : start + tensor.nbytes].view(tensor.dtype).view(tensor.shape).copy_(tensor)


def replaced(items, axis, item):
    return (*items[:axis], item, *items[axis + 1 :])


class RandomProgram(Builder):
    """Every primitive over ragged shapes. All numbers are small integers, so results are exact."""

    DTYPES = (FP32, FP32, FP32, FP16, BF16, FP64, INT8, UINT8, INT16, INT32, INT64)
    SIZES = (1, 1, 2, 3, 4, 7, 8, 16, 17, 32, 33, 40, 64, 65, 100, 130, 300)

    def __init__(self, seed, steps=8):
        super().__init__()
        self.random = random.Random(seed)
        self.generator = torch.Generator().manual_seed(seed)
        self.values, self.views = [], []
        self.values.append(self.fresh(self.shape(), self.random.choice(self.DTYPES)))
        moves = [getattr(self, name) for name in dir(self) if name.startswith("add_")]
        for _ in range(steps):
            x = self.random.choice(self.values[-3:])
            result = self.random.choice([*moves, self.add_binary, self.add_binary])(x)
            if result and result.elements <= 200_000:
                self.values.append(result)
        for value in {self.values[-1]: 0, self.random.choice(self.values): 0}:
            self.output(value)

    def chance(self, probability):
        return self.random.random() < probability

    def shape(self):
        while True:
            shape = self.random.choices(self.SIZES, k=self.random.randint(1, 4))
            if math.prod(shape) <= 60_000:
                return tuple(shape)

    def scalar(self, number, high):
        return self.size(number, 0, high) if self.chance(0.5) else number

    def offset(self, number, high, lowest=0):
        """Now and then, far outside everything."""
        if self.chance(0.04):
            wild = self.random.choice([2**31, 2**32 + 1, 2**61, INT_MAX, lowest, lowest // 2**61])
            return self.size(wild, lowest, INT_MAX)
        return self.scalar(number, high)

    def length(self, size):
        if self.chance(0.6):
            return size
        return self.scalar(size if self.chance(0.3) else self.random.randint(0, size), size)

    def numbers(self, shape, dtype, low=-3, high=4):
        return torch.randint(low, high, tuple(shape), generator=self.generator).to(dtype.torch)

    def fresh(self, shape, dtype, valid=None, low=-3, high=4):
        valid = valid or [self.length(size) for size in shape]
        exact = self.chance(0.6)
        whole = [size if exact else size + self.random.randint(0, 3) for size in shape]
        offsets = [0 if exact else self.offset(self.random.randint(0, 2), 9) for _ in shape]
        view = self.buffer(self.numbers(whole, dtype, low, high))
        self.views.append((view, offsets, shape))
        return self.load(view, shape, offsets, valid)

    def small(self, x):
        """Brings numbers back into 0..15 without hiding a wrong one."""
        whole = self.apply("cast", x, dtype=INT32)
        low_bits = self.apply("bitwise_and", whole, self.fill(15, whole))
        return self.apply("cast", low_bits, dtype=x.dtype)

    def partner(self, x):
        same = [v for v in self.values if (v.shape, v.dtype) == (x.shape, x.dtype)]
        if self.chance(0.5) and same:
            other = self.random.choice(same)
            return other if other.valid == x.valid else self.fitted(other, x.valid)
        shape = [1 if self.chance(0.3) else size for size in x.shape]
        return self.fresh(shape, x.dtype, self.broadcast_valid(shape, x))

    def broadcast_valid(self, shape, x):
        return [v if a == b else 1 for a, b, v in zip(shape, x.shape, x.valid, strict=True)]

    def fitted(self, x, valid):
        return self.op(prim.Window((0,) * len(x.shape)), [x], x.shape, x.dtype, valid)

    def axis(self, x):
        return self.random.randrange(len(x.shape))

    def add_binary(self, x):
        fn = self.random.choice(["add", "sub", "mul", "maximum"])
        result = self.apply(fn, x, self.partner(x))
        return self.small(result) if fn == "mul" else result

    def add_where(self, x):
        condition = self.apply("lt", x, self.partner(x), dtype=BOOL)
        if self.chance(0.3):
            self.output(condition)
        return self.apply("where", condition, x, self.fill(self.scalar(2, 9), x))

    def add_cast(self, x):
        return self.apply("cast", self.small(x), dtype=self.random.choice(self.DTYPES))

    def add_iota(self, x):
        iota = prim.Iota(self.axis(x), self.scalar(3, 9))
        positions = self.small(self.op(iota, [], x.shape, INT32, x.valid))
        return self.apply("add", x, self.apply("cast", positions, dtype=x.dtype))

    def add_reduce(self, x):
        kind = self.random.choice(["sum", "sum", "max", "min", "argmax", "argmin"])
        result = self.small(self.reduce(kind, x, self.axis(x)))
        if self.chance(0.5):
            return result
        return self.apply("sub", x, self.apply("cast", result, dtype=x.dtype))

    def add_scan(self, x):
        return self.small(self.op(prim.Scan("sum", self.axis(x)), [x], x.shape, x.dtype, x.valid))

    def add_sort(self, x):
        axis, output = self.axis(x), self.random.choice(["values", "indices"])
        keep = self.random.choice([x.shape[axis], self.random.randint(1, x.shape[axis])])
        shape = replaced(x.shape, axis, keep)
        valid = replaced(x.valid, axis, scalars.minimum(x.valid[axis], keep))
        dtype = x.dtype if output == "values" else INT32
        return self.op(prim.Sort(axis, self.chance(0.5), output), [x], shape, dtype, valid)

    def add_layout(self, x):
        axes = [a for a in range(len(x.shape)) if (x.shape[a], x.valid[a]) != (1, 1)] or [0]
        self.random.shuffle(axes)
        if len(axes) < 4 and self.chance(0.4):
            axes.insert(self.random.randint(0, len(axes)), None)
        new = self.random.choice([1, 3, 16])
        shape, valid = ([new if a is None else of[a] for a in axes] for of in (x.shape, x.valid))
        return self.op(prim.Layout(tuple(axes)), [x], shape, x.dtype, valid)

    def add_reshape(self, x):
        kept = self.axis(x)
        x = self.fitted(x, x.valid[:kept] + x.shape[kept:])
        rest = math.prod(x.shape[kept:])
        first = self.random.choice([d for d in range(1, min(rest, 400) + 1) if rest % d == 0])
        tail = (first, rest // first) if kept < 3 else (rest,)
        shape, valid = x.shape[:kept] + tail, x.valid[:kept] + tail
        return self.op(prim.Reshape(kept), [x], shape, x.dtype, valid)

    def add_window(self, x):
        offsets = tuple(self.offset(self.random.randint(0, n // 2), n) for n in x.shape)
        shape = [self.random.randint(1, n + 1) for n in x.shape]
        return self.op(prim.Window(offsets), [x], shape, x.dtype, list(map(self.length, shape)))

    def add_concat(self, x):
        axis = self.axis(x)
        x = self.fitted(x, replaced(x.valid, axis, x.shape[axis]))
        size = self.random.choice(self.SIZES[:9])
        other = self.fresh(replaced(x.shape, axis, size), x.dtype, replaced(x.valid, axis, size))
        shape, valid = (replaced(of, axis, x.shape[axis] + size) for of in (x.shape, x.valid))
        return self.op(prim.Concat(axis), [other, x], shape, x.dtype, valid)

    def add_matmul(self, x):
        if len(x.shape) < 2:
            return None
        dtype = self.random.choice([FP32, INT8])
        a = self.apply("cast", self.small(x), dtype=dtype)
        matmul = prim.Matmul(self.chance(0.3), self.chance(0.5))
        rows, depth = (-1, -2) if matmul.a_transposed else (-2, -1)
        columns = self.random.choice(self.SIZES)
        valid_columns = self.length(columns)
        order = -1 if matmul.b_transposed else 1
        batch = [1 if self.chance(0.3) else size for size in a.shape[:-2]]
        b = self.fresh(
            (*batch, *(a.shape[depth], columns)[::order]),
            dtype,
            (
                *self.broadcast_valid((*batch, 0, 0), a)[:-2],
                *(self.length(a.shape[depth]), valid_columns)[::order],
            ),
        )
        shape = (*a.shape[:-2], a.shape[rows], columns)
        valid = (*a.valid[:-2], a.valid[rows], valid_columns)
        return self.small(self.op(matmul, [a, b], shape, FP32 if dtype is FP32 else INT32, valid))

    def lookup(self, x):
        """A table, with coordinates that follow `x` except on one axis."""
        axis, strict = self.axis(x), self.chance(0.5)
        view = self.buffer(self.numbers(replaced(x.shape, axis, 9), x.dtype))
        coordinates = tuple(
            None if a == axis else prim.Along(a, self.offset(int(self.chance(0.2)), 9, INT_MIN))
            for a in range(len(x.shape))
        )
        shape = [n if a == axis or self.chance(0.4) else 1 for a, n in enumerate(x.shape)]
        dtype, valid = self.random.choice([INT32, INT64]), self.broadcast_valid(shape, x)
        indices = self.fresh(shape, dtype, valid, *((0, 9) if strict else (-2, 12)))
        return view, coordinates, strict, indices

    def add_gather(self, x):
        view, coordinates, strict, indices = self.lookup(x)
        gather = prim.Gather(view, coordinates, strict)
        return self.apply("add", x, self.op(gather, [indices], x.shape, x.dtype, x.valid))

    def add_scatter(self, x):
        view, coordinates, strict, indices = self.lookup(x)
        combine = self.random.choice(["set", "add"])
        self.op(prim.Scatter(view, coordinates, combine, strict), [x, indices])

    def add_overwrite(self, x):
        """Writes over an input, at the place it was read from or beside it."""
        for view, offsets, shape in self.views:
            if (tuple(shape), view.dtype) == (x.shape, x.dtype):
                beside = [scalars.minimum(at, 99) + 1 for at in offsets]
                self.store(x, view, beside if self.chance(0.3) else offsets, self.chance(0.3))
                return self.load(view, shape, offsets, x.valid)
        return None
