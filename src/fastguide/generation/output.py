"""One sequence that is being generated."""

from dataclasses import dataclass, field

from fastguide.decoding.matcher import Matcher
from fastguide.errors import LimitError


@dataclass(eq=False)
class Output:
    """A loop starts it where `matcher` is, extends `tokens`, and calls `settle` at the end."""

    matcher: Matcher
    context: list[int]  # The prompt, from which drafts may copy.
    tokens: list[int] = field(default_factory=list)
    error: Exception | None = None  # What ended it early. Mostly that is a `LimitError`.

    def settle(self) -> None:
        """Let the matcher take the tokens. It drops any that follow its end, or are illegal."""
        taken = 0
        try:
            for token in self.tokens:
                if not self.matcher.advance(token):
                    break
                taken += 1
                if self.matcher.is_finished:
                    break
        except LimitError as error:
            self.error = error
        del self.tokens[taken:]
