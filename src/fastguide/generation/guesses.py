"""Guessing a row's next tokens, each with its chance.

A guess is the text that the grammar forces, what earlier outputs took in a like place, or the way
on of a passage that is being copied from the prompt. The chances come from counts of what happened
before. A wrong guess costs time, and never changes the output.
"""

import weakref
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fastguide.decoding.bitmask import allocate_bitmask
from fastguide.errors import LimitError
from fastguide.generation.copying import Copier, Copy, Trail
from fastguide.generation.rows import Row
from fastguide.native.caches import clearers

_MAX_CONTEXTS = 20_000  # In one table. Beyond that it starts to count afresh.
_MAX_OUTCOMES = 8  # Tokens that one context counts. With more, none of them is worth a guess.
_FORCED_CHANCE = 0.9  # The text is certain, but the model may split it in its own way.
_COPY_CHANCE = 0.3  # Until there are counts.
# Each count is lessened by so much. That a word or digit came once says little about next time.
_DISCOUNT, _CONTENT_DISCOUNT = 0.1, 0.9
_OPEN = 8  # Free text is allowed where more than one in so many of a mask's words is used.
_NO_TOKEN = -1


class _Counts:
    """What came next in one context."""

    __slots__ = ("copied", "copyable", "tokens", "total")

    def __init__(self) -> None:
        self.tokens: dict[int, int] = {}
        self.total = self.copyable = self.copied = 0

    def add(self, token: int, copy: Copy | None) -> None:
        self.total += 1
        if copy:
            self.copyable += 1
            self.copied += token == copy.token
        tokens = self.tokens | {token: self.tokens.get(token, 0) + 1}  # Others may be reading it.
        if len(tokens) > _MAX_OUTCOMES:  # The oldest of the rare ones makes way.
            del tokens[min(tokens, key=tokens.__getitem__)]
        self.tokens = tokens


_Table = dict[Hashable, _Counts]
# By guide, for its states. By vocabulary, for the contexts that mean the same in every guide.
_tables: "weakref.WeakKeyDictionary[object, _Table]" = weakref.WeakKeyDictionary()
clearers.append(_tables.clear)


class _Place(NamedTuple):
    contexts: Sequence[tuple[_Table, Hashable]]  # From the most general to the most telling.
    copy: Copy | None  # Only if it is allowed.
    is_open: bool


class Guesser:
    """Guesses for one row."""

    def __init__(self, row: Row) -> None:
        self._row, self._matcher, sequence = row, row.matcher, row.matcher.row
        self._copier, self._trail = Copier(row.context, sequence.compiler.vocabulary), Trail()
        self._shared = _tables.setdefault(sequence.compiler.vocabulary, {})
        self._own = _tables.setdefault(sequence.compiled, {})
        self._bitmask = allocate_bitmask(1, sequence.vocab_size)

    def learn(self, token: int) -> None:
        """The row is about to take this token."""
        place = self._place(self._last_token(), self._trail)
        for table, context in place.contexts:
            if len(table) > _MAX_CONTEXTS:
                table.clear()
            table.setdefault(context, _Counts()).add(token, place.copy)
        self._trail = self._copier.after(self._trail, token, place.copy)

    def guesses(self) -> Iterator[tuple[int, float]]:
        """Tokens, each with the chance that it and all before it are right.

        The matcher takes each one, and the caller rolls it back.
        """
        token, trail, chance = self._last_token(), self._trail, 1.0
        while True:
            try:
                place = self._place(token, trail)
                chances = self._chances(place)
                token = max(chances, key=chances.__getitem__, default=_NO_TOKEN)
                if token in self._matcher.eos_token_ids or not self._matcher.advance(token):
                    return
            except LimitError:  # If the model goes this way too, the row will meet it again.
                return
            trail, chance = self._copier.after(trail, token, place.copy), chance * chances[token]
            yield token, chance

    def _last_token(self) -> int:
        return self._row.tokens[-1] if self._row.tokens else _NO_TOKEN

    def _place(self, last: int, trail: Trail) -> _Place:
        """Places with equal masks are alike in any guide: the end of a key, say, or a string."""
        self._matcher.fill_bitmask(self._bitmask)
        mask, state = hash(self._bitmask.tobytes()), self._matcher.row.state
        is_open = bool(_OPEN * np.count_nonzero(self._bitmask) > self._bitmask.size)
        copy = self._copier.next_token(trail)
        copy = copy if copy and self._allows(copy.token) else None
        kind = copy and copy.kind
        shared = [("copy", is_open, kind), ("last", is_open, last), ("mask", mask, kind)]
        own = [("copy", state, kind), ("last", state, last)]
        contexts = [(self._shared, each) for each in shared] + [(self._own, each) for each in own]
        return _Place(contexts, copy, is_open)

    def _chances(self, place: _Place) -> dict[int, float]:
        """Each context's counts are blended with the chances from the more general ones."""
        all_counts = [table.get(context) for table, context in place.contexts]
        if not any(all_counts[-2:]) and (forced := self._matcher.forced_tokens()):
            return {forced[0]: _FORCED_CHANCE}
        chances: dict[int, float] = {}
        copy_chance = _COPY_CHANCE
        for counts in filter(None, all_counts):
            shares = {
                token: (count - self._discount(token, place)) / counts.total
                for token, count in counts.tokens.items()
                if self._allows(token)
            }
            rest = 1 - sum(shares.values())
            chances = {t: shares.get(t, 0) + rest * chances.get(t, 0) for t in chances | shares}
            copy_chance = (counts.copied + copy_chance) / (counts.copyable + 1)
        if place.copy:
            chances[place.copy.token] = max(chances.get(place.copy.token, 0), copy_chance)
        return chances

    def _discount(self, token: int, place: _Place) -> float:
        start = self._copier.spell(token).lstrip()[:1]
        is_content = start.isalnum() if place.is_open else start.isdigit()
        return _CONTENT_DISCOUNT if is_content else _DISCOUNT

    def _allows(self, token: int) -> bool:
        words = self._bitmask[0]
        return token < 32 * len(words) and bool(words.item(token >> 5) >> (token & 31) & 1)
