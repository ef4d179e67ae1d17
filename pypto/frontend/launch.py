"""Chooses a back end for a checked call, runs it, and records it if anyone listens."""

import math
import os
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, cast

from pypto.chips import Chip, get_chip
from pypto.compiler.plan import Plan
from pypto.frontend import recording
from pypto.frontend.call import Call
from pypto.frontend.conditions import Condition
from pypto.frontend.recording import Listener, Scope, Stage, current_scope
from pypto.ir.errors import PyptoError, PyptoRtError
from pypto.ir.program import Arguments, Program
from pypto.runs import knobs
from pypto.runs.files import save_debug_folder
from pypto.runs.inputs import Inputs, copy_arguments, parameter_tensors
from pypto.runs.run import Backend, Executable, Run, Tiles, ascend_plan, check_backend

if TYPE_CHECKING:
    from pypto.backends import cpu

_RUN_MODE_NPU, _RUN_MODE_SIM = 0, 1
_VARIABLE = "PYPTO_BACKEND"
# `os.environ.get` raises and catches two exceptions for an unset name, which costs a microsecond.
_ENVIRONMENT = os.environ._data  # type: ignore[attr-defined]
_ENCODED_VARIABLE = os.environ.encodekey(_VARIABLE)


class TileWarning(UserWarning):
    """The simulator ran a tile that a card would refuse."""


class Shortcut(NamedTuple):
    """How to launch a call again on other memory of the host's, while the conditions hold."""

    conditions: list[Condition]
    executable: cpu.Executable


def launch(call: Call) -> Shortcut | None:
    # All else that decides how a call runs is in the call itself.
    scope, variable = current_scope.get(), _ENVIRONMENT.get(_ENCODED_VARIABLE)
    program = call.specialization.program
    backend = choose_backend(call, scope)
    chip = choose_chip(call, scope, backend)
    budgets = [(listener, listener.keep(program)) for listener in scope.listeners]
    listening = {listener: budget for listener, budget in budgets if budget is not None}
    if backend == "sim" and not any(one.shows_diagnostics for one in scope.listeners):
        _warn_of_tiles(call, chip)
    if listening or _writes_debug_files(program):
        _launch_recorded(call, backend, chip, listening)
    elif _executes(call):
        executable = _executable(call, backend, chip)
        arguments = _reachable(call, backend)
        executable.launch(arguments)
        _write_back(call, arguments)
        if backend != "npu" and not scope.listeners:
            conditions = [
                ("{}.get() == {}", current_scope, scope),
                ("{}.get({}) == {}", _ENVIRONMENT, _ENCODED_VARIABLE, variable),
            ]
            return Shortcut(conditions, cast("cpu.Executable", executable))
    return None


def choose_backend(call: Call, scope: Scope) -> Backend:
    asked = scope.backend
    if asked is None and (name := os.environ.get(_VARIABLE)):
        asked = check_backend(name, _VARIABLE)
    if call.device == "meta":
        if scope.backend not in (None, "sim"):
            raise PyptoRtError(
                f"Meta tensors hold no values, so {scope.backend} cannot run them. "
                'Use real tensors, or backend="sim".'
            )
        return "sim"
    if asked:
        return asked
    if call.run_mode == _RUN_MODE_SIM or call.device == "virtual":
        return "sim"
    if call.device == "npu":
        return "npu"
    if call.run_mode == _RUN_MODE_NPU:
        from pypto.backends import npu

        if not npu.has_card():
            return "sim"
    return scope.default_backend or "cpu"


def prepare(trace: Callable[[], Call], backend: str, arch: str | Chip | None) -> Run:
    """The Run of a call that is traced but never launched. It keeps all of its inputs."""
    with recording.backend(backend, arch):
        call, scope = trace(), current_scope.get()
    chosen = choose_backend(call, scope)
    return _run_of(call, chosen, choose_chip(call, scope, chosen), math.inf)


def _run_of(call: Call, backend: Backend, chip: Chip, input_budget: float) -> Run:
    program = call.specialization.program
    return Run(
        program.name,
        backend,
        chip,
        program,
        Inputs.keep(program, call.arguments, input_budget),
        knobs.override(call.constants, {}),
        retrace=call.retrace,
        build=build,
    )


