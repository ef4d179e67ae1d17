"""Vector arithmetic written as Python expressions and recorded as the text of an LLVM function."""

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pypto.backends.cpu.machine import Machine

_FLOAT_BITS = {"half": 16, "bfloat": 16, "float": 32, "double": 64}


def float32(number: float) -> float:
    return struct.unpack("f", struct.pack("f", number))[0]


def type_name(element: str, width: int) -> str:
    return f"<{width} x {element}>" if width else element


def shuffle_mask(positions: Sequence[int]) -> str:
    return f"<{len(positions)} x i32> <{', '.join(f'i32 {i}' for i in positions)}>"


class Body:
    """The instructions of one function."""

    def __init__(self, name: str, machine: Machine) -> None:
        self.name = name
        self.machine = machine
        self.lines = ["entry:"]
        self.block = "entry"
        self.helpers: list[str] = []
        """Top-level definitions and declarations that the instructions refer to."""

    def assign(self, instruction: str) -> str:
        name = f"%v{len(self.lines)}"
        self.lines.append(f"  {name} = {instruction}")
        return name

    def emit(self, element: str, width: int, instruction: str) -> Vector:
        return Vector(self, element, width, self.assign(instruction))

    def enter(self, block: str, branch: str) -> None:
        """Ends the current block with `branch` and starts the next."""
        self.lines += [f"  br {branch}", f"{block}:"]
        self.block = block

    def constant(self, element: str, width: int, number: float) -> Vector:
        if element in _FLOAT_BITS:
            exact = float32(number) if element == "float" else number
            literal = f"0x{struct.pack('>d', exact).hex()}"
        else:
            literal = str(int(number))
        return Vector(self, element, width, f"splat ({element} {literal})" if width else literal)

    def define(self, parameters: Sequence[Vector], result: Vector, attributes: str) -> str:
        signature = f"{result.type} {self.name}({', '.join(map(str, parameters))})"
        head = f"define internal {signature} nounwind {attributes} {{"
        return "\n".join([head, *self.lines, f"  ret {result}", "}"])


