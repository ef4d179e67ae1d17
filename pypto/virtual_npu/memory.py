"""Device memory: the layout each allocation claims, and the count of bytes in use."""

import enum
from dataclasses import dataclass

import torch


class Format(enum.IntEnum):
    """Ascend memory layouts. Here a format is a label: the values stay row-major."""

    UNDEFINED = -1
    NCHW = 0
    NHWC = 1
    ND = 2
    NC1HWC0 = 3
    FRACTAL_Z = 4
    NDHWC = 27
    FRACTAL_NZ = 29
    NCDHW = 30
    NDC1HWC0 = 32
    FRACTAL_Z_3D = 33


@dataclass
class Usage:
    current: int = 0
    peak: int = 0

    def add(self, size: int) -> None:
        self.current += size
        self.peak = max(self.peak, self.current)


usage = Usage()


class Allocation:
    """Lives on a storage, so views share it and it ends with the last of them."""

    def __init__(self) -> None:
        self.format = Format.ND
        self.size = 0
        self.usage = usage  # Module globals may be gone when `__del__` runs at exit.

    def __del__(self) -> None:
        self.usage.add(-self.size)


def allocation_of(host: torch.Tensor) -> Allocation:
    """The record of `host`'s storage, brought up to date with its size."""
    storage = host.untyped_storage()
    allocation = vars(storage).get("npu_allocation")
    if allocation is None:
        allocation = vars(storage)["npu_allocation"] = Allocation()
    usage.add(storage.nbytes() - allocation.size)
    allocation.size = storage.nbytes()
    return allocation
