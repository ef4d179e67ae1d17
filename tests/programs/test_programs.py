"""A quick slice of the generator. `python -m tests.programs` is the long run."""

import subprocess
import sys

import pytest
from hypothesis import HealthCheck, Phase, given, reject, settings

from pypto.ir import reference
from tests.programs.case import Case, Parameter
from tests.programs.checks import Disagreement, Skipped, check
from tests.programs.generator import ProgramWriter, programs
from tests.programs.shrink import shrink
from tests.programs.wild import WildWriter

ROWS = Parameter("p0", (5, 9), "FP32")


@pytest.mark.parametrize("writer", [ProgramWriter, WildWriter])
@pytest.mark.parametrize("count", [20, pytest.param(300, marks=pytest.mark.full)])
def test_every_way_of_running_a_program_agrees(writer, count):
    @settings(
        max_examples=count,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(programs(writer))
    def agrees(case):
        try:
            check(case)
        except Skipped:
            reject()
        except Disagreement as failure:
            pytest.fail("{1}\n{0}".format(*shrink(case, failure)))

    agrees()


def test_a_planted_fault_is_found_and_cut_down(monkeypatch):
    monkeypatch.setattr(reference, "scan", lambda primitive, x: x)
    body = "t1 = p0 * 2.0\nfor i2 in pypto.loop(2):\n    p0[:] = pypto.cumsum(t1, 0) + p0"
    case = Case((ROWS, Parameter("p3", (2,), "INT8")), body)
    with pytest.raises(Disagreement, match="trace: wrong values") as caught:
        check(case)
    small, _ = shrink(case, caught.value)
    assert small.parameters == (ROWS,) and small.body.endswith("\np0[:] = pypto.cumsum(t1, 0)")


@pytest.mark.full
@pytest.mark.parametrize(("seed", "element"), [(0, 45), (1, -1)])
def test_reading_one_element_past_an_argument_is_fatal(seed, element, request):
    code = f"""
import ctypes
from tests.programs.case import Case, Parameter
(x,) = Case(({ROWS!r},), "pass", seed={seed}).arguments()
ctypes.string_at(x.data_ptr() + 4 * {element}, 4)
"""
    assert subprocess.run([sys.executable, "-c", code], cwd=request.config.rootpath).returncode < 0
