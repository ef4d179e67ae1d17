"""What every reader shares: the size limit, and errors that name the file."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pypto.ir.errors import PyptoError

TEXT_LIMIT = 2**29
"""The largest JSON or text file. Parsing takes several times its size in memory."""
ARRAYS_LIMIT = 2**33


class RunFileError(PyptoError):
    """A file is not what it should be. The message starts with its path."""

    def __init__(self, path: Path, problem: str) -> None:
        super().__init__(f"{path}: {problem}")
        self.args = (path, problem)


def check_size(path: Path, size: int, limit: int) -> None:
    if size > limit:
        raise RunFileError(
            path,
            f"{size / 2**20:,.0f} MiB is over the limit of {limit / 2**20:,.0f} MiB. "
            "Record a smaller launch.",
        )


@contextlib.contextmanager
def reading(path: Path, expected: str, limit: int = TEXT_LIMIT) -> Iterator[None]:
    """Reports whatever goes wrong inside as a fault of this file."""
    try:
        if not path.is_file():
            raise RunFileError(path, "there is no such file.")
        check_size(path, path.stat().st_size, limit)
        yield
    except RunFileError:
        raise
    except OSError as error:
        raise RunFileError(path, f"it cannot be read ({error.strerror or error}).") from error
    except MemoryError:
        raise RunFileError(path, "there is not enough memory to open it.") from None
    except json.JSONDecodeError as error:
        place = f"{error.msg} at line {error.lineno}, column {error.colno}"
        raise RunFileError(path, f"it is cut short, or is not JSON ({place}).") from None
    except Exception as error:
        detail = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        raise RunFileError(path, f"it is damaged, or is not {expected} ({detail:.200}).") from error


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())
