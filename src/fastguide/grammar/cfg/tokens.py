"""Tokens in a rule: `<name>`, `<[id]>`, and sets such as `<[3-9,12]>`, `<[^3]>` and `!<name>`."""

import re
from collections.abc import Sequence

from fastguide.errors import GrammarError
from fastguide.ir.expression import Expression, NamedToken, TokenSet

_RANGE = re.compile(r" *([0-9]{1,9}) *(?:- *([0-9]{1,9}) *)?")


def read_token(written: str) -> Expression:
    name = written.removeprefix("!")
    is_negated = name != written
    if not (listed := re.fullmatch(r"<\[(\^?)(.*)\]>", name)):
        return token_set([name], is_negated)
    if listed[2] == "*":
        return TokenSet([], is_negated=is_negated == bool(listed[1]))
    return token_set([*map(_ids, listed[2].split(","))], is_negated != bool(listed[1]))


def token_set(members: Sequence[str | int | range], is_negated: bool) -> Expression:
    match members:
        case [str() | int() as only] if not is_negated:
            return NamedToken(only)
    return TokenSet(members, is_negated)


def _ids(written: str) -> int | range:
    ends = _RANGE.fullmatch(written)
    if not ends or int(ends[2] or ends[1]) < int(ends[1]):
        raise GrammarError(f"it needs an id or a rising range such as 3-9, and not {written!r}")
    return range(int(ends[1]), int(ends[2]) + 1) if ends[2] else int(ends[1])
