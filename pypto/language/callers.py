"""Tells the user's code from ours and from libraries', and finds the line that is running."""

from __future__ import annotations

import sys
import sysconfig
from collections.abc import Mapping
from types import FrameType
from typing import Any

from pypto.ir.source import NOWHERE, Source

_LIBRARY_FOLDERS = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})


def is_ours(namespace: Mapping[str, Any]) -> bool:
    """Whether a module's globals belong to pypto or to the plumbing that it calls through."""
    return str(namespace.get("__name__")).partition(".")[0] in ("pypto", "contextlib")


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
