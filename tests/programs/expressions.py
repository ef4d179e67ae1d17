"""Writes random scalar and tensor expressions over the names in scope."""

import math
from dataclasses import dataclass

from tests.programs.case import Parameter

FLOATS = ("FP32", "FP16", "BF16")
NUMBERS = 6
"""The length of `n`, the INT32 parameter that scalars are read from."""


@dataclass(frozen=True)
class Variable:
    name: str
    shape: tuple[int, ...]
    dtype: str
    kind: str = "local"
    """Or "parameter", or "alias" for memory that may only be viewed and assembled into."""
    dynamic: bool = False


def replaced(items, axis, item):
    return (*items[:axis], item, *items[axis + 1 :])


class ExpressionWriter:
    """`choose(n)` gives a number below `n`. Zero always leads to the simplest text."""

    def __init__(self, choose):
        self.choose = choose
        self.parameters: list[Parameter] = []
        self.tensors: list[Variable] = []
        self.scalars: list[str] = []
        self.indices: list[str] = []
        # A few sizes for the whole program, so that shapes often agree.
        self.sizes = [self.pick(2, 1, 3, 4, 5, 7, 8, 8, 9, 16, 17, 24, 33, 70) for _ in range(3)]
        self.favourite = self.pick("FP32", "FP32", "FP32", "FP16", "BF16", "INT32", "INT8")

    def pick(self, *options):
        return options[self.choose(len(options))]

    def weighted(self, weights):
        return self.pick(*[option for option, weight in weights.items() for _ in range(weight)])

    def one_in(self, n):
        return self.choose(n) == n - 1

    def size(self):
        return self.pick(*self.sizes)

    def shape(self, rank=None):
        rank = rank or self.pick(2, 2, 2, 2, 2, 1, 3)
        return (*[min(self.size(), 5) for _ in range(rank - 2)], self.size(), self.size())[-rank:]

    def dtype(self):
        return self.pick(*FLOATS, "INT32", "INT8") if self.one_in(5) else self.favourite

    # Scalars. None is ever negative, and all stay small.

    def atom(self):
        kinds = {"constant": 2, "element": 3, "size": 1}
        match self.weighted(kinds | {"index": 4 * bool(self.indices), "name": len(self.scalars)}):
            case "constant":
                return str(self.choose(6))
            case "element":
                return f"n[{self.position(NUMBERS)}]"
            case "size":
                tensor = self.pick(*self.tensors)
                which = self.pick("shape", "valid_shape")
                return f"{tensor.name}.{which}[{self.choose(len(tensor.shape))}]"
            case "index":
                return self.pick(*reversed(self.indices))
        return self.pick(*self.scalars)

    def position(self, size):
        if self.indices and self.one_in(2):
            return f"{self.pick(*self.indices)} % {size}"
        return str(self.choose(size))

    def scalar(self):
        forms = [
            "({a} + {b})",
            "({a} * {c})",
            "({a} // {c})",
            "({a} % ({b} + 1))",
            "min({a}, {b})",
            "max({a} - {b}, 0)",
            "max((pypto.SymbolicScalar({a}) - {b}) // {c} + 2, 0)",
            "((pypto.SymbolicScalar({a}) - {b}) % {c} + {c})",
        ]
        if not self.one_in(3):
            return self.atom()
        return self.pick(*forms).format(a=self.atom(), b=self.atom(), c=2 + self.choose(3))

    def condition(self):
        if self.indices and self.one_in(3) and self.indices[-1].startswith("i"):
            return f"pypto.is_loop_{self.pick('begin', 'end')}({self.indices[-1]})"
        test = f"({self.scalar()} {self.pick('<', '>=', '==', '!=')} {self.scalar()})"
        if self.one_in(4):
            return f"({test} {self.pick('&', '|', 'and', 'or', 'and not')} ({self.scalar()} > 1))"
        return test

    def offset(self, size, room):
        """Usually leaves some of a block of `size` inside an axis of `room`."""
        kinds = {"zero": 5, "constant": 1, "scalar": 2, "index": 4 * bool(self.indices)}
        match self.weighted(kinds):
            case "zero":
                return "0"
            case "constant":
                return str(self.choose(max(room, 1)))
            case "scalar":
                return self.scalar() if self.one_in(5) else f"({self.scalar()} % {max(room, 1)})"
        index = self.pick(*reversed(self.indices))
        return self.pick(index, index, f"({index} * {size})" if size < room else f"({index} + 1)")

    def offsets(self, shape, room):
        return [self.offset(size, whole) for size, whole in zip(shape, room, strict=True)]

    def valid_size(self, size):
        forms = [str(size), str(size), f"min({{}} + 1, {size})", f"max({size} - {{}}, 1)", "{}"]
        return self.pick(*forms).format(self.scalar())

    def valid_shape(self, shape):
        return f"valid_shape=[{', '.join(map(self.valid_size, shape))}]"

    # Tensors.

    def tensor(self, shape, dtype, depth):
        """An expression of that shape and dtype. Below depth 0 it is never a bare name."""
        if depth <= 0:
            return self.leaf(shape, dtype, may_be_name=depth == 0)
        is_float, rank = dtype in FLOATS, len(shape)
        weights = {
            self.binary: 10,
            self.unary: 4,
            self.reread: 3,
            self.cast: 2,
            self.where: 2,
            self.reduction: 3 * (rank < 3) + 6 * (1 in shape),
            self.matmul: 5 * (rank > 1 and dtype != "INT8"),
            self.transpose: 2 * (rank > 1),
            self.reshape: 2,
            self.expand: 1,
            self.concat: 1 * (max(shape) > 1),
            self.gather: 2,
            self.scatter: 1 * (dtype in ("FP32", "INT32")),
            self.masked: 1 * (rank == 2),
            self.cumsum: 1 * is_float,
            self.ordered: 1 * (dtype in ("FP32", "INT32")),
            self.approximate: 4 * (dtype == "FP32"),
        }
        return self.weighted(weights)(shape, dtype, depth - 1)

    def operand(self, shape, dtype, depth):
        return self.tensor(shape, dtype, max(depth, 0) if self.one_in(2) else 0)

    def leaf(self, shape, dtype, may_be_name=True):
        newest = self.tensors[::-1]
        alike = [t for t in newest if (t.shape, t.dtype) == (shape, dtype) and not t.dynamic]
        if alike and may_be_name and not self.one_in(3):
            return self.pick(*alike).name
        sources = [t for t in newest if len(t.shape) == len(shape)]
        deeper = [t for t in newest if len(t.shape) == len(shape) + 1 and t.shape[0]]
        if self.one_in(12):
            return self.constant(shape, dtype)
        if deeper and (not sources or self.one_in(6)):
            source = self.pick(*deeper)
            slices = self.slices(self.offsets(shape, source.shape[1:]), shape)
            text = f"{source.name}[{self.position(source.shape[0])}, {slices}]"
        elif sources:
            source = self.pick(*sources)
            text = self.window(source.name, source.shape, shape)
        else:
            flat = self.leaf((math.prod(shape[:-1]), shape[-1]), dtype)
            return f"pypto.reshape({flat}, {list(shape)})"
        return text if source.dtype == dtype else f"pypto.cast({text}, {dtype})"

    def slices(self, offsets, shape):
        return ", ".join(f"{at}:{at} + {size}" for at, size in zip(offsets, shape, strict=True))

    def window(self, source, room, shape):
        offsets = self.offsets(shape, room)
        if self.one_in(4):
            return f"{source}[{self.slices(offsets, shape)}]"
        valid = f", {self.valid_shape(shape)}" if self.one_in(3) else ""
        return f"pypto.view({source}, {list(shape)}, [{', '.join(offsets)}]{valid})"

    def constant(self, shape, dtype):
        if len(shape) == 1 and dtype == "INT32":
            return f"pypto.arange({shape[0]})"
        valid = f", {self.valid_shape(shape)}" if self.one_in(4) else ""
        value = f"{self.scalar()} % 100" if self.one_in(2) else self.number(dtype)
        return f"pypto.full({list(shape)}, {value}, {dtype}{valid})"

    def number(self, dtype):
        return (float if dtype in FLOATS else int)(self.pick(1, 2, 3, -1, -2, 0))

    def whole(self, text, shape):
        """The expression with every element valid."""
        return f"pypto.reshape({text}, {list(shape)})"

    def narrower(self, shape):
        """A shape that broadcasts to `shape`."""
        return replaced(shape, self.choose(len(shape)), 1) if self.one_in(3) else shape

    def binary(self, shape, dtype, depth):
        other = shape[1:] if len(shape) > 1 and self.one_in(10) else self.narrower(shape)
        operands = [self.tensor(shape, dtype, depth), self.operand(other, dtype, depth)]
        form = self.pick("({} + {})", "({} - {})", "({} * {})", "pypto.maximum({}, {})")
        return form.format(*operands[:: self.pick(1, 1, -1)])

    def unary(self, shape, dtype, depth):
        calls = [f"pypto.{name}({{}})" for name in ("neg", "abs", "relu", "clone")]
        form = self.pick("({} + {})", "({} * {})", "pypto.minimum({}, {})", *calls)
        return form.format(self.tensor(shape, dtype, depth), self.number(dtype))

    def reread(self, shape, dtype, depth):
        room = self.shape(len(shape))
        return self.window(self.tensor(room, dtype, depth), room, shape)

    def cast(self, shape, dtype, depth):
        other = self.pick(*[name for name in (*FLOATS, "INT32", "INT8") if name != dtype])
        return f"pypto.cast({self.tensor(shape, other, depth)}, {dtype})"

    def where(self, shape, dtype, depth):
        compared = self.operand(self.narrower(shape), "FP32", depth)
        sides = self.operand(shape, dtype, depth), self.leaf(self.narrower(shape), dtype)
        return f"pypto.where({compared} {self.pick('<', '>=')} 1.0, {sides[0]}, {sides[1]})"

    def reduction(self, shape, dtype, depth):
        keep = 1 in shape
        axis = shape.index(1) if keep else self.choose(len(shape) + 1)
        whole = (*shape[:axis], self.size(), *shape[axis + keep :])
        name = self.pick("sum", "sum", "amax", "amin", *["argmax"] * (dtype == "INT32"))
        operand = self.tensor(whole, "FP32" if name == "argmax" else dtype, depth)
        return f"pypto.{name}({operand}, {axis}, keepdim={keep})"

    def matmul(self, shape, dtype, depth):
        *batch, m, n = shape
        k, flags = self.size(), [self.one_in(4), self.one_in(3)]
        given = {"INT32": "INT8", "FP32": self.pick("FP32", "FP32", "FP16", "BF16")}.get(
            dtype, dtype
        )
        a_shape = (*batch, k, m) if flags[0] else (*batch, m, k)
        b_batch = [1] * len(batch) if self.one_in(3) else batch
        b_shape = (*b_batch, n, k) if flags[1] else (*b_batch, k, n)
        a, b = self.operand(a_shape, given, depth), self.operand(b_shape, given, depth)
        return f"pypto.matmul({a}, {b}, {dtype}, a_trans={flags[0]}, b_trans={flags[1]})"

    def transpose(self, shape, dtype, depth):
        first = self.choose(len(shape))
        second = (first + 1) % len(shape)
        before = replaced(replaced(shape, first, shape[second]), second, shape[first])
        return f"pypto.transpose({self.tensor(before, dtype, depth)}, {first}, {second})"

    def reshape(self, shape, dtype, depth):
        count = math.prod(shape)
        rows = self.pick(*[rows for rows in range(1, min(count, 70) + 1) if count % rows == 0])
        before = self.pick((rows, count // rows), (count // rows, rows), shape[::-1])
        valid = f", {self.valid_shape(shape)}" if self.one_in(3) else ""
        return f"pypto.reshape({self.tensor(before, dtype, depth)}, {list(shape)}{valid})"

    def expand(self, shape, dtype, depth):
        thin = self.tensor(replaced(shape, self.choose(len(shape)), 1), dtype, depth)
        return f"pypto.expand_clone({thin}, {list(shape)})"

    def concat(self, shape, dtype, depth):
        axis = self.pick(*[axis for axis, size in enumerate(shape) if size > 1])
        cut = 1 + self.choose(shape[axis] - 1)
        parts = [
            self.operand(replaced(shape, axis, size), dtype, depth)
            for size in (cut, shape[axis] - cut)
        ]
        return f"pypto.concat([{', '.join(parts)}], {axis})"

    def index(self, shape, size):
        return f"pypto.remainder({self.leaf(shape, 'INT32')}, {size})"

    def gather(self, shape, dtype, depth):
        axis, size = self.choose(len(shape)), self.size()
        source = self.operand(replaced(shape, axis, size), dtype, depth)
        if self.one_in(2):
            return f"pypto.index_select({source}, {axis}, {self.index((shape[axis],), size)})"
        return f"pypto.gather({source}, {axis}, {self.index(shape, size)})"

    def scatter(self, shape, dtype, depth):
        axis = self.choose(len(shape))
        updates = replaced(shape, axis, min(self.size(), 8))
        target = self.operand(shape, dtype, depth)
        target = target if self.one_in(3) else self.whole(target, shape)
        operands = target, axis, self.index(updates, shape[axis])
        reduce = self.pick(None, "add")
        return "pypto.scatter({}, {}, {}, {}, reduce={!r})".format(
            *operands, self.whole(self.leaf(updates, dtype), updates), reduce
        )

    def masked(self, shape, dtype, depth):
        operand = self.tensor(shape, dtype, depth)
        if self.one_in(2):
            return f"pypto.tril({operand}, {self.scalar()} - 2)"
        return f"pypto.fillpad({operand}, value={self.number(dtype)})"

    def cumsum(self, shape, dtype, depth):
        return f"pypto.cumsum({self.tensor(shape, dtype, depth)}, {self.choose(len(shape))})"

    def ordered(self, shape, dtype, depth):
        if dtype == "INT32" and self.one_in(2):
            operand = self.tensor(shape, "FP32", depth)
            return f"pypto.argsort({operand}, {self.choose(len(shape))}, {self.one_in(2)})"
        wider = self.tensor((*shape[:-1], shape[-1] + self.size()), "FP32", depth)
        whole = f"pypto.fillpad({wider}, value=-1.0)" if len(shape) < 3 else wider
        return f"pypto.topk({whole}, {shape[-1]})[{int(dtype == 'INT32')}]"

    def approximate(self, shape, dtype, depth):
        """Inexact maths, rounded back to integers."""
        forms = [
            "pypto.softmax({0}, -1)",
            "pypto.softmax({0}, 0)",
            "pypto.exp(pypto.clip({0}, -4.0, 2.0))",
            "pypto.sigmoid({0})",
            "pypto.tanh({0})",
            "pypto.sqrt(pypto.abs(pypto.clip({0}, -9.0, 9.0)))",
            "(pypto.clip({0}, -9.0, 9.0) / (pypto.abs({1}) + 1.0))",
        ]
        operands = self.tensor(shape, dtype, depth), self.leaf(shape, dtype, may_be_name=False)
        whole = self.whole(operands[1], shape)
        return f"pypto.round({self.pick(*forms).format(operands[0], whole)} * 7.31)"
