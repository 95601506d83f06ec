"""The Python side of a row: what to do when a kernel without the lock has declined it."""

import copy
import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from fastguide import limits
from fastguide.automaton.arena import EPSILON, OUT_OF_WORK
from fastguide.automaton.automaton import limit_error
from fastguide.decoding.compiled import CompiledGuide, Compiler
from fastguide.errors import LimitError
from fastguide.masks import rows
from fastguide.masks.entry_points import DEAD_END, is_accepting, node_of
from fastguide.masks.history import NO_STEP, History
from fastguide.masks.rows import LIMIT_REACHED, NO_BUDGET, RUNNING, UNGUIDED, Row
from fastguide.native import OK

T = TypeVar("T")

_NO_TOKEN = -1

# In so many last steps, a budget's own work is not held against its row. It cannot go on for long,
# and the row has been promised that it will finish.
_LAST_STEPS = 128


class GuideLike(Protocol):
    """A `Guide`. It is built on the modules that take one, which know it only by these names."""

    compiler: Compiler

    @property
    def verbatim(self) -> "GuideLike": ...


@dataclass(slots=True)
class Debt:
    """A row's work beyond what its tokens have earned, and its length when that was counted."""

    work: int = 0
    length: int = 0


class GuidedRow(Row):
    """A row, and the objects that it points into. It is unguided until `start`."""

    compiler: Compiler
    compiled: CompiledGuide
    error: LimitError | None = None  # It counts only while the status is LIMIT_REACHED.

    def __init__(self, history: History) -> None:
        super().__init__()
        self.link("history", history)
        self.past = history
        self.debt = Debt()
        self.head = NO_STEP
        self.status = UNGUIDED
        self.state = 1
        self.max_tokens = self.limited_at = self.cut_at = self.max_cost = NO_BUDGET

    def start(self, compiler: Compiler, compiled: CompiledGuide, max_tokens: int | None) -> None:
        """Put a new row at the start of a guide. Too small a budget raises a `ValueError`."""
        self.compiler = compiler
        self.compiled = compiled
        self.link("guide", compiled.engine.masks)
        self.link("stops", compiled.stops)
        self.serial = compiled.serial
        self.vocab_size = compiled.engine.vocabulary.size
        self.status = RUNNING
        self.state = compiled.engine.start
        if max_tokens is not None:
            self.max_tokens = max(min(operator.index(max_tokens), NO_BUDGET - 1), 0)
            if not compiled.budgets.can_finish_within(max_tokens):
                raise ValueError(
                    f"a budget of {max_tokens} tokens is too small: this grammar needs "
                    f"{compiled.budgets.min_tokens()}, its stop token included"
                )

    @property
    def budget(self) -> int | None:
        return None if self.max_tokens == NO_BUDGET else self.max_tokens

    @property
    def is_accepting(self) -> bool:
        return is_accepting(self.state)

    @property
    def can_only_stop(self) -> bool:
        """Whether its text is complete, and plainly nothing can follow."""
        return node_of(self.state) == EPSILON

    def stand_in_for(self, row: "GuidedRow") -> None:
        """Get ready for slow work as a fork of a row, which is charged for it."""
        self.compiler = row.compiler
        self.compiled = row.compiled
        self.debt = row.debt

    def take_over(self, row: "GuidedRow") -> None:
        """Go on for good as a fork of a row, whose fields a kernel has copied."""
        self.compiler = row.compiler
        self.compiled = row.compiled
        self.error = row.error

    def take(self, token: int) -> bool:
        """Take a token if it is allowed. On a `LimitError`, the row has not moved."""
        self.past.make_room()
        result = rows.try_take.run(self, token)
        if result < 0:
            return self.with_lock(functools.partial(self.compiled.engine.take, self, token))
        return bool(result)

    def follow(self, token: int) -> None:
        """Take a token whatever it is. If that is not allowed, or not possible, the row ends."""
        token = min(token, rows.MAX_TOKEN)
        status = rows.ILLEGAL_TOKEN
        try:
            if self.take(token):
                return
        except LimitError as error:
            self._keep(error)
            status = LIMIT_REACHED
        rows.force.run(self, token, DEAD_END, status)

    def write(self, address: int, words: int) -> None:
        """Write the mask to a row of a bitmask."""
        if rows.try_write.run(self, address, words) != OK:
            self.with_lock(functools.partial(self.compiled.engine.write, self, address, words))

    def write_or_end(self, address: int, words: int) -> None:
        try:
            self.write(address, words)
        except LimitError as error:
            self.end(error)
            self.write(address, words)

    def end(self, error: LimitError) -> None:
        self._keep(error)
        self.status = LIMIT_REACHED
        self.state = DEAD_END
        self.ended_at = self.length

    def check_budget(self) -> None:
        """Bring `limited_at` and `cut_at` up to date, so that they cover the next mask."""
        if self.max_tokens != NO_BUDGET and self.cut_at == NO_BUDGET:
            self.take(_NO_TOKEN)  # It is refused, but only after a look at the budget.

    def tokens(self, last: int = NO_BUDGET) -> NDArray[np.int64]:
        tokens = np.empty(min(last, self.length), np.int64)
        rows.list_tokens.run(self, tokens)
        return tokens

    def with_lock(self, action: Callable[[], T]) -> T:
        """Do something in the row's state, which is brought up to date first, budget included."""

        return self.compiled.engine.retry_after_eviction(lambda: self._run_charged(action), self)

    def copy(self) -> "GuidedRow":
        """A row in the same place, with a history of its own."""
        twin = self.shallow_copy()
        twin.compiler = self.compiler
        twin.compiled = self.compiled
        twin.past = self.past.copy()
        twin.debt = Debt()
        twin.link("history", twin.past)
        return twin

    def _run_charged(self, action: Callable[[], T]) -> T:
        """Run an action, and count its work against the limit for the whole sequence."""
        engine = self.compiled.engine
        debt = self.debt
        earned = limits.WORK_PER_TOKEN * abs(self.length - debt.length)
        debt.work = max(debt.work - earned, 0)
        debt.length = self.length
        if debt.work > limits.WORK_PER_CALL:
            raise limit_error(OUT_OF_WORK, "WORK_PER_TOKEN")
        work_before = engine.work_done
        if self.max_tokens != NO_BUDGET:
            self.compiled.budgets.prepare(self)
            if self.max_tokens - self.length <= _LAST_STEPS:
                work_before = engine.work_done
        result = action()
        debt.work += engine.work_done - work_before
        return result

    def _keep(self, error: LimitError) -> None:
        """Keep a copy. The error's traceback holds the callers' frames, and so their tensors."""
        self.error = copy.copy(error)
        self.past.has_errors = True


def length_or_none(length: int) -> int | None:
    """A row's `limited_at` or `cut_at`, with None where the budget has masked nothing."""
    return None if length == NO_BUDGET else length
