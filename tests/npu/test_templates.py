"""The C++ meets the static assertions of the headers' code for the real chips.

The host model that computes values is separate code, and allows types and layouts that they don't.
"""

import re
import subprocess
from pathlib import Path

import pytest
import torch

from pypto.backends import npu
from pypto.backends.npu import tools
from pypto.chips import get_chip
from pypto_lab.gallery import EXAMPLES
from tests.npu import kernels
from tests.npu.harness import TiledRandomProgram, traced
from tests.npu.operations import CASES
from tests.npu.standins import toolchain

pytestmark = pytest.mark.full


def objections(cann, arch, unit, source):
    headers = Path(cann["PTO_TILE_LIB_CODE_PATH"], "include")
    command = [toolchain.compiler(), "-std=c++23", "-fsyntax-only", "-w", "-fpermissive"]
    command += [f"-D__NPU_ARCH__={arch[4:]}", f"-D__DAV_{'CUBE' if unit == 'cube' else 'VEC'}__"]
    command += [f"-I{headers}", "-include", toolchain.HERE / "include/templates.h", "-xc++", "-"]
    errors = subprocess.run(command, input=source, capture_output=True, text=True).stderr
    # Nothing declares the 950's vector registers, so there only the assertions count.
    return re.findall(r".*error: .*" if arch == "DAV_2201" else r".*assertion failed.*", errors)


def sources(arch, programs):
    """One translation unit for each kind of core."""
    found = {}
    for number, program in enumerate(programs):
        for unit, source in tools.translate(npu.plan_for(program, get_chip(arch)))[1].items():
            prelude, *functions = re.split(r'(?=extern "C" )', source)
            entries = "".join(text for text in functions if "__global__" in text)
            found.setdefault(unit, prelude + functions[0])
            found[unit] += entries.replace("void block", f"void p{number}_block")
    return found


GROUPS = {
    "operations": lambda: (traced(*make())[0] for make, _ in CASES.values()),
    "gallery": lambda: (traced(e.kernel, *e.arguments("large"))[0] for e in EXAMPLES.values()),
    "random": lambda: (TiledRandomProgram(seed).program() for seed in range(15)),
}


@pytest.mark.parametrize("group", GROUPS)
def test_the_chips_templates_accept_the_kernels(cann, arch, group):
    for unit, source in sources(arch, GROUPS[group]()).items():
        assert objections(cann, arch, unit, source) == []


def test_they_refuse_a_type_that_the_chip_lacks(cann, arch):
    program, _ = traced(kernels.double, torch.ones(8, 8), torch.ones(8, 8))
    source = sources(arch, [program])["vector"].replace("float", "int64_t")
    assert any("TMULS" in line for line in objections(cann, arch, "vector", source))
