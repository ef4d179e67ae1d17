"""Stands in for CANN's compiler: takes its command line, and builds for the host with g++."""

import fcntl
import hashlib
import os
import re
import subprocess
import sys
from pathlib import Path

INCLUDE = Path(__file__).with_name("include")
FLAGS = ["-std=c++23", "-O0", "-w", "-fPIC", "-fwrapv", "-fno-gnu-unique", "-D__CPU_SIM"]
# The system's C++ library may be older than this compiler.
LINK = ["-shared", "-static-libstdc++", "-static-libgcc", "-Wl,-Bsymbolic,--exclude-libs,ALL"]


def version():
    files = (Path(__file__), *sorted(path for path in INCLUDE.rglob("*") if path.is_file()))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:12]


def precompiled(compiler, flags):
    """A folder with the headers parsed, which saves most of each build's time."""
    folder = Path(os.environ["ASCEND_HOME_PATH"], "precompiled", version())
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "core.h.gch").exists():
            command = [compiler, *flags, "-xc++-header", INCLUDE / "core.h", "-o", folder / "new"]
            subprocess.run(command, check=True)
            (folder / "new").rename(folder / "core.h.gch")
    return folder


def main(compiler, *arguments):
    if arguments == ("--version",):
        print(f"stand-in for bisheng, {version()}")
        return 0
    line = " ".join(arguments)
    core, unit = re.search(r"--cce-aicore-arch=(dav-c220|dav-c310)-(vec|cube)", line).groups()
    source = Path(next(word for word in arguments if word.endswith(".cpp")))
    kind = f"{int(unit == 'cube')}, {int(core == 'dav-c310')}"
    text = re.sub(
        r"(\w+)<<<(\w+), nullptr, (\w+)>>>(\(.*\));",
        rf"standin::launch(\3, \2, {kind}, [&] {{ \1\4; }});",
        source.read_text(),
    )
    host = source.with_suffix(".host.cpp")
    host.write_text(f"#define __DAV_{unit.upper()}__\n{text}")
    flags = [*FLAGS, f"-I{INCLUDE}", *(word for word in arguments if word.startswith("-I"))]
    command = [compiler, f"-I{precompiled(compiler, flags)}", *flags, "-include", "core.h", host]
    output = arguments[arguments.index("-o") + 1]
    return subprocess.run([*command, *LINK, "-o", output]).returncode


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
