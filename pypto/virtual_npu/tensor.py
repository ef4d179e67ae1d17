"""Tensors that report an `npu` device and run every torch operation on a CPU twin."""

import sys
from collections.abc import Callable
from typing import Any

import torch
from torch._ops import OpOverload

from pypto.virtual_npu import graphs
from pypto.virtual_npu.memory import Format, allocation_of
from pypto.virtual_npu.state import announce, state

_CPU = torch.device("cpu")
_Key = torch._C.DispatchKey
_has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
_TENSOR_DATA: Any = torch._C.TensorBase.data
# As on a card, only these take CPU tensors beside npu ones.
_MIXES_DEVICES = {"copy_", "index", "index_put", "index_put_", "_index_put_impl_"}
# These move no data, so a graph has nothing to replay.
_ALLOCATES = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}


class NpuTensor(torch.Tensor):
    """A tensor on the virtual device. `host` is the CPU tensor that holds its memory."""

    host: torch.Tensor

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @staticmethod
    def __new__(cls: type[NpuTensor], host: torch.Tensor, index: int) -> NpuTensor:
        if torch.is_inference_mode_enabled() and not host.is_inference():
            # A view of an ordinary tensor is ordinary, even in inference mode.
            with torch.inference_mode(False):
                return cls(host, index)
        announce()
        allocation_of(host)
        self: Any = torch.Tensor._make_wrapper_subclass(
            cls,
            host.shape,
            strides=host.stride(),
            storage_offset=host.storage_offset(),
            dtype=host.dtype,
            device=torch.device("npu", index),
        )
        torch._C._set_conj(self, host.is_conj())
        torch._C._set_neg(self, host.is_neg())
        self.host = host
        return self

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, op: OpOverload, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        # Inference mode skips autograd, which is where `to`, `reshape` and the like unfold.
        if _has_kernel(op.name(), _Key.CompositeImplicitAutograd):
            return op._op_dk(_Key.CompositeImplicitAutograd, *args, **kwargs)
        # A custom operator gets npu tensors, as on a card, unless it is written for the CPU only.
        if op.namespace != "aten":
            for key in (_Key.PrivateUse1, _Key.CompositeExplicitAutograd):
                if _has_kernel(op.name(), key):
                    return op._op_dk(key, *args, **kwargs)
        return run(op, *args, **kwargs)

    @property
    def data(self) -> torch.Tensor:
        return _TENSOR_DATA.__get__(self)

    @data.setter
    def data(self, value: Any) -> None:
        # `weight.data = ...` and `Module.half()` swap the memory without dispatching.
        _TENSOR_DATA.__set__(self, value)
        self.host = value.host.detach()

    def data_ptr(self) -> int:
        return self.host.data_ptr()

    def untyped_storage(self) -> torch.UntypedStorage:
        return self.host.untyped_storage()

    def record_stream(self, stream: Any) -> None:
        """No stream outlives a call, so there is nothing to wait for."""

    def tolist(self) -> Any:
        return self.cpu().tolist()

    def numpy(self, *, force: bool = False) -> Any:
        if not force:
            raise TypeError(f"Can't convert a tensor on {self.device} to NumPy. Call .cpu() first.")
        return self.detach().cpu().numpy()

    def __repr__(self) -> str:  # type: ignore[override]
        gradient = ", requires_grad=True" if self.requires_grad else ""
        return f"{repr(self.host).removesuffix(')')}, device='{self.device}'{gradient})"

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if self.dim() == 0 else object.__format__(self, spec)

    def __reduce_ex__(self, protocol: Any) -> Any:
        # Plain torch calls, so that the file opens with `weights_only` and without pypto.
        rebuild = torch._utils._rebuild_device_tensor_from_cpu_tensor
        return rebuild, (self.host, self.dtype, str(self.device), self.requires_grad)

    def __deepcopy__(self, memo: dict[int, Any]) -> torch.Tensor:
        copy = self.detach().clone().requires_grad_(self.requires_grad)
        vars(copy).update({key: value for key, value in vars(self).items() if key != "host"})
        return copy


def format_of(tensor: torch.Tensor) -> int:
    """The Ascend format code of any tensor: 29 for NZ, 2 for plain row-major."""
    if isinstance(tensor, NpuTensor):
        return allocation_of(tensor.host).format
    if tensor.device.type == "npu":
        return int(sys.modules["torch_npu"].get_npu_format(tensor))
    return Format.ND


