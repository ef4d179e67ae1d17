import math
import sys

import pytest
import torch
import torch.nn.functional as F

import pypto
from pypto.ir.dtypes import FROM_TORCH
from tests.ops.harness import FLOATS, INTEGERS, MARGIN, check, label, launch, randint, randn

DTYPES = [torch.float32, torch.bfloat16, torch.int8]
DTYPES += [
    pytest.param(t, marks=pytest.mark.full)
    for t in (torch.float16, torch.int16, torch.int32, torch.uint8)
]

FOLLOWING_THE_VALID_BOX = {
    "clone": (pypto.clone, torch.clone),
    "unsqueeze": (lambda x: [x.unsqueeze(1), x.unsqueeze(-1)],) * 2,
    "transpose": (lambda x: [x.transpose(0, 1), x.transpose(-1, 0), x.transpose(1, 1)],) * 2,
    "permute": (lambda x: x.permute([2, 0, 1]),) * 2,
    "tril": (lambda x: [x.tril(), x.tril(2), x.tril(-(2**40))],) * 2,
    "triu": (lambda x: [x.triu(), x.triu(diagonal=-1)],) * 2,
    "pad": (
        lambda x: [
            x.pad([0, 5]),
            pypto.pad(x, (0, 2, 0, 1), value=7),
            x.pad([1, 2, 3, 0], value=1),
        ],
        lambda x: [
            F.pad(x, [0, 5]),
            F.pad(x, (0, 2, 0, 1), value=7),
            F.pad(x, [1, 2, 3, 0], value=1),
        ],
    ),
    "deinterleave": (pypto.deinterleave, lambda x: [x[..., ::2], x[..., 1::2]]),
    "gathermask": (
        lambda x: [x.gathermask(mode) for mode in range(1, 8)],
        lambda x: [x[..., ::2], x[..., 1::2], *(x[..., i::4] for i in range(4)), x],
    ),
}


@pytest.mark.parametrize("dtype", DTYPES, ids=label)
def test_whole_operands(dtype):
    cases = {
        **FOLLOWING_THE_VALID_BOX,
        "concat": (
            lambda x: [pypto.concat([x, x[:1]]), x.concat([x[..., :3], x], -1), pypto.concat([x])],
            lambda x: [torch.cat([x, x[:1]]), torch.cat([x, x[..., :3], x], -1), x],
        ),
        "expand_clone": (
            lambda x: x[:1, :, :1].expand_clone([4, 5, 6]),
            lambda x: x[:1, :, :1].expand(4, 5, 6),
        ),
        "interleave": (
            lambda x: pypto.interleave(x[0], x[1]),
            lambda x: torch.stack([x[0], x[1]], -1).flatten(1).chunk(2, 1),
        ),
        "deinterleave two": (
            lambda x: pypto.deinterleave(x[0], x[1]),
            lambda x: [torch.cat([x[0], x[1]], 1)[:, start::2] for start in (0, 1)],
        ),
    }
    check(cases, randint(0, 100, 3, 5, 18, dtype=dtype))


@pytest.mark.parametrize("rows", [5, 0])
def test_partly_valid_operands(rows):
    def grown(x, value=0.0):
        return F.pad(x, [0, MARGIN] * 3, value=value)

    cases = {
        **FOLLOWING_THE_VALID_BOX,
        "fillpad": (
            lambda x: [x.fillpad(), x.fillpad("constant", -math.inf), x.fillpad(value=-0.0)],
            lambda x: [grown(x), grown(x, -math.inf), grown(x, -0.0)],
        ),
        "concat": (lambda x: pypto.concat([x, x], 1), lambda x: torch.cat([grown(x)] * 2, 1)),
        "expand_clone": (
            lambda x: x.unsqueeze(0).expand_clone([4, *x.shape], valid_shape=[2, *x.valid_shape]),
            lambda x: x.expand(2, *x.shape),
        ),
    }
    if not rows:
        del cases["pad"]
    check(cases, randn(2, rows, 13), partly=True)


def test_rank_5():
    cases = {"permute": (lambda x: [x.permute([4, 0, 3, 1, 2]), x.transpose(3, 4), x.tril()],) * 2}
    check(cases, randn(2, 3, 2, 5, 4))


def test_creation():
    cases = {
        f"full {dtype}": (
            lambda dtype=dtype: pypto.full([2, 9], 1, FROM_TORCH[dtype]),
            lambda dtype=dtype: torch.ones(2, 9).to(dtype),
        )
        for dtype in [*FLOATS, *INTEGERS, torch.bool, torch.float8_e4m3fn]
    }
    cases |= {
        "extremes": (
            lambda: [
                pypto.full([3], x, pypto.DT_FP32)
                for x in (-sys.float_info.max, -math.inf, math.nan)
            ],
            lambda: [torch.full([3], x) for x in (torch.finfo().min, -math.inf, math.nan)],
        ),
        "element": (
            lambda: pypto.full([3], pypto.element(pypto.DT_INT64, 2**62 + 1), pypto.DT_INT64),
            lambda: torch.full([3], 2**62 + 1),
        ),
        "zeros and ones": (
            lambda: [pypto.zeros(2, 3), pypto.zeros([4]), pypto.ones((2, 2), dtype=pypto.DT_INT8)],
            lambda: [torch.zeros(2, 3), torch.zeros(4), torch.ones(2, 2, dtype=torch.int8)],
        ),
    }
    for args in [(7,), (-3, 20), (10, -5, -4), (4.0,), (1, 2, 0.1), (-1.0, 1.05, 0.25)]:
        dtype = torch.int32 if all(isinstance(arg, int) for arg in args) else torch.float32
        cases[f"arange {args}"] = (
            lambda args=args: pypto.arange(*args),
            lambda args=args, dtype=dtype: torch.arange(*args, dtype=torch.float64).to(dtype),
        )
    check(cases)


def test_run_time_scalars():
    cases = {
        "full": (
            lambda n, x: pypto.full([4, 8], n[0] * 2, pypto.DT_FP16, valid_shape=[n[0], 8]).sum(0),
            lambda n, x: torch.full([8], 18.0).half(),
        ),
        "arange": (
            lambda n, x: pypto.arange(start := n[0], start + 5),
            lambda n, x: torch.arange(3, 8).int(),
        ),
        "triangles": (
            lambda n, x: [x.tril(n[0]), x.triu(-n[0])],
            lambda n, x: [x.tril(3), x.triu(-3)],
        ),
    }
    check(cases, torch.tensor([3], dtype=torch.int32), randn(6, 7))


@pytest.mark.parametrize("partly", [False, True])
def test_one_hot(partly):
    dtypes = [torch.int8, torch.int64]
    case = (
        lambda *indices: [pypto.one_hot(index, 11) for index in indices],
        lambda *indices: [F.one_hot(index.long(), 11) for index in indices],
    )
    check(
        {"one_hot": case}, *(randint(0, 11, 3, 5, dtype=dtype) for dtype in dtypes), partly=partly
    )


def test_writes_in_place():
    def body(a, b, c, d):
        before = a + 0.0
        assert a.tril_(1) is a and b.triu_() is b and c.fill_(2.5) is c
        pypto.atomic_add(before, [1, 2], d)
        d.assemble(before[:1], [0, 0])

    x = randn(4, 6)
    a, b, c, d = (x.clone() for _ in range(4))
    launch(body, a, b, c, d)
    expected = x.clone()
    expected[1:, 2:] += x[:3, :4]
    torch.testing.assert_close(
        [a, b, c, d], [x.tril(1), x.triu(), x * 0 + 2.5, expected], rtol=0, atol=0
    )
