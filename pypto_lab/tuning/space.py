"""What a sweep may change: dimensions, each a list of settings for some sites or knobs."""

import contextlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from pypto.ir.errors import FeError
from pypto.ir.program import Block
from pypto.ir.source import CubeTile, TileSite
from pypto.runs import knobs
from pypto.runs.run import Run
from pypto.runs.sites import by_call, call_arguments, tile_shape
from pypto.timing import TooManyTasks
from pypto_lab.tuning.shapes import cube_shapes, vector_shapes

Config = dict[TileSite | str, Any]
"""A shape for each site that changes, and a value for each argument or knob."""
Space = Mapping[Any, Iterable[Any] | None] | Sequence[Mapping[Any, Any]]


class Dimension(NamedTuple):
    options: list[Config]
    tasks: Sequence[int] = ()
    """Where known, about how many tasks each option makes: what it costs to simulate."""


def _place(site: TileSite) -> object:
    return site.unit, site.source, site.unroll


class Configurer:
    """Makes the Run of a config, tracing once for each set of knobs."""

    def __init__(self, start: Run) -> None:
        self.start = start
        self._traces: dict[str, Run] = {}

    def run(self, config: Config) -> Run:
        overrides = {key: value for key, value in config.items() if isinstance(key, str)}
        shapes = {key: shape for key, shape in config.items() if isinstance(key, TileSite)}
        if not overrides:
            return self.start.retile(shapes)
        if (key := repr(overrides)) not in self._traces:
            self._traces[key] = self.start.rerun(overrides)
        traced = self._traces[key]
        # A knob may have changed the shape that a site had, or have removed the site.
        by_place = {_place(site): shape for site, shape in shapes.items()}
        sites = [site for site in traced.tile_sites if _place(site) in by_place]
        return traced.retile({site: shapes.get(site, by_place[_place(site)]) for site in sites})


def _executions(run: Run) -> dict[Block, int]:
    """The blocks of an Ascend plan, and how often each runs."""
    # Splitting K would hide a matmul's real depth.
    cubes = [site for site in run.tile_sites if isinstance(site.shape, CubeTile)]
    run = run.on("sim").retile({site: site.shape[:3] for site in cubes})
    assert run.plan is not None
    counts = np.ones(len(run.plan.blocks), int)
    # The tiles as written may make too many tasks to count.
    with contextlib.suppress(TooManyTasks):
        assert run.topology is not None
        counts = np.bincount(run.topology.block[run.topology.instance_start], None, len(counts))
    return dict(zip(run.plan.blocks, counts.tolist(), strict=True))


def _dimension(run: Run, sites: Sequence[TileSite], runs: Mapping[Block, int]) -> Dimension:
    """The shapes as written, then those that the chip allows, each set at all of `sites`."""
    assert run.chip is not None
    if sites[0].unit == "cube":
        whole = [replace(site, shape=tile_shape(site, site.shape[:3])) for site in sites]
        shapes = cube_shapes(whole, runs, run.chip)
    else:
        shapes = vector_shapes(sites, runs, run.chip)
    written: Config = {site: site.shape for site in sites}
    tasks = shapes.get(sites[0].shape, max(shapes.values(), default=0))
    if len(set(written.values())) == 1:
        shapes.pop(sites[0].shape, None)
    options: list[Config] = [dict.fromkeys(sites, shape) for shape in shapes]
    return Dimension([written, *options], [tasks, *shapes.values()])


def _key(run: Run, key: Any) -> TileSite | str:
    if isinstance(key, str):
        if key not in run.knobs:
            knobs.override(run.constants, {key: None})  # Refuses a path that leads nowhere.
        return key
    return run.tile_sites[run.site_positions(key)[0]]


def _setting(key: TileSite | str, value: Any) -> Any:
    if isinstance(key, TileSite):
        return tile_shape(key, value)
    # An element of `np.arange` or `torch.arange` is no knob until it is Python's own number.
    return value.item() if getattr(value, "ndim", None) == 0 else value


def dimensions(run: Run, space: Space | None) -> list[Dimension]:
    if space is None:
        if not run.tile_sites:
            raise FeError(
                f"{run.name} sets no tile shape, so there is nothing to tune. Call "
                "`pypto.set_vec_tile_shapes` in it, or name its arguments in `space`."
            )
        runs = _executions(run)
        return [_dimension(run, sites, runs) for sites in by_call(run.tile_sites)]

    found: list[Dimension] = []
    if isinstance(space, Mapping):
        for given, values in space.items():
            key = _key(run, given)
            if values is None and isinstance(key, TileSite):
                found.append(_dimension(run, [key], _executions(run)))
            elif isinstance(values, Iterable) and not isinstance(values, str):
                found.append(Dimension([{key: _setting(key, value)} for value in values]))
            else:
                raise FeError(f"`space` needs a list of values for {given!r}, not {values!r}.")
    elif isinstance(space, Sequence) and all(isinstance(config, Mapping) for config in space):
        keyed = ({_key(run, key): value for key, value in config.items()} for config in space)
        found.append(Dimension([{key: _setting(key, x) for key, x in c.items()} for c in keyed]))
    if not found or not all(dimension.options for dimension in found):
        raise FeError(
            "`space` is a dict of lists that are not empty, such as "
            '{0: [(32, 64), (64, 64)], "rows": [64, 128]}, or a list of configs.'
        )
    return found


def label(key: TileSite | str) -> str:
    if isinstance(key, str):
        return key
    return f"line {key.source.line} {key.unit}"


def describe(config: Config) -> list[str]:
    """A phrase for each setting, without repeats."""
    phrases = (
        f"{key}={value!r}" if isinstance(key, str) else f"{label(key)} ({call_arguments(value)})"
        for key, value in config.items()
    )
    return list(dict.fromkeys(phrases))


def numbers(config: Config) -> dict[str, float]:
    """The config as named numbers: the coordinates of the search and the axes of the map."""
    found: dict[str, float] = {}
    for key, value in config.items():
        name = label(key)
        if isinstance(value, CubeTile):
            sizes = (value.m[1], value.n[1], value.k[1], value.m[0], value.n[0], value.k[0])
            parts = ("mL1", "nL1", "kL1", "mL0", "nL0", "kL0")
            found |= {f"{name}, {part}": size for part, size in zip(parts, sizes, strict=True)}
            found[f"{name}, split K"] = float(value.split_k)
        elif isinstance(key, TileSite):
            found |= {f"{name}, axis {axis}": size for axis, size in enumerate(value)}
        elif isinstance(value, int | float):
            found[name] = value
        else:
            found |= knobs.find_knobs({name: value})
    return found
