"""Checks the structure that passes and back ends rely on. A failure is a bug in pypto."""

from pypto.ir import primitives as prim
from pypto.ir.errors import PassError
from pypto.ir.program import (
    Body,
    Op,
    Program,
    Statement,
    bodies,
    defined_by,
    reads,
    scalars_of,
    source_of,
    writes,
)
from pypto.ir.scalars import variables
from pypto.ir.values import Value


def verify(program: Program, stage: str) -> None:
    defined: set[object] = set()
    visible: set[object] = {*program.buffers, *program.sizes}

    def visit(body: Body) -> None:
        local: list[object] = []
        for statement in body:
            made = defined_by(statement)
            problem = _problem(statement, visible)
            if problem or not defined.isdisjoint(made):
                message = problem or "something is defined twice"
                raise PassError(
                    f"A bug in pypto: after `{stage}`, {message}.", source_of(statement)
                )
            defined.update(made)
            visible.update(made)
            local += made
            if inner := bodies(statement):
                for nested in inner:
                    visit(nested)
                visible.difference_update(made)
        visible.difference_update(local)

    visit(program.body)


def _problem(statement: Statement, visible: set[object]) -> str | None:
    used: list[object] = [*variables(scalars_of(statement))]
    used += (view.buffer for view in reads(statement) + writes(statement))
    if isinstance(statement, Op):
        used += statement.operands
    if not visible.issuperset(used):
        return f"{next(x for x in used if x not in visible)} is used where it is not defined"
    if isinstance(statement, Op) and not _is_well_formed(statement):
        operands = ", ".join(f"{x.dtype.label}{list(x.shape)}" for x in statement.operands)
        return f"{statement.primitive} does not make {statement.result} of ({operands})"
    return None


def _broadcasts(operands: tuple[Value, ...], result: Value) -> bool:
    return all(
        len(x.shape) == len(result.shape)
        and all(a in (1, b) for a, b in zip(x.shape, result.shape, strict=True))
        for x in operands
    )


def _is_well_formed(op: Op) -> bool:
    value, operands = op.value, op.operands
    match op.primitive:
        case prim.Load(region) | prim.Store(region):
            return region.view.dtype is value.dtype and len(region.extent) == len(value.shape)
        case prim.Gather(view, coordinates) | prim.Scatter(view, coordinates):
            fits = view.dtype is value.dtype and len(coordinates) == len(view.shape)
            return fits and _broadcasts(operands, value)
        case prim.Elementwise(fn):
            signature, typed = prim.ELEMENTWISE[fn], operands[fn == "where" :]
            return (
                len(operands) == signature.arity
                and all(x.dtype is typed[0].dtype for x in typed)
                and typed[0].dtype.kind in signature.kinds
                and _broadcasts(operands, value)
            )
        case prim.Matmul(a_transposed, b_transposed):
            a, b = operands
            return a.dtype is b.dtype and value.shape[-2:] == (
                a.shape[-2 + a_transposed],
                b.shape[-1 - b_transposed],
            )
        case prim.Reshape():
            return operands[0].elements == value.elements
    return True
