"""The host's rewrites keep a program's values: wider row loops, and results built in place."""

import pytest
import torch

import pypto
from pypto.backends import cpu
from pypto.compiler.host import HostTarget
from pypto.ir.errors import PyptoRtError
from pypto.ir.interpreter import interpret
from pypto.ir.program import Alloc, Loop, walk

Rows = pypto.Tensor([pypto.DYNAMIC, pypto.STATIC])
Whole = pypto.Tensor()


def swap_halves(row, weight):
    return pypto.concat([row[:, 8:], weight[:1, :4], row[:, :4]], -1)


BODIES = {
    "norm": lambda row, weight: pypto.rms_norm(row, weight[0]),
    "softmax": lambda row, _: pypto.softmax(row, -1),
    "concat": swap_halves,
    "matmul": lambda row, weight: pypto.matmul(row, weight, pypto.DT_FP32) + row,
    "matmul on the right": lambda row, weight: pypto.transpose(
        pypto.matmul(weight, row, pypto.DT_FP32, b_trans=True), 0, 1
    ),
    "reshape": lambda row, _: pypto.reshape(pypto.cumsum(pypto.reshape(row, [4, 4]), 0), [1, 16]),
    "top": lambda row, _: pypto.topk(row, 5, -1)[0],
    "constant": lambda _, weight: weight[:1, :] * 2.0,
}


def row_loop(body, height=1):
    @pypto.jit
    def kernel(x: Rows, weight: Whole, bounds: Whole, out: Rows):
        for row in pypto.loop(bounds[0], bounds[1], height):
            out[row:, :] = body(x[row : row + height, :], weight)

    return kernel


def compare(kernel, *arguments):
    """The steps of the plan's loops, once its values have matched the interpreter's."""
    call = kernel.trace(*arguments)
    program, given = call.specialization.program, call.arguments
    expected = given._replace(memory=tuple(tensor.clone() for tensor in given.memory))
    interpret(program, expected)
    if "cpu" not in call.specialization.built:
        call.specialization.built["cpu"] = cpu.build(program)
    executable = call.specialization.built["cpu"]
    executable.launch(given)
    torch.testing.assert_close(given.memory, expected.memory)
    return [s.step for s in walk(executable.plan.program.body) if isinstance(s, Loop)]


@pytest.mark.parametrize("name", BODIES)
def test_rows_inside_and_beyond_their_tensors(name):
    kernel, generator = row_loop(BODIES[name]), torch.Generator().manual_seed(0)
    for rows, out_rows, bounds in (270, 270, (0, 270)), (30, 40, (3, 45)), (9, 5, (7, 2)):
        x, weight = (torch.randn(n, 16, generator=generator) for n in (rows, 16))
        steps = compare(kernel, x, weight, torch.tensor(bounds), torch.ones(out_rows, 16))
        assert steps[0] > 1


@pytest.mark.parametrize("axis, widened", [(1, True), (0, False)])
def test_blocks_of_rows_share_heavy_weights_unless_the_rows_mix(axis, widened):
    def layer(rows, weight):
        product = pypto.matmul(rows * 2.0, weight, pypto.DT_FP32)
        return product[:, 128:] - pypto.amax(product, axis, keepdim=True)[:, :1]

    kernel, generator = row_loop(layer, height=24), torch.Generator().manual_seed(0)
    for rows, bounds in (700, (0, 700)), (100, (5, 130)), (30, (0, 30)):
        x, weight = (torch.randint(4, (n, 256), generator=generator).float() for n in (rows, 256))
        steps = compare(kernel, x, weight, torch.tensor(bounds), torch.ones(rows, 128))
        assert (steps[0] > 24) == widened


def test_a_negative_row_is_still_reported():
    x = torch.ones(40, 16)
    with pytest.raises(PyptoRtError, match="-2"):
        row_loop(BODIES["softmax"])(x, x[:16].clone(), torch.tensor([-2, 30]), x.clone())


