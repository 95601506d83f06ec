"""Deciding which values of an output are in doubt, and what should stand in their place.

A value is in doubt where the tokens that the mask forbade were likelier than the one that was
chosen. The model is then asked for it again, as free text. Nothing here reads the schema: a value's
text tells its kind, and the grammar says what may stand in its place.
"""

import collections
import difflib
import enum
import json
import math
import re
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import NamedTuple

from fastguide.generation.repair.amounts import Mention, Reading, mentions_in, read_amount
from fastguide.generation.repair.scanner import Scanner, Value
from fastguide.generation.repair.times import read_date, read_date_time, read_duration, read_time
from fastguide.generation.transcript import Step, Transcript
from fastguide.lazy import cached_property

_LEAST_FORBIDDEN = 0.1  # With less on the forbidden tokens, the model has no view to overrule.
_SURE_TEXT = 0.2  # The probability from which an answer counts as the model's own view.
_SURE_NULL = 0.5
_LIKELY_NULL = 0.1  # This will do against a value that the prompt does not hold.
_SURE_COPY = 0.9
_RUNAWAY_DIGITS = 20  # A model that cannot end a number as it wants to goes on with digits.
_RUNAWAY_PROBABILITY = 0.3
_LEAST_LIKENESS = 0.7  # Of the digits of a number, and of one in the prompt that it may garble.

_NUMBER = re.compile(rb'"?-?\d+(?:\.\d+)?(?:[eE][-+]?\d+)?"?')
_READERS: dict[re.Pattern[bytes], Callable[[str], list[Reading]]] = {
    re.compile(rb'"\d{4}-\d\d-\d\d"'): read_date,
    re.compile(rb'"\d{4}-\d\d-\d\d[Tt ]\d\d:[-+:.\dZz]+"'): read_date_time,
    re.compile(rb'"\d\d:\d\d[-+:.\dZz]*"'): read_time,
    re.compile(rb'"-?P[\dT][\d.YMWDTHS]+"'): read_duration,
}
_MAY_BE_TYPED = re.compile(rb"[-+:.\d ]*+[-+:.\dePYMWDTHSZtz]*")  # The start of any of those.
_ABSENT = re.compile(
    r"[-–—?\s]*|n/?a|none|null|nil|unknown|undefined|unspecified|missing|pending|tb[acd]"  # noqa: RUF001
    r"|(?:not|no|to be) \D+",
    re.IGNORECASE,
)
_ZERO = re.compile(r"none|nil|nothing|free|no \D+", re.IGNORECASE)

_THOUSANDS_COMMA = re.compile(r",(?=\d{3}(?!\d))")
_YEAR = re.compile(rb'"(\d{4})-')
_OTHER_UNITS = re.compile(r"cents?\b|pence|paise|minor|smallest|thousands|illions", re.IGNORECASE)


class Doubt(enum.Enum):
    FORCED = enum.auto()  # The mask overruled the model at the value's start, or within it.
    CUT_SHORT = enum.auto()  # It did so at its end, or the number garbles one in the prompt.


class Suspect(NamedTuple):
    value: Value
    text: bytes
    doubt: Doubt
    may_be_absent: bool  # Whether the model may have wanted `null`.


class Answer(NamedTuple):
    """What the model wrote when it was free to."""

    text: str | None  # None for `null`.
    probability: float  # 0 if it never ended its string.


class Verdict(enum.Enum):
    KEEP = enum.auto()
    ABSENT = enum.auto()


