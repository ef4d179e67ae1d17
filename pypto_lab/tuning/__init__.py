"""Searches for a kernel's fastest tiles and knobs."""

from pypto_lab.tuning.storage import load_sweep
from pypto_lab.tuning.sweep import Candidate, Sweep
from pypto_lab.tuning.tuner import tune

__all__ = ["Candidate", "Sweep", "load_sweep", "tune"]
