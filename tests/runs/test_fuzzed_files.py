"""A damaged file either opens as a Run that works, or gives an error that names a file."""

import json
import random
import time

import pytest

import pypto
from pypto.runs.files import RunFileError
from tests.runs import huawei_files
from tests.runs.kernels import layer, layer_arguments

ODD_VALUES = [
    None,
    True,
    -1,
    0,
    1.5,
    2**63,
    10**400,
    1e308,
    float("nan"),
    "",
    "x",
    "\ud800",
    [],
    {},
]


def damage_bytes(data, draw):
    at, length = draw.randrange(len(data)), draw.choice([1, 1, 2, 10, 200])
    patch = draw.choice([b"", b"-", b"9" * 25, b",", b"\n", draw.randbytes(length), data[:length]])
    return data[:at] + patch + data[at + draw.choice([0, length]) :]


def damage_json(data, draw):
    def places(node):
        for key in list(node) if isinstance(node, dict) else range(len(node)):
            yield node, key
            if isinstance(node[key], dict | list):
                yield from places(node[key])

    document = json.loads(data)
    found = list(places(document))
    (node, key), (other, other_key) = draw.choice(found), draw.choice(found)
    if draw.random() < 0.2:
        del node[key]
    else:
        node[key] = draw.choice([*ODD_VALUES, json.loads(json.dumps(other[other_key]))])
    return json.dumps(document).encode()


def fuzz(folder, rounds):
    swimlanes = [huawei_files.write(folder / str(n), n & 1, n == 2) for n in range(5)]
    swimlanes[3].unlink()
    (folder / "4" / "dyn_topo.txt").unlink()
    pypto.profile(layer, *layer_arguments(20, 32)).save(folder / "5")
    read = {
        "0": ["merged_swimlane.json", "dyn_topo.txt", "program.json"],
        "1": ["dyn_topo.txt"],
        "2": ["CostModelSimulationOutput/merged_swimlane.json"],
        "3": ["tilefwk_L1_prof_data.json"],
        "4": ["merged_swimlane.json"],
        "5": ["run.json", "arrays.npz"],
    }
    targets = [(folder / name, file) for name, files in read.items() for file in files]
    opened = refused = 0
    for seed in rounds:
        draw = random.Random(seed)
        run_folder, name = draw.choice(targets)
        whole = (run_folder / name).read_bytes()
        damage = damage_json if name.endswith(".json") and draw.random() < 0.7 else damage_bytes
        (run_folder / name).write_bytes(damage(whole, draw))
        try:
            run = pypto.load_run(run_folder, arch="DAV_2201")
        except RunFileError as error:
            assert str(error).startswith(str(run_folder)), seed
            refused += 1
        else:
            assert 0 <= run.timeline.latency_us < float("inf"), seed
            assert f"{run!r} {run.topology.blocks} {run.explanation}".encode(), seed
            if seed % 10 == 0:
                assert len(pypto.load_run(run.save(folder / "again")).topology) == len(run.topology)
            opened += 1
        (run_folder / name).write_bytes(whole)
    assert opened and refused
    return opened, refused


def test_damaged_files(tmp_path):
    fuzz(tmp_path, range(200))


@pytest.mark.full
def test_damaged_files_for_a_minute(tmp_path):
    deadline = time.monotonic() + 60
    fuzz(tmp_path, (seed for seed in range(200, 10**6) if time.monotonic() < deadline))
