import bisect
import math
from fractions import Fraction

import pytest
import torch

import pypto
from pypto import CastMode, SaturationMode
from pypto.ir.dtypes import FROM_TORCH
from tests.ops.harness import FLOATS, INTEGERS, check, label, randint, randn, specials

MODES = [mode for mode in CastMode if mode not in (CastMode.CAST_NONE, CastMode.CAST_ODD)]
E2M1 = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0]
E1M2 = [step / 4 for step in range(8)]
FP8 = [torch.float8_e4m3fn, torch.float8_e5m2]


def pick(number, below, above, below_is_even, mode):
    """Which of two neighbouring magnitudes `mode` gives for a number between them."""
    size = abs(Fraction(number))
    if size == below:
        return below
    past_half = 2 * size - Fraction(below) - Fraction(above)
    goes_up = {
        CastMode.CAST_RINT: past_half > 0 or (past_half == 0 and not below_is_even),
        CastMode.CAST_ROUND: past_half >= 0,
        CastMode.CAST_FLOOR: number < 0,
        CastMode.CAST_CEIL: number > 0,
        CastMode.CAST_TRUNC: False,
        CastMode.CAST_ODD: below_is_even,
    }[mode]
    return above if goes_up else below


def to_whole(number, mode):
    below = math.floor(abs(number))
    return (-1 if number < 0 else 1) * pick(number, below, below + 1, below % 2 == 0, mode)


