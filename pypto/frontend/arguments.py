"""Turns the caller's tensors into buffers: which share memory, and which need a contiguous copy."""

import ctypes
import itertools
import os
import warnings
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch

from pypto import virtual_npu
from pypto.frontend.call import Device
from pypto.language.builder import fail
from pypto.language.tensor import Tensor

PLAIN = (torch.Tensor, torch.nn.Parameter)
# Where NumPy needs more steps to decide, two arrays count as overlapping.
_OVERLAP_EFFORT: Any = 10_000


class Layout(NamedTuple):
    """How one argument lies in memory; a trace depends on all of it but the dynamic sizes."""

    shape: tuple[int, ...]
    dtype: torch.dtype
    buffer: int
    start: int = 0
    strides: tuple[int, ...] | None = None
    """None if contiguous."""
    is_nz: bool = False


class Binding(NamedTuple):
    layouts: tuple[Any, ...]
    """A `Layout` for each argument, or a plain tuple of its first fields."""
    memory: tuple[torch.Tensor, ...]
    device: Device = "cpu"
    copied: tuple[tuple[int, Any], ...] = ()
    """By position, the arguments that `memory` holds a copy of."""
    unwritable: tuple[tuple[int, str], ...] = ()
    """By position, why an argument may only be read."""
    is_plain: bool = False
    """Whether `memory` is the caller's own tensors, which are apart or the very same."""


def bind(tensors: tuple[Any, ...], names: Sequence[str]) -> Binding:
    """Contiguous CPU tensors that are apart or the very same, the usual case, take a short cut."""
    layouts: list[Any] = []
    memory: list[torch.Tensor] = []
    buffers: dict[int, Any] = {}
    for tensor in tensors:
        if type(tensor) not in PLAIN or not (
            tensor.is_cpu and tensor.layout is torch.strided and tensor.is_contiguous()
        ):
            return _bind_any(tensors, names)
        layout = (tensor.shape, tensor.dtype, len(memory))
        first = buffers.setdefault(tensor.data_ptr(), layout)
        if first is layout:
            memory.append(tensor)
        elif first[:2] != layout[:2]:
            return _bind_any(tensors, names)
        layouts.append(first)
    end = 1  # An empty tensor's address may be 0.
    for start in sorted(buffers):
        if start < end:
            return _bind_any(tensors, names)
        end = start + memory[buffers[start][2]].nbytes
    return Binding(tuple(layouts), tuple(memory), is_plain=bool(memory))


def _as_torch(item: Any, name: str) -> torch.Tensor:
    if isinstance(item, virtual_npu.NpuTensor):
        return item.host
    if isinstance(item, np.ndarray):
        # torch has no negative strides and one byte order.
        usable = item.dtype.isnative and all(
            s >= 0 and s % item.itemsize == 0 for s in item.strides
        )
        with warnings.catch_warnings(action="ignore"):  # We refuse to write a read-only array.
            return torch.from_numpy(
                item if usable else item.astype(item.dtype.newbyteorder("="), "C")
            )
    if not isinstance(item, torch.Tensor) or item.layout is not torch.strided:
        fail(
            f"The argument `{name}` must be a dense torch tensor or NumPy array, not {item!r:.80}."
        )
    return item.detach()


def is_borrowed(tensor: torch.Tensor) -> bool:
    """Whether the memory came from outside torch, which does not know if it can be written."""
    return not tensor.untyped_storage().resizable()


def is_read_only(tensor: torch.Tensor) -> bool:
    """Has the system write the first byte back in place: it reports what would crash us."""
    if not (tensor.is_cpu and tensor.numel() and is_borrowed(tensor)):
        return False
    first = (ctypes.c_ubyte * 1).from_address(tensor.data_ptr())
    reader, writer = os.pipe()
    try:
        os.write(writer, first)
        os.readv(reader, [first])
    except OSError:
        return True
    finally:
        os.close(reader)
        os.close(writer)
    return False


def _device(given: Sequence[Any], tensors: Sequence[torch.Tensor], names: Sequence[str]) -> Device:
    places: dict[str, str] = {}
    kind: Any = "cpu"
    for item, tensor, name in zip(given, tensors, names, strict=True):
        if tensor.numel() or tensor.is_meta:
            is_virtual = isinstance(item, virtual_npu.NpuTensor)
            places.setdefault(str(item.device if is_virtual else tensor.device), name)
            kind = "virtual" if is_virtual else tensor.device.type
    if "meta" in places:
        return "meta"
    if len(places) > 1 or kind not in ("cpu", "virtual", "npu"):
        listed = ", ".join(f"`{name}` is on {place}" for place, name in places.items())
        fail(f"A kernel's tensors must all be on the CPU, or all on one NPU: {listed}.")
    return kind


def _span(tensor: torch.Tensor) -> tuple[int, int]:
    last = sum(
        (size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True)
    )
    return tensor.data_ptr(), tensor.data_ptr() + (last + 1) * tensor.itemsize


