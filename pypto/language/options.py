"""Tile shapes and options, in a stack of scopes: process, `options` block, kernel, loop, branch."""

import contextvars
import copy
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from pypto.ir.source import CubeTile, Settings, TileSite, tile_shape
from pypto.language.builder import active, fail, here
from pypto.language.option_keys import DEFAULTS, checked


@dataclass(frozen=True)
class Options:
    """Everything that a scope can set."""

    families: Mapping[str, Mapping[str, Any]] = field(default_factory=lambda: DEFAULTS)
    vector: TileSite | None = None
    cube: TileSite | None = None
    conv: tuple[Any, Any, bool] = (None, None, False)
    matrix_size: tuple[int, ...] = ()
    label: str = ""

    @functools.cached_property
    def settings(self) -> Settings:
        return Settings(self.vector, self.cube, self.label, self.families["pass"])


@dataclass(eq=False)
class OptionScope:
    options: Options
    parent: OptionScope | None = None
    name: str = ""


# Threads share the process's scope, and each has its own stack above it.
innermost = contextvars.ContextVar("options", default=OptionScope(Options()))  # noqa: B039


def push_scope(name: str = "") -> OptionScope:
    """Opens a scope, and returns the one to give back to `innermost.set`."""
    outer = innermost.get()
    innermost.set(OptionScope(outer.options, outer, name))
    return outer


def in_force() -> Options:
    return innermost.get().options


def _change(**changes: Any) -> None:
    scope = innermost.get()
    scope.options = replace(scope.options, **changes)


def set_family(family: str, given: Mapping[str, Any]) -> None:
    families = in_force().families
    _change(families={**families, family: {**families[family], **checked(family, given)}})


def _accessors(family: str) -> tuple[Callable[..., None], Callable[[], dict[str, Any]]]:
    def setter(**options: Any) -> None:
        set_family(family, options)

    def getter() -> dict[str, Any]:
        return copy.deepcopy(dict(in_force().families[family]))

    keys = ", ".join(f"`{key}`" for key in DEFAULTS[family])
    setter.__doc__ = f"Sets {family} options for the rest of the scope: {keys}."
    getter.__doc__ = f"The {family} options in force, as a new dict."
    setter.__name__ = setter.__qualname__ = f"set_{family}_options"
    getter.__name__ = getter.__qualname__ = f"get_{family}_options"
    setter.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
        [
            inspect.Parameter(key, inspect.Parameter.KEYWORD_ONLY, default=None)
            for key in DEFAULTS[family]
        ]
    )
    return setter, getter


set_host_options, get_host_options = _accessors("host")
set_codegen_options, get_codegen_options = _accessors("codegen")
set_pass_options, get_pass_options = _accessors("pass")
set_debug_options, get_debug_options = _accessors("debug")
set_verify_options, get_verify_options = _accessors("verify")
set_operation_options, get_operation_options = _accessors("operation")


def _set_tile(unit: Any, given: Sequence[Any]) -> None:
    try:
        shape = tile_shape(unit, given)
    except (TypeError, ValueError) as error:
        fail(f"{list(given)} is not a {unit} tile. {error}")
    builder = active.get()
    unroll = max((loop.unroll for loop in builder.loops), default=1) if builder else 1
    _change(**{unit: TileSite(unit, shape, here(), unroll)})


def set_vec_tile_shapes(*shapes: Any) -> None:
    """Sets the tile of the vector operations that follow: one size for each axis."""
    _set_tile("vector", shapes)


def get_vec_tile_shapes() -> list[int]:
    """The vector tile in force; empty if none is set."""
    site = in_force().vector
    return list(site.shape) if site and not isinstance(site.shape, CubeTile) else []


def set_cube_tile_shapes(
    m: Sequence[Any], k: Sequence[Any], n: Sequence[Any], enable_split_k: bool = False
) -> None:
    """Sets the tile of the matmuls that follow: `[L0, L1]` for each axis.

    `k` may be `[L0, L1 of A, L1 of B]`. With `enable_split_k`, each L1 step of k is a task of its
    own, and vector tasks add the parts.
    """
    _set_tile("cube", (m, k, n, enable_split_k))


