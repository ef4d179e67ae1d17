import pickle

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from pypto.ir import scalars
from pypto.ir.scalars import INT_MAX, INT_MIN, Var

VARS = (Var("small", 0, 7), Var("word", -(2**31), 2**31 - 1), Var("any"))
EDGES = [0, 1, -1, 2, 8, -8, 2**31, 2**62, INT_MAX, INT_MIN]


def truncate(a, b):
    return 0 if b == 0 else abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


RULES = {
    "add": (lambda a, b: a + b,) * 2,
    "sub": (lambda a, b: a - b,) * 2,
    "mul": (lambda a, b: a * b,) * 2,
    "div": (scalars.div, truncate),
    "mod": (scalars.mod, lambda a, b: b and a - truncate(a, b) * b),
    "min": (scalars.minimum, min),
    "max": (scalars.maximum, max),
    "lt": (scalars.less, lambda a, b: int(a < b)),
    "eq": (scalars.equal, lambda a, b: int(a == b)),
    "clamp": (scalars.clamp, lambda a, b: min(max(a, 0), b)),
}
trees = st.recursive(
    st.sampled_from([*VARS, *VARS, *VARS, *EDGES]),
    lambda inner: st.tuples(st.sampled_from(list(RULES)), inner, inner),
    max_leaves=10,
)


def build(tree, known=None):
    if isinstance(tree, tuple):
        result = RULES[tree[0]][bool(known)](*(build(side, known) for side in tree[1:]))
        return scalars.wrap(result) if isinstance(result, int) else result
    return known[tree] if known and isinstance(tree, Var) else tree


@settings(derandomize=True, max_examples=1000, deadline=None)
@given(
    trees, st.sampled_from([0, 3, 7]), st.sampled_from([-(2**31), -3, 0, 9]), st.sampled_from(EDGES)
)
def test_simplifying_never_changes_a_value(tree, small, word, anything):
    known = dict(zip(VARS, (small, word, anything), strict=True))
    expression, expected = build(tree), build(tree, known)
    low, high = scalars.bounds(expression)
    assert low <= expected <= high
    assert scalars.substitute(expression, known) == expected
    assert (
        scalars.evaluate_arrays(expression, {v: np.int64(x) for v, x in known.items()}) == expected
    )


def test_what_slices_and_tiles_rely_on():
    i, n = Var("i", 0, 3), Var("n", 0, 2**40)
    assert (i + 1) * n - i * n is n
    assert scalars.clamp(32 - 8 * i, 8) == 8
    assert scalars.at_least(scalars.clamp(n, 8), scalars.minimum(scalars.clamp(n, 8), n - i))
    assert scalars.div(n * 64, 16) is n * 4


def test_expressions_stay_interned_through_pickling():
    n = Var("n")
    copy, expression = pickle.loads(pickle.dumps((n, scalars.clamp(n - 3, 8))))
    assert expression is scalars.clamp(copy - 3, 8)
