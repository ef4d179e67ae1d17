"""Size-generic native routines that blocks call: a small builder, and their life in the process."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from pypto.backends.cpu import machine as machines
from pypto.backends.cpu.context import LINE
from pypto.backends.cpu.machine import Machine
from pypto.backends.cpu.maths.vectors import Body, Vector, type_name

Index = Vector | int
"""An `i64` scalar."""

_numbers = itertools.count()
_loaded: list[machines.NativeCode] = []


@dataclass(frozen=True)
class Routine:
    """A function that any later module may call by name, given its declaration."""

    name: str
    declaration: str
    scratch_bytes: int
    address: int
    """0 if the code is for another processor."""
    text: str

    def with_scratch(self, scratch_bytes: int) -> Routine:
        return replace(self, scratch_bytes=scratch_bytes)


@dataclass(frozen=True)
class Pointer:
    """The address of an element. Adding an index moves it by whole elements."""

    body: Function
    element: str
    name: str

    def __str__(self) -> str:
        return f"ptr {self.name}"

    def __add__(self, offset: Index) -> Pointer:
        step = f"getelementptr {self.element}, {self}, {self.body.index(offset)}"
        return Pointer(self.body, self.element, self.body.assign(step))

    def to(self, element: str) -> Pointer:
        return Pointer(self.body, element, self.name)

    def where(self, condition: Vector, otherwise: Pointer) -> Pointer:
        chosen = self.body.assign(f"select {condition}, {self}, {otherwise}")
        return Pointer(self.body, self.element, chosen)

    def load(self, width: int = 0) -> Vector:
        load = f"load {type_name(self.element, width)}, {self}, align 1"
        return self.body.emit(self.element, width, load)

    def store(self, value: Vector) -> None:
        self.body.lines.append(f"  store {value}, {self}, align 1")

    def stream(self, value: Vector) -> None:
        """Stores, past the caches if the value is exactly a cache line."""
        if value.width * value.size != 8 * LINE:
            self.store(value)
            return
        body = self.body
        aligned = (body.emit("i64", 0, f"ptrtoint {self} to i64") & LINE - 1).equals(0)
        with body.when(aligned):
            body.lines.append(f"  store {value}, {self}, align {LINE}, !nontemporal !{{i32 1}}")
        with body.when(~aligned):
            self.store(value)

    def prefetch(self, locality: int = 3) -> None:
        self.body.lines.append(f"  call void @llvm.prefetch({self}, i32 0, i32 {locality}, i32 1)")

    def load_first(self, count: Vector | None, width: int) -> Vector:
        """`count` elements, clamped to 0..`width`, and then zeros. Reads no further."""
        if count is None:
            return self.load(width)
        body, zeros = self.body, self.body.constant(self.element, width, 0)
        if body.machine.masked:
            load = f"call {zeros.type} @llvm.masked.load({self}, {_mask(count, width)}, {zeros})"
            return zeros.derive(self.element, load)
        result = body.variable(zeros)
        with body.when(count >= width):
            result.set(self.load(width))
        with body.when(count < width):
            staging = body.local(self.element, width)
            staging.store(zeros)
            staging.copy_from(self, count.intrinsic("smax", 0))
            result.set(staging.load(width))
        return result.get()

    def store_first(self, count: Vector, value: Vector) -> None:
        body = self.body
        if body.machine.masked:
            mask = _mask(count, value.width)
            body.lines.append(f"  call void @llvm.masked.store({value}, {self}, {mask})")
            return
        with body.when(count >= value.width):
            self.store(value)
        with body.when(count < value.width):
            staging = body.local(self.element, value.width)
            staging.store(value)
            self.copy_from(staging, count.intrinsic("smax", 0))

    @property
    def itemsize(self) -> int:
        return self.body.constant(self.element, 0, 0).size // 8

    def clear(self, count: Vector) -> None:
        size = count * self.itemsize
        self.body.lines.append(f"  call void @llvm.memset({self}, i8 0, {size}, i1 0)")

    def copy_from(self, source: Pointer, count: Vector) -> None:
        size = count * self.itemsize
        self.body.lines.append(f"  call void @llvm.memcpy({self}, {source}, {size}, i1 0)")


def _mask(count: Vector, width: int) -> Vector:
    body, length = count.body, count.intrinsic("smax", 0).intrinsic("smin", width)
    bits = body.emit("i64", 0, f"call i64 @llvm.x86.bmi.bzhi.64(i64 -1, {length})")
    return body.emit("i1", width, f"bitcast {bits.convert('trunc', f'i{width}')} to <{width} x i1>")


@dataclass(frozen=True)
class Variable:
    """A mutable value, which LLVM keeps in a register."""

    slot: Pointer
    width: int

    def get(self) -> Vector:
        return self.slot.load(self.width)

    def set(self, value: Vector) -> None:
        self.slot.store(value)


class Function(Body):
    """A function without a result. Its parameters are declared in order, as the body asks."""

    def __init__(self, label: str, machine: Machine) -> None:
        super().__init__(f"@pypto.{label}.{next(_numbers)}", machine)
        self.parameters: list[str] = []
        self.locals: list[str] = []

    def scalar(self, element: str = "i64") -> Vector:
        self.parameters.append(element)
        return Vector(self, element, 0, f"%p{len(self.parameters)}")

    def pointer(self, element: str) -> Pointer:
        return Pointer(self, element, self.scalar("ptr").name)

    def index(self, value: Index) -> Vector:
        return value if isinstance(value, Vector) else self.constant("i64", 0, value)

    def local(self, element: str, count: int) -> Pointer:
        name = f"%local{len(self.locals)}"
        self.locals.append(f"  {name} = alloca {type_name(element, count)}, align 64")
        return Pointer(self, element, name)

    def variable(self, initial: Vector) -> Variable:
        variable = Variable(self.local(initial.element, initial.width), initial.width)
        variable.set(initial)
        return variable

    @contextlib.contextmanager
    def when(self, condition: Vector) -> Iterator[None]:
        block = f"when{len(self.lines)}"
        self.enter(block, f"{condition}, label %{block}, label %{block}.end")
        yield
        self.enter(f"{block}.end", f"label %{block}.end")

    @contextlib.contextmanager
    def loop(self, stop: Index, step: Index = 1, start: Index = 0) -> Iterator[Vector]:
        """`for i in range(start, stop, step)`."""
        first = self.index(start)
        with self.when(first < stop):
            before, block = self.block, f"loop{len(self.lines)}"
            self.enter(block, f"label %{block}")
            phi = len(self.lines)
            position = self.emit("i64", 0, f"phi i64 [{first.name}, %{before}]")
            yield position
            following = position.binary("add nsw", step)
            self.lines[phi] += f", [{following.name}, %{self.block}]"
            self.enter(f"{block}.end", f"{following < stop}, label %{block}, label %{block}.end")

    def leave_if(self, condition: Vector) -> None:
        with self.when(condition):
            self.lines += ["  ret void", f"unreached{len(self.lines)}:"]

    def call(self, callee: Function | Routine, *arguments: Pointer | Index) -> None:
        if isinstance(callee, Routine):
            self.helpers.append(callee.declaration)
        else:
            self.helpers += [*callee.helpers, callee.text("internal")]
        typed = [x if isinstance(x, Pointer) else self.index(x) for x in arguments]
        self.lines.append(f"  call void {callee.name}({', '.join(map(str, typed))})")

    def text(self, linkage: str) -> str:
        parameters = ", ".join(f"{t} %p{i}" for i, t in enumerate(self.parameters, 1))
        head = f"define {linkage} void {self.name}({parameters}) nounwind {{"
        return "\n".join([head, self.lines[0], *self.locals, *self.lines[1:], "  ret void", "}"])

    def publish(self, scratch_bytes: int = 0) -> Routine:
        """Compiles the function for the rest of the process's life."""
        text = "\n".join([*dict.fromkeys(self.helpers), self.text("external")])
        address = 0
        if machines.runnable(self.machine):
            code = machines.compile_text(text, self.machine)
            _loaded.append(code)
            address = code.address(self.name)
            machines.add_symbol(self.name.removeprefix("@"), address)
        declaration = f"declare void {self.name}({', '.join(self.parameters)})"
        return Routine(self.name, declaration, scratch_bytes, address, text)


