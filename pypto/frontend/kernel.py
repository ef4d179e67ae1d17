"""`jit`: traces a kernel on its first call, and reuses the trace while all that it read holds."""

import copy
import functools
import inspect
import os
import sys
import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import torch
from torch.compiler import is_dynamo_compiling

from pypto import virtual_npu
from pypto.frontend import rewritten
from pypto.frontend.arguments import (
    PLAIN,
    Binding,
    Layout,
    bind,
    copy_back,
    is_borrowed,
    is_read_only,
)
from pypto.frontend.call import Call, Specialization
from pypto.frontend.conditions import Condition, checker
from pypto.frontend.guards import Guards, freeze
from pypto.frontend.launch import launch
from pypto.frontend.parameters import Matched, Signature, match
from pypto.frontend.repeats import Repeat, make_repeat, never
from pypto.frontend.rewriting import return_line
from pypto.frontend.tracing import Trace, located
from pypto.ir.errors import ParserError, PyptoError
from pypto.ir.program import Arguments, Program, walk, writes
from pypto.ir.source import Source
from pypto.language import options
from pypto.language.builder import active, fail
from pypto.language.callers import user_frame
from pypto.language.contents import Unusable
from pypto.language.enums import RunMode
from pypto.language.option_keys import checked
from pypto.language.options import Options, OptionScope, innermost
from pypto.language.paths import Paths
from pypto.language.places import Snapshot
from pypto.language.platform import arch_override, platform
from pypto.language.symbolic import SymbolicScalar
from pypto.language.tensor import Tensor

# Each bounds a cache, so that memory stays flat however a kernel is called.
_MAX_CALL_SHAPES = 1024
_MAX_SIGNATURES = 128
_MAX_VARIANTS = 4

_NO_RETURN = (
    "Return statements are not allowed in a kernel. It writes its results into its arguments, "
    "as in `out[:] = result`."
)


@dataclass(eq=False)
class _Variant:
    """A trace, and what it was made under."""

    specialization: Specialization
    size_origins: list[tuple[int, int | None]]
    conditions: list[Condition]
    """Under which the trace holds."""
    arch: str
    run_mode: int | None
    constants: dict[str, Any]
    retrace: Callable[[Mapping[str, Any], str], Program]
    written: list[int]

    @functools.cached_property
    def holds(self) -> Callable[[], bool]:
        return checker(self.conditions)


class _CallShape(NamedTuple):
    """What is the same for all calls with these exact shapes and constants."""

    parameters: tuple[Matched, ...]
    shapes: tuple[tuple[int, ...], ...]
    variants: list[_Variant]
    sizes: dict[_Variant, tuple[int, ...]]


class _AllCaches:
    """Lets programs clear every kernel's traces, as they do with Huawei's cache."""

    kernels: ClassVar[weakref.WeakSet[JitCallableWrapper]] = weakref.WeakSet()

    def clear(self) -> None:
        for kernel in self.kernels:
            kernel._last = never
            kernel._repeats.clear()
            kernel._call_shapes.clear()
            kernel._signatures.clear()


