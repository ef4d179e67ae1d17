import sys

import pytest
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output
from traitlets.config import Config

from pypto.ir.errors import PyptoError


@pytest.fixture
def shell(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    # A shell installs its own `__main__`, and the extension changes how errors print.
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    monkeypatch.setattr(PyptoError, "_render_traceback_", None, raising=False)
    shell = InteractiveShell.instance(config=Config({"HistoryManager": {"enabled": False}}))
    shell.run_cell("%load_ext pypto_lab\nimport pypto, pypto_lab, torch", store_history=True)
    yield shell
    InteractiveShell.clear_instance()


@pytest.fixture
def cell(shell):
    """Runs a cell, and gives what it printed and displayed, with its `error` and `value`."""

    def run(source):
        with capture_output() as captured:
            result = shell.run_cell(source, store_history=True)
        captured.error = result.error_before_exec or result.error_in_exec
        captured.value = result.result
        return captured

    return run
