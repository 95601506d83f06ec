"""One request's guide, as SGLang's scheduler drives it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from sglang.srt.constrained.base_grammar_backend import BaseGrammarObject, GrammarStats
from sglang.srt.utils.device import is_pin_memory_available

from fastguide import Guide, Vocabulary, apply_bitmask

_LEAST_BYTES = 1 << 20  # SGLang asks only a new guide for its size, and guides grow with use.


class Model(NamedTuple):
    vocabulary: Vocabulary
    width: int
    stop_ids: tuple[int, ...]

    def allocate_vocab_mask(self, vocab_size: int, batch_size: int, device: Any) -> torch.Tensor:
        """Allocate a bitmask for a batch.

        It allows everything. A row has room for every token, even those the model lacks.
        """
        shape = batch_size, (max(vocab_size, len(self.vocabulary)) + 31) // 32
        is_pinned = is_pin_memory_available()
        return torch.full(shape, -1, dtype=torch.int32, device="cpu", pin_memory=is_pinned)


class GuidedRequest(BaseGrammarObject):  # type: ignore[misc]
    """The scheduler survives only a `ValueError` from `accept_token`, which fails one request.

    So a fault in filling a mask is kept, and raised at the next token.
    """

    def __init__(self, guide: Guide, model: Model, kind: str, is_cached: bool = False) -> None:
        super().__init__()
        self._guide = guide
        self._model = model
        self._kind = kind
        self._matcher = guide.matcher(vocab_size=model.width)
        self._fault: str | None = None
        self.grammar_stats = GrammarStats(dispatch_type=kind, is_cache_hit=is_cached)

    def copy(self) -> "GuidedRequest":
        """A new request with the same guide. SGLang copies only what has taken no token."""
        return GuidedRequest(self._guide, self._model, self._kind, is_cached=True)

    def memory_size_bytes(self) -> int:
        return max(self._guide.nbytes, _LEAST_BYTES)

    def is_terminated(self) -> bool:
        """Whether a stop token has been taken.

        SGLang then ends the request, so a complete text that could go on does not count.
        """
        return self._matcher.is_finished

    def accept_token(self, token: int) -> None:
        if self._matcher.is_finished:  # An overlapped step samples once more, without a mask.
            return
        try:
            if self._fault is None and self._matcher.advance(token):
                self.current_token = token
                return
        except Exception as error:
            raise ValueError(f"fastguide cannot go on: {error}") from None
        raise ValueError(f"fastguide cannot go on: {self._fault or f'token {token} was masked'}")

    def try_accept_tokens(self, tokens: Sequence[int]) -> bool:
        try:
            if self._fault or self.is_terminated() or self._matcher.validate(tokens) < len(tokens):
                return False
        except ValueError:  # A limit.
            return False
        for token in tokens:
            self.accept_token(token)
        return True

    def rollback(self, k: int) -> None:
        self._matcher.rollback(k)
        if k:
            self._fault = None

    def allocate_vocab_mask(self, vocab_size: int, batch_size: int, device: Any) -> torch.Tensor:
        return self._model.allocate_vocab_mask(vocab_size, batch_size, device)

    def fill_vocab_mask(self, vocab_mask: torch.Tensor, idx: int) -> None:
        self.fill_row(vocab_mask.numpy(), idx)

    @staticmethod
    def fill_vocab_mask_batched(entries: Sequence[Any], vocab_mask: torch.Tensor) -> None:
        bitmask = vocab_mask.numpy()
        for row, grammar in entries:
            if type(grammar) is GuidedRequest:
                grammar.fill_row(bitmask, row)
            else:  # It is wrapped, for a reasoning model.
                grammar.fill_vocab_mask(vocab_mask, row)

    def fill_row(self, bitmask: NDArray[np.int32], row: int) -> None:
        try:
            self._matcher.fill_bitmask(bitmask, row)
        except Exception as error:
            self._fault = str(error) or repr(error)
            is_stop = np.isin(np.arange(32 * bitmask.shape[1]), self._model.stop_ids)
            bitmask[row] = np.packbits(is_stop, bitorder="little").view("<i4")

    @staticmethod
    def move_vocab_mask(vocab_mask: torch.Tensor, device: Any) -> torch.Tensor:
        return vocab_mask.to(device, non_blocking=True)

    @staticmethod
    def apply_vocab_mask(logits: torch.Tensor, vocab_mask: torch.Tensor) -> None:
        """Mask the logits, and override earlier bans if they leave no token.

        `min_new_tokens` has banned the stop tokens by now, and they may be all that is left.
        """
        apply_bitmask(logits, vocab_mask, override_bans=True)
