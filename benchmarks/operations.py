"""Every operation that torch also has, once, against eager torch."""

import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F

import pypto
from benchmarks import single
from benchmarks.contest import Cases, Contest

ROWS, COLUMNS = SHAPE = 512, 1000
INPUTS: dict[str, Callable[[], torch.Tensor]] = {
    "x": lambda: torch.randn(SHAPE),
    "u": lambda: torch.rand(SHAPE) * 0.98 + 0.01,  # Inside every domain but acosh's.
    "o": lambda: torch.rand(SHAPE) / 100 + 1,
    "i": lambda: torch.randint(1, 30, SHAPE, dtype=torch.int32),
    "q": lambda: torch.randint(-128, 128, SHAPE, dtype=torch.int8),
    "m": lambda: torch.rand(SHAPE) < 0.5,
    "w": lambda: torch.rand(COLUMNS),
    "s": lambda: torch.rand(ROWS) * 30,
    "r": lambda: torch.randperm(ROWS),
    "c": lambda: torch.rand(SHAPE).argsort(-1),
    "3": lambda: torch.randn(64, 80, 100),
    "I": lambda: torch.randn(4, 32, 56, 56),
    "W": lambda: torch.randn(64, 32, 3, 3),
}
# Operations that take the same arguments as torch's function of the same name, by their inputs.
SAME = {
    "x": "abs neg relu sign signbit tanh tan sin cos atan erf erfc sinh cosh asinh exp exp2 expm1 "
    "ceil floor trunc round sigmoid isfinite isnan clone tril triu",
    "u": "log log2 log10 log1p sqrt rsqrt reciprocal asin acos atanh",
    "o": "acosh",
    "xx": "add sub mul div fmod remainder maximum minimum hypot atan2 copysign "
    "eq ne lt le gt ge greater",
    "ux": "pow",
    "i": "bitwise_not",
    "ii": "gcd bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift",
    "m": "logical_not",
    "mm": "logical_and",
    "mxx": "where",
    "xw": "prelu",
}
ALONG_AXES = "sum prod amax amin argmax argmin var cumsum cumprod softmax"
Work = tuple[Callable[..., Any], Callable[..., Any], str]


def alike(call: Callable[..., Any], kinds: str) -> Work:
    """For a call that reads the same in both libraries."""
    return lambda *x: call(pypto, *x), lambda *x: call(torch, *x), kinds


def along(name: str, axis: int) -> Work:
    return alike(lambda lib, x: getattr(lib, name)(x, axis), "o" if "prod" in name else "x")


WORK: dict[str, Work] = {
    **{
        name: (getattr(pypto, name), getattr(torch, name), kinds)
        for kinds, names in SAME.items()
        for name in names.split()
    },
    **{f"{name}, axis {axis}": along(name, axis) for name in ALONG_AXES.split() for axis in (0, 1)},
    "clip": alike(lambda lib, x: lib.clip(x, -1.0, 1.0), "x"),
    "concat": alike(lambda lib, a, b: lib.concat([a, b], 1), "xx"),
    "gather": alike(lambda lib, x, i: lib.gather(x, 1, i), "xc"),
    "index_select, axis 0": alike(lambda lib, x, i: lib.index_select(x, 0, i), "xr"),
    "index_select, axis 1": alike(lambda lib, x, i: lib.index_select(x, 1, i), "xr"),
    "index_add": alike(lambda lib, x, i, y: lib.index_add(x, 0, i, y), "xrx"),
    "scatter": alike(lambda lib, x, i, y: lib.scatter(x, 1, i, y), "xcx"),
    "topk": alike(lambda lib, x: lib.topk(x, 50, -1), "x"),
    "argsort": (pypto.argsort, lambda x: torch.argsort(x, stable=True), "x"),
    "floor_div": (pypto.floor_div, torch.floor_divide, "ii"),
    "ceil_div": (pypto.ceil_div, lambda a, b: (a + b - 1) // b, "ii"),
    "cbrt": (pypto.cbrt, lambda x: x.pow(1 / 3), "u"),
    "lrelu": (pypto.lrelu, F.leaky_relu, "x"),
    "expand_exp_dif": (pypto.expand_exp_dif, lambda a, b: (a - b).exp_(), "xx"),
    "rms_norm": (pypto.rms_norm, lambda x, g: F.rms_norm(x, g.shape, g, 1e-6), "xw"),
    "cast to INT32": (lambda x: pypto.cast(x, pypto.DT_INT32), lambda x: x.int(), "x"),
    "cast from INT8": (lambda x: pypto.cast(x, pypto.DT_FP32), lambda x: x.float(), "q"),
    "transpose": (lambda x: pypto.transpose(x, 1, 2), lambda x: x.mT.contiguous(), "3"),
    "permute": (
        lambda x: pypto.permute(x, [2, 0, 1]),
        lambda x: x.permute(2, 0, 1).contiguous(),
        "3",
    ),
    "reshape": (lambda x: pypto.reshape(x, [-1, 64]), lambda x: x.view(-1, 64).clone(), "x"),
    "expand_clone": (
        lambda w: pypto.expand_clone(pypto.unsqueeze(w, 0), list(SHAPE)),
        lambda w: w.expand(SHAPE).clone(),
        "w",
    ),
    "pad": (lambda x: pypto.pad(x, [0, 24, 0, 8]), lambda x: F.pad(x, [0, 24, 0, 8]), "x"),
    "full": (
        lambda _: pypto.full(list(SHAPE), 2.0, pypto.DT_FP32),
        lambda _: torch.full(SHAPE, 2.0),
        "w",
    ),
    "arange": (
        lambda _: pypto.arange(ROWS * COLUMNS),
        lambda _: torch.arange(ROWS * COLUMNS, dtype=torch.int32),
        "w",
    ),
    "one_hot": (lambda i: pypto.one_hot(i, COLUMNS), lambda i: F.one_hot(i, COLUMNS), "r"),
    "gathermask": (lambda x: pypto.gathermask(x, 1), lambda x: x[:, ::2].contiguous(), "x"),
    "interleave": (
        lambda a, b: pypto.concat(pypto.interleave(a, b), 1),
        lambda a, b: torch.stack([a, b], -1).flatten(1),
        "xx",
    ),
    "deinterleave": (
        lambda x: pypto.concat(pypto.deinterleave(x), 1),
        lambda x: torch.cat([x[:, ::2], x[:, 1::2]], 1),
        "x",
    ),
    "quantize": (
        lambda x, s: pypto.quantize(x, s, pypto.DT_INT8, -1),
        lambda x, s: (x * s[:, None]).round_().clamp_(-128, 127).to(torch.int8),
        "xs",
    ),
    "dequantize": (
        lambda x, s: pypto.dequantize(x, s, pypto.DT_FP32, -1),
        lambda x, s: x * s[:, None],
        "qs",
    ),
    "conv": (
        lambda x, w: pypto.conv(x, w, pypto.DT_FP32, [1, 1], [1, 1, 1, 1], [1, 1]),
        lambda x, w: F.conv2d(x, w, padding=1),
        "IW",
    ),
}


def contest(name: str) -> Contest:
    operation, function, kinds = WORK[name]
    return single.contest(operation, function, [INPUTS[kind]() for kind in kinds], compiled=False)


CASES: Cases = {name: functools.partial(contest, name) for name in WORK}
