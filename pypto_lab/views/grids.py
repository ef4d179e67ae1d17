"""The region of each tensor that each task of a block touches."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pypto.compiler.ascend import AscendTarget
from pypto.ir import primitives as prim
from pypto.ir.program import Block, Op, Program
from pypto.ir.scalars import Scalar
from pypto.ir.values import View
from pypto.runs.run import Run
from pypto.timing.arrays import Ints
from pypto_lab.views import Json

_TOGETHER = 4


class Regions(NamedTuple):
    """A row for each task of a block, and a column for each axis: at least two."""

    task: Ints
    offsets: Ints
    extent: Ints
    shape: tuple[int, ...]
    tile: tuple[int, ...]

    @property
    def axes(self) -> list[int]:
        """The two axes worth drawing. The others are sliced."""
        interest = [(tile > 1, size > 1) for tile, size in zip(self.tile, self.shape, strict=True)]
        return sorted(sorted(range(len(interest)), key=interest.__getitem__)[-2:])


def memory_of(op: Op) -> View | None:
    """The tensor in memory that the op reads or writes a box of."""
    return op.primitive.region.view if isinstance(op.primitive, prim.Load | prim.Store) else None


def operands(program: Program, block: Block) -> list[Json]:
    """One for each of the block's ops: the tensor that it reads or writes, or else its result."""
    parameters = {view: name for name, view in reversed(program.parameters)}

    def describe(op: Op) -> Json:
        if view := memory_of(op):
            access = "read" if isinstance(op.primitive, prim.Load) else "written"
            name = parameters.get(view, view.buffer.name)
            return {"name": name, "access": access, "isArgument": view.buffer.role == "argument"}
        step = getattr(op.primitive, "fn", None) or getattr(op.primitive, "kind", None)
        step = step or type(op.primitive).__name__.lower()
        return {"name": f"{op.value.name} = {step}" if op.value.name else step, "access": None}

    return [{**describe(op), "op": op.origin.id} for op in block.ops]


def foremost(block: Block) -> list[int]:
    """The few operands to show together: the caller's tensors, then the largest in memory."""
    weights = {
        at: (view.buffer.role == "argument", op.value.elements)
        for at, op in enumerate(block.ops)
        if (view := memory_of(op))
    }
    return sorted(sorted(weights, key=weights.__getitem__, reverse=True)[:_TOGETHER])


def regions(run: Run, block: Block, operand: int) -> Regions:
    assert run.topology is not None
    op = block.ops[operand]
    instances = run.topology.instances[block.id]

    def columns(scalars: Sequence[Scalar], filler: int) -> Ints:
        padded = [*[filler] * (2 - len(scalars)), *scalars]
        return np.stack([instances.per_task(scalar) for scalar in padded], axis=1)

    if isinstance(op.primitive, prim.Load | prim.Store):
        region = op.primitive.region
        offsets, extent, shape = region.offsets, region.extent, region.view.shape
    else:
        cuts = (None if axis is None else block.grid[axis] for axis in block.axes[op.value])
        offsets = tuple(cut.index * cut.size if cut else 0 for cut in cuts)
        extent, shape = op.value.valid, block.untiled[operand].value.shape
    tile = (*[1] * (2 - len(op.value.shape)), *op.value.shape)
    sizes = tuple(columns(shape, 1).max(axis=0, initial=0).tolist())
    return Regions(instances.tasks, columns(offsets, 0), columns(extent, 1), sizes, tile)


def grid(run: Run, block: Block, operand: int) -> Json:
    op = block.ops[operand]
    found = regions(run, block, operand)
    view = memory_of(op)
    rank = len(found.shape)
    return {
        **found._asdict(),
        "axes": found.axes,
        "dtype": op.value.dtype.label,
        # Only the caller's tensors are the same memory in every iteration.
        "perInstance": view is None or view.buffer.role != "argument",
        **(_matmul_role(run, block, op) if found.axes == [rank - 2, rank - 1] else {}),
    }


def _matmul_role(run: Run, block: Block, op: Op) -> Json:
    """Which of M, K and N a matmul's operand or result spans, and its L1 and L0 tiles."""
    matmul = block.main_op
    if not isinstance(matmul.primitive, prim.Matmul):
        return {}
    producers = {other.result: other for other in block.ops}

    def feeds(operand: int) -> bool:
        value = matmul.operands[operand]
        while value is not op.value and len(producers[value].operands) == 1:
            value = producers[value].operands[0]
        return value is op.value and value.shape[-2:] == matmul.operands[operand].shape[-2:]

    if feeds(0):
        letters, k_level = "KM" if matmul.primitive.a_transposed else "MK", 1
    elif feeds(1):
        letters, k_level = "NK" if matmul.primitive.b_transposed else "KN", 2
    elif op.value.shape[-2:] == matmul.value.shape[-2:]:
        letters, k_level = "MN", 1
    else:
        return {}
    role: Json = {"letters": "×".join(letters)}
    if run.plan and isinstance(run.plan.target, AscendTarget):
        tile = run.plan.target.cube_tile(block)
        sizes = {"M": tile.m, "N": tile.n, "K": (tile.k[0], tile.k[k_level])}
        role["levels"] = {f"L{level}": [sizes[x][level] for x in letters] for level in (0, 1)}
    return role
