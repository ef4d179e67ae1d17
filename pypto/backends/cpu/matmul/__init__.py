"""Single-threaded matrix products of any size, which a matmul block calls for its tile.

    void gemm(i64 m, i64 n, i64 k, ptr a, i64 lda, ptr b, i64 ldb, ptr c, i64 ldc,
              i1 accumulate, ptr scratch)

Operands are row-major with strides in elements. `c` is FP32, or INT32 for INT8 operands.
"""

from __future__ import annotations

import functools

from pypto.backends.cpu.machine import Machine
from pypto.backends.cpu.maths.vectors import Vector, select
from pypto.backends.cpu.matmul import packing, registers
from pypto.backends.cpu.matmul.words import Words
from pypto.backends.cpu.routines import Function, Pointer, Routine, divide_up, smaller
from pypto.backends.cpu.transposing import transposer
from pypto.ir.dtypes import DataType

# Up to this many rows, packing B would cost more than it saves.
FEW_ROWS = 16
# Up to this many, a transposed B is better read in place, as the left operand.
SWAPPED_ROWS = 64
# Rows of a transposed A that are packed together: whole cache lines and whole register tiles.
TURNED_ROWS = 48
# Rows of B that the hardware prefetcher can follow at once.
STREAMS = 32
# Words of A's rows that the kernels without packed panels hold at a time.
LONG_ROW = 4096


