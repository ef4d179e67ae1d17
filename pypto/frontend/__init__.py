"""Turns Python functions into Programs, and calls into launches."""

from collections.abc import Callable
from typing import Any

from pypto.frontend.kernel import jit
from pypto.language.symbolic import SymbolicScalar

__all__ = ["dynamic", "function", "jit"]


def dynamic(name: str) -> SymbolicScalar:
    """A named size for annotations. In the kernel's body it stands for that axis's real size."""
    return SymbolicScalar(name)


def function(func: Callable[..., Any] | None = None, **ignored: Any) -> Any:
    """Marks a sub-kernel. Any function that a kernel calls is inlined, so this changes nothing."""
    return func or (lambda decorated: decorated)
