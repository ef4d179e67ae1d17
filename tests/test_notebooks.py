"""Notebooks as regression tests, with no sanitiser file."""

import os
import re
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient
from nbconvert import HTMLExporter

ROOT = Path(__file__).parents[1]
TOUR = ROOT / "notebooks/00_tour.ipynb"
each_notebook = pytest.mark.parametrize(
    "path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem
)


def nbval(path, threads=2):
    return subprocess.run(
        [
            sys.executable,
            "-m",
            "pytest",
            "--nbval",
            "--nbval-current-env",
            "-p",
            "no:cacheprovider",
            path,
        ],
        env={**os.environ, "PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": str(threads)},
        capture_output=True,
        text=True,
    )


@each_notebook
def test_saved_cells_are_small_and_need_no_widget(path):
    notebook = nbformat.read(path, as_version=4)
    assert "widgets" not in notebook.metadata
    for cell in notebook.cells:
        outputs = str(cell.get("outputs"))
        assert len(outputs) < 200_000 and "widget-view" not in outputs


@pytest.mark.full
def test_an_executed_export_has_summaries_and_pictures():
    notebook = nbformat.read(TOUR, as_version=4)
    NotebookClient(notebook).execute(env={**os.environ, "PYTHONPATH": str(ROOT)})
    assert len(str(notebook.metadata.widgets)) < 40_000
    page, _ = HTMLExporter().from_notebook_node(notebook)
    assert len(re.findall(r'<img [^>]*src="data:image/png', page)) == 4
    assert page.count("check passed") == 3


@each_notebook
def test_every_cell_was_run_and_every_link_leads_somewhere(path):
    for cell in nbformat.read(path, as_version=4).cells:
        if cell.cell_type == "code":
            assert cell.execution_count, "nbval compares nothing in a cell that was not run"
            assert "stderr" not in [output.get("name") for output in cell.outputs]
        else:
            for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", cell.source):
                assert (path.parent / target).exists()


def test_the_tour_passes():
    result = nbval(TOUR, threads=1)
    assert result.returncode == 0, result.stdout


@pytest.mark.full
@each_notebook
def test_passes_twice_running_and_at_another_thread_count(path):
    for threads in (2, 2, 1):
        result = nbval(path, threads)
        assert result.returncode == 0, result.stdout


@pytest.mark.full
@pytest.mark.parametrize(
    ("old", "new", "shown"),
    [("x - top", "x * top", "check FAILED"), ("shapes(64, 256)", "shapes(32, 256)", "32 tasks")],
)
def test_a_change_fails_readably(tmp_path, old, new, shown):
    notebook = nbformat.read(TOUR, as_version=4)
    notebook.cells = notebook.cells[:4]
    notebook.cells[3].source = notebook.cells[3].source.replace(old, new)
    nbformat.write(notebook, tmp_path / "changed.ipynb")
    result = nbval(tmp_path / "changed.ipynb")
    assert result.returncode == 1 and shown in result.stdout
    assert len(result.stdout) < 5000
