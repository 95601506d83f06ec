"""The `Matcher`: one sequence's way through a guide."""

import itertools
import operator
from collections.abc import Iterable

import numpy as np

from fastguide.automaton.arena import EPSILON
from fastguide.bitmask import INT32, Bitmask, allocate_bitmask, locate_row
from fastguide.masks.engine import Engine, stops_of
from fastguide.native import OK

# A position is an arrival, `2 * state + may_stop`, as the engine returns it. After a stop token
# it is the negative of the one that allows only stop tokens.
_FINISHED = -(2 * EPSILON + 1)
_MAX_ROWS = 1 << 62
_serials = itertools.count()


class Rules:
    """An engine and the stop ids to use with it: what all the matchers of one request share."""

    def __init__(self, engine: Engine, stop_ids: tuple[int, ...]) -> None:
        self.engine = engine
        self.stop_ids = frozenset(stop_ids)
        self.stops = stops_of(stop_ids)
        self.vocab_size = len(engine.vocabulary)
        self.row_words = (self.vocab_size + 31) // 32
        self.serial = next(_serials)
        self.precedence = (self.row_words, -self.serial)
        # A step takes about a microsecond, so even these look-ups are worth doing only once.
        self.masks = engine.masks
        self.fill_address, self.fill_array, self.advance = engine.kernels()


class Matcher:
    """Tracks one sequence. Get one from `guide.matcher()`, and use it from one thread at a time.

    Once it has taken a stop token, it allows only more stop tokens, so no mask is ever empty.
    """

    __slots__ = ("__weakref__", "_path", "_rules")

    def __init__(self, rules: Rules) -> None:
        self._rules = rules
        self._path = [rules.engine.start]

    @property
    def is_accepting(self) -> bool:
        """Whether the text so far is complete, so that a stop token is allowed."""
        return bool(self._path[-1] & 1)

    @property
    def is_finished(self) -> bool:
        """Whether a stop token has been taken."""
        return self._path[-1] == _FINISHED

    def fill_bitmask(self, bitmask: Bitmask, row: int = 0) -> None:
        """Overwrite one row of an int32 bitmask on the CPU with the tokens allowed next."""
        rules, state = self._rules, abs(self._path[-1]) >> 1
        if (
            type(bitmask) is np.ndarray
            and bitmask.dtype is INT32
            and bitmask.ndim == 2
            and bitmask.flags.carray
            and type(row) is int
            and 0 <= row < _MAX_ROWS
            and rules.fill_array(rules.masks, state, rules.stops, bitmask, row) == OK
        ):
            return
        address, words = locate_row(bitmask, row, rules.row_words)
        if rules.fill_address(rules.masks, state, rules.stops, address, words, False) != OK:
            rules.engine.call(rules.fill_address, state, rules.stops, address, words)

    def allowed_tokens(self) -> list[int]:
        """The ids allowed next, in order. For inspection: masks are much quicker."""
        bitmask = allocate_bitmask(1, self._rules.vocab_size)
        self.fill_bitmask(bitmask)
        bits = np.unpackbits(bitmask.astype("<i4").view(np.uint8), bitorder="little")
        allowed: list[int] = np.flatnonzero(bits).tolist()
        return allowed

    def advance(self, token_id: int) -> bool:
        """Take a token if it is allowed. Otherwise return False and change nothing."""
        rules, position = self._rules, self._path[-1]
        token_id = operator.index(token_id)
        if token_id in rules.stop_ids:
            position = _FINISHED if position & 1 else 0
        elif 0 <= token_id < rules.vocab_size:
            state = abs(position) >> 1
            position = rules.advance(rules.masks, state, token_id, False)
            if position < 0:
                position = rules.engine.call(rules.advance, state, token_id)
        else:
            return False
        if not position:
            return False
        self._path.append(position)
        return True

    def validate(self, token_ids: Iterable[int]) -> int:
        """How many of these tokens could be taken in turn. The matcher does not move."""
        trial = self._tip()
        for token_id in token_ids:
            if not trial.advance(token_id):
                break
        return len(trial._path) - 1

    def rollback(self, n: int) -> None:
        """Undo the last `n` tokens, stop tokens included."""
        taken = len(self._path) - 1
        if not 0 <= operator.index(n) <= taken:
            raise ValueError(f"cannot roll back {n} tokens: {taken} have been taken")
        del self._path[taken + 1 - n :]

    def fork(self) -> "Matcher":
        """An independent matcher with the same history."""
        twin = Matcher(self._rules)
        twin._path = self._path.copy()
        return twin

    __copy__ = fork

    def __deepcopy__(self, memo: object) -> "Matcher":
        return self.fork()

    def reset(self) -> None:
        """Go back to the start."""
        del self._path[1:]

    def _tip(self) -> "Matcher":
        """A matcher at the same place, without the history."""
        tip = Matcher(self._rules)
        tip._path = self._path[-1:]
        return tip

    def _stopped(self) -> "Matcher":
        """A matcher that allows only this one's stop tokens."""
        stopped = Matcher(self._rules)
        stopped._path.append(_FINISHED)
        return stopped
