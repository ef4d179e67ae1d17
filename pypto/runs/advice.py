"""Changes to tiles and options, each simulated before it is offered."""

import itertools
import json
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from pypto import timing
from pypto.chips import Chip
from pypto.compiler.ascend.buffers import FRACTAL, UB_BLOCK
from pypto.compiler.ascend.checks import fitting_cube_tile, tile_call
from pypto.compiler.ascend.tiles import (
    DEFAULT_ELEMENTS,
    Product,
    clip_vector_tile,
    deciding_ops,
    matmul_of,
    shrink,
    tiled_value,
)
from pypto.compiler.driver import compile_program
from pypto.compiler.plan import Plan
from pypto.ir.program import Arguments, Block
from pypto.ir.sizes import round_up
from pypto.ir.source import CubeTile, TileShape, TileSite
from pypto.runs.explanations import Advice, Finding
from pypto.timing import Timeline, Topology
from pypto.timing.build import DEFAULT_STITCH, restitch

_LEAST_GAIN = 0.02
# The effort is counted in tasks and not in seconds, so that every machine gives the same advice.
_EFFORT, _EFFORT_PER_OP, _FEWEST_TRIALS = 300_000, 25, 6

# Huawei's suggestions for FP16, and two for small outputs.
_CUBE_TILES = (
    CubeTile((128, 128), (64, 256, 256), (256, 256)),
    CubeTile((128, 128), (128, 512, 512), (128, 128)),
    CubeTile((256, 256), (64, 256, 256), (128, 128)),
    CubeTile((64, 64), (256, 512, 512), (64, 64)),
    CubeTile((32, 32), (256, 1024, 1024), (32, 32)),
)


class _Option(NamedTuple):
    family: str
    name: str


_Trial = tuple[TileSite | _Option, Any]


