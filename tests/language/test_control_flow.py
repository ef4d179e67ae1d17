import dataclasses

import pytest
import torch
from torch.testing import assert_close

import pypto
from pypto.error import FeError, ParserError, PyptoError, PyptoRtError
from pypto.ir.program import Alloc, Loop, walk

ANY = pypto.Tensor()
ROWS = pypto.Tensor([pypto.DYNAMIC, pypto.STATIC])


def ints(*numbers):
    return torch.tensor(numbers, dtype=torch.int32)


@pytest.mark.parametrize("rows", [0, 1, 8, 21])
def test_a_dynamic_axis_bounds_a_loop_with_a_tail(run, rows):
    @pypto.jit
    def double(x: ROWS, out: ROWS):
        for i in pypto.loop(pypto.ceildiv(x.shape[0], 8)):
            out[i * 8 :, :] = x[i * 8 : (i + 1) * 8, :] * 2.0

    x, out = torch.randn(rows, 5), torch.zeros(rows, 5)
    run(double, x, out)
    assert_close(out, x * 2)


@pytest.mark.parametrize("bounds", [(0, 7, 1), (2, 9, 3), (9, 2, -2), (5, 5, 1), (7, 0, 2)])
def test_a_loop_covers_the_same_indices_as_range(run, bounds):
    @pypto.jit
    def mark(given: ANY, out: ANY):
        for i in pypto.loop(given[0], given[1], given[2]):
            out[i] = 1 + 2 * pypto.is_loop_begin(i) + 4 * pypto.is_loop_end(i)

    out, expected, indices = ints(*[0] * 10), ints(*[0] * 10), range(*bounds)
    for i in indices:
        expected[i] = 1 + 2 * (i == indices[0]) + 4 * (i == indices[-1])
    run(mark, ints(*bounds), out)
    assert_close(out, expected)


