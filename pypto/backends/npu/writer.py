"""Writes the body of one PTO function: nested scopes, scalars, and addresses in global memory."""

import collections
import contextlib
import functools
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from pypto.chips import Chip
from pypto.ir import dtypes, scalars
from pypto.ir.dtypes import DataType
from pypto.ir.scalars import Apply, Scalar, Sum, Var
from pypto.ir.values import Buffer, View

# What a launch provides besides the program's buffers: the table of its tasks, room for their
# time stamps, room for a bad index, and as many zeros as L1 holds.
Service = Literal["table", "clock", "fault", "zeros"]


class Unsupported(Exception):
    """Something has no lowering. The message names it."""


class Pointer(NamedTuple):
    """A kernel's parameter: `start` bytes into a buffer or a service."""

    memory: Buffer | Service
    dtype: DataType
    start: int = 0

    @property
    def type(self) -> str:
        return f"!pto.ptr<{element_type(self.dtype)}>"


Address = tuple[Pointer, Scalar]
"""A pointer, and a number of elements from it."""

TABLE = Pointer("table", dtypes.INT64)
CLOCK = Pointer("clock", dtypes.INT64)
FAULT = Pointer("fault", dtypes.INT64)


class Pitch(NamedTuple):
    """How many `elements` apart the rows of a copy are, and the `most` that the chip can take."""

    buffer: Buffer
    elements: Scalar
    most: int


@dataclass(eq=False)
class Storage:
    """On-chip memory that ptoas will place."""

    bytes: int


class Line(NamedTuple):
    text: str
    uses: tuple[Storage, ...]


@dataclass
class Scope:
    header: str
    variables: set[Var] = field(default_factory=set)
    items: list[Line | Scope] = field(default_factory=list)
    owned: list[Storage] = field(default_factory=list)
    memo: dict[Hashable, Any] = field(default_factory=dict)
    as_loop: list[str] | None = None
    """For a guard, the header of a loop that does the same."""
    dead: bool = False
    """Whether it can never run. ptoas would refuse the empty copies in it."""
    otherwise: bool = False
    """Whether this is the `else` of the scope before it."""

    @functools.cached_property
    def uses(self) -> frozenset[Storage]:
        return frozenset(storage for item in self.items for storage in item.uses)

    def peak_bytes(self) -> int:
        """The most on-chip memory in use at once. What an inner scope uses lives through it."""
        live = [item.peak_bytes() if isinstance(item, Scope) else 0 for item in self.items]
        positions = collections.defaultdict(list)
        for position, item in enumerate(self.items):
            for storage in item.uses:
                positions[storage].append(position)
        for storage in self.owned:
            used = positions[storage]
            for position in range(used[0], used[-1] + 1):
                live[position] += storage.bytes
        return max(live, default=0)

    def lines(self, fenced: bool) -> list[str]:
        """With `fenced`, every guard is a loop and every loop waits for all pipes as it turns."""
        inner: list[str] = []
        for item in self.items:
            if isinstance(item, Line):
                inner.append(item.text)
            else:
                inner[len(inner) - item.otherwise :] = item.lines(fenced)
        header = self.as_loop if fenced and self.as_loop else [self.header]
        if fenced and header[-1].startswith("scf.for"):
            inner.append("pto.barrier <PIPE_ALL>")
        return [*header[:-1], f"{header[-1]} {{", *(f"  {line}" for line in inner), "}"]


def smallest(items: Iterable[Scalar]) -> Scalar:
    return functools.reduce(scalars.minimum, items)


def largest(items: Iterable[Scalar]) -> Scalar:
    return functools.reduce(scalars.maximum, items)


def element_type(dtype: DataType) -> str:
    """Types that only move, and unsigned ones with no cast of their own, travel as signed."""
    if dtype is dtypes.FP64:
        raise Unsupported("DT_DOUBLE")
    if dtype.is_float:
        return dtype.label.replace("fp", "f")
    return "ui8" if dtype in (dtypes.UINT8, dtypes.BOOL) else f"i{8 * dtype.bytes}"


