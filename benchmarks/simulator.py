"""Times `retile` to a finished timeline, and compares estimates with published timings.

Run it with `python -m benchmarks.simulator`.
"""

import statistics
import time
from collections.abc import Callable, Iterator

import torch

import pypto
from pypto import DT_FP32, Tensor
from pypto.runs.run import Run

GUIDE_TILE = ([128, 128], [64, 256], [256, 256])


@pypto.jit
def add(x: Tensor(), y: Tensor(), out: Tensor()):
    pypto.set_vec_tile_shapes(32, 256)
    out[:] = x + y


@pypto.jit
def matmul(a: Tensor(), b: Tensor(), out: Tensor(), rows, columns, tile=GUIDE_TILE, reuse=1):
    pypto.set_cube_tile_shapes(*tile)
    pypto.set_pass_options(cube_l1_reuse_setting={-1: reuse})
    for i in pypto.loop(0, a.shape[0], rows):
        for j in pypto.loop(0, b.shape[1], columns):
            left = pypto.view(a, [rows, a.shape[1]], [i, 0])
            right = pypto.view(b, [b.shape[0], columns], [0, j])
            out[i:, j:] = pypto.matmul(left, right, out.dtype)


@pypto.jit
def attention(q: Tensor(), k: Tensor(), v: Tensor(), bounds: Tensor(), out: Tensor()):
    pypto.set_vec_tile_shapes(32, 256)
    pypto.set_cube_tile_shapes([128, 128], [128, 128], [128, 128])
    for sequence in pypto.loop(bounds.shape[0] - 1):
        first, last = bounds[sequence], bounds[sequence + 1]
        for i in pypto.loop(first, last, 128):
            query = pypto.view(q, [128, 128], [i, 0], valid_shape=[pypto.min(last - i, 128), 128])
            top = pypto.full([128, 1], -1e30, DT_FP32, valid_shape=[query.valid_shape[0], 1])
            total = top * 0.0
            mixed = pypto.full([128, 128], 0.0, DT_FP32, valid_shape=query.valid_shape)
            for j in pypto.loop(first, last, 256):
                valid = [pypto.min(last - j, 256), 128]
                keys, values = (
                    pypto.view(t, [256, 128], [j, 0], valid_shape=valid) for t in (k, v)
                )
                scores = pypto.matmul(query, keys, DT_FP32, b_trans=True)
                new_top = pypto.maximum(top, pypto.amax(scores, -1, keepdim=True))
                weights, fade = pypto.exp(scores - new_top), pypto.exp(top - new_top)
                total[:] = total * fade + pypto.sum(weights, -1, keepdim=True)
                mixed[:] = mixed * fade + pypto.matmul(
                    pypto.cast(weights, v.dtype), values, DT_FP32
                )
                top[:] = new_top
            out[i:, :] = pypto.cast(mixed / total, out.dtype)


def meta(*shape: int, dtype: torch.dtype = torch.float16) -> torch.Tensor:
    return torch.empty(shape, dtype=dtype, device="meta")


def add_run(tasks: int) -> Run:
    return pypto.profile(add, *(meta(2 * tasks, 4096) for _ in range(3)), backend="sim")


def matmul_run(tasks: int) -> Run:
    side = 256 * round((tasks / 2) ** 0.5)
    operands = meta(side, 4096), meta(4096, side), meta(side, side)
    return pypto.profile(matmul, *operands, side, side, backend="sim")


def attention_run(tasks: int) -> Run:
    bounds = torch.arange(max(1, round(tasks / 500)) + 1, dtype=torch.int32) * 1000
    q, k, v, out = (meta(int(bounds[-1]), 128) for _ in range(4))
    return pypto.profile(attention, q, k, v, bounds, out, backend="sim")


def retile_times(run: Run) -> Iterator[float]:
    """Every call of `retile` gives a new Run, which compiles, builds and schedules afresh."""
    site = run.tile_sites[0]
    traced = run.retile({site: [(16, 16)] * 3 if site.unit == "cube" else (16, 16)})
    for _ in range(min(15, max(1, 400_000 // len(run.topology)))):
        start = time.perf_counter()
        assert traced.retile({0: site.shape}).timeline.latency_us
        yield time.perf_counter() - start


def published() -> Iterator[tuple[str, float, Run]]:
    square = [meta(6144, 6144) for _ in range(3)]
    for name, measured, block in (("one call", 2100, (6144, 6144)), ("looped", 1600, (768, 1024))):
        yield f"FP16 6144³, {name}", measured, pypto.profile(matmul, *square, *block, backend="sim")
    a, b, out = (meta(rows, 64, dtype=torch.bfloat16) for rows in (221184, 64, 221184))
    tile = ([512, 512], [64, 64], [64, 64])
    thin = pypto.profile(matmul, a, b, out, 221184, 64, tile, 9, backend="sim")
    yield "BF16 221184×64×64", 40, thin


def main() -> None:
    print("| Matmul | Published, µs | Estimate, µs | Error |\n|---|---|---|---|")
    for name, measured, run in published():
        estimate = run.timeline.latency_us
        print(f"| {name} | {measured:,} | {estimate:,.0f} | {estimate / measured - 1:+.0%} |")
    print("\n| Kernel | Tasks | Dependencies | Retile, ms |\n|---|---|---|---|")
    cases: dict[str, Callable[[int], Run]] = {
        "add": add_run,
        "matmul": matmul_run,
        "ragged attention": attention_run,
    }
    for name, make in cases.items():
        for tasks in (1000, 100_000, 500_000):
            run = make(tasks)
            sizes = f"{len(run.topology):,} | {len(run.topology.edge_target):,}"
            print(
                f"| {name} | {sizes} | {statistics.median(retile_times(run)) * 1e3:,.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
