"""The tour in real JupyterLab: what each view draws, and what using it does."""

import re

import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.xdist_group("browser")
SOFTMAX, ATTENTION, ON_CPU, COMPARISON = range(1, 5)


@pytest.fixture
def cell(lab):
    """Gives a cell's workbench, and puts it back as it was."""
    used = []

    def workbench(index):
        used.append(lab.workbench(lab.cells.nth(index)))
        return used[-1]

    yield workbench
    for bench in used:
        if bench.root.get_by_role("button", name="Reset").is_enabled():
            bench.press("Reset")
        bench.root.press("Escape")
        bench.press("Overview")


def test_saved_tour_reads_without_running(lab):
    assert re.search(r"softmax on sim DAV_2201: 16 tasks, .* check passed", lab.saved[SOFTMAX])
    assert "model not found" not in "".join(lab.saved)


def test_softmax_shows_four_views(lab, cell):
    bench = cell(SOFTMAX)
    expect(bench.figure("good")).to_have_text("✓ passed")
    bench.drew(
        "tiles",
        re.compile(
            "^x 1000×256 in 64×256: 16 tiles, 1 tail; out 1000×256 in 64×256: 16 tiles, 1 tail$"
        ),
    )
    bench.drew("topology", re.compile("^1 block, 0 loops, 0 edges, 16 tasks open"))
    bench.drew(
        "timeline", re.compile("^estimated: 1 scheduler, 24 cube, 48 vector lanes; 1[67] bars")
    )
    for view in ("tiles", "topology", "timeline"):
        assert bench.colourful_pixels(view)["count"] > 1000
    expect(
        bench(".pl-source .pl-row", has_text="pypto.exp(x - top)").locator(".pl-gutter")
    ).to_have_text("6")
    expect(bench(".pl-ir .pl-row", has_text="exp").first.locator(".pl-gutter")).to_have_text("6")
    expect(lab.cells.nth(SOFTMAX).locator("img")).to_be_hidden()


def test_attention_runs_on_cube_and_vector_cores(cell):
    bench = cell(ATTENTION)
    expect(bench.figure("good")).to_have_text("✓ passed")
    bench.drew("topology", re.compile(r"^\d+ blocks, 3 loops, \d\d? edges"))
    expect(bench(".pl-timeline footer")).to_contain_text(
        re.compile(r"cube [\d.]+% · vector [\d.]+%")
    )
    expect(bench(".pl-timeline footer")).to_contain_text("dependency")
    bench(".pl-source .pl-row", has_text="scores = ").click()
    # 1,500, 700 and 1,900 rows in tiles of 128: each sequence ends in a tail.
    bench.drew(
        "tiles", re.compile("^q 4100×64 in 128×64: 33 tiles, 3 tails, L1 128×64 · L0 128×64; k ")
    )
    expect(bench(".pl-gauge b")).to_have_text(["L1", "L0A", "L0B", "L0C"])


def test_attention_on_the_cpu_is_measured_on_both_threads(lab, cell):
    bench = cell(ON_CPU)
    expect(bench.figure("good")).to_have_text("✓ passed")
    # On a busy machine one thread can finish before the other wakes, so measure again if need be.
    for _ in range(10):
        if (
            bench.drew("timeline", re.compile(r"^measured: 2 thread lanes; \S+ bars on (\d)"))[1]
            == "2"
        ):
            break
        bench.press("cpu")
    bench.drew("timeline", re.compile("bars on 2"))
    expect(bench(".pl-figure.pl-latency")).to_contain_text("measured")


def test_dragging_a_tile_size_moves_every_view(lab, cell):
    bench = cell(SOFTMAX)
    latency, gauge = bench.figure("latency").inner_text(), bench(".pl-gauge").inner_text()
    slider = bench.root.get_by_role("slider", name="axis 0 slider")
    slider.hover()
    lab.page.mouse.down()
    box = slider.bounding_box()
    lab.page.mouse.move(box["x"] - 10, box["y"] + 5, steps=6)
    lab.page.mouse.up()
    bench.drew("tiles", re.compile("^x 1000×256 in 1×256: 1,000 tiles, 0 tails"))
    bench.drew("topology", re.compile("512 tasks open"))
    bench.drew("timeline", re.compile(r"1,00\d bars"))
    expect(bench.figure("change")).to_contain_text("slower")
    expect(bench(".pl-figure.pl-change")).to_contain_text(f"against {latency}")
    assert bench(".pl-gauge").inner_text() != gauge

    bench.press("Copy source")
    expect(bench.root.get_by_text("✓ Copied")).to_be_visible()
    copied = lab.page.evaluate("navigator.clipboard.readText()")
    assert copied.startswith("@pypto.jit") and "set_vec_tile_shapes(1, 256)" in copied


def test_a_shape_that_does_not_fit_says_why_and_offers_one(cell):
    bench = cell(SOFTMAX)
    bench.set("axis 0", 256)
    expect(bench(".pl-alert:visible")).to_contain_text(re.compile("Would fail on a card.*UB"))
    expect(bench(".pl-unfit")).to_contain_text("does not fit")
    expect(bench(".pl-over")).to_contain_text("⚠")
    bench(".pl-alert .pl-button").click()
    expect(bench(".pl-alert:visible")).to_have_count(0)


