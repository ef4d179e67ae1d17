"""A tuning sweep's progress and ranking."""

from typing import TYPE_CHECKING

from pypto_lab.views import Json

if TYPE_CHECKING:
    from pypto_lab.tuning import Sweep

_RANKED = 200


def best_position(sweep: Sweep) -> int | None:
    ranking = sweep.ranking
    return sweep.candidates.index(ranking[0]) if ranking else None


def describe_sweep(sweep: Sweep, opened: int | None) -> Json:
    listed = [sweep.candidates.index(candidate) for candidate in sweep.ranking[:_RANKED]]
    listed += [] if opened is None or opened in listed else [opened]
    return {
        "version": f"{len(sweep)} {sweep.progress}",
        "progress": sweep.progress,
        "summary": " · ".join(line.strip() for line in str(sweep).splitlines()),
        "ranking": [(at, repr(sweep.candidates[at])) for at in listed],
        "best": best_position(sweep),
        "opened": opened,
    }
