"""Huawei's `program.json`: the kernel, a root per distinct loop body and a leaf per block."""

import hashlib
from collections.abc import Sequence
from typing import Any

from pypto.ir import primitives as prim
from pypto.ir.dtypes import DataType
from pypto.ir.program import Op, all_ops, reads, writes
from pypto.ir.source import CubeTile, TileSite
from pypto.ir.values import Buffer, Value
from pypto.runs.files import layout
from pypto.runs.run import Run
from pypto.timing import BlockInfo

Json = dict[str, Any]

_TENSOR_GRAPH, _ROOT_GRAPH, _LEAF_GRAPH = 0, 2, 3
_STATIC, _KERNEL = 1, 2
_UB, _L1, _L0C, _DDR = 0, 1, 4, 15
_OPCODES = {prim.Load: "COPY_IN", prim.Store: "COPY_OUT", prim.Matmul: "A_MUL_B"}
# The file numbers these two the other way round from the language.
_DATATYPES = {DataType.DT_FP8E5M2: 17, DataType.DT_FP8E4M3: 18}


def _opcode(op: Op) -> str:
    match op.primitive:
        case prim.Elementwise(fn):
            return fn.upper()
        case prim.Reduce(kind):
            return f"ROW{kind.upper()}"
    return _OPCODES.get(type(op.primitive), type(op.primitive).__name__.upper())


def _tile_words(site: TileSite | None) -> list[int]:
    shape = site.shape if site else ()
    sizes = (*shape.m, *shape.k, *shape.n) if isinstance(shape, CubeTile) else shape
    return [word for size in sizes for word in (size & 0xFFFFFFFF, size >> 32)]


class Function:
    """One entry of `functions`. Its `position` there is also its `funcmagic`."""

    def __init__(self, name: str, position: int, graphtype: int) -> None:
        self.name, self.position, self.graphtype = name, position, graphtype
        digest = hashlib.blake2b(f"{name} {position}".encode(errors="replace"), digest_size=8)
        self.hash = int.from_bytes(digest.digest())
        self.operations: list[Json] = []
        self.tensors: list[Json] = []
        self.raw_tensors: dict[Buffer | Value, Json] = {}
        self.inputs: list[tuple[Buffer, Value]] = []
        self.outputs: list[tuple[Buffer, Value]] = []
        self.more: Json = {}

    @property
    def magic_name(self) -> str:
        return f"{self.name}_{self.position}"

    def tensor(self, storage: Buffer | Value, value: Value, memory: int = _DDR) -> int:
        """Adds a tensor shaped like `value` that lives in `storage`, and gives its magic."""
        if storage not in self.raw_tensors:
            self.raw_tensors[storage] = {
                "kind": 0,
                "rawmagic": len(self.raw_tensors),
                "datatype": _DATATYPES.get(storage.dtype, storage.dtype.value),
                "rawshape": [size if isinstance(size, int) else -1 for size in storage.shape],
                "format": 0,
                "symbol": storage.name,
            }
        self.tensors.append(
            {
                "kind": 1,
                "magic": len(self.tensors),
                "shape": list(value.shape),
                "rawtensor": self.raw_tensors[storage]["rawmagic"],
                "mem_type": {"asis": memory, "tobe": memory},
            }
        )
        return len(self.tensors) - 1

    def operation(
        self, opcode: str, operands: tuple[list[int], list[int]], info: BlockInfo, **more: Any
    ) -> None:
        if info.label:
            more["semantic_label"] = {
                "label": info.label,
                "filename": info.file,
                "lineno": info.line,
            }
        self.operations.append(
            {
                "kind": 2,
                "opcode": opcode,
                "opmagic": layout.FIRST_OPMAGIC + len(self.operations),
                "ioperands": operands[0],
                "ooperands": operands[1],
                "file": info.file,
                "line": info.line,
                **more,
            }
        )

    def add_ops(self, ops: Sequence[Op], memory: int) -> None:
        magics: dict[Value, int] = {}
        for op in ops:
            loaded = [(view.buffer, op.value) for view in reads(op)]
            stored = [(view.buffer, op.value) for view in writes(op)]
            self.inputs += loaded
            self.outputs += stored
            inputs = [magics[value] for value in op.operands] + [self.tensor(*x) for x in loaded]
            outputs = [self.tensor(*x) for x in stored]
            if op.result:
                accumulates = memory == _L1 and not isinstance(op.primitive, prim.Load)
                magics[op.result] = self.tensor(
                    op.result, op.result, _L0C if accumulates else memory
                )
                outputs.append(magics[op.result])
            source, settings = op.origin.source, op.origin.settings
            info = BlockInfo(op.origin.name, "", source.file, source.line, settings.label)
            tile = {"vec": _tile_words(settings.vector), "cube": _tile_words(settings.cube)}
            self.operation(_opcode(op), (inputs, outputs), info, tile=tile)

    def operand_hint(self, magics: Sequence[int]) -> str:
        """The swimlane's description of these tensors: a Python literal."""
        raws = list(self.raw_tensors.values())
        hints = []
        for magic in magics:
            shape, raw = self.tensors[magic]["shape"], self.tensors[magic]["rawtensor"]
            hints.append({magic: {"shape": shape, "dtype": raws[raw]["datatype"], "rawmagic": raw}})
        return repr(hints)

    def json(self) -> Json:
        return {
            "kind": 3,
            "hash": str(self.hash),
            "graphtype": self.graphtype,
            "functype": _KERNEL if self.graphtype == _TENSOR_GRAPH else _STATIC,
            "funcmagic": self.position,
            "rawname": self.name,
            "func_magicname": self.magic_name,
            "operations": self.operations,
            "tensors": self.tensors,
            "rawtensors": list(self.raw_tensors.values()),
            **self.more,
        }


