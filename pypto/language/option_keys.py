"""The option families: their keys, defaults and legal values."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

from pypto.language.builder import fail
from pypto.language.enums import CompStage

DEFAULTS: dict[str, dict[str, Any]] = {
    "host": {
        "compile_stage": 0,
        "compile_monitor_enable": 1,
        "compile_timeout": 600,
        "compile_timeout_stage": 0,
        "compile_monitor_print_interval": 60,
    },
    "codegen": {
        "support_dynamic_aligned": False,
        "soc_version": "",
        "enable_pmu_trace": False,
        "vf_options": "",
    },
    "pass": {
        "vec_nbuffer_setting": {},
        "cube_l1_reuse_setting": {},
        "cube_nbuffer_setting": {-1: 1},
        "sg_set_scope": (-1, False, False),
        "sg_set_ooo_scope": -1,
        "ooo_sched_mode": "",
        "auto_mix_partition": 0,
        "sg_set_tunevf_mode": 0,
        "enable_slice": False,
    },
    "runtime": {
        "run_mode": None,
        "device_sched_mode": 0,
        "stitch_function_max_num": 128,
        "max_workspace_kb": 0,
        "valid_shape_optimize": 0,
        "ready_on_host_tensors": [],
        "device_sched_parallelism": 1,
        "launch_sched_aicpu_num": 7,
        "launch_early_mode": 0,
    },
    "debug": {"compile_debug_mode": 0, "runtime_debug_mode": 0, "dump_pass_graph": []},
    "verify": {
        "enable_pass_verify": False,
        "pass_verify_save_tensor": False,
        "pass_verify_save_tensor_dir": "",
        "pass_verify_pass_filter": [],
        "pass_verify_error_tol": [1e-3, 1e-3],
    },
    "operation": {"combine_axis": True},
}

_CHOICES: dict[str, Sequence[Any]] = {
    "compile_stage": range(6),
    "ooo_sched_mode": ("", "GAPMIN", "HLF"),
    "sg_set_tunevf_mode": range(3),
    "run_mode": range(2),
    "device_sched_mode": range(4),
    "stitch_function_max_num": range(1, 1025),
    "device_sched_parallelism": range(1, 9),
    "launch_early_mode": range(3),
    "compile_debug_mode": range(3),
    "runtime_debug_mode": range(5),
}


def checked(family: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """A private copy of the entries that are not None."""
    if not isinstance(given, Mapping):
        fail(f"{family}_options must be a dict, not {given!r}.")
    for key in given:
        if key not in DEFAULTS[family]:
            fail(
                f"Unknown option key: {family}.{key} does not exist. "
                f"The keys are {', '.join(DEFAULTS[family])}."
            )
    return {key: _checked(family, key, item) for key, item in given.items() if item is not None}


def _checked(family: str, key: str, item: Any) -> Any:
    default = DEFAULTS[family][key]
    if key == "compile_stage" and isinstance(item, CompStage):
        item = item.value
    if key == "sg_set_scope" and isinstance(item, int):
        item = (item, False, False)
    kind = int if default is None else type(default)
    accepted: Any = list | tuple if kind in (list, tuple) else int if kind is bool else kind
    if not isinstance(item, accepted) or (kind is dict and not all(map(_is_setting, item.items()))):
        fail(f"Option '{family}.{key}' has invalid type: expected {kind.__name__}, got {item!r}.")
    choices = _CHOICES.get(key)
    if choices is not None and item not in choices:
        legal = f"{choices[0]} to {choices[-1]}" if isinstance(choices, range) else choices
        fail(f"Option '{family}.{key}' is out of range: {item!r} is not among {legal}.")
    return kind(copy.deepcopy(item))


def _is_setting(entry: tuple[Any, Any]) -> bool:
    key, count = entry
    if (
        isinstance(count, tuple | list)
        and len(count) == 2
        and count[1] in ("auto", "left", "right")
    ):
        count = count[0]
    return isinstance(key, int | str) and isinstance(count, int)
