import linecache

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import pypto
from pypto import Tensor
from tests.timing import kernels
from tests.timing.kernels import latency, matmul_operands, meta, simulate


def exp(x: Tensor(), out: Tensor(), tile=()):
    if tile:
        pypto.set_vec_tile_shapes(*tile)
    out[:] = pypto.exp(x)


def line_of(source):
    return linecache.getline(source.file, source.line).strip()


def fixed(run, diagnostic):
    return run.retile({diagnostic.site: diagnostic.suggestion})


def test_the_ub_is_judged_by_one_clipped_operand():
    operands = meta(1024, 128), meta(1024, 128)
    assert not simulate(exp, *operands, tile=(384, 128)).diagnostics
    assert not simulate(exp, *operands, tile=(384, 4096, 7)).diagnostics
    assert not simulate(exp, *operands, tile=(400, 128), chip="DAV_3510").diagnostics
    run = simulate(exp, *operands, tile=(400, 128))
    (error,) = run.diagnostics
    assert (error.level, line_of(error.source)) == ("error", "out[:] = pypto.exp(x)")
    for part in ("UB", "204,800 bytes", "196,608", "pypto.set_vec_tile_shapes(256, 128) fits"):
        assert part in error.message
    assert not fixed(run, error).diagnostics


def test_operands_that_only_overflow_together_spill():
    operands = [meta(4096, 128) for _ in range(3)]
    run = simulate(kernels.add, *operands, tile=(384, 128))
    (hint,) = run.diagnostics
    assert hint.level == "hint" and "spills" in hint.message
    better = fixed(run, hint)
    assert not better.diagnostics
    assert run.bytes_moved > better.bytes_moved == 3 * 4096 * 128 * 4
    assert run.timeline.latency_us > better.timeline.latency_us


def test_rows_that_wait_for_a_reduction_count_at_full_length():
    run = simulate(kernels.softmax, meta(256, 8192), meta(256, 8192), tile=(32, 256))
    (hint,) = run.diagnostics
    assert hint.level == "hint" and not fixed(run, hint).diagnostics
    assert not simulate(kernels.row_sums, meta(256, 8192), meta(256, 1), tile=(32, 256)).diagnostics


@pytest.mark.parametrize(("tile", "words"), [((), "none is set"), ((64,), "the tile has 1")])
def test_a_missing_or_short_vector_tile_is_an_error_but_still_runs(tile, words):
    x, out = torch.rand(40, 64), torch.zeros(40, 64)
    run = simulate(exp, x, out, tile=tile)
    assert words in run.diagnostics.errors[0].message
    assert run.timeline.latency_us > 0
    torch.testing.assert_close(out, x.exp())


def test_moving_data_needs_no_tile_and_no_alignment():
    def move(x: Tensor(), out: Tensor()):
        out[:] = pypto.reshape(x, out.shape)

    assert not simulate(move, meta(512, 512), meta(256, 1024)).diagnostics
    assert not simulate(exp, meta(64, 60), meta(64, 60), tile=(64, 30)).diagnostics


@pytest.mark.parametrize(
    ("tile", "words"),
    [
        (([512, 512], [128, 128], [64, 64]), "L0A: the cube tile set on line {} takes 131,072"),
        (([64, 64], [256, 256], [256, 256]), "overflows L0B"),
        (([256, 256], [64, 64], [256, 256]), "overflows L0C"),
        (([64, 64], [24, 48], [64, 64]), "k is 24, and must be a multiple of 16"),
        (([48, 64], [64, 64], [64, 64]), "m is 48, and must divide its L1 size, 64"),
    ],
)
def test_cube_errors(tile, words):
    run = simulate(kernels.matmul, *matmul_operands(1024, 1024, 1024), tile=tile)
    (error,) = run.diagnostics.errors
    assert words.format(error.site.source.line) in error.message
    assert "pypto.matmul" in line_of(error.source)
    assert not fixed(run, error).diagnostics


def test_cube_tiles_are_clipped_and_judged_per_chip():
    tile = ([256, 256], [64, 64], [256, 256])
    assert not simulate(kernels.matmul, *matmul_operands(128, 512, 512), tile=tile).diagnostics
    operands = matmul_operands(512, 512, 512)
    assert not simulate(kernels.matmul, *operands, tile=tile, chip="DAV_3510").diagnostics
    assert not simulate(kernels.matmul, *operands, tile=([1, 1], [64, 64], [64, 64])).diagnostics


