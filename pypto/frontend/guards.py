"""Decides whether an earlier trace still holds: constants by value, and all else it could read."""

import dataclasses
import enum
import functools
import inspect
import operator
import os
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Mapping
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch

from pypto.frontend.conditions import Condition
from pypto.ir.dtypes import exact_key
from pypto.language.callers import (
    FROZEN_MAPPINGS,
    RECORDS,
    fields_of,
    global_names,
    is_users,
    is_users_class,
    nested_code,
)
from pypto.language.symbolic import SymbolicScalar

_MISSING = object()
_MAX_COMPARED = 4096  # A larger tensor is followed by its version counter, not its contents.
_MAX_DEPTH = 12  # Deeper than this, an object probably contains itself.
_PLAIN = frozenset((int, bool, str, bytes, type(None)))
_MAPPINGS = dict, *FROZEN_MAPPINGS
_COLLECTIONS = list, tuple, set, frozenset, deque


class _Identity:
    """Compares by identity, and keeps the object alive so that its id is not reused."""

    def __init__(self, item: object) -> None:
        self.item = item

    def __hash__(self) -> int:
        return id(self.item)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.item is self.item


def _contents(array: np.ndarray | torch.Tensor) -> Hashable:
    if isinstance(array, np.ndarray):
        return array.dtype, array.shape, array.tobytes()
    if array.is_meta:
        return array.dtype, array.shape
    if array.numel() > _MAX_COMPARED and not array.is_inference():
        return array.dtype, array.shape, _Identity(array), array._version
    dense = torch.empty(array.shape, dtype=array.dtype, device="cpu").copy_(array.detach())
    return array.dtype, array.shape, dense.view(-1).view(torch.uint8).numpy().tobytes()


@functools.lru_cache(maxsize=1024)
def _freezer(kind: Any) -> Callable[[Any, int], Any]:
    if kind in _PLAIN or issubclass(kind, enum.Enum | int | str):
        return lambda item, _: (kind, item)
    if issubclass(kind, float):
        return lambda item, _: (kind, exact_key(item))
    if issubclass(kind, complex | np.generic | range | torch.dtype):
        return lambda item, _: (kind, repr(item))
    if issubclass(kind, SymbolicScalar):
        return lambda item, _: (kind, item.scalar)
    if issubclass(kind, np.ndarray | torch.Tensor):
        return lambda item, _: _contents(item)
    if issubclass(kind, _COLLECTIONS):
        return lambda item, depth: (kind, freeze(item, depth))
    if issubclass(kind, _MAPPINGS):
        return lambda item, depth: (kind, freeze((*item, *item.values()), depth))

    def freeze_fields(item: object, depth: int) -> Any:
        fields = fields_of(item)
        if fields is None:
            return _Identity(item)
        return kind, *fields, freeze(fields.values(), depth)

    return freeze_fields


def freeze(items: Iterable[Any], depth: int = 0) -> Hashable:
    """A key that is equal for constants that trace alike. `1`, `1.0` and `True` differ."""
    if depth > _MAX_DEPTH:
        return tuple(map(_Identity, items))
    return tuple([x if type(x) is int else _freezer(type(x))(x, depth + 1) for x in items])  # type: ignore[arg-type]


def is_immutable(item: Any, depth: int = 0) -> bool:
    """Whether the very same object always freezes to the same key."""
    if isinstance(item, enum.Enum | int | float | str | bytes | torch.dtype | None):
        return True
    if dataclasses.is_dataclass(item) and item.__dataclass_params__.frozen:  # type: ignore[union-attr]
        item = tuple((fields_of(item) or {}).values())
    if not isinstance(item, tuple) or depth > _MAX_DEPTH:
        return False
    return all(is_immutable(part, depth + 1) for part in item)


@functools.lru_cache(maxsize=1024)
def _attribute_names(code: CodeType) -> frozenset[str]:
    """Every name that `code` could look up as an attribute."""
    words = (word for inner in nested_code(code) for word in (*inner.co_names, *inner.co_consts))
    return frozenset(word for word in words if isinstance(word, str))


def _is_generated(function: FunctionType) -> bool:
    """Whether `dataclass` made it."""
    code = getattr(inspect.unwrap(function), "__code__", function.__code__)
    return code.co_qualname.startswith("__create_fn__")


def _is_written_method(member: object) -> bool:
    """Not for a class's bookkeeping or generated methods, which would cost each call."""
    if isinstance(member, FunctionType):
        return not _is_generated(member)
    return callable(member) or isinstance(member, classmethod | property)


