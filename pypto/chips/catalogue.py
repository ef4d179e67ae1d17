"""The built-in chips. Every figure is grouped under its source."""

from collections.abc import Mapping
from typing import Any

from pypto.chips.chip import Chip
from pypto.ir.errors import FeError

KIB, MIB = 2**10, 2**20

_PLATFORM = "Huawei's platform file"
_DERIVED = "derived from Huawei's platform file"
_RUNTIME = "Huawei's runtime"
_MODEL = "assumed, as in Huawei's cost model"
_REPORTS = "reports of Huawei's Hot Chips 31 talk"
_CALIBRATED = "calibrated on the two published 6144³ matmul timings"
_ASSUMED = "assumed"


def _chip(arch: str, groups: Mapping[str, Mapping[str, Any]], like: Chip | None = None) -> Chip:
    figures: dict[str, Any] = {name: value for name, value, _ in like.figures()} if like else {}
    sources = dict.fromkeys(figures, f"assumed, as on {like.name}") if like else {}
    for source, group in groups.items():
        figures.update(group)
        sources.update(dict.fromkeys(group, source))
    return Chip(arch, arch, sources=sources, **figures)


DAV_2201 = _chip(
    "DAV_2201",
    {
        f"{_PLATFORM} for the 910B1": {
            "cube_cores": 24,
            "vector_cores": 48,
            "clock_mhz": 1850,
            "ub_bytes": 192 * KIB,
            "l1_bytes": 512 * KIB,
            "l0a_bytes": 64 * KIB,
            "l0b_bytes": 64 * KIB,
            "l0c_bytes": 128 * KIB,
            "l2_bytes": 192 * MIB,
            "l2_read_rate": 110,
            "cube_write_rate": 86,
            "vector_write_rate": 64,
            "l0a_rate": 512,
            "l0b_rate": 256,
        },
        _DERIVED: {
            "cube_macs_fp16": 4096,
            "cube_macs_int8": 8192,
            "vector_rate": 256,
            "memory_gbps": 1421,
            "l2_gbps": 4884,
        },
        _RUNTIME: {"schedulers": 3},
        _MODEL: {
            "read_latency_cycles": 1405,
            "write_latency_cycles": 304,
            "issue_cycles": 30,
            "send_cycles": 200,
            "poll_cycles": 240,
            "resolve_cycles": 390,
            "batch_cycles": 10_000,
            "stitch_cycles": 100,
        },
        _CALIBRATED: {"cube_efficiency": 0.96, "l2_retention": 0.2},
        _ASSUMED: {
            "cube_macs_fp32": 1024,
            "memory_read_rate": 64,
            "burst_bytes": 128,
            "balance_cycles": 50,
        },
    },
)

DAV_3510 = _chip(
    "DAV_3510",
    {
        f"{_PLATFORM} for the 950PR_9579": {
            "cube_cores": 28,
            "vector_cores": 56,
            "clock_mhz": 1650,
            "ub_bytes": 248 * KIB,
            "l1_bytes": 512 * KIB,
            "l0a_bytes": 64 * KIB,
            "l0b_bytes": 64 * KIB,
            "l0c_bytes": 256 * KIB,
            "l2_bytes": 128 * MIB,
            "l2_read_rate": 100,
            "cube_write_rate": 100,
            "vector_write_rate": 42,
            "l0a_rate": 256,
            "l0b_rate": 256,
        },
        _DERIVED: {
            "cube_macs_fp16": 4096,
            "cube_macs_int8": 8192,
            "cube_macs_fp32": 2048,
            "vector_rate": 256,
            "memory_gbps": 1432,
            "l2_gbps": 4620,
        },
        _RUNTIME: {"schedulers": 4},
    },
    like=DAV_2201,
)

DAV_1001 = _chip(
    "DAV_1001",
    {
        _REPORTS: {
            "cube_cores": 32,
            "cube_macs_fp16": 4096,
            "cube_macs_int8": 8192,
            "memory_gbps": 1200,
        },
        f"derived from {_REPORTS}": {"clock_mhz": 1000},
        _ASSUMED: {"vector_cores": 32, "l2_bytes": 32 * MIB, "l2_gbps": 3520},
    },
    like=DAV_2201,
)

CHIPS: Mapping[str, Chip] = {chip.name: chip for chip in (DAV_1001, DAV_2201, DAV_3510)}


def get_chip(arch: str | Chip) -> Chip:
    """The built-in chip of that name. A `Chip` is returned as it is."""
    if isinstance(arch, Chip):
        return arch
    if not isinstance(arch, str) or arch not in CHIPS:
        raise FeError(
            f"Unknown chip {arch!r}. Use DAV_1001 (Ascend 910), DAV_2201 (910B and 910C), "
            "DAV_3510 (950) or a pypto.chips.Chip."
        )
    return CHIPS[arch]
