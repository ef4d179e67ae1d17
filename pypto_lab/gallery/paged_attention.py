"""One decoding step of grouped-query attention over a paged key and value cache.

Row `r` of `page_table` lists, in order, the pages that hold request `r`'s `lengths[r]` tokens.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

import pypto
from pypto_lab.gallery import online_softmax
from pypto_lab.gallery.example import Example

Heads = pypto.Tensor([pypto.DYNAMIC, pypto.STATIC, pypto.STATIC])  # requests, heads, head size
Cache = pypto.Tensor([pypto.DYNAMIC, ...])  # pages, page size, key heads, head size
Table = pypto.Tensor([pypto.DYNAMIC, pypto.DYNAMIC], pypto.DT_INT32)
Lengths = pypto.Tensor([pypto.DYNAMIC], pypto.DT_INT32)


@dataclass(frozen=True)
class Config:
    pages_per_step: int = 2
    vector_tile: tuple[int, int] = (32, 256)
    cube_tile: tuple[int, int, int] = (16, 128, 128)


@pypto.jit
def paged_attention(
    q: Heads,
    k_cache: Cache,
    v_cache: Cache,
    page_table: Table,
    lengths: Lengths,
    out: Heads,
    config: Config = Config(),
) -> None:
    requests, heads, size = q.shape
    pages, page_size, key_heads, _ = k_cache.shape
    group = heads // key_heads
    step = config.pages_per_step * page_size
    q_rows = pypto.reshape(q, [requests * heads, size], inplace=True)
    out_rows = pypto.reshape(out, [requests * heads, size], inplace=True)
    k_rows = pypto.reshape(k_cache, [pages * page_size, key_heads * size], inplace=True)
    v_rows = pypto.reshape(v_cache, [pages * page_size, key_heads * size], inplace=True)
    pypto.set_vec_tile_shapes(*config.vector_tile)
    pypto.set_cube_tile_shapes(*[[side, side] for side in config.cube_tile])

    def collect(
        cache: pypto.Tensor, request: pypto.SymInt, head: pypto.SymInt, position: pypto.SymInt
    ) -> pypto.Tensor:
        """One head's rows for a step's tokens, brought together from their pages."""
        length = lengths[request]
        together = pypto.tensor([step, size], cache.dtype)
        for slot in range(config.pages_per_step):
            page = page_table[request, min(position + slot * page_size, length - 1) // page_size]
            rows = pypto.view(cache, [page_size, size], [page * page_size, head * size])
            pypto.assemble(rows, [slot * page_size, 0], together)
        valid = [min(length - position, step), size]
        return pypto.view(together, [step, size], [0, 0], valid_shape=valid)

    for request in pypto.loop(requests, name="requests"):
        # Batches are padded with empty requests, whose output is left alone.
        if lengths[request] > 0:
            for head in pypto.loop(key_heads, name="key heads"):
                row = request * heads + head * group
                queries = q_rows[row : row + group, :]
                running = online_softmax.declare(group, size)
                for position in pypto.loop(0, lengths[request], step, name="pages"):
                    keys = collect(k_rows, request, head, position)
                    values = collect(v_rows, request, head, position)
                    scores = pypto.matmul(queries, keys, pypto.DT_FP32, b_trans=True) * size**-0.5
                    online_softmax.absorb(running, scores, values, pypto.is_loop_begin(position))
                out_rows[row:, :] = pypto.cast(running.output / running.total, out.dtype)


def reference(
    q: torch.Tensor,
    k_cache: torch.Tensor,
    v_cache: torch.Tensor,
    page_table: torch.Tensor,
    lengths: torch.Tensor,
    out: torch.Tensor,
    config: Config = Config(),
) -> None:
    _, page_size, key_heads, size = k_cache.shape
    for request, length in enumerate(lengths.tolist()):
        if length > 0:
            pages = page_table[request, : -(-length // page_size)]
            keys, values = (
                cache[pages].flatten(0, 1)[None, :length].transpose(1, 2).float()
                for cache in (k_cache, v_cache)
            )
            queries = q[request].view(1, key_heads, -1, size).float()
            attended = torch.nn.functional.scaled_dot_product_attention(queries, keys, values)
            out[request] = attended.reshape(-1, size)


def make_arguments(
    lengths: Sequence[int],
    heads: int,
    key_heads: int,
    head_size: int,
    page_size: int,
    dtype: torch.dtype = torch.float16,
) -> tuple[Any, ...]:
    counts = [-(-length // page_size) for length in lengths]
    pages = sum(counts) + 3
    shuffled = torch.randperm(pages, dtype=torch.int32)[: sum(counts)].split(counts)
    table = torch.nn.utils.rnn.pad_sequence(list(shuffled), batch_first=True, padding_value=-1)
    q = torch.randn(len(lengths), heads, head_size).to(dtype)
    caches = [torch.randn(pages, page_size, key_heads, head_size).to(dtype) for _ in range(2)]
    used = torch.tensor(lengths, dtype=torch.int32)
    return q, *caches, table, used, torch.zeros_like(q), Config()


EXAMPLE = Example(
    "paged_attention",
    paged_attention,
    reference,
    make_arguments,
    sizes={
        "small": {
            "lengths": (150, 1, 0, 64),
            "heads": 8,
            "key_heads": 2,
            "head_size": 64,
            "page_size": 32,
        },
        "large": {
            "lengths": tuple(range(200, 4000, 243)),
            "heads": 32,
            "key_heads": 4,
            "head_size": 128,
            "page_size": 128,
        },
    },
    rtol=2e-3,
    atol=1e-3,
)
