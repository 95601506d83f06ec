"""A logits processor for mlx-lm.

mlx-lm shares a processor among calls and among the rows of a batch, and passes only token ids.
Those cannot tell a new prompt from an old one with some output, so it looks up Python's stack.
"""

import sys
from types import FrameType
from typing import Any

import mlx.core as mx
import numpy as np
from mlx_lm.generate import GenerationBatch, generate_step, speculative_generate_step
from numpy.typing import NDArray

from fastguide import Batch, Guide, allocate_bitmask
from fastguide.errors import incompatible_version
from fastguide.integrations.host_checks import check_attributes
from fastguide.integrations.mlx_lm.masks import masked

_HOST = "mlx-lm"
_NOTES = "_fastguide_notes"
_MAX_DEPTH = 12  # Room for mlx-lm's own helpers, and for processors that wrap ours.
_LOOPS = generate_step.__code__, speculative_generate_step.__code__

check_attributes(_HOST, GenerationBatch, "_step")
_BATCH_STEP = GenerationBatch._step.__code__  # noqa: SLF001
if "e" not in _BATCH_STEP.co_varnames or "_token_context" not in _BATCH_STEP.co_names:
    raise incompatible_version(_HOST, "GenerationBatch keeps its rows in another way")


class MLXGuideProcessor:
    """For `logits_processors=[...]`. One can serve any number of calls, and all rows of a batch.

    Args:
        guide: The guide for those sequences.
        tokenizer: The one from `mlx_lm.load`, which knows all the model's stop ids.
        max_new_tokens: A budget. Each text is complete within it, its stop token included.
    """

    def __init__(self, guide: Guide, tokenizer: Any, *, max_new_tokens: int | None = None) -> None:
        if not isinstance(guide, Guide):
            raise TypeError(f"expected a Guide, got {type(guide).__name__}")
        self.guide = guide
        self.max_new_tokens = max_new_tokens
        self._tokenizer = tokenizer
        self._new_batch(None)  # Bad stop ids, or too small a budget, raise here.
        self._own_notes: dict[Any, Any] = {}

    def __repr__(self) -> str:
        return f"MLXGuideProcessor({self.guide!r}, max_new_tokens={self.max_new_tokens})"

    def __call__(self, tokens: mx.array, logits: mx.array) -> mx.array:
        """Mask one row of logits, given some or all of the prompt, and the output so far."""
        if logits.size != (width := logits.shape[-1]) or tokens.ndim != 1:
            raise ValueError(
                f"expected one sequence, got tokens {tokens.shape} and logits {logits.shape}"
            )
        notes = notes_of_caller()
        notes = self._own_notes if notes is None else notes
        ids = np.asarray(tokens).astype(np.int64, copy=False)
        if (sequence := notes.get(self)) is None:
            size = max(width, len(self.guide.vocabulary))
            sequence = notes[self] = _Sequence(self._new_batch(width), ids, size)
        return masked(logits, sequence.bitmask_after(ids))

    def reset(self) -> None:
        """Start a new text. Only a loop of your own needs this."""
        self._own_notes.clear()

    def _new_batch(self, width: int | None) -> Batch:
        return Batch(
            [self.guide],
            max_tokens=self.max_new_tokens,
            eos_token_ids=sorted(self._tokenizer.eos_token_ids),
            vocab_size=width,
        )


class _Sequence:
    def __init__(self, batch: Batch, prompt: NDArray[np.int64], width: int) -> None:
        self._batch = batch
        self._bitmask = allocate_bitmask(1, width)
        self._prompt = prompt.tobytes()
        self._prompt_length = len(prompt)

    def bitmask_after(self, ids: NDArray[np.int64]) -> NDArray[np.int32]:
        if ids[: self._prompt_length].tobytes() != self._prompt:
            raise ValueError("this is another prompt; call reset() before each new one")
        self._batch.sync(0, ids[self._prompt_length :])
        self._batch.fill_bitmask(self._bitmask)
        if error := self._batch.errors[0]:
            raise error
        if self._batch.status == ["illegal token"]:
            raise RuntimeError(
                "mlx-lm sampled a token that the guide had masked; "
                "put the guide's processor after any other"
            )
        return self._bitmask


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
