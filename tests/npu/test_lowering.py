"""What needs no tool: PTO text for every operation, the refusals, and the launches."""

import itertools
import re

import numpy as np
import pytest
import torch

import pypto
from pypto.backends import npu
from pypto.backends.npu import lowering, schedule
from pypto.chips import get_chip
from pypto.ir.errors import PassError, PyptoRtError
from pypto.timing import BlockInfo, Topology, build_topology
from pypto_lab.gallery import EXAMPLES
from tests.npu import kernels
from tests.npu.harness import traced
from tests.npu.operations import CASES

CHIP = get_chip("DAV_2201")


def planned(kernel, *args, chip=CHIP):
    program, arguments = traced(kernel, *args)
    return npu.plan_for(program, chip), arguments


def scheduled(kernel, *args, chip=CHIP):
    plan, arguments = planned(kernel, *args, chip=chip)
    topology = build_topology(plan, arguments)
    return topology, schedule.make_schedule(topology, lowering.lower(plan).kernels)


def layer_arguments(rows):
    return torch.ones(rows, 32), torch.ones(32, 32), torch.ones(rows, 32)


@pytest.mark.parametrize("name", ["floats bfloat16", "movements int8", "matmul int8 to int32"])
def test_every_block_becomes_a_kernel_of_one_kind(name):
    plan, _ = planned(*CASES[name][0]())
    for kernel in lowering.lower(plan).kernels:
        text = lowering.pto_text([kernel])
        assert re.findall(r"kernel_kind<(\w+)>", text) == [kernel.block.unit]
        assert ("pto.tmatmul" in text) == (kernel.block.unit == "cube")
        assert ("tile_buf<vec" in text) == (kernel.block.unit == "vector")


@pytest.mark.parametrize("name", ["layer_norm", "swiglu", "flash_attention"])
def test_gallery_kernels_lower_at_model_size(arch, name):
    example, chip = EXAMPLES[name], get_chip(arch)
    plan, _ = planned(example.kernel, *example.arguments("large"), chip=chip)
    lowered = lowering.lower(plan)
    assert [kernel.block for kernel in lowered.kernels] == list(plan.blocks)
    assert all(kernel.code.task.peak_bytes() <= chip.ub_bytes for kernel in lowered.kernels)


def test_a_fused_softmax_loads_and_stores_its_tile_once():
    example = EXAMPLES["softmax"]
    text = npu.listings(planned(example.kernel, *example.arguments())[0], cpp=False)["PTO"]
    moves = re.findall(r"pto\.(tload|texp|trowmax|trowsum|tstore) ", text)
    assert moves == ["tload", "trowmax", "texp", "trowsum", "tstore"]


def test_the_users_tile_is_the_tile_in_the_buffer():
    plan, _ = planned(kernels.double, torch.ones(100, 100), torch.ones(100, 100))
    assert set(re.findall(r"tile_buf<vec, (\w+)", lowering.lower(plan).text())) == {"8x32xf32"}


def test_a_tile_that_nearly_fills_the_buffer_runs_in_strips():
    # A 910B1 is reported to give NaN once more than about 184 of the UB's 192 KiB are in use.
    plan, _ = planned(applied, torch.ones(752, 128), torch.ones(752, 128), pypto.exp, (376, 128))
    text = lowering.lower(plan).text()
    ((rows, columns),) = set(re.findall(r"tile_buf<vec, (\d+)x(\d+)xf32", text))
    assert 0 < text.count("alloc_tile") * 4 * int(rows) * int(columns) <= 184 * 1024


