"""The inlined elementwise functions, called directly and compared with torch."""

import ctypes
import itertools
import math

import pytest
import torch

from pypto.backends.cpu import machine as machines
from pypto.backends.cpu.maths import definition, transcendental, vector_type
from pypto.ir import reference
from pypto.ir.dtypes import BF16, BOOL, FP16, FP32, INT8, INT32, INT64, UINT64, DataType
from pypto.ir.primitives import ELEMENTWISE

NUMBERS = [d for d in DataType if not d.is_opaque]
RUNNABLE = [machines.host(), *filter(machines.runnable, machines.MACHINES.values())]
# The host stands for AVX-512 where it has that.
QUICK = [m for m in RUNNABLE if m.name != "avx512"]
APPROXIMATE = [fn for fn in transcendental.FUNCTIONS if fn != "fmod"]


def name_of(value):
    return getattr(value, "name", None)


def signatures(dtypes):
    for (fn, signature), dtype in itertools.product(ELEMENTWISE.items(), dtypes):
        if ("f" if dtype.is_float else "b" if dtype is BOOL else "i") not in signature.kinds:
            continue
        operands = (BOOL, dtype, dtype) if fn == "where" else (dtype,) * signature.arity
        results = {
            "cast": NUMBERS,
            "saturate": [d for d in NUMBERS if d.is_integer],
            "bitcast": [d for d in NUMBERS if d.bytes == dtype.bytes and d is not BOOL],
        }.get(fn, [BOOL if signature.result == "bool" else dtype])
        yield from ((fn, operands, result) for result in results)


def module_text(cases, width, machine):
    """A function `map<i>(count, out, *operands)` for each case."""
    items = {}
    for number, (fn, operands, result) in enumerate(cases):
        function = definition(fn, operands, result, width, machine)
        lines = []
        for i, dtype in enumerate((*operands, result)):
            lines.append(f"%at{i} = getelementptr i{8 * dtype.bytes}, ptr %p{i}, i64 %i")
        for i, dtype in enumerate(operands):
            if dtype is BOOL:
                lines.append(f"%byte{i} = load <{width} x i8>, ptr %at{i}, align 1")
                lines.append(f"%x{i} = trunc <{width} x i8> %byte{i} to <{width} x i1>")
            else:
                lines.append(f"%x{i} = load {vector_type(dtype, width)}, ptr %at{i}, align 1")
        last = len(operands)
        stored = vector_type(INT8 if result is BOOL else result, width)
        lines += [
            "%y = " + function.call(*(f"%x{i}" for i in range(last))),
            f"%z = {'zext' if result is BOOL else 'bitcast'} {function.result} %y to {stored}",
            f"store {stored} %z, ptr %at{last}, align 1",
        ]
        pointers = ", ".join(f"ptr %p{i}" for i in (last, *range(last)))
        items |= dict.fromkeys(function.text)
        items[
            f"""define void @map{number}(i64 %count, {pointers}) {{
            entry: br label %loop
            loop: %i = phi i64 [0, %entry], [%next, %loop]
              {" ".join(lines)}
              %next = add i64 %i, {width}
              %again = icmp ult i64 %next, %count
              br i1 %again, label %loop, label %end
            end: ret void }}"""
        ] = None
    return "\n".join(items)


def run(code, number, inputs, result):
    out = torch.empty(len(inputs[0]), dtype=result.torch)
    assert len(out) % 64 == 0
    pointers = [x.data_ptr() for x in (out, *inputs)]
    prototype = ctypes.CFUNCTYPE(None, ctypes.c_int64, *[ctypes.c_void_p] * len(pointers))
    prototype(code.address(f"map{number}"))(len(out), *pointers)
    return out


