"""Memory stays flat, and running out of it is an error that the process survives."""

import gc
import resource
import sys
from pathlib import Path

import pytest
import torch

from pypto.backends import cpu
from pypto.ir.dtypes import FP32
from pypto.ir.errors import PyptoRtError
from tests.cpu.programs import Builder

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def memory():
    """The bytes of address space, and those that are resident."""
    gc.collect()
    pages = Path("/proc/self/statm").read_text().split()[:2]
    return [int(count) * resource.getpagesize() for count in pages]


def through_a_local(constant=1.0):
    b = Builder()
    local = b.local((b.size(8), 1024), FP32)
    x = b.input(torch.ones(8, 32))
    b.store(b.apply("add", x, b.fill(constant, x)), local)
    b.output(b.load(local, (8, 32)))
    return b


def test_launches_leave_nothing_behind():
    b = through_a_local()
    executable, arguments = cpu.build(b.program()), b.arguments()
    executable.measure(arguments)
    before = memory()[1]
    for _ in range(100_000):
        executable.launch(arguments)
    for _ in range(10_000):
        executable.measure(arguments)
    assert memory()[1] - before < 2**20


@pytest.mark.full
def test_old_code_is_freed():
    for step in range(1200):
        if step == 200:
            before = memory()[1]
        cpu.build(through_a_local(step + 0.5).program())
    assert memory()[1] - before < 8 * 2**20


def test_memory_that_the_system_refuses_is_a_clear_error():
    b = through_a_local()
    executable, arguments = cpu.build(b.program()), b.arguments()
    limits = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (memory()[0] + 2**28, limits[1]))
    try:
        with pytest.raises(PyptoRtError, match="needs 1,024 MiB"):
            executable.launch(arguments._replace(sizes=(2**18,)))
        executable.launch(arguments)
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)
    assert (arguments.memory[1] == 2).all()
