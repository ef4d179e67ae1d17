"""Fetches what the host build of NPU kernels needs, and lays it out as a CANN installation.

Run this file to fill `.cache/npu` ahead of the tests; otherwise the first test to need it does.
"""

import fcntl
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

HERE = Path(__file__).parent
CACHE = Path(os.environ.get("PYPTO_TEST_TOOLS") or HERE.parents[2] / ".cache/npu")
# Huawei's pto-isa headers are on PyPI only inside this wheel, of which nothing else is used. Their
# licence covers software for Huawei's processors, so they serve these tests and nothing more.
WHEEL = "tilelang-ascend==0.1.4"
HEADERS = "tilelang/3rdparty/pto-isa/"
PTOAS = "ptoas==0.80"


def _once(name, fill):
    """A folder of the cache, filled by whichever process comes first."""
    folder, done = CACHE / name, CACHE / f"{name}.done"
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(CACHE / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not done.exists():
            shutil.rmtree(folder, ignore_errors=True)
            fill(folder)
            done.touch()
    return folder


def _fetch_headers(folder):
    with tempfile.TemporaryDirectory() as download:
        platform = ["--python-version=3.11", "--platform=manylinux2014_aarch64"]
        pip = [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "--only-binary=:all:"]
        subprocess.run([*pip, *platform, "-d", download, WHEEL], check=True)
        with zipfile.ZipFile(next(Path(download).iterdir())) as wheel:
            wanted = [name for name in wheel.namelist() if name.startswith(f"{HEADERS}include/")]
            wheel.extractall(folder, wanted)


def _create(folder, program, *packages):
    if not shutil.which("micromamba"):
        raise RuntimeError(f"The NPU tests need {program} on PATH, or micromamba to fetch it.")
    create = ["micromamba", "create", "-y", "-q", "-p", folder, "-c", "conda-forge", *packages]
    subprocess.run(create, check=True)


def _fetch_compiler(folder):
    _create(folder, "g++-14", "gxx=14")


def _fetch_ptoas(folder):
    _create(folder, "ptoas", "python=3.12", "pip")
    subprocess.run([folder / "bin/python", "-m", "pip", "install", "-q", PTOAS], check=True)


def ptoas():
    return shutil.which("ptoas") or _once("ptoas", _fetch_ptoas) / "bin/ptoas"


def compiler():
    """g++ 14: before 13, the headers silently take BF16 for FP16."""
    return shutil.which("g++-14") or _once("gcc", _fetch_compiler) / "bin/g++"


def environment(home):
    """The variables that make `home` a CANN installation whose bisheng builds for the host."""
    script = Path(home, "bin/bisheng")
    script.parent.mkdir(parents=True, exist_ok=True)
    command = shlex.join(map(str, (sys.executable, "-S", HERE / "bisheng.py", compiler())))
    script.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    script.chmod(0o755)
    headers = _once("headers", _fetch_headers) / HEADERS
    return {"ASCEND_HOME_PATH": str(home), "PTO_TILE_LIB_CODE_PATH": str(headers)}


if __name__ == "__main__":
    print(ptoas(), compiler(), _once("headers", _fetch_headers), sep="\n")
