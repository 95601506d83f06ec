"""The Python side of what the guides on one vocabulary share."""

import weakref
from collections.abc import Iterator
from typing import Protocol, cast

import numpy as np

from fastguide import limits
from fastguide.automaton.automaton import first_arena, limit_error
from fastguide.automaton.memory import copy_arena, grow_arena
from fastguide.caches import CacheInfo, alive, clearers, reporters
from fastguide.locks import Rank, new_lock
from fastguide.masks.lexeme.tables import MOVING, TOKEN_END, WRITING, LexemeCache
from fastguide.masks.locking import IDLE
from fastguide.masks.trie.sweep import new_sweep
from fastguide.native import FULL, load_kernels
from fastguide.vocabulary.tables import TokenTables
from fastguide.vocabulary.trie import Trie

_FIRST_ROWS = 4096
_VARIANT_SHARE = 64  # The tokens of one odd request start with so much less room.
_BUDGET_SHARE = 32  # With a word of rows for so many bytes, the tables take a quarter of the limit.
# Each table that grows starts with the capacity of `rows`, divided by this.
_DIVISORS = {"rows": 1, "crossings": 10, "found": 64, "entries": 256, "groups": 64, "tokens": 64}

WORK_WITH_THE_GIL = 50_000  # About two milliseconds. A longer step lets other threads run.


class _Engine(Protocol):
    nbytes: int

    @property
    def state_count(self) -> int: ...
    def clear_cache(self) -> None: ...


def quick_work() -> int:
    """The work that a kernel may do without the lock."""
    return min(WORK_WITH_THE_GIL, limits.WORK_PER_CALL)


class VocabularyCache:
    """Hold `lock` to change its memory, or to use it in a kernel without the GIL."""

    def __init__(self, vocabulary: TokenTables) -> None:
        load_kernels()
        self.lock = new_lock(Rank.LEXEMES)
        self.engines: weakref.WeakValueDictionary[int, _Engine] = weakref.WeakValueDictionary()
        self._is_held = False  # Still set if an interrupt or a fork cut it short.
        self._trie = vocabulary.trie
        self._first_rows = _FIRST_ROWS // _VARIANT_SHARE if vocabulary.is_variant else _FIRST_ROWS
        self._nodes = nodes = cast(
            Trie, vocabulary.slices.links["forest"]
        ).label.size  # No fewer than a trie.
        self.lexemes = LexemeCache(reached=nodes, group_ends=TOKEN_END + 1)
        self.lexemes.link("trie", self._trie)
        self.lexemes.link("slices", vocabulary.slices)
        self.lexemes.store("lengths", np.zeros(nodes, np.int32))
        self.lexemes.link("token_lengths", vocabulary.lengths)
        self._reset()
        self.let_go()

    @property
    def nbytes(self) -> int:
        return self.arena.nbytes + self.lexemes.nbytes

    def hold(self) -> None:
        """Announce that the thread with the lock is about to use the cache."""
        if self._is_held:
            self._reset()
        self._is_held = True
        self.lexemes.access = max(WRITING, IDLE)

    def let_go(self) -> None:
        self.arena.work_limit = quick_work()
        self.lexemes.access = IDLE
        self._is_held = False

    def make_room(self, status: int, may_clear: bool) -> bool:
        """Make room after a kernel has stopped.

        Return whether the cache may still be cleared for it.
        """
        doubled = 2 * self.nbytes
        if status == FULL and doubled > limits.LEXEME_CACHE_BYTES and may_clear:
            self._reset()
            may_clear = False
        # One mask may exceed the budget, until the next clears it.
        elif status != FULL or doubled > max(limits.LEXEME_CACHE_BYTES, limits.AUTOMATON_BYTES):
            raise limit_error(status)
        else:
            self.lexemes.access = MOVING
            grow_arena(self.arena)
            self.lexemes.grow()
        self.lexemes.access = max(WRITING, IDLE)
        return may_clear

    def clear(self) -> None:
        for engine in alive(self.engines.valuerefs()):
            engine.clear_cache()
        with self.lock:
            self._is_held = True
            self._reset()
            self.let_go()

    def _reset(self) -> None:
        """Start with empty tables. Untouched pages cost nothing, so they start large."""
        lexemes = self.lexemes
        lexemes.access = MOVING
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


_caches: "weakref.WeakKeyDictionary[TokenTables, VocabularyCache]" = weakref.WeakKeyDictionary()
_slow_caches = _caches.copy()


def cache_of(vocabulary: TokenTables, is_slow: bool = False) -> VocabularyCache:
    """Return a vocabulary's cache.

    Long work has a cache of its own, so that it does not hold up other guides' new masks.
    """
    caches = _slow_caches if is_slow else _caches
    return caches.get(vocabulary) or caches.setdefault(vocabulary, VocabularyCache(vocabulary))


def _all_caches() -> list[VocabularyCache]:
    tables = _caches, _slow_caches
    return [table[vocabulary] for table in tables for vocabulary in alive(table.keyrefs())]


def _describe_states() -> Iterator[CacheInfo]:
    for cache in _all_caches():
        engines = alive(cache.engines.valuerefs())
        made = cache.lexemes.masks_made
        states = sum(e.state_count for e in engines)
        nbytes = sum(e.nbytes for e in engines)
        yield CacheInfo(states, nbytes, cache.lexemes.masks_written - made, made)


def _describe_lexemes() -> Iterator[CacheInfo]:
    for cache in _all_caches():
        asked = cache.lexemes.lexemes_asked
        made = cache.lexemes.lexemes_made
        yield CacheInfo(cache.lexemes.entries.size, cache.nbytes, max(asked - made, 0), made)


reporters.update(states=_describe_states, lexemes=_describe_lexemes)
clearers.append(lambda: list(map(VocabularyCache.clear, _all_caches())))