def edge_values(dtype):
    """64 values at which functions and conversions change behaviour."""
    if dtype.is_float:
        sizes = [0, 1e-45, 1e-39, 6e-8, 6.1e-5, 0.3, 0.5, 1, 1.5, 2, 2.5, 3, 9.7, 88.7, 103.5]
        sizes += [127.5, 128, 255.9, 32768, 65519, 65520, 2**23 + 1, 2**31 - 0.5, 2**31, 2**32]
        sizes += [3 * 2**31, 2**40 + 2**20, 2**63, 2**64, 3.4e38, math.inf, math.nan]
        positive = torch.tensor(sizes, dtype=torch.float64)
        return torch.cat([positive, -positive]).to(dtype.torch)
    sizes = [0, 1, 2, 3, 6, 7, 8, 15, 16, 31, 32, 63, 64, 127, 128, 255, 257, 2049, 32767, 32768]
    sizes += [65519, 65535, 2**24 + 1, 2**31 - 1, 2**31, 2**32 - 1, 2**32, 3 * 2**40, 2**53 + 1]
    positive = torch.tensor([*sizes, 2**62, 2**63 - 2, 2**63 - 1])
    values = torch.cat([positive, ~positive])
    return values % 2 == 1 if dtype is BOOL else values.to(dtype.torch)


def random_bits(dtype, count, generator):
    if dtype is BOOL:
        return torch.rand(count, generator=generator) < 0.5
    raw = torch.randint(256, (count * dtype.bytes,), dtype=torch.uint8, generator=generator)
    return raw.view(dtype.torch)


