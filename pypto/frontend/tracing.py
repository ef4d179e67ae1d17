"""One trace, from its parameters to a finished Program. Both kernel styles use it."""

import traceback
from collections.abc import Mapping, Sequence
from dataclasses import replace
from types import FrameType, TracebackType
from typing import Any

from pypto.compiler.dead_code import remove_dead_code
from pypto.frontend import sources
from pypto.frontend.parameters import Matched
from pypto.ir.dtypes import UINT8
from pypto.ir.errors import FeError, PyptoError, PyptoGeneralError
from pypto.ir.program import Op, Parameter, Program, all_ops, reads, source_of, walk
from pypto.ir.scalars import Scalar, Var
from pypto.ir.source import Source
from pypto.ir.values import Buffer, View, row_major
from pypto.ir.verifier import verify
from pypto.language import contents as held
from pypto.language import emit, options, verification
from pypto.language.builder import Builder, active
from pypto.language.callers import is_ours, is_users
from pypto.language.contents import Stored
from pypto.language.ops import formats
from pypto.language.ops.terms import Term


class Trace:
    """While it is entered, the language builds into it. `settings` are `set_options` keywords."""

    def __init__(
        self, name: str, source: Source, outermost: FrameType, settings: Mapping[str, Any]
    ) -> None:
        self.name, self.source, self.settings = name, source, settings
        self.builder = Builder(lambda: options.in_force().settings, outermost)
        self.parameters: list[Parameter] = []
        self.buffers: dict[int, Buffer] = {}
        self.sizes: list[Var] = []
        self.size_origins: list[tuple[int, int | None]] = []
        """For each size: a parameter's position and axis, or a buffer's and None for its bytes."""
        self.mistake: FeError | None = None
        """Why the finished program must not run, though it may be recorded."""
        self._unpacked: dict[View, View] = {}

    def __enter__(self) -> Trace:
        self._outer = active.get(), options.push_scope(self.name)
        active.set(self.builder)
        return self

    def __exit__(self, *_: object) -> None:
        active.set(self._outer[0])
        options.innermost.set(self._outer[1])

    def declare(self, parameters: Sequence[Matched]) -> list[Stored]:
        """Gives each parameter its memory."""
        options.set_options(**self.settings)
        contents = []
        for position, matched in enumerate(parameters):
            sharing = [other for other in parameters if other.buffer == matched.buffer]
            twins = [at for at in range(position) if parameters[at][1:] == matched[1:]]
            view = (
                self.parameters[twins[0]].view if twins else self._view(position, matched, sharing)
            )
            self.parameters.append(Parameter(matched.name, view))
            if matched.dtype in formats.NIBBLES:
                self._unpacked[view] = self._unpacked.get(view) or _unpack(view)
                view = self._unpacked[view]
                self.builder.written.discard(view.buffer)
            self.builder.parameters.add(view.buffer)
            self.builder.shared.add(view.buffer)
            contents.append(Stored(view, view.shape))
        return contents

    def _size(self, name: str, origin: tuple[int, int | None]) -> Var:
        self.sizes.append(self.builder.define(Var(name, 0, emit.MAX_ELEMENTS)))
        self.size_origins.append(origin)
        return self.sizes[-1]

    def _view(self, position: int, matched: Matched, sharing: Sequence[Matched]) -> View:
        shape: list[Scalar] = []
        for axis, size in enumerate(matched.sizes):
            if not isinstance(size, int):
                symbol = size
                size = self._size(f"{matched.name}.shape{axis}", (position, axis))
                if symbol is not None:
                    in_nibbles = matched.dtype in formats.NIBBLES and axis == len(matched.sizes) - 1
                    self.builder.bindings.setdefault(symbol, size * 2 if in_nibbles else size)
            shape.append(size)
        if matched.buffer not in self.buffers:
            if all(other[1:] == matched[1:] for other in sharing) and not (
                matched.start or matched.strides
            ):
                buffer = Buffer(matched.name, tuple(shape), matched.dtype, "argument")
            else:
                name = "_".join(other.name for other in sharing)
                size = self._size(f"{name}.bytes", (matched.buffer, None))
                buffer = Buffer(name, (size,), UINT8, "argument")
            self.buffers[matched.buffer] = self.builder.define(buffer)
        strides = matched.strides or row_major(shape)
        return View(
            self.buffers[matched.buffer], tuple(shape), matched.dtype, strides, matched.start
        )

    def finish(self) -> Program:
        builder = self.builder
        builder.require_scope(builder.root)
        for packed, unpacked in self._unpacked.items():
            if unpacked.buffer in builder.written:
                _pack(unpacked, packed)
        verification.check_goldens([view for _, view in self.parameters])
        body = builder.root.finish()
        files = {self.source.file} | {
            position.file
            for source in {op.origin.source for op in all_ops(body)}
            for position in source.path()
        }
        program = Program(
            self.name,
            tuple(self.parameters),
            tuple(buffer for _, buffer in sorted(self.buffers.items())),
            tuple(self.sizes),
            body,
            self.source,
            options.in_force().families,
            {file: sources.text_of(file) for file in sorted(files)},
        )
        live = remove_dead_code(program)
        verify(live, "traced")
        self.mistake = _unwritten_read(live, program.written)
        return live

    def check_outputs(self, program: Program, function_name: str) -> None:
        """Refuses `out = value`, where `out[:] = value` was meant."""
        live = {op.result for op in all_ops(program.body)}
        read = {view.buffer for statement in walk(program.body) for view in reads(statement)}
        for name, view in program.parameters:
            value, source = self.builder.assigned.get((function_name, name), (None, None))
            useless = view.buffer not in read or not program.written.intersection(program.buffers)
            if value and value not in live and view.buffer not in program.written and useless:
                raise FeError(
                    f"`{name} = ...` only rebinds the name, so the caller's tensor is never "
                    f"written. Write `{name}[:] = ...` instead.",
                    source,
                )