def test_an_l1_overflow_is_a_hint_that_costs_time():
    operands = matmul_operands(1024, 8192, 1024)
    run = simulate(kernels.matmul, *operands, tile=([128, 128], [64, 4096], [256, 256]))
    (hint,) = run.diagnostics
    assert hint.level == "hint" and "L1" in hint.message
    assert run.timeline.latency_us > 1.5 * latency(kernels.matmul, *operands)


sides = st.tuples(st.integers(1, 600), st.integers(1, 1500)).map(sorted)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(sides, sides, sides, st.sampled_from([torch.float16, torch.float32, torch.int8]))
def test_a_suggested_cube_tile_always_fits(m, k, n, dtype):
    out = torch.int32 if dtype is torch.int8 else dtype
    run = simulate(kernels.matmul, *matmul_operands(700, 3000, 900, dtype, out), tile=(m, k, n))
    for diagnostic in run.diagnostics:
        assert not fixed(run, diagnostic).diagnostics


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.integers(1, 600), st.integers(1, 5000), st.sampled_from([torch.float16, torch.float32]))
def test_a_suggested_vector_tile_always_fits(rows, columns, dtype):
    operands = [meta(500, 4000, dtype=dtype) for _ in range(2)]
    run = simulate(kernels.softmax, *operands, tile=(rows, columns))
    for diagnostic in run.diagnostics:
        assert not fixed(run, diagnostic).diagnostics


@pytest.mark.parametrize(
    "operation",
    [
        lambda x: pypto.interleave(x, x)[0],
        lambda x: pypto.sort32(x, -1),
        lambda x: pypto.quant_mx(x)[0],
    ],
    ids=["interleave", "sort32", "quant_mx"],
)
def test_operations_that_regroup_axes_keep_the_size_of_the_tile(operation):
    def body(x: Tensor(), out: Tensor()):
        pypto.set_vec_tile_shapes(32, 128)
        out[:] = pypto.view(operation(x), [256, 256], [0, 0])

    run = simulate(body, meta(256, 256), meta(256, 256))
    assert not run.diagnostics
    assert len(run.topology) < 400


def through_nibbles(x):
    pairs = pypto.cast(pypto.cast(x, pypto.DT_FP4_E2M1), pypto.DT_FP4_E2M1X2)
    return pypto.cast(pypto.cast(pairs, pypto.DT_FP4_E2M1), pypto.DT_FP32)


@pytest.mark.parametrize(
    ("name", "operation"),
    [
        ("cast", lambda x, flags, bits: pypto.cast(flags, pypto.DT_FP32)),
        ("cast", lambda x, flags, bits: through_nibbles(x)),
        ("where", lambda x, flags, bits: pypto.where(flags, x, 0.0)),
        ("where", lambda x, flags, bits: pypto.where(bits, x, 0.0)),
    ],
    ids=["cast", "packing cast", "where", "where on bits"],
)
def test_casts_and_selections_need_a_size_for_each_axis(name, operation):
    def body(x: Tensor(), flags: Tensor(), bits: Tensor(), out: Tensor()):
        pypto.set_vec_tile_shapes(64)
        out[:] = operation(x, flags, bits)

    flags, bits = meta(64, 256, dtype=torch.bool), meta(64, 32, dtype=torch.uint8)
    run = simulate(body, meta(64, 256), flags, bits, meta(64, 256))
    assert f"{name} needs a tile size for each of its 2 axes" in run.diagnostics.errors[0].message
    assert not run.retile({0: (32, 64)}).diagnostics


def test_a_view_as_another_dtype_needs_no_tile():
    def body(x: Tensor(), out: Tensor()):
        out[:] = pypto.view(pypto.view(x, dtype=pypto.DT_INT4), dtype=pypto.DT_UINT8)

    assert not simulate(body, *[meta(64, 64, dtype=torch.uint8) for _ in range(2)]).diagnostics


@pytest.mark.parametrize("tile", [(64, 64), (32, 128), (128, 128)])
def test_following_a_hint_about_long_rows_saves_time(tile):
    run = simulate(kernels.softmax, meta(4096, 4096), meta(4096, 4096), tile=tile)
    (hint,) = run.diagnostics
    assert "spills to memory" in str(run.explanation)
    assert fixed(run, hint).timeline.latency_us < 0.8 * run.timeline.latency_us


def test_an_unknown_chip_lists_the_known_ones_by_their_product_names():
    with pytest.raises(pypto.error.FeError, match=r"'910B'.*DAV_2201 \(910B"):
        simulate(exp, meta(8, 8), meta(8, 8), chip="910B")
