"""The graph-building style: `with pypto.function(...)` records a program to be run later."""

import contextlib
import contextvars
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch

from pypto import virtual_npu
from pypto.frontend.call import Call, Specialization
from pypto.frontend.launch import launch
from pypto.frontend.parameters import Matched
from pypto.frontend.tracing import Trace, located
from pypto.ir import scalars
from pypto.ir.dtypes import FROM_TORCH, DataType
from pypto.ir.errors import FeError, PyptoError, PyptoRtError
from pypto.ir.program import Arguments
from pypto.ir.renaming import rename
from pypto.ir.scalars import Var
from pypto.ir.values import View
from pypto.language.builder import active, fail
from pypto.language.callers import user_frame, user_source
from pypto.language.enums import TileOpFormat
from pypto.language.ops.formats import NIBBLES
from pypto.language.platform import platform
from pypto.language.tensor import Tensor

_unnamed = itertools.count()


class Function:
    """A program recorded by `pypto.function`. Iterating over it gives one pass."""

    specialization: Specialization
    mistake: FeError | None

    def __init__(self, trace: Trace, slots: Sequence[int]) -> None:
        self.raw_name = self.name = trace.name
        self.arch = platform.npuarch
        self.size_origins, self.slots = trace.size_origins, slots

    def __iter__(self) -> Iterator[Function]:
        yield self

    def sharing(self, firsts: tuple[int, ...]) -> Specialization:
        """The version in which buffer `i` is the same memory as buffer `firsts[i]`."""
        program, built = self.specialization.program, self.specialization.built
        if len(set(firsts)) == len(firsts):
            return self.specialization
        if ("sharing", firsts) not in built:
            names = {
                own: program.buffers[at] for own, at in zip(program.buffers, firsts, strict=True)
            }
            buffers = tuple(dict.fromkeys(names.values()))
            parameters, body = rename((program.parameters, program.body), names)
            shared = replace(program, parameters=parameters, buffers=buffers, body=body)
            built["sharing", firsts] = Specialization(shared)
        return built["sharing", firsts]

    def dump(self) -> str:
        """The traced IR."""
        return str(self.specialization.program)


_current: contextvars.ContextVar[Function | None] = contextvars.ContextVar("function", default=None)
_finished: list[Function] = []


def get_current_function() -> Function | None:
    """The function that is being recorded."""
    return _current.get()


def get_last_function() -> Function | None:
    """The function that was recorded last."""
    return _finished[0] if _finished else None


def _matched(tensor: Tensor, position: int, buffer: int) -> Matched:
    # A tensor declared with no shape is flat, and as long as its argument.
    sizes: list[Any] = [s if isinstance(s, int | Var) else None for s in tensor.contents.shape]
    sizes = sizes or [None]
    if tensor.dtype in NIBBLES and isinstance(sizes[-1], int):
        sizes[-1] //= 2
    name = tensor.name or f"arg{position}"
    return Matched(name, tuple(sizes), tensor.dtype, tensor.format, buffer, 0, None, buffer)


@contextlib.contextmanager
def function(name: str, *args: Any) -> Iterator[Function]:
    """Records the block as a program whose parameters are the Tensors among `args`.

    No data is there while it runs. Write run-time branches as `if pypto.cond(...)`, inside a loop.
    `pypto.runtime._device_run_once_data_from_host` runs the last one recorded.
    """
    if active.get() is not None:
        fail("A pypto.function cannot be inside another, or inside a kernel.")
    flat = [part for arg in args for part in (arg if isinstance(arg, list | tuple) else [arg])]
    tensors = [item for item in flat if isinstance(item, Tensor)]
    distinct = {id(tensor): tensor for tensor in tensors}
    slots = [list(distinct).index(id(tensor)) for tensor in tensors]
    declared = [tensor.contents for tensor in tensors]
    trace = Trace(name, user_source(), user_frame(), {})
    recording = Function(trace, slots)
    token = _current.set(recording)
    # Running an older program by mistake would be worse than running none.
    _finished.clear()
    try:
        with trace:
            parameters = [_matched(tensor, at, slots[at]) for at, tensor in enumerate(tensors)]
            for tensor, contents in zip(tensors, trace.declare(parameters), strict=True):
                tensor.contents = contents
            yield recording
            recording.specialization = Specialization(trace.finish())
            recording.mistake = trace.mistake
    except Exception as error:
        problem = located(error, FeError)
        if not isinstance(problem, FeError):
            problem = FeError(problem.message, problem.source)
        raise problem.with_traceback(None) from problem.__cause__
    finally:
        _current.reset(token)
        for tensor, before in zip(tensors, declared, strict=True):
            tensor.contents = before
    _finished.append(recording)


