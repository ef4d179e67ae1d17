"""Casts and rounding. FP16 and BF16 travel as their bits, in `i16`."""

from pypto.backends.cpu.maths.vectors import Vector, fma, per_register, rarely, select
from pypto.ir.dtypes import BF16, BOOL, FP16, FP32, FP64, INT64, DataType

_ROUNDING = {"floor": "floor", "ceil": "ceil", "trunc": "trunc", "round": "roundeven"}


def element_type(dtype: DataType) -> str:
    """The LLVM type of one element in a register."""
    return {FP32: "float", FP64: "double", BOOL: "i1"}.get(dtype) or f"i{8 * dtype.bytes}"


def to_integral(fn: str, x: Vector) -> Vector:
    """`floor`, `ceil`, `trunc` or `round`."""
    machine = x.body.machine
    if machine.is_arm or machine.has("sse4.1"):
        return x.intrinsic(_ROUNDING[fn])
    size, whole = abs(x), 2.0**23 if x.element == "float" else 2.0**52
    nearest = select(size < whole, size + whole - whole, size)
    if fn == "trunc":
        nearest = select(nearest > size, nearest - 1, nearest)
    nearest = nearest.intrinsic("copysign", x)
    if fn == "floor":
        return select(nearest > x, nearest - 1, nearest)
    if fn == "ceil":
        return select(nearest < x, (nearest + 1).intrinsic("copysign", x), nearest)
    return nearest


def _converts_half(x: Vector) -> bool:
    return x.body.machine.is_arm or x.body.machine.has("f16c")


def widen(x: Vector, dtype: DataType) -> Vector:
    """FP16 or BF16 as FP32, and anything else as it is."""
    if dtype is BF16:
        return (x.convert("zext", "i32") << 16).as_float()
    if dtype is not FP16:
        return x
    if _converts_half(x):
        return x.as_float().convert("fpext", "float")
    bits = x.convert("zext", "i32")
    size = (bits & 0x7FFF) << 13
    subnormal = (size + (113 << 23)).as_float() - 2.0**-14
    normal = select(size >= 0x7C00 << 13, size | 0x7F800000, size + (112 << 23))
    return (select(size < 0x400 << 13, subnormal.bits(), normal) | (bits & 0x8000) << 16).as_float()


def _round_to_bfloat(x: Vector) -> Vector:
    bits = x.bits()
    return (bits + 0x7FFF + (bits >> 16 & 1)).binary("lshr", 16).convert("trunc", "i16")


def narrow(x: Vector, dtype: DataType, short_nan: bool = False) -> Vector:
    """Undoes `widen`, to nearest. `short_nan` promises that a NaN's low 16 bits are zero."""
    if dtype is BF16:
        if short_nan:
            return _round_to_bfloat(x)
        if not x.body.machine.has("avx512bf16"):
            return select(x.is_nan(), 0x7FC0, _round_to_bfloat(x))
        # The instruction flushes subnormals to zero.
        flushed = per_register("avx512bf16.cvtneps2bf16.512", "bfloat", x).bits()
        subnormal = per_register("avx512.fpclass.ps.512", "i1", x, "i32 32")
        return rarely(subnormal, lambda: _round_to_bfloat(x), flushed)
    if dtype is not FP16:
        return x
    if _converts_half(x):
        return x.convert("fptrunc", "half").bits()
    size = abs(x)
    bits = size.bits()
    subnormal = (size + 0.5).bits() - 0x3F000000
    normal = (bits + (0xFFF - (112 << 23)) + (bits >> 13 & 1)) >> 13
    finite = select(size < 2.0**-14, subnormal, normal)
    unsigned = select(x.is_nan(), 0x7E00, select(size < 65536.0, finite, 0x7C00))
    return (unsigned | x.bits() >> 16 & 0x8000).convert("trunc", "i16")


def saturate(x: Vector, dtype: DataType) -> Vector:
    """FP32 or FP64 to the integer type, truncated and clamped."""
    low, high = dtype.limits
    element = element_type(dtype)
    x = select(x.is_nan(), 0.0, x).at_least(low)
    if dtype.bytes < 4:
        return x.at_most(high).convert("fptosi", "i32").convert("trunc", element)
    # Out of range the conversion is poison, which a select does not pass on.
    return select(x >= high, high, x.convert("fptosi" if dtype.is_signed else "fptoui", element))


def _low_bits(x: Vector, dtype: DataType) -> Vector:
    """The low bits of `saturate(x, INT64)`, without 64-bit lanes if the result has none."""
    if dtype.bytes == 8:
        return saturate(x, INT64)

    def wrapped() -> Vector:
        whole = to_integral("trunc", x)
        low = fma(to_integral("round", whole * 2.0**-32), -(2.0**32), whole)
        bits = select(low < 2.0**31, low.convert("fptosi", "i32"), -(2**31))
        return select(x >= 2.0**63, -1, select(x > -(2.0**63), bits, 0))

    bits = rarely(~(abs(x) < 2.0**31), wrapped, x.convert("fptosi", "i32"))
    return bits.convert("trunc", element_type(dtype))


def cast(x: Vector, source: DataType, target: DataType) -> Vector:
    if source is target:
        return x
    x = widen(x, source)
    if target is BOOL:
        return ~x.equals(0)
    if target.is_float:
        # Like torch, reach the 16-bit types by way of FP32.
        element = "double" if target is FP64 else "float"
        if source.is_float:
            return narrow(x.convert("fpext" if target is FP64 else "fptrunc", element), target)
        exact = x.convert("sitofp" if source.is_signed else "uitofp", element)
        return narrow(exact, target, short_nan=True)
    if source.is_float:
        return _low_bits(x, target)
    extend = "sext" if source.is_signed else "zext"
    return x.convert("trunc" if 8 * target.bytes < x.size else extend, element_type(target))
