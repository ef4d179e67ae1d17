"""Lowers `Elementwise` to the vector unit, or what that lacks to the core's scalar unit."""

import functools
from collections.abc import Callable, Sequence

from pypto.backends.npu import maths
from pypto.backends.npu.tiles import Mask, Operand, Tile, VectorCore, spans_of
from pypto.backends.npu.writer import Unsupported, Writer, element_type
from pypto.ir import scalars
from pypto.ir.dtypes import BOOL, FP32, INT32, INT64, UINT32, UINT64, DataType
from pypto.ir.scalars import Scalar

_BINARY = {"add": "add", "sub": "sub", "mul": "mul", "minimum": "min", "maximum": "max"}
_FLOAT_BINARY = _BINARY | {"div": "div", "fmod": "fmod"}
_RELATIONS = {"eq": "eq", "ne": "ne", "lt": "gt", "le": "ge"}
"""Each with the relation that holds with the operands swapped."""
_ROUNDINGS = {"floor": "FLOOR", "ceil": "CEIL", "trunc": "TRUNC", "round": "RINT"}

_FLOAT: dict[str, Callable[..., Tile]] = {
    **{fn: functools.partial(Tile.apply, instruction=fn) for fn in ("exp", "log", "sqrt")},
    **{fn: functools.partial(maths.to_whole, rounding=mode) for fn, mode in _ROUNDINGS.items()},
    "exp2": maths.exp2,
    "expm1": maths.expm1,
    "log1p": maths.log1p,
    "tanh": maths.tanh,
    "erf": maths.erf,
    "erfc": maths.erfc,
    "sin": maths.sin,
    "cos": maths.cos,
    "pow": maths.power,
    "atan2": maths.atan2,
    "copysign": maths.copysign,
}


def wide_type(dtype: DataType) -> DataType:
    """The type of a widened tile."""
    return FP32 if dtype.is_float else dtype if dtype.bytes >= 4 else INT32


def needs_scalar_unit(dtype: DataType) -> bool:
    return dtype in (INT64, UINT32, UINT64)


def lower(
    core: VectorCore, fn: str, operands: Sequence[Operand], given: DataType, dtype: DataType
) -> Tile | Mask:
    """`fn` of widened operands, the last of which stands for a `given`.

    A float result has yet to be rounded to `dtype`.
    """
    if not any(isinstance(x, Tile) for x in operands):
        operands = [*operands[:-1], core.expand(operands[-1], wide_type(given), None, None)]
    first = operands[0]
    if fn in ("cast", "saturate"):
        assert isinstance(first, Tile)
        return _cast(core, first, given, dtype, fn == "saturate")
    if needs_scalar_unit(given):
        return _on_scalar_unit(core, fn, operands, given, dtype)
    if fn in _RELATIONS:
        a, b = operands
        if isinstance(a, Tile):
            return a.compare(fn, b)
        assert isinstance(b, Tile)
        return b.compare(_RELATIONS[fn], a)
    if fn == "where":
        condition = core.expand(first, INT32, *spans_of(*operands))
        return condition.compare("ne", 0).choose(operands[1], operands[2], wide_type(dtype))
    if fn in ("neg", "abs"):
        assert isinstance(first, Tile)
        result = -first if fn == "neg" else abs(first)
    elif fn in (_FLOAT_BINARY if given.is_float else _BINARY):
        result = core.binary(_FLOAT_BINARY[fn], *operands)
    elif given.is_float and fn in _FLOAT:
        result = _FLOAT[fn](*(core.expand(x, FP32, *spans_of(*operands)) for x in operands))
    elif given is BOOL:
        a, b = operands
        if fn == "bitwise_xor":
            return abs(core.binary("sub", a, b))
        return core.binary("min" if fn == "bitwise_and" else "max", a, b)
    elif fn in _BITWISE:
        a, b = (core.expand(x, INT32, *spans_of(*operands)) for x in operands)
        if fn == "bitwise_xor":
            return core.bitwise("or", a, b) - core.bitwise("and", a, b)
        return core.bitwise(fn.removeprefix("bitwise_"), a, b)
    elif fn.startswith("shift") and isinstance(n := operands[1], int) and 0 <= n < 8 * dtype.bytes:
        assert isinstance(first, Tile)
        result = first << n if fn == "shift_left" else first >> n
    else:
        return _on_scalar_unit(core, fn, operands, given, dtype)
    return result if dtype.is_float or fn.endswith("imum") else core.wrap(result, dtype)


