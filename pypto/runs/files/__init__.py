"""Runs on disk: our own format, and Huawei's debug files."""

from pypto.runs.files.folders import (
    latest_debug_folder,
    load_run,
    output_directory,
    save_debug_folder,
    save_run,
)
from pypto.runs.files.reading import RunFileError

__all__ = [
    "RunFileError",
    "latest_debug_folder",
    "load_run",
    "output_directory",
    "save_debug_folder",
    "save_run",
]
