"""What crosses to the browser: the scripts, and answers as JSON with arrays set apart."""

import base64
import functools
import json
from pathlib import Path
from typing import Any

import numpy as np

STATIC = Path(__file__).parent / "static"
LOADER = (STATIC / "loader.js").read_text("utf-8")


@functools.cache
def code() -> dict[str, Any]:
    """The argument of `link` in loader.js."""
    scripts = sorted(path for path in STATIC.glob("*.js") if path.name != "loader.js")
    return {
        "modules": {path.name: path.read_text("utf-8") for path in scripts},
        "style": (STATIC / "workbench.css").read_text("utf-8"),
    }


def pack(answer: object) -> tuple[str, list[bytes]]:
    """JSON in which each NumPy array refers to a binary buffer. `unpack` in loader.js undoes it."""
    buffers: list[bytes] = []

    def reference(value: np.ndarray | np.generic) -> object:
        if isinstance(value, np.generic):
            return value.item()
        if value.dtype.kind == "i":
            narrow = value.astype(np.int32)
            value = narrow if np.array_equal(narrow, value) else value.astype(np.float64)
        buffers.append(value.tobytes())
        return {"$array": value.dtype.name, "index": len(buffers) - 1}

    return json.dumps(answer, default=reference, allow_nan=False, separators=(",", ":")), buffers


def pack_as_text(answer: object) -> dict[str, Any]:
    """`pack`, for where only JSON can go."""
    text, buffers = pack(answer)
    return {"text": text, "buffers": [base64.b64encode(buffer).decode() for buffer in buffers]}
