import math

import pytest
import torch

import pypto
from pypto.ir.dtypes import FROM_TORCH
from tests.ops.harness import FLOATS, check

KEY, COUNTER = 0xFEDCBA9876543210, 0x0123456789ABCDEF


def philox(counter, key):
    for _ in range(10):
        high0, low0 = divmod(0xD2511F53 * counter[0], 2**32)
        high1, low1 = divmod(0xCD9E8D57 * counter[2], 2**32)
        counter = [high1 ^ counter[1] ^ key[0], low1, high0 ^ counter[3] ^ key[1], low0]
        key = [(key[0] + 0x9E3779B9) % 2**32, (key[1] + 0xBB67AE85) % 2**32]
    return counter


def uniforms(count, bits, key=KEY):
    stream, key = divmod(COUNTER, 2**32)[::-1], divmod(key, 2**32)[::-1]
    words = [word for block in range(count // 4 + 1) for word in philox([block, 0, *stream], key)]
    return torch.tensor([word % 2**bits / 2**bits for word in words[:count]], dtype=torch.float64)


def normals(count):
    u, v = uniforms(count + count % 2, 23).view(-1, 2).T
    radius = (-2 * u.clamp(min=1e-7).log()).sqrt()
    return (radius * torch.stack([(math.tau * v).sin(), (math.tau * v).cos()])).T.flatten()[:count]


def test_the_reference_gives_the_published_answer_for_zeros():
    assert philox([0] * 4, [0, 0]) == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]


@pytest.mark.parametrize(("dtype", "bits"), list(zip(FLOATS, (23, 10, 7), strict=True)))
def test_streams(dtype, bits):
    arguments = [KEY], [99, COUNTER], [1], FROM_TORCH[dtype]
    cases = {
        "uniform": (
            lambda: pypto.uniform([7, 9], *arguments),
            lambda: uniforms(63, bits).view(7, 9).to(dtype),
        ),
        "normal": (
            lambda: pypto.normal([5, 9], *arguments),
            lambda: normals(45).view(5, 9).to(dtype),
            {"ulps": 1, "atol": 2e-6},
        ),
    }
    check(cases)


def test_the_key_may_be_read_at_run_time():
    case = (
        lambda seed: pypto.uniform([8], [seed[0]], [0, COUNTER], [3], pypto.DT_FP32),
        lambda seed: uniforms(8, 23, key=2**40 + 5).float(),
    )
    check({"uniform": case}, torch.tensor([2**40 + 5]))
