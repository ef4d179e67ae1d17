"""The primitives that every public operation is made of.

Unless a primitive says otherwise, each operand's valid box covers all that the result's valid box
needs of it. The language inserts a `Window` where it cannot prove that.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from pypto.ir.scalars import Scalar
from pypto.ir.values import Region, Scalars, View


@dataclass(frozen=True, slots=True)
class Load:
    """The region's elements at the result's origin; 0 in the rest of its valid box."""

    region: Region


@dataclass(frozen=True, slots=True)
class Store:
    """Writes the first `region.extent` elements of the operand, or adds them. No result."""

    region: Region
    accumulate: bool = False


class Along(NamedTuple):
    """A coordinate that follows an axis of the gathered or scattered value: `offset + i[axis]`."""

    axis: int
    offset: Scalar = 0


@dataclass(frozen=True, slots=True)
class Gather:
    """Reads one element of `view` for each valid element of the result.

    `coordinates` has an entry per axis of the view. Each `None` takes the next operand: integers
    that broadcast to the result. An element outside the view reads as 0, except that with `strict`
    an operand out of range fails the launch with `index_error`.
    """

    view: View
    coordinates: tuple[Along | None, ...]
    strict: bool = True


@dataclass(frozen=True, slots=True)
class Scatter:
    """Writes each valid element of the first operand to `view`, in row-major order. No result.

    The other operands and `coordinates` are as for `Gather`; what would read 0 there is skipped.
    """

    view: View
    coordinates: tuple[Along | None, ...]
    combine: Literal["set", "add", "mul"] = "set"
    strict: bool = True


def index_error(name: str, index: object, size: object) -> str:
    """The message of a strict gather or scatter, the same on every back end."""
    return f"{name}: index {index} is out of range for an axis of size {size}."


@dataclass(frozen=True, slots=True)
class Fill:
    """One number everywhere, converted as by `cast` from FP64 or INT64."""

    value: float | Scalar


@dataclass(frozen=True, slots=True)
class Iota:
    """`start + i[axis]`, as INT32 or INT64."""

    axis: int
    start: Scalar = 0


@dataclass(frozen=True, slots=True)
class Elementwise:
    """A function of `ELEMENTWISE`. Operands have the result's rank; axes of size 1 broadcast.

    FP16 and BF16 are computed in FP32 and rounded once. Integers wrap.
    """

    fn: str


class Signature(NamedTuple):
    arity: int
    kinds: str
    """Each `DataType.kind` that the operands may have."""
    result: Literal["same", "bool", "any"] = "same"


# Each equals the torch function of its name, unless a comment says otherwise.
ELEMENTWISE: dict[str, Signature] = {
    **dict.fromkeys(("neg", "abs"), Signature(1, "fi")),
    **dict.fromkeys(("floor", "ceil", "trunc", "round", "sqrt"), Signature(1, "f")),
    **dict.fromkeys(("exp", "exp2", "expm1", "log", "log1p", "tanh"), Signature(1, "f")),
    **dict.fromkeys(("sin", "cos", "erf", "erfc"), Signature(1, "f")),
    **dict.fromkeys(("add", "sub", "mul", "minimum", "maximum"), Signature(2, "fi")),
    **dict.fromkeys(("div", "pow", "atan2", "copysign"), Signature(2, "f")),
    # On integers a zero divisor gives 0.
    "fmod": Signature(2, "fi"),
    **dict.fromkeys(("floor_divide", "gcd"), Signature(2, "i")),
    **dict.fromkeys(("bitwise_and", "bitwise_or", "bitwise_xor"), Signature(2, "ib")),
    # A count outside the width shifts everything out. Signed types shift their sign in.
    **dict.fromkeys(("shift_left", "shift_right"), Signature(2, "i")),
    **dict.fromkeys(("eq", "ne", "lt", "le"), Signature(2, "fib", "bool")),
    # The first operand is BOOL.
    "where": Signature(3, "fibo"),
    # To a float: nearest, ties to even. To BOOL: `!= 0`. To an integer: the low bits, of a float
    # after `saturate` to INT64.
    "cast": Signature(1, "fib", "any"),
    # Float to integer: truncate and clamp to the range; NaN gives 0.
    "saturate": Signature(1, "f", "any"),
    # The same bits as another type of the same width.
    "bitcast": Signature(1, "fio", "any"),
}


@dataclass(frozen=True, slots=True)
class Reduce:
    """Combines the valid elements along `axis`, which becomes size 1 and valid.

    Floats accumulate in at least FP32. NaN wins `max` and `min`. `argmax` and `argmin` give the
    first winner's position as INT32. No elements give the identity, or position 0.
    """

    kind: Literal["sum", "prod", "max", "min", "argmax", "argmin"]
    axis: int


@dataclass(frozen=True, slots=True)
class Scan:
    """The inclusive running sum or product along `axis`. Floats accumulate in FP64."""

    kind: Literal["sum", "prod"]
    axis: int


@dataclass(frozen=True, slots=True)
class Sort:
    """The leading elements of a stable sort of the valid ones, or their INT32 positions.

    NaN is the largest value. The result may be shorter on `axis`, and is valid no further than
    the operand.
    """

    axis: int
    descending: bool
    output: Literal["values", "indices"]


@dataclass(frozen=True, slots=True)
class Matmul:
    """A matrix product over the smaller valid K, with leading axes broadcast.

    Operands have the result's rank and one dtype. FP16, BF16 and FP32 give FP32; INT8 gives INT32.
    A transposed operand has its last two axes swapped.
    """

    a_transposed: bool = False
    b_transposed: bool = False


@dataclass(frozen=True, slots=True)
class Layout:
    """Result axis `j` is operand axis `axes[j]`, or with `None` a new axis that repeats the data.

    Operand axes left out have size 1 and are valid.
    """

    axes: tuple[int | None, ...]


@dataclass(frozen=True, slots=True)
class Reshape:
    """Regroups all but the first `kept` axes in row-major order. Those axes are wholly valid."""

    kept: int = 0


@dataclass(frozen=True, slots=True)
class Window:
    """`operand[offsets + i]` where that is valid, and 0 in the rest of the result's valid box.

    Offsets are not negative, unless the result's valid box is empty.
    """

    offsets: Scalars


@dataclass(frozen=True, slots=True)
class Concat:
    """Joins the operands along `axis`, on which they and the result are wholly valid."""

    axis: int


Primitive = (
    Load | Store | Gather | Scatter | Fill | Iota | Elementwise | Reduce | Scan | Sort | Matmul
) | (Layout | Reshape | Window | Concat)
