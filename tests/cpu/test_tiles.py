"""Native code gives the interpreter's values, for every primitive, type and instruction set."""

import math
import re

import pytest
import torch

from pypto.backends import cpu
from pypto.backends.cpu import machine
from pypto.backends.cpu.control import KernelWriter
from pypto.ir import dtypes
from pypto.ir import primitives as prim
from pypto.ir.dtypes import BF16, BOOL, FP16, FP32, FP64, INT8, INT16, INT32, INT64, UINT64
from pypto.ir.errors import PyptoRtError
from pypto.ir.program import Arguments
from tests.cpu.programs import SOURCE, Builder, RandomProgram, replaced

NUMERIC = [dtype for dtype in dtypes.DataType if dtype.is_float or dtype.is_integer]


@pytest.mark.parametrize("seed", range(40))
def test_random_programs(seed):
    RandomProgram(seed).check()


@pytest.mark.full
@pytest.mark.parametrize("first", range(1000, 3000, 100))
def test_many_random_programs(first):
    for seed in range(first, first + 100):
        RandomProgram(seed, steps=12).check(fence_after=seed % 4 > 0)


@pytest.mark.parametrize("name", ["avx2", "baseline"])
def test_narrower_instruction_sets_run(name):
    if not machine.runnable(machine.MACHINES[name]):
        pytest.skip(f"this processor lacks {name}")
    with machine.use(machine.MACHINES[name]):
        for seed in range(100, 110):
            RandomProgram(seed).check()


@pytest.mark.parametrize("name, register", [("neon", ".4s"), ("avx512", "zmm"), ("avx2", "ymm")])
def test_other_instruction_sets_compile_to_their_vectors(name, register):
    b = Builder()
    x = b.input(torch.randn(64, 100), valid=[64, b.size(90, 0, 100)])
    b.output(b.apply("exp", b.apply("sub", x, b.reduce("max", x, 1))))
    target = machine.MACHINES[name]
    text = KernelWriter(cpu.build(b.program()).plan.program, target).text
    assert register in machine.assembly(text, target)


@pytest.mark.parametrize("dtype", [*NUMERIC, BOOL], ids=lambda dtype: dtype.label)
def test_reductions_of_extreme_values(dtype):
    x = torch.randint(-(2**62), 2**62, (21, 70), generator=torch.Generator().manual_seed(0))
    if dtype.is_float:
        x = (x % 9 - 4).double()
        x[1, 66], x[2, 3], x[2, 40], x[3], x[4, 5] = (
            math.nan,
            math.nan,
            math.nan,
            -math.inf,
            math.inf,
        )
    b = Builder()
    value = b.input((x % 2 if dtype is BOOL else x).to(dtype.torch))
    for axis in (0, 1):
        for kind in ("max", "min", "argmax", "argmin", "sum"):
            b.output(b.reduce(kind, value, axis))
    b.check()


@pytest.mark.parametrize("dtype", [FP32, FP16, INT32, UINT64], ids=lambda dtype: dtype.label)
def test_reductions_of_nothing_give_the_identity(dtype):
    b = Builder()
    for axis in (0, 1):
        valid = [40, 40]
        valid[axis] = b.size(0, 0, 40)
        x = b.input(torch.ones(40, 40).to(dtype.torch), valid)
        for kind in ("sum", "prod", "max", "min", "argmax"):
            b.output(b.reduce(kind, x, axis))
    b.check()


@pytest.mark.parametrize("axis", [0, 1])
def test_products_and_running_products(axis):
    b = Builder()
    x = b.input(1 + torch.randn(70, 90, generator=torch.Generator().manual_seed(0)) / 50)
    b.output(b.reduce("prod", x, axis))
    b.output(b.op(prim.Scan("prod", axis), [x], x.shape, FP32))
    b.check(rtol=1e-6)


@pytest.mark.parametrize("shape, axis", [((1, 4_000_000), 1), ((100_000, 40), 0), ((64, 2000), 1)])
def test_long_sums_keep_their_accuracy(shape, axis):
    b = Builder()
    b.output(b.reduce("sum", b.input(torch.full(shape, 0.1)), axis))
    b.check(rtol=4e-7)


