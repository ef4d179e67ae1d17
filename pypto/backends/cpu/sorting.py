"""The first `k` elements of a stable sort of one contiguous row, with their positions.

    void sort(i64 n, i64 k, ptr source, ptr values, ptr indices, ptr scratch, ptr cancel)

Elements become unsigned keys that ascend in the wanted order. If `k` is small, a threshold first
discards most of them. Few keys are then ranked by counting, and many are sorted by radix.
"""

import functools
from collections.abc import Iterator

from pypto.backends.cpu.machine import Machine
from pypto.backends.cpu.maths.vectors import Vector, select
from pypto.backends.cpu.routines import Function, Index, Pointer, Routine, divide_up, smaller
from pypto.ir.dtypes import BF16, FP16, FP32, FP64, DataType

# In elements.
AHEAD, LONGEST_PREFETCH = 512, 16384
_INFINITY_BITS = {FP16: 0x7C00, BF16: 0x7F80, FP32: 0xFF << 23, FP64: 0x7FF << 52}


def sorter(dtype: DataType, length: int, keep: int, descending: bool, machine: Machine) -> Routine:
    """`length` and `keep` bound `n` and `k`. A nonzero `i64` at `cancel` ends the call early."""
    routine = _sorter(dtype, descending, machine)
    return routine.with_scratch(2 * (length + 2 * machine.lanes) * (4 + max(4, dtype.bytes)))


def _key_type(dtype: DataType) -> str:
    return "i64" if dtype.bytes == 8 else "i32"


def _key(bits: Vector, dtype: DataType, descending: bool) -> Vector:
    sign = 1 << bits.size - 1
    if dtype.is_float:
        # Both zeros share a key, and so do all NaNs.
        size = bits & sign - 1
        bits = select(size > _INFINITY_BITS[dtype], sign - 1, select(bits < 0, -size, size))
    if dtype.is_float or dtype.is_signed:
        bits ^= sign
    return (~bits if descending else bits).convert("zext", _key_type(dtype))


def _lane_numbers(f: Function) -> Vector:
    lanes = f.machine.lanes
    return Vector(f, "i32", lanes, f"<{', '.join(f'i32 {i}' for i in range(lanes))}>")


def _spread(index: Vector, lanes: int) -> Vector:
    return index.convert("trunc", "i32").splat(lanes)


def _cancelled(f: Function, cancel: Pointer) -> Vector:
    return ~f.emit("i64", 0, f"load volatile i64, {cancel}").equals(0)


@functools.cache
def _sorter(dtype: DataType, descending: bool, machine: Machine) -> Routine:
    f, lanes = Function(f"sort.{dtype.label}", machine), machine.lanes
    n, k = f.scalar(), f.scalar()
    source, values = f.pointer(f"i{8 * dtype.bytes}"), f.pointer(f"i{8 * dtype.bytes}")
    indices, keys, cancel = f.pointer("i32"), f.pointer(_key_type(dtype)), f.pointer("i64")
    f.leave_if(k <= 0)
    room = n + 2 * lanes
    spare_keys, positions = keys + room, (keys + room * 2).to("i32")
    arrays = keys, positions, spare_keys, positions + room
    order, numbers = _orderer(dtype, machine), _lane_numbers(f)

    def keys_from(first: Index, step: Index) -> Iterator[tuple[Vector, Vector, Vector]]:
        """Loops around the caller's body: a position, its keys, and which lie inside the row."""
        start = f.variable(f.index(first))
        with f.loop(n - (lanes - 1), step, start=first) as at:
            start.set(at + step)
            key = _key((source + at).load(lanes), dtype, descending)
            yield at, key, f.constant("i1", lanes, 1)
        at = start.get()
        with f.when(at < n):
            key = _key((source + at).load_first(n - at, lanes), dtype, descending)
            yield at, key, numbers < _spread(n - at, lanes)

    # The best keys of `groups` interleaved groups hold k keys at or below their own k-th.
    groups = divide_up(k * 2, lanes) * lanes
    selective = groups * 2 <= n
    count = f.variable(n)
    with f.when(selective):
        with f.loop(groups, lanes) as i:
            best = f.variable(f.constant(keys.element, lanes, -1))
            for start, key, inside in keys_from(i, groups):
                (source + (start + AHEAD)).prefetch()
                best.set(best.get().intrinsic("umin", select(inside, key, -1)))
            (keys + i).store(best.get())
        f.call(order, groups, *arrays, cancel)
        f.leave_if(_cancelled(f, cancel))
        threshold = (keys + (k - 1)).load().splat(lanes)
        count.set(f.index(0))
        for start, key, inside in keys_from(0, lanes):
            (source + (start + smaller(n, LONGEST_PREFETCH))).prefetch(2)  # Often the next row.
            near = (key.compare("ule", threshold) & inside).reduce("or")
            with f.when(near):
                # Once there are enough, a later tie with the threshold cannot win.
                found = count.get()
                tie = key.equals(threshold) & (found < k).splat(lanes)
                wanted = (key.compare("ult", threshold) | tie) & inside
                x = numbers + _spread(start, lanes)
                compress = f"@llvm.experimental.vector.compress({x}, {wanted}, {x.type} undef)"
                (positions + found).store(x.derive("i32", f"call {x.type} {compress}"))
                flags = f.emit(f"i{lanes}", 0, f"bitcast {wanted} to i{lanes}")
                count.set(found + flags.convert("zext", "i64").intrinsic("ctpop"))
        with f.loop(count.get()) as i:
            element = (source + (positions + i).load().convert("zext", "i64")).load()
            (keys + i).store(_key(element, dtype, descending))
    with f.when(~selective):
        for start, key, _ in keys_from(0, lanes):
            (keys + start).store(key)
            (positions + start).store(numbers + _spread(start, lanes))
    f.call(order, count.get(), *arrays, cancel)
    f.leave_if(_cancelled(f, cancel))
    with f.loop(k) as i:
        position = (positions + i).load()
        (indices + i).store(position)
        (values + i).store((source + position.convert("zext", "i64")).load())
    return f.publish()


