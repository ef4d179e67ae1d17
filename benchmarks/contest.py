"""One kernel against its rivals: timed in turns, on the same threads and data."""

import math
import random
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from statistics import median
from typing import Any

import torch

from benchmarks import limits

Action = Callable[[], object]
COMPILED = "torch.compile"
ROUNDS = 15
BATCH_SECONDS = 0.004


@dataclass(frozen=True)
class Result:
    seconds: float
    rival: str = ""
    rival_seconds: float = math.nan
    limit: str = ""
    share: float = math.nan
    """Of the limit."""

    @property
    def ratio(self) -> float:
        return self.rival_seconds / self.seconds


@dataclass(frozen=True)
class Contest:
    ours: Action
    rivals: Mapping[str, Action]
    check: Action = lambda: None
    """Raises unless the first call of `ours` left the right values."""
    traffic: int = 0
    """Bytes that must be read or written."""
    products: Mapping[torch.dtype, int] = field(default_factory=dict)
    """Multiply-adds that must be done."""

    def run(self, use_compile: bool) -> Result:
        self.ours()
        self.check()
        actions = {
            name: f for name, f in self.rivals.items() if use_compile or COMPILED not in name
        }
        rivals = list(actions)
        actions["ours"] = self.ours
        if self.traffic:
            actions["copy"] = limits.copier(self.traffic)
        times = typical_times(actions)
        floors = {
            "copy": times.get("copy", 0.0),
            "FMA": sum(n / limits.peak_products(dtype) for dtype, n in self.products.items()),
        }
        limit = max(floors, key=floors.__getitem__)
        rival = min(rivals, key=times.__getitem__)
        if not floors[limit]:
            return Result(times["ours"], rival, times[rival])
        return Result(times["ours"], rival, times[rival], limit, floors[limit] / times["ours"])


Cases = dict[str, Callable[[], Contest | Result]]


def seconds_for(action: Action, calls: int = 1) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        action()
    return (time.perf_counter() - start) / calls


def typical_times(actions: Mapping[str, Action]) -> dict[str, float]:
    """The median time of a call of "ours", and of each other action by its median ratio to that.

    A shared machine changes speed within a second, so only times of one round compare.
    """
    first = {name: min(seconds_for(action) for _ in range(3)) for name, action in actions.items()}
    fastest_other = min(first[name] for name in actions if name not in ("ours", "copy"))
    # More rounds of what is slow and far behind would only cost time.
    timed = [name for name in actions if name == "ours" or first[name] < 0.1 + 3 * fastest_other]
    shuffler, rounds = random.Random(0), []
    for _ in range(ROUNDS):
        times = dict(first)
        # The last-level cache takes many passes to forget whoever came before.
        for name in shuffler.sample(timed, len(timed)):
            calls = math.ceil(BATCH_SECONDS / (rounds[-1] if rounds else first)[name])
            seconds_for(actions[name], calls)
            times[name] = seconds_for(actions[name], calls)
        rounds.append(times)
    ours = median(times["ours"] for times in rounds)
    return {name: ours * median(times[name] / times["ours"] for times in rounds) for name in first}


def torch_rivals(function: Callable[..., Any], *inputs: Any) -> dict[str, Action]:
    """`function` as it is and compiled for exactly these shapes."""
    torch.compiler.reset()
    compiled = torch.compile(function, dynamic=False)
    return {"eager": lambda: function(*inputs), COMPILED: lambda: compiled(*inputs)}


def assert_close(found: torch.Tensor, expected: torch.Tensor, steps: int = 0) -> None:
    """Floats to their precision, at the scale of the whole result; integers within `steps`."""
    rtol, atol = 0.0, float(steps)
    if found.is_floating_point():
        rtol = max(2e-5, 2 * torch.finfo(found.dtype).eps)
        atol = rtol * expected.float().nan_to_num(0, 0, 0).abs().mean().item()
    torch.testing.assert_close(found, expected.to(found.dtype), rtol=rtol, atol=atol)


def bytes_of(*arguments: object) -> int:
    return sum(x.nbytes for x in arguments if isinstance(x, torch.Tensor))


def shape_label(*sizes: int) -> str:
    return "×".join(map(str, sizes))


DTYPE_LABELS = {
    torch.float32: "FP32",
    torch.float16: "FP16",
    torch.bfloat16: "BF16",
    torch.int8: "INT8",
}
