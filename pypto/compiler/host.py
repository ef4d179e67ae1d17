"""Fusion and tiling for the CPU, which picks its own tiles whatever the kernel asks for."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import torch

from pypto.compiler.concats import store_concat_parts
from pypto.compiler.diagnostics import Diagnostic
from pypto.compiler.outputs import build_in_outputs
from pypto.compiler.space import Space, find_space
from pypto.compiler.widening import widen_loops
from pypto.ir import primitives as prim
from pypto.ir import scalars
from pypto.ir.dtypes import BF16, FP32
from pypto.ir.program import Block, Op, Program, all_ops, reads, writes
from pypto.ir.sizes import round_up
from pypto.ir.values import Value

_TILE_ELEMENTS = 4096
"""An input, an output and a temporary of this size stay in the first-level cache."""
_CACHED_ELEMENTS = 65536
"""And of this size, in the second."""
_LARGEST_JOINED_ELEMENTS = 4 * _TILE_ELEMENTS
_LINE_BYTES = 64
_LINE_ELEMENTS = 64
_ALIGNED_TILES = 8
_TRANSPOSED_READ, _TRANSPOSED_WRITTEN = 64, 1024
"""Threads that write parts of one row slow each other down."""
_STREAMED_COLUMNS = 4096
_CACHED_COLUMNS = 512
_MATMUL_SIDE = 1024
_FUSED_MATMUL_ELEMENTS = 512 * 256
_MOST_TILE_PRODUCTS = 2**32
"""An interrupt waits for the tiles that are running."""
_SHARED_MATMUL_PRODUCTS = 2**20
"""A smaller matmul stays whole."""
_LOOPED_MATMUL_PRODUCTS = 2**22
"""The same in a loop, whose iterations the threads are likely to share instead."""
_SHARED_MATMUL_OPERAND = 2**17
"""A matmul with so large an operand is cut anyway, since reading it is the cost."""
_STREAMING = prim.Load | prim.Store | prim.Fill | prim.Iota | prim.Elementwise | prim.Reduce


@dataclass(frozen=True)
class HostTarget:
    name: str = "cpu"
    threads: int = field(default_factory=torch.get_num_threads)

    def prepare(self, program: Program) -> Program:
        program = widen_loops(build_in_outputs(program))
        # The back end does as much for the concats that stay inside a tile.
        body = store_concat_parts(
            program.body, lambda op: not self.rearranges_in_tile(op, find_space([op]))
        )
        same = all(a is b for a, b in zip(all_ops(body), all_ops(program.body), strict=False))
        return program if same else replace(program, body=body)

    def rearranges_in_tile(self, op: Op, space: Space) -> bool:
        return space.uncut <= _most_joined(space)

    def fuses(self, joined: Space, producer: Space, consumer: Space) -> bool:
        if joined.matmuls:
            owner = producer if producer.matmuls else consumer
            return len(joined.matmuls) == 1 and joined.extents == owner.extents
        # Left apart, a small update of a running total is all that iterations take turns at.
        small = max(8 * consumer.uncut, _TILE_ELEMENTS // 2) <= producer.uncut
        if small and not joined.extents and any(map(_reads_carried, consumer.ops)):
            return False
        # Work along rows and work along columns would leave one large tile between them.
        if joined.uncut > max(producer.uncut, consumer.uncut, _most_joined(joined)):
            return False
        # A long reduction takes its elementwise work along, and needs no scratch for it.
        return joined.uncut <= _CACHED_ELEMENTS or all(
            isinstance(op.primitive, _STREAMING | prim.Layout) for op in joined.ops
        )

    def tile(self, space: Space) -> tuple[int, ...]:
        return self._matmul_tile(space) if space.matmuls else self._vector_tile(space)

    def diagnose(self, block: Block) -> Iterable[Diagnostic]:
        return ()

    def _vector_tile(self, space: Space) -> tuple[int, ...]:
        extents, sizes = space.extents, [1] * len(space.extents)
        written = _contiguous_axes(space, prim.Store, prim.Scatter)
        contiguous = written | _contiguous_axes(space, prim.Load, prim.Gather)
        for axis in contiguous:
            if len(contiguous) > 1:
                wanted = _TRANSPOSED_WRITTEN if axis in written else _TRANSPOSED_READ
            elif _reads_once(space):
                wanted = _STREAMED_COLUMNS
                if math.prod(extents) * space.uncut > _CACHED_ELEMENTS:  # A tile for each thread.
                    wanted = min(wanted, math.prod(extents) // self.threads)
            else:
                wanted = min(_CACHED_ELEMENTS // max(space.uncut, 1), _CACHED_COLUMNS)
            wanted = max(wanted, _LINE_ELEMENTS)
            sizes[axis] = _even(extents[axis], wanted, _LINE_ELEMENTS)
            # Short rows run on into the axis before them.
            while len(contiguous) == 1 and axis and wanted >= 2 * extents[axis]:
                axis, wanted = axis - 1, wanted // extents[axis]
                sizes[axis] = _even(extents[axis], wanted, _aligning(space, sizes, axis))
        for axis in reversed(range(len(sizes))):
            wanted = sizes[axis] * _TILE_ELEMENTS // max(1, space.largest_tile(sizes))
            if wanted > sizes[axis]:
                multiple = _LINE_ELEMENTS if axis in contiguous else _aligning(space, sizes, axis)
                sizes[axis] = _even(extents[axis], wanted, multiple)
        return tuple(sizes)

    def _matmul_tile(self, space: Space) -> tuple[int, ...]:
        """Few and large, since each tile packs its operands anew."""
        (matmul,) = space.matmuls
        assert isinstance(matmul.primitive, prim.Matmul)
        *batch, rows, columns = matmul.value.shape
        depth = matmul.operands[0].shape[-1 - matmul.primitive.a_transposed]
        products = _LOOPED_MATMUL_PRODUCTS if _moves(space) else _SHARED_MATMUL_PRODUCTS
        shared = (
            matmul.value.elements * depth >= products
            or max(operand.elements for operand in matmul.operands) >= _SHARED_MATMUL_OPERAND
        )
        has_epilogue = any(isinstance(op.primitive, prim.Elementwise) for op in space.ops)
        largest = _FUSED_MATMUL_ELEMENTS if has_epilogue else _MATMUL_SIDE**2
        largest = min(largest, _MOST_TILE_PRODUCTS // max(depth, 1))
        # Where the left operand is read in place, only the right one's packing repeats.
        in_place = matmul.operands[0].dtype in (FP32, BF16) and not matmul.primitive.a_transposed
        threads = self.threads if shared else 1
        height, width = _best_sides(math.prod(batch), rows, columns, largest, in_place, threads)
        sizes = [1] * len(space.extents)
        for axis, size in zip(space.axes[matmul.value][-2:], (height, width), strict=True):
            if axis is not None:
                sizes[axis] = size
        return tuple(sizes)


def _best_sides(
    batch: int, rows: int, columns: int, largest: int, in_place: bool, threads: int
) -> tuple[int, int]:
    """The matmul tile, of about `largest` elements at most, with which the threads finish first."""

    def duration(sides: tuple[int, int]) -> int:
        height, width = sides
        tiles = batch * -(-rows // height) * -(-columns // width)
        # Packing an operand costs as much as this many more columns, or rows.
        work = height * (width + (2 if in_place else 8)) + 16 * width
        return -(-tiles // threads) * work

    def sides(extent: int, longest: int, multiple: int, choices: int) -> list[int]:
        fewest = -(-extent // max(longest, multiple))
        counts = range(fewest, fewest + choices)
        return [min(round_up(-(-extent // count), multiple), extent) for count in counts]

    rows, columns = max(rows, 1), max(columns, 1)
    widths = dict.fromkeys(sides(columns, largest // min(rows, 256), 64, 4 * threads + 16))
    return min(
        ((h, w) for w in widths for h in sides(rows, largest // w, 12, threads)), key=duration
    )


def _moves(space: Space) -> bool:
    """Whether the block reads at offsets that only a launch knows, as in a loop."""
    loads = (op.primitive for op in space.ops if isinstance(op.primitive, prim.Load))
    return any(scalars.variables(load.region.offsets) for load in loads)


def _reads_carried(op: Op) -> bool:
    return any(view.buffer.role == "local" or not op.result for view in reads(op))


def _most_joined(space: Space) -> int:
    """The elements that a tile may have to keep together: more, if they are one row in memory."""
    for shape, cuts in space.cuts:
        is_whole = [cut is None for cut, size in zip(cuts, shape, strict=True) if size > 1]
        if is_whole != sorted(is_whole):
            return _LARGEST_JOINED_ELEMENTS
    return _CACHED_ELEMENTS if space.extents else _LARGEST_JOINED_ELEMENTS


def _contiguous_axes(space: Space, *kinds: type) -> set[int]:
    """The grid axes that run along memory in the block's larger accesses of these kinds."""
    largest = max((op.value.elements for op in space.ops if reads(op) or writes(op)), default=0)
    found = set()
    for value in (op.value for op in space.ops if isinstance(op.primitive, kinds)):
        long = [cut for cut, size in zip(space.axes[value], value.shape, strict=True) if size > 1]
        if long and long[-1] is not None and value.elements * 4 > largest:
            found.add(long[-1])
    return found


