"""A made-up launch in each of Huawei's layouts, written from their description."""

import json

ROOT, MATMUL, ADD = 2**63 + 11, 2**63 + 22, 2**63 + 23
# Batch, instance, call, leaf, core type, core, start and end in µs, successors.
TASKS = [
    (0, 0, 0, MATMUL, 1, 0, 0.0, 4.0, [(0, 2)]),
    (0, 0, 1, MATMUL, 1, 1, 0.5, 5.0, [(0, 2)]),
    (0, 0, 2, 0, 4, 79, 5.0, 5.1, [(0, 3), (1, 0)]),
    (0, 0, 3, ADD, 0, 24, 6.0, 8.0, []),
    (0, 1, 0, ADD, 0, 24, 7.5, 9.0, []),  # Overlaps the one before on its core.
    (1, 0, 0, ADD, 0, 25, 12.0, 14.5, [(0, 1)]),
    (1, 0, 1, ADD, 0, None, 100.0, 101.0, []),  # Missing from the profile.
]
EDGES = [(0, 2), (1, 2), (2, 3), (2, 4), (5, 6)]
CORES = {0: "AIC", 1: "AIC", 24: "AIV", 25: "AIV", 79: "HUB"}
LABELS = {MATMUL: "qk <b>ü</b>", ADD: "", 0: ""}


def task_id(instance, call, old):
    return instance << (20 if old else 16) | call


def dyn_topo(old):
    extra = "" if old else "wrapId,staticSuccCount,"
    shared = "seqNo,taskId,rootIndex,rootHash,opmagic,leafIndex,leafHash,coreType,psgId,"
    lines = [f"{shared}{extra}successors"]
    for batch, instance, call, leaf, kind, *_, successors in TASKS:
        fixed = [
            batch,
            task_id(instance, call, old),
            0,
            ROOT,
            10000 + call,
            leaf % 4,
            leaf,
            kind,
            0,
        ]
        middle = [""] if old else [-1, sum(i == instance for i, _ in successors)]
        ids = [task_id(*successor, old) for successor in successors]
        lines.append(",".join(map(str, fixed + middle + ids)))
    return "\n".join(lines) + "\n"


def swimlane(old, origin):
    def meta(name, tid, text):
        return {
            "ph": "M",
            "cat": "__metadata",
            "name": name,
            "pid": 1,
            "tid": tid,
            "args": {"name": text},
        }

    events = [meta("process_name", 0, "Machine View"), meta("thread_name", 1000, "Fake Core_0")]
    events += [meta("thread_name", 1002 + 2 * at, f"{kind}_{at + 1}") for at, kind in CORES.items()]
    bars = []
    for number, (batch, instance, call, leaf, _, core, start, end, _) in enumerate(TASKS):
        label, place = "fake" if core is None else LABELS[leaf], f"{batch}-{instance}-{call}"
        identifier = task_id(instance, call, old)
        hint = f"Task:[{place}], rootHash:{ROOT}, callOpMagic:{10000 + call}, leafHash:{leaf}"
        arguments = {
            "taskId": identifier,
            "seqNo": batch,
            "color": label,
            "event-hint": f"{hint}, TaskId:{identifier}",
            "ioperand-hint": "[{14: {'shape': [32, 32], 'dtype': 7, 'rawmagic': 27}}]",
        }
        tid = 1000 if core is None else 1002 + 2 * core + (number == 4)
        bar = {"ph": "X", "cat": "event", "id": number, "name": f"{place}-1-{leaf % 4}({label})"}
        times = {"ts": origin + start, "dur": end - start}
        bars.append(bar | {"pid": 1, "tid": tid, **times, "args": arguments})
    for number, (a, b) in enumerate(EDGES):
        arrow = {"cat": "machine-view-last-dep", "name": "machine-view-last-dep", "pid": 1}
        leaves = bars[a]["ts"] + bars[a]["dur"] - 0.0001
        events.append(arrow | {"id": number, "ph": "s", "tid": bars[a]["tid"], "ts": leaves})
        arrives = {"tid": bars[b]["tid"], "ts": bars[b]["ts"], "bp": "e"}
        events.append(arrow | {"id": number, "ph": "f", **arrives})
    counter = {"ph": "C", "name": "ReadyCount_AIC", "pid": 1, "tid": 1, "ts": origin}
    return json.dumps({"traceEvents": [*events, *bars, counter | {"args": {"size": 2}}]}, indent=1)


def profile(old, ticks):
    cores = [{"blockIdx": at, "coreType": kind, "tasks": []} for at, kind in CORES.items()]
    for batch, instance, call, leaf, _, core, start, end, _ in TASKS:
        if core is not None:
            task = {"seqNo": batch, "taskId": task_id(instance, call, old)}
            task["subGraphId" if old else "leafIndex"] = leaf % 4
            task["execStart"], task["execEnd"] = (round(7000 + us * ticks) for us in (start, end))
            cores[list(CORES).index(core)]["tasks"].append(task)
    return json.dumps(cores, indent=1)


def program():
    def function(digest, graphtype, operations):
        rest = {"func_magicname": f"f_{graphtype}", "tensors": [], "rawtensors": []}
        return {"hash": str(digest), "graphtype": graphtype, "operations": operations, **rest}

    def leaf(digest, opcode, line):
        opcodes = ["COPY_IN", opcode, "SYNC_SRC", "COPY_OUT"]
        return function(
            digest, 3, [{"opcode": o, "file": "model.py", "line": line} for o in opcodes]
        )

    calls = [
        {"opcode": "CALL", "opmagic": 10000 + call, "calleehash": str(digest)}
        for _, instance, call, digest, *_ in TASKS[:4]
    ]
    functions = [
        function(1, 0, []) | {"functype": 2, "rawname": "attention"},
        function(ROOT, 2, calls),
        leaf(MATMUL, "A_MUL_B", 10),
        leaf(ADD, "ADD", 12),
    ]
    return json.dumps({"version": "2.0", "functions": functions}, indent=1)


def write(folder, old, simulated):
    """A whole output folder. Gives the path of its swimlane."""
    inner = folder / "CostModelSimulationOutput" if simulated else folder
    inner.mkdir(parents=True, exist_ok=True)
    (folder / "dyn_topo.txt").write_text(dyn_topo(old))
    (folder / "program.json").write_text(program())
    (folder / "topo.json").write_text("null")
    name = "_simulate.swim.json" if simulated else "tilefwk_L1_prof_data.json"
    (inner / name).write_text(profile(old, 1800 if simulated else 50))
    (inner / "merged_swimlane.json").write_text(swimlane(old, 2.0 if simulated else 7.3e11 + 0.02))
    return inner / "merged_swimlane.json"
