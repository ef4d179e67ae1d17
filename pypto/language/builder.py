"""Collects the statements of the program being traced."""

import contextlib
import contextvars
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from types import FrameType
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from pypto.ir import primitives as prim
from pypto.ir import scalars
from pypto.ir.dtypes import INT64, DataType
from pypto.ir.errors import FeError, PyptoError
from pypto.ir.program import Alloc, Body, Check, Loop, Op, ReadScalar, Statement, WriteScalar
from pypto.ir.scalars import Expr, Scalar, Var
from pypto.ir.source import Origin, Settings, Source
from pypto.ir.values import Buffer, Region, Scalars, Value, View
from pypto.language.callers import user_source

if TYPE_CHECKING:
    from pypto.language.loops import OpenLoop
    from pypto.language.paths import Paths
    from pypto.language.places import Snapshot
    from pypto.language.tensor import Tensor

CARRY = "carry"
"""The name of the ops that pass a value into or out of a loop or branch."""

MAX_OPS = 200_000
"""Per trace, repeated passes over loop bodies included."""


class Draft(NamedTuple):
    """A loop or branch whose bodies can still be added to: `make(*bodies)` finishes it."""

    make: Callable[..., Statement | Body]
    scopes: Sequence[Scope]


@dataclass(eq=False)
class Scope:
    """A body under construction."""

    parent: Scope | None
    statements: list[Statement | Draft] = field(default_factory=list)
    is_open: bool = False
    is_abandoned: bool = False
    is_spliced: bool = False

    @property
    def home(self) -> Scope:
        """The scope that now holds this one's statements."""
        return self.parent.home if self.is_spliced and self.parent else self

    def chain(self) -> Iterator[Scope]:
        scope: Scope | None = self
        while scope is not None:
            yield scope
            scope = scope.parent

    def splice(self) -> None:
        """Moves the statements to the end of the parent, as if traced there."""
        assert self.parent
        self.parent.statements += self.statements
        self.is_spliced = True

    def finish(self) -> Body:
        body: list[Statement] = []
        for item in self.statements:
            made = item.make(*map(Scope.finish, item.scopes)) if isinstance(item, Draft) else item
            body += made if isinstance(made, tuple) else [made]
        return tuple(body)


