"""A matmul whose result is only cast to 16 bits rounds it on the way out of its registers."""

import pytest
import torch

import pypto

Rows = pypto.Tensor([pypto.DYNAMIC, pypto.STATIC])


@pypto.jit
def project(x: Rows, weight: pypto.Tensor(), out: Rows, doubled: Rows):
    for start in pypto.loop(0, x.shape[0], 128):
        block = x[start : start + 128, :]
        out[start:, :] = pypto.matmul(block, weight, out.dtype)
        doubled[start:, :] = pypto.matmul(block * 2.0, weight, out.dtype) + 1.0


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("depth", [70, 1100])
def test_rounded_products_equal_torch(dtype, depth):
    torch.manual_seed(0)
    x, weight = (torch.randint(-8, 8, shape).to(dtype) for shape in ((300, depth), (depth, 150)))
    out, doubled = torch.zeros(2, 300, 150, dtype=dtype)
    project(x, weight, out, doubled)
    exact = x.float() @ weight.float()
    assert torch.equal(out, exact.to(dtype))
    assert torch.equal(doubled, (2 * exact).to(dtype) + 1)
