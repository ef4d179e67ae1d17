"""The `torch_npu` functions that tests compute expected values with, as torch expressions."""

import torch
from torch import Tensor

from pypto.virtual_npu.memory import Format, allocation_of
from pypto.virtual_npu.tensor import NpuTensor, format_of

__all__ = [
    "Format",
    "get_npu_format",
    "npu_dtype_cast",
    "npu_dynamic_quant",
    "npu_format_cast",
    "npu_format_cast_",
    "npu_quant_matmul",
    "npu_quantize",
    "npu_rms_norm",
    "npu_rotary_mul",
    "npu_swiglu",
    "npu_trans_quant_param",
]

_PLAIN_INTEGERS = {torch.qint8: torch.int8, torch.quint8: torch.uint8, torch.qint32: torch.int32}
# A packed quantisation parameter: the top 19 bits of an FP32 scale, a 9-bit offset and a flag.
_SCALE_MASK = 0xFFFFE000
_OFFSET_SHIFT = 37
_SIGNED_OUTPUT = 1 << 46


def get_npu_format(tensor: Tensor) -> Format:
    """The format that `npu_format_cast` gave the tensor's memory, or ND."""
    return Format(format_of(_on_device(tensor, "get_npu_format")))


def npu_format_cast(
    input: Tensor, acl_format: int | Tensor, customize_dtype: object = None
) -> Tensor:
    """The same values in another format, such as `Format.FRACTAL_NZ` (29)."""
    wanted = _format(acl_format)
    if format_of(_on_device(input, "npu_format_cast")) == wanted:
        return input
    return npu_format_cast_(input.clone(memory_format=torch.contiguous_format), wanted)


def npu_format_cast_(input: Tensor, acl_format: int | Tensor) -> Tensor:
    """`npu_format_cast` in place."""
    allocation_of(_on_device(input, "npu_format_cast_").host).format = _format(acl_format)
    return input


def npu_dtype_cast(input: Tensor, dtype: torch.dtype) -> Tensor:
    """`input.to(dtype)`."""
    return input.to(dtype)


def npu_rms_norm(input: Tensor, gamma: Tensor, epsilon: float = 1e-6) -> tuple[Tensor, Tensor]:
    """RMS norm over `gamma`'s axes, and the FP32 reciprocal of the root mean square."""
    x = input.float()
    rstd = torch.rsqrt(x.square().mean(tuple(range(-gamma.dim(), 0)), keepdim=True) + epsilon)
    return (x * rstd * gamma.float()).to(input.dtype), rstd


def npu_swiglu(input: Tensor, dim: int = -1) -> Tensor:
    """`silu(a) * b`, where `a` and `b` are the two halves of `input` along `dim`."""
    if input.shape[dim] % 2:
        raise ValueError(f"npu_swiglu halves axis {dim}, but its size is {input.shape[dim]}.")
    gate, up = input.float().chunk(2, dim)
    return (torch.nn.functional.silu(gate) * up).to(input.dtype)


def npu_rotary_mul(input: Tensor, r1: Tensor, r2: Tensor, rotary_mode: str = "half") -> Tensor:
    """Rotary embedding with cosines `r1` and sines `r2`, pairing halves or neighbours."""
    x = input.float()
    if rotary_mode == "half":
        first, second = x.chunk(2, -1)
        rotated = torch.cat([-second, first], -1)
    elif rotary_mode == "interleave":
        rotated = torch.stack([-x[..., 1::2], x[..., ::2]], -1).flatten(-2)
    else:
        raise ValueError(f"rotary_mode must be 'half' or 'interleave', not {rotary_mode!r}.")
    return (x * r1.float() + rotated * r2.float()).to(input.dtype)


