"""Lowers a cube block: global memory to L1, to L0A and L0B, into L0C and out again.

L0 tiles are always whole, since the matrix unit infers their layout from their size. A ragged edge
is zeros in L1, and only the valid part of a product is stored.
"""

import contextlib
from typing import NamedTuple

from pypto.backends.npu.values import lowering
from pypto.backends.npu.writer import (
    Address,
    Pitch,
    Pointer,
    Unsupported,
    Writer,
    element_type,
    largest,
    smallest,
)
from pypto.chips import Chip
from pypto.ir import primitives as prim
from pypto.ir import scalars
from pypto.ir.dtypes import BF16, FP16, FP32, INT8, DataType
from pypto.ir.program import Block, Op
from pypto.ir.scalars import Scalar
from pypto.ir.sizes import round_up
from pypto.ir.source import CubeTile
from pypto.ir.values import Region, Scalars, Value

# The copy into L1 holds the distance between rows in 16 bits.
_LONGEST_ROW = {"DAV_2201": 65535}
_BY_ROWS = "blayout=col_major, slayout=row_major"
_BY_COLUMNS = "blayout=row_major, slayout=col_major"


class Sizes(NamedTuple):
    """An L0 step is `m` by `k` by `n`; L1 holds `depth` of K."""

    m: int
    k: int
    n: int
    depth: int


class _Access(NamedTuple):
    """A region, with its axes in the order of a matrix: batch axes, rows, columns."""

    region: Region
    axes: tuple[int | None, ...]
    """The region's axis for each; None where the data repeats."""

    def strides(self) -> Scalars:
        return tuple(1 if a is None else self.region.view.strides[a] for a in self.axes[-2:])

    def room(self, position: Scalars) -> Scalars:
        """How far the region reaches beyond a position, on each axis."""
        pairs = zip(self.axes, position, strict=True)
        return tuple(1 if a is None else self.region.extent[a] - at for a, at in pairs)

    def others(self) -> list[Scalar]:
        return [size for a, size in enumerate(self.region.extent) if a not in self.axes]

    def address(self, writer: Writer, position: Scalars) -> Address:
        moved = dict(zip(self.axes, position, strict=True))
        at = [offset + moved.get(a, 0) for a, offset in enumerate(self.region.offsets)]
        return writer.address(self.region.view, at)


