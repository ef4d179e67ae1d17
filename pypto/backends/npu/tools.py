"""Finds and runs ptoas and bisheng."""

import contextlib
import functools
import hashlib
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from pypto.backends.npu.cache import cached
from pypto.backends.npu.lowering import (
    UB_SHARES,
    Architecture,
    Kernel,
    Lowered,
    architecture,
    ascend_target,
    launcher_text,
    lower,
    pto_text,
)
from pypto.compiler.plan import Plan
from pypto.ir.errors import PassError, PyptoRtError

PTOAS_VERSION = "0.80"
# Placing the largest tiles first leaves fewer gaps. ptoas inserts no sync unless asked, and the
# checks make it prove what it inserted.
PTOAS_FLAGS = (
    "--plan-memory-order-by-size",
    "--enable-insert-sync",
    "--check-sync-ids",
    "--check-sync-interference",
    "--check-sync-self-coverage",
)
_UNPROVEN = re.compile(r"^\[sync-gate:\S+ func=(\w+) .*(?<! OK)$", re.MULTILINE)
_PROVEN = re.compile(r"^\[sync-gate:g1-self] func=(\w+) .* OK$", re.MULTILINE)
_BISHENG_FLAGS = (
    "-xcce -std=gnu++17 -O2 -mllvm -cce-aicore-stack-size=0x8000 "
    "-mllvm -cce-aicore-function-stack-size=0x8000 -mllvm -cce-aicore-record-overflow=true "
    "-mllvm -cce-aicore-addr-transform -mllvm -cce-aicore-dcci-insert-for-scalar=false"
)
_DEFAULT_CANN = "/usr/local/Ascend/ascend-toolkit/latest"


class Missing(PyptoRtError):
    """Something that the back end needs is not installed. The message says how to get it."""


class _Overflow(PassError):
    pass


class Found(NamedTuple):
    path: Path
    version: str

    def __str__(self) -> str:
        return f"{self.version} at {self.path}"


def find_ptoas() -> Found:
    # It has no build for our Python, so it lives in an environment of its own.
    advice = f"Put it on PATH with `uv tool install --python 3.12 ptoas=={PTOAS_VERSION}`."
    if not (path := shutil.which("ptoas")):
        raise Missing(f"ptoas is not installed. {advice}")
    version = _version_of(path, Path(path).stat().st_mtime_ns).removeprefix("ptoas ")
    # Its input language and its sync checks change between releases.
    if version != PTOAS_VERSION:
        raise Missing(f"ptoas is {version}, and the code is written for {PTOAS_VERSION}. {advice}")
    return Found(Path(path), version)


def find_cann() -> Found:
    home = Path(os.environ.get("ASCEND_HOME_PATH") or _DEFAULT_CANN)
    if not home.is_dir():
        raise Missing(
            f"CANN is not at {home}. Install Huawei's CANN Toolkit and source its set_env.sh, "
            "which sets ASCEND_HOME_PATH."
        )
    home = home.resolve()
    return Found(home, home.name)


def find_bisheng() -> Found:
    home = find_cann().path
    folders = (str(home / "bin"), str(home / "compiler/ccec_compiler/bin"), *os.get_exec_path())
    if not (path := shutil.which("bisheng", path=os.pathsep.join(folders))):
        raise Missing(
            f"The bisheng compiler is neither in {home} nor on PATH. Install the whole CANN "
            "Toolkit, not only its runtime, and source its set_env.sh."
        )
    return Found(Path(path), _version_of(path, Path(path).stat().st_mtime_ns))


@functools.cache
def _version_of(program: str, _modified: int) -> str:
    return " ".join(_output(_run([program, "--version"], Path(program).parent)).split())


def find_headers() -> Found:
    """The version is a digest of the headers, as they carry none."""
    own = os.environ.get("PTO_TILE_LIB_CODE_PATH")
    root = Path(own).absolute() if own else find_cann().path
    if not (root / "include/pto/pto-inst.hpp").is_file():
        raise Missing(
            f"The pto-isa headers are not in {root / 'include'}. Get Huawei's pto-isa and set "
            "PTO_TILE_LIB_CODE_PATH to the folder that holds its include/."
        )
    digest = hashlib.sha256()
    for header in sorted((root / "include/pto").rglob("*.h*")):
        digest.update(header.read_bytes())
    return Found(root / "include", digest.hexdigest()[:12])


