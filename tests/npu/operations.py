"""The public operations as a few kernels of many results each, since every build takes seconds.

Shapes are no multiple of the tile, and the number of rows is only known at run time.
"""

import math

import torch

import pypto
from pypto import CastMode, SaturationMode

ROWS, STEP, COLUMNS = 29, 20, 75
FLOATS = (torch.float32, torch.float16, torch.bfloat16)
INTEGERS = (torch.int32, torch.int16)
TOLERANCE = {torch.float32: 2e-5, torch.float16: 2e-3, torch.bfloat16: 2e-2}
Rows = pypto.Tensor([pypto.DYNAMIC, COLUMNS])


@pypto.jit
def results(a: Rows, b: Rows, out: pypto.Tensor([pypto.DYNAMIC, pypto.STATIC]), functions):
    pypto.set_vec_tile_shapes(8, 32)
    for row in pypto.loop(0, a.shape[0], STEP):
        valid = [min(a.shape[0] - row, STEP), COLUMNS]
        x, y = (pypto.view(t, [STEP, COLUMNS], [row, 0], valid_shape=valid) for t in (a, b))
        for position, function in enumerate(functions):
            pypto.assemble(pypto.cast(function(x, y), out.dtype), [row, position * COLUMNS], out)


def case(functions, a, b, out_dtype=None):
    out = torch.ones(len(a), len(functions) * COLUMNS, dtype=out_dtype or a.dtype)
    return results, a, b, out, tuple(functions)


def numbers(dtype, spread=3):
    if dtype.is_floating_point:
        return (torch.randn(ROWS, COLUMNS) * spread).to(dtype)
    info = torch.iinfo(dtype)
    return torch.randint(info.min, info.max, (ROWS, COLUMNS), dtype=dtype)


def unary(*functions):
    return [lambda x, y, f=function: f(x) for function in functions]


ARITHMETIC = [
    pypto.add,
    pypto.sub,
    pypto.mul,
    pypto.maximum,
    pypto.minimum,
    lambda x, y: x * 3 - 2,
    lambda x, y: pypto.maximum(1, x),
    lambda x, y: pypto.clip(x, -2, 3),
    lambda x, y: pypto.clip(x, pypto.neg(pypto.abs(y)), pypto.abs(y)),
    lambda x, y: pypto.pow(x, 3),
    lambda x, y: pypto.full(x.shape, 7, x.dtype, valid_shape=x.valid_shape),
    *unary(pypto.abs, pypto.neg, pypto.ceil, pypto.floor, pypto.trunc, pypto.round),
]
REDUCTIONS = [
    lambda x, y, f=function, dim=dim: y - f(x, dim, keepdim=True)
    for function in (pypto.sum, pypto.amax, pypto.amin)
    for dim in (0, 1)
]
FUNCTIONS = [
    pypto.div,
    pypto.pow,
    lambda x, y: pypto.pow(x, pypto.round(y)),
    lambda x, y: pypto.pow(x, 0.3),
    lambda x, y: pypto.round(x, 1),
    lambda x, y: pypto.softmax(x, 0),
    lambda x, y: pypto.softmax(x, 1),
    *unary(pypto.exp, pypto.exp2, pypto.expm1, pypto.log, pypto.sqrt, pypto.rsqrt),
    *unary(pypto.erfc, pypto.sigmoid),
]
LATER_TIERS = [
    pypto.atan2,
    pypto.copysign,
    pypto.hypot,
    pypto.fmod,
    lambda x, y: pypto.where(pypto.ge(x, y), x, y * 2),
    lambda x, y: pypto.where(pypto.logical_not(pypto.lt(x, 0.5)), x, y),
    lambda x, y: pypto.triu(x, 3),
    lambda x, y: y + pypto.cast(pypto.argmax(x, 1, keepdim=True), y.dtype),
    *unary(pypto.sin, pypto.cos, pypto.tanh, pypto.erf, pypto.log1p, pypto.log2, pypto.relu),
    *unary(pypto.sign, pypto.reciprocal, pypto.asin, pypto.sinh, pypto.asinh, pypto.rms_norm),
]
SPECIAL = (0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 3.0, 1e-20, -1e-6, 88.0, -104.0, 2.0**30)
DTYPES = (
    *(pypto.DT_FP32, pypto.DT_FP16, pypto.DT_BF16, pypto.DT_BOOL),
    *(pypto.DT_INT8, pypto.DT_INT16, pypto.DT_INT32, pypto.DT_INT64),
    *(pypto.DT_UINT8, pypto.DT_UINT16, pypto.DT_UINT32),
)


def special_values():
    values = torch.tensor([*SPECIAL, math.inf, -math.inf, math.nan])
    pairs = torch.cartesian_prod(values, values).T
    return case(
        FUNCTIONS[:4] + FUNCTIONS[7:] + ARITHMETIC[-6:], *pairs.reshape(2, -1, COLUMNS).clone()
    )


def casts(dtype):
    """From this type to every other, and back, so that each is stored and loaded in the end."""
    functions = [lambda x, y, to=to: pypto.cast(x, to) for to in DTYPES]
    if dtype.is_floating_point:
        functions += [
            lambda x, y, to=to, mode=mode: pypto.cast(x, to, mode, SaturationMode.ON)
            for to in (pypto.DT_INT8, pypto.DT_INT32, pypto.DT_FP16)
            for mode in (CastMode.CAST_RINT, CastMode.CAST_ROUND, CastMode.CAST_FLOOR)
        ]
    x = numbers(dtype, spread=200)
    return case(functions, x, x.clone(), torch.float32)


