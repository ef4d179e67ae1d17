"""Convolution."""

import contextlib
import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from operator import add, mul
from typing import Any

from pypto.ir import scalars
from pypto.ir.dtypes import FP32, DataType
from pypto.ir.scalars import Scalar, Var
from pypto.ir.values import Shape, View
from pypto.language import contents as held
from pypto.language import emit
from pypto.language.builder import current
from pypto.language.ops.casting import convert
from pypto.language.ops.operands import FLOAT, integer, member, operand, refuse, require_same_dtype
from pypto.language.ops.products import extras_of, product, rectified
from pypto.language.ops.terms import Term
from pypto.language.symbolic import to_shape
from pypto.language.tensor import Tensor, operation

_MOST_TAPS = 64
_BAND_ELEMENTS = 1 << 17


def _sizes(items: Sequence[int], what: str, count: int, least: int) -> tuple[int, ...]:
    sizes = to_shape(items, f"conv: {what}")
    if len(sizes) != count or min(sizes) < least:
        refuse(f"{what} is {list(sizes)}, but must be {count} ints of at least {least}.")
    return sizes


def _tap_by_tap(patches: View, shape: Shape, w: Term) -> Term:
    """A depthwise convolution, as a weighted sum of shifted inputs."""
    spatial = w.rank - 2
    one_tap = (*shape[:2], *[1] * spatial, *shape[w.rank :])
    terms = []
    for tap in itertools.product(*map(range, w.shape[2:])):
        shifted = Term(emit.load(patches, (0, 0, *tap, *[0] * spatial), one_tap, one_tap))
        shifted = shifted.arrange([0, 1, *range(w.rank, len(shape))])
        column = (w.shape[0], *[1] * (w.rank - 1))
        weight = Term(emit.window(w.value, (0, 0, *tap), column, column))
        terms.append(shifted.to(FP32) * weight.arrange([1, 0, *range(2, w.rank)]).to(FP32))
    return functools.reduce(add, terms)


def _loop(name: str, stop: int) -> contextlib.AbstractContextManager[Var]:
    return current().loop(Var(name, 0, max(stop - 1, 0)), stop)


def _band_by_band(patches: View, shape: Shape, w: Term, groups: int) -> Term:
    """A matrix product for each band of output rows, whose patches then stay in the cache."""
    batch, filters, (rows, *row_shape) = shape[0], w.shape[0], shape[w.rank :]
    depth, row = math.prod(w.shape[1:]), math.prod(row_shape)
    bands = min(rows, -(-groups * depth * rows * row // _BAND_ELEMENTS) or 1)
    band_rows = -(-rows // bands)
    band_shape = (1, *shape[1 : w.rank], band_rows, *row_shape)
    matrix = w.reshape([1, groups, filters // groups, depth])
    totals = held.allocate("conv", (batch, groups, filters // groups, rows * row), FP32)
    with _loop("image", batch) as image, _loop("band", -(-rows // band_rows)) as band:
        offsets = (image, *[0] * (w.rank - 1), band * band_rows, *[0] * len(row_shape))
        columns = Term(emit.load(patches, offsets, band_shape, band_shape))
        total = product(matrix, columns.reshape([1, groups, depth, band_rows * row]))
        emit.store(total.value, totals, (image, 0, 0, band * band_rows * row))
    result = (batch, filters, rows, *row_shape)
    return Term(emit.load(held.reinterpret(totals, result), None, result, result))


@operation
def conv(
    input_conv: Tensor,
    weight: Tensor,
    out_dtype: DataType,
    strides: Sequence[int],
    paddings: Sequence[int],
    dilations: Sequence[int],
    *,
    groups: int = 1,
    transposed: bool = False,
    output_paddings: Sequence[int] | None = None,
    extend_params: Mapping[str, Any] | None = None,
) -> Tensor:
    """Torch's `conv1d`, `conv2d` or `conv3d`, by rank, with channels first.

    `paddings` is a flat list of a (before, after) pair for each spatial axis. `extend_params` may
    hold `bias_tensor` (`[Cout]`) and `relu_type`.
    """
    if transposed:
        refuse("transposed=True is not supported.")
    x, w = operand(input_conv, FLOAT, "input_conv"), operand(weight, FLOAT, "weight")
    groups, spatial = integer(groups, "groups", 1), x.rank - 2
    if not 1 <= spatial <= 3 or w.rank != x.rank:
        refuse(f"input {input_conv.shape} and weight {weight.shape} must both have 3, 4 or 5 axes.")
    (batch, channels, *image), (filters, group_channels, *kernel) = x.shape, w.shape
    if channels != groups * group_channels or filters % groups:
        refuse(
            f"with groups={groups}, the weight {weight.shape} does not suit {channels} input "
            "channels. It must be [Cout, Cin / groups, ...], with Cout a multiple of groups."
        )
    steps, gaps = _sizes(strides, "strides", spatial, 1), _sizes(dilations, "dilations", spatial, 1)
    pads = _sizes(paddings, "paddings", 2 * spatial, 0)
    margins = [pads[2 * axis] + pads[2 * axis + 1] for axis in range(spatial)]

    def placements(sizes: Sequence[Scalar]) -> list[Any]:
        return [
            scalars.ceil_div(scalars.maximum(size + margin - gap * (width - 1), 0), step)
            for size, margin, gap, width, step in zip(
                sizes, margins, gaps, kernel, steps, strict=True
            )
        ]

    output = placements(image)
    if 0 in output:
        refuse(f"the dilated kernel {kernel} is larger than the padded input {image}.")

    extras = extras_of(extend_params, ("bias_tensor", "relu_type", "scale", "scale_tensor"))
    if "scale_tensor" in extras or extras.get("scale"):
        refuse("a scale is not supported. Multiply the result instead.")
    require_same_dtype(x, w)

    # Seen with overlapping strides, the padded input holds every patch without a copy.
    padded = held.allocate(
        "padded", (batch, channels, *map(add, image, margins, strict=True)), x.dtype
    )
    emit.store(x.value, padded, (0, 0, *pads[::2]))
    pitches = (
        *map(mul, padded.strides[2:], gaps, strict=True),
        *map(mul, padded.strides[2:], steps, strict=True),
    )
    shape = (batch, channels, *kernel, *output)
    patches = View(padded.buffer, shape, x.dtype, (*padded.strides[:2], *pitches))
    if filters == groups == channels and math.prod(kernel) <= _MOST_TAPS:
        total = _tap_by_tap(patches, shape, w.revalid(w.shape))
    else:
        total = _band_by_band(patches, shape, w, groups)

    if "bias_tensor" in extras:
        bias = operand(extras["bias_tensor"], FLOAT, "bias_tensor")
        if math.prod(bias.shape) != filters:
            refuse(f"bias_tensor has the shape {list(bias.shape)}, but must be [{filters}].")
        total = total + bias.to(FP32).reshape([filters]).along(1, x.rank)
    valid = (
        x.valid[0],
        w.valid[0],
        *map(scalars.minimum, placements(x.valid[2:]), output, strict=True),
    )
    result = rectified(total.revalid(valid), extras)
    return convert(result, member(out_dtype, DataType, "out_dtype")).tensor()
