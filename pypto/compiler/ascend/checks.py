"""Judges tiles as Huawei's compiler does: an error fails on a card, a hint only costs time."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

from pypto.chips import Chip
from pypto.compiler.ascend.buffers import BufferUse, cube_buffers, k_fractal, vector_needs
from pypto.compiler.ascend.tiles import (
    DEFAULT_ELEMENTS,
    Product,
    clip_cube_tile,
    clip_vector_tile,
    computes,
    deciding_ops,
    default_cube_tile,
    matmul_of,
    round_up,
    tiled_value,
    vector_sizes,
)
from pypto.compiler.diagnostics import Diagnostic
from pypto.ir import primitives as prim
from pypto.ir.dtypes import DataType
from pypto.ir.program import Block, Op
from pypto.ir.source import CubeTile, TileShape
from pypto.ir.values import Shape


def tile_call(shape: TileShape) -> str:
    """The line of a kernel that sets this tile."""
    if not isinstance(shape, CubeTile):
        return f"pypto.set_vec_tile_shapes({', '.join(map(str, shape))})"
    k = shape.k[:2] if shape.k[1] == shape.k[2] else shape.k
    split = ", enable_split_k=True" if shape.split_k else ""
    return f"pypto.set_cube_tile_shapes({list(shape.m)}, {list(k)}, {list(shape.n)}{split})"


def _times(shape: Shape) -> str:
    return "×".join(map(str, shape))


def _half(size: int, unit: int = 1) -> int:
    """The next power of two down, or `unit`."""
    return max(unit, 1 << max(size - 1, 1).bit_length() - 1)


def shrink(tile: Shape, fits: Callable[[Shape], bool]) -> Shape:
    """Halves the leading sizes first, which keeps rows long."""
    sizes = list(tile)
    for axis in range(len(sizes)):
        while sizes[axis] > 1 and not fits(tuple(sizes)):
            sizes[axis] = _half(sizes[axis])
    return tuple(sizes)


def check_vector(block: Block, chip: Chip) -> Iterator[Diagnostic]:
    ops = [op for op in deciding_ops(block.untiled) if computes(op)]
    errors = (_vector_error(op, block, chip) for op in ops)
    if error := next(filter(None, errors), None):
        yield error
    elif ops and (needs := vector_needs(block)).peak_bytes > chip.ub_bytes:
        site, tile = ops[0].origin.settings.vector, vector_sizes(ops[0])
        assert site and tile
        # Rows that wait for a reduction shrink with the other axes only.
        cut = block.axes[tiled_value(block.ops[block.untiled.index(ops[0])])]

        def fits(sizes: Shape) -> bool:
            scales = [new / old for new, old in zip(sizes, tile, strict=True)]
            rows = math.prod(s for s, axis in zip(scales, cut, strict=True) if axis is not None)
            stepped = (needs.peak_bytes - needs.held_bytes) * math.prod(scales)
            return stepped + needs.held_bytes * rows <= chip.ub_bytes

        better = shrink(tile, fits)
        suggestion = (*better, *site.shape[len(better) :]) if fits(better) else None
        yield Diagnostic(
            "hint",
            f"{block.name} keeps {needs.peak_bytes:,} bytes alive with tile {_times(tile)}, and "
            f"the UB of {chip.name} holds {chip.ub_bytes:,}, so the rest spills to memory."
            + (f" {tile_call(suggestion)} fits." if suggestion else ""),  # type: ignore[arg-type]
            block.source,
            site,
            suggestion,  # type: ignore[arg-type]
        )


def _vector_error(op: Op, block: Block, chip: Chip) -> Diagnostic | None:
    origin, site, shape = op.origin, op.origin.settings.vector, tiled_value(op).shape
    if site is None or len(site.shape) < len(shape):
        # A public operation may work at a higher rank than its operands have.
        siblings = (
            o
            for o in block.untiled
            if (o.origin.name, o.origin.source) == (origin.name, origin.source)
        )
        rank = min(len(o.value.shape) for o in siblings if not isinstance(o.primitive, prim.Fill))
        if site is None or len(site.shape) < rank:
            better = shrink(shape, lambda sizes: math.prod(sizes) <= DEFAULT_ELEMENTS)
            found = "no vector tile is set" if site is None else f"the tile has {len(site.shape)}"
            message = (
                f"{origin.name} needs a tile size for each of its {rank} axes, and {found}. "
                f"Call {tile_call(better)} before it."
            )
            return Diagnostic("error", message, origin.source, site, better)
    assert not isinstance(site.shape, CubeTile)
    # Wider types are this compiler's own way to compute, unless they come from memory.
    stored = {
        o.value.dtype for o in block.untiled if isinstance(o.primitive, prim.Load | prim.Store)
    }
    dtypes = [value.dtype for value in (*op.operands, op.value)]
    dtype = max([d for d in dtypes if d in stored] or [min(dtypes, key=_width)], key=_width)
    tile = clip_vector_tile(site.shape, shape)
    if (need := math.prod(tile) * dtype.bytes) <= chip.ub_bytes:
        return None
    # A quarter of the UB leaves room for a second operand, the result and a temporary.
    better = shrink(tile, lambda sizes: math.prod(sizes) * max(dtype.bytes, 4) <= chip.ub_bytes / 4)
    better = (*better[-len(site.shape) :], *site.shape[len(better) :])
    message = (
        f"{origin.name} overflows the UB: one {_times(tile)} {dtype.label} tile, set on line "
        f"{site.source.line}, takes {need:,} bytes, and {chip.name} has {chip.ub_bytes:,}. "
        f"{tile_call(better)} fits."
    )
    return Diagnostic("error", message, origin.source, site, better)


def _width(dtype: DataType) -> int:
    return dtype.bytes


def check_cube(block: Block, chip: Chip) -> Iterator[Diagnostic]:
    op = matmul_of(block.untiled)
    assert isinstance(op.primitive, prim.Matmul)
    source, site, product = op.origin.source, op.origin.settings.cube, Product.of(op)
    if site is None or not isinstance(site.shape, CubeTile):
        better = fitting_cube_tile(default_cube_tile(product), product, chip)
        message = f"{op.origin.name} needs a cube tile. Call {tile_call(better)} before it."
        yield Diagnostic("error", message, source, None, better)
        return
    tile = site.shape
    faults = list(_misalignments(tile, product, op.primitive.a_transposed))
    overflows = [use for use in _uses(tile, product, chip) if use.bytes > use.limit]
    if not faults and not overflows:
        return
    better = fitting_cube_tile(tile, product, chip, op.primitive.a_transposed)
    where, fix = f"the cube tile set on line {site.source.line}", tile_call(better)
    for fault in faults:
        yield Diagnostic("error", f"In {where}, {fault}. {fix} fits.", source, site, better)
    for use in overflows:
        tolerated = use.name == "L1"
        message = (
            f"{op.origin.name} overflows {use.name}: {where} takes {use.bytes:,} bytes, and "
            f"{chip.name} has {use.limit:,}{', so the rest spills to memory' * tolerated}. "
            f"{fix} fits."
        )
        yield Diagnostic("hint" if tolerated else "error", message, source, site, better)


def _uses(tile: CubeTile, product: Product, chip: Chip) -> tuple[BufferUse, ...]:
    return cube_buffers(clip_cube_tile(tile, product), product.element_bytes, chip)


def _misalignments(tile: CubeTile, product: Product, a_transposed: bool) -> Iterator[str]:
    unit = k_fractal(product.element_bytes)
    for axis, (inner, *outer) in zip("mkn", tile[:3], strict=True):  # type: ignore[misc]
        if inner % unit and (axis != "m" or a_transposed):
            yield f"the L0 size of {axis} is {inner}, and must be a multiple of {unit}"
        elif uneven := [size for size in outer if size % inner]:
            yield f"the L0 size of {axis} is {inner}, and must divide its L1 size, {uneven[0]}"


def fitting_cube_tile(
    tile: CubeTile, product: Product, chip: Chip, a_transposed: bool = False
) -> CubeTile:
    """The nearest tile that is aligned and fits every buffer."""
    unit = k_fractal(product.element_bytes)
    m0 = round_up(tile.m[0], unit) if a_transposed else tile.m[0]
    inner = {"m": m0, "k": round_up(tile.k[0], unit), "n": round_up(tile.n[0], unit)}
    outer = {"m": tile.m[1], "ka": tile.k[1], "kb": tile.k[2], "n": tile.n[1]}
    sides = {"L0C": "mn", "L0A": "km", "L0B": "kn"}
    while True:
        m, ka, kb, n = (round_up(size, inner[name[0]]) for name, size in outer.items())
        result = CubeTile((inner["m"], m), (inner["k"], ka, kb), (inner["n"], n), tile.split_k)
        full = [use.name for use in _uses(result, product, chip) if use.bytes > use.limit]
        if not full:
            return result
        if full[-1] == "L1" and (loose := [a for a in outer if outer[a] > inner[a[0]]]):
            name = max(loose, key=lambda a: min(outer[a], getattr(product, a[0])))
            outer[name] = max(inner[name[0]], _half(outer[name]))
            continue
        loose = [axis for axis in sides.get(full[-1], "kmn") if inner[axis] > unit]
        if not loose:
            return result
        name = max(loose, key=lambda axis: min(inner[axis], getattr(product, axis)))
        inner[name] = _half(inner[name], unit)
        if name != "k" and full[-1] == "L0C":
            outer[name] = inner[name]
