"""The notebook workbench for PyPTO: the `%%pypto` magic, linked views and tuning.

Names load on first use, so that the gallery and scripts do not pay for IPython and widgets.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pypto_lab.display import compare, show
    from pypto_lab.magic import load_ipython_extension
    from pypto_lab.report import write_report
    from pypto_lab.tuning import load_sweep
    from pypto_lab.tuning_progress import tune

__all__ = ["compare", "load_ipython_extension", "load_sweep", "show", "tune", "write_report"]

_MODULES = {
    "compare": "display",
    "show": "display",
    "load_ipython_extension": "magic",
    "write_report": "report",
    "load_sweep": "tuning",
    "tune": "tuning_progress",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
