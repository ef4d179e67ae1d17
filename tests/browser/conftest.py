"""One Chromium, one JupyterLab on loopback and one notebook, shared by the browser tests."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from pathlib import Path

import nbformat
import pytest
from playwright.sync_api import expect, sync_playwright

ROOT = Path(__file__).parents[2]
PATIENCE_S = 120


class Notebook:
    """A notebook open in JupyterLab, with every script error and outside request it caused."""

    def __init__(self, browser, server, name, **page_options):
        self.path = server.folder / name
        self.page = browser.new_page(viewport={"width": 1366, "height": 1300}, **page_options)
        self.page.set_default_timeout(PATIENCE_S * 1000)
        self.errors, self.outside = [], []
        self.page.on("pageerror", lambda error: self.errors.append(error.stack))
        self.inside = (server.url, "blob:", "data:")
        self.page.on("request", self._note)
        self.page.goto(
            f"{server.url}lab/workspaces/{self.path.stem}/tree/{name}?token={server.token}"
        )
        self.cells = self.page.locator(".jp-Notebook .jp-CodeCell")
        self.cells.first.wait_for()
        self.page.evaluate("jupyterapp.restored.then(() => jupyterapp.shell.collapseLeft())")
        self.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.ready")

    def _note(self, request):
        if not request.url.startswith(self.inside):
            self.outside.append(request.url)

    def command(self, name, **arguments):
        self.page.evaluate(
            "([n, a]) => jupyterapp.commands.execute(n, a).then(() => {})", [name, arguments]
        )

    def run(self, source, wait=True):
        """Runs `source` in the notebook's last cell, in place of what was there."""
        self.page.evaluate(
            """async ([source, wait]) => {
                const notebook = jupyterapp.shell.currentWidget.content;
                notebook.deselectAll();
                notebook.activeCellIndex = notebook.widgets.length - 1;
                notebook.activeCell.model.sharedModel.setSource(source);
                notebook.activeCell.model.outputs.clear();
                const done = jupyterapp.commands.execute("notebook:run-cell");
                if (wait) await done;
            }""",
            [source, wait],
        )
        return self.cells.last

    def printed(self, source):
        return self.run(source).locator(".jp-OutputArea-output").inner_text().strip()

    def workbench(self, cell):
        return Workbench(self.page, cell)


class Workbench:
    """The widget below a cell, in terms of what a person sees and does."""

    def __init__(self, page, parent):
        self.page, self.root = page, parent.locator(".pl-workbench")
        self.settle()
        self.root.scroll_into_view_if_needed()

    def __call__(self, selector, **filters):
        return self.root.locator(selector, **filters)

    def settle(self):
        expect(self.root).to_have_attribute("aria-busy", "false")

    def canvas(self, view):
        return self(f".pl-{view} canvas")

    def drew(self, view, pattern):
        """Each canvas labels itself with what it has just drawn."""
        expect(self.canvas(view)).to_have_attribute("aria-label", pattern)
        return pattern.search(self.canvas(view).get_attribute("aria-label"))

    def colourful_pixels(self, view):
        return self.canvas(view).evaluate(
            """(canvas) => {
                const { width, height } = canvas;
                const { data } = canvas.getContext("2d").getImageData(0, 0, width, height);
                const colourful = (at) => {
                    const [r, g, b, alpha] = data.subarray(4 * at, 4 * at + 4);
                    return alpha === 255 && g > 120 && Math.max(r, g, b) - Math.min(r, g, b) > 60;
                };
                const found = [];
                for (let at = 0; at < width * height; at++) {
                    if ([at - 1, at, at + 1, at + width].every(colourful)) found.push(at);
                }
                const middle = found[found.length >> 1];
                return { count: found.length, x: middle % width, y: Math.floor(middle / width) };
            }"""
        )

    def click_something(self, view):
        """Clicks a coloured pixel: a tile, a task or a bar."""
        found = self.colourful_pixels(view)
        self.canvas(view).click(position={"x": found["x"] + 0.5, "y": found["y"] + 0.5})

    def press(self, name):
        self.root.get_by_role("button", name=name, exact=True).click()
        self.settle()

    def choose(self, menu, label):
        self.root.get_by_role("combobox", name=menu, exact=True).select_option(label=label)
        self.settle()

    def set(self, field, value):
        box = self.root.get_by_role("spinbutton", name=field, exact=True).first
        box.fill(str(value))
        box.press("Enter")
        self.settle()

    def figure(self, kind):
        return self(f".pl-figure.pl-{kind} b")


class Server:
    def __init__(self, folder):
        self.folder, self.token = folder, secrets.token_hex()
        private = {
            name: str(folder / ".jupyter" / name)
            for name in (
                "JUPYTER_CONFIG_DIR",
                "JUPYTER_DATA_DIR",
                "JUPYTER_RUNTIME_DIR",
                "IPYTHONDIR",
            )
        }
        settings = folder / ".jupyter/settings/@jupyterlab"
        for plugin, values in {
            "notebook-extension/tracker": {"windowingMode": "none"},
            "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
        }.items():
            (settings / plugin).parent.mkdir(parents=True)
            (settings / f"{plugin}.jupyterlab-settings").write_text(json.dumps(values))
        environment = {
            **os.environ,
            **private,
            "JUPYTERLAB_SETTINGS_DIR": str(settings.parent),
            "JUPYTER_TOKEN": self.token,
            "PYTHONPATH": str(ROOT),
            "OMP_NUM_THREADS": "2",
        }
        flags = "--no-browser --allow-root --ip=127.0.0.1 --port=0 --expose-app-in-browser"
        offline = "--LabApp.extension_manager=readonly"
        log = folder / "server.log"
        with log.open("w") as output:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "jupyterlab", *flags.split(), offline],
                cwd=folder,
                env=environment,
                stdout=output,
                stderr=output,
            )
        info = Path(private["JUPYTER_RUNTIME_DIR"]) / f"jpserver-{self.process.pid}.json"
        deadline = time.monotonic() + PATIENCE_S
        while "is running at" not in log.read_text():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.stop()
                pytest.fail(f"JupyterLab did not start:\n{log.read_text()}")
            time.sleep(0.1)
        self.url = json.loads(info.read_text())["url"]

    def stop(self):
        self.process.terminate()
        self.process.wait(PATIENCE_S)


@pytest.fixture(scope="session")
def browser():
    names = ("chromium", "chromium-browser", "google-chrome")
    found = next(filter(None, map(shutil.which, names)), None)
    if not found:
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop("The browser tests need Chromium on PATH.")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield playwright.chromium.launch(executable_path=found, args=[offline])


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
