"""Spreads a matmul's K over several cores, whose partial products a vector block then adds."""

from collections.abc import Iterator
from dataclasses import replace

from pypto.compiler.ascend.tiles import Product, cube_tile
from pypto.ir import primitives as prim
from pypto.ir import scalars
from pypto.ir.program import Alloc, Body, Loop, Op, Program, Statement, map_bodies
from pypto.ir.scalars import Scalar, Var
from pypto.ir.source import CubeTile
from pypto.ir.values import Buffer, Region, Value, View

SPLIT_K_LOOP = "split K"


def split_k(program: Program) -> Program:
    shapes = (site.shape for site in program.tile_sites)
    if not any(isinstance(shape, CubeTile) and shape.split_k for shape in shapes):
        return program
    return replace(program, body=tuple(_rewrite(program.body)))


def _rewrite(body: Body) -> Iterator[Statement]:
    for statement in body:
        if isinstance(statement, Op) and isinstance(statement.primitive, prim.Matmul):
            tile = cube_tile(statement)
            if tile.split_k and (length := max(tile.k)) < Product.of(statement).k:
                yield from _split(statement, statement.primitive, length)
                continue
        yield map_bodies(statement, _rewrite)


def _split(op: Op, matmul: prim.Matmul, length: int) -> Iterator[Statement]:
    result, origin = op.value, op.origin
    rank, parts = len(result.shape), -(-Product.of(op).k // length)
    part = Var("k_part", 0, parts - 1)
    body: list[Statement] = []

    def window(operand: Value, axis: int) -> Value:
        offsets: list[Scalar] = [0] * rank
        shape, valid = list(operand.shape), list(operand.valid)
        offsets[axis], shape[axis] = part * length, length
        valid[axis] = scalars.clamp(valid[axis] - part * length, length)
        piece = Value(tuple(shape), operand.dtype, tuple(valid), operand.name)
        body.append(Op(prim.Window(tuple(offsets)), (operand,), piece, origin))
        return piece

    left, right = op.operands
    pieces = window(left, -1 - matmul.a_transposed), window(right, -2 + matmul.b_transposed)
    product = Value(result.shape, result.dtype, result.valid)
    body.append(Op(matmul, pieces, product, origin))

    # The parts lie one under another, so that the cube stores at its own rank.
    rows, rest = result.shape[0], (0,) * (rank - 1)
    partial = Buffer("partial_products", (parts * rows, *result.shape[1:]), result.dtype, "local")
    store = prim.Store(Region(partial.view, (part * rows, *rest), result.valid))
    body.append(Op(store, (product,), None, origin))
    yield Alloc(partial, False, origin.source)
    yield Loop(part, 0, parts, 1, tuple(body), origin.source, SPLIT_K_LOOP, parallel=True)

    stacked = Value((parts, *result.shape), result.dtype, (parts, *result.valid))
    view = View.dense(partial, stacked.shape, result.dtype)
    total = Value((1, *result.shape), result.dtype, (1, *result.valid))
    yield Op(prim.Load(Region(view, (0, 0, *rest), stacked.valid)), (), stacked, origin)
    yield Op(prim.Reduce("sum", 0), (stacked,), total, origin)
    yield Op(prim.Layout(tuple(range(1, rank + 1))), (total,), result, origin)