def advise(plan: Plan, inputs: Arguments, timeline: Timeline) -> tuple[Advice, ...]:
    """The best change found for each tile site and option, greatest gain first."""
    if not timeline.latency_us:
        return ()
    if timeline.simulation is None:
        timeline = timing.estimate(plan, timing.build_topology(plan, inputs))
    assert timeline.simulation is not None
    topology, chip = timeline.simulation.topology, timeline.simulation.chip
    fixed = _EFFORT_PER_OP * sum(len(block.ops) for block in plan.blocks)
    series = [*_tile_trials(plan, timeline, chip), *_option_trials(plan, topology)]
    # Every knob's first guess comes before any knob's second.
    trials = filter(None, itertools.chain.from_iterable(itertools.zip_longest(*series)))
    best: dict[TileSite | _Option, tuple[float, Any]] = {}
    spent = 0
    for number, (knob, value) in enumerate(trials):
        if number >= _FEWEST_TRIALS and spent > _EFFORT:
            break
        if isinstance(knob, TileSite):
            tried = _retiled(plan, inputs, knob, value, max(4 * len(topology), _EFFORT // 10))
        else:
            tried = _with_option(plan, topology, knob, value)
        spent += fixed + (len(tried) if tried else 0)
        to_beat = best[knob][0] if knob in best else timeline.latency_us * (1 - _LEAST_GAIN)
        if tried and tried.latency_us < to_beat:
            best[knob] = tried.latency_us, value
    found = (_advice(plan, knob, *result, timeline.latency_us) for knob, result in best.items())
    return tuple(sorted(found, key=lambda advice: advice.latency_us))


def _retiled(
    plan: Plan, inputs: Arguments, site: TileSite, shape: TileShape, most_tasks: int
) -> Timeline | None:
    changed = compile_program(plan.stages[0].program, plan.target, {site: shape})
    if any(error.site and error.site.source == site.source for error in changed.diagnostics.errors):
        return None
    try:
        topology = timing.build_topology(changed, inputs, most_tasks)
    except timing.TooManyTasks:
        return None
    return timing.estimate(changed, topology)


def _with_option(plan: Plan, topology: Topology, option: _Option, value: Any) -> Timeline:
    if option.name == "stitch_function_max_num":
        return timing.estimate(plan, restitch(topology, value))
    return timing.estimate(plan, topology, {option.family: {option.name: value}})


def _advice(
    plan: Plan, knob: TileSite | _Option, after: float, value: Any, before: float
) -> Advice:
    gain = 1 - after / before
    effect = f"an estimated {gain:.0%} less time ({before:,.1f} to {after:,.1f} µs)"
    if isinstance(knob, TileSite):
        code, (file, line) = tile_call(value), knob.source[:2]
        finding = Finding(f"On line {line}, {code} gives {effect}.", file, line)
        return Advice(finding, code, after, gain, {knob: value}, {})
    code = f"{knob.family}_options={{{json.dumps(knob.name)}: {value!r}}}"
    file, line = plan.program.source[:2]
    finding = Finding(f"In the kernel's decorator, {code} gives {effect}.", file, line)
    return Advice(finding, code, after, gain, {}, {knob.family: {knob.name: value}})


def _tile_trials(plan: Plan, timeline: Timeline, chip: Chip) -> Iterator[Sequence[_Trial]]:
    """A series of guesses for each site, the busiest site first."""
    busy = np.bincount(timeline.block + 1, timeline.end - timeline.start, len(plan.blocks) + 1)[1:]
    governed: dict[TileSite, list[Block]] = defaultdict(list)
    for block in sorted(plan.blocks, key=lambda block: -busy[block.id]):
        if block.unit == "cube":
            site = matmul_of(block.untiled).origin.settings.cube
        else:
            site = deciding_ops(block.untiled)[0].origin.settings.vector
        if site in plan.stages[0].program.tile_sites and site and busy[block.id]:
            governed[site].append(block)
    for site, (block, *_) in governed.items():
        shapes: list[TileShape] = [
            d.suggestion for d in plan.diagnostics if d.site == site and d.suggestion
        ]
        if isinstance(site.shape, CubeTile):
            shapes += _cube_guesses(site.shape, block, chip)
        else:
            shapes += _vector_guesses(site.shape, block)
        yield [(site, shape) for shape in dict.fromkeys(shapes) if shape != site.shape]


def _vector_guesses(tile: tuple[int, ...], block: Block) -> Iterator[tuple[int, ...]]:
    value = tiled_value(deciding_ops(block.untiled)[0])
    if len(tile) < len(value.shape):
        return
    now, surplus = clip_vector_tile(tile, value.shape), tile[len(value.shape) :]
    row_unit = max(1, UB_BLOCK // value.dtype.bytes)
    long_rows = shrink(value.shape, lambda sizes: math.prod(sizes) <= DEFAULT_ELEMENTS)
    yield (*long_rows, *surplus)
    for factor in (2, 0.5, 4, 0.25, 16):
        for axis, size in enumerate(now):
            unit = row_unit if axis == len(now) - 1 else 1
            new = min(round_up(max(1, int(size * factor)), unit), value.shape[axis])
            if new != size:
                yield (*now[:axis], new, *now[axis + 1 :], *surplus)


def _cube_guesses(tile: CubeTile, block: Block, chip: Chip) -> Iterator[CubeTile]:
    op = matmul_of(block.untiled)
    product = Product.of(op)

    def scaled(sizes: tuple[int, ...], factor: float) -> Any:
        return tuple(max(FRACTAL, int(size * factor)) for size in sizes)

    guesses = [*_CUBE_TILES]
    for factor in (2, 0.5):
        guesses += (tile._replace(**{axis: scaled(getattr(tile, axis), factor)}) for axis in "mnk")
    # A card splits K only for a rank of at most 4 and a result that keeps its width.
    narrows = any(other.operands == (op.value,) and other.result for other in block.untiled)
    if tile.split_k or (block.tiles < chip.cube_cores and not narrows and len(op.value.shape) <= 4):
        guesses.insert(1, tile._replace(split_k=not tile.split_k))
    return (fitting_cube_tile(guess, product, chip, a_transposed=True) for guess in guesses)


def _option_trials(plan: Plan, topology: Topology) -> Iterator[Sequence[_Trial]]:
    def series(family: str, name: str, values: Sequence[Any]) -> list[_Trial]:
        return [(_Option(family, name), value) for value in values]

    runtime = plan.program.options.get("runtime", {})
    stitch = runtime.get("stitch_function_max_num") or DEFAULT_STITCH
    if topology.root[-1] >= stitch:
        larger = [limit for limit in (512, 128, 1024) if limit > stitch]
        yield series("runtime", "stitch_function_max_num", larger)
    units = {block.unit for block in plan.blocks if block.tiles > 1}
    counts = [{-1: count} for count in (4, 2, 16)]
    if "vector" in units:
        yield series("pass", "vec_nbuffer_setting", counts)
    if "cube" in units:
        yield series("pass", "cube_l1_reuse_setting", counts)
        yield series("pass", "cube_nbuffer_setting", counts)
    modes = [mode for mode in (1, 2, 3, 0) if mode != runtime.get("device_sched_mode", 0)]
    yield series("runtime", "device_sched_mode", modes)
