"""Reads the user's tile sites, and picks a tile where none applies."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from pypto.compiler.space import Space
from pypto.ir import primitives as prim
from pypto.ir.program import Op
from pypto.ir.source import CubeTile, TileSite
from pypto.ir.values import Shape, Value

# 32 KiB of FP32: the middle of the range that Huawei recommends.
DEFAULT_ELEMENTS = 8192
_COMPUTING = (prim.Elementwise, prim.Reduce, prim.Scan, prim.Sort)
_CUBE_OPERATIONS = frozenset(
    ("matmul", "scaled_mm", "conv", "transposed_batchmatmul", "gather_in_l1")
)
_REGROUPING = frozenset(
    (
        "quant_mx",
        "sort32",
        "mrgsort",
        "interleave",
        "deinterleave",
        "gathermask",
        "one_hot",
        "uniform",
        "normal",
        "pack",
        "unpack",
    )
)


def halve(size: int, unit: int = 1) -> int:
    """The next power of two down, or `unit`."""
    return max(unit, 1 << max(size - 1, 1).bit_length() - 1)


def shrink(tile: Shape, fits: Callable[[Shape], bool]) -> Shape:
    """Halves the leading sizes first, which keeps rows long."""
    sizes = list(tile)
    for axis in range(len(sizes)):
        while sizes[axis] > 1 and not fits(tuple(sizes)):
            sizes[axis] = halve(sizes[axis])
    return tuple(max(size, 1) for size in sizes)


def computes(op: Op) -> bool:
    """Whether the op needs a vector tile. Data movement and a matmul's own epilogue do not."""
    return isinstance(op.primitive, _COMPUTING) and op.origin.name not in _CUBE_OPERATIONS


def tiled_value(op: Op) -> Value:
    """The value whose axes a vector tile refers to."""
    return op.operands[0] if isinstance(op.primitive, prim.Reduce | prim.Sort) else op.value


def is_regrouped(op: Op) -> bool:
    """Whether the op's axes are not those that the user wrote the tile for."""
    return op.origin.name in _REGROUPING


def vector_sizes(op: Op) -> Shape | None:
    """The user's tile for each axis of `tiled_value`, clipped to it."""
    site, shape = op.origin.settings.vector, tiled_value(op).shape
    if site is None or isinstance(site.shape, CubeTile) or op.origin.name in _CUBE_OPERATIONS:
        return None
    if is_regrouped(op) or len(site.shape) < len(shape):
        elements = min(math.prod(site.shape), DEFAULT_ELEMENTS)
        return shrink(shape, lambda sizes: math.prod(sizes) <= elements)
    return clip_vector_tile(site.shape, shape)


def clip_vector_tile(tile: Shape, shape: Shape) -> Shape:
    """Surplus trailing sizes are ignored."""
    return tuple(max(1, min(size, whole)) for size, whole in zip(tile, shape, strict=False))


def deciding_ops(ops: Iterable[Op]) -> list[Op]:
    """The ops whose vector tile counts, largest first."""
    ops = list(ops)
    chosen = [op for op in ops if computes(op)] or [op for op in ops if op.result is None]
    return sorted(chosen or ops, key=lambda op: -tiled_value(op).elements)


def wishes(space: Space, ops: Iterable[Op]) -> Iterator[tuple[int, int, TileSite | None]]:
    """Each grid position, a size that one of the ops asks for there, and its site."""
    for op in ops:
        sizes = vector_sizes(op) or ()
        for position, size in zip(space.axes[tiled_value(op)], sizes, strict=False):
            if position is not None:
                yield position, size, op.origin.settings.vector


def vector_grid_tile(space: Space) -> tuple[int, ...]:
    asked: dict[int, int] = {}
    for position, size, _ in wishes(space, deciding_ops(space.ops)):
        asked.setdefault(position, size)
    sizes = [asked.get(position, 1) for position in range(len(space.extents))]
    for position in reversed(range(len(sizes))):
        if position not in asked:
            room = max(1, DEFAULT_ELEMENTS // max(1, space.largest_tile(sizes)))
            sizes[position] = min(space.extents[position], 1 << room.bit_length() - 1)
    return tuple(sizes)


class Product(NamedTuple):
    """The sizes of a matmul."""

    m: int
    k: int
    n: int
    element_bytes: int

    @staticmethod
    def of(op: Op) -> Product:
        assert isinstance(op.primitive, prim.Matmul)
        left = op.operands[0]
        m, n = op.value.shape[-2:]
        return Product(m, left.shape[-1 - op.primitive.a_transposed], n, left.dtype.bytes)


def matmul_of(ops: Sequence[Op]) -> Op:
    return next(op for op in ops if isinstance(op.primitive, prim.Matmul))


def default_cube_tile(product: Product) -> CubeTile:
    """Fills half of L0A and L0B, which leaves room for double buffering."""
    k = 256 // product.element_bytes
    return CubeTile((128, 128), (k, 2 * k, 2 * k), (128, 128))


def clip_cube_tile(tile: CubeTile, product: Product) -> CubeTile:
    def clip(size: int, limit: int) -> int:
        return max(1, min(size, limit))

    m, n = clip(tile.m[1], product.m), clip(tile.n[1], product.n)
    ka, kb = clip(tile.k[1], product.k), clip(tile.k[2], product.k)
    k0 = clip(tile.k[0], min(ka, kb))
    return CubeTile((clip(tile.m[0], m), m), (k0, ka, kb), (clip(tile.n[0], n), n), tile.split_k)


def cube_tile(matmul: Op) -> CubeTile:
    """The tile in force for a matmul on whole tensors, clipped to its operands."""
    site, product = matmul.origin.settings.cube, Product.of(matmul)
    site = None if matmul.origin.name == "conv" else site
    given = site.shape if site and isinstance(site.shape, CubeTile) else default_cube_tile(product)
    return clip_cube_tile(given, product)


def cube_grid_tile(space: Space) -> tuple[int, ...]:
    matmul = space.matmuls[0]
    tile = cube_tile(matmul)
    sizes = dict(zip(space.axes[matmul.value][-2:], (tile.m[1], tile.n[1]), strict=True))
    return tuple(sizes.get(position, 1) for position in range(len(space.extents)))
