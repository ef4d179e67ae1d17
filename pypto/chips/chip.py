"""The figures that describe an Ascend chip."""

import dataclasses
import difflib
import math
import numbers
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np


class Figure(NamedTuple):
    name: str
    value: float
    source: str


@dataclass(frozen=True)
class Chip:
    """One part. A `rate` is in bytes per cycle per core. Derive your own with `replace`."""

    name: str
    arch: str
    """What `platform.npuarch` says on this part."""

    cube_cores: int
    vector_cores: int
    schedulers: int
    clock_mhz: float

    ub_bytes: int
    l1_bytes: int
    l0a_bytes: int
    l0b_bytes: int
    l0c_bytes: int
    l2_bytes: int

    cube_macs_fp16: int
    """Multiply-adds per cycle. BF16 is the same."""
    cube_macs_int8: int
    cube_macs_fp32: int
    cube_efficiency: float
    """The share of that peak which a fed cube sustains."""
    vector_rate: float

    memory_gbps: float
    """Shared by all cores."""
    l2_gbps: float
    """Shared by all cores."""
    l2_retention: float
    """Data survives while less than this share of L2 has been touched since its last use."""
    memory_read_rate: float
    """The most that a core draws from memory when it has it to itself."""
    l2_read_rate: float
    cube_write_rate: float
    vector_write_rate: float
    l0a_rate: float
    l0b_rate: float
    burst_bytes: int
    """A copy of rows shorter than this takes as long as if they were this long."""

    read_latency_cycles: float
    write_latency_cycles: float
    issue_cycles: float
    """The fixed cost of one instruction on any pipe."""
    send_cycles: float
    poll_cycles: float
    resolve_cycles: float
    """To release one dependent task."""
    balance_cycles: float
    """Added to each send when `device_sched_mode` balances the schedulers."""
    batch_cycles: float
    """To start one stitch batch."""
    stitch_cycles: float
    """To add one loop iteration to a batch."""

    sources: Mapping[str, str] = field(default_factory=dict, compare=False, repr=False)
    """Where each figure comes from."""

    def __post_init__(self) -> None:
        for name, value, _ in self.figures():
            whole = self.__dataclass_fields__[name].type == "int"
            may_be_zero = name.endswith("_cycles")
            is_share = name in ("cube_efficiency", "l2_retention")
            if (
                not isinstance(value, numbers.Integral if whole else numbers.Real)
                or not math.isfinite(value)
                or (value < 0 if may_be_zero else value <= 0)
                or (is_share and value > 1)
            ):
                kind = "a whole number" if whole else "a number"
                least = "0 or more" if may_be_zero else "above 0" + " and at most 1" * is_share
                raise ValueError(
                    f"Chip {self.name}: {name} must be {kind}, {least}; got {value!r}."
                )
            if isinstance(value, np.generic):  # Its narrow type would spread through the estimate.
                object.__setattr__(self, name, value.item())

    def figures(self) -> tuple[Figure, ...]:
        return tuple(
            Figure(item.name, getattr(self, item.name), self.sources.get(item.name, "your own"))
            for item in dataclasses.fields(self)
            if item.name not in ("name", "arch", "sources")
        )

    def replace(self, **changes: Any) -> Chip:
        """A copy with some figures changed, as in `chip.replace(cube_cores=20)`."""
        known = self.__dataclass_fields__
        for name in changes.keys() - known:
            close = difflib.get_close_matches(name, known) or list(known)
            raise ValueError(f"A chip has no figure {name!r}. Did you mean {', '.join(close)}?")
        sources = {name: text for name, text in self.sources.items() if name not in changes}
        defaults: dict[str, Any] = {"name": f"{self.arch} (modified)", "sources": sources}
        return dataclasses.replace(self, **(defaults | changes))

    @property
    def counter_mhz(self) -> int:
        """How fast a core's profiling counter runs."""
        return 1000 if self.arch == "DAV_3510" else 50

    def cores(self, unit: str) -> int:
        return self.cube_cores if unit == "cube" else self.vector_cores
