"""The innermost loops, which keep a small tile of the product in registers."""

from collections.abc import Sequence

from pypto.backends.cpu.maths.conversions import narrow
from pypto.backends.cpu.maths.vectors import Vector, concatenate, select
from pypto.backends.cpu.matmul.words import SIGN_BITS, Words
from pypto.backends.cpu.routines import Function, Pointer, divide_up, smaller
from pypto.ir.dtypes import DataType

# How far along each row of B the streaming kernel asks ahead.
PREFETCH_BYTES = 256


class Tile:
    """A kernel's accumulators. With `offset`, one more row collects the excess."""

    def __init__(self, f: Function, words: Words, rows: int, vectors: int, offset: bool) -> None:
        self.words, self.offset = words, offset
        self.ones = f.constant("i32", words.lanes, SIGN_BITS)
        zero = f.constant(words.total, words.lanes, 0)
        self.totals = [[f.variable(zero) for _ in range(vectors)] for _ in range(rows + offset)]

    def add(self, row: int, a: Vector, columns: Sequence[Vector]) -> None:
        for total, b in zip(self.totals[row], columns, strict=True):
            total.set(self.words.multiply_add(total.get(), a, b))

    def add_excess(self, columns: Sequence[Vector]) -> None:
        if self.offset:
            self.add(-1, self.ones, columns)

    def values(self) -> list[list[Vector]]:
        values = [[total.get() for total in row] for row in self.totals]
        if not self.offset:
            return values
        *rows, excess = values
        return [[x - e for x, e in zip(row, excess, strict=True)] for row in rows]


class Output:
    """The parameters `(rows, columns, c, ldc, accumulate)` that end every kernel's list."""

    def __init__(self, f: Function, words: Words, rounded: DataType | None = None) -> None:
        self.f, self.rounded = f, rounded
        self.rows, self.columns = f.scalar(), f.scalar()
        self.c, self.ldc, self.accumulate = (
            f.pointer("i16" if rounded else words.total),
            f.scalar(),
            f.scalar("i1"),
        )

    def write(self, values: list[list[Vector]]) -> None:
        """Stores the part of the tile that lies inside the product."""
        if self.rounded:
            values = [[narrow(concatenate(row), self.rounded)] for row in values]
        f, lanes = self.f, values[0][0].width
        height, width = len(values), len(values[0]) * lanes
        cells = [(i, j * lanes, x) for i, row in enumerate(values) for j, x in enumerate(row)]
        whole = (self.rows >= height) & (self.columns >= width)
        with f.when(whole):
            places = [self.c + self.ldc * i + j for i, j, _ in cells]
            totals = [f.variable(x) for _, _, x in cells]
            if not self.rounded:
                with f.when(self.accumulate):
                    for place, total in zip(places, totals, strict=True):
                        total.set(total.get() + place.load(lanes))
            for place, total in zip(places, totals, strict=True):
                place.store(total.get())
        f.leave_if(whole)
        staging = f.local(self.c.element, height * width)
        for i, j, x in cells:
            (staging + (i * width + j)).store(x)
        columns = smaller(self.columns, width)
        with f.loop(smaller(self.rows, height)) as row, f.loop(columns, lanes) as column:
            place, left = self.c + (row * self.ldc + column), columns - column
            value = (staging + (row * width + column)).load(lanes)
            if not self.rounded:
                value += place.load_first(select(self.accumulate, left, 0), lanes)
            place.store_first(left, value)


def _row_starts(a: Pointer, stride: Vector, present: Vector, rows: int) -> list[Pointer]:
    """Rows past the end repeat the last one, and are never stored."""
    return [a + smaller(present - 1, i) * stride if i else a for i in range(rows)]


def excess(words: Words, vectors: int) -> Function:
    """`(steps, panel)`: writes a panel's excess in the row after its last."""
    f, lanes = Function("excess", words.machine), words.lanes
    steps, panel = f.scalar(), f.pointer("i32")
    tile = Tile(f, words, 0, vectors, offset=True)
    with f.loop(steps) as k:
        tile.add_excess([(panel + (k * vectors + j) * lanes).load(lanes) for j in range(vectors)])
    for j, total in enumerate(tile.totals[0]):
        (panel + (steps * vectors + j) * lanes).store(total.get())
    return f


