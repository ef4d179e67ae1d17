"""Rewrites a function's syntax tree so that Python's control flow can become IR.

The new code calls the helpers of `rewritten.py`, which do what Python would unless an operand is
known only at run time.
"""

import ast
import copy
import weakref
from collections.abc import Iterator
from types import CodeType, ModuleType
from typing import Any

from pypto.frontend import sources
from pypto.language.callers import nested_code

# Stands for the helpers' module, which then replaces it among the code's constants. That way the
# user's globals gain no name.
_HELPERS = "<pypto helpers>"
_RESULT = "@result"
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)

_done: dict[int, CodeType | None] = {}


def rewrite(code: CodeType, helpers: ModuleType) -> CodeType | None:
    """The rewritten code, with the same free variables; None if there is no true source."""
    if any(helpers in inner.co_consts for inner in nested_code(code)):
        return code
    if id(code) not in _done:
        _done[id(code)] = _rewrite(code, helpers)
        weakref.finalize(code, _done.pop, id(code))
    return _done[id(code)]


def _rewrite(code: CodeType, helpers: ModuleType) -> CodeType | None:
    statement = sources.enclosing_statement(code)
    if statement is None:
        return None
    changed = ast.fix_missing_locations(_Rewriter().visit(copy.deepcopy(statement)))
    plain, rewritten = (
        [
            inner
            for inner in nested_code(sources.compile_statement(tree, code))
            if (inner.co_name, inner.co_firstlineno) == (code.co_name, code.co_firstlineno)
        ]
        for tree in (statement, changed)
    )
    if len(plain) != len(rewritten):
        # Lambdas of our own share the line; the user's comes before those inside it.
        rewritten = rewritten[:1] if len(plain) == 1 and plain[0].co_argcount else []
    for before, after in zip(plain, rewritten, strict=False):
        if after.co_freevars == code.co_freevars and sources.is_same_function(before, code):
            return _link(after, helpers)
    return None


def _link(code: CodeType, helpers: ModuleType) -> CodeType:
    def linked(constant: Any) -> Any:
        if isinstance(constant, CodeType):
            return _link(constant, helpers)
        return helpers if isinstance(constant, str) and constant == _HELPERS else constant

    return code.replace(co_consts=tuple(map(linked, code.co_consts)))


def return_line(code: CodeType) -> int | None:
    """The line of the function's first `return`, if its source has one."""
    statement = sources.enclosing_statement(code)
    for node in ast.walk(statement) if statement else ():
        if isinstance(node, ast.FunctionDef) and node.name == code.co_name:
            first_line = min([node.lineno] + [part.lineno for part in node.decorator_list])
            if first_line == code.co_firstlineno:
                found = (jump for jump in _jumps(node.body) if isinstance(jump, ast.Return))
                return next((jump.lineno for jump in found), None)
    return None


def _jumps(body: list[Any], in_loop: bool = False) -> Iterator[ast.stmt]:
    """The `return`, `break` and `continue` statements that leave `body`."""
    for node in body:
        if isinstance(node, ast.Return) or (
            isinstance(node, ast.Break | ast.Continue) and not in_loop
        ):
            yield node
        elif not isinstance(node, (*_FUNCTIONS, ast.ClassDef, ast.expr)):
            looping = in_loop or isinstance(node, ast.For | ast.While)
            yield from _jumps(list(ast.iter_child_nodes(node)), looping)


def _single_exit(body: list[ast.stmt]) -> list[ast.stmt]:
    """Turns each `return` that is the last thing on its path into an assignment."""
    for position, node in enumerate(body):
        rest = body[position + 1 :]
        if isinstance(node, ast.Return):
            result = ast.Assign([ast.Name(_RESULT, ast.Store())], node.value or ast.Constant(None))
            return [*body[:position], ast.copy_location(result, node)]
        if isinstance(node, ast.If) and (not rest or _returns(node.body) or _returns(node.orelse)):
            node.body, node.orelse = (
                _single_exit(arm if _returns(arm) else arm + rest)
                for arm in (node.body, node.orelse)
            )
            return body[: position + 1]
    return body


def _returns(body: list[ast.stmt]) -> bool:
    last = body[-1] if body else None
    both = isinstance(last, ast.If) and _returns(last.body) and _returns(last.orelse)
    return both or isinstance(last, ast.Return)


def _helper(name: str, at: Any, *args: ast.expr) -> ast.expr:
    function = ast.Attribute(ast.Constant(_HELPERS), name, ast.Load())
    call = ast.Call(function, list(args), [])
    # On the first line alone, which is where Python then reports the call.
    for node in (call, function, function.value):
        node.lineno = node.end_lineno = at.lineno
        node.col_offset = node.end_col_offset = at.col_offset
    return call


def _deferred(body: ast.expr) -> ast.expr:
    return ast.copy_location(ast.Lambda(ast.arguments([], [], None, [], [], None, []), body), body)


