"""Loops, scalars, local memory and the choice of what runs in parallel."""

import itertools

import pytest
import torch

from pypto.backends import cpu
from pypto.backends.cpu import context
from pypto.ir import scalars
from pypto.ir.dtypes import FP32
from pypto.ir.errors import PyptoRtError
from pypto.ir.program import Probe, WriteScalar
from pypto.ir.scalars import INT_MAX, INT_MIN
from tests.cpu.programs import SOURCE, Builder

EDGES = (0, 1, -1, 7, -7, INT_MIN, INT_MAX)
ROWS, WIDTH = 4, 1024
"""A piece too small to be shared between threads by itself."""


def anything(b, number):
    return b.size(number, INT_MIN, INT_MAX)


def update(b, view, row, column=0):
    """A step whose result shows the order in which overlapping ones ran."""
    x = b.load(view, (ROWS, WIDTH), (row, column))
    b.store(b.apply("add", b.apply("mul", x, b.fill(0.5, x)), b.fill(row, x)), view, (row, column))


def parallel_regions(b):
    executable = cpu.build(b.program())
    executable.launch(b.arguments())
    header = cpu.executable._idle[-1].header
    before = header[context.Header.EPOCH]
    executable.launch(b.arguments())
    return (header[context.Header.EPOCH] - before) // 2


def test_scalar_arithmetic_never_traps():
    b = Builder()
    pairs = torch.tensor(list(itertools.product(EDGES, EDGES)))
    given, out = b.buffer(pairs), b.buffer(torch.zeros(len(pairs), 9, dtype=torch.int64))
    with b.loop(0, len(pairs)) as i:
        x, y = b.read(given, i, 0), b.read(given, i, 1)
        functions = [
            scalars.FUNCTIONS[fn] for fn in ("mul", "div", "mod", "min", "max", "lt", "eq")
        ]
        results = [fn(x, y) for fn in functions] + [scalars.div(x, -1), scalars.select(x, y, 3)]
        b.body += [WriteScalar(out, (i, n), result, SOURCE) for n, result in enumerate(results)]
    b.check()


@pytest.mark.parametrize(
    "bounds",
    [(0, 0, 1), (5, 2, 1), (9, -4, -3), (INT_MIN, INT_MAX, INT_MAX), (INT_MAX, INT_MIN, INT_MIN)],
)
def test_loops_cover_a_python_range(bounds):
    b, seen = Builder(), []
    with b.loop(*(anything(b, bound) for bound in bounds)) as i:
        b.body.append(Probe(lambda _, numbers: seen.extend(numbers), (), (i,), SOURCE))
    cpu.build(b.program()).launch(b.arguments())
    assert seen == list(range(*bounds))


def test_a_probe_sees_copies_and_its_error_ends_the_launch():
    b, seen = Builder(), []

    def look(tensors, numbers):
        seen.append(tensors[0])
        if numbers == [1]:
            raise ValueError("enough")

    view = b.buffer(torch.zeros(2, 3))
    with b.loop(0, 5) as i:
        x = b.load(view)
        b.store(b.apply("add", x, b.fill(1, x)), view)
        b.body.append(Probe(look, (view,), (i,), SOURCE))
    with pytest.raises(ValueError, match="enough"):
        cpu.build(b.program()).launch(b.arguments())
    assert [x.tolist() for x in seen] == [[[1] * 3] * 2, [[2] * 3] * 2]


@pytest.mark.parametrize("step, regions", [(ROWS, 1), (ROWS - 1, 0)])
def test_a_promise_of_independence_is_not_trusted(step, regions):
    b = Builder()
    view = b.buffer(torch.ones(800, WIDTH))
    with b.loop(0, b.size(800), step, parallel=True) as row:
        update(b, view, row)
    b.check()
    assert parallel_regions(b) == regions


