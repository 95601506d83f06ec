"""The `Matcher`: one sequence's way through a guide."""

import functools
import itertools
import operator
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from fastguide.decoding.bitmask import INT32, Bitmask, allocate_bitmask, locate_row, write_row
from fastguide.masks.engine import Engine, stops_of
from fastguide.masks.entry_points import STOPPED
from fastguide.native import OK
from fastguide.vocabulary import Vocabulary

if TYPE_CHECKING:
    from fastguide.budget.masks import Budgets

# A position is an arrival, `2 * state + may_stop`, as the engine returns it. After a stop token
# it is the negative of the one that allows only stop tokens.
_FINISHED = -STOPPED
_QUICK_ROWS = 1 << 29  # Any row below it can go to a kernel, and Python compares it quickly.
_ARRAY = np.ndarray
_serials = itertools.count()


class Rules:
    """An engine and the stop ids to use with it: what all the matchers of one request share."""

    def __init__(self, engine: Engine, stop_ids: tuple[int, ...], vocabulary: Vocabulary) -> None:
        self.engine = engine
        self.vocabulary = vocabulary  # The engine's own lacks the tokens that serve as stops.
        self.stop_ids = frozenset(stop_ids)
        self.stops = stops_of(stop_ids)
        self.vocab_size = engine.vocabulary.size
        self.row_words = engine.row_words
        self.serial = next(_serials)
        self.precedence = (self.row_words, -self.serial)
        self.fsm: Any = None  # This and the next belong to `fsm.background`.
        self.lacks_fsm = False
        # A step takes about a microsecond, so even these look-ups are worth doing only once.
        self.masks = engine.masks
        self.fill_address, self.fill_array, self.advance = engine.kernels()

    @property
    def budgets(self) -> "Budgets":
        if self.engine.budgets is None:
            from fastguide.budget.masks import Budgets

            if not self.engine.has_grammar:
                raise TypeError("a guide from an outlines Index cannot keep a token budget")
            made = Budgets(self.engine)
            with self.engine.shared.lock:
                self.engine.budgets = self.engine.budgets or made
        budgets: Budgets = self.engine.budgets
        return budgets


