"""Rounding of sizes that are already known. `scalars` has the arithmetic of those that are not."""

import numpy as np


def round_up[Size: (int, np.ndarray)](size: Size, unit: int) -> Size:
    return -(-size // unit) * unit
