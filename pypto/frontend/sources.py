"""Finds the source of a user's function, and checks that it is what Python compiled."""

from __future__ import annotations
import __future__

import ast
import dis
import functools
import linecache
from types import CodeType

from pypto.language.callers import nested_code

# Instructions that do not depend on what else was compiled along with the function.
_TELLING = (
    "LOAD_CONST",
    "LOAD_GLOBAL",
    "BINARY_OP",
    "COMPARE_OP",
    "UNARY_NEGATIVE",
    "RETURN_CONST",
)


def text_of(file: str) -> str:
    return "".join(linecache.getlines(file))


@functools.lru_cache(maxsize=16)
def _statements(text: str) -> list[ast.stmt]:
    try:
        return ast.parse(text).body
    except SyntaxError:
        return []


def enclosing_statement(code: CodeType) -> ast.stmt | None:
    """The top-level statement that defines `code`. It is shared: copy it before changing it."""
    linecache.checkcache(code.co_filename)
    statements = _statements(text_of(code.co_filename))
    return next((s for s in statements if (s.end_lineno or 0) >= code.co_firstlineno), None)


def compile_statement(statement: ast.stmt, like: CodeType) -> CodeType:
    flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT | like.co_flags & __future__.annotations.compiler_flag
    return compile(ast.Module([statement], []), like.co_filename, "exec", flags, dont_inherit=True)


def is_same_function(compiled: CodeType, actual: CodeType) -> bool:
    """False if the file was edited after Python read it."""
    if any("@pytest_ar" in code.co_names for code in nested_code(actual)):
        return True  # pytest has rewritten its asserts.
    return set(compiled.co_names) == set(actual.co_names) and _gist(compiled) == _gist(actual)


def _gist(code: CodeType) -> list[object]:
    return [
        _gist(step.argval) if isinstance(step.argval, CodeType) else repr(step.argval)
        for step in dis.get_instructions(code)
        if step.opname in _TELLING or "FAST" in step.opname
    ]
