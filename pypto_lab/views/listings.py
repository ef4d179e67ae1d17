"""The kernel at each stage of its compilation, as rows linked to ops, blocks and source lines."""

import difflib
from collections.abc import Iterator, Sequence

from pypto.compiler.plan import Stage
from pypto.ir.printer import program_lines
from pypto.ir.program import Program
from pypto.runs.run import Run
from pypto_lab.views import Json
from pypto_lab.views.source import SourceLines

# Named here, as asking a back end for its listings would make it produce them.
_HOST_CODE, _ASCEND_CODE = ("LLVM IR", "Assembly"), ("PTO", "C++")


def _passes(run: Run) -> Sequence[Stage]:
    if run.plan:
        return run.plan.stages
    return [Stage("traced", run.program)] if run.program else []


def _code_names(run: Run) -> Sequence[str]:
    if not run.plan:
        return ()
    if run.backend == "cpu":
        return _HOST_CODE if run.build else ()
    return _ASCEND_CODE


def stages(run: Run) -> list[Json]:
    passes = [
        {"name": f"after {stage.name}" if index else stage.name, "hasDiff": index > 0}
        for index, stage in enumerate(_passes(run))
    ]
    return passes + [{"name": f"code: {name}", "hasDiff": False} for name in _code_names(run)]


def listing(run: Run, lines: SourceLines, stage: int) -> list[Json]:
    """A stage's rows. After a pass, they also show what it added and removed."""
    passes = _passes(run)
    if stage >= len(passes):
        text = _code(run, _code_names(run)[stage - len(passes)])
        return [{"text": line.expandtabs()} for line in text.splitlines()]
    rows = _rows(passes[stage].program, lines)
    return list(_diff(_rows(passes[stage - 1].program, lines), rows)) if stage else rows


def _code(run: Run, name: str) -> str:
    if run.backend == "cpu":
        return run.code[name]
    from pypto.backends.npu import listings  # Only someone who reads it pays for the import.

    assert run.plan is not None
    return listings(run.plan, cpp=name == "C++")[name]


def _rows(program: Program, lines: SourceLines) -> list[Json]:
    rows = (
        {"text": line.text, "op": line.op, "block": line.block, "line": lines.of(line.source)}
        for line in program_lines(program)
    )
    return [{key: value for key, value in row.items() if value is not None} for row in rows]


def _diff(before: list[Json], after: list[Json]) -> Iterator[Json]:
    # Moving into a block only indents an op, which is no change to it.
    old, new = ([row["text"].strip() for row in rows] for rows in (before, after))
    for tag, i, i_end, j, j_end in difflib.SequenceMatcher(None, old, new).get_opcodes():
        if tag == "equal":
            yield from after[j:j_end]
        else:
            yield from ({**row, "change": "removed"} for row in before[i:i_end])
            yield from ({**row, "change": "added"} for row in after[j:j_end])
