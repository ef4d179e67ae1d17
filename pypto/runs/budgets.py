"""Limits on a Run's figures, for regression tests."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from pypto.ir.errors import FeError

if TYPE_CHECKING:
    from pypto.runs.run import Run

# How each figure is read, and how it is worded.
_FIGURES: dict[str, tuple[Callable[[Run], float | None], str]] = {
    "latency_us": (lambda run: run.timeline.latency_us, "takes {:,.2f} µs ({source})"),
    "tasks": (lambda run: None if run.topology is None else len(run.topology), "has {:,} tasks"),
    "bytes_moved": (lambda run: run.bytes_moved, "moves {:,} bytes"),
}


def over_budget(run: Run, budgets: Mapping[str, float | None], tolerance: float) -> str:
    """Each figure that is too large, and then where the time goes; empty if there is none."""
    given = {name: budget for name, budget in budgets.items() if budget is not None}
    if not given:
        raise FeError(f"Give at least one budget: {', '.join(budgets)}.")
    if not 0 <= tolerance <= 1:
        raise FeError(f"The tolerance is a share from 0 to 1, such as 0.05; got {tolerance!r}.")
    lines = []
    for name, budget in given.items():
        read, wording = _FIGURES[name]
        if not budget > 0:
            raise FeError(f"The budget {name} must be above 0; got {budget!r}.")
        if (actual := read(run)) is None:
            raise FeError(f'This Run does not know its {name}. Use `run.on("sim")`.')
        if actual > budget * (1 + tolerance):
            lines.append(
                f"{run.name} {wording.format(actual, source=run.timeline.source)}: "
                f"{actual / budget - 1:.1%} over the budget of {budget:,}, "
                f"where {tolerance:.1%} is tolerated."
            )
    if lines:
        lines += [f"  {finding.text}" for finding in run.explanation.findings[:3]]
    return "\n".join(lines)
