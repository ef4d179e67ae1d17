"""Tensors that are one object on some paths through the kernel, and two on others.

A name that a loop or branch rebinds gets a tensor of its own. It is a *twin* of each tensor that
Python could have left there. A write to one cannot reach its twins, so it makes them unusable.
"""

import itertools
from collections.abc import Hashable, Iterable, Mapping
from typing import TYPE_CHECKING

from pypto.ir.values import View
from pypto.language.builder import current
from pypto.language.contents import Unusable, shared_view

if TYPE_CHECKING:
    from pypto.language.tensor import Tensor

Link = tuple[Hashable, Hashable]
"""A position that gets a new tensor, and its twin: another position, or a tensor's `id`."""


def _twins_of(tensor: Tensor) -> set[int]:
    return {twin for own, twin in current().twins if own == tensor.id}


def links(held: Mapping[Hashable, Tensor]) -> set[Link]:
    """The twins that each position has on one path, given the tensor that it holds there."""
    owners = {at: tensor.owner for at, tensor in held.items()}
    current().tensors.update((owner.id, owner) for owner in owners.values())
    same = {at: {owners[at].id, *_twins_of(tensor)} for at, tensor in held.items()}
    among = {(a, b) for a, b in itertools.permutations(held, 2) if owners[b].id in same[a]}
    return among | {(at, twin) for at in held for twin in same[at]}


def tie(made: Mapping[Hashable, Tensor], found: Iterable[Link]) -> None:
    """Records links, now that each position has its tensor."""
    builder = current()
    builder.tensors.update((tensor.id, tensor) for tensor in made.values())
    pairs = set(builder.twins)
    for at, other in found:
        twin = made[other].id if other in made else other
        if at in made and isinstance(twin, int) and twin != made[at].id:
            pairs |= {(made[at].id, twin), (twin, made[at].id)}
    # Forgetting the tensors that nothing refers to keeps a long chain of branches linear.
    builder.twins = frozenset(
        pair for pair in pairs if all(map(builder.tensors.__contains__, pair))
    )


def inherit(alias: Tensor, source: Tensor) -> None:
    """Gives another tensor for the same memory the same twins."""
    if found := _twins_of(source):
        tie({"alias": alias}, [("alias", twin) for twin in found])


def outdate(written: Tensor, source: Tensor | None) -> None:
    """Makes the twins of a tensor unusable, ahead of a write. `source` is what replaces it."""
    builder, memory = current(), shared_view(written.contents)
    for pair in builder.twins:
        own, twin = map(builder.tensors.get, pair)
        if own is None or twin is None or _overlap(memory, shared_view(twin.contents)):
            continue
        own_memory = shared_view(own.contents)
        is_same = own is written or (memory is not None and own_memory == memory)
        if twin is not source if is_same else _overlap(memory, own_memory):
            # A later move could not bring it back to the memory that it shares.
            twin.is_copy |= shared_view(twin.contents) is not None
            twin.hold(_stale(twin, written))


def _overlap(a: View | None, b: View | None) -> bool:
    return a is not None and b is not None and a.buffer is b.buffer


def _stale(tensor: Tensor, written: Tensor) -> Unusable:
    name, other = (f"`{t.name}`" if t.name else "an unnamed tensor" for t in (tensor, written))
    return Unusable(
        f"A run-time loop or branch decides whether {name} and {other} are one tensor, so {name} "
        f"has no single value after the write on line {current().source().line}. Start one of "
        "them from a pypto.clone, or write `t[:] = v` where the loop or branch has `t = v`."
    )
