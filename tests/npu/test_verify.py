"""The comparison of a first launch lets rounding pass, and nothing else."""

import math

import pytest
import torch

import pypto
from pypto.backends.npu import verify
from pypto.ir.errors import VerifyError
from tests.npu import kernels
from tests.npu.harness import traced


@pypto.jit
def quantise(x: pypto.Tensor(), out: pypto.Tensor()):
    pypto.set_vec_tile_shapes(8, 32)
    out[:] = pypto.cast(x, out.dtype)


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


def test_integers_are_exact_unless_floats_were_rounded():
    want = torch.randint(-99, 99, (40, 50), dtype=torch.int32)
    got = want.clone()
    got[3, 4] += 1
    compare(quantise, want.float(), got, want)
    for kernel, x, wrong in (
        (kernels.double, want.clone(), got),
        (quantise, want.float(), want + 1),
    ):
        with pytest.raises(VerifyError):
            compare(kernel, x, wrong, want)
