"""One request's guide, as SGLang's scheduler drives it."""

import functools
import logging
import weakref
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from sglang.srt.constrained.base_grammar_backend import BaseGrammarObject, GrammarStats
from sglang.srt.runtime_context import get_spec
from sglang.srt.utils.device import is_pin_memory_available

from fastguide import Guide, Vocabulary, apply_bitmask
from fastguide.integrations.request_budget import RequestBudget
from fastguide.integrations.request_grammar import Constraint
from fastguide.integrations.switches import is_on

FINISH = "FASTGUIDE_SGLANG_FINISH"

logger = logging.getLogger("sglang.fastguide")

_LEAST_BYTES = 1 << 20  # SGLang asks only a new guide for its size, and guides grow with use.


class Model(NamedTuple):
    vocabulary: Vocabulary
    width: int
    stop_ids: tuple[int, ...]

    @classmethod
    def of(cls, tokenizer: Any, width: int, stop_ids: Iterable[int] | None) -> "Model":
        vocabulary = Vocabulary.from_tokenizer(tokenizer)
        usable = sorted(each for each in stop_ids or () if each < min(width, len(vocabulary)))
        return cls(vocabulary, width, tuple(usable) or vocabulary.eos_token_ids)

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

    def __init__(
        self, guide: Guide, model: Model, constraint: Constraint, is_cached: bool = False
    ) -> None:
        super().__init__()
        self.guide = guide
        self.constraint = constraint
        self.tokens: list[int] = []
        self._model = model
        self._new_matcher = functools.partial(guide.matcher, vocab_size=model.width)
        self._matcher = self._new_matcher()
        self._budget: RequestBudget | None = None
        self._fault: str | None = None
        self.grammar_stats = GrammarStats(dispatch_type=constraint.kind, is_cache_hit=is_cached)

    def copy(self) -> "GuidedRequest":
        """A new request with the same guide. SGLang copies only what has taken no token."""
        return GuidedRequest(self.guide, self._model, self.constraint, is_cached=True)

    def keep_budget_of(self, request: Any) -> None:
        """Finish within a request's tokens, if it is to. One that has too few is refused."""
        params = request.sampling_params
        if not (is_on(FINISH) or (params.custom_params or {}).get("guided_finish")):
            return
        try:
            self._new_matcher(max_tokens=params.max_new_tokens)
        except ValueError as error:
            request.set_finish_with_abort(str(error))
            return
        reference = weakref.proxy(request)
        self._budget = RequestBudget(
            params.max_new_tokens,
            self._new_matcher,
            lambda: len(reference.output_ids),
            get_spec().speculative_num_draft_tokens or 0,
            logger,
        )

    def memory_size_bytes(self) -> int:
        return max(self.guide.nbytes, _LEAST_BYTES)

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
                self.tokens.append(token)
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
            del self.tokens[-k:]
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
            if self._budget:
                self._matcher = self._budget.fit(self._matcher, self.tokens)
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


def guided_request_of(request: Any) -> GuidedRequest | None:
    """Our grammar for one of SGLang's requests. For a reasoning model, it is in a wrapper."""
    grammar = getattr(request.grammar, "grammar", request.grammar)
    return grammar if isinstance(grammar, GuidedRequest) else None
