"""Passing a value through memory, for the passes that must."""

from pypto.ir import primitives as prim
from pypto.ir.program import Alloc, Op
from pypto.ir.source import Origin
from pypto.ir.values import Buffer, Region, Value


def copy_of(value: Value) -> Value:
    return Value(value.shape, value.dtype, value.valid, value.name)


class Temporary:
    """A buffer for the valid box of one op's result."""

    def __init__(self, definition: Op) -> None:
        self.value, self.origin = definition.value, definition.origin
        value = self.value
        self.buffer = Buffer(value.name or self.origin.name, value.shape, value.dtype, "temporary")
        self.region = Region(self.buffer.view, (0,) * len(value.shape), value.valid)

    def alloc(self) -> Alloc:
        return Alloc(self.buffer, False, self.origin.source)

    def store(self) -> Op:
        return Op(prim.Store(self.region), (self.value,), None, self.origin)

    def load(self, origin: Origin) -> Op:
        return Op(prim.Load(self.region), (), copy_of(self.value), origin)
