"""Masks that leave room to finish. They are shared by all the rows of one engine.

This is needed only once a row has no more tokens left than its mask's `MAX_TOKENS_TO_FINISH`. Both
results are memos in the engine's arena, where a row's kernel tests them without Python: the
greatest cost of a token in a state, and for each count of tokens left below that, a narrowed mask.
"""

import weakref

import numpy as np

from fastguide import limits
from fastguide.automaton import memo_keys
from fastguide.automaton.arena import MISSING, begin, memo_get, memo_put
from fastguide.budget import token_costs
from fastguide.budget.completions import Completions, has_reserve_ahead
from fastguide.errors import LimitError
from fastguide.masks.budget_bounds.states import structural_bound
from fastguide.masks.engine import Engine, stops_of
from fastguide.masks.entry_points import StateId, Stops, fill_row, make_mask
from fastguide.masks.locking import DECLINED
from fastguide.masks.rows import NOT_NARROWED, Row, budget_mask_at, find_budget_mask
from fastguide.masks.state.sparse_mask import GuideTables
from fastguide.native import OK, address_of, count_bits, kernel, load_kernels, long_entry, words_at

_NO_WAY = 1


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
    arena = guide.arena
    words = guide.cache.trie.row_words
    status = make_mask(guide, node)
    if status != OK or find_budget_mask(guide, node, tokens_left) != DECLINED:
        return status
    begin(arena)
    if has_reserve_ahead(arena, node):
        memo_put(arena, node, memo_keys.RESERVE_AHEAD, 1)
    if not arena.status and memo_get(arena, node, memo_keys.MAX_COST) == MISSING:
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
    left_over = _count_tokens(address, words)
    if not left_over and not arena.nodes[node].nullable and not arena.status:
        return _NO_WAY
    number = guide.budget_masks_made if left_over < allowed else NOT_NARROWED
    memo_put(arena, node, memo_keys.BUDGET_MASK + tokens_left, number)
    return arena.status


@long_entry
def _structural_minimum(guide: GuideTables, node: int) -> int:
    begin(guide.arena)
    bound = structural_bound(guide.arena, guide.cache.trie, node)
    return guide.arena.status if guide.arena.status else bound + 1


class Budgets:
    """An engine has one, which owns its ring of narrowed masks. Hold the lock to make it."""

    def __init__(self, engine: Engine) -> None:
        load_kernels(with_optional=True)
        self._engine: Engine = weakref.proxy(engine)  # So that both are freed without a cycle.
        self._completions = Completions()
        self._completions.link("guide", engine.masks)
        named = engine.automaton.arena.arrays.get("named_tokens", np.zeros(0, np.int32))
        self._completions.store("fillers", [*sorted(named), *engine.vocabulary.fillers])
        self._min_tokens: tuple[StateId, int] = (0, 0)
        self._enough = engine.retry_after_eviction(
            lambda: engine.call_at(_structural_minimum.run, engine.start)
        )
        capacity = max(limits.BUDGET_MASK_BYTES // (4 * engine.row_words), 1)
        self._ring = np.empty((capacity, engine.row_words), np.int32)
        engine.masks.budget_masks = address_of(self._ring)
        engine.masks.budget_mask_capacity = capacity
        engine.bound_tokens_to_finish()

    def min_tokens_left(self, state: StateId) -> int:
        return self._engine.call_at(token_costs.least.run, state, self._completions)

    def min_tokens(self) -> int:
        """The bound of the start. It is kept, so that a new row need not wait for the lock."""
        engine = self._engine
        if self._min_tokens[0] != engine.start:
            self._min_tokens = engine.retry_after_eviction(
                lambda: (engine.start, self.min_tokens_left(engine.start))
            )
        return self._min_tokens[1]

    def can_finish_within(self, max_tokens: int) -> bool:
        return max_tokens >= self._enough or max_tokens >= self.min_tokens()

    def prepare(self, row: Row) -> None:
        """Work out what a row's budget masks in its state, unless that is known."""
        arguments = self._completions, stops_of(()), row.max_tokens - row.length
        if self._engine.call_at(_prepare.run, row.state, *arguments) == _NO_WAY:
            raise LimitError(
                "the way to finish within the budget was lost when the guide's states were cleared",
                hint="raise limits.GUIDE_BYTES",
            )


_budgets: "weakref.WeakKeyDictionary[Engine, Budgets]" = weakref.WeakKeyDictionary()


def budgets_of(engine: Engine) -> Budgets:
    if engine not in _budgets:
        with engine.lock:
            _budgets[engine] = _budgets.get(engine) or Budgets(engine)
    return _budgets[engine]
