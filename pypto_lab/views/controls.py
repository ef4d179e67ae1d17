"""The sliders of a run, and the run that results from turning one."""

import math
from collections.abc import Mapping

from pypto.ir import primitives as prim
from pypto.ir.program import Op, Program, all_ops
from pypto.ir.source import CubeTile, TileShape, TileSite
from pypto.runs.run import Run
from pypto.runs.sites import call_arguments
from pypto_lab.views import Json
from pypto_lab.views.source import SourceLines

_CUBE_STEP = 16


def governing_site(op: Op) -> TileSite | None:
    settings = op.origin.settings
    return settings.cube if isinstance(op.primitive, prim.Matmul) else settings.vector


def _ladder(low: int, high: int, *more: int) -> list[int]:
    """Powers of two and the sizes halfway between them, until one reaches `high`."""
    powers = [low << n for n in range((max(high - 1, 0) // low).bit_length() + 1)]
    halfway = [size * 3 // 2 for size in powers[:-1] if size >= 32]
    return sorted({*powers, *halfway, *more})


def _extents(program: Program) -> dict[TileSite, dict[int | str, int]]:
    """For each site, the largest size that its ops have on each axis."""
    found: dict[TileSite, dict[int | str, int]] = {site: {} for site in program.tile_sites}
    for op in all_ops(program.body):
        if site := governing_site(op):
            sizes: dict[int | str, int] = dict(enumerate(op.value.shape))
            if isinstance(op.primitive, prim.Matmul):
                k = op.operands[0].shape[-2 if op.primitive.a_transposed else -1]
                sizes = {"m": op.value.shape[-2], "n": op.value.shape[-1], "k": k}
            for axis, size in sizes.items():
                found[site][axis] = max(size, found[site].get(axis, 1))
    return found


def _site_fields(
    index: int, shape: TileShape, traced: TileShape, extents: Mapping[int | str, int]
) -> list[Json]:
    def field(axis: int | str, level: int, label: str, value: int, low: int, first: int) -> Json:
        choices = _ladder(low, extents.get(axis, 1), value, first)
        return {
            "id": f"site {index} {axis} {level}",
            "label": label,
            "value": value,
            "choices": choices,
        }

    if not isinstance(shape, CubeTile):
        starts = dict(enumerate(() if isinstance(traced, CubeTile) else traced))
        return [
            field(axis, 0, f"axis {axis}", size, 1, starts.get(axis, size))
            for axis, size in enumerate(shape)
        ]
    fields = []
    for axis in "mnk":
        sizes, first = getattr(shape, axis), getattr(traced, axis)
        names = ("L0", "L1 A", "L1 B") if len(set(sizes[1:])) > 1 else ("L0", "L1")
        fields += [
            field(axis, level, f"{axis} {name}", sizes[level], _CUBE_STEP, first[level])
            for level, name in enumerate(names)
        ]
    return [*fields, {"id": f"site {index} split_k 0", "label": "split K", "value": shape.split_k}]


def _argument_field(path: str, value: int, first: int) -> Json:
    nearby = range(first - 4, first + 5) if first <= 0 else range(1, 9 if first < 8 else 1)
    choices = _ladder(1, 8 * first, value, first, *nearby)
    return {"id": f"argument {path}", "label": path, "value": value, "choices": choices}


def knobs(run: Run, start: Run, lines: SourceLines) -> list[Json]:
    """A card for each tile site, and one for the ints. `start` keeps the sliders' stops still."""
    if run.program is None or (run.build is None and run.backend != "sim"):
        return []
    extents = _extents(run.program)
    cards = []
    for index, (site, traced) in enumerate(
        zip(run.tile_sites, run.program.tile_sites, strict=True)
    ):
        problems = [item.message for item in run.diagnostics.errors if item.site == site]
        callers = [f", from line {place.line}" for place in list(site.source.path())[1:2]]
        unroll = f", unroll {site.unroll}" if site.unroll > 1 else ""
        cards.append(
            {
                "kind": site.unit,
                "title": f"{site.unit.capitalize()} tile{''.join(callers)}{unroll}",
                "line": lines.of(site.source),
                "fields": _site_fields(index, site.shape, traced.shape, extents[traced]),
                "problem": "\n".join(problems) or None,
            }
        )
    fields = [
        _argument_field(path, value, start.knobs.get(path, value))
        for path, value in run.knobs.items()
    ]
    arguments = {"kind": "arguments", "title": "Arguments", "line": None, "fields": fields}
    return [*cards, arguments] if fields else cards


def turn(run: Run, knob: str, value: int) -> Run:
    """The run with one field of `knobs` changed."""
    kind, address = knob.split(" ", 1)
    if kind == "argument":
        return run.rerun({address: value})
    index, axis, level = address.split()
    shape = run.tile_sites[int(index)].shape
    if not isinstance(shape, CubeTile):
        return run.retile({int(index): (*shape[: int(axis)], value, *shape[int(axis) + 1 :])})
    parts = shape._asdict()
    parts[axis] = value if axis == "split_k" else _cube_levels(parts[axis], int(level), value)
    return run.retile({int(index): list(parts.values())})


def _cube_levels(sizes: tuple[int, ...], level: int, value: int) -> tuple[int, ...]:
    """Sets one level of an axis, and moves the others so that L0 still divides L1."""
    inner, *outer = sizes
    if level == 0:
        return value, *(max(size // max(value, 1), 1) * value for size in outer)
    together = len(set(outer)) == 1
    outer = [value if together or at == level else size for at, size in enumerate(outer, 1)]
    return math.gcd(inner, value), *outer


def proposal(run: Run, tiles: Mapping[TileSite, TileShape]) -> Json | None:
    """New shapes in the form that a button sends back."""
    assert run.program is not None
    pairs = list(zip(run.tile_sites, run.program.tile_sites, strict=True))
    found = [
        (at, shape)
        for site, shape in tiles.items()
        for at, pair in enumerate(pairs)
        if site in pair
    ]
    label = call_arguments(found[0][1]) if len(found) == 1 else "these shapes"
    return {"label": label, "tiles": found} if found else None
