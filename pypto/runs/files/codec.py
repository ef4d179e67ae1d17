"""Turns IR, topologies and timelines into JSON and arrays, and back. docs/runs.md has the format.

Decoding builds only the records of `RECORDS`, which are plain data. Fields are matched by name, so
a record may gain a field that has a default. Any other change needs an upgrade in `archive.py`.
"""

import dataclasses
import enum
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from pypto.chips import Chip
from pypto.compiler.diagnostics import Diagnostic
from pypto.compiler.plan import Stage
from pypto.ir import primitives, program, scalars, source, values
from pypto.ir.dtypes import DataType
from pypto.ir.scalars import Apply, Expr, Sum, Var
from pypto.timing import BlockInfo, Lane, Timeline, Topology

Arrays = dict[str, np.ndarray]

RECORDS: dict[str, type] = {
    record.__name__: record
    for module in (primitives, program, source, values)
    for record in vars(module).values()
    if isinstance(record, type)
    and record.__module__ == module.__name__
    and (dataclasses.is_dataclass(record) or issubclass(record, tuple))
    and record not in (primitives.Signature, program.Arguments)
} | {r.__name__: r for r in (Chip, Diagnostic, Stage, BlockInfo, Lane, Timeline, Topology)}

# Code, and what can be computed again.
_NOT_SAVED = {("Probe", "action"), ("Topology", "instances"), ("Timeline", "simulation")}


def _saved_fields(name: str, record: Any) -> list[str]:
    names = getattr(record, "_fields", None) or [
        f.name for f in dataclasses.fields(record) if f.init
    ]
    return [field for field in names if (name, field) not in _NOT_SAVED]


FIELDS = {name: _saved_fields(name, record) for name, record in RECORDS.items()}


class _Encoder:
    def __init__(self) -> None:
        self.nodes: list[list[Any]] = []
        self.arrays: Arrays = {}
        self.scalars: dict[Expr, list[Any]] = {}
        # Each entry holds its object, so that no other can take the same id.
        self.seen: dict[int, tuple[Any, dict[str, Any]]] = {}

    def encode(self, item: Any) -> Any:
        kind = type(item)
        if item is None or kind is int or kind is str or kind is bool:
            return item
        if kind is tuple:
            return [self.encode(part) for part in item]
        if known := self.seen.get(id(item)):
            return known[1]
        encoded = self._encode_object(item)
        self.seen[id(item)] = item, encoded
        return encoded

    def _encode_object(self, item: Any) -> Any:
        for kind in type(item).__mro__:
            if RECORDS.get(name := kind.__name__) is kind:
                self.nodes.append([name, *(self.encode(getattr(item, f)) for f in FIELDS[name])])
                return {"node": len(self.nodes) - 1}
        match item:
            case Expr():
                return self._encode_scalar(item)
            case DataType():
                return {"dtype": item.name}
            case enum.Enum():
                return self.encode(item.value)
            case np.ndarray() if not item.dtype.hasobject:
                self.arrays[name := f"a{len(self.arrays)}"] = item
                return {"array": name}
            case float():
                return {"float": repr(float(item))} if not math.isfinite(item) else float(item)
            case np.integer() | np.floating() | np.bool_():
                return self.encode(item.item())
            case tuple():
                return self.encode(tuple(item))
            case list():
                return {"list": self.encode(tuple(item))}
            case Mapping():
                return {"map": self.encode(tuple(item.items()))}
        # One of the user's own objects, among the constants.
        return repr(item)

    def _encode_scalar(self, scalar: Expr) -> dict[str, int]:
        row: tuple[Any, ...]
        if isinstance(scalar, Apply):
            row = (scalar.fn, *scalar.args)
        elif isinstance(scalar, Sum):
            row = ("sum", scalar.constant, *scalar.terms)
        else:
            assert isinstance(scalar, Var)
            row = ("var", scalar.name, scalar.low, scalar.high)
        encoded = self.encode(row)
        self.scalars[scalar] = [len(self.scalars), *encoded]
        return {"scalar": len(self.scalars) - 1}


def encode(content: Any) -> tuple[dict[str, Any], Arrays]:
    encoder = _Encoder()
    root = encoder.encode(content)
    # Terms are ordered by age, so expressions are made again in the order that they first were.
    by_age = sorted(encoder.scalars, key=lambda scalar: scalar.serial)
    rows = [encoder.scalars[scalar] for scalar in by_age]
    return {
        "records": FIELDS,
        "scalars": rows,
        "nodes": encoder.nodes,
        "root": root,
    }, encoder.arrays


def _skip_probe(tensors: object, numbers: object) -> None:
    """Stands in for a probe's action, which is code."""


def decode(graph: Mapping[str, Any], arrays: Arrays) -> Any:
    nodes: list[Any] = []
    expressions: dict[int, Any] = {}

    def visit(item: Any) -> Any:
        if type(item) is list:
            return tuple(map(visit, item))
        if type(item) is not dict:
            return item
        ((tag, content),) = item.items()
        return readers[tag](content)

    readers: dict[str, Any] = {
        "node": nodes.__getitem__,
        "scalar": expressions.__getitem__,
        "array": arrays.__getitem__,
        "dtype": DataType.__getitem__,
        "float": float,
        "list": lambda parts: list(visit(parts)),
        "map": lambda pairs: dict(visit(pairs)),
    }
    makers: dict[str, Any] = scalars.FUNCTIONS | {
        "var": Var,
        "sum": lambda constant, *terms: scalars.from_terms(dict(terms), constant),
    }
    for number, kind, *parts in graph["scalars"]:
        expressions[number] = makers[kind](*visit(parts))
    for name, *parts in graph["nodes"]:
        fields = dict(zip(graph["records"][name], visit(parts), strict=True))
        if name == "Probe":
            fields["action"] = _skip_probe
        nodes.append(RECORDS[name](**fields))
    return visit(graph["root"])