@pytest.mark.parametrize("count", [0, 1, 7, 8, 13])
def test_loop_unroll_takes_the_largest_chunks_first(run, count):
    @pypto.jit
    def chunks(n: ANY, out: ANY):
        for i, k in pypto.loop_unroll(n[0], unroll_list={2, 4}):
            out[i:] = pypto.full([k], k, pypto.DT_INT32)

    out = ints(*[0] * 13)
    run(chunks, ints(count), out)
    expected = [4] * (count // 4 * 4) + [2] * (count % 4 // 2 * 2) + [1] * (count % 2)
    assert out.tolist() == expected + [0] * (13 - count)


@dataclasses.dataclass
class State:
    total: object


@pytest.mark.parametrize("count", [0, 1, 5])
def test_everything_assignable_is_carried(run, count):
    def add_into(slot, x):
        slot[:] = slot + x

    @pypto.jit
    def carry(x: ANY, n: ANY, out: ANY, steps: ANY):
        rebound, moved = x * 0.0, x * 0.0
        listed, state, pair = [x * 0.0], State(x * 0.0), (x, x * 2.0)
        counter = 0
        for _ in pypto.loop(n[0]):
            rebound = rebound + x
            add_into(moved, x)
            listed[0] = listed[0] + x
            state.total += x
            pair = (pair[1], pair[0])
            counter += 2
        out[:] = pypto.concat([rebound, moved, listed[0], state.total, pair[0]], 0)
        steps[0] = counter

    x, out, steps = torch.randn(1, 4), torch.zeros(5, 4), ints(-1)
    run(carry, x, ints(count), out, steps)
    assert_close(out, torch.cat([x * count] * 4 + [x * (1 + count % 2)]))
    assert steps.item() == 2 * count


def test_a_loop_carries_only_what_it_must(run):
    @pypto.jit
    def scale(x: ROWS, out: ROWS):
        part, width = x[0:1, :], 7
        for i in pypto.loop(x.shape[0]):
            width = 4
            part = pypto.view(x, [1, width], [i, 0])
            out[i:, :] = part * 3.0

    program = run(scale, torch.randn(3, 4), torch.zeros(3, 4))
    assert not [s for s in walk(program.body) if isinstance(s, Alloc)]


@pytest.mark.parametrize("style", ["declared", "shapeless", "unbound"])
def test_an_accumulator_may_first_be_set_in_the_loop(run, style):
    @pypto.jit
    def column_sums(x: ROWS, out: ANY, style):
        if style != "unbound":
            acc = pypto.tensor([1, 6], pypto.DT_FP32) if style == "declared" else pypto.tensor()
        for i in pypto.loop(0, x.shape[0], 4):
            part = pypto.sum(x[i : i + 4, :], 0, True)
            if style == "unbound":
                if pypto.is_loop_begin(i):
                    total = part
                else:
                    total = total + part
            elif pypto.is_loop_begin(i):
                acc[:] = part
            else:
                acc[:] = acc + part
        out[:] = total if style == "unbound" else acc

    x, out = torch.randn(10, 6), torch.zeros(1, 6)
    run(column_sums, x, out, style)
    assert_close(out, x.sum(0, True))


def test_a_name_bound_in_one_iteration_is_there_in_the_next(run):
    @pypto.jit
    def minus_first(x: ANY, out: ANY):
        for i in pypto.loop(2):
            for j in pypto.loop(3):
                if i == 0 and j == 0:
                    first = x[0:1, :]
                out[i * 3 + j :, :] = x[i * 3 + j : i * 3 + j + 1, :] - first

    x, out = torch.randn(6, 4), torch.zeros(6, 4)
    run(minus_first, x, out)
    assert_close(out, x - x[0])


def test_a_valid_shape_is_carried(run):
    @pypto.jit
    def last_block(x: ROWS, out: ANY):
        block = pypto.full([4, 3], 9.0, pypto.DT_FP32)
        for i in pypto.loop(0, x.shape[0], 4):
            block = x[i : i + 4, :]
        out[:] = block

    x, out = torch.randn(6, 3), torch.zeros(4, 3)
    run(last_block, x, out)
    assert_close(out, torch.cat([x[4:], torch.zeros(2, 3)]))


def test_names_outlive_their_loop(run):
    @pypto.jit
    def last(x: ANY, n: ANY, out: ANY):
        for i in pypto.loop(n[0]):
            row = x[i : i + 1, :] + 1.0
            at = i * 2
        out[at:, :] = row

    x, out = torch.randn(4, 3), torch.zeros(6, 3)
    run(last, x, ints(3), out)
    assert_close(out[4], x[2] + 1)
    assert out.count_nonzero() == 3


@pytest.mark.parametrize(("a", "b"), [(0, 0), (0, 3), (2, 0), (7, 2), (-7, 2), (2, 5)])
def test_python_operators_work_on_run_time_scalars(run, a, b):
    def sign(x):
        if x < 0:
            return -1
        if x == 0:
            return 0
        return 1

    def results(a, b, divide):
        return [
            min(a, b), max(a, b, 1), a and b, a or b, not a, 0 < a <= b, a if a > b else -b,
            b != 0 and divide(a, b) > 1, sign(a), abs(a),
        ]  # fmt: skip

    @pypto.jit
    def compute(x: ANY, out: ANY):
        for position, result in enumerate(results(x[0], x[1], lambda a, b: a // b)):
            out[position] = result

    out = ints(*[9] * 10)
    run(compute, ints(a, b), out)
    assert out.tolist() == results(a, b, lambda a, b: int(a / b))


def test_one_pass_loops_may_change_a_rank(run):
    @pypto.jit
    def flatten(x: ANY, out: ANY):
        for i in pypto.loop(1):
            x = pypto.reshape(x, [6], inplace=True)
            start = (4 - i).min(0)
        out[start:] = x

    x, out = torch.randn(2, 3), torch.zeros(6)
    program = run(flatten, x, out)
    assert_close(out, x.flatten())
    assert not [s for s in walk(program.body) if isinstance(s, Loop)]


def test_options_end_with_their_loop_or_branch():
    seen = []

    @pypto.jit
    def scoped(n: ANY):
        pypto.set_vec_tile_shapes(8)
        for i in pypto.loop(n[0]):
            pypto.set_vec_tile_shapes(16)
            if i > 1:
                pypto.set_vec_tile_shapes(32)
            seen.append(pypto.get_vec_tile_shapes())
        if True:
            seen.append(pypto.get_vec_tile_shapes())
            pypto.set_vec_tile_shapes(64)
        seen.append(pypto.get_vec_tile_shapes())

    scoped(ints(3))
    assert seen == [[16], [8], [64]]
    assert pypto.get_vec_tile_shapes() == []


def test_a_kernel_without_source_still_branches(run):
    names = {"pypto": pypto, "ANY": ANY}
    exec(
        "def clipped(n: ANY, out: ANY):\n"
        "    for i in pypto.loop(4):\n"
        "        out[i] = min(i, n[0])\n"
        "    if n[0] > 1:\n"
        "        out[4] = 7\n",
        names,
    )
    out = ints(*[0] * 5)
    run(pypto.jit(names["clipped"]), ints(2), out)
    assert out.tolist() == [0, 1, 2, 2, 7]


def leaves_early(x: ANY):
    for _ in pypto.loop(4):
        break


def skips(x: ANY):
    for i in pypto.loop(4):
        if i > 2:
            continue


def grows_a_list(x: ANY):
    rows = []
    for _ in pypto.loop(4):
        rows.append(x + 1)


def scales_a_float(x: ANY):
    factor = 1.0
    for _ in pypto.loop(4):
        factor = factor * 2


def writes_a_choice(x: ANY):
    target = x if x[0] > 0 else x * 2
    target[1] = 5


def divides_by_an_element(x: ANY):
    x[0] = 10 // x[1]


def asserts_an_element(x: ANY):
    assert x[1] > 0


@pytest.mark.parametrize(
    ("function", "kind", "message", "line"),
    [
        (leaves_early, ParserError, "`break` and `return` cannot leave", "pypto.loop(4)"),
        (skips, ParserError, "`continue` cannot leave", "if i > 2"),
        (grows_a_list, FeError, "cannot collect tensors", "pypto.loop(4)"),
        (scales_a_float, FeError, "`factor` depends on a run-time loop", "factor * 2"),
        (writes_a_choice, FeError, "can only be read", "target[1] = 5"),
        (divides_by_an_element, PyptoRtError, "10 / 0, the divisor must not be zero", "10 // x[1]"),
        (asserts_an_element, PyptoRtError, "`x[1] > 0` must hold", "assert x[1]"),
    ],
)
def test_what_has_no_meaning_is_refused_at_its_line(function, kind, message, line):
    with pytest.raises(PyptoError) as caught:
        pypto.jit(function)(ints(1, 0))
    assert type(caught.value) is kind
    assert message in str(caught.value)
    assert line in str(caught.value)


def test_a_tuple_of_tensors_may_be_bound_under_a_branch(run):
    @pypto.jit
    def count(n: ANY, out: ANY):
        for r in pypto.loop(3):
            if n[r] > 0:
                for _ in pypto.loop(2):
                    state = (pypto.tensor([1]),)
                    for _ in pypto.loop(n[r]):
                        state[0][:] = state[0] + 1.0
                    out[r:] = state[0]

    out = torch.zeros(3)
    run(count, ints(2, 0, 5), out)
    assert out.tolist() == [2, 0, 5]


def test_an_element_is_read_again_only_after_a_write(run):
    @pypto.jit
    def advance(at: ANY, x: ANY, out: ANY):
        out[0:] = x[at[0] : at[0] + 2]
        at[0] = at[0] + 3
        out[2:] = x[at[0] : at[0] + 2]

    out = torch.zeros(4)
    run(advance, ints(1), torch.arange(8.0), out)
    assert out.tolist() == [1, 2, 4, 5]


def test_a_long_chain_of_scalars_stays_shallow():
    @pypto.jit
    def walk_within_bounds(steps: ANY, out: ANY):
        position, step = 0, steps[0]
        for k in range(400):
            position = min(position + step - k % 3, 100)
        out[0] = position

    out = ints(0)
    walk_within_bounds(ints(1), out)
    assert out.item() == 1


@pytest.mark.parametrize("flag", [0, 1])
def test_one_arm_rebinds_a_name_and_the_other_writes_its_tensor(run, flag):
    @pypto.jit
    def either(x: ANY, n: ANY):
        t = x + 1.0
        if n[0]:
            t = t * 2.0
        else:
            t[:] = t * 3.0
        x[:] = t

    x = torch.ones(2)
    run(either, x, ints(flag))
    assert x.tolist() == [4 if flag else 6] * 2


@pytest.mark.parametrize(
    "change", [lambda x: 3.0, lambda x: x[0:1], lambda x: pypto.cast(x, pypto.DT_FP16)]
)
def test_what_cannot_be_carried_outlives_only_a_loop_that_surely_runs(change):
    @pypto.jit
    def last(x: ANY, n: ANY, is_sure):
        kept = x * 2.0
        for _ in pypto.loop(2 if is_sure else n[0]):
            kept = change(x)
        x[:] = x * (kept if isinstance(kept, float) else pypto.cast(kept, pypto.DT_FP32))

    x = torch.full((2,), 3.0)
    with pytest.raises(FeError, match="`kept` depends on a run-time loop"):
        last(x, ints(0), False)
    last(x, ints(0), True)
    assert x.tolist() == [9, 9]


@pytest.mark.parametrize("flag", [0, 1])
def test_a_declared_tensor_is_zero_on_the_path_that_skips_its_write(run, flag):
    @pypto.jit
    def maybe(x: ANY, n: ANY):
        moved, rebound, one = pypto.tensor([2]), pypto.tensor([2]), x * 1.0
        if n[0]:
            moved[:] = one
            rebound = one
        x[:] = moved + rebound

    x = torch.ones(2)
    run(maybe, x, ints(flag))
    assert x.tolist() == [2 * flag] * 2
