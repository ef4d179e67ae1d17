"""Writes docs/operations.md from the docstrings: `python tools/operations_page.py`."""

import enum
import importlib
import inspect
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pypto
from pypto.language.ops import methods

FAMILIES = {
    "Views and writes": "memory",
    "Arithmetic": "ops.arithmetic",
    "Functions of one operand": "ops.functions",
    "Comparisons and logic": "ops.logic",
    "Casts": "ops.casting",
    "Reductions": "ops.reductions",
    "Sorting": "ops.sorting",
    "Creation": "ops.creation",
    "Random numbers": "ops.random",
    "Shapes": "ops.shapes",
    "Gathers and scatters": "ops.indexed",
    "Matrix products": "ops.products",
    "Convolution": "ops.convolution",
    "Quantisation": "ops.quantization",
    "Experimental": "ops.attention",
    "Loops": "loops",
    "Scalars": "symbolic",
    "Tile shapes and options": "options",
    "Verification": "verification",
    "Stored settings": "configuration",
}

INTRODUCTION = """\
# Operations

<!-- Written by tools/operations_page.py from the docstrings. -->

Every name is `pypto.<name>`, and `help()` gives the same text. Unless an entry says otherwise:

- The result has the operand's dtype. Types are never promoted: convert with `cast`.
- A number beside a tensor is converted to the tensor's dtype. A float beside an integer tensor is
  an error. `Element(dtype, data)`, or `element`, is a number with a dtype of its own.
- FP16 and BF16 are computed in FP32 and rounded once for each operation.
- A negative `dim` counts from the end, and several results come as a list.
- The result's valid box follows the leftmost operand that is not broadcast. Elements outside a
  valid box never affect one inside.

[Differences from Huawei's PyPTO](differences.md) lists where the two behave differently.
"""

OPERATORS = """\
The operators are `+ - * / % ** @`, unary `+` and `-`, and the six comparisons. `a // b` is
`floor(a / b)`, so integers give FP32. `t += u` rebinds the name and changes no tensor.
"""


def _default(value: object) -> str:
    if isinstance(value, pypto.DataType):
        return value.name
    return str(value) if isinstance(value, enum.Enum) else repr(value).replace("'", '"')


def _call(name: str, function: Any, skip: int = 0) -> str:
    parameters = list(inspect.signature(function).parameters.values())[skip:]
    words: list[str] = []
    for parameter in parameters:
        if parameter.kind is parameter.KEYWORD_ONLY and not any(w[0] == "*" for w in words):
            words.append("*")
        word = str(parameter.replace(annotation=parameter.empty, default=parameter.empty))
        has_default = parameter.default is not parameter.empty
        words.append(f"{word}={_default(parameter.default)}" if has_default else word)
    return f"`{name}({', '.join(words)})`"


def _meaning(thing: object) -> str:
    return " ".join((thing.__doc__ or "").split()).replace("|", "\\|")


def _table(headings: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> str:
    lines = [headings, ("---",) * len(headings), *rows]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


def _public() -> dict[str, Any]:
    experimental = {f"experimental.{n}": item for n, item in vars(pypto.experimental).items()}
    return {n: item for n, item in {**vars(pypto), **experimental}.items() if n[0] != "_"}


def _sections() -> Iterator[str]:
    public = _public()
    for title, family in FAMILIES.items():
        module = importlib.import_module(f"pypto.language.{family}")
        rows = [
            (_call(name, item), _meaning(item))
            for name, item in sorted(public.items())
            if inspect.isfunction(item) and item.__module__ == module.__name__
        ]
        has_notes = family.startswith("ops.") or family == "verification"
        notes = (module.__doc__ or "").partition("\n\n")[2] if has_notes else ""
        yield "\n".join(filter(None, [f"## {title}\n", notes, _table(("Call", "Meaning"), rows)]))

    forwarded = ", ".join(f"`{name}`" for name in sorted([*methods.FORWARDED, "reshape", "view"]))
    own = [(_call(f"t.{method.__name__}", method, 1), _meaning(method)) for method in methods.OWN]
    yield f"## Tensor methods\n\n{OPERATORS}\n`t.f(...)` is `pypto.f(t, ...)` for {forwarded}.\n"
    yield _table(("Call", "Meaning"), own)

    enums = [
        (f"`{name}`", ", ".join(f"`{member}`" for member in item.__members__), _meaning(item))
        for name, item in sorted(public.items())
        if isinstance(item, enum.EnumMeta)
    ]
    yield "## Enums\n\n" + _table(("Enum", "Members", "Meaning"), enums)


def page() -> str:
    return "\n".join([INTRODUCTION, *_sections()])


if __name__ == "__main__":
    (Path(__file__).parents[1] / "docs/operations.md").write_text(page())
