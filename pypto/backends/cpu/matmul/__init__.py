"""Single-threaded matrix products of any size, which a matmul block calls for its tile.

    void gemm(i64 m, i64 n, i64 k, ptr a, i64 lda, ptr b, i64 ldb, ptr c, i64 ldc,
              i1 accumulate, ptr scratch)

Operands are row-major with strides in elements. `c` is FP32, or INT32 for INT8 operands.
"""

import contextlib
import functools
from collections.abc import Iterator

from pypto.backends.cpu.machine import Machine
from pypto.backends.cpu.maths.vectors import Vector, select
from pypto.backends.cpu.matmul import packing, registers
from pypto.backends.cpu.matmul.words import Words
from pypto.backends.cpu.routines import Function, Index, Pointer, Routine, divide_up, smaller
from pypto.backends.cpu.transposing import transposer
from pypto.ir.dtypes import DataType
from pypto.ir.sizes import round_up

# Up to this many rows, packing B would cost more than it saves.
FEW_ROWS = 16
FEW_COLUMNS = 4
# Elements of a B that is packed in no time.
SMALL_OPERAND = 2**15
# Up to this many rows, a transposed B is best read in place, as the left operand.
SWAPPED_ROWS = 64
# The fewest rows of a register tile that keep the multipliers busy.
SHORT_STRIP = 4
# Rows of B that the hardware prefetcher can follow at once.
STREAMS = 32
# The hardware prefetcher keeps up with rows of this length.
PAGE_BYTES = 4096
# Words of A's rows that the kernels without packed panels hold at a time.
LONG_ROW = 4096
LONG_PITCH = LONG_ROW + 16


def can_round(dtype: DataType, shape: tuple[int, int, int], machine: Machine) -> bool:
    """Whether `gemm` can store FP16 or BF16, which needs sums that end in registers."""
    m, n, k = shape
    words = Words.best(dtype, machine)
    return m > SWAPPED_ROWS and n > FEW_COLUMNS and k <= _blocks(words)[0] * words.group


def _blocks(words: Words) -> tuple[int, int]:
    """The most words of a packed block of B: along K, and in all."""
    return (512, 2**17 + 512) if words.lanes == 16 else (256, 3 * 2**14 + 256)


