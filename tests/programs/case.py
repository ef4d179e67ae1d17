"""A generated program with its arguments."""

import ctypes
import linecache
import math
import mmap
from dataclasses import dataclass

import torch

import pypto

DTYPES = {
    "FP32": torch.float32,
    "FP16": torch.float16,
    "BF16": torch.bfloat16,
    "INT32": torch.int32,
    "INT8": torch.int8,
    "INT64": torch.int64,
}
_FILE = "<generated program>"
_GUARD_BYTES = 1 << 20
_mprotect = ctypes.CDLL(None).mprotect
_mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


@dataclass(frozen=True)
class Parameter:
    name: str
    shape: tuple[int, ...]
    dtype: str
    dynamic: tuple[int, ...] = ()
    """The axes annotated DYNAMIC."""
    values: tuple[int, ...] | None = None
    """By default, small random integers."""
    shares: str | None = None
    """An earlier parameter whose memory this one lies in, from element `offset` on."""
    offset: int = 0
    transposed: bool = False

    def __str__(self):
        sizes = ["DYN" if axis in self.dynamic else str(n) for axis, n in enumerate(self.shape)]
        notes = [
            str(list(self.shape)) if self.dynamic else "",
            f"= {list(self.values)}" if self.values else "",
            f"lies in {self.shares} from element {self.offset}" if self.shares else "",
            "transposed" if self.transposed else "",
        ]
        line = f"{self.name}: pypto.Tensor([{', '.join(sizes)}], {self.dtype}),"
        return f"{line}  # {', '.join(filter(None, notes))}" if any(notes) else line


@dataclass(frozen=True)
class Case:
    parameters: tuple[Parameter, ...]
    body: str
    seed: int = 0
    threads: int = 1
    arch: str = "DAV_2201"
    wild: bool = False

    @property
    def source(self):
        lines = ["def kernel(", *[f"    {parameter}" for parameter in self.parameters], "):"]
        return "\n".join(lines + [f"    {line}" for line in self.body.splitlines()]) + "\n"

    def __repr__(self):
        return f"# seed {self.seed}, {self.threads} threads, {self.arch}\n{self.source}"

    def function(self, language):
        """The program as a Python function, in which `pypto` means `language`."""
        linecache.cache[_FILE] = (0, None, self.source.splitlines(keepends=True), _FILE)
        names = {name: getattr(language, f"DT_{name}") for name in DTYPES}
        names |= {"pypto": language, "DYN": language.DYNAMIC, "__name__": "generated"}
        exec(compile(self.source, _FILE, "exec"), names)
        return names["kernel"]

    def kernel(self):
        return pypto.jit(self.function(pypto))

    def memory(self):
        """Fresh flat tensors, by the name of the parameter that owns each."""
        memory = {}
        for owner in self.parameters:
            if not owner.shares:
                users = [p for p in self.parameters if owner.name in (p.name, p.shares)]
                count = max(p.offset + math.prod(p.shape) for p in users)
                generator = torch.Generator().manual_seed(self.seed * 1000 + _number(owner.name))
                values = torch.randint(-3, 4, (count,), generator=generator)
                flat = _guarded(count, DTYPES[owner.dtype], at_end=self.seed % 2 == 0)
                memory[owner.name] = flat.copy_(
                    torch.tensor(owner.values) if owner.values else values
                )
        return memory

    def arguments(self, memory=None):
        memory, tensors = memory or self.memory(), []
        for p in self.parameters:
            flat = memory[p.shares or p.name][p.offset : p.offset + math.prod(p.shape)]
            if p.transposed:
                tensors.append(flat.view(p.shape[::-1]).permute(*range(len(p.shape))[::-1]))
            else:
                tensors.append(flat.view(p.shape))
        return tensors


def _number(name):
    return int(name[1:] or 0)


def _guarded(count, dtype, at_end):
    """A tensor between inaccessible pages, touching one of them: a stray access there is fatal."""
    size = count * dtype.itemsize
    room = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    pages = mmap.mmap(-1, room + 2 * _GUARD_BYTES)
    start = _GUARD_BYTES + (room - size if at_end else 0)
    tensor = torch.frombuffer(pages, dtype=dtype, count=count, offset=start)
    base = tensor.data_ptr() - start
    for guard in (base, base + _GUARD_BYTES + room):
        assert _mprotect(guard, _GUARD_BYTES, 0) == 0
    return tensor
