"""The benchmark's groups of cases, and the targets that they are held to."""

import math
import re
import statistics
from collections.abc import Mapping
from dataclasses import dataclass

from benchmarks import fused, gallery, operations, overheads, plain, products
from benchmarks.contest import Cases, Result

AT_THE_LIMIT = 0.8


@dataclass(frozen=True)
class Target:
    label: str
    pattern: str
    """Selects cases by their full name, `group: case`."""
    ratio: float
    mean: bool = False
    """Whether the ratio is for the geometric mean, rather than for each case."""
    spares_the_fastest: bool = False
    """Whether cases that are already at the limit of copy bandwidth stay out."""

    def ratios(self, results: Mapping[str, Result]) -> list[float]:
        return [
            result.ratio
            for name, result in results.items()
            if re.search(self.pattern, name)
            and not (self.spares_the_fastest and result.share >= AT_THE_LIMIT)
        ]

    def reached(self, ratios: list[float]) -> float:
        return statistics.geometric_mean(ratios) if self.mean else min(ratios, default=math.nan)


GROUPS: dict[str, Cases] = {
    "fused": fused.CASES,
    "plain": plain.CASES,
    "matmul": products.FLOAT_CASES,
    "int8": products.INT8_CASES | gallery.W8A8_CASES,
    "attention": gallery.ATTENTION_CASES,
    "gallery": gallery.OTHER_CASES,
    "first call": overheads.FIRST_CALLS,
    "long kernel": overheads.LONG_KERNELS,
    "launch": overheads.LAUNCHES,
    "two threads": overheads.SCALING,
    "recording": overheads.RECORDING,
    "row loop": overheads.ROW_LOOPS,
    "operations": operations.CASES,
}

TARGETS = [
    Target("Fused chains below 80% of copy bandwidth", "^fused", 2, True, spares_the_fastest=True),
    Target("Fused chains", "^fused", 1),
    Target("Softmax", "^fused: softmax", 1.5, mean=True),
    Target("SwiGLU", "^fused: SwiGLU", 1.5, mean=True),
    Target("Plain operations", "^plain", 0.9),
    Target("FP32, FP16 and BF16 matmul", "^matmul", 0.95),
    Target("16-bit matmul of one row", "^matmul: ..16 one row", 1.5),
    Target("INT8 matmul and the W8A8 layer", "^int8", 1.5),
    Target("Flash attention", "^attention", 1),
    Target("The gallery's other kernels", "^gallery", 2, mean=True),
    Target("First call of a new kernel", "^first call", 10),
    Target("First call of a long kernel, against 2 s or 4 s", "^long kernel", 1),
    Target("Warm launch", "^launch", 3),
    Target("Two threads against one", "^two threads", 1.8),
    Target("Recorded against plain launch", "^recording", 1 / 1.1),
    Target("Row loop against whole tensor", "^row loop", 1 / 1.3),
    Target("Every operation, against eager", "^operations", 0.9),
]
