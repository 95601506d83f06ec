"""numba's compiler, without the steps that our kernels do not need.

They use no arrays, closures or reference counts. Leaving out the passes for those, and making no
machine code for a function that is only copied into others, saves a third of the time.
"""

from collections.abc import Callable

from numba.core import compiler, typed_passes, typing, untyped_passes
from numba.core.compiler_machinery import PassManager
from numba.core.registry import cpu_target

from fastguide.native.numba_internals import CopiedLibrary, LeanLibrary

_NEEDLESS_PASSES = (
    untyped_passes.WithLifting,
    untyped_passes.InlineClosureLikes,
    untyped_passes.RewriteSemanticConstants,
    untyped_passes.MakeFunctionToJitFunction,
    untyped_passes.FindLiterallyCalls,
    untyped_passes.LiteralUnroll,
    untyped_passes.LiteralPropagationSubPipelinePass,
    typed_passes.NopythonRewrites,
)


class _Compiler(compiler.CompilerBase):
    def define_pipelines(self) -> list[PassManager]:
        manager = PassManager("nopython")
        for step, name in compiler.DefaultPassBuilder.define_nopython_pipeline(self.state).passes:
            if step not in _NEEDLESS_PASSES:
                manager.add_pass(step, name)
        manager.finalize()
        return [manager]


def compile_function(
    function: Callable[..., object],
    signature: typing.Signature,
    *,
    is_copied: bool = False,
    is_entry: bool = False,
    releases_gil: bool = False,
) -> compiler.CompileResult:
    """Compile a function to one signature. Hold numba's compiler lock.

    Args:
        is_copied: Stop before optimising, which is left to the functions that it is copied into.
        is_entry: Add the wrapper through which Python calls it.
        releases_gil: That wrapper lets other threads run.
    """
    flags = compiler.Flags()
    flags.error_model = "numpy"
    flags.no_compile = not is_entry
    flags.no_cpython_wrapper = not is_entry
    flags.no_cfunc_wrapper = True
    flags.release_gil = releases_gil
    context = cpu_target.target_context
    library = (CopiedLibrary if is_copied else LeanLibrary)(context.codegen(), function.__name__)
    library.enable_object_caching()
    result = compiler.compile_extra(
        cpu_target.typing_context,
        context,
        function,
        signature.args,
        signature.return_type,
        flags,
        locals={},
        library=library,
        pipeline_class=_Compiler,
    )
    if not is_entry:  # For an entry, numba has done so.
        library.finalize()
    return result