def build(program: Program, backend: Backend, chip: Chip, tiles: Tiles) -> Executable:
    # Imported on first use: one loads LLVM, the other looks for Huawei's toolkit.
    if backend == "npu":
        from pypto.backends import npu

        def reference(arguments: Arguments) -> None:
            build(program, "cpu", chip, {}).launch(arguments)

        npu.require_device()
        return npu.build(program, chip, tiles=tiles, reference=reference)
    from pypto.backends import cpu

    return cpu.build(program, tiles)


def choose_chip(call: Call, scope: Scope, backend: Backend) -> Chip:
    if backend == "npu":
        from pypto.backends import npu

        memory = call.arguments.memory
        card = npu.device_chip(memory[0].device if memory else None)
        # The back end refuses, by name, a chip that is not the card's.
        return scope.chip if scope.chip and scope.chip.arch != card.arch else card
    return scope.chip if scope.chip and scope.chip.arch == call.arch else get_chip(call.arch)


def _executes(call: Call) -> bool:
    stage = call.specialization.program.options.get("host", {}).get("compile_stage")
    return call.device != "meta" and not getattr(stage, "value", stage)


def _writes_debug_files(program: Program) -> bool:
    debug = program.options.get("debug", {})
    return bool(debug.get("compile_debug_mode") or debug.get("runtime_debug_mode"))


def _executable(call: Call, backend: Backend, chip: Chip) -> Executable:
    program, built = call.specialization.program, call.specialization.built
    key = ("npu", chip) if backend == "npu" else "cpu"
    if key not in built:
        built[key] = build(program, backend, chip, {})
    return built[key]


def _simulated_plan(call: Call, chip: Chip) -> Plan:
    built = call.specialization.built
    if ("sim", chip) not in built:
        built["sim", chip] = ascend_plan(call.specialization.program, chip, {})
    return built["sim", chip]


def _warn_of_tiles(call: Call, chip: Chip) -> None:
    built = call.specialization.built
    if ("warned", chip) not in built:
        for error in _simulated_plan(call, chip).diagnostics.errors:
            message = f"This would fail on a {chip.arch} card. {error.message}"
            warnings.warn_explicit(message, TileWarning, error.source.file, error.source.line)
        built["warned", chip] = True


def _reachable(call: Call, backend: Backend) -> Arguments:
    """The arguments, copied to the host if they are on a card that will not run them."""
    on_card = call.device == "npu" and backend != "npu"
    return copy_arguments(call.arguments) if on_card else call.arguments


def _write_back(call: Call, used: Arguments) -> None:
    if used is not call.arguments:
        program = call.specialization.program
        for buffer, own, copy in zip(
            program.buffers, call.arguments.memory, used.memory, strict=True
        ):
            if buffer in program.written and own.numel():
                own.detach().view(-1).copy_(copy.view(own.dtype))


def _launch_recorded(
    call: Call, backend: Backend, chip: Chip, listeners: dict[Listener, float]
) -> None:
    program, executes = call.specialization.program, _executes(call)
    # With nothing to measure, only the simulator has a timeline to give.
    backend = backend if executes else "sim"
    run = _run_of(call, backend, chip, max(listeners.values(), default=0))

    def announce(stage: Stage) -> None:
        for listener in listeners:
            if listener.on_stage:
                listener.on_stage(stage, run)

    announce("traced")
    if backend == "sim":
        run.knowing(plan=_simulated_plan(call, chip))
    else:
        run.knowing(executable=_executable(call, backend, chip))
    announce("compiled")
    if call.device == "meta":
        _ = run.topology  # Fails here, at the call, if a scalar that it needs has no data.

    if executes:
        run.knowing(executable=_executable(call, backend, chip))
        checks = [
            (one.on_values, copy_arguments(call.arguments)) for one in listeners if one.on_values
        ]
        arguments = _reachable(call, backend)
        if backend == "sim":
            run.executable.launch(arguments)
        else:
            run.knowing(measurement=run.executable.measure(arguments))
        _write_back(call, arguments)
        for on_values, before in checks:
            after = copy_arguments(arguments) if backend == "npu" else arguments
            on_values(run, parameter_tensors(program, before), parameter_tensors(program, after))
    if _writes_debug_files(program):
        try:
            save_debug_folder(run)
        except (OSError, PyptoError) as error:
            # The kernel has run, and its results must reach the caller.
            message = f"The debug files of {run.name} were not written. {error}"
            warnings.warn_explicit(message, RuntimeWarning, *program.source[:2])
    for listener in listeners:
        listener.on_run(run)
