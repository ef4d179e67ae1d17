"""`tune`, with a line of progress when it is called in a notebook."""

import functools
import sys
from typing import Any

from pypto_lab import tuning

_BAR = 20


@functools.wraps(tuning.tune)
def tune(*args: Any, **kwargs: Any) -> tuning.Sweep:
    ipython = sys.modules.get("IPython")
    if "on_progress" in kwargs or not ipython or not hasattr(ipython.get_ipython(), "kernel"):
        return tuning.tune(*args, **kwargs)
    from IPython.display import display

    # The line starts and ends empty, which is all that a saved notebook and nbval see of it.
    line = display({"text/plain": ""}, raw=True, display_id=True)

    def on_progress(sweep: tuning.Sweep) -> None:
        bar = ("█" * round(_BAR * sweep.progress)).ljust(_BAR, "░")
        line.update({"text/plain": f"{bar} {sweep}"}, raw=True)

    try:
        return tuning.tune(*args, on_progress=on_progress, **kwargs)
    finally:
        line.update({"text/plain": ""}, raw=True)