def from_torch(
    tensor: torch.Tensor,
    name: str = "",
    *,
    dynamic_axis: Sequence[int] | None = None,
    tensor_format: TileOpFormat | None = None,
    dtype: DataType | None = None,
) -> Tensor:
    """Wraps a torch tensor, sharing its memory. `dtype` reinterprets the bytes."""
    if not isinstance(tensor, torch.Tensor) or (dtype is None and tensor.dtype not in FROM_TORCH):
        fail(f"from_torch takes a torch tensor of a dtype that pypto has, not {tensor!r:.80}.")
    dtype = dtype or FROM_TORCH[tensor.dtype]
    shape = list(tensor.shape) or [1]
    row_bytes = shape[-1] * tensor.itemsize
    if not isinstance(dtype, DataType) or row_bytes % dtype.bytes:
        fail(f"from_torch: dtype must be a pypto dtype that fills {row_bytes} bytes, not {dtype}.")
    shape[-1] = row_bytes // dtype.bytes * (2 if dtype in NIBBLES else 1)
    for axis in dynamic_axis or ():
        if not -len(shape) <= axis < len(shape):
            fail(f"from_torch: a tensor of shape {list(tensor.shape)} has no axis {axis}.")
        shape[axis] = -1
    if tensor_format is None and virtual_npu.format_of(tensor) == virtual_npu.Format.FRACTAL_NZ:
        tensor_format = TileOpFormat.TILEOP_NZ
    wrapped = Tensor(shape, dtype, name or f"TENSOR_{next(_unnamed)}", tensor_format)
    wrapped.data = tensor
    return wrapped


def run_last_function(*tensors: Tensor) -> None:
    """Runs the function that was recorded last, on tensors from `from_torch`, by position."""
    try:
        _run(get_last_function(), tensors)
    except PyptoError as error:
        raise error.with_traceback(None) from error.__cause__


def _run(recording: Function | None, tensors: Sequence[Tensor]) -> None:
    if recording is None:
        fail("No function has been recorded. Use `with pypto.function(...)` first.", PyptoRtError)
    program = recording.specialization.program
    given = [t.data for t in tensors if isinstance(t, Tensor) and t.data is not None]
    if not len(given) == len(tensors) == len(program.parameters):
        fail(
            f"`{program.name}` takes {len(program.parameters)} tensors made by pypto.from_torch, "
            f"but got {len(given)} of those among {len(tensors)} arguments.",
            PyptoRtError,
        )
    if recording.mistake:
        raise recording.mistake
    hosts = [getattr(tensor, "host", tensor).detach() for tensor in given]
    views = [view for _, view in program.parameters]
    sizes = tuple(_size(hosts[at], axis or 0, views[at]) for at, axis in recording.size_origins)
    known = dict(zip(program.sizes, sizes, strict=True))
    for (name, view), tensor, host in zip(program.parameters, tensors, hosts, strict=True):
        shape: list[Any] = [scalars.substitute(size, known) for size in view.shape]
        if (
            not _can_carry(tensor.dtype, view.dtype)
            or host.numel() * host.itemsize < math.prod(shape) * view.dtype.bytes
        ):
            fail(
                f"`{name}` was declared {view.dtype.name} {shape}, but the tensor for it is "
                f"{tensor.dtype.name} {list(host.shape)}.",
                PyptoRtError,
            )
    owners = [hosts[recording.slots.index(slot)] for slot in range(len(program.buffers))]
    places = [(host.data_ptr(), host.nbytes, host.is_contiguous() or id(host)) for host in owners]
    firsts = tuple(map(places.index, places))
    # A declared shape may differ from the tensor's, so the program runs on contiguous copies.
    copies = {at: owners[at].to("cpu", copy=True).contiguous() for at in sorted(set(firsts))}
    specialization = recording.sharing(firsts)
    run_mode = program.options["runtime"]["run_mode"]
    arguments = Arguments(tuple(copies.values()), sizes)
    launch(Call(specialization, arguments, "cpu", recording.arch, run_mode, {}, None))
    for host, slot in zip(hosts, recording.slots, strict=True):
        if program.buffers[slot] in program.written:
            host.copy_(copies[firsts[slot]].view(-1).view(host.dtype).view(host.shape))


def _can_carry(given: DataType, declared: DataType) -> bool:
    """Tests hand over unsigned and 8-bit data in whichever integer type torch can compute with."""
    are_bits = given.is_integer and (declared.is_integer or declared.is_opaque)
    return given is declared or (are_bits and given.bytes == declared.bytes)


def _size(tensor: torch.Tensor, axis: int, declared: View) -> int:
    """A dynamic size, counted in the declared dtype."""
    if len(declared.shape) == 1:
        return tensor.nbytes // declared.dtype.bytes
    if axis >= tensor.dim():
        fail(f"A tensor of shape {list(tensor.shape)} has no dynamic axis {axis}.", PyptoRtError)
    is_last = axis == tensor.dim() - 1
    size = tensor.shape[axis]
    return size * tensor.itemsize // declared.dtype.bytes if is_last else size
