"""Guesses the latency of untried points from the tried ones."""

from __future__ import annotations

from collections.abc import Sequence

import torch

_REACH = 10.0
"""The distance, in doublings of a size, over which latencies stop being alike."""
_NOISE = 1e-3
_CURIOSITY = 1.5
_WORST_RATIO = 3.0


class Surrogate:
    """A Gaussian process on the logarithm of the latency: a sum of one term for each dimension.

    A point is given as its coordinates in each dimension. The algebra is torch's, since NumPy's
    would start a second pool of threads.
    """

    def __init__(self, points: Sequence[torch.Tensor], latencies: Sequence[float]) -> None:
        self._points = points
        # How bad a bad point is would drown the differences among the good ones.
        ratios = torch.tensor(latencies, dtype=torch.float64).clamp(min=1e-9)
        heights = ((ratios / ratios.min()).clamp(max=_WORST_RATIO).log() + 0.02).sqrt()
        heights = (heights - heights.mean()) / (heights.std(correction=0) + 1e-9)
        covariance = self._likeness(points) + _NOISE * torch.eye(len(heights))
        self._factor = torch.linalg.cholesky(covariance)
        self._weights = torch.cholesky_solve(heights[:, None], self._factor)[:, 0]

    def _likeness(self, points: Sequence[torch.Tensor]) -> torch.Tensor:
        pairs = zip(points, self._points, strict=True)
        return torch.stack([(-torch.cdist(a, b, p=1) / _REACH).exp() for a, b in pairs]).mean(0)

    def hopes(self, points: Sequence[torch.Tensor]) -> torch.Tensor:
        """A low guess for each point: the less that is known of it, the lower."""
        likeness = self._likeness(points)
        explained = torch.linalg.solve_triangular(self._factor, likeness.T, upper=False)
        doubt = (1 - explained.square().sum(0)).clamp(min=0).sqrt()
        return likeness @ self._weights - _CURIOSITY * doubt
