import math
import operator

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import pypto
from pypto.ir.dtypes import FROM_TORCH
from tests.ops.harness import (
    FLOATS,
    INTEGERS,
    all_pairs,
    check,
    exactly,
    generator,
    label,
    launch,
    randint,
    randn,
    specials,
    wrapping,
)

EITHER_ZERO = {"signed_zeros": False}
COMPARISONS = ["eq", "ne", "lt", "le", "gt", "ge", "greater"]
APPROXIMATE = """
    acos acosh asin asinh atan atanh cos cosh erf erfc exp exp2 expm1 log log10 log1p log2 rsqrt sin
    sinh tan tanh
""".split()  # noqa: SIM905


def like_torch(names, wrap=lambda function: function, *tolerance):
    return {n: (getattr(pypto, n), wrap(getattr(torch, n)), *tolerance) for n in names}


def sweep(dtype, count=4096):
    """Special values, then every magnitude, then the ranges where functions bend."""
    word = torch.int32 if dtype == torch.float32 else torch.int16
    patterns = randint(-(2**31), 2**31, count, dtype=word).view(dtype)
    unit = torch.rand(count, generator=generator()) * 2 - 1
    ranges = [unit, 1 + unit / 64, unit * 8, unit * 92]
    return torch.cat([specials(dtype), patterns, torch.cat(ranges).to(dtype)])


def unary_cases(dtype):
    ulps = {"ulps": 4 if dtype == torch.float32 else 1}
    # As in torch, FP32 sigmoid is 0 once exp(-x) overflows, where the true value is subnormal.
    underflow = {**ulps, "atol": 3e-39}
    return {
        **like_torch(APPROXIMATE, exactly, ulps),
        **like_torch(["sigmoid"], exactly, underflow),
        **like_torch(["abs", "neg", "ceil", "floor", "trunc", "round", "isfinite", "isnan"]),
        **like_torch(["sqrt", "reciprocal"], exactly),
        **like_torch(["relu", "sign"], exactly, EITHER_ZERO),
        "logical_not": (pypto.logical_not, lambda x: x == 0),
        "signbit": (pypto.signbit, lambda x: x.signbit() & ~x.isnan()),
        "cbrt": (pypto.cbrt, exactly(lambda x: torch.from_numpy(np.cbrt(x.numpy()))), ulps),
        "lrelu": (pypto.lrelu, F.leaky_relu),
        "lrelu 0.2": (lambda x: pypto.lrelu(x, negative_slope=0.2), lambda x: F.leaky_relu(x, 0.2)),
        **{
            f"round {places}": (
                lambda x, places=places: pypto.round(x, decimals=places),
                lambda x, places=places: x.float().round(decimals=places).to(x.dtype),
            )
            for places in (2, -1)
        },
        **{
            f"** {power}": (
                lambda x, power=power: x**power,
                exactly(lambda x, power=power: x**power),
                # As in torch, a square may overflow before its reciprocal is taken.
                underflow if power == -2 else ulps,
            )
            for power in (0, 1, 2, 3, 5, -1, -2, 0.5, -0.5, 1.5)
        },
    }


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("dtype", FLOATS, ids=label)
def test_float_functions(dtype):
    check(unary_cases(dtype), sweep(dtype))


@pytest.mark.full
@pytest.mark.filterwarnings("ignore:invalid value")
def test_float_functions_on_a_million_values():
    check(unary_cases(torch.float32), sweep(torch.float32, 200_000))


def test_logarithms_of_powers_are_exact():
    twos, tens = torch.arange(-149.0, 128), torch.arange(0.0, 11)
    cases = {
        "log2": (lambda x, y: pypto.log2(x), lambda x, y: twos),
        "log10": (lambda x, y: pypto.log10(y), lambda x, y: tens),
    }
    check(cases, (2 ** twos.double()).float(), (10 ** tens.double()).float())


def binary_cases(dtype):
    ulps = {"ulps": 4 if dtype == torch.float32 else 1}

    def in_fp32(function):
        return lambda a, b: function(a.float(), b.float()).to(a.dtype)

    def floored(a, b):
        return torch.from_numpy(np.floor_divide(a.numpy(), b.numpy()))

    def remainder(a, b):
        return torch.from_numpy(np.remainder(a.numpy(), b.numpy()))

    return {
        **like_torch(["add", "sub", "mul", "div", "copysign", "logical_and", *COMPARISONS]),
        **like_torch(["fmod"], exactly),
        **like_torch(["maximum", "minimum"], exactly, EITHER_ZERO),
        **like_torch(["hypot", "atan2", "pow"], exactly, ulps),
        "remainder": (pypto.remainder, in_fp32(remainder), EITHER_ZERO),
        "floor_div": (pypto.floor_div, in_fp32(floored)),
        "expand_exp_dif": (pypto.expand_exp_dif, in_fp32(lambda a, b: (a - b).exp()), ulps),
        "//": (operator.floordiv, lambda a, b: (a / b).floor()),
        "where": (lambda a, b: pypto.where(a > b, a, b), lambda a, b: torch.where(a > b, a, b)),
        "clip": (
            lambda a, b: pypto.clip(a, min=-b, max=b),
            lambda a, b: torch.minimum(torch.maximum(a, -b), b),
            EITHER_ZERO,
        ),
    }


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("dtype", FLOATS, ids=label)
def test_float_pairs(dtype):
    a, b = all_pairs(dtype)
    a, b = (torch.cat([x, randn(*x.shape, dtype=dtype, seed=i) * 5]) for i, x in enumerate((a, b)))
    check(binary_cases(dtype), a, b)


