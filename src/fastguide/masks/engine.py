"""The Python side of a guide's automaton: it owns the memory, and locks, grows and retries."""

import contextlib
import functools
from collections.abc import Callable, Iterable
from typing import TypeVar, cast

import numpy as np

from fastguide import limits
from fastguide.automaton.arena import MISSING, OUT_OF_WORK, TOO_DEEP, Arena
from fastguide.automaton.automaton import Automaton, Progress, Text, limit_error, read_text
from fastguide.automaton.deep_calls import run_deeply
from fastguide.automaton.memory import retire_arena
from fastguide.errors import GrammarError
from fastguide.locks import Rank, new_lock
from fastguide.masks import rows
from fastguide.masks.entry_points import (
    NEVER_USED,
    OUTDATED,
    StateId,
    Stops,
    enter,
    node_of,
    version_of,
)
from fastguide.masks.locking import DECLINED
from fastguide.masks.state.sparse_mask import GuideTables
from fastguide.masks.vocabulary_cache import cache_of, quick_work
from fastguide.native import FULL, Record
from fastguide.vocabulary.tables import TokenTables

T = TypeVar("T")
Kernel = Callable[..., int]

_FIRST_SPARSE_MASKS = 1 << 14

# Work under the lock of the common lexeme cache holds up other guides. So an engine has a credit of
# such work, which each new mask of any guide refills. With none left, it moves to the slow cache.
_MAX_CREDIT = 600_000
_CREDIT_PER_MASK = 50


class UnspellableError(GrammarError):
    """No tokens of the vocabulary spell any text of the grammar."""


class CacheClearedError(Exception):
    """The DFA cache has been cleared, so the states from before must be found again."""


