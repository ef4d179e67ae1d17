"""The stand-in `torch_npu` and `torch.npu` modules."""

import importlib.util
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import torch

from pypto.virtual_npu import backend, functions, housekeeping
from pypto.virtual_npu.state import state


class StandIn(ModuleType):
    """A module that holds the public names of `source` and refuses the rest by name."""

    def __init__(self, name: str, source: ModuleType) -> None:
        super().__init__(name, source.__doc__)
        self.__spec__ = ModuleSpec(name, None, is_package=True)
        self.__path__ = []
        vars(self).update({public: getattr(source, public) for public in source.__all__})

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f"{self.__name__}.{name} is not part of pypto's virtual NPU. It needs the real "
            "torch_npu and an Ascend card; here, write it with ordinary torch operations."
        )


def install(arch: Callable[[], str] | None = None) -> None:
    """Provides `torch_npu` and `torch.npu`, unless the real ones exist.

    `arch` tells which chip the device should claim to be.
    """
    if arch is not None:
        state.arch = arch
    if hasattr(torch, "npu") or "torch_npu" in sys.modules or importlib.util.find_spec("torch_npu"):
        return
    npu = StandIn("torch_npu.npu", housekeeping)
    torch_npu = StandIn("torch_npu", functions)
    vars(torch_npu).update(npu=npu, __version__=f"{torch.__version__.partition('+')[0]}+virtual")
    sys.modules.update({"torch_npu": torch_npu, "torch_npu.npu": npu, "torch.npu": npu})
    backend.attach(npu)
    # Registering displaces torch's accelerator, so a working one stays until the program chooses.
    slot_is_free = torch._C._get_privateuse1_backend_name() == "privateuseone"
    if slot_is_free and not torch.accelerator.is_available():
        backend.register()


def is_installed() -> bool:
    """Whether `torch_npu` is the stand-in."""
    return isinstance(sys.modules.get("torch_npu"), StandIn)
