"""The answers that an Ascend chip gives to the compiler's passes."""

from collections.abc import Iterable
from dataclasses import dataclass

from pypto.chips import Chip
from pypto.compiler.ascend import tiles
from pypto.compiler.ascend.buffers import BufferUse, cube_buffers, vector_needs
from pypto.compiler.ascend.checks import check_cube, check_vector
from pypto.compiler.ascend.split_k import split_k
from pypto.compiler.diagnostics import Diagnostic
from pypto.compiler.space import Space
from pypto.ir import primitives as prim
from pypto.ir.dtypes import BF16, FP16
from pypto.ir.program import Block, Op, Program
from pypto.ir.source import CubeTile
from pypto.ir.values import Value


@dataclass(frozen=True)
class AscendTarget:
    """Cube and vector cores exchange data through memory, and tiles are the user's own."""

    chip: Chip

    @property
    def name(self) -> str:
        return self.chip.name

    def prepare(self, program: Program) -> Program:
        return split_k(program)

    def rearranges_in_tile(self, op: Op, space: Space) -> bool:
        """Only a change of the valid box does; moving elements takes a copy through memory."""
        if not isinstance(op.primitive, prim.Window):
            return False
        return not any(op.primitive.offsets) and op.operands[0].shape == op.value.shape

    def fuses(self, joined: Space, producer: Space, consumer: Space) -> bool:
        if joined.matmuls:
            return _suits_cube(joined)
        keeps_grid = joined.uncut <= max(producer.uncut, consumer.uncut)
        return keeps_grid and _settings_agree(joined)

    def tile(self, space: Space) -> tuple[int, ...]:
        return tiles.cube_grid_tile(space) if space.matmuls else tiles.vector_grid_tile(space)

    def diagnose(self, block: Block) -> Iterable[Diagnostic]:
        return (check_cube if block.unit == "cube" else check_vector)(block, self.chip)

    def cube_tile(self, block: Block) -> CubeTile:
        """The tile of a cube block, clipped to its operands."""
        return tiles.cube_tile(tiles.matmul_of(block.untiled))

    def buffer_use(self, block: Block) -> tuple[BufferUse, ...]:
        if block.unit == "vector":
            return (vector_needs(block).use(self.chip),)
        width = tiles.matmul_of(block.ops).operands[0].dtype.bytes
        return cube_buffers(self.cube_tile(block), width, self.chip)


def _suits_cube(space: Space) -> bool:
    """A cube core loads, multiplies once, narrows the result and stores it."""
    matmul, *others = space.matmuls
    if others:
        return False
    made = {op.result: op for op in space.ops}
    feeding: set[Op] = set()
    for operand in matmul.operands:
        while (op := made.get(operand)) is not None:
            feeding.add(op)
            if not isinstance(op.primitive, prim.Layout):
                break
            operand = op.operands[0]
    if not all(isinstance(op.primitive, prim.Load | prim.Layout) for op in feeding):
        return False
    products: set[Value] = {matmul.value}
    rest = [op for op in space.ops if op is not matmul and op not in feeding]
    for op in rest:
        narrows = op.primitive == prim.Elementwise("cast") and op.value.dtype in (FP16, BF16)
        if narrows and op.operands[0] is matmul.value and matmul.value.dtype.is_float:
            products.add(op.value)
    return all(
        op.value in products and isinstance(op.primitive, prim.Store | prim.Elementwise)
        for op in rest
    )


def _settings_agree(space: Space) -> bool:
    """Whether the ops ask for the same grid, and lie in the same `sg_set_scope`."""
    ops = [op for op in space.ops if tiles.computes(op)]
    settings = {op.origin.settings for op in ops}
    if len({_scope(item.pass_options.get("sg_set_scope", -1)) for item in settings}) > 1:
        return False
    if len({item.vector and item.vector.shape for item in settings}) <= 1:
        return True
    asked: dict[int, tuple[int, object]] = {}
    for position, size, site in tiles.wishes(space, tiles.deciding_ops(ops)):
        first_size, first_site = asked.setdefault(position, (size, site))
        if size != first_size and site != first_site:
            return False
    return True


def _scope(option: int | tuple[int, ...]) -> int:
    return option if isinstance(option, int) else option[0]
