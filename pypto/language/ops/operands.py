"""Turns what users pass to an operation into terms, or says what is wrong with it."""

import enum
import math
import numbers
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from pypto.ir.dtypes import BOOL, DataType
from pypto.language import emit
from pypto.language.builder import fail
from pypto.language.contents import Unusable
from pypto.language.ops.terms import Term, aligned
from pypto.language.symbolic import SymbolicScalar
from pypto.language.tensor import Tensor, require_tensor

# Sets of `DataType.kind`.
FLOAT, INTEGER, NUMERIC, BITS, PLAIN, ANY = "f", "i", "fi", "ib", "fib", "fibo"
_KIND_NAMES = {"f": "floating-point (FP16, BF16, FP32)", "i": "integer", "b": "BOOL"}


@dataclass(frozen=True, init=False)
class Element:
    """A number with an explicit dtype, such as `Element(pypto.DT_FP16, 0.0)`."""

    dtype: DataType
    value: float

    def __init__(self, dtype: DataType, data: float) -> None:
        if not isinstance(dtype, DataType) or not is_number(data):
            fail(f"Element takes a pypto dtype and a number, not {dtype!r} and {data!r}.")
        given, is_whole = number(data), dtype.is_integer or dtype is BOOL
        if is_whole and not math.isfinite(given):
            fail(f"Element: {dtype.name} cannot hold {given}.")
        object.__setattr__(self, "dtype", dtype)
        object.__setattr__(self, "value", int(given) if is_whole else float(given))


Number = float | Element
Operand = Tensor | float | Element


def refuse(complaint: str) -> NoReturn:
    fail(f"{emit.operation_name()}: {complaint}")


def operand(tensor: object, kinds: str = ANY, what: str = "the operand") -> Term:
    x = Term(require_tensor(tensor, what).value)
    require_kind(x.dtype, kinds, what)
    return x


def require_kind(dtype: DataType, kinds: str, what: str) -> None:
    if dtype.kind not in kinds:
        allowed = " or ".join(_KIND_NAMES[letter] for letter in kinds)
        refuse(f"{what} is {dtype.name}, but must be {allowed}. Convert it with pypto.cast.")


def require_same_dtype(*items: Term | Tensor) -> None:
    emit.require_one_dtype([item.dtype for item in items])


def is_number(item: object) -> bool:
    return isinstance(item, numbers.Real | np.bool_ | Element | SymbolicScalar)


def number(item: Any, what: str = "the scalar") -> float:
    """A Python int or float, from anything that stands for one while tracing."""
    if isinstance(item, Unusable):
        item.refuse()
    if isinstance(item, Element):
        return item.value
    if isinstance(item, SymbolicScalar):
        if not item.is_concrete():
            refuse(
                f"{what} is `{item}`, which is known only at run time. It must be a constant; as "
                "an operand, make a tensor of it with pypto.full."
            )
        return item.concrete()
    if not is_number(item):
        refuse(f"{what} must be a number, not {item!r}.")
    return int(item) if isinstance(item, numbers.Integral) else float(item)


def integer(item: object, what: str, least: int | None = None) -> int:
    found = number(item, what)
    if not isinstance(found, int):
        refuse(f"{what} must be an int, not {item!r}.")
    if least is not None and found < least:
        refuse(f"{what} is {found}, but must be at least {least}.")
    return found


def axis_of(dim: object, rank: int, what: str = "dim") -> int:
    axis = integer(dim, what)
    if not -rank <= axis < rank:
        refuse(f"{what} is {axis}, but must be from {-rank} to {rank - 1}.")
    return axis % rank


def member[Member: enum.Enum](item: object, family: type[Member], what: str) -> Member:
    if not isinstance(item, family):
        example = f"pypto.{family.__name__}.{list(family)[1].name}"
        refuse(f"{what} must be a {family.__name__}, such as {example}, not {item!r}.")
    return item


def scalar_for(dtype: DataType, item: object, wraps: bool = False) -> float:
    """A user's number, checked to be one of `dtype`. With `wraps`, only its low bits matter."""
    given = number(item)
    if not dtype.is_integer:
        return float(given)
    if isinstance(given, float):
        refuse(
            f"the scalar {given} is a float, but the tensor is {dtype.name}. Pass an int, or "
            "convert the tensor with pypto.cast."
        )
    low, high = dtype.limits
    if not wraps and not low <= given <= high:
        refuse(f"the scalar {given} does not fit in {dtype.name}, which holds {low} to {high}.")
    return given


def storable(dtype: DataType, item: object) -> float:
    """`scalar_for`, where the number is a value to store: an integer tensor also takes 2.0."""
    given = number(item)
    is_whole = dtype.is_integer and isinstance(given, float) and given.is_integer()
    return scalar_for(dtype, int(given) if is_whole else given)


def pair(a: object, b: object, kinds: str, wraps: bool = False) -> tuple[Term, Term]:
    """Two operands of one dtype, of which either may be a number."""
    if is_number(b):
        x = operand(a, kinds, "the first operand")
        return x, x.constant(scalar_for(x.dtype, b, wraps))
    y = operand(b, kinds, "the second operand")
    if is_number(a):
        return y.constant(scalar_for(y.dtype, a, wraps)), y
    x = operand(a, kinds, "the first operand")
    require_same_dtype(x, y)
    return x, y


def aligned_pair(a: object, b: object, kinds: str) -> list[Term]:
    """`pair`, for a formula of several steps."""
    return aligned(*pair(a, b, kinds))
