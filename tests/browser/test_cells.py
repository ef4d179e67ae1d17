"""Cells of a user's own, run after the tour in the same JupyterLab."""

import re

import pytest
from playwright.sync_api import expect

from tests.browser.harness import Notebook

pytestmark = pytest.mark.xdist_group("browser")

ADD = """
@pypto.jit
def add(x: pypto.Tensor(), out: pypto.Tensor()):
    pypto.set_vec_tile_shapes({tile})
    out[:] = x + 1
"""


def test_a_mistake_is_one_short_error_at_the_users_line(lab):
    cell = lab.run(
        "%%pypto\n@pypto.jit\ndef bad(x: pypto.Tensor(), y: pypto.Tensor()):\n"
        "    y[:] = x + y\n\nbad(torch.ones(4, 8), torch.ones(4, 8).half())"
    )
    error = cell.locator(".jp-OutputArea-output").inner_text()
    assert "line 4, in bad" in error and "y[:] = x + y" in error
    assert len(error.strip().splitlines()) <= 4 and ".py" not in error


def test_wrong_elements_lead_to_their_task_and_line(lab):
    cell = lab.run(
        f"%%pypto --check expected{ADD.format(tile='1, 16, 32')}\n"
        "def expected(x, out):\n    out[:] = x + 1\n    out[2, 20, 40] = 7\n\n"
        "add(torch.zeros(3, 32, 64), torch.zeros(3, 32, 64))"
    )
    bench = lab.workbench(cell)
    expect(bench(".pl-culprit")).to_have_text(
        "out[2, 20, 40] is 1, not 7 written by task 11 at line 5"
    )
    bench.drew("tiles", re.compile("1 wrong"))
    bench.press("task 11")
    bench.drew("timeline", re.compile("task 11 selected"))
    expect(bench(".pl-selected")).to_contain_text("tile (2, 1, 1)")
    bench.set("out axis 0", 1)
    expect(bench.canvas("tiles")).not_to_have_attribute("aria-label", re.compile("wrong"))


def test_a_heat_map_does_not_round_integers(lab):
    cell = lab.run(
        f"%%pypto{ADD.format(tile='8, 64')}\n"
        "x = torch.full((8, 64), 1234567, dtype=torch.int32)\nadd(x, torch.empty_like(x))"
    )
    bench = lab.workbench(cell)
    bench.press("Values")
    bench.drew("tiles", re.compile("1234567 … 1234567; out .* 1234568 … 1234568"))


def test_launches_follow_one_another_on_the_timeline(lab):
    cell = lab.run(
        f"%%pypto{ADD.format(tile='8, 64')}\n"
        "for rows in (8, 16, 32):\n    add(torch.zeros(rows, 64), torch.zeros(rows, 64))"
    )
    bench = lab.workbench(cell)
    bench.drew("timeline", re.compile("3 runs"))
    expect(bench.figure("tasks")).to_have_text("4")
    bench.choose("Launch", "#2 add")
    expect(bench.figure("tasks")).to_have_text("2")


def test_views_appear_while_the_cell_runs(lab):
    flag = lab.path.with_name("finish")
    cell = lab.run(
        f"%%pypto{ADD.format(tile='8, 64')}\nimport os\nx = torch.zeros(32, 64)\n"
        "while not os.path.exists('finish'):\n    add(x, x)",
        wait=False,
    )
    try:
        expect(cell.locator(".pl-status")).to_contain_text(re.compile(r"\d+ launches done"))
        expect(cell.locator(".pl-tiles canvas")).to_have_attribute(
            "aria-label", re.compile("4 tiles")
        )
    finally:
        flag.touch()
    expect(cell).to_contain_text(re.compile(r"last of [\d,]+ launches"))
    expect(cell.locator(".pl-status")).to_be_empty()


def test_the_timeline_grows_during_a_long_launch_and_an_interrupt_ends_it(lab):
    cell = lab.run(
        "%%pypto --backend cpu\n@pypto.jit\ndef slow(x: pypto.Tensor(), y: pypto.Tensor()):\n"
        "    for _ in pypto.loop(2000):\n"
        "        y[:] = pypto.matmul(x, y, pypto.DT_FP32)\n\n"
        "slow(torch.zeros(4096, 4096), torch.zeros(4096, 16))",
        wait=False,
    )
    canvas = cell.locator(".pl-timeline canvas")
    try:
        expect(cell.locator(".pl-status")).to_contain_text("running slow")
        expect(canvas).to_have_attribute("aria-label", re.compile(r"; [1-9][\d,]* bars"))
        expect(canvas).not_to_have_attribute("aria-label", canvas.get_attribute("aria-label"))
    finally:
        lab.command("notebook:interrupt-kernel")
    expect(cell).to_contain_text("KeyboardInterrupt")
    assert lab.printed("print(1 + 1)") == "2"


