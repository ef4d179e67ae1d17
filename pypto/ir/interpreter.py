"""Runs a program or a plan op by op on torch: the oracle for every back end."""

import itertools
from collections.abc import Callable, Iterable, Sequence

import torch

from pypto.ir import primitives as prim
from pypto.ir import reference, scalars
from pypto.ir.errors import PyptoRtError
from pypto.ir.program import (
    Alloc,
    Arguments,
    Block,
    Check,
    If,
    Loop,
    Op,
    Probe,
    Program,
    ReadScalar,
    Statement,
    WriteScalar,
)
from pypto.ir.scalars import Expr, Scalar, Var
from pypto.ir.values import Buffer, Region, Value, View

# NaN in every float type, so that a read of unwritten memory shows in a test.
_POISON = 0xFF


def _box(extent: Iterable[int]) -> tuple[slice, ...]:
    return tuple(slice(0, size) for size in extent)


class Interpreter:
    """The state of one launch. A value is held as its valid box alone.

    `observe(op, result)` sees each op as it runs; for a write, it gets the value written.
    """

    def __init__(
        self,
        program: Program,
        arguments: Arguments,
        observe: Callable[[Op, torch.Tensor], None] | None = None,
    ) -> None:
        self.memory: dict[Buffer, torch.Tensor] = {
            buffer: tensor.detach().reshape(-1)
            for buffer, tensor in zip(program.buffers, arguments.memory, strict=True)
        }
        self.numbers: dict[Var, int] = dict(zip(program.sizes, arguments.sizes, strict=True))
        self.values: dict[Value, torch.Tensor] = {}
        self.observe = observe

    def number(self, scalar: Scalar) -> int:
        result = scalars.substitute(scalar, self.numbers)
        assert isinstance(result, int), f"{result} has an unbound variable"
        return result

    def ints(self, items: Iterable[Scalar]) -> list[int]:
        return [self.number(scalar) for scalar in items]

    def array(self, view: View) -> torch.Tensor:
        """The view as a torch tensor that shares the buffer's memory."""
        shape, dtype = self.ints(view.shape), reference.storage_type(view.dtype)
        if 0 in shape:
            return torch.empty(shape, dtype=dtype)
        raw = self.memory[view.buffer].view(torch.uint8)[view.start :]
        typed = raw[: len(raw) - len(raw) % dtype.itemsize].view(dtype)
        return typed.as_strided(shape, self.ints(view.strides))

    def run(self, body: Iterable[Statement]) -> None:
        for statement in body:
            self.execute(statement)

    def execute(self, statement: Statement) -> None:
        match statement:
            case Op():
                self._run_op(statement)
            case Block(grid=grid):
                for tile in itertools.product(*(range(axis.tiles) for axis in grid)):
                    self.run_tile(statement, tile)
            case Alloc(buffer, zeroed):
                size, byte = self.number(buffer.bytes), 0 if zeroed else _POISON
                self.memory[buffer] = torch.full((size,), byte, dtype=torch.uint8)
            case ReadScalar(var, view, indices):
                self.numbers[var] = int(self.array(view)[tuple(self.ints(indices))].long())
            case WriteScalar(view, indices, value):
                self.array(view)[tuple(self.ints(indices))].copy_(torch.tensor(self.number(value)))
            case Check(condition, message, values, source):
                if not self.number(condition):
                    raise PyptoRtError(message.format(*self.ints(values)), source)
            case Probe(action, views, numbers):
                action([self.array(view).clone() for view in views], self.ints(numbers))
            case Loop(index, start, stop, step, body):
                for position in range(*self.ints((start, stop, step))):
                    self.numbers[index] = position
                    self.run(body)
            case If(condition, then, otherwise):
                self.run(then if self.number(condition) else otherwise)

    def run_tile(self, block: Block, tile: Sequence[int]) -> None:
        self.numbers.update((axis.index, at) for axis, at in zip(block.grid, tile, strict=True))
        self.run(block.ops)

    def _run_op(self, op: Op) -> None:
        operands = [self.values[operand] for operand in op.operands]
        valid = self.ints(op.value.valid)
        if isinstance(op.primitive, prim.Store):
            self._store(op.primitive, operands[0])
        elif isinstance(op.primitive, prim.Scatter):
            self._scatter(op, op.primitive, operands)
        else:
            result = torch.zeros(valid, dtype=reference.storage_type(op.value.dtype))
            if result.numel():
                computed = self._compute(op, operands, valid)
                result.copy_(computed[_box(valid)])
            self.values[op.value] = result
        if self.observe:
            self.observe(op, self.values[op.value])

    def _compute(self, op: Op, operands: list[torch.Tensor], valid: list[int]) -> torch.Tensor:
        """Something that broadcasts to the result's valid box, once cut to it."""
        dtype = op.value.dtype
        match op.primitive:
            case prim.Load(region):
                return _padded(self._region(region), valid)
            case prim.Window(offsets):
                return _padded(
                    operands[0][tuple(slice(at, None) for at in self.ints(offsets))], valid
                )
            case prim.Gather(view) as gather:
                source = self.array(view)
                indices, inside = self._addresses(op, gather, operands, valid)
                found = reference.widen(source)[indices] if source.numel() else torch.zeros(())
                return torch.where(inside, found, 0)
            case prim.Fill(value):
                number = self.number(value) if isinstance(value, int | Expr) else value
                exact = torch.float64 if isinstance(number, float) else torch.int64
                return reference.cast(torch.tensor(number, dtype=exact), dtype).expand(valid)
            case prim.Iota(axis, start):
                return _positions(axis, valid) + self.number(start)
            case prim.Elementwise(fn):
                return reference.elementwise(fn, [x[_box(valid)] for x in operands], dtype)
            case prim.Reduce() as reduction:
                return reference.reduce(reduction, operands[0], dtype)
            case prim.Scan() as scan:
                return reference.scan(scan, operands[0])
            case prim.Sort() as sort:
                return reference.sort(sort, operands[0])
            case prim.Matmul() as matmul:
                return reference.matmul(matmul, *(x[_box(valid[:-2])] for x in operands))
            case prim.Layout(axes):
                kept = [axis for axis in axes if axis is not None]
                moved = operands[0].movedim(kept, list(range(len(kept))))
                return moved.reshape([1 if a is None else operands[0].shape[a] for a in axes])
            case prim.Reshape(kept):
                return operands[0][_box(valid[:kept])].reshape(valid)
            case prim.Concat(axis):
                return torch.cat([x[_box(valid)] for x in operands], axis)
        raise AssertionError(op.primitive)

    def _region(self, region: Region) -> torch.Tensor:
        array, extent = self.array(region.view), self.ints(region.extent)
        if 0 in extent:
            return array.new_empty(extent)
        for axis, (offset, size) in enumerate(zip(self.ints(region.offsets), extent, strict=True)):
            assert offset >= 0, "a region starts before its view"
            array = array.narrow(axis, offset, size)
        return array

    def _store(self, store: prim.Store, value: torch.Tensor) -> None:
        target = self._region(store.region)
        if target.numel():
            part = value[_box(target.shape)]
            assert part.shape == target.shape, "a store reaches past its value's valid box"
            target.copy_(
                reference.widen(target) + reference.widen(part) if store.accumulate else part
            )

    def _addresses(
        self,
        op: Op,
        access: prim.Gather | prim.Scatter,
        operands: Sequence[torch.Tensor],
        valid: list[int],
    ) -> tuple[tuple[torch.Tensor, ...], torch.Tensor]:
        """An in-range index for each axis of the view, and where the true ones were in range."""
        given = iter(operands)
        indices, inside = [], torch.ones(valid, dtype=torch.bool)
        for along, size in zip(access.coordinates, self.ints(access.view.shape), strict=True):
            if along:
                index = _positions(along.axis, valid) + self.number(along.offset)
            else:
                index = next(given)[_box(valid)].long()
            fits = (index >= 0) & (index < size)
            if access.strict and not along and not fits.all():
                message = prim.index_error(op.origin.name, int(index[~fits][0]), size)
                raise PyptoRtError(message, op.origin.source)
            indices.append(torch.where(fits, index, 0).expand(valid))
            inside &= fits
        return tuple(indices), inside

    def _scatter(self, op: Op, scatter: prim.Scatter, operands: list[torch.Tensor]) -> None:
        value, *given = operands
        if not value.numel():
            return
        target = self.array(scatter.view)
        indices, inside = self._addresses(op, scatter, given, list(value.shape))
        indices, updates = tuple(i[inside] for i in indices), reference.widen(value)[inside]
        if not len(updates):
            return
        # Writes to one element happen in order: round `n` takes each element's n-th write.
        flat = sum(i * stride for i, stride in zip(indices, target.stride(), strict=True))
        ordered, order = torch.as_tensor(flat).sort(stable=True)
        rounds = torch.arange(len(order)) - torch.searchsorted(ordered, ordered)
        for number in range(int(rounds.max()) + 1):
            chosen = order[rounds == number]
            at, update = tuple(i[chosen] for i in indices), updates[chosen]
            if scatter.combine != "set":
                update = getattr(torch, scatter.combine)(reference.widen(target[at]), update)
            # torch cannot index-assign the wide unsigned types.
            bits = getattr(torch, f"int{8 * target.itemsize}")
            target.view(bits)[at] = update.to(target.dtype).view(bits)


def _positions(axis: int, valid: Sequence[int]) -> torch.Tensor:
    return torch.arange(valid[axis]).reshape([-1 if a == axis else 1 for a in range(len(valid))])


def _padded(x: torch.Tensor, valid: Sequence[int]) -> torch.Tensor:
    result, part = x.new_zeros(valid), x[_box(valid)]
    result[_box(part.shape)] = part
    return result


def interpret(program: Program, arguments: Arguments) -> None:
    """Runs the program, writing into the arguments' memory."""
    Interpreter(program, arguments).run(program.body)
