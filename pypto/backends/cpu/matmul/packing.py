"""Copies of operands as words, in the order that the register kernels read them.

Every packer takes `(count, depth, source, stride, target)`: `count` rows of A or columns of B,
each `depth` elements long. What a word or a panel has beyond those is zero.
"""

from pypto.backends.cpu.maths.vectors import Vector, select
from pypto.backends.cpu.matmul.words import SIGN_BITS, Words
from pypto.backends.cpu.routines import Function, Pointer, divide_up, smaller, transpose

# A panel takes too little of each row for the hardware to prefetch it.
ROWS_AHEAD = 8


def _packer(words: Words) -> tuple[Function, Vector, Vector, Pointer, Vector, Pointer]:
    f = Function("pack", words.machine)
    return f, f.scalar(), f.scalar(), f.pointer(words.source), f.scalar(), f.pointer("i32")


def panel_words(words: Words, depth: Vector, width: int) -> Vector:
    """The distance between panels. It leaves room for a last whole square and a row of sums."""
    return (divide_up(depth, words.group * words.lanes) * words.lanes + 1) * width


def rows(words: Words, pitch: int) -> Function:
    """Rows of A that run along K, `pitch` words apart."""
    f, count, depth, source, stride, target = _packer(words)
    with f.loop(count) as row, f.loop(divide_up(depth, words.group), words.lanes) as word:
        k = word * words.group
        (source + ((row + count) * stride + k)).prefetch(2)
        value = words.along(source + (row * stride + k), depth - k)
        (target + (row * pitch + word)).store(value ^ SIGN_BITS if words.offset else value)
    return f


def panels(words: Words, width: int, left: bool = False) -> Function:
    """Panels of `width` columns, from a source whose rows run across K."""
    f, count, depth, source, stride, target = _packer(words)
    distance = panel_words(words, depth, width)

    def pack(word: Vector, panel: Vector, is_whole: bool) -> None:
        for lane in range(0, width, words.lanes):
            column, parts = panel * width + lane, []
            for member in range(words.group):
                k = word * words.group + member
                row, present = source + (k * stride + column), select(k < depth, count - column, 0)
                if lane * words.dtype.bytes % 64 == 0:
                    (row + stride * (ROWS_AHEAD * words.group)).prefetch(2)
                parts.append(row.load_first(None if is_whole else present, words.lanes))
            value = words.across(parts)
            place = target + (panel * distance + word * width + lane)
            place.store(value ^ SIGN_BITS if left and words.offset else value)

    with f.loop(divide_up(depth, words.group)) as word:
        whole = select((word + 1) * words.group <= depth, count.binary("udiv", width), 0)
        with f.loop(whole) as panel:
            pack(word, panel, True)
        with f.loop(divide_up(count, width), start=whole) as panel:
            pack(word, panel, False)
    return f


def turned_panels(words: Words, width: int) -> Function:
    """The same panels, from a source whose rows run along K. The last row fills a short panel."""
    f, count, depth, source, stride, target = _packer(words)
    distance = panel_words(words, depth, width)
    with f.loop(divide_up(count, width)) as panel, f.loop(width, words.lanes) as lane:
        first = panel * width + lane
        starts = [source + smaller(first + i, count - 1) * stride for i in range(words.lanes)]
        with f.loop(divide_up(depth, words.group), words.lanes) as word:
            k = word * words.group
            left = depth - k
            place = target + (panel * distance + word * width + lane)
            for i, value in enumerate(transpose([words.along(row + k, left) for row in starts])):
                (place + i * width).store(value)
    return f