@pytest.mark.parametrize("shape", [(1, 700_001), (9000, 33), (3, 70_000, 2)])
@pytest.mark.parametrize("dtype", [FP32, BF16, INT32], ids=lambda dtype: dtype.label)
def test_one_long_tile_is_shared_between_threads(shape, dtype):
    b, axis = Builder(), shape.index(max(shape))
    numbers = torch.randint(-3, 4, shape, generator=torch.Generator().manual_seed(0))
    valid = replaced(shape, axis, b.size(shape[axis] * 3 // 4, 0, shape[axis]))
    x = b.input(numbers.to(dtype.torch), valid)
    positions = b.op(prim.Iota(axis), [], shape, INT32, valid)
    for kind in ("sum", "min", "argmax"):
        b.output(b.reduce(kind, b.apply("mul", x, x), axis))
    b.output(b.apply("sub", positions, b.reduce("max", positions, axis)))
    b.check()


@pytest.mark.parametrize("columns", [64, 777])
def test_outputs_that_bypass_the_caches(monkeypatch, columns):
    monkeypatch.setattr(cpu.traffic, "STREAMED_BYTES", 0)
    b = Builder()
    x = b.input(torch.rand(1100, columns))
    b.output(b.apply("sub", x, b.reduce("max", x, 1)))
    b.check()


def test_a_long_sum_needs_no_scratch(monkeypatch):
    b = Builder()
    x = b.input(torch.ones(1, 4_000_000))
    b.output(b.reduce("sum", x, 1))
    executable = cpu.build(b.program())
    monkeypatch.setattr(cpu.executable, "_idle", [])
    executable.launch(b.arguments())
    assert cpu.executable._idle[0].header[cpu.context.Header.HELD] < 100_000


@pytest.mark.parametrize("number", [-0.0, 1e-40, 70000.0, math.nan, 2**40 + 1, -1])
def test_constants_convert_as_casts(number):
    b = Builder()
    for dtype in (FP16, BF16, FP32, FP64, INT8, INT16, INT32, INT64, UINT64, BOOL):
        constant = b.op(prim.Fill(number), [], (5,), dtype)
        b.output(b.apply("bitcast", constant, dtype=INT32) if dtype is FP32 else constant)
    b.check()


@pytest.mark.parametrize("columns", [1, 40], ids=["rows", "elements"])
@pytest.mark.parametrize("index", [-1, 9, 2**40, -(2**63)])
@pytest.mark.parametrize("scatters", [False, True], ids=["gather", "scatter"])
def test_a_wild_index_is_reported(columns, index, scatters):
    b = Builder()
    indices = torch.zeros(3000, columns, dtype=torch.int64)
    indices[1700, -1], indices[2900, 0] = index, 77
    table, coordinates = b.buffer(torch.zeros(9, 40)), (None, prim.Along(1))
    if scatters:
        b.op(prim.Scatter(table, coordinates), [b.input(torch.ones(3000, 40)), b.input(indices)])
    else:
        b.output(b.op(prim.Gather(table, coordinates), [b.input(indices)], (3000, 40), FP32))
    with pytest.raises(PyptoRtError, match=f"index {index} is out of range .* size 9") as caught:
        cpu.build(b.program()).launch(b.arguments())
    assert caught.value.source == SOURCE


@pytest.mark.parametrize("length", [3, 17, 18, 31, 33, 65])
def test_narrowing_stores_stop_at_the_end_of_a_row(length):
    b = Builder()
    for source, target in (FP32, BF16), (FP32, FP16), (INT32, INT8), (INT64, INT16), (FP32, BOOL):
        x = b.input(torch.arange(2 * length).reshape(2, length).to(source.torch))
        narrow = b.apply("cast", x, dtype=target)
        b.store(narrow, b.buffer(torch.ones(2, length + 3, dtype=target.torch)))
    b.check()


@pytest.mark.parametrize("seed, steps", [(103014, 14), (104058, 13)])
def test_programs_that_have_aborted_llvm(seed, steps):
    RandomProgram(seed, steps).check()


def test_a_tile_reads_before_it_writes():
    b = Builder()
    view = b.buffer(torch.arange(40.0 * 50).reshape(40, 50))
    left, right = b.load(view, (40, 49)), b.load(view, (40, 49), (0, 1))
    b.store(b.apply("add", left, right), view, (0, 1))
    square = b.buffer(torch.arange(900.0).reshape(30, 30))
    b.store(b.op(prim.Layout((1, 0)), [b.load(square)], (30, 30), FP32), square)
    b.check()


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize("room", [5, 30, 48])
def test_a_concat_is_stored_piece_by_piece(in_place, room):
    b = Builder()
    view = b.buffer(torch.arange(40.0 * 48).reshape(40, 48))
    low, high = b.load(view, (40, 24)), b.load(view, (40, 24), (0, 24))
    swapped = b.op(prim.Concat(1), [high, b.apply("add", low, high)], (40, 48), FP32)
    target = view if in_place else b.buffer(torch.ones(37, 48))
    b.store(b.apply("neg", swapped), target, (0, b.size(48 - room)))
    b.check()


def test_empty_tensors_are_never_touched():
    b = Builder()
    x = b.load(b.buffer(torch.zeros(0, 8)), (4, 8), valid=(0, 8))
    b.output(b.reduce("sum", x, 0))
    out = torch.ones(1, 8)
    cpu.build(b.program()).launch(Arguments((torch.zeros(0, 8), out)))
    assert not out.any()


@pytest.mark.parametrize("number", [0.0, math.nan])
def test_equal_terms_are_computed_once_but_constants_keep_their_signs(number):
    b = Builder()
    view = b.buffer(torch.rand(4, 16) + 1)
    roots = [b.apply("sqrt", b.load(view)) for _ in range(2)]
    pairs = zip(roots, (number, -number), strict=True)
    b.output(b.apply("sub", *(b.apply("copysign", x, b.fill(sign, x)) for x, sign in pairs)))
    b.check(rtol=1e-6)
    text = KernelWriter(cpu.build(b.program()).plan.program, machine.MACHINES["avx512"]).text
    assert len(re.findall(r"call <\d+ x float> @sqrt", text)) == 1
