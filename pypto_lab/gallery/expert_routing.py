"""Top-k routing of tokens to experts, limited to the best groups of experts.

`bias` steers the choice but not the weights. A group's merit is the sum of its two best scores.
"""

from dataclasses import dataclass
from typing import Any

import torch

import pypto
from pypto_lab.gallery.example import Example

Scores = pypto.Tensor([pypto.DYNAMIC, pypto.STATIC], pypto.DT_FP32)
Bias = pypto.Tensor([pypto.STATIC], pypto.DT_FP32)
Choices = pypto.Tensor([pypto.DYNAMIC, pypto.STATIC], pypto.DT_INT32)


@dataclass(frozen=True)
class Config:
    groups: int = 8
    kept_groups: int = 4
    scaling: float = 2.5
    block_tokens: int = 64
    tile_tokens: int = 8


def keep_best_groups(merit: pypto.Tensor, config: Config) -> pypto.Tensor:
    """`merit`, with minus infinity for the experts outside each token's best groups."""
    tokens, experts = merit.shape
    shape = [tokens, config.groups, experts // config.groups]
    pypto.set_vec_tile_shapes(config.tile_tokens, *shape[1:])
    grouped = pypto.reshape(merit, shape)
    group_merit = pypto.sum(pypto.topk(grouped, 2, -1)[0], -1)

    pypto.set_vec_tile_shapes(config.tile_tokens, config.groups)
    best = pypto.topk(group_merit, config.kept_groups, -1)[1]
    closed = pypto.full([tokens, config.groups], float("-inf"), pypto.DT_FP32)
    penalty = pypto.scatter(closed, 1, best, 0.0)

    pypto.set_vec_tile_shapes(config.tile_tokens, *shape[1:])
    return pypto.reshape(grouped + pypto.unsqueeze(penalty, 2), [tokens, experts])


@pypto.jit
def expert_routing(
    logits: Scores, bias: Bias, weights: Scores, chosen: Choices, config: Config = Config()
) -> None:
    tokens, experts = logits.shape
    top = chosen.shape[1]
    steer = pypto.reshape(bias, [1, experts], inplace=True)
    for start in pypto.loop(0, tokens, config.block_tokens, name="tokens"):
        pypto.set_vec_tile_shapes(config.tile_tokens, experts)
        scores = pypto.sigmoid(logits[start : start + config.block_tokens, :])
        merit = keep_best_groups(scores + steer, config)

        pypto.set_vec_tile_shapes(config.tile_tokens, experts)
        # Reshaping made every row valid, so the tail is cut off again.
        valid = [min(tokens - start, config.block_tokens), experts]
        merit = pypto.view(merit, merit.shape, [0, 0], valid_shape=valid)
        _, winners = pypto.topk(merit, top, -1)
        picked = pypto.gather(scores, 1, winners)
        weights[start:, :] = picked / pypto.sum(picked, -1, keepdim=True) * config.scaling
        chosen[start:, :] = winners


def reference(
    logits: torch.Tensor,
    bias: torch.Tensor,
    weights: torch.Tensor,
    chosen: torch.Tensor,
    config: Config = Config(),
) -> None:
    scores = logits.sigmoid()
    grouped = (scores + bias).unflatten(1, (config.groups, -1))
    best = grouped.topk(2).values.sum(-1).topk(config.kept_groups).indices
    closed = torch.ones_like(grouped[..., 0], dtype=torch.bool).scatter(1, best, False)
    merit = grouped.masked_fill(closed[..., None], -torch.inf).flatten(1)
    winners = merit.topk(chosen.shape[1]).indices
    picked = scores.gather(1, winners)
    weights.copy_(picked / picked.sum(-1, keepdim=True) * config.scaling)
    chosen.copy_(winners)


def make_arguments(tokens: int, experts: int, top: int) -> tuple[Any, ...]:
    # Scores lie on a grid, and each expert's bias has its own fraction of a step. So no two
    # merits are within rounding of each other, and the right choice is unique.
    step = 1 / (experts + 1)
    logits = ((torch.rand(tokens, experts).argsort(-1) + 1) * step).logit()
    bias = (torch.randint(-8, 9, (experts,)) + torch.arange(experts) / (3 * experts)) * step
    chosen = torch.zeros(tokens, top, dtype=torch.int32)
    return logits, bias, torch.zeros(tokens, top), chosen, Config()


EXAMPLE = Example(
    "expert_routing",
    expert_routing,
    reference,
    make_arguments,
    sizes={
        "small": {"tokens": 150, "experts": 64, "top": 6},
        "large": {"tokens": 4096, "experts": 256, "top": 8},
    },
    rtol=1e-5,
    atol=1e-6,
)
