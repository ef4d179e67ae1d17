"""ptoas accepts the kernels, and their C++, built for the host, gives the interpreter's values."""

import pytest
import torch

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


@pytest.mark.parametrize(
    "image, kernel, groups", [((21,), (3,), 1), ((9, 21), (3, 2), 1), ((9, 21), (3, 2), 4)]
)
def test_convolution_reads_patches_that_overlap(arch, card, image, kernel, groups):
    @pypto.jit
    def convolve(x: pypto.Tensor(), w: pypto.Tensor(), out: pypto.Tensor()):
        pypto.set_vec_tile_shapes(*(2, 4, 8, 32)[-len(x.shape) :])
        ones = [1] * len(image)
        out[:] = pypto.conv(x, w, pypto.DT_FP32, ones, ones * 2, ones, groups=groups)

    x = torch.randint(-4, 5, (2, 4, *image)).float()
    w = torch.randint(-4, 5, (4, 4 // groups, *kernel)).float()
    out = torch.ones(2, 4, *(size + 3 - width for size, width in zip(image, kernel, strict=True)))
    check(card, *traced(convolve, x, w, out))