class Matcher:
    """Tracks one sequence. Get one from `guide.matcher()`, and use it from one thread at a time.

    Once it has taken a stop token, it allows only more stop tokens, so no mask is ever empty.
    """

    __slots__ = (
        "__weakref__",
        "_end",
        "_narrowed",
        "_origin",
        "_path",
        "_rules",
        "_tokens",
        "_worst",
    )

    def __init__(self, rules: Rules, max_tokens: int | None = None) -> None:
        self._rules = rules
        self._path = [rules.engine.start]
        self._tokens: list[int] = []
        self._origin: Matcher | None = None  # For a tip, the matcher that has its history.
        self._end = 0  # Under a budget, the length that the path may reach.
        self._worst: dict[int, int] | None = None
        self._narrowed: NDArray[np.int32] | None = None  # The mask, where the budget changes it.
        if max_tokens is not None:
            self._limit(max_tokens)

    @property
    def is_accepting(self) -> bool:
        """Whether the text so far is complete, so that a stop token is allowed."""
        return bool(self._path[-1] & 1)

    @property
    def is_finished(self) -> bool:
        """Whether a stop token has been taken."""
        return self._path[-1] == _FINISHED

    @property
    def was_limited(self) -> bool:
        """Whether the budget has masked a token at any step so far, or does so at this one.

        If not, the output is what it would have been without a budget.
        """
        lengths = range(1, len(self._path) + 1) if self._worst is not None else ()
        return any(self._patiently(self._narrow_at, length) is not None for length in lengths)

    def fill_bitmask(self, bitmask: Bitmask, row: int = 0) -> None:
        """Overwrite one row of an int32 bitmask on the CPU with the tokens allowed next."""
        rules = self._rules
        is_usual = type(bitmask) is _ARRAY and bitmask.dtype is INT32 and type(row) is int
        if is_usual and self._narrowed is None and row < _QUICK_ROWS and row >= 0:
            fill = rules.fill_array
            if fill(rules.masks, self._path[-1], rules.stops, bitmask, row) == OK:
                return
        address, words = locate_row(bitmask, row, rules.row_words)
        if self._narrowed is not None:
            write_row(address, words, self._narrowed, rules.stop_ids if self.is_accepting else ())
        elif rules.fill_address(rules.masks, self._path[-1], rules.stops, address, words) != OK:
            self._patiently(self._fill_in_full, address, words)

    def allowed_tokens(self) -> list[int]:
        """The ids allowed next, in order. For inspection: masks are much quicker."""
        bitmask = allocate_bitmask(1, self._rules.vocab_size)
        self.fill_bitmask(bitmask)
        bits = np.unpackbits(bitmask.astype("<i4").view(np.uint8), bitorder="little")
        allowed: list[int] = np.flatnonzero(bits).tolist()
        return allowed

    def forced_tokens(self) -> list[int]:
        """The next tokens that the grammar leaves no choice about. The matcher does not move.

        They are split as the tokenizer would split them. Any that could merge with the text after
        them are left out, and so is the stop token.
        """
        from fastguide.masks import jump_forward

        rules, spellings = self._rules, self._rules.vocabulary.tokens
        if self.is_accepting or not rules.engine.has_grammar:
            return []
        context = b"".join(
            [spellings[t] or b"" for t in self._tokens[-jump_forward.CONTEXT_TOKENS :]]
        )
        tokens: list[int] = self._patiently(
            lambda: jump_forward.forced_tokens(
                rules.engine, self._state(), context, rules.vocabulary
            )
        )
        return tokens[: self.validate(tokens)]

    def advance(self, token_id: int) -> bool:
        """Take a token if it is allowed. Otherwise return False and change nothing."""
        rules, path = self._rules, self._path
        if type(token_id) is not int:
            token_id = operator.index(token_id)
        if token_id in rules.stop_ids:
            if not path[-1] & 1:
                return False
            position, self._narrowed = _FINISHED, None
        elif token_id >= 0 and token_id < rules.vocab_size:
            advance = rules.advance
            position = advance(rules.masks, path[-1], token_id)
            if position < 0 or (self._worst is not None and position and self._is_tight(position)):
                position = self._patiently(self._advance_in_full, token_id)
            if not position:
                return False
        else:
            return False
        path.append(position)
        self._tokens.append(token_id)
        return True

    def validate(self, token_ids: Iterable[int]) -> int:
        """How many of these tokens could be taken in turn. The matcher does not move."""
        trial = self._tip()
        for token_id in token_ids:
            if not trial.advance(token_id):
                break
        return len(trial._tokens)

    def rollback(self, n: int) -> None:
        """Undo the last `n` tokens, stop tokens included."""
        taken = len(self._tokens)
        if not 0 <= operator.index(n) <= taken:
            raise ValueError(f"cannot roll back {n} tokens: {taken} have been taken")
        if self._worst is not None:
            self._narrowed = self._patiently(self._narrow_at, taken + 1 - n)
        del self._path[taken + 1 - n :], self._tokens[taken - n :]

    def fork(self) -> "Matcher":
        """An independent matcher with the same history."""
        twin = self._tip()
        twin._path, twin._tokens = self._path.copy(), self._tokens.copy()
        twin._end, twin._origin = self._end, self._origin
        return twin

    __copy__ = fork

    def __deepcopy__(self, memo: object) -> "Matcher":
        return self.fork()

    def reset(self) -> None:
        """Go back to the start."""
        self.rollback(len(self._tokens))

    def _limit(self, max_tokens: int) -> None:
        """Allow only so many more tokens, the stop token included."""
        if operator.index(max_tokens) < (least := self._least()):
            raise ValueError(
                f"a budget of {max_tokens} tokens is too small: this grammar needs {least}, "
                "its stop token included"
            )
        self._end, self._worst = (
            len(self._path) + min(max_tokens, 1 << 30),
            self._rules.budgets.worst,
        )
        self._narrowed = self._patiently(self._narrow_at, len(self._path))

    def _is_tight(self, position: int) -> bool:
        """Whether the budget changes the mask here, or may do so at the next position."""
        worst = self._worst.get(position) if self._worst and self._narrowed is None else None
        return worst is None or worst + len(self._path) >= self._end - 1

    def _least(self) -> int:
        return int(self._patiently(lambda: self._rules.budgets.least(abs(self._path[-1]))))

    def _state(self) -> int:
        return abs(self._path[-1]) >> 1

    def _patiently(self, action: Callable[..., Any], *arguments: Any) -> Any:
        """Do what may take the lock, and may find that the arena has started afresh."""
        return self._rules.engine.retrying(functools.partial(action, *arguments), self._replay)

    def _replay(self) -> None:
        """Find the path's states in the arena as it is now."""
        if self._path[0] == _FINISHED:
            return
        if self._origin:
            self._origin._replay()
        path = [self._origin._path[-1] if self._origin else self._rules.engine.start]
        for token, old in zip(self._tokens, self._path[1:], strict=True):
            path.append(old if old == _FINISHED else self._successor(path[-1], token))
        self._path[:] = path

    def _successor(self, position: int, token: int) -> int:
        after = self._rules.advance(self._rules.masks, position, token)
        return self._rules.engine.advance(abs(position) >> 1, token) if after < 0 else after

    def _fill_in_full(self, address: int, words: int) -> None:
        self._rules.engine.fill(self._state(), self._rules.stops, address, words)

    def _advance_in_full(self, token: int) -> int:
        """The next position, or 0. The budget's mask is moved there already."""
        if self._narrowed is not None and not self._narrowed.item(token >> 5) >> (token & 31) & 1:
            return 0
        position = self._successor(self._path[-1], token)
        if position and self._worst is not None:
            self._narrowed = self._narrow(position, len(self._path) + 1)
        return position

    def _narrow_at(self, length: int) -> NDArray[np.int32] | None:
        return self._narrow(self._path[length - 1], length)

    def _narrow(self, position: int, length: int) -> NDArray[np.int32] | None:
        """The budget's mask at the end of a path of this length, if it differs."""
        return None if position < 0 else self._rules.budgets.narrowed(position, self._end - length)

    def _tip(self) -> "Matcher":
        """A matcher at the same place, without the history. This one must not move meanwhile."""
        tip = Matcher(self._rules)
        tip._path, tip._end = self._path[-1:], self._end - len(self._tokens)
        tip._worst, tip._narrowed, tip._origin = self._worst, self._narrowed, self
        return tip

    def _stopped(self) -> "Matcher":
        """A matcher that allows only this one's stop tokens."""
        stopped = Matcher(self._rules)
        stopped._path = [_FINISHED]
        return stopped
