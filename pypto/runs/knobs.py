"""The ints inside a kernel's non-tensor arguments, addressed by paths such as `config.tile[1]`."""

import copy
import dataclasses
import enum
import types
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from pypto.ir.errors import FeError

# Deep enough for any configuration, and a stop for objects that refer to themselves.
_DEPTH = 6
_ATOMS = (enum.Enum, torch.Tensor, types.ModuleType)


def _attributes(value: Any) -> dict[str, Any]:
    if isinstance(value, _ATOMS) or callable(value):
        return {}
    if dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value)]
    else:
        names = [name for name in getattr(value, "__dict__", ()) if not name.startswith("_")]
    return {name: getattr(value, name) for name in names if hasattr(value, name)}


def _parts(value: Any) -> list[tuple[str, Any, Any]]:
    """The path suffix, key and content of each part of a container."""
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return [(f".{name}", at, value[at]) for at, name in enumerate(value._fields)]
    if isinstance(value, list | tuple):
        return [(f"[{at}]", at, part) for at, part in enumerate(value)]
    if isinstance(value, dict):
        return [(f"[{key!r}]", key, part) for key, part in value.items()]
    return [(f".{name}", name, part) for name, part in _attributes(value).items()]


def _rebuilt(value: Any, parts: Mapping[Any, Any]) -> Any:
    if isinstance(value, tuple):
        return getattr(value, "_make", type(value))(parts.values())
    result = copy.copy(value)
    for key, part in parts.items():
        if isinstance(value, list | dict):
            result[key] = part
        else:
            object.__setattr__(result, key, part)  # Frozen dataclasses too.
    return result


def _walk(path: str, value: Any, depth: int = _DEPTH) -> Iterator[tuple[str, Any]]:
    yield path, value
    for suffix, _, part in _parts(value) if depth else ():
        yield from _walk(path + suffix, part, depth - 1)


def _changed(path: str, value: Any, changes: Mapping[str, Any], depth: int = _DEPTH) -> Any:
    value = changes.get(path, value)
    parts = {
        key: _changed(path + suffix, part, changes, depth - 1)
        for suffix, key, part in (_parts(value) if depth else ())
    }
    return _rebuilt(value, parts) if parts else value


def find_knobs(constants: Mapping[str, Any]) -> dict[str, int]:
    found = (item for name, value in constants.items() for item in _walk(name, value))
    return {path: value for path, value in found if type(value) is int}


def override(constants: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of `constants` that shares no container with it, with `changes` made by path."""
    result = {name: _changed(name, value, changes) for name, value in constants.items()}
    if changes:
        paths = {path for name, value in result.items() for path, _ in _walk(name, value)}
        for path in changes:
            if path not in paths:
                known = ", ".join(dict.fromkeys([*constants, *find_knobs(constants)]))
                advice = f"It has {known}." if known else "It takes only tensors."
                raise FeError(f"The kernel has no non-tensor argument {path!r}. {advice}")
    return result
