"""Facts and rewrites that let a tile leave its data where it is."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

from pypto.backends.cpu.machine import Machine
from pypto.backends.cpu.matmul import can_round
from pypto.compiler.concats import store_concat_parts
from pypto.ir import dtypes, scalars
from pypto.ir import primitives as prim
from pypto.ir.dtypes import BF16, FP16, FP32
from pypto.ir.program import Op, all_ops, reads, writes
from pypto.ir.scalars import Scalar
from pypto.ir.values import Buffer, Scalars, Shape, Value, row_major


def product_shape(op: Op) -> tuple[int, int, int]:
    """A matmul's largest M, N and K."""
    matmul, (a, b) = op.primitive, op.operands
    assert isinstance(matmul, prim.Matmul)
    depth = min(a.shape[-1 - matmul.a_transposed], b.shape[-2 + matmul.b_transposed])
    return op.value.shape[-2], op.value.shape[-1], depth


def aim_at_stores(ops: Sequence[Op], machine: Machine) -> list[Op]:
    """The same work, with concats and matmuls that are only stored made for their destination."""
    ops = [*all_ops(store_concat_parts(tuple(ops)))]
    uses = Counter(operand for op in ops for operand in op.operands)
    producers = {op.result: op for op in ops}
    result: dict[Op, None] = {}

    for op in ops:
        source = producers[op.operands[0]] if len(op.operands) == 1 else None
        match source and uses[source.value] == 1 and source.primitive, op.primitive:
            case prim.Matmul(), prim.Elementwise("cast") if (
                source
                and source.value.dtype is FP32
                and op.value.dtype in (FP16, BF16)
                and source.value.shape == op.value.shape
                and can_round(source.operands[0].dtype, product_shape(source), machine)
            ):
                del result[source]
                op = producers[op.value] = replace(source, result=op.value)
            case prim.Matmul(), prim.Store(region) if source:
                del result[source]
                stored = replace(source.value, valid=region.extent)
                result[replace(source, result=stored)] = None
                op = replace(op, operands=(stored,))
        result[op] = None
    return list(result)


def hazards(ops: Sequence[Op]) -> dict[Op, None]:
    """The writes, in order, that may touch memory which another op touches."""
    accesses: dict[Buffer, dict[Op, None]] = defaultdict(dict)
    for op in ops:
        for view in (*reads(op), *writes(op)):
            accesses[view.buffer][op] = None

    def overlap(first: Op, second: Op) -> bool:
        a, b = (getattr(op.primitive, "region", None) for op in (first, second))
        return first is not second and not (a and b and a.is_apart_from(b))

    return {
        op: None
        for op in ops
        for view in writes(op)
        if any(overlap(op, other) for other in accesses[view.buffer])
    }


def regrouped(shape: Shape, strides: Scalars, new_shape: Shape) -> Scalars | None:
    """The strides that show the same memory in another shape, if there are any."""
    if 0 in shape:
        return row_major(new_shape)
    old = [(size, stride) for size, stride in zip(shape, strides, strict=True) if size > 1]
    result: list[Scalar] = []
    left = 1
    step: Scalar = 1
    for size in reversed(new_shape):
        if left == 1 and size > 1:
            left, step = old.pop()
        while left % size:
            outer, stride = old.pop()
            if stride != step * left:
                return None
            left *= outer
        result.append(step)
        left, step = left // size, step * size
    return tuple(reversed(result))


def shift_window(window: Op, producer: Op, extent: Scalars) -> list[Op]:
    """Ops for a window of an elementwise result: the same function of windows, zero past `extent`.

    The last one defines the window's own value.
    """
    assert isinstance(window.primitive, prim.Window)
    value, ops = window.value, []

    def emit(primitive: prim.Primitive, result: Value, *operands: Value) -> Value:
        ops.append(Op(primitive, operands, result, window.origin))
        return result

    def part(x: Value, offsets: Scalars) -> Value:
        follows = [a == b for a, b in zip(x.shape, producer.value.shape, strict=True)]
        shape, valid, at = (
            tuple(item if kept else other for item, kept in zip(items, follows, strict=True))
            for items, other in ((value.shape, 1), (value.valid, 1), (offsets, 0))
        )
        return emit(prim.Window(at), Value(shape, x.dtype, valid), x)  # type: ignore[arg-type]

    parts = [part(x, window.primitive.offsets) for x in producer.operands]
    result = emit(producer.primitive, replace(value), *parts)
    is_padded = producer.primitive == prim.Elementwise("cast") and (
        producer.operands[0].shape,
        producer.operands[0].valid,
    ) == (producer.value.shape, producer.value.valid)
    for axis, (have, need) in enumerate(zip(extent, value.valid, strict=True)):
        if not (is_padded or scalars.at_least(have, need)):
            numbers = replace(value, dtype=dtypes.INT32)
            position, limit = (
                emit(prim.Iota(axis), numbers),
                emit(prim.Fill(have), replace(numbers)),
            )
            inside = emit(
                prim.Elementwise("lt"), replace(value, dtype=dtypes.BOOL), position, limit
            )
            zero = emit(prim.Fill(0), replace(value))
            result = emit(prim.Elementwise("where"), replace(value), inside, result, zero)
    return [*ops[:-1], replace(ops[-1], result=value)]
