"""Asking the model for a value again, as free text, and writing the outcome into the transcript."""

import json
import math
import re
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

from fastguide.generation.output import Output
from fastguide.generation.repair.review import (
    Answer,
    Review,
    Suspect,
    Verdict,
    is_whole_value,
    unrepairable,
)
from fastguide.generation.result import FieldScore
from fastguide.generation.transcript import Step, Transcript
from fastguide.grammar import Grammar
from fastguide.masks.forced_tokens import tokenize
from fastguide.parsing.values import spelling_of
from fastguide.vocabulary import Vocabulary

MOST_TOKENS = 48

_HOPELESS = 1e-6  # A copy from the prompt is never so unlikely.

_ANSWER = re.compile(rb' ?(?:"((?:[^"\\]|\\.)*)"|null)')
_CLOSER = re.compile(rb"\s*[,}\]]")

_grammars: "weakref.WeakKeyDictionary[Vocabulary, dict[tuple[bytes, bool], Grammar]]" = (
    weakref.WeakKeyDictionary()
)

NewRow: TypeAlias = Callable[[Grammar, list[int]], Output]
"""Makes a row for a grammar, which goes on from these tokens of output."""


class SecondPass:
    """Repairs the values of one transcript."""

    def __init__(self, transcript: Transcript, review: Review, new_row: NewRow) -> None:
        self.scores: dict[str, FieldScore] = {}
        """For each value that was replaced: its own spelling's, with the mass of the forced one."""
        self._transcript = transcript
        self._review = review
        self._new_row = new_row
        self._dropped: set[str] = set()

    def repair(self, suspect: Suspect) -> Iterator[Output]:
        """Yield a row to be run. The suspect is then kept, replaced or dropped, or this raises."""
        question = _Question(self._transcript, suspect)
        row = self._new_row(question.grammar, question.context)
        row.expected = question.expected
        row.should_end = question.is_answered
        yield row
        if row.error:
            raise row.error
        answer = question.answer(row)
        verdict = self._review.verdict(suspect, answer)
        value = suspect.value
        if verdict is Verdict.KEEP:
            self._review.close(value.end)
        elif (
            isinstance(verdict, bytes) and not answer.probability
        ):  # It has no spelling of its own.
            kept = self._transcript.step_at(value.end - 1) + 1
            self._transcript.rewrite(value.start, verdict, kept, ())
            self._review.close(value.start + len(verdict))
        elif isinstance(verdict, bytes):
            self._replace(suspect, verdict, question)
        elif is_whole_value(self._transcript, value, b"null"):
            self._replace(suspect, b"null", question)
        # The grammar brings a key back that is required.
        elif self._can_drop(suspect) and value.pointer not in self._dropped:
            self._drop(suspect, question)
        else:
            own = "null" if answer.text is None else repr(answer.text)
            raise unrepairable(suspect, f"{own}; if it can be absent, allow None")

    def _replace(self, suspect: Suspect, text: bytes, question: "_Question") -> None:
        value = suspect.value
        forced = FieldScore.of(self._transcript.steps_of(value.lead, value.end))
        own = FieldScore.of(question.own_steps())
        self.scores[value.pointer] = FieldScore(own.probability, forced.allowed_mass)
        self._rewrite(value.start, text, question.rest, question)

    def _can_drop(self, suspect: Suspect) -> bool:
        start = suspect.value.member_start
        return start is not None and start >= self._transcript.given_end

    def _drop(self, suspect: Suspect, question: "_Question") -> None:
        start = suspect.value.member_start
        assert start is not None
        self._dropped.add(suspect.value.pointer)
        is_first = self._transcript.data[start - 1] == ord("{")
        rest = question.rest.removeprefix(b",") if is_first else question.rest
        self._rewrite(start, b"", rest, question)

    def _rewrite(self, offset: int, text: bytes, rest: bytes, question: "_Question") -> None:
        """The model goes on from its own spelling, or it would try to convert the next value."""
        is_closed = bool(_CLOSER.match(question.rest))
        is_admitted = is_closed and self._transcript.admits(offset, text + rest)
        steps = question.lead + (question.steps if is_admitted else question.own_steps())
        self._transcript.rewrite(offset, text + rest if is_admitted else text, question.kept, steps)
        self._review.close(offset + len(text))


