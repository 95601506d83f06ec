"""Following the rows of a `generate` call, which says nothing of prompts, beams or rewinds.

Within one call, each row is the prompt, or one token more than a prefix of a row of the step
before. That covers sampling, beams that swap places, and drafts that are taken back. A step that
does not fit belongs to a new call.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from fastguide.matcher import Matcher, Rules

if TYPE_CHECKING:
    import torch


class _Row:
    """A matcher, and how many tokens have come since the first that it refused."""

    __slots__ = ("matcher", "overrun")

    def __init__(self, matcher: Matcher | None, overrun: int = 0) -> None:
        self.matcher = matcher
        self.overrun = overrun

    def take(self, token: int) -> None:
        if self.overrun or not (self.matcher and self.matcher.advance(token)):
            self.overrun += 1

    def rewound(self, count: int) -> "_Row":
        matcher = self.matcher and self.matcher.fork()
        if matcher and count > self.overrun:
            matcher.rollback(count - self.overrun)
        return _Row(matcher, max(self.overrun - count, 0))

    def next_matcher(self) -> Matcher | None:
        """A dead row (padding, or a beam with no legal token) may only stop."""
        return self.matcher._stopped() if self.matcher and self.overrun else self.matcher


class Generation:
    """The rows of one `generate` call. A row descends only from one with the same rules."""

    def __init__(self, prompt: "torch.Tensor", width: int, rules: Sequence[Rules | None]) -> None:
        self.width = width
        self._prompt = prompt.clone()
        self.rules = rules
        self._rows = [_Row(Matcher(each) if each else None) for each in rules]
        self._generated: NDArray[np.int64] = np.zeros((len(prompt), 0), np.int64)

    def matchers(self) -> list[Matcher | None]:
        return [row.next_matcher() for row in self._rows]

    def is_extended_by(self, input_ids: "torch.Tensor") -> bool:
        return input_ids.shape[1] > self._prompt.shape[1] and self._shares_prompt(input_ids)

    def _shares_prompt(self, input_ids: "torch.Tensor") -> bool:
        prompt = self._prompt
        return input_ids.device == prompt.device and prompt.equal(input_ids[:, : prompt.shape[1]])

    def follow(self, input_ids: "torch.Tensor") -> bool:
        """Move to these rows, if they are a step of this call."""
        if not self._shares_prompt(input_ids):
            return False
        generated = input_ids[:, self._prompt.shape[1] :].cpu().numpy().astype(np.int64)
        parents = generated[:, :-1]
        if parents.shape != self._generated.shape or parents.tobytes() != self._generated.tobytes():
            rows = self._find_parents(parents)
            if rows is None:
                return False
            self._rows = rows
        if generated.shape[1]:
            for row, token in zip(self._rows, generated[:, -1].tolist(), strict=True):
                row.take(token)
        self._generated = generated
        return True

    def _find_parents(self, parents: NDArray[np.int64]) -> list[_Row] | None:
        length = parents.shape[1]
        surplus = self._generated.shape[1] - length
        if surplus < 0:
            return None
        prefixes = zip(self.rules, self._generated[:, :length], self._rows, strict=True)
        known = {(rules, prefix.tobytes()): row for rules, prefix, row in prefixes}
        keys = [(rules, row.tobytes()) for rules, row in zip(self.rules, parents, strict=True)]
        if not all(key in known for key in keys):
            return None
        return [known[key].rewound(surplus) for key in keys]
