"""What one task needs of a core's own buffers."""

import functools
import itertools
import math
from typing import NamedTuple

from pypto.chips import Chip
from pypto.compiler.ascend.tiles import (
    DEFAULT_ELEMENTS,
    deciding_ops,
    tiled_value,
    vector_sizes,
)
from pypto.ir import primitives as prim
from pypto.ir.program import Block, Op
from pypto.ir.sizes import round_up
from pypto.ir.source import CubeTile
from pypto.ir.values import Value

UB_BLOCK = 32
FRACTAL = 16
ACCUMULATOR_BYTES = 4


class BufferUse(NamedTuple):
    """`bytes` is one step's need. With `double_buffered`, the next step's data fits beside it."""

    name: str
    bytes: int
    limit: int
    double_buffered: bool


def k_fractal(element_bytes: int) -> int:
    return 2 * FRACTAL if element_bytes == 1 else FRACTAL


def cube_buffers(tile: CubeTile, element_bytes: int, chip: Chip) -> tuple[BufferUse, ...]:
    """L1, L0A, L0B and L0C, for a clipped tile."""
    unit = k_fractal(element_bytes)
    m0, m1, k0, ka, kb, n0, n1 = (round_up(size, unit) for size in (*tile.m, *tile.k, *tile.n))
    outputs = round_up(tile.m[0], FRACTAL) * round_up(tile.n[0], FRACTAL)
    needs = (
        ("L1", (m1 * ka + n1 * kb) * element_bytes, chip.l1_bytes),
        ("L0A", m0 * k0 * element_bytes, chip.l0a_bytes),
        ("L0B", n0 * k0 * element_bytes, chip.l0b_bytes),
        ("L0C", outputs * ACCUMULATOR_BYTES, chip.l0c_bytes),
    )
    return tuple(BufferUse(name, need, limit, 2 * need <= limit) for name, need, limit in needs)


class VectorNeeds(NamedTuple):
    """A task steps through the axes that the grid leaves whole, by the user's tile."""

    steps: int
    peak_bytes: int
    """The most that is alive at once."""
    staged_bytes: int
    """One step's loads and stores, which double buffering needs twice."""
    held_bytes: int
    """The part of the peak that waits, at full length, for a reduction to end."""

    def use(self, chip: Chip) -> BufferUse:
        doubled = self.peak_bytes + self.staged_bytes <= chip.ub_bytes
        return BufferUse("UB", self.peak_bytes, chip.ub_bytes, doubled)


def is_free(op: Op) -> bool:
    """Whether the result is an instruction's scalar or broadcast operand, with no storage."""
    if isinstance(op.primitive, prim.Layout):
        shape = op.operands[0].shape
        moved = [axis for axis in op.primitive.axes if axis is not None and shape[axis] > 1]
        return moved == sorted(moved)
    return isinstance(op.primitive, prim.Fill)


def _whole_elements(block: Block, value: Value) -> int:
    pairs = zip(value.shape, block.axes[value], strict=True)
    return max(1, math.prod(size for size, cut in pairs if cut is None))


def _steps(block: Block) -> tuple[int, int]:
    """The number of steps, and how many elements of the whole axes each takes."""
    untiled = dict(zip(block.ops, block.untiled, strict=True))
    main = deciding_ops(block.ops)[0]
    value = tiled_value(main)
    whole = _whole_elements(block, value)
    if sizes := vector_sizes(untiled[main]):
        axes = zip(value.shape, sizes, block.axes[value], strict=True)
        steps = math.prod(-(-length // size) for length, size, cut in axes if cut is None)
    else:
        steps = min(whole, -(-value.elements // DEFAULT_ELEMENTS))
    steps = max(steps, 1)
    return steps, -(-whole // steps)


# The diagnostics, the cost model and the views each ask, one plan at a time.
@functools.lru_cache(maxsize=256)
def vector_needs(block: Block) -> VectorNeeds:
    steps, stride = _steps(block)
    storage: dict[Value, Value | None] = {}
    born: dict[Value, int] = {}
    last: dict[Value, int] = {}
    for position, op in enumerate(block.ops):
        for operand in op.operands:
            if held := storage[operand]:
                last[held] = position
        if op.result and is_free(op):
            storage[op.result] = storage[op.operands[0]] if op.operands else None
        elif op.result:
            storage[op.result] = op.result
            born[op.result] = last[op.result] = position

    def padded(value: Value) -> int:
        *leading, row = [size for size in value.shape if size != 1] or [1]
        return math.prod(leading) * round_up(row * value.dtype.bytes, UB_BLOCK)

    def one_step(value: Value) -> int:
        whole = _whole_elements(block, value)
        return padded(value) * min(whole, stride) // whole if steps > 1 else padded(value)

    waiting = _waiting(block, storage)
    change = [0] * (len(block.ops) + 1)
    for value, position in born.items():
        op = block.ops[position]
        size = padded(value) if value in waiting else one_step(value)
        # A load is issued when it is first needed, and an elementwise result reuses a dead input.
        if isinstance(op.primitive, prim.Load):
            users = (at for at, o in enumerate(block.ops) if value in map(storage.get, o.operands))
            position = next(users, position)
        in_place = isinstance(op.primitive, prim.Elementwise | prim.Window) and any(
            (held := storage[x]) and last[held] == position and held.bytes >= value.bytes
            for x in op.operands
        )
        change[position + in_place] += size
        change[last[value] + 1] -= size
    copies = (op for op in block.ops if isinstance(op.primitive, prim.Load | prim.Store))
    peak = max(itertools.accumulate(change))
    held_bytes = min(peak, sum(map(padded, waiting)))
    return VectorNeeds(steps, peak, sum(one_step(op.value) for op in copies), held_bytes)


def _waiting(block: Block, storage: dict[Value, Value | None]) -> set[Value]:
    """Values made in one sweep over the reduced axis, and used in a later one."""
    sweep: dict[Value, int] = {}
    first_use: dict[Value, int] = {}
    waiting = set()
    for op in block.ops:
        now = max((sweep[operand] for operand in op.operands), default=0)
        for operand in op.operands:
            if (held := storage[operand]) and first_use.setdefault(held, now) != now:
                waiting.add(held)
        if op.result:
            sweep[op.result] = now + isinstance(op.primitive, prim.Reduce | prim.Sort)
    return waiting
