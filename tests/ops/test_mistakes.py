"""Each mistake names the operation and the values, at the user's line."""

import math

import pytest
import torch

import pypto
from pypto import DT_FP16, DT_FP32, DT_INT8, DT_INT32, cast, experimental
from pypto.error import FeError


def whole(x):
    return cast(x, DT_INT32)


def image(x):
    return x.reshape([1, 4, 8])


MISTAKES = [
    ("add: the operands are DT_FP32 and DT_FP16", lambda x: x + cast(x, DT_FP16)),
    ("hypot: the operands are DT_FP32 and DT_FP16", lambda x: x.hypot(cast(x, DT_FP16))),
    ("mul: the scalar 0.5 is a float, but the tensor is DT_INT32", lambda x: whole(x) * 0.5),
    ("remainder: the scalar 300 does not fit in DT_INT8", lambda x: cast(x, DT_INT8) % 300),
    ("sub: shapes [4, 8] and [4, 3] do not broadcast", lambda x: x - x[:, :3]),
    ("make a tensor of it with pypto.full", lambda x: x + whole(x)[0, 0]),
    ("add: the second operand must be a pypto tensor", lambda x: x + torch.ones(8)),
    ("add: the second operand must be a pypto tensor", lambda x: x + None),
    ("exp: the operand is DT_INT32, but must be floating-point", lambda x: whole(x).exp()),
    ("bitwise_and: the first operand is DT_FP32", lambda x: pypto.bitwise_and(x, 1)),
    ("fmod: a scalar divisor must be finite", lambda x: x.fmod(math.inf)),
    ("lrelu: negative_slope is -1.0", lambda x: pypto.lrelu(x, -1)),
    ("prelu: weight has the shape [3], but must be [8]", lambda x: x.prelu(x[0, :3])),
    ("axpy_: x has the shape [4, 8]", lambda x: x[:1].axpy_(x)),
    ("where: condition is DT_FP32", lambda x: pypto.where(x, x, x)),
    ("Pass pypto.Element(pypto.DT_FP16, 0.0)", lambda x: pypto.where(x > 0, cast(x, DT_FP16), 0.0)),
    ("cast: dtype must be a DataType", lambda x: cast(x, torch.float16)),
    ("cast: DT_HF8 has no published encoding", lambda x: cast(x, pypto.DT_HF8)),
    ("the last size cannot be 3", lambda x: cast(x[:, :3], pypto.DT_FP4_E2M1X2)),
    ("view: dtype must be a DataType", lambda x: pypto.view(x, dtype=torch.int32)),
    ("For tensors use pypto.maximum", lambda x: pypto.max(x, x)),
    ("assemble takes (src, offsets, dst)", lambda x: pypto.assemble(x, x)),
    ("has no axis 1", lambda x: pypto.from_torch(torch.ones(3), dynamic_axis=[1])),
    ("fills 6 bytes, not", lambda x: pypto.from_torch(torch.ones(3).half(), dtype=DT_FP32)),
    ("unpack: input is DT_FP32", lambda x: pypto.unpack(x, DT_FP16)),
    ("sum: dim is 2, but must be from -2 to 1", lambda x: x.sum(2)),
    ("amax: dim must be a number, not [0, 1]", lambda x: x.amax([0, 1])),
    ("rms_norm: gamma has the shape [3]", lambda x: pypto.rms_norm(x, x[0, :3])),
    ("topk: k is 9, but the axis has only 8", lambda x: x.topk(9)),
    ("full: the scalar -1 does not fit in DT_UINT8", lambda x: pypto.full([2], -1, pypto.DT_UINT8)),
    ("arange: there are no numbers from 3 to 3", lambda x: pypto.arange(3, 3)),
    ("one_hot: num_classes is 0", lambda x: pypto.one_hot(whole(x), 0)),
    ("uniform: alg must be [1] or [3]", lambda x: pypto.uniform([4], [1], [0, 0], [2], DT_FP32)),
    ("normal: counter must be a list of 2", lambda x: pypto.normal([4], [1], [0], [1], DT_FP32)),
    ("permute: dims is [0, 0]", lambda x: x.permute([0, 0])),
    ("expand_clone: [4, 8] cannot expand to [8, 8]", lambda x: x.expand_clone([8, 8])),
    ("concat: the shapes [4, 8], [4, 3] must agree", lambda x: pypto.concat([x, x[:, :3]])),
    ("concat: it takes a list", lambda x: pypto.concat([])),
    ("pad: mode is 'reflect'", lambda x: x.pad([0, 1], "reflect")),
    ("pad: padding is [0, -1]", lambda x: x.pad([0, -1])),
    ("pad: the scalar 1.5 is a float", lambda x: whole(x).pad([0, 1], value=1.5)),
    ("tril: input has the shape [8]", lambda x: x[0].tril()),
    ("interleave: the shapes [4, 8] and [1, 8]", lambda x: pypto.interleave(x, x[:1])),
    ("gathermask: pattern_mode is 8", lambda x: x.gathermask(8)),
    ("gather: index is DT_FP32", lambda x: x.gather(0, x)),
    ("gather: index has the shape [8]", lambda x: x.gather(0, whole(x)[0])),
    ("scatter: reduce must be", lambda x: x.scatter(0, whole(x), x, reduce="max")),
    ("scatter: src has the shape [1, 8]", lambda x: x.scatter(0, whole(x), x[:1])),
    ("src must have the shape [32, 8]", lambda x: x.scatter_update(-2, whole(x), x)),
    ("index_add: source has the shape [4, 8]", lambda x: x.index_add(0, whole(x)[0], x)),
    ("gather_in_ub: it takes a cache", lambda x: experimental.gather_in_ub(x, whole(x), x, 2, -2)),
    ("matmul: the shapes [4, 8] and [4, 8] cannot be multiplied", lambda x: x @ x),
    ("matmul: the operands are DT_INT32", lambda x: whole(x) @ whole(x)),
    ("matmul: c_matrix_nz=True", lambda x: x.matmul(x, DT_FP32, b_trans=True, c_matrix_nz=True)),
    ("no key 'bias'", lambda x: x.matmul(x, DT_FP32, b_trans=True, extend_params={"bias": x})),
    ("scale_a is DT_FP32 [4, 8]", lambda x: pypto.scaled_mm(x, x, DT_FP32, x, x, b_trans=True)),
    ("conv: paddings is [0]", lambda x: pypto.conv(image(x), image(x), DT_FP32, [1], [0], [1])),
    (
        "conv: the dilated kernel",
        lambda x: pypto.conv(image(x), image(x), DT_FP32, [1], [0, 0], [2]),
    ),
    ("conv: transposed=True", lambda x: pypto.conv(x, x, DT_FP32, [], [], [], transposed=True)),
    ("quantize: scale has the shape [8]", lambda x: pypto.quantize(x, x[0], DT_INT8, -1)),
    ("quant_mx: quant_dtype must be", lambda x: x.quant_mx(DT_INT8)),
]


@pytest.mark.parametrize(("message", "mistake"), MISTAKES, ids=[text for text, _ in MISTAKES])
def test_mistake(message, mistake):
    x = pypto.tensor([4, 8], DT_FP32)
    with pytest.raises(FeError) as caught, pypto.function("mistaken", x):
        mistake(x)
    assert message in caught.value.message
    assert caught.value.source[:2] == (__file__, mistake.__code__.co_firstlineno)
