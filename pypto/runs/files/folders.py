"""Which files a folder holds, and where a debug launch puts them."""

import contextlib
import datetime
import os
import shutil
from pathlib import Path

from pypto.chips import Chip, get_chip
from pypto.runs.files import layout
from pypto.runs.files.debug_reader import find_timeline, load_debug_files
from pypto.runs.files.debug_writer import write_debug_files
from pypto.runs.files.native import RUN, describe_inputs, describe_run, restore_run
from pypto.runs.files.reading import RunFileError
from pypto.runs.run import Run

_latest: Path | None = None


def save_run(run: Run, folder: str | os.PathLike[str]) -> Path:
    folder = Path(folder).expanduser()
    RUN.save(folder, describe_run(run), lambda staging: write_debug_files(run, staging))
    return folder


def load_run(path: str | os.PathLike[str], arch: str | Chip | None = None) -> Run:
    """Opens a folder from `run.save` or from Huawei's PyPTO, or one timeline file of theirs.

    `arch` names the chip that Huawei's files came from. It is needed only for a raw profile,
    whose clock rate is not in the file.
    """
    path = Path(path).expanduser()
    parts = RUN.arrays, layout.PROGRAM, layout.STATIC_TOPOLOGY, layout.TOPOLOGY
    if path.name in parts and path.is_file():
        raise RunFileError(path, "it is only one part of a run. Open the folder that holds it.")
    if path.is_dir():
        ours = path / RUN.document
        found = ours if ours.exists() else find_timeline(path)
        if found is None:
            problem = f"it holds no {RUN.document}, {layout.SWIMLANE} or {layout.PROFILE}."
            if inner := sorted(path.glob("output_*")):
                problem += f" Open one of its folders: the newest is {inner[-1].name}."
            raise RunFileError(path, problem)
        path = found
    elif not path.exists():
        raise RunFileError(path, "there is no such file or folder.")
    if path.name == RUN.document or RUN.is_document(path):
        return RUN.load(path, restore_run)
    return load_debug_files(path, None if arch is None else get_chip(arch))


def output_directory() -> Path:
    """Where reports go. Programs set the variables after import, so they are read each time."""
    if base := os.environ.get("TILE_FWK_OUTPUT_DIR"):
        return Path(base).absolute()
    work = os.environ.get("ASCEND_WORK_PATH")
    return (Path(work, "pypto") if work else Path("output")).absolute()


def _new_debug_folder() -> Path:
    base = output_directory()
    base.mkdir(parents=True, exist_ok=True)
    while True:
        folder = base / f"output_{datetime.datetime.now():%Y%m%d_%H%M%S_%f}_{os.getpid()}"
        # Another thread may have taken this microsecond.
        with contextlib.suppress(FileExistsError):
            folder.mkdir()
            return folder


def save_debug_folder(run: Run) -> Path:
    """Saves a launch in a new folder. Of its data, only what steers the kernel is written."""
    global _latest

    def write_more(staging: Path) -> None:
        write_debug_files(run, staging)
        if run.backend == "sim":
            (staging / layout.SIMULATOR_FOLDER).mkdir()
            shutil.copy(staging / layout.SWIMLANE, staging / layout.SIMULATOR_FOLDER)

    assert run.program and run.inputs
    content = describe_run(run) | {"inputs": describe_inputs(run.inputs.steering(run.program))}
    folder = _new_debug_folder()
    try:
        RUN.save(folder, content, write_more)
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    _latest = folder
    return folder


def latest_debug_folder() -> str:
    """The folder of this process's last debug launch; before one, where such folders go."""
    return str(_latest or output_directory())