def gemm(
    dtype: DataType,
    shape: tuple[int, int, int],
    a_transposed: bool,
    b_transposed: bool,
    machine: Machine,
) -> Routine:
    """The routine that suits products up to `shape`, which is `(m, n, k)`."""
    m, n, k = shape
    words = Words.best(dtype, machine)
    if not a_transposed:
        # Streaming groups B's rows into words anew for each few rows of A.
        if not b_transposed and m <= FEW_ROWS // words.group:
            return _streaming(words, 1 if m == 1 else 4)
        if b_transposed and m <= FEW_ROWS and k >= 4 * words.lanes:
            return _dots(words, 1 if m == 1 else machine.registers // 8)
    if b_transposed and words.as_stored and m <= SWAPPED_ROWS and n >= 8 * m and k >= 256:
        return _swapped(
            gemm(dtype, (max(n, 8 * SWAPPED_ROWS), m, k), False, not a_transposed, machine), words
        )
    vectors = min(machine.registers // 8, -(-max(n, 1) // words.lanes))
    if machine.registers == 32 and vectors <= 2:
        rows = 8
    else:
        # Without a fused multiply-add, products need registers too.
        roomy = machine.fused and words.instruction != "pmaddwd"
        rows = 6 if roomy and -m % 6 <= -m % 4 + m // 16 else 4
    return _blocked(words, rows, vectors, a_transposed, b_transposed)


class _Product(Function):
    """A function with the parameters of `gemm`, which has dealt with an empty product."""

    def __init__(self, words: Words) -> None:
        super().__init__(f"gemm.{words.dtype.label}", words.machine)
        self.m, self.n, self.k = self.scalar(), self.scalar(), self.scalar()
        self.a, self.lda = self.pointer(words.source), self.scalar()
        self.b, self.ldb = self.pointer(words.source), self.scalar()
        self.c, self.ldc = self.pointer(words.total), self.scalar()
        self.accumulate, self.scratch = self.scalar("i1"), self.pointer("i32")
        with self.when((self.k <= 0) & ~self.accumulate), self.loop(self.m) as i:
            (self.c + i * self.ldc).clear(self.n)
        self.leave_if((self.k <= 0) | (self.m <= 0) | (self.n <= 0))

    def output(self, i: Vector, j: Vector, k: Vector) -> tuple[Vector | Pointer, ...]:
        """The arguments of a `registers.Output`, for the part of K from `k`."""
        corner = self.c + (i * self.ldc + j)
        return self.m - i, self.n - j, corner, self.ldc, self.accumulate | (k > 0)


def _even_step(total: Vector, limit: Vector | int, multiple: int) -> Vector:
    """A step of at most `limit` that leaves no short last piece."""
    return divide_up(divide_up(total, divide_up(total, limit)), multiple) * multiple


@functools.cache
def _blocked(
    words: Words, rows: int, vectors: int, a_transposed: bool, b_transposed: bool
) -> Routine:
    """A block of B stays packed in the L2 cache while strips of A pass by."""
    f, width = _Product(words), vectors * words.lanes
    max_steps, block_words = (512, 2**17 + 512) if words.lanes == 16 else (256, 3 * 2**14 + 256)
    pitch = max_steps + 16
    height = TURNED_ROWS if a_transposed else rows
    pack_a = (
        packing.panels(words, height, left=True) if a_transposed else packing.rows(words, pitch)
    )
    pack_b = (packing.turned_panels if b_transposed else packing.panels)(words, width)
    kernel = registers.packed(words, rows, vectors, height if a_transposed else 1)
    packed_a, packed_b = f.scratch, f.scratch + height * pitch

    k_step = _even_step(f.k, max_steps * words.group, words.lanes * words.group)
    room = f.index(block_words).binary("udiv", packing.panel_words(words, k_step, width))
    n_step = _even_step(f.n, room * width, width)
    with f.loop(f.n, n_step) as n0, f.loop(f.k, k_step) as k0:
        columns, depth = smaller(f.n - n0, n_step), smaller(f.k - k0, k_step)
        steps, distance = divide_up(depth, words.group), packing.panel_words(words, depth, width)
        panels = divide_up(columns, width)
        b = f.b + (n0 * f.ldb + k0 if b_transposed else k0 * f.ldb + n0)
        f.call(pack_b, columns, depth, b, f.ldb, packed_b)
        if words.offset:
            with f.loop(panels) as panel:
                f.call(registers.excess(words, vectors), steps, packed_b + panel * distance)
        with f.loop(f.m, height) as m0:
            count = smaller(f.m - m0, height)
            a = f.a + (k0 * f.lda + m0 if a_transposed else m0 * f.lda + k0)
            usable = f.constant("i1", 0, words.as_stored and not a_transposed)
            in_place = usable & ((depth | f.lda) & words.group - 1).equals(0)
            with f.when(~in_place):
                f.call(pack_a, count, depth, a, f.lda, packed_a)
            strip = a.to("i32").where(in_place, packed_a)
            stride = select(
                in_place, f.lda.binary("sdiv", words.group), 1 if a_transposed else pitch
            )
            with f.loop(count, rows) as i, f.loop(panels) as panel:
                operands = steps, strip + i * stride, stride, packed_b + panel * distance
                f.call(kernel, *operands, *f.output(m0 + i, n0 + panel * width, k0))
    return f.publish(4 * (height * pitch + block_words))


@functools.cache
def _swapped(product: Routine, words: Words) -> Routine:
    """Multiplies the transposes in the other order, and turns the result."""
    f, turn, chunk = _Product(words), transposer(4, words.machine), 1024
    turned = f.scratch + product.scratch_bytes // 4
    with f.loop(f.n, chunk) as j:
        columns, corner = smaller(f.n - j, chunk), f.c + j
        with f.when(f.accumulate):
            f.call(turn, f.m, columns, corner, f.ldc, turned, f.m)
        operands = f.b + j * f.ldb, f.ldb, f.a, f.lda, turned, f.m
        f.call(product, columns, f.m, f.k, *operands, f.accumulate, f.scratch)
        f.call(turn, columns, f.m, turned, f.m, corner, f.ldc)
    return f.publish(product.scratch_bytes + 4 * chunk * SWAPPED_ROWS)


@functools.cache
def _streaming(words: Words, rows: int) -> Routine:
    """For a few rows: B is read once, a few of its rows at a time, from end to end."""
    f, pitch = _Product(words), LONG_ROW + 16
    vectors = 4 if rows == 1 else words.machine.registers // 8
    kernel = registers.streaming(words, rows, vectors, pitch)
    with f.loop(f.m, FEW_ROWS) as m0, f.loop(f.k, LONG_ROW * words.group) as k0:
        count, depth = smaller(f.m - m0, FEW_ROWS), smaller(f.k - k0, LONG_ROW * words.group)
        f.call(packing.rows(words, pitch), count, depth, f.a + (m0 * f.lda + k0), f.lda, f.scratch)
        # Short rows are one stream, however many of them there are.
        step = select(f.ldb * words.dtype.bytes <= 1024, f.index(4 * STREAMS), STREAMS)
        with f.loop(depth, step) as k, f.loop(f.n, vectors * words.lanes) as j:
            a, b = f.scratch + k.binary("udiv", words.group), f.b + ((k0 + k) * f.ldb + j)
            with f.loop(count, rows) as i:
                operands = smaller(depth - k, step), a + i * pitch, b, f.ldb
                f.call(kernel, *operands, *f.output(m0 + i, j, k0 + k))
    return f.publish(4 * FEW_ROWS * pitch)


@functools.cache
def _dots(words: Words, rows: int) -> Routine:
    """For a few rows and a transposed B: every element is a dot product of two rows."""
    f, pitch, columns = _Product(words), LONG_ROW + 16, 4
    kernel = registers.dots(words, rows, columns, pitch)
    with f.loop(f.m, FEW_ROWS) as m0, f.loop(f.k, LONG_ROW * words.group) as k0:
        count, depth = smaller(f.m - m0, FEW_ROWS), smaller(f.k - k0, LONG_ROW * words.group)
        f.call(packing.rows(words, pitch), count, depth, f.a + (m0 * f.lda + k0), f.lda, f.scratch)
        with f.loop(f.n, columns) as j, f.loop(count, rows) as i:
            operands = depth, f.scratch + i * pitch, f.b + (j * f.ldb + k0), f.ldb
            f.call(kernel, *operands, *f.output(m0 + i, j, k0))
    return f.publish(4 * FEW_ROWS * pitch)
