"""Launches beside signals, other threads and forks, and their measurement."""

import os
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch

from pypto.backends import cpu
from pypto.ir.program import Arguments
from pypto.timing import build_topology
from pypto_lab.gallery import EXAMPLES
from tests.cpu.programs import Builder


def counter(rows=64):
    """Adds 1 to a tensor as many times as its one size says."""
    b = Builder()
    view = b.buffer(torch.zeros(rows, 4096))
    with b.loop(0, b.size(3, 0, 2**62)):
        x = b.load(view)
        b.store(b.apply("add", x, b.fill(1, x)), view)
    return b


def count(executable, times, rows=64):
    x = torch.zeros(rows, 4096)
    executable.launch(Arguments((x,), (times,)))
    return x


@pytest.fixture
def interrupt_soon():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT))
    yield timer.start
    timer.cancel()
    signal.signal(signal.SIGINT, before)


def test_an_interrupt_ends_an_endless_launch_and_the_next_one_works(interrupt_soon):
    executable = cpu.build(counter().program())
    with pytest.raises(KeyboardInterrupt):
        interrupt_soon()
        count(executable, 2**62)
    assert (count(executable, 50) == 50).all()


def test_an_event_loop_keeps_its_wakeup_descriptor_and_its_signals(interrupt_soon):
    executable = cpu.build(counter().program())
    reader, writer = socket.socketpair()
    writer.setblocking(False)
    reader.settimeout(10)
    with reader, writer:
        before = signal.set_wakeup_fd(writer.fileno())
        try:
            signal.signal(signal.SIGINT, lambda *_: None)
            with pytest.raises(KeyboardInterrupt):
                interrupt_soon()
                count(executable, 2**62)
        finally:
            assert signal.set_wakeup_fd(before) == writer.fileno()
        assert reader.recv(1) == bytes([signal.SIGINT])


def test_threads_share_an_executable():
    executable = cpu.build(counter().program())
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda times: count(executable, times), range(24)))
    assert all((x == times).all() for times, x in enumerate(results))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_compiles_and_runs():
    executable = cpu.build(counter().program())
    count(executable, 3)
    # torch's own parallel operations hang in the child, so NumPy holds the data.
    x = np.zeros((64, 4096), np.float32)
    program = counter(rows=63).program()
    if (child := os.fork()) == 0:
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(30)
            for compiled in (executable, cpu.build(program)):
                compiled.launch(Arguments((torch.from_numpy(x),), (5,)))
            os._exit(0 if (x[:63] == 10).all() else 1)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


def test_moving_a_kernel_in_its_file_compiles_nothing():
    first = cpu.build(counter().program())
    moved = counter().program()
    moved = replace(moved, body=(replace(moved.body[0], source=moved.source._replace(line=99)),))
    assert cpu.build(moved)._native is first._native
    assert "fadd" in first.code["LLVM IR"]


def test_blocks_of_one_structure_share_a_function():
    b = Builder()
    view = b.buffer(torch.rand(64, 100))
    for row in range(8):
        b.store(b.apply("exp", b.load(view, (8, 100), (8 * row, 0))), view, (8 * row, 0))
    executable = cpu.build(b.program())
    assert len(executable.plan.blocks) == 8
    assert executable._native.text.count("define internal i64 @block") == 1
    b.check(rtol=1e-6)


@pytest.mark.parametrize("threads", [1, 2, 3])
def test_measured_spans_cover_every_task_once(threads):
    torch.set_num_threads(threads)
    b = Builder()
    view = b.buffer(torch.rand(3000, 512))
    b.store(b.apply("tanh", b.load(view)), view)
    with b.loop(0, 3000) as row:
        b.store(b.apply("exp", b.load(view, (1, 512), (row, 0))), view, (row, 0))
    b.output(b.reduce("sum", b.load(view), 0))
    executable = cpu.build(b.program())
    topology = build_topology(executable.plan, b.arguments())
    timeline = executable.measure(b.arguments()).timeline(topology)
    assert (timeline.source, len(timeline.lanes)) == ("measured", threads)
    assert timeline.count.sum() == len(topology)
    span = timeline.span_of_task(len(topology))
    assert (span >= 0).all()
    before, after = span[topology.edge_source], span[topology.edge_target]
    assert ((before == after) | (timeline.end[before] <= timeline.start[after])).all()
    assert 0 <= timeline.start.min() < timeline.end.max() <= timeline.latency_us


def test_a_long_block_has_its_own_spans_after_many_short_tasks():
    b = Builder()
    small, large = b.buffer(torch.rand(1, 8)), b.buffer(torch.rand(512, 512))
    with b.loop(0, 5000):
        b.store(b.apply("neg", b.load(small)), small)
    b.store(b.apply("tanh", b.load(large)), large)
    executable = cpu.build(b.program())
    topology = build_topology(executable.plan, b.arguments())
    timeline = executable.measure(b.arguments()).timeline(topology)
    assert len(timeline.count) < len(topology) and len(set(topology.block)) == 2
    assert (timeline.block[timeline.span_of_task(len(topology))] == topology.block).all()


def test_a_measurement_can_be_watched_from_another_thread():
    executable = cpu.build(counter().program())
    assert executable.in_flight() is None
    with ThreadPoolExecutor(1) as pool:
        arguments = Arguments((torch.zeros(64, 4096),), (2**62,))
        running = pool.submit(executable.measure, arguments)
        while not (partial := executable.in_flight()):
            time.sleep(0.001)
        executable._measuring.cancel.value = 1
        assert isinstance(running.exception(), KeyboardInterrupt)
    assert sum(map(len, partial.spans)) > 0 and partial.latency_us > 0


@pytest.mark.parametrize("name", ["layer_norm_backward", "flash_attention", "w8a8_ffn", "softmax"])
def test_results_repeat_bit_for_bit(name):
    example = EXAMPLES[name]
    first, second = (example.arguments("large") for _ in range(2))
    example.kernel(*first)
    example.kernel(*second)
    assert all(torch.equal(a, b) for a, b in zip(first[:-1], second[:-1], strict=True))


@pytest.mark.parametrize("name", ["softmax", "layer_norm_backward"])
def test_scratch_does_not_grow_with_the_tensors(name, monkeypatch):
    def held(rows):
        monkeypatch.setattr(cpu.executable, "_idle", [])
        EXAMPLES[name].kernel(*EXAMPLES[name].arguments("large", rows=rows))
        return cpu.executable._idle[0].header[cpu.context.Header.HELD]

    assert held(8192) <= 2 * held(1024) < 2**21