@pytest.mark.parametrize("rows", [5, pytest.param(0, marks=pytest.mark.full)])
def test_partly_valid_operands_broadcast(rows):
    a, b = randn(2, rows, 11) * 3, randn(1, 11, seed=1)
    cases = binary_cases(torch.float32)
    for name, (function, reference, *tolerance) in unary_cases(torch.float32).items():
        cases[f"unary {name}"] = (
            lambda a, b, f=function: f(a),
            lambda a, b, f=reference: f(a),
            *tolerance,
        )
    check(cases, a, b, partly=True)


def test_the_left_operand_decides_the_valid_shape():
    def shapes(a, b):
        a, b = (pypto.view(x, [4, 8], [0, 0], valid_shape=v) for x, v in ((a, [3, 5]), (b, [2, 7])))
        for name, (function, *_) in binary_cases(torch.float32).items():
            assert [int(size) for size in function(a, b).valid_shape] == [3, 5], name

    launch(shapes, randn(4, 8), randn(4, 8))


def in_python(function, result=None):
    """A reference on Python's unbounded ints."""

    def reference(a, b):
        values = [
            function(p, q) for p, q in zip(a.flatten().tolist(), b.flatten().tolist(), strict=True)
        ]
        low_bits = [(value + 2**63) % 2**64 - 2**63 for value in values]
        return torch.tensor(low_bits).reshape(a.shape).to(result or a.dtype)

    return reference


def integer_power(a, b):
    return pow(a, b, 2**64) if b >= 0 else a ** (b % 2) if abs(a) == 1 else 0


