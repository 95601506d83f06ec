"""Masks that leave room to finish. They are shared by all the rows of one engine.

Both results are memos in the engine's arena, where a row's kernel tests them without Python: the
greatest cost of a token in a state, and for each count of tokens left below that, a narrowed mask.
"""

import weakref

import numpy as np

from fastguide import limits
from fastguide.automaton import memo_keys
from fastguide.automaton.arena import MISSING, begin, memo_get, memo_put
from fastguide.budget import token_costs
from fastguide.budget.completions import Completions
from fastguide.masks.engine import Engine, stops_of
from fastguide.masks.entry_points import StateId, Stops, fill_row
from fastguide.masks.locking import DECLINED
from fastguide.masks.rows import NOT_NARROWED, Row, budget_mask_at, find_budget_mask
from fastguide.masks.state.sparse_mask import GuideTables
from fastguide.native import OK, address_of, count_bits, kernel, load_entries, long_entry, words_at


@kernel
def _count_tokens(address: int, words: int) -> int:
    count = 0
    for word in range(words):
        count += count_bits(words_at(address)[word] & 0xFFFFFFFF)
    return count


@long_entry
def _prepare(
    guide: GuideTables, node: int, completions: Completions, no_stops: Stops, tokens_left: int
) -> int:
    arena, words = guide.arena, guide.cache.trie.row_words
    begin(arena)
    if memo_get(arena, node, memo_keys.MAX_COST) == MISSING:
        max_cost = token_costs.narrow(guide, node, completions, tokens_left, 0)
        memo_put(arena, node, memo_keys.MAX_COST, max_cost)
    if arena.status or find_budget_mask(guide, node, tokens_left) != DECLINED:
        return arena.status
    guide.budget_masks_made += 1  # First, since the oldest mask is lost even if this one fails.
    address = budget_mask_at(guide, guide.budget_masks_made)
    status = fill_row(guide, node, no_stops, address, words)
    if status != OK:
        return status
    allowed = _count_tokens(address, words)
    token_costs.narrow(guide, node, completions, tokens_left, address)
    number = guide.budget_masks_made if _count_tokens(address, words) < allowed else NOT_NARROWED
    memo_put(arena, node, memo_keys.BUDGET_MASK + tokens_left, number)
    return arena.status


class Budgets:
    """An engine has one, which owns its ring of narrowed masks. Hold the lock to make it."""

    def __init__(self, engine: Engine) -> None:
        load_entries()
        self._engine: Engine = weakref.proxy(engine)  # So that both are freed without a cycle.
        self._completions = Completions()
        self._completions.link("guide", engine.masks)
        self._completions.has_captures = engine.call(token_costs.count_distinct_members.run) > 0
        named = engine.automaton.arena.arrays.get("named_tokens", np.zeros(0, np.int32))
        self._completions.store("fillers", [*sorted(named), *engine.vocabulary.fillers])
        self._min_tokens: tuple[StateId, int] = (0, 0)
        capacity = max(limits.BUDGET_MASK_BYTES // (4 * engine.row_words), 1)
        self._ring = np.empty((capacity, engine.row_words), np.int32)
        engine.masks.budget_masks = address_of(self._ring)
        engine.masks.budget_mask_capacity = capacity

    def min_tokens_left(self, state: StateId) -> int:
        return self._engine.call_at(token_costs.least.run, state >> 1, self._completions)

    def min_tokens(self) -> int:
        """That of the start. It is kept, so that a new row need not wait for the lock."""
        engine = self._engine
        if self._min_tokens[0] != engine.start:
            self._min_tokens = engine.retry_after_eviction(
                lambda: (engine.start, self.min_tokens_left(engine.start))
            )
        return self._min_tokens[1]

    def prepare(self, row: Row) -> None:
        """Work out what a row's budget masks in its state, unless that is known."""
        arguments = self._completions, stops_of(()), row.max_tokens - row.length
        self._engine.call_at(_prepare.run, row.state >> 1, *arguments)


_budgets: "weakref.WeakKeyDictionary[Engine, Budgets]" = weakref.WeakKeyDictionary()


def budgets_of(engine: Engine) -> Budgets:
    if engine not in _budgets:
        with engine.shared.lock:
            _budgets[engine] = _budgets.get(engine) or Budgets(engine)
    return _budgets[engine]
