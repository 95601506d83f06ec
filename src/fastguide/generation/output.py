"""One sequence that is being generated."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from fastguide.decoding.matcher import Matcher
from fastguide.errors import LimitError


@dataclass(eq=False)
class Output:
    """A loop starts it where `matcher` is, extends its lists, and calls `settle` at the end."""

    matcher: Matcher
    context: list[int]  # The prompt, from which drafts may copy.
    limit: int = sys.maxsize  # On its tokens. The call's own may be lower.
    resumes_at: int = 0  # So many of the context's last tokens are the output of earlier rows.
    seed: int | None = None  # A loop that samples gives it one.
    should_end: Callable[["Output"], bool] | None = None  # A loop may ask it as the row grows.
    expected: Sequence[int] = ()  # Its likely first tokens, which a loop may take as drafts.
    # Whether a stop token gets a pass even where nothing else is allowed.
    scores_stop: bool = False
    tokens: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)  # Among the allowed tokens.
    allowed_mass: list[float] = field(default_factory=list)
    passes: int = 0
    was_interrupted: bool = False  # Whether `should_end` has ended it.
    error: Exception | None = None  # What ended it early. Mostly that is a `LimitError`.

    def is_interrupted(self) -> bool:
        """Ask `should_end`, unless it has said so already."""
        if self.should_end and not self.was_interrupted:
            self.was_interrupted = self.should_end(self)
        return self.was_interrupted

    def truncate(self, count: int) -> None:
        del self.tokens[count:], self.logprobs[count:], self.allowed_mass[count:]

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
        self.truncate(taken)
