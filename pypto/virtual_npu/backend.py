"""Registers the device with torch, through its hook for back ends written in Python."""

import functools
import threading
from types import ModuleType
from typing import Any

import torch
from torch.utils import backend_registration

from pypto.virtual_npu.state import announce, state
from pypto.virtual_npu.tensor import run

Device = torch.device | str | int | None

# Torch's generic versions of these reach for the device's raw storage.
_DIRECT_OPS = (
    "_to_copy.default",
    "arange.default",
    "arange.start",
    "arange.start_step",
    "copy_.default",
    "eye.default",
    "eye.m",
    "lift_fresh.default",
    "linspace.default",
    "logspace.default",
    "randperm.default",
    "randperm.generator",
)

# A registration lasts only as long as its Library object.
_libraries: list[torch.library.Library] = []
_selecting = threading.Lock()


def attach(npu: ModuleType) -> None:
    """Gives torch `torch.npu` and the `.npu()` methods, which need no device yet."""
    torch.npu = npu  # type: ignore[attr-defined]
    for owner, method in _METHODS:
        owner.npu = method


def register() -> None:
    """Makes `npu` a torch device, and torch's accelerator. It cannot be undone."""
    if (taken := torch._C._get_privateuse1_backend_name()) != "privateuseone":
        raise RuntimeError(
            f"The virtual NPU needs torch's one slot for an extra device, and '{taken}' holds it. "
            "Pass CPU tensors to kernels instead."
        )
    npu = vars(torch).pop("npu")
    for owner, _ in _METHODS:
        del owner.npu
    torch.utils.rename_privateuse1_backend("npu")
    torch.utils.generate_methods_for_privateuse1_backend()
    torch._register_device_module("npu", npu)
    torch._C._acc.register_python_privateuseone_hook(backend_registration._DummyPrivateUse1Hook())
    attach(npu)

    everything, aten = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")
    everything.fallback(run, "PrivateUse1")
    for name in _DIRECT_OPS:
        op: Any = functools.reduce(getattr, name.split("."), torch.ops.aten)
        aten.impl(op, functools.partial(run, op), "PrivateUse1")
    _libraries.extend([everything, aten])


class _AnyGenerator(type(torch.Generator)):  # type: ignore[misc]
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, torch._C.Generator)


class _Generator(torch.Generator, metaclass=_AnyGenerator):
    """Makes a CPU generator when asked for an npu one, which Python back ends cannot provide."""

    def __new__(cls, device: Device = "cpu") -> Any:
        where = torch.device("cpu" if device is None else device)
        return torch._C.Generator("cpu" if where.type == "npu" else where)


@functools.cache
def _lazy_init() -> None:
    """Torch calls this before it makes the first npu tensor.

    With a device guard, autograd starts a device thread, and a forked child can no longer run
    `backward`. So programs that never use the device never get one.
    """
    torch._C._acc.register_python_privateuseone_device_guard(
        backend_registration._DummyDeviceGuard()
    )
    # That thread serves only npu:0, and only if no `backward` has run yet.
    torch.autograd.set_multithreading_enabled(False)
    vars(torch)["Generator"] = _Generator
    # Data loaders pin their batches for an available device. Any host memory suits this one.
    _libraries[-1].impl("_pin_memory", lambda tensor, device=None: tensor.clone(), "CPU")


def select() -> None:
    """The program has asked for the device, so from now on it is available."""
    with _selecting:
        if state.selected:
            return
        if not _libraries:
            register()
        _lazy_init()
        state.selected = True
        announce()


def index_of(device: Device) -> int:
    """The number of an npu device, however it is written."""
    if isinstance(device, int):
        if device < 0:
            raise ValueError(f"An npu device number cannot be negative, but got {device}.")
        return device
    kind, _, number = str(device or "npu").partition(":")
    if kind != "npu" or (number and not number.isdecimal()):
        raise ValueError(f"Expected an npu device, such as 0 or 'npu:0', but got {device!r}.")
    return int(number) if number else state.index


def _tensor_npu(
    self: torch.Tensor, device: Device = None, non_blocking: bool = False, **kwargs: Any
) -> torch.Tensor:
    """This tensor on the npu device: a copy, unless it is there already."""
    select()
    return self.to(torch.device("npu", index_of(device)), non_blocking=non_blocking, **kwargs)


def _module_npu(self: torch.nn.Module, device: Device = None) -> torch.nn.Module:
    """Moves the parameters and buffers to the npu device."""
    select()
    return self.to(torch.device("npu", index_of(device)))


_METHODS: tuple[tuple[Any, Any], ...] = (
    (torch.Tensor, _tensor_npu),
    (torch.nn.Module, _module_npu),
)
