"""Run-time branches: each arm is traced from the same state, and their effects are then joined."""

from collections.abc import Callable
from functools import partial
from typing import Any

from pypto.ir import scalars
from pypto.ir.program import Check, If
from pypto.ir.scalars import Scalar
from pypto.language import options, twins
from pypto.language.builder import Draft, Scope, current, escaped
from pypto.language.contents import Declared, Unusable
from pypto.language.joints import Joint, Number, Seen, assign, kind_of, tensors_in, tie
from pypto.language.places import UNBOUND, Place, Roots, Snapshot
from pypto.language.symbolic import SymbolicScalar
from pypto.language.tensor import Tensor


class Arms:
    """Alternatives, of which one runs. Call `begin` and `end` around each, then `join`."""

    def __init__(self, roots: Roots) -> None:
        self.builder = current()
        self.outer = self.builder.scope
        self.snapshot = Snapshot(roots)
        self.scopes: list[Scope] = []
        self.before: dict[Place, Any] = {}
        self.ends: list[dict[Place, Seen]] = []
        self.twins: list[frozenset[tuple[int, int]]] = []
        self.blanks: list[tuple[Place, Declared]] = []

    def begin(self) -> None:
        if self.scopes:
            self.snapshot.restore()
        self.scopes.append(Scope(self.outer))
        self.builder.move_to(self.scopes[-1])
        self.outer_options = options.push_scope()
        # An earlier iteration may have bound what only an earlier arm binds in this one.
        for end in self.ends:
            for place, seen in end.items():
                if self.before[place] is UNBOUND and isinstance(seen.item, Tensor):
                    self._bind_blank(place, seen.contents)

    def _bind_blank(self, place: Place, like: Any) -> None:
        if not isinstance(like, Unusable) and self.builder.sees_all(like.shape):
            declared = Declared(like.shape, like.dtype, like.valid, self.scopes[-1])
            self.blanks.append((place, declared))
            place.set(blank := Tensor.holding(declared))
            blank.name = place.name

    def end(self) -> None:
        for place, declared in self.blanks:
            item = place.get()
            if isinstance(item, Tensor) and item.contents is declared and not declared.stored:
                place.set(UNBOUND)
        self.twins.append(self.builder.twins)
        changes = self.snapshot.changes()
        self.before.update(changes)
        self.ends.append({place: Seen.of(place.get()) for place in changes})
        options.innermost.set(self.outer_options)
        self.builder.move_to(self.outer)

    def splice(self) -> None:
        """Ends a lone arm, which always runs."""
        self.snapshot.close()
        self.scopes[0].splice()

    def join(self, statement: Draft, conditions: list[Scalar]) -> None:
        """Appends `statement`, which holds the arms, and updates every place that one changed."""
        seen, links = [], set()
        for end, known in zip(self.ends, self.twins, strict=True):
            seen.append(self._seen_after(end))
            self.builder.twins = known
            links |= twins.links(tensors_in(seen[-1]))
        self.snapshot.restore()
        self.snapshot.close()
        read_blank = {place for place, declared in self.blanks if declared.stored}
        results: dict[Place, Any] = {}
        joints: dict[Place, Joint] = {}
        for place, old in self.before.items():
            each = [arm[place] for arm in seen]
            filled = [one for one in each if not one.is_blank]
            if old is UNBOUND and (len(filled) < len(each) or place in read_blank):
                self._carry_through_loops(place, conditions)
            bound = [one for one in each if one.item is not UNBOUND]
            if len(bound) == 1 and not place.is_slot:
                results[place] = bound[0].item
                continue
            kind = kind_of(each)
            if isinstance(kind, Number) and len(filled) == len(each) == len(conditions) + 1 == 2:
                a, b = (SymbolicScalar(one.item).scalar for one in each)
                if self.builder.sees_all((a, b, *conditions)):
                    results[place] = SymbolicScalar.of(scalars.select(conditions[0], a, b))
                    continue
            joints[place] = Joint(kind, place, old if place.is_slot else None)
        for scope, arm in zip(self.scopes, seen, strict=True):
            with self.builder.at(scope):
                assign(joints, arm)
        self.builder.append(statement)
        results.update((place, joint.read()) for place, joint in joints.items())
        for place, item in results.items():
            place.set(item)
        self.builder.twins = frozenset().union(*self.twins)
        tie(results, links)

    def _seen_after(self, end: dict[Place, Seen]) -> dict[Place, Seen]:
        """Every changed place as one arm left it: a name that it kept may hold a slot it wrote."""
        self.snapshot.restore()
        for place, seen in end.items():
            place.set(seen.item)
        return {place: Seen.of(place.get()) for place in self.before}

    def _carry_through_loops(self, place: Place, conditions: list[Scalar]) -> None:
        """Marks a place that may keep its value from an earlier iteration.

        That goes for the innermost loop, and outward as far as the conditions vary.
        """
        loops = self.builder.loops
        owners = [self.builder.owners[var] for var in scalars.variables(conditions)]
        depths = [sum(loop.body in owner.chain() for loop in loops) for owner in owners]
        outermost = min((depth for depth in depths if depth), default=len(loops))
        for loop in loops[outermost - 1 :]:
            loop.maybe_unbound.add(place)


class Branch:
    """An `if` in rewritten code: `if b.then: ...`, `if b.otherwise(): ...`, `b.finish()`."""

    then = True

    def __init__(self, condition: Scalar, roots: Roots) -> None:
        builder = current()
        (self.condition,) = builder.visible([condition])
        self.source = builder.source()
        self.arms = Arms(roots)
        self.arms.begin()

    def otherwise(self) -> bool:
        self.arms.end()
        self.arms.begin()
        return True

    def forbid(self, message: str) -> None:
        """Fails the launch if it enters the current arm."""
        is_first = len(self.arms.scopes) == 1
        avoided = scalars.logical_not(self.condition) if is_first else self.condition
        current().append(Check(avoided, escaped(message), (), current().source()))

    def finish(self) -> None:
        self.arms.end()
        make = partial(If, self.condition, source=self.source)
        self.arms.join(Draft(make, self.arms.scopes), [self.condition])


def choose(condition: Scalar, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    """`then() if condition else otherwise()`, decided at run time."""
    chosen: dict[str, Any] = {}
    branch = Branch(condition, [chosen, then, otherwise])
    chosen["the result"] = then()
    branch.otherwise()
    chosen["the result"] = otherwise()
    branch.finish()
    return chosen["the result"]
