"""Rough costs. They decide what to recompute and what is worth a second thread, never a value."""

from collections.abc import Iterable

from pypto.backends.cpu import machine
from pypto.backends.cpu.context import Sharing
from pypto.ir import primitives as prim
from pypto.ir import scalars
from pypto.ir.program import Block, Body, If, Loop, Op, Statement, walk
from pypto.ir.scalars import Scalar

PARALLEL_CYCLES = 32_000
"""Less work than this is done before other threads could help."""
BALANCED_CYCLES = 1_000_000
"""With less work than this, evening out the threads costs more than it saves."""
TURN_CYCLES = 3_000
"""An iteration needs this much work for each time that it waits for another thread's."""
TIMED_CYCLES = 1_000
"""Reading the clock costs little beside this much work."""
BRIEF_CYCLES = 10**7
"""Less work than this is over before anyone could interrupt it."""
ASSUMED_TRIPS = 16

_INSTRUCTIONS = {
    "bitcast": 0,
    **dict.fromkeys(("div", "sqrt", "saturate"), 5),
    **dict.fromkeys(("exp", "exp2"), 12),
    **dict.fromkeys(("expm1", "log", "log1p", "tanh", "sin", "cos", "erf", "erfc"), 25),
    **dict.fromkeys(("pow", "atan2", "fmod", "floor_divide", "gcd"), 80),
}


def instructions(fn: str) -> int:
    """About how many vector instructions an elementwise function takes."""
    return _INSTRUCTIONS.get(fn, 1)


def op_cycles(op: Op) -> int:
    elements = max(value.elements for value in (op.value, *op.operands))
    lanes = machine.current().lanes
    match op.primitive:
        case prim.Matmul(a_transposed):
            depth = op.operands[0].shape[-2 if a_transposed else -1]
            return op.value.elements * depth * 2 // (3 * lanes) + elements // 8
        case prim.Elementwise(fn):
            return elements * instructions(fn) // (2 * lanes)
        case prim.Sort():
            return elements * 8
        case prim.Scan() | prim.Gather() | prim.Scatter():
            return elements // 2
        case prim.Load() | prim.Store() | prim.Reduce():
            return elements * 4 // (3 * lanes)
    return 0


def sharing(cycles: Scalar) -> Scalar:
    """For items that are alike, and take this long in all."""
    return scalars.select(scalars.less(cycles, BALANCED_CYCLES), Sharing.FIXED, Sharing.BALANCED)


def trips(loop: Loop) -> int | None:
    if isinstance(loop.start, int) and isinstance(loop.stop, int) and isinstance(loop.step, int):
        return max(-((loop.start - loop.stop) // loop.step), 0)
    return None


def is_balanced(count: Scalar, threads: Scalar) -> Scalar:
    return scalars.less(scalars.ceil_div(count, threads) * threads * 3, count * 4)


def beats_tiles(loop: Loop, count: Scalar, threads: Scalar) -> Scalar:
    """Whether that many tasks keep the threads busier than sharing what is inside each would."""
    inner = (s for s in walk(loop.body) if isinstance(s, Block | Loop))
    if all(isinstance(s, Block) and cycles([s]) < PARALLEL_CYCLES for s in inner):
        return scalars.less(1, count)
    return is_balanced(count, threads)


def shares_well(body: Body, threads: int) -> bool:
    """Whether nearly all the work is in blocks that keep every thread busy for long."""
    blocks = [statement for statement in walk(body) if isinstance(statement, Block)]
    work = [(cycles([block]), block.tiles) for block in blocks]
    shared = sum(n for n, tiles in work if n > 50 * PARALLEL_CYCLES and tiles >= threads)
    return shared > 0.95 * sum(n for n, _ in work)


def cycles(body: Iterable[Statement]) -> int:
    total = 0
    for statement in body:
        match statement:
            case Block(ops=ops):
                total += statement.tiles * (sum(map(op_cycles, ops)) + 40)
            case Loop():
                count = trips(statement)
                total += cycles(statement.body) * (ASSUMED_TRIPS if count is None else count)
            case If(_, then, otherwise):
                total += max(cycles(then), cycles(otherwise))
    return total + 2
