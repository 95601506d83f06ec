"""Named classes and case folding. Unicode's are read off the regex libraries."""

import functools
import re
from bisect import bisect_left

import numpy as np

from fastguide.grammar.input.work import counted, spend
from fastguide.ir import charset
from fastguide.ir.charset import CharSet
from fastguide.ir.kinds import UNICODE_END

_CASED_END = 0x20000  # The planes from here on hold ideographs, tags and private use.
_BLOCK = 128
_SCAN_WORK = 15_000  # To try one class on all of Unicode.
_TURKISH_I = (0x130, 0x131)  # `re` folds these to `i`, and Unicode's simple folding does not.


def _spans(ends: str) -> CharSet:
    """The ranges between each two characters."""
    return charset.union(*map(charset.between, ends[::2], ends[1::2]))


POSIX_CLASSES = {
    "alnum": _spans("09AZaz"),
    "alpha": _spans("AZaz"),
    "ascii": _spans("\0\x7f"),
    "blank": charset.of(" \t"),
    "cntrl": _spans("\0\x1f\x7f\x7f"),
    "digit": _spans("09"),
    "graph": _spans("!~"),
    "lower": _spans("az"),
    "print": _spans(" ~"),
    "punct": _spans("!/:@[`{~"),
    "space": _spans("\t\r  "),
    "upper": _spans("AZ"),
    "word": _spans("09AZ__az"),
    "xdigit": _spans("09AFaf"),
}
ASCII_CLASSES = {name[0]: POSIX_CLASSES[name] for name in ("digit", "space", "word")}
ECMA_CLASSES = ASCII_CLASSES | {
    "s": charset.union(
        _spans("\t\r\u2000\u200a"), charset.of(" \xa0\u1680\u2028\u2029\u202f\u205f\u3000\ufeff")
    )
}


@functools.cache
def _all_code_points() -> str:
    return np.arange(UNICODE_END, dtype="<u4").tobytes().decode("utf-32-le", "surrogatepass")


def _members(runs: re.Pattern[str]) -> CharSet:
    return charset.from_ranges(match.span() for match in runs.finditer(_all_code_points()))


@functools.cache
def python_class(letter: str) -> CharSet:
    r"""Python's `\d`, `\s` or `\w`."""
    return _members(re.compile(rf"\{letter}+"))


def rust_class(letter: str) -> CharSet:
    r"""`\d`, `\s` or `\w` as Unicode's regex standard has them."""
    return standard_class("\\" + letter) or ()


@counted(maxsize=256)
def standard_class(escape: str) -> CharSet | None:
    r"""A class of Unicode's regex standard, such as `\p{Greek}` or `\w`; None if unknown."""
    import regex

    spend(_SCAN_WORK)
    try:
        return _members(regex.compile(escape + "+"))
    except regex.error:
        return None


@counted(maxsize=256)
def pydantic_class(escape: str) -> CharSet | None:
    """As `standard_class`, but in the version of Unicode that pydantic's own engine has."""
    from pydantic_core import SchemaError, SchemaValidator, core_schema

    try:
        has_member, has_other = (
            SchemaValidator(core_schema.str_schema(pattern=f"[{sign}{escape}]")).isinstance_python
            for sign in ("", "^")
        )
    except SchemaError:
        return None
    guess = standard_class(escape) or ()
    pending = [*charset.ranges(guess), *charset.ranges(charset.complement(guess))]
    members = []
    for start, end in pending:
        text = _all_code_points()[start:end].encode(errors="ignore").decode()  # Drops surrogates.
        if not has_other(text):
            members += [(start, end)] if text else []
        elif has_member(text):
            pending += [(start, (start + end) // 2), ((start + end) // 2, end)]
    return charset.from_ranges(members)


@functools.cache
def _case_pairs(is_ascii: bool, is_python: bool) -> list[tuple[int, int]]:
    """Every two code points that are the same but for their case, in both orders, sorted."""
    groups: dict[str, list[int]] = {}
    for start in range(0, _BLOCK if is_ascii else _CASED_END, _BLOCK):
        block = _all_code_points()[start : start + _BLOCK]
        if block.lower() == block == block.upper():
            continue
        for point, character in enumerate(block, start):
            if is_python or point not in _TURKISH_I:
                groups.setdefault(character.lower()[0].upper(), []).append(point)
    return sorted((a, b) for group in groups.values() for a in group for b in group if a != b)


def with_other_cases(members: CharSet, is_ascii: bool, is_python: bool) -> CharSet:
    pairs = _case_pairs(is_ascii, is_python)
    added = []
    for start, end in charset.ranges(members):
        inside = pairs[bisect_left(pairs, (start,)) : bisect_left(pairs, (end,))]
        spend(2 + len(inside) // 20)
        added += [(other, other + 1) for _, other in inside if not start <= other < end]
    spend(len(added))
    return charset.union(members, charset.from_ranges(added))
