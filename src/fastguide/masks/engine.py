"""The Python side of a guide's masks: it owns their memory, and locks, grows and retries."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from fastguide import limits
from fastguide.automaton.arena import EPSILON
from fastguide.automaton.automaton import Automaton, Text, limit_error, read_text
from fastguide.errors import GrammarError
from fastguide.masks import entry_points
from fastguide.masks.entry_points import GENERATION_SHIFT, STATE_MASK
from fastguide.masks.lexeme.tables import MOVING, WRITING
from fastguide.masks.state.sparse_mask import GuideTables
from fastguide.masks.vocabulary_cache import IDLE, VocabularyCache, cache_of
from fastguide.native import FULL, Record
from fastguide.vocabulary.tables import TokenTables

_FIRST_RECIPES = 1 << 14
_WORK_WITH_THE_GIL = 50_000  # About two milliseconds. A longer step lets other threads run.

Kernel = Callable[..., int]


class CacheClearedError(Exception):
    """The arena has started afresh, so the states of earlier generations must be found again."""


class Engine:
    """An automaton on a vocabulary. A state is a node's number, below the arena's generation.

    Args:
        load: Makes the automaton, and makes it again whenever the arena starts afresh.
        is_background: Use the vocabulary's second cache, and never start afresh.
    """

    budgets: Any = None  # Set on first use, by a package that is not imported before.
    has_grammar = True  # An engine that stands in for this one may know only tokens.
    nbytes = 0

    def __init__(
        self, load: Callable[[], Automaton], vocabulary: TokenTables, is_background: bool = False
    ) -> None:
        self.vocabulary = vocabulary
        self.shared: VocabularyCache = cache_of(vocabulary, is_background)
        self.row_words = vocabulary.trie.row_words
        self.masks = GuideTables()
        self.masks.cache = self.shared.pointer
        self._load, self._may_restart = load, not is_background
        self._keepers: list[None] = []
        self._adopt(load())
        if vocabulary.trie.is_complete:  # Then it touches nothing shared, and needs no lock.
            self.start: int = entry_points.enter.run(self.masks, self.automaton.start)
            self.automaton.arena.work_limit = _quick_work()
        else:
            self.start = self.call(entry_points.enter.run, self.automaton.start)
        if not self.start:
            raise GrammarError(
                "this vocabulary cannot spell any text of the grammar; "
                "it lacks a token for some character that the grammar requires"
            )

    def kernels(self) -> tuple[Kernel, ...]:
        """Those to try without the lock."""
        return (
            entry_points.try_fill_address.run,
            entry_points.try_fill_array.run,
            entry_points.try_advance.run,
        )

    def advance(self, state: int, token: int) -> int:
        return self.call_at(entry_points.advance.run, state, token)

    def fill(self, state: int, stops: entry_points.Stops, address: int, words: int) -> None:
        self.call_at(entry_points.fill.run, state, stops, address, words)

    def accepts(self, text: str) -> bool:
        data = Text.of(text.encode(errors="surrogatepass"))

        def read() -> int:
            return self.call_at(_read, self.start >> 1, data)

        progress = Automaton.progress(self.retrying(read, lambda: None))
        return progress.may_end and progress.length == data.data.size

    def call_at(self, kernel: Kernel, state: int, *arguments: Any) -> int:
        """`call`, for a kernel that takes a state first."""
        with self.shared.lock:
            self._repair()
            if state >> GENERATION_SHIFT != self.masks.dfa_version and state != EPSILON:
                raise CacheClearedError
            return self.call(kernel, state & STATE_MASK, *arguments)

    def call(self, kernel: Kernel, *arguments: Any, growing: Iterable[Record] = ()) -> int:
        """Run a kernel to its end, making room as it needs, in `growing` too."""
        shared, may_clear = self.shared, True
        with shared.lock:
            self._hold()
            try:
                while (result := self._run(kernel, arguments)) < 0:
                    if self.automaton.arena.status:
                        self._grow(result, growing)
                    else:
                        may_clear = self._grow_shared(result, may_clear)
            except (GrammarError, CacheClearedError):
                self._let_go()
                raise
            self._let_go()
            return result

    def retrying(self, action: Callable[[], Any], replay: Callable[[], None]) -> Any:
        """Do something that uses states, which `replay` can find again in a new arena."""
        with contextlib.suppress(CacheClearedError):
            return action()
        with self._kept():
            for _ in range(2):
                has_it_all = self.nbytes == self._first_bytes
                with contextlib.suppress(CacheClearedError):
                    replay()
                    return action()
                if has_it_all:
                    break
        raise limit_error(FULL)

    def restart(self) -> None:
        with self.shared.lock:
            if self._may_restart:
                self._hold()
                self._restart()
                self._let_go()

    @contextlib.contextmanager
    def _kept(self) -> Iterator[None]:
        """Meanwhile only the hard limit restarts the arena. What it then holds is in use."""
        try:
            self._keepers.append(None)
            yield
        finally:
            del self._keepers[-1:]
            self._in_use = self.nbytes

    def _adopt(self, automaton: Automaton) -> None:
        self.automaton, masks = automaton, self.masks
        masks.link("arena", automaton.arena)
        masks.sparse_masks.size = masks.sparse_masks.wanted = masks.lexeme_cache_version = 0
        masks.attach("sparse_masks", np.empty(_FIRST_RECIPES, np.int32))
        self.nbytes = self._first_bytes = self._in_use = automaton.arena.nbytes + masks.nbytes
        self.shared.engines.add(self)

    def _restart(self) -> None:
        self.masks.dfa_version += 1
        self._adopt(self._load())
        if self.budgets:
            self.budgets.clear()
        while (start := self._run(entry_points.enter.run, (self.automaton.start,))) < 0:
            self.automaton.recover(start)
        self.start = start

    def _repair(self) -> None:
        """Tables that were being moved when their holder was cut short cannot be trusted."""
        if (holder := self.shared.holder) is not None:
            self.shared.lexemes.access = MOVING
            self.shared.clear()
            if holder._may_restart:
                holder._restart()
            holder._let_go()

    def _hold(self) -> None:
        self._repair()
        self.shared.holder = self
        self.shared.lexemes.access, self.masks.is_busy = MOVING, True

    def _let_go(self) -> None:
        self.automaton.arena.work_limit = self.shared.arena.work_limit = _quick_work()
        self.shared.lexemes.access, self.masks.is_busy = IDLE, False
        self.shared.holder = None

    def _run(self, kernel: Kernel, arguments: tuple[Any, ...]) -> int:
        shared = self.shared
        self.automaton.arena.work_limit = shared.arena.work_limit = limits.WORK_PER_CALL
        shared.lexemes.access = max(WRITING, IDLE)
        result = kernel(self.masks, *arguments)
        shared.lexemes.access = MOVING
        return result

    def _grow(self, status: int, growing: Iterable[Record]) -> None:
        allowance = max(limits.GUIDE_BYTES // 2, 2 * self._in_use)
        is_large = self.nbytes > allowance and not self._keepers
        is_full = 2 * self.nbytes > limits.AUTOMATON_BYTES
        if (
            status == FULL
            and (is_large or is_full)
            and self._may_restart
            and hasattr(self, "start")
        ):
            self._restart()
            raise CacheClearedError
        self.automaton.recover(status, self.masks.nbytes)
        for each in (self.masks, *growing):
            each.grow()
        self.nbytes = self.automaton.arena.nbytes + self.masks.nbytes

    def _grow_shared(self, status: int, may_clear: bool) -> bool:
        """Returns whether the cache may still be cleared in this call."""
        doubled = 2 * self.shared.nbytes
        if status == FULL and doubled > limits.LEXEME_CACHE_BYTES and may_clear:
            self.shared.clear()
            return False
        # One mask may exceed the budget, until the next clears it.
        if status != FULL or doubled > max(limits.LEXEME_CACHE_BYTES, limits.AUTOMATON_BYTES):
            raise limit_error(status)
        self.shared.grow()
        return may_clear


def _quick_work() -> int:
    return min(_WORK_WITH_THE_GIL, limits.WORK_PER_CALL)


def _read(masks: GuideTables, state: int, text: Text) -> int:
    return read_text.run(masks.arena.contents, state, text)


@functools.lru_cache(maxsize=256)
def stops_of(token_ids: tuple[int, ...]) -> entry_points.Stops:
    stops = entry_points.Stops()
    stops.store("ids", np.array(token_ids, np.int32))
    return stops
