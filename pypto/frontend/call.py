"""What the frontend hands over when a kernel is called."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from pypto.ir.program import Arguments, Program

Device = Literal["cpu", "virtual", "npu", "meta"]


@dataclass(eq=False)
class Specialization:
    """One trace of a kernel, and whatever the back ends have built from it."""

    program: Program
    built: dict[object, Any] = field(default_factory=dict)


class Call(NamedTuple):
    """A call whose arguments have been checked. Nothing has been written yet."""

    specialization: Specialization
    arguments: Arguments
    """CPU tensors, unless `device` is `npu` or `meta`."""
    device: Device
    arch: str
    """`platform.npuarch` as the trace saw it."""
    run_mode: int | None
    """The `RunMode`, where the program chose one."""
    constants: Mapping[str, Any]
    """The non-tensor arguments by name, defaults included."""
    retrace: Callable[[Mapping[str, Any], str], Program] | None
    """Traces again with some constants replaced, for an arch. It holds no tensor.

    The new program takes the same `arguments`. None for a recorded `pypto.function`.
    """