class JitCallableWrapper:
    """A kernel. Call it with its tensors and constants; it writes into its arguments."""

    _kernel_module_cache = _AllCaches()

    def __init__(
        self, function: Callable[..., Any], own_options: dict[str, Any], names: Mapping[str, Any]
    ) -> None:
        functools.update_wrapper(self, function)
        self._function, self._options = function, own_options
        self._signature = Signature(function, names)
        self._tensor_count = len(self._signature.names)
        self._call_shapes: dict[Hashable, _CallShape] = {}
        self._last: Repeat = never
        self._repeats: dict[Hashable, list[Repeat]] = {}
        """By the tensors' shapes."""
        self._signatures: dict[Hashable, list[_Variant]] = {}
        self._kernel_module_cache.kernels.add(self)
        # Read the source now, in case the file is edited before the first call.
        body = inspect.unwrap(function)
        self._source = Source(
            body.__code__.co_filename, body.__code__.co_firstlineno, body.__name__
        )
        self._has_source = rewritten.rewritten(body) is not None
        self._return_line = return_line(body.__code__) if self._has_source else None

    def __repr__(self) -> str:
        return f"<pypto kernel {self._source.function}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return JitCallableWrapper, (self._function, self._options, {})

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        if is_dynamo_compiling():
            # torch.compile must not trace the tracer; the graph breaks here instead.
            torch.compiler.disable(self.__call__)(*args, **kwargs)
        elif active.get() is not None and args and isinstance(args[0], Tensor):
            with options.options(**self._options):
                rewritten.prepare(self._function)(*args, **kwargs)
        else:
            try:
                if not self._last(args, kwargs):
                    self._launch(args, kwargs)
            except PyptoError as error:
                # The error names the user's line; our frames would only bury it.
                raise error.with_traceback(None) from error.__cause__

    def trace(self, *args: Any, **kwargs: Any) -> Call:
        """Checks the arguments and traces if needed, without launching."""
        return self._resolve(args, kwargs)[0]

    def _launch(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        shapes = tuple([x.shape for x in (*args, *kwargs.values()) if type(x) in PLAIN])
        for repeat in self._repeats.get(shapes, ()):
            if repeat(args, kwargs):
                self._last = repeat
                return
        call, binding, variant, tensors = self._resolve(args, kwargs)
        # So that autograd sees the writes as in-place changes.
        changed = [tensors[at] for at in variant.written if isinstance(tensors[at], torch.Tensor)]
        torch._C._increment_version(changed)
        if binding.device != "cpu" or binding.copied:
            _launch_indirectly(call, binding, variant.written)
            return
        shortcut, named = launch(call), self._signature.names[len(args) :]
        in_order = tuple(kwargs)[: len(named)] == named
        if shortcut and binding.is_plain and in_order and not any(map(is_borrowed, changed)):
            written, sizes = variant.written, call.arguments.sizes
            repeat = make_repeat(
                args, kwargs, tensors, written, sizes, variant.conditions, shortcut
            )
            self._last = repeat
            self._repeats[shapes] = [repeat, *self._repeats.get(shapes, ())][:_MAX_VARIANTS]

    def _resolve(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Call, Binding, _Variant, tuple[Any, ...]]:
        count = self._tensor_count
        if len(args) < count:
            args, kwargs = self._signature.split(args, kwargs)
        tensors, rest = args[:count], args[count:]
        binding = bind(tensors, self._signature.names)
        key = (
            binding.layouts,
            rest and freeze(rest),
            *kwargs,
            freeze(kwargs.values()) if kwargs else (),
        )
        shape = self._call_shapes.get(key) or self._new_call_shape(key, binding, rest, kwargs)
        for variant in shape.variants:
            if variant.holds():
                break
        else:
            variant = self._new_variant(shape.parameters, rest, kwargs)
            shape.variants[:] = [variant, *shape.variants[: _MAX_VARIANTS - 1]]
        sizes = shape.sizes.get(variant)
        if sizes is None:
            shape.sizes.clear()
            sizes = shape.sizes[variant] = tuple(
                binding.memory[at].nbytes if axis is None else shape.shapes[at][axis]
                for at, axis in variant.size_origins
            )
        unwritable = binding.unwritable + tuple(
            (at, "its memory is read-only")
            for at in variant.written
            if type(tensors[at]) in PLAIN and is_read_only(tensors[at])
        )
        for position, reason in unwritable:
            if position in variant.written:
                name = self._signature.names[position]
                fail(f"The kernel writes `{name}`, but {reason}. Pass a copy.")
        call = Call(
            variant.specialization,
            Arguments(binding.memory, sizes),
            binding.device,
            variant.arch,
            variant.run_mode,
            variant.constants,
            variant.retrace,
        )
        return call, binding, variant, tensors

    def _new_call_shape(
        self,
        key: Hashable,
        binding: Binding,
        rest: tuple[Any, ...],
        kwargs: Mapping[str, Any],
    ) -> _CallShape:
        constants = self._signature.bind_constants(rest, kwargs)
        pairs = zip(self._signature.tensors.items(), binding.layouts, strict=True)
        matches = [
            match(name, declared, Layout(*layout), binding.layouts.index(layout))
            for (name, declared), layout in pairs
        ]
        parameters = tuple(matched for matched, _ in matches)
        if len(self._signatures) >= _MAX_SIGNATURES or len(self._call_shapes) >= _MAX_CALL_SHAPES:
            self._call_shapes.clear()
            self._repeats.clear()
            for old in list(self._signatures)[: -_MAX_SIGNATURES // 2]:
                self._signatures.pop(old, None)
        variants = self._signatures.setdefault((parameters, freeze(constants.values())), [])
        shape = _CallShape(parameters, tuple(sizes for _, sizes in matches), variants, {})
        self._call_shapes[key] = shape
        return shape

    def _new_variant(
        self, parameters: tuple[Matched, ...], rest: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> _Variant:
        constants = self._signature.bind_constants(rest, kwargs)
        outer, own = options.in_force(), copy.deepcopy(self._options)
        program, trace = self._trace(parameters, outer, own, constants, platform.npuarch)
        targets = {view for statement in walk(program.body) for view in writes(statement)}
        run_mode = program.options["runtime"]["run_mode"]

        def retrace(constants: Mapping[str, Any], arch: str) -> Program:
            return self._trace(parameters, outer, own, constants, arch)[0]

        return _Variant(
            Specialization(program),
            trace.size_origins,
            [
                ("{}.npuarch == {}", platform, platform.npuarch),
                ("({0}.get().options is {1} or {0}.get().options == {1})", innermost, outer),
                ("{} == {}", self._options, own),
                *Guards([self._function], constants.values()).conditions,
            ],
            platform.npuarch,
            RunMode.SIM if "CAMODEL_LOG_PATH" in os.environ else run_mode,
            constants,
            retrace,
            [
                position
                for position, (_, view) in enumerate(program.parameters)
                if any(t.buffer is view.buffer and t.start == view.start for t in targets)
            ],
        )

    def _trace(
        self,
        parameters: tuple[Matched, ...],
        outer: Options,
        own: dict[str, Any],
        constants: Mapping[str, Any],
        arch: str,
    ) -> tuple[Program, Trace]:
        if self._return_line:
            raise ParserError(_NO_RETURN, self._source._replace(line=self._return_line))
        bound = self._signature.constants.bind_partial()
        bound.arguments.update(constants)
        trace = Trace(self._source.function, self._source, sys._getframe(), own)
        trace.builder.prepare = rewritten.prepare
        trace.builder.splits_on_bool = not self._has_source
        scope, chip = innermost.set(OptionScope(outer)), arch_override.set(arch)
        try:
            with trace:
                tensors = list(map(Tensor.holding, trace.declare(parameters)))
                for tensor, matched in zip(tensors, parameters, strict=True):
                    tensor.name, tensor.format = matched.name, matched.format
                outside = Snapshot([self._function, dict(constants)])
                paths = Paths([])
                for _ in paths:
                    body = rewritten.prepare(self._function)
                    if body(*tensors, *bound.args, **bound.kwargs) is not None:
                        raise ParserError(_NO_RETURN, self._source)
                    at_end = options.in_force()
                paths.finish()
                _take_back_symbols(outside)
                innermost.get().options = at_end
                program = trace.finish()
        except Exception as error:
            problem = located(error)
            raise problem from problem.__cause__
        finally:
            innermost.reset(scope)
            arch_override.reset(chip)
        trace.check_outputs(program, self._source.function)
        if trace.mistake:
            raise trace.mistake
        return program, trace


def _take_back_symbols(outside: Snapshot) -> None:
    """What a loop carried in the caller's own objects and globals means nothing after the trace."""
    for place, old in outside.changes().items():
        new = place.get()
        if isinstance(new, Unusable) or (isinstance(new, SymbolicScalar) and isinstance(old, int)):
            place.set(old)


def _launch_indirectly(call: Call, binding: Binding, written: list[int]) -> None:
    """Launches through copies of strided arguments, or leaves it to an NPU graph's replay."""

    def run() -> None:
        launch(call)
        copy_back(binding, written)

    def replay() -> None:
        for position, original in binding.copied:
            binding.memory[binding.layouts[position].buffer].copy_(original)
        run()

    if not (binding.device == "virtual" and virtual_npu.capture(replay)):
        run()


def jit(
    func: Callable[..., Any] | None = None,
    *,
    host_options: Mapping[str, Any] | None = None,
    codegen_options: Mapping[str, Any] | None = None,
    pass_options: Mapping[str, Any] | None = None,
    runtime_options: Mapping[str, Any] | None = None,
    verify_options: Mapping[str, Any] | None = None,
    debug_options: Mapping[str, Any] | None = None,
    new_ir: bool = True,
    create_new_logical_tensor: bool = False,
) -> Any:
    """Makes a kernel of a function, bare or with options that hold for that kernel alone.

    Parameters annotated `pypto.Tensor(...)` come first and share the caller's memory. The others
    are constants of the trace. The kernel returns nothing.
    """
    given = {name: item for name, item in locals().items() if name.endswith("_options")}
    own = {name: item for name, item in given.items() if item is not None}
    for name, family in own.items():
        checked(name.removesuffix("_options"), family)

    def decorate(function: Callable[..., Any]) -> JitCallableWrapper:
        return JitCallableWrapper(function, own, user_frame().f_locals)

    return decorate if func is None else decorate(func)
