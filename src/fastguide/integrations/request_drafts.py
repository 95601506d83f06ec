"""Drafts for a server's requests, each of which has a row."""

import logging
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fastguide import Batch, Drafter, Drafts, Grammar, Guide, Vocabulary
from fastguide.integrations import FAILURES

MAX_CONTEXT = 1 << 15
"""Drafts copy from at most so many of a prompt's last tokens."""

_MIN_CHANCE = 0.002  # A server verifies a fixed number of drafts, so even a poor one is free.
_ENDINGS = FAILURES | {"stopped"}


class RequestDrafter:
    """Drafts for rows that come and go. It learns no request's values.

    A row without a guide follows free text, so that its drafts are copied from its context.
    """

    def __init__(
        self, vocabulary: Vocabulary, width: int, stop_ids: Sequence[int], logger: logging.Logger
    ) -> None:
        self._vocabulary = vocabulary
        self._logger = logger
        self._free_text = Guide(Grammar.text(), vocabulary, eos_token_ids=stop_ids)
        self._batch = Batch(vocab_size=width)
        self._has_text = np.zeros(max(width, len(vocabulary)), bool)
        self._has_text[: len(vocabulary)] = list(map(bool, vocabulary.tokens))
        self._is_free = np.zeros(0, bool)
        self.forget()

    def forget(self) -> None:
        """Drop all that it has learnt, and the contexts of its rows."""
        self._drafter = Drafter(self._batch, self._vocabulary, learns_values=False)

    def start(self, row: int, guide: Guide | None, context: Sequence[int]) -> None:
        while len(self._batch) <= row:
            self._batch.append(None)
            self._is_free = np.append(self._is_free, False)
        try:
            self._batch.reset(row, guide or self._free_text)
        except Exception as error:
            self._logger.warning("fastguide drafts for a request without its grammar: %r", error)
            guide = None
            self._batch.reset(row, self._free_text)
        self._is_free[row] = guide is None
        self._drafter.start(row, np.array(context[-MAX_CONTEXT:], np.int64))

    def release(self, row: int) -> None:
        """Let go of a row's guide and text."""
        self._batch.reset(row, None)
        self._drafter.start(row, np.zeros(0, np.int64))
        self._is_free[row] = False

    def advance(self, rows: NDArray[np.integer], tokens: NDArray[np.integer]) -> list[int]:
        """Take `[rows, k]` tokens, skipping -1. Return the rows whose guides have refused one."""
        is_skipped = self._is_free[rows, None] & ~self._has_text.take(tokens, mode="clip")
        self._batch.advance(np.where(is_skipped, -1, tokens), rows=rows)
        statuses = self._batch.status
        if _ENDINGS.isdisjoint(statuses):
            return []
        refused = []
        for row in rows.tolist():
            if statuses[row] in _ENDINGS and self._is_free[row]:  # As after broken UTF-8.
                self._batch.reset(row, self._free_text)
            elif statuses[row] in FAILURES:
                refused.append(row)
        return refused

    def propose(self, rows: NDArray[np.integer], most: int, tree: bool = False) -> Drafts:
        return self._drafter.propose(most, rows=rows, min_chance=_MIN_CHANCE, tree=tree)
