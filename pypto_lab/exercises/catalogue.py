"""The twelve exercises: their inputs, expected results and hints."""

import torch
from torch import Tensor

from pypto_lab.exercises import solutions
from pypto_lab.exercises.exercise import Exercise


def _unwritten(*shape: int) -> Tensor:
    """An output. What the kernel skips stays NaN, which no expected result is."""
    return torch.full(shape, torch.nan)


def _unary(rows: int, width: int, scale: float = 1.0) -> tuple[Tensor, ...]:
    return scale * torch.randn(rows, width), _unwritten(rows, width)


def _binary(rows: int, width: int) -> tuple[Tensor, ...]:
    return torch.randn(rows, width), *_unary(rows, width)


def _normed(rows: int, width: int) -> tuple[Tensor, ...]:
    x, out = _unary(rows, width, 3.0)
    x[0] = 0  # Only the epsilon keeps this row finite.
    return x, torch.randn(1, width), out


def _product(m: int, k: int, n: int, transposed: bool = False) -> tuple[Tensor, ...]:
    b = torch.randn(n, k) if transposed else torch.randn(k, n)
    return torch.randn(m, k).half(), b.half(), _unwritten(m, n)


def _columns(rows: int, width: int) -> tuple[Tensor, ...]:
    return torch.randn(rows, width), _unwritten(1, width)


def _sentences(count: int) -> tuple[Tensor, ...]:
    lengths = torch.randint(1, 65, (count,), dtype=torch.int32)
    return torch.randn(count * 64, 256), lengths, _unwritten(count, 256)


def _heads(queries: int, keys: int) -> tuple[Tensor, ...]:
    return torch.randn(queries, 64), *torch.randn(2, keys, 64), _unwritten(queries, 64)


def _wave(x: Tensor, out: Tensor) -> None:
    out[:] = x.sin()


def _add(x: Tensor, y: Tensor, out: Tensor) -> None:
    out[:] = x + y


def _relu(x: Tensor, out: Tensor) -> None:
    out[:] = x.relu()


def _softmax(x: Tensor, out: Tensor) -> None:
    out[:] = x.softmax(-1)


def _rms_norm(x: Tensor, gain: Tensor, out: Tensor) -> None:
    out[:] = torch.rms_norm(x, x.shape[1:], gain[0], 1e-6)


def _swiglu(gate: Tensor, up: Tensor, out: Tensor) -> None:
    out[:] = torch.nn.functional.silu(gate) * up


def _matmul(a: Tensor, b: Tensor, out: Tensor) -> None:
    out[:] = a.float() @ b.float()


def _linear(x: Tensor, weight: Tensor, out: Tensor) -> None:
    _matmul(x, weight.T, out)


def _column_sums(x: Tensor, out: Tensor) -> None:
    out[:] = x.sum(0)


def _sentence_means(words: Tensor, lengths: Tensor, out: Tensor) -> None:
    for sentence, length in enumerate(lengths.tolist()):
        out[sentence] = words[64 * sentence : 64 * sentence + length].mean(0)


def _attention(q: Tensor, k: Tensor, v: Tensor, out: Tensor) -> None:
    out[:] = (q @ k.T / 8).softmax(-1) @ v


_IN_ORDER = (
    Exercise(
        "Wake the cores",
        solutions.wave,
        _wave,
        _unary,
        cases=[(192, 1024)],
        hint="Count the busy lanes. Which tile gives each of the 48 vector cores one task?",
    ),
    Exercise(
        "Make it fit",
        solutions.add,
        _add,
        _binary,
        cases=[(768, 2048)],
        hint="The UB holds 192 KiB, and a task needs room for a tile of each operand.",
    ),
    Exercise(
        "The lost rows",
        solutions.relu,
        _relu,
        _unary,
        cases=[(1000, 512), (97, 512), (1, 512)],
        hint="`//` rounds down. `pypto.loop` takes a start, a stop and a step, as `range` does.",
    ),
    Exercise(
        "Too hot to handle",
        solutions.softmax,
        _softmax,
        _unary,
        cases=[(384, 512, 40.0), (50, 512, 1000.0)],
        hint="exp(89) overflows FP32. Softmax is the same if you subtract a number from a whole "
        "row: which number is always safe?",
    ),
    Exercise(
        "Your own RMS norm",
        solutions.rms_norm,
        _rms_norm,
        _normed,
        cases=[(384, 1024), (50, 200)],
        hint="A mean is `pypto.sum(..., -1, keepdim=True)` over `x.shape[1]`. "
        "The first row is all zeros.",
    ),
    Exercise(
        "One trip to memory",
        solutions.swiglu,
        _swiglu,
        _binary,
        cases=[(768, 1024)],
        hint="Each colour is a block with its own trip to memory. Ops fuse only if they share a "
        "tile shape.",
    ),
    Exercise(
        "Feed the cube",
        solutions.matmul,
        _matmul,
        _product,
        cases=[(768, 1024, 1024)],
        hint="A larger m × n reuses more of what it loads, until L0C is full or cores go without. "
        "A longer L1 step of k makes fewer copies.",
    ),
    Exercise(
        "Needless precision",
        solutions.linear,
        _linear,
        _product,
        cases=[(384, 1024, 1024, True)],
        hint="The cube already adds up FP16 products in FP32, so the casts buy nothing.",
    ),
    Exercise(
        "Long and thin",
        solutions.thin_matmul,
        _matmul,
        _product,
        cases=[(64, 16384, 64)],
        hint="Tasks divide m and n, and both are small. See `help(pypto.set_cube_tile_shapes)` "
        "for a way to divide k.",
    ),
    Exercise(
        "Break the chain",
        solutions.column_sums,
        _column_sums,
        _columns,
        cases=[(3000, 256), (70, 256)],
        hint="Each step waits for the last. Let each write its own row of a scratch "
        "`pypto.tensor([steps, 256], pypto.DT_FP32)`, and add those up after the loop.",
    ),
    Exercise(
        "Mind the padding",
        solutions.sentence_means,
        _sentence_means,
        _sentences,
        cases=[(40,), (3,)],
        hint="`pypto.view` takes a `valid_shape`, and a sum ignores what lies outside it. "
        "To divide by a run-time number, make a tensor of it with `pypto.full`.",
    ),
    Exercise(
        "Flash attention",
        solutions.attention,
        _attention,
        _heads,
        cases=[(512, 2048), (70, 1100)],
        hint="When the maximum rises, both running sums are on the old scale: fade them by "
        "exp(top - new_top). Then shorten the chain with `keys`.",
    ),
)
EXERCISES = dict(enumerate(_IN_ORDER, 1))
