"""Where an op came from, and the settings that were in force there."""

import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple


class Source(NamedTuple):
    """A line of the user's code. `caller` leads back to the kernel's own body."""

    file: str
    line: int
    function: str
    caller: Source | None = None

    def path(self) -> Iterator[Source]:
        """This position and its callers, innermost first."""
        position: Source | None = self
        while position is not None:
            yield position
            position = position.caller


NOWHERE = Source("<unknown>", 0, "")


class CubeTile(NamedTuple):
    """Matmul tile sizes: `m` and `n` are (L0, L1); `k` is (L0, L1 of A, L1 of B)."""

    m: tuple[int, int]
    k: tuple[int, int, int]
    n: tuple[int, int]
    split_k: bool = False


TileShape = tuple[int, ...] | CubeTile


def _sizes(given: Iterable[Any]) -> tuple[int, ...]:
    sizes = tuple(map(operator.index, given))
    if any(size <= 0 for size in sizes):
        raise ValueError(f"Tile sizes must be positive, but got {list(sizes)}.")
    return sizes


def tile_shape(unit: str, given: Sequence[Any]) -> TileShape:
    """A user's vector sizes, or `(m, k, n[, split_k])`, checked. Hardware limits are not."""
    if unit == "vector":
        return _sizes(given)
    parts: list[Any] = [_sizes(part) for part in given[:3] if isinstance(part, Iterable)]
    if [len(part) for part in parts] not in ([2, 2, 2], [2, 3, 2]):
        raise ValueError(
            f"A cube tile is [L0, L1] for each of m, k and n (k may be [L0, L1 of A, L1 of B]), "
            f"but got {list(given[:3])}."
        )
    m, k, n = parts
    return CubeTile(m, (k[0], k[1], k[-1]), n, any(given[3:]))


@dataclass(frozen=True)
class TileSite:
    """One `set_*_tile_shapes` call, told apart by call path and `loop_unroll` factor."""

    unit: Literal["vector", "cube"]
    shape: TileShape
    source: Source
    unroll: int = 1


@dataclass(frozen=True, eq=False)
class Settings:
    """The scoped options that can affect how an op is tiled and scheduled."""

    vector: TileSite | None = None
    cube: TileSite | None = None
    label: str = ""
    pass_options: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, eq=False, slots=True)
class Origin:
    """The traced op that an op stands for. Passes keep it, so views can link every stage."""

    id: int
    name: str
    """The public operation, such as `softmax`."""
    source: Source
    settings: Settings
