"""The running state of a reduction or scan, a vector of partial results."""

import math

from pypto.backends.cpu.lanes import Vector, Vectors
from pypto.backends.cpu.terms import Fold
from pypto.ir import primitives as prim
from pypto.ir.dtypes import BOOL, FP32, FP64, INT32, UINT64, DataType
from pypto.ir.scalars import Scalar

STATE_BYTES = 16
"""More than the state of any one lane takes."""
FP32_TERMS = 32
"""A partial sum of more terms than this is kept in FP64."""


class Accumulator:
    """`width` partial results, each of which takes at most `terms` updates. Starts empty."""

    def __init__(self, vectors: Vectors, fold: Fold, width: int, terms: int) -> None:
        self.vectors, self.fold, self.width = vectors, fold, width
        self.scans = isinstance(fold.primitive, prim.Scan)
        self.finds = fold.primitive.kind.startswith("arg")
        self.kind = fold.primitive.kind.removeprefix("arg")
        dtype = fold.term.dtype if self.finds else fold.array.dtype
        self._original = dtype
        self.work = (
            INT32 if dtype is BOOL else FP32 if dtype.is_float and dtype.bytes < 4 else dtype
        )
        long = self.scans or (self.kind in ("sum", "prod") and terms > FP32_TERMS)
        state = FP64 if long and dtype.is_float else self.work
        self._tracks_nan = dtype.is_float and self.kind in ("max", "min")
        self.types = (state, INT32) if self.finds else (state,)
        self._cells = [vectors.f.stack(Vector("", t, width).type) for t in self.types]
        self.bytes = sum(t.bytes for t in self.types)
        best = self._identity(state, width)
        self.set([best, vectors.constant(0, INT32, width)] if self.finds else [best])

    def save(self, address: Scalar) -> None:
        for part in self.get():
            self.vectors.store(address, 1, part, None)
            address += self.width * part.dtype.bytes

    def restore(self, address: Scalar) -> None:
        places = address, address + self.width * self.types[0].bytes
        pairs = zip(places, self.types, strict=False)
        self.set([self.vectors.load(at, 1, dtype, self.width, None) for at, dtype in pairs])

    def get(self) -> list[Vector]:
        return [
            self.vectors.make(f"load {Vector('', t, self.width).type}, ptr {cell}", t, self.width)
            for t, cell in zip(self.types, self._cells, strict=True)
        ]

    def set(self, state: list[Vector]) -> None:
        for part, cell in zip(state, self._cells, strict=True):
            self.vectors.f.emit(f"store {part}, ptr {cell}")

    def update(self, x: Vector, mask: Vector | None, positions: Vector | None = None) -> None:
        """Takes in a vector, which may be some times wider than the state."""
        v, state = self.vectors, self.get()
        x = self._prepared(x, mask)
        if positions and self.finds:
            best, at = state
            better = v.compare(self._beats(unordered=True), x, best)
            if self.work.is_float:
                better = v.binary("and", better, v.compare("fcmp ord", best, best))
            self.set([v.select(better, x, best), v.select(better, positions, at)])
        elif self._tracks_nan:
            self.set([self._or_nan(self._combine(self._narrowed(x, self.width), state[0]), x)])
        else:
            part = v.cast(self._narrowed(x, self.width), self.types[0])
            self.set([self._combine(part, state[0])])

    def scan_lanes(self, x: Vector, mask: Vector | None) -> Vector:
        """The running results over the lanes in turn; the state is the last of them."""
        v, width = self.vectors, x.width
        x = v.cast(self._prepared(x, mask), self.types[0])
        identity = self._identity(x.dtype, width)
        for shift in (1 << n for n in range(width.bit_length() - 1)):
            x = self._combine(x, v.shuffle(identity, range(width - shift, 2 * width - shift), x))
        (carry,) = self.get()
        self.set([self._combine(carry, v.shuffle(x, [width - 1] * width))])
        return v.cast(self._combine(carry, x), self.fold.array.dtype)

    def results(self) -> Vector:
        """A result for each lane."""
        return self.vectors.cast(self.get()[-1], self.fold.array.dtype)

    def result(self) -> Vector:
        """One result for all lanes together."""
        v, state = self.vectors, self.get()
        total = self._narrowed(state[0], 1)
        if self._tracks_nan:
            has_nan = v.any(v.compare("fcmp uno", state[0], state[0]))
            nan = v.constant(math.nan, total.dtype, 1)
            total = v.make(f"select i1 {has_nan}, {nan}, {total}", total.dtype, 1)
        if self.finds:
            best, at = state
            overall = v.splat(total, self.width)
            wins = v.compare("fcmp oeq" if self.work.is_float else "icmp eq", best, overall)
            if self.work.is_float:
                wins = v.binary("or", wins, v.compare("fcmp uno", best, best))
            total = v.select(wins, at, v.constant(INT32.limits[1], INT32, self.width))
            while total.width > 1:
                total = v.apply("minimum", INT32, *v.halves(total))
        return v.cast(total, self.fold.array.dtype)

    def _prepared(self, x: Vector, mask: Vector | None) -> Vector:
        x = self.vectors.cast(x, self.work)
        return self.vectors.select(mask, x, self._identity(self.work, x.width)) if mask else x

    def _narrowed(self, x: Vector, width: int) -> Vector:
        while x.width > width:
            x = self._combine(*self.vectors.halves(x))
        return x

    def _identity(self, dtype: DataType, width: int) -> Vector:
        low, high = (-math.inf, math.inf) if dtype.is_float else self._original.limits
        number = {"sum": 0, "prod": 1, "max": low, "min": -1 if dtype is UINT64 else high}
        return self.vectors.constant(number[self.kind], dtype, width)

    def _beats(self, unordered: bool) -> str:
        order = "gt" if self.kind == "max" else "lt"
        if self.work.is_float:
            return f"fcmp {'u' if unordered else 'o'}{order}"
        return f"icmp {'s' if self.work.is_signed else 'u'}{order}"

    def _or_nan(self, best: Vector, x: Vector) -> Vector:
        """NaN in each lane of `best` that stands for a NaN of `x`. One test serves two vectors."""
        v = self.vectors
        found = v.compare("fcmp uno", *(v.halves(x) if x.width > best.width else (x, x)))
        while found.width > best.width:
            found = v.binary("or", *v.halves(found))
        return v.select(found, v.constant(math.nan, best.dtype, best.width), best)

    def _combine(self, a: Vector, b: Vector) -> Vector:
        if self._tracks_nan:  # One instruction, which keeps a NaN of `b` and loses one of `a`.
            return self.vectors.select(self.vectors.compare(self._beats(False), a, b), a, b)
        fn = {"sum": "add", "prod": "mul", "max": "maximum", "min": "minimum"}[self.kind]
        return self.vectors.apply(fn, a.dtype, a, b)
