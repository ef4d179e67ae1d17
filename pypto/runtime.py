"""Runs programs recorded with `pypto.function`."""

from pypto.frontend.recorded import run_last_function as _device_run_once_data_from_host
from pypto.language.enums import RunMode

__all__ = ["RunMode", "_device_run_once_data_from_host"]


def _device_init() -> None:
    """Nothing needs setting up before a launch."""


def _device_fini() -> None:
    """Nothing needs releasing after a launch."""


def _device_synchronize() -> None:
    """Recorded functions have finished by the time their call returns."""
