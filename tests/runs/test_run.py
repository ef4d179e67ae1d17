import gc
import weakref
from collections import namedtuple
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import pypto
from pypto.compiler.driver import compile_program
from pypto.compiler.retiling import retile
from pypto.error import FeError, PyptoRtError
from pypto.ir import primitives as prim
from pypto.ir.program import all_ops
from pypto.runs import knobs
from pypto.runs.checking import compare_values
from tests.runs.kernels import (
    F32,
    Config,
    accumulate,
    layer,
    layer_arguments,
    layer_result,
    randn,
    scale,
    scale_arguments,
)


def test_retile_gives_what_a_kernel_with_those_tiles_gives():
    run = pypto.profile(scale, *scale_arguments())
    retiled = run.retile({run.tile_sites[0]: (8, 32)})
    direct = pypto.profile(scale, *scale_arguments(), tile=(8, 32))
    assert (len(run.topology), len(retiled.topology)) == (8, 32)
    assert retiled.tile_sites == direct.tile_sites
    np.testing.assert_array_equal(retiled.timeline.end, direct.timeline.end)


def test_retile_with_a_bare_shape_shows_what_to_write():
    with pytest.raises(FeError, match=r"retile\(\{0: \(8, 32\)\}\)"):
        pypto.profile(scale, *scale_arguments()).retile((8, 32))


def test_retiles_chain_by_any_kind_of_key():
    run = pypto.profile(layer, *layer_arguments())
    first = run.retile({0: ([32, 32], [32, 32], [64, 64])})
    for key in (1, run.tile_sites[1], first.tile_sites[1]):
        assert [site.shape[0] for site in first.retile({key: [4, 64]}).tile_sites] == [(32, 32), 4]
    assert not first.retile({first.tile_sites[0]: run.tile_sites[0].shape}).tiles


@pytest.mark.parametrize("shape", [(0, 8), (-1, 8), (1.5, 8), (), "ab", 8, None])
def test_retile_refuses_a_bad_shape_at_the_line_of_the_site(shape):
    run = pypto.profile(scale, *scale_arguments())
    with pytest.raises(FeError, match=r"(?s)not a vector tile shape.*set_vec_tile_shapes\(\*tile"):
        run.retile({0: shape})


def test_retile_refuses_an_unknown_site():
    with pytest.raises(FeError, match="not one of the 1 tile sites"):
        pypto.profile(scale, *scale_arguments()).retile({3: (8, 8)})


def test_rerun_reaches_inside_dataclasses_and_lists():
    *tensors, config = layer_arguments()
    run = pypto.profile(layer, *tensors, config)
    config.tile[1] = 8
    assert run.knobs == {"config.rows": 32, "config.tile[0]": 16, "config.tile[1]": 64}
    again = run.rerun({"config.rows": 64, "config.tile[0]": 4})
    direct = pypto.profile(layer, *tensors, Config(64, [4, 64]))
    assert again.timeline.latency_us == direct.timeline.latency_us != run.timeline.latency_us
    assert run.rerun(config=Config(64, [4, 64])).knobs == again.knobs
    assert config == Config(32, [16, 8])
    with pytest.raises(FeError, match=r"no non-tensor argument 'config.row'.*config\.rows"):
        run.rerun({"config.row": 1})


def test_rerun_keeps_a_retile_unless_it_changes_that_site():
    run = pypto.profile(scale, *scale_arguments()).retile({0: (8, 32)})
    assert run.rerun(factor=3).tile_sites[0].shape == (8, 32)
    assert run.rerun({"tile[0]": 32}).tile_sites[0].shape == (32, 64)


def test_an_override_replaces_earlier_ones_inside_it():
    run = pypto.profile(scale, *scale_arguments()).rerun({"tile[0]": 8, "factor": 3})
    assert run.rerun(tile=(4, 64)).overrides == {"factor": 3, "tile": (4, 64)}
    again = run.rerun(tile=(4, 64)).rerun({"tile[0]": 2}).source.splitlines()
    assert again[1:3] == ["# Call it with tile = (4, 64)", "# Call it with tile[0] = 2"]