def _overlaps_itself(tensor: torch.Tensor) -> bool:
    reach = 1
    for stride, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if size > 1 and stride < reach:
            return tensor.numel() > 0
        reach += (size - 1) * stride
    return False


def _addresses(tensor: torch.Tensor) -> np.ndarray:
    """An array that lies where the tensor does. It must not be read."""
    interface = {
        "version": 3,
        "data": (tensor.data_ptr(), True),
        "typestr": f"|V{tensor.itemsize}",
        "shape": tuple(tensor.shape),
        "strides": tuple(stride * tensor.itemsize for stride in tensor.stride()),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))


def _groups(tensors: Sequence[torch.Tensor]) -> list[list[int]]:
    """Positions of the tensors, grouped by shared memory."""
    spans = {at: _span(t) for at, t in enumerate(tensors) if t.numel() and not t.is_meta}
    groups: list[list[int]] = []
    end = 0
    for at in sorted(spans, key=spans.__getitem__):
        if spans[at][0] >= end:
            groups.append([])
        groups[-1].append(at)
        end = max(end, spans[at][1])
    parts = [part for group in groups for part in _separated(group, tensors)]
    return sorted(map(sorted, parts + [[at] for at in range(len(tensors)) if at not in spans]))


def _separated(group: list[int], tensors: Sequence[torch.Tensor]) -> list[list[int]]:
    """Splits tensors that only interleave, like column slices, into sets of identical ones."""
    if len(group) == 1:
        return [group]
    same: dict[Any, list[int]] = {}
    for at in group:
        same.setdefault(_identity(tensors[at]), []).append(at)
    arrays = [_addresses(tensors[positions[0]]) for positions in same.values()]
    pairs = itertools.combinations(arrays, 2)
    shares = any(np.may_share_memory(a, b, max_work=_OVERLAP_EFFORT) for a, b in pairs)
    return [group] if shares else list(same.values())


def _identity(tensor: torch.Tensor) -> tuple[Any, ...]:
    return tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype, tensor.is_neg()


def _bind_any(given: Sequence[Any], names: Sequence[str]) -> Binding:
    given = [t.data if isinstance(t, Tensor) and t.data is not None else t for t in given]
    tensors = [_as_torch(item, name) for item, name in zip(given, names, strict=True)]
    device = _device(given, tensors, names)
    layouts: dict[int, Layout] = {}
    memory: list[torch.Tensor] = []
    copied: dict[int, Any] = {}
    unwritable: dict[int, str] = {}
    for group in _groups(tensors):
        first = tensors[group[0]]
        base = first.data_ptr()
        shares = len(group) > 1 and len({_identity(tensors[at]) for at in group}) > 1
        if not shares:
            memory.append(first.resolve_neg().contiguous())
            if memory[-1] is not first:
                copied.update(dict.fromkeys(group, first))
        else:
            memory.append(_bytes_under([tensors[at] for at in group]))
            base = memory[-1].data_ptr()
        for at in group:
            item, tensor = given[at], tensors[at]
            layouts[at] = Layout(
                tuple(tensor.shape),
                tensor.dtype,
                len(memory) - 1,
                tensor.data_ptr() - base if shares else 0,
                tensor.stride() if shares and not tensor.is_contiguous() else None,
                isinstance(item, torch.Tensor)
                and virtual_npu.format_of(item) == virtual_npu.Format.FRACTAL_NZ,
            )
            if _overlaps_itself(tensor):
                unwritable[at] = "its elements share memory, as after `expand`"
            if isinstance(item, np.ndarray):
                if not item.flags.writeable:
                    unwritable[at] = "it is a read-only array"
                if item.size and item.ctypes.data != tensor.data_ptr():
                    copied[at] = item
    ordered = tuple(layouts[at] for at in range(len(tensors)))
    return Binding(ordered, tuple(memory), device, tuple(copied.items()), tuple(unwritable.items()))


def _bytes_under(tensors: Sequence[torch.Tensor]) -> torch.Tensor:
    """The memory that overlapping tensors span, as one array of bytes."""
    starts, ends = zip(*map(_span, tensors), strict=True)
    start = min(starts) - min(starts) % max(tensor.itemsize for tensor in tensors)
    size = max(ends) - start
    if tensors[0].is_cpu:
        # They may belong to different storages, if they came from NumPy.
        span = (ctypes.c_ubyte * size).from_address(start)
        span.owners = tensors
        return torch.frombuffer(span, dtype=torch.uint8)
    storage = tensors[0].untyped_storage()
    empty = torch.empty(0, dtype=torch.uint8, device=tensors[0].device)
    return empty.set_(storage, start - storage.data_ptr(), (size,), (1,))


def copy_back(binding: Binding, written: Sequence[int]) -> None:
    for position, original in binding.copied:
        if position in written:
            copy = binding.memory[binding.layouts[position].buffer]
            original[...] = copy.numpy() if isinstance(original, np.ndarray) else copy
