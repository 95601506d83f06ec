"""What has been written for one prompt so far: the model's tokens, and the text they stand for."""

import bisect
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from fastguide.decoding.matcher import Matcher
from fastguide.generation.healing import Start
from fastguide.generation.output import Output
from fastguide.masks.forced_tokens import tokenize
from fastguide.parsing.values import spelling_of


class Step(NamedTuple):
    token: int
    logprob: float  # Among the allowed tokens.
    allowed_mass: float

    @property
    def probability(self) -> float:
        """The model's own, without a mask."""
        return math.exp(self.logprob) * self.allowed_mass


class Transcript:
    """`data` holds the output's bytes, and before them any of the prompt that have been healed.

    A token stands for its own bytes, unless it has been rewritten. The model then still reads that
    token, while the grammar reads the bytes that stand in for it.

    Args:
        new_matcher: Makes a matcher at the start. It is told whether that has the budget.
    """

    def __init__(self, start: Start, new_matcher: Callable[[bool], Matcher]) -> None:
        self.start = start
        self.vocabulary = start.compiler.vocabulary
        self.steps: list[Step] = []
        self.data = bytearray(start.prefix[: max(len(start.prefix) - len(start.healed), 0)])
        self.offsets = [len(self.data)]  # Where each step starts, and where the last one ends.
        self.given_end = len(self.data) + len(start.healed)  # The prompt has dictated up to here.
        self.text_start = self.given_end - len(start.prefix)
        self._new_matcher = new_matcher
        self._stand_ins: dict[int, Sequence[int]] = {}  # By step: the tokens that the grammar read.

    def tokens(self, count: int | None = None) -> list[int]:
        return [step.token for step in self.steps[:count]]

    def text(self, end: int | None = None) -> str:
        """The very bytes that the guide saw. A tokenizer's `decode` may tidy spaces away."""
        data = self.start.prefix + self.data[self.given_end : end]
        if self.start.may_have_space:
            data = data.removeprefix(b" ")
        return data.decode(errors="ignore")  # Drops a part of a character.

    def step_at(self, offset: int) -> int:
        """The step that has written a byte. For a byte of the prompt, that is the first."""
        return max(bisect.bisect_right(self.offsets, offset) - 1, 0)

    def steps_of(self, start: int, end: int) -> list[Step]:
        """The steps that have written any of these bytes."""
        if end <= self.given_end:
            return []
        return self.steps[self.step_at(start) : self.step_at(end - 1) + 1]

    def follow(self, row: Output) -> None:
        """Come up to date with a row that goes on from this transcript."""
        self.truncate(row.resumes_at + len(row.tokens))
        for index in range(len(self.steps) - row.resumes_at, len(row.tokens)):
            token = row.tokens[index]
            self.steps.append(Step(token, row.logprobs[index], row.allowed_mass[index]))
            if token not in row.matcher.eos_token_ids:
                self.data += self.vocabulary.tokens[token] or spelling_of(token, self.vocabulary)
            self.offsets.append(len(self.data))

    def truncate(self, count: int) -> None:
        if count < len(self.steps):
            del self.steps[count:], self.data[self.offsets[count] :], self.offsets[count + 1 :]
            self._stand_ins = {key: each for key, each in self._stand_ins.items() if key < count}

    def matcher(self, count: int | None = None, has_budget: bool = True) -> Matcher:
        """A new matcher that has taken the first steps."""
        matcher = self._new_matcher(has_budget)
        for number, step in enumerate(self.steps[:count]):
            for token in self._stand_ins.get(number, (step.token,)):
                matcher.advance(token)
        return matcher

    def step_of_token(self, length: int) -> int:
        """The step at which a matcher has taken so many tokens."""
        for number in range(len(self.steps)):
            length -= len(self._stand_ins.get(number, (None,)))
            if length < 0:
                return number
        return len(self.steps)

    def admits(self, offset: int, data: bytes, ends: bool = False) -> bool:
        """Whether the grammar can go on with these bytes from an offset, and, if asked, stop."""
        first, whole = self._from_a_step(offset, data)
        tokens = self._spelling(first, whole)
        matcher = self.matcher(first)
        is_spelled = sum(len(self.vocabulary.tokens[each] or b"") for each in tokens) == len(whole)
        return (
            is_spelled and all(map(matcher.advance, tokens)) and (matcher.is_accepting or not ends)
        )

    def rewrite(self, offset: int, data: bytes, kept: int, steps: Sequence[Step]) -> None:
        """Go on with these bytes from an offset, and with these steps after so many old ones."""
        first, whole = self._from_a_step(offset, data)
        tokens = self._spelling(first, whole)
        steps = [*self.steps[first:kept], *steps]
        self.truncate(first)
        self._stand_ins |= dict.fromkeys(range(first, first + len(steps)), ())
        self._stand_ins[first] = tokens
        self.steps += steps
        self.data += whole
        self.offsets += [len(self.data)] * len(steps)

    def _from_a_step(self, offset: int, data: bytes) -> tuple[int, bytes]:
        """The step from which the text would change, and the new text from there on."""
        first = self.step_at(offset)
        return first, (bytes(self.data[:offset]) + data)[self.offsets[first] :]

    def _spelling(self, first: int, data: bytes) -> Sequence[int]:
        before = bytes(self.data[max(self.offsets[first] - 16, 0) : self.offsets[first]])
        return tokenize(self.vocabulary, before, data)