def test_knobs_in_every_kind_of_container():
    pair = namedtuple("pair", "a b")
    cyclic = SimpleNamespace(size=1)
    cyclic.same = cyclic
    constants = {"x": {"k": pair(1, (2, True, 3.0))}, "dtype": pypto.DT_FP32, "c": cyclic}
    assert list(knobs.find_knobs(constants))[:3] == ["x['k'].a", "x['k'].b[0]", "c.size"]
    changed = knobs.override(constants, {"x['k'].b[0]": 7, "c.size": 5})
    assert changed["x"]["k"].b == (7, True, 3.0)
    assert (changed["c"].size, cyclic.size) == (5, 1)


def test_derived_runs_leave_the_callers_tensors_alone():
    x, total = randn(32, 64), torch.ones(32, 64)
    run = pypto.profile(accumulate, x, total, backend="cpu")
    after = total.clone()
    derived = [run.retile({0: (4, 64)}), run.rerun(), run.on("sim", "DAV_3510").on("cpu")]
    assert [one.timeline.source for one in derived] == ["measured"] * 3
    assert torch.equal(total, after)
    x.zero_()
    assert torch.equal(derived[0].results()["total"], after)


def test_run_holds_none_of_the_callers_tensors():
    x, out = scale_arguments()
    run, storage = pypto.profile(scale, x, out, backend="cpu"), weakref.ref(x.untyped_storage())
    del x
    gc.collect()
    assert storage() is None
    assert len(run.topology)


def test_custom_chip():
    run = pypto.profile(scale, *scale_arguments(512, 512))
    small = run.on(arch=run.chip.replace(vector_cores=2))
    assert sum(lane.kind == "vector" for lane in small.timeline.lanes) == 2
    assert small.timeline.latency_us > run.timeline.latency_us


def test_value_of_an_intermediate_in_each_iteration():
    x, w, length, out, config = layer_arguments()
    run = pypto.profile(layer, x, w, length, out, config)
    matmul = next(op for op in all_ops(run.program.body) if isinstance(op.primitive, prim.Matmul))
    torch.testing.assert_close(run.value(matmul.origin.id), x[:32] @ w)
    torch.testing.assert_close(run.value(matmul.origin.id, 3), x[96:100] @ w)
    torch.testing.assert_close(run.results()["out"], layer_result(x, w, length))
    with pytest.raises(PyptoRtError, match="ran 4 times"):
        run.value(matmul.origin.id, 4)


def test_past_the_budget_only_what_steers_the_kernel_is_kept():
    arguments = layer_arguments()
    whole = pypto.profile(layer, *arguments)
    run = pypto.profile(layer, *arguments, input_budget=1000)
    arguments[2][0] = 1
    assert run.inputs.bytes == 4
    assert run.timeline.latency_us == whole.timeline.latency_us
    assert run.on("cpu").timeline.latency_us > 0
    with pytest.raises(PyptoRtError, match=r"contents of x, w .* not kept"):
        run.results()


def test_meta_tensors_are_timed_without_data():
    x = torch.empty(2**20, 2**14, device="meta")
    with pytest.warns(UserWarning, match="overflows"):
        run = pypto.profile(scale, x, torch.empty_like(x), tile=(2**11, 2**14))
    assert len(run.topology) == 512
    assert "meta" in run.why_no_values
    with pytest.raises(PyptoRtError, match="Meta tensors hold no values"):
        run.on("cpu")


def test_meta_tensor_that_steers_the_kernel_is_named():
    *tensors, config = layer_arguments()
    x, w, length, out = (tensor.to("meta") for tensor in tensors)
    real = pypto.profile(layer, *tensors, config)
    mixed = pypto.profile(layer, x, w, tensors[2], out, config)
    assert mixed.timeline.latency_us == real.timeline.latency_us
    with pytest.raises(PyptoRtError, match="`length`"):
        pypto.profile(layer, x, w, length, out, config)


