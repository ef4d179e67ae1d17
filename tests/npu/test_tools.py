"""The build cache and the messages for missing tools, with a shell script for a compiler."""

import os
import signal
import subprocess
import sys
import time

import pytest
import torch

import pypto
from pypto import doctor
from pypto.backends import npu
from pypto.backends.npu import cache, tools
from pypto.backends.npu.lowering import ARCHITECTURES
from pypto.ir.errors import PassError, PyptoRtError
from pypto.language.platform import Platform
from tests.npu import kernels
from tests.npu.standins import card

A3, A5 = ARCHITECTURES.values()

# Loads the cache module alone, as importing pypto takes seconds.
BUILDER = f"""
import runpy, signal, sys, time, types
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.modules["pypto.ir.errors"] = types.SimpleNamespace(PyptoRtError=RuntimeError)
def build(path):
    path.write_text("first half")
    print("building", flush=True)
    time.sleep(float(sys.argv[1]))
    path.write_text("both halves")
print(runpy.run_path({cache.__file__!r})["cached"]("key", ".txt", build).read_text())
"""


def builder(seconds):
    command = [sys.executable, "-c", BUILDER, str(seconds)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)


def test_processes_that_race_all_get_the_whole_file():
    for process in [builder(0.1 * n) for n in range(5)]:
        assert process.communicate()[0].splitlines()[-1] == "both halves"
    assert [path.suffix for path in cache.folder().iterdir()] == [".txt"]


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_an_interrupted_build_is_done_again(how):
    with builder(60) as process:
        assert process.stdout.readline() == "building\n"
        process.send_signal(how)
    assert builder(0).communicate()[0] == "building\nboth halves\n"
    assert builder(0).communicate()[0] == "both halves\n"


def test_what_a_killed_build_left_is_cleared_a_day_later():
    old, recent = (cache.folder() / f"building-{name}" for name in ("old", "recent"))
    for left in (old, recent):
        left.mkdir(parents=True)
    os.utime(old, (time.time() - 2 * 86400,) * 2)
    cache.cached("key", ".txt", lambda path: path.touch())
    assert recent.exists() and not old.exists()


def test_a_cache_that_cannot_be_written_names_the_variable(monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("PYPTO_CACHE_DIR", str(tmp_path / "file"))
    with pytest.raises(PyptoRtError, match="Set PYPTO_CACHE_DIR"):
        cache.cached("key", ".txt", lambda path: path.touch())


@pytest.fixture
def home(monkeypatch, tmp_path):
    home = tmp_path / "my CANN; $HOME"
    (home / "include/pto").mkdir(parents=True)
    (home / "include/pto/pto-inst.hpp").write_text("// 1")
    (home / "bin").mkdir()
    install(home, "1.0")
    monkeypatch.setenv("ASCEND_HOME_PATH", str(home))
    monkeypatch.delenv("PTO_TILE_LIB_CODE_PATH", raising=False)
    return home


def install(home, version, work='printf "%s\\n" "$@" > kernels.so'):
    script = home / "bin/bisheng"
    script.write_text(f'#!/bin/sh\n[ "$1" = --version ] && echo {version} && exit\n{work}\n')
    script.chmod(0o755)
    os.utime(script, ns=(time.time_ns(),) * 2)


def test_the_key_covers_source_flags_and_versions(home, monkeypatch):
    built = [tools.compile_library("source", A3, "vector")]
    assert tools.compile_library("source", A3, "vector") == built[0]
    given = built[0].read_text().splitlines()
    assert {"--cce-aicore-arch=dav-c220-vec", "-DMEMORY_BASE", f"-I{home}/include"} <= set(given)
    built.append(tools.compile_library("other source", A3, "vector"))
    built.append(tools.compile_library("source", A5, "vector"))
    built.append(tools.compile_library("source", A3, "cube"))
    for change in (
        lambda: monkeypatch.setenv("PYPTO_BISHENG_FLAGS", "-xcce -O1"),
        lambda: install(home, "2.0"),
        lambda: (home / "include/pto/pto-inst.hpp").write_text("// 2"),
    ):
        change()
        built.append(tools.compile_library("source", A3, "vector"))
    assert len(set(built)) == len(built)


def test_a_failed_build_shows_the_compilers_error_and_is_not_kept(home):
    install(home, "1.0", "echo partial > kernels.so; echo 'k.cpp:3: error: no' >&2; exit 1")
    with pytest.raises(PassError, match=r"bisheng failed with status 1:\nk\.cpp:3: error: no"):
        tools.compile_library("source", A3, "vector")
    assert not list(cache.folder().iterdir())


@pytest.fixture
def bare(monkeypatch, tmp_path):
    """A machine with none of the tools."""
    if npu.has_card():
        pytest.skip("this machine has a card")
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("ASCEND_HOME_PATH", str(tmp_path / "nowhere"))
    monkeypatch.delenv("PTO_TILE_LIB_CODE_PATH", raising=False)


def test_one_message_names_all_that_is_missing(bare):
    out = torch.ones(8, 8)
    with pytest.raises(PyptoRtError) as raised, pypto.backend("npu"):
        kernels.double(torch.ones(8, 8), out)
    assert out.eq(1).all()
    for advice in ("Install the torch_npu", "ptoas==0.80", "Install Huawei's CANN"):
        assert str(raised.value).count(advice) == 1


@pytest.mark.parametrize(
    "path, message", [("bin/bisheng", "bisheng compiler"), ("include/pto/pto-inst.hpp", "pto-isa")]
)
def test_a_partial_installation_names_the_missing_part(home, path, message):
    (home / path).unlink()
    with pytest.raises(PyptoRtError, match=message):
        tools.compile_library("source", A3, "vector")


@pytest.mark.parametrize("version", ["0.79", "0.81", "0.80rc1"])
def test_another_release_of_ptoas_is_refused(monkeypatch, tmp_path, version):
    (tmp_path / "ptoas").write_text(f"#!/bin/sh\necho ptoas {version}\n")
    (tmp_path / "ptoas").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(tools.Missing, match=f"ptoas is {version}, .*install .*ptoas==0.80"):
        tools.find_ptoas()


def test_a_first_generation_card_is_refused_by_name(monkeypatch):
    card.plug_in(monkeypatch, "DAV_1001")
    with pytest.raises(PyptoRtError, match="no code for the Ascend910A"):
        npu.device_chip()


@pytest.mark.parametrize("arch, default", [("DAV_3510", "DAV_3510"), ("DAV_1001", "DAV_2201")])
def test_npuarch_starts_as_the_cards(monkeypatch, arch, default):
    card.plug_in(monkeypatch, arch)
    platform = Platform()
    platform.find_card = pypto._card_arch
    assert platform.npuarch == default
    platform.npuarch = "DAV_1001"
    assert platform.npuarch == "DAV_1001"


def test_the_doctors_kernels_are_right_on_the_cpu():
    for trial in doctor._trials():
        trial.kernel(*trial.inputs, out := doctor._blank(trial))
        torch.testing.assert_close(out, trial.expected)


def test_doctor_on_a_bare_machine(bare, capsys):
    assert doctor.main() == 1
    report = capsys.readouterr().out
    for name in ("torch_npu", "chip", "ptoas", "CANN", "bisheng", "headers"):
        assert f"  {name:<24}missing" in report
    assert "cannot run on a card" in report
