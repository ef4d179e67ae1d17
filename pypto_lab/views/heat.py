"""The values of any tensor of a block, computed again from the inputs that the Run kept."""

import contextlib
import time
from collections.abc import Sequence

import numpy as np
import torch

from pypto.ir import primitives as prim
from pypto.ir.errors import PyptoRtError
from pypto.ir.interpreter import Interpreter
from pypto.ir.program import Block, Probe, Statement
from pypto.runs.run import Run
from pypto_lab.views import Json
from pypto_lab.views.grids import memory_of, regions

_PIXELS = 256
_PATIENCE_S = 20


class _Reached(Exception):
    """Ends a replay."""


class _Replay(Interpreter):
    """Runs a plan on whole tensors, and stops after `ops` ops of one instance of a block."""

    def __init__(self, run: Run, block: Block | None, instance: int, ops: int) -> None:
        assert run.plan is not None and run.inputs is not None
        super().__init__(run.plan.program, run.inputs.fresh())
        self.block, self.skip, self.ops = block, instance, ops
        self.deadline = time.monotonic() + _PATIENCE_S
        with contextlib.suppress(_Reached):
            self.run(run.plan.program.body)

    def execute(self, statement: Statement) -> None:
        if isinstance(statement, Block):
            if time.monotonic() > self.deadline:
                raise PyptoRtError(f"Too slow: replaying this far takes over {_PATIENCE_S} s.")
            self.skip -= statement is self.block
            if self.skip < 0:
                self.run(statement.untiled[: self.ops])
                raise _Reached
            self.run(statement.untiled)
        elif not isinstance(statement, Probe):  # The real launch has already printed or saved.
            super().execute(statement)


def contents(run: Run, block: Block, operand: int, instance: int) -> torch.Tensor:
    """An operand just after its op, in one instance; an output as the whole launch left it."""
    if reason := run.why_no_values:
        raise PyptoRtError(reason)
    op = block.untiled[operand]
    view = memory_of(op)
    is_output = view and view.buffer.role == "argument" and isinstance(op.primitive, prim.Store)
    replay = _Replay(run, None if is_output else block, instance, operand + 1)
    return replay.array(view) if view else replay.values[op.value]


def heat_map(run: Run, block: Block, operand: int, whole: torch.Tensor, at: Sequence[int]) -> Json:
    """The slice of `whole` through the element `at`, thinned to a drawable size."""
    axes = regions(run, block, operand).axes
    whole = torch.atleast_2d(whole)
    # A slice past the valid part is empty.
    cut = whole[tuple(slice(None) if a in axes else slice(i, i + 1) for a, i in enumerate(at))]
    extent = [cut.shape[axis] if cut.numel() else 0 for axis in axes]
    step = [max(1, -(-size // _PIXELS)) for size in extent]
    data = cut.reshape(extent)[:: step[0], :: step[1]].double().numpy()
    finite = data[np.isfinite(data)]
    return {
        "data": data,
        "size": data.shape,
        "step": step,
        "extent": extent,
        "low": finite.min() if finite.size else 0,
        "high": finite.max() if finite.size else 0,
        "special": finite.size < data.size,
    }
