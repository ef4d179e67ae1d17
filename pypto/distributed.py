"""The multi-device operations. Each is refused by name: a kernel runs on one device."""

from collections.abc import Callable
from typing import NoReturn

from pypto.language.builder import fail


def refused(name: str) -> Callable[..., NoReturn]:
    def refusal(*args: object, **kwargs: object) -> NoReturn:
        """Not supported: it needs several devices."""
        fail(f"{name} is not supported: it needs several devices, and a kernel here runs on one.")

    refusal.__name__ = refusal.__qualname__ = name
    return refusal


create_shmem_signal = refused("create_shmem_signal")
create_shmem_tensor = refused("create_shmem_tensor")
my_symbolic_pe = refused("my_symbolic_pe")
shmem_barrier_all = refused("shmem_barrier_all")
shmem_clear_data = refused("shmem_clear_data")
shmem_clear_signal = refused("shmem_clear_signal")
shmem_get = refused("shmem_get")
shmem_put = refused("shmem_put")
shmem_signal = refused("shmem_signal")
shmem_view = refused("shmem_view")
shmem_wait_until = refused("shmem_wait_until")
