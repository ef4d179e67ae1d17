"""What programs import from `pypto.operation`: the operations, and `op_wrapper`."""

from typing import TypeVar

from pypto.language.ops import *  # noqa: F403

_Function = TypeVar("_Function")


def op_wrapper(function: _Function) -> _Function:
    """Returns `function` itself: any Python function already works on tensors."""
    return function
