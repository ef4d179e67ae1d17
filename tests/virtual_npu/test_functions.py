import struct

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from pypto.virtual_npu import functions as torch_npu


def npu(values, dtype=None):
    return torch.tensor(values, dtype=dtype, device="npu")


def test_rms_norm():
    x, gamma = torch.randn(3, 4, 8).half(), torch.randn(8).half()
    y, rstd = torch_npu.npu_rms_norm(x.npu(), gamma.npu(), epsilon=1e-2)
    assert_close(y.cpu(), F.rms_norm(x.float(), (8,), gamma.float(), 1e-2).half())
    assert (rstd.shape, rstd.dtype) == ((3, 4, 1), torch.float32)


def test_swiglu_gates_with_the_first_half():
    x = torch.randn(4, 3)
    assert_close(torch_npu.npu_swiglu(x.npu(), 0).cpu(), x[:2] * x[:2].sigmoid() * x[2:])


@pytest.mark.parametrize(
    ("mode", "real", "imaginary"), [("half", [0, 1], [2, 3]), ("interleave", [0, 2], [1, 3])]
)
def test_rotary_mul_is_a_complex_rotation(mode, real, imaginary):
    x, angle = torch.randn(5, 4), torch.randn(5, 1)
    y = torch_npu.npu_rotary_mul(x.npu(), angle.cos().npu(), angle.sin().npu(), mode).cpu()
    expected = torch.complex(x[:, real], x[:, imaginary]) * torch.exp(1j * angle)
    assert_close(torch.complex(y[:, real], y[:, imaginary]), expected)


def test_dynamic_quant():
    x = npu([[1, -4, 3], [0, 0, 0], [1, 1, 1]], torch.bfloat16)
    y, scale = torch_npu.npu_dynamic_quant(x)
    assert (y.dtype, y.tolist()) == (torch.int8, [[32, -127, 95], [0, 0, 0], [127] * 3])
    assert_close(scale, npu([4 / 127, 0, 1 / 127]))
    smooth = npu([[8.0, 0, 0], [0, 0, 2]])
    y, _ = torch_npu.npu_dynamic_quant(x, smooth_scales=smooth, group_index=npu([2, 3]))
    assert y.tolist() == [[127, 0, 0], [0, 0, 0], [0, 0, 127]]


def test_quantize_rounds_to_even_and_saturates():
    x = npu([[1.0, 3.0], [-900.0, 5.0]])
    divided = torch_npu.npu_quantize(x, npu([2.0, 1.0]), npu([0, 10]), torch.quint8, axis=0)
    assert (divided.dtype, divided.tolist()) == (torch.uint8, [[0, 2], [0, 15]])
    multiplied = torch_npu.npu_quantize(x, npu([2.0, 0.5]), None, torch.qint8, -1, False)
    assert multiplied.tolist() == [[2, 2], [-128, 2]]


def test_trans_quant_param_layout():
    scale = 1 + 2**-10 + 2**-11 + 2**-12
    cut, rounded = (struct.unpack("I", struct.pack("f", v))[0] for v in (1 + 2**-10, -1 - 2**-9))
    assert torch_npu.npu_trans_quant_param(npu([scale])).tolist() == [cut | 1 << 46]
    packed = torch_npu.npu_trans_quant_param(npu([-scale]), npu([-1.2]), round_mode=1)
    assert packed.tolist() == [rounded | 1 << 46 | 0x1FF << 37]


def test_quant_matmul():
    a, b = (torch.randint(-128, 128, shape, dtype=torch.int8) for shape in [(3, 64), (64, 2)])
    exact = a.numpy().astype(np.int64) @ b.numpy().astype(np.int64)
    scale, tokens = np.float32([2**-9, -(2**-10)]), np.float32([1, 2, 4])

    def result(scale=scale, **extras):
        extras = {k: npu(v) if isinstance(v, np.ndarray) else v for k, v in extras.items()}
        scale = npu(scale) if isinstance(scale, np.ndarray) else scale
        return torch_npu.npu_quant_matmul(a.npu(), b.npu(), scale, **extras).cpu().numpy()

    assert (result(output_dtype=torch.int32) == exact).all()
    before = result(bias=np.int32([512, 0]), pertoken_scale=tokens, output_dtype=torch.float32)
    assert (before == (exact + np.int32([512, 0])) * scale * tokens[:, None]).all()
    after = result(bias=np.float32([512, 0]), output_dtype=torch.float32)
    assert (after == exact * scale + [512, 0]).all()
    packed = torch_npu.npu_trans_quant_param(npu(scale), npu([-3.0, 100.0]))
    assert (result(packed) == np.clip(np.rint(exact * scale + [-3, 100]), -128, 127)).all()


def test_dtype_cast():
    assert torch_npu.npu_dtype_cast(npu([1.75]), torch.int32).tolist() == [1]


def test_four_bit_types_are_refused():
    with pytest.raises(NotImplementedError, match=r"npu_dynamic_quant.*quint4x2"):
        torch_npu.npu_dynamic_quant(npu([[1.0]]), dst_type=torch.quint4x2)
