"""What each task asks of its core's pipes, in cycles, with all its data in L2."""

import functools
import math
import operator
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pypto.chips import Chip
from pypto.compiler.ascend.buffers import (
    ACCUMULATOR_BYTES,
    FRACTAL,
    UB_BLOCK,
    VectorNeeds,
    cube_buffers,
    is_free,
    k_fractal,
    vector_needs,
)
from pypto.compiler.ascend.tiles import cube_tile, matmul_of, tiled_value
from pypto.ir import primitives as prim
from pypto.ir import scalars
from pypto.ir.program import Op
from pypto.ir.sizes import round_up
from pypto.ir.values import Scalars, Value
from pypto.timing.instances import Instances
from pypto.timing.merging import Merging
from pypto.timing.timeline import PIPES

COPY_IN, TO_L0, CUBE, VECTOR, COPY_OUT = range(len(PIPES))
_MOST_BUFFERS = 4

# Passes over the data at the vector unit's full width. Those of single instructions follow the
# slopes in Huawei's cost model; the others count the instructions of a usual expansion.
_PLAIN_PASSES = 1.7
_PASSES = {
    **dict.fromkeys(("cast", "saturate", "neg", "abs", "floor", "ceil", "trunc", "round"), 1.0),
    **dict.fromkeys(("div", "exp", "log", "sqrt"), 1.9),
    **dict.fromkeys(("exp2", "expm1", "log1p", "copysign"), 4.0),
    **dict.fromkeys(("tanh", "pow", "fmod", "floor_divide"), 10.0),
    **dict.fromkeys(("sin", "cos", "erf", "erfc", "atan2", "gcd"), 25.0),
    "bitcast": 0.0,
}
_SCALAR_OPERAND_PASSES = 1.0
_REDUCE_PASSES, _TRANSPOSE_PASSES, _SCAN_PASSES = 2.0, 4.0, 8.0
# Folding the lanes of one vector into a single number.
_CYCLES_PER_REDUCED_ROW = 7


@dataclass
class Work:
    """One block's tasks. Each amount is a number, or an array that broadcasts to them."""

    pipes: list[Any] = field(default_factory=lambda: [0.0] * len(PIPES))
    steps: Any = 1
    depth: float = 1.0
    """How many steps' inputs fit on the core at once; 1 is no double buffering."""
    overlaps_l0: bool = True
    """Whether the move from L1 to L0 hides behind the cube."""
    overlaps_output: bool = True
    """Whether a step's copy out hides behind the next step."""
    loads: int = 0
    """The first step waits for each in turn."""
    write_latency: float = 0.0
    copied: dict[Op, Any] = field(default_factory=dict)
    """The bytes of each load, store, gather and scatter."""
    extra_read: Any = 0.0
    extra_written: Any = 0.0
    """Bytes spilled, or read again."""
    useful: Any = 0.0
    computed: Any = 0.0
    """Elements, or multiply-adds, without and with padding."""
    flops: Any = 0.0
    peak_cycles: Any = 0.0
    """The useful operations, and the least that one core could take for them."""


def _product(factors: Iterable[Any]) -> Any:
    return functools.reduce(operator.mul, factors, 1.0)


