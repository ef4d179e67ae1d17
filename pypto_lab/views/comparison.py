"""The difference between two runs, by source line."""

from collections import defaultdict

import numpy as np

from pypto.runs.explanations import BlockReport
from pypto.runs.run import Run
from pypto_lab.views import Json
from pypto_lab.views.lanes import part
from pypto_lab.views.source import SourceLines


def _costs(run: Run, lines: SourceLines) -> dict[str, Json]:
    """By the text of a line, which still matches after a kernel is edited or copied."""
    topology, gaps = run.topology, run.explanation.gaps
    if topology is None:
        return {}
    ended = gaps.task >= 0
    lengths = (gaps.end - gaps.start)[ended]
    waiting = np.bincount(topology.block[gaps.task[ended]], lengths, len(topology.blocks))
    groups: dict[str, list[BlockReport]] = defaultdict(list)
    rows = {}
    for report in run.explanation.blocks:
        info = topology.blocks[report.block]
        row = lines.at(info.file, info.line)
        text = info.name if row is None else lines.rows[row]["text"].strip()
        groups[text].append(report)
        rows[text] = row

    def total(text: str, reports: list[BlockReport]) -> Json:
        busy = sum(report.busy_us for report in reports)
        costs = {
            "line": rows[text],
            "tasks": sum(report.tasks for report in reports),
            "busy": busy,
            "waiting": sum(waiting[report.block] for report in reports),
        }
        if run.timeline.source == "estimated":
            costs["bytes"] = sum(report.bytes_read + report.bytes_written for report in reports)
            costs["padding"] = sum(report.padding * report.busy_us for report in reports) / (
                busy or 1
            )
        return costs

    return {text: total(text, reports) for text, reports in groups.items()}


def by_line(before: Run, after: Run, lines: SourceLines) -> list[Json]:
    """A row for each line that starts a block in either run, the largest change first."""
    old, new = _costs(before, SourceLines(before)), _costs(after, lines)

    def change(text: str) -> float:
        a, b = (costs.get(text, {"busy": 0, "waiting": 0}) for costs in (old, new))
        return abs(a["busy"] - b["busy"]) + abs(a["waiting"] - b["waiting"])

    return [
        {
            "text": text,
            "line": new[text]["line"] if text in new else None,
            "before": old.get(text),
            "after": new.get(text),
        }
        for text in sorted(new | old, key=change, reverse=True)
    ]


def comparison(before: Run, after: Run, lines: SourceLines) -> Json:
    def band(side: str, run: Run) -> str:
        return f"{side}: {run.name}, {run.timeline.latency_us:,.1f} µs ({run.timeline.source})"

    # `before` is always sent whole, even if it is the very run on show.
    first = part(before, None, band=band("Before", before))
    return {
        "parts": [first, part(after, after, band=band("After", after))],
        "lines": by_line(before, after, lines),
    }
