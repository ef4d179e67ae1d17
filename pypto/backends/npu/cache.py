"""Files built once and kept on disk, safely among processes."""

import contextlib
import hashlib
import json
import os
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from pypto.ir.errors import PyptoRtError

_ABANDONED_SECONDS = 24 * 3600


def folder() -> Path:
    if own := os.environ.get("PYPTO_CACHE_DIR"):
        return Path(own, "npu").absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "pypto", "npu")


def cached(key: object, suffix: str, build: Callable[[Path], None]) -> Path:
    """The file for a JSON `key`. If there is none, `build` writes it in a folder of its own.

    It gets its name by one rename, so it is whole or absent whatever happens to the builder.
    Processes that race both build, and the file of either will do.
    """
    path = folder() / (hashlib.sha256(json.dumps(key).encode()).hexdigest()[:32] + suffix)
    if path.exists():
        return path
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        private = tempfile.TemporaryDirectory(prefix="building-", dir=path.parent)
    except OSError as error:
        raise PyptoRtError(
            f"Cannot write to the build cache {path.parent}: {error.strerror}. "
            "Set PYPTO_CACHE_DIR to a folder of your own."
        ) from None
    _clear_abandoned(path.parent)
    with private:
        built = Path(private.name, f"kernels{suffix}")
        build(built)
        with built.open("rb") as file:
            os.fsync(file.fileno())
        built.replace(path)
    return path


def _clear_abandoned(cache: Path) -> None:
    """Removes what builders that were killed left behind."""
    for left in cache.glob("building-*"):
        with contextlib.suppress(OSError):
            if time.time() - left.stat().st_mtime > _ABANDONED_SECONDS:
                shutil.rmtree(left)
