"""A request's `bad_words` and `allowed_token_ids`, as a part of its grammar's mask.

vLLM applies them after the mask. Where the two together leave no token, it would fail the request.
"""

import copy
from typing import Any

import numpy as np
from numpy.typing import NDArray


class Bans:
    def __init__(self, params: Any, width: int) -> None:
        self._words = [(list(word[:-1]), word[-1]) for word in params.bad_words_token_ids or ()]
        is_allowed = np.full(32 * ((width + 31) // 32), not params.allowed_token_ids)
        is_allowed[params.allowed_token_ids or []] = True
        self._allowed = np.packbits(is_allowed, bitorder="little").view("<u4")

    @classmethod
    def taken_from(cls, request: Any, width: int) -> "Bans | None":
        """A request's bans, if it has any. vLLM's sampler then no longer sees them."""
        params = request.sampling_params
        if not (params.bad_words_token_ids or params.allowed_token_ids):
            return None
        request.sampling_params = rest = copy.copy(params)  # Samples of one prompt share theirs.
        rest.allowed_token_ids = rest._bad_words_token_ids = None  # noqa: SLF001
        return cls(params, width)

    def apply(self, mask: NDArray[np.int32], output: list[int]) -> None:
        """Clear the tokens that are banned after an output, unless that would leave none."""
        kept = mask.view(np.uint32) & self._allowed
        for start, last in self._words:
            if not start or output[-len(start) :] == start:
                kept[last >> 5] &= ~np.uint32(1 << (last & 31))
        if kept.any():
            mask[:] = kept.view(np.int32)
