"""One sequence that is being generated."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field

from fastguide.decoding.matcher import Matcher
from fastguide.errors import LimitError


@dataclass(eq=False)
class Row:
    """`matcher` has taken `tokens`. `context` is the prompt, from which drafts may copy."""

    matcher: Matcher
    context: list[int]
    tokens: list[int] = field(default_factory=list)
    error: ValueError | None = None  # What ended it early. Mostly that is a `LimitError`.

    def take(self, token: int) -> bool:
        """False if the token is not allowed, or cannot be followed."""
        try:
            is_taken = self.matcher.advance(token)
        except LimitError as error:
            self.error, is_taken = error, False
        if is_taken:
            self.tokens.append(token)
        return is_taken


def shared_length(sequences: Sequence[Sequence[int]]) -> int:
    """The length of the start that they all have."""
    columns = zip(*sequences, strict=False)
    return sum(1 for _ in itertools.takewhile(lambda each: len(set(each)) == 1, columns))
