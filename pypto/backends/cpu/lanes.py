"""Explicit vectors: constants, shuffles, and loads and stores at any stride."""

import functools
from collections.abc import Iterable
from typing import NamedTuple

import torch

from pypto.backends.cpu import maths
from pypto.backends.cpu.context import LINE
from pypto.backends.cpu.machine import Machine
from pypto.backends.cpu.text import Function, Module, hidden
from pypto.ir import reference, scalars
from pypto.ir.dtypes import BOOL, INT32, INT64, UINT8, DataType, exact_key
from pypto.ir.scalars import Scalar

LARGEST_SHUFFLED_STRIDE = 8
"""Up to this stride, moving whole vectors and shuffling them beats a gather."""

Typed = tuple[tuple[str, str], ...]
"""Operands, each an LLVM type and a register."""


class Vector(NamedTuple):
    register: str
    dtype: DataType
    width: int

    @property
    def type(self) -> str:
        return maths.vector_type(self.dtype, self.width)

    def __str__(self) -> str:
        return f"{self.type} {self.register}"


def next_power_of_two(number: int) -> int:
    return 1 << max(number - 1, 0).bit_length()


@functools.lru_cache(maxsize=1024, typed=True)
def _bits(number: float, dtype: DataType, _key: object) -> int:
    exact = torch.tensor(number, dtype=torch.float64 if isinstance(number, float) else torch.int64)
    return int(reference.cast(exact, dtype).view(getattr(torch, f"int{8 * dtype.bytes}")))


