"""Transposes of any size: `target[c, r] = source[r, c]`, with strides in elements.

void transpose(i64 rows, i64 columns, ptr source, i64 source_stride, ptr target, i64 target_stride)
"""

from __future__ import annotations

import functools

from pypto.backends.cpu.machine import Machine
from pypto.backends.cpu.routines import Function, Routine, smaller, transpose

# The side of the blocks that stay in cache, in elements.
BLOCK = 64


@functools.cache
def transposer(itemsize: int, machine: Machine) -> Routine:
    f, element = Function(f"transpose.{itemsize}", machine), f"i{8 * itemsize}"
    rows, columns = f.scalar(), f.scalar()
    source, source_stride = f.pointer(element), f.scalar()
    target, target_stride = f.pointer(element), f.scalar()
    side = min(16, machine.vector_bytes // itemsize)

    thin = (rows < side) | (columns < side)
    with (
        f.when(thin),
        f.loop(rows, BLOCK) as r0,
        f.loop(columns) as c,
        f.loop(smaller(r0 + BLOCK, rows), start=r0) as r,
    ):
        (target + (c * target_stride + r)).store((source + (r * source_stride + c)).load())
    f.leave_if(thin)

    with (
        f.loop(rows, BLOCK) as r0,
        f.loop(columns, BLOCK) as c0,
        f.loop(smaller(c0 + BLOCK, columns), side, start=c0) as c,
        f.loop(smaller(r0 + BLOCK, rows), side, start=r0) as r,
    ):
        # The last square overlaps its neighbour instead of being ragged.
        top, left = smaller(r, rows - side), smaller(c, columns - side)
        corner, mirror = (
            source + (top * source_stride + left),
            target + (left * target_stride + top),
        )
        square = [(corner + source_stride * i).load(side) for i in range(side)]
        for i, row in enumerate(transpose(square)):
            (mirror + target_stride * i).store(row)
    return f.publish()
