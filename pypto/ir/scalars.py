"""Run-time integers: 64-bit expressions, simplified and interned as they are built.

Arithmetic wraps. `div` and `mod` truncate as in C and give 0 for a zero divisor, so an expression
can be evaluated anywhere; the program has a `Check` wherever that would be the user's mistake.
Equal expressions are the same object, and a constant is always a plain `int`.
"""

import functools
import itertools
import math
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

INT_MIN, INT_MAX = -(2**63), 2**63 - 1
_PROOF_DEPTH = 4

_serials = itertools.count()
_interned: weakref.WeakValueDictionary[object, Expr] = weakref.WeakValueDictionary()


class Expr:
    """A non-constant scalar, known to lie in `low..high`."""

    __slots__ = ("__weakref__", "depth", "high", "low", "serial", "variables", "wraps")

    def __init__(self, low: int, high: int, parts: Sequence[Scalar]) -> None:
        overflows = low < INT_MIN or high > INT_MAX
        self.low, self.high = (INT_MIN, INT_MAX) if overflows else (low, high)
        self.wraps = overflows
        self.variables: frozenset[Var] = variables(parts)
        self.depth: int = 1 + max([x.depth for x in parts if isinstance(x, Expr)], default=0)
        self.serial = next(_serials)

    def __add__(self, other: Scalar) -> Scalar:
        return _combine(self, other, 1)

    def __radd__(self, other: int) -> Scalar:
        return _combine(self, other, 1)

    def __sub__(self, other: Scalar) -> Scalar:
        return _combine(self, other, -1)

    def __rsub__(self, other: int) -> Scalar:
        return _combine(other, self, -1)

    def __neg__(self) -> Scalar:
        return _combine(0, self, -1)

    def __mul__(self, other: Scalar) -> Scalar:
        return _multiply(self, other)

    def __rmul__(self, other: int) -> Scalar:
        return _multiply(self, other)

    def __repr__(self) -> str:
        return render(self)


class Var(Expr):
    """A dynamic size, a loop or tile index, or a number read from memory. It never changes."""

    __slots__ = ("name",)

    def __init__(self, name: str, low: int = INT_MIN, high: int = INT_MAX) -> None:
        super().__init__(low, high, ())
        self.name = name
        self.variables = frozenset((self,))

    def __reduce__(self) -> tuple[Any, ...]:
        return Var, (self.name, self.low, self.high)


class Apply(Expr):
    """`mul div mod min max lt eq` of two arguments, or `select` of three."""

    __slots__ = ("args", "fn")

    def __init__(self, fn: str, args: tuple[Scalar, ...], low: int, high: int) -> None:
        super().__init__(low, high, args)
        self.fn, self.args = fn, args

    def __reduce__(self) -> tuple[Any, ...]:
        return FUNCTIONS[self.fn], self.args


class Sum(Expr):
    """`constant + sum(factor * atom)`, where each atom is a `Var` or an `Apply`."""

    __slots__ = ("constant", "terms")

    def __init__(self, terms: tuple[tuple[Expr, int], ...], constant: int) -> None:
        low = constant + sum(min(k * atom.low, k * atom.high) for atom, k in terms)
        high = constant + sum(max(k * atom.low, k * atom.high) for atom, k in terms)
        super().__init__(low, high, [atom for atom, _ in terms])
        self.terms, self.constant = terms, constant

    def __reduce__(self) -> tuple[Any, ...]:
        return from_terms, (dict(self.terms), self.constant)


Scalar = int | Expr


def variables(scalars: Iterable[Scalar]) -> frozenset[Var]:
    return frozenset().union(*[s.variables for s in scalars if isinstance(s, Expr)])


def bounds(a: Scalar) -> tuple[int, int]:
    return (a.low, a.high) if isinstance(a, Expr) else (a, a)


def wrap(number: int) -> int:
    return (number - INT_MIN) % 2**64 + INT_MIN


def terms_of(a: Scalar) -> tuple[dict[Expr, int], int]:
    """`a` as factors of atoms, and a constant."""
    if isinstance(a, Sum):
        return dict(a.terms), a.constant
    return ({a: 1}, 0) if isinstance(a, Expr) else ({}, a)


def from_terms(terms: Mapping[Expr, int], constant: int) -> Scalar:
    kept = [(atom, factor) for atom, k in terms.items() if (factor := wrap(k))]
    constant = wrap(constant)
    if not kept:
        return constant
    if len(kept) == 1 and kept[0][1] == 1 and not constant:
        return kept[0][0]
    key = (tuple(sorted(kept, key=lambda term: term[0].serial)), constant)
    return _interned.get(key) or _interned.setdefault(key, Sum(*key))


def _combine(a: Scalar, b: Scalar, factor: int) -> Scalar:
    if b == 0:
        return a
    if not isinstance(b, int | Expr):
        return NotImplemented
    terms, constant = terms_of(a)
    other_terms, other_constant = terms_of(b)
    for atom, k in other_terms.items():
        terms[atom] = terms.get(atom, 0) + factor * k
    return from_terms(terms, constant + factor * other_constant)


