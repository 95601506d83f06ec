"""The Python side of masks: it owns their memory, and locks, grows and retries for the kernels."""

import sysconfig
import threading
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from fastguide import limits
from fastguide.automaton.automaton import Automaton, grow_arena, limit_error, new_arena
from fastguide.errors import GrammarError
from fastguide.masks import entries
from fastguide.masks.cache import TOKEN_END, Lexemes
from fastguide.masks.recipes import Masks
from fastguide.native import FULL, load_entries
from fastguide.vocabulary import Vocabulary

_FIRST_ROWS = 64
_HAS_GIL = not sysconfig.get_config_var("Py_GIL_DISABLED")


class SharedCache:
    """What the guides on one vocabulary share. Enter it to change their memory from Python."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        load_entries()
        self._lock = threading.Lock()
        self.device_rows: dict[Any, Any] = {}
        self._trie = vocabulary._trie
        self.lexemes = Lexemes(reached=self._trie.label.size, group_ends=TOKEN_END + 1)
        self.lexemes.store("passed", np.zeros(self._trie.spelling.size // 32 + 1))
        self.lexemes.link("trie", self._trie)
        self.lexemes.is_held = not _HAS_GIL
        self.clear()

    def __enter__(self) -> None:
        self._lock.acquire()
        self.lexemes.is_held = True

    def __exit__(self, *exception: object) -> None:
        self.lexemes.is_held = not _HAS_GIL
        self._lock.release()

    def clear(self) -> None:
        lexemes = self.lexemes
        lexemes.epoch += 1
        self.arena = new_arena(16 * self._trie.row_words)
        lexemes.link("arena", self.arena)
        row_capacity = _FIRST_ROWS * self._trie.row_words
        for name in ("entries", "exits", "groups", "found", "tokens", "rows", "needs"):
            table = getattr(lexemes, name)
            table.size = table.wanted = 0
            lexemes.resize(name, row_capacity if name in ("rows", "needs") else row_capacity // 16)

    @property
    def nbytes(self) -> int:
        return self.arena.nbytes + self.lexemes.nbytes

    def grow(self) -> None:
        grow_arena(self.arena)
        self.lexemes.grow()


_caches: "weakref.WeakKeyDictionary[Vocabulary, SharedCache]" = weakref.WeakKeyDictionary()


def cache_of(vocabulary: Vocabulary) -> SharedCache:
    return _caches.get(vocabulary) or _caches.setdefault(vocabulary, SharedCache(vocabulary))


class Engine:
    """An automaton on a vocabulary. States are integers, and stay valid for its whole life."""

    def __init__(self, automaton: Automaton, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self.shared = cache_of(vocabulary)
        self.automaton = automaton
        self.masks = Masks(recipes=4096)
        self.masks.link("arena", automaton.arena)
        self.masks.link("cache", self.shared.lexemes)
        self._measure()
        self.start = self.call(entries.enter.run, automaton.start)
        if not self.start:
            raise GrammarError(
                "this vocabulary cannot spell any text of the grammar; "
                "it lacks a token for some character that the grammar requires"
            )

    def kernels(self) -> tuple[Callable[..., int], ...]:
        return entries.fill_address.run, entries.fill_array.run, entries.advance.run

    def accepts(self, text: str) -> bool:
        with self.shared:
            try:
                return self.automaton.accepts(text)
            finally:
                self._measure()

    def call(self, kernel: Callable[..., int], *arguments: Any) -> int:
        """Run one of `entries` to its end, making room as it needs."""
        with self.shared:
            may_clear = True
            while (result := kernel(self.masks, *arguments, True)) < 0:
                if self.automaton.arena.status:
                    self.automaton.recover(result, self.masks.nbytes)
                    self.masks.grow()
                    self._measure()
                elif result != FULL:
                    raise limit_error(result)
                elif 2 * self.shared.nbytes <= limits.LEXEME_CACHE_BYTES:
                    self.shared.grow()
                elif may_clear:
                    self.shared.clear()
                    may_clear = False
                elif 2 * self.shared.nbytes <= limits.AUTOMATON_BYTES:
                    self.shared.grow()  # One mask may exceed the budget, until the next clears it.
                else:
                    raise limit_error(result)
            return result

    def _measure(self) -> None:
        self.nbytes = self.automaton.arena.nbytes + self.masks.nbytes


def stops_of(token_ids: tuple[int, ...]) -> entries.Stops:
    stops = entries.Stops()
    stops.store("ids", np.array(token_ids))
    return stops
