"""The pass options that hand several tiles to a core as one dispatch."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from pypto.compiler.ascend.tiles import matmul_of
from pypto.ir.program import Block
from pypto.timing.arrays import Ints


class Merging(NamedTuple):
    """How the tiles of each instance of one block are grouped."""

    leader: Ints
    """For each tile, the first tile of its dispatch."""
    shared_operand: int | None = None
    """The matmul operand that several tiles may keep in L1."""
    follows: Any = False
    """For each tile, whether an earlier one of its dispatch has the same shared operand."""


def _setting(block: Block, options: Mapping[str, Any], name: str, ordinal: int) -> Any:
    """An integer key counts the blocks of one unit in program order."""
    settings = block.main_op.origin.settings
    table = options.get(name, settings.pass_options.get(name)) or {}
    keys = (settings.label, ordinal, -1, "DEFAULT")
    return next((table[key] for key in keys if key in table), 1)


def find_merging(
    block: Block, ordinal: int, options: Mapping[str, Any], may_reorder: bool
) -> Merging | None:
    """`options` override the pass options that were in force at the block."""
    name = "vec_nbuffer_setting" if block.unit == "vector" else "cube_nbuffer_setting"
    together = max(1, _setting(block, options, name, ordinal))
    reuse = (
        _setting(block, options, "cube_l1_reuse_setting", ordinal) if block.unit == "cube" else 1
    )
    count, side = (reuse, "auto") if isinstance(reuse, int) else reuse
    if block.tiles == 1 or (together == 1 and count <= 1):
        return None
    tile = np.arange(block.tiles)
    if count <= 1 or not may_reorder:
        return Merging(tile - tile % together)

    operands = matmul_of(block.ops).operands
    grid = [axis.tiles for axis in block.grid]
    idle = [[a for a in range(len(grid)) if a not in block.axes[x]] for x in operands]
    sharers = [math.prod(grid[axis] for axis in axes) for axes in idle]
    saved = [x.bytes * (1 - 1 / min(count, n)) for x, n in zip(operands, sharers, strict=True)]
    shared = {"left": 0, "right": 1}.get(side, int(saved[1] > saved[0]))
    # Visit the tiles so that those with the same shared operand are neighbours.
    order = np.moveaxis(tile.reshape(grid), idle[shared], range(-len(idle[shared]), 0)).ravel()
    starts = tile % sharers[shared] % count == 0
    dispatch = (np.cumsum(starts) - 1) // together
    leader, follows = np.empty_like(tile), np.empty(len(tile), bool)
    leader[order], follows[order] = order[np.searchsorted(dispatch, dispatch)], ~starts
    return Merging(leader, shared, follows)
