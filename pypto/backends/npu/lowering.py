"""From a Plan to PTO text: a kernel for each block, and a module for each kind of core."""

import itertools
from collections.abc import Container, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from pypto.backends.npu import cube, vector
from pypto.backends.npu.writer import CLOCK, Line, Writer, element_type
from pypto.chips import Chip
from pypto.compiler.ascend import AscendTarget
from pypto.compiler.plan import Plan
from pypto.ir import primitives as prim
from pypto.ir.errors import PassError
from pypto.ir.program import (
    Block,
    Body,
    Op,
    Probe,
    Program,
    Statement,
    WriteScalar,
    all_ops,
    map_bodies,
)
from pypto.ir.source import Origin, Settings
from pypto.ir.values import Region, Value

UB_SHARES = (0.85, 0.6, 0.4, 0.2)
"""How much of the UB to fill with live tiles. ptoas leaves gaps; where they overflow, the next."""
STAMP_SLOTS = 16
"""A task's two time stamps have a cache line to themselves, as cores write whole lines back."""


class Architecture(NamedTuple):
    """What ptoas, bisheng and the headers call a chip."""

    ptoas: str
    core: str
    base: str


ARCHITECTURES = {
    "DAV_2201": Architecture("a3", "dav-c220", "MEMORY_BASE"),
    "DAV_3510": Architecture("a5", "dav-c310", "REGISTER_BASE"),
}


def architecture(chip: Chip) -> Architecture:
    if chip.arch not in ARCHITECTURES:
        raise PassError(
            f"The npu back end has no code for {chip.arch}; it supports "
            f'{" and ".join(ARCHITECTURES)}. Use backend="sim" for this chip.'
        )
    return ARCHITECTURES[chip.arch]


def ascend_target(plan: Plan) -> AscendTarget:
    if not isinstance(plan.target, AscendTarget):
        raise PassError(
            'This plan is for the CPU, and has no Ascend code. Use that of `run.on("sim")`.'
        )
    return plan.target


class Kernel(NamedTuple):
    """A block's code. A launch supplies its `pointers`, and for each task its `columns`."""

    name: str
    block: Block
    code: Writer


class Lowered(NamedTuple):
    kernels: tuple[Kernel, ...]
    """By block."""
    checked: tuple[Op, ...]
    """The ops that the fault record counts, from 1."""

    def modules(self) -> dict[str, tuple[Kernel, ...]]:
        """The kernels by kind of core: bisheng builds for one at a time."""
        units = dict.fromkeys(kernel.block.unit for kernel in self.kernels)
        return {unit: tuple(k for k in self.kernels if k.block.unit == unit) for unit in units}

    def text(self) -> str:
        return "\n".join(map(pto_text, self.modules().values()))


def for_device(program: Program) -> Program:
    """The program with each write of a tensor's element as a store, which a core can do."""
    ids = itertools.count(max((op.origin.id for op in all_ops(program.body)), default=-1) + 1)

    def change(body: Body) -> Iterator[Statement]:
        for statement in body:
            if isinstance(statement, Probe):
                raise PassError(
                    "enable_pass_verify calls Python in the middle of a kernel, which the npu back "
                    'end cannot do. Turn it off, or use backend="cpu".',
                    statement.source,
                )
            if isinstance(statement, WriteScalar) and statement.view.buffer.role != "scalar":
                ones = (1,) * len(statement.indices)
                value = Value(ones, statement.view.dtype, ones)
                region = Region(statement.view, statement.indices, ones)
                fill, store = (Origin(next(ids), "set", statement.source, Settings()) for _ in "12")
                yield Op(prim.Fill(statement.value), (), value, fill)
                yield Op(prim.Store(region), (value,), None, store)
            else:
                yield map_bodies(statement, change)

    return replace(program, body=tuple(change(program.body)))


def lower(plan: Plan, ub_share: float = UB_SHARES[0]) -> Lowered:
    """Raises `PassError`, naming the cause, for whatever a card could not run."""
    target = ascend_target(plan)
    architecture(target.chip)
    for error in plan.diagnostics.errors:
        raise PassError(error.message, error.source)
    checked: list[Op] = []
    kernels = []
    for block in plan.blocks:
        if block.unit == "cube":
            writer = cube.lower(block, target.cube_tile(block), target.chip)
        else:
            writer = vector.lower(block, target.chip, ub_share, checked)
        kernels.append(_kernel(block, writer))
    return Lowered(tuple(kernels), tuple(checked))


