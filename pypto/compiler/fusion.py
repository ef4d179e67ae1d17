"""Groups ops into blocks, and passes values between blocks through temporaries."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from pypto.compiler.space import Rules, Space, conflict, find_space, rules_of
from pypto.compiler.target import Target
from pypto.compiler.temporaries import Temporary
from pypto.ir import primitives as prim
from pypto.ir.program import (
    Alloc,
    Block,
    Body,
    Check,
    Op,
    Program,
    ReadScalar,
    Statement,
    WriteScalar,
    all_ops,
    map_bodies,
    reads,
    walk,
    writes,
)
from pypto.ir.values import Buffer, Value

# Both keep compile time linear in the size of an unrolled program.
_MAX_BLOCK_OPS = 160
_MAX_RUN_OPS = 1024


def fuse(program: Program, target: Target) -> Program:
    uses = Counter(operand for op in all_ops(program.body) for operand in op.operands)

    def group(body: Body) -> Iterator[Statement]:
        for run in _runs(body):
            if isinstance(run, list):
                yield from map(_block, _Fuser(run, uses, target).groups())
            else:
                yield map_bodies(run, group)

    grouped = tuple(group(program.body))
    return replace(program, body=tuple(_Connector(grouped).body(grouped)))


def _runs(body: Body) -> Iterator[Statement | list[Op]]:
    """The body with its ops in runs. Scalar statements move ahead of a run rather than split it."""
    run: list[Op] = []
    read: set[Buffer] = set()
    written: set[Buffer] = set()
    for statement in body:
        its_reads = {view.buffer for view in reads(statement)}
        its_writes = {view.buffer for view in writes(statement)}
        if isinstance(statement, Op):
            run.append(statement)
            read |= its_reads
            written |= its_writes
            if len(run) < _MAX_RUN_OPS or _is_source(statement):
                continue
        elif isinstance(statement, Alloc | Check | ReadScalar | WriteScalar) and not (
            its_reads & written or its_writes & (read | written)
        ):
            yield statement
            continue
        yield run
        run, read, written = [], set(), set()
        if not isinstance(statement, Op):
            yield statement
    yield run


def _is_source(op: Op) -> bool:
    return isinstance(op.primitive, prim.Load | prim.Fill | prim.Iota)


def _block(ops: Sequence[Op], number: int = 0) -> Block:
    is_cube = any(isinstance(op.primitive, prim.Matmul) for op in ops)
    axes = {op.value: (None,) * len(op.value.shape) for op in ops}
    return Block(number, "cube" if is_cube else "vector", (), tuple(ops), tuple(ops), axes)


@dataclass(eq=False)
class _Group:
    ops: list[Op]
    after: set[_Group] = field(default_factory=set)
    """The groups that must run first. One that was merged stands for what it became."""
    followers: int = 0
    """At least the number of groups that have this one in `after`."""
    merged_into: _Group | None = None
    space: Space | None = None

    def now(self) -> _Group:
        group = self
        while group.merged_into:
            group = group.merged_into
        return group

    def predecessors(self) -> set[_Group]:
        self.after = {group.now() for group in self.after} - {self}
        return self.after


class _Fuser:
    """Merges each op's group with its operands' groups, where that is legal and wanted."""

    def __init__(self, ops: list[Op], uses: Counter[Value], target: Target) -> None:
        self.ops, self.uses, self.target = ops, uses, target
        self.position = {op: position for position, op in enumerate(ops)}
        self.rules: dict[Op, Rules] = {op: rules_of(op) for op in ops}
        self.group_of: dict[Op, _Group] = {}
        self.definitions = {op.result: op for op in ops}
        self.accesses: defaultdict[Buffer, list[Op]] = defaultdict(list)
        self.conflicts: dict[Op, list[Op]] = {}
        """For each op, the earlier ones that it must follow because they share memory."""
        self.is_plain: set[Op] = set()
        """Loads, constants and layouts of them."""

    def groups(self) -> Iterator[list[Op]]:
        for op in self.ops:
            self._add(op)
        for op in self.ops:
            group = self.group_of[op].now()
            others = {self.group_of[producer].now() for producer in self._producers(op)} - {group}
            for candidate in self._latest_first(others):
                self._try(candidate, group)
        done: set[_Group] = set()
        stack = [self.group_of[op].now() for op in reversed(self.ops)]
        while stack:
            waiting = self._latest_first(stack[-1].predecessors() - done)
            stack += waiting
            if not waiting and (group := stack.pop()) not in done:
                done.add(group)
                yield group.ops

    def _latest_first(self, groups: Iterable[_Group]) -> list[_Group]:
        return sorted(groups, key=lambda group: -self.position[group.ops[-1]])

    def _add(self, op: Op) -> None:
        self.conflicts[op] = []
        for buffer in {view.buffer for view in reads(op) + writes(op)}:
            self.conflicts[op] += [other for other in self.accesses[buffer] if conflict(other, op)]
            self.accesses[buffer].append(op)
        producers = self._producers(op)
        self.group_of[op] = group = _Group([op])
        group.after = {self.group_of[other].now() for other in producers + self.conflicts[op]}
        for earlier in group.after:
            earlier.followers += 1
        for producer in producers:
            own = self.group_of[producer].now()
            if (
                self.uses[producer.value] == 1
                and (
                    producer in self.is_plain
                    or self._continues(producer, op, len(own.ops) + len(group.ops))
                )
                and self._is_legal(own, group)
                and not self._overlaps([*own.ops, op])
            ):
                self._merge(own, group)
        if _is_source(op) or (
            isinstance(op.primitive, prim.Layout)
            and len(group.ops) > 1
            and producers[0] in self.is_plain
        ):
            self.is_plain.add(op)

    def _producers(self, op: Op) -> list[Op]:
        return [self.definitions[x] for x in op.operands if x in self.definitions]

    def _continues(self, first: Op, second: Op, size: int) -> bool:
        """Whether two ops are a step of an elementwise chain, which every target wants fused."""
        return (
            isinstance(first.primitive, prim.Elementwise)
            and isinstance(second.primitive, prim.Elementwise)
            and first.value.shape == second.value.shape
            and first.origin.settings is second.origin.settings
            and size <= _MAX_BLOCK_OPS // 2
            # What follows a matmul may belong with it instead.
            and not any(isinstance(op.primitive, prim.Matmul) for op in self._producers(first))
        )

    def _overlaps(self, ops: Sequence[Op]) -> list[tuple[Op, Op]]:
        members = set(ops)
        return [(other, op) for op in ops for other in self.conflicts[op] if other in members]

    def _space(self, ops: Sequence[Op]) -> Space:
        return find_space(ops, self._overlaps(ops), self.rules)

    def _is_legal(self, producer: _Group, consumer: _Group) -> bool:
        """Whether no third group has to run between the two."""
        if producer.followers == 1:
            return True
        seen = consumer.predecessors() - {producer}
        stack = list(seen)
        while stack:
            before = stack.pop().predecessors()
            if producer in before:
                return False
            stack += before - seen
            seen |= before
        return True

    def _try(self, producer: _Group, consumer: _Group) -> None:
        ops = sorted(producer.ops + consumer.ops, key=self.position.__getitem__)
        made = {op.result for op in producer.ops if op not in self.is_plain}
        if (
            len(ops) > _MAX_BLOCK_OPS
            or any(isinstance(op.primitive, prim.Scatter) for op in ops)
            or any(writes(first) and reads(second) for first, second in self._overlaps(ops))
            or any(
                isinstance(op.primitive, prim.Matmul) and made.intersection(op.operands)
                for op in consumer.ops
            )
            or not self._is_legal(producer, consumer)
        ):
            return
        producer.space = producer.space or self._space(producer.ops)
        consumer.space = consumer.space or self._space(consumer.ops)
        joined = self._space(ops)
        if self.target.fuses(joined, producer.space, consumer.space):
            self._merge(producer, consumer)
            consumer.space = joined

    def _merge(self, producer: _Group, consumer: _Group) -> None:
        consumer.ops = sorted(producer.ops + consumer.ops, key=self.position.__getitem__)
        consumer.after |= producer.after
        consumer.followers += producer.followers - 1
        producer.merged_into = consumer


class _Connector:
    """Gives each value that leaves its block a temporary."""

    def __init__(self, body: Body) -> None:
        self.numbers = itertools.count()
        self.temporaries: dict[Value, Temporary] = {}
        definitions: dict[Value, Op] = {}
        for block in (statement for statement in walk(body) if isinstance(statement, Block)):
            own = {op.value: op for op in block.ops if op.result}
            for operand in (x for op in block.ops for x in op.operands if x not in own):
                self.temporaries.setdefault(operand, Temporary(definitions[operand]))
            definitions.update(own)

    def body(self, body: Body) -> Iterator[Statement]:
        for statement in body:
            if not isinstance(statement, Block):
                yield map_bodies(statement, self.body)
                continue
            ops: list[Op] = []
            inside: dict[Value, Value] = {}
            for op in statement.ops:
                for operand in op.operands:
                    if operand not in inside:
                        ops.append(self.temporaries[operand].load(op.origin))
                        inside[operand] = ops[-1].value
                ops.append(replace(op, operands=tuple(inside[x] for x in op.operands)))
                inside[op.value] = inside.get(op.value, op.value)
            leaving = [
                self.temporaries[op.value] for op in statement.ops if op.result in self.temporaries
            ]
            yield from (temporary.alloc() for temporary in leaving)
            yield _block(ops + [temporary.store() for temporary in leaving], next(self.numbers))