class Functions:
    """The kernel's function, then the leaves in block order, then the roots."""

    def __init__(self, run: Run, blocks: Sequence[BlockInfo]) -> None:
        self.blocks = blocks
        self.kernel = Function(run.name, 0, _TENSOR_GRAPH)
        if run.program:
            self.kernel.add_ops(list(all_ops(run.program.body)), _DDR)
            self.kernel.more = {"file": run.program.source.file, "line": run.program.source.line}
        self.leaves = [Function(b.name, 1 + at, _LEAF_GRAPH) for at, b in enumerate(blocks)]
        for leaf, info in zip(self.leaves, blocks, strict=True):
            leaf.more = {"file": info.file, "line": info.line}
        for block in run.plan.blocks if run.plan else ():
            self.leaves[block.id].add_ops(block.ops, _L1 if block.unit == "cube" else _UB)
        self.roots: list[Function] = []

    def add_root(self, calls: Sequence[int]) -> Function:
        """A root that calls the leaf of each of these blocks."""
        name = f"{self.kernel.name}_root{len(self.roots)}"
        root = Function(name, 1 + len(self.leaves) + len(self.roots), _ROOT_GRAPH)
        operands = {
            block: (
                [root.tensor(*access) for access in self.leaves[block].inputs],
                [root.tensor(*access) for access in self.leaves[block].outputs],
            )
            for block in dict.fromkeys(calls)
        }
        numbers = {block: number for number, block in enumerate(operands)}
        for block in calls:
            callee = str(self.leaves[block].hash)
            info = self.blocks[block]
            root.operation(
                "CALL", operands[block], info, calleehash=callee, subgraphid=numbers[block]
            )
        programs = [self.leaves[block].position for block in operands]
        root.more = {"parent_funcmagic": self.kernel.position, "programs": programs}
        self.roots.append(root)
        return root

    def json(self) -> Json:
        functions = [function.json() for function in (self.kernel, *self.leaves, *self.roots)]
        return {"version": "2.0", "entryhash": str(self.kernel.hash), "functions": functions}
