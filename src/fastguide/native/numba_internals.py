"""The private names of numba and llvmlite that fastguide uses. No other module touches one.

They are checked on import, so a release that drops one fails here, and not in a kernel.
"""

# ruff: noqa: SLF001  (numba has no public way to store a function, or to choose LLVM's passes)

import llvmlite.binding
import numba
from numba.core import serialize
from numba.core.codegen import CPUCodegen, JITCodeLibrary
from numba.core.compiler import CompileResult
from numba.core.registry import cpu_target

_USED_NAMES = {
    CompileResult: ("_reduce", "_rebuild"),
    CPUCodegen: ("_module_pass_manager",),
    JITCodeLibrary: ("_optimize_functions", "_optimize_final_module", "_finalize_final_module"),
    llvmlite.binding.ffi.lib: ("_fntab",),
}
if not all(hasattr(owner, name) for owner, names in _USED_NAMES.items() for name in names):
    raise ImportError(
        f"fastguide cannot store kernels with numba {numba.__version__}; "
        "reinstall fastguide, which brings a version that it supports"
    )

# vLLM 0.32 on a CPU calls `vars` on every global of every module, and dies if it gets no dict.
# llvmlite's handle would answer with a wrapper for a C function of that name.
llvmlite.binding.ffi.lib._fntab.setdefault("__dict__", {})


class LeanLibrary(JITCodeLibrary):
    """Optimises its code once. numba's own does so three times, to prune reference counts."""

    def _optimize_functions(self, module: llvmlite.binding.ModuleRef) -> None:
        module.data_layout = self._final_module.data_layout

    def _optimize_final_module(self) -> None:
        passes, builder = self.codegen._module_pass_manager()
        passes.run(self._final_module, builder)


class CopiedLibrary(LeanLibrary):
    """Holds code only for other libraries to copy, and so makes no machine code."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


def dump(compiled: CompileResult) -> bytes:
    return bytes(serialize.dumps(compiled._reduce()))


def rebuild(fields: tuple[object, ...]) -> CompileResult:
    return CompileResult._rebuild(cpu_target.target_context, *fields)
