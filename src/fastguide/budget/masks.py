"""Masks that leave room to finish. They are shared by all the matchers of one engine."""

import weakref
from collections import OrderedDict

import numpy as np
from numpy.typing import NDArray

from fastguide import limits
from fastguide.budget import token_costs
from fastguide.budget.completions import Completions
from fastguide.masks.engine import Engine, stops_of
from fastguide.native import address_of, load_entries

Row = NDArray[np.int32]
_NO_STOPS = stops_of(())


class Budgets:
    """A position is `2 * state + may_stop`, and `left` counts the tokens that may still come."""

    def __init__(self, engine: Engine) -> None:
        load_entries()
        self._engine: Engine = weakref.proxy(engine)  # It owns this, and is freed without a cycle.
        self._endings = Completions()
        self._endings.link("masks", engine.masks)
        self._endings.has_captures = engine.call(token_costs.count_distinct_members.run) > 0
        named = engine.automaton.arena.arrays.get("named_tokens", np.zeros(0, np.int32))
        self._endings.store("fillers", [*sorted(named), *engine.vocabulary.fillers])
        self._rows: OrderedDict[tuple[int, int], Row | None] = OrderedDict()
        self._capacity = max(limits.BUDGET_MASK_BYTES // (4 * engine.row_words), 1)
        self.worst: dict[int, int] = {}
        """For each position seen, the most that a token leaves to do, its stop token included."""

    def clear(self) -> None:
        self.worst.clear()
        self._rows.clear()

    def least(self, position: int) -> int:
        return self._engine.call_at(token_costs.least.run, position >> 1, self._endings)

    def narrowed(self, position: int, left: int) -> Row | None:
        """The mask without its stop tokens, or None where the budget takes nothing from it."""
        engine, state = self._engine, position >> 1
        if (worst := self.worst.get(position)) is None:
            worst = engine.call_at(token_costs.narrow.run, state, self._endings, left, 0)
            self.worst[position] = worst
        if worst < left:
            return None
        try:
            return self._rows[position, left]
        except KeyError:
            whole = np.empty(engine.row_words, np.int32)
        engine.fill(state, _NO_STOPS, address_of(whole), len(whole))
        row = whole.copy()
        engine.call_at(token_costs.narrow.run, state, self._endings, left, address_of(row))
        narrowed = None if np.array_equal(row, whole) else row
        with engine.shared.lock:
            self._rows[position, left] = narrowed
            if len(self._rows) > self._capacity:
                self._rows.popitem(last=False)
        return narrowed
