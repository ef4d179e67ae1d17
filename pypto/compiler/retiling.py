"""Gives tile sites new shapes without tracing again."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from pypto.ir.errors import FeError
from pypto.ir.program import Body, Op, Program, Statement, map_bodies
from pypto.ir.source import Settings, TileSite, tile_shape


def retile(program: Program, tiles: Mapping[TileSite, Sequence[Any]]) -> Program:
    sites: dict[TileSite | None, TileSite] = {}
    for site, shape in tiles.items():
        try:
            sites[site] = replace(site, shape=tile_shape(site.unit, shape))
        except (TypeError, ValueError) as error:
            raise FeError(f"{shape!r} is not a {site.unit} tile. {error}", site.source) from None

    @functools.cache
    def changed(old: Settings) -> Settings:
        return replace(
            old, vector=sites.get(old.vector, old.vector), cube=sites.get(old.cube, old.cube)
        )

    def visit(body: Body) -> Iterator[Statement]:
        for statement in body:
            if isinstance(statement, Op):
                origin = statement.origin
                yield replace(statement, origin=replace(origin, settings=changed(origin.settings)))
            else:
                yield map_bodies(statement, visit)

    return replace(program, body=tuple(visit(program.body)))
