"""Recognises a call like the last one, so that a loop of launches skips binding its arguments."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import torch

from pypto.frontend.arguments import is_borrowed
from pypto.frontend.guards import freeze

_address = torch.Tensor.data_ptr


class Repeat:
    """What separate, contiguous CPU tensors and their constants were like. It keeps no tensor."""

    def __init__(self, tensors: tuple[torch.Tensor, ...], rest: tuple[Any, ...]) -> None:
        # One native call compares classes, devices, dtypes, sizes and strides.
        self._alike = torch._C._dynamo.guards.TensorGuards(
            *tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None
        ).check
        self._bytes = [tensor.nbytes for tensor in tensors]
        self._apart: list[int] = []
        self._constants: Hashable = rest and freeze(rest)

    def matches(self, tensors: tuple[Any, ...], rest: tuple[Any, ...], written: list[int]) -> bool:
        if not self._alike(*tensors) or (rest and freeze(rest)) != self._constants:
            return False
        addresses = [*map(_address, tensors)]
        if addresses != self._apart:
            end = 1  # An empty tensor's address may be 0.
            for start, size in sorted(zip(addresses, self._bytes, strict=True)):
                if start < end:
                    return False
                end = start + (size or 1)
            if any(is_borrowed(tensors[at]) for at in written):
                return False
            self._apart = addresses
        return True
