"""One answer to each exercise. Each sets the goal, and runs if pasted in the notebook."""

import pypto

Fixed = pypto.Tensor()
Rows = pypto.Tensor([pypto.DYNAMIC, pypto.STATIC])


@pypto.jit
def wave(x: Fixed, out: Fixed) -> None:
    pypto.set_vec_tile_shapes(4, 1024)  # 192 rows over 48 cores.
    out[:] = pypto.sin(x)


@pypto.jit
def add(x: Fixed, y: Fixed, out: Fixed) -> None:
    pypto.set_vec_tile_shapes(8, 2048)  # 64 KiB for each operand.
    out[:] = x + y


@pypto.jit
def relu(x: Rows, out: Rows) -> None:
    pypto.set_vec_tile_shapes(32, 512)
    for start in pypto.loop(0, x.shape[0], 32):
        out[start:, :] = pypto.relu(x[start : start + 32, :])


@pypto.jit
def softmax(x: Fixed, out: Fixed) -> None:
    pypto.set_vec_tile_shapes(8, 512)
    e = pypto.exp(x - pypto.amax(x, -1, keepdim=True))
    out[:] = e / pypto.sum(e, -1, keepdim=True)


@pypto.jit
def rms_norm(x: Fixed, gain: Fixed, out: Fixed) -> None:
    pypto.set_vec_tile_shapes(8, 1024)
    mean_square = pypto.sum(x * x, -1, keepdim=True) / x.shape[1]
    out[:] = x * pypto.rsqrt(mean_square + 1e-6) * gain


@pypto.jit
def swiglu(gate: Fixed, up: Fixed, out: Fixed) -> None:
    pypto.set_vec_tile_shapes(8, 1024)
    out[:] = pypto.sigmoid(gate) * gate * up


@pypto.jit
def matmul(a: Fixed, b: Fixed, out: Fixed) -> None:
    pypto.set_cube_tile_shapes([128, 128], [64, 256], [256, 256])  # 24 tasks that fill L0C.
    out[:] = pypto.matmul(a, b, pypto.DT_FP32)


@pypto.jit
def linear(x: Fixed, weight: Fixed, out: Fixed) -> None:
    pypto.set_cube_tile_shapes([128, 128], [64, 256], [128, 128])
    out[:] = pypto.matmul(x, weight, pypto.DT_FP32, b_trans=True)


@pypto.jit
def thin_matmul(a: Fixed, b: Fixed, out: Fixed) -> None:
    pypto.set_vec_tile_shapes(8, 64)
    pypto.set_cube_tile_shapes([64, 64], [256, 1024], [64, 64], enable_split_k=True)
    out[:] = pypto.matmul(a, b, pypto.DT_FP32)


@pypto.jit
def column_sums(x: Fixed, out: Fixed) -> None:
    pypto.set_vec_tile_shapes(64, 256)
    steps = (x.shape[0] + 63) // 64
    parts = pypto.tensor([steps, 256], pypto.DT_FP32)
    for step in pypto.loop(steps):
        parts[step:, :] = pypto.sum(x[step * 64 : step * 64 + 64, :], 0, keepdim=True)
    out[:] = pypto.sum(parts, 0, keepdim=True)


@pypto.jit
def sentence_means(words: Fixed, lengths: Fixed, out: Fixed) -> None:
    pypto.set_vec_tile_shapes(64, 256)
    for s in pypto.loop(lengths.shape[0]):
        sentence = pypto.view(words, [64, 256], [s * 64, 0], valid_shape=[lengths[s], 256])
        count = pypto.full([1, 1], lengths[s], pypto.DT_FP32)
        out[s:, :] = pypto.sum(sentence, 0, keepdim=True) / count


@pypto.jit
def attention(q: Fixed, k: Rows, v: Rows, out: Fixed, keys: int = 512) -> None:
    pypto.set_vec_tile_shapes(32, keys)
    pypto.set_cube_tile_shapes([128, 128], [64, 256], [128, 128])
    top = pypto.full([q.shape[0], 1], -1e30, pypto.DT_FP32)
    total, acc = pypto.zeros(q.shape[0], 1), pypto.zeros(q.shape[0], 64)
    for j in pypto.loop(0, k.shape[0], keys):
        scores = pypto.matmul(q, k[j : j + keys, :], pypto.DT_FP32, b_trans=True) / 8
        new_top = pypto.maximum(pypto.amax(scores, -1, keepdim=True), top)
        p, fade = pypto.exp(scores - new_top), pypto.exp(top - new_top)
        total[:] = pypto.sum(p, -1, keepdim=True) + total * fade
        acc[:] = pypto.matmul(p, v[j : j + keys, :], pypto.DT_FP32) + acc * fade
        top[:] = new_top
    out[:] = acc / total