def gemm(
    dtype: DataType,
    shape: tuple[int, int, int],
    a_transposed: bool,
    b_transposed: bool,
    machine: Machine,
    rounded: DataType | None = None,
) -> Routine:
    """The routine that suits products up to `shape`, which is `(m, n, k)`.

    With `rounded`, where `can_round` allows it, `c` has that type and is never added to.
    """
    m, n, k = (max(size, 1) for size in shape)
    words = Words.best(dtype, machine)
    vectors = min(machine.registers // 8, -(-n // words.lanes))

    def swapped(rows: int, columns: int) -> Routine:
        product = gemm(dtype, (columns, rows, k), not b_transposed, not a_transposed, machine)
        return _swapped(product, words, a_transposed, b_transposed, rows, columns)

    if n <= FEW_COLUMNS and m > FEW_ROWS and k >= 4 * words.lanes:
        return swapped(4096, 1 if n == 1 else FEW_COLUMNS)
    if b_transposed and m <= FEW_ROWS and k >= max(4 * words.lanes, 16 * m):
        ahead = m > 1 or k * dtype.bytes < PAGE_BYTES
        return _dots(words, 1 if m == 1 else machine.registers // 8, a_transposed, ahead)
    # Streaming groups B's rows into words anew for every four rows of A.
    streamed_rows = (FEW_ROWS if words.lanes == 16 else 12) // words.group
    if not b_transposed and (m <= 4 or (m <= streamed_rows and n * k > SMALL_OPERAND)):
        wide = min(8, 64 // words.lanes, -(-n // words.lanes))
        return _streaming(words, *((1, wide) if m == 1 else (4, vectors)), a_transposed)
    if b_transposed and words.as_stored and m <= SWAPPED_ROWS and n >= 8 * m and k >= 256:
        return swapped(round_up(m, 16), 1024)
    if rounded and vectors == 3:  # A row is rounded as one vector, of a power of two.
        vectors = 4
    if machine.registers == 32 and vectors <= 2:
        rows = 8
    else:
        # Without a fused multiply-add, products need registers too.
        rows = 6 if machine.fused and words.instruction != "pmaddwd" else SHORT_STRIP
    return _blocked(words, rows, vectors, a_transposed, b_transposed, rounded)


class _Product(Function):
    """A function with the parameters of `gemm`, which has dealt with an empty product."""

    def __init__(
        self, words: Words, a_transposed: bool, b_transposed: bool, rounded: DataType | None = None
    ) -> None:
        super().__init__(f"gemm.{words.dtype.label}", words.machine)
        self.words, self.a_transposed, self.b_transposed = words, a_transposed, b_transposed
        self.m, self.n, self.k = self.scalar(), self.scalar(), self.scalar()
        self.a, self.lda = self.pointer(words.source), self.scalar()
        self.b, self.ldb = self.pointer(words.source), self.scalar()
        self.c, self.ldc = self.pointer("i16" if rounded else words.total), self.scalar()
        self.accumulate, self.scratch = self.scalar("i1"), self.pointer("i32")
        with self.when((self.k <= 0) & ~self.accumulate), self.loop(self.m) as i:
            (self.c + i * self.ldc).clear(self.n)
        self.leave_if((self.k <= 0) | (self.m <= 0) | (self.n <= 0))

    def a_at(self, i: Index, k: Index) -> Pointer:
        return self.a + (self.lda * k + i if self.a_transposed else self.lda * i + k)

    def b_at(self, k: Index, j: Index) -> Pointer:
        return self.b + (self.ldb * j + k if self.b_transposed else self.ldb * k + j)

    def output(self, i: Vector, j: Vector, k: Vector) -> tuple[Vector | Pointer, ...]:
        """The arguments of a `registers.Output`, for the part of K from `k`."""
        corner = self.c + (i * self.ldc + j)
        return self.m - i, self.n - j, corner, self.ldc, self.accumulate | (k > 0)


def _even_step(total: Vector, limit: Vector | int, multiple: int) -> Vector:
    """A step of at most `limit` that leaves no short last piece."""
    return divide_up(divide_up(total, divide_up(total, limit)), multiple) * multiple


@functools.cache
def _blocked(
    words: Words,
    rows: int,
    vectors: int,
    a_transposed: bool,
    b_transposed: bool,
    rounded: DataType | None,
) -> Routine:
    """A block of B stays packed in the L2 cache while strips of A pass by."""
    f, width = _Product(words, a_transposed, b_transposed, rounded), vectors * words.lanes
    max_steps, block_words = _blocks(words)
    pitch = max_steps + 16
    # A transposed A is packed in whole vectors and whole register tiles, which must stay in L1.
    height = max(24, 3 * words.lanes) if a_transposed else rows
    pack_a = (
        packing.panels(words, height, left=True) if a_transposed else packing.rows(words, pitch)
    )
    pack_b = (packing.turned_panels if b_transposed else packing.panels)(words, width)
    kernels = {
        size: registers.packed(words, size, vectors, height if a_transposed else 1, rounded)
        for size in (rows, SHORT_STRIP)
    }
    # Rather than end on a sliver, the last two strips are both short.
    last = (f.m - 1).binary("udiv", height) * height
    evens = (last > 0) & (f.m - last + rows <= 2 * SHORT_STRIP) & (height == rows)
    last_start = select(evens, last - rows + SHORT_STRIP, last)
    packed_a, packed_b = f.scratch, f.scratch + height * pitch

    k_step = _even_step(f.k, max_steps * words.group, words.lanes * words.group)
    room = f.index(block_words).binary("udiv", packing.panel_words(words, k_step, width))
    n_step = _even_step(f.n, room * width, width)
    with f.loop(f.n, n_step) as n0, f.loop(f.k, k_step) as k0:
        columns, depth = smaller(f.n - n0, n_step), smaller(f.k - k0, k_step)
        steps, distance = divide_up(depth, words.group), packing.panel_words(words, depth, width)
        panels = divide_up(columns, width)
        f.call(pack_b, columns, depth, f.b_at(k0, n0), f.ldb, packed_b)
        if words.offset:
            with f.loop(panels) as panel:
                f.call(registers.excess(words, vectors), steps, packed_b + panel * distance)
        with f.loop(f.m, height) as nominal:
            m0 = smaller(nominal, last_start)
            count = select(nominal < last, smaller(last_start - m0, height), f.m - m0)
            a = f.a_at(m0, k0)
            usable = f.constant("i1", 0, words.as_stored and not a_transposed)
            in_place = usable & ((depth | f.lda) & words.group - 1).equals(0)
            with f.when(~in_place):
                f.call(pack_a, count, depth, a, f.lda, packed_a)
            strip = a.to("i32").where(in_place, packed_a)
            stride = select(
                in_place, f.lda.binary("sdiv", words.group), 1 if a_transposed else pitch
            )
            with f.loop(count, rows) as i:
                needed = select(count - i <= SHORT_STRIP, f.index(SHORT_STRIP), rows)
                for size, kernel in kernels.items():
                    with f.when(needed.equals(size)), f.loop(panels) as panel:
                        operands = steps, strip + i * stride, stride, packed_b + panel * distance
                        f.call(kernel, *operands, *f.output(m0 + i, n0 + panel * width, k0))
    return f.publish(4 * (height * pitch + block_words))


@functools.cache
def _swapped(
    product: Routine, words: Words, a_transposed: bool, b_transposed: bool, height: int, width: int
) -> Routine:
    """Multiplies the transposes in the other order, and turns each piece of the result."""
    f, turn = _Product(words, a_transposed, b_transposed), transposer(4, words.machine)
    turned = f.scratch + product.scratch_bytes // 4
    with f.loop(f.m, height) as i, f.loop(f.n, width) as j:
        rows, columns = smaller(f.m - i, height), smaller(f.n - j, width)
        corner = f.c + (i * f.ldc + j)
        with f.when(f.accumulate):
            f.call(turn, rows, columns, corner, f.ldc, turned, rows)
        operands = f.b_at(0, j), f.ldb, f.a_at(i, 0), f.lda, turned, rows
        f.call(product, columns, rows, f.k, *operands, f.accumulate, f.scratch)
        f.call(turn, columns, rows, turned, rows, corner, f.ldc)
    return f.publish(product.scratch_bytes + 4 * height * width)


@contextlib.contextmanager
def _long_rows(f: _Product) -> Iterator[tuple[Vector, Vector, Vector, Vector]]:
    """Packs A piece by piece into scratch. Gives each piece's corner and then its size."""
    words = f.words
    longest = LONG_ROW * words.group
    with f.loop(f.m, FEW_ROWS) as m0, f.loop(f.k, longest) as k0:
        count, depth = smaller(f.m - m0, FEW_ROWS), smaller(f.k - k0, longest)
        source, stride = f.a_at(m0, k0), f.lda
        if f.a_transposed:
            upright = (f.scratch + FEW_ROWS * LONG_PITCH).to(words.source)
            strided = ~(f.lda.equals(1) & count.equals(1))
            with f.when(strided):
                turn = transposer(words.dtype.bytes, words.machine)
                f.call(turn, depth, count, source, f.lda, upright, depth)
            source, stride = upright.where(strided, source), depth
        f.call(packing.rows(words, LONG_PITCH), count, depth, source, stride, f.scratch)
        yield m0, k0, count, depth


@functools.cache
def _streaming(words: Words, rows: int, vectors: int, a_transposed: bool) -> Routine:
    """For a few rows: B is read once, a few of its rows at a time, from end to end."""
    f = _Product(words, a_transposed, False)
    kernel = registers.streaming(words, rows, vectors, LONG_PITCH)
    # Processors with narrower vectors follow fewer, which shows when they only wait for memory.
    streams = f.index(STREAMS // 2 if rows == 1 and words.lanes < 16 else STREAMS)
    pitch = f.ldb * words.dtype.bytes
    if rows == 1:  # Rows that lie whole pages apart compete for one set of the cache.
        streams = select((pitch & PAGE_BYTES - 1).equals(0), STREAMS // 2, streams)
    # Short rows are one stream, however many of them there are.
    step = select(pitch <= 1024, f.index(4 * STREAMS), streams)
    with (
        _long_rows(f) as (m0, k0, count, depth),
        f.loop(depth, step) as k,
        f.loop(f.n, vectors * words.lanes) as j,
        f.loop(count, rows) as i,
    ):
        a = f.scratch + (i * LONG_PITCH + k.binary("udiv", words.group))
        operands = smaller(depth - k, step), a, f.b_at(k0 + k, j), f.ldb
        f.call(kernel, *operands, *f.output(m0 + i, j, k0 + k))
    return f.publish(4 * FEW_ROWS * LONG_PITCH * (1 + a_transposed))


@functools.cache
def _dots(words: Words, rows: int, a_transposed: bool, ahead: bool) -> Routine:
    """For a few rows and a transposed B: every element is a dot product of two rows."""
    f, columns = _Product(words, a_transposed, True), 4 if ahead else words.machine.registers // 4
    kernel = registers.dots(words, rows, columns, LONG_PITCH, ahead)
    with (
        _long_rows(f) as (m0, k0, count, depth),
        f.loop(f.n, columns) as j,
        f.loop(count, rows) as i,
    ):
        operands = depth, f.scratch + i * LONG_PITCH, f.b_at(k0, j), f.ldb
        f.call(kernel, *operands, *f.output(m0 + i, j, k0))
    return f.publish(4 * FEW_ROWS * LONG_PITCH * (1 + a_transposed))
