"""Random numbers.

The generator is Philox4x32-10, so results depend only on `key[0]` and `counter[1]`.
"""

import math
from collections.abc import Sequence

from pypto.ir.dtypes import BF16, FP16, FP32, INT32, UINT64, DataType
from pypto.language import emit
from pypto.language.ops.operands import integer, refuse
from pypto.language.ops.terms import Term, apply, woven
from pypto.language.symbolic import SymbolicScalar, SymInt, to_shape
from pypto.language.tensor import Tensor, operation

_MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
_KEY_STEPS = 0x9E3779B9, 0xBB67AE85
_WORD = 0xFFFFFFFF
_FRACTION_BITS = {FP32: 23, FP16: 10, BF16: 7}


def _halves(like: Term, items: Sequence[SymInt], length: int, what: str) -> tuple[Term, Term]:
    """The low and high words of the last item."""
    if not isinstance(items, Sequence) or len(items) != length:
        refuse(f"{what} must be a list of {length} 64-bit int(s), not {items!r}.")
    last = items[-1]
    whole = like.constant(last.scalar if isinstance(last, SymbolicScalar) else integer(last, what))
    return whole & _WORD, whole >> 32


def _philox(count: int, key: Sequence[SymInt], counter: Sequence[SymInt]) -> list[Term]:
    """The four words of each block that `count` numbers need, as INT32."""
    a = Term(emit.iota([-(-count // 4)], 0)).to(UINT64)
    b, (c, d) = a.constant(0), _halves(a, counter, 2, "counter")
    keys = _halves(a, key, 1, "key")
    for index in range(10):
        low_key, high_key = (k + index * step for k, step in zip(keys, _KEY_STEPS, strict=True))
        first, second = (a & _WORD) * _MULTIPLIERS[0], (c & _WORD) * _MULTIPLIERS[1]
        a, b, c, d = (second >> 32) ^ b ^ low_key, second, (first >> 32) ^ d ^ high_key, first
    return [word.to(INT32) for word in (a, b, c, d)]


def _fraction(word: Term, bits: int) -> Term:
    return (word & (1 << bits) - 1).to(FP32) * 2.0**-bits


def _checked_shape(shape: Sequence[SymInt], alg: Sequence[int], dtype: DataType) -> tuple[int, ...]:
    if not isinstance(alg, Sequence) or list(alg) not in ([1], [3]):
        refuse(f"alg must be [1] or [3], which both mean Philox, not {alg!r}.")
    if dtype not in _FRACTION_BITS:
        refuse(f"dtype must be DT_FP32, DT_FP16 or DT_BF16, not {dtype!r}.")
    return to_shape(shape, f"{emit.operation_name()}: shape")


def _shaped(numbers: list[Term], shape: tuple[int, ...], dtype: DataType) -> Tensor:
    flat = woven([x.to(dtype) for x in numbers])
    return flat.span(0, 0, math.prod(shape)).reshape(shape).tensor()


@operation
def uniform(
    shape: Sequence[SymInt],
    key: Sequence[SymInt],
    counter: Sequence[SymInt],
    alg: Sequence[int],
    dtype: DataType,
) -> Tensor:
    """Uniform on [0, 1). `key` is one 64-bit int in a list, `counter` two, and `alg` is `[1]`."""
    sizes = _checked_shape(shape, alg, dtype)
    words = _philox(math.prod(sizes), key, counter)
    return _shaped([_fraction(word, _FRACTION_BITS[dtype]) for word in words], sizes, dtype)


@operation
def normal(
    shape: Sequence[SymInt],
    key: Sequence[SymInt],
    counter: Sequence[SymInt],
    alg: Sequence[int],
    dtype: DataType,
) -> Tensor:
    """Standard normal, by the Box-Muller transform. The arguments are those of `uniform`."""
    sizes = _checked_shape(shape, alg, dtype)
    draws = [_fraction(word, 23) for word in _philox(math.prod(sizes), key, counter)]
    numbers = []
    for u, v in (draws[:2], draws[2:]):
        radius, angle = (apply("log", u.at_least(1e-7)) * -2.0).sqrt(), v * math.tau
        numbers += [radius * apply("sin", angle), radius * apply("cos", angle)]
    return _shaped(numbers, sizes, dtype)
