import dataclasses
import textwrap

import pytest
import torch

import pypto
from pypto.chips import get_chip
from pypto.compiler.ascend.target import AscendTarget
from pypto.compiler.driver import compile_program
from pypto.compiler.host import HostTarget
from pypto.error import FeError, PassError
from pypto.ir.program import Alloc, walk
from pypto.ir.verifier import verify

ANY = pypto.Tensor()
ASCEND = AscendTarget(get_chip("DAV_2201"))


def traced(function, *shapes):
    tensors = [torch.empty(shape, device="meta") for shape in shapes]
    return pypto.jit(function).trace(*tensors).specialization.program


def temporaries(plan):
    return [s.buffer for s in walk(plan.program.body) if isinstance(s, Alloc)]


def centre(x: ANY, out: ANY):
    pypto.set_vec_tile_shapes(8, 16)
    peak = pypto.amax(x, -1, True)
    out[:] = x - peak


def test_a_block_is_written_for_one_tile():
    plan = compile_program(traced(centre, (20, 16), (20, 16)), ASCEND)
    assert str(plan) == textwrap.dedent("""\
        kernel centre(x: fp32[20, 16], out: fp32[20, 16]):
          vector block 0 for t0 < 3:
            %x = load x[8*t0 +: min(20 - 8*t0, 8), :] : fp32[8, 16] valid [min(20 - 8*t0, 8), 16]
            %peak = reduce_max %x axis 1 : fp32[8, 1] valid [min(20 - 8*t0, 8), 1]
            %0 = sub %x, %peak : fp32[8, 16] valid [min(20 - 8*t0, 8), 16]
            store out[8*t0 +: min(20 - 8*t0, 8), :] = %0""")


def test_retiling_needs_no_new_trace():
    program = traced(centre, (20, 16), (20, 16))
    (site,) = program.tile_sites
    assert compile_program(program, ASCEND, {site: (2, 16)}).blocks[0].tiles == 10
    with pytest.raises(FeError, match="must be positive"):
        compile_program(program, ASCEND, {site: (0, 16)})


def test_rotating_halves_needs_no_temporary_on_the_host():
    def rotate(x: ANY, out: ANY):
        y = x / pypto.sqrt(pypto.sum(x * x, -1, True))
        out[:] = pypto.concat([-y[:, 32:], y[:, :32]], -1) + y

    plan = compile_program(traced(rotate, (4096, 64), (4096, 64)), HostTarget())
    assert len(plan.blocks) == 1
    assert not temporaries(plan)


def test_reductions_across_each_other_stay_apart():
    def both(x: ANY, rows: ANY, columns: ANY):
        y = pypto.exp(x)
        rows[:] = pypto.sum(y, 1)
        columns[:] = pypto.sum(y, 0)

    plan = compile_program(traced(both, (4096, 4096), (4096,), (4096,)), HostTarget())
    assert len(plan.blocks) > 1
    assert all(block.tiles > 1 for block in plan.blocks)


@pytest.mark.parametrize("target", [HostTarget(), ASCEND])
def test_reshapes_and_windows_of_memory_are_only_addressing(target):
    def regroup(x: ANY, out: ANY):
        rows = pypto.reshape(x, [64 * 32, 128])[128:1152, :]
        out[:] = pypto.reshape(rows + 1.0, [32, 32, 128])

    plan = compile_program(traced(regroup, (64, 32, 128), (32, 32, 128)), target)
    assert len(plan.blocks) == 1
    assert not temporaries(plan)


def test_the_verifier_finds_a_missing_definition():
    program = traced(centre, (4, 4), (4, 4))
    broken = dataclasses.replace(program, body=program.body[1:])
    with pytest.raises(PassError, match="used where it is not defined"):
        verify(broken, "test")
