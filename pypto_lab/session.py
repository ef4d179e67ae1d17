"""The state behind one workbench, and its answers to the browser. It knows nothing of widgets."""

import contextlib
import functools
import json
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

from pypto.chips import CHIPS
from pypto.ir.program import Block
from pypto.runs.run import Run
from pypto_lab.views import Json, comparison, controls, graph, grids, heat, lanes, listings, scene
from pypto_lab.views.source import SourceLines
from pypto_lab.views.sweeps import best_position, describe_sweep
from pypto_lab.views.wrong import Wrong, coordinates, trail

if TYPE_CHECKING:
    from pypto_lab.tuning import Sweep

VIEWS = ("all", "ir", "tiles", "topology", "timeline")
_SHORT_SEQUENCE = 4
_REQUESTS: set[str] = set()
Request = tuple[str, Json]


def request(method: Callable[..., Any]) -> Callable[..., Any]:
    """Lets the browser call a method of `Session`."""
    _REQUESTS.add(method.__name__)
    return method


def require_run(function: str, value: object) -> None:
    if not isinstance(value, Run):
        raise TypeError(
            f"{function} takes a Run, not {type(value).__name__}. Get one from `pypto.profile`, "
            "`pypto.load_run` or `%%pypto -o NAME`."
        )


class Launch(NamedTuple):
    run: Run
    number: int = 1
    wrong: tuple[Wrong, ...] | None = None
    """Empty if a check passed, and None if there was none."""


class Shown:
    """One run on show, and what has been computed for it."""

    def __init__(self, launch: Launch, run: Run, candidate: int | None = None) -> None:
        self.launch, self.run, self.candidate = launch, run, candidate
        # Tiles never change values, but another trace may.
        self.wrong = launch.wrong if run.program is launch.run.program else None
        self.contents = functools.lru_cache(maxsize=6)(functools.partial(heat.contents, run))

    @functools.cached_property
    def lines(self) -> SourceLines:
        return SourceLines(self.run)

    @functools.cached_property
    def scene(self) -> Json:
        trails = [trail(self.run, self.lines, wrong) for wrong in self.wrong or ()]
        check = None if self.wrong is None else {"passed": not trails, "wrong": trails}
        culprits = [{"focus": x["block"]} for x in trails if x["block"] is not None]
        return {**scene.scene(self.run, self.lines), "check": check, **next(iter(culprits), {})}