def _unpack(packed: View) -> View:
    """A caller packs two nibbles in a byte; inside a kernel each has its own."""
    view = held.allocate(packed.buffer.name, _doubled(packed.shape), packed.dtype)
    with held.blocks(packed.shape, packed.shape) as (offsets, shape, valid):
        pairs = Term(emit.load(replace(packed, dtype=UINT8), offsets, shape, valid))
        emit.store(formats.split_nibbles(pairs, packed.dtype).value, view, _doubled(offsets))
    return view


def _pack(unpacked: View, packed: View) -> None:
    with held.blocks(packed.shape, packed.shape) as (offsets, shape, valid):
        nibbles = Term(emit.load(unpacked, _doubled(offsets), _doubled(shape), _doubled(valid)))
        pairs = formats.join_nibbles(nibbles, UINT8).value
        emit.store(pairs, replace(packed, dtype=UINT8), offsets)


def _doubled(sizes: Sequence[Any]) -> tuple[Any, ...]:
    return (*sizes[:-1], sizes[-1] * 2)


def _unwritten_read(program: Program, written: frozenset[Buffer]) -> FeError | None:
    for statement in walk(program.body):
        if isinstance(statement, Op) and 0 in statement.value.shape:
            continue
        for buffer in (view.buffer for view in reads(statement)):
            if buffer.role == "local" and buffer not in written:
                name = f"`{buffer.name}`" if buffer.name else "A declared tensor"
                return FeError(
                    f"{name} is read here but never written. Start it with pypto.zeros or "
                    "pypto.full, or make it a parameter.",
                    source_of(statement),
                )
    return None


def located(error: Exception, kind: type[PyptoError] = PyptoGeneralError) -> PyptoError:
    """Any exception from a kernel's body, as a pypto error at the user's line."""
    if isinstance(error, PyptoError):
        return error
    trail: TracebackType | None = error.__traceback__
    source, ends_in_ours = None, False
    for frame, line in traceback.walk_tb(trail):
        ends_in_ours = is_ours(frame.f_globals)
        if is_users(frame.f_globals):
            source = Source(frame.f_code.co_filename, line, frame.f_code.co_name, source)
    wrapped = kind(f"{type(error).__name__}: {error}".removesuffix(": "), source)
    # Our own frames help only when the fault may be ours.
    suspicious = ends_in_ours and not isinstance(error, ValueError | TypeError)
    wrapped.__cause__ = error if suspicious else None
    return wrapped
