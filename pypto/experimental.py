"""Attention building blocks and the operation options."""

from pypto.distributed import refused
from pypto.language.ops.attention import (
    gather_in_l1,
    gather_in_ub,
    nop,
    online_softmax,
    online_softmax_update,
    transposed_batchmatmul,
)
from pypto.language.options import get_operation_options, set_operation_options

shmem_load = refused("shmem_load")
shmem_store = refused("shmem_store")

__all__ = [
    "gather_in_l1",
    "gather_in_ub",
    "get_operation_options",
    "nop",
    "online_softmax",
    "online_softmax_update",
    "set_operation_options",
    "shmem_load",
    "shmem_store",
    "transposed_batchmatmul",
]
