"""Tile shapes as users write them."""

from collections.abc import Iterable
from typing import Any

from pypto.compiler.ascend.checks import tile_call
from pypto.ir import source
from pypto.ir.errors import FeError
from pypto.ir.source import TileShape, TileSite

SETTERS = {"vector": "set_vec_tile_shapes", "cube": "set_cube_tile_shapes"}


def tile_shape(site: TileSite, given: Any) -> TileShape:
    """`given`, written like the arguments of the site's own call, as a shape for that site."""
    try:
        if shape := source.tile_shape(site.unit, given):
            return shape
    except TypeError, ValueError:
        pass
    example = "([128, 128], [64, 256], [128, 128])" if site.unit == "cube" else "(64, 128)"
    message = f"{given!r} is not a {site.unit} tile shape. Give positive ints, such as {example}."
    raise FeError(message, site.source)


def call_arguments(shape: TileShape) -> str:
    """The text between the parentheses of the call that sets `shape`."""
    return tile_call(shape).partition("(")[2].removesuffix(")")


def by_call(sites: Iterable[TileSite]) -> list[list[TileSite]]:
    """The sites of each line of source. They must change together for an edit to say so."""
    calls: dict[object, list[TileSite]] = {}
    for site in sites:
        calls.setdefault((site.unit, site.source.file, site.source.line), []).append(site)
    return list(calls.values())