def fit(tile: CubeTile, shape: tuple[int, int, int], dtype: DataType, chip: Chip) -> Sizes:
    """The user's sizes in whole fractals, halved where that rounding overflows a buffer."""
    unit, size = 32 if dtype is INT8 else 16, dtype.bytes
    wanted = zip((tile.m[0], tile.k[0], tile.n[0]), shape, strict=True)
    m, k, n = (round_up(min(a, b), unit) for a, b in wanted)
    while m * n * 4 > chip.l0c_bytes:
        m, n = (round_up(m // 2, unit), n) if m > n else (m, round_up(n // 2, unit))
    while k > unit and (m * k * size > chip.l0a_bytes or n * k * size > chip.l0b_bytes):
        k = round_up(k // 2, unit)
    depth = min(round_up(min(*tile.k[1:], shape[1]), k), chip.l1_bytes // ((m + n) * size) // k * k)
    return Sizes(m, k, n, depth)


def lower(block: Block, tile: CubeTile, chip: Chip) -> Writer:
    with lowering(block.main_op):
        return _Product(block, tile, chip).write()


class _Product:
    def __init__(self, block: Block, tile: CubeTile, chip: Chip) -> None:
        self.writer, self.op = Writer(chip), block.main_op
        self.producers = {op.result: op for op in block.ops if op.result}
        product = self.op.primitive
        assert isinstance(product, prim.Matmul)
        a, b = self.op.operands
        self.dtype, self.result = a.dtype, self.op.value
        if self.dtype not in (FP16, BF16, FP32, INT8):
            raise Unsupported(f"matmul of {self.dtype.name}")
        self.a, self.b = (
            self._operand(a, product.a_transposed),
            self._operand(b, product.b_transposed),
        )
        self.stores = [self._output(op) for op in block.ops if op.result is None]
        a_k, b_k = -1 - product.a_transposed, -2 + product.b_transposed
        self.k = scalars.minimum(a.valid[a_k], b.valid[b_k])
        m, n = self.result.shape[-2:]
        self.sizes = fit(tile, (m, a.shape[a_k], n), self.dtype, chip)

    def _operand(self, value: Value, transposed: bool) -> _Access:
        *batch, rows, columns = range(len(value.shape))
        matrix = (columns, rows) if transposed else (rows, columns)
        sizes = [value.shape[a] for a in matrix]
        # A batch axis of size 1 broadcasts.
        axes = [*(None if value.shape[a] < self.result.shape[a] else a for a in batch), *matrix]
        op = self.producers[value]
        while isinstance(op.primitive, prim.Layout):
            axes = [None if a is None else op.primitive.axes[a] for a in axes]
            op = self.producers[op.operands[0]]
        repeated = any(a is None and size > 1 for a, size in zip(axes[-2:], sizes, strict=True))
        if not isinstance(op.primitive, prim.Load) or repeated:
            raise Unsupported(f"{op.origin.name} on a cube core")
        return _Access(op.primitive.region, tuple(axes))

    def _output(self, store: Op) -> tuple[_Access, bool]:
        value = store.operands[0]
        sources: list[int | None] = list(range(len(value.shape)))
        while value is not self.result:
            op = self.producers[value]
            if isinstance(op.primitive, prim.Layout):
                sources = [None if a is None else op.primitive.axes[a] for a in sources]
            elif op.primitive != prim.Elementwise("cast") or op.operands[0].dtype is not FP32:
                raise Unsupported(f"{op.origin.name} on a cube core")
            value = op.operands[0]
        dtype, shape = store.value.dtype, store.value.shape
        if not isinstance(store.primitive, prim.Store) or dtype not in (value.dtype, FP16, BF16):
            raise Unsupported(f"{store.origin.name} to {dtype.name} on a cube core")
        axes = tuple(sources.index(a) if a in sources else None for a in range(len(value.shape)))
        access = _Access(store.primitive.region, axes)
        repeats = any(a is None and size > 1 for a, size in zip(sources, shape, strict=True))
        if repeats or (access.strides()[1] != 1 and value.shape[-1] > 1):
            raise Unsupported("transposed or repeated store from a cube core")
        return access, store.primitive.accumulate

    def _tile(
        self, place: str, shape: tuple[int, int], dtype: DataType, layout: str, ragged: bool = False
    ) -> tuple[str, str]:
        text = f"{shape[0]}x{shape[1]}x{element_type(dtype)}"
        name = f"{place}_{text}{'_t' * (layout == _BY_COLUMNS)}"
        kind = self.writer.alias(
            name, f"!pto.tile_buf<{place}, {text}, {'valid=?x?, ' * ragged}{layout}>"
        )
        rows, columns = map(self.writer.index, shape)
        valid = f"valid_row = {rows} valid_col = {columns} " * ragged
        return self.writer.define(place, f"pto.alloc_tile {valid}: {kind}"), kind

    def _emit(self, name: str, result: tuple[str, str], *inputs: tuple[str, str]) -> None:
        names, kinds = (", ".join(column) for column in zip(*inputs, strict=True))
        self.writer.line(f"pto.{name} ins({names} : {kinds}) outs({' : '.join(result)})")

    def _set_valid(self, tile: tuple[str, str], valid: Scalars) -> None:
        self.writer.line(f"pto.set_validshape {tile[0]}, {self.writer.indices(valid)} : {tile[1]}")

    def _stage(
        self,
        access: _Access,
        position: Scalars,
        wanted: Scalars,
        shape: tuple[int, int],
        k_axis: int,
    ) -> tuple[str, str]:
        """Copies part of an operand into L1. What the product needs and memory lacks is zero."""
        writer = self.writer
        down, across = access.strides()
        by_columns = across != 1
        if by_columns and down != 1:
            raise Unsupported("matmul operand that is strided on both axes")
        pitch = across if by_columns else down
        if longest := _LONGEST_ROW.get(writer.chip.arch):
            writer.pitches.append(Pitch(access.region.view.buffer, pitch, longest))
        tile = self._tile("mat", shape, self.dtype, _BY_COLUMNS if by_columns else _BY_ROWS, True)
        *batch, rows, columns = access.room(position)
        part = scalars.minimum(rows, wanted[0]), scalars.minimum(columns, wanted[1])
        present = [*batch, *access.others()]
        needed = list(wanted)
        needed[k_axis] = (
            scalars.ceil_div(scalars.maximum(wanted[k_axis], 1), self.sizes.k) * self.sizes.k
        )
        missing = [needed[0] - part[0], needed[1] - part[1], *(1 - size for size in present)]
        shortfall = largest(missing)
        if not scalars.at_least(0, shortfall):
            # ptoas would order a fill of L1 on the vector pipe, which a cube core lacks.
            with writer.when(shortfall):
                zeros = Pointer("zeros", self.dtype), 0
                self._emit(
                    "tload", tile, writer.matrix(zeros, shape, shape[not by_columns], by_columns)
                )
            writer.line("pto.barrier <PIPE_MTE2>")  # ptoas leaves two loads unordered.
        with writer.when(*part, *present):
            self._set_valid(tile, part)
            self._emit(
                "tload",
                tile,
                writer.matrix(access.address(writer, position), part, pitch, by_columns),
            )
            self._set_valid(tile, shape)
        return tile

    def write(self) -> Writer:
        writer, (m, _, n, _) = self.writer, self.sizes
        valid = self.result.valid
        writer.work = smallest(valid)
        with contextlib.ExitStack() as loops:
            steps = (*[1] * (len(valid) - 2), m, n)
            position = tuple(map(loops.enter_context, map(writer.loop, valid, steps, strict=True)))
            part = (
                scalars.minimum(valid[-2] - position[-2], m),
                scalars.minimum(valid[-1] - position[-1], n),
            )
            total = self._multiply(position, part)
            for access, accumulate in self.stores:
                *batch, rows, columns = access.room(position)
                stored = scalars.minimum(rows, part[0]), scalars.minimum(columns, part[1])
                with writer.when(*stored, *batch, *access.others()):
                    self._set_valid(total, stored)
                    box = writer.matrix(
                        access.address(writer, position), stored, access.strides()[0]
                    )
                    atomic = " {atomicType = #pto<atomic_type atomic_add>}" * accumulate
                    writer.line(
                        f"pto.tstore ins({' : '.join(total)}) outs({' : '.join(box)}){atomic}"
                    )
        return writer

    def _multiply(self, position: Scalars, part: Scalars) -> tuple[str, str]:
        writer, (m, k, n, depth) = self.writer, self.sizes
        *batch, row, column = position
        total = self._tile("acc", (m, n), self.result.dtype, f"{_BY_ROWS}, fractal=1024", True)
        # With nothing to sum, one step over zeros still gives the product.
        with writer.loop(scalars.maximum(self.k, 1), depth) as start:
            count = scalars.minimum(self.k - start, depth)
            a = self._stage(self.a, (*batch, row, start), (part[0], count), (m, depth), 1)
            b = self._stage(self.b, (*batch, start, column), (count, part[1]), (depth, n), 0)
            with writer.loop(scalars.maximum(count, 1), k) as step:
                zero, at = ((writer.index(x), "index") for x in (0, step))
                left = self._tile("left", (m, k), self.dtype, "slayout=row_major")
                right = self._tile("right", (k, n), self.dtype, "slayout=col_major")
                self._emit("textract", left, a, zero, at)
                self._emit("textract", right, b, at, zero)
                writer.either(
                    start + step,
                    lambda: self._emit("tmatmul.acc", total, total, left, right),
                    lambda: self._emit("tmatmul", total, left, right),
                )
        return total
