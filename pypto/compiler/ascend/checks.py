"""Judges tiles as Huawei's compiler does: an error fails on a card, a hint only costs time."""

import math
from collections.abc import Iterator

from pypto.chips import Chip
from pypto.compiler.ascend.buffers import BufferUse, cube_buffers, k_fractal, vector_needs
from pypto.compiler.ascend.tiles import (
    DEFAULT_ELEMENTS,
    Product,
    clip_cube_tile,
    computes,
    deciding_ops,
    default_cube_tile,
    halve,
    is_regrouped,
    matmul_of,
    shrink,
    tiled_value,
    vector_sizes,
)
from pypto.compiler.diagnostics import Diagnostic
from pypto.ir import primitives as prim
from pypto.ir.program import Block, Op, reads, writes
from pypto.ir.sizes import round_up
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


def check_vector(block: Block, chip: Chip) -> Iterator[Diagnostic]:
    ops = [op for op in deciding_ops(block.untiled) if computes(op) and not is_regrouped(op)]
    # A view as another dtype computes here, but on a card only renames bytes.
    ops = [op for op in ops if op.origin.name != "view"]
    errors = (_missing_tile(op, block) or _operand_overflow(op, block, chip) for op in ops)
    if error := next(filter(None, errors), None):
        yield error
    elif ops and (peak := vector_needs(block).peak_bytes) > chip.ub_bytes:
        better, fits = _smaller_tile(ops[0], block, chip)
        remedy = f"{tile_call(better)} fits." if fits else "Shorter rows would fit."
        message = (
            f"{block.name} keeps {peak:,} bytes alive with tile {_times(_tile(ops[0]))}, and the "
            f"UB of {chip.name} holds {chip.ub_bytes:,}, so the rest spills to memory. {remedy}"
        )
        site = ops[0].origin.settings.vector
        yield Diagnostic("hint", message, block.source, site, better if fits else None)


def _tile(op: Op) -> Shape:
    sizes = vector_sizes(op)
    assert sizes is not None
    return sizes


def _smaller_tile(op: Op, block: Block, chip: Chip) -> tuple[Shape, bool]:
    """A shape for the op's site, and whether the whole block then fits the UB."""
    needs, tile, site = vector_needs(block), _tile(op), op.origin.settings.vector
    cuts = block.axes[tiled_value(block.ops[block.untiled.index(op)])]
    # The margin is for padding, which does not shrink with the tile.
    room = 0.9 * chip.ub_bytes

    def need(sizes: Shape, held: bool = True) -> float:
        scales = [new / old for new, old in zip(sizes, tile, strict=True)]
        # Rows that wait for a reduction shrink with the other axes only.
        rows = math.prod(s for s, cut in zip(scales, cuts, strict=True) if cut is not None)
        stepped = (needs.peak_bytes - needs.held_bytes) * math.prod(scales)
        return max(stepped + held * needs.held_bytes * rows, math.prod(sizes) * 4)

    better = shrink(tile, lambda sizes: need(sizes) <= room)
    if not (fits := need(better) <= room):
        better = shrink(tile, lambda sizes: need(sizes, held=False) <= room / 2)
    # Fewer rows alone would make many tiny steps, which cost more than the spill did.
    while fits and cuts[-1] is None and better[-1] < tiled_value(op).shape[-1]:
        longer = (*better[:-1], min(2 * better[-1], tiled_value(op).shape[-1]))
        if math.prod(longer) > math.prod(tile) or need(longer) > room:
            break
        better = longer
    assert site is not None and not isinstance(site.shape, CubeTile)
    return (*better[-len(site.shape) :], *site.shape[len(better) :]), fits


def _missing_tile(op: Op, block: Block) -> Diagnostic | None:
    origin, site, shape = op.origin, op.origin.settings.vector, tiled_value(op).shape
    if site is None:
        fault = "needs a vector tile, and none is set"
    elif len(site.shape) < len(shape) and len(site.shape) < (rank := _public_rank(op, block)):
        fault = f"needs a tile size for each of its {rank} axes, and the tile has {len(site.shape)}"
    else:
        return None
    better = shrink(shape, lambda sizes: math.prod(sizes) <= DEFAULT_ELEMENTS)
    message = f"{origin.name} {fault}. Call {tile_call(better)} before it."
    return Diagnostic("error", message, origin.source, site, better)


def _public_rank(op: Op, block: Block) -> int:
    """A public operation may work at a higher rank than its result has, so take its lowest."""
    call = op.origin.name, op.origin.source
    return min(
        len(other.value.shape)
        for other in block.untiled
        if (other.origin.name, other.origin.source) == call
        and not isinstance(other.primitive, prim.Fill | prim.Load)
    )


def _operand_overflow(op: Op, block: Block, chip: Chip) -> Diagnostic | None:
    origin, site, tile = op.origin, op.origin.settings.vector, _tile(op)
    dtypes = sorted((value.dtype for value in (*op.operands, op.value)), key=lambda d: d.bytes)
    if site is None or math.prod(tile) * dtypes[-1].bytes <= chip.ub_bytes:
        return None
    # A type that is neither in memory nor the user's own cast is only our way to compute.
    stored = {
        o.value.dtype for o in block.untiled if reads(o) or writes(o) or o.origin.name == "cast"
    }
    if not (seen := [dtype for dtype in dtypes if dtype in stored]):
        return None
    if (need := math.prod(tile) * seen[-1].bytes) <= chip.ub_bytes:
        return None
    better, _ = _smaller_tile(op, block, chip)
    message = (
        f"{origin.name} overflows the UB: one {_times(tile)} {seen[-1].label} tile, set on line "
        f"{site.source.line}, takes {need:,} bytes, and {chip.name} has {chip.ub_bytes:,}. "
        f"{tile_call(better)} fits."
    )
    return Diagnostic("error", message, origin.source, site, better)


def check_cube(block: Block, chip: Chip) -> Iterator[Diagnostic]:
    op = matmul_of(block.untiled)
    assert isinstance(op.primitive, prim.Matmul)
    source, site, product = op.origin.source, op.origin.settings.cube, Product.of(op)
    if op.origin.name == "conv":
        return  # It has tile settings of its own.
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
    for axis, (inner, *outer) in zip("mkn", tile[:3], strict=True):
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
            outer[name] = max(inner[name[0]], halve(outer[name]))
            continue
        loose = [axis for axis in sides.get(full[-1], "kmn") if inner[axis] > unit]
        if not loose:
            return result
        name = max(loose, key=lambda axis: min(inner[axis], getattr(product, axis)))
        inner[name] = halve(inner[name], unit)
        if name != "k" and full[-1] == "L0C":
            outer[name] = inner[name]