class _Question:
    """The transcript up to a value, after which the model writes a string, or maybe `null`."""

    def __init__(self, transcript: Transcript, suspect: Suspect) -> None:
        self._vocabulary = transcript.vocabulary
        value = suspect.value
        data = transcript.data
        end = value.start - (data[value.start - 1 : value.start] == b" ")
        self.kept = transcript.step_at(end)
        start = transcript.offsets[self.kept]
        self.lead = _respelled(transcript.steps[self.kept], data[start:end], self._vocabulary)
        self.context = transcript.tokens(self.kept) + [step.token for step in self.lead]
        self._given = bytes(data[end:start])  # A prefill may have the space, and the quote too.
        opening = b'"' if value.is_document or self._given == b" " else b' "'
        opening = b"" if self._given.endswith(b'"') else opening
        admits_null = suspect.may_be_absent and value.start >= transcript.given_end
        self.grammar = _answers(self._vocabulary, opening, admits_null)
        self._forced = suspect.text.strip(b'"')
        self.expected = tokenize(self._vocabulary, b":", opening + self._forced + b'",')
        self.steps: list[Step] = []
        self.rest = b""  # What the model has written after the value.
        self._pieces: list[bytes] = []
        self._length = 0  # Of those, up to the value's end.

    def is_answered(self, row: Output) -> bool:
        return self._is_enough(self._read(row))

    def answer(self, row: Output) -> Answer:
        found = self._read(row)
        if found is None:
            return Answer("", 0.0)
        own = self.own_steps()
        if found[1] is None:
            return Answer(None, _probability(own))
        # The first quote was forced, and the last is in one of many tokens.
        return Answer(found[1].decode(errors="ignore"), _probability(own[1:-1] or own))

    def own_steps(self) -> list[Step]:
        """The steps up to the value's end. One that goes beyond it gives way to shorter tokens."""
        steps = []
        left = self._length
        for step, piece in zip(self.steps, self._pieces, strict=True):
            is_whole = len(piece) <= left
            steps += [step] if is_whole else _respelled(step, piece[:left], self._vocabulary)
            left = max(left - len(piece), 0)
        return steps

    def _read(self, row: Output) -> re.Match[bytes] | None:
        """Take steps until they are enough. How many more the row has depends on its drafts."""
        self.steps = []
        self._pieces = []
        found = None
        for step in map(Step, row.tokens, row.logprobs, row.allowed_mass):
            if step.token in row.matcher.eos_token_ids or self._is_enough(found):
                break
            self.steps.append(step)
            self._pieces.append(spelling_of(step.token, self._vocabulary))
            written = self._given + b"".join(self._pieces)
            found = _ANSWER.match(written)
            self.rest = written[found.end() :] if found else b""
            self._length = len(written) - len(self._given) - len(self.rest)
        return found

    def _is_enough(self, found: re.Match[bytes] | None) -> bool:
        if found is None:
            return _probability(self.steps[1:]) < _HOPELESS
        return found[1] == self._forced or bool(self.rest.strip())


def _probability(steps: Sequence[Step]) -> float:
    return math.prod(step.probability for step in steps)


def _respelled(step: Step, data: bytes | bytearray, vocabulary: Vocabulary) -> list[Step]:
    """Steps for the start of a step's text."""
    return [step._replace(token=each) for each in tokenize(vocabulary, b"", bytes(data))]


def _answers(vocabulary: Vocabulary, opening: bytes, admits_null: bool) -> Grammar:
    """Any text that starts with the opening, or with `null`.

    The opening is within one token, if any holds it. A model that wants a digit would otherwise
    take the space alone, and be lost after a quote that it has never seen there.
    """
    known = _grammars.setdefault(vocabulary, {})
    if (opening, admits_null) not in known:
        tokens = enumerate(vocabulary.tokens if opening else ())
        ids = [str(token) for token, text in tokens if text and text.startswith(opening)]
        starts = [f"<[{','.join(ids)}]>" if ids else json.dumps(opening.decode())]
        starts += [json.dumps(opening[:-1].decode() + "null")] * admits_null
        rules = f"start: ({' | '.join(starts)}) REST\nREST: /(.|\\n)*/"
        known[opening, admits_null] = Grammar.lark(rules, syntax="llguidance")
    return known[opening, admits_null]
