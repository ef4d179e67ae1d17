"""Every elementwise primitive as an LLVM function on vectors, to be inlined into a block's loop.

No operand can trap or give poison, so the lanes past a tail may hold anything.
"""

import functools
import operator
from dataclasses import dataclass

from pypto.backends.cpu.machine import Machine
from pypto.backends.cpu.maths import conversions, integers, transcendental
from pypto.backends.cpu.maths.conversions import element_type, narrow, widen
from pypto.backends.cpu.maths.vectors import Body, Vector, fma, libm, select
from pypto.ir.dtypes import BF16, FP16, FP64, DataType

__all__ = ["Definition", "definition", "element_type", "vector_type"]

_OPERATORS = {
    "neg": operator.neg,
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "fma": fma,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
}
_FLOAT_PREDICATES = {"eq": "oeq", "ne": "une", "lt": "olt", "le": "ole"}


@dataclass(frozen=True)
class Definition:
    name: str
    result: str
    parameters: tuple[str, ...]
    text: tuple[str, ...]
    """Top-level items. Definitions share some, and a module must hold each once."""

    def call(self, *values: str) -> str:
        typed = ", ".join(f"{t} {v}" for t, v in zip(self.parameters, values, strict=True))
        return f"call {self.result} {self.name}({typed})"


def vector_type(dtype: DataType, width: int) -> str:
    return f"<{width} x {element_type(dtype)}>"


@functools.cache
def definition(
    fn: str, operands: tuple[DataType, ...], result: DataType, width: int, machine: Machine
) -> Definition:
    """`fn` is a key of `primitives.ELEMENTWISE`, or `fma`. `width` is a power of two."""
    name = ".".join([f"@{fn}", *(dtype.label for dtype in (*operands, result)), f"x{width}"])
    body = Body(name, machine)
    parameters = [Vector(body, element_type(d), width, f"%p{i}") for i, d in enumerate(operands)]
    value = _apply(fn, parameters, operands[-1], result)
    text = (*body.helpers, body.define(parameters, value, "alwaysinline"))
    return Definition(name, value.type, tuple(p.type for p in parameters), text)


def _apply(fn: str, operands: list[Vector], dtype: DataType, result: DataType) -> Vector:
    first = operands[0]
    match fn:
        case "where":
            return select(*operands)
        case "bitcast":
            return first.convert("bitcast", element_type(result))
        case "cast":
            return conversions.cast(first, dtype, result)
        case "saturate":
            return conversions.saturate(widen(first, dtype), result)
        case "neg" if dtype in (FP16, BF16):
            return first ^ 0x8000
        case "abs" if dtype in (FP16, BF16):
            return first & 0x7FFF
    if not dtype.is_float:
        return _on_integers(fn, operands, dtype.is_signed)
    value = _on_floats(fn, [widen(x, dtype) for x in operands], dtype)
    # Arithmetic hands on an operand's NaN or makes the default one, and both fit in 16 bits.
    return narrow(value, result, short_nan=fn not in transcendental.FUNCTIONS)


def _on_floats(fn: str, operands: list[Vector], dtype: DataType) -> Vector:
    a, b = operands[0], operands[-1]
    match fn:
        case "abs":
            return abs(a)
        case "sqrt" | "copysign":
            return a.intrinsic(fn, *operands[1:])
        case "floor" | "ceil" | "trunc" | "round":
            return conversions.to_integral(fn, a)
        case "eq" | "ne" | "lt" | "le":
            return a.compare(_FLOAT_PREDICATES[fn], b)
        case "minimum" | "maximum" if a.body.machine.is_arm:
            return a.intrinsic(fn, b)
        case "minimum" | "maximum":
            return select(b.is_nan(), b, a.at_most(b) if fn == "minimum" else a.at_least(b))
    if fn in _OPERATORS:
        return _OPERATORS[fn](*operands)  # type: ignore[operator]
    return libm(fn, *operands) if dtype is FP64 else transcendental.FUNCTIONS[fn](*operands)


def _on_integers(fn: str, operands: list[Vector], signed: bool) -> Vector:
    a, b = operands[0], operands[-1]
    sign = "s" if signed else "u"
    match fn:
        case "abs":
            return abs(a) if signed else a
        case "eq" | "ne":
            return a.compare(fn, b)
        case "lt" | "le":
            return a.compare(sign + fn, b)
        case "minimum" | "maximum":
            return a.intrinsic(sign + fn[:3], b)
    if fn in _OPERATORS:
        return _OPERATORS[fn](*operands)  # type: ignore[operator]
    return integers.FUNCTIONS[fn](a, b, signed)
