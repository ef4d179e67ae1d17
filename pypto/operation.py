"""What programs import from `pypto.operation`: the operations, and `op_wrapper`."""

from pypto.language.ops import *  # noqa: F403


def op_wrapper[Function](function: Function) -> Function:
    """Returns `function` itself: any Python function already works on tensors."""
    return function