@pypto.jit
def movements(
    x: pypto.Tensor(),
    index: pypto.Tensor(),
    turned: pypto.Tensor(),
    swapped: pypto.Tensor(),
    joined: pypto.Tensor(),
    flat: pypto.Tensor(),
    picked: pypto.Tensor(),
    placed: pypto.Tensor(),
    summed: pypto.Tensor(),
):
    pypto.set_vec_tile_shapes(2, 8, 16)
    turned[:] = pypto.transpose(x + x, 1, 2)
    swapped[:] = pypto.transpose(x, 0, 2)
    joined[:] = pypto.concat([x, pypto.view(x * 2, [3, 19, 10], [0, 0, 5])], 2)
    picked[:] = pypto.gather(x, 1, index)
    placed[:] = pypto.scatter(x, 1, index, picked * 3)
    summed[:] = pypto.sum(x, 0) + pypto.amax(x, 0)
    flat[:] = pypto.reshape(x - 1, [19, 3 * 37])


def moving(dtype):
    x = torch.randint(-9, 9, (3, 19, 37)).to(dtype)
    index = torch.randint(
        0, 19, (3, 7, 37), dtype=torch.int64 if dtype.itemsize == 4 else torch.int32
    )
    shapes = ((3, 37, 19), (37, 19, 3), (3, 19, 47), (19, 111), index.shape, x.shape, (19, 37))
    return movements, x, index, *(torch.ones(shape, dtype=dtype) for shape in shapes)


@pypto.jit
def products(a: pypto.Tensor(), b: pypto.Tensor(), bias: pypto.Tensor(), out: pypto.Tensor()):
    """`a` is [2, 45, 70], and `b` is [1, 70, 45]."""
    pypto.set_vec_tile_shapes(1, 16, 32)
    pypto.set_cube_tile_shapes([32, 64], [32, 64], [32, 32])
    out[0:2] = pypto.matmul(a, b, out.dtype)
    out[2:4] = pypto.matmul(a, a, out.dtype, b_trans=True)
    out[4:6] = pypto.matmul(b, a, out.dtype, a_trans=True, b_trans=True)
    extras = {"bias_tensor": bias, "relu_type": pypto.ReLuType.RELU}
    out[6:8] = pypto.matmul(a, b, out.dtype, extend_params=extras)
    if out.dtype in (pypto.DT_FP32, pypto.DT_INT32):
        pypto.set_cube_tile_shapes([32, 32], [32, 32], [32, 32], enable_split_k=True)
        out[8:10] = pypto.matmul(a, b, out.dtype)


def multiplying(dtype, out_dtype):
    a, b = (torch.randint(-4, 5, shape).to(dtype) for shape in ((2, 45, 70), (1, 70, 45)))
    bias = torch.randint(-9, 9, (1, 45)).to(torch.int32 if dtype is torch.int8 else torch.float32)
    return products, a, b, bias, torch.ones(10, 45, 45, dtype=out_dtype)


def _name(dtype):
    return str(dtype).removeprefix("torch.")


def _of(functions, dtype, out_dtype=None):
    return lambda: case(functions, numbers(dtype), numbers(dtype), out_dtype)


def _small(functions, dtype):
    return lambda: case(
        functions, *torch.randint(1, 6, (2, ROWS, COLUMNS), dtype=dtype), torch.float32
    )


# By name: what makes the kernel and its arguments, and the relative tolerance.
CASES = {
    **{
        f"floats {_name(d)}": (_of(ARITHMETIC + REDUCTIONS + FUNCTIONS, d), TOLERANCE[d])
        for d in FLOATS
    },
    **{f"integers {_name(d)}": (_of(ARITHMETIC + REDUCTIONS, d), 0) for d in INTEGERS},
    **{
        f"integers {_name(d)}": (_of(ARITHMETIC[:5] + REDUCTIONS, d), 0)
        for d in (torch.int8, torch.int64)
    },
    "integers to floats": (
        _small([pypto.div, pypto.pow, *unary(pypto.exp2, pypto.expm1)], torch.int32),
        2e-6,
    ),
    "later tiers": (_of(LATER_TIERS, torch.float32), 2e-5),
    "special values": (special_values, 2e-5),
    **{
        f"casts {_name(d)}": (lambda d=d: casts(d), 0)
        for d in (*FLOATS, *INTEGERS, torch.int8, torch.uint8, torch.int64)
    },
    **{
        f"movements {_name(d)}": (lambda d=d: moving(d), 0)
        for d in (torch.float32, torch.bfloat16, torch.int32, torch.int8)
    },
    **{
        f"matmul {_name(d)} to {_name(out)}": (lambda d=d, out=out: multiplying(d, out), 0)
        for d, out in (
            (torch.float32, torch.float32),
            (torch.float16, torch.float16),
            (torch.bfloat16, torch.bfloat16),
            (torch.bfloat16, torch.float32),
            (torch.int8, torch.int32),
        )
    },
}
