import base64
import io
import re
import subprocess
import sys

import pytest
import torch
from PIL import Image

from pypto.backends.cpu import machine
from pypto_lab import picture, wire

KERNEL = """
@pypto.jit
def scale(x: pypto.Tensor(), out: pypto.Tensor(), by=2):
    pypto.set_vec_tile_shapes(8, 64)
    out[:] = x * by

def right(x, out, by):
    out[:] = x * by

x = torch.arange(20 * 64.0).reshape(20, 64)
out = torch.zeros(20, 64)
"""
ESTIMATE = r"3 tasks, 10 KiB moved, \d+\.\d\d µs estimated"


def test_the_body_is_ordinary_python_in_the_users_namespace(shell, cell):
    done = cell(f"%%pypto -o last{KERNEL}scale(x, out)\n%env PATH\nprint('mine')")
    assert done.error is None
    assert torch.equal(shell.user_ns["out"], shell.user_ns["x"] * 2)
    assert shell.user_ns["last"].backend == "sim"
    assert re.fullmatch(f"mine\nscale on sim DAV_2201: {ESTIMATE}\n", done.stdout)


def test_the_last_expression_is_the_result(shell):
    assert shell.run_cell_magic("pypto", "", "a = 20\na + 1") == 21
    assert shell.run_cell_magic("pypto", "", "a + 1;") is None


def test_outputs_hold_nothing_that_nbval_would_see_vary(cell):
    cell(KERNEL)
    done = cell("%%pypto --backend cpu --check right\nscale(x, out)")
    assert done.stdout == "scale on cpu: check passed\n"
    widget, style, saved = (output.data for output in done.outputs)
    assert widget.keys() == {"text/plain", "application/vnd.jupyter.widget-view+json"}
    assert widget["text/plain"] == ""
    assert style["text/html"].startswith("<style")
    assert saved.keys() == {"image/png"}


@pytest.mark.parametrize("view", ["all", "ir", "tiles", "topology", "timeline"])
def test_static_shows_a_small_picture_and_no_widget(cell, view):
    (saved,) = cell(f"%%pypto --static --view {view}{KERNEL}scale(x, out)").outputs
    assert len(saved.data["image/png"]) < 150_000
    image = Image.open(io.BytesIO(base64.b64decode(saved.data["image/png"])))
    assert len(image.getcolors()) > 8


def test_the_style_sheet_knows_the_picture():
    assert f'img[width="{picture.WIDTH}"]' in wire.code()["style"]


def test_a_failed_check_names_an_element_and_outlasts_later_launches(cell):
    cell(f"{KERNEL}def usually(x, out, by):\n    out[:] = x * 2")
    loop = "for n in range(50):\n    scale(x, out, 9 if n == 20 else 2)"
    done = cell(f"%%pypto --backend cpu --check usually\n{loop}")
    assert done.stdout == (
        "scale on cpu: launch 21, check FAILED\n  about 100% of out is wrong, first at out[0, 1]\n"
    )


def test_a_failed_check_outlasts_later_kernels(cell):
    names = [f"kernel{n}" for n in range(14)]
    cell("".join(KERNEL.replace("scale", name) for name in names))
    calls = [f"{name}(x, out, {9 if name == names[0] else 2})" for name in names]
    cell("def twice(x, out):\n    out[:] = x * 2")
    done = cell("\n".join(["%%pypto --static --backend cpu --check twice", *calls]))
    assert "kernel0 on cpu: check FAILED" in done.stdout


def test_a_reference_may_return_what_it_wrote_in_inference_mode(cell):
    cell(f"{KERNEL}writes = lambda x, out: out.copy_(x * 3)")
    done = cell("%%pypto --static --check writes\nwith torch.inference_mode():\n    scale(x, out)")
    assert done.error is None and "check FAILED" in done.stdout


@pytest.mark.parametrize(
    "signature", ["x, out", "a, b, factor", "x, out, *, by", "*args, **kwargs"]
)
def test_a_reference_may_take_constants_in_any_way_or_not_at_all(cell, signature):
    first, second = {"a": ("a", "b"), "*": ("args[0]", "args[1]")}.get(signature[0], ("x", "out"))
    cell(f"{KERNEL}def check({signature}):\n    {second}[:] = {first} * 2")
    assert "check passed" in cell("%%pypto --static --check check\nscale(x, out)").stdout


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--check missing", "name 'missing' is not defined"),
        ("--check x", "it is a Tensor, not a function"),
        ("--check unary", r"must take the kernel's arguments: unary\(x, out, by\)"),
        ("--check returns", r"must write into its arguments: `out\[:\] = ...`"),
        ("--backend gpu", "invalid choice"),
        ("--arch DAV_9", "DAV_2201"),
        ("-o 1st", "cannot be the name of a variable"),
    ],
)
def test_a_wrong_flag_says_what_to_do(cell, flags, message):
    cell(f"{KERNEL}unary = lambda x: x\nreturns = lambda x, out: x * 2")
    done = cell(f"%%pypto --static {flags}\nscale(x, out)")
    assert re.search(message, str(done.error)) and "run_cell_magic" not in done.stdout


