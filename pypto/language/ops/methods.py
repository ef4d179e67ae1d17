"""Gives `Tensor` its operators and methods."""

from collections.abc import Callable, Sequence
from typing import Any

from pypto.ir.dtypes import INT8, INT32, DataType
from pypto.language import contents as held
from pypto.language import emit, indexing, memory, ops
from pypto.language.builder import active
from pypto.language.ops.operands import Number, Operand, is_number, number
from pypto.language.symbolic import SymInt
from pypto.language.tensor import Tensor, operation, require_tensor

FORWARDED = """
    acosh add amax amin argmax argmin asinh axpy_ ceil clone cos cosh cumprod cumsum div erfc exp
    exp2 expand_clone expm1 fillpad floor fmod gather gathermask gcd greater hypot index_add
    index_add_ log log10 log1p log2 logical_not matmul maximum mrgsort mul prelu quant_mx reciprocal
    relu remainder round rsqrt scatter scatter_ scatter_update sigmoid sign signbit sin sinh softmax
    sort32 sqrt sub sum tanh topk transpose tril triu trunc unsqueeze var
""".split()  # noqa: SIM905
"""`t.f(...)` is `pypto.f(t, ...)`."""


def _reflected(function: Callable[[Any, Any], Tensor]) -> Callable[[Tensor, Any], Tensor]:
    return lambda self, other: function(other, self)


def _equality(function: Callable[[Tensor, Any], Tensor]) -> Callable[[Tensor, Any], Any]:
    """Falls back on identity where nothing can be computed, as in `t == None`."""

    def method(self: Tensor, other: Any) -> Any:
        computable = active.get() and (isinstance(other, Tensor) or is_number(other))
        return function(self, other) if computable else NotImplemented

    return method


@operation
def _div(self: Tensor, other: Operand) -> Tensor:
    inverse = ops.reciprocal(self)
    return inverse if is_number(other) and number(other) == 1 else ops.mul(inverse, other)


@operation
def _floor_div(a: Operand, b: Operand) -> Tensor:
    return ops.floor(ops.div(a, b))


@operation
def _matmul(self: Tensor, other: Tensor) -> Tensor:
    dtype = require_tensor(other, "the second operand").dtype
    return ops.matmul(self, other, INT32 if dtype in (INT8, DataType.DT_INT4) else dtype)


def assemble(self: Tensor, input: Tensor, offsets: Sequence[SymInt]) -> None:
    """Copies the valid part of `input` into this tensor at `offsets`."""
    memory.assemble(input, offsets, self)


def concat(self: Tensor, tensors: Tensor | Sequence[Tensor], dim: int = 0) -> Tensor:
    """This tensor followed by the others along `dim`."""
    return ops.concat([self, tensors] if isinstance(tensors, Tensor) else [self, *tensors], dim)


def permute(self: Tensor, perm: Sequence[int]) -> Tensor:
    """`pypto.permute(self, perm)`."""
    return ops.permute(self, perm)


def pad(self: Tensor, pad: Sequence[int], mode: str = "constant", value: Number = 0) -> Tensor:
    """`pypto.pad(self, pad, mode, value)`."""
    return ops.pad(self, pad, mode, value)


def where(self: Tensor, condition: Tensor, x: Operand, y: Operand | None = None) -> Tensor:
    """`pypto.where(condition, x, y)`; without `y`, `pypto.where(condition, self, x)`."""
    return ops.where(condition, self, x) if y is None else ops.where(condition, x, y)


def lrelu(self: Tensor, other: Operand | None = None, negative_slope: Number = 0.01) -> Tensor:
    """Leaky ReLU of this tensor, or of `other` if that is one. A number there is the slope."""
    if isinstance(other, Tensor):
        return ops.lrelu(other, negative_slope)
    return ops.lrelu(self, negative_slope if other is None else other)


@operation
def fill_(self: Tensor, other: Number) -> Tensor:
    """Sets every element to `other`, in place; returns this tensor."""
    if held.static_shape(self.settled()) is not None:
        memory.move(self, ops.full(self.shape, other, self.dtype))
        return self
    whole = self.memory().view
    with held.blocks(whole.shape, whole.shape) as (offsets, shape, _):
        emit.store(ops.full(shape, other, self.dtype).value, whole, offsets)
    return self


@operation
def tril_(self: Tensor, diagonal: SymInt = 0) -> Tensor:
    """`tril` in place; returns this tensor."""
    memory.move(self, ops.tril(self, diagonal))
    return self


@operation
def triu_(self: Tensor, diagonal: SymInt = 0) -> Tensor:
    """`triu` in place; returns this tensor."""
    memory.move(self, ops.triu(self, diagonal))
    return self


OWN = (assemble, concat, fill_, lrelu, memory.move, pad, permute, tril_, triu_, where)
"""The methods that are not just a function of the same name."""

_OPERATORS: dict[str, Callable[..., Any]] = {
    "add": ops.add,
    "radd": ops.add,
    "sub": ops.sub,
    "rsub": _reflected(ops.sub),
    "mul": ops.mul,
    "rmul": ops.mul,
    "truediv": ops.div,
    "rtruediv": _div,
    "floordiv": _floor_div,
    "rfloordiv": _reflected(_floor_div),
    "mod": ops.remainder,
    "rmod": _reflected(ops.remainder),
    "pow": ops.pow,
    "rpow": _reflected(ops.pow),
    "matmul": _matmul,
    "neg": ops.neg,
    "pos": ops.clone,
    "eq": _equality(ops.eq),
    "ne": _equality(ops.ne),
    "lt": ops.lt,
    "le": ops.le,
    "gt": ops.gt,
    "ge": ops.ge,
    "getitem": indexing.get_item,
    "setitem": indexing.set_item,
}


def attach() -> None:
    # Assigning `__eq__` after the class is made leaves it hashable by identity.
    for name, function in _OPERATORS.items():
        setattr(Tensor, f"__{name}__", function)
    for name in FORWARDED:
        setattr(Tensor, name, getattr(ops, name))
    for method in (*OWN, memory.view, memory.reshape):
        setattr(Tensor, method.__name__, method)


attach()