def smaller(a: Vector, b: Index) -> Vector:
    return a.intrinsic("smin", b)


def divide_up(a: Vector, b: Index) -> Vector:
    return (a + b - 1).binary("udiv", b)


def transpose(rows: Sequence[Vector]) -> list[Vector]:
    """A square of vectors, turned by the shuffles that every instruction set has.

    Those interleave within 16 bytes, or move whole groups of 16 bytes.
    """
    size = len(rows)
    group = min(size, 128 // rows[0].size)
    turned: list[Vector] = []
    for start in range(0, size, group):
        turned += _perfect_shuffles(rows[start : start + group], 1, group)
    for first in range(group):
        turned[first::group] = _perfect_shuffles(turned[first::group], group, size)
    return turned


def _perfect_shuffles(rows: Sequence[Vector], unit: int, span: int) -> list[Vector]:
    """Transposes the square of `unit`-lane pieces in each `span` lanes of the rows."""
    width, half = rows[0].width, len(rows) // 2
    low = [
        start + piece + source + lane
        for start in range(0, width, span)
        for piece in range(0, span // 2, unit)
        for source in (0, width)
        for lane in range(unit)
    ]
    masks = low, [position + span // 2 for position in low]
    for _ in range(half.bit_length()):
        rows = [rows[i].shuffle(mask, rows[i + half]) for i in range(half) for mask in masks]
    return list(rows)