def _kernel(block: Block, writer: Writer) -> Kernel:
    name = f"block{block.id}_{writer.name(block.name)[1:].partition('.')[0]}"
    width, slots, one = (writer.index(n) for n in (len(writer.columns), STAMP_SLOTS, 1))
    stamp = f"func.call @pypto_stamp(%clock, {{}}) : ({CLOCK.type}, index) -> ()"
    opening = (
        f"%row = arith.muli %task, {width} : index",
        f"%began = arith.muli %task, {slots} : index",
        f"%ended = arith.addi %began, {one} : index",
        stamp.format("%began"),
    )
    writer.task.items[:0] = (Line(text, ()) for text in opening)
    writer.line(stamp.format("%ended"))
    cores = (
        "%core64 = pto.get_block_idx",
        "%cores64 = pto.get_block_num",
        *(f"%{n} = arith.index_cast %{n}64 : i64 to index" for n in ("core", "cores", "tasks")),
    )
    function = writer.function
    function.items += (*(Line(text, ()) for text in cores), writer.task, Line("return", ()))
    parameters = "".join(f"{text}: {pointer.type}, " for pointer, text in writer.pointers.items())
    function.header = (
        f"func.func @{name}({parameters}%tasks64: i64)\n"
        f"      attributes {{pto.entry, pto.kernel_kind = #pto.kernel_kind<{block.unit}>}}"
    )
    return Kernel(name, block, writer)


def pto_text(kernels: Sequence[Kernel], fenced: Container[str] = ()) -> str:
    """One module. The kernels named in `fenced` let no pipe run ahead into a loop's next step."""
    types = {name: text for kernel in kernels for name, text in kernel.code.types.items()}
    lines = [f"{name} = {text}" for name, text in sorted(types.items())]
    lines += ("module {", f"  func.func private @pypto_stamp({CLOCK.type}, index)")
    for kernel in kernels:
        lines += ("", f"  // line {kernel.block.source.line}")
        lines += (f"  {line}" for line in kernel.code.function.lines(kernel.name in fenced))
    return "\n".join((*lines, "}", ""))


_STAMP = """
extern "C" AICORE void pypto_stamp(__gm__ int64_t* clock, int64_t slot) {
#if defined(__DAV_VEC__) || defined(__DAV_CUBE__)
  if (clock != nullptr) {
    pipe_barrier(PIPE_ALL);
    clock[slot] = get_sys_cnt();
    dcci((__gm__ void*)(clock + slot), cache_line_t::SINGLE_CACHE_LINE);
  }
#endif
}
"""
_C_TYPES = {"f32": "float", "f16": "half", "bf16": "bfloat16_t", "ui8": "uint8_t"}


def launcher_text(kernels: tuple[Kernel, ...]) -> str:
    """What follows ptoas's C++: the clock, and a host function that queues each kernel.

    `<<<>>>` has no result. It leaves a failure in the thread's last error, which reading clears.
    """
    parts = [_STAMP, "\n#include <acl/acl.h>\n"]
    for kernel in kernels:
        kinds = (element_type(pointer.dtype) for pointer in kernel.code.pointers)
        casts = "".join(
            f"(__gm__ {_C_TYPES.get(kind, f'int{kind[1:]}_t')}*)pointers[{position}], "
            for position, kind in enumerate(kinds)
        )
        parts.append(
            f'\nextern "C" int launch_{kernel.name}(\n'
            "    uint32_t cores, void* stream, void** pointers, int64_t tasks) {\n"
            "  (void)aclrtGetLastError(ACL_RT_THREAD_LEVEL);\n"
            f"  {kernel.name}<<<cores, nullptr, stream>>>({casts}tasks);\n"
            "  return aclrtGetLastError(ACL_RT_THREAD_LEVEL);\n}\n"
        )
    return "".join(parts)