def test_launches_follow_depth_not_size():
    for rows in (1, 100, 10_000):
        _, found = scheduled(kernels.layers, *layer_arguments(rows))
        vector, cube = -(-rows // 8), 2 * -(-rows // 16)
        assert [launch.tasks for launch in found.launches] == [vector, cube, vector]


@pytest.mark.parametrize("budget", [schedule.WORKSPACE_BYTES, 100_000])
def test_every_dependency_crosses_to_a_later_launch(monkeypatch, budget):
    monkeypatch.setattr(schedule, "WORKSPACE_BYTES", budget)
    example = EXAMPLES["flash_attention"]
    topology, found = scheduled(example.kernel, *example.arguments())
    launch_of = np.full(len(topology), -1)
    for number, launch in enumerate(found.launches):
        tasks = found.order[launch.first : launch.first + launch.tasks]
        assert set(topology.block[tasks]) == {launch.block}
        launch_of[tasks] = number
    earlier, later = launch_of[topology.edge_source], launch_of[topology.edge_target]
    assert (later >= 0).sum() > 100 and (earlier < later)[later >= 0].all()


def test_temporaries_are_recycled_past_a_budget(monkeypatch):
    _, roomy = scheduled(kernels.layers, *layer_arguments(4096))
    monkeypatch.setattr(schedule, "WORKSPACE_BYTES", roomy.workspace_bytes // 4)
    _, tight = scheduled(kernels.layers, *layer_arguments(4096))
    assert tight.workspace_bytes < roomy.workspace_bytes / 3
    assert sum(launch.recycles for launch in tight.launches) == 3


@pypto.jit
def applied(x: pypto.Tensor(), out: pypto.Tensor(), function, tile=(8, 32)):
    pypto.set_vec_tile_shapes(*tile)
    out[:] = function(x)


@pytest.mark.parametrize(
    "dtype, function, message",
    [
        (torch.float64, pypto.exp, "exp cannot run on the npu back end.*DT_DOUBLE"),
        (torch.int32, lambda x: pypto.gcd(x, x + 1), "gcd cannot run on the npu back end.*gcd"),
    ],
)
def test_unsupported_operations_are_refused_by_name(dtype, function, message):
    x = torch.ones(8, 8, dtype=dtype)
    plan, _ = planned(applied, x, x.clone(), function)
    with pytest.raises(PassError, match=message) as raised:
        lowering.lower(plan)
    assert raised.value.source.file == __file__
    shown = npu.listings(plan)
    assert shown.keys() == {"PTO", "C++"}
    assert all(re.match(f"// {message}", text) for text in shown.values())


def test_an_unsupported_chip_is_refused_by_name():
    program, _ = traced(kernels.double, torch.ones(8, 8), torch.ones(8, 8))
    with pytest.raises(PassError, match="no code for DAV_1001"):
        npu.build(program, get_chip("DAV_1001"))


def test_a_tile_that_a_card_refuses_is_an_error():
    x = torch.ones(512, 512)
    plan, _ = planned(applied, x, x.clone(), pypto.exp, (512, 512))
    with pytest.raises(PassError, match=r"UB.*set_vec_tile_shapes"):
        lowering.lower(plan)


def test_rows_too_far_apart_for_the_cube_are_refused():
    @pypto.jit
    def product(a: pypto.Tensor(), b: pypto.Tensor(), out: pypto.Tensor()):
        pypto.set_cube_tile_shapes([16, 16], [32, 32], [16, 16])
        out[:] = pypto.matmul(a[0:16, 0:32], b, pypto.DT_FP32)

    with pytest.raises(PyptoRtError, match="rows of `a` are 70,000 elements apart"):
        scheduled(product, torch.ones(16, 70_000), torch.ones(32, 16), torch.ones(16, 16))


Matrix = pypto.Tensor([pypto.DYNAMIC, pypto.DYNAMIC])


@pypto.jit
def corner(x: Matrix, out: Matrix, rows=2):
    pypto.set_vec_tile_shapes(rows, 32)
    out[0:2, 0:32] = x[0:2, 0:32]


@pytest.mark.parametrize("dtype, most", [(torch.float32, 2**30 - 1), (torch.int8, 2**31 - 1)])
@pytest.mark.parametrize("wide", ["x", "out"])
def test_rows_too_far_apart_for_32_bits_are_refused(arch, dtype, most, wide):
    def tasks(width, rows):
        widths = {"x": 32, "out": 32, wide: width}.values()
        tensors = (torch.empty(2, n, dtype=dtype, device="meta") for n in widths)
        return len(scheduled(corner, *tensors, rows, chip=get_chip(arch))[1].order)

    assert (tasks(most, rows=2), tasks(most + 1, rows=1)) == (1, 2)
    with pytest.raises(PyptoRtError, match=f"rows of `{wide}` are {most + 1:,} elements apart"):
        tasks(most + 1, rows=2)


def test_a_product_is_not_stored_in_rows_too_far_apart(arch):
    @pypto.jit
    def product(a: pypto.Tensor(), out: pypto.Tensor()):
        pypto.set_cube_tile_shapes([16, 16], [16, 16], [16, 16])
        out[0:16, 0:16] = pypto.matmul(a, a, pypto.DT_FP32)

    a, out = (torch.empty(16, width, device="meta") for width in (16, 2**31))
    with pytest.raises(PyptoRtError, match="rows of `out` are 2,147,483,648 elements apart"):
        scheduled(product, a, out, chip=get_chip(arch))


def test_names_from_the_users_code_stay_inside_identifiers():
    @pypto.jit
    def kernel(größe: pypto.Tensor(), task: pypto.Tensor(), _1: pypto.Tensor()):
        pypto.set_vec_tile_shapes(8, 8)
        _1[:] = größe + task

    text = lowering.lower(planned(kernel, *torch.ones(3, 8, 8).clone().unbind())[0]).text()
    defined = re.findall(r"(%[\w.]+)(?: =|: !pto\.ptr<\w+>,)", text)
    assert text.isascii() and len(defined) == len(set(defined))


def test_without_ptoas_the_listing_has_pto_and_says_what_to_install(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    shown = npu.listings(planned(kernels.double, torch.ones(8, 8), torch.ones(8, 8))[0])
    assert "pto.tmuls" in shown["PTO"]
    assert shown["C++"].startswith("// ptoas is not installed") and "ptoas==0.80" in shown["C++"]


def test_a_launch_takes_every_ready_task_of_its_block():
    rng = np.random.default_rng(0)
    pairs = [pair for pair in itertools.combinations(range(60), 2) if rng.random() < 0.06]
    block = rng.integers(3, size=60)
    topology = Topology.from_edges([BlockInfo("b", "vector")] * 3, block, *np.array(pairs).T)
    left = set(range(60))
    for group in schedule.ready_groups(topology, 0, 60):
        ready = left - {later for earlier, later in pairs if earlier in left}
        assert set(group) == {task for task in ready if block[task] == block[group[0]]}
        left -= set(group)
    assert not left
