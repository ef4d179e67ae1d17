"""Operations that use memory of their own, inside run-time loops and branches."""

import pytest
import torch
import torch.nn.functional as F

import pypto
from pypto import DYNAMIC, Tensor
from tests.ops.harness import check, launch, randint, randn


@pytest.mark.parametrize("style", ["jit", "function"])
def test_in_place_operations_carry_through_a_loop(style):
    def body(x, index, total, marks, lower):
        counts = pypto.zeros(1, 9)
        for i in pypto.loop(5):
            row, at = x[i : i + 1], index[i : i + 1]
            counts.scatter_(1, at, row, reduce="add")
            total.axpy_(row.gather(1, at % 4), 2.0)
            if pypto.cond(i % 2 == 1):
                pypto.index_put_(marks, (at[0, :1],), row[:, :1])
                lower.tril_(3 - i)
        marks[9:] = counts.transpose(0, 1)

    x, index = randint(1, 9, 5, 4, dtype=torch.float32), randint(0, 9, 5, 4, dtype=torch.int64)
    total, marks, lower = torch.zeros(1, 4), torch.zeros(18, 1), torch.ones(4, 4)
    launch(body, x, index, total, marks, lower, style=style)
    expected = torch.zeros(18).index_add(0, index.flatten() + 9, x.flatten())
    for i in (1, 3):
        expected[index[i, 0]] = x[i, 0]
    assert torch.equal(marks[:, 0], expected)
    assert torch.equal(total, 2 * x.gather(1, index % 4).sum(0, True))
    assert torch.equal(lower, torch.ones(4, 4).tril())


@pytest.mark.parametrize("backend", ["cpu", "sim"])
def test_blocks_of_a_dynamic_batch(backend):
    @pypto.jit
    def kernel(
        x: Tensor([DYNAMIC, 3, 10]),
        w: Tensor(),
        filtered: Tensor([DYNAMIC, 4, 10]),
        routed: Tensor([DYNAMIC, 3, 10]),
        copy: Tensor([DYNAMIC, 3, 10]),
    ):
        pypto.set_vec_tile_shapes(2, 2, 8)
        pypto.set_cube_tile_shapes([16, 16], [16, 16], [16, 16])
        for start in pypto.loop(0, x.shape[0], 4):
            block = x[start : start + 4]
            filtered[start:] = pypto.conv(block, w, pypto.DT_FP32, [1], [1, 1], [1])
            values, positions = block.topk(2)
            routed[start:] = pypto.zeros(4, 3, 10).scatter(-1, positions, values.softmax(-1))
        copy[:] = x.clone()

    for batch in (9, 2, 0):
        x, w = randn(batch, 3, 10), randn(4, 3, 3)
        results = [torch.zeros(batch, channels, 10) for channels in (4, 3, 3)]
        with pypto.backend(backend):
            kernel(x, w, *results)
        values, positions = x.topk(2)
        routed = torch.zeros_like(x).scatter(-1, positions, values.softmax(-1))
        torch.testing.assert_close(results, [F.conv1d(x, w, padding=1), routed, x])


def test_an_operand_may_have_no_elements():
    def alike(function):
        return function, function

    cases = {
        "arithmetic": alike(lambda x, y: (x * 2 + y[:1]).sinh()),
        "sum": alike(lambda x, y: [x.sum(0), x.sum(1), x.cumsum(0), x.softmax(1)]),
        "shapes": alike(lambda x, y: [x.transpose(0, 1), x.tril(), x.unsqueeze(0)]),
        "matmul": alike(lambda x, y: [x.transpose(0, 1) @ x, x @ y.transpose(0, 1)]),
        "concat": (lambda x, y: pypto.concat([x, y, x]), lambda x, y: y),
        "pad": (lambda x, y: x.pad([0, 0, 0, 2], value=1), lambda x, y: torch.ones(2, 6)),
        "topk": (lambda x, y: [x.topk(2)[0], y.topk(0)[0]], lambda x, y: [x[:, :2], y[:, :0]]),
        "gather": (lambda x, y: y.gather(0, pypto.cast(x, pypto.DT_INT32)), lambda x, y: x),
        "scatter": (lambda x, y: y.scatter(0, pypto.cast(x, pypto.DT_INT32), x), lambda x, y: y),
        "gathermask": (lambda x, y: x.gathermask(1), lambda x, y: x[:, ::2]),
        "quant_mx": (lambda x, y: x.quant_mx()[0], lambda x, y: x.to(torch.float8_e4m3fn)),
    }
    check(cases, torch.zeros(0, 6), randn(3, 6))


def test_narrow_parameters():
    @pypto.jit
    def kernel(
        x: Tensor(),
        nibbles: Tensor([], pypto.DT_FP4_E2M1),
        pairs: Tensor([], pypto.DT_FP4_E2M1X2),
        decoded: Tensor(),
        fp8: Tensor(),
    ):
        values, _ = pypto.quant_mx(x, pypto.DT_FP4_E2M1X2)
        nibbles[:] = values
        pairs[:] = values
        decoded[:] = pypto.cast(nibbles, pypto.DT_FP32)
        fp8[:] = x

    x = torch.tensor([[6, -0.5, 1, 3] * 16]).bfloat16()
    nibbles, pairs = torch.zeros(2, 1, 32, dtype=torch.uint8)
    decoded, fp8 = torch.zeros(1, 64), torch.zeros(1, 64, dtype=torch.float8_e4m3fn)
    kernel(x, nibbles, pairs, decoded, fp8)
    assert nibbles.tolist() == pairs.tolist() == [[0x97, 0x52] * 16]
    assert decoded.tolist() == fp8.tolist() == x.tolist()
