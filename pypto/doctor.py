"""`python -m pypto doctor`: what the npu back end finds here, and a self-test."""

import importlib.metadata
import platform
import sys
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch

import pypto
from pypto.backends import npu
from pypto.backends.npu import cache, device, lowering, tools
from pypto.chips import get_chip
from pypto.ir.errors import PyptoError, VerifyError

Matrix = pypto.Tensor([pypto.DYNAMIC, pypto.STATIC])


@pypto.jit
def add(a: pypto.Tensor(), b: pypto.Tensor(), out: pypto.Tensor()) -> None:
    pypto.set_vec_tile_shapes(32, 128)
    out[:] = a + b


@pypto.jit
def softmax(x: Matrix, out: Matrix) -> None:
    pypto.set_vec_tile_shapes(8, 256)
    for row in pypto.loop(0, x.shape[0], 16):
        valid = [pypto.min(x.shape[0] - row, 16), x.shape[1]]
        out[row:, :] = pypto.softmax(
            pypto.view(x, [16, x.shape[1]], [row, 0], valid_shape=valid), 1
        )


@pypto.jit
def quantise(x: pypto.Tensor(), out: pypto.Tensor()) -> None:
    pypto.set_vec_tile_shapes(32, 64)
    leaky = pypto.transpose(pypto.where(pypto.ge(x, 0.0), x * 64, x * 8), 0, 1)
    out[:] = pypto.cast(leaky, pypto.DT_INT8, pypto.CastMode.CAST_RINT, pypto.SaturationMode.ON)


@pypto.jit
def gather(x: pypto.Tensor(), index: pypto.Tensor(), out: pypto.Tensor()) -> None:
    pypto.set_vec_tile_shapes(8, 64)
    out[:] = pypto.gather(x, 1, index)


@pypto.jit
def matmul(a: pypto.Tensor(), b: pypto.Tensor(), out: pypto.Tensor()) -> None:
    pypto.set_vec_tile_shapes(32, 64)
    pypto.set_cube_tile_shapes([32, 64], [32, 64], [32, 32])
    out[:] = pypto.matmul(a, b, out.dtype, b_trans=True) + 1


class Trial(NamedTuple):
    name: str
    kernel: Any
    inputs: tuple[torch.Tensor, ...]
    expected: torch.Tensor


def _trials() -> list[Trial]:
    """Every shape leaves a ragged tail."""
    seeded = torch.Generator().manual_seed(0)
    x, y = torch.randn(2, 100, 200, generator=seeded)
    index = torch.randint(200, (100, 9), generator=seeded)
    a, b = (z[:70, :90].mul(4).round() for z in (x, y))
    rounded = torch.where(x >= 0, x * 64, x * 8).T.round().clamp(-128, 127).to(torch.int8)
    return [
        Trial("add", add, (x, y), x + y),
        Trial("softmax in a loop", softmax, (x,), x.softmax(1)),
        Trial("select, transpose, cast", quantise, (x,), rounded),
        Trial("gather", gather, (x, index), x.gather(1, index)),
        Trial("BF16 matmul", matmul, (a.bfloat16(), b.bfloat16()), a @ b.T + 1),
        Trial("INT8 matmul", matmul, (a.char(), b.char()), (a @ b.T + 1).int()),
    ]


def _blank(trial: Trial) -> torch.Tensor:
    return torch.zeros(trial.expected.shape, dtype=trial.expected.dtype)


def _launch(trial: Trial) -> str:
    """The launch between torch's own work on the card shows whether the stream keeps order."""
    place = device.Card().device
    inputs, out = [x.to(place) for x in trial.inputs], _blank(trial).to(place)
    pypto.profile(trial.kernel, *inputs, out, backend="npu")
    out.zero_()
    with pypto.backend("npu"):
        trial.kernel(*(x.clone() for x in inputs), out)
    found = out.clone().cpu()
    error = float((found.double() - trial.expected.double()).abs().max())
    if not error <= 1e-5:
        raise VerifyError(f"The result is {error:.3g} away from torch's.")
    timeline = pypto.profile(trial.kernel, *inputs, out, backend="npu").timeline
    if not (timeline.latency_us > 0 and (timeline.end >= timeline.start).all()):
        raise VerifyError("The cores' time stamps are missing or run backward.")
    return f"error {error:.1e}, {len(timeline)} tasks in {timeline.latency_us:,.1f} us"


def _build(trial: Trial, compiles: bool) -> str:
    program = trial.kernel.trace(*trial.inputs, _blank(trial)).specialization.program
    for name, arch in lowering.ARCHITECTURES.items():
        _, sources = tools.translate(npu.plan_for(program, get_chip(name)))
        for unit, source in sources.items() if compiles else ():
            tools.compile_library(source, arch, unit)
    return f"{'bisheng builds' if compiles else 'ptoas accepts'} it for both chips; not run"


def _report(label: str, attempt: Callable[[], object]) -> bool:
    # The label goes out first, so that a hang or a crash shows where it was.
    print(f"  {label:<24}", end="", flush=True)
    try:
        print(f"ok       {attempt()}")
    except tools.Missing as missing:
        print(f"missing  {missing}")
    except (PyptoError, RuntimeError) as error:
        print("FAILED   " + str(error).replace("\n", "\n" + " " * 35))
    else:
        return True
    return False


def _chip() -> str:
    card = device.Card()
    chip = card.chip
    return f"{card.name}, {chip.arch}, {chip.cube_cores} cube and {chip.vector_cores} vector cores"


def _version() -> str:
    try:
        return importlib.metadata.version("pypto-lab")
    except importlib.metadata.PackageNotFoundError:
        return "(not installed)"


def main() -> int:
    """Returns 0 if kernels ran on a card and gave the right values."""
    print(f"pypto-lab {_version()}, Python {platform.python_version()}, torch {torch.__version__}")
    print(f"{platform.platform()}; build cache in {cache.folder()}\n\nFound")
    found = {"torch_npu": _report("torch_npu", lambda: device.torch_npu().__version__)}
    found["chip"] = _report("chip", _chip)
    for name, find in tools.FINDERS.items():
        found[name] = _report(name, find)

    ready, compiles = all(found.values()), all(found[name] for name in tools.FINDERS)
    passed = []
    if found["ptoas"]:
        print("\nSelf-test")
        for trial in _trials():
            step = partial(_launch, trial) if ready else partial(_build, trial, compiles)
            passed.append(_report(trial.name, step))
    if not all(passed):
        print("\nThe self-test failed. Please paste all of this into a bug report.")
    elif not ready:
        print(
            '\nKernels cannot run on a card here. The "cpu" and "sim" back ends need none of this.'
        )
    else:
        print("\nThe npu back end works on this card.")
    return int(not (ready and all(passed)))


if __name__ == "__main__":
    sys.exit(main())
