import math

import pytest
import torch
import torch.nn.functional as F

import pypto
from tests.ops.harness import FLOATS, check, label, randint, randn


@pytest.mark.parametrize("partly", [False, True])
@pytest.mark.parametrize("axis", [-1, -2])
def test_quantize_and_dequantize(axis, partly):
    x, whole = randn(2, 6, 11) * 4, randint(-(2**15), 2**15, 2, 6, 11, dtype=torch.int16)
    x[0, 0, :2] = torch.tensor([math.inf, -math.inf])
    shape = x.sum(axis).shape
    scale, zero = randn(*shape).abs() * 30, randint(0, 200, *shape, dtype=torch.float32)
    s, z = scale.unsqueeze(axis), zero.unsqueeze(axis)
    cases = {
        "symmetric": (
            lambda x, w, s, z: pypto.quantize(x, s, pypto.DT_INT8, axis),
            lambda *_: (x * s).round().clamp(-128, 127).to(torch.int8),
        ),
        "asymmetric": (
            lambda x, w, s, z: pypto.quantize(x, s, pypto.DT_UINT8, axis, zero_points=z),
            lambda *_: (x * s + z).round().clamp(0, 255).to(torch.uint8),
        ),
        "dequantize": (
            lambda x, w, s, z: [pypto.dequantize(w, s, pypto.DT_FP32, axis, p) for p in (None, z)],
            lambda *_: [whole * s, (whole - z) * s],
        ),
    }
    check(cases, x, whole, scale, zero, partly=partly)


def to_e2m1(x):
    grid = torch.tensor([0, 1, 2, 4, 0.5, 1.5, 3, 6], dtype=x.dtype)  # Even codes first win ties.
    nearest = grid[(x.abs().clamp(max=6)[..., None] - grid).abs().argmin(-1)]
    return nearest.copysign(x)


def microscaled(x, is_fp4, round_up, axis):
    rows = x.double().movedim(axis, -1)
    size = rows.shape[-1]
    runs = F.pad(rows, [0, -size % 64]).unflatten(-1, (-1, 2, 32))
    largest, limit = runs.abs().amax(-1, True), 6 if is_fp4 else 448
    exponent = (
        (largest / limit).log2().ceil()
        if round_up
        else largest.log2().floor() - (2 if is_fp4 else 8)
    )
    byte = (exponent + 127).clamp(0, 254)
    scaled = (runs / 2 ** (byte - 127)).flatten(-3)[..., :size].movedim(-1, axis)
    values = to_e2m1(scaled) if is_fp4 else scaled.clamp(-448, 448).to(torch.float8_e4m3fn)
    scales = byte.nan_to_num(255).to(torch.uint8).squeeze(-1)
    return values.float(), scales if axis == -1 else scales.transpose(-2, -3)


def mx_case(quant_dtype, mode, axis):
    def quantized(x):
        values, scales = pypto.quant_mx(x, quant_dtype, mode, axis)
        assert (values.dtype, scales.dtype) == (quant_dtype, pypto.DT_FP8E8M0)
        return pypto.cast(values, pypto.DT_FP32), pypto.view(scales, dtype=pypto.DT_UINT8)

    is_fp4 = quant_dtype is not pypto.DT_FP8E4M3
    return quantized, lambda x: microscaled(x, is_fp4, mode is pypto.ROUND_UP, axis)


@pytest.mark.parametrize(
    ("dtype", "partly"),
    [(FLOATS[0], True), (FLOATS[2], False), pytest.param(FLOATS[1], False, marks=pytest.mark.full)],
    ids=label,
)
def test_quant_mx(dtype, partly):
    x = randn(64, 96) * 2.0 ** randint(-8, 8, 64, 1)
    x[1], x[2, :32], x[3, :32], x[4] = 0, 448, 450, x[4] * 1e-38
    types = [pypto.DT_FP8E4M3] + [pypto.DT_FP4_E2M1X2] * (not partly)
    cases = {
        f"{quant_dtype} {mode} {axis}": mx_case(quant_dtype, mode, axis)
        for quant_dtype in types
        for mode in pypto.DequantScaleRoundingMode
        for axis in (-1, -2)
    }
    check(cases, x.to(dtype), partly=partly)


def test_quant_mx_marks_runs_that_are_not_finite():
    x = randn(2, 64)
    x[0, 3], x[1, 40] = math.nan, -math.inf
    check({"mx": mx_case(pypto.DT_FP8E4M3, pypto.ROUND_DOWN, -1)}, x)
