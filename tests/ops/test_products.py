import pytest
import torch
import torch.nn.functional as F

import pypto
from pypto import experimental
from pypto.ir.dtypes import FROM_TORCH
from tests.ops.harness import FLOATS, check, label, randint, randn

E4M3, E5M2, E8M0 = torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e8m0fnu
SUMMATION = {"ulps": 1, "atol": 2e-5}


def product(a, b):
    return a.double() @ b.double()


def masked(scale):
    return (scale.view(torch.int32) & -0x2000).view(torch.float32)


@pytest.mark.parametrize(
    ("dtype", "partly"),
    [*((dtype, False) for dtype in [*FLOATS, torch.int8]), (torch.float16, True)],
    ids=label,
)
def test_matmul(dtype, partly):
    shapes = (2, 1, 7, 33), (1, 3, 33, 19)
    if dtype == torch.int8:
        a, b = (randint(-128, 128, *shape, dtype=dtype) for shape in shapes)
    else:
        a, b = (randn(*shape, dtype=dtype) for shape in shapes)
    wide = torch.int32 if dtype == torch.int8 else torch.float32
    cases = {
        "@": (
            lambda a, b: a @ b,
            lambda a, b: product(a, b).to(wide if dtype == torch.int8 else dtype),
        ),
        "transposed": (
            lambda a, b: pypto.matmul(b, a, FROM_TORCH[wide], a_trans=True, b_trans=True),
            lambda a, b: product(a, b).mT.to(wide),
        ),
    }
    check(cases, a, b, partly=partly, **SUMMATION)


def test_int4_products_accumulate_in_int32():
    case = (lambda a, b: pypto.cast(a, pypto.DT_INT4) @ pypto.cast(b, pypto.DT_INT4), torch.matmul)
    check({"@": case}, randint(-8, 8, 5, 32), randint(-8, 8, 32, 6, seed=1))


def test_an_empty_k_gives_zeros():
    check({"@": (lambda a, b: a @ b,) * 2}, torch.zeros(3, 0), torch.zeros(0, 5), partly=True)


def test_int8_extras():
    a, b = (
        randint(-128, 128, 2, 9, 40, dtype=torch.int8),
        randint(-128, 128, 2, 40, 12, dtype=torch.int8, seed=1),
    )
    bias, scales = randint(-9000, 9000, 2, 1, 12), randn(1, 12) / 300
    packed = scales.view(torch.int32).long() & 0xFFFFFFFF | 1 << 46

    def extras(out_dtype, **keys):
        def run(a, b, bias, packed):
            given = {"bias_tensor": bias, "scale_tensor": packed}
            params = {key: given.get(key, value) for key, value in keys.items()}
            return pypto.matmul(a, b, out_dtype, extend_params=params)

        return run

    total = product(a, b).float()
    relu = pypto.ReLuType.RELU
    cases = {
        "bias": (
            extras(pypto.DT_INT32, bias_tensor=True, scale=0.0),
            lambda *_: (total + bias).int(),
        ),
        "scale": (
            extras(pypto.DT_FP16, scale=0.013, relu_type=relu),
            lambda *_: (total.relu() * masked(torch.tensor(0.013))).half(),
        ),
        "everything": (
            extras(pypto.DT_INT8, bias_tensor=True, relu_type=relu, scale_tensor=True),
            lambda *_: (
                ((total + bias).relu() * masked(scales)).round().clamp(-128, 127).to(torch.int8)
            ),
        ),
    }
    check(cases, a, b, bias, packed.to(torch.uint64))


def test_tf32_rounding():
    x = torch.tensor([[1 + 2.0**-11, 1 + 3 * 2.0**-11, -1 - 2.0**-11, 1 + 2.0**-12]])
    expected = {
        pypto.TransMode.CAST_NONE: x,
        pypto.TransMode.CAST_RINT: torch.tensor([[1, 1 + 2.0**-9, -1, 1]]),
        pypto.TransMode.CAST_ROUND: torch.tensor([[1 + 2.0**-10, 1 + 2.0**-9, -1 - 2.0**-10, 1]]),
    }
    cases = {
        mode.name: (
            lambda x, eye, mode=mode: x.matmul(
                eye, pypto.DT_FP32, extend_params={"trans_mode": mode}
            ),
            lambda *_, rounded=rounded: rounded,
        )
        for mode, rounded in expected.items()
    }
    check(cases, x, torch.eye(4))


