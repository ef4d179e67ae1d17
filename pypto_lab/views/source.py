"""The user's code, cut down to the functions that the kernel traced."""

import ast
import functools
import os
import re
from collections import defaultdict
from collections.abc import Iterator

from pypto.ir.program import Loop, Op, Program, walk
from pypto.ir.source import Source
from pypto.runs.run import Run
from pypto_lab.views import Json


class SourceLines:
    """The rows of the source pane. Every view names a line by its position among them."""

    def __init__(self, run: Run) -> None:
        self.rows: list[Json] = []
        self._positions: dict[tuple[str, int], int] = {}
        used: dict[str, set[int]] = defaultdict(set)
        files = run.program.files if run.program else {}
        for source in _sources(run.program) if run.program else ():
            for place in source.path():
                if place.file in files:
                    used[place.file].add(place.line)
        for file, numbers in used.items():
            lines = files[file].split("\n")
            shown = {n for number in numbers for n in _definition(files[file], number)}
            elsewhere = {"file": _title(file, "other cell")} if self.rows else {}
            if len(used) > 1:
                self.rows.append({"text": _title(file, "other cell" if self.rows else "cell")})
            for number in sorted(shown & set(range(1, len(lines) + 1))):
                if self.rows and self.rows[-1].get("number", number) < number - 1:
                    self.rows.append({"text": ""})
                self._positions[file, number] = len(self.rows)
                text = lines[number - 1].expandtabs(4)
                self.rows.append({"number": number, "text": text, **elsewhere})

    def at(self, file: str, line: int) -> int | None:
        return self._positions.get((file, line))

    def along(self, source: Source | None) -> list[int]:
        """The rows of a position and of its callers, innermost first."""
        rows = (self.at(place.file, place.line) for place in source.path()) if source else ()
        return [row for row in rows if row is not None]

    def of(self, source: Source | None) -> int | None:
        return next(iter(self.along(source)), None)


def _title(file: str, cell: str) -> str:
    """A notebook cell's file has a made-up name, which would tell the reader nothing."""
    name = os.path.basename(file)
    return cell if re.fullmatch(r"<.*>|\d+\.py", name) else name


def _sources(program: Program) -> Iterator[Source]:
    yield program.source
    yield from (site.source for site in program.tile_sites)
    for statement in walk(program.body):
        if isinstance(statement, Op):
            yield statement.origin.source
        elif isinstance(statement, Loop):
            yield statement.source


@functools.lru_cache(maxsize=16)
def _definitions(text: str) -> list[range]:
    """The lines of each function, innermost first, and then of each top-level statement."""
    try:
        module = ast.parse(text)
    except SyntaxError, ValueError:  # A loaded run can hold any text.
        return []

    def lines(node: ast.stmt) -> range:
        first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
        return range(first, (node.end_lineno or first) + 1)

    functions = [lines(node) for node in ast.walk(module) if isinstance(node, ast.FunctionDef)]
    return sorted(functions, key=len) + [lines(node) for node in module.body]


def _definition(text: str, line: int) -> range:
    return next((lines for lines in _definitions(text) if line in lines), range(line, line + 1))
