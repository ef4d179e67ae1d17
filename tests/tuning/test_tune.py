import gc
import itertools
import json
import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import plotly.graph_objects
import pytest
import torch

import pypto
from pypto.error import FeError, PyptoRtError
from pypto_lab.tuning import load_sweep, tune, tuner
from pypto_lab.tuning.search import Search
from pypto_lab.tuning.space import Dimension
from tests.runs.kernels import (
    F32,
    accumulate,
    layer,
    layer_arguments,
    randn,
    scale,
    scale_arguments,
)

SHAPES = [(rows, columns) for rows in (4, 16, 64, 512) for columns in (64, 512)]
SPACE = {0: SHAPES}
CELL = """
@pypto.jit
def from_a_cell(x: F32, out: F32, repeats=1):
    pypto.set_vec_tile_shapes(8, 64)
    out[:] = pypto.exp(x) * repeats / repeats
"""


@pytest.fixture(scope="module")
def sweep():
    return tune(scale, *scale_arguments(512, 512), space=SPACE)


def results(sweep):
    return sorted(map(repr, sweep.candidates))


def test_given_space_is_searched_whole(sweep):
    run = pypto.profile(scale, *scale_arguments(512, 512))
    fastest = min(run.retile({0: shape}).timeline.latency_us for shape in SHAPES[:-1])
    assert (sweep.stopped, len(sweep)) == ("exhausted", 1 + len(SHAPES))
    assert sweep.baseline.latency_us == run.timeline.latency_us
    assert sweep.best.latency_us == sweep.best.run.timeline.latency_us == fastest
    assert run.retile(sweep.best.config).timeline.latency_us == fastest
    (shape,) = sweep.best.config.values()
    assert f"pypto.set_vec_tile_shapes{shape}" in sweep.best.source
    assert "values match" in sweep.check


def test_a_sweep_leaves_the_garbage_collector_as_it_was():
    def interrupt(sweep):
        assert gc.get_freeze_count()
        raise KeyboardInterrupt

    sweep = tune(scale, *scale_arguments(), space=SPACE, on_progress=interrupt)
    assert (sweep.stopped, gc.get_freeze_count()) == ("interrupted", 0)


def test_tile_that_a_card_refuses_is_rejected_with_the_reason(sweep):
    (refused,) = [candidate for candidate in sweep.candidates if candidate.rejected]
    assert (refused.latency_us, *refused.config.values()) == (None, (512, 512))
    assert "overflows the UB" in refused.rejected
    with pytest.raises(PyptoRtError, match="overflows the UB"):
        _ = tune(scale, *scale_arguments(512, 512), tile=(512, 512), space={"factor": [3]}).best


def test_default_space_fits_the_chip_and_improves_every_site(monkeypatch):
    monkeypatch.setattr(tuner, "_PATIENCE", 20)
    found = tune(layer, *layer_arguments(), budget_s=60)
    assert found.stopped == "converged"
    assert not any(candidate.rejected for candidate in found.candidates)
    assert found.best.latency_us < found.baseline.latency_us
    assert [site.unit for site in found.best.config] == ["cube", "vector"]


def test_search_visits_every_point_once():
    counts = {"a": 5, "b": 1, "c": 7}
    search = Search(
        [Dimension([{name: n} for n in range(count)]) for name, count in counts.items()]
    )
    points = []
    while point := search.ask():
        points.append(point)
        search.tell(point, None if point[0] == 2 else sum(point) + 1)
    assert sorted(points) == list(itertools.product(range(5), [0], range(7)))


def test_search_finds_the_floor_of_a_large_space_early():
    sizes = [{"rows": 2**a, "columns": 2**b} for a in range(12) for b in range(12)]
    search, targets = Search([Dimension(sizes)] * 3), [17, 60, 133]
    for _ in range(600):
        point = search.ask()
        if list(point) == targets:
            return
        pairs = zip(point, targets, strict=True)
        search.tell(point, 1 + sum(abs(p // 12 - t // 12) + abs(p % 12 - t % 12) for p, t in pairs))
    pytest.fail("600 of 2,985,984 points did not include the best")


@pytest.mark.parametrize("backend", ["sim", "cpu"])
def test_callers_tensors_never_change(backend):
    x, total = randn(64, 64), torch.ones(64, 64)
    found = tune(accumulate, x, total, backend=backend, space={0: SHAPES[:3]})
    assert found.best.run.timeline.latency_us > 0
    assert (total == 1).all() and total._version == 0
    assert "values match" in found.check


def test_cpu_does_not_report_noise_as_a_gain():
    found = tune(scale, *scale_arguments(), backend="cpu", space=SPACE)
    assert found.best is found.baseline
    assert "picks its own tiles" in str(found)
    space = {"tile[0]": [4, 8], "factor": [2]}
    found = tune(scale, *scale_arguments(), backend="cpu", space=space)
    assert len({candidate.latency_us for candidate in found.candidates}) == 1


@pytest.mark.parametrize("backend", ["sim", "cpu"])
def test_knob_that_skips_work_cannot_win(backend):
    @pypto.jit
    def clear(x: F32, out: F32, rows=8):
        pypto.set_vec_tile_shapes(8, 512)
        for i in pypto.loop(x.shape[0] // rows):
            out[i * rows : i * rows + rows] = x[i * rows : i * rows + rows] * 0.0

    # Only poison can tell an unwritten 0 from a written one.
    x, out = scale_arguments(512, 512)
    found = tune(clear, x, out, backend=backend, space={"rows": [32, 264, 3, 0]}, budget_s=60)
    by_rows = {candidate.config.get("rows"): candidate for candidate in found.candidates}
    assert "wrong values" in by_rows[264].rejected and "out[264, 0] is nan" in by_rows[264].rejected
    assert "out[510, 0] is nan" in by_rows[3].rejected
    assert "by zero" in by_rows[0].rejected
    assert found.best.config.get("rows") in (32, None)


def test_knobs_and_sites_together():
    space = {"config.rows": [32, 128], "config.tile[0]": [8], 1: [(2, 64), (32, 64)]}
    found = tune(layer, *layer_arguments(), space=space)
    tried = {(c.run.knobs["config.rows"], c.run.tile_sites[1].shape[0]) for c in found.candidates}
    assert tried == {(32, 16), (32, 2), (32, 32), (128, 2), (128, 32)}


@pytest.mark.parametrize("array", [np.array, torch.tensor])
def test_values_from_an_array_stay_knobs(array):
    found = tune(layer, *layer_arguments(), space={"config.rows": array([32, 64, 128])})
    assert {one.run.knobs["config.rows"] for one in found.candidates} == {32, 64, 128}
    assert found.figure()["layout"]["xaxis"]["title"]["text"] == "config.rows"


def test_meta_tensors_and_runs_can_be_tuned():
    x = torch.empty(512, 512, device="meta")
    found = tune(
        pypto.profile(scale, x, torch.empty_like(x)), space=[{0: (4, 512)}], arch="DAV_3510"
    )
    assert found.best.run.arch == "DAV_3510"
    assert "not checked" in found.check and "meta" in found.check


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"space": {"fctor": [1]}}, "no non-tensor argument 'fctor'"),
        ({"space": {0: (8, 64)}}, "not a vector tile shape"),
        ({"space": {"factor": 3}}, "needs a list of values"),
        ({"space": {0: []}}, "not empty"),
        ({"space": [(8, 64)]}, "list of configs"),
        ({"space": 8}, "list of configs"),
        ({"budget_s": 0}, "above 0"),
        ({"backend": "gpu"}, "not 'gpu'"),
    ],
)
def test_bad_requests(options, message):
    with pytest.raises(FeError, match=message):
        tune(scale, *scale_arguments(), **options)


