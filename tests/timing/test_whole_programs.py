"""The gallery and generated programs, with their tasks run in other orders."""

import pytest
from hypothesis import HealthCheck, given, reject, seed, settings

from pypto.chips import get_chip
from pypto.compiler.ascend import AscendTarget
from pypto.compiler.driver import compile_program
from pypto.timing import build_topology, estimate
from pypto_lab.gallery import EXAMPLES
from tests.programs.checks import Skipped, trace
from tests.programs.generator import programs
from tests.timing.shuffling import assert_any_order_works
from tests.timing.test_properties import assert_schedule_is_sound


def check(call, arch="DAV_2201"):
    target = AscendTarget(get_chip(arch))
    assert_any_order_works(call, target)
    plan = compile_program(call.specialization.program, target)
    topology = build_topology(plan, call.arguments)
    assert_schedule_is_sound(topology, estimate(plan, topology))
    return plan


@pytest.mark.parametrize("example", EXAMPLES.values(), ids=list(EXAMPLES))
def test_the_gallery(example):
    assert not check(example.kernel.trace(*example.arguments())).diagnostics.errors


@pytest.mark.parametrize(
    "number, count", [(0, 40), *(pytest.param(n, 125, marks=pytest.mark.full) for n in range(1, 9))]
)
def test_generated_programs(number, count):
    @seed(number)
    @settings(max_examples=count, deadline=None, suppress_health_check=list(HealthCheck))
    @given(programs())
    def run(case):
        kernel = case.kernel()
        try:
            trace(case, kernel)
        except Skipped:
            reject()
        check(kernel.trace(*case.arguments()), case.arch)

    run()
