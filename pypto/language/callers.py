"""Tells the user's code from ours and from libraries', and finds the line that is running."""

import builtins
import dis
import functools
import sys
import sysconfig
from collections import ChainMap, UserDict, UserList
from collections.abc import Iterator, Mapping
from types import CodeType, FrameType, MappingProxyType, SimpleNamespace
from typing import Any

from pypto.ir.source import NOWHERE, Source

_LIBRARY_FOLDERS = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})

RECORDS = SimpleNamespace, ChainMap, UserDict, UserList
"""Library classes whose attributes are the user's data."""
FROZEN_MAPPINGS = MappingProxyType, getattr(builtins, "frozendict", MappingProxyType)  # Since 3.15.


def is_ours(namespace: Mapping[str, Any]) -> bool:
    """Whether a module's globals belong to pypto or to the plumbing that it calls through."""
    name = str(namespace.get("__name__"))
    # The doctor writes kernels, as a user does.
    return name.partition(".")[0] in ("pypto", "contextlib") and name != "pypto.doctor"


def is_users(namespace: Mapping[str, Any]) -> bool:
    """Whether a module's globals may hold kernel code: no library, or one that uses pypto."""
    if is_ours(namespace):
        return False
    name = str(namespace.get("__name__")).partition(".")[0]
    installed = name in sys.stdlib_module_names or str(namespace.get("__file__")).startswith(
        _LIBRARY_FOLDERS
    )
    return not installed or "pypto" in namespace or name == "__main__"


def is_users_class(kind: type) -> bool:
    module = sys.modules.get(kind.__module__)
    return module is None or is_users(vars(module))


@functools.lru_cache(maxsize=1024)
def _slots(kind: Any) -> tuple[str, ...] | None:
    if issubclass(kind, type) or not (kind in RECORDS or is_users_class(kind)):
        return None
    return tuple(name for base in kind.__mro__ for name in getattr(base, "__slots__", ()))


def fields_of(item: Any) -> Mapping[str, Any] | None:
    """The attributes of a user's object, if that is what `item` is."""
    slots = _slots(type(item))  # type: ignore[arg-type]
    if slots is None:
        return None
    fields = getattr(item, "__dict__", {})
    if not slots:
        return fields
    return {n: getattr(item, n) for n in slots if n[:2] != "__" and hasattr(item, n)} | fields


def nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


@functools.lru_cache(maxsize=1024)
def global_names(code: CodeType) -> tuple[str, ...]:
    """The globals that `code`, or a function inside it, reads or assigns."""
    steps = (step for inner in nested_code(code) for step in dis.get_instructions(inner))
    uses = ("LOAD_GLOBAL", "LOAD_NAME", "STORE_GLOBAL", "STORE_NAME")
    names = (step.argval for step in steps if step.opname in uses)
    return tuple(name for name in dict.fromkeys(names) if name[0] != "@")


def user_frame() -> FrameType:
    frame = sys._getframe(1)
    while frame.f_back and is_ours(frame.f_globals):
        frame = frame.f_back
    return frame


def user_source(outermost: FrameType | None = None) -> Source:
    """The user's current line, with its callers out to the frame `outermost`, if there is one."""
    frames = []
    frame: FrameType | None = user_frame()
    while frame is not None:
        if not is_ours(frame.f_globals):
            frames.append(frame)
        if outermost is None or frame is outermost:
            break
        frame = frame.f_back
    source = None
    for frame in reversed(frames):
        source = Source(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name, source)
    return source or NOWHERE
