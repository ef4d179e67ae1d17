"""Small NumPy idioms for ragged data."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Bools = NDArray[np.bool]
Ints = NDArray[np.int64]
Floats = NDArray[np.float64]


def offsets(counts: NDArray[Any]) -> Ints:
    """Where each of several runs starts, and then where the last one ends."""
    result = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=result[1:])
    return result


def spread(counts: NDArray[Any]) -> tuple[Ints, Ints]:
    """For each item of several runs, its run and its position in that run."""
    run = np.repeat(np.arange(len(counts)), counts)
    return run, np.arange(len(run)) - offsets(counts)[run]


def changes(*columns: NDArray[Any]) -> NDArray[np.bool_]:
    """Marks the first row, and each that differs from the one before."""
    result = np.zeros(len(columns[0]), bool)
    result[:1] = True
    for column in columns:
        result[1:] |= column[1:] != column[:-1]
    return result


def distinct(keys: Ints) -> Ints:
    """`np.unique` by a merge sort, which is quicker on keys that come in sorted runs."""
    ordered = np.sort(keys, kind="stable")
    return ordered[changes(ordered)]
