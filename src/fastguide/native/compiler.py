"""Decorators that compile annotated functions with numba: on first use, and to one signature.

- `entry`: called from Python, and stored on disk.
- `long_entry`: the same, but it lets other threads run, so it must touch nothing that they do.
- `kernel`: called from other compiled code, into which it is copied.
- `linked`: like `kernel`, but compiled and stored once, and called by address. For large
  functions, which every caller would optimise again, and for recursive ones.
- `optional`: like `linked`, but loaded only by `load_kernels(with_optional=True)`. Until then,
  every call of it must lie behind a switch that is off.
- `inline`: pasted into its caller before typing, so that it can take arguments of several types.
"""

import contextlib
import ctypes
import functools
import gc
import importlib
import inspect
import os
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import Generic, TypeVar, cast

import llvmlite.binding
import numba
from llvmlite import ir
from numba.core import base, cgutils, config, typing
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import lower_builtin, typeof_impl

from fastguide.native import disk, workers
from fastguide.native.lowering import numba_type
from fastguide.native.pipeline import compile_function

F = TypeVar("F", bound=Callable[..., object])

_unloaded: list["_Stored"] = []  # In the order of their definitions.


def _signature(function: Callable[..., object]) -> typing.Signature:
    annotations = inspect.get_annotations(function)
    result = annotations.pop("return")
    return numba_type(result)(*map(numba_type, annotations.values()))


@contextlib.contextmanager
def without_collections() -> Iterator[None]:
    """Hold off the garbage collector."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class _Callee:
    """A function that compiled code can call."""

    def __init__(self, function: Callable[..., object]) -> None:
        self.function = function
        self.symbol = f"{function.__module__}.{function.__name__}"
        self._type: numba.types.Function | None = None

    def numba_type(self) -> numba.types.Function:
        if self._type is None:
            signature = _signature(self.function)
            self._prepare(signature)
            lower_builtin(self, *signature.args)(self._call)
            template = typing.templates.make_concrete_template(self.symbol, self, [signature])
            self._type = numba.types.Function(template)
        return self._type

    def _prepare(self, signature: typing.Signature) -> None:
        """Get ready for the first caller."""

    def _target(self, context: base.BaseContext, builder: ir.IRBuilder) -> ir.Value:
        """The function, in the caller's code."""
        raise NotImplementedError

    def _call(
        self,
        context: base.BaseContext,
        builder: ir.IRBuilder,
        signature: typing.Signature,
        arguments: Sequence[ir.Value],
    ) -> ir.Value:
        status, result = context.call_conv.call_function(
            builder,
            self._target(context, builder),
            signature.return_type,
            signature.args,
            arguments,
        )
        if config.BOUNDSCHECK:  # Without those checks, no kernel raises.
            with cgutils.if_unlikely(builder, status.is_error):
                context.call_conv.return_status_propagate(builder, status)
        return result


@typeof_impl.register(_Callee)
def _typeof_callee(value: _Callee, context: object) -> numba.types.Type:
    return value.numba_type()


class _Copied(_Callee):
    def __call__(self, *arguments: object) -> object:
        """Run the kernel as Python, which works for one that only does arithmetic."""
        return self.function(*arguments)

    def _prepare(self, signature: typing.Signature) -> None:
        self._compiled = compile_function(self.function, signature, is_copied=True)

    def _target(self, context: base.BaseContext, builder: ir.IRBuilder) -> ir.Value:
        context.add_linking_libs([self._compiled.library])
        return context.declare_function(builder.module, self._compiled.fndesc)


