"""What tests, benchmarks and notebooks need to know of a gallery kernel."""

import copy
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch


@dataclass(frozen=True, repr=False)
class Example:
    name: str
    kernel: Any
    reference: Callable[..., None]
    """Takes the kernel's arguments and writes the expected results into them."""
    make_arguments: Callable[..., tuple[Any, ...]]
    sizes: Mapping[str, Mapping[str, Any]]
    """Keywords of `make_arguments`: "small" has ragged tails, "large" is the size of a model."""
    rtol: float
    atol: float

    def arguments(self, size: str = "small", seed: int = 0, **changes: Any) -> tuple[Any, ...]:
        """Fresh random arguments. `changes` override single keywords of the size."""
        if size not in self.sizes:
            raise ValueError(f"{self.name} has the sizes {', '.join(self.sizes)}, not {size!r}.")
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            return self.make_arguments(**{**self.sizes[size], **changes})

    def expected(self, arguments: Sequence[Any]) -> tuple[Any, ...]:
        """Copies of `arguments` as a launch should leave them."""
        copies = copy.deepcopy(tuple(arguments))
        self.reference(*copies)
        return copies

    def check(self, arguments: Sequence[Any], expected: Sequence[Any]) -> None:
        """Raises AssertionError, naming the parameter, unless each tensor is as expected."""
        names = inspect.signature(self.reference).parameters
        for name, found, wanted in zip(names, arguments, expected, strict=False):
            if isinstance(found, torch.Tensor):
                rtol, atol = (self.rtol, self.atol) if found.is_floating_point() else (0, 0)
                torch.testing.assert_close(
                    {name: found.cpu()}, {name: wanted.cpu()}, rtol=rtol, atol=atol
                )

    def __repr__(self) -> str:
        return f"<Example {self.name}>"
