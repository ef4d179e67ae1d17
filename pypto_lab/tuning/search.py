"""Chooses which point of a space to try next."""

from __future__ import annotations

import bisect
import itertools
import math
import random
from collections.abc import Sequence

import numpy as np

from pypto_lab.tuning.space import Dimension, numbers

Point = tuple[int, ...]
"""A position in each dimension."""

_ATTEMPTS = 40
_FEW_TASKS = 400


def _coordinates(dimension: Dimension) -> np.ndarray:
    rows = [numbers(config) for config in dimension.options]
    names = list(dict.fromkeys(name for row in rows for name in row))
    table = np.array([[row.get(name, 0) for name in names] for row in rows], float)
    return np.log2(np.where(table > 0, table, 0.5)).astype(np.float32)


class Search:
    """Varies one dimension of a good point at a time, by steps of every length.

    The step is a rank among the dimension's options by their distance from the current one, drawn
    so that each order of magnitude is as likely: most steps refine, and some leave the valley.
    Sites hardly interact, so a gain made from any parent is also tried on the best point. Every
    point comes up once in the end, and the order depends only on the results.
    """

    def __init__(self, dimensions: Sequence[Dimension]) -> None:
        self.lengths = [len(dimension.options) for dimension in dimensions]
        self.size = math.prod(self.lengths)
        self.told = 0
        self._coordinates = [_coordinates(dimension) for dimension in dimensions]
        self._weights = [math.log2(length) ** 2 for length in self.lengths]
        self._random = random.Random(0)
        self._asked: dict[Point, tuple[float, int] | None] = {}
        self._ranked: list[tuple[float, Point]] = []
        self._promising: list[tuple[int, int]] = []
        self._tasks = [d.tasks or [0] * len(d.options) for d in dimensions]
        # Dispatch bounds most kernels as first written, so the largest tiles come first.
        pairs = zip(self._tasks, self._coordinates, strict=True)
        self._coarsest = tuple(int(np.lexsort((-xs.sum(axis=1), n))[0]) for n, xs in pairs)
        self._in_order = itertools.product(*map(range, self.lengths))

    def ask(self) -> Point | None:
        """A point that has not come up before, if any is left."""
        if len(self._asked) == self.size:
            return None
        if self._coarsest not in self._asked:
            self._asked[self._coarsest] = None
            return self._coarsest
        while self._promising:
            point = self._moved(self._ranked[0][1], *self._promising.pop())
            if point not in self._asked:
                self._asked[point] = None
                return point
        for _ in range(_ATTEMPTS if self.size > 1 else 0):
            point, origin = self._propose()
            if point not in self._asked and self._is_worth_its_cost(point):
                self._asked[point] = origin
                return point
        point = next(point for point in self._in_order if point not in self._asked)
        self._asked[point] = None
        return point

    def tell(self, point: Point, latency: float | None) -> None:
        """`latency` is None for a point that was rejected."""
        self.told += 1
        origin = self._asked.setdefault(point, None)
        if latency is not None:
            if origin and latency < origin[0]:
                self._promising.append((origin[1], point[origin[1]]))
            bisect.insort(self._ranked, (latency, point))

    @staticmethod
    def _moved(point: Point, axis: int, option: int) -> Point:
        return (*point[:axis], option, *point[axis + 1 :])

    def _is_worth_its_cost(self, point: Point) -> bool:
        """A point with many more tasks than the best is slow to simulate and seldom wins."""

        def tasks(point: Point) -> int:
            return max(sum(n[at] for n, at in zip(self._tasks, point, strict=True)), _FEW_TASKS)

        best = self._ranked[0][1] if self._ranked else self._coarsest
        return self._random.random() < (tasks(best) / tasks(point)) ** 3

    def _rank(self, count: int) -> int:
        """From 0 to `count - 1`, log-uniformly."""
        return min(int((count + 1) ** self._random.random()), count) - 1

    def _propose(self) -> tuple[Point, tuple[float, int] | None]:
        draw = self._random
        if not self._ranked or draw.random() < 0.05:
            return tuple(map(draw.randrange, self.lengths)), None
        latency, parent = self._ranked[0 if draw.random() < 0.5 else self._rank(len(self._ranked))]
        (axis,) = draw.choices(range(len(self.lengths)), self._weights)
        options = self._coordinates[axis]
        # Look widely at first.
        if draw.random() < 20 / (20 + len(self._asked) / len(self.lengths)):
            option = draw.randrange(len(options))
        else:
            distances = np.abs(options - options[parent[axis]]).sum(axis=1)
            reach = np.partition(distances, rank := 1 + self._rank(len(options) - 1))[rank]
            option = int(draw.choice(np.flatnonzero(distances == reach)))
        return self._moved(parent, axis, option), (latency, axis)
