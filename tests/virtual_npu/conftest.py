import pytest
import torch

from pypto import virtual_npu
from pypto.virtual_npu.state import state


@pytest.fixture(autouse=True)
def virtual_device(monkeypatch):
    """Undoes each test's choice of device."""
    if not virtual_npu.is_installed():
        pytest.skip("the real torch_npu is installed")
    monkeypatch.setattr(state, "selected", False)
    monkeypatch.setattr(state, "index", 0)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        yield
