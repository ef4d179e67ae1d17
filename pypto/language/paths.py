"""Run-time branches in code that was not rewritten.

Python's own `if` takes one side, so the loop body around it is entered once for each combination
of outcomes. The bodies become the leaves of a tree of branches.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from types import FrameType
from typing import Any, NamedTuple

from pypto.ir import scalars
from pypto.ir.program import If, ReadScalar, walk, writes
from pypto.ir.scalars import Scalar, Var
from pypto.ir.source import Source
from pypto.language.branches import Arms
from pypto.language.builder import Draft, Scope, current, fail

MAX_PATHS = 256


class _Decision(NamedTuple):
    condition: Scalar
    outcome: bool
    source: Source


class Paths:
    """Iterating yields once for each path through a body; `finish` then puts them together."""

    def __init__(self, names: FrameType | dict[str, Any]) -> None:
        self.builder = current()
        self.arms = Arms(names)
        self.paths: list[list[_Decision]] = []
        self.planned: list[bool] = []

    def __iter__(self) -> Iterator[None]:
        self.builder.paths.append(self)
        while True:
            self.paths.append([])
            self.arms.begin()
            yield
            self.builder.require_scope(self.arms.scopes[-1])
            self.arms.end()
            self.planned = [decision.outcome for decision in self.paths[-1]]
            while self.planned and not self.planned[-1]:
                self.planned.pop()
            if not self.planned:
                break
            self.planned[-1] = False
            if len(self.paths) >= MAX_PATHS:
                fail(f"This loop has over {MAX_PATHS} combinations of pypto.cond. Use pypto.jit.")
        self.builder.paths.pop()

    def decide(self, condition: Scalar) -> bool:
        path = self.paths[-1]
        (condition,) = self.builder.visible([condition])
        for earlier in path:
            if earlier.condition == condition:
                return earlier.outcome
        outcome = self.planned[len(path)] if len(path) < len(self.planned) else True
        self._check_hoistable(condition)
        path.append(_Decision(condition, outcome, self.builder.source()))
        return outcome

    def _reads(self, scope: Scope, items: list[Scalar]) -> list[ReadScalar]:
        """The reads inside a path that `items` need, in order."""
        needed, found = set(scalars.variables(items)), []
        for statement in reversed(scope.statements):
            if isinstance(statement, ReadScalar) and statement.var in needed:
                found.insert(0, statement)
                needed |= scalars.variables(statement.indices + statement.view.scalars())
        return found

    def _check_hoistable(self, condition: Scalar) -> None:
        """The tree is decided before any path runs, so its conditions must be known by then."""
        scope = self.arms.scopes[-1]
        reads = self._reads(scope, [condition])
        written = {view.buffer for statement in walk(scope.finish()) for view in writes(statement)}
        needed = scalars.variables([condition, *(i for read in reads for i in read.indices)])
        with self.builder.at(self.arms.outer):
            known = self.builder.sees_all(needed - {read.var for read in reads}) and all(
                self.builder.sees(read.view.buffer) and read.view.buffer not in written
                for read in reads
            )
        if not known:
            fail(
                "Here a condition cannot depend on what its own loop body computes. Wrap the "
                "branch in `for _ in pypto.loop(1):`, or write the kernel with pypto.jit in a file."
            )

    def finish(self) -> None:
        if len(self.paths) == 1:
            self.arms.splice()
            return
        tree = Scope(self.arms.outer)
        conditions: list[Scalar] = []
        with self.builder.at(tree):
            self._build(list(zip(self.paths, self.arms.scopes, strict=True)), 0, conditions)
        self.arms.join(tree, conditions)

    def _build(
        self, paths: list[tuple[list[_Decision], Scope]], depth: int, conditions: list[Scalar]
    ) -> None:
        builder = self.builder
        decisions, scope = paths[0]
        if depth == len(decisions):
            builder.append(scope)
            return
        condition, _, source = decisions[depth]
        early: dict[Var, Scalar] = {}
        for read in self._reads(scope, [condition]):
            indices = tuple(scalars.substitute(index, early) for index in read.indices)
            for index, size in zip(indices, read.view.shape, strict=True):
                builder.check_index(index, size, read.view.buffer.name)
            limits = read.var.low, read.var.high
            early[read.var] = builder.read(read.view, indices, read.var.name, limits)
        conditions.append(condition := scalars.substitute(condition, early))
        sides = [Scope(builder.scope), Scope(builder.scope)]
        for side, outcome in zip(sides, (True, False), strict=True):
            with builder.at(side):
                self._build(
                    [p for p in paths if p[0][depth].outcome is outcome], depth + 1, conditions
                )
        builder.append(Draft(partial(If, condition, source=source), sides))
