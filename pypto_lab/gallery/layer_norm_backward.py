"""The gradients of layer norm. Those of the weights are carried from block to block."""

from typing import Any

import torch

import pypto
from pypto_lab.gallery.example import Example
from pypto_lab.gallery.layer_norm import Config, PerRow, Rows, Weight, row_mean


@pypto.jit
def layer_norm_backward(
    grad_out: Rows,
    x: Rows,
    gamma: Weight,
    mean: PerRow,
    rstd: PerRow,
    grad_x: Rows,
    grad_gamma: Weight,
    grad_beta: Weight,
    config: Config = Config(),
) -> None:
    rows, width = x.shape
    pypto.set_vec_tile_shapes(*config.tile)
    gain = pypto.reshape(gamma, [1, width], inplace=True)
    gamma_total = pypto.zeros(1, width)
    beta_total = pypto.zeros(1, width)
    for start in pypto.loop(0, rows, config.block_rows, name="rows"):
        end = start + config.block_rows
        grad = pypto.cast(grad_out[start:end, :], pypto.DT_FP32)
        scale = rstd[start:end, :]
        normed = (pypto.cast(x[start:end, :], pypto.DT_FP32) - mean[start:end, :]) * scale
        weighted = grad * gain
        projected = weighted - row_mean(weighted) - normed * row_mean(weighted * normed)
        grad_x[start:, :] = pypto.cast(projected * scale, grad_x.dtype)
        gamma_total[:] = gamma_total + pypto.sum(grad * normed, 0, keepdim=True)
        beta_total[:] = beta_total + pypto.sum(grad, 0, keepdim=True)
    grad_gamma[:] = pypto.reshape(gamma_total, [width])
    grad_beta[:] = pypto.reshape(beta_total, [width])


def reference(
    grad_out: torch.Tensor,
    x: torch.Tensor,
    gamma: torch.Tensor,
    mean: torch.Tensor,
    rstd: torch.Tensor,
    grad_x: torch.Tensor,
    grad_gamma: torch.Tensor,
    grad_beta: torch.Tensor,
    config: Config = Config(),
) -> None:
    results = torch.ops.aten.native_layer_norm_backward(
        grad_out.float(), x.float(), gamma.shape, mean, rstd, gamma, gamma, [True] * 3
    )
    for target, result in zip((grad_x, grad_gamma, grad_beta), results, strict=True):
        target.copy_(result)


def make_arguments(rows: int, width: int) -> tuple[Any, ...]:
    config = Config()
    x, gamma = 2 * torch.randn(rows, width) + torch.randn(rows, 1), 1 + torch.randn(width) / 4
    _, mean, rstd = torch.native_layer_norm(x, [width], None, None, config.epsilon)
    # As from a loss averaged over the batch, which keeps the weights' gradients near 1.
    grad_out = torch.randn(rows, width) / rows**0.5
    outputs = torch.zeros(rows, width), torch.zeros(width), torch.zeros(width)
    return grad_out, x, gamma, mean, rstd, *outputs, config


EXAMPLE = Example(
    "layer_norm_backward",
    layer_norm_backward,
    reference,
    make_arguments,
    sizes={"small": {"rows": 150, "width": 200}, "large": {"rows": 4096, "width": 1024}},
    rtol=1e-5,
    atol=2e-5,
)
