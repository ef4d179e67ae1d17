"""Replaces the values, buffers and variables that statements refer to."""

import dataclasses
from typing import Any

from pypto.ir import scalars
from pypto.ir.program import Statement, defined_by, walk
from pypto.ir.source import Origin, Source


def definitions(body: tuple[Statement, ...]) -> list[Any]:
    """Each value, buffer and variable that the statements define, in order."""
    return [made for statement in walk(body) for made in defined_by(statement)]


def rename(item: Any, names: dict[Any, Any]) -> Any:
    """`item`, which is any part of a body, with `names` applied. `names` grows as needed."""
    if isinstance(item, scalars.Expr):
        return scalars.substitute(item, names)
    if isinstance(item, Origin | Source):
        return item
    if isinstance(item, tuple):
        return getattr(type(item), "_make", tuple)([rename(part, names) for part in item])
    if not dataclasses.is_dataclass(item) or isinstance(item, type):
        return item
    has_identity = type(item).__eq__ is object.__eq__
    if has_identity and item in names:
        return names[item]
    old = [getattr(item, field.name) for field in dataclasses.fields(item)]
    new = [rename(part, names) for part in old]
    renamed = item if new == old else type(item)(*new)
    if has_identity:
        names[item] = renamed
    return renamed
