"""A logits processor for mlx-lm."""

from typing import Any

import mlx.core as mx
import numpy as np
from numpy.typing import NDArray

from fastguide import Guide, Matcher, allocate_bitmask
from fastguide.integrations.mlx_lm.callers import notes_of_caller
from fastguide.integrations.mlx_lm.masks import masked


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
        self.guide, self.max_new_tokens, self._tokenizer = guide, max_new_tokens, tokenizer
        self._new_matcher(None)  # Bad stop ids, or too small a budget, raise here.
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
            sequence = notes[self] = _Sequence(self._new_matcher(width), ids, size)
        return masked(logits, sequence.bitmask_after(ids))

    def reset(self) -> None:
        """Start a new text. Only a loop of your own needs this."""
        self._own_notes.clear()

    def _new_matcher(self, width: int | None) -> Matcher:
        return self.guide.matcher(
            max_tokens=self.max_new_tokens,
            eos_token_ids=sorted(self._tokenizer.eos_token_ids),
            vocab_size=width,
        )


class _Sequence:
    def __init__(self, matcher: Matcher, prompt: NDArray[np.int64], width: int) -> None:
        self._matcher, self._bitmask = matcher, allocate_bitmask(1, width)
        self._prompt_length, self._seen = len(prompt), prompt.tobytes()

    def bitmask_after(self, ids: NDArray[np.int64]) -> NDArray[np.int32]:
        data, kept = ids.tobytes(), len(self._seen) // ids.itemsize
        if not data.startswith(self._seen):  # Drafts are being checked, or were rejected.
            seen = np.frombuffer(self._seen, np.int64)
            differs = np.append(seen[: len(ids)] != ids[: len(seen)], True)
            if (kept := int(differs.argmax())) < self._prompt_length:
                raise ValueError("this is another prompt; call reset() before each new one")
            self._matcher.rollback(len(seen) - kept)
        try:
            for token in ids[kept:].tolist():
                if not self._matcher.advance(token):
                    raise RuntimeError(
                        f"mlx-lm sampled token {token}, which the guide had masked; "
                        "put the guide's processor after any other"
                    )
                kept += 1
        finally:
            self._seen = data[: kept * ids.itemsize]
        self._matcher.fill_bitmask(self._bitmask)
        return self._bitmask
