"""The benchmark runs, checks values and judges its targets. No test depends on a time."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch

import pypto
from benchmarks import __main__ as command
from benchmarks import report, single
from benchmarks.contest import Result


@pytest.mark.full
def test_chosen_cases_print_a_table():
    done = subprocess.run(
        [sys.executable, "-m", "benchmarks", "--eager", "^operations: abs$", "INT8 small"],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        encoding="utf-8",
        check=True,
    )
    rows = [line.split(" | ")[0] for line in done.stdout.splitlines() if ": " in line]
    assert rows == ["| int8: INT8 small 128×128×128", "| operations: abs"]


def test_a_wrong_value_is_never_timed():
    contest = single.contest(pypto.abs, torch.neg, [torch.ones(4, 4)], compiled=False)
    with pytest.raises(AssertionError):
        contest.run(use_compile=False)


def test_the_summary_shows_misses_and_spares_cases_at_the_limit():
    lines = report.summary(
        {
            "fused: a": Result(1, "eager", 8, "copy", 0.5),
            "fused: b": Result(1, "eager", 2, "copy", 0.5),
            "fused: c": Result(2, "eager", 1, "copy", 0.9),
        }
    ).splitlines()
    assert lines[2].endswith("| 2 | mean 2x | 4.00x | yes |")
    assert lines[3].endswith("| 3 | each 1x | 0.50x to 8.00x | **1 short** |")


def test_write_replaces_only_the_tables(tmp_path, monkeypatch):
    page = tmp_path / "performance.md"
    page.write_text(f"Method\n{command.MARK}\nold tables\n")
    monkeypatch.setattr(command, "PAGE", page)
    monkeypatch.setattr(command, "GROUPS", {"plain": {"add": lambda: Result(1e-3, "eager", 2e-3)}})
    monkeypatch.setattr(command, "keep_freed_memory", lambda: None)
    monkeypatch.setattr(sys, "argv", ["benchmarks", "--write"])
    with torch.random.fork_rng(devices=[]):
        assert command.main() == 0
    text = page.read_text("utf-8")
    assert text.startswith(f"Method\n{command.MARK}\n")
    assert "| add | 1 ms | eager | 2 ms | 2.00x |" in text
    assert "old tables" not in text
