"""Small kernels for tests of launches."""

import pypto

Rows = pypto.Tensor([pypto.DYNAMIC, 32])


@pypto.jit
def double(x: pypto.Tensor(), out: pypto.Tensor()):
    pypto.set_vec_tile_shapes(8, 32)
    out[:] = x * 2


@pypto.jit
def layers(x: Rows, weight: pypto.Tensor(), out: Rows):
    """Three blocks deep, however many rows there are."""
    pypto.set_vec_tile_shapes(8, 32)
    pypto.set_cube_tile_shapes([16, 16], [32, 32], [16, 16])
    for row in pypto.loop(0, x.shape[0], 16):
        part = pypto.view(x, [16, 32], [row, 0], valid_shape=[min(x.shape[0] - row, 16), 32])
        out[row:, :] = pypto.matmul(part + 1, weight, pypto.DT_FP32) * 2


@pypto.jit
def segment_sums(x: Rows, offsets: pypto.Tensor([pypto.DYNAMIC]), out: Rows):
    """Bounds and a branch from a tensor, a carried sum, and a buffer that starts as zeros."""
    pypto.set_vec_tile_shapes(8, 32)
    for segment in pypto.loop(offsets.shape[0] - 1):
        begin, end = offsets[segment], offsets[segment + 1]
        total = pypto.full([1, 32], 0.0, pypto.DT_FP32)
        for row in pypto.loop(begin, end, 8):
            part = pypto.view(x, [8, 32], [row, 0], valid_shape=[min(end - row, 8), 32])
            total[:] = total + pypto.sum(part, 0, keepdim=True)
        padded = pypto.tensor([1, 32], pypto.DT_FP32)
        if end - begin > 3:
            padded[0:1, 0:20] = total[0:1, 0:20]
        else:
            padded[0:1, 5:32] = total[0:1, 5:32]
        out[segment:, :] = padded + 1


@pypto.jit
def pick(x: pypto.Tensor(), index: pypto.Tensor(), out: pypto.Tensor()):
    pypto.set_vec_tile_shapes(8, 32)
    out[:] = pypto.gather(x, 1, index)
