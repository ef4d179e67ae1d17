"""What a tile's work is lowered to: loop nests over terms, and calls of native routines."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from pypto.backends.cpu import effort
from pypto.ir import primitives as prim
from pypto.ir import scalars
from pypto.ir.dtypes import INT16, INT32, INT64, DataType, exact_key
from pypto.ir.program import Op
from pypto.ir.scalars import Scalar, Var
from pypto.ir.values import Scalars, Shape, Value

Axes = tuple[int | None, ...]
"""For each axis of a value, the axis of a nest that it follows; None where it stays at 0."""


class Array(NamedTuple):
    """Elements in memory. `address` counts bytes and `strides` elements; 0 repeats the data."""

    address: Scalar
    strides: Scalars
    dtype: DataType

    def at(self, offsets: Sequence[Scalar]) -> Array:
        pairs = zip(offsets, self.strides, strict=False)
        shift = sum(offset * stride for offset, stride in pairs)
        return self._replace(address=self.address + shift * self.dtype.bytes)

    def along(self, axes: Axes, rank: int) -> Array:
        """The array as a nest of that rank indexes it."""
        strides = dict(zip(axes, self.strides, strict=True))
        return self._replace(strides=tuple(strides.get(axis, 0) for axis in range(rank)))


def own_axes(shape: Shape) -> Axes:
    return tuple(axis if size > 1 else None for axis, size in enumerate(shape))


@dataclass(frozen=True, eq=False)
class Term:
    """One element per point of a nest."""

    dtype: DataType
    varies: frozenset[int]
    """The nest's axes on which it depends."""


@dataclass(frozen=True, eq=False)
class Read(Term):
    array: Array


@dataclass(frozen=True, eq=False)
class Constant(Term):
    value: float | Scalar


@dataclass(frozen=True, eq=False)
class Position(Term):
    axis: int | None
    start: Scalar


@dataclass(frozen=True, eq=False)
class Compute(Term):
    fn: str
    operands: tuple[Term, ...]


class Index(NamedTuple):
    """A coordinate of a gather or scatter. Out of range, it fails the launch if `strict`."""

    term: Term
    size: Scalar
    strict: bool
    fits: bool = False
    """Known to be in range."""


class Lookup(NamedTuple):
    table: Array
    indices: tuple[Index, ...]
    op: Op

    def is_row(self, axis: int) -> bool:
        """Whether neighbours along the nest's axis touch neighbouring elements."""
        pairs = zip(self.indices, self.table.strides, strict=True)
        moving = [(index.term, stride) for index, stride in pairs if axis in index.term.varies]
        return len(moving) == 1 and isinstance(moving[0][0], Position) and moving[0][1] == 1


@dataclass(frozen=True, eq=False)
class Fetch(Term):
    lookup: Lookup


class Write(NamedTuple):
    term: Term
    array: Array


class Fold(NamedTuple):
    """A reduction or scan along the nest's `folded` axis."""

    term: Term
    array: Array
    primitive: prim.Reduce | prim.Scan

    @property
    def is_serial(self) -> bool:
        """Whether the elements must come in order."""
        return isinstance(self.primitive, prim.Scan) or self.primitive.kind.startswith("arg")


class Put(NamedTuple):
    term: Term
    lookup: Lookup
    combine: str


