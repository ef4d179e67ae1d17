"""Past a limit the refusal is clear, under a memory cap. Below it, memory stays flat."""

import subprocess
import sys
import textwrap

import pytest

pytestmark = pytest.mark.full

PRELUDE = """
import gc, os, resource
import torch, pypto

ANY = pypto.Tensor()

def resident():
    gc.collect()
    return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20

def cap(mebibytes):
    mapped = int(open("/proc/self/statm").read().split()[0]) * os.sysconf("SC_PAGE_SIZE")
    resource.setrlimit(resource.RLIMIT_AS, (mapped + mebibytes * 2**20,) * 2)

@pypto.jit
def add(x: ANY, step):
    x[:] = x + step

x = torch.zeros(8, 8)
add(x, 1.0)
"""


def output_of(script, tmp_path):
    path = tmp_path / "script.py"
    path.write_text(PRELUDE + textwrap.dedent(script))
    result = subprocess.run([sys.executable, path], capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr[-2000:]
    return result.stdout


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("for _ in range(10**9): x[:] = x + 1.0", "over 200,000 operations"),
        ("for _ in range(10**9): n[0] = n[0] + 1", "over 200,000 operations"),
        ("x[:] = pypto.zeros(2**30, 2**30)[:8, :8]", "at most 2**40 elements"),
        (
            "t = pypto.tensor([n[0], n[0]]); t[n[0] - 8 :, 0:] = x; x[:] = t[:8, :8]",
            "no room for it",
        ),
        ("t = pypto.tensor([2**15, 2**15]); t[n[1] :, 0:] = x; x[:] = t[:8, :8]", "no room for it"),
        ("for _ in pypto.loop(n[0] * n[0]): x[:] = x + 1.0", "2,000,000"),
    ],
    ids=["ops", "scalars", "elements", "scratch", "scratch past the cap", "tasks"],
)
def test_a_refusal_is_clear_and_the_next_kernel_works(body, message, tmp_path):
    device = "meta" if message == "2,000,000" else "cpu"
    script = f"""
        @pypto.jit
        def kernel(x: ANY, n: ANY):
            {body}

        cap(1024)
        try:
            len(pypto.profile(kernel, x.to({device!r}), torch.tensor([2**19, 0])).topology)
        except pypto.error.PyptoError as error:
            print(error)
        add(x, 1.0)
        assert x.eq(2).all()
    """
    assert message in output_of(script, tmp_path)


def test_memory_is_flat_over_launches_and_recompilations(tmp_path):
    script = """
        for _ in range(1000): add(x, 1.0)
        before = resident()
        for _ in range(100_000): add(x, 1.0)
        print(resident() - before)
        for step in range(500): add(x, step + 0.5)
        before = resident()
        for step in range(1000): add(x, step + 0.25)
        print(resident() - before)
    """
    launches, recompilations = map(float, output_of(script, tmp_path).split())
    assert launches < 2
    assert recompilations < 20
