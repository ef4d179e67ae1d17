"""The native matrix products, called directly and compared with torch."""

import ctypes
import dataclasses
import itertools
import mmap
import random

import pytest
import torch

from pypto.backends.cpu import machine as machines
from pypto.backends.cpu.matmul import can_round, gemm
from pypto.ir.dtypes import BF16, FP16, FP32, INT8

HOST = machines.host()
OTHERS = [m for m in machines.MACHINES.values() if machines.runnable(m)]
DTYPES = [FP32, FP16, BF16, INT8]
LAYOUTS = list(itertools.product([False, True], repeat=2))
SIZE, ADDRESS = ctypes.c_int64, ctypes.c_void_p
PROTOTYPE = ctypes.CFUNCTYPE(None, *[SIZE] * 3, *[ADDRESS, SIZE] * 3, ctypes.c_bool, ADDRESS)


def name_of(value):
    return getattr(value, "name", None)


def multiply(routine, m, n, k, a, b, c, accumulate=False):
    scratch = torch.full((routine.scratch_bytes + 4096,), 255, dtype=torch.uint8)
    operands = [field for x in (a, b, c) for field in (x.data_ptr(), x.stride(0))]
    PROTOTYPE(routine.address)(m, n, k, *operands, accumulate, scratch.data_ptr())
    assert (scratch[routine.scratch_bytes :] == 255).all()


def operand(dtype, rows, columns, padding):
    """Small whole numbers, so that every sum is exact, with poison between the rows."""
    whole = torch.full((rows, columns + padding), 99 if dtype is INT8 else torch.nan)
    limit = 128 if dtype is INT8 else 8
    whole[:, :columns] = torch.randint(-limit, limit, (rows, columns))
    return whole.to(dtype.torch)[:, :columns]


def check(routine, dtype, shape, layout, accumulate, padding):
    m, n, k = shape
    a = operand(dtype, *((k, m) if layout[0] else (m, k)), padding)
    b = operand(dtype, *((n, k) if layout[1] else (k, n)), padding)
    c = torch.full((m + 2, n + 3), 5, dtype=torch.int32 if dtype is INT8 else torch.float32)
    expected = c.double()
    product = (a.T if layout[0] else a).double() @ (b.T if layout[1] else b).double()
    expected[:m, :n] = product + 5 * accumulate
    multiply(routine, m, n, k, a, b, c, accumulate)
    assert torch.equal(c.double(), expected), (shape, layout, accumulate, padding)


def check_sizes(dtype, bounds, layout, machine):
    rng = random.Random(0)
    torch.manual_seed(0)
    routine = gemm(dtype, bounds, *layout, machine)
    shapes = [bounds, (3, 5, 0), (0, 5, 3), (3, 0, 5), (1, 1, 1), (2, 5, 17000), (50, 2100, 33)]
    shapes += [tuple(rng.randint(1, bound) for bound in bounds) for _ in range(8)]
    for shape in shapes:
        check(routine, dtype, shape, layout, rng.random() < 0.5, rng.choice([0, 0, 1, 4]))


BOUNDS = [
    (1, 200, 300),
    (3, 200, 300),
    (20, 40, 70),
    (100, 300, 1100),
    (30, 9, 64),
    (64, 1100, 300),
    (4200, 1, 70),
    (90, 3, 300),
    (12, 200, 300),
]


@pytest.mark.parametrize("dtype", DTYPES, ids=name_of)
def test_products_are_exact_and_stay_inside(dtype):
    for bounds in BOUNDS:
        check_sizes(dtype, bounds, (False, False), HOST)
    for bounds in BOUNDS[:2]:
        check_sizes(dtype, bounds, (False, True), HOST)
    check_sizes(dtype, BOUNDS[3], (True, True), HOST)
    check_sizes(dtype, BOUNDS[5], (False, True), HOST)
    check_sizes(dtype, BOUNDS[6], (False, False), HOST)
    check_sizes(dtype, BOUNDS[7], (True, False), HOST)


@pytest.mark.parametrize("machine", [m for m in OTHERS if not m.masked], ids=name_of)
@pytest.mark.parametrize("dtype", [FP16, INT8], ids=name_of)
def test_older_processors_agree(dtype, machine):
    check_sizes(dtype, BOUNDS[0], (False, False), machine)
    check_sizes(dtype, BOUNDS[3], (False, True), machine)


@pytest.mark.full
@pytest.mark.parametrize("machine", [HOST, *OTHERS], ids=name_of)
@pytest.mark.parametrize("dtype", DTYPES, ids=name_of)
def test_every_path_on_every_processor(dtype, machine):
    for bounds, layout in itertools.product(BOUNDS, LAYOUTS):
        check_sizes(dtype, bounds, layout, machine)


