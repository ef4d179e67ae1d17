"""Runs that lack parts, opened as reports."""

import re

import pytest
import torch
from playwright.sync_api import expect

import pypto
from pypto_lab import write_report
from pypto_lab.progress import so_far

pytestmark = pytest.mark.xdist_group("browser")


@pypto.jit
def count(x: pypto.Tensor([pypto.DYNAMIC, 8])):
    pypto.set_vec_tile_shapes(1, 8)
    for i in pypto.loop(x.shape[0]):
        x[i : i + 1, :] = x[i : i + 1, :] + 1


@pytest.mark.parametrize("stage", ["traced", "compiled"])
def test_a_launch_that_has_only_begun_shows_its_source(open_page, tmp_path, stage):
    run = so_far(stage, pypto.profile(count, torch.zeros(4, 8), backend="cpu"))
    bench = open_page(write_report(run, tmp_path / "report.html"))
    expect(bench(".pl-ir")).to_contain_text("kernel count")
    bench.drew("timeline", re.compile("0 bars"))
    bench.drew("topology", re.compile("^No tasks" if stage == "traced" else "tasks? open"))


def test_a_launch_with_no_tasks(open_page, tmp_path):
    run = pypto.profile(count, torch.zeros(0, 8))
    bench = open_page(write_report(run, tmp_path / "report.html"))
    bench.drew("tiles", re.compile("did not run"))


def test_a_swimlane_file_alone_in_a_dark_browser(open_page, tmp_path):
    folder = pypto.profile(count, torch.zeros(4, 8)).save(tmp_path / "run")
    run = pypto.load_run(folder / "merged_swimlane.json")
    bench = open_page(write_report(run, tmp_path / "report.html"))
    bench.drew("timeline", re.compile("^loaded: .* 4 bars"))
    bench.click_something("timeline")
    bench.drew("topology", re.compile(r"task \d selected"))
    bench.page.emulate_media(color_scheme="dark")
    expect(bench.root).to_have_attribute("data-theme", "dark")
