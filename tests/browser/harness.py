"""Drives a real JupyterLab on loopback, for the browser tests and the workbench's benchmark."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from pathlib import Path

from playwright.sync_api import expect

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
        self.root.evaluate("(root) => root.scrollIntoView()")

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
    def __init__(self, folder, python=sys.executable, **variables):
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
        (settings / "apputils-extension").mkdir(parents=True)
        quiet = json.dumps({"fetchNews": "false", "checkForUpdates": False})
        (settings / "apputils-extension/notification.jupyterlab-settings").write_text(quiet)
        environment = {
            **os.environ,
            **private,
            "JUPYTERLAB_SETTINGS_DIR": str(settings.parent),
            "JUPYTER_TOKEN": self.token,
            "PYTHONPATH": str(ROOT),
            "OMP_NUM_THREADS": "2",
            **variables,
        }
        flags = "--no-browser --allow-root --ip=127.0.0.1 --port=0 --expose-app-in-browser"
        offline = "--LabApp.extension_manager=readonly"
        log = folder / "server.log"
        with log.open("w") as output:
            self.process = subprocess.Popen(
                [python, "-m", "jupyterlab", *flags.split(), offline],
                cwd=folder,
                env=environment,
                stdout=output,
                stderr=output,
            )
        info = Path(private["JUPYTER_RUNTIME_DIR"]) / f"jpserver-{self.process.pid}.json"
        deadline = time.monotonic() + PATIENCE_S
        while not (info.exists() and info.read_text().rstrip().endswith("}")):
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.stop()
                raise RuntimeError(f"JupyterLab did not start:\n{log.read_text()}")
            time.sleep(0.1)
        self.url = json.loads(info.read_text())["url"]

    def stop(self):
        self.process.terminate()
        self.process.wait(PATIENCE_S)


def find_chromium():
    names = ("chromium", "chromium-browser", "google-chrome")
    return next(filter(None, map(shutil.which, names)), None)


def launch_chromium(playwright):
    expect.set_options(timeout=30_000)
    offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    return playwright.chromium.launch(executable_path=find_chromium(), args=[offline])