def npu_dynamic_quant(
    input: Tensor,
    *,
    smooth_scales: Tensor | None = None,
    group_index: Tensor | None = None,
    dst_type: torch.dtype | None = None,
) -> tuple[Tensor, Tensor]:
    """Symmetric INT8 quantisation of each row, and the rows' FP32 scales.

    With `group_index`, row `g` of `smooth_scales` serves the rows before `group_index[g]`.
    """
    if dst_type not in (None, torch.int8, torch.qint8):
        raise _unsupported("npu_dynamic_quant", f"dst_type={dst_type}")
    x = input.float()
    if smooth_scales is not None:
        if group_index is not None:
            rows = torch.arange(x.numel() // x.shape[-1], device=x.device)
            smooth_scales = smooth_scales[(rows[:, None] >= group_index).sum(1)].view(x.shape)
        x = x * smooth_scales.float()
    largest = x.abs().amax(-1, keepdim=True)
    return _saturate(x * (127 / largest), torch.int8), largest.squeeze(-1) / 127


def npu_quantize(
    input: Tensor,
    scales: Tensor,
    zero_points: Tensor | None,
    dtype: torch.dtype,
    axis: int = 1,
    div_mode: bool = True,
) -> Tensor:
    """`input / scales + zero_points` along `axis`, rounded and saturated.

    With `div_mode=False` it multiplies, and any axis but -2 means the last.
    """
    plain = _PLAIN_INTEGERS.get(dtype, dtype)
    if plain not in _PLAIN_INTEGERS.values():
        raise _unsupported("npu_quantize", f"dtype={dtype}")
    if not div_mode and axis != -2:
        axis = -1

    def along_axis(vector: Tensor) -> Tensor:
        if vector.dim() != 1:
            return vector.float()
        return vector.float().view(-1, *[1] * (input.dim() - 1 - axis % input.dim()))

    x = (torch.div if div_mode else torch.mul)(input.float(), along_axis(scales))
    return _saturate(x if zero_points is None else x + along_axis(zero_points), plain)


def npu_trans_quant_param(
    scale: Tensor, offset: Tensor | None = None, round_mode: int = 0
) -> Tensor:
    """Packs FP32 scales (cut to 19 bits, or rounded if `round_mode` is 1) and offsets as INT64."""
    if round_mode not in (0, 1):
        raise ValueError(f"round_mode must be 0 or 1, not {round_mode!r}.")
    bits = scale.float().view(torch.int32).long()
    if round_mode:
        bits = bits + 0xFFF + ((bits >> 13) & 1)
    packed = (bits & _SCALE_MASK) | _SIGNED_OUTPUT
    if offset is None:
        return packed
    return packed | ((offset.round().clamp(-256, 255).long() & 0x1FF) << _OFFSET_SHIFT)


def npu_quant_matmul(
    x1: Tensor,
    x2: Tensor,
    scale: Tensor,
    *,
    offset: Tensor | None = None,
    pertoken_scale: Tensor | None = None,
    bias: Tensor | None = None,
    output_dtype: torch.dtype | None = None,
) -> Tensor:
    """`(x1 @ x2 + bias) * scale * pertoken_scale + offset` of INT8 matrices; INT8 by default.

    A float `bias` is added after scaling. An INT32 result is not scaled.
    """
    if (x1.dtype, x2.dtype) != (torch.int8, torch.int8):
        raise _unsupported("npu_quant_matmul", f"operands of {x1.dtype} and {x2.dtype}")
    # FP64 holds these sums exactly, and torch multiplies it far faster than integers.
    product = x1.double() @ x2.double()
    if bias is not None and not bias.is_floating_point():
        product = product + bias
    if output_dtype == torch.int32:
        return product.int()
    if not scale.is_floating_point():
        packed = scale.view(torch.int64)
        scale = (packed & _SCALE_MASK).int().view(torch.float32)
        offset = (((packed >> _OFFSET_SHIFT) & 0x1FF) ^ 0x100) - 0x100
    result = product.float() * scale.float()
    if pertoken_scale is not None:
        result = result * pertoken_scale.float().unsqueeze(-1)
    if bias is not None and bias.is_floating_point():
        result = result + bias.float()
    if offset is not None:
        result = result + offset
    if output_dtype in (None, torch.int8):
        return _saturate(result, torch.int8)
    return result.to(output_dtype)


def _saturate(x: Tensor, dtype: torch.dtype) -> Tensor:
    limits = torch.iinfo(dtype)
    return x.double().nan_to_num(0).round().clamp(limits.min, limits.max).to(dtype)


def _format(given: int | Tensor) -> Format:
    return Format(format_of(given) if isinstance(given, Tensor) else given)


def _on_device(tensor: Tensor, function: str) -> NpuTensor:
    if not isinstance(tensor, NpuTensor):
        raise RuntimeError(f"{function} needs an npu tensor, not one on {tensor.device}.")
    return tensor


def _unsupported(function: str, what: str) -> NotImplementedError:
    return NotImplementedError(f"The virtual NPU's torch_npu.{function} does not take {what}.")