class Review:
    """Watches one transcript. `document` is the prompt's text, from which values are copied."""

    def __init__(
        self, transcript: Transcript, document: str, new_scanner: Callable[[], Scanner]
    ) -> None:
        self._transcript = transcript
        self._document = document
        self._new_scanner = new_scanner
        self._scanner = new_scanner()
        self._waiting: collections.deque[Value] = collections.deque()
        self._reviewed = transcript.given_end  # Values that end by here need no further look.

    def suspect(self, is_whole: bool) -> Suspect | None:
        """The first value in doubt. It stays that until `close` is called."""
        transcript = self._transcript
        self._waiting += filter(self._needs_a_look, self._scanner.scan(transcript.data, is_whole))
        while self._waiting:
            value = self._waiting[0]
            # After "2", the comma of "2,102" passes for a separator. The next token gives it away.
            is_number = transcript.data[value.end - 1] in b"0123456789"
            last = transcript.step_at(value.end) + 1 if is_number else 0
            if last >= len(transcript.steps) and not is_whole:
                break
            if suspect := self._doubt(value, last):
                return suspect
            self._waiting.popleft()
        return None

    def close(self, end: int) -> None:
        """Go on after a suspect, whose text now ends here."""
        self._reviewed = end
        self._scanner = self._new_scanner()
        self._waiting.clear()

    def settled_end(self) -> int:
        """How much of the transcript no repair can change."""
        data = self._transcript.data
        if self._waiting:
            value = self._waiting[0]
            return value.start if value.member_start is None else value.member_start
        content = self._scanner.open_string(data)
        is_free = content is not None and not _MAY_BE_TYPED.fullmatch(data, content)
        return len(data) if is_free else self._scanner.settled

    def verdict(self, suspect: Suspect, answer: Answer) -> Verdict | bytes:
        """What to do with a suspect. Bytes are the JSON text to put in its place.

        Raises:
            ValueError: The model's own answer cannot be put in the format.
        """
        verdict = self._judge(suspect, answer)
        if verdict is Verdict.ABSENT:
            return verdict
        text = suspect.text if verdict is Verdict.KEEP else verdict
        if verdict is Verdict.KEEP and self._runs_away(suspect):
            raise unrepairable(suspect, "no number of its own there")
        return self._ungarbled(suspect, text) or verdict

    def _judge(self, suspect: Suspect, answer: Answer) -> Verdict | bytes:
        forced = suspect.text.strip(b'"').decode()
        own = answer.text
        is_copied = bool(own and re.search(rf"(?<!\w){re.escape(own)}(?!\w)", self._document))
        least = _SURE_TEXT
        if own is None:
            least = _SURE_NULL if self._is_in_the_prompt(suspect) else _LIKELY_NULL
        is_baseless = self._has_a_baseless_year(suspect, answer)
        if own == forced or not (answer.probability >= least or is_copied or is_baseless):
            return Verdict.KEEP
        if own is None or _ABSENT.fullmatch(own) or _ZERO.fullmatch(own):
            is_right = forced == "null" or (forced == "0" and own and _ZERO.fullmatch(own))
            return Verdict.KEEP if is_right or suspect.doubt != Doubt.FORCED else Verdict.ABSENT
        readings = self._readings(suspect, own)
        if len(readings) == 1 and any(_are_equal(forced, each) for each in readings[0]):
            return Verdict.KEEP
        if not (readings or is_copied or is_baseless) and self._is_in_the_prompt(suspect):
            return Verdict.KEEP
        goes_on = own.startswith(forced)
        if suspect.doubt == Doubt.CUT_SHORT and not (goes_on or (is_copied and readings)):
            return Verdict.KEEP
        # Out of its own knowledge, the model only wanted to say less, as with a year for a date.
        if not readings and (forced == "null" or (forced.startswith(own) and not is_copied)):
            return Verdict.KEEP
        fitting = [found for each in readings if (found := self._first_fitting(suspect, each))]
        if len(fitting) == 1:
            return fitting[0]
        if fitting:
            meanings = " or ".join(each.decode() for each in fitting)
            raise unrepairable(suspect, f"{own!r}, which can mean {meanings}")
        fault = "is not allowed there" if readings else "has no value of that type"
        raise unrepairable(suspect, f"{own!r}, which {fault}")

    def _has_a_baseless_year(self, suspect: Suspect, answer: Answer) -> bool:
        """Whether a date's year is neither in the prompt nor in the model's own answer."""
        year = _YEAR.match(suspect.text)
        if not (year and answer.text and answer.probability):
            return False
        return year[1].decode() not in f"{self._document} {answer.text}"

    def _is_in_the_prompt(self, suspect: Suspect) -> bool:
        """Whether the forced value is a number that the prompt holds. A date is taken to be."""
        if not _NUMBER.fullmatch(suspect.text):
            return True
        forced = suspect.text.strip(b'"-').decode()
        alike = (
            each for each in self._mentions if _significant(each.digits) == _significant(forced)
        )
        readings = (reading for each in alike for reading in self._read_mention(suspect, each))
        return any(_are_equal(forced, spelling) for each in readings for spelling in each)

    def _runs_away(self, suspect: Suspect) -> bool:
        if len(suspect.text) < _RUNAWAY_DIGITS or self._is_in_the_prompt(suspect):
            return False
        steps = self._transcript.steps_of(suspect.value.start, suspect.value.end)
        is_meant = sum(each.probability for each in steps) >= _RUNAWAY_PROBABILITY * len(steps)
        return is_meant and _is_fought(steps)

    def _ungarbled(self, suspect: Suspect, text: bytes) -> bytes | None:
        """The amount in the prompt, if a number has its digits but has moved its point."""
        digits = _significant(text.decode())
        alike = [each for each in self._mentions if _significant(each.digits) == digits]
        if not _NUMBER.fullmatch(text) or len(alike) != 1:
            return None
        number = text.strip(b'"').decode()
        is_a_sum = bool(alike[0].currency) and len(digits) >= 3
        has_miscounted_zeros = not alike[0].is_exact and len(digits) >= 2 and "000" in number
        may_have_other_units = _OTHER_UNITS.search(f"{suspect.value.pointer} {self._document}")
        if may_have_other_units or number.startswith("-") or not (is_a_sum or has_miscounted_zeros):
            return None
        readings = self._read_mention(suspect, alike[0])
        if len(readings) != 1 or any(_are_equal(number, each) for each in readings[0]):
            return None
        return self._first_fitting(suspect, readings[0])

    def _read_mention(self, suspect: Suspect, mention: Mention) -> list[Reading]:
        return self._readings(suspect, f"{mention.text} {mention.currency}")

    def _needs_a_look(self, value: Value) -> bool:
        data = self._transcript.data
        content_start = value.start + (data[value.start] == ord('"'))
        if value.end <= self._reviewed or content_start < self._transcript.given_end:
            return False
        kinds = _NUMBER, *_READERS
        span = data, value.start, value.end
        return data.startswith(b"null", value.start) or any(each.fullmatch(*span) for each in kinds)

    def _doubt(self, value: Value, last: int) -> Suspect | None:
        """`last` is the last step that can show that the model wanted to go on with the value."""
        transcript = self._transcript
        text = bytes(transcript.data[value.start : value.end])
        is_string = text.startswith(b'"')
        first = transcript.step_at(value.start)
        final = transcript.step_at(value.end - 1 - is_string)
        before = transcript.steps[transcript.step_at(value.lead) : first + 1]
        # A model answers a bare question with a sentence, and it is the format's job to stop that.
        is_fought_at_start = not value.is_document and _is_fought(before)
        within = transcript.steps[first + 1 : final + 1]
        is_forced = is_fought_at_start and not self._is_sure_copy(text, before, within)
        if is_forced or _is_fought(within):
            doubt = Doubt.FORCED
        elif self._is_cut_short(text, transcript.steps[final + 1 : max(last, final + 1) + 1]):
            doubt = Doubt.CUT_SHORT
        else:
            return None
        # Digits in a string are an amount only where a number may stand too, as for a `Decimal`.
        if is_string and _NUMBER.fullmatch(text) and not transcript.admits(value.start, text[1:-1]):
            return None
        return Suspect(value, text, doubt, may_be_absent=is_fought_at_start and text != b"null")

    def _is_sure_copy(self, text: bytes, before: Sequence[Step], within: Sequence[Step]) -> bool:
        """Whether the model would only have liked quotes around a number that it has copied."""
        is_likely = all(each.allowed_mass >= _LEAST_FORBIDDEN for each in before)
        is_sure = math.exp(sum(each.logprob for each in (before[-1], *within))) >= _SURE_COPY
        return is_likely and is_sure and text.decode() in {each.text for each in self._mentions}

    def _is_cut_short(self, text: bytes, after: Sequence[Step]) -> bool:
        """The model often wants another key than the one that follows, which is no harm."""
        if not _NUMBER.fullmatch(text):
            return b":" in text and _is_fought(after)  # It may have wanted "pm".
        number = text.strip(b'"-').decode()
        is_copied = any(_is_copy(number, each) for each in self._mentions)
        has_likeness = any(_may_garble(number, each) for each in self._mentions)
        if _is_fought(after):
            return has_likeness or not is_copied
        return has_likeness and not is_copied

    @cached_property
    def _mentions(self) -> set[Mention]:
        return mentions_in(self._document)

    def _readings(self, suspect: Suspect, own: str) -> list[Reading]:
        for kind, read in _READERS.items():
            if kind.fullmatch(suspect.text):
                return read(own)
        return read_amount(own, self._document, suspect.value.pointer.rpartition("/")[2])

    def _first_fitting(self, suspect: Suspect, reading: Reading) -> bytes | None:
        value = suspect.value
        for spelling in reading:
            text = (json.dumps(spelling) if suspect.text.startswith(b'"') else spelling).encode()
            if is_whole_value(self._transcript, value, text):
                return text
        return None


