"""`Tensor`: a slot that holds a value or names memory, and also a parameter's annotation."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

from pypto.ir.dtypes import FP32, DataType
from pypto.ir.scalars import Scalar, Var
from pypto.ir.values import Value, View
from pypto.language import contents as held
from pypto.language import emit, twins
from pypto.language.builder import active, current, fail
from pypto.language.contents import Contents, Declared, Stored, Unusable
from pypto.language.enums import CachePolicy, StatusType, TileOpFormat
from pypto.language.symbolic import SymbolicScalar, SymInt, public, to_scalar

serials = itertools.count()


class Declaration(NamedTuple):
    """The constructor's arguments, which is all that an annotation says."""

    shape: tuple[Any, ...]
    dtype: DataType | None
    format: TileOpFormat | None


def operation[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Marks a public operation: the primitives it builds carry its name and the user's line."""
    name = function.__name__.strip("_") if function.__name__[0] == "_" else function.__name__

    @functools.wraps(function)
    def named(*args: P.args, **kwargs: P.kwargs) -> R:
        builder = current()
        if builder.operation:
            return function(*args, **kwargs)
        builder.operation = (name, builder.source())
        try:
            return function(*args, **kwargs)
        finally:
            builder.operation = None

    return named


def _declared_size(entry: object, axis: int) -> Scalar:
    if isinstance(entry, StatusType) or entry is ... or (type(entry) is int and entry == -1):
        return Var(f"size{axis}", 0, emit.MAX_ELEMENTS)
    return to_scalar(entry, "Each size of a tensor")


class Tensor:
    """A tensor in a kernel, or as an annotation, the description of a tensor parameter.

    Sizes are ints, SymbolicScalars, `STATIC`, `DYNAMIC` (or -1) or a trailing `...`. A new tensor
    holds no values until written. Operators and methods are added by `ops.methods`.
    """

    __array_ufunc__ = None  # So that NumPy numbers defer to the reflected operators.
    __iter__ = None  # Indexing would otherwise make it endlessly iterable.
    declaration: Declaration | None = None
    data: torch.Tensor | None = None
    """The memory given to `from_torch`."""
    format = TileOpFormat.TILEOP_ND
    name = ""
    is_copy = False
    """May be a copy of shared memory, as run time decides: a write would miss that memory."""
    _owner: Tensor | None = None
    _cache_policies: frozenset[CachePolicy] = frozenset()

    def __init__(
        self,
        shape: Sequence[Any] | None = None,
        dtype: DataType | None = None,
        name: str = "",
        format: TileOpFormat | None = None,
        data_ptr: int | None = None,
        device: object = None,
        ori_shape: Sequence[int] | None = None,
    ) -> None:
        if not isinstance(shape, Sequence | None) or not isinstance(dtype, DataType | None):
            fail(
                f"A tensor takes a list of sizes and a pypto dtype, such as "
                f"Tensor([8, 16], pypto.DT_FP32); got {shape!r} and {dtype!r}."
            )
        self.declaration = Declaration(tuple(shape or ()), dtype, format)
        self.id = next(serials)
        self.name = name
        self.format = format or TileOpFormat.TILEOP_ND
        sizes = tuple(_declared_size(entry, axis) for axis, entry in enumerate(shape or ()))
        builder = active.get()
        scope = builder.scope if builder else None
        self.contents: Contents | Unusable = Declared(sizes, dtype or FP32, sizes, scope)

    def __class_getitem__(cls, items: Any) -> Tensor:
        keywords: dict[str, Any] = {"dtype": FP32}
        for item in items if isinstance(items, tuple) else (items,):
            kinds = {"shape": list | tuple, "dtype": DataType, "format": TileOpFormat, "name": str}
            keywords.update({key: item for key, kind in kinds.items() if isinstance(item, kind)})
            keywords.update(item if isinstance(item, dict) else {})
        return cls(**keywords)

    @classmethod
    def holding(cls, contents: Contents) -> Tensor:
        self = cls.__new__(cls)
        self.id = next(serials)
        self.contents = contents
        return self

    def alias(self, view: View) -> Tensor:
        """Another tensor for this one's memory, which `view` is a layout of."""
        current().shared.add(view.buffer)
        alias = Tensor.holding(Stored(view, view.shape))
        alias.is_copy, alias._owner = self.is_copy, self.owner
        twins.inherit(alias, self)
        return alias

    @property
    def owner(self) -> Tensor:
        """The tensor whose memory this one is an alias of, or else itself."""
        return self if self._owner is None else self._owner

    def hold(self, contents: Contents | Unusable) -> None:
        """Replaces the contents, telling the loops and branches around that the slot changed."""
        for snapshot in current().snapshots:
            snapshot.note(self)
        self.contents = contents

    def settled(self) -> Value | Stored:
        """The contents, in terms that the current scope sees."""
        if isinstance(self.contents, Unusable):
            self.contents.refuse()
        assert not isinstance(self.contents, Unusable)
        contents = held.settle(self.contents, self.name)
        if isinstance(contents, Stored) and contents.has_leftovers and held.static_shape(contents):
            return held.read(contents)
        return contents

    @property
    def value(self) -> Value:
        """What the tensor holds now, as an operand. A dynamic shape is refused."""
        return held.read(self.settled())

    def memory(self) -> Stored:
        """The tensor's own memory, to write in place. A value is first copied to a buffer."""
        self.begin_write()
        return self.stored()

    def begin_write(self, source: Tensor | None = None) -> None:
        """Comes before any write. `source` is the tensor that replaces this one's whole value."""
        if self.is_copy:
            fail(
                f"`{self.name}` stands for one of several tensors, chosen at run time, so it can "
                "only be read. Write to each tensor inside its own branch."
            )
        twins.outdate(self, source)

    def stored(self) -> Stored:
        contents = self.settled()
        if isinstance(contents, Value):
            view = held.allocate(self.name or contents.name, contents.shape, contents.dtype)
            emit.store(contents, view)
            contents = Stored(view, contents.valid)
            self.hold(contents)
        return contents

    def readable(self) -> View:
        """Memory that holds the tensor now, to gather from. The shape may be dynamic."""
        contents = self.settled()
        return contents.view if isinstance(contents, Stored) else emit.spill(contents)

    @property
    def shape(self) -> list[SymInt]:
        """The sizes, as a new list; a dynamic one is a SymbolicScalar."""
        return list(map(public, self.contents.shape))

    @property
    def valid_shape(self) -> list[SymbolicScalar]:
        """The box at the origin that holds real data."""
        return [SymbolicScalar.of(size) for size in self.contents.valid]

    @property
    def dim(self) -> int:
        """The number of axes."""
        return len(self.contents.shape)

    @property
    def dtype(self) -> DataType:
        return self.contents.dtype

    def is_empty(self) -> bool:
        """Whether the tensor has no shape yet, or no elements."""
        return not self.contents.shape or 0 in self.contents.shape

    def copy(self, name: str = "") -> Tensor:
        """Declares a tensor like this one, without data."""
        return Tensor(self.shape, self.dtype, name, self.format)

    def set_cache_policy(self, policy: CachePolicy, value: bool) -> None:
        """Stores a performance flag."""
        self._cache_policies = self._cache_policies - {policy} | ({policy} if value else set())

    def get_cache_policy(self, policy: CachePolicy) -> bool:
        """The flag that `set_cache_policy` stored."""
        return policy in self._cache_policies

    def __bool__(self) -> bool:
        fail(
            "A tensor has no truth value. Select elements with pypto.where, or branch on one "
            "integer element, as in `if t[0] > 0:`."
        )

    def __repr__(self) -> str:
        if isinstance(self.contents, Unusable):
            return repr(self.contents)
        return f"Tensor({self.shape}, {self.dtype.name})"

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


def require_tensor(item: object, what: str = "the operand") -> Tensor:
    if isinstance(item, Unusable):
        item.refuse()
    if not isinstance(item, Tensor):
        hint = " Pass it to the kernel as an argument." if isinstance(item, torch.Tensor) else ""
        kind = f"{type(item).__module__}.{type(item).__qualname__}".removeprefix("builtins.")
        fail(f"{emit.operation_name()}: {what} must be a pypto tensor, not a {kind}.{hint}")
    return item
