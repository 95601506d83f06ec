"""The Python side of what the guides on one vocabulary share."""

import ctypes
import sysconfig
import weakref
from typing import Any

import numpy as np

from fastguide import limits
from fastguide.automaton.automaton import first_arena
from fastguide.automaton.memory import copy_arena, grow_arena
from fastguide.masks.lexeme.tables import FREE, MOVING, TOKEN_END, LexemeCache
from fastguide.masks.trie.sweep import new_sweep
from fastguide.native import load_entries
from fastguide.native.locks import new_lock
from fastguide.vocabulary.tables import TokenTables

_FIRST_ROWS = 2048
_VARIANT_SHARE = 32  # The tokens of one odd request start with so much less room.
_BUDGET_SHARE = 32  # With a word of rows for so many bytes, the tables take a quarter of the limit.
# Each table that grows starts with the capacity of `rows`, divided by this.
_DIVISORS = {"rows": 1, "exits": 10, "found": 64, "entries": 256, "groups": 64, "tokens": 64}

IDLE = MOVING if sysconfig.get_config_var("Py_GIL_DISABLED") else FREE
"""Without a GIL, kernels can always overlap, so each takes the lock."""


class VocabularyCache:
    """Hold `lock` to change its memory or a guide's, or to run a kernel without the GIL."""

    def __init__(self, vocabulary: TokenTables) -> None:
        load_entries()
        self.lock = new_lock()
        self.engines: weakref.WeakSet[Any] = weakref.WeakSet()
        self.holder: Any = None  # Still set if an interrupt or a fork cut its work short.
        self.device_rows: dict[Any, Any] = {}
        self._trie = vocabulary.trie
        self._first_rows = _FIRST_ROWS // _VARIANT_SHARE if vocabulary.is_variant else _FIRST_ROWS
        self._nodes = nodes = vocabulary.slices.forest.contents.label.size  # No fewer than a trie.
        self.lexemes = LexemeCache(reached=nodes, group_ends=TOKEN_END + 1)
        self.lexemes.link("trie", self._trie)
        self.lexemes.link("slices", vocabulary.slices)
        self.lexemes.store("lengths", np.zeros(nodes, np.int32))
        self.lexemes.link("token_lengths", vocabulary.lengths)
        self.pointer: Any = ctypes.pointer(self.lexemes)
        self.lexemes.access = IDLE
        self.clear()

    def clear(self) -> None:
        """Untouched pages cost nothing, so the tables start large."""
        lexemes = self.lexemes
        lexemes.version += 1
        self.arena = copy_arena(first_arena(None), 16 * self._trie.row_words, memos_per_node=4)
        lexemes.link("arena", self.arena)
        lexemes.link("sweep", new_sweep(self._nodes))
        lexemes.store("passed", np.zeros(self._trie.spelling.size // 32 + 1, np.int32))
        words = min(
            self._first_rows * self._trie.row_words, limits.LEXEME_CACHE_BYTES // _BUDGET_SHARE
        )
        for name in _DIVISORS:
            table = getattr(lexemes, name)
            table.size = table.wanted = 0
            lexemes.resize(name, words // _DIVISORS[name])

    def empty(self) -> None:
        """Free what is here and on the devices. Hold the lock."""
        before, self.lexemes.access = self.lexemes.access, MOVING
        self.clear()
        self.device_rows = {}
        self.lexemes.access = before

    @property
    def nbytes(self) -> int:
        return self.arena.nbytes + self.lexemes.nbytes

    def grow(self) -> None:
        grow_arena(self.arena)
        self.lexemes.grow()


_caches: "weakref.WeakKeyDictionary[TokenTables, VocabularyCache]" = weakref.WeakKeyDictionary()
_background_caches = _caches.copy()


def cache_of(vocabulary: TokenTables, in_background: bool = False) -> VocabularyCache:
    """Long work has a cache of its own, so that it does not hold up the steps of matchers."""
    caches = _background_caches if in_background else _caches
    return caches.get(vocabulary) or caches.setdefault(vocabulary, VocabularyCache(vocabulary))


def all_caches() -> list[VocabularyCache]:
    references = [*_caches.keyrefs(), *_background_caches.keyrefs()]
    vocabularies = {vocabulary for each in references if (vocabulary := each()) is not None}
    tables = _caches, _background_caches
    return [table[each] for table in tables for each in vocabularies if each in table]
