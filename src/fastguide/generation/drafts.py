"""Deciding how many guesses one forward pass should check."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from fastguide.generation.guesses import Guesser
from fastguide.generation.rows import Row

MAX_DRAFTS = 32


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


def draft(
    guessers: Sequence[Guesser], rows: Sequence[Row], room: Sequence[int], costs: Costs
) -> list[list[int]]:
    """The drafts that give the most tokens for the time of the pass. `room` bounds each row's."""
    drafts: list[list[int]] = [[] for _ in rows]
    sources = [
        itertools.islice(each.guesses(), min(most, MAX_DRAFTS))
        for each, most in zip(guessers, room, strict=True)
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