class Writer:
    """One kernel. Its body runs once per task; any variable it does not bind comes from the table.

    Scalars, and whatever goes through `once`, move out of the loops on which they don't depend.
    """

    def __init__(self, chip: Chip) -> None:
        self.chip = chip
        self.function = Scope("")
        self.task = Scope("scf.for %task = %core to %tasks step %cores")
        self.pointers: dict[Pointer, str] = {TABLE: "%table", CLOCK: "%clock"}
        self.work: Scalar = 1
        """Below 1 for a task that writes nothing, which must then be left out."""
        self.columns: list[Var] = []
        self.places: dict[Var, Buffer] = {}
        """The columns that say where in the workspace a task's copy of a buffer starts."""
        self.pitches: list[Pitch] = []
        self.types: dict[str, str] = {}
        self._scopes = [self.function, self.task]
        self._counts: collections.Counter[str] = collections.Counter()

    def name(self, hint: str) -> str:
        hint = "".join(c if c.isascii() and c.isalnum() else "_" for c in hint)
        hint = hint if hint[:1].isalpha() else f"v{hint}"
        self._counts[hint] += 1
        return f"%{hint}.{self._counts[hint]}"

    def line(self, text: str, *uses: Storage) -> None:
        self._scopes[-1].items.append(Line(text, uses))

    def define(self, hint: str, text: str, *uses: Storage) -> str:
        name = self.name(hint)
        self.line(f"{name} = {text}", *uses)
        return name

    def reserve(self, size: int) -> Storage:
        self._scopes[-1].owned.append(storage := Storage(size))
        return storage

    def alias(self, name: str, text: str) -> str:
        """A short name for a type."""
        self.types[f"!{name}"] = text
        return f"!{name}"

    @contextlib.contextmanager
    def _within(self, scopes: list[Scope]) -> Iterator[None]:
        outer, self._scopes = self._scopes, scopes
        try:
            yield
        finally:
            self._scopes = outer

    @contextlib.contextmanager
    def scope(self, scope: Scope) -> Iterator[None]:
        with self._within([*self._scopes, scope]):
            yield
        if not scope.dead:
            self._scopes[-1].items.append(scope)

    def remember[T](self, key: Hashable, make: Callable[[], T]) -> T:
        for scope in reversed(self._scopes):
            if key in scope.memo:
                return scope.memo[key]
        result = self._scopes[-1].memo[key] = make()
        return result

    def once[T](
        self, key: Hashable, given: Iterable[Scalar], make: Callable[[], T], floor: int = 1
    ) -> T:
        """`remember`, in the outermost scope that knows the `given` scalars, the task's at most."""
        needed = scalars.variables(given)
        depths = (depth for depth, s in enumerate(self._scopes) if s.variables & needed)
        with self._within(self._scopes[: max(floor, max(depths, default=0)) + 1]):
            return self.remember(key, make)

    @property
    def open_variables(self) -> frozenset[Var]:
        """The counters of the loops that are being written, among others."""
        return frozenset().union(*(scope.variables for scope in self._scopes))

    def constant(self, text: str, kind: str) -> str:
        def make() -> str:
            if kind != "index":
                return self.define("k", f"arith.constant {text} : {kind}")
            self.line(f"%c{text} = arith.constant {text} : index")
            return f"%c{text}"

        return self.once((text, kind), (), make, 0)

    def index(self, scalar: Scalar) -> str:
        if isinstance(scalar, int):
            return self.constant(str(scalar), "index")
        return self.once(scalar, (scalar,), lambda: self._compute(scalar))

    def indices(self, items: Iterable[Scalar]) -> str:
        return ", ".join(map(self.index, items))

    def integer(self, scalar: Scalar, kind: str) -> str:
        """The low bits of the scalar, as `i8` to `i64`."""
        return self.define("n", f"arith.index_cast {self.index(scalar)} : index to {kind}")

    def bind(self, name: str, kind: str = "index") -> Var:
        """A variable for an integer that the function has just computed."""
        var = Var(name)
        if kind != "index":
            name = self.define("n", f"arith.index_cast {name} : {kind} to index")
        self._scopes[-1].variables.add(var)
        self._scopes[-1].memo[var] = name
        return var

    def arith(self, instruction: str, a: Scalar, b: Scalar) -> str:
        return self.define("n", f"arith.{instruction} {self.indices((a, b))} : index")

    def _compute(self, scalar: Scalar) -> str:
        if isinstance(scalar, Var):
            self.columns.append(scalar)
            column = self.index(len(self.columns) - 1)
            at = self.define("at", f"arith.addi %row, {column} : index")
            raw = self.define("raw", f"pto.load %table[{at}] : {TABLE.type}, index -> i64")
            return self.define(scalar.name, f"arith.index_cast {raw} : i64 to index")
        if isinstance(scalar, Sum):
            *others, (atom, factor) = scalar.terms
            rest = scalars.from_terms(dict(others), scalar.constant)
            if factor < 0 and factor != scalars.INT_MIN:
                return self.arith("subi", rest, atom * -factor)
            if rest == 0:
                return self.arith("muli", atom, factor)
            return self.arith("addi", atom * factor, rest)
        assert isinstance(scalar, Apply)
        a, b = scalar.args[:2]
        match scalar.fn:
            case "select":
                return self._select(self._compare("ne", a, 0), b, scalar.args[2])
            case "lt" | "eq":
                return self._select(self._compare(scalar.fn.replace("lt", "slt"), a, b), 1, 0)
            case "div" | "mod" if scalars.bounds(b)[0] < 1:
                # The core's divide is undefined for 0, and for the lowest integer over -1.
                special = scalars.maximum(scalars.equal(b, 0), scalars.equal(b, -1))
                safe = self.bind(self._select(self._compare("ne", special, 0), 1, b))
                result = self.bind(self.arith(_ARITH[scalar.fn], a, safe))
                return self.index(
                    scalars.select(special, a * b if scalar.fn == "div" else 0, result)
                )
        return self.arith(_ARITH[scalar.fn], a, b)

    def _compare(self, relation: str, a: Scalar, b: Scalar) -> str:
        return self.define("is", f"arith.cmpi {relation}, {self.indices((a, b))} : index")

    def _select(self, condition: str, a: Scalar, b: Scalar) -> str:
        return self.define("n", f"arith.select {condition}, {self.indices((a, b))} : index")

    @contextlib.contextmanager
    def loop(self, stop: Scalar, step: int = 1) -> Iterator[Scalar]:
        """Counts from 0. With one step at most there is no loop: the body runs once, regardless."""
        high = scalars.bounds(stop)[1]
        if high <= step:
            yield 0
            return
        with self.counted(stop, step) as var:
            yield var

    @contextlib.contextmanager
    def counted(self, stop: Scalar, step: int = 1) -> Iterator[Var]:
        name, var = self.name("i"), Var("i", 0, max(scalars.bounds(stop)[1] - 1, 0))
        limits = f"{self.index(0)} to {self.index(stop)} step {self.index(step)}"
        scope = Scope(f"scf.for {name} = {limits}", {var}, memo={var: name})
        scope.dead = scalars.bounds(stop)[1] < 1
        with self.scope(scope):
            yield var

    @contextlib.contextmanager
    def when(self, *positive: Scalar) -> Iterator[None]:
        """Runs the body if every one of the scalars is above 0."""
        doubtful = [s for s in positive if not scalars.at_least(s, 1)]
        if not doubtful:
            yield
            return
        least = smallest(doubtful)
        condition, steps = self._compare("sgt", least, 0), self.name("steps")
        zero, one = self.index(0), self.index(1)
        as_loop = [
            f"{steps} = arith.select {condition}, {one}, {zero} : index",
            f"scf.for {self.name('i')} = {zero} to {steps} step {one}",
        ]
        dead = scalars.bounds(least)[1] < 1
        with self.scope(Scope(f"scf.if {condition}", as_loop=as_loop, dead=dead)):
            yield

    @contextlib.contextmanager
    def unless_empty(self, *positive: Scalar) -> Iterator[None]:
        """`when` as a loop of at most one step, for a body that uses several pipes.

        ptoas's checks refuse a flag that is carried round a loop from under a branch.
        """
        least = smallest((*positive, 1))
        with contextlib.nullcontext() if least == 1 else self.counted(least):
            yield

    def either(
        self, condition: Scalar, then: Callable[[], None], other: Callable[[], None]
    ) -> None:
        if isinstance(condition, int):
            (then if condition else other)()
            return
        with self.scope(Scope(f"scf.if {self._compare('ne', condition, 0)}")):
            then()
        with self.scope(Scope("} else", otherwise=True)):
            other()

    def pointer(self, pointer: Pointer) -> str:
        if pointer not in self.pointers:
            memory = pointer.memory
            self.pointers[pointer] = self.name(memory if isinstance(memory, str) else memory.name)
        return self.pointers[pointer]

    def address(self, view: View, position: Sequence[Scalar]) -> Address:
        offset: Scalar = sum(at * step for at, step in zip(position, view.strides, strict=True))
        if view.buffer.role != "argument":
            known = (var for var, buffer in self.places.items() if buffer is view.buffer)
            place = next(known, None) or Var(f"{view.buffer.name}_at", 0, 2**48)
            self.places[place] = view.buffer
            offset += scalars.div(place, view.dtype.bytes)
        return Pointer(view.buffer, view.dtype, view.start), offset

    def matrix(
        self,
        address: Address,
        shape: tuple[Scalar, Scalar],
        stride: Scalar,
        by_columns: bool = False,
    ) -> tuple[str, str]:
        """A box of global memory, and its type. Rows, or else columns, are `stride` apart."""
        pointer, offset = address
        if isinstance(pointer.memory, Buffer) and shape[by_columns] != 1:
            # The headers of both chips pass the stride as an int, and its bytes in 32 bits.
            most = min(2**31 - 1, (2**32 - 1) // pointer.dtype.bytes)
            self.pitches.append(Pitch(pointer.memory, stride, most))
        kind = element_type(pointer.dtype)
        whole = self.alias(f"tensor_{kind}", f"!pto.tensor_view<?x?x{kind}>")
        part = self.alias(f"box_{kind}", f"!pto.partition_tensor_view<?x?x{kind}>")
        base = self.pointer(pointer)
        if offset != 0:
            moved = f"pto.addptr {base}, {self.index(offset)} : <{kind}>, index -> <{kind}>"
            base = self.define("p", moved)
        sizes, strides = self.indices(shape), (1, stride) if by_columns else (stride, 1)
        view = self.define(
            "view",
            f"pto.make_tensor_view {base}, shape = [{sizes}], strides = [{self.indices(strides)}] "
            f"{{layout = #pto.layout<{'dn' if by_columns else 'nd'}>}} : {whole}",
        )
        cut = f"offsets = [{self.indices((0, 0))}], sizes = [{sizes}]"
        return self.define("box", f"pto.partition_view {view}, {cut} : {whole} -> {part}"), part

    def read(self, address: Address) -> str:
        """One element of global memory, through the scalar unit."""
        pointer, offset = address
        place = f"{self.pointer(pointer)}[{self.index(offset)}] : {pointer.type}, index"
        return self.define("e", f"pto.load {place} -> {element_type(pointer.dtype)}")

    def report(self, *numbers: Scalar) -> None:
        """Leaves numbers in the launch's fault record."""
        for slot, number in enumerate(numbers):
            place = f"{self.pointer(FAULT)}[{self.index(slot)}] : {FAULT.type}, index"
            self.line(f"pto.store {self.integer(number, 'i64')}, {place}, i64")


_ARITH = {"mul": "muli", "div": "divsi", "mod": "remsi", "min": "minsi", "max": "maxsi"}
