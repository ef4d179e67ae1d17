"""Where control flow meets, a place may hold one of several things. A *joint* stands for them all.

`kind_of` says what they have in common, and `Joint` gives the rest memory: each path writes it,
and the code after reads it.
"""

import numbers
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pypto.ir import scalars
from pypto.ir.dtypes import DataType
from pypto.ir.scalars import INT_MAX, INT_MIN, Scalar
from pypto.ir.values import Scalars, Value, View
from pypto.language import contents as held
from pypto.language import twins
from pypto.language.builder import current
from pypto.language.contents import Declared, Stored, Unusable
from pypto.language.places import UNBOUND, Place
from pypto.language.symbolic import SymbolicScalar, public
from pypto.language.tensor import Tensor


@dataclass(frozen=True, eq=False)
class Seen:
    """What a place held at one moment; for a tensor, with its contents at that moment."""

    item: Any
    contents: Any = None
    parts: tuple[Seen, ...] = ()

    @staticmethod
    def of(item: Any, former: Mapping[Place, Any] | None = None) -> Seen:
        """As it is now; or as it was, with what the slots in `former` held then."""
        if isinstance(item, Tensor):
            return Seen(item, (former or {}).get(Place.slot(item), item.contents))
        if isinstance(item, Value | Stored | Declared):
            return Seen(item, item)
        parts = item if isinstance(item, list | tuple) else ()
        return Seen(item, None, tuple(Seen.of(part, former) for part in parts))

    @property
    def is_blank(self) -> bool:
        """Holds nothing yet, so that it suits any kind."""
        if not isinstance(self.contents, Declared):
            return self.item is UNBOUND
        stored, is_slot = self.contents.stored, self.item is self.contents
        return stored is None or (is_slot and stored.view.buffer not in current().written)


@dataclass(frozen=True, eq=False)
class Same:
    item: Any

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Same)


@dataclass(frozen=True)
class Number:
    pass


@dataclass(frozen=True)
class Array:
    shape: Scalars
    dtype: DataType
    valid: tuple[Scalar | None, ...]
    """None where it varies."""
    is_copy: bool


@dataclass(frozen=True)
class Group:
    kind: type
    parts: tuple[Kind, ...]


@dataclass(frozen=True)
class Clash:
    reason: str = field(default="", compare=False)
    """Why one of the options was unusable already."""


Kind = Same | Number | Array | Group | Clash


def _is_visible(contents: Value | Stored | Declared) -> bool:
    builder = current()
    if isinstance(contents, Stored):
        visible = builder.sees(contents.view.buffer)
        return visible and builder.sees_all(contents.view.scalars() + contents.valid)
    return isinstance(contents, Value) and builder.sees(contents)


def kind_of(options: Sequence[Seen]) -> Kind:
    """What the options have in common, seen from the current scope."""
    first = options[0].item
    if isinstance(first, Tensor) and all(seen.item is first for seen in options):
        return Same(first)
    blanks = [Seen.of(UNBOUND) for seen in options if seen.is_blank]
    tensors = [seen for seen in options if seen.contents is not None]
    options = [seen for seen in options if not seen.is_blank] or options[:1]
    items = [seen.item for seen in options]
    first = items[0]
    for item in (*items, *(seen.contents for seen in options)):
        if isinstance(item, Unusable):
            return Same(first) if all(item is other for other in items) else Clash(item.reason)
    if all(seen.contents is not None for seen in options):
        return _same_tensor(tensors) or _array(options)
    if all(isinstance(item, SymbolicScalar | numbers.Integral) for item in items):
        found = {SymbolicScalar(item).scalar for item in items}
        return Same(first) if len(found) == 1 and current().sees_all(found) else Number()
    if any(type(item) is not type(first) for item in items):
        return Clash()
    if isinstance(first, list | tuple) and len({len(seen.parts) for seen in options}) == 1:
        columns = zip(*(seen.parts for seen in options), strict=True)
        parts = tuple(kind_of([*column, *blanks]) for column in columns)
        return Same(first) if all(isinstance(p, Same) for p in parts) else Group(type(first), parts)
    plain = isinstance(first, float | str)
    return Same(first) if all(x is first or (plain and x == first) for x in items) else Clash()


def _same_tensor(options: Sequence[Seen]) -> Same | None:
    """One tensor or slot's contents that can stand for them all, in reads and in writes."""
    item = options[0].item
    first, *others = (held.memory_of(seen.contents) for seen in options)
    is_one = not isinstance(item, Tensor) or all(seen.item is item for seen in options)
    if all(seen.is_blank for seen in options):
        return Same(item if is_one else Tensor([*map(public, first.shape)], first.dtype))
    are_equal = all(other == first for other in others) and _is_visible(first)
    return Same(item) if are_equal and (is_one or held.shared_view(first)) else None


