"""Computes a launch's values again, with the interpreter."""

from collections.abc import Callable

import torch

from pypto.ir.errors import PyptoRtError
from pypto.ir.interpreter import Interpreter
from pypto.ir.program import Arguments, Op, Probe, Program, Statement, all_ops


class _Found(Exception):
    """Stops a replay that has reached what it was after."""


class _Replay(Interpreter):
    def execute(self, statement: Statement) -> None:
        # A probe prints or saves, and the real launch has done that.
        if not isinstance(statement, Probe):
            super().execute(statement)


def replay(
    program: Program,
    arguments: Arguments,
    observe: Callable[[Op, torch.Tensor], None] | None = None,
) -> None:
    _Replay(program, arguments, observe).run(program.body)


def intermediate(program: Program, arguments: Arguments, op: int, iteration: int) -> torch.Tensor:
    """The valid box of an op's result, the `iteration`-th time that the op runs."""
    wanted = next((o for o in reversed(list(all_ops(program.body))) if o.origin.id == op), None)
    if wanted is None:
        raise PyptoRtError(f"{program.name} has no op with the id {op}.")
    seen = 0

    def observe(current: Op, result: torch.Tensor) -> None:
        nonlocal seen
        if current is wanted:
            if seen == iteration:
                raise _Found(result)
            seen += 1

    try:
        replay(program, arguments, observe)
    except _Found as found:
        return found.args[0].view(wanted.value.dtype.torch)
    message = (
        f"{wanted.origin.name} ran {seen} times in this launch: it has no iteration {iteration}."
    )
    raise PyptoRtError(message, wanted.origin.source)
