import pytest
import torch

import pypto
from pypto import experimental
from pypto.error import PyptoRtError
from tests.ops.harness import check, generator, label, launch, randint, randn, wrapping

DTYPES = [torch.float32, torch.float16, torch.int8]
DTYPES += [
    pytest.param(t, marks=pytest.mark.full)
    for t in (torch.bfloat16, torch.int16, torch.int32, torch.uint8)
]


def permutations(rows, size, keep):
    return torch.rand(rows, size, generator=generator()).argsort()[:, :keep].contiguous()


def updated(x, change):
    copy = x.clone()
    change(copy)
    return copy


ELEMENTWISE = {
    "gather": (
        lambda x, i, s: [x.gather(1, i), pypto.gather(x, -2, i), x[1:i]],
        lambda x, i, s: [x.gather(1, i.long()), x.gather(0, i.long()), x.gather(1, i.long())],
    ),
    "scatter": (
        lambda x, i, s: [x.scatter(1, i, s), x.scatter(0, i, 3), x],
        lambda x, i, s: [x.scatter(1, i.long(), s), x.scatter(0, i.long(), 3), x],
    ),
    "scatter with reduce": (
        lambda x, i, s: [x.scatter(0, i, s, reduce=how) for how in ("add", "multiply")],
        lambda x, i, s: [x.scatter_reduce(0, i.long(), s, how) for how in ("sum", "prod")],
    ),
    "scatter_": (
        lambda x, i, s: updated(x, lambda c: c.scatter_(1, i, s)),
        lambda x, i, s: x.scatter(1, i.long(), s),
    ),
    "index_select": (
        lambda x, i, s: [pypto.index_select(x, dim, i) for dim in (0, 1)],
        lambda x, i, s: [x[i.long()], x[:, i.long()]],
    ),
}


@pytest.mark.parametrize("dtype", DTYPES, ids=label)
def test_gathers_and_scatters(dtype):
    x, src = randint(0, 4, 7, 9, dtype=dtype), randint(1, 3, 5, 6, dtype=dtype, seed=1)
    check(ELEMENTWISE, x, permutations(5, 7, 4), src)


@pytest.mark.parametrize("rows", [5, 0])
def test_only_valid_indices_are_used(rows):
    x, src = randint(0, 9, 7, 9, dtype=torch.float32), randint(1, 3, 5, 6, dtype=torch.float32)
    check(ELEMENTWISE, x, permutations(rows, 7, 4).int(), src, partly=True)


def test_gather_keeps_wide_unsigned_values():
    case = (lambda x, i: x.gather(0, i), wrapping(lambda x, i: x[i]))
    check(
        {"gather": case},
        torch.tensor([1, 2**32 - 1, 2**31]).to(torch.uint32),
        torch.tensor([1, 2, 1, 0]),
    )


@pytest.mark.parametrize("partly", [False, True])
@pytest.mark.parametrize("dtype", DTYPES, ids=label)
def test_slices(dtype, partly):
    x, rows = randint(0, 9, 6, 4, 5, dtype=dtype), randint(0, 9, 3, 4, 5, dtype=dtype, seed=1)
    repeated, distinct = torch.tensor([3, 0, 3]), torch.tensor([2, -1, 0], dtype=torch.int32)
    distinct = distinct % 4 if partly else distinct

    def added(x, r, d, s):
        return x.index_add(0, r, s, alpha=2)

    cases = {
        "index_add": (
            lambda x, r, d, s: [
                added(x, r, d, s),
                pypto.index_add_ub(x, 0, r, s, alpha=2),
                updated(x, lambda c: c.index_add_(0, r, s, alpha=2)),
                updated(x, lambda c: pypto.index_add__ub(c, 0, r, s, alpha=2)),
                x,
            ],
            lambda x, r, d, s: [added(x, r, d, s)] * 4 + [x],
        ),
        "index_add inner": (
            lambda x, r, d, s: x.transpose(0, 2).index_add(-1, r, s.transpose(0, 2)),
        )
        * 2,
        "index_put_": (
            lambda x, r, d, s: [
                updated(x, lambda c: pypto.index_put_(c, (d,), s)),
                updated(x, lambda c: pypto.index_put_(c, (r, d), s.amax(1), accumulate=True)),
            ],
            lambda x, r, d, s: [x.index_put((d,), s), x.index_put((r, d), s.amax(1), True)],
        ),
        "index_select": (
            lambda x, r, d, s: pypto.index_select(x, 1, r),
            lambda x, r, d, s: x[:, r],
        ),
    }
    check(cases, x, repeated, distinct, rows, partly=partly)


