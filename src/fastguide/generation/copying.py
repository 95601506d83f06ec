"""Guessing how an output goes on, if it is copying a passage from its prompt."""

import bisect
import itertools
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from fastguide.decoding.spelling import ids_by_text
from fastguide.vocabulary import Vocabulary

_MATCH_LENGTHS = (24, 12, 8, 6, 5, 4, 3, 2, 1)  # In bytes.
_LONG_MATCH = 4


class Copy(NamedTuple):
    token: int
    end: int  # In the prompt's bytes.
    kind: Hashable  # Copies of one kind are right about equally often.


class Trail(NamedTuple):
    """The end of an output, and where in the prompt its last copied token ended."""

    text: bytes = b""
    cursor: int = 0


class Copier:
    def __init__(self, prompt: Sequence[int], vocabulary: Vocabulary) -> None:
        self._spellings, self._ids = vocabulary.tokens, ids_by_text(vocabulary)
        pieces = list(map(self.spell, prompt))
        self._source = b"".join(pieces)
        self._token_ends = list(itertools.accumulate(map(len, pieces)))

    def spell(self, token: int) -> bytes:
        return (self._spellings[token] if 0 <= token < len(self._spellings) else None) or b""

    def next_token(self, trail: Trail) -> Copy | None:
        """What follows the longest end of the output that the prompt has too."""
        for length in _MATCH_LENGTHS:
            if length <= len(trail.text) and (start := self._find(trail, length)) >= 0:
                start += length
                end = self._token_ends[bisect.bisect_right(self._token_ends, start)]
                while end > start and self._source[start:end] not in self._ids:
                    end -= 1
                if not (piece := self._source[start:end]):
                    return None
                return Copy(self._ids[piece], end, (length >= _LONG_MATCH, _kind_of(piece)))
        return None

    def after(self, trail: Trail, token: int, copy: Copy | None) -> Trail:
        text = (trail.text + self.spell(token))[-_MATCH_LENGTHS[0] :]
        return Trail(text, copy.end if copy and copy.token == token else trail.cursor)

    def _find(self, trail: Trail, length: int) -> int:
        """Values are mostly copied in their order, so a place from the cursor on is the best."""
        text, end = trail.text[-length:], len(self._source) - 1
        start = self._source.find(text, max(trail.cursor - length, 0), end) if trail.cursor else -1
        return start if start >= 0 else self._source.rfind(text, 0, end)


def _kind_of(piece: bytes) -> Hashable:
    """A copied value goes on with the rest of a word, and tends to end before a comma or "and"."""
    word = piece.lstrip()[:1]
    if not word.isalnum():
        return piece[:1]
    return piece[:1].isspace(), word.isdigit(), word.isupper()
