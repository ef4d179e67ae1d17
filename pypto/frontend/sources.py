"""Finds the source of a user's function, and checks that it is what Python compiled."""

import __future__

import ast
import dis
import functools
import linecache
from types import CodeType

from pypto.language.callers import nested_code

# How a call is compiled depends on whether the rest of the file imports the name before its dot.
_INCIDENTAL = ("PUSH_NULL", "EXTENDED_ARG", "NOP")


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
    return _gist(compiled) == _gist(actual)


def _gist(code: CodeType) -> list[object]:
    def described(step: dis.Instruction) -> object:
        if isinstance(step.argval, CodeType):
            return _gist(step.argval)
        name = "LOAD_ATTR" if step.opname == "LOAD_METHOD" else step.opname
        return name if step.opcode in dis.hasjrel else (name, repr(step.argval))

    steps = dis.get_instructions(code)
    return [described(step) for step in steps if step.opname not in _INCIDENTAL]
