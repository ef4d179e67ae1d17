"""The contents of `torch.npu`. Work finishes before a call returns, so nothing ever waits."""

import contextlib
import itertools
import threading
import time
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import torch

from pypto.chips import get_chip
from pypto.virtual_npu import backend
from pypto.virtual_npu.backend import Device
from pypto.virtual_npu.graphs import NPUGraph, graph, graph_pool_handle, is_capturing
from pypto.virtual_npu.memory import usage
from pypto.virtual_npu.state import state

__all__ = [
    "Event",
    "NPUGraph",
    "Stream",
    "_is_in_bad_fork",
    "_lazy_init",
    "aclnn",
    "config",
    "conv",
    "current_device",
    "current_stream",
    "default_stream",
    "device",
    "device_count",
    "empty_cache",
    "get_amp_supported_dtype",
    "get_device_name",
    "get_device_properties",
    "get_rng_state",
    "get_soc_version",
    "graph",
    "graph_pool_handle",
    "init",
    "initial_seed",
    "is_available",
    "is_bf16_supported",
    "is_current_stream_capturing",
    "is_initialized",
    "manual_seed",
    "manual_seed_all",
    "matmul",
    "max_memory_allocated",
    "max_memory_reserved",
    "mem_get_info",
    "memory_allocated",
    "memory_reserved",
    "reset_max_memory_allocated",
    "reset_peak_memory_stats",
    "set_compile_mode",
    "set_device",
    "set_option",
    "set_rng_state",
    "set_stream",
    "stream",
    "synchronize",
]

_SOC_VERSIONS = {"DAV_1001": 101, "DAV_2201": 220, "DAV_3510": 260}
# What a 910B1 has. It is reported, not enforced.
_TOTAL_MEMORY = 64 << 30

# Switches that programs set. They tune a card and change no value here.
config = SimpleNamespace(allow_internal_format=False)
matmul = SimpleNamespace(allow_hf32=False)
conv = SimpleNamespace(allow_hf32=True)
aclnn = SimpleNamespace(allow_hf32=True)


def set_compile_mode(jit_compile: bool = False) -> None:
    """Chooses how a card builds its operators; no effect here."""


def set_option(option: dict[str, Any]) -> None:
    """Sets options of a card's operator compiler; no effect here."""


def is_available() -> bool:
    """False until the program selects the device with `set_device` or `.npu()`."""
    return state.selected


is_initialized = is_available
init = backend.select
_lazy_init = backend._lazy_init


def device_count() -> int:
    return state.index + 1 if state.selected else 0


def current_device() -> int:
    return state.index


def set_device(device: Device) -> None:
    """Selects the virtual device. Any number is accepted, and all share host memory."""
    state.index = backend.index_of(device)
    backend.select()


class device:
    """Makes a device current inside a `with` block."""

    def __init__(self, device: Device) -> None:
        self.idx = backend.index_of(device)

    def __enter__(self) -> None:
        self.previous, state.index = state.index, self.idx

    def __exit__(self, *error: object) -> None:
        state.index = self.previous


def synchronize(device: Device = None) -> None:
    """Returns at once."""


def get_soc_version() -> int:
    """The code of the chip that `pypto.platform.npuarch` names; 260 is the 950."""
    return _SOC_VERSIONS[get_chip(state.arch()).arch]


def get_device_name(device: Device = None) -> str:
    return get_device_properties().name


def get_device_properties(device: Device = None) -> SimpleNamespace:
    """The figures of the chip that `pypto.platform.npuarch` names."""
    chip = get_chip(state.arch())
    return SimpleNamespace(
        name=f"{chip.name} (virtual)",
        cube_core_num=chip.cube_cores,
        vector_core_num=chip.vector_cores,
        L2_cache_size=chip.l2_bytes,
        total_memory=_TOTAL_MEMORY,
    )


def is_bf16_supported() -> bool:
    return True


def get_amp_supported_dtype() -> list[torch.dtype]:
    return [torch.float16, torch.bfloat16]


def _is_in_bad_fork() -> bool:
    return False


# Random numbers come from the CPU's generator.


def manual_seed(seed: int) -> None:
    torch.default_generator.manual_seed(seed)


manual_seed_all = manual_seed
initial_seed = torch.initial_seed


def get_rng_state(device: Device = None) -> torch.Tensor:
    return torch.get_rng_state()


def set_rng_state(new_state: torch.Tensor, device: Device = None) -> None:
    torch.set_rng_state(new_state)


class Event:
    """A point in time on the host's clock, which says nothing of a card's speed."""

    def __init__(
        self, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False
    ) -> None:
        self._seconds: float | None = None

    def record(self, stream: Stream | None = None) -> None:
        self._seconds = time.perf_counter()

    def elapsed_time(self, end_event: Event) -> float:
        """Milliseconds from this event to `end_event`."""
        if self._seconds is None or end_event._seconds is None:
            raise RuntimeError("Both events must be recorded before elapsed_time().")
        return (end_event._seconds - self._seconds) * 1e3

    def query(self) -> bool:
        return True

    def wait(self, stream: Stream | None = None) -> None:
        """Returns at once."""

    def synchronize(self) -> None:
        """Returns at once."""


class Stream:
    """A queue that is always empty."""

    _handles = itertools.count()

    def __init__(self, device: Device = None, priority: int = 0) -> None:
        self.device_index = backend.index_of(device)
        self.priority = priority
        self.npu_stream = self.stream_id = next(self._handles)

    @property
    def device(self) -> torch.device:
        return torch.device("npu", self.device_index)

    def record_event(self, event: Event | None = None) -> Event:
        event = event or Event()
        event.record(self)
        return event

    def query(self) -> bool:
        return True

    def wait_event(self, event: Event) -> None:
        """Returns at once."""

    def wait_stream(self, stream: Stream) -> None:
        """Returns at once."""

    def synchronize(self) -> None:
        """Returns at once."""


_DEFAULT_STREAM = Stream()


class _Current(threading.local):
    stream = _DEFAULT_STREAM


_current = _Current()
is_current_stream_capturing = is_capturing


def default_stream(device: Device = None) -> Stream:
    return _DEFAULT_STREAM


def current_stream(device: Device = None) -> Stream:
    return _current.stream


def set_stream(stream: Stream) -> None:
    _current.stream = stream


@contextlib.contextmanager
def stream(stream: Stream | None) -> Iterator[None]:
    previous = _current.stream
    _current.stream = stream or previous
    try:
        yield
    finally:
        _current.stream = previous


def memory_allocated(device: Device = None) -> int:
    """Bytes held by live npu tensors."""
    return usage.current


def max_memory_allocated(device: Device = None) -> int:
    return usage.peak


def mem_get_info(device: Device = None) -> tuple[int, int]:
    """Free and total bytes."""
    return _TOTAL_MEMORY - usage.current, _TOTAL_MEMORY


def reset_peak_memory_stats(device: Device = None) -> None:
    usage.peak = usage.current


def empty_cache() -> None:
    """There is no cache: memory is freed with its last tensor."""


memory_reserved = memory_allocated
max_memory_reserved = max_memory_allocated
reset_max_memory_allocated = reset_peak_memory_stats
