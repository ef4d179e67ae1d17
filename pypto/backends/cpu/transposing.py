"""Transposes of any size: `target[c, r] = source[r, c]`, with strides in elements.

void transpose(i64 rows, i64 columns, ptr source, i64 source_stride, ptr target, i64 target_stride)
"""

import functools

from pypto.backends.cpu.machine import Machine
from pypto.backends.cpu.maths.vectors import concatenate
from pypto.backends.cpu.routines import Function, Routine, smaller, transpose

# The side of the blocks that stay in cache, in elements.
BLOCK = 128


@functools.cache
def transposer(itemsize: int, machine: Machine, streams: bool = False) -> Routine:
    """With `streams`, stores of whole cache lines bypass the caches."""
    f, element = Function(f"transpose.{itemsize}", machine), f"i{8 * itemsize}"
    rows, columns = f.scalar(), f.scalar()
    source, source_stride = f.pointer(element), f.scalar()
    target, target_stride = f.pointer(element), f.scalar()
    side = min(16, machine.vector_bytes // itemsize)
    tall = machine.vector_bytes // itemsize

    # Each piece fills whole vectors of the target, or else is the largest square that fits.
    for height, width in dict.fromkeys([(tall, side), (side, side), (min(side, 4),) * 2]):
        fits = (rows >= height) & (columns >= width)
        with (
            f.when(fits),
            f.loop(rows, BLOCK) as r0,
            f.loop(columns, BLOCK) as c0,
            f.loop(smaller(c0 + BLOCK, columns), width, start=c0) as c,
            f.loop(smaller(r0 + BLOCK, rows), height, start=r0) as r,
        ):
            # The last piece overlaps its neighbour instead of being ragged.
            top, left = smaller(r, rows - height), smaller(c, columns - width)
            corner = source + (top * source_stride + left)
            mirror = target + (left * target_stride + top)
            lines = [(corner + source_stride * i).load(width) for i in range(height)]
            squares = [concatenate(lines[i::width]) for i in range(width)]
            for i, row in enumerate(transpose(squares)):
                place = mirror + target_stride * i
                place.stream(row) if streams else place.store(row)
        f.leave_if(fits)

    with (
        f.loop(rows, BLOCK) as r0,
        f.loop(columns) as c,
        f.loop(smaller(r0 + BLOCK, rows), start=r0) as r,
    ):
        (target + (c * target_stride + r)).store((source + (r * source_stride + c)).load())
    return f.publish()
