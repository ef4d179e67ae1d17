"""What comes before attention: RMS norm and rotary embedding of queries and keys, then the write
of keys and values to their slots in a paged cache.

Callers pass each cache twice, as input and as output.
"""

from dataclasses import dataclass
from typing import Any

import torch

import pypto
from pypto_lab.gallery.example import Example

Heads = pypto.Tensor([pypto.DYNAMIC, pypto.STATIC, pypto.STATIC])  # tokens, heads, head size
Gain = pypto.Tensor([pypto.STATIC], pypto.DT_FP32)
Angles = pypto.Tensor([pypto.DYNAMIC, 1, pypto.STATIC], pypto.DT_FP32)  # half a head wide
Slots = pypto.Tensor([pypto.DYNAMIC, 1], pypto.DT_INT32)
Cache = pypto.Tensor([pypto.STATIC, pypto.STATIC, 1, pypto.STATIC])  # pages, page size, 1, row


@dataclass(frozen=True)
class Config:
    epsilon: float = 1e-6
    unroll: tuple[int, ...] = (32, 4)
    head_tile: tuple[int, int, int] = (2, 16, 128)
    cache_tile: tuple[int, int, int, int] = (16, 1, 1, 1024)


def normalise(x: pypto.Tensor, gain: pypto.Tensor, epsilon: float) -> pypto.Tensor:
    size = x.shape[-1]
    wide = pypto.cast(x, pypto.DT_FP32)
    mean_square = pypto.sum(wide * wide, -1, keepdim=True) * (1.0 / size)
    return wide * pypto.rsqrt(mean_square + epsilon) * pypto.reshape(gain, [1, 1, size])


def rotate(x: pypto.Tensor, cos: pypto.Tensor, sin: pypto.Tensor) -> pypto.Tensor:
    half = x.shape[-1] // 2
    low, high = x[:, :, :half], x[:, :, half:]
    return pypto.concat([low * cos - high * sin, high * cos + low * sin], -1)


@pypto.jit
def rope_cache(
    qkv: Heads,
    q_gain: Gain,
    k_gain: Gain,
    cos: Angles,
    sin: Angles,
    slots: Slots,
    k_cache: Cache,
    v_cache: Cache,
    q_out: Heads,
    k_cache_out: Cache,
    v_cache_out: Cache,
    config: Config = Config(),
) -> None:
    tokens, heads, size = q_out.shape
    key_heads = (qkv.shape[1] - heads) // 2
    for start, count in pypto.loop_unroll(tokens, unroll_list=list(config.unroll), name="tokens"):
        end = start + count
        pypto.set_vec_tile_shapes(*config.head_tile)
        q = qkv[start:end, :heads]
        k = qkv[start:end, heads : heads + key_heads]
        v = qkv[start:end, heads + key_heads :]
        angles = cos[start:end], sin[start:end]
        q = rotate(normalise(q, q_gain, config.epsilon), *angles)
        k = rotate(normalise(k, k_gain, config.epsilon), *angles)
        q_out[start:] = pypto.cast(q, q_out.dtype)
        k = pypto.cast(k, k_cache.dtype)

        pypto.set_vec_tile_shapes(*config.cache_tile)
        rows = [count, 1, 1, key_heads * size]
        where = slots[start:end]
        k_cache_out[:] = pypto.scatter_update(k_cache, -2, where, pypto.reshape(k, rows))
        v_cache_out[:] = pypto.scatter_update(v_cache, -2, where, pypto.reshape(v, rows))


def reference(
    qkv: torch.Tensor,
    q_gain: torch.Tensor,
    k_gain: torch.Tensor,
    cos: torch.Tensor,
    sin: torch.Tensor,
    slots: torch.Tensor,
    k_cache: torch.Tensor,
    v_cache: torch.Tensor,
    q_out: torch.Tensor,
    k_cache_out: torch.Tensor,
    v_cache_out: torch.Tensor,
    config: Config = Config(),
) -> None:
    def embed(x: torch.Tensor, gain: torch.Tensor) -> torch.Tensor:
        normed = torch.nn.functional.rms_norm(x.float(), gain.shape, gain, config.epsilon)
        low, high = normed.chunk(2, -1)
        return torch.cat([low * cos - high * sin, high * cos + low * sin], -1).to(x.dtype)

    heads = q_out.shape[1]
    k, v = qkv[:, heads:].chunk(2, 1)
    q_out.copy_(embed(qkv[:, :heads], q_gain))
    for cache, cache_out, new in (
        (k_cache, k_cache_out, embed(k, k_gain)),
        (v_cache, v_cache_out, v),
    ):
        cache.flatten(0, 2)[slots[:, 0]] = new.flatten(1)
        cache_out.copy_(cache)


def make_arguments(
    tokens: int, heads: int, key_heads: int, head_size: int, pages: int, page_size: int
) -> tuple[Any, ...]:
    qkv = torch.randn(tokens, heads + 2 * key_heads, head_size).bfloat16()
    gains = [1 + torch.randn(head_size) / 4 for _ in range(2)]
    frequencies = 10000 ** (-torch.arange(0, head_size, 2) / head_size)
    angles = torch.randint(4096, (tokens, 1, 1)) * frequencies
    slots = torch.randperm(pages * page_size, dtype=torch.int32)[:tokens, None].clone()
    caches = [torch.randn(pages, page_size, 1, key_heads * head_size).bfloat16() for _ in range(2)]
    q_out = torch.zeros(tokens, heads, head_size, dtype=torch.bfloat16)
    return qkv, *gains, angles.cos(), angles.sin(), slots, *caches, q_out, *caches, Config()


EXAMPLE = Example(
    "rope_cache",
    rope_cache,
    reference,
    make_arguments,
    sizes={
        "small": {
            "tokens": 43,
            "heads": 4,
            "key_heads": 2,
            "head_size": 64,
            "pages": 6,
            "page_size": 16,
        },
        "large": {
            "tokens": 1029,
            "heads": 32,
            "key_heads": 8,
            "head_size": 128,
            "pages": 128,
            "page_size": 128,
        },
    },
    rtol=2**-7,
    atol=1e-5,
)
