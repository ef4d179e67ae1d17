"""The enums of the core language. Those of single operations live beside them."""

import enum


class TileOpFormat(enum.Enum):
    """A memory layout hint; the values are the same in both."""

    TILEOP_ND = 0
    TILEOP_NZ = 1


class StatusType(enum.Enum):
    """In an annotation: any size, fixed per trace (STATIC) or known at run time (DYNAMIC)."""

    DYN = 0
    DYNAMIC = 1
    STATIC = 2


class CachePolicy(enum.Enum):
    NONE_CACHEABLE = 0


class RunMode(enum.IntEnum):
    NPU = 0
    SIM = 1


class CompStage(enum.Enum):
    """Where compilation stops. At any stage but ALL_COMPLETE a call traces and does not run."""

    ALL_COMPLETE = 0
    TENSOR_GRAPH = 1
    TILE_GRAPH = 2
    EXECUTE_GRAPH = 3
    CODEGEN_INSTRUCTION = 4
    CODEGEN_BINARY = 5