def packed(
    words: Words, rows: int, vectors: int, a_step: int, rounded: DataType | None
) -> Function:
    """`(steps, a, a_stride, panel, *output)`: rows of words times a packed panel of B."""
    f, lanes = Function("packed", words.machine), words.lanes
    steps, a, a_stride, panel = f.scalar(), f.pointer("i32"), f.scalar(), f.pointer("i32")
    output = Output(f, words, rounded)
    starts = _row_starts(a, a_stride, output.rows, rows)
    with f.loop(rows) as i:
        for j in range(0, vectors * lanes, 64 // output.c.itemsize):
            (output.c + (i * output.ldc + j)).prefetch()

    def panel_row(k: Vector) -> list[Vector]:
        start = panel + k * (vectors * lanes)
        return [(start + j * lanes).load(lanes) for j in range(vectors)]

    tile = Tile(f, words, rows, vectors, offset=False)
    with f.loop(steps) as k:
        columns = panel_row(k)
        if words.as_stored and lanes == 16:  # Narrower loops have no time to spare for this.
            next_row, line = (k & 7) + rows, (k >> 3) * 16
            (a + (a_stride * next_row + line)).prefetch(2)
        for row, start in enumerate(starts):
            tile.add(row, (start + k * a_step).load().splat(lanes), columns)
    values = tile.values()
    if words.offset:
        sums = panel_row(steps)
        values = [[x - e for x, e in zip(row, sums, strict=True)] for row in values]
    output.write(values)
    return f


def streaming(words: Words, rows: int, vectors: int, pitch: int) -> Function:
    """`(depth, a, b, ldb, *output)`: packed rows of A times B as it lies, with rows across K."""
    f, lanes = Function("streaming", words.machine), words.lanes
    depth, a, b, ldb = f.scalar(), f.pointer("i32"), f.pointer(words.source), f.scalar()
    output = Output(f, words)
    starts = _row_starts(a, f.index(pitch), output.rows, rows)
    tile = Tile(f, words, rows, vectors, words.offset)
    zeros = f.local(words.source, vectors * lanes)
    with f.when(~(depth & words.group - 1).equals(0)):
        zeros.clear(f.index(vectors * lanes))

    def step(k: Vector, is_whole: bool) -> None:
        first = k * words.group
        sources = [b + (first + i) * ldb for i in range(words.group)]
        if not is_whole:
            sources = [row.where(first + i < depth, zeros) for i, row in enumerate(sources)]
        for source in sources:
            for line in range(0, vectors * lanes * words.dtype.bytes, 64):
                (source.to("i8") + (PREFETCH_BYTES + line)).prefetch()
        columns = []
        for j in range(0, vectors * lanes, lanes):
            present = None if is_whole else output.columns - j
            columns.append(words.across([(row + j).load_first(present, lanes) for row in sources]))
        tile.add_excess(columns)
        for row, start in enumerate(starts):
            tile.add(row, (start + k).load().splat(lanes), columns)

    whole = select(output.columns >= vectors * lanes, depth.binary("udiv", words.group), 0)
    with f.loop(whole) as k:
        step(k, True)
    with f.loop(divide_up(depth, words.group), start=whole) as k:
        step(k, False)
    output.write(tile.values())
    return f


def dots(words: Words, rows: int, columns: int, pitch: int, ahead: bool) -> Function:
    """`(depth, a, b, ldb, *output)`: packed rows of A times B as it lies, with rows along K.

    With `ahead`, it asks for the next call's rows of B.
    """
    f, lanes = Function("dots", words.machine), words.lanes
    depth, a, b, ldb = f.scalar(), f.pointer("i32"), f.pointer(words.source), f.scalar()
    output = Output(f, words)
    a_starts = _row_starts(a, f.index(pitch), output.rows, rows)
    b_starts = _row_starts(b, ldb, output.columns, columns)
    tile = Tile(f, words, rows, columns, words.offset)

    def step(word: Vector, left: Vector | None) -> None:
        right = [words.along(start + word * words.group, left) for start in b_starts]
        for start in b_starts if ahead else ():
            (start + (ldb * columns + word * words.group)).prefetch()
        tile.add_excess(right)
        for row, start in enumerate(a_starts):
            tile.add(row, (start + word).load(lanes), right)

    whole = depth.binary("udiv", lanes * words.group) * lanes
    with f.loop(whole, lanes) as word:
        step(word, None)
    left = depth - whole * words.group
    with f.when(left > 0):
        step(whole, left)
    output.write([[_lane_sums(row)] for row in tile.values()])
    return f


def _lane_sums(vectors: list[Vector]) -> Vector:
    """The sum of each vector's lanes, as one vector."""
    halves = []
    for x in vectors:
        while x.width > 4:
            x = x.shuffle(range(x.width // 2)) + x.shuffle(range(x.width // 2, x.width))
        halves.append(x)
    total = concatenate(halves)
    while total.width > len(vectors):
        total = total.shuffle(range(0, total.width, 2)) + total.shuffle(range(1, total.width, 2))
    return total
