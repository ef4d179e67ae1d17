"""The data that a topology depends on: scalars read from tensors, and indices."""

import functools
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from pypto.ir.errors import PyptoRtError
from pypto.ir.interpreter import Interpreter
from pypto.ir.program import Alloc, Arguments, Op, Program, ReadScalar, Statement, WriteScalar
from pypto.ir.scalars import Var
from pypto.ir.values import Buffer
from pypto.timing.arrays import Ints
from pypto.timing.slicing import (
    Observe,
    backward_slice,
    index_operands,
    shapes_topology,
    untiled_walk,
)

Tapes = dict[Var | int, list[Any]]
"""What each execution saw, by a `ReadScalar`'s variable or an op's origin."""

_needed: weakref.WeakKeyDictionary[Program, frozenset[Buffer]] = weakref.WeakKeyDictionary()


class MissingContents(PyptoRtError):
    """A scalar is read from a tensor that holds no data."""


class FrozenArguments(Arguments):
    """Arguments that never change, so that what is computed from them serves every retile."""

    @functools.cached_property
    def tapes(self) -> dict[tuple[Buffer, ...], Tapes]:
        """By the buffers of a trace, which every plan of it shares."""
        return {}


def _seeds(program: Program) -> set[Statement]:
    return {s for s in untiled_walk(program.body) if shapes_topology(s, program)}


def needed_buffers(program: Program) -> frozenset[Buffer]:
    """The arguments whose contents feed control flow, or indices into memory that is written."""
    if program not in _needed:
        seeds = _seeds(program)
        _needed[program] = frozenset(backward_slice(program, seeds).arguments if seeds else ())
    return _needed[program]


def capture_inputs(program: Program, arguments: Arguments) -> FrozenArguments:
    """CPU copies of `needed_buffers`, from a launch that has not yet run. The rest become meta."""
    needed = needed_buffers(program)
    memory = tuple(
        tensor.detach().to("cpu", copy=True)
        if buffer in needed and not tensor.is_meta
        else torch.empty(tensor.shape, dtype=tensor.dtype, device="meta")
        for buffer, tensor in zip(program.buffers, arguments.memory, strict=True)
    )
    return FrozenArguments(memory, arguments.sizes)


def _key(seed: Statement) -> Var | int:
    assert isinstance(seed, Op | ReadScalar)
    return seed.var if isinstance(seed, ReadScalar) else seed.origin.id


class _Recorder(Interpreter):
    def __init__(self, program: Program, arguments: Arguments, seeds: set[Statement]) -> None:
        super().__init__(program, arguments)
        # Copies of one op see the same indices, so one of them speaks for all.
        speakers = {_key(seed): seed for seed in seeds}
        self.tapes: Tapes = {key: [] for key in speakers}
        self.tape_of = {seed: self.tapes[key] for key, seed in speakers.items()}
        self.carried: dict[Buffer, int] = {}

    def execute(self, statement: Statement) -> None:
        # Carried integers stay in Python: a trip through torch costs far more than the arithmetic.
        match statement:
            case Alloc(Buffer(role="scalar") as buffer):
                self.carried[buffer] = 0
            case WriteScalar(view, _, value) if view.buffer in self.carried:
                self.carried[view.buffer] = self.number(value)
            case ReadScalar(var, view) if view.buffer in self.carried:
                self.numbers[var] = self.carried[view.buffer]
            case Observe(op):
                statement = op
            case _:
                super().execute(statement)
        if (tape := self.tape_of.get(statement)) is not None:
            if isinstance(statement, ReadScalar):
                tape.append(self.numbers[statement.var])
            elif isinstance(statement, Op):
                tape.append([self.values[v].long().numpy() for v in index_operands(statement)])


class Contents:
    """Answers from the arguments where it can, and else by running a slice of the program."""

    def __init__(self, program: Program, inputs: Arguments) -> None:
        self.program, self.inputs = program, inputs
        self.memory = dict(zip(program.buffers, inputs.memory, strict=True))
        known = inputs.tapes if isinstance(inputs, FrozenArguments) else {}
        self.tapes = known.setdefault(program.buffers, {})

    def is_constant(self, buffer: Buffer) -> bool:
        return buffer in self.memory and buffer not in self.program.written

    def elements(self, read: ReadScalar, positions: Ints) -> Ints:
        """Elements of a constant argument, counted from the start of the view."""
        self._require([read.view.buffer], read)
        dtype = read.view.dtype.torch
        raw = self.memory[read.view.buffer].detach().reshape(-1).view(torch.uint8)
        raw = raw[read.view.start :]
        typed = raw[: len(raw) - len(raw) % dtype.itemsize].view(dtype).cpu().numpy()
        return typed[positions].astype(np.int64)

    def tape(self, seed: Op | ReadScalar) -> list[Any]:
        """For each execution in turn, the scalar read or the list of index arrays."""
        if _key(seed) not in self.tapes:
            seeds = {
                s
                for s in _seeds(self.program)
                if not (isinstance(s, ReadScalar) and self.is_constant(s.view.buffer))
            }
            try:
                self._replay(seeds, seed)
            except MissingContents:
                self._replay({seed}, seed)
        return self.tapes[_key(seed)]

    def _replay(self, seeds: set[Statement], asking: Op | ReadScalar) -> None:
        part = backward_slice(self.program, seeds)
        self._require(part.arguments, asking)
        memory = tuple(
            tensor.detach().to("cpu", copy=buffer in self.program.written)
            if buffer in part.arguments
            else tensor
            for buffer, tensor in self.memory.items()
        )
        recorder = _Recorder(self.program, Arguments(memory, self.inputs.sizes), seeds)
        recorder.run(part.body)
        self.tapes.update(recorder.tapes)

    def _require(self, buffers: Sequence[Buffer], asking: Op | ReadScalar) -> None:
        missing = [buffer for buffer in buffers if self.memory[buffer].is_meta]
        if missing:
            parameters = self.program.parameters
            names = ", ".join(f"`{p.name}`" for p in parameters if p.view.buffer in missing)
            raise MissingContents(
                f"The kernel's loops or offsets depend on the contents of {names}, and a meta "
                f"tensor has none. Pass real data for {names}; the other tensors can stay meta.",
                asking.source if isinstance(asking, ReadScalar) else asking.origin.source,
            )