def _array(options: Sequence[Seen]) -> Array | Clash:
    builder = current()
    first, *_ = every = [held.memory_of(seen.contents) for seen in options]
    if len({(x.shape, x.dtype) for x in every}) > 1 or not builder.sees_all(first.shape):
        return Clash()
    sizes = [set(axis) for axis in zip(*(x.valid for x in every), strict=True)]
    valid = tuple(s.pop() if len(s) == 1 and builder.sees_all(s) else None for s in sizes)
    is_copy = any(getattr(seen.item, "is_copy", False) for seen in options)
    return Array(first.shape, first.dtype, valid, is_copy or any(map(held.shared_view, every)))


class Joint:
    """Memory for one place. `reuse` is a buffer that only this place can see."""

    def __init__(self, kind: Kind, place: Place, reuse: Any = None) -> None:
        builder = current()
        self.kind, self.place = kind, place
        self.cells: dict[int, View] = {}
        self.parts = [Joint(part, place) for part in kind.parts] if isinstance(kind, Group) else []
        if isinstance(kind, Number):
            self.cells[0] = builder.cell(place.name)
        elif isinstance(kind, Array):
            own = held.memory_of(reuse)
            if (
                isinstance(own, Stored)
                and (own.shape, own.dtype) == (kind.shape, kind.dtype)
                and not kind.is_copy
                and _is_visible(own)
            ):
                self.view = own.view
            else:
                self.view = held.allocate(place.name, kind.shape, kind.dtype)
            for axis, size in enumerate(kind.valid):
                if size is None:
                    self.cells[axis] = builder.cell(f"{place.name}_valid")

    def prepare(self, seen: Seen) -> list[Callable[[], None]]:
        """Reads what `seen` holds. The writes come later, so that two places can swap."""
        builder = current()
        if isinstance(self.kind, Group):
            pairs = zip(self.parts, seen.parts, strict=False)
            return [write for joint, part in pairs for write in joint.prepare(part)]
        if isinstance(self.kind, Number) and not seen.is_blank:
            sizes = builder.visible([SymbolicScalar(seen.item).scalar])
            return [lambda: builder.write(self.cells[0], (0,), sizes[0])]
        if not isinstance(self.kind, Array):
            return []
        source = None if seen.is_blank else held.settle(seen.contents, self.place.name)
        valid = source.valid if source else self.kind.shape
        if isinstance(source, Stored):
            if source.view == self.view:
                source = None
            elif held.static_shape(source):
                source = held.read(source)

        def write() -> None:
            if source:
                held.copy(source, self.view)
            for axis, cell in self.cells.items():
                builder.write(cell, (0,), valid[axis])

        return [write]

    def read(self) -> Any:
        """What the place holds from here on."""
        builder, name = current(), self.place.name
        match self.kind:
            case Same(item):
                return item
            case Number():
                return SymbolicScalar.of(
                    builder.read(self.cells[0], (0,), name, (INT_MIN, INT_MAX))
                )
            case Group(kind):
                return getattr(kind, "_make", kind)(joint.read() for joint in self.parts)
            case Array(shape, _, valid, is_copy):
                box = tuple(
                    self._valid(a, shape[a]) if v is None else v for a, v in enumerate(valid)
                )
                stored = Stored(self.view, box, has_leftovers=box != shape)
                if self.place.is_slot:
                    return stored
                # Other names may keep this tensor, and must not see the joint's later contents.
                is_static = held.static_shape(stored)
                tensor = Tensor.holding(
                    held.read(stored) if is_static else held.duplicate(stored, name)
                )
                tensor.name, tensor.is_copy = name, is_copy
                return tensor
            case Clash(reason) if reason:
                return Unusable(reason)
        return Unusable(
            f"`{name or 'This tensor'}` depends on a run-time loop or branch, which can vary only "
            "an int, or a tensor's values at one shape and dtype."
        )

    def _valid(self, axis: int, size: Scalar) -> Scalar:
        limits = (0, scalars.bounds(size)[1])
        return current().read(self.cells[axis], (0,), f"{self.place.name}_valid", limits)


def tensors_in(seen: Mapping[Place, Seen]) -> dict[Hashable, Tensor]:
    """The tensors that the places hold, by place and position in any lists and tuples."""

    def within(at: tuple[Hashable, ...], one: Seen) -> Iterator[tuple[Hashable, Tensor]]:
        if isinstance(one.item, Tensor):
            yield at, one.item
        for position, part in enumerate(one.parts):
            yield from within((*at, position), part)

    return dict(found for place, one in seen.items() for found in within((place,), one))


def tie(places: Iterable[Place], links: Iterable[twins.Link]) -> None:
    """Makes twins of what the places hold now."""
    twins.tie(tensors_in({place: Seen.of(place.get()) for place in places}), links)


def assign(joints: dict[Place, Joint], seen: dict[Place, Seen]) -> None:
    for write in [write for place, joint in joints.items() for write in joint.prepare(seen[place])]:
        write()