def _apply(fn: str, args: tuple[Scalar, ...], low: int, high: int) -> Scalar:
    if low == high:
        return low
    key = (fn, args)
    return _interned.get(key) or _interned.setdefault(key, Apply(fn, args, low, high))


def _ordered(a: Scalar, b: Scalar) -> tuple[Scalar, ...]:
    return tuple(sorted((a, b), key=lambda s: s.serial if isinstance(s, Expr) else math.inf))


def _multiply(a: Scalar, b: Scalar) -> Scalar:
    if isinstance(b, int):
        return _combine(0, a, b)
    if isinstance(a, int):
        return _combine(0, b, a)
    # Distributing lets `(i + 1) * n - i * n` cancel.
    if isinstance(a, Sum):
        return sum((_multiply(atom, b) * k for atom, k in a.terms), b * a.constant)
    if isinstance(b, Sum):
        return _multiply(b, a)
    corners = [x * y for x in bounds(a) for y in bounds(b)]
    return _apply("mul", _ordered(a, b), min(corners), max(corners))


def product(factors: Iterable[Scalar]) -> Scalar:
    result: Scalar = 1
    for factor in factors:
        result = result * factor
    return result


def _truncate(a: int, b: int) -> int:
    return 0 if b == 0 else abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def _is_multiple(a: Scalar, b: int) -> bool:
    terms, constant = terms_of(a)
    return not _wraps(a) and all(k % b == 0 for k in (constant, *terms.values()))


def _wraps(a: Scalar) -> bool:
    return isinstance(a, Expr) and a.wraps


