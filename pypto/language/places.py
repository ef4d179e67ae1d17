"""Finds what the body of a loop or branch changed, and can put it back.

A *place* is anything the user can assign to: a local, global or closed-over variable, an item of a
list or dict, an attribute of one of their objects or classes, or a Tensor's slot.
"""

import operator
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from types import CellType, CodeType, FrameType, FunctionType, MethodType
from typing import Any

from pypto.language.builder import current, fail
from pypto.language.callers import (
    FROZEN_MAPPINGS,
    fields_of,
    global_names,
    is_users,
    is_users_class,
)
from pypto.language.contents import Unusable
from pypto.language.tensor import Tensor, serials

UNBOUND = Unusable(
    "This variable has no value yet on this path. Assign it before the loop or branch."
)
_MAX_DEPTH = 6

Roots = list[Any]
"""Where the search for places starts: frames, or any of the user's objects."""


@dataclass(frozen=True)
class Place:
    owner: Any = field(compare=False)
    """What has `key` in it, or a Tensor."""
    key: Any
    identity: int

    @staticmethod
    def slot(tensor: Tensor) -> Place:
        return Place(tensor, None, id(tensor))

    @property
    def name(self) -> str:
        return self.owner.name if self.is_slot else str(self.key)

    @property
    def is_slot(self) -> bool:
        return isinstance(self.owner, Tensor)

    def get(self) -> Any:
        return self.owner.contents if self.is_slot else _get(self.owner, self.key)

    def set(self, item: Any) -> None:
        owner, key = self.owner, self.key
        if self.is_slot:
            owner.hold(item)
        elif isinstance(owner, FrameType):
            owner.f_locals[key] = item
        elif isinstance(owner, CellType):
            owner.cell_contents = item
        elif not isinstance(owner, list | deque | dict):
            plain: Any = type if isinstance(owner, type) else object
            if item is not UNBOUND:
                plain.__setattr__(owner, key, item)
            elif key in _entries(owner):
                plain.__delattr__(owner, key)
        elif item is UNBOUND and isinstance(owner, dict):
            owner.pop(key, None)
        else:
            owner[key] = item


def _get(owner: Any, key: Any) -> Any:
    if isinstance(owner, list | deque):
        return owner[key] if key < len(owner) else UNBOUND
    if isinstance(owner, CellType):
        try:
            return owner.cell_contents
        except ValueError:
            return UNBOUND
    return _entries(owner).get(key, UNBOUND)


def _entries(owner: Any) -> Any:
    if isinstance(owner, list | deque):
        return dict(enumerate(owner))
    if isinstance(owner, FrameType):
        # Names that start with @ are the rewriter's own, or pytest's.
        return {k: item for k, item in owner.f_locals.items() if k[0] != "@" or k == "@result"}
    if isinstance(owner, type) and is_users_class(owner):
        return {key: item for key, item in vars(owner).items() if not key.startswith("__")}
    return owner if isinstance(owner, dict) else fields_of(owner)


def _inherited(owner: Any, key: Any) -> Any:
    """What reading an attribute gave before the object had one of its own."""
    if isinstance(owner, dict | FrameType | type):
        return UNBOUND
    default = getattr(type(owner), key, UNBOUND)
    return UNBOUND if hasattr(default, "__get__") else default


def _has_tensor(items: Iterable[Any]) -> bool:
    return any(
        isinstance(item, Tensor) or (isinstance(item, list | tuple) and _has_tensor(item))
        for item in items
    )