@pytest.mark.parametrize("dtype", [*INTEGERS, torch.uint64], ids=label)
def test_integers(dtype):
    width = 8 * dtype.itemsize
    pairs = {
        "add": operator.add,
        "sub": operator.sub,
        "mul": operator.mul,
        "maximum": max,
        "minimum": min,
        "gcd": math.gcd,
        "pow": integer_power,
        "floor_div": lambda a, b: b and a // b,
        "ceil_div": lambda a, b: b and -(-a // b),
        "remainder": lambda a, b: b and a % b,
        "bitwise_and": operator.and_,
        "bitwise_or": operator.or_,
        "bitwise_xor": operator.xor,
        "bitwise_left_shift": lambda a, b: a << b if 0 <= b < width else 0,
        "bitwise_right_shift": lambda a, b: a >> (b if 0 <= b < width else width),
    }
    singles = {
        **dict.fromkeys(["ceil", "floor", "trunc", "round"], operator.pos),
        "abs": abs,
        "neg": operator.neg,
        "bitwise_not": operator.invert,
        "relu": lambda a: max(a, 0),
        "sign": lambda a: (a > 0) - (a < 0),
    }
    flags = {"logical_not": operator.not_, "signbit": lambda a: a < 0, "isfinite": lambda a: True}
    cases = {name: (getattr(pypto, name), in_python(f)) for name, f in pairs.items()}
    for name, f in {**singles, **flags}.items():
        reference = in_python(lambda a, b, f=f: f(a), torch.bool if name in flags else None)
        cases[name] = (lambda a, b, name=name: getattr(pypto, name)(a), reference)
    for name in COMPARISONS[:-1]:
        cases[name] = (getattr(pypto, name), in_python(getattr(operator, name), torch.bool))
    cases |= {
        "div": (pypto.div, lambda a, b: a.float() / b.float()),
        "copysign": (pypto.copysign, lambda a, b: a.float().copysign(b.float())),
        "logical_and": (pypto.logical_and, lambda a, b: (a.long() != 0) & (b.long() != 0)),
        "exp2": (lambda a, b: pypto.exp2(a), lambda a, b: a.float().exp2(), {"ulps": 4}),
        "expm1": (lambda a, b: pypto.expm1(a), lambda a, b: a.float().expm1(), {"ulps": 4}),
        **{
            f"round {n}": (
                lambda a, b, n=n: pypto.round(a, n),
                in_python(lambda a, b, n=n: round(a, n)),
            )
            for n in (-1, -2, -19, -20)
        },
        "< 2**63": (lambda a, b: a < 2**63, in_python(lambda a, b: a < 2**63, torch.bool)),
        "== 2**64": (lambda a, b: a == 2**64, in_python(lambda a, b: False, torch.bool)),
        "** 5": (lambda a, b: a**5, in_python(lambda a, b: a**5)),
        "** 0": (lambda a, b: a**0, in_python(lambda a, b: 1)),
        "** -3": (lambda a, b: a**-3, in_python(lambda a, b: integer_power(a, -3))),
        "** 0.5": (lambda a, b: a**0.5, lambda a, b: a.float().double().sqrt().float()),
        "100 % b": (lambda a, b: 100 % b, in_python(lambda a, b: b and 100 % b)),
        "1 << b": (
            lambda a, b: pypto.bitwise_left_shift(1, b),
            in_python(lambda a, b: 1 << b if 0 <= b < width else 0),
        ),
        "< 2.5": (lambda a, b: a < 2.5, in_python(lambda a, b: a < 2.5, torch.bool)),
        "== 2.5": (lambda a, b: a == 2.5, in_python(lambda a, b: False, torch.bool)),
        "> -300": (lambda a, b: a > -300, in_python(lambda a, b: a > -300, torch.bool)),
        "clip": (
            lambda a, b: pypto.clip(a, -300, 6.0),
            in_python(lambda a, b: max(-300, min(a, 6))),
        ),
        "+ -1": (lambda a, b: a + -1, wrapping(lambda a, b: a - 1)),
    }
    check(cases, *all_pairs(dtype))


def test_booleans():
    a, b = torch.tensor([False, False, True, True]), torch.tensor([False, True, False, True])
    cases = like_torch(["logical_and", "bitwise_and", "bitwise_or", "bitwise_xor", "eq", "ne"])
    cases["not"] = (
        lambda a, b: [pypto.logical_not(a), pypto.bitwise_not(b)],
        lambda a, b: [~a, ~b],
    )
    check(cases, a, b)


@pytest.mark.parametrize("dtype", FLOATS, ids=label)
def test_scalars_take_the_tensors_dtype(dtype):
    def element(number):
        return pypto.Element(FROM_TORCH[dtype], number)

    def scalar(number):
        return torch.tensor([number], dtype=dtype)

    cases = {
        "+": (lambda x: [x + 0.1, 0.1 + x], lambda x: [x + scalar(0.1)] * 2),
        "-": (lambda x: [x - 3, 0.1 - x], lambda x: [x - 3, scalar(0.1) - x]),
        "*": (lambda x: [np.float32(0.1) * x, x * element(0.1)], lambda x: [x * scalar(0.1)] * 2),
        "zeros": (lambda x: [x * 0.0, x * -0.0], lambda x: [x * 0.0, x * -0.0]),
        "/": (lambda x: [x / 3, 3 / x, 1.0 / x], lambda x: [x / scalar(3), 3 / x, 1 / x]),
        "rpow": (lambda x: 2**x, exactly(lambda x: 2**x), {"ulps": 4}),
        "unary": (lambda x: [-x, +x], lambda x: [-x, x]),
        "constant": (lambda x: x * pypto.min(2, 5), lambda x: x * 2),
        "compare": (
            lambda x: [x >= 1, x < 0.5, x != element(2)],
            lambda x: [x >= 1, x < 0.5, x != 2],
        ),
        "bounds": (
            lambda x: [pypto.maximum(1, x), pypto.minimum(x, -math.inf), pypto.clip(x, max=2)],
            lambda x: [x.clamp(min=1), x.clamp(max=-math.inf), x.clamp(max=2)],
        ),
        "where": (
            lambda x: [pypto.where(x > 0, x, element(-math.inf)), pypto.where(x > 0, 1, 0.5)],
            lambda x: [torch.where(x > 0, x, -math.inf), torch.where(x > 0, 1.0, 0.5)],
        ),
        "ScalarDivS": (
            lambda x: [
                pypto.pypto_impl.ScalarDivS(x, element(127), flag) for flag in (False, True)
            ],
            lambda x: [x / scalar(127), scalar(127) / x],
        ),
    }
    check(cases, specials(dtype))


def test_mixed_types_where_they_are_allowed():
    half, brain = randn(3, 8, dtype=torch.float16).abs(), randn(3, 8, dtype=torch.bfloat16, seed=1)
    single, whole = randn(3, 8, seed=2), randint(0, 4, 8)
    cases = {
        "pow": (
            lambda h, b, s, i: [h**b, h**s, h**i, i**s],
            lambda h, b, s, i: [h.float() ** b.float(), h.float() ** s, h ** i.half(), i**s],
            {"ulps": 4},
        ),
        "logical_and": (
            lambda h, b, s, i: pypto.logical_and(h, i),
            lambda h, b, s, i: h.logical_and(i),
        ),
        "prelu": (lambda h, b, s, i: pypto.prelu(s, s[0]), lambda h, b, s, i: F.prelu(s, s[0])),
        "axpy_": (
            lambda h, b, s, i: [pypto.axpy_(s, h[:1], alpha=0.5), s],
            lambda h, b, s, i: [s + 0.5 * h[:1].float()] * 2,
        ),
    }
    check(cases, half, brain, single, whole)


def test_where_takes_packed_flags():
    flags = randint(0, 256, 3, 2, dtype=torch.uint8)
    mask = torch.from_numpy(np.unpackbits(flags.numpy(), axis=1, bitorder="little")).bool()
    case = (lambda f, x: pypto.where(f, x, 0.0), lambda f, x: torch.where(mask, x, 0.0))
    check({"where": case}, flags, randn(3, 16))
