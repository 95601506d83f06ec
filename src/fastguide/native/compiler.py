"""Decorators that compile annotated functions with numba: on first use, and to one signature.

- `entry`: called from Python, and cached on disk.
- `long_entry`: the same, but it lets other threads run, so it must touch nothing that they do.
- `kernel`: called from other compiled code, into which it is copied.
- `linked`: like `kernel`, but compiled and cached once, and called by address. For large
  functions, since numba optimises a copied callee again in every caller, and for recursive ones,
  which it would otherwise type again at each recursive call.
- `inline`: pasted into its caller before typing. The parts of a recursive function need this,
  because numba compiles only functions that call themselves directly.
"""

import contextlib
import ctypes
import gc
import inspect
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Generic, TypeVar, cast

import llvmlite.binding
import numba
from llvmlite import ir
from numba.core import base, config, dispatcher, typing
from numba.core.ccallback import CFunc
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import lower_builtin, typeof_impl

from fastguide.native.disk import KernelFile
from fastguide.native.lowering import numba_type
from fastguide.native.numba_internals import set_cache

F = TypeVar("F", bound=Callable[..., object])

_linked_kernels: list["_Linked"] = []
_entries: list["Entry[Any]"] = []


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


class _Kernel:
    def __init__(self, function: Callable[..., object]) -> None:
        self.function = function
        self.dispatcher: dispatcher.Dispatcher | None = None

    def numba_type(self) -> numba.types.Type:
        if self.dispatcher is None:
            options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
            self.dispatcher = numba.njit(error_model="numpy", **options)(self.function)
            try:
                self.dispatcher.compile(_signature(self.function))
            except BaseException:
                self.dispatcher = None
                raise
            self.dispatcher.disable_compile()
        return numba.types.Dispatcher(self.dispatcher)


class _Linked(_Kernel):
    """Callers find its address in a cell, so they can be compiled first, and it can be one."""

    def __init__(self, function: Callable[..., object]) -> None:
        super().__init__(function)
        self.symbol = f"{function.__module__}.{function.__name__}"
        self.signature = _signature(function)
        self.compiled: CFunc | None = None
        self.cell = ctypes.c_void_p()
        llvmlite.binding.add_symbol(self.symbol, ctypes.addressof(self.cell))
        lower_builtin(self, *self.signature.args)(self._call)
        template = typing.templates.make_concrete_template(self.symbol, self, [self.signature])
        self.function_type = numba.types.Function(template)
        _linked_kernels.append(self)

    def _call(
        self,
        context: base.BaseContext,
        builder: ir.IRBuilder,
        signature: typing.Signature,
        arguments: Sequence[ir.Value],
    ) -> ir.Value:
        types = [context.get_value_type(each) for each in (signature.return_type, *signature.args)]
        pointer = ir.FunctionType(types[0], types[1:]).as_pointer()
        cell = builder.module.globals.get(self.symbol)
        cell = cell or ir.GlobalVariable(builder.module, pointer, self.symbol)
        return builder.call(builder.load(cell), arguments)

    def load(self) -> None:
        if self.compiled is None:
            signature = self.signature.args, self.signature.return_type
            compiled = CFunc(self.function, signature, {}, {"error_model": "numpy"})
            set_cache(compiled, KernelFile(self.function))
            compiled.compile()
            self.cell.value = compiled.address
            self.compiled = compiled  # Last, so that an interrupt leaves it to be done again.

    def numba_type(self) -> numba.types.Type:
        # An IndexError cannot cross a call by address.
        return super().numba_type() if config.BOUNDSCHECK else self.function_type


@typeof_impl.register(_Kernel)
def _typeof_kernel(value: _Kernel, context: object) -> numba.types.Type:
    return value.numba_type()


class Entry(Generic[F]):
    """A compiled function for Python to call, as `entry.run(...)`. It checks no argument."""

    def __init__(self, function: F, releases_gil: bool = False) -> None:
        self._function, self._releases_gil = function, releases_gil
        # Cached code names linked kernels, and these are all that it can name.
        _entries.append(self)
        self._dependencies = () if config.BOUNDSCHECK else tuple(_linked_kernels)

    def __getattr__(self, name: str) -> F:
        """`run` is compiled on first use. Unlike a cached property, this takes no other lock."""
        if name != "run":
            raise AttributeError(name)
        # Compiling makes millions of objects, and collecting them on the way only takes time.
        with global_compiler_lock, without_collections():
            if "run" not in vars(self):
                for dependency in self._dependencies:
                    dependency.load()
                options = {"error_model": "numpy", "nogil": self._releases_gil}
                self._dispatcher = numba.njit(**options)(self._function)
                # With bounds checks, recursion uses symbols that only this process can resolve.
                if not config.BOUNDSCHECK:
                    set_cache(self._dispatcher, KernelFile(self._function))
                self.run: F = self._dispatcher.compile(_signature(self._function))
        return self.run


if hasattr(os, "register_at_fork"):  # No child may start in the middle of a compilation.
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


def load_entries() -> None:
    """Compile or load every entry defined so far, so that none stalls a later step."""
    for each in _entries:
        _ = each.run


def entry(function: F) -> Entry[F]:
    return Entry(function)


def long_entry(function: F) -> Entry[F]:
    return Entry(function, releases_gil=True)


def kernel(function: F) -> F:
    return cast(F, _Kernel(function))


def linked(function: F) -> F:
    return cast(F, _Linked(function))


def inline(function: F) -> F:
    return cast(F, numba.njit(inline="always")(function))
