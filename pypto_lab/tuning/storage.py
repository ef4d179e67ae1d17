"""Sweeps on disk, in the container that Runs use."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pypto.runs.files.archive import Archive
from pypto.runs.files.native import describe_inputs, restore_inputs
from pypto.runs.run import Run
from pypto_lab.tuning.sweep import Candidate, Sweep
from pypto_lab.tuning.trials import Outcome

SWEEP = Archive("sweep", "sweep.json", "sweep.npz")
_PLAIN = ("name", "backend", "size", "stopped", "progress", "seconds", "check", "note")
_PER_RUN = ("program", "constants", "tiles", "overrides")


def save_sweep(sweep: Sweep, folder: str | os.PathLike[str]) -> Path:
    start = sweep.baseline.run
    assert start.program is not None and start.inputs is not None
    content = {name: getattr(sweep, name) for name in _PLAIN} | {
        "chip": start.chip,
        "inputs": describe_inputs(start.inputs.steering(start.program)),
        "outcome": Outcome._fields,
        "candidates": [
            (c.config, c.outcome, c.traced and [getattr(c.traced, name) for name in _PER_RUN])
            for c in sweep.candidates
        ],
    }
    folder = Path(folder).expanduser()
    SWEEP.save(folder, content)
    return folder


def _restore(saved: Mapping[str, Any]) -> Sweep:
    sweep = Sweep(**{name: saved[name] for name in _PLAIN})
    inputs = restore_inputs(saved["inputs"])
    for config, figures, parts in saved["candidates"]:
        outcome = Outcome(**dict(zip(saved["outcome"], figures, strict=True)))
        fields = dict(zip(_PER_RUN, parts or (), strict=False))
        run = Run(sweep.name, "sim", saved["chip"], inputs=inputs, **fields) if parts else None
        sweep.candidates.append(Candidate(config, outcome, run))
    return sweep


def load_sweep(path: str | os.PathLike[str]) -> Sweep:
    """Opens what `sweep.save` wrote. A loaded kernel is never executed, so its Runs are on sim."""
    path = Path(path).expanduser()
    return SWEEP.load(path / SWEEP.document if path.is_dir() else path, _restore)
