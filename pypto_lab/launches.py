"""The launches of one cell: checked against a reference, and kept within a bound."""

import inspect
from annotationlib import Format
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from IPython.core.error import UsageError

from pypto.frontend.recording import Tensors
from pypto.runs.checking import compare_values
from pypto.runs.run import Run
from pypto_lab.session import Launch
from pypto_lab.views.wrong import Wrong

_KERNELS = 12
_RECENT = 8
_INPUT_BYTES = 256 * 2**20


def _versions(tensors: list[torch.Tensor]) -> list[int]:
    """torch's counts of writes to each tensor. In inference mode it keeps none."""
    return [tensor._version for tensor in tensors if not tensor.is_inference()]


class Reference(NamedTuple):
    """The function that `--check` names. The cell itself may define it, so it is found late."""

    name: str
    find: Callable[[], Callable[..., Any]]

    def check(self, run: Run, before: Tensors, after: Tensors) -> tuple[Wrong, ...] | None:
        """What differs, or None if the function does not take this kernel's arguments."""
        __tracebackhide__ = True
        function = self.find()
        signature = inspect.signature(function, annotation_format=Format.FORWARDREF)
        tensors = list(before.values())
        named = {
            name: value for name, value in run.constants.items() if name in signature.parameters
        }
        for more, keywords in (((), run.constants), (run.constants.values(), {}), ((), named)):
            try:
                bound = signature.bind(*tensors, *more, **keywords)
            except TypeError:
                continue
            versions = _versions(tensors)
            returned = function(*bound.args, **bound.kwargs)
            mismatches = compare_values(before, after)
            wrote_nothing = len(versions) == len(tensors) and versions == _versions(tensors)
            if mismatches and isinstance(returned, torch.Tensor) and wrote_nothing:
                raise UsageError(
                    f"--check {self.name} returned a tensor and wrote nothing. Like a kernel, it "
                    f"must write into its arguments: `{list(before)[-1]}[:] = ...`."
                )
            return tuple(map(Wrong.of, mismatches))
        return None


class LaunchLog:
    """Keeps the first few launches, the last few, each kernel's last, and its first to fail."""

    def __init__(self, reference: Reference | None) -> None:
        self.reference = reference
        self.counts: Counter[str] = Counter()
        self.checked = False
        self.latest: dict[str, Launch] = {}
        self.failed: dict[str, Launch] = {}
        self.errors: dict[str, Exception] = {}
        """By kernel, the first that the reference raised."""
        self._others: list[Launch] = []
        self._wrong: tuple[Wrong, ...] | None = None

    def check(self, run: Run, before: Tensors, after: Tensors) -> None:
        __tracebackhide__ = True
        assert self.reference is not None
        try:
            self._wrong = self.reference.check(run, before, after)
        except UsageError:
            raise
        except Exception as error:  # It may be meant for another kernel of the cell.
            self.errors.setdefault(run.name, error)
        self.checked |= self._wrong is not None

    def add(self, run: Run) -> None:
        self.counts[run.name] += 1
        launch = Launch(run, self.counts.total(), self._wrong)
        self._wrong = None
        if launch.wrong and len(self.failed) < _KERNELS:
            self.failed.setdefault(run.name, launch)
        if earlier := self.latest.pop(run.name, None):
            self._others.append(earlier)
        self.latest[run.name] = launch
        if len(self.latest) > _KERNELS:
            del self.latest[next(iter(self.latest))]
        others = self._others
        while (
            len(others) > _RECENT
            or sum(x.run.inputs.bytes for x in others if x.run.inputs) > _INPUT_BYTES
        ):
            del others[len(others) // 2]

    def telling(self) -> list[Launch]:
        """For each kernel, its first launch to fail, or else its last."""
        return list((self.latest | self.failed).values())

    def kept(self) -> list[Launch]:
        every = (*self._others, *self.latest.copy().values(), *self.failed.copy().values())
        return sorted({x.number: x for x in every}.values(), key=lambda launch: launch.number)
