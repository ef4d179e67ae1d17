"""Finds the results that hang on a near tie: a float that a card may round the other way."""

import collections
import contextlib
from collections.abc import Iterator

import torch

from pypto.ir import dtypes
from pypto.ir import primitives as prim
from pypto.ir.errors import PyptoRtError
from pypto.ir.interpreter import Interpreter
from pypto.ir.program import Arguments, Op, Program, Statement, all_ops, reads, writes
from pypto.ir.values import Buffer, Value, View

# One flipped rounding of an intermediate moves a result by about the narrowest type's last bit.
NOISE = {dtypes.BF16: 2**-6, dtypes.FP16: 2**-9, dtypes.FP32: 1e-4}
QUANTISED_NOISE = 2**-6
"""A value quantised to 8 bits may be a step away, and so may what follows from it."""
_ROUNDINGS = ("floor", "ceil", "trunc", "round", "saturate")
# The ties of one sum can cancel. A smaller nudge moves fewer of them.
_NUDGES = (1, 1 / 16, 1 / 256)


def _rounds(op: Op) -> bool:
    if not (isinstance(op.primitive, prim.Elementwise) and op.operands[0].dtype.is_float):
        return False
    return op.primitive.fn in _ROUNDINGS or (
        op.primitive.fn == "cast" and op.value.dtype.is_integer
    )


def _doubtful_roundings(program: Program) -> dict[Op, float]:
    """Each rounding of a computed float, with the share by which the card's float may differ."""
    ops = list(all_ops(program.body))
    noise: dict[Value | Buffer, float] = collections.defaultdict(float)
    before = None
    while before != noise:
        before = dict(noise)
        for op in ops:
            sources: list[Value | Buffer] = [*op.operands, *(view.buffer for view in reads(op))]
            found = max((noise[source] for source in sources), default=0.0)
            if _rounds(op):
                found = found and QUANTISED_NOISE
            elif isinstance(op.primitive, prim.Elementwise | prim.Reduce | prim.Scan | prim.Matmul):
                found = max(found, NOISE.get(op.value.dtype, 0.0))
            target = op.result or writes(op)[0].buffer
            noise[target] = max(noise[target], found)
    return {op: noise[op.operands[0]] for op in ops if _rounds(op) and noise[op.operands[0]]}


class _Nudged(Interpreter):
    """Moves what each of some roundings is given by a share of its size and of a typical size."""

    def __init__(self, program: Program, before: Arguments, shares: dict[Op, float]) -> None:
        super().__init__(program, Arguments(tuple(x.clone() for x in before.memory), before.sizes))
        self.shares = shares
        # A nudge may push an index out of range. What is then left unwritten counts as moved.
        with contextlib.suppress(PyptoRtError):
            self.run(program.body)

    def execute(self, statement: Statement) -> None:
        if not (isinstance(statement, Op) and statement in self.shares):
            super().execute(statement)
            return
        (operand,) = statement.operands
        given = self.values[operand]
        # Whole numbers have been rounded already, as in the second half of a cast.
        if (given.frac().abs() > 0).any():
            size = given.abs().nan_to_num(0.0, 0.0)
            self.values[operand] = given + self.shares[statement] * (size + size.median())
        super().execute(statement)
        self.values[operand] = given


def spreads(program: Program, before: Arguments, view: View) -> Iterator[torch.Tensor]:
    """How far each element of the view moves between ties that fall down and ties that fall up."""
    doubtful = _doubtful_roundings(program)
    for nudge in _NUDGES if doubtful else ():
        down, up = (
            _Nudged(program, before, {op: by * share for op, share in doubtful.items()}).array(view)
            for by in (-nudge, nudge)
        )
        yield (up.double() - down.double()).abs().nan_to_num(0.0)
