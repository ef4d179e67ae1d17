"""Scopes that choose a back end or listen to launches. Each holds for its own thread alone."""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import torch

from pypto.chips import Chip, get_chip
from pypto.ir.errors import PyptoRtError
from pypto.ir.program import Program
from pypto.language.platform import arch_override
from pypto.runs.inputs import INPUT_BUDGET
from pypto.runs.run import Backend, Run, check_backend

Tensors = dict[str, torch.Tensor]
Stage = Literal["traced", "compiled"]


@dataclass(frozen=True, eq=False)
class Listener:
    """The callbacks of one `record`."""

    on_run: Callable[[Run], object]
    keep: Callable[[Program], float | None]
    on_stage: Callable[[Stage, Run], object] | None
    on_values: Callable[[Run, Tensors, Tensors], object] | None
    shows_diagnostics: bool


class Scope(NamedTuple):
    backend: Backend | None = None
    default_backend: Backend | None = None
    chip: Chip | None = None
    listeners: tuple[Listener, ...] = ()


NO_SCOPE = Scope()
current_scope: ContextVar[Scope] = ContextVar("pypto.scope", default=NO_SCOPE)


@contextlib.contextmanager
def _enter(
    name: str | None, arch: str | Chip | None, default: str | None = None, *listeners: Listener
) -> Iterator[None]:
    outer = current_scope.get()
    scope = Scope(
        outer.backend if name is None else check_backend(name),
        outer.default_backend if default is None else check_backend(default),
        outer.chip if arch is None else get_chip(arch),
        outer.listeners + listeners,
    )
    with contextlib.ExitStack() as stack:
        stack.callback(current_scope.reset, current_scope.set(scope))
        if scope.chip is not None:
            stack.callback(arch_override.reset, arch_override.set(scope.chip.arch))
        yield


def backend(name: str, arch: str | Chip | None = None) -> contextlib._GeneratorContextManager[None]:
    """Runs the kernels of a `with` block, or of a decorated function, on `cpu`, `sim` or `npu`."""
    return _enter(check_backend(name), arch)


def record(
    on_run: Callable[[Run], object],
    *,
    backend: str | None = None,
    arch: str | Chip | None = None,
    default_backend: str | None = None,
    keep: Callable[[Program], float | None] = lambda program: INPUT_BUDGET,
    on_stage: Callable[[Stage, Run], object] | None = None,
    on_values: Callable[[Run, Tensors, Tensors], object] | None = None,
    shows_diagnostics: bool = True,
) -> contextlib.AbstractContextManager[None]:
    """Hands a Run to `on_run` after each launch of a `with` block. Scopes nest.

    `backend` overrides every other choice; `default_backend` replaces only the last resort, cpu.

    `keep(program)` is asked before each launch. It answers with the bytes of inputs that the Run
    may keep, or with None to let that launch go unrecorded.

    `on_stage("traced", run)` and `on_stage("compiled", run)` come before the kernel executes, when
    the program and then the plan are ready.

    `on_values(run, before, after)` comes just before `on_run`, if values were computed, with the
    tensor parameters by name. `before` holds private copies from before the launch, which overlap
    as the arguments did. `after` may be the caller's own memory: copy what must outlive the call.

    With `shows_diagnostics`, sim does not warn of tiles that would fail on a card.
    """
    listener = Listener(on_run, keep, on_stage, on_values, shows_diagnostics)
    return _enter(backend, arch, default_backend, listener)


def profile(
    kernel: Callable[..., Any],
    /,
    *args: Any,
    backend: str | None = None,
    arch: str | Chip | None = None,
    input_budget: float = INPUT_BUDGET,
    **kwargs: Any,
) -> Run:
    """Calls `kernel(*args, **kwargs)` once, for real, and returns the Run.

    `kernel` may be any function that launches kernels; the Run is that of its last launch. Unless
    something chooses a back end, it is sim.
    """
    runs: dict[str, Run] = {}
    with record(
        lambda run: runs.update(last=run),
        backend=backend,
        arch=arch,
        default_backend="sim",
        keep=lambda program: input_budget,
        shows_diagnostics=False,
    ):
        kernel(*args, **kwargs)
    if not runs:
        name = getattr(kernel, "__name__", repr(kernel))
        raise PyptoRtError(f"{name} launched no kernel. Is it missing `@pypto.jit`?")
    return runs["last"]
