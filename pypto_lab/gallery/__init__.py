"""Kernels as they are written for production, each beside its torch reference."""

from pypto_lab.gallery import (
    expert_routing,
    flash_attention,
    gated_delta_rule,
    layer_norm,
    layer_norm_backward,
    matmul,
    paged_attention,
    rope_cache,
    softmax,
    swiglu,
    w8a8_ffn,
)
from pypto_lab.gallery.example import Example

EXAMPLES: dict[str, Example] = {
    example.name: example
    for example in (
        softmax.EXAMPLE,
        swiglu.EXAMPLE,
        matmul.EXAMPLE,
        layer_norm.EXAMPLE,
        layer_norm_backward.EXAMPLE,
        flash_attention.EXAMPLE,
        paged_attention.EXAMPLE,
        rope_cache.EXAMPLE,
        expert_routing.EXAMPLE,
        w8a8_ffn.EXAMPLE,
        gated_delta_rule.EXAMPLE,
    )
}

__all__ = ["EXAMPLES", "Example"]
