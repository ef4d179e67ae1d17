"""Chooses which point of a space to try next."""

import bisect
import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from pypto_lab.tuning.space import Dimension, numbers
from pypto_lab.tuning.surrogate import MOST_POINTS, Surrogate

Point = tuple[int, ...]
"""A position in each dimension."""

_PROPOSALS, _PICKS, _PARENTS = 96, 3, 16
# The results that the surrogate learns from.
_LEADERS, _OTHERS = MOST_POINTS // 2, MOST_POINTS // 2
_FEW_TASKS = 400


def _coordinates(dimension: Dimension) -> np.ndarray:
    rows = [numbers(config) for config in dimension.options]
    names = list(dict.fromkeys(name for row in rows for name in row))
    table = np.array([[0, *(row.get(name, 0) for name in names)] for row in rows], float)
    return np.log2(np.where(np.isfinite(table) & (table > 0), table, 0.5))


class Search:
    """Proposes many steps from good points, and tries those of which a surrogate hopes the most.

    A step moves to another option of one dimension or two. Its length is a rank among the options
    by distance, drawn so that each order of magnitude is as likely: most steps refine, and some
    leave the valley. Every point comes up once in the end, in an order set by the results alone.
    """

    def __init__(self, dimensions: Sequence[Dimension]) -> None:
        self.lengths = [len(dimension.options) for dimension in dimensions]
        self.size = math.prod(self.lengths)
        self.told = 0
        self._coordinates = [_coordinates(dimension) for dimension in dimensions]
        self._tasks = [np.array(d.tasks or [0] * len(d.options), float) for d in dimensions]
        self._random = np.random.default_rng(0)
        self._asked: set[Point] = set()
        self._ranked: list[tuple[float, Point]] = []
        self._nearest: dict[tuple[int, int], np.ndarray] = {}
        self._in_order = itertools.product(*map(range, self.lengths))
        # Dispatch bounds most kernels as first written, so the largest tiles come first.
        pairs = zip(self._tasks, self._coordinates, strict=True)
        self._queue = [tuple(int(np.lexsort((-xs.sum(axis=1), n))[0]) for n, xs in pairs)]

    def ask(self) -> Point | None:
        """A point that has not come up before, if any is left."""
        while len(self._asked) < self.size:
            self._queue = self._queue or self._choose() or [next(self._in_order)]
            if (point := self._queue.pop(0)) not in self._asked:
                self._asked.add(point)
                return point
        return None

    def tell(self, point: Point, latency: float | None) -> None:
        """`latency` is None for a point that was rejected."""
        self.told += 1
        self._asked.add(point)
        bisect.insort(self._ranked, (math.inf if latency is None else latency, point))
        if self._ranked[0][1] == point and self.told > 1:
            self._queue.clear()

    def _choose(self) -> list[Point]:
        if not self._ranked or self._ranked[0][0] == math.inf:
            return [tuple(self._random.integers(self.lengths).tolist())]
        points = [p for p in dict.fromkeys(self._proposals()) if p not in self._asked]
        if not points:
            return []
        rest = self._ranked[_LEADERS:]
        sample = self._ranked[:_LEADERS] + rest[:: len(rest) // _OTHERS + 1]
        latencies, known = zip(*sample, strict=True)
        hopes = Surrogate(self._located(known), latencies).hopes(self._located(points))
        # A point with many more tasks than the best is slow to simulate, and seldom wins.
        hopes = hopes + (self._cost(points) - self._cost(known[:1])).clip(0)
        return [points[at] for at in np.argsort(hopes, kind="stable")[:_PICKS]]

    def _cost(self, points: Sequence[Point]) -> np.ndarray:
        pairs = zip(self._tasks, np.transpose(points), strict=True)
        total = np.sum([tasks[column] for tasks, column in pairs], axis=0)
        return np.log2(np.maximum(total, _FEW_TASKS))

    def _located(self, points: Sequence[Point]) -> list[np.ndarray]:
        pairs = zip(self._coordinates, np.transpose(points), strict=True)
        return [table[column] for table, column in pairs]

    def _proposals(self) -> Iterator[Point]:
        draw, weights = self._random, np.log2(self.lengths) ** 2
        axes = draw.choice(len(weights), (_PROPOSALS, 2), p=weights / weights.sum()).tolist()
        for number, (luck, *steps) in enumerate(draw.random((_PROPOSALS, 3)).tolist()):
            # Half start from the best point, and a third change two dimensions.
            parent = int((min(len(self._ranked), _PARENTS) + 1) ** luck) - 1 if number % 2 else 0
            point = list(self._ranked[parent][1])
            moves = zip(axes[number], steps[: 1 + (number % 3 == 0)], strict=False)
            for axis, step in dict(moves).items():
                nearest = self._by_distance(axis, point[axis])
                point[axis] = int(nearest[int(len(nearest) ** step)])
            yield tuple(point)

    def _by_distance(self, axis: int, option: int) -> np.ndarray:
        if (axis, option) not in self._nearest:
            table = self._coordinates[axis]
            distances = np.abs(table - table[option]).sum(axis=1)
            distances[option] = -1
            self._nearest[axis, option] = np.argsort(distances).astype(np.int32)
        return self._nearest[axis, option]
