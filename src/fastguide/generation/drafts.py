"""Guessing each row's next tokens, so that one forward pass can check them all.

A guess is the text that the grammar forces, what the guide's earlier outputs took in the same
place, or the way on of a passage that is being copied from the prompt. Each comes with its chance,
from counts of what happened before. A wrong guess costs time, and never changes the output.
"""

import bisect
import itertools
import weakref
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from fastguide.decoding.compiled import CompiledGuide
from fastguide.errors import LimitError
from fastguide.generation.rows import Row
from fastguide.vocabulary import Vocabulary

MAX_DRAFTS = 32
_MAX_CONTEXTS = 20_000  # For one guide. Beyond that it starts to count afresh.
_MAX_OUTCOMES = 8  # Tokens that one context counts. With more, none of them is worth a guess.
_MATCH_LENGTHS = (24, 12, 8, 6, 5, 4, 3, 2, 1)  # In bytes.
_LONG_MATCH = 4
_FORCED_CHANCE = 0.85  # The text is certain, but the model may split it in its own way.
_COPY_CHANCE = 0.3  # Until there are counts.
_NO_TOKEN = -1


class Costs(NamedTuple):
    """The time of a forward pass, in units of the time that one more token in it takes."""

    one_token: float  # A matrix times a vector is much quicker than any product of matrices.
    fixed: float
    per_row: float

    def of(self, rows: int, width: int) -> float:
        if rows * width == 1:
            return self.one_token
        return self.fixed + rows * (self.per_row + width)


CPU_COSTS = Costs(one_token=15, fixed=22, per_row=0.7)
DEVICE_COSTS = Costs(one_token=200, fixed=200, per_row=0.5)


class _Counts:
    """What came next in one context."""

    __slots__ = ("copied", "tokens", "total")

    def __init__(self) -> None:
        self.tokens: dict[int, int] = {}
        self.total = self.copied = 0


_counts: "weakref.WeakKeyDictionary[CompiledGuide, dict[Hashable, _Counts]]" = (
    weakref.WeakKeyDictionary()
)
_ids: "weakref.WeakKeyDictionary[Vocabulary, dict[bytes | None, int]]" = weakref.WeakKeyDictionary()


