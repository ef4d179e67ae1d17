"""A program built for a card: its launches, and their measurement."""

import ctypes
import functools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from pypto.backends.npu import device, tools, verify
from pypto.backends.npu.lowering import STAMP_SLOTS, architecture
from pypto.backends.npu.schedule import Schedule, make_schedule
from pypto.chips import Chip
from pypto.compiler.plan import Plan
from pypto.ir import primitives as prim
from pypto.ir.errors import PyptoRtError
from pypto.ir.program import Alloc, Arguments, walk
from pypto.timing import Timeline, Topology, build_topology, capture_inputs
from pypto.timing.arrays import Floats, Ints, spread
from pypto.timing.timeline import core_lanes

Reference = Callable[[Arguments], None]
_SCHEDULES_KEPT = 32
_SIGNATURE = (ctypes.c_uint32, ctypes.c_void_p, ctypes.POINTER(ctypes.c_void_p), ctypes.c_int64)


@dataclass(frozen=True, eq=False)
class Measurement:
    """For each task that had work, its core and the core's own clock as it began and ended."""

    chip: Chip
    task: Ints
    lane: Ints
    start: Floats
    end: Floats

    def timeline(self, topology: Topology) -> Timeline:
        lanes = core_lanes(self.chip)
        spans = self.lane, self.start, self.end, topology.block[self.task], self.task
        latency = float(self.end.max(initial=0))
        return Timeline("measured", lanes, *spans, np.ones_like(self.task), latency)


class _Prepared(NamedTuple):
    schedule: Schedule
    table: torch.Tensor
    """The schedule's, on the card: a copy there would wait for the stream at every launch."""


