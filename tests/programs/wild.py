"""Programs with hostile offsets, valid shapes, indices, bounds and divisors."""

import dataclasses

from tests.programs.case import Parameter
from tests.programs.generator import ProgramWriter

HOSTILE = (-1, 0, 1, -2, -9, 71, 4097, 2**20, 2**31 - 1, -(2**31), 2**31, 2**32, 2**32 + 1)
HOSTILE += (2**61, 2**62, -(2**62), 2**63 - 1, 2**63 - 2, -(2**63), 1 - 2**63)


class WildWriter(ProgramWriter):
    wild = True

    def __init__(self, choose):
        super().__init__(choose)
        self.hostile_values = [0]

    def case(self):
        case, values = super().case(), tuple(self.hostile_values)
        hostile = Parameter("h", (len(values),), "INT64", values=values)
        return dataclasses.replace(case, parameters=(*case.parameters, hostile))

    def spell(self, value):
        """The value as a constant, or as an element of the parameter `h`."""
        if self.one_in(4):
            return f"pypto.SymbolicScalar({value})"
        self.hostile_values.append(value)
        return f"h[{len(self.hostile_values) - 1}]"

    def hostile(self):
        value = self.spell(self.pick(*HOSTILE))
        if self.one_in(3):
            other = self.spell(self.pick(*HOSTILE)) if self.one_in(2) else super().atom()
            left, right = (value, other)[:: self.pick(1, -1)]
            return f"({left} {self.pick('+', '-', '*', '//', '%')} {right})"
        return value

    def atom(self):
        return self.hostile() if self.one_in(10) else super().atom()

    def position(self, size):
        return self.hostile() if self.one_in(40) else super().position(size)

    def offset(self, size, room):
        return self.hostile() if self.one_in(8) else super().offset(size, room)

    def valid_size(self, size):
        return self.hostile() if self.one_in(3) else super().valid_size(size)

    def scratch_rows(self):
        # Sizes that a machine might try to provide are left out: the interpreter would fill them.
        return self.spell(self.pick(*[value for value in HOSTILE if not 5000 < value < 2**61]))

    def index(self, shape, size):
        if self.one_in(3):
            return super().index(shape, size)
        dtype = self.pick("INT32", "INT64")
        factor = self.pick(1, size, 2**20, 2**31 - 1, *[2**32, 2**62] * (dtype == "INT64"))
        return f"({self.leaf(shape, dtype)} * {factor})"

    def bounds(self):
        """Extreme bounds, with a step that keeps the trips few. Sometimes the step is zero."""
        if self.one_in(2):
            return super().bounds()
        start, stop = self.pick(*HOSTILE), self.pick(*HOSTILE)
        step = self.pick(*[s for s in HOSTILE if s == 0 or (stop - start) // s <= 4])
        return ", ".join(map(self.spell, (start, stop, step))), False

    def approximate(self, shape, dtype, depth):
        """Integer division by anything takes the place of inexact maths."""
        dividend = f"{self.tensor(shape, 'INT32', depth)} * {self.pick(1, -(2**31))}"
        function = self.pick("floor_div", "remainder", "bitwise_left_shift", "gcd")
        return f"pypto.cast(pypto.{function}({dividend}, {self.leaf(shape, 'INT32')}), {dtype})"
