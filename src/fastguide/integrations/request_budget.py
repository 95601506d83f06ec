"""A request's budget, of which a thought that no grammar sees may spend a part."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from fastguide import GrammarError, Matcher


@dataclass(slots=True)
class RequestBudget:
    """Gives a request's matcher its budget, once the length of the thought is known.

    Attributes:
        total: The tokens within which the request must finish.
        count_written: Gives the length of the request's output so far, without drafts.
        max_drafts: A thought may end among so many drafts.
    """

    total: int
    new_matcher: Callable[..., Matcher]
    count_written: Callable[[], int]
    max_drafts: int
    logger: logging.Logger
    _spent: int = -1  # By the thought, at most, as the matcher has been told.

    def fit(self, matcher: Matcher, taken: Sequence[int]) -> Matcher:
        """Return a matcher that has taken the same tokens, and has what the thought has left.

        If that is too little, the server will cut the text off.
        """
        written = self.count_written()
        if max(written - len(taken), 0) <= self._spent:
            return matcher
        self._spent = max(written and written + self.max_drafts - len(taken), 0)
        try:
            fitted = self.new_matcher(max_tokens=self.total - self._spent)
            if all(map(fitted.advance, taken)):
                return fitted
        except GrammarError:  # Such as a limit on work, which says nothing about the budget.
            raise
        except ValueError:
            pass
        self.logger.warning("fastguide cannot finish a request: its thought left too few tokens")
        return matcher