def get_cube_tile_shapes() -> tuple[list[int], list[int], list[int], bool]:
    """The cube tile in force, as `(m, k, n, enable_split_k)`; zeros if none is set."""
    site = in_force().cube
    if site and isinstance(site.shape, CubeTile):
        return list(site.shape.m), list(site.shape.k), list(site.shape.n), site.shape.split_k
    return [0, 0], [0, 0, 0], [0, 0], False


def set_conv_tile_shapes(tile_l1_info: Any, tile_l0_info: Any = None) -> None:
    """Stores the tiles of a convolution, a `TileL1Info` and a `TileL0Info`."""
    _change(conv=(tile_l1_info, tile_l0_info, tile_l0_info is not None))


def get_conv_tile_shapes() -> tuple[Any, Any, bool]:
    """The convolution tiles in force, and whether the second was given."""
    return in_force().conv


def set_matrix_size(size: Sequence[int]) -> None:
    """Stores `[m, k, n]`, which a card needs for reshaped NZ operands."""
    _change(matrix_size=tuple(size))


def set_semantic_label(label: str) -> None:
    """Labels the operations that follow, in timelines and debug files."""
    _change(label=str(label))


def set_options(
    codegen_options: Mapping[str, Any] | None = None,
    host_options: Mapping[str, Any] | None = None,
    pass_options: Mapping[str, Any] | None = None,
    runtime_options: Mapping[str, Any] | None = None,
    verify_options: Mapping[str, Any] | None = None,
    operation_options: Mapping[str, Any] | None = None,
    debug_options: Mapping[str, Any] | None = None,
    vec_tile_shapes: Sequence[int] | None = None,
    cube_tile_shapes: Sequence[Any] | None = None,
    conv_tile_shapes: Sequence[Any] | None = None,
    matrix_size: Sequence[int] | None = None,
) -> None:
    """Sets several families of options and tile shapes at once."""
    arguments = locals()
    for family in DEFAULTS:
        if (given := arguments[f"{family}_options"]) is not None:
            set_family(family, given)
    if vec_tile_shapes is not None:
        set_vec_tile_shapes(*vec_tile_shapes)
    if cube_tile_shapes is not None:
        set_cube_tile_shapes(*cube_tile_shapes)
    if conv_tile_shapes is not None:
        set_conv_tile_shapes(*conv_tile_shapes)
    if matrix_size is not None:
        set_matrix_size(matrix_size)


def reset_options() -> None:
    """Restores the defaults, for the rest of the scope."""
    innermost.get().options = Options()


def get_current_scope() -> OptionScope:
    """The innermost scope of options."""
    return innermost.get()


def get_options_tree() -> str:
    """The open scopes, outermost first, each with the options that it changes."""
    scopes = [innermost.get()]
    while scopes[0].parent:
        scopes.insert(0, scopes[0].parent)
    lines, outer = [], Options()
    for depth, scope in enumerate(scopes):
        changed = {
            f"{family}.{key}": item
            for family, items in scope.options.families.items()
            for key, item in items.items()
            if item != outer.families[family][key]
        }
        lines.append(f"{'  ' * depth}{scope.name or ('scope' if depth else 'process')}: {changed}")
        outer = scope.options
    return "\n".join(lines)


class options:
    """A scope of options, as a `with` block or a decorator. It takes `set_options`'s keywords."""

    def __init__(self, name: str = "", *args: Any, **keywords: Any) -> None:
        self.name, self.args, self.keywords = name, args, keywords

    def __enter__(self) -> options:
        outer = push_scope(self.name)
        try:
            set_options(*self.args, **self.keywords)
        except BaseException:
            innermost.set(outer)
            raise
        return self

    def __exit__(self, *_: object) -> None:
        innermost.set(innermost.get().parent or innermost.get())

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def scoped(*args: Any, **kwargs: Any) -> Any:
            builder = active.get()
            with self:
                return (builder.prepare(function) if builder else function)(*args, **kwargs)

        return scoped
