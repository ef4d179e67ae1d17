import os

import pytest
import torch

from pypto.language.platform import platform
from tests.npu.standins import card as standin
from tests.npu.standins import toolchain


@pytest.fixture(autouse=True)
def private_state(monkeypatch, tmp_path):
    monkeypatch.setenv("PYPTO_CACHE_DIR", str(tmp_path / "cache"))
    for name in ("PYPTO_NPU_VERIFY", "PYPTO_BISHENG_FLAGS", "PYPTO_BACKEND"):
        monkeypatch.delenv(name, raising=False)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        yield


@pytest.fixture(scope="session")
def ptoas_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bin")
    (folder / "ptoas").symlink_to(toolchain.ptoas())
    return str(folder)


@pytest.fixture(autouse=True)
def ptoas_on_path(request, monkeypatch):
    if request.node.get_closest_marker("full"):
        monkeypatch.setenv("PATH", request.getfixturevalue("ptoas_folder"), prepend=os.pathsep)


@pytest.fixture(params=["DAV_2201", "DAV_3510"])
def arch(request, monkeypatch):
    monkeypatch.setattr(platform, "npuarch", request.param)
    return request.param


@pytest.fixture(scope="session")
def cann(tmp_path_factory):
    return toolchain.environment(tmp_path_factory.mktemp("cann"))


@pytest.fixture
def card(monkeypatch, cann):
    """The stream of a stand-in card of the platform's arch, with ptoas and a host compiler."""
    for name, value in cann.items():
        monkeypatch.setenv(name, value)
    stream = standin.plug_in(monkeypatch, platform.npuarch)
    yield stream
    assert stream.fault == b""
