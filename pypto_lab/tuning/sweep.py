"""The results of tuning."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from pypto.ir.errors import PyptoRtError
from pypto.runs.run import Run
from pypto_lab.tuning import figures
from pypto_lab.tuning.space import Config, describe
from pypto_lab.tuning.trials import Outcome

Reason = Literal["exhausted", "converged", "budget", "interrupted", "failed"]

_ENDINGS = {
    None: "still running",
    "exhausted": "the whole space",
    "converged": "stopped when it no longer improved",
    "budget": "stopped at the time budget",
    "interrupted": "interrupted",
    "failed": "stopped by an error",
}


@dataclass(eq=False, repr=False)
class Candidate:
    """One configuration that was tried."""

    config: Config
    outcome: Outcome
    traced: Run | None
    """None if the kernel could not be traced with these knobs."""

    @property
    def latency_us(self) -> float | None:
        """None for a rejected candidate."""
        return None if self.rejected else self.outcome.latency_us

    @property
    def rejected(self) -> str | None:
        """Why it cannot win: a tile that a card would refuse, an error, or wrong values."""
        return self.outcome.rejected

    @property
    def run(self) -> Run:
        if self.traced is None:
            raise PyptoRtError(f"This candidate has no Run. {self.rejected}")
        return self.traced

    @property
    def source(self) -> str:
        """The kernel with this candidate's tiles, ready to paste."""
        return self.run.source

    def __repr__(self) -> str:
        result = f"rejected, {self.rejected}" if self.rejected else f"{self.latency_us:,.2f} µs"
        return f"{'; '.join(describe(self.config)) or 'as written'}: {result}"


@dataclass(eq=False, repr=False)
class Sweep:
    """Every candidate so far, in the order of their results. The first is the kernel as written."""

    name: str
    backend: str
    size: int
    """The number of points in the space."""
    candidates: list[Candidate] = field(default_factory=list)
    stopped: Reason | None = None
    progress: float = 0.0
    """From 0 to 1, by whichever of the space and the time budget is nearer its end."""
    seconds: float = 0.0
    check: str = ""
    """Whether the winner's values were checked, in a sentence."""
    note: str = ""

    @property
    def baseline(self) -> Candidate:
        return self.candidates[0]

    @property
    def ranking(self) -> list[Candidate]:
        """The candidates that were not rejected, fastest first. A tie goes to the earlier."""
        accepted = (candidate for candidate in self.candidates if not candidate.rejected)
        return sorted(accepted, key=lambda candidate: candidate.latency_us or 0.0)

    @property
    def best(self) -> Candidate:
        if ranking := self.ranking:
            return ranking[0]
        reason = f" The last was {self.candidates[-1]}" if self.candidates else ""
        raise PyptoRtError(f"No candidate for {self.name} was accepted.{reason}")

    @property
    def kind(self) -> str:
        return "estimated" if self.backend == "sim" else "measured"

    def figure(self, x: str | None = None, y: str | None = None) -> figures.Figure:
        """The map: latency over two coordinates, by default the two that matter most."""
        return figures.latency_map(self, x, y)

    def roofline(self) -> figures.Figure:
        return figures.roofline(self)

    def save(self, folder: str | os.PathLike[str]) -> Path:
        """Writes `sweep.json` and `sweep.npz`, all or nothing."""
        from pypto_lab.tuning.storage import save_sweep  # Storage imports this module.

        return save_sweep(self, folder)

    def __len__(self) -> int:
        return len(self.candidates)

    def __repr__(self) -> str:
        ranking = self.ranking
        lines = [
            f"{self.name}: {len(self):,} candidate{'s' * (len(self) != 1)} on {self.backend}, "
            f"{len(self) - len(ranking):,} rejected ({_ENDINGS[self.stopped]})"
        ]
        if ranking:
            best, before = ranking[0].latency_us, self.baseline.latency_us
            gain = f", {before / best:.2f}× as fast as written" if before and best else ""
            lines.append(f"best: {best:,.2f} µs ({self.kind}){gain}")
            lines += [f"  {phrase}" for phrase in describe(ranking[0].config)]
        return "\n".join(filter(None, [*lines, self.check, self.note]))

    def _ipython_display_(self) -> None:
        import pypto_lab

        pypto_lab.show(self)
