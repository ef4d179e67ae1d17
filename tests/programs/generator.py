"""Writes random programs: `programs()` for Hypothesis, `generate(seed)` for a plain loop."""

import contextlib
import itertools
import math
import random
from dataclasses import replace

from hypothesis import strategies as st

from tests.programs.case import Case, Parameter
from tests.programs.expressions import NUMBERS, ExpressionWriter, Variable


class ProgramWriter(ExpressionWriter):
    wild = False

    def __init__(self, choose):
        super().__init__(choose)
        self.lines: list[str] = []
        self.depth = 0
        self.names = itertools.count()
        # Some programs are all control flow and carried names, with next to no arithmetic.
        self.is_tangled = self.one_in(3)
        # A write to a tensor that a rebound name may share is refused once the other name is read.
        # So a program does at most two of these three things.
        self.avoids = (
            self.pick("sharing", "sharing", "rebinding", "writing")
            if self.is_tangled
            else "sharing"
        )
        self.budget = 1 + self.choose(8) + 4 * self.is_tangled

    def case(self):
        numbers = tuple(self.pick(1, 0, 2, 3, 4, 7) for _ in range(NUMBERS))
        self.parameters.append(Parameter("n", (NUMBERS,), "INT32", values=numbers))
        self.parameter(self.shape(2), self.favourite, "p")
        for _ in range(self.choose(3)):
            self.parameter(self.shape(), self.dtype(), "p")
        if not self.one_in(4):
            self.tiles()
        while self.budget > 0:
            self.statement()
        self.reveal(0)
        return Case(
            tuple(self.parameters),
            "\n".join(self.lines),
            seed=self.choose(1000),
            threads=self.pick(1, 2, 2, 3),
            arch=self.pick("DAV_2201", "DAV_3510"),
            wild=self.wild,
        )

    def name(self, prefix):
        return f"{prefix}{next(self.names)}"

    def line(self, text):
        self.lines.append("    " * self.depth + text)

    def parameter(self, shape, dtype, prefix):
        name, extras = self.name(prefix), {}
        hosts = [p for p in self.parameters if p.name[0] == "p" and not p.shares]
        if hosts and self.one_in(4 if prefix == "p" else 10):
            host = self.pick(*hosts)
            if prefix == "p" or host.dtype == dtype:
                dtype, extras["shares"] = host.dtype, host.name
                if prefix == "p" and not self.one_in(3):
                    shape = host.shape
                if self.one_in(3):
                    extras["offset"] = self.choose(math.prod(host.shape))
        elif prefix == "p" and self.one_in(3):
            shape = (shape[0] * 3 + self.choose(3), *shape[1:])
        dynamic = tuple(axis for axis in range(len(shape)) if self.one_in(3 if axis == 0 else 8))
        extras["transposed"] = self.one_in(12)
        self.parameters.append(Parameter(name, shape, dtype, dynamic, **extras))
        variable = Variable(name, shape, dtype, "parameter", bool(dynamic))
        if prefix == "p":
            self.tensors.append(variable)
        return variable

    def expression(self, shape, dtype):
        if self.is_tangled:
            return self.tensor(shape, dtype, self.pick(-1, -1, 1))
        return self.tensor(shape, dtype, self.pick(1, 1, 2, 2, 3, -1))

    def reveal(self, first):
        """Writes the newer locals to outputs, so that their values matter."""
        for tensor in self.tensors[first:]:
            if tensor.kind != "parameter" and not tensor.dynamic and not self.one_in(4):
                self.output(tensor.name, tensor.shape, tensor.dtype)
        if first == 0 and self.scalars:
            self.line(f"n[0] = {' + '.join(self.scalars)}")

    def output(self, value, shape, dtype):
        if not self.indices:
            out = self.parameter(shape, dtype, "o")
            return self.line(f"{out.name}[:] = {value}")
        out = self.parameter((shape[0] * 4 + 1, *shape[1:]), dtype, "o")
        offsets = [f"{self.indices[-1]} * {shape[0]}"] + ["0"] * (len(shape) - 1)
        self.line(f"pypto.assemble({value}, [{', '.join(offsets)}], {out.name})")

    @contextlib.contextmanager
    def block(self, header, index=None, escapes=False):
        """An indented block. Names bound in it are forgotten, unless it surely runs."""
        tensors, scalars, indices = len(self.tensors), len(self.scalars), len(self.indices)
        self.line(header)
        self.depth += 1
        self.indices += [index] if index else []
        yield
        if not escapes:
            self.reveal(tensors)
            del self.tensors[tensors:], self.scalars[scalars:]
        # Scratch of a run-time size cannot leave the loop that declares it.
        self.tensors[tensors:] = [t for t in self.tensors[tensors:] if not t.dynamic]
        del self.indices[indices:]
        self.depth -= 1

    def statements(self):
        for _ in range(self.pick(1, 1, 2, 3)):
            self.statement()

    def statement(self):
        self.budget -= 1
        may_nest = self.depth < 3 and self.budget >= 0
        has_locals = any(tensor.kind == "local" for tensor in self.tensors)
        weights = {
            self.define: 8,
            self.assemble: 8,
            self.move: 3,
            self.carry: (4 + 8 * bool(self.depth)) * has_locals,
            self.declare: 2,
            self.alias: 1,
            self.update_rows: 1,
            self.assign_scalar: 2,
            self.write_element: 1,
            self.tiles: 1,
            self.loop: 7 * may_nest,
            self.sweep: 4 * may_nest,
            self.branch: 4 * may_nest,
            self.accumulate: 2 * may_nest,
        }
        if self.is_tangled:
            weights |= {self.carry: 24 * has_locals, self.rename: 4 * has_locals, self.sweep: 0}
            weights |= {self.branch: 10 * may_nest, self.assign_scalar: 5}
        self.weighted(weights)()

    def tiles(self):
        sizes = [self.pick(8, 2, 3, 4, 5, 16, 32, 64) for _ in range(self.pick(2, 3, 4))]
        self.line(f"pypto.set_vec_tile_shapes({', '.join(map(str, sizes))})")
        if not self.one_in(3):
            sides = [self.pick(16, 4, 8, 32) for _ in range(3)]
            pairs = [str([side, side * self.pick(1, 2)]) for side in sides]
            self.line(f"pypto.set_cube_tile_shapes({', '.join(pairs)}, {self.one_in(4)})")

    def define(self):
        like = self.pick(*self.tensors)
        shape = like.shape if max(like.shape) <= 70 and self.one_in(2) else self.shape()
        variable = Variable(self.name("t"), shape, self.dtype())
        self.line(f"{variable.name} = {self.expression(shape, variable.dtype)}")
        self.tensors.append(variable)

    def rename(self):
        """A second name for a tensor, or a swap of two names."""
        local = [tensor for tensor in self.tensors if tensor.kind == "local"]
        first = self.pick(*local)
        second = self.pick(*[t for t in local if (t.shape, t.dtype) == (first.shape, first.dtype)])
        forms = ["{0}[:] = {1}"] * (self.avoids != "writing")
        forms += ["{0}, {1} = {1}, {0}"] * (self.avoids != "rebinding")
        forms += ["{0} = {1}"] * (self.avoids == "writing")
        if first is second and self.avoids != "sharing":
            self.tensors.append(replace(first, name=self.name("t")))
            self.line(f"{self.tensors[-1].name} = {first.name}")
        else:
            self.line(self.pick(*forms).format(first.name, second.name))

    def declare(self):
        shape, dynamic = self.shape(), self.one_in(4)
        sizes = [f"{self.scratch_rows()} + {shape[0]}" if dynamic else shape[0], *shape[1:]]
        kind = "alias" if dynamic or self.one_in(3) else "local"
        variable = Variable(self.name("scratch"), shape, self.dtype(), kind, dynamic)
        self.line(
            f"{variable.name} = pypto.tensor([{', '.join(map(str, sizes))}], {variable.dtype})"
        )
        self.assemble(variable)
        self.tensors.append(variable)

    def scratch_rows(self):
        return self.atom()

    def alias(self):
        strided = {p.shares or p.name for p in self.parameters if p.transposed}
        plain = {p.name for p in self.parameters if (p.shares or p.name) not in strided}
        sources = [
            t for t in self.tensors if t.name in plain or (t.kind == "alias" and not t.dynamic)
        ]
        if not sources:
            return self.define()
        source, name = self.pick(*sources), self.name("t")
        sizes = [f"{source.name}.shape[{axis}]" for axis in range(len(source.shape))]
        if self.one_in(2):
            shape, sizes = source.shape[::-1], sizes[::-1]
        else:
            shape = (math.prod(source.shape[:-1]), source.shape[-1])
            sizes = [" * ".join(sizes[:-1]) or "1", sizes[-1]]
        self.line(f"{name} = pypto.reshape({source.name}, [{', '.join(sizes)}], inplace=True)")
        self.tensors.append(Variable(name, shape, source.dtype, "alias", source.dynamic))

    def writable(self):
        return [t for t in self.tensors if t.kind != "local" or self.avoids != "writing"]

    def assemble(self, target=None):
        target = target or self.pick(*self.writable())
        shape = tuple(min(size, self.size()) for size in target.shape)
        value = self.operand(shape, target.dtype, self.pick(1, 2))
        offsets = self.offsets(shape, target.shape)
        if self.one_in(3):
            return self.line(f"{target.name}[{':, '.join(offsets)}:,] = {value}")
        function = "atomic_add" if self.one_in(6) else "assemble"
        self.line(f"pypto.{function}({value}, [{', '.join(offsets)}], {target.name})")

    def move(self):
        target = self.pick(*[tensor for tensor in self.tensors if tensor.kind == "parameter"])
        shape = tuple(min(size, 70) for size in target.shape)
        value = self.expression(shape, self.dtype() if self.one_in(8) else target.dtype)
        self.line(self.pick("{}[:] = {}", "{}.move({})").format(target.name, value))

    def carry(self):
        target = self.pick(*[tensor for tensor in self.tensors[::-1] if tensor.kind == "local"])
        value = self.expression(target.shape, target.dtype)
        if not self.one_in(3):
            value = self.pick("{} + {}", "{1} - {0}", "pypto.maximum({}, {})").format(
                target.name, value
            )
        forms = ["{}[:] = {}", "{}.move({})"] * (self.avoids != "writing")
        forms += ["{} = {}"] * (self.avoids != "rebinding")
        self.line(self.pick(*forms).format(target.name, value))

    def update_rows(self):
        caches = [t for t in self.tensors if t.kind == "parameter" and len(t.shape) == 2]
        cache, count = self.pick(*caches), min(self.size(), 5)
        if any(1 in p.dynamic for p in self.parameters if p.name == cache.name):
            return self.assemble()
        shape = (count, cache.shape[1])
        rows = self.whole(self.operand(shape, cache.dtype, 1), shape)
        index = self.index((count, 1), cache.shape[0] + 1)
        update = f"pypto.scatter_update({cache.name}, -2, {index}, {rows})"
        twins = [t for t in caches if (t.shape, t.dtype) == (cache.shape, cache.dtype)]
        self.line(f"{self.pick(*twins).name}[:] = {update}")

    def assign_scalar(self):
        value = self.scalar()
        if self.one_in(6):
            shape = self.shape(2)
            value = f"max({self.tensor(shape, 'INT32', 1)}[0, {self.position(shape[1])}] , 0) % 9"
        if self.scalars and not self.one_in(3):
            name = self.pick(*self.scalars)
            self.line(self.pick(f"{name} = ({name} + {value}) % 11", f"{name} = {value}"))
        else:
            self.scalars.append(self.name("s"))
            self.line(f"{self.scalars[-1]} = {value}")

    def write_element(self):
        self.line(f"n[{self.position(NUMBERS)}] = {self.scalar()} % 8")

    def bounds(self):
        """A loop's arguments, and whether it surely runs."""
        trips = f"{self.scalar()} % 5"
        match self.choose(5):
            case 0 | 1:
                return str(1 + self.choose(4)), True
            case 2:
                return trips, False
            case 3:
                return f"{self.choose(3)}, {trips} + 3, {self.pick('2', 'n[1] % 3 + 1')}", True
        return f"{trips}, 0, -1", False

    def loop(self):
        bounds, surely_runs = self.bounds()
        index = self.name("i")
        hint = self.pick("", "", "", ", parallel=True", ", unroll_list=[2]")
        header = f"for {index} in pypto.loop({bounds}{hint}):"
        with self.block(header, index, escapes=surely_runs and self.one_in(3)):
            self.statements()

    def accumulate(self):
        """The usual accumulator: declared empty, and first set in the loop's first iteration."""
        total, index = Variable(self.name("a"), self.shape(), self.dtype()), self.name("i")
        self.line(f"{total.name} = pypto.tensor({list(total.shape)}, {total.dtype})")
        with self.block(f"for {index} in pypto.loop({self.scalar()} % 3 + 1):", index):
            value = self.expression(total.shape, total.dtype)
            with self.block(f"if pypto.is_loop_begin({index}):"):
                self.line(f"{total.name}[:] = {value}")
            with self.block("else:"):
                self.line(f"{total.name}[:] = {total.name} + {value}")
        self.tensors.append(total)

    def sweep(self):
        """The loop that real kernels are made of: a block of rows in, a block of rows out."""
        source = self.pick(*[tensor for tensor in self.tensors if tensor.kind == "parameter"])
        rest, rows = source.shape[1:], f"{source.name}.shape[0]"
        zeros, step = ", 0" * len(rest), max(self.size(), -(-source.shape[0] // 6))
        targets = [
            t for t in self.writable() if (t.dtype, len(t.shape)) == (source.dtype, len(rest) + 1)
        ]
        target = self.pick(*targets) if self.one_in(3) else None
        target = target or self.parameter(source.shape, source.dtype, "o")
        if self.one_in(4):
            index, count = self.name("u"), self.name("k")
            factors = [step, 2][: self.pick(1, 2)]
            header = f"for {index}, {count} in pypto.loop_unroll({rows}, unroll_list={factors}):"
            with self.block(header, index):
                sizes = ", ".join(map(str, (count, *rest)))
                block = f"pypto.view({source.name}, [{sizes}], [{index}{zeros}])"
                value = f"{block} + {self.operand((1, *rest), source.dtype, 1)}"
                self.line(f"pypto.assemble({value}, [{index}{zeros}], {target.name})")
            return
        index, block = self.name("i"), Variable(self.name("t"), (step, *rest), source.dtype)
        with self.block(f"for {index} in pypto.loop(0, {rows}, {step}):", index):
            view = f"pypto.view({source.name}, {list(block.shape)}, [{index}{zeros}])"
            self.line(f"{block.name} = {view}")
            self.tensors.append(block)
            if self.one_in(2):
                self.statement()
            value = self.expression(block.shape, block.dtype)
            at = self.pick(index, index, index, f"{index} + 1", self.scalar())
            self.line(f"pypto.assemble({value}, [{at}{zeros}], {target.name})")
            self.tensors.remove(block)

    def branch(self):
        with self.block(f"if {self.condition()}:"):
            self.statements()
        if self.one_in(2):
            with self.block("else:"):
                self.statements()


def generate(seed, writer=ProgramWriter):
    return writer(random.Random(seed).randrange).case()


@st.composite
def programs(draw, writer=ProgramWriter):
    # Drawing each choice gives families of close variants, which shrink. Seeds give breadth.
    if draw(st.integers(0, 7)):
        return generate(draw(st.randoms(use_true_random=True)).getrandbits(64), writer)
    return writer(lambda n: draw(st.integers(0, n - 1))).case()