class Vectors:
    """Emits vector instructions into a function."""

    def __init__(self, f: Function, module: Module, machine: Machine) -> None:
        self.f, self.module, self.machine = f, module, machine

    def make(self, instruction: str, dtype: DataType, width: int) -> Vector:
        return Vector(self.f.value(instruction), dtype, width)

    def apply(self, fn: str, dtype: DataType, *operands: Vector) -> Vector:
        width, types = operands[0].width, tuple(x.dtype for x in operands)
        definition = maths.definition(fn, types, dtype, width, self.machine)
        self.module.add(*definition.text)
        return self.make(definition.call(*(x.register for x in operands)), dtype, width)

    def cast(self, x: Vector, dtype: DataType) -> Vector:
        return x if x.dtype is dtype else self.apply("cast", dtype, x)

    def binary(self, instruction: str, a: Vector, b: Vector) -> Vector:
        return self.make(f"{instruction} {a}, {b.register}", a.dtype, a.width)

    def compare(self, instruction: str, a: Vector, b: Vector) -> Vector:
        return self.make(f"{instruction} {a}, {b.register}", BOOL, a.width)

    def select(self, condition: Vector | None, a: Vector, b: Vector) -> Vector:
        return self.make(f"select {condition}, {a}, {b}", a.dtype, a.width) if condition else a

    def both(self, a: Vector | None, b: Vector | None) -> Vector | None:
        return self.binary("and", a, b) if a and b else a or b

    def constant(self, number: float, dtype: DataType, width: int) -> Vector:
        bits = _bits(number, dtype, exact_key(number))
        integer = "i1" if dtype is BOOL else f"i{8 * dtype.bytes}"
        splat = Vector(f"splat ({integer} {bits})", dtype, width)
        if maths.element_type(dtype) == integer:
            return splat
        return self.make(
            f"bitcast <{width} x {integer}> {splat.register} to {splat.type}", dtype, width
        )

    def integer(self, number: Scalar, dtype: DataType, width: int) -> Vector:
        """The low bits of a scalar in every lane."""
        one = f"insertelement <1 x i64> poison, i64 {self.f.number(number)}, i32 0"
        return self.splat(self.cast(self.make(one, INT64, 1), dtype), width)

    def sequence(self, start: Scalar, dtype: DataType, width: int) -> Vector:
        steps = _literal(maths.element_type(dtype), range(width))
        return self.binary("add", self.integer(start, dtype, width), Vector(steps, dtype, width))

    def first(self, x: Vector) -> Scalar:
        return self.f.define(f"extractelement {self.cast(self.shuffle(x, [0]), INT64)}, i32 0")

    def shuffle(self, x: Vector, order: Iterable[int], other: Vector | None = None) -> Vector:
        order = list(order)
        mask = f"<{len(order)} x i32> {_literal('i32', order)}"
        return self.make(f"shufflevector {x}, {other or x}, {mask}", x.dtype, len(order))

    def splat(self, x: Vector, width: int) -> Vector:
        if x.width == width:
            return x
        if x.dtype is BOOL:  # LLVM would fill a mask register one lane at a time.
            bits = self.f.value(f"sext i1 {self.f.value(f'extractelement {x}, i32 0')} to i{width}")
            return self.make(f"bitcast i{width} {bits} to <{width} x i1>", BOOL, width)
        return self.make(f"shufflevector {x}, {x}, <{width} x i32> zeroinitializer", x.dtype, width)

    def halves(self, x: Vector) -> tuple[Vector, Vector]:
        half = x.width // 2
        return self.shuffle(x, range(half)), self.shuffle(x, range(half, x.width))

    def first_lanes(self, count: Scalar, width: int) -> Vector:
        """A mask. `count` must fit in 32 bits."""
        steps = Vector(_literal("i32", range(width)), INT32, width)
        return self.compare("icmp slt", steps, self.integer(count, INT32, width))

    def invert(self, mask: Vector) -> Vector:
        return self.binary("xor", mask, self.constant(1, BOOL, mask.width))

    def any(self, mask: Vector) -> str:
        return self.f.value(f"call i1 @llvm.vector.reduce.or.v{mask.width}i1({mask})")

    # Memory

    def load(
        self, address: Scalar, stride: Scalar, dtype: DataType, width: int, mask: Vector | None
    ) -> Vector:
        """At a stride of 0, some lane must be live. Dead lanes are not read."""
        if dtype is BOOL:
            return self.cast(self.load(address, stride, UINT8, width, mask), BOOL)
        if stride == 0 and width > 1:
            return self.splat(self.load(address, 1, dtype, 1, None), width)
        kind = maths.vector_type(dtype, width)
        if stride == 1 or width == 1:
            pointer = self.f.pointer(address)
            if not mask:
                return self.make(f"load {kind}, ptr {pointer}, align 1", dtype, width)
            arguments = ("ptr", pointer), (mask.type, mask.register), (kind, "zeroinitializer")
            return Vector(self._masked("load", kind, dtype, arguments), dtype, width)
        if isinstance(stride, int) and 1 < stride <= LARGEST_SHUFFLED_STRIDE:
            if not (mask or self.machine.masked):
                return self._pick(address, stride, dtype, width)
            wide = next_power_of_two(width * stride)
            live = self._stretched(mask, width, stride, gaps=False)
            whole = self.load(address, 1, dtype, wide, live)
            return self.shuffle(whole, range(0, width * stride, stride))
        return self.gather(address, self._strided(stride, width), dtype, mask)

    def store(self, address: Scalar, stride: Scalar, x: Vector, mask: Vector | None) -> None:
        x = self.cast(x, UINT8) if x.dtype is BOOL else x
        if stride == 1 or x.width == 1:
            pointer = self.f.pointer(address)
            if mask:
                mask = self.binary("and", mask, self._hidden_truth(x.width))
                arguments = (x.type, x.register), ("ptr", pointer), (mask.type, mask.register)
                self._masked("store", "void", x.dtype, arguments)
            else:
                self.f.emit(f"store {x}, ptr {pointer}, align 1")
        elif (
            isinstance(stride, int)
            and 1 < stride <= LARGEST_SHUFFLED_STRIDE
            and self.machine.masked
        ):
            wide = next_power_of_two(x.width * stride)
            whole = self.shuffle(x, (min(i // stride, x.width - 1) for i in range(wide)))
            self.store(address, 1, whole, self._stretched(mask, x.width, stride, gaps=True))
        elif not (mask or self.machine.masked):
            for lane in range(x.width):
                self.store(
                    address + lane * stride * x.dtype.bytes, 1, self.shuffle(x, [lane]), None
                )
        else:
            self.scatter(address, self._strided(stride, x.width), x, mask)

    def store_interleaved(self, address: Scalar, parts: list[Vector], mask: Vector | None) -> None:
        """Stores the first lane of each part, then the second, and so on."""
        count, width = len(parts), parts[0].width
        while len(parts) > 1:
            pairs = zip(parts[::2], parts[1::2], strict=True)
            parts = [self.shuffle(a, range(2 * a.width), b) for a, b in pairs]
        places = range(count * width)
        mixed = self.shuffle(parts[0], (i % count * width + i // count for i in places))
        self.store(address, 1, mixed, mask and self.shuffle(mask, (i // count for i in places)))

    def stream(self, address: Scalar, x: Vector, wanted: Scalar) -> None:
        """Stores whole cache lines: past the caches, if that is wanted and they are aligned."""
        x = self.cast(x, UINT8) if x.dtype is BOOL else x
        misaligned = self.f.define(f"and i64 {self.f.number(address)}, {LINE - 1}")
        plain = misaligned + (1 - wanted)
        with self.f.when(plain):
            self.store(address, 1, x, None)
        with self.f.when(scalars.equal(plain, 0)):
            self.f.emit(f"store {x}, ptr {self.f.pointer(address)}, align {LINE}, !nontemporal !0")
        self.module.add("!0 = !{i32 1}")

    def prefetch(self, address: Scalar, size: int) -> None:
        start = self.f.pointer(address)
        for offset in range(0, size, LINE):
            line = self.f.value(f"getelementptr i8, ptr {start}, i64 {offset}")
            self.f.emit(f"call void @llvm.prefetch.p0(ptr {line}, i32 0, i32 3, i32 1)")

    def gather(
        self, address: Scalar, offsets: Vector, dtype: DataType, mask: Vector | None
    ) -> Vector:
        """Dead lanes are 0."""
        if dtype is BOOL:
            return self.cast(self.gather(address, offsets, UINT8, mask), BOOL)
        kind = maths.vector_type(dtype, offsets.width)
        arguments = (*self._places(address, offsets, dtype, mask), (kind, "zeroinitializer"))
        return Vector(self._masked("gather", kind, dtype, arguments), dtype, offsets.width)

    def scatter(self, address: Scalar, offsets: Vector, x: Vector, mask: Vector | None) -> None:
        """Where lanes collide, the last wins."""
        x = self.cast(x, UINT8) if x.dtype is BOOL else x
        arguments = ((x.type, x.register), *self._places(address, offsets, x.dtype, mask))
        self._masked("scatter", "void", x.dtype, arguments)

    def _hidden_truth(self, width: int) -> Vector:
        """All lanes, unknown to LLVM 22.

        Where it sees that a narrowing store's mask has one lane, it stores the wide element.
        """
        bits = f"i{width}"
        ones = self.f.value(hidden("-1"), 0)
        if width != 64:
            ones = self.f.value(f"{'trunc' if width < 64 else 'sext'} i64 {ones} to {bits}", 0)
        return Vector(self.f.value(f"bitcast {bits} {ones} to <{width} x i1>", 0), BOOL, width)

    def _pick(self, address: Scalar, stride: int, dtype: DataType, width: int) -> Vector:
        """Strided lanes out of whole vectors, of which the last ends at the last lane."""
        last = (width - 1) * (stride - 1)
        x = self.constant(0, dtype, width)
        for start in (*range(0, last, width), last):
            part = self.load(address + start * dtype.bytes, 1, dtype, width, None)
            found = (lane * stride - start for lane in range(width))
            order = (width + at if 0 <= at < width else lane for lane, at in enumerate(found))
            x = self.shuffle(x, order, part)
        return x

    def _strided(self, stride: Scalar, width: int) -> Vector:
        steps = self.sequence(0, INT64, width)
        return self.binary("mul", steps, self.integer(stride, INT64, width))

    def _stretched(self, mask: Vector | None, width: int, stride: int, gaps: bool) -> Vector:
        """The mask of the memory under strided lanes, with or without what lies between them."""
        mask = mask or self.constant(1, BOOL, width)
        order = (
            width if gaps and i % stride else min(-(-i // stride), width)
            for i in range(next_power_of_two(width * stride))
        )
        return self.shuffle(mask, order, self.constant(0, BOOL, width))

    def _places(
        self, address: Scalar, offsets: Vector, dtype: DataType, mask: Vector | None
    ) -> Typed:
        base = self.f.pointer(address)
        pointers = self.f.value(f"getelementptr i{8 * dtype.bytes}, ptr {base}, {offsets}")
        mask = mask or self.constant(1, BOOL, offsets.width)
        return (f"<{offsets.width} x ptr>", pointers), (mask.type, mask.register)

    def _masked(self, kind: str, result: str, dtype: DataType, arguments: Typed) -> str:
        """Calls a masked intrinsic: out of line where it would become a branch per lane."""
        name = f"@llvm.masked.{kind}"
        native = self.machine.masked and kind in ("load", "store")
        native |= dtype.bytes >= 4 and self.machine.has("avx512f" if kind == "scatter" else "avx2")
        if not native and not any(t == "<1 x i1>" for t, _ in arguments):
            name, arguments = self._outline(name, result, arguments)
        call = f"call {result} {name}({', '.join(map(' '.join, arguments))})"
        if result != "void":
            return self.f.value(call)
        self.f.emit(call)
        return ""

    def _outline(self, intrinsic: str, result: str, arguments: Typed) -> tuple[str, Typed]:
        """A function around the intrinsic, and its arguments.

        The mask goes as bytes: LLVM 22 can abort when it passes a mask register to a function.
        """
        passed, lines = [], []
        for n, (kind, register) in enumerate(arguments):
            if kind.endswith("i1>"):
                as_bytes = kind.replace("i1>", "i8>")
                lines.append(f"%a{n} = icmp slt {as_bytes} %p{n}, zeroinitializer")
                passed.append((as_bytes, self.f.value(f"sext {kind} {register} to {as_bytes}")))
            else:
                lines.append(f"%a{n} = bitcast {kind} %p{n} to {kind}")
                passed.append((kind, register))
        inner = ", ".join(f"{kind} %a{n}" for n, (kind, _) in enumerate(arguments))
        call = f"call {result} {intrinsic}({inner})"
        lines += (call, "ret void") if result == "void" else (f"%r = {call}", f"ret {result} %r")
        name = f'@"{intrinsic[6:]} {" ".join(kind for kind, _ in arguments)}"'
        parameters = ", ".join(f"{kind} %p{n}" for n, (kind, _) in enumerate(passed))
        body = "\n  ".join(lines)
        self.module.add(
            f"define internal {result} {name}({parameters}) noinline nounwind {{\n  {body}\n}}"
        )
        return name, tuple(passed)


def _literal(element: str, numbers: Iterable[int]) -> str:
    return f"<{', '.join(f'{element} {number}' for number in numbers)}>"
