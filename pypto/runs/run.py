"""The record of one launch: the only thing that views, files and tests consume."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Protocol, cast, get_args

import torch

from pypto import timing
from pypto.chips import Chip, get_chip
from pypto.compiler.ascend import AscendTarget
from pypto.compiler.diagnostics import Diagnostics
from pypto.compiler.driver import compile_program
from pypto.compiler.plan import Plan
from pypto.ir.errors import FeError, PyptoRtError
from pypto.ir.program import Arguments, Program
from pypto.ir.source import TileShape, TileSite
from pypto.runs import explanations, knobs, values
from pypto.runs.advice import advise
from pypto.runs.budgets import over_budget
from pypto.runs.inputs import Inputs, parameter_tensors
from pypto.runs.sites import tile_shape
from pypto.runs.tuned_source import tuned_source
from pypto.timing import Timeline, Topology

Backend = Literal["cpu", "sim", "npu"]
Tiles = Mapping[TileSite, TileShape]


class Measurement(Protocol):
    def timeline(self, topology: Topology) -> Timeline: ...


class Executable(Protocol):
    """What a back end builds from a program."""

    @property
    def plan(self) -> Plan: ...

    @property
    def code(self) -> Mapping[str, str]: ...

    def launch(self, arguments: Arguments) -> None: ...

    def measure(self, arguments: Arguments) -> Measurement: ...


def check_backend(name: object, origin: str = "The back end") -> Backend:
    if name not in get_args(Backend):
        raise FeError(f"{origin} must be 'cpu', 'sim' or 'npu', not {name!r}.")
    return cast(Backend, name)


def ascend_plan(program: Program, chip: Chip, tiles: Tiles) -> Plan:
    return compile_program(program, AscendTarget(chip), tiles)


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """One launch of a kernel. Its plan, topology and timeline are computed when first read.

    A Run never changes, and holds none of the caller's tensors. `retile`, `rerun` and `on` each
    give a new one. In a Run loaded from Huawei's files, all but the timeline may be None.
    """

    name: str
    backend: Backend
    chip: Chip | None
    """The chip that the kernel was traced for, on every back end."""
    program: Program | None = None
    """As traced: its ops keep their traced tile settings, and the plan's have `tiles`."""
    inputs: Inputs | None = None
    constants: Mapping[str, Any] = field(default_factory=dict)
    """The non-tensor arguments, by name."""
    tiles: Tiles = field(default_factory=dict)
    """The new shape of each site of `program.tile_sites` that `retile` changed."""
    overrides: Mapping[str, Any] = field(default_factory=dict)
    """What `rerun` has changed in `constants`, by path."""
    retrace: Callable[[Mapping[str, Any], str], Program] | None = None
    """None where the kernel's Python is out of reach, as in a loaded Run."""
    build: Callable[[Program, Backend, Chip, Tiles], Executable] | None = None
    """None in a loaded Run: what a file holds never becomes native code."""

    @property
    def arch(self) -> str | None:
        return self.chip.arch if self.chip else None

    def knowing(self, **parts: Any) -> Run:
        """Supplies parts that would otherwise be computed. For whoever makes the Run."""
        vars(self).update(parts)
        return self

    def _traced(self) -> tuple[Program, Chip, Inputs]:
        if self.program is None or self.chip is None or self.inputs is None:
            raise PyptoRtError(f"{self.name} was loaded from Huawei's files, which hold no kernel.")
        return self.program, self.chip, self.inputs

    @cached_property
    def executable(self) -> Executable:
        """The native code that computes the values. On sim it is the cpu back end's."""
        program, chip, _ = self._traced()
        if self.build is None:
            raise PyptoRtError(
                f"{self.name} was loaded from files, so it can be simulated but not executed. "
                'Use `run.on("sim")`, or launch the kernel itself.'
            )
        return self.build(program, self.backend, chip, self.tiles)

    @cached_property
    def measurement(self) -> Measurement:
        """On cpu and npu, the launch's own; in a derived Run, that of a launch on fresh copies."""
        arguments = self._traced()[2].fresh()
        return self.executable.measure(arguments)

    @cached_property
    def plan(self) -> Plan | None:
        if self.program is None:
            return None
        if self.backend == "sim":
            return ascend_plan(self.program, self._traced()[1], self.tiles)
        return self.executable.plan

    @cached_property
    def topology(self) -> Topology | None:
        if self.plan is None:
            return None
        return timing.build_topology(self.plan, self._traced()[2].arguments)

    @cached_property
    def timeline(self) -> Timeline:
        assert self.plan is not None and self.topology is not None
        if self.backend == "sim":
            return timing.estimate(self.plan, self.topology)
        return self.measurement.timeline(self.topology)

    @cached_property
    def diagnostics(self) -> Diagnostics:
        return self.plan.diagnostics if self.plan else Diagnostics()

    @cached_property
    def explanation(self) -> explanations.Explanation:
        """Where the time goes: the critical path, idle causes and each block's bound."""
        return explanations.explain(self.timeline, self.topology)

    @cached_property
    def advice(self) -> tuple[explanations.Advice, ...]:
        """Changes that a new simulation found faster, best first. Empty except on sim."""
        if self.plan is None or self.backend != "sim":
            return ()
        return advise(self.plan, self._traced()[2].arguments, self.timeline)

    @cached_property
    def code(self) -> Mapping[str, str]:
        """Listings of the generated code, by name."""
        return self.executable.code if self.build else {}

    @cached_property
    def tile_sites(self) -> tuple[TileSite, ...]:
        """`program.tile_sites`, in the same order, with the shapes that this Run has."""
        traced = self.program.tile_sites if self.program else ()
        return tuple(replace(site, shape=self.tiles.get(site, site.shape)) for site in traced)

    @cached_property
    def knobs(self) -> dict[str, int]:
        """Every int that `rerun` can change, by a path such as `rows` or `config.tile[1]`."""
        return knobs.find_knobs(self.constants) if self.retrace else {}

    @property
    def source(self) -> str:
        """The kernel's text, with its `set_*_tile_shapes` calls edited to this Run's tiles."""
        return tuned_source(self._traced()[0], self.tiles, self.overrides)

    def site_positions(self, key: TileSite | int) -> list[int]:
        """Where a key of `retile` stands in `tile_sites`."""
        for sites in (self.tile_sites, self._traced()[0].tile_sites):
            if found := [at for at, site in enumerate(sites) if key in (at, site)]:
                return found
        raise FeError(
            f"{key!r} is not one of the {len(self.tile_sites)} tile sites of {self.name}. "
            "Take the keys from `run.tile_sites`."
        )

    def retile(self, shapes: Mapping[Any, Any]) -> Run:
        """The same trace with other tile shapes.

        A key is a site of this Run or of its program, or a position in `tile_sites`. A shape is
        written like the arguments of the site's call.
        """
        if not isinstance(shapes, Mapping):
            raise FeError(f"retile takes a shape for each site, as in retile({{0: {shapes!r}}}).")
        traced = self._traced()[0].tile_sites
        tiles = dict(self.tiles)
        for key, shape in shapes.items():
            found = self.site_positions(key)
            tiles.update({traced[at]: tile_shape(traced[at], shape) for at in found})
        return replace(self, tiles={s: shape for s, shape in tiles.items() if shape != s.shape})

    def rerun(self, overrides: Mapping[str, Any] | None = None, /, **more: Any) -> Run:
        """The kernel traced again, with non-tensor arguments or `knobs` inside them replaced.

        A site stays retiled unless the new values change its traced shape.
        """
        changes = {**(overrides or {}), **more}
        traced = self._retraced(knobs.override(self.constants, changes), self._traced()[1])
        replaced = tuple(path + step for path in changes for step in ".[")
        kept = {path: x for path, x in self.overrides.items() if not path.startswith(replaced)}
        return replace(traced, overrides=kept | changes)

    def on(self, backend: str | None = None, arch: str | Chip | None = None) -> Run:
        """The same launch on another back end or chip."""
        _, chip, inputs = self._traced()
        chosen = check_backend(backend or self.backend)
        if inputs.meta and chosen != "sim":
            raise PyptoRtError(f"Meta tensors hold no values, so {chosen} cannot run them.")
        moved = replace(self, backend=chosen, chip=get_chip(arch or chip))
        assert moved.chip is not None
        # A kernel may branch on `platform.npuarch`.
        if self.retrace and moved.chip.arch != chip.arch:
            return moved._retraced(self.constants, moved.chip)
        return moved

    def _retraced(self, constants: Mapping[str, Any], chip: Chip) -> Run:
        if self.retrace is None:
            raise PyptoRtError(
                f"{self.name} cannot be traced again: it was loaded from files or recorded by "
                "`pypto.function`. `retile` still works."
            )
        program = self.retrace(constants, chip.arch)
        tiles = {site: shape for site, shape in self.tiles.items() if site in program.tile_sites}
        return replace(self, program=program, constants=constants, tiles=tiles)

    @property
    def why_no_values(self) -> str | None:
        """Why `value` and `results` would fail, in a sentence for the user; None if they work."""
        if self.program is None or self.inputs is None:
            return "Huawei's files hold no values."
        return self.inputs.why_missing(self.program)

    def _replayable(self) -> tuple[Program, Arguments]:
        if reason := self.why_no_values:
            raise PyptoRtError(reason)
        program, _, inputs = self._traced()
        return program, inputs.fresh()

    def value(self, op: int, iteration: int = 0) -> torch.Tensor:
        """The valid part of an op's result, the `iteration`-th time that the op runs.

        `op` is an `Origin.id`. For a store, this is the value written.
        """
        return values.intermediate(*self._replayable(), op, iteration)

    def results(self) -> dict[str, torch.Tensor]:
        """Each tensor parameter after the launch. What a pure output leaves unwritten is 0."""
        program, arguments = self._replayable()
        values.replay(program, arguments)
        return parameter_tensors(program, arguments)

    @property
    def bytes_moved(self) -> int | None:
        """What all tasks read from and write to global memory. Only the simulator counts it."""
        model = self.timeline.simulation
        return None if model is None else model.bytes_moved

    def assert_budget(
        self,
        *,
        latency_us: float | None = None,
        tasks: int | None = None,
        bytes_moved: int | None = None,
        tolerance: float = 0.05,
    ) -> None:
        """Raises AssertionError if a figure is over its budget by more than that share of it."""
        __tracebackhide__ = True  # pytest then points at the caller.
        budgets = {"latency_us": latency_us, "tasks": tasks, "bytes_moved": bytes_moved}
        if failure := over_budget(self, budgets, tolerance):
            raise AssertionError(failure)

    def save(self, folder: str | os.PathLike[str]) -> Path:
        """Writes `run.json`, `arrays.npz` and Huawei's five debug files, all or nothing."""
        from pypto.runs.files import save_run  # The files import this module.

        return save_run(self, folder)

    def __repr__(self) -> str:
        chip = f" {self.chip.arch}" if self.chip and self.backend != "cpu" else ""
        return f"<Run of {self.name} on {self.backend}{chip}>"
