"""One self-contained HTML page of a Run: the workbench, with Python's answers stored in it."""

import base64
import gzip
import html
import json
import os
import string
from collections.abc import Iterator
from pathlib import Path

from pypto.ir.errors import PyptoError
from pypto.runs.run import Run
from pypto_lab import wire
from pypto_lab.session import Launch, Session, require_run
from pypto_lab.views import Json

_OPTIONAL_BYTES = 48 * 2**20


def _requests(scene: Json) -> Iterator[tuple[str, Json]]:
    """What the views can ask, the most useful first."""
    yield from (("edges", {}), ("advice", {}))
    yield from (("listing", {"stage": stage}) for stage in range(len(scene["stages"])))
    blocks = [(index, block) for index, block in enumerate(scene["blocks"]) if block["tasks"]]
    for in_memory in (True, False):
        for index, block in blocks:
            for at, operand in enumerate(block["operands"]):
                if bool(operand["access"]) == in_memory:
                    yield "grid", {"block": index, "operand": at}
    if scene["hasPipes"]:
        yield from (("pipes", {"lane": lane}) for lane in range(len(scene["timeline"]["lanes"])))


def _answers(session: Session) -> dict[str, Json]:
    stored: dict[str, Json] = {}
    size = 0
    for name, arguments in (("scene", {}), *_requests(session.current.scene)):
        # The same text as JSON.stringify gives.
        key = json.dumps([name, arguments], separators=(",", ":"))
        try:
            stored[key] = wire.pack_as_text(session.answer(name, arguments))
        except PyptoError as error:
            stored[key] = {"error": str(error)}
            continue
        size += (
            0 if name == "scene" else sum(map(len, [stored[key]["text"], *stored[key]["buffers"]]))
        )
        if size > _OPTIONAL_BYTES:
            break
    return stored


def write_report(run: Run, path: str | os.PathLike[str]) -> Path:
    """Writes the Run's views as one interactive page that needs no kernel and no network."""
    require_run("write_report", run)
    session = Session()
    session.load([Launch(run)])
    contents = {"loader": wire.LOADER, "code": wire.code(), "answers": _answers(session)}
    packed = gzip.compress(json.dumps(contents).encode(), compresslevel=5, mtime=0)
    template = string.Template((wire.STATIC / "report.html").read_text("utf-8"))
    page = template.substitute(
        title=html.escape(run.name), contents=base64.b64encode(packed).decode()
    )
    path = Path(path).expanduser()
    path.write_text(page, "utf-8")
    return path
