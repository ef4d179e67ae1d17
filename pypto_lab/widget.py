"""The workbench as a Jupyter widget. Its state is tiny: the views ask for what they draw."""

import json
import zlib
from typing import Any

import anywidget
import traitlets
from plotly.offline import get_plotlyjs

from pypto.ir.errors import PyptoError
from pypto_lab import wire
from pypto_lab.session import Session

_SCRIPTS = {"code": wire.code, "plotly": get_plotlyjs}


class Workbench(anywidget.AnyWidget):
    """Carries the browser's requests to a `Session`."""

    _esm = wire.LOADER
    version = traitlets.Int(zlib.crc32(json.dumps(wire.code()).encode())).tag(sync=True)
    status = traitlets.Unicode().tag(sync=True)
    revision = traitlets.Int().tag(sync=True)
    code = traitlets.Any().tag(sync=True)
    preview = traitlets.Any().tag(sync=True)

    def __init__(self, session: Session) -> None:
        super().__init__()
        self.session = session
        self.on_msg(Workbench._reply)

    def send_preview(self) -> None:
        """Shows how far a running cell has got. Its kernel is too busy to be asked."""
        if scene := self.session.preview():
            # As text, because nbclient would save binary parts even after they are replaced.
            self.code, self.preview = wire.code(), wire.pack_as_text(scene)

    def settle(self) -> None:
        """Empties the state again, and makes the views ask for the final scene."""
        with self.hold_sync():
            self.status, self.code, self.preview = "", None, None
            self.revision += 1

    def close(self) -> None:
        # ipywidgets keeps every widget until it is closed, and a layout is a widget too.
        if self.comm is not None:
            self.layout.close()
        super().close()
        self.session = Session()

    def _reply(self, message: dict[str, Any], buffers: list[bytes]) -> None:
        name = message["name"]
        try:
            if name in _SCRIPTS:
                text, arrays = wire.pack(_SCRIPTS[name]())
            else:
                text, arrays = wire.pack(
                    self.session.answer(name, message["args"], message["along"])
                )
        except (Exception, KeyboardInterrupt) as error:
            # A retrace runs the user's code, which can raise anything. The views must hear back.
            kind = "" if isinstance(error, PyptoError) else f"{type(error).__name__}: "
            self.send({"id": message["id"], "error": f"{kind}{error}"})
        else:
            self.send({"id": message["id"], "text": text}, arrays)

    def _repr_mimebundle_(self, **kwargs: Any) -> tuple[dict[str, Any], dict[str, Any]] | None:
        # Where widgets cannot be shown, the summary and picture that follow say it all.
        bundle = super()._repr_mimebundle_(**kwargs)
        return bundle and ({**bundle[0], "text/plain": ""}, bundle[1])
