"""Statements and programs.

Nothing defined inside a loop or branch is visible after it: whatever is carried goes through a
buffer. So there are no phi nodes, and every dependency is an overlap of regions.
"""

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import torch

from pypto.ir import primitives as prim
from pypto.ir.scalars import Expr, Scalar, Var
from pypto.ir.source import Origin, Source, TileSite
from pypto.ir.values import Buffer, Scalars, Value, View


@dataclass(frozen=True, eq=False, slots=True)
class Op:
    primitive: prim.Primitive
    operands: tuple[Value, ...]
    result: Value | None
    origin: Origin

    @property
    def value(self) -> Value:
        """The result, or for a store or scatter the value written."""
        return self.result or self.operands[0]


@dataclass(frozen=True, eq=False, slots=True)
class Alloc:
    """A new buffer, alive to the end of the enclosing body.

    Without `zeroed`, the program never reads an element that it has not written.
    """

    buffer: Buffer
    zeroed: bool
    source: Source


@dataclass(frozen=True, eq=False, slots=True)
class ReadScalar:
    """Binds `var` to an element of an integer view. The indices are in range."""

    var: Var
    view: View
    indices: Scalars
    source: Source


@dataclass(frozen=True, eq=False, slots=True)
class WriteScalar:
    """Stores the low bits of `value` in an element of an integer view. The indices are in range."""

    view: View
    indices: Scalars
    value: Scalar
    source: Source


@dataclass(frozen=True, eq=False, slots=True)
class Check:
    """Fails the launch with `PyptoRtError(message.format(*values))` if `condition` is 0."""

    condition: Scalar
    message: str
    values: Scalars
    source: Source


@dataclass(frozen=True, eq=False, slots=True)
class Probe:
    """Calls `action(tensors, numbers)` in Python, with CPU copies of `views`. For debugging."""

    action: Callable[[list[torch.Tensor], list[int]], None]
    views: tuple[View, ...]
    numbers: Scalars
    source: Source


@dataclass(frozen=True, eq=False, slots=True)
class Loop:
    """Runs `body` for `index` in `range(start, stop, step)`. `step` is not 0.

    `parallel` is the user's unchecked promise; `barrier` is `submit_before_loop`.
    """

    index: Var
    start: Scalar
    stop: Scalar
    step: Scalar
    body: Body
    source: Source
    name: str = ""
    barrier: bool = False
    parallel: bool = False


@dataclass(frozen=True, eq=False, slots=True)
class If:
    condition: Scalar
    then: Body
    otherwise: Body
    source: Source


