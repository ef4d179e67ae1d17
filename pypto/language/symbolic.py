"""`SymbolicScalar`: the user's handle on a run-time integer."""

import numbers
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from pypto.ir import scalars
from pypto.ir.scalars import Apply, Scalar, Var
from pypto.ir.values import Scalars
from pypto.language.builder import active, current, fail

_Rule = Callable[[Scalar, Scalar], Scalar]
# A deeper expression is stored and read back, since everything downstream recurses over them.
_MAX_DEPTH = 32


def _binary(rule: _Rule, reflected: bool = False) -> Callable[[SymbolicScalar, Any], Any]:
    def method(self: SymbolicScalar, other: Any) -> Any:
        if not isinstance(other, SymbolicScalar | numbers.Integral):
            if isinstance(other, numbers.Real):  # Or else `==` would answer False.
                raise TypeError(f"`{self}` is an integer, and takes no float such as {other}.")
            return NotImplemented
        other = SymbolicScalar(other)
        a, b = (other, self) if reflected else (self, other)
        return SymbolicScalar.of(rule(a.scalar, b.scalar), a.is_literal and b.is_literal)

    return method


def _dividing(rule: _Rule) -> _Rule:
    def checked(a: Scalar, b: Scalar) -> Scalar:
        if b == 0:
            raise ValueError(f"Cannot divide {a} by zero.")
        if builder := active.get():
            builder.check(scalars.truth(b), "In {} / {}, the divisor must not be zero.", a, b)
        return rule(a, b)

    return checked


def _both(a: Scalar, b: Scalar) -> Scalar:
    return scalars.all_of((a, b))


def _either(a: Scalar, b: Scalar) -> Scalar:
    return scalars.any_of((a, b))


class SymbolicScalar:
    """A 64-bit integer that may be known only at run time.

    `/` and `//` both truncate toward zero; `&`, `|` and `~` are logical.
    """

    __array_ufunc__ = None  # So that NumPy integers defer to the reflected operators.
    scalar: Scalar
    is_literal: bool
    """Made of constants alone, rather than found constant by simplification."""

    def __init__(self, arg0: Any = 0, arg1: int | None = None) -> None:
        given = arg0 if arg1 is None else arg1
        if isinstance(given, SymbolicScalar):
            self.scalar, self.is_literal = given.scalar, given.is_literal
        elif isinstance(given, str):
            self.scalar, self.is_literal = Var(given), False
        else:
            self.scalar, self.is_literal = scalars.wrap(operator.index(given)), True

    @classmethod
    def of(cls, scalar: Scalar, is_literal: bool = False) -> Any:
        if isinstance(scalar, Apply) and scalar.depth > _MAX_DEPTH and (builder := active.get()):
            cell = builder.cell("scalar")
            builder.write(cell, (0,), *builder.visible([scalar]))
            scalar = builder.read(cell, (0,), "scalar", scalars.bounds(scalar))
        self = cls.__new__(cls)
        self.scalar = scalars.wrap(scalar) if isinstance(scalar, int) else scalar
        self.is_literal = is_literal
        return self

    __add__ = __radd__ = _binary(operator.add)
    __mul__ = __rmul__ = _binary(operator.mul)
    __sub__, __rsub__ = _binary(operator.sub), _binary(operator.sub, True)
    __floordiv__ = __truediv__ = _binary(_dividing(scalars.div))
    __rfloordiv__ = __rtruediv__ = _binary(_dividing(scalars.div), True)
    __mod__, __rmod__ = _binary(_dividing(scalars.mod)), _binary(_dividing(scalars.mod), True)
    __and__ = __rand__ = _binary(_both)
    __or__ = __ror__ = _binary(_either)
    __lt__, __gt__ = _binary(scalars.less), _binary(scalars.less, True)
    __ge__ = _binary(lambda a, b: 1 - scalars.less(a, b))
    __le__ = _binary(lambda a, b: 1 - scalars.less(b, a))
    __eq__ = _binary(scalars.equal)
    __ne__ = _binary(lambda a, b: 1 - scalars.equal(a, b))

    def __hash__(self) -> int:
        if active.get() and not self.is_concrete():
            raise ValueError(
                f"`{self}` is known only at run time, so Python cannot look it up in a set or "
                "dict. Compare it with each candidate, as in `i == 0 or i == 2`."
            )
        return hash(self.scalar)

    def __deepcopy__(self, _: object) -> SymbolicScalar:
        return self

    def __neg__(self) -> SymbolicScalar:
        return 0 - self

    def __pos__(self) -> SymbolicScalar:
        return self

    def __abs__(self) -> SymbolicScalar:
        return self.max(-self)

    def __invert__(self) -> SymbolicScalar:
        return SymbolicScalar.of(scalars.logical_not(self.scalar), self.is_literal)

    def min(self, other: SymInt) -> SymbolicScalar:
        """The smaller of the two."""
        return _binary(scalars.minimum)(self, SymbolicScalar(other))

    def max(self, other: SymInt) -> SymbolicScalar:
        """The larger of the two."""
        return _binary(scalars.maximum)(self, SymbolicScalar(other))

    def concrete(self) -> int:
        """The value, which must be known while tracing."""
        if not isinstance(self.scalar, int):
            raise ValueError(
                f"`{self}` is known only at run time, so Python cannot use it as a number. "
                "Use it as an offset, a valid size or a bound of pypto.loop."
            )
        return self.scalar

    __int__ = __index__ = concrete

    def __bool__(self) -> bool:
        builder = active.get()
        if builder and builder.splits_on_bool:
            return bool(cond(self))
        if not isinstance(self.scalar, int):
            raise ValueError(
                f"`{self}` is known only at run time, so Python cannot decide on it here. Branch "
                "with `if pypto.cond(...)`, repeat with pypto.loop, and compare scalars one by one."
            )
        return bool(self.scalar)

    def is_concrete(self) -> bool:
        """Whether the value is known while tracing."""
        return isinstance(self.scalar, int)

    is_immediate = is_concrete

    def is_symbol(self) -> bool:
        """Whether it is one run-time variable, such as a loop index."""
        return isinstance(self.scalar, Var)

    def is_expression(self) -> bool:
        """Whether it is computed from run-time variables."""
        return not (self.is_concrete() or self.is_symbol())

    def simplify(self) -> SymbolicScalar:
        """Itself: expressions are simplified as they are built."""
        return self

    def as_variable(self) -> None:
        """A hint for Huawei's code generator; it changes nothing."""

    def __repr__(self) -> str:
        return str(self.scalar)