class Session:
    """Launches, one of which is on show, perhaps with its controls turned."""

    def __init__(self, view: str = "all", baseline: Run | None = None) -> None:
        if view not in VIEWS:
            raise ValueError(f"view must be one of {', '.join(VIEWS)}, not {view!r}.")
        self.view, self.baseline = view, baseline
        self.launches: Sequence[Launch] = ()
        self.shown: Shown | None = None
        self.sweep: Sweep | None = None
        self.running = False
        # Previews come from another thread, and so can requests, where comms use subshells.
        self._lock = threading.Lock()

    def load(self, launches: Sequence[Launch], *, running: bool = False) -> None:
        """Shows the first launch that failed its check, or else the last."""
        launch = next((launch for launch in launches if launch.wrong), launches[-1])
        self.launches, self.shown, self.running = launches, Shown(launch, launch.run), running

    def load_sweep(self, sweep: Sweep, *, running: bool = False) -> None:
        if not self.launches:
            self.load([Launch(sweep.baseline.run)])
        self.sweep, self.running = sweep, running
        if not running and (best := best_position(sweep)) is not None:
            self.shown = Shown(self.launches[-1], sweep.best.run, best)

    def answer(self, name: str, arguments: Json, along: Iterable[Request] = ()) -> Any:
        """A scene also carries the answers to `along`, or to as many as still make sense."""
        with self._lock:
            answer = self._request(name)(**arguments)
            for other, its_arguments in along if answer else ():
                with contextlib.suppress(LookupError):
                    answer["along"].append(
                        (other, its_arguments, self._request(other)(**its_arguments))
                    )
            return answer

    def preview(self) -> Json | None:
        """The scene, with what the views would at once go on to ask."""
        if self.shown is None:
            return None
        scene = self.shown.scene
        block, along = scene["focus"], [("listing", {"stage": 0})]
        if len(scene["tasks"]["block"]):
            operands = scene["blocks"][block]["foremost"]
            along += [("grid", {"block": block, "operand": at}) for at in operands]
        return self.answer("scene", {}, along)

    def _request(self, name: str) -> Callable[..., Any]:
        if name not in _REQUESTS:
            raise ValueError(f"There is no request named {name!r}.")
        return getattr(self, name)

    @property
    def current(self) -> Shown:
        assert self.shown is not None
        return self.shown

    def _start(self, shown: Shown) -> Run:
        return self.baseline or shown.launch.run

    def _block(self, block: int) -> Block:
        assert self.current.run.plan is not None
        return self.current.run.plan.blocks[block]

    def _describe(self, shown: Shown) -> Json:
        run, start = shown.run, self._start(shown)
        changeable = run.program is not None and not self.running
        moved = start is not run or self.baseline is not None
        few = 1 < len(self.launches) <= _SHORT_SEQUENCE and not self.running
        return {
            **shown.scene,
            "along": [],
            "view": self.view,
            "mode": "comparison" if self.baseline else "sequence" if few else "single",
            "knobs": controls.knobs(run, shown.launch.run, shown.lines) if changeable else [],
            "backends": list(dict.fromkeys(("cpu", "sim", shown.launch.run.backend)))
            if changeable
            else [],
            "archs": list(dict.fromkeys((*CHIPS, run.arch))),
            "launch": shown.launch.number,
            "launches": [(x.number, f"#{x.number:,} {x.run.name}") for x in self.launches],
            "start": {"latency": start.timeline.latency_us, "source": start.timeline.source}
            if moved
            else None,
            "sweep": describe_sweep(self.sweep, shown.candidate) if self.sweep else None,
        }

    def _show(self, run: Run, launch: Launch | None = None, candidate: int | None = None) -> Json:
        """If the run cannot be described, the one on show stays."""
        shown = Shown(launch or self.current.launch, run, candidate)
        described = self._describe(shown)
        self.shown = shown
        return described

    # Requests that answer with a scene.

    @request
    def scene(self) -> Json | None:
        return self._describe(self.shown) if self.shown else None

    @request
    def turn(self, knob: str, value: int) -> Json:
        return self._show(controls.turn(self.current.run, knob, value))

    @request
    def set_tiles(self, tiles: list[tuple[int, Any]]) -> Json:
        return self._show(self.current.run.retile(dict(tiles)))

    @request
    def switch(self, backend: str | None = None, arch: str | None = None) -> Json:
        return self._show(self.current.run.on(backend, arch))

    @request
    def reset(self) -> Json:
        return self._show(self.current.launch.run)

    @request
    def open_launch(self, launch: int) -> Json:
        chosen = next(other for other in self.launches if other.number == launch)
        return self._show(chosen.run, chosen)

    @request
    def open_candidate(self, candidate: int) -> Json:
        assert self.sweep is not None
        return self._show(self.sweep.candidates[candidate].run, self.launches[-1], candidate)

    # Requests about the scene on show.

    @request
    def listing(self, stage: int) -> list[Json]:
        return listings.listing(self.current.run, self.current.lines, stage)

    @request
    def grid(self, block: int, operand: int) -> Json:
        run, op = self.current.run, self._block(block).ops[operand]
        described = grids.grid(run, self._block(block), operand)
        for wrong in self.current.wrong or ():
            if len(marks := coordinates(run, wrong, op, described["shape"], wrong.flat)):
                described["wrong"] = marks
        return described

    @request
    def values(self, block: int, operand: int, instance: int, slice: list[int]) -> Json:
        whole: torch.Tensor = self.current.contents(self._block(block), operand, instance)
        return heat.heat_map(self.current.run, self._block(block), operand, whole, slice)

    @request
    def edges(self) -> Json | None:
        return graph.edges(self.current.run)

    @request
    def pipes(self, lane: int) -> list[Json]:
        return lanes.pipes(self.current.run, lane)

    @request
    def advice(self) -> list[Json]:
        return [] if self.running else scene.advice(self.current.run, self.current.lines)

    @request
    def sequence(self) -> Json:
        shown = self.current
        runs = [(x.number, shown.run if x is shown.launch else x.run) for x in self.launches]
        return lanes.sequence(runs, shown.run)

    @request
    def comparison(self) -> Json:
        shown = self.current
        return comparison.comparison(self._start(shown), shown.run, shown.lines)

    @request
    def tuned_source(self) -> str:
        return self.current.run.source

    @request
    def figures(self) -> list[str]:
        assert self.sweep is not None
        return [json.dumps(self.sweep.figure()), json.dumps(self.sweep.roofline())]
