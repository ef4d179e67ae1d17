import math

import pytest
import torch

import pypto
from tests.ops.harness import (
    FLOATS,
    check,
    exactly,
    label,
    randint,
    randn,
    specials,
    wrapping,
)


def along(name, dim, wrap=lambda function: function, **keywords):
    return (
        lambda x: getattr(pypto, name)(x, dim, **keywords),
        wrap(lambda x: torch.atleast_1d(getattr(torch, name)(x, dim, **keywords))),
    )


def as_int32(function):
    return lambda x: function(x).int()


def best(x, k, dim, largest):
    values, positions = x.sort(dim=dim, descending=largest, stable=True)
    return values.narrow(dim, 0, k), positions.narrow(dim, 0, k).int()


def float_cases(dtype, dims):
    rounding = {"ulps": 16, "atol": 1e-5} if dtype == torch.float32 else {"ulps": 1}
    cases = {}
    for dim in dims:
        keepdim = dim < 0
        for name in ("sum", "prod", "var", "amax", "amin"):
            exact = name in ("amax", "amin")
            cases[f"{name} {dim}"] = (
                *along(name, dim, exactly, keepdim=keepdim),
                {} if exact else rounding,
            )
        for name in ("argmax", "argmin"):
            cases[f"{name} {dim}"] = along(name, dim, as_int32, keepdim=keepdim)
        for name in ("cumsum", "cumprod", "softmax"):
            cases[f"{name} {dim}"] = (*along(name, dim, exactly), rounding)
        cases[f"argsort {dim}"] = (
            lambda x, dim=dim: pypto.argsort(x, dim, descending=dim < 0),
            lambda x, dim=dim: x.argsort(dim=dim, descending=dim < 0, stable=True).int(),
        )
        cases[f"topk {dim}"] = (
            lambda x, dim=dim: pypto.topk(x, 3, dim, largest=dim < 0),
            lambda x, dim=dim: best(x, 3, dim, dim < 0),
        )
    cases["var of all"] = (pypto.var, exactly(lambda x: x.var().reshape(1)), rounding)
    cases["var of two"] = (
        lambda x: x.var([0, -1], correction=0, keepdim=True),
        exactly(lambda x: x.var([0, -1], correction=0, keepdim=True)),
        rounding,
    )
    return cases


@pytest.mark.parametrize("dtype", FLOATS, ids=label)
def test_floats(dtype):
    x = randn(3, 4, 37, dtype=dtype)
    x[0, 0, 3], x[0, 1, 5], x[1, 0, 0], x[2, 2] = math.nan, math.inf, -math.inf, -math.inf
    x[1, 1, 7] = x[1, 1, 30] = 9
    check(float_cases(dtype, (-1, 0)), x)


def test_only_valid_elements_take_part():
    check(float_cases(torch.float32, (-1, 1)), randn(3, 5, 21), partly=True)


def test_one_axis_reduces_to_shape_1():
    check({name: along(name, 0, exactly) for name in ("amax", "amin")}, randn(100))


def test_nothing_valid_gives_the_identity():
    def constant(value):
        return lambda x: torch.full((4,), value)

    cases = {
        "sum": (lambda x: x.sum(-1), constant(0.0)),
        "prod": (lambda x: pypto.prod(x, -1), constant(1.0)),
        "amax": (lambda x: x.amax(-1), constant(-math.inf)),
        "amin": (lambda x: x.amin(-1), constant(math.inf)),
        "rows": (lambda x: [x.sum(0), x.cumsum(1), x.softmax(1)], lambda x: [x.sum(0), x, x]),
        "topk": (
            lambda x: x.topk(2),
            lambda x: [torch.full((4, 2), -math.inf), torch.zeros(4, 2, dtype=torch.int32)],
        ),
    }
    check(cases, torch.zeros(4, 0), partly=True)


@pytest.mark.parametrize("dtype", [torch.int8, torch.uint8, torch.int16, torch.int32], ids=label)
def test_integers(dtype):
    limits = specials(dtype)
    x = torch.stack([limits, limits.flip(0), randint(1, 4, len(limits), dtype=dtype)])
    cases = {
        f"{n} {d}": along(n, d, wrapping) for n in ("sum", "prod", "amax", "amin") for d in (0, 1)
    }
    cases["cumsum"] = along("cumsum", 1)
    cases["topk"] = (
        lambda x: pypto.topk(x, 4, algo=pypto.TopKAlgo.RADIX_SELECT),
        lambda x: best(x, 4, 1, True),
    )
    check(cases, x)


@pytest.mark.parametrize("dtype", FLOATS, ids=label)
def test_rms_norm(dtype):
    def reference(x, gamma, epsilon):
        return (x.double() * (x.double().square().mean(-1, True) + epsilon).rsqrt() * gamma).to(
            dtype
        )

    cases = {
        "plain": (lambda x, g: pypto.rms_norm(x), lambda x, g: reference(x, 1, 1e-6)),
        "weighted": (
            lambda x, g: pypto.rms_norm(x, gamma=g, epsilon=0.5),
            lambda x, g: reference(x, g, 0.5),
        ),
    }
    check(
        cases,
        randn(2, 3, 70, dtype=dtype) * 300,
        randn(70, dtype=dtype),
        ulps=4 if dtype == torch.float32 else 1,
    )


@pytest.mark.parametrize("partly", [False, True])
def test_sort32_and_mrgsort(partly):
    def pairs(x, start):
        values, positions = x.sort(descending=True, stable=True)
        return torch.stack([values.view(torch.int32), (positions + start).int()], -1).flatten(1)

    def bits(x):
        return pypto.view(x, dtype=pypto.DT_INT32)

    cases = {
        "sort32": (
            lambda x: bits(pypto.sort32(x, index=100)),
            lambda x: torch.cat(
                [pairs(run, 100 + 32 * i) for i, run in enumerate(x.split(32, 1))], 1
            ),
        ),
        "mrgsort": (lambda x: bits(x.sort32().mrgsort(32)), lambda x: pairs(x, 0)),
    }
    check(cases, randn(3, 75), partly=partly)
