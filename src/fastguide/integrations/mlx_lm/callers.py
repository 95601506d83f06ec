"""Telling which of mlx-lm's sequences is calling a processor.

mlx-lm shares a processor among calls and among the rows of a batch, and passes only token ids.
Those cannot tell a new prompt from an old one with some output, so this looks up Python's stack.
"""

import sys
from types import FrameType
from typing import Any

from mlx_lm.generate import GenerationBatch, generate_step, speculative_generate_step

from fastguide.integrations.host_checks import check_attributes, misfit

_HOST = "mlx-lm"
_NOTES = "_fastguide_notes"
_MAX_DEPTH = 12  # Room for mlx-lm's own helpers, and for processors that wrap ours.
_LOOPS = generate_step.__code__, speculative_generate_step.__code__

check_attributes(_HOST, GenerationBatch, "_step")
_BATCH_STEP = GenerationBatch._step.__code__  # noqa: SLF001
if "e" not in _BATCH_STEP.co_varnames or "_token_context" not in _BATCH_STEP.co_names:
    raise misfit(_HOST, "GenerationBatch keeps its rows in another way")


def notes_of_caller() -> dict[Any, Any] | None:
    """A dict that lives as long as the calling sequence, or None outside mlx-lm's loops."""
    frame: FrameType | None = sys._getframe(2)  # noqa: SLF001
    for _ in range(_MAX_DEPTH):
        if frame is None:
            break
        home = None
        if frame.f_code is _BATCH_STEP:
            names = frame.f_locals
            home = vars(names["self"]._token_context[names["e"]])  # noqa: SLF001
        elif frame.f_code is _LOOPS[0] or frame.f_code is _LOOPS[1]:
            home = frame.f_locals
        if home is not None:
            notes: dict[Any, Any] = home.setdefault(_NOTES, {})
            return notes
        frame = frame.f_back
    return None