class Guards:
    """Watches everything that the user's functions among `roots` can reach by name.

    It is made after tracing, so that what the trace itself changed does not count.
    """

    def __init__(self, roots: Iterable[object], constants: Iterable[object]) -> None:
        self.conditions: list[Condition] = []
        self._seen: set[int] = set()
        self._namespaces: list[tuple[Mapping[str, Any], set[str]]] = []
        self._used: set[str] = set()
        for item in roots:
            self._watch(item)
        for item in constants:
            self._watch_code_in(item)
        self._watch_used_attributes()
        if self._used & {"environ", "getenv"}:
            environment = dict(os.environ)
            self._require("{}()", lambda: environment == dict(os.environ))

    def _require(self, *condition: object) -> None:
        self.conditions.append(condition)

    def _bind(self, namespace: Mapping[str, Any], name: str) -> None:
        item = namespace.get(name, _MISSING)
        self._require("{}.get({}, {}) is {}", namespace, name, _MISSING, item)
        self._watch(item)

    def _watch_attribute(self, owner: object, name: str) -> None:
        try:
            item = getattr(owner, name, _MISSING)
        except ValueError:  # A closure's variable that is not bound yet.
            return
        self._require("getattr({}, {}, {}) is {}", owner, name, _MISSING, item)
        self._watch(item)

    def _watch_code_in(self, constant: object, depth: int = 0) -> None:
        """A constant's data is in the cache key already; only the code that it brings is not."""
        fields = constant if isinstance(constant, _MAPPINGS) else fields_of(constant)
        parts: Any = fields.values() if fields is not None else constant
        self._watch(type(constant))
        if fields is None and not isinstance(constant, _COLLECTIONS):
            if not isinstance(constant, np.ndarray | torch.Tensor):
                self._watch(constant)
        elif depth < _MAX_DEPTH:
            for part in parts:
                self._watch_code_in(part, depth + 1)

    def _watch_used_attributes(self) -> None:
        """Of a module, class or large object, only the attributes that some watched code names."""
        progress = True
        while progress:
            progress = False
            for namespace, done in list(self._namespaces):
                for name in (self._used & namespace.keys()) - done:
                    done.add(name)
                    self._bind(namespace, name)
                    progress = True

    def _watch(self, item: Any) -> None:
        if type(item) in _PLAIN or id(item) in self._seen:
            return
        self._seen.add(id(item))
        if isinstance(item, FunctionType):
            self._watch_function(item)
        elif isinstance(item, MethodType):
            self._watch(item.__func__)
            self._watch(item.__self__)
        elif isinstance(item, functools.partial):
            for name in ("func", "args", "keywords"):
                self._watch(getattr(item, name))
        elif isinstance(item, property | functools.cached_property):
            self._watch(item.fget if isinstance(item, property) else item.func)
        elif isinstance(item, ModuleType):
            if is_users(vars(item)):
                self._namespaces.append((vars(item), set()))
        elif isinstance(item, type):
            self._watch_class(item)
        elif isinstance(item, np.ndarray | torch.Tensor):
            contents = _contents(item)
            self._require("{}({}) == {}", _contents, item, contents)
        elif isinstance(item, _COLLECTIONS + _MAPPINGS):
            self._watch_container(item)
        elif (fields := fields_of(item)) is not None:
            self._watch(type(item))
            own = getattr(item, "__dict__", {})
            if dataclasses.is_dataclass(item) or isinstance(item, RECORDS):
                self._require("len({}) == {}", own, len(own))
                for name in own:
                    self._bind(own, name)
            else:
                self._namespaces.append((own, set()))
            for name in fields.keys() - own.keys():
                self._watch_attribute(item, name)
        else:
            self._watch(getattr(item, "__wrapped__", None))

    def _watch_function(self, function: FunctionType) -> None:
        self._watch(getattr(function, "__wrapped__", None))
        if not is_users(function.__globals__):
            return
        if _is_generated(function):  # Only its default values and factories are the user's.
            self._watch(function.__defaults__)
            self._watch(function.__kwdefaults__)
            for held in inspect.getclosurevars(function).nonlocals.values():
                self._watch(held)
            return
        self._used |= _attribute_names(function.__code__)
        for name in ("__code__", "__defaults__", "__kwdefaults__"):
            if getattr(function, name):
                self._watch_attribute(function, name)
        for name in global_names(function.__code__):
            self._bind(function.__globals__, name)
        cell: CellType
        for cell in function.__closure__ or ():
            self._watch_attribute(cell, "cell_contents")

    def _watch_class(self, kind: type) -> None:
        for base in kind.__mro__:
            if is_users_class(base) and not issubclass(base, enum.Enum):
                self._used |= {
                    name
                    for name, member in vars(base).items()
                    # A dataclass's `__init__` holds the user's default factories.
                    if name == "__init__" or (name.startswith("__") and _is_written_method(member))
                }
                self._namespaces.append((vars(base), set()))

    def _watch_container(self, container: Any) -> None:
        def parts() -> list[Any]:
            return (
                [*container, *container.values()]
                if isinstance(container, _MAPPINGS)
                else list(container)
            )

        before = parts()
        if not isinstance(container, tuple | frozenset):
            self._require(
                "{}()",
                lambda: (
                    len(now := parts()) == len(before)
                    and all(map(operator.is_, now, before, strict=True))
                ),
            )
        for part in before:
            self._watch(part)
