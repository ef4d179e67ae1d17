"""ptoas accepts the kernels, and their C++, built for the host, gives the interpreter's values."""

import pytest

from tests.npu.harness import TiledRandomProgram, check, traced
from tests.npu.operations import CASES

pytestmark = pytest.mark.full


@pytest.mark.parametrize("name", CASES)
def test_operations(arch, card, name):
    make, tolerance = CASES[name]
    check(card, *traced(*make()), rtol=tolerance, atol=tolerance / 4)


@pytest.mark.parametrize("seed", range(20))
def test_random_programs(arch, card, seed):
    built = TiledRandomProgram(seed + 1000 * (arch == "DAV_3510"))
    check(card, built.program(), built.arguments())
