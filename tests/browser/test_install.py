"""The wheel, in a clean environment outside the checkout."""

import re
import shutil
import subprocess
import sys
import venv

import pytest

from tests.browser.harness import ROOT, Notebook, Server


def run_tour(browser, folder, python):
    """Runs the tour in the JupyterLab of `python`, with only its own programs on PATH."""
    shutil.copy(ROOT / "notebooks/00_tour.ipynb", folder)
    server = Server(folder, python, PATH=str(python.parent), PYTHONPATH="")
    try:
        tour = Notebook(browser, server, "00_tour.ipynb")
        tour.command("notebook:run-all-cells")
        workbenches = tour.page.locator(".pl-workbench")
        workbenches.nth(3).wait_for()
        assert tour.page.locator(".jp-Notebook").inner_text().count("check passed") >= 3

        softmax = tour.workbench(tour.cells.nth(1))
        softmax.drew("tiles", re.compile("^x 1000×256 in 64×256"))
        before = softmax.figure("latency").inner_text()
        softmax.set("axis 0", 8)
        assert softmax.figure("latency").inner_text() != before

        tour.command("notebook:insert-cell-below")
        found = tour.printed(
            "import shutil; print(pypto.__file__, *map(shutil.which, ['cc', 'gcc', 'clang']))"
        )
        assert found.startswith(str(python.parents[1])) and found.endswith("None None None")
        assert not tour.errors and not tour.outside
    finally:
        server.stop()


@pytest.mark.full
def test_the_tour_runs_from_the_wheel_with_no_compiler(browser, tmp_path):
    build = [sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT]
    subprocess.run(build, check=True)
    (wheel,) = tmp_path.glob("*-py3-none-any.whl")
    venv.create(tmp_path / "env", with_pip=True)
    python = tmp_path / "env/bin/python"
    pins = ["--constraint", ROOT / "requirements.txt"]
    try:
        install = [python, "-m", "pip", "install", "--no-compile", *pins, f"{wheel}[lab]"]
        subprocess.run(install, check=True)
        run_tour(browser, tmp_path, python)
    finally:
        shutil.rmtree(tmp_path / "env")  # pytest would keep its gigabytes for three more runs.
