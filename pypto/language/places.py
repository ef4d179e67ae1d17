"""Finds what the body of a loop or branch changed, and can put it back.

A *place* is anything the user can assign to: a local variable, an item of a list or dict, an
attribute of one of their objects, or a Tensor's slot.
"""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import FrameType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from pypto.language.builder import current, fail
from pypto.language.callers import is_users_class
from pypto.language.contents import Unusable
from pypto.language.tensor import Tensor, serials

UNBOUND = Unusable(
    "This variable has no value yet on this path. Assign it before the loop or branch."
)
_MAX_DEPTH = 4


@dataclass(frozen=True)
class Place:
    owner: Any = field(compare=False)
    """A frame, list or dict with `key` in it, or a Tensor."""
    key: Any
    identity: int

    @property
    def name(self) -> str:
        return self.owner.name if isinstance(self.owner, Tensor) else str(self.key)

    @property
    def is_slot(self) -> bool:
        return isinstance(self.owner, Tensor)

    def get(self) -> Any:
        if self.is_slot:
            return self.owner.contents
        if isinstance(self.owner, list):
            return self.owner[self.key]
        names = self.owner.f_locals if isinstance(self.owner, FrameType) else self.owner
        return names.get(self.key, UNBOUND)

    def set(self, item: Any) -> None:
        if self.is_slot:
            self.owner.hold(item)
        elif isinstance(self.owner, FrameType):
            self.owner.f_locals[self.key] = item
            if sys.version_info < (3, 13):
                ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(self.owner), ctypes.c_int(0))
        elif item is UNBOUND:
            self.owner.pop(self.key, None)
        else:
            self.owner[self.key] = item


def _entries(owner: Any) -> dict[Any, Any]:
    if isinstance(owner, list):
        return dict(enumerate(owner))
    if isinstance(owner, FrameType):
        # Names that start with @ are the rewriter's own, or pytest's.
        return {k: item for k, item in owner.f_locals.items() if k[0] != "@" or k == "@result"}
    return dict(owner)


def _inner_containers(item: Any) -> Iterator[list[Any] | dict[Any, Any]]:
    if isinstance(item, list | dict):
        yield item
    elif isinstance(item, tuple):
        for part in item:
            yield from _inner_containers(part)
    elif isinstance(item, SimpleNamespace) or (
        not isinstance(item, Tensor | int | type | FunctionType | MethodType | ModuleType)
        and is_users_class(type(item))
        and hasattr(item, "__dict__")
    ):
        yield vars(item)


class Snapshot:
    """The places that a frame or a dict can reach, as they are now. Open until `close`."""

    def __init__(self, names: FrameType | dict[str, Any]) -> None:
        self.serial = next(serials)
        self.slots: dict[Place, Any] = {}
        self.containers: dict[int, tuple[Any, dict[Any, Any]]] = {}
        self.root: Any = names
        self.module_names: set[str] | None = None
        if isinstance(names, FrameType) and names.f_locals is names.f_globals:
            self.root, self.module_names = names.f_globals, set(names.f_code.co_names)
        self._remember(self.root, 0)
        current().snapshots.append(self)

    def _entries(self, owner: Any) -> dict[Any, Any]:
        if self.module_names is not None and id(owner) == id(self.root):
            return {name: item for name, item in owner.items() if name in self.module_names}
        return _entries(owner)

    def _remember(self, owner: Any, depth: int) -> None:
        if id(owner) not in self.containers and depth <= _MAX_DEPTH:
            entries = self._entries(owner)
            self.containers[id(owner)] = owner, entries
            for item in entries.values():
                for inner in _inner_containers(item):
                    self._remember(inner, depth + 1)

    def note(self, tensor: Tensor) -> None:
        """Called before a slot changes."""
        if tensor.id < self.serial:
            self.slots.setdefault(Place(tensor, None, id(tensor)), tensor.contents)

    def close(self) -> None:
        current().snapshots.remove(self)

    def changes(self) -> dict[Place, Any]:
        """Each place that holds something else now, with what it held."""
        found = {place: old for place, old in self.slots.items() if place.get() is not old}
        for owner, before in self.containers.values():
            now = self._entries(owner)
            if isinstance(owner, list) and len(now) != len(before):
                if any(isinstance(item, Tensor) for item in owner[len(before) :]):
                    fail(
                        "A Python list cannot collect tensors in a run-time loop or branch. "
                        "Assemble them into a tensor, or use Python's range."
                    )
                continue
            for key in {**before, **now}:
                if (old := before.get(key, UNBOUND)) is not now.get(key, UNBOUND):
                    found[Place(owner, key, id(owner))] = old
        return found

    def restore(self) -> None:
        for place, old in self.changes().items():
            place.set(old)
