"""Never save `saved_v1` again. If these fail, add an upgrade to `archive.UPGRADES`."""

import dataclasses
import json
from pathlib import Path

import pytest
import torch

import pypto
from pypto.runs.files import archive, codec
from tests.runs.kernels import layer_result

VERSION_1 = Path(__file__).parent / "saved_v1"


def test_run_saved_in_version_1_opens():
    run = pypto.load_run(VERSION_1)
    assert (run.name, run.arch, len(run.topology)) == ("layer", "DAV_2201", 8)
    assert run.timeline.latency_us == pytest.approx(10.108952)
    assert "matmul" in str(run.plan)
    assert run.explanation.findings
    results = run.results()
    expected = layer_result(results["x"], results["w"], results["length"])
    torch.testing.assert_close(results["out"], expected)
    assert len(run.retile({1: (2, 64)}).topology) > 8


def test_every_record_of_version_1_can_still_be_built():
    graph = json.loads((VERSION_1 / "run.json").read_text())["graph"]
    for version in range(1, archive.VERSION):
        archive.UPGRADES[version](graph)
    for name, fields in graph["records"].items():
        record = codec.RECORDS[name]
        assert set(fields) <= set(codec.FIELDS[name]), f"{name} lost or renamed a field"
        for added in set(codec.FIELDS[name]) - set(fields):
            if dataclasses.is_dataclass(record):
                field = record.__dataclass_fields__[added]
                assert field.default is not field.default_factory, f"{name}.{added} needs a default"
            else:
                assert added in record._field_defaults, f"{name}.{added} needs a default"
