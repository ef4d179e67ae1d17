"""Keeps memory busy while a tile computes.

A tile of several nests reads in the first and writes in the last, and the hardware prefetches only
around what is being touched. So the busiest nest asks for the tile's output and the next tile's
input. An output that no cache could hold is written past the caches instead.
"""

import math
from collections.abc import Mapping, Sequence

from pypto.backends.cpu.terms import Array, Nest, Read, Step, Transpose, Write
from pypto.ir import scalars
from pypto.ir.scalars import Scalar, Var
from pypto.ir.values import Buffer, Shape

STREAMED_BYTES = 14 << 20
"""With an input as large, more overflows a 32 MB cache, so whoever reads it next loses nothing."""
CACHED_BYTES = 256 << 10
"""A smaller buffer is likely to be near already."""
LARGEST_PREFETCH_BYTES = 128 << 10
MOST_PREFETCHES = 4
BUSY_INSTRUCTIONS = 14
"""A lighter nest waits for the caches itself, and prefetches only from main memory."""


def plan_traffic(
    steps: Sequence[Step], addresses: Mapping[Buffer, Var], advance: Mapping[Var, Scalar]
) -> None:
    """Fills in the nests' `prefetches` and `streams`. `advance` leads to the next tile."""
    nests = [step for step in steps if isinstance(step, Nest)]
    buffers = {address: buffer for buffer, address in addresses.items()}

    def buffers_of(array: Array) -> list[Buffer]:
        return [buffers[var] for var in scalars.variables([array.address]) if var in buffers]

    def large_buffer(array: Array) -> Buffer | None:
        found = buffers_of(array)
        large = found and scalars.bounds(found[0].bytes)[1] >= CACHED_BYTES
        return found[0] if large and array.strides[-1:] == (1,) else None

    for step in steps:
        if isinstance(step, Transpose):
            step.streams = any(_is_huge(buffer) == 1 for buffer in buffers_of(step.target))
    inputs = {
        term.array: nest
        for nest in reversed(nests)
        for term in nest.terms
        if isinstance(term, Read) and large_buffer(term.array)
    }
    read = set(map(large_buffer, inputs))
    for position, nest in enumerate(nests):
        for sink in nest.sinks:
            buffer = large_buffer(sink.array) if isinstance(sink, Write) else None
            if isinstance(sink, Write) and buffer and buffer not in read:
                nest.streams[sink.array] = _is_huge(buffer)
                _prefetch(nests[:position], nest, sink.array, 1 - _is_huge(buffer), 0)
    for array, nest in inputs.items():
        following, buffer = scalars.substitute(array.address, advance), large_buffer(array)
        if buffer and following != array.address:
            later = nests[nests.index(nest) + 1 :]
            _prefetch(later, nest, array._replace(address=following), 1, _is_huge(buffer))


def _is_huge(buffer: Buffer) -> Scalar:
    return scalars.less(STREAMED_BYTES, buffer.bytes)


def _prefetch(
    candidates: Sequence[Nest], owner: Nest, array: Array, if_busy: Scalar, if_light: Scalar
) -> None:
    """Has the busiest nest of the owner's shape fetch an array, under one of two conditions."""
    alike = [
        nest
        for nest in candidates
        if _long(nest.shape) == _long(owner.shape) and len(nest.prefetches) < MOST_PREFETCHES
    ]
    if alike and math.prod(owner.shape) * array.dtype.bytes <= LARGEST_PREFETCH_BYTES:
        nest = max(alike, key=Nest.instructions)
        wanted = if_busy if nest.instructions() >= BUSY_INSTRUCTIONS else if_light
        if wanted != 0:
            steps = (s for s, size in zip(array.strides, owner.shape, strict=True) if size > 1)
            strides = tuple(next(steps) if size > 1 else 0 for size in nest.shape)
            nest.prefetches.append((array._replace(strides=strides), wanted))


def _long(shape: Shape) -> list[int]:
    return [size for size in shape if size > 1]
