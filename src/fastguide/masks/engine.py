"""The Python side of masks: it owns their memory, and locks, grows and retries for the kernels."""

import sysconfig
import threading
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from fastguide import limits
from fastguide.automaton.automaton import Automaton, grow_arena, limit_error, new_arena
from fastguide.errors import GrammarError
from fastguide.masks import entries
from fastguide.masks.cache import TOKEN_END, Lexemes
from fastguide.masks.recipes import Masks
from fastguide.masks.sweep import new_sweep
from fastguide.native import FULL, Record, load_entries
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
        nodes = self._trie.label.size
        self.lexemes = Lexemes(reached=nodes, lengths=nodes, group_ends=TOKEN_END + 1)
        self.lexemes.link("sweep", new_sweep(self._trie))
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
_background_caches = _caches.copy()


def cache_of(vocabulary: Vocabulary) -> SharedCache:
    return _caches.get(vocabulary) or _caches.setdefault(vocabulary, SharedCache(vocabulary))


def background_cache_of(vocabulary: Vocabulary) -> SharedCache:
    """A second cache, for long work that must not hold up the steps of matchers."""
    caches = _background_caches
    return caches.get(vocabulary) or caches.setdefault(vocabulary, SharedCache(vocabulary))


class Engine:
    """An automaton on a vocabulary. States are integers, and stay valid for its whole life."""

    budgets: Any = None  # Set on first use, by a package that is not imported before.
    budgets_lock = threading.Lock()

    def __init__(
        self, automaton: Automaton, vocabulary: Vocabulary, shared: SharedCache | None = None
    ) -> None:
        self.vocabulary = vocabulary
        self.shared = shared or cache_of(vocabulary)
        self.automaton = automaton
        self.row_words = vocabulary._trie.row_words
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

    def call(
        self, kernel: Callable[..., int], *arguments: Any, growing: Iterable[Record] = ()
    ) -> int:
        """Run one of `entries` to its end, making room as it needs, in `growing` too."""
        with self.shared:
            may_clear = True
            while (result := kernel(self.masks, *arguments, True)) < 0:
                if self.automaton.arena.status:
                    self.automaton.recover(result, self.masks.nbytes)
                    for each in (self.masks, *growing):
                        each.grow()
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
