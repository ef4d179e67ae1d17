"""The ways in which authors of large kernels keep state, and the Python they write around it."""

import builtins
import copy
import dataclasses
import runpy
import sys
from collections import ChainMap, UserDict, UserList, deque
from types import MappingProxyType

import pytest
import torch
from torch.testing import assert_close

import pypto
from pypto.error import FeError, ParserError, PyptoError, PyptoRtError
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
        lambda loop: {j: [k * 2 for k in "ab"] for _ in [k * 2 for k in "ab"] for j in loop},
        lambda loop: {(lambda: i) for i in loop},  # noqa: B023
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


def test_a_loop_may_follow_a_comprehension_and_come_through_yield_from(run):
    def indices(count):
        yield from pypto.loop(count)

    @pypto.jit
    def number(out: ANY):
        steps = [*{k: [-j for j in range(k)] for k in (1, 2)}, 5]
        for i in indices(3):
            out[i] = i + sum([abs(k) for k in steps])

    out = torch.zeros(3).int()
    run(number, out)
    assert out.tolist() == [8, 9, 10]


@pytest.mark.skipif(sys.version_info < (3, 15), reason="the syntax is new in Python 3.15")
def test_a_loop_may_follow_an_unpacking_comprehension(run, tmp_path):
    (path := tmp_path / "unpacking.py").write_text(
        "import pypto\n"
        "@pypto.jit\n"
        "def number(out: pypto.Tensor()):\n"
        "    parts = [{1: 0}, {2: 0}]\n"
        "    keys = [*p for p in parts], {*p for p in parts}, {**p for p in parts}\n"
        "    for i in pypto.loop(3):\n"
        "        out[i] = i + sum(map(sum, keys))\n"
    )
    run(runpy.run_path(path)["number"], out := torch.zeros(3).int())
    assert out.tolist() == [9, 10, 11]


HOLDERS = {
    "deque": lambda item: deque([item]),
    "UserList": lambda item: UserList([item]),
    "UserDict": lambda item: UserDict({0: item}),
    "ChainMap": lambda item: ChainMap({0: item}),
}
FROZEN_HOLDERS = {"proxy": lambda item: MappingProxyType({0: item})}
if hasattr(builtins, "frozendict"):
    FROZEN_HOLDERS["frozendict"] = lambda item: builtins.frozendict({0: item})


@pytest.mark.parametrize("kind", HOLDERS | FROZEN_HOLDERS)
def test_the_standard_containers_carry(run, kind):
    hold, is_frozen = (HOLDERS | FROZEN_HOLDERS)[kind], kind in FROZEN_HOLDERS

    @pypto.jit
    def triple(x: ANY, out: ANY):
        outer = hold([x * 0]) if is_frozen else [hold(x * 0)]
        for _ in pypto.loop(3):
            outer[0][0] = outer[0][0] + x
        out[:] = outer[0][0]

    run(triple, torch.ones(2, 8), out := torch.zeros(2, 8))
    assert (out == 3).all()


@pytest.mark.parametrize("kind", HOLDERS | FROZEN_HOLDERS)
def test_a_change_inside_a_standard_container_is_traced_again(kind):
    factors, terms = [2], [0]
    reached, given = map((HOLDERS | FROZEN_HOLDERS)[kind], (factors, terms))

    @pypto.jit
    def affine(x: ANY, out: ANY, given):
        out[:] = x * reached[0][0] + given[0][0]

    x, out = torch.ones(2, 8), torch.zeros(2, 8)
    for factors[0], terms[0] in (2, 0), (2, 0), (3, 0), (3, 5):
        affine(x, out, given)
        assert (out == factors[0] + terms[0]).all()


def test_class_attributes_and_their_defaults_carry(run):
    class Tally:
        own = shared = chosen = 1

        def count(self):
            self.own += 1
            Tally.shared += 2

    @pypto.jit
    def count(n: ANY, out: ANY):
        tally = Tally()
        for _ in pypto.loop(n[0]):
            tally.count()
        if n[0] > 5:
            tally.chosen = 7
        out[0], out[1], out[2] = tally.own, Tally.shared, tally.chosen

    out = torch.zeros(3).int()
    run(count, torch.tensor([3]), out)
    assert out.tolist() == [4, 7, 1]
    assert Tally.shared == 1


def test_a_loop_may_add_an_item_that_it_does_not_carry(run):
    @pypto.jit
    def last(x: ANY, n: ANY):
        known = {}
        for _ in pypto.loop(2):
            for i in pypto.loop(n[0]):
                known["row"] = x[i : i + 1] * known.setdefault("scale", 2.0)
            x[0:] = known["row"]

    x = torch.tensor([1.0, 3.0])
    run(last, x, torch.tensor([2]))
    assert x.tolist() == [6, 3]


@pytest.mark.parametrize(
    ("start", "step", "message"),
    [
        (dict, lambda d, i: d.update(n=d.get("n", 5) + 1), "first value before the loop"),
        (lambda: [1, 2, 3], lambda items, i: items.pop(), "cannot take items from a list"),
        (lambda: iter([1, 2, 3]), lambda items, i: next(items), "from a list_iterator"),
        (lambda: {0, 2}, lambda items, i: i in items, "cannot look it up in a set"),
        (lambda: {0: 4}, lambda items, i: items.get(i, 1), "cannot look it up in a set or dict"),
        (lambda: 0.0, lambda zero, i: i == zero, "TypeError: .* takes no float"),
        (lambda: True, lambda true, i: (i > 0) is true, "`is` cannot compare it"),
    ],
)
def test_python_that_would_see_only_one_iteration_is_refused(start, step, message):
    @pypto.jit
    def repeat(x: ANY):
        state = start()
        for i in pypto.loop(3):
            step(state, i)

    with pytest.raises(PyptoError, match=message):
        repeat(torch.ones(3))


def test_annotations_may_be_text_or_name_what_only_type_checkers_import(run):
    @pypto.jit
    def scale(x: "ROWS", out: pypto.Tensor(), factor: Unknown = 2.0):  # noqa: F821, UP037
        out[:] = x[0:2] * factor

    out = torch.zeros(2, 3)
    run(scale, torch.ones(5, 3), out)
    assert (out == 2).all()


def test_an_undefined_name_in_a_tensor_annotation_is_an_error_at_once():
    with pytest.raises(NameError, match="WIDTH"):

        @pypto.jit
        def clear(x: pypto.Tensor([2, WIDTH], pypto.DT_FP32)):  # noqa: F821
            pass


def test_an_undefined_alias_is_named_once_it_must_be_a_tensor():
    @pypto.jit
    def alone(x: Rowz):  # noqa: F821
        pass

    def before_a_tensor(x: Rowz, out: ANY):  # noqa: F821
        pass

    for mistake in lambda: alone(torch.ones(2)), lambda: pypto.jit(before_a_tensor):
        with pytest.raises(ParserError, match=r"annotation of `x`.*'Rowz' is not defined"):
            mistake()


def test_an_annotation_may_be_a_type_alias(run):
    type Pair = pypto.Tensor([2], pypto.DT_FP32)

    @pypto.jit
    def scale(x: Pair, factor: TensorFactor = 2.0):  # noqa: F821
        x[:] = x * factor

    run(scale, x := torch.ones(2))
    assert (x == 2).all()


def test_annotations_are_read_where_the_kernel_is_defined(run):
    kernels = []
    for width in (3, 5):

        @pypto.jit
        def double(x: pypto.Tensor([2, width], pypto.DT_FP32)):
            x[:] = x * 2

        kernels.append(double)
    run(kernels[0], x := torch.ones(2, 3))
    assert (x == 2).all()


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
