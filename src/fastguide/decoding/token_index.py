"""A guide to an automaton over tokens that was built elsewhere, as outlines' `Index` is."""

import ctypes
import functools
from typing import NoReturn, Protocol, cast

import numpy as np
from numpy.typing import NDArray

from fastguide import limits
from fastguide.automaton.automaton import Automaton
from fastguide.decoding.compiled import NewEngine, TokenIds
from fastguide.decoding.guide import Guide
from fastguide.decoding.row import GuidedRow
from fastguide.errors import GrammarError
from fastguide.grammar import Grammar
from fastguide.ir import expression as ex
from fastguide.ir.program import flatten
from fastguide.masks import rows
from fastguide.masks.engine import Engine
from fastguide.masks.entry_points import DEAD_END, StateId, is_accepting
from fastguide.vocabulary.lengths import pack_row
from fastguide.vocabulary.tables import TokenTables


class TokenIndex(Protocol):
    def get_initial_state(self) -> int: ...
    def get_next_state(self, state: int, token: int) -> int | None: ...
    def get_allowed_tokens(self, state: int) -> list[int] | None: ...
    def is_final_state(self, state: int) -> bool: ...


class IndexEngine(Engine):
    """Its own arena is empty and always busy, so kernels leave each of its rows to Python."""

    def __init__(self, index: TokenIndex, vocabulary: TokenTables) -> None:
        super().__init__(lambda: Automaton(flatten(ex.concat())), vocabulary)
        self.shared.engines.pop(id(self))
        self.masks.is_busy = True
        self._index = index
        self._starts = vocabulary.trie.arrays["token_start"]
        self.start = self._state_id(index.get_initial_state())
        capacity = max(8 * limits.LEXEME_CACHE_BYTES // vocabulary.size, 1)
        is_text = np.diff(self._starts) > 0
        self._mask = functools.lru_cache(capacity)(functools.partial(_mask_of, index, is_text))
        self._mask(index.get_initial_state())

    def take(self, row: rows.Row, token: int) -> bool:
        if state := self._successor(row.state, token):
            rows.force.run(row, token, state, rows.RUNNING)
        return bool(state)

    def write(self, row: rows.Row, address: int, words: int) -> None:
        target = np.ctypeslib.as_array((ctypes.c_uint32 * words).from_address(address))
        mask = self._mask(_index_state(row.state))
        target[: len(mask)] = mask
        target[len(mask) :] = 0
        if is_accepting(row.state):
            for token in cast(GuidedRow, row).compiled.stop_ids:
                target[token >> 5] |= 1 << (token & 31)

    def accepts(self, text: str) -> bool:
        data = text.encode(errors="surrogatepass")
        trie = self.vocabulary.trie
        spellings = np.split(trie.arrays["spelling"], self._starts[1:-1])
        ids = {spelling.tobytes(): token for token, spelling in enumerate(spellings)}
        states = [{self.start}, *(set[StateId]() for _ in data)]
        for start in range(len(data)):
            for end in range(start + 1, min(start + trie.longest_token, len(data)) + 1):
                if (token := ids.get(data[start:end])) is not None:
                    states[end].update(self._successor(each, token) for each in states[start])
        return any(map(is_accepting, states[-1]))

    def _state_id(self, state: int) -> StateId:
        return 2 * (state + 1) + bool(self._index.is_final_state(state))

    def _successor(self, state: StateId, token: int) -> StateId:
        if state == DEAD_END or self._starts[token] == self._starts[token + 1]:
            return DEAD_END
        successor = self._index.get_next_state(_index_state(state), token)
        return DEAD_END if successor is None else self._state_id(successor)


def _index_state(state: StateId) -> int:
    return state // 2 - 1


def _mask_of(index: TokenIndex, is_text: NDArray[np.bool_], state: int) -> NDArray[np.uint32]:
    bits = np.zeros_like(is_text)
    allowed = np.array(index.get_allowed_tokens(state) or [], int)
    if (allowed >= len(is_text)).any():
        raise GrammarError(
            "the index has tokens that this tokenizer lacks", hint="pass the index's own"
        )
    bits[allowed] = is_text[allowed]
    return pack_row(bits).view("<u4")


class IndexGuide(Guide):
    """An index has no grammar, so this one's is that of any text."""

    def __init__(self, index: TokenIndex, tokenizer: object, eos_token_ids: TokenIds) -> None:
        self._index = index
        super().__init__(
            Grammar.text(), tokenizer, eos_token_ids=eos_token_ids, leading_space=False
        )

    def __reduce__(self) -> tuple[object, ...]:
        return IndexGuide, (self._index, self.vocabulary, self.eos_token_ids)

    def parse(self, text: str, *, partial: bool = False) -> NoReturn:
        raise TypeError("a guide from an outlines Index has no grammar to parse with")

    def _source(self) -> NewEngine:
        return functools.partial(IndexEngine, self._index)