@dataclass(frozen=True, eq=False)
class Vector:
    """A value. Operators on integers are signed, and comparisons of floats are false for NaN."""

    body: Body
    element: str
    width: int
    """0 for a plain scalar."""
    name: str

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    @property
    def type(self) -> str:
        return type_name(self.element, self.width)

    @property
    def is_float(self) -> bool:
        return self.element in _FLOAT_BITS

    @property
    def size(self) -> int:
        """Bits in an element."""
        return _FLOAT_BITS.get(self.element) or int(self.element[1:])

    def like(self, other: Operand) -> Vector:
        if isinstance(other, Vector):
            return other
        return self.body.constant(self.element, self.width, other)

    def derive(self, element: str, instruction: str) -> Vector:
        """The result of an instruction that keeps this value's width."""
        return self.body.emit(element, self.width, instruction)

    def binary(self, opcode: str, other: Operand) -> Vector:
        return self.derive(self.element, f"{opcode} {self}, {self.like(other).name}")

    def compare(self, predicate: str, other: Operand) -> Vector:
        opcode = "fcmp" if self.is_float else "icmp"
        return self.derive("i1", f"{opcode} {predicate} {self}, {self.like(other).name}")

    def convert(self, opcode: str, element: str) -> Vector:
        if element == self.element:
            return self
        return self.derive(element, f"{opcode} {self} to {type_name(element, self.width)}")

    def intrinsic(self, name: str, *others: Operand) -> Vector:
        arguments = ", ".join(str(self.like(x)) for x in (self, *others))
        return self.derive(self.element, f"call {self.type} @llvm.{name}({arguments})")

    def bits(self) -> Vector:
        return self.convert("bitcast", f"i{self.size}")

    def as_float(self) -> Vector:
        return self.convert("bitcast", {16: "half", 32: "float", 64: "double"}[self.size])

    def equals(self, other: Operand) -> Vector:
        return self.compare("oeq" if self.is_float else "eq", other)

    def is_nan(self) -> Vector:
        return self.compare("uno", 0.0)

    def at_most(self, limit: Operand) -> Vector:
        """The smaller of the two, keeping a NaN of this one: a single instruction on x86."""
        return select(self > limit, limit, self)

    def at_least(self, limit: Operand) -> Vector:
        return select(self < limit, limit, self)

    def reduce(self, kind: str) -> Vector:
        """Combines the lanes of an integer vector."""
        call = f"call {self.element} @llvm.vector.reduce.{kind}({self})"
        return self.body.emit(self.element, 0, call)

    def shuffle(self, positions: Sequence[int], other: Vector | None = None) -> Vector:
        """Picks lanes from this vector followed by `other`."""
        second = other or f"{self.type} poison"
        instruction = f"shufflevector {self}, {second}, {shuffle_mask(positions)}"
        return self.body.emit(self.element, len(positions), instruction)

    def regroup(self, element: str) -> Vector:
        """The same bits as lanes of another size."""
        width = self.width * self.size // (_FLOAT_BITS.get(element) or int(element[1:]))
        return self.body.emit(element, width, f"bitcast {self} to {type_name(element, width)}")

    def splat(self, width: int) -> Vector:
        insert = f"insertelement <1 x {self.element}> poison, {self}, i32 0"
        return self.body.emit(self.element, 1, insert).shuffle([0] * width)

    def __add__(self, other: Operand) -> Vector:
        return self.binary("fadd" if self.is_float else "add", other)

    def __sub__(self, other: Operand) -> Vector:
        return self.binary("fsub" if self.is_float else "sub", other)

    def __rsub__(self, other: float) -> Vector:
        return self.like(other) - self

    def __mul__(self, other: Operand) -> Vector:
        return self.binary("fmul" if self.is_float else "mul", other)

    def __truediv__(self, other: Operand) -> Vector:
        return self.binary("fdiv", other)

    def __rtruediv__(self, other: float) -> Vector:
        return self.like(other) / self

    def __neg__(self) -> Vector:
        return self.derive(self.element, f"fneg {self}") if self.is_float else 0 - self

    def __abs__(self) -> Vector:
        return self.intrinsic("fabs") if self.is_float else select(self < 0, -self, self)

    def __and__(self, other: Operand) -> Vector:
        return self.binary("and", other)

    def __or__(self, other: Operand) -> Vector:
        return self.binary("or", other)

    def __xor__(self, other: Operand) -> Vector:
        return self.binary("xor", other)

    def __invert__(self) -> Vector:
        return self ^ -1

    def __lshift__(self, other: Operand) -> Vector:
        return self.binary("shl", other)

    def __rshift__(self, other: Operand) -> Vector:
        return self.binary("ashr", other)

    def __lt__(self, other: Operand) -> Vector:
        return self.compare("olt" if self.is_float else "slt", other)

    def __le__(self, other: Operand) -> Vector:
        return self.compare("ole" if self.is_float else "sle", other)

    def __gt__(self, other: Operand) -> Vector:
        return self.compare("ogt" if self.is_float else "sgt", other)

    def __ge__(self, other: Operand) -> Vector:
        return self.compare("oge" if self.is_float else "sge", other)


Operand = Vector | float


def select(condition: Vector, yes: Operand, no: Operand) -> Vector:
    typed = yes if isinstance(yes, Vector) else no
    assert isinstance(typed, Vector)
    return typed.derive(typed.element, f"select {condition}, {typed.like(yes)}, {typed.like(no)}")


def fma(a: Vector, b: Operand, c: Operand) -> Vector:
    """`a * b + c`, rounded once where the machine can."""
    return a.intrinsic("fmuladd", b, c)


def polynomial(x: Vector, coefficients: Sequence[Operand]) -> Vector:
    """Horner's rule. The constant term comes first."""
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = fma(total, x, coefficient)
    return total


def concatenate(parts: Sequence[Vector]) -> Vector:
    """Joins equal vectors, a power of two of them."""
    while len(parts) > 1:
        pairs = zip(parts[::2], parts[1::2], strict=True)
        parts = [a.shuffle(range(2 * a.width), b) for a, b in pairs]
    return parts[0]


