"""Settings and records that change no result. They are stored so that programs can read them."""

import enum
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

__all__ = [
    "ConvTile",
    "CubeTile",
    "LogBaseType",
    "PassConfigKey",
    "PassConfigs",
    "SatStatus",
    "get_global_config",
    "get_pass_config",
    "get_pass_configs",
    "get_pass_default_config",
    "set_global_config",
    "set_pass_config",
    "set_pass_default_config",
]


class PassConfigKey(enum.Enum):
    """A setting of one of Huawei's compiler passes."""

    KEY_DUMP_GRAPH = 0


class LogBaseType(enum.Enum):
    """Names the base of a logarithm. No operation takes it."""

    LOG_E = 0
    LOG_2 = 1
    LOG_10 = 2


class SatStatus(enum.Enum):
    """Names a solver's answer. No operation gives it."""

    SAT = 0
    UNSAT = 1
    UNKNOWN = 2


@dataclass
class TileL1Info:
    """A convolution's tile in the L1 buffer."""

    tileHin: int = 0
    tileHout: int = 0
    tileWin: int = 0
    tileWout: int = 0
    tileCinFmap: int = 0
    tileCinWeight: int = 0
    tileN: int = 0
    tileBatch: int = 0


@dataclass
class TileL0Info:
    """A convolution's tile in the L0 buffers."""

    tileH: int = 0
    tileW: int = 0
    tileK: int = 0
    tileN: int = 0


@dataclass
class ConvTile:
    """The arguments of `set_conv_tile_shapes`, as a record."""

    tile_l1_info: TileL1Info
    tile_l0_info: TileL0Info = field(default_factory=TileL0Info)
    set_l0_tile: bool = False


@dataclass
class CubeTile:
    """The arguments of `set_cube_tile_shapes`, as a record."""

    m: Sequence[int]
    k: Sequence[int]
    n: Sequence[int]
    enable_split_k: bool = False


@dataclass(frozen=True)
class PassConfigs:
    """The settings of one pass."""

    dumpGraph: bool = False


_global: dict[str, Any] = {}
_pass_defaults: dict[PassConfigKey, Any] = {}
_passes: dict[tuple[str, str, PassConfigKey], Any] = {}


def set_global_config(key: str, value: Any) -> None:
    """Stores a process-wide setting."""
    _global[key] = value


def get_global_config(key: str) -> Any:
    """What `set_global_config` stored, or None."""
    return _global.get(key)


def set_pass_default_config(key: PassConfigKey, value: Any) -> None:
    """Stores a setting for every pass."""
    _pass_defaults[PassConfigKey(key)] = value


def get_pass_default_config(key: PassConfigKey, default_value: Any) -> Any:
    """What `set_pass_default_config` stored, or `default_value`."""
    return _pass_defaults.get(PassConfigKey(key), default_value)


def set_pass_config(strategy: str, identifier: str, key: PassConfigKey, value: Any) -> None:
    """Stores a setting for one pass."""
    _passes[strategy, identifier, PassConfigKey(key)] = value


def get_pass_config(strategy: str, identifier: str, key: PassConfigKey, default_value: Any) -> Any:
    """One pass's setting: its own, else that of every pass, else `default_value`."""
    shared = get_pass_default_config(key, default_value)
    return _passes.get((strategy, identifier, PassConfigKey(key)), shared)


def get_pass_configs(strategy: str, identifier: str) -> PassConfigs:
    """All the settings of one pass."""
    return PassConfigs(get_pass_config(strategy, identifier, PassConfigKey.KEY_DUMP_GRAPH, False))
