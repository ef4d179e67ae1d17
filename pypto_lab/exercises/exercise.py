"""What an exercise is, and how an answer is marked."""

import inspect
import math
import textwrap
from annotationlib import Format
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import torch

from pypto.frontend.kernel import JitCallableWrapper
from pypto.frontend.recording import record
from pypto.ir.errors import FeError
from pypto_lab.launches import LaunchLog, Reference
from pypto_lab.session import Launch

ARCH = "DAV_2201"
# A goal follows the solution's estimate, so it stays within reach when the model changes.
_SLACK = 1.1


class Marks(NamedTuple):
    failed: Literal["values", "tiles", "speed"] | None
    """The first test that the answer failed. Later ones are not tried."""
    launch: Launch
    """The launch that shows it."""
    lines: tuple[str, ...]

    def __str__(self) -> str:
        lines = (textwrap.fill(line, 96, subsequent_indent=" " * 12) for line in self.lines)
        return "\n  ".join(["not yet" if self.failed else "solved!", *lines])


@dataclass(frozen=True, repr=False)
class Exercise:
    title: str
    solution: JitCallableWrapper
    reference: Callable[..., None]
    """Writes the expected results into the kernel's arguments, as for `%%pypto --check`."""
    make_arguments: Callable[..., Sequence[torch.Tensor]]
    cases: Sequence[tuple[Any, ...]]
    """Arguments of `make_arguments`. Values must be right in each; the first is also timed."""
    hint: str

    @cached_property
    def goal_us(self) -> float:
        latency = self._launch(self.solution, self.cases[0]).run.timeline.latency_us
        return math.ceil(10 * _SLACK * latency) / 10

    def mark(self, kernel: JitCallableWrapper) -> Marks:
        self._require_parameters(kernel)
        hint = f"  hint    {self.hint}"
        launches = []
        for case in self.cases:
            launch = self._launch(kernel, case)
            if launch.wrong:
                faults = (f"✗ values  {wrong.gist}" for wrong in launch.wrong)
                return Marks("values", launch, (*faults, hint))
            launches.append(launch)
        passed = ["✓ values  match torch"]

        for launch in launches:
            if errors := launch.run.diagnostics.errors:
                return Marks("tiles", launch, (*passed, f"✗ tiles   {errors[0]}", hint))
        passed.append(f"✓ tiles   fit {ARCH}")

        timed = launches[0]
        latency = timed.run.timeline.latency_us
        speed = f"speed   {latency:,.2f} µs estimated, and the goal is {self.goal_us:,.1f} µs"
        if latency > self.goal_us:
            return Marks("speed", timed, (*passed, f"✗ {speed}", hint))
        return Marks(None, timed, (*passed, f"✓ {speed}"))

    def _require_parameters(self, kernel: object) -> None:
        wanted = inspect.signature(self.reference).parameters
        if isinstance(kernel, JitCallableWrapper):
            found = inspect.signature(
                kernel, annotation_format=Format.FORWARDREF
            ).parameters.values()
            if sum(parameter.default is parameter.empty for parameter in found) == len(wanted):
                return
        raise FeError(
            f"The answer to “{self.title}” is a `@pypto.jit` function of ({', '.join(wanted)}). "
            "Any further parameter needs a default."
        )

    def _launch(self, kernel: JitCallableWrapper, case: tuple[Any, ...]) -> Launch:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            arguments = self.make_arguments(*case)
        log = LaunchLog(Reference(self.title, lambda: self.reference))
        with record(log.add, backend="sim", arch=ARCH, on_values=log.check):
            kernel(*arguments)
        if not log.checked:
            raise FeError("The kernel computed no values, so there is nothing to mark.")
        return log.kept()[-1]