def test_interrupt_keeps_the_results_so_far(monkeypatch):
    def interrupt(sweep):
        if len(sweep) == 4:
            raise KeyboardInterrupt

    monkeypatch.setattr(tuner, "_REPORT_EVERY_S", 0)
    found = tune(scale, *scale_arguments(512, 512), on_progress=interrupt)
    assert (found.stopped, len(found)) == ("interrupted", 4)
    assert found.best.run.timeline.latency_us == found.best.latency_us
    assert "values match" in found.check


def test_loaded_run_is_tuned_without_a_check(tmp_path):
    loaded = pypto.load_run(pypto.profile(scale, *scale_arguments(512, 512)).save(tmp_path))
    found = tune(loaded, space=SPACE)
    assert found.best.latency_us < found.baseline.latency_us
    assert "not checked" in found.check and "loaded from files" in found.check


def test_budget_ends_the_search():
    assert tune(layer, *layer_arguments(), budget_s=0.01).stopped == "budget"


def test_save_and_load(tmp_path, sweep):
    loaded = load_sweep(sweep.save(tmp_path))
    assert (repr(loaded), results(loaded)) == (repr(sweep), results(sweep))
    assert loaded.best.source == sweep.best.source
    assert loaded.best.run.timeline.latency_us == sweep.best.latency_us
    assert (loaded.figure(), loaded.roofline()) == (sweep.figure(), sweep.roofline())


def test_figures_are_valid_plain_json_whose_points_name_their_candidates(sweep):
    for figure in (sweep.figure(), sweep.figure(y="latency"), sweep.roofline()):
        plotly.graph_objects.Figure(json.loads(json.dumps(figure, allow_nan=False)))
        (best,) = [trace for trace in figure["data"] if trace["name"] == "best"]
        assert sweep.candidates[best["customdata"][0]] is sweep.best
    rejected = next(trace for trace in sweep.figure()["data"] if trace["name"] == "rejected")
    assert (rejected["x"], rejected["y"]) == ([512], [512])


def test_the_map_never_pairs_coordinates_that_move_together():
    space = {0: [(side, 8 * side) for side in (4, 8, 16)]}
    layout = tune(scale, *scale_arguments(), space=space).figure()["layout"]
    assert layout["yaxis"]["title"]["text"].startswith("latency")


def test_markup_in_a_name_stays_text():
    found = tune(scale, *scale_arguments(), space={"factor": [2, "<b>"]})
    found.name = "<a href='x'>"
    assert "<a" not in json.dumps(found.figure()) and "<b>" not in json.dumps(found.figure())


def tune_a_cell(executor):
    from IPython.core.interactiveshell import InteractiveShell

    shell = InteractiveShell(user_ns={"pypto": pypto, "F32": F32})
    shell.run_cell(CELL, store_history=False).raise_error()
    arguments = shell.user_ns["from_a_cell"], *scale_arguments(512, 512)
    space = {**SPACE, "repeats": [1, 2]}
    found = tune(*arguments, space=space, executor=executor, budget_s=120)
    assert (found.stopped, len(found)) == ("exhausted", 17)
    assert results(found) == results(tune(*arguments, space=space))


def test_thread_pool(sweep):
    with ThreadPoolExecutor(2) as pool:
        found = tune(scale, *scale_arguments(512, 512), space=SPACE, executor=pool)
    assert results(found) == results(sweep)


@pytest.mark.full
def test_process_pool():
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        tune_a_cell(pool)


@pytest.mark.full
def test_dask_cluster():
    from distributed import Client, LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_port": 0}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
    ):
        tune_a_cell(client.get_executor())
