"""Runs many operations in one native kernel, and compares each with an independent expression."""

import linecache
import math
import warnings

import torch

import pypto
from pypto.ir.dtypes import FROM_TORCH

FLOATS = [torch.float32, torch.float16, torch.bfloat16]
SIGNED = [torch.int8, torch.int16, torch.int32, torch.int64]
INTEGERS = [*SIGNED, torch.uint8, torch.uint16, torch.uint32]
UNWRITTEN = 0x5A
MARGIN = 3


def label(dtype):
    return str(dtype).removeprefix("torch.")


def generator(seed=0):
    return torch.Generator().manual_seed(seed)


def randn(*shape, dtype=torch.float32, seed=0):
    return torch.randn(*shape, generator=generator(seed)).to(dtype)


def randint(low, high, *shape, dtype=torch.int32, seed=0):
    return torch.randint(low, high, shape, generator=generator(seed)).to(dtype)


def specials(dtype):
    """The values where operations go wrong."""
    if dtype.is_floating_point:
        info = torch.finfo(dtype)
        sizes = [0, info.tiny / 4, info.tiny, 1e-3, 0.5, 1, 1.5, 2, 2.5, 3, 7, 100, info.max]
        values = [sign * float(size) for size in [*sizes, math.inf] for sign in (1, -1)]
        return torch.tensor([*values, math.nan], dtype=torch.float64).to(dtype)
    info = torch.iinfo(dtype)
    near = [info.min, info.min + 1, info.max - 1, info.max, -7, -2, -1, 0, 1, 2, 3, 6, 15, 100]
    return torch.tensor(sorted({n for n in near if n >= info.min}), dtype=dtype)


def all_pairs(dtype):
    values = specials(dtype)
    square = values.expand(len(values), -1)
    return square.T.contiguous(), square.contiguous()


def _raw(shape, dtype, byte):
    size, byte = math.prod(shape) * dtype.itemsize, 1 if dtype == torch.bool else byte
    return torch.full((size,), byte, dtype=torch.uint8).view(dtype).reshape(shape)


def _box(tensor):
    return tuple(map(slice, tensor.shape))


def _poisoned(tensor):
    """The tensor in the corner of a larger one full of NaN or of huge integers."""
    shape = [size if size == 1 else size + MARGIN for size in tensor.shape]
    larger = _raw(shape, tensor.dtype, 0xFF if tensor.dtype in FLOATS else 0x7F)
    larger[_box(tensor)] = tensor
    return larger


def launch(body, *tensors, style="jit", backend="cpu"):
    """Runs `body(*tensors)` as a kernel of either style."""
    with pypto.backend(backend), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "This would fail on")
        if style == "function":
            wrapped = [pypto.from_torch(tensor) for tensor in tensors]
            with pypto.function("kernel", *wrapped):
                body(*wrapped)
            pypto.runtime._device_run_once_data_from_host(*wrapped)
            return
        names = [f"t{position}" for position in range(len(tensors))]
        parameters = ", ".join(f"{name}: pypto.Tensor()" for name in names)
        text = f"def kernel({parameters}):\n    body({', '.join(names)})\n"
        file, namespace = f"<kernel of {len(names)}>", {"pypto": pypto, "body": body}
        linecache.cache[file] = (len(text), None, text.splitlines(True), file)
        exec(compile(text, file, "exec"), namespace)
        pypto.jit(namespace["kernel"])(*tensors)


def mismatch(found, expected, ulps=0, atol=0.0, signed_zeros=True):
    """A description of the first difference, or None."""
    if expected.dtype.is_floating_point:
        info = torch.finfo(expected.dtype)
        found, expected = found.double(), expected.double()
        spacing = torch.exp2(expected.abs().clamp(min=info.tiny).log2().floor()) * info.eps
        close = expected.isfinite() & ((found - expected).abs() <= ulps * spacing + atol)
        agrees = close | (found == expected) | (found.isnan() & expected.isnan())
        if signed_zeros and not atol:
            agrees &= (found != 0) | (expected != 0) | (found.signbit() == expected.signbit())
    else:
        agrees = found.long() == expected.long()
    if agrees.all():
        return None
    at = tuple((~agrees).nonzero()[0].tolist())
    return f"{int((~agrees).sum())} differ; at {at}: {found[at].item()} for {expected[at].item()}"


def _as_list(result):
    return list(result) if isinstance(result, list | tuple) else [result]


def check(cases, *inputs, partly=False, **tolerance):
    """`cases` maps a name to (operation, reference) or (operation, reference, tolerance).

    Each result must have the reference's dtype, and be valid on exactly the reference's shape.
    With `partly`, each input is the run-time valid box of a larger tensor, and the kernel is a
    `pypto.function` on the simulator instead of a `jit` on the CPU.
    """
    wanted = {name: _as_list(case[1](*(x.clone() for x in inputs))) for name, case in cases.items()}
    flat = [(name, tensor) for name, tensors in wanted.items() for tensor in tensors]
    outputs = [_raw([size + 1 for size in t.shape], t.dtype, UNWRITTEN) for _, t in flat]
    sizes = torch.tensor([size for x in inputs for size in x.shape] or [0], dtype=torch.int32)

    def body(lengths, *tensors):
        operands, targets = tensors[: len(inputs)], iter(tensors[len(inputs) :])
        if partly:
            positions = iter(range(len(sizes)))
            boxes = [[lengths[next(positions)] for _ in x.shape] for x in operands]
            operands = [
                pypto.view(x, x.shape, [0] * x.dim, valid_shape=box)
                for x, box in zip(operands, boxes, strict=True)
            ]
        for name, case in cases.items():
            results = _as_list(case[0](*operands))
            for result, expected in zip(results, wanted[name], strict=True):
                assert result.dtype is FROM_TORCH[expected.dtype], name
                assert partly or result.shape == list(expected.shape), name
                pypto.assemble(result, [0] * result.dim, next(targets))

    given = [_poisoned(x) if partly else x.contiguous() for x in inputs]
    how = {"style": "function", "backend": "sim"} if partly else {}
    launch(body, sizes, *given, *outputs, **how)

    failures = []
    for (name, expected), output in zip(flat, outputs, strict=True):
        own = cases[name][2] if len(cases[name]) > 2 else {}
        if difference := mismatch(output[_box(expected)], expected, **{**tolerance, **own}):
            failures.append(f"{name}: {difference}")
        blank = _raw(output.shape, output.dtype, UNWRITTEN)
        output[_box(expected)] = blank[_box(expected)]
        if not torch.equal(output.view(torch.uint8), blank.view(torch.uint8)):
            failures.append(f"{name}: valid beyond {list(expected.shape)}")
    assert not failures, "\n".join(failures)


def exactly(function):
    """A reference that computes in FP64 and rounds to the first operand's dtype."""
    return lambda x, *rest: function(x.double(), *(t.double() for t in rest)).to(x.dtype)


def wrapping(function):
    """A reference that computes in INT64 and keeps the low bits."""
    return lambda x, *rest: function(x.long(), *(t.long() for t in rest)).to(x.dtype)
