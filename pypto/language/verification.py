"""Printing, saving and checking values while a kernel runs.

These act only under `verify_options={"enable_pass_verify": True}`, and otherwise cost nothing.
"""

import string
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pypto.ir.errors import VerifyError
from pypto.ir.program import Probe
from pypto.ir.values import View
from pypto.language import emit, options
from pypto.language.builder import current, fail
from pypto.language.contents import Stored
from pypto.language.ops import formats
from pypto.language.ops.terms import Term
from pypto.language.symbolic import SymbolicScalar, SymInt, to_scalar
from pypto.language.tensor import Tensor, operation, require_tensor

__all__ = [
    "pass_verify_print",
    "pass_verify_save",
    "set_print_options",
    "set_verify_golden_data",
    "verify",
]

_printing = {"edgeitems": 3, "precision": 4, "threshold": 1000, "linewidth": 80}
_goldens: list[torch.Tensor | None] = []


def _is_enabled() -> bool:
    return bool(options.get_verify_options()["enable_pass_verify"])


def set_print_options(
    edgeitems: int | None = None,
    precision: int | None = None,
    threshold: int | None = None,
    linewidth: int | None = None,
) -> None:
    """How `pass_verify_print` shows tensors, as in NumPy. None leaves a setting alone."""
    given = dict(zip(_printing, (edgeitems, precision, threshold, linewidth), strict=True))
    for name, number in given.items():
        if number is not None and (not isinstance(number, int) or number < 0):
            fail(f"set_print_options: {name} must be an int of at least 0, not {number!r}.")
    _printing.update({name: number for name, number in given.items() if number is not None})


def _numbers_in_memory(tensor: Tensor) -> Stored:
    contents = tensor.settled()
    if tensor.dtype in formats.DECODABLE:
        decoded = formats.decode(Term(tensor.value))
        return Stored(emit.spill(decoded.value), decoded.valid)
    return Stored(tensor.readable(), contents.valid)


def _probe(items: Sequence[object], cond: SymInt, act: Callable[[list[Any]], None]) -> None:
    """Where `cond` holds, calls `act` with each tensor's valid box and each scalar's value."""
    builder, items = current(), list(items)
    stored = [_numbers_in_memory(item) for item in items if isinstance(item, Tensor)]
    numbers = [to_scalar(cond, "cond"), *(size for one in stored for size in one.valid)]
    numbers += [item.scalar for item in items if isinstance(item, SymbolicScalar)]

    def action(tensors: list[torch.Tensor], ints: list[int]) -> None:
        rest = iter(ints)
        if not next(rest):
            return
        boxes = iter([t[tuple(slice(next(rest)) for _ in t.shape)] for t in tensors])

        def found(item: object) -> object:
            if isinstance(item, Tensor):
                return _array(next(boxes))
            return next(rest) if isinstance(item, SymbolicScalar) else item

        act(list(map(found, items)))

    if numbers[0] != 0:
        views = tuple(one.view for one in stored)
        builder.append(Probe(action, views, builder.visible(numbers), builder.source()))


def _array(tensor: torch.Tensor) -> np.ndarray:
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy()


@operation
def pass_verify_print(*values: object, cond: SymInt = 1) -> None:
    """Prints each time it is reached and `cond` holds: a tensor's valid box, a scalar's value.

    It does nothing unless the verify option `enable_pass_verify` is set.
    """

    def show(found: list[Any]) -> None:
        with np.printoptions(**_printing):  # type: ignore[arg-type]
            print(*found)

    if _is_enabled():
        _probe(values, cond, show)


@operation
def pass_verify_save(tensor: Tensor, fname: str, cond: SymInt = 1, **kwargs: SymInt) -> None:
    """Saves the valid box as `<fname>.npy` each time it is reached and `cond` holds.

    Each `$name` in `fname` is filled from the keywords, which may be run-time scalars. The folder
    is `pass_verify_save_tensor_dir`, or else `tensor` in the output directory. It does nothing
    unless the verify option `enable_pass_verify` is set.
    """
    require_tensor(tensor, "tensor")
    template = string.Template(str(fname))
    if missing := [name for name in template.get_identifiers() if name not in kwargs]:
        fail(f"pass_verify_save: {fname!r} uses ${missing[0]}. Pass it, as in {missing[0]}=i.")
    folder = options.get_verify_options()["pass_verify_save_tensor_dir"]

    def save(found: list[Any]) -> None:
        from pypto.runs.files import output_directory

        name = template.safe_substitute(dict(zip(kwargs, found[1:], strict=True)))
        path = Path(folder or output_directory() / "tensor") / f"{name.removesuffix('.npy')}.npy"
        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(path, found[0])

    if _is_enabled():
        _probe([tensor, *kwargs.values()], cond, save)


