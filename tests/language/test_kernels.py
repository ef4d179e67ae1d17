import concurrent.futures
import dataclasses
import importlib.util
import subprocess
import sys
import types

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import pypto
from pypto.error import FeError, ParserError, PyptoGeneralError

ANY = pypto.Tensor()
FACTOR = 2.0


@pypto.jit
def add(a: ANY, b: ANY, out: ANY):
    out[:] = a + b


def result_of(kernel, *constants):
    out = torch.zeros(1)
    kernel(out, *constants)
    return out.item()


def filled(number):
    return pypto.full([1], float(number), pypto.DT_FP32)


def program_of(kernel, *args):
    return kernel.trace(*args).specialization.program


def test_only_static_sizes_retrace():
    @pypto.jit
    def kernel(x: pypto.Tensor([pypto.DYNAMIC, pypto.STATIC], pypto.DT_FP32)):
        x[0:, :] = x[0:1, :] + 1.0

    first = program_of(kernel, torch.ones(2, 3))
    assert program_of(kernel, torch.ones(9, 3)) is first
    assert program_of(kernel, torch.ones(2, 4)) is not first


def test_a_named_size_is_bound_in_the_body():
    n = pypto.frontend.dynamic("N")

    @pypto.jit
    def count(x: pypto.Tensor[[n], pypto.DT_INT32]):
        x[0] = n + pypto.SymbolicScalar("never_bound")

    x = torch.zeros(5, dtype=torch.int32)
    count(x)
    assert x[0] == 5


@dataclasses.dataclass
class Config:
    sizes: list

    def total(self):
        return sum(self.sizes) * FACTOR


def test_nothing_that_a_trace_read_goes_stale(monkeypatch):
    config, table, array, closed = Config([1]), {"k": 0}, np.zeros(1), 0
    module = types.ModuleType("settings")
    module.extra = 0

    def helper():
        return 0

    @pypto.jit
    def kernel(out: ANY):
        out[:] = filled(config.total() + table["k"] + array[0] + closed + helper() + module.extra)

    results = [result_of(kernel)]
    monkeypatch.setitem(globals(), "FACTOR", 3.0)
    results.append(result_of(kernel))
    config.sizes.append(1)
    results.append(result_of(kernel))
    table["k"] = 1
    results.append(result_of(kernel))
    array[0] = 1
    results.append(result_of(kernel))
    closed = 1
    results.append(result_of(kernel))

    def helper():  # noqa: F811
        return 1

    results.append(result_of(kernel))
    module.extra = 1
    results.append(result_of(kernel))
    monkeypatch.setattr(Config, "total", lambda self: 100)
    results.append(result_of(kernel))
    assert results == [2, 3, 6, 7, 8, 9, 10, 11, 105]
    assert program_of(kernel, torch.zeros(1)) is program_of(kernel, torch.zeros(1))


def test_constants_are_compared_by_type_and_value():
    @pypto.jit
    def kernel(out: ANY, item):
        out[:] = filled(item.total() if isinstance(item, Config) else len(repr(item)))

    config = Config([1])
    assert [result_of(kernel, x) for x in (1, 1.0, True, 0.0, -0.0, config)] == [1, 3, 4, 3, 4, 2]
    config.sizes[0] = 4
    assert result_of(kernel, config) == 8


def test_options_and_the_chip_retrace(monkeypatch):
    @pypto.jit
    def kernel(out: ANY):
        out[:] = filled(sum(pypto.get_vec_tile_shapes()) + int(pypto.platform.npuarch[4:]))

    assert result_of(kernel) == 2201
    with pypto.options(vec_tile_shapes=[8]):
        assert result_of(kernel) == 2209
    monkeypatch.setattr(pypto.platform, "npuarch", "DAV_3510")
    assert result_of(kernel) == 3510


def test_threads_have_their_own_option_scopes():
    @pypto.jit
    def kernel(out: ANY):
        out[:] = filled(pypto.get_vec_tile_shapes()[0])

    def launch(size):
        with pypto.options(vec_tile_shapes=[size]):
            return result_of(kernel)

    sizes = [1, 2, 3, 4, 5, 6] * 10
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert list(pool.map(launch, sizes)) == sizes


def test_runtime_options_are_held_by_reference():
    runtime = {"run_mode": pypto.RunMode.NPU}
    kernel = pypto.jit(runtime_options=runtime)(add.__wrapped__)
    runtime["run_mode"] = pypto.RunMode.SIM
    assert kernel.trace(*torch.ones(3, 2)).run_mode == pypto.RunMode.SIM


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"typo": 1}, "key: runtime.typo does not exist."),
        ({"device_sched_mode": "1"}, "Option 'runtime.device_sched_mode' has invalid type"),
        ({"run_mode": 2}, "2 is not among 0 to 1"),
    ],
)
def test_bad_options_are_refused(given, message):
    with pytest.raises(FeError, match=message):
        pypto.jit(runtime_options=given)


