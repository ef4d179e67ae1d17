"""Convolution."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from pypto.ir import scalars
from pypto.ir.dtypes import FP32, DataType
from pypto.ir.scalars import Scalar
from pypto.ir.values import View
from pypto.language import contents as held
from pypto.language import emit
from pypto.language.ops.casting import convert
from pypto.language.ops.operands import FLOAT, integer, member, operand, refuse
from pypto.language.ops.products import extras_of, product, rectified
from pypto.language.ops.terms import Term
from pypto.language.symbolic import to_shape
from pypto.language.tensor import Tensor, operation


def _sizes(items: Sequence[int], what: str, count: int, least: int) -> tuple[int, ...]:
    sizes = to_shape(items, f"conv: {what}")
    if len(sizes) != count or min(sizes) < least:
        refuse(f"{what} is {list(sizes)}, but must be {count} ints of at least {least}.")
    return sizes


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

    # Every patch is a strided view of the padded input, which makes the rest one matrix product.
    padded_image = [size + margin for size, margin in zip(image, margins, strict=True)]
    padded = held.allocate("padded", (batch, channels, *padded_image), x.dtype)
    emit.store(x.value, padded, (0, 0, *pads[::2]))
    pitches = [
        pitch * by
        for each in (gaps, steps)
        for pitch, by in zip(padded.strides[2:], each, strict=True)
    ]
    shape = (batch, channels, *kernel, *output)
    view = View(padded.buffer, shape, x.dtype, (*padded.strides[:2], *pitches))
    depth = group_channels * math.prod(kernel)
    patches = Term(emit.load(view, None, shape, shape))
    total = product(
        w.reshape([1, groups, filters // groups, depth]),
        patches.reshape([batch, groups, depth, math.prod(output)]),
    )

    extras = extras_of(extend_params, ("bias_tensor", "relu_type", "scale", "scale_tensor"))
    if "scale_tensor" in extras or extras.get("scale"):
        refuse("a scale is not supported. Multiply the result instead.")
    if "bias_tensor" in extras:
        bias = operand(extras["bias_tensor"], FLOAT, "bias_tensor")
        if math.prod(bias.shape) != filters:
            refuse(f"bias_tensor has the shape {list(bias.shape)}, but must be [{filters}].")
        total = total + bias.to(FP32).reshape([groups, filters // groups, 1])
    result = convert(rectified(total, extras), member(out_dtype, DataType, "out_dtype"))
    valid = (x.valid[0], w.valid[0], *map(scalars.minimum, placements(x.valid[2:]), output))
    return result.reshape([batch, filters, *output], valid).tensor()