def is_whole_value(transcript: Transcript, value: Value, text: bytes) -> bool:
    """Whether a text can stand in the place of a value, and not only be the start of one."""
    if value.is_document:
        return transcript.admits(value.start, text, ends=True)
    return any(transcript.admits(value.start, text + each) for each in (b",", b"}", b"]"))


def unrepairable(suspect: Suspect, own: str) -> ValueError:
    place = suspect.value.pointer or "the value"
    forced = suspect.text.decode()
    return ValueError(f"for {place}, the format forced {forced}, but the model wrote {own}")


def _is_fought(steps: Sequence[Step]) -> bool:
    return any(1 - each.allowed_mass > max(each.probability, _LEAST_FORBIDDEN) for each in steps)


def _are_equal(forced: str, spelling: str) -> bool:
    are_numbers = all(_NUMBER.fullmatch(each.encode()) for each in (forced, spelling))
    return Decimal(forced) == Decimal(spelling) if are_numbers else forced == spelling


def _significant(number: str) -> str:
    return re.sub(r"\D", "", number).strip("0")


def _is_copy(number: str, mention: Mention) -> bool:
    written = _THOUSANDS_COMMA.sub("", mention.text)
    return mention.is_exact and _are_equal(number, written)


def _may_garble(number: str, mention: Mention) -> bool:
    """Whether a number may be a mention that has lost its scale, its point or some digits."""
    if _is_copy(number, mention):
        return False
    ours, theirs = _significant(number), _significant(mention.digits)
    if mention.is_plain:
        return bool(mention.currency) and ours == theirs
    if theirs.startswith(ours) or ours.startswith(theirs):
        return True
    return difflib.SequenceMatcher(None, ours, theirs).ratio() >= _LEAST_LIKENESS
