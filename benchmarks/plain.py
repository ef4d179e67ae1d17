"""Operations with nothing to fuse, where the aim is to lose nothing."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import torch

import pypto
from benchmarks import single
from benchmarks.contest import Cases, Contest, shape_label

SHAPES = (509, 1001), (4096, 4096)


def along(name: str, axis: int) -> tuple[Callable[..., Any], Callable[..., Any], str]:
    ours, theirs = getattr(pypto, name), getattr(torch, name)
    return lambda x: ours(x, axis), lambda x, **out: theirs(x, axis, **out), "x"


# Ours, torch's and the inputs: FP32 values, BF16 values, a row's or a column's indices.
WORK: dict[str, tuple[Callable[..., Any], Callable[..., Any], str]] = {
    "add": (pypto.add, torch.add, "xx"),
    "multiply BF16": (pypto.mul, torch.mul, "bb"),
    "exp": (pypto.exp, torch.exp, "x"),
    "cast to BF16": (lambda x: pypto.cast(x, pypto.DT_BF16), lambda x: x.bfloat16(), "x"),
    "cast to FP16": (lambda x: pypto.cast(x, pypto.DT_FP16), lambda x: x.half(), "x"),
    "transpose": (lambda x: pypto.transpose(x, 0, 1), lambda x: x.T.contiguous(), "x"),
    "transpose BF16": (lambda x: pypto.transpose(x, 0, 1), lambda x: x.T.contiguous(), "b"),
    "sum of rows": along("sum", 1),
    "sum of columns": along("sum", 0),
    "maximum of rows": along("amax", 1),
    "maximum of columns": along("amax", 0),
    "argmax of rows": along("argmax", 1),
    "cumsum of rows": along("cumsum", 1),
    "cumsum of columns": along("cumsum", 0),
    "gather": (
        lambda x, i: pypto.gather(x, 1, i),
        lambda x, i, **out: torch.gather(x, 1, i, **out),
        "xc",
    ),
    "select rows": (
        lambda x, i: pypto.index_select(x, 0, i),
        lambda x, i, **out: torch.index_select(x, 0, i, **out),
        "xr",
    ),
    "top 8": (lambda x: pypto.topk(x, 8, -1), lambda x, **out: torch.topk(x, 8, **out), "x"),
}


def contest(name: str, rows: int, columns: int) -> Contest:
    operation, function, kinds = WORK[name]
    makers = {
        "x": lambda: torch.randn(rows, columns),
        "b": lambda: torch.randn(rows, columns).bfloat16(),
        "r": lambda: torch.randint(rows, (rows,)),
        "c": lambda: torch.randint(columns, (rows, columns)),
    }
    return single.contest(operation, function, [makers[kind]() for kind in kinds])


CASES: Cases = {
    f"{name} {shape_label(*shape)}": functools.partial(contest, name, *shape)
    for name, shape in itertools.product(WORK, SHAPES)
}