class Executable:
    def __init__(self, plan: Plan, chip: Chip, reference: Reference | None) -> None:
        self.plan, self._chip = plan, chip
        self._lowered, sources = tools.translate(plan)
        self._reference = None if os.environ.get("PYPTO_NPU_VERIFY") == "0" else reference
        self._zeroed = any(isinstance(s, Alloc) and s.zeroed for s in walk(plan.program.body))
        self._prepared: dict[object, _Prepared] = {}
        self._entries: dict[int, Any] = {}
        with ThreadPoolExecutor() as pool:
            list(pool.map(self._load, sources, sources.values()))
        self.code = {"PTO": self._lowered.text(), "C++": "\n".join(sources.values())}

    def _load(self, unit: str, source: str) -> None:
        path = tools.compile_library(source, architecture(self._chip), unit)
        try:
            library = ctypes.CDLL(str(path))
        except OSError as error:
            raise PyptoRtError(
                f"The kernels do not load: {error}. Source CANN's set_env.sh before starting "
                f"Python; if the file is damaged, delete {path}."
            ) from None
        for kernel in self._lowered.modules()[unit]:
            entry = self._entries[kernel.block.id] = getattr(library, f"launch_{kernel.name}")
            entry.argtypes, entry.restype = _SIGNATURE, ctypes.c_int

    def launch(self, arguments: Arguments) -> None:
        """Queues the kernels on the card's current stream."""
        self._checked_run(arguments, timed=False)

    def measure(self, arguments: Arguments) -> Measurement:
        """Launches, with each core stamping its tasks, and waits."""
        schedule, clock = self._checked_run(arguments, timed=True)
        chip, kernels = self._chip, self._lowered.kernels
        stamps = clock.cpu().numpy().view(np.int64).reshape(-1, STAMP_SLOTS)[:-1, :2]
        ticks = stamps - stamps.min() if len(stamps) else stamps
        launch, position = spread(np.array([x.tasks for x in schedule.launches], np.int64))
        is_cube = np.array([kernels[x.block].block.unit == "cube" for x in schedule.launches], bool)
        cube, vector = position % chip.cube_cores, chip.cube_cores + position % chip.vector_cores
        start, end = ticks.T / chip.counter_mhz
        return Measurement(
            chip, schedule.order, np.where(is_cube[launch], cube, vector), start, end
        )

    def _prepare(self, card: device.Card, arguments: Arguments) -> _Prepared:
        """The launches for these sizes and scalars. A failed check raises before any of them."""
        inputs = capture_inputs(self.plan.program, arguments)
        read = (x.reshape(-1) for x in inputs.memory if not x.is_meta and x.numel())
        key = (card.device, inputs.sizes, *(x.view(torch.uint8).numpy().tobytes() for x in read))
        prepared = self._prepared.get(key)
        if prepared is None:
            if len(self._prepared) >= _SCHEDULES_KEPT:
                self._prepared.clear()
            schedule = make_schedule(build_topology(self.plan, inputs), self._lowered.kernels)
            table = card.upload(torch.from_numpy(schedule.table), copy=False)
            prepared = self._prepared[key] = _Prepared(schedule, table)
        return prepared

    def _checked_run(self, arguments: Arguments, timed: bool) -> tuple[Schedule, torch.Tensor]:
        program = self.plan.program
        card = device.Card(arguments.memory[0].device if arguments.memory else None)
        if card.chip.arch != self._chip.arch:
            raise PyptoRtError(
                f"{program.name} was built for {self._chip.arch}, and the card is a {card.name} "
                f'({card.chip.arch}). Set pypto.platform.npuarch = "{card.chip.arch}".'
            )
        schedule, table = self._prepare(card, arguments)
        checking = self._reference is not None and bool(schedule.launches)
        written = [buffer in program.written for buffer in program.buffers]
        with card.selected():
            pairs = zip(arguments.memory, written, strict=True)
            memory = [card.upload(tensor, copy=checking and changed) for tensor, changed in pairs]
            clock = self._run(card, schedule, table, memory, timed)
            if self._reference and checking:
                before, expected, actual = (
                    Arguments(tuple(x.detach().to("cpu", copy=True) for x in side), arguments.sizes)
                    for side in (arguments.memory, arguments.memory, memory)
                )
                self._reference(expected)
                verify.compare(self.plan.stages[0].program, before, actual, expected)
                self._reference = None
            for own, used, changed in zip(arguments.memory, memory, written, strict=True):
                if changed and (own.device, own.data_ptr()) != (used.device, used.data_ptr()):
                    own.detach().copy_(used)
        return schedule, clock

    def _run(
        self,
        card: device.Card,
        schedule: Schedule,
        table: torch.Tensor,
        memory: list[torch.Tensor],
        timed: bool,
    ) -> torch.Tensor:
        # torch_npu hands freed memory on only in the order of the stream, so none of these tensors
        # need outlive the call.
        workspace = card.empty(schedule.workspace_bytes)
        if self._zeroed:
            workspace.zero_()
        services = {
            "table": table,
            "clock": card.empty(8 * STAMP_SLOTS * (len(schedule.order) + 1) * timed),
            "fault": card.empty(128 * bool(self._lowered.checked)).zero_(),
            "zeros": card.empty(self._chip.l1_bytes * self._needs_zeros).zero_(),
        }
        addresses: dict[object, int] = {name: x.data_ptr() for name, x in services.items()}
        addresses |= {
            b: x.data_ptr() for b, x in zip(self.plan.program.buffers, memory, strict=True)
        }
        packed = [
            (ctypes.c_void_p * len(kernel.code.pointers))(
                *(
                    addresses.get(p.memory, workspace.data_ptr()) + p.start
                    for p in kernel.code.pointers
                )
            )
            for kernel in self._lowered.kernels
        ]
        stream = card.stream()
        for number, first, count, row, recycles in schedule.launches:
            if recycles and self._zeroed:
                workspace[schedule.kept_bytes :].zero_()
                stream = card.stream()
            block, pointers = self._lowered.kernels[number].block, packed[number]
            pointers[0] = addresses["table"] + 8 * row
            pointers[1] = addresses["clock"] + 8 * STAMP_SLOTS * first if timed else None
            cores = min(count, self._chip.cores(block.unit))
            if status := self._entries[number](cores, stream, pointers, count):
                raise PyptoRtError(
                    f"The card did not launch {block.name}: CANN's runtime gave error {status}. "
                    "The results may be partly written. `python -m pypto doctor` checks the "
                    "setup, and CANN's log, in ~/ascend/log by default, has the cause.",
                    block.source,
                )
        if self._lowered.checked:
            site, index, size = services["fault"].cpu().view(torch.int64)[:3].tolist()
            if site:
                origin = self._lowered.checked[site - 1].origin
                raise PyptoRtError(prim.index_error(origin.name, index, size), origin.source)
        return services["clock"]

    @functools.cached_property
    def _needs_zeros(self) -> bool:
        return any(
            p.memory == "zeros" for kernel in self._lowered.kernels for p in kernel.code.pointers
        )