def per_register(intrinsic: str, element: str, *operands: Vector | str) -> Vector:
    """Calls an AVX-512 intrinsic of 16 lanes on vectors of any width. Text is passed as it is."""
    first = next(x for x in operands if isinstance(x, Vector))
    parts = []
    for start in range(0, first.width, 16):
        lanes = [(start + lane) % first.width for lane in range(16)]
        arguments = ", ".join(x if isinstance(x, str) else str(x.shuffle(lanes)) for x in operands)
        call = f"call <16 x {element}> @llvm.x86.{intrinsic}({arguments})"
        parts.append(first.body.emit(element, 16, call))
    return concatenate(parts).shuffle(range(first.width))


def look_up(table: Sequence[float], index: Vector) -> Vector:
    """One of 16 numbers by the index's low bits, in one AVX-512 instruction."""
    entries = ", ".join(str(index.body.constant("float", 0, number)) for number in table)
    return per_register("avx512.permvar.sf.512", "float", f"<16 x float> <{entries}>", index)


def repeat(
    step: Callable[..., tuple[Vector, Sequence[Vector]]], *initial: Vector
) -> Sequence[Vector]:
    """A do-while loop. `step` maps the state to an `i1` that says to go on, and the next state."""
    body = initial[0].body
    before, loop = body.block, f"loop{len(body.lines)}"
    body.enter(loop, f"label %{loop}")
    first = len(body.lines)
    state = [x.derive(x.element, f"phi {x.type} [{x.name}, %{before}]") for x in initial]
    again, final = step(*state)
    for offset, x in enumerate(final):
        body.lines[first + offset] += f", [{x.name}, %{body.block}]"
    body.enter(f"{loop}.end", f"{again}, label %{loop}, label %{loop}.end")
    return final


def libm(name: str, *operands: Vector) -> Vector:
    """Calls the C library for each lane, in a loop that is compiled once however often used."""
    body, element, vector = operands[0].body, operands[0].element, operands[0].type
    width = operands[0].width
    scalar = f"@{name}f" if element == "float" else f"@{name}"
    function = f"@libm.{name}.{width}x{element}"
    numbers = range(len(operands))
    extracts = "\n".join(f"  %x{i} = extractelement {vector} %p{i}, i32 %lane" for i in numbers)
    body.helpers += [
        f"declare {element} {scalar}({', '.join(element for _ in numbers)})",
        f"""define internal {vector} {function}({", ".join(f"{vector} %p{i}" for i in numbers)}) \
nounwind noinline {{
entry:
  br label %loop
loop:
  %lane = phi i32 [0, %entry], [%next, %loop]
  %done = phi {vector} [zeroinitializer, %entry], [%result, %loop]
{extracts}
  %y = call {element} {scalar}({", ".join(f"{element} %x{i}" for i in numbers)})
  %result = insertelement {vector} %done, {element} %y, i32 %lane
  %next = add i32 %lane, 1
  %again = icmp ult i32 %next, {width}
  br i1 %again, label %loop, label %end
end:
  ret {vector} %result
}}""",
    ]
    return operands[0].derive(element, f"call {vector} {function}({', '.join(map(str, operands))})")


def rarely(condition: Vector, special: Callable[[], Vector], usual: Vector) -> Vector:
    """`select(condition, special(), usual)`, which skips `special` when no lane needs it."""
    body = usual.body
    before, rare = body.block, f"rare{len(body.lines)}"
    needed = condition.reduce("or")
    weights = '!prof !{!"branch_weights", i32 1, i32 2000}'
    body.enter(rare, f"{needed}, label %{rare}, label %{rare}.end, {weights}")
    mended, last = select(condition, special(), usual), body.block
    body.enter(f"{rare}.end", f"label %{rare}.end")
    incoming = f"[{usual.name}, %{before}], [{mended.name}, %{last}]"
    return usual.derive(usual.element, f"phi {usual.type} {incoming}")
