"""Results as Markdown."""

import math
import platform
from collections.abc import Iterable, Mapping

import torch

from benchmarks.contest import Result
from benchmarks.groups import TARGETS
from pypto.backends.cpu import machine

CASE_COLUMNS = "Case", "PyPTO", "Baseline", "Its time", "Speed-up", "Share of limit"


def duration(seconds: float) -> str:
    for unit, size in ("s", 1), ("ms", 1e-3):
        if seconds >= 0.9995 * size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds * 1e6:.3g} µs"


def row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def header(columns: tuple[str, ...]) -> str:
    return f"{row(columns)}\n{'|---' * len(columns)}|"


def case_row(name: str, result: Result) -> str:
    share = "" if math.isnan(result.share) else f"{result.share:.0%} of {result.limit}"
    rival = result.rival, duration(result.rival_seconds)
    return row([name, duration(result.seconds), *rival, f"{result.ratio:.2f}x", share])


def setting() -> str:
    host = machine.host()
    return (
        f"Processor `{host.cpu}` with {8 * host.vector_bytes}-bit vectors, "
        f"{torch.get_num_threads()} threads, {platform.system()}, "
        f"Python {platform.python_version()}, torch {torch.__version__}."
    )


def summary(results: Mapping[str, Result]) -> str:
    lines = [header(("Work", "Cases", "Target", "Measured", "Met"))]
    for target in TARGETS:
        if ratios := target.ratios(results):
            reached, short = target.reached(ratios), sum(r < target.ratio for r in ratios)
            if target.mean:
                wanted, measured, miss = "mean", f"{reached:.2f}x", "**no**"
            else:
                spread = f" to {max(ratios):.2f}x" if len(ratios) > 1 else ""
                wanted, measured, miss = "each", f"{reached:.2f}x{spread}", f"**{short} short**"
            verdict = "yes" if reached >= target.ratio else miss
            goal = f"{wanted} {round(target.ratio, 2):g}x"
            lines.append(row([target.label, str(len(ratios)), goal, measured, verdict]))
    return "\n".join(lines)


def page(results: Mapping[str, Result]) -> str:
    """The generated part of docs/performance.md."""
    parts = [setting(), summary(results)]
    groups: dict[str, list[str]] = {}
    for name, result in results.items():
        group, case = name.split(": ", 1)
        groups.setdefault(group, [header(CASE_COLUMNS)]).append(case_row(case, result))
    for group, lines in groups.items():
        parts += [f"### `{group}`", "\n".join(lines)]
    return "\n\n".join(parts)
