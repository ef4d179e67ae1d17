"""ptoas accepts the kernels, and their C++, built for the host, gives the interpreter's values."""

import pytest

import pypto
from pypto_lab.gallery import EXAMPLES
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


@pytest.mark.parametrize("name", EXAMPLES)
def test_gallery(arch, card, name):
    """As a user launches it, so the first launch is also compared with the CPU back end."""
    example = EXAMPLES[name]
    arguments = example.arguments("small")
    expected = example.expected(arguments)
    with pypto.backend("npu"):
        example.kernel(*arguments)
    assert card.launches
    example.check(arguments, expected)