def test_a_mistake_shows_the_cells_own_line_and_the_next_kernel_works(cell):
    done = cell(
        f"%%pypto{KERNEL.replace('x * by', 'x + pypto.cast(x, pypto.DT_FP16)', 1)}scale(x, out)"
    )
    lines = done.stdout.strip().splitlines()
    assert len(lines) == 3
    assert re.fullmatch(r'  File "<cell \w+>", line 5, in scale', lines[1])
    assert cell(f"%%pypto{KERNEL}scale(x, out)").error is None


@pytest.mark.parametrize("magic", ["%%pypto", "# No magic"])
@pytest.mark.parametrize("call", ["scale(x)", "pypto.profile(scale, x, out).retile({7: (1, 1)})"])
def test_a_wrong_call_is_short_and_shows_the_calling_line(cell, magic, call):
    cell(KERNEL)
    printed = cell(f"{magic}\n{call}").stdout.partition("Error")[2]
    assert "line 2" in printed and call in printed and len(printed.strip().splitlines()) <= 5


def test_a_reference_that_raises_is_an_error_only_if_it_checked_nothing(cell):
    other = KERNEL.replace("scale", "other")
    cell(f"{KERNEL}{other}def wide(x, out):\n    out[:] = x * 2 + torch.zeros(64)")
    narrow = "other(torch.ones(8, 8), torch.ones(8, 8))"
    both = cell(f"%%pypto --backend cpu --check wide\n{narrow}\nscale(x, out)")
    assert both.stdout == (
        "other on cpu\n  not checked: the reference raised RuntimeError\n"
        "scale on cpu: check passed\n"
    )
    alone = cell(f"%%pypto --backend cpu --check wide\n{narrow}")
    assert isinstance(alone.error, RuntimeError) and ".py" not in alone.stdout


def test_a_syntax_error_is_short_too(cell):
    lines = cell("%%pypto\na = 1\nb = (").stdout.strip().splitlines()
    assert len(lines) == 3 and "SyntaxError" in lines[0] and "line 3" in lines[1]


def test_what_ran_before_an_error_is_still_shown(shell, cell):
    done = cell(f"%%pypto -o last{KERNEL}scale(x, out)\n1 / 0")
    assert isinstance(done.error, ZeroDivisionError)
    assert "scale on sim" in done.stdout and "magic.py" not in done.stdout
    assert shell.user_ns["last"].name == "scale"


def test_an_edited_cell_never_runs_its_old_text(shell):
    for factor in (3, 4):
        shell.run_cell_magic(
            "pypto", "--static", f"{KERNEL.replace('x * by', f'x * {factor}')}scale(x, out)"
        )
        assert shell.user_ns["out"][0, 1] == factor


def test_an_unchanged_cell_compiles_nothing_whatever_its_flags(shell, cell, monkeypatch):
    body = f"{KERNEL}scale(x, out, 7)"
    assert cell(f"%%pypto --static{body}").error is None
    monkeypatch.setattr(machine.llvm, "parse_assembly", None)  # Now compiling fails.
    for flags in ("", "--backend cpu", "--arch DAV_3510"):
        assert cell(f"%%pypto --static {flags}{body}").error is None
        assert torch.equal(shell.user_ns["out"], shell.user_ns["x"] * 7)
    assert cell(f"%%pypto --static{body.replace('x * by', 'x * by + 0.8125')}").error


def test_a_launch_too_large_to_draw_still_runs(shell, cell, monkeypatch):
    monkeypatch.setattr("pypto_lab.views.scene.MOST_TASKS", 2)
    done = cell(f"%%pypto{KERNEL}scale(x, out)")
    assert done.error is None and shell.user_ns["out"][0, 1] == 2
    assert "3 tasks are more than the 2 that can be drawn" in done.stdout


def test_many_launches_keep_few_runs(cell):
    cell(f"{KERNEL}import gc\nfrom pypto.runs.run import Run")
    count = "print(sum(type(item) is Run for item in gc.get_objects()))"
    before = int(cell(f"gc.collect()\n{count}").stdout)
    assert (
        "last of 2,000 launches" in cell("%%pypto\nfor _ in range(2000):\n    scale(x, out)").stdout
    )
    assert int(cell(count).stdout) - before <= 12


def test_importing_the_package_loads_no_widgets():
    code = "import sys, pypto_lab; assert not {'IPython', 'anywidget', 'torch'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True, cwd=wire.STATIC.parents[1])
