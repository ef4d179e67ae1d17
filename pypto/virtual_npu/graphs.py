"""Graph capture: inside `torch.npu.graph`, work is recorded and runs only on `replay`."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch

Step = Callable[[], object]


class _Recording(threading.local):
    steps: list[Step] | None = None


_recording = _Recording()


def is_capturing() -> bool:
    """Whether this thread is recording a graph."""
    return _recording.steps is not None


def capture(launch: Step) -> bool:
    """Hands `launch` to the graph being recorded. False if there is none: run it yourself."""
    if _recording.steps is None:
        return False
    _recording.steps.append(launch)
    return True


class NPUGraph:
    """Kernel launches and torch operations, replayed on the tensors they were recorded with."""

    def __init__(self) -> None:
        self._steps: list[Step] | None = None

    def capture_begin(self, pool: Any = None, capture_error_mode: str = "global") -> None:
        if is_capturing():
            raise RuntimeError("An NPUGraph is already being captured; captures cannot nest.")
        _recording.steps = []

    def capture_end(self) -> None:
        if not is_capturing():
            raise RuntimeError("capture_end() needs an earlier capture_begin() on this thread.")
        self._steps, _recording.steps = _recording.steps, None

    def replay(self) -> None:
        if self._steps is None:
            raise RuntimeError(
                "This NPUGraph holds no capture. Record one with `with torch.npu.graph(g):`."
            )
        # Inference mode may write to any tensor, whichever mode made it.
        with torch.inference_mode():
            for step in self._steps:
                if not capture(step):
                    step()

    def reset(self) -> None:
        self._steps = None

    def pool(self) -> tuple[int, int]:
        return graph_pool_handle()


def graph_pool_handle() -> tuple[int, int]:
    """A token for `pool=`. Every graph draws on host memory."""
    return (0, 0)


@contextlib.contextmanager
def graph(
    npu_graph: NPUGraph,
    pool: Any = None,
    stream: Any = None,
    auto_dispatch_capture: bool = False,
    capture_error_mode: str = "global",
) -> Iterator[None]:
    """Records the block into `npu_graph`. A block that raises leaves the graph empty."""
    npu_graph.capture_begin()
    try:
        yield
    except BaseException:
        npu_graph.capture_end()
        npu_graph.reset()
        raise
    npu_graph.capture_end()
