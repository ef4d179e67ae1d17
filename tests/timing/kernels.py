"""Small kernels whose tiles and options are arguments, and a way to simulate them."""

import warnings

import torch

import pypto
from pypto import DT_FP32, Tensor
from pypto.frontend.launch import TileWarning

GUIDE_TILE = ([128, 128], [64, 256], [256, 256])


def meta(*shape, dtype=torch.float32):
    return torch.empty(shape, dtype=dtype, device="meta")


def simulate(body, *args, chip="DAV_2201", runtime=None, passes=None, **constants):
    kernel = pypto.jit(body, runtime_options=runtime, pass_options=passes)
    with warnings.catch_warnings(action="ignore", category=TileWarning):
        return pypto.profile(kernel, *args, backend="sim", arch=chip, **constants)


def latency(*args, **kwargs):
    return simulate(*args, **kwargs).timeline.latency_us


def add(x: Tensor(), y: Tensor(), out: Tensor(), tile=(64, 256)):
    pypto.set_vec_tile_shapes(*tile)
    out[:] = x + y


def softmax(x: Tensor(), out: Tensor(), tile=(8, 1024)):
    pypto.set_vec_tile_shapes(*tile)
    out[:] = pypto.softmax(x, -1)


def row_sums(x: Tensor(), out: Tensor(), tile=(8, 1024)):
    pypto.set_vec_tile_shapes(*tile)
    out[:] = pypto.sum(pypto.exp(x), -1, keepdim=True)


def matmul(a: Tensor(), b: Tensor(), out: Tensor(), tile=GUIDE_TILE, split_k=False):
    pypto.set_cube_tile_shapes(*tile, enable_split_k=split_k)
    out[:] = pypto.matmul(a, b, out.dtype)


def blocked_matmul(a: Tensor(), b: Tensor(), out: Tensor(), rows=768, columns=1024):
    pypto.set_cube_tile_shapes(*GUIDE_TILE)
    for i in pypto.loop(0, a.shape[0], rows):
        for j in pypto.loop(0, b.shape[1], columns):
            left = pypto.view(a, [rows, a.shape[1]], [i, 0])
            right = pypto.view(b, [b.shape[0], columns], [0, j])
            out[i:, j:] = pypto.matmul(left, right, out.dtype)


def matmul_operands(m, k, n, dtype=torch.float16, out=None):
    return meta(m, k, dtype=dtype), meta(k, n, dtype=dtype), meta(m, n, dtype=out or dtype)


def by_rows(x: Tensor(), out: Tensor(), rows=8, barrier=False):
    pypto.set_vec_tile_shapes(8, 1024)
    for half in pypto.loop(2):
        for i in pypto.loop(0, x.shape[0] // 2, rows, submit_before_loop=barrier):
            at = half * (x.shape[0] // 2) + i
            out[at:, :] = pypto.exp(pypto.view(x, [rows, x.shape[1]], [at, 0]))


def two_stages(x: Tensor(), out: Tensor(), first=(128, 256), second=(64, 512)):
    pypto.set_vec_tile_shapes(*first)
    y = pypto.exp(x)
    pypto.set_vec_tile_shapes(*second)
    out[:] = y + 1.0


def running_sum(x: Tensor(), out: Tensor(), rows=4):
    pypto.set_vec_tile_shapes(rows, 16)
    total = pypto.full([rows, x.shape[1]], 0.0, DT_FP32)
    for i in pypto.loop(0, x.shape[0], rows):
        total[:] = total + pypto.view(x, [rows, x.shape[1]], [i, 0])
    out[:] = total


def segments(x: Tensor(), bounds: Tensor(), out: Tensor()):
    """Adds one to each segment; segments may overlap."""
    pypto.set_vec_tile_shapes(2, 8)
    for s in pypto.loop(bounds.shape[0]):
        first, last = bounds[s, 0], bounds[s, 1]
        for i in pypto.loop(first, last, 4):
            valid = [pypto.min(last - i, 4), x.shape[1]]
            part = pypto.view(out, [4, x.shape[1]], [i, 0], valid_shape=valid)
            out[i:, :] = part * 0.5 + pypto.view(x, [4, x.shape[1]], [i, 0], valid_shape=valid)


def attention(q: Tensor(), k: Tensor(), v: Tensor(), out: Tensor(), rows=128, keys=512):
    pypto.set_cube_tile_shapes([128, 128], [128, 128], [128, 128])
    pypto.set_vec_tile_shapes(32, keys)
    width = q.shape[1]
    for i in pypto.loop(0, q.shape[0], rows):
        top = pypto.full([rows, 1], -1e30, DT_FP32)
        total = pypto.full([rows, 1], 0.0, DT_FP32)
        mixed = pypto.full([rows, width], 0.0, DT_FP32)
        for j in pypto.loop(0, k.shape[0], keys):
            block = pypto.view(k, [keys, width], [j, 0])
            scores = pypto.matmul(
                pypto.view(q, [rows, width], [i, 0]), block, DT_FP32, b_trans=True
            )
            new_top = pypto.maximum(top, pypto.amax(scores, -1, keepdim=True))
            weights, fade = pypto.exp(scores - new_top), pypto.exp(top - new_top)
            total[:] = total * fade + pypto.sum(weights, -1, keepdim=True)
            values = pypto.view(v, [keys, width], [j, 0])
            mixed[:] = mixed * fade + pypto.matmul(pypto.cast(weights, v.dtype), values, DT_FP32)
            top[:] = new_top
        out[i:, :] = pypto.cast(mixed / total, out.dtype)
