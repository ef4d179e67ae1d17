"""A kernel's signature, and how its annotations meet the arguments of a call."""

import inspect
from annotationlib import Format, ForwardRef
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAliasType

import torch

from pypto.frontend.arguments import Layout
from pypto.ir.dtypes import FROM_TORCH, UINT8, DataType
from pypto.ir.errors import ParserError
from pypto.ir.scalars import Var
from pypto.language.builder import fail
from pypto.language.enums import StatusType, TileOpFormat
from pypto.language.ops.formats import NIBBLES
from pypto.language.symbolic import SymbolicScalar
from pypto.language.tensor import Declaration, Tensor


def _evaluated(annotation: Any, namespace: dict[str, Any], names: Mapping[str, Any]) -> Any:
    """The annotation's value, or the error if it names something undefined."""
    if isinstance(annotation, TypeAliasType):
        return annotation.__value__
    if isinstance(annotation, ForwardRef):
        annotation = annotation.__forward_arg__
    if not isinstance(annotation, str):
        return annotation
    try:
        return eval(annotation, namespace, names)
    except Exception as error:
        if "Tensor(" in annotation:
            raise
        return error  # It may be a constant's, such as a name that only type checkers import.


class Signature:
    """The tensor parameters, which come first, and the constants after them."""

    def __init__(self, function: Callable[..., Any], names: Mapping[str, Any]) -> None:
        self.kernel = function.__name__
        self.tensors: dict[str, Declaration] = {}
        constants: list[inspect.Parameter] = []
        namespace = getattr(inspect.unwrap(function), "__globals__", {})
        signature = inspect.signature(function, annotation_format=Format.FORWARDREF)
        for name, parameter in signature.parameters.items():
            annotation = _evaluated(parameter.annotation, namespace, names)
            if annotation is Tensor:
                annotation = Tensor()
            if not isinstance(annotation, Tensor):
                constants.append(parameter.replace(annotation=annotation))
            elif parameter.kind > inspect.Parameter.POSITIONAL_OR_KEYWORD:
                fail(
                    f"In `{self.kernel}`, the tensor parameter `{name}` must be one positional "
                    "parameter, with no `*` before it.",
                    ParserError,
                )
            elif constants:
                self._require_annotation(constants[-1])
                fail(
                    f"In `{self.kernel}`, the tensor parameter `{name}` comes after the non-tensor "
                    f"`{constants[-1].name}`. Put the tensors first.",
                    ParserError,
                )
            else:
                self.tensors[name] = annotation.declaration or Declaration(
                    tuple(annotation.shape), annotation.dtype, None
                )
        self.names = tuple(self.tensors)
        self.constants = inspect.Signature(constants)

    def _require_annotation(self, parameter: inspect.Parameter) -> None:
        if isinstance(parameter.annotation, Exception):
            fail(
                f"In `{self.kernel}`, the annotation of `{parameter.name}` has no value: "
                f"{parameter.annotation}. Define it before the kernel.",
                ParserError,
            )

    def split(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """All arguments given by position where they are tensors, and the remaining keywords."""
        missing = [name for name in self.names[len(args) :] if name not in kwargs]
        if missing:
            fail(
                f"`{self.kernel}` takes {len(self.names)} tensors ({', '.join(self.names)}), but "
                f"got no {', '.join(missing)}. Outputs are arguments too."
            )
        rest = dict(kwargs)
        return (*args, *map(rest.pop, self.names[len(args) :])), rest

    def bind_constants(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        try:
            bound = self.constants.bind(*args, **kwargs)
        except TypeError as error:
            names = ", ".join([*self.names, *self.constants.parameters])
            fail(f"Cannot call `{self.kernel}({names})`: {error}.")
        bound.apply_defaults()
        for name, item in bound.arguments.items():
            if isinstance(item, torch.Tensor):
                self._require_annotation(self.constants.parameters[name])
                fail(
                    f"`{self.kernel}` got a tensor for `{name}`, which has no tensor annotation. "
                    f"Write `{name}: pypto.Tensor()`, before the non-tensor parameters."
                )
        return dict(bound.arguments)


class Matched(NamedTuple):
    """One tensor parameter as a trace sees it."""

    name: str
    sizes: tuple[int | Var | None, ...]
    """None for a dynamic axis; a variable for one that `frontend.dynamic` names."""
    dtype: DataType
    format: TileOpFormat
    buffer: int
    start: int
    strides: tuple[int, ...] | None
    twin: int
    """The first parameter that is the very same tensor, dynamic sizes included."""


def match(
    name: str, declared: Declaration, layout: Layout, twin: int
) -> tuple[Matched, tuple[int, ...]]:
    """Checks an argument against its annotation. Also gives the argument's sizes."""
    shape = tuple(layout.shape) or (1,)
    entries = [entry for entry in declared.shape if entry is not ...]
    is_placeholder = shape == (0,)
    dtype = declared.dtype if is_placeholder and declared.dtype else _dtype(name, declared, layout)
    if is_placeholder:
        shape = (0,) * max(len(entries), 1)
    sizes: list[int | Var | None] = list(shape)
    counted = (*shape[:-1], shape[-1] * 2) if dtype in NIBBLES else shape
    wanted = [_wanted(entry) for entry in entries]
    is_exact = bool(wanted) and all(isinstance(size, int) for size in (*wanted, *declared.shape))
    if not is_placeholder and (
        len(shape) < len(wanted)
        or (is_exact and len(shape) > len(wanted))
        or any(isinstance(w, int) and w != size for w, size in zip(wanted, counted, strict=False))
    ):
        shown = ", ".join("..." if e is ... else str(getattr(e, "name", e)) for e in declared.shape)
        fail(
            f"The shape {list(counted)} of the argument `{name}` does not match the shape "
            f"[{shown}] of its annotation. Use pypto.STATIC for an axis of any size."
        )
    for axis, size in enumerate(wanted):
        if not isinstance(size, int | StatusType):
            sizes[axis] = size
    found = TileOpFormat.TILEOP_NZ if layout.is_nz else TileOpFormat.TILEOP_ND
    place = layout.buffer, layout.start, layout.strides, twin
    return Matched(name, tuple(sizes), dtype, declared.format or found, *place), shape


def _wanted(entry: Any) -> Any:
    """A fixed size, STATIC, a named variable, or None for a dynamic axis."""
    if isinstance(entry, SymbolicScalar):
        return entry.scalar if isinstance(entry.scalar, int | Var) else None
    if isinstance(entry, StatusType):
        return entry if entry is StatusType.STATIC else None
    return None if entry == -1 else int(entry)


def _dtype(name: str, declared: Declaration, layout: Layout) -> DataType:
    found = FROM_TORCH.get(layout.dtype)
    if found is None:
        fail(f"The argument `{name}` is {layout.dtype}, which pypto does not have.")
    wanted = declared.dtype or found
    is_encoded = wanted.is_opaque and (found is UINT8 or found is DataType.DT_FP4_E2M1X2)
    if wanted is not found and not is_encoded:
        fail(
            f"The dtype {layout.dtype} of the argument `{name}` does not match the dtype "
            f"{wanted.name} of its annotation. Convert it with .to({wanted.torch})."
        )
    return wanted