def set_verify_golden_data(
    in_out_tensors: Sequence[Any] | None = None, goldens: Sequence[Any] | None = None
) -> None:
    """Sets what each tensor parameter must hold after a verified launch; None skips one.

    A launch that differs by more than `pass_verify_error_tol` (relative, absolute) raises
    `VerifyError`. A shorter list describes the last parameters. `in_out_tensors` is not needed,
    since the launch's own arguments are checked. With no arguments, it forgets the goldens.
    """
    if goldens is not None or in_out_tensors is None:
        _goldens[:] = map(_golden_tensor, goldens or ())


def _golden_tensor(golden: object) -> torch.Tensor | None:
    data = golden.data if isinstance(golden, Tensor) else golden
    if golden is not None and not isinstance(data, torch.Tensor | np.ndarray):
        fail(f"Each golden must be a torch tensor, a NumPy array or None, not {golden!r}.")
    return None if data is None else torch.as_tensor(data)


def _difference(found: torch.Tensor, golden: torch.Tensor, tolerance: Sequence[float]) -> str:
    """How `found` differs from `golden`; empty if it does not."""
    if found.numel() != golden.numel():
        return f"has the shape {list(found.shape)}, but its golden has {list(golden.shape)}"
    golden = golden.detach().cpu().reshape(found.shape)
    if found.is_floating_point():
        # No result can be closer than its own type's spacing.
        relative = max(tolerance[0], torch.finfo(found.dtype).eps)
        agrees = torch.isclose(found.double(), golden.double(), relative, tolerance[1], True)
    else:
        agrees = found.long() == (golden.double() if golden.is_floating_point() else golden.long())
    if agrees.all():
        return ""
    first = tuple((~agrees).nonzero()[0].tolist())
    return (
        f"differs from its golden in {int((~agrees).sum())} of {found.numel()} elements, first at "
        f"{list(first)}: {found[first].item()} instead of {golden[first].item()}"
    )


def check_goldens(views: Sequence[View]) -> None:
    """Ends a trace: a verified launch compares its parameters with the goldens then in force."""
    if not _is_enabled():
        return
    tolerance, source = options.get_verify_options()["pass_verify_error_tol"], current().source()

    def compare(tensors: list[torch.Tensor], _: list[int]) -> None:
        if len(_goldens) > len(views):
            raise VerifyError(
                f"There are {len(_goldens)} goldens for {len(views)} tensor parameters. Call "
                "pypto.set_verify_golden_data again for this kernel.",
                source,
            )
        for position, golden in enumerate(_goldens, len(views) - len(_goldens)):
            if golden is None:
                continue
            found, view = tensors[position], views[position]
            if view.dtype.is_opaque and golden.dtype in (torch.uint8, torch.float4_e2m1fn_x2):
                golden = golden.view(torch.uint8)
            else:
                found = found.view(view.dtype.torch)
            if difference := _difference(found, golden, tolerance):
                message = f"Argument {position} (`{view.buffer.name}`) {difference}."
                raise VerifyError(message, source)

    current().append(Probe(compare, tuple(views), (), source))


def verify(
    func: Callable[..., None],
    inputs: Sequence[Any],
    outputs: Sequence[Any],
    goldens: Sequence[Any],
    *args: Any,
    **kwargs: Any,
) -> None:
    """Calls the kernel `func(*inputs, *outputs, *args, **kwargs)` with verification on.

    Raises `VerifyError` unless the outputs then match `goldens`.
    """
    before = list(_goldens)
    set_verify_golden_data(goldens=goldens)
    try:
        with options.options(verify_options={"enable_pass_verify": True}):
            func(*inputs, *outputs, *args, **kwargs)
    finally:
        _goldens[:] = before
