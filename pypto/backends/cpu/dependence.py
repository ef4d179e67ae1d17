"""Which loops have independent iterations, as far as can be told before a launch."""

import functools
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from pypto.backends.cpu import effort
from pypto.ir import primitives as prim
from pypto.ir import scalars
from pypto.ir.program import (
    Alloc,
    Block,
    Body,
    Check,
    If,
    Loop,
    Probe,
    ReadScalar,
    Statement,
    WriteScalar,
    walk,
)
from pypto.ir.scalars import Var
from pypto.ir.values import Buffer, Region

_LARGEST_PROVED_STEP = 2**31
"""With a larger one, offsets could wrap around and meet within a loop that ends."""


class Access(NamedTuple):
    """Covers all that a statement touches. The region may overhang its view."""

    region: Region
    writes: bool


def accesses(statement: Statement) -> Iterator[Access]:
    """Those of the statement itself, or of all the tiles of a block."""
    if isinstance(statement, ReadScalar | WriteScalar):
        region = Region(statement.view, statement.indices, (1,) * len(statement.indices))
        yield Access(region, isinstance(statement, WriteScalar))
    for op in statement.untiled if isinstance(statement, Block) else ():
        match op.primitive:
            case prim.Load(region) | prim.Store(region):
                yield Access(region, op.result is None)
            case prim.Gather(view, coordinates) | prim.Scatter(view, coordinates):
                offsets = tuple(along.offset if along else 0 for along in coordinates)
                extent = tuple(
                    op.value.valid[along.axis] if along else size
                    for along, size in zip(coordinates, view.shape, strict=True)
                )
                yield Access(Region(view, offsets, extent), op.result is None)


class Dependence:
    """The memory through which one iteration of a loop could affect another."""

    def __init__(self, loop: Loop) -> None:
        self.loop = loop
        self.statements = list(walk(loop.body))
        private = {s.buffer for s in self.statements if isinstance(s, Alloc)}
        found = [
            access
            for statement in self.statements
            for access in accesses(statement)
            if access.region.view.buffer not in private
        ]
        self.shared: dict[Buffer, list[Access]] = {
            access.region.view.buffer: [] for access in found if access.writes
        }
        """Every access to each buffer that outlives an iteration and is written."""
        for access in found:
            self.shared.get(access.region.view.buffer, []).append(access)
        self.inner: set[Var] = {loop.index}
        self.inner.update(s.index for s in self.statements if isinstance(s, Loop))
        self.inner.update(s.var for s in self.statements if isinstance(s, ReadScalar))

    @functools.cached_property
    def is_hopeful(self) -> bool:
        """Whether there is work to share, and no write that is the same in each iteration."""
        return (
            any(isinstance(s, Block) for s in self.statements)
            and not any(isinstance(s, Probe) for s in self.statements)
            and (
                effort.trips(self.loop) == 1
                or all(
                    scalars.variables(access.region.offsets) & self.inner
                    for found in self.shared.values()
                    for access in found
                    if access.writes
                )
            )
        )

    @functools.cached_property
    def is_proved(self) -> bool:
        return self.is_hopeful and all(map(self._is_striped, self.shared.values()))

    @functools.cached_property
    def sections(self) -> list[range]:
        """Runs of the body's statements. If iterations keep their order in each, they may overlap.

        Each holds all the accesses to some buffer that carries something, like a running sum.
        """
        carriers = {buffer for buffer, found in self.shared.items() if not self._is_striped(found)}
        users: dict[Buffer, list[int]] = defaultdict(list)
        for position, statement in enumerate(self.loop.body):
            for inner in walk([statement]):
                for region, _ in accesses(inner):
                    users[region.view.buffer].append(position)
        spans = {(users[buffer][0], users[buffer][-1] + 1) for buffer in carriers}
        return [range(*span) for span in sorted(spans)]

    @functools.cached_property
    def overlaps_well(self) -> bool:
        """Whether threads that take turns in the sections would seldom wait."""
        body = self.loop.body
        longest = max((effort.cycles(body[s.start : s.stop]) for s in self.sections), default=0)
        return not any(isinstance(s, Probe) for s in self.statements) and (
            effort.cycles(body) >= max(2 * longest, effort.TURN_CYCLES * len(self.sections))
        )

    @functools.cached_property
    def collapses(self) -> bool:
        """Whether the body only steers inner loops, so that their iterations can be the tasks."""
        return any(isinstance(s, Loop) for s in self.statements) and self._steers(self.loop.body)

    def _steers(self, body: Body) -> bool:
        for statement in body:
            match statement:
                case Check():
                    steers = True
                case ReadScalar(_, view):
                    steers = view.buffer not in self.shared
                case If(_, then, otherwise):
                    steers = self._steers(then + otherwise)
                case Loop():
                    steers = Dependence(statement).is_hopeful
                case _:
                    steers = False
            if not steers:
                return False
        return True

    def _is_striped(self, found: list[Access]) -> bool:
        """Whether on some axis each iteration keeps to a stripe of its own."""
        view = found[0].region.view
        if scalars.variables(view.scalars()) & self.inner:
            return False
        if any(access.region.view != view for access in found):
            return False
        return any(self._keeps_to_stripe(found, axis) for axis in range(len(view.shape)))

    def _keeps_to_stripe(self, found: list[Access], axis: int) -> bool:
        bases, lows, highs = set(), [], []
        for region, _ in found:
            terms, constant = scalars.terms_of(region.offsets[axis])
            factor = terms.pop(self.loop.index, 0)
            moving = {atom: k for atom, k in terms.items() if atom.variables & self.inner}
            within = scalars.from_terms(moving, constant)
            low, high = scalars.bounds(within)
            bases.add((factor, region.offsets[axis] - within))
            lows.append(low)
            highs.append(high + scalars.bounds(region.extent[axis])[1])
        if len(bases) > 1 or not isinstance(self.loop.step, int):
            return False
        return max(highs) - min(lows) <= abs(factor * self.loop.step) < _LARGEST_PROVED_STEP