@dataclass(eq=False)
class Nest:
    """Loops over the box `valid`. At each point, every term is computed before any sink acts."""

    shape: Shape
    valid: Scalars
    folded: int | None = None
    terms: list[Term] = field(default_factory=list)
    """Each after its operands."""
    sinks: list[Write | Fold | Put] = field(default_factory=list)
    known: dict[tuple[Value, Axes], Term] = field(default_factory=dict)
    numbered: dict[object, Term] = field(default_factory=dict)
    origin: dict[int, Scalar] = field(default_factory=dict)
    """Where the box starts, on the axes where that is not 0."""
    prefetches: list[tuple[Array, Scalar]] = field(default_factory=list)
    """Each with the condition under which it is wanted."""
    streams: dict[Array, Scalar] = field(default_factory=dict)
    """The condition under which a write to each of these should bypass the caches."""
    is_repeatable: bool = False
    """Whether it reads no memory that it writes, so that a point may be done twice."""

    def instructions(self) -> int:
        """About how many it takes for one vector."""
        computes = (term for term in self.terms if isinstance(term, Compute))
        return len(self.terms) + sum(effort.instructions(term.fn) for term in computes)

    def add(self, term: Term) -> Term:
        """The term, or an equal one that the nest already has."""
        parts = map(exact_key, vars(term).values())
        found = self.numbered.setdefault((type(term), *parts), term)
        if found is term:
            self.terms.append(term)
        return found

    def compute(self, fn: str, dtype: DataType, *operands: Term) -> Term:
        if fn == "saturate" and dtype.bytes == 1 and (whole := _integer_behind(operands[0])):
            # An NPU reaches INT8 by way of a float, in which every such integer is exact.
            low, high = (self.add(Constant(whole.dtype, frozenset(), x)) for x in dtype.limits)
            raised = self.compute("maximum", whole.dtype, whole, low)
            return self.compute("cast", dtype, self.compute("minimum", whole.dtype, raised, high))
        varies = frozenset().union(*(operand.varies for operand in operands))
        return self.add(Compute(dtype, varies, fn, operands))

    def read(self, array: Array) -> Term:
        varies = frozenset(axis for axis, stride in enumerate(array.strides) if stride != 0)
        return self.add(Read(array.dtype, varies, array))

    def arrays(self) -> Iterator[Array]:
        """Those that are indexed by the nest's own axes."""
        yield from (term.array for term in self.terms if isinstance(term, Read))
        yield from (sink.array for sink in self.sinks if not isinstance(sink, Put))

    def lookups(self) -> list[Lookup]:
        return [x.lookup for x in (*self.terms, *self.sinks) if isinstance(x, Fetch | Put)]

    def rereads(self, bases: frozenset[Var]) -> bool:
        """Whether it scatters, or reads and writes the memory at one of these addresses."""
        read = [term.array for term in self.terms if isinstance(term, Read)]
        read += (lookup.table for lookup in self.lookups())
        bases &= scalars.variables(array.address for array in read)
        return any(
            isinstance(sink, Put) or bases & scalars.variables([sink.array.address])
            for sink in self.sinks
        )


def _integer_behind(term: Term) -> Term | None:
    """The wide signed integer that `term` is a cast of, if any."""
    if isinstance(term, Compute) and term.fn == "cast":
        return term.operands[0] if term.operands[0].dtype in (INT16, INT32, INT64) else None
    return None


@dataclass(eq=False)
class Parts:
    """Runs a nest for each `index` below `count`, in any order."""

    nest: Nest
    index: Var
    count: int
    cycles: int


@dataclass(eq=False)
class Pad:
    """Unless `covered`, copies `extent` of the source to a dense target and zeros up to `valid`."""

    target: Array
    source: Array
    valid: Scalars
    extent: Scalars
    covered: Scalar


@dataclass(eq=False)
class Transpose:
    """A copy in which `rows` is the target's contiguous axis and `columns` the source's."""

    target: Array
    source: Array
    valid: Scalars
    rows: int
    columns: int
    streams: bool = False


@dataclass(eq=False)
class Product:
    """A matmul. The last axis of each array is contiguous."""

    target: Array
    a: Array
    b: Array
    op: Op


@dataclass(eq=False)
class Ordering:
    """A sort along a contiguous axis, giving both values and positions."""

    values: Array
    positions: Array
    source: Array
    op: Op


Step = Nest | Parts | Pad | Transpose | Product | Ordering


def arrays_of(step: Step) -> Iterator[Array]:
    if isinstance(step, Nest):
        return step.arrays()
    if isinstance(step, Parts):
        return step.nest.arrays()
    return (item for item in vars(step).values() if isinstance(item, Array))
