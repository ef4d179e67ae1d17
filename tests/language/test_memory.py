import pytest
import torch
from torch.testing import assert_close

import pypto
from pypto.error import FeError, PyptoRtError
from pypto.ir.program import all_ops

ANY = pypto.Tensor()
ROWS = pypto.Tensor([pypto.DYNAMIC, ...])


def ints(*numbers):
    return torch.tensor(numbers, dtype=torch.int32)


def test_earlier_results_survive_a_write(run):
    @pypto.jit
    def shift(x: ANY, old: ANY):
        before = x[0:300, :]
        x[1:, :] = x[0:299, :]
        old[:] = before

    x, old = torch.randn(300, 64), torch.zeros(300, 64)
    start = x.clone()
    run(shift, x, old)
    assert_close(old, start)
    assert_close(x, torch.cat([start[:1], start[:-1]]))


def test_a_transpose_onto_itself(run):
    @pypto.jit
    def symmetrise(x: ANY):
        x[:] = x + x.transpose(0, 1)

    x = torch.randn(300, 300)
    expected = x + x.T
    run(symmetrise, x)
    assert_close(x, expected)


def test_another_name_keeps_the_previous_iteration(run):
    @pypto.jit
    def one_behind(x: ANY, out: ANY):
        total = x * 1.0
        for _ in pypto.loop(3):
            previous = total
            total = total + x
        out[:] = previous

    x, out = torch.randn(4), torch.zeros(4)
    run(one_behind, x, out)
    assert_close(out, 3 * x)


def test_a_view_is_a_read(run):
    @pypto.jit
    def scribble(x: ANY, out: ANY):
        part = pypto.view(x, [2, 4], [0, 0])
        part[0:, :] = pypto.full([1, 4], 7.0, pypto.DT_FP32)
        out[:] = part

    x, out = torch.ones(4, 4), torch.zeros(2, 4)
    run(scribble, x, out)
    assert x.eq(1).all()
    assert out[:, 0].tolist() == [7, 1]


@pytest.mark.parametrize("valid", [-3, 0, 2, 4, 99])
def test_only_the_valid_box_is_reduced_and_stored(run, valid):
    @pypto.jit
    def head(x: ANY, n: ANY, rows: ANY, total: ANY):
        part = pypto.view(x, [4, 3], [1, 0], valid_shape=[n[0], 3]) + 1.0
        rows[:] = part
        total[:] = pypto.sum(part, 0, True)

    x, rows, total = torch.randn(5, 3), torch.zeros(4, 3), torch.ones(1, 3)
    run(head, x, ints(valid), rows, total)
    expected = x[1 : 1 + max(valid, 0)] + 1
    assert_close(rows[: len(expected)], expected)
    assert not rows[len(expected) :].any()
    assert_close(total, expected.sum(0, True))


@pytest.mark.parametrize("rows", [1, 3, 8])
def test_reshape_repacks_a_valid_box(run, rows):
    @pypto.jit
    def pack(x: ANY, n: ANY, packed: ANY, spread: ANY):
        box = pypto.view(x, [4, 8, 2], [0, 0, 0], valid_shape=[4, n[0], 2])
        flat = pypto.reshape(box, [32, 2], valid_shape=[4 * n[0], 2])
        packed[:] = flat
        spread[:] = pypto.reshape(flat, [4, 8, 2], valid_shape=[4, n[0], 2])

    x, packed, spread = torch.randn(4, 8, 2), torch.zeros(32, 2), torch.zeros(4, 8, 2)
    run(pack, x, ints(rows), packed, spread)
    assert_close(packed[: 4 * rows], x[:, :rows].reshape(-1, 2))
    assert_close(spread[:, :rows], x[:, :rows])


def test_an_in_place_reshape_is_an_alias(run):
    @pypto.jit
    def write_rows(x: ROWS, out: ROWS):
        rows = x.shape[0] * x.shape[1]
        source = pypto.reshape(x, [rows, 4], inplace=True)
        target = pypto.reshape(out, [-1, 4], inplace=True)
        for i in pypto.loop(0, rows, 4):
            target[i:, :] = source[i : i + 4, :] + 1.0

    x, out = torch.randn(3, 5, 4), torch.zeros(3, 5, 4)
    run(write_rows, x, out)
    assert_close(out, x + 1)


def test_a_move_converts_and_regroups(run):
    @pypto.jit
    def store(x: ANY, out: ANY):
        out[:] = x * 2.0

    x, out = torch.randn(6, 4), torch.zeros(2, 3, 1, 4, dtype=torch.bfloat16)
    run(store, x, out)
    assert_close(out, (x * 2).bfloat16().reshape(2, 3, 1, 4))


