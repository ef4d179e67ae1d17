"""What a program has chosen of the device so far."""

import sys
from collections.abc import Callable
from dataclasses import dataclass

NOTICE = "pypto: the npu device is simulated on the CPU, because torch_npu is not installed."


@dataclass
class State:
    arch: Callable[[], str] = lambda: "DAV_2201"
    index: int = 0
    # By `set_device` or `.npu()`. Until then, libraries that probe for an NPU find none.
    selected: bool = False
    used: bool = False


state = State()


def announce() -> None:
    """Says, once, that the device is not real."""
    if not state.used:
        state.used = True
        print(NOTICE, file=sys.stderr)
