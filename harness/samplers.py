"""Stand-ins for a model, which choose from a matcher's mask."""

import functools
import random
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from fastguide import Guide, Matcher, Vocabulary, allocate_bitmask

Row = NDArray[np.int32]


@functools.lru_cache(maxsize=8)
def _kinds_of_tokens(vocabulary: Vocabulary) -> dict[str, Row]:
    def row(flags: list[bool]) -> Row:
        return np.packbits(np.pad(flags, (0, -len(flags) % 32)), bitorder="little").view("<i4")

    tokens = vocabulary.tokens
    return {
        "text": row([bool(token) for token in tokens]),
        "open": row([bool(token) and not set(token) & set(b'"]})') for token in tokens]),
        "marks": row([bool(token) and bool(set(token) & set(b'"[]{},:')) for token in tokens]),
    }


def pick(row: Row, rng: random.Random) -> int | None:
    if not len(words := np.flatnonzero(row)):
        return None
    word = int(words[rng.randrange(len(words))])
    bits = int(row[word])
    return 32 * word + rng.choice([bit for bit in range(32) if bits >> bit & 1])


def sample(guide: Guide, matcher: Matcher, rng: random.Random, goes_on: bool) -> Iterator[int]:
    """Tokens up to the stop token, each yielded before it is taken.

    One that `goes_on` closes and stops only when it must. The other is random, but leans towards
    punctuation, or it would hardly ever leave its first string.
    """
    kinds, bitmask = _kinds_of_tokens(guide.vocabulary), allocate_bitmask(1, len(guide.vocabulary))
    while not matcher.is_finished:
        matcher.fill_bitmask(bitmask)
        liked = ["open", "text"] if goes_on else ["marks"] * (rng.random() < 0.3)
        picks = (pick(row, rng) for row in (*(bitmask[0] & kinds[k] for k in liked), bitmask[0]))
        if (token := next((each for each in picks if each is not None), None)) is None:
            raise AssertionError("the mask is empty")
        yield token
        if not matcher.advance(token):
            raise AssertionError(f"the token {token} is in the mask, and was refused")


def sample_text(guide: Guide, budget: int, rng: random.Random, goes_on: bool) -> str:
    tokens = list(sample(guide, guide.matcher(max_tokens=budget), rng, goes_on))
    if len(tokens) > budget:
        raise AssertionError(f"{len(tokens)} tokens were taken from a budget of {budget}")
    return b"".join(guide.vocabulary.tokens[token] or b"" for token in tokens).decode()


def true_minimum(guide: Guide) -> int:
    """By a breadth-first search over every token. For small vocabularies."""
    level, seen, length = [guide.matcher()], set(), 1
    while not any(matcher.is_accepting for matcher in level):
        parents, level, length = level, [], length + 1
        for parent in parents:
            for token in parent.allowed_tokens():
                (child := parent.fork()).advance(token)
                if child.row.state not in seen:
                    seen.add(child.row.state)
                    level.append(child)
    return length