def to_float(number, dtype, mode):
    if not math.isfinite(number) or number == 0:
        return number
    info = torch.finfo(dtype)
    size = min(abs(Fraction(number)), 2 * Fraction(info.max))
    exponent = int(size).bit_length() if size >= 1 else math.frexp(max(size, info.tiny))[1]
    spacing = Fraction(2) ** (exponent - 1) * Fraction(info.eps)
    below = min(size // spacing * spacing, Fraction(info.max))
    above = below + spacing if size < 2 * below or not below else 2 * below
    rounded = pick(number, below, above, below / spacing % 2 == 0 and below < info.max, mode)
    return math.copysign(math.inf if rounded > info.max else float(rounded), number)


def each(function, dtype):
    def reference(x):
        values = [function(number) for number in x.tolist()]
        return torch.tensor(
            values, dtype=torch.float64 if dtype.is_floating_point else torch.int64
        ).to(dtype)

    return reference


def caster(dtype, *how):
    return lambda x: pypto.cast(x, FROM_TORCH.get(dtype, dtype), *how)


@pytest.mark.parametrize("source", [*FLOATS, *INTEGERS, torch.bool], ids=label)
def test_default_casts_equal_torch(source):
    x = torch.tensor([False, True]) if source == torch.bool else specials(source)
    targets = [*FLOATS, torch.float64, torch.bool] + ([] if source in FLOATS else INTEGERS)
    cases = {label(to): (caster(to), lambda x, to=to: x.to(to)) for to in targets}
    if source not in FLOATS:
        for to in INTEGERS:
            info = torch.iinfo(to)
            clamped = each(lambda n, info=info: max(info.min, min(int(n), info.max)), to)
            cases[f"saturated {to}"] = (caster(to, CastMode.CAST_NONE, SaturationMode.ON), clamped)
    check(cases, x)


@pytest.mark.parametrize("source", FLOATS, ids=label)
def test_float_to_integer(source):
    edges = [0.49999997, 8388609.0, 127.5, 128.5, 255.5, 300.0, 32767.5, 40000.0, 3e9]
    x = torch.cat([specials(source), torch.tensor(edges + [-n for n in edges]).to(source)])

    def expected(number, mode, to, saturate):
        info = torch.iinfo(to if saturate else torch.int64)
        if math.isnan(number):
            return 0
        mode = mode if mode in MODES else CastMode.CAST_TRUNC
        whole = number if math.isinf(number) else to_whole(number, mode)
        return max(info.min, min(whole, info.max))

    cases = {
        f"{to} {mode} {satmode}": (
            caster(to, mode, satmode),
            each(lambda n, how=(mode, to, satmode is SaturationMode.ON): expected(n, *how), to),
        )
        for to in (torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64)
        for mode in (CastMode if to in (torch.int8, torch.int32) else [CastMode.CAST_NONE])
        for satmode in SaturationMode
    }
    check(cases, x)


def test_a_mode_rounds_fp32_to_a_whole_number():
    x = torch.tensor([-2.5, -1.5, -0.7, 0.49999997, 0.5, 1.5, 2.5, 8388609.0])
    cases = {
        mode.name: (
            caster(torch.float32, mode),
            each(lambda n, m=mode: to_whole(n, m), torch.float32),
        )
        for mode in MODES
    }
    check(cases, x, signed_zeros=False)


@pytest.mark.parametrize(
    ("source", "targets"),
    [
        (torch.float32, [torch.float16, torch.bfloat16]),
        (torch.bfloat16, [torch.float16]),
        (torch.int16, [torch.float16]),
        (torch.int32, [torch.float32, torch.float16]),
        (torch.int64, [torch.float32]),
    ],
    ids=lambda item: label(item) if isinstance(item, torch.dtype) else "",
)
def test_narrowing_rounds_the_significand(source, targets):
    if source.is_floating_point:
        ties = torch.tensor(
            [1 + k * 2.0**-b for b in (8, 11) for k in (1, 3)] + [2.0**-25, 65519, 65520, 7e4]
        )
        values = torch.cat([ties, randn(40) * 100, randn(20) * 1e-6])
    else:
        ties = [(1 << bits) + k for bits in (11, 24) for k in (1, 3)]
        ties += [(1 << 60) + (1 << 36) + k for k in (-1, 0, 1)] + [(1 << 60) + 1]
        values = torch.cat([torch.tensor(ties), randint(0, 2**62, 40, dtype=torch.int64)])
    x = torch.cat([specials(source), values.to(source), (-values).to(source)])
    cases = {
        f"{to} {mode}": (caster(to, mode), each(lambda n, to=to, m=mode: to_float(n, to, m), to))
        for to in targets
        for mode in MODES + [CastMode.CAST_ODD] * ((source, to) == (torch.float32, torch.float16))
    }
    check(cases, x)


def test_fp8_decodes_every_code():
    cases = {
        label(dtype): (
            lambda x, dtype=dtype: pypto.cast(
                pypto.view(x, dtype=FROM_TORCH[dtype]), pypto.DT_FP32
            ),
            lambda x, dtype=dtype: x.view(dtype).float(),
        )
        for dtype in [*FP8, torch.float8_e8m0fnu]
    }
    check(cases, torch.arange(256).to(torch.uint8))


def test_fp8_encodes_as_torch():
    coarse = torch.arange(-(2**15), 2**15, 2).to(torch.int16).view(torch.bfloat16).float()
    x = torch.cat([coarse, coarse.nextafter(coarse * 2), coarse.nextafter(coarse * 0)])
    cases = {label(to): (caster(to), lambda x, to=to: x.to(to)) for to in FP8}
    cases["e8m0"] = (
        lambda x: pypto.view(pypto.cast(x, pypto.DT_FP8E8M0), dtype=pypto.DT_UINT8),
        # Some releases of torch round up from just above the lowest scale.
        lambda x: x.to(torch.float8_e8m0fnu).view(torch.uint8) * ~(x.abs() < 1.5 * 2.0**-127),
    )
    cases["saturated"] = (
        caster(torch.float8_e5m2, CastMode.CAST_NONE, SaturationMode.ON),
        lambda x: x.clamp(-57344, 57344).to(torch.float8_e5m2),
    )
    check(cases, x)


def on_grid(number, grid, mode):
    at = min(bisect.bisect_right(grid, abs(number)), len(grid)) - 1
    above = grid[min(at + 1, len(grid) - 1)]
    return math.copysign(pick(number, grid[at], above, at % 2 == 0, mode), number)


def test_small_floats_round_in_every_mode():
    e4m3 = torch.arange(127).to(torch.uint8).view(torch.float8_e4m3fn).float().tolist()
    grids = {pypto.DT_FP4_E2M1: E2M1, pypto.DT_FP4_E1M2X2: E1M2, pypto.DT_FP8E4M3: e4m3}
    x = torch.cat([torch.arange(-64, 64) / 8, randn(64) * 200, randn(64) / 100])
    cases = {
        f"{dtype} {mode}": (
            lambda x, dtype=dtype, mode=mode: pypto.cast(pypto.cast(x, dtype, mode), pypto.DT_FP32),
            each(lambda n, grid=grid, mode=mode: on_grid(n, grid, mode), torch.float32),
        )
        for dtype, grid in grids.items()
        for mode in MODES
    }
    check(cases, x)


def test_nibbles_are_packed_low_first():
    def nibbles(x):
        return torch.stack([x & 15, x >> 4], -1).flatten(-2).long()

    def decoded(x, dtype, to=pypto.DT_FP32):
        return pypto.cast(pypto.view(x, dtype=dtype), to)

    def recoded(x, dtype):
        return pypto.view(pypto.cast(decoded(x, dtype), dtype), dtype=pypto.DT_UINT8)

    values = torch.tensor(E2M1 + [-size for size in E2M1])
    types = [pypto.DT_FP4_E2M1, pypto.DT_FP4_E2M1X2, pypto.DT_FP4_E1M2, pypto.DT_INT4]
    cases = {
        "fp4": (lambda x: [decoded(x, t) for t in types[:2]], lambda x: [values[nibbles(x)]] * 2),
        "int4": (
            lambda x: decoded(x, pypto.DT_INT4, pypto.DT_FP16),
            lambda x: ((nibbles(x) ^ 8) - 8).half(),
        ),
        "round trip": (lambda x: [recoded(x, t) for t in types], lambda x: [x] * 4),
        "saturated int4": (
            lambda x: pypto.cast(
                pypto.cast(x, pypto.DT_INT4, satmode=SaturationMode.ON), pypto.DT_INT8
            ),
            lambda x: x.clamp(max=7).to(torch.int8),
        ),
    }
    x = torch.arange(256).to(torch.uint8).reshape(16, 16)
    check(cases, x)
    check(cases, x[:5, :7], partly=True)


def test_pack_and_unpack():
    cases = {
        "pack": (pypto.pack, lambda x: x.flatten().view(torch.uint8)),
        "unpack": (
            lambda x: pypto.unpack(pypto.pack(x), pypto.DT_INT16),
            lambda x: x.flatten().view(torch.int16),
        ),
    }
    check(cases, randn(3, 10))
    assert [pypto.bytes_of(t) for t in (pypto.DT_INT4, pypto.DT_BF16, pypto.DT_INT64)] == [1, 2, 8]
