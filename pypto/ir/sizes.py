"""Rounding of sizes that are already known. `scalars` has the arithmetic of those that are not."""

from __future__ import annotations

from typing import TypeVar

import numpy as np

Size = TypeVar("Size", int, np.ndarray)


def round_up(size: Size, unit: int) -> Size:
    return -(-size // unit) * unit