SymInt = SymbolicScalar | int
# `pypto.symbolic_scalar` is both this class and a module with a `SymInt`.
SymbolicScalar.SymInt = SymInt  # type: ignore[attr-defined]


class Condition(SymbolicScalar):
    """What `cond` returns: Python's own `if` can branch on it."""

    def __bool__(self) -> bool:
        if isinstance(self.scalar, int):
            return bool(self.scalar)
        builder = current()
        if not builder.paths:
            fail("pypto.cond on a run-time value must be inside a pypto.loop; loop(1) will do.")
        return builder.paths[-1].decide(self.scalar)


def cond(scalar: SymInt) -> Condition:
    """Marks a run-time condition: `if pypto.cond(i == 0):`. In a jit kernel it is optional."""
    return Condition(SymbolicScalar.of(to_scalar(scalar, "A condition")))


class Constant(int):
    """What a constant SymbolicScalar becomes on assignment: an int that keeps its methods."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(SymbolicScalar(int(self)), name)


def public(scalar: Scalar) -> SymInt:
    """A size as users see it: an int where it is constant."""
    return scalar if isinstance(scalar, int) else SymbolicScalar.of(scalar)


def to_scalar(item: object, what: str) -> Scalar:
    if isinstance(item, SymbolicScalar):
        return item.scalar
    if not isinstance(item, numbers.Integral):
        fail(f"{what} must be an int or a SymbolicScalar, not {item!r}.")
    if not scalars.INT_MIN <= int(item) <= scalars.INT_MAX:
        fail(f"{what} is {item}, which does not fit in 64 bits.")
    return int(item)


def to_scalars(items: object, what: str, rank: int | None = None) -> Scalars:
    """A user's list of ints and SymbolicScalars, as the current scope sees them."""
    if not isinstance(items, Iterable) or isinstance(items, str):
        fail(f"{what} must be a list of ints, not {items!r}.")
    found = [to_scalar(item, f"Each entry of {what}") for item in items]
    if rank is not None and len(found) != rank:
        fail(f"{what} is {found}, but the tensor has {rank} axes. Give one entry for each.")
    return current().visible(found)


def to_shape(items: object, what: str, rank: int | None = None) -> tuple[int, ...]:
    """A user's list of sizes that must be known while tracing."""
    sizes = to_scalars(items, what, rank)
    shape = tuple(size for size in sizes if isinstance(size, int))
    if len(shape) != len(sizes):
        fail(
            f"{what} is {list(sizes)}, but must be constant. Use a fixed size, and pass the "
            "run-time size as valid_shape=."
        )
    return shape


def to_valid(items: Sequence[SymInt] | None, shape: tuple[int, ...]) -> Scalars | None:
    """A user's `valid_shape=`, clamped to the shape. None if it is None or empty."""
    if items is None or (isinstance(items, Sequence) and not items):
        return None
    return tuple(
        map(scalars.clamp, to_scalars(items, "valid_shape", len(shape)), shape, strict=True)
    )


def _comparable(item: SymInt, name: str) -> SymbolicScalar:
    if not hasattr(item, "__index__"):
        fail(
            f"pypto.{name} takes ints and SymbolicScalars, not {item!r}. For tensors use "
            f"pypto.{name}imum, or pypto.a{name} along an axis."
        )
    return SymbolicScalar(item)


def minimum(a: SymInt, b: SymInt) -> SymbolicScalar:
    """The smaller of two scalars. For tensors use `minimum`."""
    return _comparable(a, "min").min(_comparable(b, "min"))


def maximum(a: SymInt, b: SymInt) -> SymbolicScalar:
    """The larger of two scalars. For tensors use `maximum`."""
    return _comparable(a, "max").max(_comparable(b, "max"))


def ceildiv(a: SymInt, b: SymInt) -> SymInt:
    """`(a + b - 1) // b`: how many blocks of `b` cover `a`."""
    return (a + b - 1) // b
