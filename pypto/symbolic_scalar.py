"""Run-time integers, under the module name that programs import."""

from pypto.language.symbolic import SymbolicScalar, SymInt

__all__ = ["SymInt", "SymbolicScalar"]
