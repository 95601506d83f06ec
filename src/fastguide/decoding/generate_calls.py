"""Telling one call of transformers' `generate` from the next, of which a processor is not told.

Two calls can show the very same ids, so ids cannot tell. But a processor runs inside `generate`,
whose frame is on the stack, and state that is kept in that frame lives exactly as long as the call.
"""

import inspect
import sys
from typing import NamedTuple

_GENERATION = "transformers.generation.utils"
_KEY = "<fastguide>"  # No variable can have this name.


class GenerateCall(NamedTuple):
    state: dict[object, object]
    rows_are_stable: bool  # In this loop each row gets one token, and keeps its place.


def current_call() -> GenerateCall | None:
    """The call that this thread is in. An assistant's belong to the one that it drafts for."""
    frame = inspect.currentframe() if _GENERATION in sys.modules else None
    call, is_drafting, rows_are_stable = None, False, False
    while frame:
        name = frame.f_code.co_name
        if name == "generate" and frame.f_globals.get("__name__") == _GENERATION:
            if call is None or is_drafting:
                call, is_drafting = frame, False
        elif name == "get_candidates":
            is_drafting, rows_are_stable = True, False
        elif name == "_sample" and call is None:
            rows_are_stable = frame.f_globals.get("__name__") == _GENERATION
        frame = frame.f_back
    return call and GenerateCall(call.f_locals.setdefault(_KEY, {}), rows_are_stable)
