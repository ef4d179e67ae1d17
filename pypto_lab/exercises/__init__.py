"""The exercises of the course: `check` marks an answer, `solution` shows ours."""

import inspect

from IPython import get_ipython

from pypto.frontend.kernel import JitCallableWrapper
from pypto.ir.errors import FeError
from pypto_lab.display import open_workbench, save_picture
from pypto_lab.exercises.catalogue import EXERCISES
from pypto_lab.exercises.exercise import Exercise
from pypto_lab.session import Session

__all__ = ["EXERCISES", "check", "solution"]


def _exercise(number: int) -> Exercise:
    if not isinstance(number, int) or number not in EXERCISES:
        raise FeError(f"First give an exercise's number, 1 to {len(EXERCISES)}, not {number!r}.")
    return EXERCISES[number]


def check(number: int, kernel: JitCallableWrapper) -> None:
    """Marks a kernel for its values, its tiles and its estimated latency, and shows what failed."""
    exercise = _exercise(number)
    marks = exercise.mark(kernel)
    print(f"Exercise {number}, {exercise.title}: {marks}")
    if not get_ipython():
        return
    session = Session("tiles" if marks.failed in ("values", "tiles") else "timeline")
    session.load([marks.launch])
    open_workbench(session)
    save_picture(session)


def solution(number: int) -> None:
    """Prints one kernel that passes. There are others, and some are faster."""
    print(inspect.getsource(_exercise(number).solution))
