import pytest
import torch

from pypto.chips import get_chip
from pypto.compiler.ascend.target import AscendTarget
from pypto.compiler.driver import compile_program
from pypto.ir.interpreter import interpret


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def run():
    """Launches natively, and checks that the traced program and the Ascend plan agree with that."""

    def run(kernel, *args, **kwargs):
        call = kernel.trace(*args, **kwargs)
        program, arguments = call.specialization.program, call.arguments
        plan = compile_program(program, AscendTarget(get_chip("DAV_2201")))
        copies = []
        for version in (program, plan.program):
            copies.append(tuple(tensor.clone() for tensor in arguments.memory))
            interpret(version, arguments._replace(memory=copies[-1]))
        kernel(*args, **kwargs)
        for copy in copies:
            torch.testing.assert_close(copy, arguments.memory, rtol=1e-4, atol=1e-4)
        return program

    return run