class GridAxis(NamedTuple):
    """`extent` elements cut into tiles of `size`; `index` counts the tiles."""

    index: Var  # type: ignore[assignment]
    extent: int
    size: int

    @property
    def tiles(self) -> int:
        return -(-self.extent // self.size)


@dataclass(frozen=True, eq=False)
class Block:
    """Fused ops that one core runs on one tile. Only plans hold blocks.

    `ops` are written for a single tile: their shapes are the tile's, and their regions and valid
    boxes are expressions in the grid's indices. They use no value from outside the block. A tile
    reads memory as it was before any of its writes. Tiles are independent, unless `ordered`: then
    they may write the same element, and run in row-major order.
    """

    id: int
    unit: Literal["vector", "cube"]
    grid: tuple[GridAxis, ...]
    ops: tuple[Op, ...]
    untiled: tuple[Op, ...]
    """The same ops, in the same order, on whole tensors."""
    axes: Mapping[Value, tuple[int | None, ...]]
    """For each value of `ops`, the grid axis that cuts each of its axes."""
    ordered: bool = False

    @property
    def tiles(self) -> int:
        return math.prod(axis.tiles for axis in self.grid)

    @functools.cached_property
    def main_op(self) -> Op:
        """The op that best describes the block: its matmul, else its last computation."""
        ranks = {prim.Matmul: 4, prim.Sort: 3, prim.Scan: 3, prim.Reduce: 3, prim.Elementwise: 2}
        return max(reversed(self.ops), key=lambda op: ranks.get(type(op.primitive), 0))

    @property
    def name(self) -> str:
        return self.main_op.origin.name

    @property
    def source(self) -> Source:
        return self.main_op.origin.source


Statement = Op | Alloc | ReadScalar | WriteScalar | Check | Probe | Loop | If | Block
Body = tuple[Statement, ...]


class Parameter(NamedTuple):
    """A tensor parameter. Parameters that share memory are views of one buffer."""

    name: str
    view: View


@dataclass(frozen=True, eq=False)
class Program:
    """A traced kernel. A launch supplies `Arguments` for its `buffers` and `sizes`."""

    name: str
    parameters: tuple[Parameter, ...]
    buffers: tuple[Buffer, ...]
    sizes: tuple[Var, ...]
    body: Body
    source: Source
    options: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """By family (`runtime`, `debug`, ...), as they stood at the end of the kernel's body."""
    files: Mapping[str, str] = field(default_factory=dict)
    """The text of each source file, as it was when traced."""

    @functools.cached_property
    def tile_sites(self) -> tuple[TileSite, ...]:
        """The tile settings that govern some op, in order of first use."""
        sites = (
            op.origin.settings.cube
            if isinstance(op.primitive, prim.Matmul)
            else op.origin.settings.vector
            for op in all_ops(self.body)
        )
        return tuple(dict.fromkeys(site for site in sites if site))

    @functools.cached_property
    def written(self) -> frozenset[Buffer]:
        return frozenset(view.buffer for s in walk(self.body) for view in writes(s))

    def __str__(self) -> str:
        from pypto.ir.printer import program_lines  # The printer imports this module.

        return "\n".join(line.text for line in program_lines(self))


class Arguments(NamedTuple):
    """One launch's inputs: a contiguous tensor per `Program.buffers`, an int per `Program.sizes`.

    Only each tensor's bytes matter, not its shape or dtype.
    """

    memory: tuple[torch.Tensor, ...]
    sizes: tuple[int, ...] = ()


def source_of(statement: Statement) -> Source:
    return statement.origin.source if isinstance(statement, Op) else statement.source


def bodies(statement: Statement) -> tuple[Body, ...]:
    if isinstance(statement, Loop):
        return (statement.body,)
    if isinstance(statement, If):
        return statement.then, statement.otherwise
    return (statement.ops,) if isinstance(statement, Block) else ()


def map_bodies(statement: Statement, change: Callable[[Body], Iterable[Statement]]) -> Statement:
    """A loop or branch with its bodies changed; any other statement as it is."""
    if isinstance(statement, Loop):
        return replace(statement, body=tuple(change(statement.body)))
    if isinstance(statement, If):
        then, otherwise = (tuple(change(body)) for body in bodies(statement))
        return replace(statement, then=then, otherwise=otherwise)
    return statement


def walk(body: Iterable[Statement]) -> Iterator[Statement]:
    """Every statement in program order, including the ops inside blocks."""
    for statement in body:
        yield statement
        if not isinstance(statement, Op):
            for inner in bodies(statement):
                yield from walk(inner)


def all_ops(body: Iterable[Statement]) -> Iterator[Op]:
    return (statement for statement in walk(body) if isinstance(statement, Op))


def defined_by(statement: Statement) -> list[Value | Buffer | Var]:
    """The values, buffers and variables that the statement itself defines."""
    match statement:
        case Op(result=Value() as made) | Alloc(made) | ReadScalar(made) | Loop(made):
            return [made]
        case Block(grid=grid):
            return [axis.index for axis in grid]
    return []


def reads(statement: Statement) -> tuple[View, ...]:
    """The memory that the statement itself reads, leaving out any bodies."""
    if isinstance(statement, Op):
        access = statement.primitive
        if isinstance(access, prim.Load) or (isinstance(access, prim.Store) and access.accumulate):
            return (access.region.view,)
        if isinstance(access, prim.Scatter) and access.combine != "set":
            return (access.view,)
        return (access.view,) if isinstance(access, prim.Gather) else ()
    if isinstance(statement, Probe):
        return statement.views
    return (statement.view,) if isinstance(statement, ReadScalar) else ()


def writes(statement: Statement) -> tuple[View, ...]:
    """The memory that the statement itself writes, leaving out any bodies."""
    if isinstance(statement, Op):
        access = statement.primitive
        if isinstance(access, prim.Store):
            return (access.region.view,)
        return (access.view,) if isinstance(access, prim.Scatter) else ()
    return (statement.view,) if isinstance(statement, WriteScalar) else ()


def scalars_of(statement: Statement) -> Scalars:
    """The scalars that the statement itself evaluates, leaving out any bodies."""
    match statement:
        case Op(primitive):
            return _primitive_scalars(primitive) + statement.value.valid
        case Alloc(buffer):
            return buffer.shape
        case ReadScalar(_, view, indices):
            return view.scalars() + indices
        case WriteScalar(view, indices, value):
            return (*view.scalars(), *indices, value)
        case Check(condition, _, values):
            return (condition, *values)
        case Probe(_, views, numbers):
            return sum((view.scalars() for view in views), numbers)
        case Loop(_, start, stop, step):
            return start, stop, step
        case If(condition):
            return (condition,)
    return ()


def _primitive_scalars(primitive: prim.Primitive) -> Scalars:
    match primitive:
        case prim.Load(region) | prim.Store(region):
            return region.scalars()
        case prim.Gather(view, coordinates) | prim.Scatter(view, coordinates):
            return view.scalars() + tuple(along.offset for along in coordinates if along)
        case prim.Fill(Expr() as scalar) | prim.Iota(_, Expr() as scalar):
            return (scalar,)
        case prim.Window(offsets):
            return offsets
    return ()
