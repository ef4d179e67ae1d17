"""Launches a call again without binding its arguments, which costs more than a small kernel."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from pypto.frontend.arguments import is_borrowed
from pypto.frontend.conditions import Condition, Namespace
from pypto.frontend.guards import freeze, is_immutable
from pypto.frontend.launch import Shortcut

Repeat = Callable[[tuple[Any, ...], dict[str, Any]], bool]
"""Launches if only the tensors' addresses and contents have changed, and says if it did."""

_SOURCE = """
def repeat(args, kwargs):
    global checked
    if kwargs or keywords:
        if [*kwargs] != keywords:
            return False
        args += (*kwargs.values(),)
    if len(args) != {length}:
        return False
    {arguments} = args
    if not ({unchanged}):
        return False
    addresses = {addresses}
    last = checked
    if addresses != last[0]:
        {places} = addresses
        if not ({placed}):
            return False
        checked = last = addresses, pack({separate} *sizes)
    increment_version(({written}))
    run(last[1])
    return True
"""


def never(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    return False


def make_repeat(
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    tensors: Sequence[torch.Tensor],
    written: Sequence[int],
    sizes: tuple[int, ...],
    conditions: Sequence[Condition],
    shortcut: Shortcut,
) -> Repeat:
    """For a call that starts with contiguous CPU `tensors`, apart or the very same. Keeps none."""
    given, count = (*args, *kwargs.values()), len(tensors)
    firsts = _firsts([tensor.data_ptr() for tensor in tensors])
    unchanged = [
        *_are_alike(tensors),
        *(_is_constant(f"a{at}", given[at]) for at in range(count, len(given))),
        *conditions,
        *shortcut.conditions,
    ]
    names = Namespace(
        keywords=[*kwargs],
        sizes=sizes,
        checked=((), ()),
        address=torch.Tensor.data_ptr,
        increment_version=torch._C._increment_version,
        pack=shortcut.executable.pack,
        run=shortcut.executable.run,
    )
    source = _SOURCE.format(
        length=len(given),
        arguments=_listed("a{}", range(len(given))),
        unchanged=names.all_of(unchanged),
        addresses=_listed("address(a{})", range(count)),
        places=_listed("p{}", range(count)),
        placed=names.all_of(_lie_as_before(tensors, firsts, written)),
        separate=_listed("p{}", sorted(set(firsts))),
        written=_listed("a{}", written),
    )
    return names.define("repeat", source)


def _listed(pattern: str, positions: Sequence[int]) -> str:
    return " ".join(f"{pattern.format(position)}," for position in positions)


def _firsts(items: Sequence[int]) -> list[int]:
    return [items.index(item) for item in items]


def _are_alike(tensors: Sequence[torch.Tensor]) -> Iterator[Condition]:
    """One native call compares classes, devices, dtypes, sizes and strides, of distinct objects."""
    firsts = _firsts([id(tensor) for tensor in tensors])
    distinct = sorted(set(firsts))
    guards = torch._C._dynamo.guards.TensorGuards(
        *(tensors[at] for at in distinct), dynamic_dims_sizes=None, dynamic_dims_strides=None
    )
    yield f"{{}}({_listed('a{}', distinct)})", guards.check
    yield from ((f"a{at} is a{first}",) for at, first in enumerate(firsts) if at != first)


def _is_constant(name: str, constant: object) -> Condition:
    frozen, key = f"{{}}(({name},)) == {{}}", freeze((constant,))
    if is_immutable(constant):
        return f"({name} is {{}} or {frozen})", constant, freeze, key
    return frozen, freeze, key


def _lie_as_before(
    tensors: Sequence[torch.Tensor], firsts: Sequence[int], written: Sequence[int]
) -> Iterator[Condition]:
    """Buffers that are only read may overlap as they like."""
    yield from ((f"p{at} == p{first}",) for at, first in enumerate(firsts) if at != first)
    for a, b in itertools.combinations(sorted(set(firsts)), 2):
        if a in written or b in written:
            yield f"not {{}} < p{b} - p{a} < {{}}", -tensors[b].nbytes, tensors[a].nbytes
    yield from ((f"not {{}}(a{at})", is_borrowed) for at in written)
