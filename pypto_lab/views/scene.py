"""All that the views need to draw a run at first. They ask for the rest when it is opened."""

from collections.abc import Iterator

from pypto.ir.errors import PyptoRtError
from pypto.ir.program import Body, Loop, Op, bodies
from pypto.runs.explanations import GAP_CAUSES
from pypto.runs.run import Run
from pypto.runs.sites import call_arguments
from pypto_lab.views import Json, blocks, controls, graph, lanes, listings
from pypto_lab.views.source import SourceLines

MOST_TASKS = 1_000_000


def _ops(body: Body, lines: SourceLines, loops: list[int]) -> Iterator[tuple[int, Json]]:
    """Each op's own line, and the lines that select it: its calls, loops and tile site."""
    for statement in body:
        if isinstance(statement, Op):
            origin, site = statement.origin, controls.governing_site(statement)
            setting = lines.along(site.source)[:1] if site else []
            related = [*lines.along(origin.source), *loops, *setting]
            line = lines.of(origin.source)
            yield origin.id, {"name": origin.name, "line": line, "related": related}
        else:
            header = lines.along(statement.source)[:1] if isinstance(statement, Loop) else []
            for inner in bodies(statement):
                yield from _ops(inner, lines, loops + header)


def _annotated(run: Run, lines: SourceLines) -> list[Json]:
    """The source, with a comment on each call whose shape has been replaced."""
    rows = list(lines.rows)
    for site, shape in run.tiles.items():
        if (at := lines.of(site.source)) is not None:
            rows[at] = {**rows[at], "text": f"{rows[at]['text']}  # now {call_arguments(shape)}"}
    return rows


def scene(run: Run, lines: SourceLines) -> Json:
    if run.topology is not None and len(run.topology) > MOST_TASKS:
        raise PyptoRtError(
            f"{len(run.topology):,} tasks are more than the {MOST_TASKS:,} that can be drawn. "
            "Use larger tiles or smaller tensors."
        )
    described = blocks.blocks(run, lines)
    diagnostics = [
        {
            "level": item.level,
            "message": item.message,
            "line": lines.of(item.source),
            "fix": item.site
            and item.suggestion
            and controls.proposal(run, {item.site: item.suggestion}),
        }
        for item in run.diagnostics
    ]
    return {
        "name": run.name,
        "backend": run.backend,
        "arch": run.arch,
        "bytes": run.bytes_moved,
        "source": _annotated(run, lines),
        "ops": dict(_ops(run.program.body, lines, [])) if run.program else {},
        "stages": listings.stages(run),
        "blocks": described,
        "focus": blocks.focus(described),
        "tasks": graph.tasks(run),
        "graph": graph.graph(run, lines),
        "timeline": lanes.timeline(run),
        "hasPipes": run.timeline.simulation is not None,
        "critical": run.explanation.critical_path,
        "causes": GAP_CAUSES,
        "findings": [finding.text for finding in run.explanation.findings],
        "diagnostics": diagnostics,
    }


def advice(run: Run, lines: SourceLines) -> list[Json]:
    return [
        {
            "message": item.finding.text,
            "line": lines.at(item.finding.file, item.finding.line),
            "code": item.code,
            "latency": item.latency_us,
            "gain": item.gain,
            "fix": controls.proposal(run, item.tiles),
        }
        for item in run.advice
    ]