@pytest.mark.parametrize(
    ("imported", "edited"),
    [
        ("x + 1.0", "x - 1.0"),
        ("x + 1", "x + 2"),
        ("x.sin().cos()", "x.cos().sin()"),
        ("x + (x is not None)", "x + (x is None)"),
        ("x + (x.dim or 5)", "x + (x.dim and 5)"),
    ],
)
def test_an_edited_file_does_not_change_an_imported_helper(tmp_path, imported, edited):
    path = tmp_path / "helpers.py"
    path.write_text(f"def bump(x):\n    return {imported}\n")
    spec = importlib.util.spec_from_file_location("helpers", path)
    helpers = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(helpers)
    path.write_text(f"def bump(x):\n    return {edited}\n")

    @pypto.jit
    def kernel(out: ANY):
        out[:] = helpers.bump(out)

    assert result_of(kernel) == 1


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.randn(6, 4).T,
        lambda: torch.randn(8, 12)[::2, 1::2],
        lambda: torch.randn(30)[3:27].view(4, 6),
        lambda: torch.nn.Parameter(torch.randn(4, 6)),
        lambda: np.random.default_rng(0).random((4, 6), np.float32),
        lambda: np.random.default_rng(0).random((4, 6), np.float32)[::-1],
    ],
)
def test_any_layout_is_read_and_written(make):
    a, out = make(), make()
    add(a, torch.ones(1, 1).expand(4, 6), out)
    assert_close(torch.tensor(out.tolist()), torch.tensor(a.tolist()) + 1)


def test_a_tensor_without_axes_has_one_element():
    out = torch.tensor(0.0)
    add(torch.tensor(1.0), torch.tensor(2.0), out)
    assert out == 3


@pytest.mark.parametrize(
    "views",
    [
        lambda m: (m[:-1], m[1:]),
        lambda m: (m, m.T),
        lambda m: (m[:, ::2], m[:, 1::2]),
        lambda m: (m.numpy()[2:], m[:-2]),
    ],
)
def test_overlapping_arguments_see_each_statement_in_order(views):
    @pypto.jit
    def kernel(a: ANY, b: ANY):
        a[:] = b + 1.0
        b[:] = a * b

    memory = torch.randn(130, 130)
    expected = memory.clone()
    a, b = map(torch.as_tensor, views(expected))
    a.copy_(b + 1)
    b.copy_(a * b)
    kernel(*views(memory))
    assert_close(memory, expected)


def test_overlapping_dynamic_arguments_keep_their_own_sizes():
    rows = pypto.Tensor([pypto.DYNAMIC])

    @pypto.jit
    def sizes(a: rows, b: rows):
        a[0] = 10 * a.shape[0] + b.shape[0]

    x = torch.zeros(8, dtype=torch.int32)
    for a, b in [(4, 4), (4, 8), (5, 5)]:
        sizes(x[:a], x[:b])
        assert x[0] == 10 * a + b


def read_only():
    return np.broadcast_to(np.zeros((2, 2), np.float32), (2, 2))


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (lambda x: (x,), "got no out"),
        (lambda x: (x, x, 1, 2), "too many positional"),
        (lambda x: (x, x, x), "no tensor annotation"),
        (lambda x: ([1.0], x), "must be a dense torch tensor"),
        (lambda x: (x.half(), x), "does not match the dtype"),
        (lambda x: (x[:1], x), "does not match the shape"),
        (lambda x: (x[None], x), "does not match the shape"),
        (lambda x: (x, torch.zeros(1).expand(2, 2)), "share memory"),
        (lambda x: (x, read_only()), "read-only"),
    ],
)
def test_bad_arguments_are_refused_before_any_write(args, message):
    @pypto.jit
    def kernel(x: pypto.Tensor([2, 2], pypto.DT_FP32), out: ANY, step=1.0):
        out[:] = x + step

    x = torch.zeros(2, 2)
    with pytest.raises(FeError, match=message):
        kernel(*args(x))
    assert not x.any()


def test_autograd_sees_a_write():
    x = torch.ones(3, requires_grad=True)
    y = x.exp()
    add(torch.ones(3), torch.ones(3), y)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_kernels_work_inside_torch():
    @torch.library.custom_op("pypto_test::double", mutates_args=())
    def double(x: torch.Tensor) -> torch.Tensor:
        out = torch.empty_like(x)
        add(x, x, out)
        return out

    double.register_fake(torch.empty_like)

    class Double(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return double(x)

        @staticmethod
        def backward(ctx, gradient):
            return double(gradient)

    def model(x):
        out = torch.empty_like(x)
        add(x.sin(), x, out)
        return double(out).cos()

    x = torch.randn(5, requires_grad=True)
    Double.apply(x).sum().backward()
    assert_close(x.grad, torch.full((5,), 2.0))
    x = x.detach()
    assert_close(torch.compile(model, backend="aot_eager")(x), (2 * (x.sin() + x)).cos())


def test_a_tensor_parameter_is_positional():
    def kernel(x: ANY, *, out: ANY):
        out[:] = x

    with pytest.raises(ParserError, match="`out` must be one positional parameter"):
        pypto.jit(kernel)


def test_a_return_is_refused():
    @pypto.jit
    def kernel(x: ANY):
        return x + 1.0

    with pytest.raises(ParserError, match=r"(?s)Return statements are not allowed.*return x \+ 1"):
        kernel(torch.ones(1))


def test_any_other_exception_names_the_users_line():
    @pypto.jit
    def kernel(x: pypto.Tensor([pypto.DYNAMIC])):
        for _ in range(x.shape[0]):
            pass

    with pytest.raises(PyptoGeneralError, match=r"(?s)only at run time.*in range\(x.shape"):
        kernel(torch.ones(1))


def test_a_script_gets_a_short_traceback(tmp_path):
    script = tmp_path / "mistake.py"
    script.write_text(
        "import pypto, torch\n"
        "@pypto.jit\n"
        "def k(a: pypto.Tensor(), b: pypto.Tensor()):\n"
        "    a[:] = a + b\n"
        "k(torch.ones(2), torch.ones(2).half())\n"
    )
    errors = subprocess.run([sys.executable, script], capture_output=True, text=True).stderr
    assert errors.endswith("line 4, in k\n    a[:] = a + b\n")
    assert len(errors.splitlines()) <= 10
