"""Operations that regroup axes, on seeded shapes with unit, odd and vector-sized axes."""

import random

import pytest
import torch
import torch.nn.functional as F

import pypto
from tests.ops.harness import check, randint, randn

SIZES = [1, 1, 2, 3, 5, 8, 16, 17, 32, 33, 64, 70]
SEEDS = [0, 1, *(pytest.param(seed, marks=pytest.mark.full) for seed in range(2, 60))]


def alike(function):
    return function, function


@pytest.mark.parametrize("seed", SEEDS)
def test_any_shape(seed):
    choose, partly = random.Random(seed), seed % 2 == 1
    rank = choose.randint(2, 4)
    shape = [choose.choice(SIZES if axis >= rank - 2 else SIZES[:4]) for axis in range(rank)]
    dim, order = choose.randrange(rank), choose.sample(range(rank), rank)
    k, diagonal = choose.randint(1, shape[dim]), choose.randint(-4, 4)
    padding = [choose.randrange(3) for _ in range(2 * choose.randint(1, rank))]
    narrow = [choose.choice([1, size]) for size in shape]
    x, y = randn(*shape, seed=seed), randn(*narrow, seed=seed + 1)
    index = randint(0, shape[dim], *shape, dtype=torch.int64, seed=seed)

    def positions(x, descending):
        return x.argsort(dim=dim, descending=descending, stable=True).int()

    cases = {
        "broadcast": alike(lambda x, y, i: [y - x, y >= x, x.hypot(y), y.maximum(x)]),
        "where": (
            lambda x, y, i: pypto.where(y > 0, 1.0, x),
            lambda x, y, i: torch.where(y > 0, 1.0, x),
        ),
        "reductions": alike(lambda x, y, i: [x.amax(dim), x.softmax(dim), x.cumsum(dim)]),
        "var": alike(lambda x, y, i: x.var(dim, correction=0, keepdim=True)),
        "layout": alike(lambda x, y, i: [x.permute(order).triu(diagonal), x.tril(diagonal)]),
        "pad": (
            lambda x, y, i: x.pad(padding, value=2.5),
            lambda x, y, i: F.pad(x, padding, value=2.5),
        ),
        "topk": (
            lambda x, y, i: [x.topk(k, dim)[1], pypto.argsort(x, dim)],
            lambda x, y, i: [positions(x, True).narrow(dim, 0, k), positions(x, False)],
        ),
        "gather": alike(lambda x, y, i: x.gather(dim, i)),
        "scatter": (
            lambda x, y, i: x.scatter(dim, i, x, reduce="add"),
            lambda x, y, i: x.scatter_add(dim, i, x),
        ),
        "one_hot": (
            lambda x, y, i: pypto.one_hot(i, shape[dim]),
            lambda x, y, i: F.one_hot(i, shape[dim]),
        ),
        "patterns": (
            lambda x, y, i: [*pypto.deinterleave(x), x.gathermask(5)],
            lambda x, y, i: [x[..., ::2], x[..., 1::2], x[..., 2::4]],
        ),
        "interleave": (
            lambda x, y, i: pypto.deinterleave(*pypto.interleave(x, -x)),
            lambda x, y, i: [x, -x],
        ),
        "matmul": (
            lambda x, y, i: x.matmul(x, pypto.DT_FP32, b_trans=True),
            lambda x, y, i: (x.double() @ x.double().mT).float(),
        ),
    }
    check(cases, x, y, index, partly=partly, ulps=8, atol=2e-5)