@pytest.mark.parametrize("aliased", [True, False])
def test_a_cache_passed_twice_is_updated_in_place(run, aliased):
    @pypto.jit
    def update(cache: ROWS, index: ANY, rows: ANY, out: ROWS):
        out.move(pypto.scatter_update(cache, -2, index, rows))

    cache, rows = torch.randn(50, 8), torch.randn(2, 8)
    out, expected = cache if aliased else torch.zeros(50, 8), cache.clone()
    expected[[41, 3]] = rows
    program = run(update, cache, ints(41, 3).reshape(1, 2), rows, out)
    assert_close(out, expected)
    assert not aliased or max(op.value.elements for op in all_ops(program.body)) == 16


def test_partly_written_scratch_reads_as_zero(run):
    @pypto.jit
    def through_scratch(x: ROWS, out: ANY):
        for i in pypto.loop(2):
            scratch = pypto.tensor([x.shape[0] + 2, 3], pypto.DT_FP32)
            scratch[i:, :] = x[0:1, :]
            out[2 * i :, :] = scratch[0:2, :]

    x, out = torch.randn(1, 3), torch.ones(4, 3)
    run(through_scratch, x, out)
    assert_close(out, torch.cat([x, 0 * x, 0 * x, x]))


def test_integer_indices_drop_axes(run):
    @pypto.jit
    def pick(x: ANY, out: ANY):
        out[-1, :] = x[1, ..., -2]

    x, out = torch.randn(2, 3, 4), torch.zeros(2, 3)
    run(pick, x, out)
    assert_close(out[1], x[1, :, -2])


@pytest.mark.parametrize("offset", [5, 2**31 - 1, 2**62, 2**63 - 1])
def test_an_offset_past_the_end_touches_nothing(run, offset):
    @pypto.jit
    def copy(x: ANY, at: ANY, out: ANY):
        out[at[0] :] = pypto.view(x, [4], [at[0]], valid_shape=[4]) + 1.0

    out = torch.zeros(5)
    run(copy, torch.ones(5), torch.tensor([offset]), out)
    assert not out.any()


@pytest.mark.parametrize("offset", [-1, -(2**63)])
def test_a_negative_offset_is_an_error(offset):
    @pypto.jit
    def copy(x: ANY, at: ANY, out: ANY):
        out[:] = pypto.view(x, [4], [at[0]], valid_shape=[4])

    with pytest.raises(PyptoRtError, match=rf"offsets \[{offset}\] must not be negative"):
        copy(torch.ones(5), torch.tensor([offset]), torch.zeros(4))


@pytest.mark.parametrize("sizes", [(3, 3), (-2, -4), (2**32, 2**32)])
def test_an_in_place_reshape_cannot_grow(sizes):
    @pypto.jit
    def grow(x: ANY, n: ANY):
        pypto.reshape(x, [n[0], n[1]], inplace=True)[2:, 2:] = x[0:1, 0:1]

    with pytest.raises(PyptoRtError, match="must fit"):
        grow(torch.ones(2, 4), torch.tensor(sizes))


def dynamic_operand(x: ROWS, out: ANY):
    out[:] = x + 1.0


def dynamic_source(x: ROWS, out: ANY):
    pypto.assemble(x, [0, 0], out)


def dynamic_reshape(x: ROWS, out: ANY):
    pypto.reshape(x, [x.shape[0], 2, 2])


def stepped(x: ANY, out: ANY):
    out[:] = x[::2]


def too_large(x: ANY, out: ANY):
    out[:] = pypto.concat([x, x], 0)


def never_written(x: ANY, out: ANY):
    scratch = pypto.tensor([4, 4], pypto.DT_FP32)
    out[:] = x + scratch


def rebinds(x: ANY, out: ANY):
    out = x + 1.0  # noqa: F841


def mixes_dtypes(x: ANY, out: ANY):
    out[:] = x + pypto.cast(x, pypto.DT_FP16)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (dynamic_operand, "Dynamic shape tensors are not allowed as operation operands"),
        (dynamic_source, "Assemble: shape of src tensor requires integer"),
        (dynamic_reshape, "reshape() requires integer shape when using non-inplace reshape"),
        (stepped, "cannot have a step"),
        (too_large, "[8, 4] does not match the shape [4, 4] of `out`"),
        (never_written, "`scratch` is read here but never written"),
        (rebinds, "Write `out[:] = ...`"),
        (mixes_dtypes, "pypto.cast"),
    ],
)
def test_mistakes_are_reported_at_the_last_line(function, message):
    with pytest.raises(FeError) as caught:
        pypto.jit(function)(torch.ones(4, 4), torch.ones(4, 4))
    assert message in str(caught.value)
    assert caught.value.source.line == max(line for *_, line in function.__code__.co_lines())


def test_a_box_that_shrank_in_a_loop_shows_no_leftovers(run):
    @pypto.jit
    def shrink(x: ANY, out: ANY):
        t = x + 0.0
        for i in pypto.loop(4, 0, -1):
            t[:] = pypto.view(x, [4], [0], valid_shape=[i])
        out[:] = pypto.view(t, [4], [0], valid_shape=[4])

    out = torch.ones(4)
    run(shrink, torch.ones(4), out)
    assert out.tolist() == [1, 0, 0, 0]