def test_running_a_cell_again_frees_its_widgets(lab):
    registry = "from ipywidgets.widgets.widget import _instances"
    source = f"{registry}\npypto_lab.show(run)\nprint('open', len(_instances))"
    counts = [
        lab.run(source).get_by_text(re.compile(r"^open \d+", re.M)).last.inner_text()
        for _ in range(3)
    ]
    assert len(set(counts)) == 1


def test_markup_stays_text(lab):
    markup = "<img src=x onerror=alert(1)>"
    cell = lab.run(
        f"%%pypto\n@pypto.jit\ndef marked(x: pypto.Tensor()):  # {markup}\n"
        f"    pypto.set_semantic_label('{markup}')\n"
        f"    for i in pypto.loop(4 // 2, name='{markup}'):\n        x[:] = x + 1\n\n"
        "marked(torch.zeros(8, 8))"
    )
    bench = lab.workbench(cell)
    bench.click_something("tiles")
    expect(bench(".pl-selected")).to_contain_text(markup)
    expect(bench(".pl-source")).to_contain_text(markup)
    expect(bench(".pl-source .pl-comment")).to_have_text([f"# {markup}"])
    expect(bench("img")).to_have_count(0)


def test_a_point_of_a_sweep_opens_its_run(lab):
    cell = lab.run(
        f"%%pypto --tune{ADD.format(tile='1, 64')}\n"
        "add(torch.zeros(256, 256), torch.zeros(256, 256))"
    )
    bench = lab.workbench(cell)
    expect(bench.figure("change")).to_contain_text("faster")
    expect(bench(".js-plotly-plot")).to_have_count(2)
    best = bench.figure("tasks").inner_text()
    box = bench(".pl-chart .scatterlayer .point").first.bounding_box()
    lab.page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    expect(bench(".hovertext")).to_be_visible()
    lab.page.mouse.down()
    lab.page.mouse.up()
    expect(bench.figure("tasks")).not_to_have_text(best)
    bench.press("Best")
    expect(bench.figure("tasks")).to_have_text(best)


def test_a_report_works_with_no_kernel_and_no_network(lab, open_page):
    lab.run("pypto_lab.write_report(run, 'report.html');")
    bench = open_page(lab.path.with_name("report.html"))
    bench.drew("topology", re.compile("3 loops"))
    bench.click_something("tiles")
    task = bench.drew("timeline", re.compile(r"task (\d+) selected with [1-9]"))[1]
    bench.drew("tiles", re.compile(f"task {task} selected"))
    expect(bench(".pl-ir [aria-selected=true]").first).to_be_visible()


@pytest.mark.full
def test_a_notebook_saved_by_jupyterlab_reads_without_its_kernel(lab, browser, server):
    lab.command("docmanager:save")
    lab.path.with_name("copy.ipynb").write_bytes(lab.path.read_bytes())
    copy = Notebook(browser, server, "copy.ipynb")
    expect(copy.cells.nth(1).locator("img")).to_be_visible()
    expect(copy.cells.nth(1)).to_contain_text("check passed")
    expect(copy.cells.nth(1).get_by_text("model not found")).to_have_count(1)
    expect(copy.cells.nth(1).get_by_text("model not found")).to_be_hidden()
    copy.page.close()


@pytest.mark.full
def test_a_hundred_thousand_tasks(lab):
    cell = lab.run(
        f"%%pypto{ADD.format(tile='8, 8')}\n"
        "x = torch.empty(4000, 1600, device='meta')\nadd(x, torch.empty_like(x))"
    )
    bench = lab.workbench(cell)
    bench.drew("tiles", re.compile("100,000 tiles"))
    bench.drew("topology", re.compile("512 tasks open"))
    bench.drew("timeline", re.compile(r"100,00\d bars"))
    bench.click_something("tiles")
    task = bench.drew("tiles", re.compile(r"task (\d+) selected"))[1]
    bench.drew("topology", re.compile(f"task {task} selected"))
