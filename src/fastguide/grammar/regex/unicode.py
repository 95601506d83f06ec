"""Unicode classes, read off the regex libraries so that they mean exactly what they do there."""

import functools
import re

import numpy as np

from fastguide.ir import charset
from fastguide.ir.charset import CharSet
from fastguide.ir.kinds import UNICODE_END
from fastguide.native.caches import memoize

_CASED_END = 0x20000  # The planes from here on hold ideographs, tags and private use.


def _code_points(end: int) -> str:
    return np.arange(end, dtype="<u4").tobytes().decode("utf-32-le", "surrogatepass")


_all_code_points = functools.cache(functools.partial(_code_points, UNICODE_END))


def _members(runs: re.Pattern[str], text: str) -> CharSet:
    return charset.from_ranges(match.span() for match in runs.finditer(text))


@functools.cache
def python_class(letter: str, is_ascii: bool) -> CharSet:
    r"""Python's `\d`, `\s` or `\w`, or their upper-case complements."""
    if letter.isupper():
        return charset.complement(python_class(letter.lower(), is_ascii))
    if is_ascii:
        return _members(re.compile(rf"\{letter}+", re.ASCII), _code_points(128))
    return _members(re.compile(rf"\{letter}+"), _all_code_points())


@memoize(maxsize=256)
def standard_class(escape: str) -> CharSet | None:
    r"""A class of Unicode's regex standard, such as `\p{Greek}` or `\w`; None if unknown."""
    import regex

    try:
        return _members(regex.compile(escape + "+"), _all_code_points())
    except regex.error:
        return None


@functools.cache
def cased_characters() -> tuple[str, CharSet]:
    """Every character that ignoring case can affect."""
    cased = "".join(c for c in _code_points(_CASED_END) if c.lower() != c or c.upper() != c)
    return cased, charset.of(cased)