def _ceil(a: Any, b: int) -> Any:
    return -(-a // b)


def _row_bytes(op: Op) -> int:
    """The length of the contiguous pieces that a copy is made of."""
    access, shape = op.primitive, op.value.shape
    if isinstance(access, prim.Load | prim.Store):
        runs = list(zip(access.region.view.strides, shape, strict=True))
    else:
        assert isinstance(access, prim.Gather | prim.Scatter)
        indices = op.operands[isinstance(access, prim.Scatter) :]
        runs = [
            (stride, shape[along.axis])
            for stride, along in zip(access.view.strides, access.coordinates, strict=True)
            if along and all(index.shape[along.axis] == 1 for index in indices)
        ]
    length = 1
    for stride, size in sorted((a, b) for a, b in runs if isinstance(a, int)):
        if stride == length:
            length *= size
    return max(length, 1) * op.value.dtype.bytes


def _add_copies(work: Work, chip: Chip, write_rate: float) -> None:
    for op, amount in work.copied.items():
        row = _row_bytes(op)
        # One short piece is only latency, which is counted apart.
        stretch = max(1.0, chip.burst_bytes / row) if row < op.value.bytes else 1.0
        if op.result:
            work.pipes[COPY_IN] = work.pipes[COPY_IN] + amount * (stretch / chip.l2_read_rate)
        else:
            work.pipes[COPY_OUT] = work.pipes[COPY_OUT] + amount * (stretch / write_rate)
    work.loads = loads = sum(op.result is not None for op in work.copied)
    issue = work.steps * chip.issue_cycles
    work.pipes[COPY_IN] = work.pipes[COPY_IN] + loads * issue + work.extra_read / chip.l2_read_rate
    work.pipes[COPY_OUT] = (
        work.pipes[COPY_OUT] + chip.issue_cycles + work.extra_written / write_rate
    )
    work.write_latency = chip.write_latency_cycles


def _copied(instances: Instances) -> dict[Op, Any]:
    copied = {}
    for op in instances.block.ops:
        match op.primitive:
            case prim.Load(region) | prim.Store(region):
                extent = region.extent
            case prim.Gather() | prim.Scatter():
                extent = op.value.valid
            case _:
                continue
        copied[op] = _product(map(instances.evaluate, extent)) * op.value.dtype.bytes
    return copied


def _passes(op: Op, constants: set[Value]) -> float:
    match op.primitive:
        case prim.Elementwise(fn):
            plain = _PLAIN_PASSES if constants.isdisjoint(op.operands) else _SCALAR_OPERAND_PASSES
            return _PASSES.get(fn, plain)
        case prim.Reduce(kind):
            return _REDUCE_PASSES * (2 if kind.startswith("arg") else 1)
        case prim.Scan():
            return _SCAN_PASSES
        case prim.Sort(axis):
            return _SCAN_PASSES * math.log2(max(op.operands[0].shape[axis], 2))
        case prim.Layout():
            return _TRANSPOSE_PASSES
    return 1.0


def _is_arithmetic(op: Op) -> bool:
    if isinstance(op.primitive, prim.Elementwise):
        return op.primitive.fn not in ("cast", "bitcast")
    return isinstance(op.primitive, prim.Reduce | prim.Scan | prim.Sort)


def vector_work(instances: Instances, chip: Chip) -> Work:
    block = instances.block
    needs = vector_needs(block)
    work = Work(steps=needs.steps, copied=_copied(instances))
    if needs.use(chip).double_buffered:
        work.depth = 2.0
    work.overlaps_output = work.depth > 1
    work.extra_read = work.extra_written = spilled = _spilled(needs, chip)

    constants = {op.value for op in block.ops if isinstance(op.primitive, prim.Fill)}
    passes: dict[tuple[Scalars, int], float] = defaultdict(float)
    operations: Counter[tuple[Scalars, int]] = Counter()
    instructions, cycles = 0, 0.0
    for op in block.ops:
        if op in work.copied or is_free(op):
            continue
        value = tiled_value(op)
        width = max(x.dtype.bytes for x in (*op.operands, op.value))
        sizes = tuple(v for v, size in zip(value.valid, value.shape, strict=True) if size != 1)
        passes[sizes or (1,), width] += _passes(op, constants)
        operations[sizes or (1,), width] += _is_arithmetic(op)
        instructions += 1
        if isinstance(op.primitive, prim.Reduce) and op.primitive.axis == len(value.shape) - 1:
            rows = _product(map(instances.evaluate, op.value.valid))
            cycles = cycles + rows * _CYCLES_PER_REDUCED_ROW
    for (valid, width), count in passes.items():
        *leading, row = map(instances.evaluate, valid)
        flops = _product(leading) * row * operations[valid, width]
        work.flops = work.flops + flops
        work.peak_cycles = work.peak_cycles + flops * (width / chip.vector_rate)
        rows = _product(leading) * count
        padded = rows * round_up(row, UB_BLOCK // width)
        work.useful, work.computed = work.useful + rows * row, work.computed + padded
        cycles = cycles + padded * (width / chip.vector_rate)
    work.pipes[VECTOR] = cycles + instructions * needs.steps * chip.issue_cycles
    _add_copies(work, chip, chip.vector_write_rate)
    if spilled:
        work.write_latency += chip.write_latency_cycles + chip.read_latency_cycles
    return work


def _spilled(needs: VectorNeeds, chip: Chip) -> float:
    """Held rows go out once; whatever else does not fit, on every step."""
    excess = max(0, needs.peak_bytes - chip.ub_bytes)
    once = min(excess, needs.held_bytes)
    return once + (excess - once) * needs.steps


def cube_work(instances: Instances, chip: Chip, merging: Merging | None) -> Work:
    block = instances.block
    op, tile = matmul_of(block.ops), cube_tile(matmul_of(block.untiled))
    assert isinstance(op.primitive, prim.Matmul)
    left, right = op.operands
    width = left.dtype.bytes
    *batch, m, n = map(instances.evaluate, op.value.valid)
    k_left = left.valid[-1 - op.primitive.a_transposed]
    k = instances.evaluate(scalars.minimum(k_left, right.valid[-2 + op.primitive.b_transposed]))
    batches = _product(batch) * (m > 0) * (n > 0)

    def cut(size: Any, piece: int, unit: int) -> tuple[Any, Any]:
        """The number of L0 pieces, and their total length once each is padded."""
        padded = size // piece * round_up(piece, unit) + round_up(size % piece, unit)
        return _ceil(size, piece), padded

    (m_pieces, m_padded), (n_pieces, n_padded) = (
        cut(m, tile.m[0], FRACTAL),
        cut(n, tile.n[0], FRACTAL),
    )
    k_pieces, k_padded = cut(k, tile.k[0], k_fractal(width))
    l1, l0a, l0b, l0c = cube_buffers(tile, width, chip)
    work = Work(steps=np.maximum(batches * _ceil(k, min(tile.k[1:])), 1), copied=_copied(instances))
    work.useful, work.computed = batches * m * k * n, batches * m_padded * k_padded * n_padded
    work.overlaps_l0 = l0a.double_buffered and l0b.double_buffered
    work.overlaps_output = l0c.double_buffered

    macs = {1: chip.cube_macs_int8, 2: chip.cube_macs_fp16}.get(width, chip.cube_macs_fp32)
    work.flops, work.peak_cycles = 2 * work.useful, work.useful / macs
    issue = batches * m_pieces * k_pieces * n_pieces * chip.issue_cycles
    work.pipes[CUBE] = work.computed / (macs * chip.cube_efficiency) + issue
    moved = m_padded * n_pieces / chip.l0a_rate + n_padded * m_pieces / chip.l0b_rate
    work.pipes[TO_L0] = batches * k_padded * width * moved + 2 * issue

    loads = [_load_of(operand, block.ops) for operand in op.operands]
    room, streamed = chip.l1_bytes, l1.bytes
    if merging and merging.shared_operand is not None and loads[0] is not loads[1]:
        side = merging.shared_operand
        resident = op.operands[side].bytes
        other = (tile.n[1] * tile.k[2], tile.m[1] * tile.k[1])[side] * width
        if resident + other <= room:
            room, streamed = room - resident, other
            first = ~merging.follows.reshape(instances.shape[1:])
            work.copied[loads[side]] = work.copied[loads[side]] * first
    if 2 * streamed <= room:
        work.depth = min(_MOST_BUFFERS, room / streamed)
    work.extra_read = work.extra_written = max(0, l1.bytes - l1.limit) * work.steps

    # Where neither all outputs fit L0C nor all of K fits L1, each output reads its inputs anew.
    outputs = round_up(tile.m[1], FRACTAL) * round_up(tile.n[1], FRACTAL) * ACCUMULATOR_BYTES
    if outputs > chip.l0c_bytes and left.bytes + right.bytes > max(chip.l1_bytes, l1.bytes):
        again = m * np.maximum(n_pieces - 1, 0) + n * np.maximum(m_pieces - 1, 0)
        work.extra_read = work.extra_read + batches * k * width * again
    _add_copies(work, chip, chip.cube_write_rate)
    return work


def _load_of(value: Value, ops: tuple[Op, ...]) -> Op:
    op = next(op for op in ops if op.result is value)
    return _load_of(op.operands[0], ops) if op.operands else op