@pytest.mark.parametrize(
    ("base", "feature", "dtype", "instruction"),
    [
        ("neon", "neon", FP16, "fmla"),
        ("neon", "neon", INT8, "mla"),
        ("neon", "dotprod", INT8, "sdot"),
        ("avx2", "avxvnni", INT8, "vpdpbusd"),
        ("avx512", "avx512bf16", BF16, "vdpbf16ps"),
    ],
)
def test_each_processor_gets_its_dot_product(base, feature, dtype, instruction):
    machine = machines.MACHINES[base]
    machine = dataclasses.replace(machine, name=feature, features=machine.features | {feature})
    routine = gemm(dtype, (64, 64, 64), False, True, machine)
    assert instruction in machines.assembly(routine.text, machine)


@pytest.mark.parametrize("dtype", DTYPES, ids=name_of)
def test_nothing_is_read_past_an_operand(dtype):
    def before_guard_page(rows, columns):
        memory, size = mmap.mmap(-1, 17 * mmap.PAGESIZE), 16 * mmap.PAGESIZE
        raw = torch.frombuffer(memory, dtype=torch.uint8)
        assert ctypes.CDLL(None).mprotect(ADDRESS(raw.data_ptr() + size), mmap.PAGESIZE, 0) == 0
        return raw[:size].view(dtype.torch)[-rows * columns :].view(rows, columns).fill_(1)

    for bounds, layout in [(BOUNDS[1], (False, False)), (BOUNDS[1], (False, True))] + [
        (BOUNDS[3], (turned, turned)) for turned in (False, True)
    ]:
        a, b = before_guard_page(67, 67), before_guard_page(67, 67)
        c = torch.empty(67, 67, dtype=torch.int32 if dtype is INT8 else torch.float32)
        multiply(gemm(dtype, bounds, *layout, HOST), 67, 67, 67, a, b, c)
        assert (c == 67).all()


@pytest.mark.parametrize("rows", [1, 100])
@pytest.mark.parametrize("dtype", [FP32, FP16, BF16], ids=name_of)
def test_infinities_survive_a_ragged_depth(dtype, rows):
    a, b = torch.ones(rows, 67, dtype=dtype.torch), torch.ones(67, 300, dtype=dtype.torch)
    b[-1, 0], b[-1, 1] = torch.inf, torch.nan
    c = torch.empty(rows, 300)
    multiply(gemm(dtype, (rows, 300, 67), False, False, HOST), rows, 300, 67, a, b, c)
    torch.testing.assert_close(c, a.float() @ b.float(), equal_nan=True)


@pytest.mark.parametrize("rows", [1, 100])
def test_long_sums_are_accurate(rows):
    torch.manual_seed(0)
    a, b = torch.rand(rows, 8192), torch.rand(8192, 300)
    c = torch.empty(rows, 300)
    multiply(gemm(FP32, (rows, 300, 8192), False, False, HOST), rows, 300, 8192, a, b, c)
    assert (c / (a.double() @ b.double()) - 1).abs().max() < 1.5e-6


@pytest.mark.parametrize("stride", [0, 1])
def test_rows_of_an_operand_may_overlap(stride):
    a = torch.arange(400.0).as_strided((300, 3), (stride, 1))
    b, c = torch.ones(300, 200), torch.empty(3, 200)
    multiply(gemm(FP32, (3, 200, 300), True, False, HOST), 3, 200, 300, a, b, c)
    assert torch.equal(c, a.T @ b)


@pytest.mark.parametrize("machine", [HOST, *(m for m in OTHERS if not m.masked)], ids=name_of)
@pytest.mark.parametrize("dtype", [FP16, BF16], ids=name_of)
def test_short_products_round_as_they_store(dtype, machine):
    assert can_round(dtype, (100, 150, 256), machine)
    assert not can_round(dtype, (100, 150, 1025), machine)
    routine = gemm(dtype, (100, 150, 256), False, False, machine, dtype)
    torch.manual_seed(0)
    for m, n, k in (100, 150, 256), (7, 65, 33), (5, 9, 0):
        a, b = operand(dtype, m, k, 1), operand(dtype, k, n, 1)
        c = torch.full((m + 2, n + 3), 5, dtype=dtype.torch)
        expected = c.clone()
        expected[:m, :n] = a.float() @ b.float()
        multiply(routine, m, n, k, a, b, c)
        assert torch.equal(c, expected)
