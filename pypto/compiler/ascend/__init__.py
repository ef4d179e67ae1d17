"""The Ascend target: what to fuse, how to tile, and whether the tiles fit the chip."""

from pypto.compiler.ascend.buffers import BufferUse
from pypto.compiler.ascend.target import AscendTarget

__all__ = ["AscendTarget", "BufferUse"]
