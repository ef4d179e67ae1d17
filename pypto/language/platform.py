"""Which chip kernels are traced for."""

import contextvars
import functools
from collections.abc import Callable

arch_override: contextvars.ContextVar[str | None] = contextvars.ContextVar("arch", default=None)
"""Set while a launch is recorded for a chosen chip."""


class Platform:
    """`npuarch` is `DAV_1001` (910), `DAV_2201` (910B and C) or `DAV_3510` (950).

    Until it is set, it is that of the card, or `DAV_2201` with none.
    """

    def __init__(self) -> None:
        self.find_card: Callable[[], str | None] = lambda: None

    @functools.cached_property
    def _npuarch(self) -> str:
        return self.find_card() or "DAV_2201"

    @property
    def npuarch(self) -> str:
        return arch_override.get() or self._npuarch

    @npuarch.setter
    def npuarch(self, arch: str) -> None:
        if not isinstance(arch, str):
            raise TypeError(f"npuarch must be a name such as 'DAV_2201', not {arch!r}.")
        self._npuarch = arch


platform = Platform()
