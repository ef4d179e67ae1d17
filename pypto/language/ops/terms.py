"""`Term`: a value with Python's operators, so that a composition reads like its formula."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pypto.ir import scalars
from pypto.ir.dtypes import BF16, FP16, FP32, INT32, DataType
from pypto.ir.scalars import Scalar
from pypto.ir.values import Scalars, Shape, Value
from pypto.language import emit
from pypto.language.emit import replaced
from pypto.language.tensor import Tensor


def apply(fn: str, *operands: Term | float, dtype: DataType | None = None) -> Term:
    """One elementwise primitive. A number takes the dtype of the term beside it."""
    values = (x.value if isinstance(x, Term) else x for x in operands)
    return Term(emit.elementwise(fn, *values, dtype=dtype))


def select(condition: Term, then: Term | float, otherwise: Term | float) -> Term:
    return apply("where", condition, then, otherwise)


def _operator(fn: str, swapped: bool = False) -> Callable[[Term, Term | float], Term]:
    return lambda a, b: apply(fn, b, a) if swapped else apply(fn, a, b)


@dataclass(frozen=True, eq=False, slots=True)
class Term:
    """Nothing here checks its operands: public operations do that first."""

    value: Value

    __add__, __radd__ = _operator("add"), _operator("add")
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul")
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", True)
    __floordiv__ = _operator("floor_divide")
    __and__, __or__ = _operator("bitwise_and"), _operator("bitwise_or")
    __xor__ = _operator("bitwise_xor")
    __lshift__, __rshift__ = _operator("shift_left"), _operator("shift_right")
    __lt__, __gt__ = _operator("lt"), _operator("lt", True)
    __le__, __ge__ = _operator("le"), _operator("le", True)
    eq, ne = _operator("eq"), _operator("ne")
    at_least, at_most = _operator("maximum"), _operator("minimum")
    with_sign_of, fmod = _operator("copysign"), _operator("fmod")

    def __neg__(self) -> Term:
        return apply("neg", self)

    def abs(self) -> Term:
        return apply("abs", self)

    def sqrt(self) -> Term:
        return apply("sqrt", self)

    def exp(self) -> Term:
        return apply("exp", self)

    def is_nan(self) -> Term:
        return self.ne(self)

    @property
    def shape(self) -> Shape:
        return self.value.shape

    @property
    def valid(self) -> Scalars:
        return self.value.valid

    @property
    def dtype(self) -> DataType:
        return self.value.dtype

    @property
    def rank(self) -> int:
        return len(self.shape)

    def to(self, dtype: DataType) -> Term:
        return Term(emit.cast(self.value, dtype))

    def widened(self) -> Term:
        """In the type that a composition computes in, so that it rounds only at the end."""
        return self.to(FP32) if self.dtype in (FP16, BF16) else self

    def floating(self) -> Term:
        """Itself if it is a float, else as FP32."""
        return self if self.dtype.is_float else self.to(FP32)

    def bits_as(self, dtype: DataType) -> Term:
        return self if dtype is self.dtype else apply("bitcast", self, dtype=dtype)

    def reduce(self, kind: str, axis: int) -> Term:
        return Term(emit.reduce(kind, self.value, axis))

    def arrange(self, axes: Sequence[int | None], shape: Sequence[int] | None = None) -> Term:
        """Permutes, drops unit axes and adds new ones (`None`), of size 1 or as in `shape`."""
        return Term(emit.layout(self.value, axes, shape))

    def with_rank(self, rank: int) -> Term:
        return Term(emit.with_rank(self.value, rank))

    def along(self, axis: int, rank: int) -> Term:
        """Its axes placed from `axis` on, among unit axes, to broadcast against `rank` axes."""
        after = rank - axis - self.rank
        return self.arrange([*[None] * axis, *range(self.rank), *[None] * after])

    def reshape(self, shape: Sequence[int], valid: Scalars | None = None) -> Term:
        return Term(emit.reshape(self.value, shape, valid))

    def revalid(self, valid: Sequence[Scalar]) -> Term:
        return Term(emit.revalid(self.value, valid))

    def resized(self, shape: Sequence[int], valid: Sequence[Scalar]) -> Term:
        """Cut, or extended with zeros."""
        return Term(emit.window(self.value, (0,) * self.rank, shape, tuple(valid)))

    def span(self, axis: int, start: int, size: int, valid: Scalar | None = None) -> Term:
        """`size` positions of one axis from `start`, wholly valid unless `valid` is given."""
        offsets = replaced((0,) * self.rank, axis, start)
        box = replaced(self.valid, axis, size if valid is None else valid)
        return Term(emit.window(self.value, offsets, replaced(self.shape, axis, size), box))

    def constant(self, number: float | Scalar, dtype: DataType | None = None) -> Term:
        """One number that broadcasts against this term without changing its valid box."""
        shape, valid = self._thin_box(None)
        return Term(emit.fill(shape, number, dtype or self.dtype, valid))

    def positions(self, axis: int, dtype: DataType = INT32, start: Scalar = 0) -> Term:
        """Each element's coordinate on `axis`, broadcasting likewise."""
        shape, valid = self._thin_box(axis)
        return Term(emit.iota(shape, axis, dtype, start, valid))

    def _thin_box(self, kept: int | None) -> tuple[Shape, Scalars]:
        own = [axis == kept or size == 1 for axis, size in enumerate(self.shape)]
        shape = tuple(size if keep else 1 for size, keep in zip(self.shape, own, strict=True))
        return shape, tuple(v if keep else 1 for v, keep in zip(self.valid, own, strict=True))

    def tensor(self, dtype: DataType | None = None) -> Tensor:
        """As an operation's result, converted to `dtype`."""
        return Tensor.holding(emit.cast(self.value, dtype or self.dtype))


def aligned(*terms: Term) -> list[Term]:
    """At one rank and the valid box of their result, so a formula may use them in any order."""
    rank = max(term.rank for term in terms)
    ranked = [term.with_rank(rank) for term in terms]
    shape, valid = emit.broadcast_box([term.value for term in ranked])
    return [
        term.revalid([valid[a] if term.shape[a] == shape[a] else 1 for a in range(rank)])
        for term in ranked
    ]


def joined(parts: Sequence[Term], axis: int) -> Term:
    return Term(emit.concat([part.value for part in parts], axis))


def woven(parts: Sequence[Term]) -> Term:
    """Alternates the elements of like terms along the last axis."""
    first, count = parts[0], len(parts)
    stacked = joined([part.along(0, first.rank + 1) for part in parts], first.rank)
    shape = (*first.shape[:-1], first.shape[-1] * count)
    return stacked.reshape(shape, (*first.valid[:-1], first.valid[-1] * count))


def strided(x: Term, start: int, step: int) -> Term:
    """`x[..., start::step]`."""
    last = x.rank - 1
    groups = -(-x.shape[last] // step)
    grouped = x.span(last, 0, groups * step).reshape(
        (*x.shape[:last], groups, step), (*x.valid[:last], groups, step)
    )
    chosen = grouped.span(last + 1, start, 1).arrange(range(x.rank))
    valid = scalars.ceil_div(scalars.maximum(x.valid[last] - start, 0), step)
    return chosen.span(last, 0, len(range(start, x.shape[last], step)), valid)