def _orderer(dtype: DataType, machine: Machine) -> Function:
    """`(n, keys, positions, spare_keys, spare_positions, cancel)`: a stable sort in place."""
    f, lanes = Function("order", machine), machine.lanes
    n = f.scalar()
    keys, positions = f.pointer(_key_type(dtype)), f.pointer("i32")
    spare_keys, spare_positions = f.pointer(_key_type(dtype)), f.pointer("i32")
    cancel = f.pointer("i64")

    few = n <= 12 * lanes
    with f.when(few):
        ranks = f.local("i32", lanes)
        with f.loop(n, lanes) as first:
            own, last = (keys + first).load(lanes), smaller(first + lanes, n)
            rank = f.variable(f.constant("i32", lanes, 0))

            def count_ahead(ahead: Vector) -> None:
                rank.set(select(ahead, rank.get() + 1, rank.get()))

            with f.loop(first) as j:
                count_ahead((keys + j).load().splat(lanes).compare("ule", own))
            with f.loop(n, start=first) as j:
                count_ahead((keys + j).load().splat(lanes).compare("ult", own))
            with f.loop(last, start=first) as j:
                earlier = _spread(j - first, lanes) < _lane_numbers(f)
                count_ahead((keys + j).load().splat(lanes).equals(own) & earlier)
            ranks.store(rank.get())
            with f.loop(last, start=first) as j:
                place = (ranks + (j - first)).load().convert("zext", "i64")
                (spare_keys + place).store((keys + j).load())
                (spare_positions + place).store((positions + j).load())
        keys.copy_from(spare_keys, n)
        positions.copy_from(spare_positions, n)
    f.leave_if(few)

    # An even number of passes ends in the arrays where it began.
    radix = _radix_pass(_key_type(dtype), machine)
    with f.loop(8 * dtype.bytes, 16) as shift:
        f.leave_if(_cancelled(f, cancel))
        f.call(radix, n, shift, keys, positions, spare_keys, spare_positions)
        f.call(radix, n, shift + 8, spare_keys, spare_positions, keys, positions)
    return f


def _radix_pass(key_type: str, machine: Machine) -> Function:
    """Moves keys and positions into the order of the key's byte at `shift`."""
    f = Function("radix", machine)
    n, shift = f.scalar(), f.scalar()
    keys, positions = f.pointer(key_type), f.pointer("i32")
    to_keys, to_positions = f.pointer(key_type), f.pointer("i32")
    places = f.local("i64", 256)

    def bucket(key: Vector) -> Pointer:
        return places + (key.convert("zext", "i64") >> shift & 255)

    places.clear(f.index(256))
    with f.loop(n) as i:
        slot = bucket((keys + i).load())
        slot.store(slot.load() + 1)
    total = f.variable(f.index(0))
    with f.loop(256) as digit:
        size = (places + digit).load()
        (places + digit).store(total.get())
        total.set(total.get() + size)
    with f.loop(n) as i:
        key = (keys + i).load()
        slot = bucket(key)
        place = slot.load()
        slot.store(place + 1)
        (to_keys + place).store(key)
        (to_positions + place).store((positions + i).load())
    return f