class Engine:
    """An automaton on a vocabulary. Its kernels take `masks` as their first argument.

    Args:
        load: Makes the automaton, and makes it again whenever the DFA cache is cleared.
        is_background: Start on the lexeme cache for slow work, and never clear the DFA cache.
    """

    def __init__(
        self, load: Callable[[], Automaton], vocabulary: TokenTables, is_background: bool = False
    ) -> None:
        self.vocabulary = vocabulary
        self.lock = new_lock(Rank.ENGINE)
        self.shared = cache_of(vocabulary, is_background)
        self.row_words = vocabulary.trie.row_words
        self.masks = GuideTables()
        self.masks.link("cache", self.shared.lexemes)
        self.masks.previous_version = MISSING
        self.work_done = 0  # Under the lock. Each call that goes without does only a little.
        self._load = load
        self._is_slow = is_background
        self._credit = _MAX_CREDIT
        self._masks_seen = 0
        self._can_clear = self._is_replaying = False
        self.nbytes = self._first_bytes = self._bytes_after_last_replay = 0
        self._adopt(load())
        if vocabulary.trie.is_complete:  # Then it touches nothing shared, and needs no lock.
            self.start: StateId = enter.run(self.masks, self.automaton.start)
            self.automaton.arena.work_limit = quick_work()
        else:
            self.start = self.call(enter.run, self.automaton.start)
        if not self.start:
            hint = "it lacks a token for some character that the grammar requires"
            raise UnspellableError(
                "this vocabulary cannot spell any text of the grammar", hint=hint
            )
        self._can_clear = not is_background
        self.shared.engines[id(self)] = self

    @property
    def state_count(self) -> int:
        return self.automaton.arena.nodes.size

    def take(self, row: rows.Row, token: int) -> bool:
        return bool(self.call_at(rows.take_with_lock.run, row.state, row, token))

    def write(self, row: rows.Row, address: int, words: int) -> None:
        self.call_at(rows.write_with_lock.run, row.state, row, address, words)

    def accepts(self, text: str) -> bool:
        data = text.encode(errors="surrogatepass")
        progress = self._progress(data)
        return progress.may_end and progress.length == len(data)

    def can_start_with(self, data: bytes) -> bool:
        return self._progress(data).length == len(data)

    def _progress(self, data: bytes) -> Progress:
        text = Text.of(data)
        result = self.retry_after_eviction(lambda: self.call_at(_read, self.start, text))
        return Automaton.progress(result)

    def call_at(self, kernel: Kernel, state: StateId, *arguments: object) -> int:
        """`call`, for a kernel that takes a node first."""
        with self.lock:
            self._repair()
            if version_of(state) != self.masks.dfa_version:
                raise CacheClearedError
            return self.call(kernel, node_of(state), *arguments)

    def call(self, kernel: Kernel, *arguments: object, growing: Iterable[Record] = ()) -> int:
        """Run a kernel to its end, making room as it needs, in `growing` too."""
        with self.lock:
            self._repair()
            while (result := self._call_with_cache(kernel, arguments, growing)) is None:
                self.shared = cache_of(self.vocabulary, is_slow=True)
                self._is_slow = True
            return result

    def retry_after_eviction(self, action: Callable[[], T], row: rows.Row | None = None) -> T:
        """Do something with states. If the DFA cache is cleared, replay the row and do it again.

        The lock is held throughout, so only this very work can clear the cache.
        """
        with self.lock:
            with contextlib.suppress(CacheClearedError):
                return action()
            try:
                self._is_replaying = True
                for _ in range(2):
                    had_it_to_itself = self.nbytes == self._first_bytes
                    with contextlib.suppress(CacheClearedError):
                        if row is not None:
                            self.call(rows.replay.run, self.start, row)
                        return action()
                    if had_it_to_itself:
                        break
            finally:
                self._is_replaying = False
                self._bytes_after_last_replay = self.nbytes
        raise limit_error(FULL)

    def clear_cache(self) -> None:
        """Forget every state. Rows find theirs again by replaying their tokens."""
        with self.lock, self.shared.lock:
            self._hold()
            if self._can_clear:
                self._reload(keeps_nodes=False)
            self._let_go()

    def bound_tokens_to_finish(self) -> None:
        """From now on, give each mask its `MAX_TOKENS_TO_FINISH`, for budgets. Hold the lock."""
        self.masks.lexeme_cache_version = (
            OUTDATED if self.masks.lexeme_cache_version else NEVER_USED
        )
        self.masks.has_budgets = True

    def _call_with_cache(
        self, kernel: Kernel, arguments: tuple[object, ...], growing: Iterable[Record]
    ) -> int | None:
        """Call a kernel that needs the vocabulary's cache.

        None if the engine's credit has run out.
        """
        may_clear_lexemes = True
        with self.shared.lock:
            self._hold()
            earned = _CREDIT_PER_MASK * (self.shared.lexemes.masks_made - self._masks_seen)
            self._credit = min(self._credit + earned, _MAX_CREDIT)
            self._masks_seen = self.shared.lexemes.masks_made
            work_before = self.work_done
            try:
                while True:
                    # A run that has made room goes on from where it was, so their work adds up.
                    left = max(limits.WORK_PER_CALL - (self.work_done - work_before), 1)
                    is_rationed = not self._is_slow and self._credit < left
                    work = self._credit if is_rationed else left
                    result = self._run(work, kernel, *arguments)
                    if result >= 0 or (result == OUT_OF_WORK and is_rationed):
                        break
                    if result == DECLINED:  # What a budget was checked against has been cleared.
                        raise CacheClearedError
                    if self.automaton.arena.status:
                        self._grow(result, growing)
                    else:
                        may_clear_lexemes = self.shared.make_room(result, may_clear_lexemes)
            except (GrammarError, CacheClearedError):
                self._let_go()
                raise
            self._let_go()
            return result if result >= 0 else None

    def _repair(self) -> None:
        """Clear the tables if an interrupt or a fork has cut a call short."""
        if self.masks.is_busy:
            self.clear_cache()

    def _adopt(self, automaton: Automaton) -> None:
        self.automaton = automaton
        masks = self.masks
        masks.link("arena", automaton.arena)
        masks.sparse_masks.size = masks.sparse_masks.wanted = masks.budget_masks_made = 0
        masks.lexeme_cache_version = NEVER_USED
        masks.attach("sparse_masks", np.empty(_FIRST_SPARSE_MASKS, np.int32))
        self.nbytes = automaton.arena.nbytes + masks.nbytes
        self._first_bytes = self._bytes_after_last_replay = self.nbytes

    def _reload(self, keeps_nodes: bool) -> None:
        """Load the grammar into a new arena.

        With `keeps_nodes`, a row can copy its state from the old nodes, and need not replay.
        """
        self.masks.previous_version = MISSING
        self.masks.link("previous", retire_arena(self.automaton.arena) if keeps_nodes else Arena())
        self.masks.previous_version = self.masks.dfa_version if keeps_nodes else MISSING
        self.masks.dfa_version += 1
        self._adopt(self._load())
        while (start := self._run(limits.WORK_PER_CALL, enter.run, self.automaton.start)) < 0:
            self.automaton.recover(start)
        self.start = start

    def _hold(self) -> None:
        self.shared.hold()
        self.masks.is_busy = True
        if self.masks.links["cache"] is not self.shared.lexemes:
            self.masks.lexeme_cache_version = OUTDATED
            self.masks.link("cache", self.shared.lexemes)

    def _let_go(self) -> None:
        self.automaton.arena.work_limit = quick_work()
        self.masks.is_busy = False
        self.shared.let_go()

    def _run(self, work_limit: int, kernel: Kernel, *arguments: object) -> int:
        arenas = self.automaton.arena, self.shared.arena
        for arena in arenas:
            arena.work_limit = arena.work_left = work_limit
        result = kernel(self.masks, *arguments)
        if result == TOO_DEEP:
            result = run_deeply(lambda: kernel(self.masks, *arguments), *arenas)
        work = sum(work_limit - arena.work_left for arena in arenas)
        self.work_done = self.work_done + work
        self._credit = self._credit - work
        return result

    def _should_clear_cache(self) -> bool:
        """A table is full. Decide whether to clear the DFA cache instead of doubling the table."""
        if not self._can_clear:  # The engine is being constructed, or is building an FSM.
            return False
        doubled = 2 * self.nbytes
        if doubled > limits.AUTOMATON_BYTES:
            return True
        if self._is_replaying:  # Clearing now would undo the replay.
            return False
        # If live sequences needed most of this memory last time, clearing would free little.
        return doubled > limits.GUIDE_BYTES and self.nbytes > 2 * self._bytes_after_last_replay

    def _grow(self, status: int, growing: Iterable[Record]) -> None:
        if status == FULL and self._should_clear_cache():
            self._reload(keeps_nodes=True)
            raise CacheClearedError
        self.automaton.recover(status, self.masks.nbytes)
        for each in (self.masks, *growing):
            each.grow()
        self.nbytes = self.automaton.arena.nbytes + self.masks.nbytes


def _read(guide: GuideTables, node: int, text: Text) -> int:
    return read_text.run(cast(Arena, guide.links["arena"]), node, text)


@functools.lru_cache(maxsize=256)
def stops_of(token_ids: tuple[int, ...]) -> Stops:
    stops = Stops()
    stops.store("ids", np.array(token_ids, np.int32))
    return stops
