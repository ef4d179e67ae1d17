"""A stand-in `npu` torch device in host memory, for programs written for an Ascend card."""

from pypto.virtual_npu.graphs import capture
from pypto.virtual_npu.memory import Format
from pypto.virtual_npu.modules import install, is_installed
from pypto.virtual_npu.tensor import NpuTensor, format_of

__all__ = ["Format", "NpuTensor", "capture", "format_of", "install", "is_installed"]
