"""The private names of numba and llvmlite that fastguide uses. No other module touches one.

They are checked on import, so a release that drops one fails here, and not in a kernel.
"""

# ruff: noqa: SLF001  (numba has no public way to replace its cache)

import llvmlite.binding
import numba
from numba.core import base, serialize
from numba.core.caching import NullCache
from numba.core.ccallback import CFunc
from numba.core.compiler import CompileResult
from numba.core.dispatcher import Dispatcher

if not (
    all("_cache" in each.__init__.__code__.co_names for each in (CFunc, Dispatcher))
    and all(hasattr(CompileResult, name) for name in ("_reduce", "_rebuild"))
    and hasattr(llvmlite.binding.ffi.lib, "_fntab")
):
    raise ImportError(
        f"fastguide cannot store kernels with numba {numba.__version__}; "
        "reinstall fastguide, which brings a version that it supports"
    )

# vLLM 0.32 on a CPU calls `vars` on every global of every module, and dies if it gets no dict.
# llvmlite's handle would answer with a wrapper for a C function of that name.
llvmlite.binding.ffi.lib._fntab.setdefault("__dict__", {})


def set_cache(function: CFunc | Dispatcher, cache: NullCache) -> None:
    function._cache = cache


def dump(compiled: CompileResult) -> bytes:
    return bytes(serialize.dumps(compiled._reduce()))


def rebuild(context: base.BaseContext, fields: tuple[object, ...]) -> CompileResult:
    return CompileResult._rebuild(context, *fields)