def samples(operands, count=4096):
    """Every pair of edge values, then random bit patterns and numbers of everyday size."""
    generator = torch.Generator().manual_seed(0)
    for i, dtype in enumerate(operands):
        edges = edge_values(dtype)
        pairs = edges.repeat(64) if i % 2 else edges[torch.arange(4096) // 64]
        scales = 2.0 ** torch.randint(-2, 7, (count,), generator=generator)
        everyday = torch.randn(count, generator=generator) * scales
        everyday = everyday if dtype.is_float else everyday.long()
        yield torch.cat([pairs, random_bits(dtype, count, generator), everyday.to(dtype.torch)])


def ulps(actual, exact):
    """The error against FP64 values, in units of the last place of `actual`'s type."""
    info, rounded = torch.finfo(actual.dtype), exact.to(actual.dtype)
    unit = (2.0 ** exact.abs().log2().floor()).clamp(info.tiny, info.max) * info.eps
    error = ((actual.double() - exact).abs() / unit).nan_to_num(math.inf, math.inf)
    return error.where((actual != rounded) & ~(actual.isnan() & exact.isnan()), 0.0)


def check(fn, inputs, result, actual):
    context = fn, [x.dtype for x in inputs], result
    if fn in transcendental.FUNCTIONS and result.is_float:
        expected = getattr(torch, fn)(*(x.double() for x in inputs))
        if fn == "fmod":  # Torch's vector code gives NaN where the quotient overflows.
            kept = (inputs[0].double() / inputs[1].double()).abs() < 1e300
            actual, expected = actual[kept], expected[kept]
        limit = 0 if fn == "fmod" else 4 if result.bytes > 2 else 0.51
        assert ulps(actual, expected).max() <= limit, context
    else:
        expected = reference.elementwise(fn, inputs, result).to(result.torch)
        if fn == "sqrt":  # Torch's is not always correctly rounded.
            roots = torch.tensor(
                [math.sqrt(abs(x)) for x in inputs[0].tolist()], dtype=torch.float64
            )
            expected = roots.where(inputs[0] > 0, expected)
        if fn == "gcd" and result is INT64:  # Torch loses the sign on the lowest number.
            expected = expected.abs()
        expected = expected.to(result.torch)
        torch.testing.assert_close(
            actual, expected, rtol=0, atol=0, equal_nan=True, msg=lambda m: f"{context}: {m}"
        )
    if result.is_float and fn not in ("minimum", "maximum"):
        zero = (expected == 0) & (actual == 0)
        assert torch.equal(actual[zero].signbit(), expected[zero].signbit()), context


def check_all(dtypes, width, machine):
    cases = list(signatures(dtypes))
    code = machines.compile_text(module_text(cases, width, machine), machine)
    for number, (fn, operands, result) in enumerate(cases):
        inputs = list(samples(operands))
        check(fn, inputs, result, run(code, number, inputs, result))


@pytest.mark.parametrize("dtype", NUMBERS, ids=name_of)
def test_every_function_equals_the_reference(dtype):
    check_all([dtype], machines.host().lanes, machines.host())


@pytest.mark.parametrize("machine", QUICK[1:], ids=name_of)
def test_older_processors_agree(machine):
    check_all([FP32, FP16, INT32], machine.lanes, machine)


@pytest.mark.full
@pytest.mark.parametrize("width", [1, 4, 32])
@pytest.mark.parametrize("machine", RUNNABLE, ids=name_of)
def test_every_type_width_and_processor(machine, width):
    check_all(NUMBERS, width, machine)


def test_neon_compiles_without_helper_routines():
    neon = machines.MACHINES["neon"]
    listing = machines.assembly(module_text(signatures([FP32, FP16, INT64]), 4, neon), neon)
    assert "fmla" in listing
    assert "bl\t__" not in listing


def test_a_result_does_not_depend_on_the_vector_width():
    cases = [(fn, (FP32,) * ELEMENTWISE[fn].arity, FP32) for fn in APPROXIMATE]
    host = machines.host()
    codes = [machines.compile_text(module_text(cases, w, host), host) for w in (1, 32)]
    for number, (_, operands, _) in enumerate(cases):
        inputs = list(samples(operands))
        scalar, vector = (run(code, number, inputs, FP32) for code in codes)
        torch.testing.assert_close(scalar, vector, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("machine", QUICK, ids=name_of)
@pytest.mark.parametrize("dtype", [FP16, BF16], ids=name_of)
def test_every_16_bit_value_and_tie_converts(dtype, machine):
    cases = [("cast", (dtype,), FP32), ("cast", (FP32,), dtype)]
    code = machines.compile_text(module_text(cases, machine.lanes, machine), machine)
    values = torch.arange(2**16).to(torch.int16).view(dtype.torch)
    check("cast", [values], FP32, run(code, 0, [values], FP32))
    ties = ((values.double() + values.double().roll(1)) / 2).float().view(torch.int32)
    near_ties = torch.cat([ties - 1, ties, ties + 1]).view(torch.float32)
    check("cast", [near_ties], dtype, run(code, 1, [near_ties], dtype))


def test_unsigned_64_bit_division_uses_the_top_bit():
    cases = [(fn, (UINT64, UINT64), UINT64) for fn in ("floor_divide", "fmod", "gcd")]
    code = machines.compile_text(module_text(cases, 4, machines.host()), machines.host())
    a, b = 2**64 - 6, 10
    inputs = [torch.tensor([x] * 64, dtype=torch.uint64) for x in (a, b)]
    results = [run(code, number, inputs, UINT64)[0].item() for number in range(3)]
    assert results == [a // b, a % b, math.gcd(a, b)]


@pytest.mark.full
@pytest.mark.parametrize("machine", QUICK, ids=name_of)
@pytest.mark.parametrize("fn", APPROXIMATE)
def test_four_ulp_over_the_whole_range(fn, machine):
    operands = (FP32,) * ELEMENTWISE[fn].arity
    code = machines.compile_text(module_text([(fn, operands, FP32)], 16, machine), machine)
    inputs = list(samples(operands, 2**20))
    if len(operands) == 1:
        sweep = torch.arange(2**22) * 1024 + torch.randint(
            1024, (2**22,), generator=torch.Generator()
        )
        inputs = [torch.cat([inputs[0], sweep.int().view(torch.float32)])]
    check(fn, inputs, FP32, run(code, 0, inputs, FP32))