def div(a: Scalar, b: Scalar) -> Scalar:
    low, high = bounds(a)
    if isinstance(b, int):
        if isinstance(a, int) or b == 0:
            return wrap(_truncate(low, b))
        if _is_multiple(a, b):
            terms, constant = terms_of(a)
            return from_terms({atom: k // b for atom, k in terms.items()}, constant // b)
        return _apply("div", (a, b), *sorted((_truncate(low, b), _truncate(high, b))))
    if b.low >= 0:
        return _apply("div", (a, b), min(low, 0), max(high, 0))
    return _apply("div", (a, b), -max(-low, high), max(-low, high))


def mod(a: Scalar, b: Scalar) -> Scalar:
    if isinstance(b, int):
        if b == 0 or _is_multiple(a, b):
            return 0
        if isinstance(a, int):
            return a - _truncate(a, b) * b
    low, high = bounds(a)
    largest = max(max(map(abs, bounds(b))) - 1, 0)
    return _apply("mod", (a, b), max(min(low, 0), -largest), min(max(high, 0), largest))


def ceil_div(a: Scalar, b: Scalar) -> Scalar:
    """For `a >= 0` and `b > 0`."""
    return div(a + b - 1, b)


def at_least(a: Scalar, b: Scalar, depth: int = _PROOF_DEPTH) -> bool:
    """Whether `a >= b` is certain. False means only that no proof was found."""
    if a == b:
        return True
    (a_low, a_high), (b_low, b_high) = bounds(a), bounds(b)
    if a_low >= b_high or a_high < b_low:
        return a_low >= b_high
    if isinstance(a, Expr) and isinstance(b, Expr):
        if a.variables.isdisjoint(b.variables):
            return False
        if not (a.wraps or b.wraps) and _least_difference(a, b) >= 0:
            return True
    if depth and isinstance(b, Apply) and b.fn in ("min", "max"):
        proofs = (at_least(a, arg, depth - 1) for arg in b.args)
        if any(proofs) if b.fn == "min" else all(proofs):
            return True
    if depth and isinstance(a, Apply) and a.fn in ("min", "max"):
        proofs = (at_least(arg, b, depth - 1) for arg in a.args)
        return any(proofs) if a.fn == "max" else all(proofs)
    return False


def _least_difference(a: Expr, b: Expr) -> int:
    terms, constant = terms_of(a)
    other_terms, other_constant = terms_of(b)
    for atom, k in other_terms.items():
        terms[atom] = terms.get(atom, 0) - k
    return constant - other_constant + sum(min(k * x.low, k * x.high) for x, k in terms.items())


def minimum(a: Scalar, b: Scalar) -> Scalar:
    if at_least(b, a):
        return a
    if at_least(a, b):
        return b
    return _apply("min", _ordered(a, b), *map(min, bounds(a), bounds(b), strict=True))


def maximum(a: Scalar, b: Scalar) -> Scalar:
    if at_least(a, b):
        return a
    if at_least(b, a):
        return b
    return _apply("max", _ordered(a, b), *map(max, bounds(a), bounds(b), strict=True))


def clamp(a: Scalar, limit: Scalar) -> Scalar:
    """`a` forced into `0..limit`."""
    return minimum(maximum(a, 0), limit)


def less(a: Scalar, b: Scalar) -> Scalar:
    if at_least(a, b):
        return 0
    if bounds(a)[1] < bounds(b)[0]:
        return 1
    if isinstance(a - b, int) and not (_wraps(a) or _wraps(b)):
        return 1
    return _apply("lt", (a, b), 0, 1)


def equal(a: Scalar, b: Scalar) -> Scalar:
    if isinstance(difference := a - b, int):
        return int(difference == 0)
    if difference.low > 0 or difference.high < 0:
        return 0
    return _apply("eq", _ordered(a, b), 0, 1)


def logical_not(a: Scalar) -> Scalar:
    low, high = bounds(a)
    return 1 - a if low >= 0 and high <= 1 else equal(a, 0)


def truth(a: Scalar) -> Scalar:
    """1 where `a` is not 0."""
    return 1 - logical_not(a)


def all_of(conditions: Iterable[Scalar]) -> Scalar:
    return functools.reduce(minimum, [1, *map(truth, conditions)])


def any_of(conditions: Iterable[Scalar]) -> Scalar:
    return functools.reduce(maximum, [0, *map(truth, conditions)])


def select(condition: Scalar, a: Scalar, b: Scalar) -> Scalar:
    if isinstance(condition, int):
        return a if condition else b
    if a == b:
        return a
    (a_low, a_high), (b_low, b_high) = bounds(a), bounds(b)
    return _apply("select", (condition, a, b), min(a_low, b_low), max(a_high, b_high))


FUNCTIONS: dict[str, Callable[..., Scalar]] = {
    "mul": _multiply,
    "div": div,
    "mod": mod,
    "min": minimum,
    "max": maximum,
    "lt": less,
    "eq": equal,
    "select": select,
}


def substitute(a: Scalar, replacements: Mapping[Var, Scalar]) -> Scalar:
    """`a` with variables replaced, simplified again. With every variable an int, it is an int."""
    done: dict[Expr, Scalar] = {}

    def visit(x: Scalar) -> Scalar:
        if isinstance(x, int) or not any(var in replacements for var in x.variables):
            return x
        if isinstance(x, Var):
            return replacements[x]
        if x not in done:
            if isinstance(x, Apply):
                done[x] = FUNCTIONS[x.fn](*map(visit, x.args))
            elif isinstance(x, Sum):
                total = sum((visit(atom) * k for atom, k in x.terms), x.constant)
                done[x] = wrap(total) if isinstance(total, int) else total
        return done[x]

    return visit(a)


def _array_mod(a: Any, b: Any) -> Any:
    return np.fmod(a, np.where((b == 0) | (b == -1), 1, b))


_ARRAY_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "mul": np.multiply,
    "div": lambda a, b: np.floor_divide(a - _array_mod(a, b), b),
    "mod": _array_mod,
    "min": np.minimum,
    "max": np.maximum,
    "lt": lambda a, b: np.less(a, b).astype(np.int64),
    "eq": lambda a, b: np.equal(a, b).astype(np.int64),
    "select": np.where,
}


def evaluate_arrays(a: Scalar, known: dict[Expr, Any]) -> Any:
    """`a` over int64 arrays that broadcast together. `known` binds the variables and memoises."""
    if isinstance(a, int):
        return np.int64(a)
    if a not in known:
        with np.errstate(all="ignore"):
            if isinstance(a, Apply):
                known[a] = _ARRAY_FUNCTIONS[a.fn](*(evaluate_arrays(x, known) for x in a.args))
            elif isinstance(a, Sum):
                parts = (evaluate_arrays(atom, known) * k for atom, k in a.terms)
                known[a] = sum(parts, np.int64(a.constant))
    return known[a]


_INFIX = {"mul": "*", "div": "/", "mod": "%", "lt": "<", "eq": "=="}


def render(a: Scalar, name: Callable[[Var], str] = lambda var: var.name) -> str:
    def operand(x: Scalar) -> str:
        compound = isinstance(x, Sum) or (isinstance(x, Apply) and x.fn in _INFIX)
        return f"({render(x, name)})" if compound else render(x, name)

    if isinstance(a, Var):
        return name(a)
    if isinstance(a, Apply):
        if a.fn in _INFIX:
            return f" {_INFIX[a.fn]} ".join(map(operand, a.args))
        return f"{a.fn}({', '.join(render(x, name) for x in a.args)})"
    if not isinstance(a, Sum):
        return str(a)
    parts = [(k, operand(x) if abs(k) == 1 else f"{abs(k)}*{operand(x)}") for x, k in a.terms]
    parts += [(a.constant, str(abs(a.constant)))] if a.constant else []
    parts.sort(key=lambda part: part[0] < 0)
    text = "".join(f" {'-' if k < 0 else '+'} {part}" for k, part in parts)
    return text[3:] if parts[0][0] > 0 else f"-{text[3:]}"
