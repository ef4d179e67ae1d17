"""The card, through torch_npu. Everything that this back end asks of it is here."""

import contextlib
import importlib
from collections.abc import Iterator
from typing import Any

import torch

from pypto import virtual_npu
from pypto.backends.npu.tools import Missing
from pypto.chips import Chip, get_chip

# By the start of the name that the driver gives.
_ARCHS = (
    ("Ascend950", "DAV_3510"),
    ("Ascend910_95", "DAV_3510"),
    ("Ascend910_93", "DAV_2201"),
    ("Ascend910B", "DAV_2201"),
)


def torch_npu() -> Any:
    """The real module, never the virtual device's."""
    advice = "Install the torch_npu release for your CANN, on a torch and Python that it supports."
    if virtual_npu.is_installed():
        raise Missing(f"torch_npu is not installed. {advice}")
    try:
        return importlib.import_module("torch_npu")
    except (ImportError, OSError, RuntimeError) as error:
        raise Missing(f"torch_npu does not import: {error}. {advice}") from None


class Card:
    def __init__(self, device: torch.device | None = None) -> None:
        """The card that holds tensors of `device`, or else the current one."""
        self._npu = torch_npu().npu
        if not self._npu.is_available():
            raise Missing(
                "torch_npu finds no Ascend card. Check the driver with `npu-smi info`, and "
                "ASCEND_RT_VISIBLE_DEVICES if it is set."
            )
        own = device is not None and device.type == "npu"
        self.device = device if own else torch.device("npu", self._npu.current_device())

    @property
    def name(self) -> str:
        return self._npu.get_device_properties(self.device).name

    @property
    def chip(self) -> Chip:
        """The built-in chip of this architecture, with this card's cores."""
        card = self._npu.get_device_properties(self.device)
        arch = next((arch for start, arch in _ARCHS if card.name.startswith(start)), None)
        # Plain "Ascend910B" is a first-generation part; the later ones are 910B1 and so on.
        if arch is None or card.name == "Ascend910B":
            raise Missing(
                f"The npu back end has no code for the {card.name}. It supports the 910B1 to "
                "910B4 and 910C (DAV_2201) and the 950 (DAV_3510)."
            )
        chip = get_chip(arch)
        cores = {"cube_cores": card.cube_core_num, "vector_cores": card.vector_core_num}
        same = all(getattr(chip, name) == count for name, count in cores.items())
        return chip if same else chip.replace(name=card.name, **cores)

    @contextlib.contextmanager
    def selected(self) -> Iterator[None]:
        with self._npu.device(self.device):
            yield

    def stream(self) -> int:
        """Asking for the handle also sends what torch_npu has queued on the host."""
        return self._npu.current_stream(self.device).npu_stream

    def empty(self, size: int) -> torch.Tensor:
        return torch.empty(size, dtype=torch.uint8, device=self.device)

    def upload(self, tensor: torch.Tensor, copy: bool) -> torch.Tensor:
        """The tensor on the card, in the row-major order that kernels address."""
        if virtual_npu.format_of(tensor) == virtual_npu.Format.FRACTAL_NZ:
            tensor = torch_npu().npu_format_cast(tensor.detach(), int(virtual_npu.Format.ND))
        return tensor.detach().to(self.device, copy=copy)
