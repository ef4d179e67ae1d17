"""The comparison of a first launch lets rounding pass, and nothing else."""

import math

import pytest
import torch

import pypto
from pypto.backends.npu import verify
from pypto.ir.errors import VerifyError
from pypto.ir.interpreter import interpret
from tests.npu import kernels
from tests.npu.harness import traced


@pypto.jit
def applied(x: pypto.Tensor(), out: pypto.Tensor(), function):
    pypto.set_vec_tile_shapes(8, 32)
    pypto.set_cube_tile_shapes([16, 16], [32, 32], [16, 16])
    out[:] = function(x)


def compare(kernel, x, got, want):
    program, actual = traced(kernel, x, got)
    _, before = traced(kernel, x, torch.where(want > 1e20, want, 0))
    verify.compare(program, before, actual, traced(kernel, x, want)[1])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_the_last_bit_may_differ_but_not_one_element(dtype):
    want = torch.randn(40, 50).to(dtype)
    want[0, :3] = torch.tensor([math.nan, math.inf, 1e4])
    got = want * (1 + torch.finfo(dtype).eps)
    compare(kernels.double, want.clone(), got, want)
    for wrong in (want[7, 9] + 0.25, math.nan, math.inf):
        got[7, 9] = wrong
        with pytest.raises(VerifyError, match=r"1 of the 2,000 elements of `out`. At \[7, 9\]"):
            compare(kernels.double, want.clone(), got, want)


def test_what_the_kernel_never_wrote_does_not_widen_the_tolerance():
    want = torch.full((40, 50), 1e30)
    want[:2] = 1.0
    got = want.clone()
    got[:2] = 1.01
    with pytest.raises(VerifyError):
        compare(kernels.double, want.clone(), got, want)


def test_integers_are_exact():
    want = torch.randint(-99, 99, (40, 50), dtype=torch.int32)
    got = want.clone()
    got[3, 4] += 1
    with pytest.raises(VerifyError):
        compare(kernels.double, want.clone(), got, want)


def quantised(x):
    return pypto.cast(x * 30, pypto.DT_INT8, pypto.CastMode.CAST_RINT, pypto.SaturationMode.ON)


def dequantised(x):
    return pypto.cast(pypto.cast(quantised(x), pypto.DT_FP16), pypto.DT_FP32) / 3000


def projected(x):
    q = quantised(x)
    return pypto.cast(pypto.matmul(q, q, pypto.DT_INT32, b_trans=True), pypto.DT_FP32) / 10_000


ROUNDING = {
    "quantised": (quantised, torch.int8),
    "floor": (lambda x: pypto.floor(x * 30) + 1000, torch.float32),
    "dequantised": (dequantised, torch.float32),
    "projected": (projected, torch.float32),
    "quantised twice": (lambda x: quantised(projected(x)), torch.int8),
}


def result(x, function, dtype):
    out = torch.zeros(x.shape, dtype=dtype)
    interpret(*traced(applied, x, out, function))
    return out


def judge(x, function, got):
    outs = torch.zeros_like(got), got, result(x, function, got.dtype)
    sides = (traced(applied, x, out, function)[1] for out in outs)
    verify.compare(traced(applied, x, got, function)[0], *sides)


@pytest.mark.parametrize("name", ROUNDING)
def test_a_near_tie_may_fall_the_other_way(name):
    function, dtype = ROUNDING[name]
    differed = 0
    for _ in range(20):
        x = torch.randn(256, 256)
        got = result(x * (1 + 1e-6 * torch.randn_like(x)), function, dtype)
        judge(x, function, got)
        differed += not torch.equal(got, result(x, function, dtype))
    assert differed >= 5


@pytest.mark.parametrize(
    "name, error", [("quantised", 1), ("floor", 1), ("dequantised", 1 / 3000), ("projected", 0.9)]
)
def test_a_wrong_last_column_is_not_taken_for_ties(name, error):
    (function, dtype), x = ROUNDING[name], torch.randn(256, 256)
    got = result(x, function, dtype)
    got[:, -1] += error
    with pytest.raises(VerifyError, match=r"At \[\d+, 255\]"):
        judge(x, function, got)


def test_an_argument_is_rounded_exactly_even_at_a_tie():
    x = torch.full((40, 50), 2.5)
    got = torch.full((40, 50), 2.0)
    got[3, 4] = 3
    with pytest.raises(VerifyError):
        judge(x, pypto.round, got)
