"""One Chromium, one JupyterLab and one notebook, shared by the browser tests."""

import os

import nbformat
import pytest
from playwright.sync_api import sync_playwright

from tests.browser.harness import ROOT, Notebook, Server, Workbench, find_chromium, launch_chromium


@pytest.fixture(scope="session")
def browser():
    if not find_chromium():
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop("The browser tests need Chromium on PATH.")
    with sync_playwright() as playwright:
        yield launch_chromium(playwright)


@pytest.fixture(scope="session")
def server(browser, tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("jupyterlab"))
    yield server
    server.stop()


@pytest.fixture(scope="session")
def tour(browser, server):
    """The tour as it is shipped, then run, with a spare cell at its end."""
    content = nbformat.read(ROOT / "notebooks/00_tour.ipynb", as_version=4)
    content.cells.append(nbformat.v4.new_code_cell())
    nbformat.write(content, server.folder / "tour.ipynb")
    notebook = Notebook(
        browser, server, "tour.ipynb", permissions=["clipboard-read", "clipboard-write"]
    )
    notebook.cells.last.wait_for(state="attached")
    notebook.page.locator(".jp-OutputArea img").nth(3).wait_for(state="attached")
    notebook.saved = notebook.page.locator(".jp-OutputArea").all_text_contents()
    notebook.command("notebook:run-all-cells")
    return notebook


@pytest.fixture
def lab(tour):
    yield tour
    errors, tour.errors = tour.errors, []
    assert not errors
    assert not tour.outside


@pytest.fixture
def open_page(browser):
    """Opens an HTML file with no network, and gives its workbench."""
    page, errors = browser.new_page(offline=True), []
    page.on("pageerror", lambda error: errors.append(error.stack))

    def open_file(path):
        page.goto(path.as_uri())
        return Workbench(page, page)

    yield open_file
    page.close()
    assert not errors