def _can_defer(node: ast.AST) -> bool:
    return not any(
        isinstance(part, ast.NamedExpr | ast.Yield | ast.YieldFrom | ast.Await)
        or (isinstance(part, ast.Name) and part.id in ("super", "locals"))
        for part in ast.walk(node)
    )


class _Rewriter(ast.NodeTransformer):
    def __init__(self) -> None:
        self.function: str | None = None
        self.branches = 0

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.FunctionDef) and any(
            isinstance(part, ast.If) and next(_jumps([part]), None) for part in node.body
        ):
            start = ast.Assign([ast.Name(_RESULT, ast.Store())], ast.Constant(None))
            end = ast.Return(ast.Name(_RESULT, ast.Load()))
            node.body = [start, *_single_exit(node.body), end]
        if not isinstance(node, (*_FUNCTIONS, ast.ClassDef)):
            return super().visit(node) if self.function else self.generic_visit(node)
        outer = self.function
        self.function = None if isinstance(node, ast.ClassDef) else getattr(node, "name", "lambda")
        self.generic_visit(node)
        self.function = outer
        return node

    def visit_If(self, node: ast.If) -> list[ast.stmt]:
        jump = next(_jumps(node.body + node.orelse), None)
        self.generic_visit(node)
        self.branches += 1
        name = f"@branch{self.branches}"

        def member(attribute: str) -> ast.expr:
            return ast.Attribute(ast.Name(name, ast.Load()), attribute, ast.Load())

        for arm in (node.body, node.orelse):
            if arm and isinstance(last := arm[-1], ast.Raise) and last.exc:
                error = ast.NamedExpr(ast.Name("@error", ast.Store()), last.exc)
                test = _helper("raises_now", last, ast.Name(name, ast.Load()), error)
                last.exc = ast.Name("@error", ast.Load())
                arm[-1] = ast.copy_location(ast.If(test, [last], []), last)
        keyword = ast.Constant(type(jump).__name__.lower() if jump else None)
        statements: list[ast.stmt] = [
            ast.Assign([ast.Name(name, ast.Store())], _helper("branch", node, node.test, keyword)),
            ast.If(member("then"), node.body, []),
            ast.If(ast.Call(member("otherwise"), [], []), node.orelse or [ast.Pass()], []),
            ast.Expr(ast.Call(member("finish"), [], [])),
        ]
        for statement in statements:
            statement.lineno = statement.end_lineno = node.lineno
            statement.col_offset = statement.end_col_offset = node.col_offset
        return statements

    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        self.generic_visit(node)
        if not _can_defer(node):
            return node
        return _helper("choose", node, node.test, _deferred(node.body), _deferred(node.orelse))

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        self.generic_visit(node)
        if not _can_defer(node):
            return node
        *others, result = node.values
        for left in reversed(others):
            name = "both" if isinstance(node.op, ast.And) else "either"
            result = _helper(name, left, left, _deferred(result))
        return result

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        self.generic_visit(node)
        return _helper("negate", node, node.operand) if isinstance(node.op, ast.Not) else node

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        if isinstance(node.ops[0], ast.Is | ast.IsNot) and len(node.ops) == 1:
            self.generic_visit(node)
            test = _helper("identical", node, node.left, *node.comparators)
            return test if isinstance(node.ops[0], ast.Is) else _helper("negate", node, test)
        middle = [part for item in node.comparators[:-1] for part in ast.walk(item)]
        if not middle or any(isinstance(part, ast.Call | ast.NamedExpr) for part in middle):
            return self.generic_visit(node)
        lefts = [node.left, *copy.deepcopy(node.comparators[:-1])]
        pairs: list[ast.expr] = [
            ast.copy_location(ast.Compare(left, [op], [right]), node)
            for left, op, right in zip(lefts, node.ops, node.comparators, strict=True)
        ]
        return self.visit(ast.copy_location(ast.BoolOp(ast.And(), pairs), node))

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        node.func = _helper("prepare", node, node.func)
        return node

    def visit_Assign(self, node: ast.Assign) -> ast.stmt:
        self.generic_visit(node)
        target, *others = node.targets
        parts = target.elts if isinstance(target, ast.Tuple) and not others else [target]
        names = [part.id for part in parts if isinstance(part, ast.Name) and part.id != _RESULT]
        if len(names) == len(parts):
            name: Any = tuple(names) if isinstance(target, ast.Tuple) else names[0]
            given = ast.Constant(name), ast.Constant(self.function)
            node.value = _helper("named", node, node.value, *given)
        return node

    def visit_Assert(self, node: ast.Assert) -> ast.stmt:
        text = ast.Constant(ast.unparse(node.test))
        self.generic_visit(node)
        node.test = _helper("holds", node, node.test, text)
        return node