def test_a_value_that_is_refused_changes_nothing(cell):
    bench = cell(SOFTMAX)
    bench.set("axis 0", -3)
    expect(bench(".pl-failure")).to_contain_text("not a vector tile shape")
    expect(bench.root.get_by_role("spinbutton", name="axis 0")).to_have_value("64")


def test_an_int_argument_retraces(cell):
    bench = cell(ATTENTION)
    tasks = bench.figure("tasks").inner_text()
    bench.set("keys", 1024)
    expect(bench.figure("tasks")).not_to_have_text(tasks)


def test_back_end_and_chip_switch_in_place(cell):
    bench = cell(SOFTMAX)
    bench.choose("Chip", "DAV_3510")
    bench.drew("timeline", re.compile(r"^estimated: 1 scheduler, (28|32) cube"))
    bench.press("cpu")
    bench.drew("timeline", re.compile(r"^measured: \d thread"))


@pytest.mark.parametrize("view", ["tiles", "topology", "timeline"])
def test_a_task_picked_in_one_view_shows_in_all(cell, view):
    bench = cell(SOFTMAX)
    bench.click_something(view)
    task = bench.drew(view, re.compile(r"task (\d+) selected"))[1]
    for other in ("tiles", "topology", "timeline"):
        bench.drew(other, re.compile(f"task {task} selected"))
    for pane in ("source", "ir"):
        expect(bench(f".pl-{pane} [aria-selected=true]", has_text="exp").first).to_be_visible()


def test_an_op_picked_in_the_ir_shows_in_all(cell):
    bench = cell(ATTENTION)
    bench(".pl-ir .pl-row", has_text="matmul").first.click()
    expect(bench(".pl-source [aria-selected=true]")).to_contain_text("scores = ")
    block = bench.drew("topology", re.compile(r"block (\d+) selected"))[1]
    bench.drew("timeline", re.compile(f"block {block} selected"))
    bench.drew("tiles", re.compile("^[^;]*matmul[^;]* 256×512 in 128×256: 4 tiles"))


def test_each_stage_of_the_ir_can_be_read(cell):
    bench = cell(SOFTMAX)
    stages = bench.root.get_by_role("combobox", name="Stage").locator("option").all_inner_texts()
    bench.choose("Stage", [stage for stage in stages if stage.startswith("after")][-1])
    expect(bench(".pl-ir .pl-added", has_text="block").first).to_contain_text("+")
    bench.press("Diff")
    expect(bench(".pl-ir .pl-added")).to_have_count(0)
    bench.choose("Stage", "code: PTO")
    expect(bench(".pl-ir")).to_contain_text("pto.")
    bench.choose("Stage", "traced")


def test_values_of_an_intermediate(cell):
    bench = cell(SOFTMAX)
    bench.choose("Tensor", "e = exp")
    bench.press("Values")
    bench.drew("tiles", re.compile(r"^e = exp 1000×256 .*, 0\.0\d+ … 1$"))
    bench.press("Core")
    bench.choose("Tensor", "Main tensors")


def test_swimlane_keys_range_arrows_and_pipes(lab, cell):
    bench, cells = cell(ATTENTION), lab.cells.count()
    bench(".pl-source .pl-row", has_text="scores = ").click()
    bench.drew("tiles", re.compile("^q "))
    bench.click_something("tiles")
    bench.press("Timeline")
    canvas = bench.canvas("timeline")
    whole = bench.drew("timeline", re.compile(r"; (0 µs to [^;]+)"))[1]
    task = bench.drew("timeline", re.compile(r"(task \d+) selected with [1-9]\d* arrow"))[1]
    canvas.press("]")
    expect(bench(".pl-selected")).not_to_contain_text(task, ignore_case=True)
    for key in "wwddaa":
        lab.page.keyboard.press(key)
    expect(canvas).not_to_have_attribute("aria-label", re.compile(whole))
    assert lab.cells.count() == cells, "A and D reached JupyterLab"
    bench.press("Fit")
    bench.drew("timeline", re.compile(whole))

    canvas.drag_to(
        canvas, source_position={"x": 300, "y": 200}, target_position={"x": 500, "y": 200}
    )
    expect(bench(".pl-timeline footer")).to_contain_text(re.compile(r"µs marked · \d+ tasks"))
    canvas.click(position={"x": 50, "y": 42})
    bench.drew("timeline", re.compile(r"AIC_\d open into copy in \+ L1 to L0 \+ cube \+ copy out"))
    canvas.click(position={"x": 50, "y": 42})


def test_compare_explains_by_line(lab):
    bench = lab.workbench(lab.cells.nth(COMPARISON))
    bench.drew("timeline", re.compile("2 runs"))
    expect(bench(".pl-comparison tr", has_text="acc[:] = ").first).to_contain_text("→")


@pytest.mark.full
def test_dark_theme_is_followed(lab, cell):
    bench = cell(SOFTMAX)
    for name, theme in (("Dark", "dark"), ("Light", "light")):
        lab.command("apputils:change-theme", theme=f"JupyterLab {name}")
        expect(bench.root).to_have_attribute("data-theme", theme)
    expect(lab.page.locator("#jupyterlab-splash")).to_have_count(0)
