"""Compares what a card computed with a reference."""

from collections.abc import Iterable

import torch

from pypto.backends.npu import ties
from pypto.ir.errors import VerifyError
from pypto.ir.interpreter import Interpreter
from pypto.ir.program import Arguments, Program, all_ops


def compare(program: Program, before: Arguments, actual: Arguments, expected: Arguments) -> None:
    """Raises `VerifyError` for the first parameter that differs by more than rounding explains.

    A float may be off by a tolerance of its own size plus a typical one. Anything more must be
    down to a near tie, where the program rounds a float to a whole number.
    """
    types = {op.value.dtype for op in all_ops(program.body)}
    tolerance = max((ties.NOISE.get(dtype, 0.0) for dtype in types), default=0.0)
    memories = [Interpreter(program, side) for side in (before, actual, expected)]
    for name, view in program.parameters:
        if view.buffer not in program.written:
            continue
        old, got, want = (memory.array(view) for memory in memories)
        wrong = got != want
        if not wrong.any():
            continue
        error = (got.double() - want.double()).abs()
        scale = torch.zeros(())
        if view.dtype.is_float:
            size = want.double().abs().nan_to_num(0.0, 0.0)
            # Only of what was written: the rest may hold anything.
            scale = size + size[(want != old) & (size > 0)].median().nan_to_num()
            wrong &= ~((error <= tolerance * scale) | (got.isnan() & want.isnan()))
        steps = error[wrong & ~(error <= ties.QUANTISED_NOISE * scale)]
        if wrong.any() and (steps <= 1).all() and len(steps) <= max(1, wrong.numel() // 100):
            excess = error - tolerance * scale
            wrong = _unexplained(wrong, excess, ties.spreads(program, before, view))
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


def _unexplained(
    wrong: torch.Tensor, excess: torch.Tensor, spreads: Iterable[torch.Tensor]
) -> torch.Tensor:
    """Without the elements that ties move, if they are off by no more than ties move any."""
    for spread in spreads:
        wrong = wrong & ~((spread > 0) & (excess <= spread.max()))
        if not wrong.any():
            break
    return wrong
