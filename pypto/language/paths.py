"""Run-time branches in code that was not rewritten.

Python's own `if` takes one side, so the loop body around it is entered once for each combination
of outcomes. The bodies agree up to the point where they part, and are merged into a tree.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from pypto.ir.errors import FeError
from pypto.ir.program import Body, Check, If
from pypto.ir.renaming import definitions, rename
from pypto.ir.scalars import Scalar
from pypto.language.branches import Arms
from pypto.language.builder import Draft, current, fail
from pypto.language.places import Roots

MAX_PATHS = 256


class _Decision(NamedTuple):
    condition: Scalar
    outcome: bool
    marker: Check
    """Holds the decision's place among the path's statements until they are merged."""


class Paths:
    """Iterating yields once for each path through a body; `finish` then puts them together."""

    def __init__(self, roots: Roots) -> None:
        self.builder = current()
        self.arms = Arms(roots)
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
        marker = Check(1, "", (), self.builder.source())
        self.builder.append(marker)
        path.append(_Decision(condition, outcome, marker))
        return outcome

    def finish(self) -> None:
        if len(self.paths) == 1:
            self.arms.splice()
            return

        def make(*bodies: Body) -> Body:
            return _merge([_Path(*each, {}) for each in zip(self.paths, bodies, strict=True)])

        conditions = [decision.condition for path in self.paths for decision in path]
        self.arms.join(Draft(make, self.arms.scopes), conditions)


class _Path(NamedTuple):
    """What is left of a path, and the names that it takes from the start it shares with others."""

    decisions: list[_Decision]
    body: Body
    names: dict[Any, Any]


def _merge(paths: list[_Path]) -> Body:
    first = paths[0]
    if not first.decisions:
        return rename(first.body, first.names)
    condition, _, marker = first.decisions[0]
    shared = rename(first.body[: first.body.index(marker)], first.names)
    sides: dict[bool, list[_Path]] = {True: [], False: []}
    for (decision, *later), body, names in paths:
        at = body.index(decision.marker)
        own, common = definitions(body[:at]), definitions(shared)
        if list(map(type, own)) != list(map(type, common)):
            raise FeError(
                "The statements before this pypto.cond differ with its outcome. Put the branch in "
                "a `for _ in pypto.loop(1):` of its own, or write the kernel with pypto.jit.",
                marker.source,
            )
        names.update(zip(own, common, strict=True))
        sides[decision.outcome].append(_Path(later, body[at + 1 :], names))
    condition = rename(condition, first.names)
    return *shared, If(condition, _merge(sides[True]), _merge(sides[False]), marker.source)
