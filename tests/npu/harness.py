"""Runs programs on the stand-in card, and compares them with the interpreter."""

import random
from dataclasses import replace

import torch

from pypto.backends import npu
from pypto.ir import reference
from pypto.ir.dtypes import FP64, INT64
from pypto.ir.interpreter import interpret
from pypto.ir.program import Arguments
from pypto.ir.source import CubeTile, Settings, TileSite
from tests.cpu.programs import SOURCE, RandomProgram


def check(card, program, arguments, rtol=0.0, atol=0.0, executable=None):
    """Returns the executable. The arguments are only read."""
    expected = Arguments(tuple(x.clone() for x in arguments.memory), arguments.sizes)
    interpret(program, expected)
    memory = tuple(x.to("npu", copy=True) for x in arguments.memory)
    executable = executable or npu.build(program, npu.device_chip())
    executable.launch(Arguments(memory, arguments.sizes))
    assert card.fault == b""
    for buffer, got, want in zip(program.buffers, memory, expected.memory, strict=True):
        torch.testing.assert_close(
            reference.widen(got.cpu()),
            reference.widen(want),
            rtol=rtol,
            atol=atol,
            equal_nan=True,
            msg=lambda text, name=buffer.name: f"{name}: {text}",
        )
    return executable


class Tiled:
    """Mixed into an IR builder, gives its ops the tile settings that a card insists on."""

    vector = (2, 3, 16, 64)
    cube = CubeTile((32, 64), (32, 64, 64), (32, 32))

    def op(self, primitive, operands, shape=None, dtype=None, valid=None):
        result = super().op(primitive, operands, shape, dtype, valid)
        op = self.body[-1]
        rank = max(len(value.shape) for value in (op.value, *operands))
        sites = TileSite("vector", self.vector[-rank:], SOURCE), TileSite("cube", self.cube, SOURCE)
        self.body[-1] = replace(op, origin=replace(op.origin, settings=Settings(*sites)))
        return result


class TiledRandomProgram(Tiled, RandomProgram):
    """Without what the back end refuses: FP64, and the order of INT64."""

    DTYPES = tuple(dtype for dtype in RandomProgram.DTYPES if dtype is not FP64)

    def __init__(self, seed, steps=6):
        choose = random.Random(seed).choice
        self.vector = choose((1, 2)), choose((1, 3)), choose((1, 5, 16, 32)), choose((7, 32, 128))
        super().__init__(seed, steps)

    def add_sort(self, x):
        return None if x.dtype is INT64 else super().add_sort(x)

    def reduce(self, kind, x, axis):
        return super().reduce(kind[-3:] if x.dtype is INT64 else kind, x, axis)


def traced(kernel, *args):
    call = kernel.trace(*args)
    return call.specialization.program, call.arguments
