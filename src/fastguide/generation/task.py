"""One prompt's way to its value. It may take several rows, each going on from the text so far."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from fastguide.decoding.guide import Guide
from fastguide.decoding.matcher import Matcher, new_matcher
from fastguide.errors import CutOffError, RowWarning
from fastguide.generation.guides import Guides
from fastguide.generation.healing import Start
from fastguide.generation.output import Output
from fastguide.generation.prompts import Encoded
from fastguide.generation.repair.documents import Documents
from fastguide.generation.repair.review import Review, Suspect
from fastguide.generation.repair.second_pass import MOST_TOKENS, SecondPass
from fastguide.generation.result import FieldScore
from fastguide.generation.transcript import Transcript
from fastguide.grammar import Grammar

# Without a limit from the user, each row is as long as all before it, and at least this long. So
# no cache is sized for the whole context, and a model that loops is seen between the rows.
FIRST_STAGE = 512
_LEAST_REPEATS = 4


@dataclass
class Terms:
    """What the tasks of one call share."""

    guide: Guide
    stop_ids: list[int]
    width: int  # Of the logits.
    max_new_tokens: int | None
    finishes: bool  # Whether `max_new_tokens` is a budget.
    repairs: bool
    scores_stop: bool
    first_stage: int
    documents: Documents
    guides: Guides


class Task:
    """`row` is the one to be run next. `room` is how many tokens fit after `start.ids`."""

    def __init__(
        self, terms: Terms, number: int, prompt: Encoded, start: Start, room: int, seed: int | None
    ) -> None:
        self.number = number
        self.prompt = prompt
        self.start = start
        self._terms = terms
        self._room = room
        given = terms.max_new_tokens
        self._limit = None if given is None else min(given + start.healed_tokens, room)
        self._seed = seed
        self.restart()
        self.first_limit = self.row.limit

    def restart(self) -> None:
        """Forget what has been written, as when a run has been left for lack of memory."""
        terms = self._terms
        self.transcript = transcript = Transcript(self.start, self._new_matcher)
        self.error: Exception | None = None
        self.warning: RowWarning | None = None
        self._unrepaired: ValueError | None = None
        self.passes = 0
        self._review: Review | None = None
        self._second_pass: SecondPass | None = None
        if terms.repairs and terms.documents.exist:
            review = Review(
                transcript, self.prompt.text, lambda: terms.documents.scanner(transcript)
            )
            self._second_pass = SecondPass(transcript, review, self._free_row)
            self._review = review
        self._rows = self._write()
        self.row = next(self._rows)

    def advance(self) -> bool:
        """Take in `row`, which has been run. Return whether another has taken its place."""
        self.passes += self.row.passes
        self._seed = self.row.seed
        try:
            self.row = next(self._rows)
        except StopIteration:
            return False
        except ValueError as error:
            self.error = error
            return False
        return True

    def value_so_far(self, as_text: bool) -> Any:
        """As much of the text, or of its plain data, as no repair can change."""
        text = self.transcript.text(self._review.settled_end() if self._review else None)
        return text if as_text else self._terms.guide.parse(text, partial=True)

    def value(self, as_text: bool) -> Any:
        """The value of a task that has ended. It raises if that failed, or a validator refuses."""
        if self.error:
            raise self.error
        text = self.transcript.text()
        return text if as_text else self._terms.guide.parse(text)

    def fields(self) -> dict[str, FieldScore]:
        documents = self._terms.documents
        transcript = self.transcript
        if not documents.exist:
            return {}
        values = documents.scanner(transcript).scan(transcript.data, is_whole=self.error is None)
        fields = {
            each.pointer: FieldScore.of(transcript.steps_of(each.start, each.end))
            for each in values
            if each.pointer or len(values) == 1
        }
        return fields | (self._second_pass.scores if self._second_pass else {})

    def _write(self) -> Iterator[Output]:
        transcript = self.transcript
        matcher = transcript.matcher()
        is_over = False
        while not is_over:
            row = self._new_row(matcher, self._next_length(matcher), transcript.tokens())
            row.should_end = self._has_suspect
            yield row
            transcript.follow(row)
            if row.error:
                raise row.error
            is_at_limit = len(row.tokens) >= row.limit
            is_over = not (row.was_interrupted or is_at_limit)
            while self._review and (suspect := self._review.suspect(matcher.is_finished)):
                before = bytes(transcript.data)
                yield from self._repair(suspect, is_hurried=matcher.cut_at is not None)
                is_over = is_over and transcript.data == before
                matcher = transcript.matcher()
            is_over = is_over or matcher.is_finished or self._next_length(matcher) <= 0
            if is_at_limit and self._limit is None and not is_over and self._is_looping(matcher):
                raise self._cut_off("since the model only repeats itself")
        yield from self._check_ending(matcher)
        if self._unrepaired and not self.warning:
            raise self._unrepaired

    def _repair(self, suspect: Suspect, is_hurried: bool) -> Iterator[Output]:
        """A value that the budget has forced is no error, since that gives a warning of its own."""
        assert self._review is not None
        assert self._second_pass is not None
        try:
            yield from self._second_pass.repair(suspect)
        except ValueError as error:
            if not is_hurried:
                raise
            self._unrepaired = self._unrepaired or error
            self._review.close(suspect.value.end)

    def _has_suspect(self, row: Output) -> bool:
        self.transcript.follow(row)
        return bool(self._review and self._review.suspect(is_whole=False))

    def _next_length(self, matcher: Matcher) -> int:
        written = len(self.transcript.steps)
        if self._limit is not None:
            return min(self._limit - matcher.row.length, self._room - written)
        stage = max(self._terms.first_stage, 1 << max(written.bit_length() - 1, 0))
        return min(stage, self._room - written)

    def _is_looping(self, matcher: Matcher) -> bool:
        """Whether the last tokens only repeat, are no copy, and get no further in the grammar."""
        tokens = self.transcript.tokens()
        last = tokens[-max(FIRST_STAGE, len(tokens) // 2) :]
        if len(tokens) < 2 * FIRST_STAGE or not (period := _period(last)):
            return False
        earlier = self.transcript.matcher(len(tokens) - period)
        repeated = self.transcript.text()[-FIRST_STAGE:]
        return earlier.row.state == matcher.row.state and repeated not in self.prompt.text

    def _check_ending(self, matcher: Matcher) -> Iterator[Output]:
        """Raise if the text is not complete, and note a warning if a limit has changed it."""
        count = len(self.transcript.steps)
        if not matcher.is_finished and self._limit is None and count >= self._room:
            raise self._cut_off("where the model's context ends")
        if not matcher.is_accepting:
            raise self._cut_off()
        if not matcher.is_finished:
            reason = f"generation ended after {count} tokens, before the model had stopped"
            self.warning = RowWarning(self.number, reason, count)
            return
        for masked_at in dict.fromkeys((matcher.cut_at, matcher.limited_at)):
            if masked_at is not None and self.warning is None:
                yield from self._check_budget(masked_at, is_cut=masked_at == matcher.cut_at)

    def _check_budget(self, masked_at: int, is_cut: bool) -> Iterator[Output]:
        """Write on without the budget from where that first masked a token, and compare."""

        def first_change(row: Output) -> int | None:
            pairs = enumerate(zip(row.tokens, written, strict=False), first)
            changes = (at for at, pair in pairs if len(set(pair)) > 1 and not stop_ids >= set(pair))
            return next(changes, None)

        stop_ids = set(self._terms.stop_ids)
        first = self.transcript.step_of_token(masked_at)
        written = self.transcript.tokens()[first:]
        if not written:
            return
        matcher = self.transcript.matcher(first, has_budget=False)
        row = self._new_row(matcher, len(written), self.transcript.tokens(first))
        row.expected = written
        row.should_end = lambda row: first_change(row) is not None
        yield row
        if (start := first if row.error else first_change(row)) is None:
            return
        assert self._limit is not None
        limit = f"the limit of {self._limit - self.start.healed_tokens} tokens"
        if is_cut:
            reason = f"{limit} changed it from token {start} on, so values may be cut or invented"
            self.warning = RowWarning(self.number, reason, start)
        else:
            reason = f"{limit} closed its thought from token {start} on, and left its answer alone"
            self.warning = RowWarning(self.number, reason)

    def _cut_off(self, reason: str = "") -> CutOffError:
        text = self.transcript.text()
        where = f"after {len(self.transcript.steps)} tokens, at {text[-40:]!r}"
        message = ", ".join(filter(None, (f"the text was cut off {where}", reason)))
        return CutOffError(message, text, self._terms.guide.parse(text, partial=True))

    def _new_row(self, matcher: Matcher, limit: int, tokens: list[int]) -> Output:
        """A row that goes on from these tokens of output."""
        limit = max(min(limit, self._room - len(tokens)), 1)
        context = self.start.ids + tokens
        scores_stop = self._terms.scores_stop
        return Output(matcher, context, limit, len(tokens), self._seed, scores_stop=scores_stop)

    def _new_matcher(self, has_budget: bool) -> Matcher:
        terms = self._terms
        budget = self._limit if has_budget and terms.finishes else None
        return new_matcher(self.start.compiler, terms.stop_ids, budget, terms.width)

    def _free_row(self, grammar: Grammar, tokens: list[int]) -> Output:
        """A row under another grammar than the task's, for a second pass."""
        terms = self._terms
        guide = terms.guides.guide_to(grammar).verbatim
        matcher = guide.matcher(eos_token_ids=terms.stop_ids, vocab_size=terms.width)
        return self._new_row(matcher, MOST_TOKENS, tokens)


def _period(tokens: Sequence[int]) -> int | None:
    """The length of the shortest run of tokens that they all repeat, several times."""
    for period in range(1, len(tokens) // _LEAST_REPEATS + 1):
        if all(map(int.__eq__, tokens, itertools.islice(tokens, period, None))):
            return period
    return None
