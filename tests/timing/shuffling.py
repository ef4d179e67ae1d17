"""Runs a topology's tasks in other orders that it allows."""

import random

import numpy as np
import torch

from pypto.chips import get_chip
from pypto.compiler.ascend import AscendTarget
from pypto.compiler.driver import compile_program
from pypto.ir.interpreter import Interpreter, interpret
from pypto.ir.program import Arguments, Block, Probe, ReadScalar, WriteScalar
from pypto.timing import build_topology


class Shuffler(Interpreter):
    """Control flow runs as far ahead as the batches let it. `pick` chooses among ready tasks."""

    def __init__(self, plan, arguments, topology, pick):
        super().__init__(plan.program, arguments)
        self.topology, self.pick = topology, pick
        self.pending, self.count = {}, 0
        self.run(plan.program.body)
        self.flush()
        assert self.count == len(topology)

    def execute(self, statement):
        if isinstance(statement, Block | ReadScalar | WriteScalar):
            batches = self.topology.batch[max(self.count - 1, 0) : self.count + 1]
            if len(batches) < 2 or batches[0] != batches[1]:
                self.flush()
        if isinstance(statement, Block):
            memory = dict(self.memory)
            for tile in range(statement.tiles):
                assert self.topology.block[self.count] == statement.id
                assert self.topology.tile[self.count] == tile
                self.pending[self.count] = statement, memory, dict(self.numbers)
                self.count += 1
        elif not isinstance(statement, Probe):
            super().execute(statement)

    def flush(self):
        pending, self.pending = self.pending, {}
        own = self.memory, self.numbers
        waiting = {t: sum(p in pending for p in self.topology.predecessors(t)) for t in pending}
        ready = [task for task, count in waiting.items() if not count]
        while ready:
            task = self.pick(ready)
            ready.remove(task)
            block, self.memory, self.numbers = pending.pop(task)
            self.run_tile(block, self.topology.tile_indices(task))
            for later in self.topology.successors(task).tolist():
                if later in pending:
                    waiting[later] -= 1
                    if not waiting[later]:
                        ready.append(later)
        assert not pending
        self.memory, self.numbers = own


def copy_of(arguments):
    return Arguments(tuple(tensor.clone() for tensor in arguments.memory), arguments.sizes)


def assert_any_order_works(call, target=None, seeds=(0,)):
    """Every order must give the very bytes that program order gives. Returns the topology."""
    plan = compile_program(
        call.specialization.program, target or AscendTarget(get_chip("DAV_2201"))
    )
    topology = build_topology(plan, call.arguments)
    assert np.all(topology.edge_source < topology.edge_target)
    expected = copy_of(call.arguments)
    interpret(plan.program, expected)
    # Latest first strays furthest from program order.
    for pick in (max, *(random.Random(seed).choice for seed in seeds)):
        got = copy_of(call.arguments)
        Shuffler(plan, got, topology, pick)
        for ours, theirs in zip(got.memory, expected.memory, strict=True):
            torch.testing.assert_close(ours, theirs, rtol=0, atol=0, equal_nan=True)
    return topology