def test_source_with_new_tiles_runs_and_gives_the_same_estimate(tmp_path):
    arguments = layer_arguments()
    run = pypto.profile(layer, *arguments)
    tuned = run.retile({0: ([32, 32], [32, 32], [64, 64]), 1: (4, 64)})
    assert "pypto.set_vec_tile_shapes(4, 64)" in tuned.source
    path = tmp_path / "tuned.py"
    path.write_text("from tests.runs.kernels import *\n" + tuned.source)
    names = {}
    exec(compile(path.read_text(), str(path), "exec"), names)
    again = pypto.profile(names["layer"], *arguments)
    assert again.timeline.latency_us == tuned.timeline.latency_us != run.timeline.latency_us


def test_source_says_what_it_cannot_edit():
    def step(x):
        é = pypto.set_vec_tile_shapes(  # noqa: F841
            8, 64
        )  # fmt: skip
        return pypto.exp(x)

    @pypto.jit
    def twice(x: F32, out: F32, unused=1):
        y = step(x)
        out[:] = step(y)

    run = pypto.profile(twice, *scale_arguments())
    both = run.retile({0: (4, 64), 1: (4, 64)}).source
    assert "def step(x):\n    é = pypto.set_vec_tile_shapes(4, 64)  # fmt: skip\n" in both
    one = run.rerun(unused=2).retile({1: (4, 64)}).source.splitlines()
    assert one[0] == "# Call it with unused = 2"
    assert one[1].endswith("use set_vec_tile_shapes(4, 64)")


def test_budgets():
    run = pypto.profile(scale, *scale_arguments())
    latency = run.timeline.latency_us
    run.assert_budget(latency_us=latency / 1.04, tasks=8, bytes_moved=2 * 64 * 128 * 4)
    with pytest.raises(AssertionError, match=r"\(estimated\): 6.0% over .* 5.0% is tolerated"):
        run.assert_budget(latency_us=latency / 1.06)
    with pytest.raises(AssertionError, match="has 8 tasks"):
        run.assert_budget(tasks=7, tolerance=0)
    for bad in ({}, {"latency_us": float("nan")}, {"tasks": 8, "tolerance": 5}):
        with pytest.raises(FeError):
            run.assert_budget(**bad)


def test_comparison_allows_rounding_and_nothing_else():
    expected = torch.tensor([1e-6, 2e-6, 3e-6, float("nan"), float("inf")])
    assert not compare_values({"x": expected}, {"x": expected * 1.0001})
    actual = torch.tensor([1e-6, 0, 3e-6, 1, float("inf")])
    (mismatch,) = compare_values({"x": expected}, {"x": actual})
    assert str(mismatch) == "2 of 5 elements of x differ; x[1] is 0, not 2e-06"
    large = torch.tensor([2**40, 5])
    assert compare_values({"n": large}, {"n": large + torch.tensor([1, 0])})[0].first == (0,)


@pytest.mark.parametrize("wanted, found", [(1234567, 1234568), (1.0, 1.000001)])
def test_a_mismatch_shows_the_digits_that_differ(wanted, found):
    expected, actual = ({"x": torch.from_numpy(np.array([n]))} for n in (wanted, found))
    assert str(compare_values(expected, actual)[0]).endswith(f"is {found}, not {wanted}")


def test_retiles_that_share_a_folding_equal_plans_made_afresh():
    run = pypto.profile(layer, *layer_arguments())
    cube = ([32, 32], [16, 16], [32, 32])
    for shapes in ({1: (4, 64)}, {0: cube, 1: (8, 32)}, {0: (*cube, True)}, {1: (2, 16)}):
        changed = run.retile(shapes)
        afresh = compile_program(retile(run.program, changed.tiles), run.plan.target)
        assert [str(stage.program) for stage in changed.plan.stages] == [
            str(stage.program) for stage in afresh.stages
        ]
    program = weakref.ref(copy := replace(run.program))
    compile_program(copy, run.plan.target, changed.tiles)
    del copy
    gc.collect()
    assert program() is None