def test_rows_that_depend_on_each_other_stay_in_order():
    @pypto.jit
    def running_sum(x: Whole):
        for row in pypto.loop(1, x.shape[0]):
            x[row:, :] = x[row - 1 : row, :] + x[row : row + 1, :]

    assert compare(running_sum, torch.ones(40, 16)) == [1]


def test_an_update_in_place_along_a_middle_axis():
    @pypto.jit
    def double(x: Whole):
        for column in pypto.loop(x.shape[1]):
            x[:, column, :] = x[:, column, :] * 2.0

    assert compare(double, torch.rand(3, 40, 16)) == [40]


@pytest.mark.parametrize("reads_output", [False, True])
@pytest.mark.parametrize("in_place", [False, True])
def test_a_scatter_goes_straight_to_an_output_that_is_not_read_meanwhile(reads_output, in_place):
    @pypto.jit
    def kernel(x: Whole, index: Whole, out: Whole, other: Whole):
        earlier = out + 1.0
        result = pypto.scatter(x, 1, index, earlier)
        other[:] = out * 2.0 if reads_output else earlier + x
        out[:] = result

    x, out, other = torch.rand(3, 20, 16)
    arguments = x, torch.randint(16, (20, 16)), x if in_place else out, other
    compare(kernel, *arguments)
    prepared = HostTarget().prepare(kernel.trace(*arguments).specialization.program)
    if not in_place:
        assert any(isinstance(s, Alloc) for s in prepared.body) == reads_output


@pytest.mark.parametrize("rows", [70_000, 90_000, 10])
def test_a_long_concat_is_stored_part_by_part(rows):
    @pypto.jit
    def kernel(x: Whole, y: Whole, out: Rows):
        out[0:, :] = pypto.cast(pypto.concat([y, x * 2.0], 0), pypto.DT_FP16)

    x, y, out = torch.randn(40_000, 2), torch.randn(40_000, 2), torch.zeros(rows, 2).half()
    plan = pypto.profile(kernel, x, y, out, backend="cpu").plan
    assert not any(isinstance(statement, Alloc) for statement in walk(plan.program.body))
    assert torch.equal(out[:80_000], torch.cat([y, x * 2]).half()[:rows])


def test_a_long_concat_may_swap_the_halves_that_it_reads():
    @pypto.jit
    def kernel(x: Whole):
        x[:] = pypto.concat([x[40_000:], x[:40_000]], 0)

    x = torch.arange(80_000.0)
    kernel(x)
    assert torch.equal(x, torch.arange(80_000.0).roll(40_000))


@pytest.mark.parametrize("rows", [0, 1, 37, 256])
def test_tiles_beyond_the_last_row_are_skipped_but_counted(rows):
    @pypto.jit
    def kernel(x: Rows, out: Rows):
        out[0:, :] = pypto.softmax(pypto.view(x, [256, 1000], [0, 0]), -1)

    x, out = torch.randn(rows, 1000), torch.zeros(300, 1000)
    run = pypto.profile(kernel, x, out, backend="cpu")
    torch.testing.assert_close(out[:rows], x.softmax(-1))
    assert not out[rows:].any()
    assert run.timeline.count.sum() == len(run.topology)


@pytest.mark.parametrize("middle", [pypto.DT_FP16, pypto.DT_FP32])
@pytest.mark.parametrize("target", [torch.int8, torch.uint8])
def test_integers_saturate_by_way_of_a_float(middle, target):
    @pypto.jit
    def kernel(x: Whole, out: Whole):
        half = pypto.cast(pypto.cast(x, middle), pypto.DT_FP16)
        out[:] = pypto.cast(half, out.dtype, satmode=pypto.SaturationMode.ON)

    x = torch.tensor([*range(-300, 300), 2049, 65520, 2**31 - 1, -(2**31)], dtype=torch.int32)
    out, limits = torch.zeros(len(x), dtype=target), torch.iinfo(target)
    kernel(x, out)
    assert torch.equal(out, x.clamp(limits.min, limits.max).to(target))
