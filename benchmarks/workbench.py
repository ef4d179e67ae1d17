"""How quickly the workbench follows a slider, in real JupyterLab: python -m benchmarks.workbench"""

import re
import statistics
import tempfile
from pathlib import Path

import nbformat
from playwright.sync_api import sync_playwright

from tests.browser.harness import ROOT, Notebook, Server, launch_chromium

LARGE = """%%pypto
@pypto.jit
def add(x: pypto.Tensor(), out: pypto.Tensor()):
    pypto.set_vec_tile_shapes(8, 8)
    out[:] = x + 1

x = torch.empty(4000, 1600, device="meta")
add(x, torch.empty_like(x))
"""

# From an input's change until the three canvases have been drawn anew.
FOLLOW = """async (root, [label, values]) => {
    const box = root.querySelector(`input[aria-label="${label}"]`);
    const drawn = (canvas) => new Promise((done) => {
        new MutationObserver(done).observe(canvas, { attributeFilter: ["aria-label"] });
    });
    const times = [];
    for (const value of values) {
        await new Promise((done) => setTimeout(done, 100));
        const began = performance.now();
        box.value = value;
        box.dispatchEvent(new Event("change"));
        await Promise.all([...root.querySelectorAll("canvas")].map(drawn));
        times.push(performance.now() - began);
    }
    return times;
}"""

# The time between frames while zooming the swimlane in and out.
ZOOM = """async (canvas) => {
    const times = [];
    for (const key of "wwwwwwssssss".repeat(3)) {
        const began = performance.now();
        canvas.dispatchEvent(new KeyboardEvent("keydown", { key }));
        await new Promise(requestAnimationFrame);
        times.push(performance.now() - began);
    }
    return times;
}"""


def report(case: str, times: list[float]) -> None:
    print(f"{case:<44}{statistics.median(times):>6.0f} ms (slowest {max(times):.0f})", flush=True)


def measure(notebook: Notebook) -> None:
    notebook.command("notebook:run-all-cells")
    bench = notebook.workbench(notebook.cells.nth(1))
    bench.drew("tiles", re.compile("tiles"))
    bench(".pl-card").first.hover()
    report(
        "a tile size, about 1,000 tasks", bench.root.evaluate(FOLLOW, ["axis 0", [*range(64, 85)]])
    )
    keys = [*range(480, 569, 8)]
    report("an argument, which retraces", bench.root.evaluate(FOLLOW, ["keys", keys]))

    bench = notebook.workbench(notebook.run(LARGE))
    bench.drew("tiles", re.compile("tiles"))
    bench(".pl-card").first.hover()
    report("a frame of zooming, 100,000 tasks", bench.canvas("timeline").evaluate(ZOOM))
    report("a tile size, about 100,000 tasks", bench.root.evaluate(FOLLOW, ["axis 0", [7, 9, 8]]))


def main() -> None:
    content = nbformat.read(ROOT / "notebooks/00_tour.ipynb", as_version=4)
    setup, _, attention, *_ = (cell for cell in content.cells if cell.cell_type == "code")
    content.cells = [setup, attention, nbformat.v4.new_code_cell()]
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        nbformat.write(content, Path(folder) / "tour.ipynb")
        server = Server(Path(folder))
        try:
            measure(Notebook(launch_chromium(playwright), server, "tour.ipynb"))
        finally:
            server.stop()


if __name__ == "__main__":
    main()
