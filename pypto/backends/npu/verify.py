"""Compares what a card computed with a reference."""

from __future__ import annotations

from pypto.ir import dtypes
from pypto.ir import primitives as prim
from pypto.ir.errors import VerifyError
from pypto.ir.interpreter import Interpreter
from pypto.ir.program import Arguments, Program, all_ops

# One flipped rounding of an intermediate moves a result by about the narrowest type's last bit.
_TOLERANCES = {dtypes.BF16: 2**-6, dtypes.FP16: 2**-9, dtypes.FP32: 1e-4}
_STEPS = ("floor", "ceil", "trunc", "round", "saturate")


def compare(program: Program, before: Arguments, actual: Arguments, expected: Arguments) -> None:
    """Raises `VerifyError` for the first parameter that differs by more than rounding explains.

    A float may be off by a tolerance of its own size plus a typical one. Where the program
    rounds floats to whole numbers, one element in a hundred may have fallen on the other side.
    """
    ops = list(all_ops(program.body))
    tolerance = max((_TOLERANCES.get(op.value.dtype, 0.0) for op in ops), default=0.0)
    rounds = any(
        op.primitive.fn in _STEPS
        or (
            op.primitive.fn == "cast"
            and op.operands[0].dtype.is_float
            and op.value.dtype.is_integer
        )
        for op in ops
        if isinstance(op.primitive, prim.Elementwise)
    )
    if rounds:  # A value quantised to 8 bits may be a step away, and so may what follows from it.
        tolerance = max(tolerance, 2**-6)
    memories = [Interpreter(program, side) for side in (before, actual, expected)]
    for name, view in program.parameters:
        if view.buffer not in program.written:
            continue
        old, got, want = (memory.array(view) for memory in memories)
        wrong = got != want
        if not wrong.any():
            continue
        error = (got.double() - want.double()).abs()
        if view.dtype.is_float:
            size = want.double().abs().nan_to_num(0.0, 0.0)
            # Only of what was written: the rest may hold anything.
            typical = size[(want != old) & (size > 0)].median().nan_to_num()
            close = error <= tolerance * (size + typical)
            wrong &= ~(close | (got.isnan() & want.isnan()))
        if rounds and (error[wrong] <= 1).all() and wrong.sum() <= max(1, wrong.numel() // 100):
            continue
        if wrong.any():
            at = tuple(wrong.nonzero()[0].tolist())
            raise VerifyError(
                f"{program.name}: the card and the CPU disagree on {int(wrong.sum()):,} of the "
                f"{wrong.numel():,} elements of `{name}`. At {list(at)} the card gives "
                f"{got[at].item()} and the CPU {want[at].item()}. Your tensors are unchanged. "
                "Please report this with the output of `python -m pypto doctor`; "
                "PYPTO_NPU_VERIFY=0 skips the comparison.",
                program.source,
            )
