"""Cuts a failing case down by editing its syntax tree, which needs few of the slow checks."""

import ast
import dataclasses
import re
import warnings

from tests.programs.checks import STAGES, Disagreement, Skipped, check


def _edits(tree):
    """Changes `tree` in one small way, yields, and undoes the change. Large cuts come first."""
    for parent in list(ast.walk(tree)):
        for field, value in ast.iter_fields(parent):
            for position, node in enumerate(value) if isinstance(value, list) else [(None, value)]:
                for replacement in _simpler(node, parent):
                    if position is None:
                        setattr(parent, field, replacement[0])
                    else:
                        setattr(
                            parent, field, value[:position] + replacement + value[position + 1 :]
                        )
                    yield
                    setattr(parent, field, value)


def _simpler(node, parent):
    if isinstance(node, ast.stmt | ast.keyword):
        yield []
    if isinstance(node, ast.For | ast.If):
        yield from (node.body, node.orelse)
    if isinstance(node, ast.Call):
        yield from ([argument] for argument in node.args[:3] if not isinstance(argument, ast.List))
    if isinstance(node, ast.BinOp):
        yield from ([node.left], [node.right])
    if isinstance(node, ast.Subscript):
        yield [node.value]
    if isinstance(node, ast.Call | ast.BinOp | ast.Subscript) and isinstance(parent, ast.List):
        yield from ([ast.Constant(number)] for number in (0, 1))


def _candidates(case):
    tree = ast.parse(case.body)
    for _ in _edits(tree):
        yield dataclasses.replace(case, body=ast.unparse(tree))
    for position, parameter in enumerate(case.parameters):
        before, after = case.parameters[:position], case.parameters[position + 1 :]
        if not re.search(rf"\b{parameter.name}\b", case.body):
            yield dataclasses.replace(case, parameters=before + after)
        for plain in ({"dynamic": ()}, {"transposed": False}, {"shares": None, "offset": 0}):
            simpler = dataclasses.replace(parameter, **plain)
            if simpler != parameter:
                yield dataclasses.replace(case, parameters=(*before, simpler, *after))
    if case.threads > 1:
        yield dataclasses.replace(case, threads=1)


def shrink(case, failure):
    """A smaller case that fails in the same way, and its failure."""
    stages = [stage for stage in STAGES if stage == failure.signature[0]]
    # After a cut, the search resumes where it was, and ends with a whole pass that finds nothing.
    resume = 0
    while True:
        for position, candidate in enumerate(_candidates(case)):
            if position >= resume and (again := _failure(candidate, stages, failure)):
                case, failure, resume = candidate, again, position
                break
        else:
            if resume == 0:
                return case, failure
            resume = 0


def _failure(case, stages, original):
    try:
        with warnings.catch_warnings(action="ignore", category=SyntaxWarning):
            check(case, stages)
    except Disagreement as failure:
        alike = failure.signature[1] == "wrong values" or _gist(failure) == _gist(original)
        return failure if alike and failure.signature == original.signature else None
    except Skipped:
        pass
    return None


def _gist(failure):
    return re.sub(r"[-\d]+", "", str(failure).partition("\n")[0])[:70]
