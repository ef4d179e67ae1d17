"""Leads from the elements that failed a check to the tile, task and line that wrote them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch

from pypto.ir import primitives as prim
from pypto.ir.program import Block, Op
from pypto.ir.values import View
from pypto.runs.checking import Mismatch
from pypto.runs.run import Run
from pypto.timing.arrays import Ints
from pypto_lab.views import Json
from pypto_lab.views.grids import memory_of, regions
from pypto_lab.views.source import SourceLines

_MARKS = 20_000
_EXAMPLES = 3


def _number(element: torch.Tensor) -> str:
    """With digits enough to show any difference that fails a check."""
    is_short = element.is_floating_point() and element.dtype != torch.float64
    return f"{element.item():.5g}" if is_short else str(element.item())


class Wrong(NamedTuple):
    """What is kept of a `Mismatch`: its size does not follow the tensor's."""

    name: str
    shape: tuple[int, ...]
    total: int
    flat: Ints
    """Row-major positions of wrong elements, evenly thinned."""
    examples: dict[int, str]
    """By position, a few of them in words."""

    @staticmethod
    def of(mismatch: Mismatch) -> Wrong:
        shape = tuple(mismatch.wrong.shape)
        flat = np.flatnonzero(mismatch.wrong.numpy())
        examples = {}
        for position in flat[np.linspace(0, len(flat) - 1, _EXAMPLES).astype(int)].tolist():
            at = tuple(map(int, np.unravel_index(position, shape)))
            actual, expected = _number(mismatch.actual[at]), _number(mismatch.expected[at])
            examples[position] = f"{mismatch.name}{list(at)} is {actual}, not {expected}"
        return Wrong(mismatch.name, shape, len(flat), flat[:: -(-len(flat) // _MARKS)], examples)

    @property
    def gist(self) -> str:
        """For printing: the exact count and the values' last digits differ between processors."""
        percent = np.format_float_positional(
            100 * self.total / np.prod(self.shape), precision=2, fractional=False, trim="-"
        )
        first = [int(index) for index in np.unravel_index(self.flat[0], self.shape)]
        return f"about {percent}% of {self.name} is wrong, first at {self.name}{first}"

    def __str__(self) -> str:
        return f"{self.total:,} of {np.prod(self.shape):,} elements of {self.name} are wrong"


def _parameter(run: Run, wrong: Wrong) -> View:
    assert run.program is not None
    return dict(run.program.parameters)[wrong.name]


def coordinates(run: Run, wrong: Wrong, op: Op, shape: tuple[int, ...], flat: Ints) -> Ints:
    """Where these wrong elements lie in what `op` stores to, which may be a reshape."""
    view, parameter = memory_of(op), _parameter(run, wrong)
    none = np.zeros((0, len(shape)), np.int64)
    if not view or not isinstance(op.primitive, prim.Store) or view.buffer is not parameter.buffer:
        return none
    if view != parameter and not (view.is_dense and parameter.is_dense):
        return none
    flat = (flat * parameter.dtype.bytes + parameter.start - view.start) // view.dtype.bytes
    inside = flat[(flat >= 0) & (flat < np.prod(shape))]
    return np.stack(np.unravel_index(inside, shape), axis=1) if len(inside) else none


def _writes(run: Run, wrong: Wrong) -> Iterator[tuple[Block, int, Op]]:
    assert run.plan is not None and run.topology is not None
    buffer = _parameter(run, wrong).buffer
    for block in run.plan.blocks:
        for index, op in enumerate(block.ops):
            scattered = op.primitive.view if isinstance(op.primitive, prim.Scatter) else None
            view = scattered or memory_of(op)
            if not op.result and view and view.buffer is buffer and block.id in run.topology.block:
                yield block, index, op


def _writer(run: Run, wrong: Wrong, position: int) -> tuple[int | None, Block, Op] | None:
    """The last task whose region holds the element; else a scatter, whose regions are data."""
    stores, scatters = [], []
    for block, index, op in _writes(run, wrong):
        if isinstance(op.primitive, prim.Scatter):
            scatters.append((None, block, op))
            continue
        found = regions(run, block, index)
        for at in coordinates(run, wrong, op, found.shape, np.array([position])):
            holds = ((found.offsets <= at) & (at < found.offsets + found.extent)).all(axis=1)
            stores += [(int(task), block, op) for task in found.task[holds][-1:]]
    if stores:
        return max(reversed(stores), key=lambda store: store[0])
    return scatters[-1] if scatters else None


def trail(run: Run, lines: SourceLines, wrong: Wrong) -> Json:
    examples, blocks = [], []
    for position, text in wrong.examples.items():
        example: Json = {"text": text, "task": None, "line": None}
        if writer := _writer(run, wrong, position):
            task, block, op = writer
            example.update(task=task, op=op.origin.id, line=lines.of(op.origin.source))
            blocks.append(block.id)
        examples.append(example)
    blocks += [block.id for block, _, _ in _writes(run, wrong)]
    return {"summary": f"{wrong}.", "examples": examples, "block": next(iter(blocks), None)}
