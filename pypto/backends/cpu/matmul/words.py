"""How a processor multiplies a dtype: in 32-bit words that each hold a few neighbours along K."""

from dataclasses import dataclass
from typing import Literal

from pypto.backends.cpu.machine import Machine
from pypto.backends.cpu.maths.conversions import element_type, widen
from pypto.backends.cpu.maths.vectors import Vector, concatenate, fma
from pypto.backends.cpu.routines import Pointer
from pypto.ir.dtypes import BF16, FP32, INT8, DataType

Instruction = Literal["fma", "dpbf16", "dpbusd", "pmaddwd", "sdot", "mla"]
_GROUPS = {"fma": 1, "dpbf16": 2, "dpbusd": 4, "pmaddwd": 2, "sdot": 4, "mla": 1}
SIGN_BITS = 0x80808080


@dataclass(frozen=True)
class Words:
    dtype: DataType
    instruction: Instruction
    machine: Machine

    @staticmethod
    def best(dtype: DataType, machine: Machine) -> Words:
        if dtype is not INT8:
            pairs = dtype is BF16 and machine.has("avx512bf16")
            return Words(dtype, "dpbf16" if pairs else "fma", machine)
        if machine.is_arm:
            return Words(dtype, "sdot" if machine.has("dotprod") else "mla", machine)
        quads = machine.has("avx512vnni" if machine.lanes == 16 else "avxvnni")
        return Words(dtype, "dpbusd" if quads else "pmaddwd", machine)

    @property
    def group(self) -> int:
        """Elements in a word."""
        return _GROUPS[self.instruction]

    @property
    def lanes(self) -> int:
        return self.machine.lanes

    @property
    def source(self) -> str:
        return element_type(self.dtype)

    @property
    def total(self) -> str:
        return "i32" if self.dtype is INT8 else "float"

    @property
    def offset(self) -> bool:
        """Whether the left operand must be unsigned.

        It is then packed with 128 added, and a row of 128s gives the excess to subtract.
        """
        return self.instruction == "dpbusd"

    @property
    def as_stored(self) -> bool:
        """Whether the left operand's rows are words already."""
        return self.dtype is FP32 or self.instruction in ("dpbf16", "sdot")

    def along(self, row: Pointer, count: Vector | None = None) -> Vector:
        """A vector of words from a row that runs along K and has `count` elements left."""
        width = self.lanes * self.group
        return self._encode(row.load_first(count, width))

    def across(self, rows: list[Vector]) -> Vector:
        """A vector of words from the same columns of `group` neighbouring rows."""
        order = [row * self.lanes + lane for lane in range(self.lanes) for row in range(self.group)]
        return self._encode(concatenate(rows).shuffle(order))

    def _encode(self, elements: Vector) -> Vector:
        if self.instruction == "fma":
            return widen(elements, self.dtype).bits()
        return elements.convert("sext", f"i{32 // self.group}").regroup("i32")

    def multiply_add(self, total: Vector, a: Vector, b: Vector) -> Vector:
        """Adds the dot products of two vectors of words."""
        bits = 32 * self.lanes

        def call(name: str, *operands: object) -> Vector:
            arguments = ", ".join(map(str, operands))
            return total.derive(total.element, f"call {total.type} @llvm.{name}({arguments})")

        match self.instruction:
            case "fma":
                return fma(a.as_float(), b.as_float(), total)
            case "dpbf16":
                pairs = [x.regroup("i16").convert("bitcast", "bfloat") for x in (a, b)]
                return call(f"x86.avx512bf16.dpbf16ps.{bits}", total, *pairs)
            case "dpbusd":
                return call(f"x86.avx512.vpdpbusd.{bits}", total, a.regroup("i8"), b.regroup("i8"))
            case "pmaddwd":
                names = {128: "sse2.pmadd.wd", 256: "avx2.pmadd.wd", 512: "avx512.pmaddw.d.512"}
                return total + call(f"x86.{names[bits]}", a.regroup("i16"), b.regroup("i16"))
            case "sdot":
                return call("aarch64.neon.sdot", total, a.regroup("i8"), b.regroup("i8"))
            case "mla":
                return total + a * b