class _Stored:
    """A function whose machine code is kept on disk."""

    def __init__(self, function: Callable[..., object], is_optional: bool = False) -> None:
        self.function = function
        self.is_optional = is_optional
        self.compiled: CompileResult | None = None
        _unloaded.append(self)

    def load(self, may_compile: bool = True) -> bool:
        """Read it from disk, or else compile and store it. Return whether it is loaded."""
        # Compiling makes millions of objects, and collecting them on the way only takes time.
        with global_compiler_lock, without_collections():
            compiled = self.compiled or disk.load(self.function)
            if compiled is None and may_compile:
                compiled = self._compile()
                disk.store(self.function, compiled)
            if compiled:
                self._adopt(compiled)
                self.compiled = compiled  # Last, so that an interrupt leaves it to be done again.
            return compiled is not None

    def _compile(self) -> CompileResult:
        return compile_function(self.function, _signature(self.function))

    def _adopt(self, compiled: CompileResult) -> None:
        """Let callers find the machine code."""


class _Linked(_Callee, _Stored):
    """Callers find its address in a cell, so they can be compiled first, and it can be one."""

    def __init__(self, function: Callable[..., object], is_optional: bool = False) -> None:
        _Callee.__init__(self, function)
        self._cell = ctypes.c_void_p()
        llvmlite.binding.add_symbol(self.symbol, ctypes.addressof(self._cell))
        _Stored.__init__(self, function, is_optional)

    def _target(self, context: base.BaseContext, builder: ir.IRBuilder) -> ir.Value:
        cell = builder.module.globals.get(self.symbol)
        if cell is None:
            signature = _signature(self.function)
            kind = context.call_conv.get_function_type(signature.return_type, signature.args)
            cell = ir.GlobalVariable(builder.module, kind.as_pointer(), self.symbol)
        return builder.load(cell)

    def _adopt(self, compiled: CompileResult) -> None:
        self._cell.value = compiled.library.get_pointer_to_function(compiled.fndesc.mangled_name)


class Entry(_Stored, Generic[F]):
    """A compiled function for Python to call, as `entry.run(...)`. It checks no argument."""

    def __init__(self, function: F, releases_gil: bool = False) -> None:
        self._releases_gil = releases_gil
        super().__init__(function)

    def __getattr__(self, name: str) -> F:
        """Load the kernels on the first use of `run`. A cached property would take another lock."""
        if name != "run":
            raise AttributeError(name)
        load_kernels()
        assert self.compiled
        self.run: F = self.compiled.entry_point
        return self.run

    def _compile(self) -> CompileResult:
        return compile_function(
            self.function, _signature(self.function), is_entry=True, releases_gil=self._releases_gil
        )


def load_kernels(with_optional: bool = False) -> None:
    """Load the kernels of all the modules imported so far, so that none stalls a later step."""
    if all(each.is_optional and not with_optional for each in _unloaded):
        return
    wanted = [each for each in _unloaded if with_optional or not each.is_optional]
    for module in {each.function.__module__ for each in wanted}:
        importlib.import_module(module)  # This waits if another thread is in the middle of it.
    with global_compiler_lock:
        if missing := [each.function for each in wanted if not each.load(may_compile=False)]:
            names = [f"{each.__module__}:{each.__name__}" for each in missing]
            workers.compile_all(names, may_share=disk.is_writable())
        for each in wanted:
            each.load()
        for each in filter(_unloaded.__contains__, wanted):
            _unloaded.remove(each)


@functools.cache
def import_kernels(module: str) -> ModuleType:
    """Import a module late. A fork waits for this, since its child could never finish it."""
    with global_compiler_lock:
        return importlib.import_module(module)


if hasattr(os, "register_at_fork"):  # No child may start in the middle of a compilation.
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


def entry(function: F) -> Entry[F]:
    return Entry(function)


def long_entry(function: F) -> Entry[F]:
    return Entry(function, releases_gil=True)


def kernel(function: F) -> F:
    return cast(F, _Copied(function))


def linked(function: F) -> F:
    return cast(F, _Linked(function))


def optional(function: F) -> F:
    return cast(F, _Linked(function, is_optional=True))


def inline(function: F) -> F:
    return cast(F, numba.njit(inline="always")(function))
