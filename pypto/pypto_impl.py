"""The few names that programs take from Huawei's native module."""

from pypto.language import ops
from pypto.language.configuration import LogBaseType, TileL0Info, TileL1Info
from pypto.language.ops import Element
from pypto.language.tensor import Tensor

ConvReLuType = ops.ReLuType

__all__ = [
    "ConvReLuType",
    "Element",
    "GetCompilerMonitorTotalElapsed",
    "LogBaseType",
    "LogTopFolder",
    "ScalarDivS",
    "TileL0Info",
    "TileL1Info",
]


def ScalarDivS(tensor: Tensor, element: Element, reverse: bool = False) -> Tensor:
    """`tensor / element`, or `element / tensor` with `reverse`."""
    return ops.div(element, tensor) if reverse else ops.div(tensor, element)


def GetCompilerMonitorTotalElapsed() -> float:
    """The seconds that this process has spent in the compiler's passes."""
    from pypto.compiler.driver import total_seconds

    return total_seconds()


def LogTopFolder() -> str:
    """The folder that holds the latest launch's debug files."""
    from pypto.runs.files import latest_debug_folder

    return latest_debug_folder()
