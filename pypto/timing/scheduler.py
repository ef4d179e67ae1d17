"""Replays the device's scheduler, event by event. Times are in cycles.

A *dispatch* is what a core is handed at once: a task, or several that a pass option merged. While
it runs it has an equal share of the memory system, and it ends when both its core and that share
have done their work.
"""

import math
from collections import deque
from heapq import heappop, heappush, heapreplace
from typing import NamedTuple

import numpy as np

from pypto.chips import Chip
from pypto.timing.arrays import Bools, Floats, Ints, offsets


class Dispatches(NamedTuple):
    """In program order, with only the edges that stay inside a batch."""

    on_cube: Ints
    alone: Floats
    """The duration on an otherwise idle chip."""
    shared: Floats
    """The time that it would take of the whole memory system."""
    batch: Ints
    edge_start: Ints
    edge_target: Ints


class Batches(NamedTuple):
    build: Floats
    """The time to stitch each."""
    needs_results: Bools
    """Whether stitching itself must wait for the batch before."""


class Schedule(NamedTuple):
    core: Ints
    """Cube cores come first."""
    start: Floats
    end: Floats
    stitched: Floats
    """Per batch, when it had been built."""


def schedule(work: Dispatches, batches: Batches, chip: Chip, mode: int) -> Schedule:
    """`mode` is `device_sched_mode`: bit 0 takes the newest task first, bit 1 balances threads."""
    newest_first, balanced = bool(mode & 1), bool(mode & 2)
    count = len(work.alone)
    waiting_for = np.bincount(work.edge_target, minlength=count)
    free_at_once = np.flatnonzero(waiting_for == 0)
    first_free = offsets(np.bincount(work.batch[free_at_once], minlength=len(batches.build)))

    # Plain lists and local names: this loop is most of the time of a large estimate.
    on_cube, alone, shared = work.on_cube.tolist(), work.alone.tolist(), work.shared.tolist()
    edge_start, edge_target = work.edge_start.tolist(), work.edge_target.tolist()
    waiting, sources, bounds = waiting_for.tolist(), free_at_once.tolist(), first_free.tolist()
    core_of, start, end, ready = [0] * count, [0.0] * count, [0.0] * count, [0.0] * count
    stitched = []

    cubes, vectors = chip.cube_cores, chip.vector_cores
    owner = [core * chip.schedulers // n for n in (cubes, vectors) for core in range(n)]
    threads = [0.0] * chip.schedulers
    send = chip.send_cycles + chip.balance_cycles * balanced
    poll, resolve = chip.poll_cycles, chip.resolve_cycles
    idle = [deque(range(cubes, cubes + vectors)), deque(range(cubes))]
    idle_since = [0.0] * (cubes + vectors)
    queues: list[deque[int]] = [deque(), deque()]
    takes = [queue.pop if newest_first else queue.popleft for queue in queues]
    units = list(zip(queues, idle, takes, strict=True))
    running: list[tuple[float, int]] = []
    # `served` is the share that each copying dispatch has had so far; it leaves at its own mark.
    copying: list[tuple[float, int, float]] = []
    now = served = built = finished = 0.0

    for batch, (build, needs_results) in enumerate(
        zip(*map(np.ndarray.tolist, batches), strict=True)
    ):
        built = (max(built, finished) if needs_results else built) + build
        stitched.append(built)
        now = opened = max(built, finished)
        first = sources[bounds[batch] : bounds[batch + 1]]
        for task in reversed(first) if newest_first else first:
            ready[task] = opened
            queues[on_cube[task]].append(task)

        while True:
            for queue, cores, take in units:
                while queue and cores:
                    task, core = take(), cores.popleft()
                    time = threads[0] if balanced else threads[owner[core]]
                    time = (time if time > now else now) + send
                    if balanced:
                        heapreplace(threads, time)
                    else:
                        threads[owner[core]] = time
                    # Another thread may not yet have got round to the task, or to the core.
                    seen = ready[task] if ready[task] > idle_since[core] else idle_since[core]
                    if time < seen + send:
                        time = seen + send
                    core_of[task], start[task] = core, time
                    heappush(copying, (served + shared[task], task, time - now))
            due = running[0][0] if running else math.inf
            while copying:
                time = now + (copying[0][0] - served) * len(copying)
                if time > due:
                    served += (due - now) / len(copying)
                    break
                now = time
                served, task, delay = heappop(copying)
                time += delay
                if time < start[task] + alone[task]:
                    time = start[task] + alone[task]
                heappush(running, (time, task))
                if time < due:
                    due = time
            if not running:
                break

            now, task = heappop(running)
            end[task], core = now, core_of[task]
            time = threads[0] if balanced else threads[owner[core]]
            time = (time if time > now else now) + poll
            idle_since[core] = time
            idle[on_cube[task]].append(core)
            for later in edge_target[edge_start[task] : edge_start[task + 1]]:
                waiting[later] -= 1
                if not waiting[later]:
                    time += resolve
                    ready[later] = time
                    queues[on_cube[later]].append(later)
            if balanced:
                heapreplace(threads, time)
            else:
                threads[owner[core]] = time
        finished = max(threads)

    return Schedule(np.array(core_of, np.int64), np.array(start), np.array(end), np.array(stitched))
