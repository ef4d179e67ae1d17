"""Writes LLVM IR as text, which is many times quicker than building `llvmlite.ir` objects.

Every integer and address is an IR `Scalar`. A function computes each one once, in the outermost
scope that knows its variables.
"""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal

from pypto.ir import scalars
from pypto.ir.scalars import Apply, Expr, Scalar, Sum, Var

WORD = 8


def hidden(operand: str) -> str:
    """An instruction that gives its `i64` operand, unknown to LLVM, at no cost."""
    return f'call i64 asm "", "=r,0"(i64 {operand}) nounwind memory(none)'


@dataclass
class _Scope:
    lines: list[str] = field(default_factory=list)
    registers: dict[Expr, str] = field(default_factory=dict)
    variables: list[Var] = field(default_factory=list)


class Function:
    """A function from `i64`s to an `i64`.

    One that `captures` takes a worker, the address of some words and an index. It loads from those
    words whatever it uses but does not define, and lists it in `captured` for the caller to supply.
    Capturing whole `expressions` leaves the text free of all that differs between two uses.
    """

    def __init__(
        self, parameters: Sequence[str], captures: Literal["", "variables", "expressions"] = ""
    ) -> None:
        self.captures = captures
        self.captured: list[Scalar] = []
        self._prologue: list[str] = []
        self._scopes = [_Scope()]
        self._depths: dict[Var, int] = {}
        self._serials = itertools.count()
        self._outgoing = 0
        self._signature = ", ".join(f"i64 %{name}" for name in parameters)
        self.parameters = [self.bind(Var(name), f"%{name}") for name in parameters]

    @staticmethod
    def closure(captures: Literal["variables", "expressions"]) -> Function:
        return Function(("worker", "captured", "index"), captures)

    def text(self, result: Scalar = 0) -> str:
        """All of the definition that follows the function's name."""
        last = f"ret i64 {self.number(result)}"
        room = [f"%outgoing = alloca [{self._outgoing} x i64]"] if self._outgoing else []
        lines = "\n  ".join((*room, *self._prologue, *self._scopes[0].lines, last))
        return f"({self._signature}) nounwind {{\n  {lines}\n}}"

    def emit(self, line: str) -> None:
        self._scopes[-1].lines.append(line)

    def value(self, instruction: str, depth: int = -1) -> str:
        register = f"%v{next(self._serials)}"
        self._scopes[depth].lines.append(f"{register} = {instruction}")
        return register

    def stack(self, kind: str) -> str:
        register = f"%s{next(self._serials)}"
        self._prologue.append(f"{register} = alloca {kind}")
        return register

    # Scalars

    def bind(self, var: Var, register: str) -> Var:
        scope = self._scopes[-1]
        scope.registers[var] = register
        scope.variables.append(var)
        self._depths[var] = len(self._scopes) - 1
        return var

    def define(
        self, instruction: str, low: int = scalars.INT_MIN, high: int = scalars.INT_MAX
    ) -> Var:
        return self.bind(Var("v", low, high), self.value(instruction))

    def capture(self, scalar: Scalar) -> Var:
        """A variable that the caller sets to `scalar`, even where that is a constant."""
        return self.bind(Var("captured"), self._load_captured(scalar))

    def number(self, scalar: Scalar) -> str:
        """The operand that holds `scalar`."""
        if isinstance(scalar, int):
            return str(scalars.wrap(scalar))
        depth = self._depth(scalar)
        registers = self._scopes[max(depth, 0)].registers
        if scalar not in registers:
            if depth < 0 and (self.captures == "expressions" or isinstance(scalar, Var)):
                assert self.captures, f"{scalar} is not defined"
                registers[scalar] = self._load_captured(scalar)
            elif isinstance(scalar, Sum):
                registers[scalar] = self._sum(scalar, depth)
            else:
                assert isinstance(scalar, Apply)
                registers[scalar] = self._apply(scalar, max(depth, 0))
        return registers[scalar]

    def pointer(self, address: Scalar) -> str:
        return self.value(f"inttoptr i64 {self.number(address)} to ptr")

    def test(self, condition: Scalar) -> str:
        if isinstance(condition, int):
            return "true" if condition else "false"
        return self.value(f"icmp ne i64 {self.number(condition)}, 0")

    def _depth(self, expression: Expr) -> int:
        return max(self._depths.get(var, -1) for var in expression.variables)

    def _load_captured(self, scalar: Scalar) -> str:
        base = self.value("inttoptr i64 %captured to ptr", 0)
        place = self.value(f"getelementptr i64, ptr {base}, i64 {len(self.captured)}", 0)
        self.captured.append(scalar)
        return self.value(f"load i64, ptr {place}", 0)

    def _sum(self, total: Sum, depth: int) -> str:
        outer = {atom: k for atom, k in total.terms if self._depth(atom) < depth}
        result = self.number(scalars.from_terms(outer, total.constant))
        depth = max(depth, 0)
        for atom, factor in total.terms:
            if atom not in outer:
                term = self.number(atom)
                if factor != 1:
                    term = self.value(f"mul i64 {term}, {factor}", depth)
                result = term if result == "0" else self.value(f"add i64 {term}, {result}", depth)
        return result

    def _apply(self, expression: Apply, depth: int) -> str:
        def value(instruction: str) -> str:
            return self.value(instruction, depth)

        fn = expression.fn
        a, b, *rest = map(self.number, expression.args)
        match fn:
            case "mul":
                return value(f"mul i64 {a}, {b}")
            case "min" | "max":
                return value(f"call i64 @llvm.s{fn}.i64(i64 {a}, i64 {b})")
            case "lt" | "eq":
                holds = value(f"icmp {'slt' if fn == 'lt' else 'eq'} i64 {a}, {b}")
                return value(f"zext i1 {holds} to i64")
            case "select":
                return value(f"select i1 {value(f'icmp ne i64 {a}, 0')}, i64 {b}, i64 {rest[0]}")
        instruction = "div" if fn == "div" else "rem"
        lowest_dividend, lowest_divisor = (scalars.bounds(x)[0] for x in expression.args)
        if lowest_divisor > 0:
            return value(f"{'s' if lowest_dividend < 0 else 'u'}{instruction} i64 {a}, {b}")
        # Divisors of 0 and -1 can trap. For both, the quotient is the product.
        traps = value(f"icmp ult i64 {value(f'add i64 {b}, 1')}, 2")
        result = value(f"s{instruction} i64 {a}, {value(f'select i1 {traps}, i64 1, i64 {b}')}")
        if fn == "mod":
            return result
        return value(f"select i1 {traps}, i64 {value(f'mul i64 {a}, {b}')}, i64 {result}")

    # Memory and calls

    def read(self, base: Scalar, word: Scalar = 0, shared: bool = False) -> Var:
        """The word at `base`; `shared` where another thread may be changing it."""
        place = self.pointer(base + word * WORD)
        if shared:
            return self.define(f"load atomic volatile i64, ptr {place} monotonic, align {WORD}")
        return self.define(f"load i64, ptr {place}")

    def write(self, base: Scalar, word: Scalar, *values: Scalar) -> None:
        start = self.pointer(base + word * WORD)
        for position, value in enumerate(values):
            place = self.value(f"getelementptr i64, ptr {start}, i64 {position}")
            self.emit(f"store i64 {self.number(value)}, ptr {place}")

    def atomic(self, operation: str, base: Scalar, word: int, operand: Scalar) -> Var:
        """Changes a word, and gives what it held before."""
        place = self.pointer(base + word * WORD)
        return self.define(
            f"atomicrmw {operation} ptr {place}, i64 {self.number(operand)} monotonic"
        )

    def words(self, count: int) -> Var:
        """The address of room on the stack."""
        return self.address_of(self.stack(f"[{count} x i64]"))

    def outgoing(self, words: Sequence[Scalar]) -> Var:
        """Puts the words of the next call on the stack, where those of the last one were."""
        self._outgoing = max(self._outgoing, len(words), 1)
        address = self.address_of("%outgoing")
        self.write(address, 0, *words)
        return address

    def address_of(self, pointer: str) -> Var:
        return self.define(f"ptrtoint ptr {pointer} to i64")

    def call(self, callee: str | Scalar, *arguments: Scalar) -> Var:
        name = callee if isinstance(callee, str) else self.pointer(callee)
        operands = ", ".join(f"i64 {self.number(argument)}" for argument in arguments)
        return self.define(f"call i64 {name}({operands})")

    def call_typed(self, name: str, *arguments: tuple[str, Scalar]) -> None:
        """Calls a `void` function, converting each scalar to the LLVM type paired with it."""
        convert = {"ptr": self.pointer, "i1": self.test}
        operands = [f"{kind} {convert.get(kind, self.number)(x)}" for kind, x in arguments]
        self.emit(f"call void {name}({', '.join(operands)})")

    def zero(self, address: Scalar, size: Scalar) -> None:
        arguments = ("ptr", address), ("i8", 0), ("i64", size), ("i1", 0)
        self.call_typed("@llvm.memset.p0.i64", *arguments)

    def copy(self, target: Scalar, source: Scalar, size: Scalar) -> None:
        arguments = ("ptr", target), ("ptr", source), ("i64", size), ("i1", 0)
        self.call_typed("@llvm.memcpy.p0.p0.i64", *arguments)

    # Control flow

    @contextmanager
    def scope(self) -> Iterator[list[str]]:
        """Collects lines for the caller to place, so that hoisted ones come before them."""
        self._scopes.append(_Scope())
        yield self._scopes[-1].lines
        for var in self._scopes.pop().variables:
            self._depths.pop(var, None)

    @contextmanager
    def inner(self) -> Iterator[None]:
        """A scope whose variables may be bound again after it."""
        with self.scope() as lines:
            yield
        self._scopes[-1].lines += lines

    @contextmanager
    def when(self, condition: Scalar | str) -> Iterator[None]:
        """Runs the body if a scalar is not 0, or an `i1` register is true."""
        if not isinstance(condition, str) and scalars.bounds(condition)[0] > 0:
            yield
            return
        holds = condition if isinstance(condition, str) else self.test(condition)
        with self.scope() as lines:
            yield
        name = f"if{next(self._serials)}"
        self.emit(f"br i1 {holds}, label %{name}, label %{name}.end")
        self._scopes[-1].lines += (f"{name}:", *lines, f"br label %{name}.end", f"{name}.end:")

    def leave(self, result: Scalar = 0) -> None:
        self.emit(f"ret i64 {self.number(result)}")
        self.emit(f"dead{next(self._serials)}:")

    def leave_if(self, condition: Scalar, result: Scalar = 0) -> None:
        if condition != 0:
            with self.when(condition):
                self.leave(result)

    @contextmanager
    def loop(
        self, start: Scalar, stop: Scalar, step: int = 1, opaque: bool = False
    ) -> Iterator[Scalar]:
        """Counts upward. `stop + step` must not overflow.

        LLVM cannot follow an `opaque` counter, and so spends no time on the loop's addresses.
        """
        low, high = scalars.bounds(start)[0], scalars.bounds(stop)[1]
        with self.when(scalars.less(start, stop)):
            if high - low <= step:
                yield low if step == 1 else start
                return
            first, limit, name = self.number(start), self.number(stop), f"for{next(self._serials)}"
            with self.scope() as lines:
                yield self.bind(Var("i", low, high - 1), f"%{name}.i")
            following = f"%{name}.hidden" if opaque else f"%{name}.j"
            self._scopes[-1].lines += (
                f"br label %{name}.start",
                f"{name}.start:",
                f"br label %{name}",
                f"{name}:",
                f"%{name}.i = phi i64 [{first}, %{name}.start], [{following}, %{name}.next]",
                *lines,
                f"br label %{name}.next",
                f"{name}.next:",
                f"%{name}.j = add nsw i64 %{name}.i, {step}",
                *([f"{following} = {hidden(f'%{name}.j')}"] if opaque else []),
                f"%{name}.more = icmp slt i64 {following}, {limit}",
                f"br i1 %{name}.more, label %{name}, label %{name}.end",
                f"{name}.end:",
            )

    @contextmanager
    def repeat(self) -> Iterator[str]:
        """Loops until `jump` goes to the label given."""
        name = f"while{next(self._serials)}"
        with self.scope() as lines:
            yield f"{name}.end"
        again = f"br label %{name}"
        self._scopes[-1].lines += (again, f"{name}:", *lines, again, f"{name}.end:")

    def jump_if(self, condition: Scalar, label: str) -> None:
        name = f"stay{next(self._serials)}"
        self.emit(f"br i1 {self.test(condition)}, label %{label}, label %{name}")
        self.emit(f"{name}:")


class Module:
    """Top-level items. Functions with the same text are one function."""

    def __init__(self) -> None:
        self._items: dict[str, None] = {}
        self._names: dict[str, str] = {}

    def add(self, *items: str) -> None:
        self._items.update(dict.fromkeys(items))

    def define(self, stem: str, text: str) -> str:
        """The name of the internal function whose `Function.text` this is."""
        if text not in self._names:
            name = self._names[text] = f"@{stem}{len(self._names)}"
            self.add(f"define internal i64 {name}{text}")
        return self._names[text]

    def __str__(self) -> str:
        return "\n\n".join(self._items) + "\n"
