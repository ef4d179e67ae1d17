"""`python -m pypto_lab refresh`."""

import sys

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_notebook

from pypto_lab.__main__ import main


@pytest.fixture
def refresh(monkeypatch):
    def run(path):
        monkeypatch.setattr(sys, "argv", ["pypto_lab", "refresh", str(path)])
        main()

    return run


def notebook(source, kernel="python3"):
    metadata = {"kernelspec": {"name": kernel, "display_name": kernel}}
    return nbformat.writes(new_notebook(cells=[new_code_cell(source)], metadata=metadata))


def test_outputs_are_saved_without_widgets_and_a_link_stays_a_link(refresh, tmp_path):
    path, link = tmp_path / "private.ipynb", tmp_path / "link.ipynb"
    path.write_text(notebook("import ipywidgets\nipywidgets.IntSlider(7)"))
    path.chmod(0o600)
    link.symlink_to(path)
    refresh(link)
    (output,) = nbformat.read(path, as_version=4).cells[0].outputs
    assert output.data == {"text/plain": "IntSlider(value=7)"}
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("print(1)", "is not a notebook"),
        ("{}", "is not a notebook"),
        (notebook("1", kernel="gone"), "No such kernel named gone"),
        (notebook("1 / 0"), "ZeroDivisionError"),
        (notebook("import os\nos._exit(1)"), "Kernel died"),
    ],
    ids=["script", "other JSON", "no kernel", "cell fails", "kernel dies"],
)
def test_a_failure_is_explained_and_changes_nothing(refresh, tmp_path, text, message):
    path = tmp_path / "given.ipynb"
    path.write_text(text)
    with pytest.raises(SystemExit, match=message):
        refresh(path)
    assert path.read_text() == text
