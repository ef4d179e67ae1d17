"""Reductions, scans and normalisation.

Only valid elements take part. Reducing the only axis gives the shape `[1]`.
"""

from collections.abc import Collection, Sequence

from pypto.ir import scalars
from pypto.ir.dtypes import INT64
from pypto.language import emit
from pypto.language.ops.operands import (
    FLOAT,
    NUMERIC,
    PLAIN,
    Number,
    axis_of,
    number,
    operand,
    refuse,
)
from pypto.language.ops.terms import Term
from pypto.language.tensor import Tensor, operation


def _without(x: Term, axes: Collection[int], keepdim: bool) -> Term:
    return x if keepdim else x.arrange([a for a in range(x.rank) if a not in axes] or [0])


def _reduced(kind: str, input: Tensor, dim: int, keepdim: bool) -> Tensor:
    x = operand(input, NUMERIC)
    axis = axis_of(dim, x.rank)
    return _without(x.reduce(kind, axis), [axis], keepdim).tensor()


@operation
def sum(input: Tensor, dim: int, keepdim: bool = False) -> Tensor:
    """The sum along `dim`. Integers keep their dtype and wrap."""
    return _reduced("sum", input, dim, keepdim)


@operation
def prod(self: Tensor, dim: int, keepdim: bool = False) -> Tensor:
    """The product along `dim`. Integers keep their dtype and wrap."""
    return _reduced("prod", self, dim, keepdim)


@operation
def amax(input: Tensor, dim: int, keepdim: bool = False) -> Tensor:
    """The largest element along `dim`. NaN wins."""
    return _reduced("max", input, dim, keepdim)


@operation
def amin(input: Tensor, dim: int, keepdim: bool = False) -> Tensor:
    """The smallest element along `dim`. NaN wins."""
    return _reduced("min", input, dim, keepdim)


@operation
def argmax(input: Tensor, dim: int = -1, keepdim: bool = False) -> Tensor:
    """The position of the first largest element along `dim`, as INT32."""
    return _reduced("argmax", input, dim, keepdim)


@operation
def argmin(input: Tensor, dim: int = -1, keepdim: bool = False) -> Tensor:
    """The position of the first smallest element along `dim`, as INT32."""
    return _reduced("argmin", input, dim, keepdim)


@operation
def var(
    input: Tensor,
    dim: int | Sequence[int] | None = None,
    correction: float = 1,
    keepdim: bool = False,
) -> Tensor:
    """The variance over `dim`, which may be a list; over every axis if it is None or empty."""
    x = operand(input, FLOAT).widened()
    dims = dim if isinstance(dim, Sequence) else [] if dim is None else [dim]
    axes = sorted({axis_of(one, x.rank) for one in dims} or range(x.rank), reverse=True)

    def total(term: Term) -> Term:
        for axis in axes:
            term = term.reduce("sum", axis)
        return term

    sums = total(x)
    count = sums.constant(scalars.product(x.valid[axis] for axis in axes))
    deviation = x - sums / count
    freedom = (count - float(number(correction, "correction"))).at_least(0)
    return _without(total(deviation * deviation) / freedom, axes, keepdim).tensor(input.dtype)


def _scanned(kind: str, input: Tensor, dim: int) -> Tensor:
    x = operand(input, PLAIN)
    x = x if x.dtype.is_float else x.to(INT64)
    return Tensor.holding(emit.scan(kind, x.value, axis_of(dim, x.rank)))


@operation
def cumsum(input: Tensor, dim: int) -> Tensor:
    """The running sum along `dim`. Integers give INT64."""
    return _scanned("sum", input, dim)


@operation
def cumprod(input: Tensor, dim: int) -> Tensor:
    """The running product along `dim`. Integers give INT64."""
    return _scanned("prod", input, dim)


@operation
def softmax(input: Tensor, dim: int) -> Tensor:
    """`exp(input)` divided by its sum along `dim`, computed in FP32 without overflow."""
    x = operand(input, FLOAT).widened()
    axis = axis_of(dim, x.rank)
    weights = (x - x.reduce("max", axis)).exp()
    return (weights * (1 / weights.reduce("sum", axis))).tensor(input.dtype)


@operation
def rms_norm(input: Tensor, gamma: Tensor | None = None, epsilon: Number = 1e-6) -> Tensor:
    """`input / sqrt(mean(input**2, -1) + epsilon) * gamma`, computed in FP32.

    The mean divides by the full last size, even where less is valid.
    """
    x = operand(input, FLOAT).widened()
    mean = (x * x).reduce("sum", x.rank - 1) / x.shape[-1]
    result = x * (1 / (mean + float(number(epsilon, "epsilon"))).sqrt())
    if gamma is not None:
        weight = operand(gamma, FLOAT, "gamma")
        if weight.shape[-1] != x.shape[-1] or weight.rank > x.rank:
            refuse(f"gamma has the shape {gamma.shape}, but must be [{x.shape[-1]}].")
        result = result * weight.to(x.dtype)
    return result.tensor(input.dtype)