def run(op: OpOverload, *args: Any, **kwargs: Any) -> Any:
    """Runs `op` on the CPU twins of its operands, and puts its results back on the device."""
    operands: dict[int, torch.Tensor] = {}

    def unwrap(tensor: torch.Tensor) -> torch.Tensor:
        host = tensor.host if isinstance(tensor, NpuTensor) else tensor
        operands[id(host)] = tensor
        return host

    def wrap(host: torch.Tensor) -> torch.Tensor:
        operand = operands.get(id(host))
        if operand is None:
            return NpuTensor(host, index) if device.type == "npu" else host
        if operand is not host and _layout(operand) != _layout(host):  # `resize_`, `t_`, `out=`
            _TENSOR_DATA.__set__(operand, NpuTensor(host, operand.device.index))
        return operand

    args, kwargs = _map_tensors(unwrap, (args, kwargs))
    home = _common_device(op, list(operands.values()))
    device = kwargs.get("device") or home
    index = state.index if device.index is None else device.index
    if device.type == "npu" and "device" in kwargs:
        kwargs["device"] = _CPU
    if graphs.is_capturing() and _moves_data(op):
        if device.type != "npu":
            raise _cannot_capture(op)
        return _map_tensors(wrap, _record(op, args, kwargs))
    return _map_tensors(wrap, op(*args, **kwargs))


def _map_tensors(function: Callable[[torch.Tensor], Any], value: Any) -> Any:
    """Several times faster than torch's pytree, which matters on every operation."""
    if isinstance(value, torch.Tensor):
        return function(value)
    if type(value) in (tuple, list):
        return type(value)([_map_tensors(function, item) for item in value])
    if type(value) is dict:
        return {key: _map_tensors(function, item) for key, item in value.items()}
    return value


def _layout(tensor: torch.Tensor) -> tuple[object, ...]:
    return tensor.shape, tensor.stride(), tensor.storage_offset()


def _common_device(op: OpOverload, operands: list[torch.Tensor]) -> torch.device:
    ours = [tensor for tensor in operands if isinstance(tensor, NpuTensor)]
    if not ours:
        return torch.device("npu")
    if len(ours) < len(operands) and op._opname not in _MIXES_DEVICES:
        for tensor in operands:
            if not isinstance(tensor, NpuTensor) and tensor.dim():
                raise RuntimeError(
                    f"Expected all tensors to be on the same device, but {op._opname} got "
                    f"{ours[0].device} and {tensor.device}. Move one with .npu() or .cpu()."
                )
    return ours[0].device


def _moves_data(op: OpOverload) -> bool:
    return not (op.is_view or torch.Tag.inplace_view in op.tags or op._opname in _ALLOCATES)


def _cannot_capture(op: OpOverload) -> RuntimeError:
    return RuntimeError(
        f"{op._opname} needs the values of an npu tensor, which do not exist while a graph is "
        "being captured. Move it after replay()."
    )


def _record(op: OpOverload, args: Any, kwargs: dict[str, Any]) -> Any:
    """Adds `op` to the graph without running it, and returns the tensors a replay will fill."""
    originals: dict[int, torch.Tensor] = {}
    fresh: list[torch.Tensor | None] = []

    def outline(host: torch.Tensor) -> torch.Tensor:
        shadow = torch.empty_strided(host.shape, host.stride(), dtype=host.dtype, device="meta")
        originals[id(shadow)] = host
        return shadow

    def allocate(shadow: torch.Tensor) -> torch.Tensor:
        if (host := originals.get(id(shadow))) is not None:
            fresh.append(None)
            return host if host.shape == shadow.shape else host.resize_(shadow.shape)
        host = torch.empty_strided(shadow.shape, shadow.stride(), dtype=shadow.dtype).zero_()
        fresh.append(host.detach())
        return host

    def replay() -> None:
        targets = iter(fresh)
        _map_tensors(
            lambda value: None if (target := next(targets)) is None else target.copy_(value),
            op(*pinned_args, **pinned_kwargs),
        )

    if torch.Tag.data_dependent_output in op.tags:
        raise _cannot_capture(op)
    meta_args, meta_kwargs = _map_tensors(outline, (args, kwargs))
    if "device" in kwargs:
        meta_kwargs["device"] = torch.device("meta")
    try:
        results = _map_tensors(allocate, op(*meta_args, **meta_kwargs))
    except NotImplementedError as error:  # The result's shape depends on the values.
        raise _cannot_capture(op) from error
    # A later `t_()` or `squeeze_()` must not change what was recorded.
    pinned_args, pinned_kwargs = _map_tensors(torch.Tensor.detach, (args, kwargs))
    graphs.capture(replay)
    return results


# `torch.compile` must not trace the device's own workings. Its public `disable` would import the
# whole compiler.
_frames = torch._C._dynamo.eval_frame
for _entry in (run, vars(NpuTensor)["__torch_dispatch__"].__func__):
    _frames.set_code_exec_strategy(
        _entry.__code__,
        _frames._FrameExecStrategy(_frames._FrameAction.SKIP, _frames._FrameAction.SKIP),
    )
