"""Cuts a long nest into parts for several threads, where its block has only one tile.

The parts do not depend on the number of threads, so neither do the results.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

from pypto.backends.cpu import effort
from pypto.backends.cpu.schedule import Schedule
from pypto.backends.cpu.terms import Fold, Nest, Parts, Put, Step, own_axes
from pypto.ir import dtypes, scalars
from pypto.ir.scalars import Var
from pypto.ir.sizes import round_up

MOST_PARTS = 64
_WHOLE_VECTORS = 64


def share_nests(schedule: Schedule) -> None:
    schedule.steps = [
        shared
        for step in schedule.steps
        for shared in (_share(step, schedule) if isinstance(step, Nest) else [step])
    ]


def _share(nest: Nest, schedule: Schedule) -> Iterator[Step]:
    cycles = math.prod(nest.shape) * (nest.instructions() + len(nest.sinks)) // 24
    wanted = min(2 * (cycles // effort.PARALLEL_CYCLES), MOST_PARTS)
    serial = any(isinstance(sink, Fold) and sink.is_serial for sink in nest.sinks)
    axes = [
        axis
        for axis, size in enumerate(nest.shape)
        if size >= 8 and not (serial and axis == nest.folded)
    ]
    if not wanted or not axes or any(isinstance(sink, Put) for sink in nest.sinks):
        yield nest
        return
    axis = axes[0]
    size = -(-nest.shape[axis] // wanted)
    if math.prod(nest.shape[axis + 1 :]) == 1:
        size = round_up(size, _WHOLE_VECTORS)
    count = -(-nest.shape[axis] // size)
    index = Var("part", 0, count - 1)
    shape, valid = list(nest.shape), list(nest.valid)
    shape[axis], valid[axis] = size, scalars.clamp(valid[axis] - index * size, size)
    part = replace(nest, shape=tuple(shape), valid=tuple(valid), origin={axis: index * size})
    shape[axis] = valid[axis] = count
    totals = Nest(tuple(shape), tuple(valid), axis)
    part.sinks = []
    for sink in nest.sinks:
        if isinstance(sink, Fold) and axis == nest.folded:
            dtype = sink.array.dtype
            wide = dtypes.FP32 if dtype.is_float and dtype.bytes < 4 else dtype
            partials = schedule.allocate(totals.shape, wide).along(
                own_axes(totals.shape), len(shape)
            )
            totals.sinks.append(sink._replace(term=totals.read(partials)))
            own = partials.at([0] * axis + [index])
            strides = tuple(0 if a == axis else stride for a, stride in enumerate(own.strides))
            sink = sink._replace(array=own._replace(strides=strides))
        part.sinks.append(sink)
    yield Parts(part, index, count, cycles)
    if totals.sinks:
        yield totals
