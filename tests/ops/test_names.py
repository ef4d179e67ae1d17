import functools
import inspect
import operator
import pkgutil
import runpy
from pathlib import Path

import pytest
import torch

import pypto
from pypto.error import FeError
from pypto.language import ops
from tests.ops.harness import check, launch, randn

ROOT = Path(__file__).parents[2]
NAMES = Path(__file__).with_name("names.txt").read_text().split()
INSTANCES = {"Element": pypto.Element(pypto.DT_FP32, 1), "Tensor": pypto.Tensor([1], pypto.DT_FP32)}


def resolve(name):
    if name.startswith(("pypto.symbolic_scalar.", "pypto.frontend.parser.")):
        return pkgutil.resolve_name(name)
    _, first, *rest = name.split(".")
    start = INSTANCES[first] if rest and first in INSTANCES else getattr(pypto, first)
    return functools.reduce(getattr, rest, start)


def test_every_name_of_the_language_exists():
    missing = []
    for name in NAMES:
        try:
            resolve(name)
        except AttributeError:
            missing.append(name)
    assert not missing


def test_every_public_function_has_a_docstring_and_a_signature():
    public = [name for name in NAMES if "._" not in name and inspect.isroutine(resolve(name))]
    assert len(public) > 250
    assert not [name for name in public if not resolve(name).__doc__]
    assert list(inspect.signature(pypto.add).parameters) == ["input_tensor", "other"]


def test_the_reference_page_is_current():
    page = runpy.run_path(str(ROOT / "tools/operations_page.py"))["page"]()
    assert (ROOT / "docs/operations.md").read_text() == page, "run tools/operations_page.py"
    assert not [name for name in ops.__all__ if f"`{name}" not in page]


@pytest.mark.parametrize("name", [name for name in NAMES if "shmem" in name or "_pe" in name[-3:]])
def test_multi_device_operations_are_refused_by_name(name):
    with pytest.raises(FeError, match=f"{name.split('.')[-1]} is not supported"):
        launch(lambda x: resolve(name)(x, [0]), randn(4))


def test_a_tensor_is_hashable_and_equal_only_to_itself_outside_a_kernel():
    a, b = pypto.tensor([4]), pypto.tensor([4])
    assert len({a, b, a}) == 2
    assert a in [b, a] and a not in [b, None]


def test_methods_with_their_own_arguments():
    def in_place(x):
        same = x
        x += 1.0
        return same

    cases = {
        "where": (
            lambda x: [x.where(x > 0, 0.0), x.where(x > 0, 1.0, x)],
            lambda x: [x.where(x > 0, 0.0), x.where(x <= 0, 1.0)],
        ),
        "lrelu": (
            lambda x: [x.lrelu(0.5), x.lrelu(x, 0.5), x.lrelu(negative_slope=0.5)],
            lambda x: [x.maximum(x / 2)] * 3,
        ),
        "keywords": (
            lambda x: [x.permute(perm=[1, 0]), x.pad(pad=[0, 0]), x.reshape([-1])],
            lambda x: [x.T, x, x.flatten()],
        ),
        "+= only rebinds": (in_place, operator.pos),
        "op_wrapper": (pypto.operation.op_wrapper(pypto.neg), operator.neg),
    }
    check(cases, randn(3, 5))


def test_settings_without_effect_read_back(monkeypatch):
    for table in ("_global", "_pass_defaults", "_passes"):
        monkeypatch.setattr(pypto.language.configuration, table, {})
    key = pypto.PassConfigKey.KEY_DUMP_GRAPH
    pypto.set_global_config("codegen.parallel_compile", 4)
    assert pypto.get_global_config("codegen.parallel_compile") == 4
    assert pypto.get_pass_default_config(key, "unset") == "unset"
    pypto.set_pass_default_config(key, True)
    pypto.set_pass_config("strategy", "quiet", key, False)
    assert pypto.get_pass_config("strategy", "other", key, False) is True
    assert pypto.get_pass_configs("strategy", "quiet") == pypto.PassConfigs(dumpGraph=False)


def test_a_cache_policy_reads_back_on_its_own_tensor():
    marked, other, policy = pypto.tensor([4]), pypto.tensor([4]), pypto.CachePolicy.NONE_CACHEABLE
    marked.set_cache_policy(policy, True)
    assert marked.get_cache_policy(policy) and not other.get_cache_policy(policy)
    marked.set_cache_policy(policy, False)
    assert not marked.get_cache_policy(policy)


def test_a_scalar_is_a_constant_a_symbol_or_an_expression():
    n = pypto.SymbolicScalar("n")
    kinds = [
        [s.is_concrete(), s.is_symbol(), s.is_expression()]
        for s in ((n + 3 - n).simplify(), (n * 2 - n).simplify(), (n + 1).simplify())
    ]
    assert kinds == [[True, False, False], [False, True, False], [False, False, True]]
    assert (n + 3 - n).simplify().concrete() == 3


def test_as_variable_leaves_a_scalar_as_it_is():
    def advance(x):
        following = x[0] + 1
        assert following.as_variable() is None
        x[1] = following

    x = torch.tensor([4, 0], dtype=torch.int32)
    launch(advance, x)
    assert x.tolist() == [4, 5]


def test_compile_time_accumulates():
    before = pypto.pypto_impl.GetCompilerMonitorTotalElapsed()
    launch(lambda x: x.move(x.exp()), randn(4))
    assert pypto.pypto_impl.GetCompilerMonitorTotalElapsed() > before
