"""The running softmax that both attention kernels keep while they walk over the keys."""

from typing import NamedTuple

import pypto


class Running(NamedTuple):
    """Per query: the largest score so far, and the sums of weights and of weighted values."""

    peak: pypto.Tensor
    total: pypto.Tensor
    output: pypto.Tensor


def declare(queries: int, head_size: int) -> Running:
    return Running(
        pypto.tensor([queries, 1], pypto.DT_FP32, "peak"),
        pypto.tensor([queries, 1], pypto.DT_FP32, "total"),
        pypto.tensor([queries, head_size], pypto.DT_FP32, "output"),
    )


def absorb(
    running: Running, scores: pypto.Tensor, values: pypto.Tensor, first: pypto.SymbolicScalar
) -> None:
    """Takes in one block of keys, given as their FP32 scores and their values."""
    peak, total, output = running
    block_peak = pypto.amax(scores, -1, keepdim=True)
    if first:
        weights = pypto.exp(scores - block_peak)
        peak[:] = block_peak
        total[:] = pypto.sum(weights, -1, keepdim=True)
        output[:] = pypto.matmul(pypto.cast(weights, values.dtype), values, pypto.DT_FP32)
    else:
        new_peak = pypto.maximum(peak, block_peak)
        weights = pypto.exp(scores - new_peak)
        shrink = pypto.exp(peak - new_peak)
        block_output = pypto.matmul(pypto.cast(weights, values.dtype), values, pypto.DT_FP32)
        peak[:] = new_peak
        total[:] = total * shrink + pypto.sum(weights, -1, keepdim=True)
        output[:] = output * shrink + block_output
