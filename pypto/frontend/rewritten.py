"""What rewritten code calls. On ordinary Python values, each helper does what Python would."""

import builtins
import functools
import sys
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any

from pypto.frontend.rewriting import rewrite
from pypto.ir import scalars
from pypto.ir.errors import ParserError
from pypto.ir.scalars import Expr, Var
from pypto.ir.values import Value
from pypto.language import branches
from pypto.language.builder import active, current, fail, quoted
from pypto.language.callers import is_users, is_users_class
from pypto.language.contents import Unusable
from pypto.language.symbolic import Constant, SymbolicScalar
from pypto.language.tensor import Tensor


def _run_time(item: object) -> Expr | None:
    return (
        item.scalar if isinstance(item, SymbolicScalar) and isinstance(item.scalar, Expr) else None
    )


class _Decided:
    """An `if` whose condition is known while tracing."""

    def __init__(self, then: bool) -> None:
        self.then = then

    def otherwise(self) -> bool:
        return not self.then

    def finish(self) -> None:
        pass


def branch(test: object, jump: str | None) -> branches.Branch | _Decided:
    condition = _run_time(test)
    if condition is None:
        return _Decided(bool(test))
    if jump:
        fail(
            f"`{jump}` cannot leave an `if` on the run-time value `{test}`. Put the statements "
            "that it would skip under `else`.",
            ParserError,
        )
    return branches.Branch(condition, [sys._getframe(1)])


def raises_now(arms: branches.Branch | _Decided, error: Any) -> bool:
    """A `raise` under a run-time `if` fails the launch instead."""
    if isinstance(arms, branches.Branch):
        error = error() if isinstance(error, type) else error
        arms.forbid(f"{type(error).__name__}: {error}".removesuffix(": "))
    return isinstance(arms, _Decided)


def identical(left: object, right: object) -> bool:
    """`left is right`, which cannot be overloaded to refuse."""
    for item, other in ((left, right), (right, left)):
        if isinstance(item, Unusable):
            item.refuse()
        if _run_time(item) is not None and isinstance(other, int):
            fail(f"`{item}` is known only at run time, so `is` cannot compare it. Use `==`.")
    return left is right


def choose(test: object, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    if (condition := _run_time(test)) is not None:
        return branches.choose(condition, then, otherwise)
    return then() if test else otherwise()


def both(left: Any, right: Callable[[], Any]) -> Any:
    return choose(left, right, lambda: left if _run_time(left) is None else 0)


def either(left: Any, right: Callable[[], Any]) -> Any:
    return choose(left, lambda: left, right)


def negate(item: Any) -> Any:
    return not item if _run_time(item) is None else ~item


def holds(test: Any, text: str) -> Any:
    """An `assert` on a run-time value is checked at launch."""
    if (condition := _run_time(test)) is None:
        return test
    current().check(scalars.truth(condition), f"The assertion {quoted(text)} must hold.")
    return True


def named(item: Any, name: Any, function: str) -> Any:
    """Lends a variable's name to what it is given, for printed IR and messages."""
    if isinstance(name, tuple):
        if type(item) in (tuple, list) and len(item) == len(name):
            return [named(*pair, function) for pair in zip(item, name, strict=True)]
    elif isinstance(item, Tensor):
        item.name = item.name or name
        if isinstance(item.contents, Value) and (builder := active.get()):
            item.contents.name = item.contents.name or name
            builder.assigned[function, name] = item.contents, builder.source()
    elif isinstance(item, SymbolicScalar):
        if item.is_literal:
            return Constant(item.concrete())
        if isinstance(item.scalar, Var) and item.scalar.name.endswith("_at"):
            item.scalar.name = name
    return item


def _extreme(builtin: Callable[..., Any]) -> Callable[..., Any]:
    def extreme(*args: Any, **kwargs: Any) -> Any:
        items = list(args[0]) if len(args) == 1 else args
        if kwargs or not any(isinstance(item, SymbolicScalar) for item in items):
            return builtin(items, **kwargs)
        return functools.reduce(
            getattr(SymbolicScalar, builtin.__name__), map(SymbolicScalar, items)
        )

    return extreme


_minimum, _maximum = _extreme(builtins.min), _extreme(builtins.max)


def prepare(function: Any) -> Any:
    """The version of a callable to call from a kernel."""
    if isinstance(function, FunctionType):
        return (is_users(function.__globals__) and rewritten(function)) or function
    if function is builtins.min or function is builtins.max:
        return _minimum if function is builtins.min else _maximum
    if isinstance(function, MethodType):
        return MethodType(prepare(function.__func__), function.__self__)
    if isinstance(function, functools.partial):
        return functools.partial(prepare(function.func), *function.args, **function.keywords)
    if callable(function) and not isinstance(function, type) and is_users_class(type(function)):
        return prepare(function.__call__)
    return function


def rewritten(function: FunctionType) -> FunctionType | None:
    code = rewrite(function.__code__, sys.modules[__name__])
    if code is None:
        return None
    twin = FunctionType(
        code, function.__globals__, None, function.__defaults__, function.__closure__
    )
    twin.__kwdefaults__ = function.__kwdefaults__
    return twin
