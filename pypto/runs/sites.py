"""Tile shapes as users write them."""

from __future__ import annotations

import operator
from typing import Any

from pypto.ir.errors import FeError
from pypto.ir.source import CubeTile, TileShape, TileSite

SETTERS = {"vector": "set_vec_tile_shapes", "cube": "set_cube_tile_shapes"}


def _sizes(given: Any) -> tuple[int, ...]:
    sizes = tuple(map(operator.index, given))
    if not sizes or not all(0 < size < 2**63 for size in sizes):
        raise ValueError
    return sizes


def _cube(m: Any, k: Any, n: Any, split_k: bool) -> CubeTile:
    (m0, m1), (k0, k1, *k2), (n0, n1) = _sizes(m), _sizes(k), _sizes(n)
    (k1_of_b,) = k2 or [k1]
    return CubeTile((m0, m1), (k0, k1, k1_of_b), (n0, n1), bool(split_k))


def tile_shape(site: TileSite, given: Any) -> TileShape:
    """`given`, written like the arguments of the site's own call, as a shape for that site."""
    try:
        if not isinstance(site.shape, CubeTile):
            return _sizes(given)
        m, k, n, *flag = given
        (split_k,) = flag or [site.shape.split_k]
        return _cube(m, k, n, split_k)
    except (TypeError, ValueError):
        example = "([128, 128], [64, 256], [128, 128])" if site.unit == "cube" else "(64, 128)"
        raise FeError(
            f"{given!r} is not a {site.unit} tile shape. Give positive ints, such as {example}.",
            site.source,
        ) from None


def call_arguments(shape: TileShape) -> str:
    """The text between the parentheses of the `set_*_tile_shapes` call that sets `shape`."""
    if not isinstance(shape, CubeTile):
        return ", ".join(map(str, shape))
    k = shape.k[:2] if shape.k[1] == shape.k[2] else shape.k
    flag = ", enable_split_k=True" if shape.split_k else ""
    return f"{list(shape.m)}, {list(k)}, {list(shape.n)}{flag}"
