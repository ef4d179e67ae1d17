"""The public operations: a file for each family, each operation a composition of primitives."""

import importlib

from pypto.language.ops.arithmetic import PrecisionType, add, sub, mul, div, floor_div, ceil_div, fmod, remainder, pow, maximum, minimum, clip, hypot, atan2, copysign, gcd, expand_exp_dif, axpy_, prelu
from pypto.language.ops.casting import SaturationMode, cast, pack, unpack, bytes_of
from pypto.language.ops.convolution import conv
from pypto.language.ops.creation import full, zeros, ones, arange, one_hot
from pypto.language.ops.functions import abs, neg, sign, signbit, ceil, floor, trunc, round, reciprocal, sqrt, rsqrt, cbrt, exp, exp2, expm1, log, log1p, log2, log10, sin, cos, tan, asin, acos, atan, sinh, cosh, tanh, asinh, acosh, atanh, erf, erfc, sigmoid, relu, lrelu
from pypto.language.ops.indexed import ScatterMode, gather, index_select, scatter_, scatter, scatter_update, index_put_, index_add_, index_add, index_add__ub, index_add_ub
from pypto.language.ops.logic import OpType, OutType, eq, ne, lt, le, gt, ge, greater, isfinite, isnan, logical_and, logical_not, bitwise_and, bitwise_or, bitwise_xor, bitwise_not, bitwise_left_shift, bitwise_right_shift, where
from pypto.language.ops.operands import Element
from pypto.language.ops.products import ReLuType, TransMode, matmul, scaled_mm
from pypto.language.ops.quantization import DequantScaleRoundingMode, quantize, dequantize, quant_mx, ROUND_UP, ROUND_DOWN
from pypto.language.ops.random import uniform, normal
from pypto.language.ops.reductions import sum, prod, amax, amin, argmax, argmin, var, cumsum, cumprod, softmax, rms_norm
from pypto.language.ops.rounding import CastMode
from pypto.language.ops.shapes import ReduceMode, AtomicRMWMode, AtomicType, atomic_add, clone, unsqueeze, transpose, permute, expand_clone, concat, pad, fillpad, tril, triu, interleave, deinterleave, gathermask
from pypto.language.ops.sorting import TopKAlgo, topk, argsort, sort32, mrgsort

element = Element

importlib.import_module("pypto.language.ops.methods")  # It needs the names above.

__all__ = ['AtomicRMWMode', 'AtomicType', 'CastMode', 'DequantScaleRoundingMode', 'Element', 'OpType', 'OutType', 'PrecisionType', 'ROUND_DOWN', 'ROUND_UP', 'ReLuType', 'ReduceMode', 'SaturationMode', 'ScatterMode', 'TopKAlgo', 'TransMode', 'abs', 'acos', 'acosh', 'add', 'amax', 'amin', 'arange', 'argmax', 'argmin', 'argsort', 'asin', 'asinh', 'atan', 'atan2', 'atanh', 'atomic_add', 'axpy_', 'bitwise_and', 'bitwise_left_shift', 'bitwise_not', 'bitwise_or', 'bitwise_right_shift', 'bitwise_xor', 'bytes_of', 'cast', 'cbrt', 'ceil', 'ceil_div', 'clip', 'clone', 'concat', 'conv', 'copysign', 'cos', 'cosh', 'cumprod', 'cumsum', 'deinterleave', 'dequantize', 'div', 'element', 'eq', 'erf', 'erfc', 'exp', 'exp2', 'expand_clone', 'expand_exp_dif', 'expm1', 'fillpad', 'floor', 'floor_div', 'fmod', 'full', 'gather', 'gathermask', 'gcd', 'ge', 'greater', 'gt', 'hypot', 'index_add', 'index_add_', 'index_add__ub', 'index_add_ub', 'index_put_', 'index_select', 'interleave', 'isfinite', 'isnan', 'le', 'log', 'log10', 'log1p', 'log2', 'logical_and', 'logical_not', 'lrelu', 'lt', 'matmul', 'maximum', 'minimum', 'mrgsort', 'mul', 'ne', 'neg', 'normal', 'one_hot', 'ones', 'pack', 'pad', 'permute', 'pow', 'prelu', 'prod', 'quant_mx', 'quantize', 'reciprocal', 'relu', 'remainder', 'rms_norm', 'round', 'rsqrt', 'scaled_mm', 'scatter', 'scatter_', 'scatter_update', 'sigmoid', 'sign', 'signbit', 'sin', 'sinh', 'softmax', 'sort32', 'sqrt', 'sub', 'sum', 'tan', 'tanh', 'topk', 'transpose', 'tril', 'triu', 'trunc', 'uniform', 'unpack', 'unsqueeze', 'var', 'where', 'zeros']
