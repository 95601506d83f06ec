"""For programs that use outlines: serve its `Index`, or run its `Generator` with a guide."""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastguide import limits
from fastguide.automaton.arena import EPSILON
from fastguide.decoding.guide import Guide, TokenIds
from fastguide.errors import GrammarError
from fastguide.grammar import Grammar
from fastguide.masks import entry_points
from fastguide.masks.engine import Engine
from fastguide.masks.vocabulary_cache import cache_of
from fastguide.native import OK
from fastguide.vocabulary.tables import TokenTables

__all__ = ["generator", "index_guide"]

_FIRST_STATE = EPSILON + 1  # A matcher takes EPSILON for the state after a stop token.


def index_guide(index: Any, tokenizer: Any, *, eos_token_ids: TokenIds = None) -> Guide:
    """A guide that allows the tokens of an `outlines_core.Index` for this tokenizer.

    An index has no grammar, so `guide.grammar` is that of any text.
    """
    if not hasattr(index, "get_allowed_tokens"):
        raise TypeError(f"expected an outlines_core.Index, got {type(index).__name__}")
    return _IndexGuide(index, tokenizer, eos_token_ids)


def generator(model: Any, grammar: Grammar | Guide) -> Any:
    """An `outlines.Generator` for a model from `outlines.from_transformers`."""
    import outlines

    if not hasattr(model, "hf_tokenizer"):
        raise TypeError(
            f"expected a model from outlines.from_transformers, got {type(model).__name__}"
        )
    if not isinstance(guide := grammar, Guide):
        stop_ids = model.model.generation_config.eos_token_id
        guide = Guide(guide, model.hf_tokenizer, eos_token_ids=stop_ids)
    return outlines.Generator(model, processor=guide.processor())


class _IndexGuide(Guide):
    def __init__(self, index: Any, tokenizer: Any, eos_token_ids: TokenIds) -> None:
        self._index = index
        super().__init__(Grammar.text(), tokenizer, eos_token_ids=eos_token_ids)

    def __reduce__(self) -> tuple[Any, ...]:
        return _IndexGuide, (self._index, self.vocabulary, self.eos_token_ids)

    def _new_engine(self, vocabulary: TokenTables, token_ids: object) -> Engine:
        return _IndexEngine(self._index, vocabulary, self.vocabulary.tokens)


class _IndexEngine(Engine):
    """Stands in for the kernels of `masks.entries`. Each state's tokens are listed only once."""

    has_grammar = False

    def __init__(self, index: Any, vocabulary: TokenTables, tokens: Any) -> None:
        self.vocabulary = vocabulary
        self._tokens = tokens = [
            t if p else None for t, p in zip(tokens, vocabulary.trie.arrays["place"], strict=False)
        ]
        self.shared, self.row_words = cache_of(vocabulary), vocabulary.trie.row_words
        self.masks = None  # type: ignore[assignment]
        self._index = index
        self.start = self._arrival(index.get_initial_state())
        is_text = np.fromiter(map(bool, tokens), bool)
        capacity = max(8 * limits.LEXEME_CACHE_BYTES // len(tokens), 1)
        self._row = functools.lru_cache(capacity)(functools.partial(_row_of, index, is_text))
        self._row(self.start >> 1)

    def kernels(self) -> tuple[Callable[..., int], ...]:
        return self._fill, lambda *arguments: entry_points.DECLINED, self._advance

    def accepts(self, text: str) -> bool:
        data = text.encode(errors="surrogatepass")
        ids = {token: token_id for token_id, token in enumerate(self._tokens) if token}
        arrivals = [{self.start}, *(set[int]() for _ in data)]
        for start in range(len(data)):
            for end in range(
                start + 1, min(start + self.vocabulary.trie.longest_token, len(data)) + 1
            ):
                if (token := ids.get(data[start:end])) is not None:
                    after = (self._advance(None, each, token) for each in arrivals[start])
                    arrivals[end].update(filter(None, after))
        return any(arrival & 1 for arrival in arrivals[-1])

    def _arrival(self, state: int) -> int:
        return 2 * (state + _FIRST_STATE) + bool(self._index.is_final_state(state))

    def _advance(self, masks: None, position: int, token: int) -> int:
        state = abs(position) >> 1
        if state == EPSILON or not self._tokens[token]:
            return 0
        successor = self._index.get_next_state(state - _FIRST_STATE, token)
        return 0 if successor is None else self._arrival(successor)

    def _fill(
        self,
        masks: None,
        position: int,
        stops: entry_points.Stops,
        address: int,
        words: int,
    ) -> int:
        target = np.ctypeslib.as_array((ctypes.c_uint32 * words).from_address(address))
        row = self._row(state := abs(position) >> 1)
        target[: len(row)], target[len(row) :] = row, 0
        if state == EPSILON or self._index.is_final_state(state - _FIRST_STATE):
            for token in stops.arrays["ids"].tolist():
                target[token >> 5] |= 1 << (token & 31)
        return OK


def _row_of(index: Any, is_text: NDArray[np.bool_], state: int) -> NDArray[np.uint32]:
    bits = np.zeros(len(is_text) + -len(is_text) % 32, bool)
    listed = index.get_allowed_tokens(state - _FIRST_STATE) if state != EPSILON else None
    allowed = np.array(listed or [], np.int64)
    if (allowed >= len(is_text)).any():
        raise GrammarError("the index has tokens that this tokenizer lacks; pass the index's own")
    bits[allowed] = is_text[allowed]
    return np.packbits(bits, bitorder="little").view("<u4")
