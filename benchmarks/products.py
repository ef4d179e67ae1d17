"""Matrix products. Sizes are named as batch, M, K and N."""

import functools
import math

import torch

import pypto
from benchmarks.contest import (
    DTYPE_LABELS,
    Cases,
    Contest,
    assert_close,
    bytes_of,
    shape_label,
    torch_rivals,
)

Whole = pypto.Tensor()

# The sizes, and which operands are stored transposed.
SHAPES = {
    "small": ((128, 128, 128), ""),
    "square": ((1024, 1024, 1024), ""),
    "odd": ((509, 767, 1021), ""),
    "skinny": ((32, 4096, 4096), ""),
    "skinny, Bᵀ": ((32, 4096, 4096), "b"),
    "narrow": ((4096, 1024, 32), ""),
    "one row": ((1, 4096, 4096), ""),
    "one row, Bᵀ": ((1, 4096, 4096), "b"),
    "one column": ((4096, 4096, 1), ""),
    "batched": ((32, 256, 64, 256), ""),
    "Aᵀ": ((1024, 1024, 1024), "a"),
    "Bᵀ": ((1024, 1024, 1024), "b"),
}


@pypto.jit
def matmul(a: Whole, b: Whole, out: Whole, a_trans: bool, b_trans: bool):
    pypto.set_cube_tile_shapes([128, 128], [64, 256], [128, 128])
    out[:] = pypto.matmul(a, b, out.dtype, a_trans=a_trans, b_trans=b_trans)


def contest(dtype: torch.dtype, sizes: tuple[int, ...], transposed: str) -> Contest:
    *batch, m, k, n = sizes

    def operand(name: str, rows: int, columns: int) -> tuple[torch.Tensor, torch.Tensor]:
        """As stored, and as multiplied."""
        shape = *batch, *((columns, rows) if name in transposed else (rows, columns))
        stored = (
            torch.randint(-128, 128, shape) if dtype is torch.int8 else torch.randn(shape)
        ).to(dtype)
        return stored, stored.mT if name in transposed else stored

    (stored_a, a), (stored_b, b) = operand("a", m, k), operand("b", k, n)
    out = torch.zeros(*batch, m, n, dtype=torch.int32 if dtype is torch.int8 else dtype)
    spare = out.clone()
    multiply = torch._int_mm if dtype is torch.int8 else torch.matmul
    rivals = torch_rivals(lambda a, b: multiply(a, b), a, b)
    rivals["eager"] = lambda: multiply(a, b, out=spare)
    if dtype is torch.float16 and m > 32 and not torch.ops.mkldnn._is_mkldnn_fp16_supported():
        rivals = {}  # Torch's own FP16 product takes seconds on such a processor.
    if dtype is not torch.float32:
        rivals["through FP32"] = lambda: spare.copy_(a.float() @ b.float())
    arguments = stored_a, stored_b, out, "a" in transposed, "b" in transposed
    return Contest(
        lambda: matmul(*arguments),
        rivals,
        lambda: assert_close(out, a.double() @ b.double()),
        bytes_of(*arguments),
        {dtype: math.prod(sizes)},
    )


def _cases(*dtypes: torch.dtype) -> Cases:
    return {
        f"{DTYPE_LABELS[dtype]} {name} {shape_label(*sizes)}": functools.partial(
            contest, dtype, sizes, transposed
        )
        for dtype in dtypes
        for name, (sizes, transposed) in SHAPES.items()
        if not (dtype is torch.int8 and name == "batched")  # Torch has no such product.
    }


FLOAT_CASES = _cases(torch.float32, torch.float16, torch.bfloat16)
INT8_CASES = _cases(torch.int8)
