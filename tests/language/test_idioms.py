"""The ways in which authors of large kernels keep state, and the Python they write around it."""

import copy
import dataclasses

import pytest
import torch
from torch.testing import assert_close

import pypto
from pypto.error import FeError, ParserError, PyptoRtError
from pypto.ir.program import Alloc, Loop, walk

ANY = pypto.Tensor()
ROWS = pypto.Tensor([pypto.DYNAMIC, pypto.STATIC])
counted = 0
COUNTS = {"rows": 0}


@dataclasses.dataclass(slots=True)
class Counter:
    rows: int = 0


def test_closures_globals_slots_and_generators_carry(run):
    def each_row(x, step):
        for i in pypto.loop(x.shape[0]):
            step(i)

    def running_totals(x):
        total = 0
        for i in pypto.loop(x.shape[0]):
            total += i
            yield i, total

    @pypto.jit
    def count(x: ROWS, out: ANY, totals: ANY, counter):
        closed = 0

        def step(_):
            global counted
            nonlocal closed
            closed, counted = closed + 1, counted + 2
            COUNTS["rows"] += 3
            counter.rows += 4

        each_row(x, step)
        for at, number in enumerate((closed, counted, COUNTS["rows"], counter.rows)):
            out[at] = number
        for i, total in running_totals(x):
            totals[i] = total

    out, totals, counter = torch.zeros(4).int(), torch.zeros(5).int(), Counter()
    run(count, torch.ones(5, 1), out, totals, counter)
    assert out.tolist() == [5, 10, 15, 20]
    assert totals.tolist() == [0, 1, 3, 6, 10]
    assert (counted, COUNTS, counter) == (0, {"rows": 0}, Counter())


@pytest.mark.parametrize(
    "consume",
    [
        lambda loop: [i + 1 for i in loop],
        lambda loop: sum(j for _ in range(2) for j in loop),
        lambda loop: enumerate(loop),
        lambda loop: list(loop),
    ],
)
def test_only_a_for_statement_iterates_over_a_loop(consume):
    @pypto.jit
    def collects(x: ANY):
        consume(pypto.loop(3))

    with pytest.raises(ParserError, match="plain `for` statement"):
        collects(torch.ones(3))


def test_is_none_cannot_tell_iterations_apart():
    @pypto.jit
    def lazy(x: ANY):
        started = None
        for i in pypto.loop(3):
            if started is None:
                started, x[0] = "yes", i

    with pytest.raises(FeError, match="`started` depends on a run-time loop"):
        lazy(torch.ones(3).int())


def test_a_one_pass_loop_may_collect_and_shapes_may_be_deep_copied(run):
    @pypto.jit
    def join(x: ROWS, out: ANY):
        rows, last = [], copy.deepcopy(x.shape)[0] - 1
        for _ in pypto.loop(1):
            rows += [x[0:1], x[last : last + 1]]
        out[:] = pypto.concat(rows, 0)

    x, out = torch.randn(5, 3), torch.zeros(2, 3)
    run(join, x, out)
    assert_close(out, x[[0, 4]])


def test_a_raise_under_a_run_time_if_fails_the_launch():
    @pypto.jit
    def fill(x: ROWS, out: ROWS):
        if x.shape[0] != out.shape[0]:
            raise ValueError("the {rows} differ")
        out.fill_(2.0)

    out = torch.zeros(70_001, 2)
    with pytest.raises(PyptoRtError, match=r"ValueError: the \{rows\} differ"):
        fill(torch.ones(3, 2), out)
    assert not out.any()
    fill(torch.ones_like(out), out)
    assert (out == 2).all()


@pytest.mark.parametrize("read_after", [False, True])
def test_an_accumulator_that_restarts_is_not_carried_by_outer_loops(run, read_after):
    @pypto.jit
    def sums(x: ANY, lengths: ANY, out: ANY, read_after):
        acc = pypto.tensor([1, 4])
        for b in pypto.loop(3):
            for j in pypto.loop(lengths[b]):
                if pypto.is_loop_begin(j):
                    acc[:] = x[j : j + 1]
                else:
                    acc[:] = acc + x[j : j + 1]
                if pypto.is_loop_end(j):
                    out[b:] = acc
            if read_after:
                out[b:] = acc

    x, out = torch.randn(4, 4), torch.zeros(3, 4)
    program = run(sums, x, torch.tensor([2, 0, 4]), out, read_after)
    assert_close(out, torch.stack([x[:2].sum(0), x[:2].sum(0) * read_after, x.sum(0)]))
    outer = next(s for s in program.body if isinstance(s, Loop))
    shared = {s for s in walk(program.body) if isinstance(s, Alloc)} - set(walk(outer.body))
    assert bool(shared) == read_after


def test_column_slices_of_one_tensor_reshape_in_place():
    @pypto.jit
    def add_heads(q: ANY, k: ANY):
        q, k = (pypto.reshape(t, [6, 4], inplace=True) for t in (q, k))
        k[0:] = q + k

    qk = torch.randn(3, 16)
    expected = torch.cat([qk[:, :8], qk[:, :8] + qk[:, 8:]], 1)
    add_heads(qk[:, :8], qk[:, 8:])
    assert_close(qk, expected)


def test_recorded_parameters_may_be_dynamic_nibbles_or_shapeless():
    fp4 = pypto.DT_FP4_E2M1
    x, y, head = pypto.tensor([-1, 8], fp4), pypto.tensor([-1, 8], fp4), pypto.tensor()
    with pypto.function("double", x, y, head):
        for i in pypto.loop(x.shape[0]):
            y[i:] = pypto.cast(pypto.cast(x[i : i + 1], pypto.DT_FP32) * 2.0, fp4)
        head.move(pypto.cast(x[0:1], pypto.DT_FP32))
    a = torch.full((3, 4), 0x42, dtype=torch.uint8)
    b, c = torch.zeros_like(a), torch.zeros(1, 8)
    pypto.runtime._device_run_once_data_from_host(*map(pypto.from_torch, (a, b, c)))
    assert (b == 0x64).all()
    assert c.tolist() == [[1, 2] * 4]
