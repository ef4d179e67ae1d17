"""Second names for a tensor, under loops and branches that rebind them."""

import contextlib
import linecache
import math
import random
import types

import pytest
import torch

import pypto
from pypto.error import FeError
from pypto.ir.interpreter import interpret

ANY = pypto.Tensor()
ROWS = pypto.Tensor([pypto.DYNAMIC])


def ints(*numbers):
    return torch.tensor(numbers, dtype=torch.int32)


def reads_the_rebound_name(x: ANY, n: ANY):
    a = b = x + 1.0
    for _ in pypto.loop(n[0]):
        b = b * 2.0
    a[:] = a * 3.0
    x[:] = b


def writes_the_rebound_name(x: ANY, n: ANY):
    a = b = x + 1.0
    if n[0]:
        b = b * 2.0
    b[0:] = x
    x[:] = a


def writes_a_parameter_first(x: ANY, n: ANY):
    b = x
    for _ in pypto.loop(n[0]):
        x[:] = x + 1.0
        b = b * 2.0


@pytest.mark.parametrize(
    ("function", "names", "line"),
    [
        (reads_the_rebound_name, "`b` and `a`", "x[:] = b"),
        (writes_the_rebound_name, "`a` and `b`", "x[:] = a"),
        (writes_a_parameter_first, "`b` and `x`", "b = b * 2.0"),
    ],
)
def test_a_read_that_could_miss_a_write_is_refused(function, names, line):
    with pytest.raises(FeError, match=f"whether {names} are one tensor.*pypto.clone") as caught:
        pypto.jit(function)(torch.ones(2), ints(0))
    assert line in str(caught.value)


@pytest.mark.parametrize("steps", [0, 1, 4])
@pytest.mark.parametrize("annotation", [ANY, ROWS])
def test_two_buffers_take_turns(run, annotation, steps):
    @pypto.jit
    def sweep(x: annotation, n: ANY, out: ANY):
        front, back = pypto.tensor(), pypto.tensor()
        for row in pypto.loop(2):
            front[:], back[:] = x, x
            source, target = front, back
            for _ in pypto.loop(n[0]):
                target[0:] = source[0:2] * 2.0
                source, target = target, source
            out[row] = source[0:2]

    out = torch.zeros(2, 2)
    run(sweep, torch.ones(2), ints(steps), out)
    assert (out == 2**steps).all()


@pytest.mark.parametrize("steps", [0, 3])
def test_a_state_is_written_back_and_read_again(run, steps):
    @pypto.jit
    def advance(state: ANY, n: ANY, out: ANY):
        h = state
        for _ in pypto.loop(n[0]):
            h = h * 2.0
        state[:] = h
        out[:] = h + state

    out = torch.zeros(2)
    run(advance, torch.ones(2), ints(steps), out)
    assert (out == 2 * 2**steps).all()


class Slot:
    """Python's own answer: an object that holds a number, NaN until it is written."""

    shape = (1,)

    def __init__(self, number=math.nan):
        self.memory = [number]

    def __add__(self, other):
        return Slot(self.memory[0] + other)

    def __getitem__(self, key):
        return self

    def __setitem__(self, key, value):
        self.memory[0] = value.memory[0]


def aliased(slot, shape, inplace):
    alias = Slot()
    alias.memory = slot.memory
    return alias


IN_PYTHON = types.SimpleNamespace(
    loop=range, clone=lambda slot: slot + 0, tensor=lambda shape: Slot(), reshape=aliased
)
STATEMENTS = [
    *["{0} = {1}", "{0} = pypto.clone({1})", "{0}, {1} = {1}, {0}"] * 2,
    *["{2}[:] = {1}", "{2}[0:] = {3}[0:1] + {4}", "{2}[0:] = {3}[0:1] + {4}"] * 2,
    "{0} = x",
    "{0} = {1} = pypto.clone({3})",
    "{0} = pypto.reshape({1}, x.shape, inplace=True)",
    "out[0:] = {3}[0:1]",
]


def random_lines(rng, depth=0):
    for _ in range(rng.randint(1, 3)):
        flag = f"n[{rng.randrange(3)}]"
        headers = [[f"if {flag}:"], [f"if {flag}:", "else:"], [f"for _ in pypto.loop({flag}):"]]
        if depth < 2 and rng.random() < 0.45:
            for header in rng.choice([*headers, ["for _ in pypto.loop(2):"]]):
                yield header
                yield from (f"    {line}" for line in random_lines(rng, depth + 1))
        else:
            names = *rng.sample("abc", 2), rng.choice("aabbccx"), rng.choice("abcx")
            yield rng.choice(STATEMENTS).format(*names, float(rng.randint(1, 99)))


def agrees_with_python(seed):
    """False if the random kernel is refused."""
    rng = random.Random(seed)
    lines = [
        "a = pypto.clone(x)",
        f"b = {rng.choice(['a', 'pypto.clone(x)', 'pypto.tensor(x.shape)'])}",
        f"c = {rng.choice(['b', 'pypto.clone(x)', 'pypto.tensor(x.shape)'])}",
        *random_lines(rng),
        *random_lines(rng),
        f"last[0:] = {rng.choice('abc')}[0:1]",
    ]
    text = "\n    ".join(["def kernel(x: X, out: ANY, last: ANY, n: ANY):", *lines]) + "\n"
    file = f"<twins {seed}>"
    linecache.cache[file] = (len(text), None, text.splitlines(True), file)
    names = {"ANY": ANY, "X": rng.choice([ANY, ANY, ROWS])}
    ours, python = ({**names, "pypto": module} for module in (pypto, IN_PYTHON))
    for namespace in (ours, python):
        exec(compile(text, file, "exec"), namespace)
    kernel = pypto.jit(ours["kernel"])
    with contextlib.suppress(FeError):
        for n in [(0, 0, 0), (1, 1, 1), *(rng.choices(range(4), k=3) for _ in range(4))]:
            tensors, slots = [torch.ones(1) for _ in range(3)], [Slot(1.0) for _ in range(3)]
            call = kernel.trace(*tensors, ints(*n))
            interpret(call.specialization.program, call.arguments)
            python["kernel"](*slots, n)
            for tensor, (number,) in zip(tensors, (slot.memory for slot in slots), strict=True):
                assert math.isnan(number) or tensor.item() == number, f"{n}\n{text}"
        return True
    return False


def test_random_kernels_give_pythons_values_or_are_refused():
    assert sum(map(agrees_with_python, range(150))) > 50
