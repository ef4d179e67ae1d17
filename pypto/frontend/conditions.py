"""Checks that run at every launch, as straight-line Python: loops over lists cost microseconds."""

import functools
from collections.abc import Callable, Iterable
from types import CodeType
from typing import Any

Condition = tuple[Any, ...]
"""A Python expression with `{}` for each of the objects that follow it.

Names and values from a user's program are always among the objects, and never become code.
"""


@functools.lru_cache(maxsize=256)
def _compile(source: str) -> CodeType:
    return compile(source, "<pypto launch>", "exec")


class Namespace:
    """The globals of a generated function."""

    def __init__(self, **objects: object) -> None:
        self._objects: dict[str, Any] = objects

    def all_of(self, conditions: Iterable[Condition]) -> str:
        terms = (text.format(*map(self._name, objects)) for text, *objects in conditions)
        return " and ".join(terms) or "True"

    def define(self, name: str, source: str) -> Callable[..., bool]:
        exec(_compile(source), self._objects)
        return self._objects.pop(name)  # Left there, it would keep its own globals in a cycle.

    def _name(self, item: object) -> str:
        name = f"x{len(self._objects)}"
        self._objects[name] = item
        return name


def checker(conditions: Iterable[Condition]) -> Callable[[], bool]:
    names = Namespace()
    return names.define("check", f"def check(): return {names.all_of(conditions)}")