FINDERS: dict[str, Callable[[], Found]] = {
    "ptoas": find_ptoas,
    "CANN": find_cann,
    "bisheng": find_bisheng,
    "headers": find_headers,
}


def require(finders: Sequence[Callable[[], object]]) -> None:
    """Raises one error for everything that is missing."""
    problems = []
    for find in finders:
        try:
            find()
        except Missing as missing:
            problems.append(missing.message)
    if problems:
        lines = "".join(f"\n- {problem}" for problem in dict.fromkeys(problems))
        raise Missing(
            f"The npu back end cannot run here:{lines}\n"
            '`python -m pypto doctor` checks the setup; backend="sim" needs none of this.'
        )


def _run(command: Sequence[str | Path], folder: Path) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise Missing(f"{command[0]} does not start: {error.strerror}. Reinstall it.") from None


def _output(done: subprocess.CompletedProcess[str]) -> str:
    if done.returncode:
        lines = (done.stderr + done.stdout).splitlines()
        errors = [line for line in lines if "error" in line.lower() and not line.endswith(" OK")]
        said = "\n".join(line[:400] for line in (errors or lines)[:10])
        raise PassError(
            f"{Path(done.args[0]).name} failed with status {done.returncode}:\n{said}\n"
            "Please report this, with the output of `python -m pypto doctor`."
        )
    return done.stdout


def translate(plan: Plan) -> tuple[Lowered, dict[str, str]]:
    """The plan's kernels, and by kind of core the C++ that bisheng will build."""
    arch = architecture(ascend_target(plan).chip)

    def attempt(ub_share: float) -> tuple[Lowered, dict[str, str]]:
        lowered = lower(plan, ub_share)
        modules = lowered.modules().items()
        return lowered, {unit: assemble(ks, arch) + launcher_text(ks) for unit, ks in modules}

    for share in UB_SHARES[:-1]:
        with contextlib.suppress(_Overflow):
            return attempt(share)
    return attempt(UB_SHARES[-1])


def assemble(kernels: Sequence[Kernel], arch: Architecture) -> str:
    """The kernels as C++, with their buffers placed and their pipes synchronised."""
    ptoas, flags = find_ptoas(), (f"--pto-arch={arch.ptoas}", *PTOAS_FLAGS)

    def build(output: Path) -> None:
        fenced: set[str] = set()

        def attempt(some: Sequence[Kernel]) -> subprocess.CompletedProcess[str]:
            output.with_suffix(".pto").write_text(pto_text(some, fenced))
            return _run([ptoas.path, "kernels.pto", *flags, "-o", output.name], output.parent)

        # ptoas cannot always prove the sync that it carries from one step of a loop to the next.
        # The checks stay on, and such a kernel gives up that overlap. They stop at the first fault.
        left, done = kernels, attempt(kernels)
        while unproven := set(_UNPROVEN.findall(done.stderr)) - fenced:
            fenced |= unproven
            proven = set(_PROVEN.findall(done.stderr)) - unproven
            left = [kernel for kernel in left if kernel.name not in proven]
            done = attempt(left)
        if len(left) < len(kernels) and not done.returncode:
            done = attempt(kernels)
        if "vec overflow" in done.stderr:
            raise _Overflow("ptoas cannot place this kernel's tiles in the UB. Use a smaller tile.")
        _output(done)

    return cached(("ptoas", ptoas.version, flags, pto_text(kernels)), ".cpp", build).read_text()


def compile_library(source: str, arch: Architecture, unit: str) -> Path:
    """A shared library of kernels for one kind of core."""
    cann, bisheng, headers = find_cann(), find_bisheng(), find_headers()
    flags = (
        *shlex.split(os.environ.get("PYPTO_BISHENG_FLAGS") or _BISHENG_FLAGS),
        f"--cce-aicore-arch={arch.core}-{'cube' if unit == 'cube' else 'vec'}",
        *(f"-D{arch.base}", f"-I{headers.path}", f"-I{cann.path / 'include'}"),
        *("-fPIC", "-shared", "kernels.cpp", f"-L{cann.path / 'lib64'}", "-lruntime", "-lascendcl"),
    )

    def build(output: Path) -> None:
        output.with_suffix(".cpp").write_text(source)
        _output(_run([bisheng.path, *flags, "-o", output.name], output.parent))

    return cached(("bisheng", bisheng.version, headers.version, flags, source), ".so", build)