def test_fp8_and_scaled_products():
    a, b = randn(2, 5, 96, dtype=E4M3), randn(2, 96, 7, dtype=E5M2)
    scale_a = randint(124, 130, 5, 2, 2, dtype=torch.uint8).view(E8M0)
    scale_b = randint(124, 130, 2, 7, 2, dtype=torch.uint8, seed=1).view(E8M0)
    k = torch.arange(96)
    factor_a, factor_b = (
        scale_a.float()[:, k // 64, k // 32 % 2],
        scale_b.float()[k // 64, :, k // 32 % 2],
    )
    scaled = product(a.float() * factor_a, b.float() * factor_b).float()

    def flipped(a, b, sa, sb):
        return pypto.scaled_mm(
            a.transpose(1, 2),
            b.transpose(1, 2),
            pypto.DT_FP32,
            sa.transpose(0, 1),
            sb.transpose(0, 1),
            a_trans=True,
            b_trans=True,
            scale_a_trans=True,
            scale_b_trans=True,
        )

    def fp4(x):
        return pypto.cast(x, pypto.DT_FP4_E2M1)

    grid = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    a4, b4 = (grid[randint(0, 8, *x.shape)] for x in (a, b))
    cases = {
        "matmul": (
            lambda a, b, *_: pypto.matmul(a, b, pypto.DT_BF16),
            lambda *_: product(a, b).bfloat16(),
        ),
        "scaled": (
            lambda a, b, sa, sb, *_: pypto.scaled_mm(a, b, pypto.DT_FP32, sa, sb),
            lambda *_: scaled,
        ),
        "flipped": (lambda *tensors: flipped(*tensors[:4]), lambda *_: scaled),
        "fp4": (
            lambda a, b, sa, sb, a4, b4: pypto.scaled_mm(fp4(a4), fp4(b4), pypto.DT_FP32, sa, sb),
            lambda *_: product(a4 * factor_a, b4 * factor_b).float(),
        ),
    }
    check(cases, a, b, scale_a, scale_b, a4, b4, **SUMMATION)


@pytest.mark.parametrize(
    ("dtype", "image", "kernel", "strides", "paddings", "dilations", "groups"),
    [
        (torch.float16, [20], [3], [2], [1, 2], [2], 1),
        (torch.float32, [9, 12], [3, 2], [1, 2], [1, 1, 0, 3], [1, 2], 2),
        (torch.bfloat16, [4, 5, 6], [2, 3, 1], [1, 1, 2], [0, 1, 1, 1, 0, 0], [2, 1, 1], 4),
        (torch.float16, [9, 21], [3, 2], [2, 1], [1, 0, 2, 2], [1, 3], 8),
        (torch.float32, [67, 70], [3, 3], [1, 1], [1, 1, 1, 1], [1, 1], 1),
    ],
    ids=["1d", "2d", "3d", "depthwise", "several bands"],
)
def test_conv(dtype, image, kernel, strides, paddings, dilations, groups):
    def convolve(x, w, bias):
        extras = {"bias_tensor": bias, "relu_type": pypto.pypto_impl.ConvReLuType.RELU}
        return pypto.conv(
            x,
            w,
            FROM_TORCH[dtype],
            strides,
            paddings,
            dilations,
            groups=groups,
            extend_params=extras,
        )

    def reference(x, w, bias):
        last_axis_first = torch.tensor(paddings).view(-1, 2).flip(0).flatten().tolist()
        padded = F.pad(x.double(), last_axis_first)
        function = getattr(F, f"conv{len(image)}d")
        return (
            function(padded, w.double(), bias.double(), strides, 0, dilations, groups)
            .relu()
            .to(dtype)
        )

    x, w = randn(2, 8, *image, dtype=dtype), randn(8, 8 // groups, *kernel, dtype=dtype)
    check({"conv": (convolve, reference)}, x, w, randn(8), **SUMMATION)


def test_conv_of_a_partly_valid_input():
    def convolve(x, w):
        block = pypto.view(x, [3, 2, 16], [0, 0, 0])
        return pypto.conv(block, w, pypto.DT_FP32, [2], [1, 1], [1]).fillpad()

    def reference(x, w):
        return F.pad(F.conv1d(x, w, stride=2, padding=1), [0, 3, 0, 0, 0, 1])

    check({"conv": (convolve, reference)}, randn(2, 2, 10), randn(4, 2, 3), **SUMMATION)


@pytest.mark.parametrize("partly", [False, True])
def test_attention_blocks(partly):
    def block(scores):
        weights = (scores * 0.5 - (scores * 0.5).amax(0, True)).exp()
        return weights.bfloat16(), (scores * 0.5).amax(0, True), weights.sum(0, True)

    def merged(first, second, *_):
        (_, *one), (_, *two) = (experimental.online_softmax(s, 0.5) for s in (first, second))
        return experimental.online_softmax_update(*one, first, *two, second)

    def merged_reference(first, second, *_):
        _, largest, total = block(torch.cat([first, second]))
        return largest, total, sum(s * (block(s)[1] - largest).exp() for s in (first, second))

    cases = {
        "online_softmax": (
            lambda s, *_: experimental.online_softmax(s, 0.5),
            lambda s, *_: block(s),
        ),
        "online_softmax_update": (merged, merged_reference),
        "transposed_batchmatmul": (
            lambda s, t, a, b: experimental.transposed_batchmatmul(a, b, pypto.DT_FP16),
            lambda s, t, a, b: torch.einsum("mbk,bkn->mbn", a.double(), b.double()).half(),
        ),
        "nop": (lambda *tensors: experimental.nop(tensors) * 0, lambda *_: torch.zeros(1, 1).int()),
    }
    a, b = randn(5, 3, 16, dtype=torch.float16), randn(3, 16, 9, dtype=torch.float16)
    check(cases, randn(6, 10), randn(6, 10, seed=1), a, b, partly=partly, **SUMMATION)
