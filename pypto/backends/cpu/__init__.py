"""Runs a Plan on this processor: one native call per kernel, compiled through LLVM."""

from pypto.backends.cpu.executable import Executable, build
from pypto.backends.cpu.measurement import Measurement

__all__ = ["Executable", "Measurement", "build"]
