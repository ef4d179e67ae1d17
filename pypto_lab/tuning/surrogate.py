"""Guesses the latency of untried points from the tried ones."""

from collections.abc import Sequence

import numpy as np

MOST_POINTS = 96
"""With more, BLAS uses threads, which on a busy machine costs more than a simulation does."""
_REACH = 10.0
"""The distance, in doublings of a size, over which latencies stop being alike."""
_NOISE = 1e-3
_CURIOSITY = 1.5
_WORST_RATIO = 3.0


class Surrogate:
    """A Gaussian process on the latency: a sum of one term for each dimension.

    Points are given as an array of coordinates for each dimension.
    """

    def __init__(self, points: Sequence[np.ndarray], latencies: Sequence[float]) -> None:
        self._points = points
        # How bad a bad point is would drown the differences among the good ones.
        times = np.maximum(latencies, 1e-9)
        heights = np.sqrt(np.log(np.minimum(times / times.min(), _WORST_RATIO)) + 0.02)
        self._heights = (heights - heights.mean()) / (heights.std() + 1e-9)
        self._precision = np.linalg.inv(self._likeness(points) + _NOISE * np.eye(len(times)))

    def _likeness(self, points: Sequence[np.ndarray]) -> np.ndarray:
        pairs = zip(points, self._points, strict=True)
        distances = [np.abs(a.T[:, :, None] - b.T[:, None]).sum(axis=0) for a, b in pairs]
        return np.exp(np.divide(distances, -_REACH)).mean(axis=0)

    def hopes(self, points: Sequence[np.ndarray]) -> np.ndarray:
        """A low guess for each point: the less that is known of it, the lower."""
        likeness = self._likeness(points)
        weights = np.einsum("pk,kl->pl", likeness, self._precision)
        doubt = np.sqrt((1 - (weights * likeness).sum(axis=1)).clip(0))
        return (weights * self._heights).sum(axis=1) - _CURIOSITY * doubt