class Drafter:
    """Guesses for one row."""

    def __init__(self, row: Row) -> None:
        self._row, self._matcher = row, row.matcher
        vocabulary = row.matcher.row.compiler.vocabulary
        if vocabulary not in _ids:
            _ids[vocabulary] = {token: n for n, token in enumerate(vocabulary.tokens) if token}
        self._spellings, self._ids = vocabulary.tokens, _ids[vocabulary]
        self._counts = _counts.setdefault(row.matcher.row.compiled, {})
        pieces = [self._spell(token) for token in row.context]
        self._source = b"".join(pieces)
        self._token_ends = list(itertools.accumulate(map(len, pieces)))
        self._text = b""  # The end of the output.
        self._cursor = 0  # Where in the source the last copied token ended.

    def learn(self, token: int) -> None:
        """The row is about to take this token."""
        if len(self._counts) > _MAX_CONTEXTS:
            self._counts.clear()
        copy, end, hint = self._copy(self._text, self._cursor)
        for context in self._contexts(self._row.tokens, hint):
            counts = self._counts.setdefault(context, _Counts())
            counts.total += 1
            counts.copied += token == copy
            if token in counts.tokens or len(counts.tokens) < _MAX_OUTCOMES:
                counts.tokens[token] = counts.tokens.get(token, 0) + 1
            else:  # A rare one makes way, so that a common one gets in sooner or later.
                rarest = min(counts.tokens, key=counts.tokens.__getitem__)
                counts.tokens = {each: n for each, n in counts.tokens.items() if each != rarest} | {
                    token: 1
                }
        self._text = (self._text + self._spell(token))[-_MATCH_LENGTHS[0] :]
        self._cursor = end if token == copy else self._cursor

    def guesses(self) -> Iterator[tuple[int, float]]:
        """Tokens, each with the chance that it and all before it are right.

        The matcher takes each one, and the caller rolls it back.
        """
        tokens, text, cursor, chance = self._row.tokens[-1:], self._text, self._cursor, 1.0
        while True:
            copy, end, hint = self._copy(text, cursor)
            try:
                token, own_chance = self._best(self._contexts(tokens, hint), copy)
                if token in self._matcher.eos_token_ids or not self._matcher.advance(token):
                    return
            except LimitError:  # If the model goes this way too, the row will meet it again.
                return
            tokens, text, chance = [token], text + self._spell(token), chance * own_chance
            cursor = end if token == copy else cursor
            yield token, chance

    def _contexts(self, tokens: Sequence[int], hint: Hashable) -> list[Hashable]:
        """From the most general to the most telling. The first is only for the chance of a copy."""
        state, last = self._matcher.row.state, tokens[-1] if tokens else _NO_TOKEN
        return [("hint", hint), ("last", last), ("state", state), (state, hint), (state, last)]

    def _best(self, contexts: list[Hashable], copy: int) -> tuple[int, float]:
        """Each context's counts are blended with the chances from the more general ones."""
        chances: dict[int, float] = {}
        if contexts[2] not in self._counts and (forced := self._matcher.forced_tokens()):
            return forced[0], _FORCED_CHANCE
        copy_chance = _COPY_CHANCE
        for depth, counts in enumerate(map(self._counts.get, contexts)):
            if counts is None:
                continue
            tokens = counts.tokens.copy()  # Another thread may be counting.
            doubt = 0.3 * len(tokens)
            scale = 1 / (counts.total + doubt + 1e-9)
            if contexts[depth][0] != "last" and depth != 2:  # type: ignore[index]
                copy_chance = (counts.copied + doubt * copy_chance) * scale
            if depth:
                chances = {each: chance * doubt * scale for each, chance in chances.items()}
                for each, count in tokens.items():
                    chances[each] = chances.get(each, 0) + count * scale
        chances[copy] = max(chances.get(copy, 0), copy_chance)
        ranked = sorted(chances.items(), key=lambda pair: -pair[1])
        return next((each for each in ranked if self._matcher.validate(each[:1])), (_NO_TOKEN, 0))

    def _copy(self, text: bytes, cursor: int) -> tuple[int, int, Hashable]:
        """The token that follows the end of the text in the source, its end, and its kind."""
        for length in _MATCH_LENGTHS:
            if length <= len(text) and (start := self._find(text[-length:], cursor)) >= 0:
                start += length
                end = self._token_ends[bisect.bisect_right(self._token_ends, start)]
                while end > start + 1 and self._source[start:end] not in self._ids:
                    end -= 1
                piece = self._source[start:end]
                hint = length >= _LONG_MATCH, _kind_of(piece)
                return self._ids.get(piece, _NO_TOKEN), end, hint
        return _NO_TOKEN, cursor, None

    def _find(self, text: bytes, cursor: int) -> int:
        """Values are mostly copied in their order, so a place from the cursor on is the best."""
        end = len(self._source) - 1
        start = self._source.find(text, max(cursor - len(text), 0), end) if cursor else -1
        return start if start >= 0 else self._source.rfind(text, 0, end)

    def _spell(self, token: int) -> bytes:
        return (self._spellings[token] if 0 <= token < len(self._spellings) else None) or b""


def _kind_of(piece: bytes) -> Hashable:
    """A copied value goes on with the rest of a word, and tends to end before a comma or "and"."""
    word = piece.lstrip()[:1]
    if not word.isalnum():
        return piece[:1]
    return piece[:1].isspace(), word.isdigit(), word.isupper()


def draft(
    drafters: Sequence[Drafter], rows: Sequence[Row], room: Sequence[int], costs: Costs
) -> list[list[int]]:
    """The drafts that give the most tokens for the time of the pass. `room` bounds each row's."""
    drafts: list[list[int]] = [[] for _ in rows]
    sources = [
        itertools.islice(each.guesses(), min(most, MAX_DRAFTS))
        for each, most in zip(drafters, room, strict=True)
    ]
    count, width, expected = len(rows), 1, float(len(rows))
    while True:
        gain = 0.0
        for tokens, source in zip(drafts, sources, strict=True):
            for token, chance in itertools.islice(source, 1):
                tokens.append(token)
                gain += chance
        # One more column pays if it yields more for its time than the pass does so far.
        if gain / count <= expected / costs.of(count, max(width, 2)):
            break
        width, expected = width + 1, expected + gain
    if expected / costs.of(count, width) <= count / costs.of(count, 1):
        width = 1
    for row, tokens in zip(rows, drafts, strict=True):
        row.matcher.rollback(len(tokens))
    return [tokens[: width - 1] for tokens in drafts]
