"""Notebook cells: running their text, and closing their widgets when they run again."""

import ast
import hashlib
import linecache
import traceback
from collections import defaultdict
from types import CodeType, TracebackType
from typing import Any

from IPython import get_ipython
from IPython.core.interactiveshell import InteractiveShell
from ipywidgets import Widget

from pypto.ir.errors import ParserError, PyptoError
from pypto.ir.source import Source

_widgets: dict[str, list[Widget]] = defaultdict(list)


def _request(shell: InteractiveShell) -> dict[str, Any]:
    """The message that asked the kernel to run the current cell. A terminal has none."""
    return getattr(shell, "parent_header", None) or {}


def _typed(shell: InteractiveShell) -> str:
    return _request(shell).get("content", {}).get("code", "")


def _identity(shell: InteractiveShell) -> str:
    return _request(shell).get("metadata", {}).get("cellId") or _typed(shell)


def _release(info: object) -> None:
    shell = get_ipython()
    deleted = _request(shell).get("metadata", {}).get("deletedCells", ())
    for cell in (_identity(shell), *deleted):
        for widget in _widgets.pop(cell, ()):
            widget.close()


def own(widget: Widget) -> None:
    """Closes the widget when the current cell runs again, or is deleted."""
    if shell := get_ipython():
        shell.events.register("pre_run_cell", _release)
        _widgets[_identity(shell)].append(widget)


def short_traceback(error: PyptoError) -> list[str]:
    """What IPython shows in place of the frames: the message, and the user's lines alone."""
    text = str(error)
    frames = traceback.walk_tb(error.__traceback__)
    in_cells = [
        (frame.f_code, line)
        for frame, line in frames
        if frame.f_globals is get_ipython().user_global_ns
        and "run_cell_magic" not in frame.f_code.co_names
    ]
    if in_cells and not error.source:
        code, line = in_cells[-1]
        text = str(PyptoError(text, Source(code.co_filename, line, code.co_name)))
    return [f"\x1b[1;31m{type(error).__name__}\x1b[0m: {text}"]


def _outside_pypto(frames: TracebackType | None) -> TracebackType | None:
    if frames is None or frames.tb_frame.f_globals.get("__name__", "").startswith("pypto."):
        return None
    inner = _outside_pypto(frames.tb_next)
    return TracebackType(inner, frames.tb_frame, frames.tb_lasti, frames.tb_lineno)


def start_traceback_in_cell(shell: InteractiveShell, error: BaseException) -> None:
    """Otherwise IPython begins with its own call of the magic, the whole cell in one string."""
    if error.__traceback__ and not hasattr(error, "_render_traceback_"):
        frames: TracebackType | None = error.__traceback__
        while frames and frames.tb_frame.f_globals.get("__package__") == __package__:
            frames = frames.tb_next
        if isinstance(error, KeyboardInterrupt):
            frames = _outside_pypto(frames)
        lines = shell.InteractiveTB.structured_traceback(type(error), error, frames, tb_offset=0)
        vars(error)["_render_traceback_"] = lines.copy


def _compile(shell: InteractiveShell, text: str, name: str) -> tuple[CodeType, CodeType]:
    """The statements, and apart from them a last expression."""
    module = shell.transform_ast(shell.compile.ast_parse(text, name))
    last = module.body[-1] if module.body else None
    expression = module.body.pop().value if isinstance(last, ast.Expr) else ast.Constant(None)
    result = ast.fix_missing_locations(ast.Expression(expression))
    return shell.compile(module, name, "exec"), shell.compile(result, name, "eval")


def run_body(shell: InteractiveShell, header: str, body: str) -> Any:
    """Runs the body of a cell magic as IPython would, and returns its last expression.

    The text goes into `linecache`, where the tracer finds it, with the lines that the user sees.
    """
    __tracebackhide__ = True
    above, found, _ = _typed(shell).partition(header.split()[0])
    blank_lines = above.count("\n") if found and not above.strip() else 0
    text = "\n" * blank_lines + shell.transform_cell(f"# {header}\n{body}")
    lines = [f"{line}\n" for line in text.removesuffix("\n").split("\n")]
    # Named by its text, so that an error reads the same under nbval, which does not count cells.
    name = f"<cell {hashlib.sha256(text.encode()).hexdigest()[:8]}>"
    linecache.cache[name] = (len(text), None, lines, name)

    try:
        statements, final = _compile(shell, text, name)
    except SyntaxError as error:
        # IPython would show a SyntaxError raised from here under all of the magic's frames.
        place = Source(name, error.lineno or 1, "<module>")
        raise ParserError(f"SyntaxError: {error.msg}", place) from None
    try:
        exec(statements, shell.user_global_ns, shell.user_ns)
        value = eval(final, shell.user_global_ns, shell.user_ns)
    except (Exception, KeyboardInterrupt) as error:
        start_traceback_in_cell(shell, error)
        raise
    return None if body.rstrip().endswith(";") else value