@pytest.mark.parametrize("overlap", [False, True])
def test_offsets_from_a_tensor_are_inspected(overlap):
    rows = torch.randperm(100, generator=torch.Generator().manual_seed(0)) * ROWS
    rows[70] = rows[3] + 1 if overlap else rows[70]
    b = Builder()
    view, offsets = b.buffer(torch.ones(100 * ROWS, WIDTH)), b.buffer(rows)
    with b.loop(0, 100) as i:
        update(b, view, scalars.maximum(b.read(offsets, i), 0))
    b.check()
    assert parallel_regions(b) == (not overlap)


def test_ragged_nests_collapse_into_one_region():
    b = Builder()
    view, offsets = b.buffer(torch.ones(400, 3 * WIDTH)), b.buffer(torch.tensor([0, 8, 8, 400]))
    with b.loop(0, 3) as sequence:
        begin, end = (scalars.clamp(b.read(offsets, sequence + n), 400) for n in range(2))
        with b.loop(0, 3) as head, b.loop(begin, end, ROWS) as row:
            update(b, view, row, head * WIDTH)
    b.check()
    assert parallel_regions(b) == 1


def test_offsets_that_the_loop_itself_writes_are_not_inspected():
    b = Builder()
    view, offsets = b.buffer(torch.ones(404, WIDTH)), b.buffer(torch.arange(101) * ROWS)
    with b.loop(0, 100) as i:
        update(b, view, scalars.clamp(b.read(offsets, i), 400))
        b.body.append(WriteScalar(offsets, (i + 1,), i, SOURCE))
    b.check()
    assert parallel_regions(b) == 0


def test_each_iteration_has_its_own_zeroed_locals():
    b = Builder()
    source, out = b.buffer(torch.rand(800, WIDTH)), b.buffer(torch.ones(800, WIDTH))
    with b.loop(0, 800, ROWS) as row:
        total = b.local((ROWS, WIDTH), FP32)
        with b.loop(0, 3):
            b.store(b.load(source, (ROWS, WIDTH), (row, 0)), total, accumulate=True)
        b.store(b.load(total), out, (row, 0))
    b.check()
    assert parallel_regions(b) == 1


def test_scalars_and_locals_reach_across_a_long_body():
    b = Builder()
    view, offsets = b.buffer(torch.rand(400, 8)), b.buffer(torch.arange(100))
    with b.loop(0, 2):
        total, first = b.local((4, 8), FP32), scalars.clamp(b.read(offsets, 7), 400)
        for step in range(100):
            row = scalars.clamp(b.read(offsets, step), 400)
            b.store(b.load(view, (4, 8), (row, 0)), total, accumulate=True)
        b.store(b.load(total), view, (first, 0))
    b.check()


def test_the_first_failure_in_program_order_is_reported():
    b = Builder()
    view = b.buffer(torch.ones(4000, WIDTH))
    with b.loop(0, 4000, ROWS) as row:
        b.require(scalars.less(row, 1990), "row {} is too far", row)
        update(b, view, row)
    executable = cpu.build(b.program())
    for _ in range(3):
        with pytest.raises(PyptoRtError, match="row 1992 is too far"):
            executable.launch(b.arguments())


@pytest.mark.parametrize("size", [2**20, 2**32, 2**62, -1])
def test_local_memory_has_a_limit(size):
    b = Builder()
    side = anything(b, size)
    b.output(b.load(b.local((side, side), FP32), (2, 2)))
    executable, arguments = cpu.build(b.program()), b.arguments()
    with pytest.raises(PyptoRtError, match=r"The tensor local needs [\d,]+ MiB"):
        executable.launch(arguments)
    executable.launch(arguments._replace(sizes=(3,)))
    assert not arguments.memory[0].any()


def test_large_local_memory_is_given_back():
    b = Builder()
    b.output(b.load(b.local((b.size(context.MEMORY_KEPT // 2), 2), FP32), (2, 2)))
    b.check()
    assert cpu.executable._idle[-1].header[context.Header.HELD] == 0
