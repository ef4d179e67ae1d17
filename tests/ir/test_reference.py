import math

import pytest
import torch

from pypto.ir import reference
from pypto.ir.dtypes import UINT64

NUMBERS = [0, 1, 6, 2**63 - 1, 2**63, 3 * 2**62, 2**64 - 1]
RULES = {
    "abs": lambda a, b: a,
    "minimum": min,
    "maximum": max,
    "floor_divide": lambda a, b: b and a // b,
    "fmod": lambda a, b: b and a % b,
    "gcd": math.gcd,
}


@pytest.mark.parametrize("fn", RULES)
def test_the_top_bit_of_a_uint64_is_no_sign(fn):
    row = torch.tensor([NUMBERS], dtype=torch.uint64)
    result = reference.elementwise(fn, [row.T] if fn == "abs" else [row.T, row], UINT64)
    found = result.expand(len(NUMBERS), len(NUMBERS)).tolist()
    assert found == [[RULES[fn](a, b) for b in NUMBERS] for a in NUMBERS]