def _reads_once(space: Space) -> bool:
    """Whether the tile's large values pass through registers only, so its size is no burden."""
    reduced: set[Value] = set()
    for op in space.ops:
        squeezes = isinstance(op.primitive, prim.Layout) and op.operands[0] in reduced
        if not (squeezes or isinstance(op.primitive, _STREAMING | prim.Scan | prim.Concat)):
            return False
        if isinstance(op.primitive, prim.Reduce) or reduced.intersection(op.operands):
            if any(op.value.elements > x.elements for x in op.operands if x in reduced):
                return False
            reduced.add(op.value)
    return True


def _aligning(space: Space, sizes: list[int], axis: int) -> int:
    """How many rows let each tile start on a cache line, if such a tile costs nothing."""
    row = space.largest_tile(sizes)
    item = min(value.dtype.bytes for value in space.axes)
    rows = _LINE_BYTES // math.gcd(_LINE_BYTES, row * item)
    return rows if space.extents[axis] >= _ALIGNED_TILES * rows and _reads_once(space) else 1


def _even(extent: int, wanted: int, multiple: int) -> int:
    """A size near `wanted` that leaves no sliver of a last tile."""
    pieces = max(round(extent / wanted), 1)
    return min(round_up(-(-extent // pieces), multiple), extent)
