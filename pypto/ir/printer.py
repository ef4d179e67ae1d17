"""Programs as text, with each line tied to the source it came from."""

import json
import re
from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

from pypto.ir import primitives as prim
from pypto.ir import scalars
from pypto.ir.program import (
    Alloc,
    Block,
    Body,
    Check,
    If,
    Loop,
    Op,
    Probe,
    Program,
    ReadScalar,
    Statement,
    WriteScalar,
    source_of,
)
from pypto.ir.scalars import Apply, Scalar, Sum, Var
from pypto.ir.source import Source
from pypto.ir.values import Buffer, Region, Value, View

# A longer scalar expression gets a name and a line of its own.
_INLINE_WIDTH = 20


class Line(NamedTuple):
    text: str
    source: Source
    op: int | None = None
    """The `Origin.id` of the op on this line."""
    block: int | None = None


def program_lines(program: Program) -> list[Line]:
    printer = _Printer(program.source)
    parameters = (
        f"{name}: {view.dtype.label}[{printer.scalars(view.shape)}]"
        + ("" if printer.view(view) == name else f" = {printer.view(view)}")
        for name, view in program.parameters
    )
    printer.add(f"kernel {program.name}({', '.join(parameters)}):")
    printer.body(program.body)
    return printer.lines


class _Printer:
    def __init__(self, source: Source) -> None:
        self.lines: list[Line] = []
        self.source = source
        self.depth = 0
        self.block: int | None = None
        self.names: dict[Value | Buffer | Var, str] = {}
        self.taken: Counter[str] = Counter()
        self.short: dict[Scalar, Scalar] = {}

    def add(self, text: str, op: int | None = None) -> None:
        self.lines.append(Line("  " * self.depth + text, self.source, op, self.block))

    def name(self, thing: Value | Buffer | Var) -> str:
        if thing not in self.names:
            stem = re.sub(r"[^\w.$]", "_", thing.name)
            if isinstance(thing, Value):
                stem = f"%{stem}"
            stem = stem or "buffer"
            count = self.taken[stem]
            self.taken[stem] += 1
            numbered = stem in ("%", "$", "buffer")
            self.names[thing] = f"{stem}{count}" if numbered else stem + f".{count}" * bool(count)
        return self.names[thing]

    def shorten(self, a: Scalar, may_name: bool = True) -> Any:
        """A stand-in for `a`, only good for rendering, in which long parts are variables."""
        if isinstance(a, Sum):
            return Sum(tuple((self.shorten(x), k) for x, k in a.terms), a.constant)
        if not isinstance(a, Apply) or a in self.short:
            return self.short.get(a, a)
        # The inner half of a clamp reads better in place.
        args = tuple(self.shorten(x, a.fn != "min" or not may_name) for x in a.args)
        short = Apply(a.fn, args, a.low, a.high)
        if may_name and len(text := scalars.render(short, self.name)) > _INLINE_WIDTH:
            self.short[a] = var = Var("$")
            self.add(f"{self.name(var)} = {text}")
            return var
        return short

    def scalar(self, a: Scalar) -> str:
        return scalars.render(self.shorten(a), self.name)

    def scalars(self, items: Iterable[Scalar]) -> str:
        return ", ".join(map(self.scalar, items))

    def view(self, view: View) -> str:
        name = self.name(view.buffer)
        if view == view.buffer.view:
            return name
        strides = "" if view.is_dense else f" strides [{self.scalars(view.strides)}]"
        start = f" at byte {view.start}" if view.start else ""
        return f"({name} as {view.dtype.label}[{self.scalars(view.shape)}]{strides}{start})"

    def region(self, region: Region) -> str:
        axes = (
            ":"
            if (offset, extent) == (0, size)
            else f"{self.scalar(offset)} +: {self.scalar(extent)}"
            for offset, extent, size in zip(
                region.offsets, region.extent, region.view.shape, strict=True
            )
        )
        return f"{self.view(region.view)}[{', '.join(axes)}]"

    def body(self, body: Body) -> None:
        outer = dict(self.short)
        self.depth += 1
        for statement in body:
            self.statement(statement)
        if not body:
            self.add("pass")
        self.depth -= 1
        self.short = outer

    def statement(self, statement: Statement) -> None:
        self.source = source_of(statement)
        match statement:
            case Op():
                self.op(statement)
            case Alloc(buffer, zeroed):
                kind = f"{buffer.dtype.label}[{self.scalars(buffer.shape)}]"
                self.add(f"{self.name(buffer)} = {'zeros' if zeroed else 'empty'} {kind}")
            case ReadScalar(var, view, indices):
                self.add(f"{self.name(var)} = {self.view(view)}[{self.scalars(indices)}]")
            case WriteScalar(view, indices, value):
                self.add(f"{self.view(view)}[{self.scalars(indices)}] = {self.scalar(value)}")
            case Check(_, message, values):
                # The message says more than the condition would.
                text = message.format(*map(self.scalar, values))
                self.add(f"check {json.dumps(text, ensure_ascii=False)}")
            case Probe(_, views, numbers):
                self.add(f"probe {', '.join([*map(self.view, views), *map(self.scalar, numbers)])}")
            case Loop(index, start, stop, step, body):
                bounds = (start, stop, step) if step != 1 else (start, stop) if start else (stop,)
                self.add(f"for {self.name(index)} in range({self.scalars(bounds)}):")
                self.body(body)
            case If(condition, then, otherwise, source):
                self.add(f"if {self.scalar(condition)}:")
                self.body(then)
                if otherwise:
                    self.source = source
                    self.add("else:")
                    self.body(otherwise)
            case Block(number, unit, grid, ops):
                self.block = number
                cuts = (f"{self.name(a.index)} < {a.tiles}" for a in grid if a.tiles > 1)
                tiles = f" for {', '.join(cuts)}" if statement.tiles > 1 else ""
                self.add(f"{unit} block {number}{tiles}{' in order' * statement.ordered}:")
                self.body(ops)
                self.block = None

    def op(self, op: Op) -> None:
        text = self.call(op)
        if result := op.result:
            partly = result.valid != result.shape
            valid = f" valid [{self.scalars(result.valid)}]" if partly else ""
            kind = f"{result.dtype.label}[{self.scalars(result.shape)}]{valid}"
            text = f"{self.name(result)} = {text} : {kind}"
        self.add(text, op.origin.id)

    def call(self, op: Op) -> str:
        names = list(map(self.name, op.operands))
        operands = ", ".join(names)
        match op.primitive:
            case prim.Load(region):
                return f"load {self.region(region)}"
            case prim.Store(region, accumulate):
                return f"store {self.region(region)} {'+=' if accumulate else '='} {operands}"
            case prim.Gather() as gather:
                return f"gather {self.indexed(gather, names)}"
            case prim.Scatter(combine=combine) as scatter:
                sign = {"set": "=", "add": "+=", "mul": "*="}[combine]
                return f"scatter {self.indexed(scatter, names[1:])} {sign} {names[0]}"
            case prim.Fill(value):
                return f"fill {f'{value:.9g}' if isinstance(value, float) else self.scalar(value)}"
            case prim.Iota(axis, start):
                return f"iota axis {axis} from {self.scalar(start)}"
            case prim.Elementwise(fn):
                return f"{fn} {operands}"
            case prim.Reduce(kind, axis):
                return f"reduce_{kind} {operands} axis {axis}"
            case prim.Scan(kind, axis):
                return f"scan_{kind} {operands} axis {axis}"
            case prim.Sort(axis, descending, output):
                return f"sort_{output} {operands} axis {axis}{' descending' * descending}"
            case prim.Matmul(a_transposed, b_transposed):
                return f"matmul {names[0]}{'.T' * a_transposed}, {names[1]}{'.T' * b_transposed}"
            case prim.Layout(axes):
                return (
                    f"layout {operands} [{', '.join('new' if a is None else str(a) for a in axes)}]"
                )
            case prim.Reshape():
                return f"reshape {operands}"
            case prim.Window(offsets):
                return f"window {operands} at [{self.scalars(offsets)}]"
            case prim.Concat(axis):
                return f"concat {operands} axis {axis}"

    def indexed(self, access: prim.Gather | prim.Scatter, indices: list[str]) -> str:
        given = iter(indices)
        parts = (
            f"i{along.axis}" + (f" + {self.scalar(along.offset)}" if along.offset else "")
            if along
            else next(given)
            for along in access.coordinates
        )
        return f"{self.view(access.view)}[{', '.join(parts)}]"
