"""Element types."""

import enum
import struct

import torch


class DataType(enum.Enum):
    """The element type of a tensor."""

    DT_INT4 = 0
    DT_INT8 = 1
    DT_INT16 = 2
    DT_INT32 = 3
    DT_INT64 = 4
    DT_FP8 = 5
    DT_FP16 = 6
    DT_FP32 = 7
    DT_BF16 = 8
    DT_HF4 = 9
    DT_HF8 = 10
    DT_UINT8 = 11
    DT_UINT16 = 12
    DT_UINT32 = 13
    DT_UINT64 = 14
    DT_BOOL = 15
    DT_DOUBLE = 16
    DT_FP8E4M3 = 17
    DT_FP8E5M2 = 18
    DT_FP8E8M0 = 19
    DT_FP4_E2M1X2 = 20
    DT_FP4_E1M2X2 = 21
    DT_FP4_E2M1 = 22
    DT_FP4_E1M2 = 23
    DT_BOTTOM = 24

    __hash__ = object.__hash__  # Enum's own runs Python code, and dtypes key hot tables.

    def __repr__(self) -> str:
        return str(self)

    @property
    def label(self) -> str:
        """The short name used in printed IR, such as `fp32`."""
        return self.name[3:].lower()

    @property
    def bytes(self) -> int:
        return self.torch.itemsize

    @property
    def is_float(self) -> bool:
        return self in _FLOATS

    @property
    def is_signed(self) -> bool:
        return self in _SIGNED

    @property
    def is_integer(self) -> bool:
        return self in _SIGNED or self in _UNSIGNED

    @property
    def is_opaque(self) -> bool:
        """Primitives only move and bitcast these, a byte an element; the language decodes them."""
        return not (self.is_float or self.is_integer or self is BOOL)

    @property
    def kind(self) -> str:
        """`f`loat, `i`nteger, `b`ool or `o`paque."""
        return "f" if self.is_float else "i" if self.is_integer else "b" if self is BOOL else "o"

    @property
    def limits(self) -> tuple[int, int]:
        """The lowest and highest value of an integer or boolean type."""
        if self is BOOL:
            return 0, 1
        info = torch.iinfo(self.torch)
        return info.min, info.max

    @property
    def torch(self) -> torch.dtype:
        """The torch type that holds this one."""
        return _TO_TORCH.get(self, torch.uint8)


INT8, INT16, INT32, INT64 = _SIGNED = (
    DataType.DT_INT8,
    DataType.DT_INT16,
    DataType.DT_INT32,
    DataType.DT_INT64,
)
UINT8, UINT16, UINT32, UINT64 = _UNSIGNED = (
    DataType.DT_UINT8,
    DataType.DT_UINT16,
    DataType.DT_UINT32,
    DataType.DT_UINT64,
)
FP16, BF16, FP32, FP64 = _FLOATS = (
    DataType.DT_FP16,
    DataType.DT_BF16,
    DataType.DT_FP32,
    DataType.DT_DOUBLE,
)
BOOL = DataType.DT_BOOL

_TO_TORCH = {
    INT8: torch.int8,
    INT16: torch.int16,
    INT32: torch.int32,
    INT64: torch.int64,
    UINT8: torch.uint8,
    UINT16: torch.uint16,
    UINT32: torch.uint32,
    UINT64: torch.uint64,
    FP16: torch.float16,
    BF16: torch.bfloat16,
    FP32: torch.float32,
    FP64: torch.float64,
    BOOL: torch.bool,
    DataType.DT_FP8E4M3: torch.float8_e4m3fn,
    DataType.DT_FP8E5M2: torch.float8_e5m2,
    DataType.DT_FP8E8M0: torch.float8_e8m0fnu,
    DataType.DT_FP4_E2M1X2: torch.float4_e2m1fn_x2,
}
FROM_TORCH = {held: dtype for dtype, held in _TO_TORCH.items()}


def exact_key(item: object) -> object:
    """A float's bits, or any other item itself. As numbers, 0.0 equals -0.0 and NaN nothing."""
    return struct.pack("d", item) if isinstance(item, float) else item
