"""What happens once per process: installation, the notice and the two launchers."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from pypto.virtual_npu.state import NOTICE

BYSTANDER = """
import os, sys
import torch_npu, torch
import neighbour

assert sys.argv[1:] == ["--help", "--", "a b"] and __name__ == "__main__"
assert not torch.npu.is_available() and not torch.accelerator.is_available()
for batch in torch.utils.data.DataLoader(torch.ones(2, 3), batch_size=2, pin_memory=True):
    torch.nn.Linear(3, 1)(batch).sum().backward()
if os.fork() == 0:
    torch.ones(1, requires_grad=True).sum().backward()
    os._exit(0)
assert os.wait()[1] == 0
print("untouched", file=sys.stderr)

x = torch.ones(2, device="npu:0", requires_grad=True)
(x * x).sum().backward()
assert x.grad.tolist() == [2, 2] and torch.ones(1).npu().is_npu
sys.exit(7)
"""

BESIDE_ANOTHER_ACCELERATOR = """
import torch
from unittest import mock

with mock.patch("torch.accelerator.is_available", return_value=True):
    import pypto
import torch_npu
assert str(torch.accelerator.current_accelerator()) != "npu"
assert (torch.ones(1).npu() + torch.ones(1, device=0)).item() == 2
"""


def python(folder, *arguments):
    root = str(Path(__file__).parents[2])
    return subprocess.run(
        [sys.executable, *arguments],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": root},
        capture_output=True,
        text=True,
        timeout=120,
    )


def test_a_script_is_undisturbed_until_it_uses_the_device(tmp_path):
    (tmp_path / "my scripts").mkdir()
    (tmp_path / "my scripts/main.py").write_text(BYSTANDER)
    (tmp_path / "my scripts/neighbour.py").touch()
    result = python(tmp_path, "-m", "pypto", "my scripts/main.py", "--help", "--", "a b")
    assert result.returncode == 7, result.stderr
    assert result.stderr.splitlines()[-2:] == ["untouched", NOTICE]
    assert result.stderr.count(NOTICE) == 1


@pytest.mark.full
def test_pytest_serves_a_file_that_imports_torch_npu_first(tmp_path):
    (tmp_path / "test_it.py").write_text(
        "import torch_npu, torch\ndef test_it():\n    assert torch.ones(1).npu().is_npu\n"
    )
    result = python(tmp_path, "-m", "pytest", "-p", "pypto", "test_it.py")
    assert "1 passed" in result.stdout, result.stdout


@pytest.mark.full
def test_another_accelerator_stays_until_the_program_chooses(tmp_path):
    result = python(tmp_path, "-c", BESIDE_ANOTHER_ACCELERATOR)
    assert result.returncode == 0, result.stderr


@pytest.mark.full
def test_a_real_torch_npu_is_left_alone(tmp_path):
    (tmp_path / "torch_npu.py").write_text("REAL = True")
    code = "import pypto, torch, torch_npu; assert torch_npu.REAL and not hasattr(torch, 'npu')"
    result = python(tmp_path, "-c", code)
    assert result.returncode == 0, result.stderr