class Builder:
    """One trace. `settings()` gives the options in force; `outermost` is where call paths end."""

    def __init__(self, settings: Callable[[], Settings], outermost: FrameType) -> None:
        self.settings = settings
        self.outermost = outermost
        self.root = self.scope = Scope(None, is_open=True)
        self.owners: dict[Value | Var | Buffer | Expr, Scope] = {}
        """Where each value, variable and buffer is defined, and each condition checked."""
        self.bindings: dict[Var, Scalar] = {}
        """The sizes that `frontend.dynamic` symbols stand for."""
        self.parameters: set[Buffer] = set()
        self.shared: set[Buffer] = set()
        """Buffers that more than one tensor sees, so that a move must write through."""
        self.twins: frozenset[tuple[int, int]] = frozenset()
        """The `id`s of tensors that may be one and the same at run time, in both orders."""
        self.tensors: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()
        """The tensors among `twins`, by `id`."""
        self.assigned: dict[tuple[str, str], tuple[Value, Source]] = {}
        """By function and variable name, the last tensor assigned."""
        self.written: set[Buffer] = set()
        self.prepare: Callable[[Any], Any] = lambda function: function
        """Gives the version of a user's function that this trace should call."""
        self.splits_on_bool = False
        """Whether any `if` on a run-time scalar acts like `pypto.cond`, for want of source."""
        self.spills: dict[Value, View] = {}
        self.loops: list[OpenLoop] = []
        self.paths: list[Paths] = []
        self.snapshots: list[Snapshot] = []
        self.operation: tuple[str, Source] | None = None
        self.pending: PyptoError | None = None
        """A mistake found where raising is impossible, such as a `break` out of a loop."""
        self._escaped: dict[Any, Any] = {}
        self._elements: dict[Buffer, dict[tuple[View, Scalars], Var]] = {}
        self._ops = self._statements = 0

    def source(self) -> Source:
        return self.operation[1] if self.operation else user_source(self.outermost)

    def append(self, statement: Statement | Draft) -> None:
        if self.pending:
            raise self.pending
        self._statements += 1
        if self._statements > MAX_OPS:
            fail(
                f"The kernel has over {MAX_OPS:,} operations. A Python loop is unrolled while "
                "tracing; use pypto.loop for a long one."
            )
        self.scope.statements.append(statement)

    def require_scope(self, scope: Scope) -> None:
        """Refuses to go on if a loop or branch inside `scope` was never finished."""
        if self.pending:
            raise self.pending
        if self.scope is not scope:
            fail("A loop or branch was left unfinished, by an exception that was caught.")

    def define(self, thing: Any) -> Any:
        self.owners[thing] = self.scope
        return thing

    def op(self, primitive: prim.Primitive, operands: Sequence[Value], result: Value | None) -> Any:
        self._ops += 1
        name = self.operation[0] if self.operation else CARRY
        origin = Origin(self._ops, name, self.source(), self.settings())
        self.append(Op(primitive, tuple(operands), result, origin))
        return result and self.define(result)

    def allocate(self, buffer: Buffer, zeroed: bool = True) -> View:
        self.append(Alloc(self.define(buffer), zeroed, self.source()))
        return buffer.view

    def check(self, condition: Scalar, message: str, *values: Scalar) -> None:
        """Fails with `message.format(*values)`: now for a constant condition, else at launch."""
        if isinstance(condition, int):
            if not condition:
                fail(message.format(*values))
        elif condition not in self.owners or not self.sees(condition):
            condition, *shown = self.visible((condition, *values))
            self.append(Check(condition, message, tuple(shown), self.source()))
            if not isinstance(condition, Var | int):
                self.define(condition)

    def check_index(self, index: Scalar, size: Scalar, name: str) -> None:
        inside = scalars.all_of([1 - scalars.less(index, 0), scalars.less(index, size)])
        message = f"The index {{}} of {quoted(name)} must lie in range({{}})."
        self.check(inside, message, index, size)

    def read(self, view: View, indices: Scalars, name: str, limits: tuple[int, int]) -> Var:
        # Reading twice gives one variable, so that `t[i] + 4 - t[i]` is a constant.
        known = self._elements.setdefault(view.buffer, {})
        if (view, indices) not in known:
            known[view, indices] = var = self.define(Var(name, *limits))
            self.append(ReadScalar(var, view, indices, self.source()))
        return known[view, indices]

    def note_write(self, view: View) -> None:
        self.written.add(view.buffer)
        self._elements.pop(view.buffer, None)

    def write(self, view: View, indices: Scalars, value: Scalar) -> None:
        self.note_write(view)
        self.append(WriteScalar(view, indices, value, self.source()))

    def cell(self, name: str) -> View:
        return self.allocate(Buffer(name, (1,), INT64, "scalar"))

    @contextlib.contextmanager
    def at(self, scope: Scope) -> Iterator[None]:
        """Appends to another scope for a while, seeing just what its last statement sees."""
        previous = self.scope
        self.move_to(scope.home)
        try:
            yield
        finally:
            self.move_to(previous)

    @contextlib.contextmanager
    def loop(self, index: Var, stop: Scalar, step: int = 1) -> Iterator[Var]:
        """A loop of pypto's own, which carries nothing."""
        body = Scope(self.scope)
        self.append(Draft(partial(Loop, index, 0, stop, step, source=self.source()), [body]))
        with self.at(body):
            yield self.define(index)

    def move_to(self, scope: Scope) -> None:
        for left in self.scope.chain():
            left.is_open = False
        for entered in scope.chain():
            entered.is_open = True
        self.scope = scope
        self._elements.clear()

    def sees(self, thing: Value | Buffer | Expr) -> bool:
        return thing in self.owners and self.owners[thing].home.is_open

    def sees_all(self, items: Iterable[Scalar]) -> bool:
        return all(map(self.sees, scalars.variables(items)))

    def visible(self, items: Iterable[Scalar]) -> Scalars:
        """The scalars, in terms of variables that the current scope sees."""
        items = tuple(items)
        hidden = [var for var in scalars.variables(items) if not self.sees(var)]
        if not hidden:
            return items
        hidden.sort(key=lambda var: var.serial)
        replacements = {var: self._recover(var) for var in hidden}
        return tuple(scalars.substitute(item, replacements) for item in items)

    def _recover(self, var: Var) -> Scalar:
        if var not in self.owners:
            return self.bindings.get(var, 0)
        if not self.sees(self._escaped.get(var, var)):
            inner, outer = self.way_out(var)
            with self.at(outer):
                cell = self._allocate_first(Buffer(var.name, (1,), INT64, "scalar"))
                with self.at(inner):
                    self.write(cell, (0,), var)
                limits = min(var.low, 0), max(var.high, 0)
                self._escaped[var] = self.read(cell, (0,), var.name, limits)
        return self._escaped[var]

    def visible_value(self, value: Value) -> Value:
        """The value; or, if it was left behind in a loop or branch, its last contents or zeros."""
        if self.sees(value):
            return value
        if not self.sees(self._escaped.get(value, value)):
            inner, outer = self.way_out(value)
            with self.at(outer):
                view = self._allocate_first(Buffer(value.name, value.shape, value.dtype, "local"))
                origin = (0,) * len(value.shape)
                with self.at(inner):
                    self.op(prim.Store(Region(view, origin, value.valid)), (value,), None)
                valid = tuple(
                    map(scalars.clamp, self.visible(value.valid), value.shape, strict=True)
                )
                loaded = Value(value.shape, value.dtype, valid, value.name)
                self._escaped[value] = self.op(prim.Load(Region(view, origin, valid)), (), loaded)
        return self._escaped[value]

    def way_out(self, thing: Value | Var | Buffer) -> tuple[Scope, Scope]:
        """The closed scope that defines `thing`, and the nearest open one around it."""
        inner = self.owners.get(thing)
        if inner is None or any(scope.is_abandoned for scope in inner.chain()):
            fail(
                "This value comes from another kernel, or from an earlier iteration by a route "
                "that pypto cannot follow. Keep it in a local variable or write it with `t[:] = v`."
            )
        return inner, next(scope for scope in inner.chain() if scope.is_open)

    def _allocate_first(self, buffer: Buffer) -> View:
        self.scope.statements.insert(0, Alloc(self.define(buffer), True, self.source()))
        return buffer.view

    def new_value(self, shape: Iterable[int], dtype: DataType, valid: Iterable[Scalar]) -> Value:
        return Value(tuple(shape), dtype, self.visible(valid))


active: contextvars.ContextVar[Builder | None] = contextvars.ContextVar("builder", default=None)


def current() -> Builder:
    builder = active.get()
    if builder is None:
        fail("This works only inside a @pypto.jit kernel or a `with pypto.function(...)` block.")
    return builder


def escaped(text: str) -> str:
    """Text for the message of a check, which is a format string."""
    return text.replace("{", "{{").replace("}", "}}")


def quoted(name: str) -> str:
    return f"`{escaped(name)}`" if name else "the tensor"


def here() -> Source:
    builder = active.get()
    return builder.source() if builder else user_source()


def fail(message: str, kind: type[PyptoError] = FeError) -> NoReturn:
    """Raises at the user's line."""
    raise kind(message, here())
