"""What a target has to say about a plan's tiles."""

from dataclasses import dataclass
from typing import Literal

from pypto.ir.source import Source, TileShape, TileSite


@dataclass(frozen=True)
class Diagnostic:
    """An `error` would fail on a card; a `hint` would only be slow."""

    level: Literal["error", "hint"]
    message: str
    source: Source
    site: TileSite | None = None
    suggestion: TileShape | None = None
    """A shape for the site that fits."""

    def __str__(self) -> str:
        return f"{self.level}, line {self.source.line}: {self.message}"


class Diagnostics(tuple[Diagnostic, ...]):
    """Errors first."""

    __slots__ = ()

    @property
    def errors(self) -> tuple[Diagnostic, ...]:
        return tuple(item for item in self if item.level == "error")

    def __str__(self) -> str:
        return "\n".join(map(str, self)) or "no diagnostics"
