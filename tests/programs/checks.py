"""Runs a case in every way there is, and compares each with the interpreter on the trace."""

import contextlib
import re
from dataclasses import replace
from unittest import mock

import torch

import pypto
from pypto.backends.cpu import effort
from pypto.chips import get_chip
from pypto.compiler.ascend import AscendTarget
from pypto.compiler.driver import compile_program
from pypto.compiler.host import HostTarget
from pypto.frontend.arguments import bind, copy_back
from pypto.ir.errors import PyptoError, PyptoRtError
from pypto.ir.interpreter import Interpreter
from pypto.ir.primitives import Scatter
from tests.programs import eager

# Programs that the tracer refuses by design, and that the writer does not know to avoid.
_REFUSALS = {
    r"`scratch\d+` .* never written": "every write to a tensor misses it",
    "one of several tensors": "a write to a tensor chosen at run time",
}
# Sums of a few thousand such numbers are exact in FP32.
_EXACT = 2**12


class Skipped(Exception):
    """The case says nothing about the implementation."""


class Disagreement(AssertionError):
    def __init__(self, stage, kind, detail):
        super().__init__(f"{stage}: {kind}: {detail}")
        self.signature = stage, kind


@contextlib.contextmanager
def _stage(name):
    """Names the stage in whatever goes wrong inside."""
    try:
        yield
    except Skipped, Disagreement:
        raise
    except Exception as error:
        raise Disagreement(name, type(error).__name__, error) from error


def _outcome(case, run):
    """The memory after `run(arguments)`, or the error with which the launch stopped."""
    memory = case.memory()
    try:
        run(case.arguments(memory))
    except PyptoRtError as error:
        if not case.wild:
            raise
        assert error.source, f"no line is given for: {error}"
        return error
    return memory


def _compare(stage, found, expected):
    if isinstance(found, Exception) != isinstance(expected, Exception):
        kind = "false error" if isinstance(found, Exception) else "missed error"
        raise Disagreement(stage, kind, found if kind == "false error" else expected)
    for name in expected if isinstance(expected, dict) else ():
        a, b = found[name], expected[name]
        wrong = ((a != b) & ~(a.isnan() & b.isnan())).nonzero().flatten()
        if len(wrong):
            at = wrong[:6]
            raise Disagreement(
                stage,
                "wrong values",
                f"{len(wrong)} of {len(a)} elements of {name}; at {at.tolist()} it has "
                f"{a[at].tolist()}, not {b[at].tolist()}",
            )


def run_eagerly(case):
    function = case.function(eager)
    try:
        return _outcome(case, lambda xs: function(*[eager.Slot(x, is_memory=True) for x in xs]))
    except eager.Undecided as reason:
        raise Skipped(str(reason)) from None


def trace(case, kernel):
    try:
        return kernel.trace(*case.arguments()).specialization.program
    except PyptoError as error:
        for words, reason in _REFUSALS.items():
            if re.search(words, error.message):
                raise Skipped(reason) from None
        if case.wild and error.source:
            raise Skipped("a hostile constant was refused while tracing") from None
        raise


class _Tolerant(Interpreter):
    """Goes on past a bad gather or scatter index, and marks whatever that index could reach."""

    mark = 0

    def _addresses(self, op, access, operands, valid):
        indices, inside = super()._addresses(op, replace(access, strict=False), operands, valid)
        self.bad = ~inside if access.strict else None
        return indices, inside

    def _run_op(self, op):
        self.bad = None
        super()._run_op(op)
        if self.bad is not None and self.bad.any():
            if isinstance(op.primitive, Scatter):
                self.array(op.primitive.view).fill_(self.mark)
            else:
                self.values[op.value][self.bad] = self.mark


def _interpret(case, kernel, program, observe=None, machine=Interpreter):
    def run(tensors):
        binding = bind(tuple(tensors), [parameter.name for parameter in case.parameters])
        arguments = kernel.trace(*tensors).arguments._replace(memory=binding.memory)
        machine(program, arguments, observe).run(program.body)
        copy_back(binding, range(len(tensors)))

    return _outcome(case, run)


def _launch(case, kernel):
    threads = torch.get_num_threads()
    torch.set_num_threads(case.threads)
    try:
        # These programs are too small to be worth a second thread, so the threshold goes.
        with pypto.backend("cpu"), mock.patch.object(effort, "PARALLEL_CYCLES", 1):
            return _outcome(case, lambda tensors: kernel(*tensors))
    finally:
        torch.set_num_threads(threads)


STAGES = ("host plan", "ascend plan", "native")


def check(case, stages=STAGES):
    """Raises Disagreement or Skipped. Otherwise says whether the program "ran" or "raised"."""
    inexact = False

    def watch(op, result):
        nonlocal inexact
        inexact |= result.is_floating_point() and bool((result.float().abs() > _EXACT).any())

    with _stage("eager"):
        modelled = None if case.wild else run_eagerly(case)
    with _stage("trace"):
        kernel = case.kernel()
        program = trace(case, kernel)
        expected = _interpret(case, kernel, program, watch if case.wild else None)
    if modelled:
        _compare("trace", expected, modelled)
    targets = {"host plan": HostTarget(), "ascend plan": AscendTarget(get_chip(case.arch))}
    for stage in stages:
        with _stage(stage):
            if stage == "native":
                found = _launch(case, kernel)
            else:
                found = _interpret(case, kernel, compile_program(program, targets[stage]).program)
        references = [expected]
        if isinstance(expected, Exception) and not isinstance(found, Exception):
            # A bad index may go unreported only if nothing depends on its element.
            machines = [type("Marking", (_Tolerant,), {"mark": mark}) for mark in (-5, 5)]
            references = [_interpret(case, kernel, program, watch, kind) for kind in machines]
        for reference in references:
            _compare(stage, found, {} if inexact and isinstance(reference, dict) else reference)
    return "raised" if isinstance(expected, Exception) else "ran"
