"""Numbers and amounts as people write them: "2,102,650", "€12,50", "1.5 million", "twelve"."""

import contextlib
import re
import unicodedata
from collections.abc import Iterator
from decimal import Decimal
from typing import NamedTuple, TypeAlias

from babel.numbers import NumberFormatError, parse_decimal
from text_to_num import alpha2digit

Reading: TypeAlias = list[str]
"""One thing that a text can mean, in each way that JSON might spell it. The plainest is first."""

_SCALES = {
    "dozen": 12,
    "hundred": 100,
    "thousand": 10**3,
    "lakh": 10**5,
    "crore": 10**7,
    "million": 10**6,
    "billion": 10**9,
    "trillion": 10**12,
}
_SHORT_SCALES = {
    **dict.fromkeys(("k", "K"), 10**3),
    **dict.fromkeys(("m", "M", "mn", "MM", "Mio"), 10**6),
    **dict.fromkeys(("b", "B", "bn", "Mrd"), 10**9),
    **dict.fromkeys(("T", "tn"), 10**12),
}
_ALSO_UNITS = ("m", "b", "T")  # These are scales only in an amount of money.

_GAP = "[ '’\xa0\u202f]"  # noqa: RUF001
_SCALE = rf"(?i:({'|'.join(_SCALES)})s?)|({'|'.join(_SHORT_SCALES)})"
_NUMBER = re.compile(
    rf"(\d{{1,3}}(?:{_GAP}\d{{3}})+(?!\d)(?:[.,]\d+)?|\d+(?:[.,]\d+)*|(?<![\w.])\.\d+)"
    rf"([eE][-+]?\d{{1,3}}\b)?(?:\s?(?:{_SCALE})\b)?"
)
_SCORE = re.compile(r"(?<=\d) ?(?:/|out of) ?(?:5|10|100)\b")
_FRACTION = re.compile(r"(?<![\d.,/])(?:(\d{1,9}) +)?(\d{1,4})[/⁄]([1-9]\d{0,3})")  # noqa: RUF001
_MINUS = re.compile(r"(?:^|[^\w)])[-−–]\s?(?:[^\w\s]|[A-Z]{3} ?)?$|\b(?:minus|negative) \W?$")  # noqa: RUF001
_BELOW_ZERO = re.compile(r"\bbelow zero\b")
_CHANGES_THE_VALUE = re.compile(
    r"\b(?:half|quarters?|thirds?|dozens?|hundreds?|thousands?|\w+illions?)\b"
)
_CURRENCY = r"[$¢-¥₠-₿]|\b(?:USD|EUR|GBP|CHF|JPY|INR|CAD|AUD|dollars?|euros?)\b"
_CURRENCY_BEFORE = re.compile(rf"(?:{_CURRENCY}) ?$")
_CURRENCY_AFTER = re.compile(rf" ?(?:{_CURRENCY})")
_EURO = re.compile(r"€|\bEUR\b|\b[Ee]uros?\b")
_DECIMAL_COMMA = re.compile(
    r"\d\.\d{3},\d|\d\.\d{3}\.\d{3}(?![.\d])|\d,\d\d ?(?:€|EUR)|€ ?\d+,\d\d\b"
)
_PERCENT = re.compile(r"%|\bper ?cent\b")


class Mention(NamedTuple):
    """A number in a document."""

    text: str
    digits: str
    is_exact: bool  # Whether it has no scale, such as "million".
    currency: str  # The sign or name beside it, if any.

    @property
    def is_plain(self) -> bool:
        """Whether JSON could spell it just so."""
        return self.text.replace(".", "", 1) == self.digits


def mentions_in(document: str) -> set[Mention]:
    mentions = set()
    for found in _NUMBER.finditer(document):
        before = _CURRENCY_BEFORE.search(document, max(found.start() - 4, 0), found.start())
        beside = before or _CURRENCY_AFTER.match(document, found.end())
        digits = re.sub(r"\D", "", found[1])
        is_exact = not (found[3] or found[4])
        mentions.add(Mention(found[0], digits, is_exact, beside[0].strip() if beside else ""))
    return mentions


def read_amount(text: str, document: str, field: str = "") -> list[Reading]:
    """All that a text can mean, if it holds one number. Any currency or unit is left out.

    Args:
        document: Its other amounts tell whether a comma starts the decimals.
        field: The name of the value. One like `revenue_in_millions` takes no scale.
    """
    text = _SCORE.sub("", _with_digits(text.strip()))
    if fraction := _FRACTION.search(text):
        whole, numerator, denominator = (Decimal(each or 0) for each in fraction.groups())
        written = format(whole + numerator / denominator, ".15g")
        text = text[: fraction.start()] + written + text[fraction.end() :]
    numbers = list(_NUMBER.finditer(re.sub(r"(?<=[a-z])[23]\b", "", text)))  # As in "m2".
    if len(numbers) != 1:
        return []
    (found,) = numbers
    before, after = found.string[: found.start()], found.string[found.end() :]
    if _CHANGES_THE_VALUE.search(f"{before} {after}".lower()):
        return []
    is_money = re.search(_CURRENCY, text)
    is_in_brackets = before.startswith("(") and after.endswith(")")  # As accounts write a loss.
    is_negative = _MINUS.search(before) or _BELOW_ZERO.search(after) or is_in_brackets
    factors = _factors(found, bool(is_money), field.lower())
    if _PERCENT.search(after):
        factors.append(Decimal("0.01"))
    values = [-each if is_negative else each for each in _values(found[1], text, document)]
    exponent = Decimal(f"1{found[2] or ''}")
    return [
        [spelling for factor in factors for spelling in _spellings(value, factor * exponent)]
        for value in values
    ]


def _with_digits(text: str) -> str:
    text = re.sub(r"(?<=\d)(?=[¼-¾⅐-⅞])", " ", text)
    text = unicodedata.normalize("NFKC", text)
    if any(map(str.isdigit, text)):
        return text
    text = re.sub(rf"\ban? (?=(?:{'|'.join(_SCALES)})\b)", "one ", text.lower())
    return str(alpha2digit(text, "en", threshold=0))


def _factors(number: re.Match[str], is_money: bool, field: str) -> list[Decimal]:
    """What a number may have to be multiplied by, the likeliest first."""
    word, short = (number[3] or "").lower(), number[4]
    scale = _SCALES.get(word) or _SHORT_SCALES.get(short, 1)
    if any(name in field and each == scale for name, each in _SCALES.items()):
        return [Decimal(1)]
    return (
        [Decimal(1), Decimal(scale)] if short in _ALSO_UNITS and not is_money else [Decimal(scale)]
    )


def _values(number: str, text: str, document: str) -> list[Decimal]:
    """There are two only for the like of "1.234", where the document may have either habit."""
    number = re.sub(_GAP, "", number)
    with_point = _parsed(number, "en_US", "en_IN")
    with_comma = _parsed(number, "de_DE")
    if not (with_point and with_comma) or with_point == with_comma:
        return with_point or with_comma
    if _DECIMAL_COMMA.search(document):
        return with_comma
    return with_point + with_comma if "." in number and _EURO.search(text) else with_point


def _parsed(number: str, *locales: str) -> list[Decimal]:
    for locale in locales:
        with contextlib.suppress(NumberFormatError, ArithmeticError):
            return [parse_decimal(number, locale, strict=True)]
    return []


def _spellings(value: Decimal, factor: Decimal) -> Iterator[str]:
    text = format(value if factor == 1 else (value * factor).normalize(), "f")
    yield text
    if "." in text and not text.partition(".")[2].strip("0"):
        yield text.partition(".")[0]
