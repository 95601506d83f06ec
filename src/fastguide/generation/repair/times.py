"""Dates, times and durations as people write them: "3 September 2024", "2:30 pm", "90 minutes"."""

import contextlib
import datetime as dt
import functools
import re
from typing import NamedTuple

import pydantic_core
from babel import Locale
from dateutil import parser
from text_to_num import alpha2digit

from fastguide.generation.repair.amounts import Reading

_LANGUAGES = ("de", "es", "fr", "it", "nl", "pt")
_FILLERS = ("the", "day", "de", "del", "le", "à", "um", "uhr", "er", "oclock")
# Hours from UTC. Names that several zones share, such as CST and IST, are left out.
_ZONES = {
    "UTC": 0,
    "GMT": 0,
    "Z": 0,
    "BST": 1,
    "CET": 1,
    "CEST": 2,
    "JST": 9,
    "EST": -5,
    "EDT": -4,
    "CDT": -5,
    "MST": -7,
    "MDT": -6,
    "PST": -8,
    "PDT": -7,
}
_REWRITES = {
    r"\bo'clock\b": ":00",
    r"(?<=\d) :00": ":00",
    r"\b(?:12(?::00)? )?(?:noon|midday)\b": "12:00",
    r"\b(?:12(?::00)? )?midnight\b": "00:00",
    r"\bin the morning\b": "am",
    r"\bin the (?:afternoon|evening)\b": "pm",
    r"(?<![\d.])(\d\d?)\.(\d\d) ?(?=[ap]\.?m\b|uhr)": r"\1:\2 ",
    r"(?:UTC|GMT) ?(?=[-+]\d)": "",  # dateutil would read "UTC+2" as POSIX does, two hours behind.
    r"[年月]": "-",
    r"日": " ",
}
_SPAN_OF_TIME = re.compile(
    r"(?<![T:\d])\d\d?(?::\d\d)? ?(?:[ap]m)? ?- ?\d\d?:\d\d(?!:)", re.IGNORECASE
)
_YEAR = re.compile(r"(?<![\d+:])\d{4}(?:\d{4})?(?!\d)")
# A part that a text lacks comes from the default, and so differs between these two.
_DEFAULTS = dt.datetime(2004, 1, 1, 0), dt.datetime(2008, 3, 15, 1)

_UNITS = {
    "weeks": "w|wks?",
    "days": "d",
    "hours": "h|hrs?",
    "minutes": "m|mins?",
    "seconds": "s|secs?",
}
_PART = re.compile(
    r"(\d{1,9}(?:\.\d+)?)[ -]?(?:"
    + "|".join(f"(?P<{name}>{name}?|{short})" for name, short in _UNITS.items())
    + r")(?![a-z])"
)


class _Moment(NamedTuple):
    date: dt.date | None
    time: dt.time | None


def read_date(text: str) -> list[Reading]:
    """All that a text can mean. It needs a day, a month and a year of four digits."""
    days = {moment.date for moment in _moments(text) if moment.date}
    return [[day.isoformat()] for day in sorted(days)]


def read_time(text: str) -> list[Reading]:
    times = {moment.time for moment in _moments(text) if moment.time is not None}
    return sorted(map(_spellings, times))


def read_date_time(text: str) -> list[Reading]:
    """A date alone stands for its first moment, as in pydantic."""
    return sorted(
        [f"{date.isoformat()}T{each}" for each in _spellings(time or dt.time())]
        for date, time in _moments(text)
        if date
    )


def read_duration(text: str) -> list[Reading]:
    """Months and years have no fixed length, so it reads neither."""
    text = re.sub(r"\bhalf an? ", "0.5 ", text.lower())
    text = str(alpha2digit(re.sub(r"^an? ", "1 ", text), "en", threshold=0))
    parts = list(_PART.finditer(text))
    if not parts or re.sub(r"\band\b|[\s,.]", "", _PART.sub("", text)):
        return []
    with contextlib.suppress(OverflowError):
        spans = (dt.timedelta(**{str(part.lastgroup): float(part[1])}) for part in parts)
        return [[pydantic_core.to_jsonable_python(sum(spans, dt.timedelta()))]]
    return []


def _spellings(time: dt.time) -> Reading:
    """A format may demand an offset, or forbid one. A time without one is then taken as UTC."""
    local = time.replace(tzinfo=None).isoformat()
    return [local, f"{local}Z"] if time.tzinfo is None else [time.isoformat(), local]


def _moments(text: str) -> set[_Moment]:
    """One for each order of day and month that the text may have."""
    text = str(alpha2digit(text.strip(), "en", threshold=0))
    for pattern, replacement in _REWRITES.items():
        text = re.sub(pattern, replacement, text, flags=re.IGNORECASE)
    if _SPAN_OF_TIME.search(text):  # Its end would pass for an offset.
        return set()
    year = _YEAR.search(text)
    starts_with_year = year is not None and not any(map(str.isdigit, text[: year.start()]))
    moments = set()
    for is_day_first in [False] if starts_with_year else [False, True]:
        with contextlib.suppress(ValueError, OverflowError):
            first, second = (
                parser.parse(text, _words(), default=each, dayfirst=is_day_first, tzinfos=_zone)
                for each in _DEFAULTS
            )
            has_year = year is not None and year[0].startswith(str(first.year))
            date = first.date() if has_year and first.date() == second.date() else None
            moments.add(_Moment(date, first.timetz() if first.hour == second.hour else None))
    return moments


def _zone(name: str | None, seconds: int | None) -> dt.tzinfo | None:
    if seconds is not None:
        return dt.timezone(dt.timedelta(seconds=seconds))
    if name and name not in _ZONES:
        raise ValueError(f"unknown time zone {name}")
    return dt.timezone(dt.timedelta(hours=_ZONES[name])) if name else None


@functools.cache
def _words() -> parser.parserinfo:
    """The words that dateutil knows, and the names of months and days in more languages."""
    locales = [Locale(language) for language in _LANGUAGES]

    class Words(parser.parserinfo):  # type: ignore[misc]
        JUMP = (*parser.parserinfo.JUMP, *_FILLERS)
        MONTHS = tuple(
            (*names, *(each.months["format"]["wide"][number] for each in locales))
            for number, names in enumerate(parser.parserinfo.MONTHS, 1)
        )
        WEEKDAYS = tuple(
            (*names, *(each.days["format"]["wide"][number] for each in locales))
            for number, names in enumerate(parser.parserinfo.WEEKDAYS)
        )

    return Words()
