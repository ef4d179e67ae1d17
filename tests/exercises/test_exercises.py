"""Each solution passes; its starter, read from the notebook, and a plausible wrong answer fail."""

import inspect
import re
import runpy
from pathlib import Path

import nbformat
import pytest
import torch

import pypto
from pypto.ir.errors import FeError
from pypto_lab import exercises
from pypto_lab.exercises import EXERCISES, solutions

NOTEBOOK = Path(__file__).parents[2] / "notebooks/11_exercises.ipynb"
CELLS = [cell.source for cell in nbformat.read(NOTEBOOK, 4).cells if cell.cell_type == "code"]
STARTERS = {
    int(call[1]): cell[: call.start()]
    for cell in CELLS
    if (call := re.search(r"^check\((\d+), \w+\)$", cell, re.MULTILINE))
}
STARTER_FAILS = {
    "values": [3, 4, 5, 11, 12],
    "tiles": [2],
    "speed": [1, 6, 7, 8, 9, 10],
}
# The exercise, an edit of its solution, and what then fails.
WRONG = [
    (1, "(4, 1024)", "(1, 1024)", "speed"),
    (2, "(8, 2048)", "(32, 2048)", "tiles"),
    (2, "(8, 2048)", "(1, 2048)", "speed"),
    (3, "0, x.shape[0], 32", "0, x.shape[0] - 1, 32", "values"),
    (4, "x - pypto.amax(x, -1, keepdim=True)", "x - 120", "values"),
    (5, " + 1e-6", "", "values"),
    (5, "x.shape[1]", "1024", "values"),
    (6, "(8, 1024)", "(1, 1024)", "speed"),
    (6, " * gate * up", " * up", "values"),
    (7, "[128, 128]", "[256, 256]", "tiles"),
    (8, ", b_trans=True", "", "values"),
    (
        9,
        "[64, 64], [256, 1024], [64, 64], enable_split_k=True",
        "[16, 16], [256, 1024], [16, 16]",
        "speed",
    ),
    (10, "(x.shape[0] + 63) // 64", "x.shape[0] // 64", "values"),
    (11, "/ count", "/ 64", "values"),
    (12, "total * fade", "total", "values"),
    (12, "= 512", "= 128", "speed"),
]


@pytest.fixture
def mark(tmp_path):
    """Marks a kernel's text as if it were pasted below the notebook's first cell."""

    def mark(number, source):
        path = tmp_path / "answer.py"
        path.write_text(f"{CELLS[0].removeprefix('%load_ext pypto_lab')}\n{source}")
        exercise = EXERCISES[number]
        return exercise.mark(runpy.run_path(path)[exercise.solution.__name__])

    return mark


def test_there_are_twelve_and_each_is_covered():
    numbers = set(range(1, 13))
    assert set(EXERCISES) == set(STARTERS) == {number for number, *_ in WRONG} == numbers


@pytest.mark.parametrize("number", EXERCISES)
def test_the_printed_solution_passes(mark, capsys, number):
    exercises.solution(number)
    marks = mark(number, capsys.readouterr().out)
    assert marks.failed is None and "hint" not in str(marks), marks


@pytest.mark.parametrize("number", EXERCISES)
def test_the_starter_fails_with_a_hint(mark, number):
    marks = mark(number, STARTERS[number])
    assert marks.failed and number in STARTER_FAILS[marks.failed], marks
    assert f"✗ {marks.failed}" in str(marks) and EXERCISES[number].hint in marks.lines[-1]


@pytest.mark.parametrize(("number", "old", "new", "failed"), WRONG)
def test_a_plausible_wrong_answer_fails(mark, number, old, new, failed):
    source = inspect.getsource(EXERCISES[number].solution)
    assert source.count(old) == 1
    assert mark(number, source.replace(old, new)).failed == failed


def test_check_shows_the_wrong_elements_and_leaves_the_random_state_alone(monkeypatch, capsys):
    shown, state = [], torch.get_rng_state()
    monkeypatch.setattr(exercises, "get_ipython", object)
    monkeypatch.setattr(exercises, "open_workbench", shown.append)
    monkeypatch.setattr(exercises, "save_picture", shown.append)
    exercises.check(1, solutions.softmax)
    assert capsys.readouterr().out.startswith("Exercise 1, Wake the cores: not yet")
    assert [(x.view, x.current.scene["check"]["passed"]) for x in shown] == [("tiles", False)] * 2
    assert torch.equal(torch.get_rng_state(), state)


def test_a_script_gets_the_marks_alone(capsys):
    exercises.check(1, solutions.wave)
    marks = EXERCISES[1].mark(solutions.wave)
    assert capsys.readouterr().out == f"Exercise 1, Wake the cores: {marks}\n"


def test_marking_ignores_the_surrounding_back_end_and_chip():
    with pypto.backend("cpu", arch="DAV_3510"):
        run = EXERCISES[1].mark(solutions.wave).launch.run
    assert (run.backend, run.arch) == ("sim", "DAV_2201")


@pytest.mark.parametrize(
    ("number", "kernel", "message"),
    [
        (13, solutions.wave, "1 to 12, not 13"),
        (solutions.wave, 1, "First give an exercise's number"),
        (1, lambda x, out: out.copy_(x.sin()), r"`@pypto.jit` function of \(x, out\)"),
        (1, solutions.add, r"function of \(x, out\)"),
    ],
)
def test_misuse_is_explained(number, kernel, message):
    with pytest.raises(FeError, match=message):
        exercises.check(number, kernel)
