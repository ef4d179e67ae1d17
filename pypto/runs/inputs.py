"""What a Run keeps of a launch's arguments."""

import weakref
from dataclasses import dataclass

import torch

from pypto import timing
from pypto.ir.interpreter import Interpreter
from pypto.ir.program import Arguments, Program, reads, walk
from pypto.ir.values import Buffer
from pypto.timing import FrozenArguments

INPUT_BUDGET = 64 * 2**20
"""The bytes of inputs that a Run keeps by default, beside those that steer the kernel."""

_roles: weakref.WeakKeyDictionary[Program, tuple[frozenset[Buffer], frozenset[Buffer]]]
_roles = weakref.WeakKeyDictionary()


def buffer_roles(program: Program) -> tuple[frozenset[Buffer], frozenset[Buffer]]:
    """The buffers that are read at all, and those that feed control flow or indices."""
    if program not in _roles:
        read = frozenset(view.buffer for s in walk(program.body) for view in reads(s))
        _roles[program] = read, timing.needed_buffers(program)
    return _roles[program]


def _bytes_of(tensor: torch.Tensor) -> torch.Tensor:
    flat = tensor.detach().reshape(-1)
    return flat.view(torch.uint8) if flat.numel() else flat.new_empty(0, dtype=torch.uint8)


def _absent(size: int) -> torch.Tensor:
    return torch.empty(size, dtype=torch.uint8, device="meta")


def copy_arguments(arguments: Arguments) -> Arguments:
    memory = (_bytes_of(tensor).to("cpu", copy=True) for tensor in arguments.memory)
    return Arguments(tuple(memory), arguments.sizes)


def parameter_tensors(program: Program, arguments: Arguments) -> dict[str, torch.Tensor]:
    """The kernel's tensor parameters, in order, as views of the arguments' memory."""
    memory = Interpreter(program, arguments)
    return {name: memory.array(view).view(view.dtype.torch) for name, view in program.parameters}


@dataclass(frozen=True, eq=False)
class Inputs:
    """The arguments as they were before the launch. Nothing ever writes to them."""

    arguments: Arguments
    """Bytes on the CPU, or on the meta device where the contents were not kept."""
    meta: bool = False
    """Whether the launch itself had no data."""

    @staticmethod
    def keep(program: Program, arguments: Arguments, budget: float = INPUT_BUDGET) -> Inputs:
        """Copies what steers the kernel, and the rest of what it reads if all that fits."""
        read, steering = buffer_roles(program)
        pairs = list(zip(program.buffers, arguments.memory, strict=True))
        meta = any(tensor.is_meta for tensor in arguments.memory)
        wanted = sum(t.nbytes for buffer, t in pairs if buffer in read and buffer not in steering)
        kept = read | steering if wanted <= budget and not meta else steering
        memory = tuple(
            _bytes_of(tensor).to("cpu", copy=True)
            if buffer in kept and not tensor.is_meta
            else _absent(tensor.nbytes)
            for buffer, tensor in pairs
        )
        return Inputs(FrozenArguments(memory, arguments.sizes), meta)

    def steering(self, program: Program) -> Inputs:
        """Only what the topology needs."""
        return Inputs(Inputs.keep(program, self.arguments, budget=0).arguments, self.meta)

    @property
    def bytes(self) -> int:
        """The memory that these inputs hold."""
        return sum(tensor.nbytes for tensor in self.arguments.memory if not tensor.is_meta)

    def why_missing(self, program: Program) -> str | None:
        """Why the program's values cannot be computed again, or None if they can."""
        if self.meta:
            return "The launch was on meta tensors, which hold no values."
        read, _ = buffer_roles(program)
        pairs = zip(program.buffers, self.arguments.memory, strict=True)
        missing = {buffer: t.nbytes for buffer, t in pairs if buffer in read and t.is_meta}
        if size := sum(missing.values()):
            names = ", ".join(p.name for p in program.parameters if p.view.buffer in missing)
            return (
                f"The contents of {names} ({size / 2**20:.3g} MiB) were not kept. Launch on "
                "smaller tensors, or raise `input_budget` of `pypto.profile`."
            )
        return None

    def fresh(self, fill: int = 0) -> Arguments:
        """Arguments for a launch to overwrite. Memory that was not kept is all `fill` bytes."""
        memory = (
            torch.full(tensor.shape, fill, dtype=torch.uint8) if tensor.is_meta else tensor.clone()
            for tensor in self.arguments.memory
        )
        return Arguments(tuple(memory), self.arguments.sizes)
