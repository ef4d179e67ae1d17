"""What every view knows of a block."""

import itertools
from collections import Counter

import numpy as np

from pypto.compiler.ascend import AscendTarget
from pypto.ir.program import writes
from pypto.runs.run import Run
from pypto.timing import BlockInfo
from pypto_lab.views import Json
from pypto_lab.views.grids import foremost, operands
from pypto_lab.views.source import SourceLines

# Cool for vector blocks and warm for cube blocks, so that the two kinds of work read apart.
_COOL = ("#5b9bf8", "#2cc1ae", "#a78bf3", "#63c3ee", "#7cc565", "#8791ec", "#52b09d", "#d095e6")
_WARM = ("#f7a73c", "#f2836a", "#dfbb2e", "#d38f52")


def captions(run: Run) -> list[Json]:
    """Each block's name and colour."""
    cool, warm = itertools.cycle(_COOL), itertools.cycle(_WARM)
    infos = () if run.topology is None else run.topology.blocks
    places = Counter((info.name, info.file, info.line) for info in infos)

    def name(index: int, info: BlockInfo) -> str:
        # Like blocks from one line are told apart by what they write.
        alike = places[info.name, info.file, info.line] > 1
        written = writes(run.plan.blocks[index].ops[-1]) if run.plan and alike else ()
        targets = (view.buffer.name for view in written if view.buffer.role != "temporary")
        return " ".join([info.label or info.name, *targets])

    return [
        {"name": name(index, info), "color": next(warm if info.unit == "cube" else cool)}
        for index, info in enumerate(infos)
    ]


def blocks(run: Run, lines: SourceLines) -> list[Json]:
    topology, plan = run.topology, run.plan
    if topology is None:
        return []
    reports = {report.block: report for report in run.explanation.blocks}
    busy = sum(report.busy_us for report in reports.values())
    tasks = np.bincount(topology.block, minlength=len(topology.blocks))
    block_of_instance = topology.block[topology.instance_start]
    described = captions(run)
    for index, (info, entry) in enumerate(zip(topology.blocks, described, strict=True)):
        instances = np.flatnonzero(block_of_instance == index)
        report = reports.get(index)
        loops = zip(info.loops, topology.loops[instances].T, strict=False)
        entry.update(
            unit=info.unit,
            line=lines.at(info.file, info.line),
            grid=info.grid,
            tasks=tasks[index],
            instances=instances,
            loops=[{"name": name, "values": values} for name, values in loops],
            share=report.busy_us / busy if report and busy else 0,
            finding=report and report.finding.text,
            bound=report and report.bound and f"bound by {report.bound}",
            ops=[],
            operands=[],
            foremost=[],
            gauges=[],
        )
        if plan:
            block = plan.blocks[index]
            entry["ops"] = list(dict.fromkeys(op.origin.id for op in block.ops))
            entry["operands"] = operands(plan.program, block)
            entry["foremost"] = foremost(block)
            if isinstance(plan.target, AscendTarget):
                entry["gauges"] = [
                    {"name": use.name, "used": use.bytes, "capacity": use.limit}
                    for use in plan.target.buffer_use(block)
                ]
    return described


def focus(described: list[Json]) -> int:
    """The block whose tiles show first: the busiest that touches the caller's tensors."""

    def interest(index: int) -> tuple[bool, bool, float]:
        block = described[index]
        visible = any(operand.get("isArgument") for operand in block["operands"])
        return bool(block["tasks"]), visible, block["share"]

    return max(range(len(described)), key=interest, default=0)
