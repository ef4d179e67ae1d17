"""A versioned JSON document with a file of arrays beside it, replaced all at once or not at all."""

import hashlib
import json
import os
import re
import shutil
import threading
import time
import uuid
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pypto.runs.files import codec
from pypto.runs.files.reading import (
    ARRAYS_LIMIT,
    TEXT_LIMIT,
    RunFileError,
    check_size,
    read_json,
    reading,
)

VERSION = 1
UPGRADES: dict[int, Callable[[dict[str, Any]], None]] = {}
"""For each earlier version, the edit that turns its graph into the next version's."""

_STAGING = ".saving-"
_ABANDONED_AFTER_S = 3600
_committing = threading.Lock()


def _digest(graph: Any) -> str:
    """The same however the JSON is laid out."""
    return hashlib.sha256(json.dumps(graph, sort_keys=True).encode()).hexdigest()


class Archive(NamedTuple):
    """One kind of saved thing, and the names of its files."""

    kind: str
    document: str
    arrays: str
    exports: tuple[str, ...] = ()
    """What a save writes besides, for other programs to read."""

    def is_document(self, path: Path) -> bool:
        """Whether a save wrote this file, even if it has been cut short since."""
        if not path.is_file() or path.stat().st_size > TEXT_LIMIT:
            return False
        with reading(path, f"a saved {self.kind}"):
            return f'"pypto-lab {self.kind}"'.encode() in path.read_bytes()

    def _refuse_overwriting(self, folder: Path) -> None:
        if folder.is_file():
            raise RunFileError(folder, f"it is a file, and a {self.kind} is saved as a folder.")
        paths = (folder / name for name in (self.document, self.arrays, *self.exports))
        taken = next(filter(Path.exists, paths), None)
        if taken and not self.is_document(folder / self.document):
            problem = f"saving would overwrite it, and it is not part of a saved {self.kind}."
            raise RunFileError(taken, f"{problem} Choose another folder.")

    def save(
        self, folder: Path, content: Any, write_more: Callable[[Path], None] | None = None
    ) -> None:
        """`write_more` adds files of its own to the folder that it is given.

        All is first written to a staging folder. Moving the document out of it commits the save,
        since `load` looks there for arrays that have not followed yet.
        """
        self._refuse_overwriting(folder)
        graph, arrays = codec.encode(content)
        token = uuid.uuid4().hex
        header = {"format": f"pypto-lab {self.kind}", "version": VERSION, "id": token}
        text = json.dumps(
            header | {"sha256": _digest(graph), "graph": graph}, separators=(",", ":")
        )
        check_size(folder / self.document, len(text), TEXT_LIMIT)
        check_size(folder / self.arrays, sum(a.nbytes + 512 for a in arrays.values()), ARRAYS_LIMIT)

        staging = folder / f"{_STAGING}{token}"
        staging.mkdir(parents=True)
        try:
            with (
                open(staging / self.document, "wb") as document,
                open(staging / self.arrays, "wb") as packed,
            ):
                document.write(text.encode())
                np.savez(packed, allow_pickle=False, id=np.array(token), **arrays)
                for file in (document, packed):
                    file.flush()
                    os.fsync(file.fileno())
            if write_more:
                write_more(staging)
        except BaseException:
            shutil.rmtree(staging, ignore_errors=True)
            raise
        with _committing:
            os.replace(staging / self.document, folder / self.document)
            for path in list(staging.iterdir()):
                os.replace(path, folder / path.name)
            staging.rmdir()
            for left in folder.glob(f"{_STAGING}*"):
                if time.time() - left.stat().st_mtime > _ABANDONED_AFTER_S:
                    shutil.rmtree(left, ignore_errors=True)

    def load[T](self, path: Path, build: Callable[[Any], T]) -> T:
        """Opens the document at `path`, and gives its content to `build`."""
        with reading(path, f"a saved {self.kind}"):
            document = read_json(path)
            if not isinstance(document, dict) or document.get("format") != f"pypto-lab {self.kind}":
                raise RunFileError(path, f"it is not a {self.kind} that pypto-lab saved.")
            version, token, graph = document["version"], document["id"], document["graph"]
            if version > VERSION:
                raise RunFileError(
                    path,
                    f"it has format version {version}, and this release reads up to {VERSION}. "
                    "Upgrade pypto-lab.",
                )
            if not re.fullmatch("[0-9a-f]+", token) or _digest(graph) != document["sha256"]:
                raise RunFileError(path, "it was changed or damaged after it was saved.")
            for earlier in range(version, VERSION):
                UPGRADES[earlier](graph)
            staged = path.parent / f"{_STAGING}{token}" / self.arrays
            arrays = self._load_arrays(staged if staged.exists() else path.with_name(self.arrays))
            if str(arrays["id"]) != token:
                raise RunFileError(path, f"the {self.arrays} beside it is from another save.")
            return build(codec.decode(graph, arrays))

    def _load_arrays(self, path: Path) -> codec.Arrays:
        with (
            reading(path, f"the arrays of a saved {self.kind}", ARRAYS_LIMIT),
            zipfile.ZipFile(path) as packed,
        ):
            # Ours are not compressed, so a small file cannot unpack into a large one.
            if sum(entry.file_size for entry in packed.infolist()) > path.stat().st_size:
                raise ValueError("its arrays are larger than the file")
            arrays = {}
            for name in packed.namelist():
                with packed.open(name) as entry:
                    array = np.lib.format.read_array(entry, allow_pickle=False)
                    # Reaching the end is what checks the entry's CRC.
                    if entry.read(1):
                        raise ValueError(f"{name} is longer than it says")
                    arrays[name.removesuffix(".npy")] = array
            if "id" not in arrays:
                raise KeyError("id")
            return arrays
