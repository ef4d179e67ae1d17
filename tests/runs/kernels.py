"""Small kernels, and arguments for them, that the tests of runs and tuning share."""

import dataclasses

import torch

import pypto

F32 = pypto.Tensor([...], pypto.DT_FP32)
I32 = pypto.Tensor([...], pypto.DT_INT32)


@pypto.jit
def scale(x: F32, out: F32, factor=2, tile=(16, 64)):
    pypto.set_vec_tile_shapes(*tile)
    out[:] = pypto.exp(x) * factor


@pypto.jit
def accumulate(x: F32, total: F32):
    pypto.set_vec_tile_shapes(8, 64)
    total[:] = total + x


@dataclasses.dataclass(frozen=True)
class Config:
    rows: int = 32
    tile: list = dataclasses.field(default_factory=lambda: [16, 64])


@pypto.jit
def layer(x: F32, w: F32, length: I32, out: F32, config):
    """Rows up to `length`, a chunk at a time: a matmul and then a softmax."""
    rows = config.rows
    for i in pypto.loop((length[0] + rows - 1) // rows):
        valid = pypto.min(length[0] - i * rows, rows)
        chunk = pypto.view(x, [rows, x.shape[1]], [i * rows, 0], valid_shape=[valid, x.shape[1]])
        pypto.set_semantic_label("project")
        pypto.set_cube_tile_shapes([16, 16], [32, 32], [32, 32])
        scores = pypto.matmul(chunk, w, pypto.DT_FP32)
        pypto.set_semantic_label("normalise")
        pypto.set_vec_tile_shapes(config.tile[0], config.tile[1])
        pypto.assemble(pypto.softmax(scores, -1), [i * rows, 0], out)


def randn(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def scale_arguments(rows=64, columns=128):
    return randn(rows, columns), torch.zeros(rows, columns)


def layer_arguments(length=100, rows=128):
    lengths = torch.tensor([length], dtype=torch.int32)
    return randn(rows, 32), randn(32, 64, seed=1), lengths, torch.zeros(rows, 64), Config()


def layer_result(x, w, length):
    expected = torch.zeros(len(x), w.shape[1])
    expected[: int(length)] = torch.softmax(x[: int(length)] @ w, -1)
    return expected