def accumulate(core: VectorCore, fn: str, total: Tile, part: Tile) -> None:
    """`total = fn(total, part)`, in place."""
    if needs_scalar_unit(total.dtype):
        _on_scalar_unit(core, fn, (total, part), total.dtype, total.dtype, total)
    else:
        core.instruction(f"t{_BINARY[fn]}", total, total, part)


def _cast(
    core: VectorCore, x: Tile, given: DataType, dtype: DataType, saturate: bool
) -> Tile | Mask:
    if UINT64 in (given, dtype) and (given.is_float or dtype.is_float):
        raise Unsupported("cast between DT_UINT64 and a float")
    if dtype is BOOL:
        if needs_scalar_unit(given):
            return _on_scalar_unit(core, "ne", (x, 0), INT64, dtype)
        return x.compare("ne", 0)
    if dtype.is_float:
        if given is UINT32:
            x = _on_scalar_unit(core, "cast", (x,), given, INT64)
        return x if given.is_float else core.convert(x, FP32)
    if given.is_float:
        if saturate and dtype not in (INT32, INT64):
            x = x.clamp(*dtype.limits)
        if saturate and not needs_scalar_unit(dtype):
            return core.convert(x, INT32, "TRUNC")
        given, x = INT64, core.convert(x, INT64, "TRUNC")
        if saturate and dtype is UINT32:  # Its highest value is not an FP32.
            return _on_scalar_unit(core, "minimum", (x, dtype.limits[1]), given, dtype)
    if wide_type(dtype).bytes < x.dtype.bytes:
        x = core.convert(core.bitcast(x, INT64), INT32)
    elif wide_type(dtype).bytes > x.dtype.bytes:
        x = (
            core.convert(x, INT64)
            if x.dtype is INT32
            else _on_scalar_unit(core, "cast", (x,), given, INT64)
        )
    x = core.bitcast(x, wide_type(dtype))
    low, high = dtype.limits
    return x if low <= given.limits[0] and given.limits[1] <= high else core.wrap(x, dtype)


def _floor_divide(a: Scalar, b: Scalar) -> Scalar:
    rest = scalars.mod(a, b)
    differs = scalars.logical_not(scalars.equal(scalars.less(rest, 0), scalars.less(b, 0)))
    return scalars.div(a, b) - scalars.select(rest, differs, 0)


_SCALAR: dict[str, Callable[..., Scalar]] = {
    "cast": lambda a: a,
    "neg": lambda a: -a,
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "eq": scalars.equal,
    "ne": lambda a, b: 1 - scalars.equal(a, b),
    "where": scalars.select,
}
# These take 64 bits as signed.
_SIGNED_SCALAR: dict[str, Callable[..., Scalar]] = {
    "abs": lambda a: scalars.maximum(a, -a),
    "minimum": scalars.minimum,
    "maximum": scalars.maximum,
    "lt": scalars.less,
    "le": lambda a, b: 1 - scalars.less(b, a),
    "fmod": scalars.mod,
    "floor_divide": _floor_divide,
}
_BITWISE = {"bitwise_and": "andi", "bitwise_or": "ori", "bitwise_xor": "xori"}


def _scalar(writer: Writer, fn: str, numbers: Sequence[Scalar], given: DataType) -> Scalar:
    if fn in _BITWISE:
        return writer.bind(writer.arith(_BITWISE[fn], *numbers))
    if fn.startswith("shift"):
        a, count = numbers
        inside = scalars.minimum(scalars.less(-1, count), scalars.less(count, 8 * given.bytes))
        signed = fn == "shift_right" and given.is_signed
        instruction = "shli" if fn == "shift_left" else "shrsi" if signed else "shrui"
        shifted = writer.bind(writer.arith(instruction, a, scalars.select(inside, count, 63)))
        return shifted if signed else scalars.select(inside, shifted, 0)
    table = _SCALAR if given is UINT64 else _SCALAR | _SIGNED_SCALAR
    if fn not in table:
        raise Unsupported(f"{fn} of {given.name}")
    return table[fn](*numbers)


def _on_scalar_unit(
    core: VectorCore,
    fn: str,
    operands: Sequence[Operand],
    given: DataType,
    dtype: DataType,
    result: Tile | None = None,
) -> Tile:
    if given.is_float:
        raise Unsupported(f"{fn} of {given.name}")
    result = result or core.new(wide_type(dtype), *spans_of(*operands))
    with core.elements(result) as (row, column):
        numbers = [core.get_integer(x, row, column) for x in operands]
        number = _scalar(core.writer, fn, numbers, given)
        core.set(result, row, column, core.writer.integer(number, element_type(result.dtype)))
    return core.wrap(result, dtype)
