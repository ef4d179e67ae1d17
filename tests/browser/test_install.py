"""The wheel, on the newest Python, in a clean environment outside the checkout."""

import re
import shutil
import subprocess
import sys

import nbformat
import pytest
from playwright.sync_api import expect

from tests.browser.harness import ROOT, Notebook, Server


def run_tour(browser, folder, python):
    """Runs the tour in the JupyterLab of `python`, with only its own programs on PATH."""
    content = nbformat.read(ROOT / "notebooks/00_tour.ipynb", as_version=4)
    content.cells.append(nbformat.v4.new_code_cell())
    nbformat.write(content, folder / "00_tour.ipynb")
    server = Server(folder, python, PATH=str(python.parent), PYTHONPATH="")
    try:
        tour = Notebook(browser, server, "00_tour.ipynb")
        tour.command("notebook:run-all-cells")
        for cell in (3, 2, 1):
            bench = tour.workbench(tour.cells.nth(cell))
            expect(bench.figure("good")).to_have_text("✓ passed")
            assert bench.colourful_pixels("timeline")["count"]
        bench.set("axis 0", 8)
        bench.drew("tiles", re.compile("^x 1000×256 in 8×256"))
        expect(tour.page.locator(".pl-workbench")).to_have_count(4)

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
    newest = shutil.which("python3.15") or sys.executable
    subprocess.run([newest, "-m", "venv", tmp_path / "env"], check=True)
    python = tmp_path / "env/bin/python"
    pins = ["--constraint", ROOT / "requirements.txt"]
    try:
        install = [python, "-m", "pip", "install", "--no-compile", *pins, f"{wheel}[lab]"]
        subprocess.run(install, check=True)
        run_tour(browser, tmp_path, python)

        # The tracer reads bytecode, which every Python release changes.
        subprocess.run([python, "-m", "pip", "install", *pins, "pytest"], check=True)
        subprocess.run([python, "-m", "pytest", "-q", "tests/language"], cwd=ROOT, check=True)
    finally:
        shutil.rmtree(tmp_path / "env")  # pytest would keep its gigabytes for three more runs.
