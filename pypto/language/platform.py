"""Which chip kernels are traced for."""

from __future__ import annotations

import contextvars

arch_override: contextvars.ContextVar[str | None] = contextvars.ContextVar("arch", default=None)
"""Set while a launch is recorded for a chosen chip."""


class Platform:
    """`npuarch` is `DAV_1001` (910), `DAV_2201` (910B and C, the default) or `DAV_3510` (950)."""

    _npuarch = "DAV_2201"

    @property
    def npuarch(self) -> str:
        return arch_override.get() or self._npuarch

    @npuarch.setter
    def npuarch(self, arch: str) -> None:
        if not isinstance(arch, str):
            raise TypeError(f"npuarch must be a name such as 'DAV_2201', not {arch!r}.")
        self._npuarch = arch


platform = Platform()
