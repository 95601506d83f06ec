"""Telling one call of transformers' `generate` from the next, of which a processor is not told.

Two calls can show the very same ids, so ids cannot tell. But a processor runs inside `generate`,
whose frame is on the stack, and state that is kept in that frame lives exactly as long as the call.
"""

import inspect
import sys
from typing import Any, NamedTuple

# transformers' own loops, which never change the prompts. In the first, each row gains one token
# at each step, and keeps its place.
SAMPLING, BEAMS, ASSISTED = _LOOPS = "_sample", "_beam_search", "_assisted_decoding"

_GENERATION = "transformers.generation.utils"
_PIPELINES = "transformers.pipelines."
_KEY = "<fastguide>"  # No variable can have this name.


class GenerateCall(NamedTuple):
    state: dict[object, object]
    loop: str | None  # None for any other loop.
    variables: dict[str, Any]  # Those of `generate`, its arguments among them.


def current_call() -> GenerateCall | None:
    """The call that this thread is in. An assistant's belong to the one that it drafts for."""
    frame = inspect.currentframe() if _GENERATION in sys.modules else None
    call, loop, callee, is_drafting = None, None, None, False
    while frame:
        name = frame.f_code.co_name
        is_generate = name == "generate" and frame.f_globals.get("__name__") == _GENERATION
        if is_generate and (call is None or is_drafting):
            call, loop, is_drafting = frame, callee if callee in _LOOPS else None, False
        elif name == "get_candidates":
            is_drafting = True
        frame, callee = frame.f_back, name
    if call is None:
        return None
    variables = call.f_locals
    return GenerateCall(variables.setdefault(_KEY, {}), loop, variables)


def current_pipeline_call() -> object | None:
    """An object that stands for the pipeline call that this thread is in, over all its batches."""
    frame, outermost = inspect.currentframe(), None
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