@pytest.mark.parametrize("index_type", [torch.int16, torch.int64], ids=label)
@pytest.mark.parametrize("paged", [False, True])
def test_scatter_update_writes_valid_rows_that_are_in_range(paged, index_type):
    index = torch.tensor([[5, -1, 1], [11, 12, 2], [3, 4, 6]], dtype=index_type)
    cache, src = randint(0, 99, 12, 8, dtype=torch.int8), randint(-99, 0, 9, 8, dtype=torch.int8)
    expected = cache.clone()
    expected[[5, 11]] = src[[0, 3]]
    copy = torch.zeros_like(cache)

    def body(cache, index, src, count, same, copy):
        valid = pypto.view(index, [3, 3], [0, 0], valid_shape=[count[0], count[0]])
        result = pypto.scatter_update(cache, -2, valid, src)
        copy.move(result)
        same.move(result)

    pages, rows = (cache.view(3, 4, 1, 8), src.view(3, 3, 1, 8)) if paged else (cache, src)
    launch(body, pages, index, rows, torch.tensor([2]).int(), pages, copy.view_as(pages))
    assert torch.equal(cache, expected) and torch.equal(copy, expected)


@pytest.mark.parametrize("partly", [False, True])
def test_paged_gathers(partly):
    def rows(cache, tokens, table):
        return cache.view(6, 4, -1)[table[0, tokens[0] // 4], tokens[0] % 4]

    cases = {
        "ub": (lambda c, i, t: experimental.gather_in_ub(c, i, t, 4, -2), rows),
        "l1": (
            lambda c, i, t: experimental.gather_in_l1(
                c, i, t, 4, 6, is_b_matrix=True, is_trans=True
            ),
            lambda c, i, t: rows(c, i, t)[:, :6],
        ),
    }
    table = torch.tensor([[4, 0, 5]], dtype=torch.int32)
    check(cases, randn(24, 10, dtype=torch.bfloat16), randint(0, 12, 1, 9), table, partly=partly)


def test_dynamic_tensors_are_gathered_from_and_scattered_into():
    @pypto.jit
    def kernel(table: pypto.Tensor([pypto.DYNAMIC, 4]), index: pypto.Tensor(), out: pypto.Tensor()):
        rows = pypto.index_select(table, 0, index)
        out[:] = rows
        table.index_add_(0, index, rows)

    for size in (5, 40):
        table, index, out = randn(size, 4), torch.tensor([size - 1, 0]), torch.zeros(2, 4)
        before = table.clone()
        kernel(table, index, out)
        assert torch.equal(out, before[index])
        assert torch.equal(table, before.index_add(0, index, before[index]))


@pytest.mark.parametrize(
    ("name", "body"),
    [
        ("gather", lambda x, i: x.move(x.gather(0, i))),
        ("scatter_", lambda x, i: x.scatter_(0, i, 1.0)),
        ("one_hot", lambda x, i: i.move(pypto.one_hot(i, 4).sum(-1))),
    ],
)
def test_an_index_out_of_range_fails_the_launch(name, body):
    with pytest.raises(PyptoRtError, match=f"{name}: index 4 is out of range"):
        launch(body, randn(4), torch.tensor([0, 4, 1, 2]))
