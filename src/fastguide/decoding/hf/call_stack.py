"""Telling one call of transformers' `generate` from the next, of which a processor is not told.

Two calls can show the very same ids, so ids cannot tell. But a processor runs inside `generate`,
whose frame is on the stack, and state that is kept in that frame lives exactly as long as the call.
"""

import functools
import importlib.util
import inspect
import sys
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple

from fastguide.errors import incompatible_version

# transformers' own loops, which never change the prompts. In the first, each row gains one token
# at each step, and keeps its place.
SAMPLING, BEAMS, ASSISTED = _LOOPS = "_sample", "_beam_search", "_assisted_decoding"

_GENERATION = "transformers.generation.utils"
_VARIABLES = "generation_config", "logits_processor", "inputs_tensor"
_CANDIDATES = "transformers.generation.candidate_generator"
_PIPELINES = "transformers.pipelines."
_KEY = "<fastguide>"  # No variable can have this name.


class GenerateCall(NamedTuple):
    state: dict[object, object]
    loop: str | None  # None for any other loop.
    variables: dict[str, Any]  # Those of `generate`, its arguments among them.


def check_transformers() -> None:
    """Raise if transformers is in use, and its stack frames are not as this module expects."""
    if "transformers" in sys.modules:
        _check_code()


@functools.cache
def _check_code() -> None:
    """Read the modules' own code, since other libraries replace their functions with wrappers."""
    functions = _functions_in(_GENERATION) | _functions_in(_CANDIDATES)
    missing = [name for name in ("generate", "get_candidates", *_LOOPS) if name not in functions]
    if not missing:
        variables = {*functions["generate"].co_varnames, *functions["generate"].co_cellvars}
        missing = [name for name in _VARIABLES if name not in variables]
    if missing:
        raise incompatible_version("transformers", f"{_GENERATION} lacks {', '.join(missing)}")


def _functions_in(module: str) -> dict[str, CodeType]:
    try:
        spec: Any = importlib.util.find_spec(module)
    except ImportError:
        spec = None
    if spec is None:
        raise incompatible_version("transformers", f"it has no module {module}")
    return {code.co_name: code for code in _nested(spec.loader.get_code(module))}


def _nested(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from _nested(constant)


def current_call() -> GenerateCall | None:
    """The call that this thread is in. An assistant's belong to the one that it drafts for."""
    frame = inspect.currentframe() if _GENERATION in sys.modules else None
    call = None
    loop = None
    callee = None
    is_drafting = False
    while frame:
        name = frame.f_code.co_name
        is_generate = name == "generate" and frame.f_globals.get("__name__") == _GENERATION
        if is_generate and (call is None or is_drafting):
            call = frame
            loop = callee if callee in _LOOPS else None
            is_drafting = False
        elif name == "get_candidates":
            is_drafting = True
        frame = frame.f_back
        callee = name
    if call is None:
        return None
    variables = call.f_locals
    return GenerateCall(variables.setdefault(_KEY, {}), loop, variables)


def current_pipeline_call() -> object | None:
    """An object that stands for the pipeline call that this thread is in, over all its batches."""
    frame = inspect.currentframe()
    outermost = None
    while frame:
        if frame.f_globals.get("__name__", "").startswith(_PIPELINES):
            outermost = frame
        frame = frame.f_back
    if outermost is None:
        return None
    variables = outermost.f_locals
    if outermost.f_code.co_name == "__next__":  # Given a dataset, the call returned an iterator.
        variables = vars(variables["self"])
    token: object = variables.setdefault(_KEY, object())
    return token
