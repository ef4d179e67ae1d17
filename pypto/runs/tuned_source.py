"""The kernel's own text, edited to set the tiles that a Run has."""

import ast
import textwrap
from collections.abc import Iterator, Mapping
from typing import Any

from pypto.ir.program import Program
from pypto.ir.source import TileShape, TileSite
from pypto.runs.sites import SETTERS, by_call, call_arguments


def _first_line(node: ast.stmt) -> int:
    return min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))


class _File:
    def __init__(self, text: str) -> None:
        # The parser counts columns in UTF-8 bytes.
        self.lines = text.encode().splitlines(keepends=True)
        try:
            self.tree = ast.parse(text)
        except SyntaxError:
            self.tree = ast.Module([], [])
        self.edits: dict[ast.Call, str] = {}
        self.shown: set[ast.stmt] = set()

    def call(self, site: TileSite) -> ast.Call | None:
        calls = [
            node
            for node in ast.walk(self.tree)
            if isinstance(node, ast.Call)
            and node.lineno <= site.source.line <= (node.end_lineno or 0)
            and ast.unparse(node.func).rpartition(".")[2] == SETTERS[site.unit]
        ]
        return calls[0] if len(calls) == 1 else None

    def show(self, line: int) -> None:
        """Includes the innermost function around the line, or else its top-level statement."""
        functions = [node for node in ast.walk(self.tree) if isinstance(node, ast.FunctionDef)]
        around = [
            node
            for node in (*self.tree.body, *functions)
            if _first_line(node) <= line <= (node.end_lineno or 0)
        ]
        self.shown.update(around[-1:])

    def definitions(self) -> Iterator[str]:
        lines = list(self.lines)
        for call in sorted(self.edits, key=lambda c: (c.lineno, c.col_offset), reverse=True):
            first, last = call.lineno - 1, (call.end_lineno or 0) - 1
            text = f"{ast.unparse(call.func)}({self.edits[call]})".encode()
            edited = lines[first][: call.col_offset] + text + lines[last][call.end_col_offset :]
            lines[first : last + 1] = [edited] + [b""] * (last - first)
        reached = 0
        for node in sorted(self.shown, key=_first_line):
            if _first_line(node) > reached:
                reached = node.end_lineno or 0
                text_of_node = b"".join(lines[_first_line(node) - 1 : reached]).decode()
                yield textwrap.dedent(text_of_node).rstrip()


def tuned_source(
    program: Program, tiles: Mapping[TileSite, TileShape], overrides: Mapping[str, Any]
) -> str:
    """The kernel and each edited helper. What no edit can say comes first, as comments."""
    files = {name: _File(text) for name, text in program.files.items()}
    if program.source.file in files:
        files[program.source.file].show(program.source.line)
    notes = [f"Call it with {path} = {value!r}" for path, value in overrides.items()]
    for sites in by_call(program.tile_sites):
        unit, (name, line) = sites[0].unit, sites[0].source[:2]
        if not any(site in tiles for site in sites):
            continue
        wanted = {tiles.get(site, site.shape) for site in sites}
        if len(wanted) == 1 and name in files and (call := files[name].call(sites[0])):
            files[name].edits[call] = call_arguments(wanted.pop())
            files[name].show(line)
            continue
        for site in filter(tiles.__contains__, sites):
            path = ", called from ".join(f"line {at.line}" for at in site.source.path())
            unroll = f", unrolled {site.unroll} times" * (site.unroll > 1)
            notes.append(f"At {path}{unroll}, use {SETTERS[unit]}({call_arguments(tiles[site])})")
    comments = textwrap.indent("\n".join(notes), "# ")
    definitions = "\n\n\n".join(text for file in files.values() for text in file.definitions())
    return f"{comments}\n{definitions}".strip() + "\n"
