"""The tile shapes worth trying at a site, from its operands and the chip's buffers."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from pypto.chips import Chip
from pypto.compiler.ascend.tiles import Product, deciding_ops, matmul_of, tiled_value
from pypto.ir.program import Block
from pypto.ir.sizes import round_up
from pypto.ir.source import CubeTile, TileShape, TileSite

Shapes = dict[TileShape, int]
"""Each with about the number of tasks that it makes."""

_BLOCK_BYTES = 32
_FRACTAL = 16
# Far more tasks than this only wait for the schedulers, and are slow to simulate.
_TASKS_PER_CORE, _TIMES_FEWEST = 16, 8


def _sizes(extent: int, multiple: int, cores: int) -> list[int]:
    """Powers of two, the sizes halfway between, and those that give every core the same share."""
    usual = [factor << power for power in range(extent.bit_length()) for factor in (1, 3)]
    shares = [-(-extent // parts) for parts in (1, cores)]
    sizes = {size for size in usual if size < extent and size % multiple == 0}
    return sorted(sizes | {round_up(max(size, 1), multiple) for size in shares})


def _not_too_fine(tasks: Shapes, cores: int) -> Shapes:
    limit = max(_TASKS_PER_CORE * cores, _TIMES_FEWEST * min(tasks.values(), default=0))
    return {shape: count for shape, count in tasks.items() if count <= limit}


def _tiles(extents: Sequence[int], sizes: Sequence[int]) -> int:
    return math.prod(-(-extent // size) for extent, size in zip(extents, sizes, strict=False))


def vector_shapes(sites: Sequence[TileSite], runs: Mapping[Block, int], chip: Chip) -> Shapes:
    """`runs` says how often each block of the plan is executed."""
    operands: set[tuple[tuple[int, ...], int]] = set()
    grids: Counter[tuple[int, ...]] = Counter()
    for block, count in runs.items():
        ops = deciding_ops(block.untiled) if block.unit == "vector" else []
        if ops := [op for op in ops if op.origin.settings.vector in sites]:
            operands |= {(x.shape, min(x.dtype.bytes, 4)) for x in map(tiled_value, ops)}
            # A reduced axis stays inside one task, whatever its tile size.
            cuts = block.axes[tiled_value(block.ops[block.untiled.index(ops[0])])]
            pairs = zip(tiled_value(ops[0]).shape, cuts, strict=True)
            grids[tuple(1 if cut is None else size for size, cut in pairs)] += count
    if not operands:
        return {}
    rank = max(len(shape) for shape, _ in operands)
    rank = max(rank, *(len(site.shape) for site in sites))
    axes = []
    for axis in range(rank):
        extent = max((shape[axis] for shape, _ in operands if axis < len(shape)), default=1)
        widths = [width for shape, width in operands if len(shape) == axis + 1]
        multiple = _BLOCK_BYTES // max(widths) if widths and extent > 1 else 1
        axes.append(_sizes(extent, multiple, chip.vector_cores))
    while math.prod(map(len, axes)) > 50_000:
        longest = max(axes, key=len)
        longest[:] = longest[::-2][::-1]
    tasks: Shapes = {
        sizes: sum(count * _tiles(shape, sizes) for shape, count in grids.items())
        for sizes in itertools.product(*axes)
        if all(
            math.prod(map(min, shape, sizes, strict=False)) * width <= chip.ub_bytes
            for shape, width in operands
        )
    }
    return _not_too_fine(tasks, chip.vector_cores)


def _levels(
    extent: int, multiple: int, cores: int, factors: Sequence[int]
) -> list[tuple[int, int]]:
    """Pairs of an L0 size and an L1 size that it divides."""
    return [
        (inner, inner * factor)
        for inner in _sizes(extent, multiple, cores)
        for factor in factors
        if inner <= 512 and (factor == 1 or inner * factor < 2 * extent)
    ]


def cube_shapes(sites: Sequence[TileSite], runs: Mapping[Block, int], chip: Chip) -> Shapes:
    matmuls: Counter[Product] = Counter()
    for block, count in runs.items():
        if block.unit == "cube" and (op := matmul_of(block.untiled)).origin.settings.cube in sites:
            matmuls[Product.of(op)] += count * math.prod(op.value.shape[:-2])
    if not matmuls:
        return {}
    m, k, n, _ = map(max, zip(*matmuls, strict=True))
    widths = [product.element_bytes for product in matmuls]
    width, multiple = max(widths), max(_FRACTAL, _BLOCK_BYTES // min(widths))
    cores = chip.cube_cores

    def depths(rows: tuple[int, int], columns: tuple[int, int]) -> Iterator[tuple[int, int]]:
        """The deepest L0 tiles that fit, with and without room for double buffering."""
        room = min(chip.l0a_bytes // rows[0], chip.l0b_bytes // columns[0]) // width
        inners = [size for size in _sizes(k, multiple, 1) if size <= room]
        for inner, factor in itertools.product(inners[-5:], (1, 2, 4, 8)):
            fits = inner * factor * (rows[1] + columns[1]) * width <= chip.l1_bytes
            if fits and (factor == 1 or inner * factor < 2 * k):
                yield inner, inner * factor

    tasks: Shapes = {}
    for rows, columns in itertools.product(
        _levels(m, multiple, cores, (1, 2, 4)), _levels(n, multiple, cores, (1, 2, 4))
    ):
        if rows[0] * columns[0] * 4 <= chip.l0c_bytes:
            tile = rows[1], columns[1]
            count = sum(times * _tiles((x.m, x.n), tile) for x, times in matmuls.items())
            for inner, outer in depths(rows, columns):
                tasks[CubeTile(rows, (inner, outer, outer), columns)] = count
                # Splitting K pays only where the other axes leave cores idle.
                if count < cores * len(matmuls) and outer < k:
                    split = CubeTile(rows, (inner, outer, outer), columns, split_k=True)
                    tasks[split] = count * -(-k // outer)
    return _not_too_fine(tasks, cores)