class Snapshot:
    """The places that the roots can reach, as they are now. Open until `close`."""

    def __init__(self, roots: Roots) -> None:
        self.serial = next(serials)
        self.twins = current().twins
        self.singles: dict[Place, Any] = {}
        """Slots, globals and closed-over variables, with what they held."""
        self.containers: dict[int, tuple[Any, dict[Any, Any]]] = {}
        self._lengths: list[tuple[Any, int]] = []
        """Whatever can be taken from in turn, with how much it had left."""
        self._functions: set[FunctionType] = set()
        for root in roots:
            self._reach(root, 0)
        current().snapshots.append(self)

    def _reach(self, item: Any, depth: int) -> None:
        if isinstance(item, int | str | Tensor | Unusable) or depth > _MAX_DEPTH:
            return
        if isinstance(item, list | deque | set | Iterator):
            self._lengths.append((item, operator.length_hint(item)))
        parts: Iterable[Any] = ()
        if isinstance(item, FrameType) and item.f_locals is item.f_globals:
            self._reach_globals(item.f_code, item.f_globals)
        elif isinstance(item, tuple | set | frozenset):
            parts = item
        elif isinstance(item, FROZEN_MAPPINGS):
            parts = item.values()
        elif isinstance(item, MethodType):
            parts = item.__self__, item.__func__
        elif isinstance(item, partial):
            parts = item.func, item.args, item.keywords
        elif isinstance(item, FunctionType):
            self._reach_function(item)
        elif id(item) not in self.containers and (entries := _entries(item)) is not None:
            self.containers[id(item)] = item, dict(entries)
            parts = [*entries.values(), type(item)]
            if isinstance(item, FrameType):
                self._reach_globals(item.f_code, item.f_globals)
        for part in parts:
            self._reach(part, depth + 1)

    def _reach_function(self, function: FunctionType) -> None:
        if function in self._functions:
            return
        self._functions.add(function)
        self._reach(getattr(function, "__wrapped__", None), 0)
        if is_users(function.__globals__):
            self._reach_globals(function.__code__, function.__globals__)
            cells = function.__closure__ or ()
            for name, cell in zip(function.__code__.co_freevars, cells, strict=True):
                self._reach_variable(cell, name)

    def _reach_globals(self, code: CodeType, namespace: dict[str, Any]) -> None:
        for name in global_names(code):
            self._reach_variable(namespace, name)

    def _reach_variable(self, owner: Any, name: str) -> None:
        place = Place(owner, name, id(owner))
        if place not in self.singles:
            self.singles[place] = item = place.get()
            self._reach(item, 1)

    def note(self, tensor: Tensor) -> None:
        """Called before a slot changes."""
        if tensor.id < self.serial:
            self.singles.setdefault(Place.slot(tensor), tensor.contents)

    def is_variable(self, place: Place) -> bool:
        return isinstance(place.owner, FrameType) or place in self.singles

    def close(self) -> None:
        current().snapshots.remove(self)

    def changes(self) -> dict[Place, Any]:
        """Each place that holds something else now, with what it held."""
        found = {place: old for place, old in self.singles.items() if place.get() is not old}
        for owner, before in self.containers.values():
            now = _entries(owner)
            is_sequence = isinstance(owner, list | deque)
            keys = now.keys() & before.keys() if is_sequence else {**before, **now}
            for key in keys:
                old = before[key] if key in before else _inherited(owner, key)
                if old is not now.get(key, UNBOUND):
                    found[Place(owner, key, id(owner))] = old
        return found

    def refuse_resizing(self) -> None:
        """For a body that may not run exactly once. A list of plain notes may still grow."""
        for item, length in self._lengths:
            if operator.length_hint(item) < length:
                fail(
                    f"A run-time loop or branch cannot take items from a {type(item).__name__}. "
                    "Keep them in a tensor and index that, or use Python's range."
                )
        for owner, before in self.containers.values():
            if isinstance(owner, list | deque) and _has_tensor([*owner][len(before) :]):
                fail(
                    "A Python list cannot collect tensors in a run-time loop or branch. "
                    "Assemble them into a tensor, or use Python's range."
                )

    def restore(self) -> None:
        self.refuse_resizing()
        for place, old in self.changes().items():
            place.set(old)
        current().twins = self.twins
