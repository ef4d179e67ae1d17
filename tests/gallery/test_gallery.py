import dataclasses

import pytest
import torch

import pypto
from pypto.chips import get_chip
from pypto.compiler.ascend import AscendTarget
from pypto.compiler.driver import compile_program
from pypto_lab.gallery import EXAMPLES

SIZES = ["small", pytest.param("large", marks=pytest.mark.full)]


def run_and_check(example, arguments):
    expected = example.expected(arguments)
    with pytest.raises(AssertionError):
        example.check(arguments, expected)
    example.kernel(*arguments)
    example.check(arguments, expected)


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("name", EXAMPLES)
def test_a_kernel_matches_its_reference(name, size):
    run_and_check(EXAMPLES[name], EXAMPLES[name].arguments(size))


@pytest.mark.parametrize("arch", ["DAV_2201", "DAV_3510"])
@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("name", EXAMPLES)
def test_its_tiles_fit_the_chip(name, size, arch):
    call = EXAMPLES[name].kernel.trace(*EXAMPLES[name].arguments(size))
    plan = compile_program(call.specialization.program, AscendTarget(get_chip(arch)))
    assert [str(item) for item in plan.diagnostics if item.level == "error"] == []


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("softmax", {"rows": 1}),
        ("layer_norm_backward", {"rows": 64}),
        ("flash_attention", {"lengths": (128, 129, 127)}),
        ("flash_attention", {"causal": False}),
        ("paged_attention", {"lengths": (32, 33, 65)}),
        ("rope_cache", {"tokens": 1}),
        ("gated_delta_rule", {"lengths": (64, 65)}),
    ],
)
def test_other_sizes(name, changes):
    run_and_check(EXAMPLES[name], EXAMPLES[name].arguments(seed=1, **changes))


def test_unequal_query_and_key_blocks():
    example = EXAMPLES["flash_attention"]
    *tensors, config = example.arguments()
    run_and_check(example, (*tensors, dataclasses.replace(config, query_block=48, key_block=32)))


def test_the_simulator_gives_the_same_values():
    with pypto.backend("sim"):
        run_and_check(EXAMPLES["rope_cache"], EXAMPLES["rope_cache"].arguments())


def test_arguments_follow_the_seed_and_leave_the_generator_alone():
    before = torch.get_rng_state()
    first, again, other = (EXAMPLES["softmax"].arguments(seed=seed)[0] for seed in (1, 1, 2))
    assert torch.equal(first, again) and not torch.equal(first, other)
    assert torch.equal(before, torch.get_rng_state())
