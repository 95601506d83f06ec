"""Decorators that compile annotated functions with numba: on first use, and to one signature.

- `entry`: called from Python, and cached on disk.
- `kernel`: called from other compiled code, into which it is copied.
- `linked`: like `kernel`, but compiled and cached once, and called by address. For large
  functions, since numba optimises a copied callee again in every caller.
- `inline`: pasted into its caller before typing. The parts of a recursive function need this,
  because numba compiles only functions that call themselves directly.
"""

import functools
import hashlib
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any, Generic, TypeVar, cast

import llvmlite.binding
import numba
from numba.core import config
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import typeof_impl

from fastguide.native._lowering import numba_type

F = TypeVar("F", bound=Callable[..., Any])

_KERNEL_SOURCES = (
    "native/*.py",
    "ir/kinds.py",
    "ir/program.py",
    "automaton/*.py",
    "vocabulary/trie.py",
    "masks/*.py",
    "kernels/cpu.py",
)
_linked_kernels: list["_Linked"] = []
_entries: list["Entry[Any]"] = []


@functools.cache
def _source_digest() -> str:
    package = Path(__file__).parent.parent
    digest = hashlib.sha256(repr(config.BOUNDSCHECK).encode())
    for pattern in _KERNEL_SOURCES:
        for path in sorted(package.glob(pattern)):
            digest.update(path.read_bytes())
    return digest.hexdigest()[:12]


def _signature(function: Callable[..., Any], boolean: type = bool) -> Any:
    annotations = inspect.get_annotations(function)
    result = annotations.pop("return")
    return numba_type(boolean if result is bool else result)(*map(numba_type, annotations.values()))


def _compile_cached(decorator: Any, function: Any, signature: Any) -> Any:
    # numba notices a change in a cached function's own file, but not in the files of its
    # callees. It names the cache file after the function, so the name carries every source.
    function.__qualname__ = f"{function.__name__}_{_source_digest()}"
    try:
        return decorator(signature, cache=True, error_model="numpy")(function)
    except RuntimeError as error:
        if "cannot cache" not in str(error):
            raise
        return decorator(signature, error_model="numpy")(function)


class _Kernel:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.dispatcher: Any = None

    def numba_type(self) -> Any:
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
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self.symbol = f"{function.__module__}.{function.__name__}"
        # numba mishandles a boolean that comes from an external function.
        self.signature = _signature(function, boolean=int)
        self.compiled: Any = None
        _linked_kernels.append(self)

    def load(self) -> None:
        if self.compiled is None:
            compiled = _compile_cached(numba.cfunc, self.function, self.signature)
            llvmlite.binding.add_symbol(self.symbol, compiled.address)
            self.compiled = compiled

    def numba_type(self) -> Any:
        if config.BOUNDSCHECK:  # An IndexError cannot cross a call by address.
            return super().numba_type()
        return numba.types.ExternalFunction(self.symbol, self.signature)


@typeof_impl.register(_Kernel)
def _typeof_kernel(value: _Kernel, context: Any) -> Any:
    return value.numba_type()


class Entry(Generic[F]):
    """A compiled function for Python to call, as `entry.run(...)`. It checks no argument."""

    def __init__(self, function: F) -> None:
        self._function = function
        # Cached code names linked kernels, and these are all that it can name.
        _entries.append(self)
        self._dependencies = () if config.BOUNDSCHECK else tuple(_linked_kernels)

    @functools.cached_property
    def run(self) -> F:
        with global_compiler_lock:
            for dependency in self._dependencies:
                dependency.load()
            signature = _signature(self._function)
            self._dispatcher = _compile_cached(numba.njit, self._function, signature)
        (compiled,) = self._dispatcher.overloads.values()
        return cast(F, compiled.entry_point)


def load_entries() -> None:
    """Compile or load every entry defined so far, so that none stalls a later step."""
    for each in _entries:
        _ = each.run


def entry(function: F) -> Entry[F]:
    return Entry(function)


def kernel(function: F) -> F:
    return cast(F, _Kernel(function))


def linked(function: F) -> F:
    return cast(F, _Linked(function))


def inline(function: F) -> F:
    return cast(F, numba.njit(inline="always")(function))
