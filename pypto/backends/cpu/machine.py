"""The processors that code is generated for, and the way from LLVM text to callable addresses."""

import contextlib
import functools
import itertools
import os
import threading
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field

import llvmlite.binding as llvm


@dataclass(frozen=True)
class Machine:
    """An instruction set. Features go by LLVM's names."""

    name: str
    triple: str
    cpu: str
    features: frozenset[str] = field(repr=False)

    def has(self, feature: str) -> bool:
        return feature in self.features

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    @property
    def vector_bytes(self) -> int:
        return 64 if self.has("avx512bw") else 32 if self.has("avx2") else 16

    @property
    def lanes(self) -> int:
        """FP32 elements in a vector register."""
        return self.vector_bytes // 4

    @property
    def registers(self) -> int:
        return 32 if self.is_arm or self.has("avx512bw") else 16

    @property
    def masked(self) -> bool:
        """Whether masked loads and stores of every element size are single instructions."""
        return self.has("avx512bw")

    @property
    def fused(self) -> bool:
        """Whether a multiply-add rounds once."""
        return self.is_arm or self.has("fma")


_X86 = "x86_64-unknown-linux-gnu"
_AVX2 = frozenset({"sse2", "sse4.1", "avx", "avx2", "fma", "f16c"})
_AVX512 = _AVX2 | {"avx512f", "avx512bw", "avx512dq", "avx512vl"}
MACHINES = {
    "avx512": Machine("avx512", _X86, "x86-64-v4", _AVX512),
    "avx2": Machine("avx2", _X86, "x86-64-v3", _AVX2),
    "baseline": Machine("baseline", _X86, "x86-64", frozenset({"sse2"})),
    "neon": Machine("neon", "aarch64-unknown-linux-gnu", "generic", frozenset({"neon"})),
}

LIBRARIES_PER_LINKER = 32

_chosen: ContextVar[Machine | None] = ContextVar("machine", default=None)
_symbols: dict[str, int] = {}
_library_numbers = itertools.count()
# One compilation at a time, and no fork during one: the child would inherit LLVM's locks held.
_lock = threading.Lock()
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)


@functools.cache
def host() -> Machine:
    features = frozenset(name for name, on in llvm.get_host_cpu_features().items() if on)
    return Machine("host", llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


def current() -> Machine:
    """The machine that new code is for: the host, unless inside `use`."""
    return _chosen.get() or host()


@contextlib.contextmanager
def use(machine: Machine) -> Iterator[None]:
    token = _chosen.set(machine)
    try:
        yield
    finally:
        _chosen.reset(token)


def runnable(machine: Machine) -> bool:
    """Whether this process can run the machine's code."""
    here = host()
    return machine == here or (
        machine.is_arm == here.is_arm
        and "linux" in here.triple
        and machine.features <= here.features | {"neon"}
    )


def add_symbol(name: str, address: int) -> None:
    """Lets code compiled from now on call `name`. The C library needs no such step."""
    _symbols[name] = address


class NativeCode:
    """Loaded machine code. Its addresses are valid while this object lives."""

    def __init__(self, text: str, machine: Machine) -> None:
        self.text = text
        self.machine = machine
        library = llvm.JITLibraryBuilder().add_current_process()
        with _optimize(text, machine) as module:
            for function in module.functions:
                if function.name in _symbols and function.is_declaration:
                    library.import_symbol(function.name, _symbols[function.name])
                elif not function.is_declaration and function.linkage == llvm.Linkage.external:
                    library.export_symbol(function.name)
            library.add_object_img(_target(machine).emit_object(module))
            number = next(_library_numbers)
            self._loaded = library.link(_linker(number // LIBRARIES_PER_LINKER), f"pypto{number}")

    def address(self, name: str) -> int:
        return self._loaded[name.removeprefix("@")]

    def optimized(self) -> str:
        with _optimize(self.text, self.machine) as module:
            return str(module)

    def assembly(self) -> str:
        return assembly(self.text, self.machine)


def compile_text(text: str, machine: Machine) -> NativeCode:
    if not runnable(machine):
        raise ValueError(f"This processor cannot run code for {machine.name}.")
    return NativeCode(text, machine)


def assembly(text: str, machine: Machine) -> str:
    with _optimize(text, machine) as module:
        return _target(machine).emit_assembly(module)


@functools.cache
def _target(machine: Machine) -> llvm.TargetMachine:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    features = [f"+{name}" for name in sorted(machine.features)]
    if machine == host():  # A hypervisor may hide features that the processor's name implies.
        features = [llvm.get_host_cpu_features().flatten()]
    return llvm.Target.from_triple(machine.triple).create_target_machine(
        machine.cpu, ",".join(features), opt=2, reloc="pic", codemodel="small"
    )


@functools.lru_cache(maxsize=1)
def _linker(generation: int) -> llvm.LLJIT:
    """A linker remembers every library it has loaded, so each serves only a few."""
    llvm.initialize_native_target()
    return llvm.create_lljit_compiler(use_jit_link=True)


def _parse(text: str, machine: Machine, context: llvm.ContextRef) -> llvm.ModuleRef:
    layout = _target(machine).target_data
    header = f'target triple = "{machine.triple}" target datalayout = "{layout}" '
    return llvm.parse_assembly(header + text, context)


@contextlib.contextmanager
def _optimize(text: str, machine: Machine) -> Iterator[llvm.ModuleRef]:
    """The module after a few cheap passes: generated code is already vectorised and unrolled."""
    # Constants and types live as long as their context, so each module has its own.
    with _lock, llvm.create_context() as context, _parse(text, machine, context) as module:
        module.verify()
        passes = llvm.create_new_module_pass_manager()
        passes.add_always_inliner_pass()
        passes.add_global_dead_code_eliminate_pass()
        passes.add_sroa_pass()
        passes.add_instruction_combine_pass()
        passes.add_simplify_cfg_pass()
        options = llvm.create_pipeline_tuning_options(speed_level=1)
        with llvm.create_pass_builder(_target(machine), options) as builder:
            passes.run(module, builder)
        # llvmlite's own finaliser never reaches this method, which frees the passes.
        llvm.newpassmanagers.NewPassManager._dispose(passes)
        passes.detach()
        yield module
