"""Expressions and the functions that build them. `kinds.py` says what each kind means."""

import itertools
import re
from array import array
from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from fastguide.errors import LimitError
from fastguide.ir import charset, kinds
from fastguide.ir.charset import CharSet
from fastguide.ir.kinds import UNBOUNDED

EXTRA_SHIFT = 32
"""The few kinds that have an `extra` keep it above these bits of `low`."""

_serials = itertools.count()


class Expression:
    """A node in a graph without cycles, but for those through rules.

    Its operands were made before it, so `serial` sorts a graph from the leaves up.
    """

    __slots__ = ("data", "high", "kind", "low", "operands", "serial")

    def __init__(
        self,
        kind: int,
        operands: tuple["Expression", ...] = (),
        low: int = 0,
        high: int = 0,
        data: bytes = b"",
    ) -> None:
        self.kind = kind
        self.operands = operands
        self.low = low
        self.high = high
        self.data = data
        self.serial = next(_serials)


class NamedToken(Expression):
    """A token by name or id. It becomes a `TOKEN`, or `NOTHING`, once a vocabulary is known.

    A marker can also be spelled out, so it stands only for a special token, and may be missing.
    """

    __slots__ = ("is_marker", "name")

    def __init__(self, name: str | int, is_marker: bool = False) -> None:
        super().__init__(kinds.TOKEN)
        self.name = name
        self.is_marker = is_marker


class Passage(NamedTuple):
    """The tokens whose bytes lead a DFA from one state to another."""

    moves: bytes  # An int32 for each state and byte. State 0 is the dead end.
    start: int
    end: int


class TokenSet(Expression):
    """One whole token: any of the members or, if it is negated, any other but a stop token.

    A member is a token's name, its id, a range of ids, a `Passage`, or a regex that matches at the
    start of a token's text. It becomes a `TOKEN_SET` once a vocabulary is known.
    """

    __slots__ = ("is_negated", "members")

    def __init__(
        self,
        members: Iterable[str | int | range | Passage | re.Pattern[bytes]],
        is_negated: bool = False,
    ) -> None:
        super().__init__(kinds.TOKEN_SET)
        self.members = tuple(members)
        self.is_negated = is_negated


Named: TypeAlias = NamedToken | TokenSet
Resolved: TypeAlias = int | tuple[int, ...] | None
"""A token's id, the sorted ids where membership of a set flips, or None if there is no token."""

NOTHING = Expression(kinds.NOTHING)
BLANK = Expression(kinds.BLANK)


def reserve(tokens: int) -> Expression:
    return Expression(kinds.BLANK, low=min(tokens, UNBOUNDED >> 1)) if tokens else BLANK


def chars(members: CharSet) -> Expression:
    return Expression(kinds.CHARS, data=array("i", members).tobytes()) if members else NOTHING


def words(strings: Iterable[str]) -> Expression:
    """Any one of the strings, as code points."""
    ordered = sorted(set(strings))
    return Expression(kinds.WORDS, (), 0, len(ordered), _listed(ordered)) if ordered else NOTHING


def literals(strings: Iterable[str]) -> Expression:
    """Any one of the strings, as UTF-8 bytes."""
    return words([s if s.isascii() else s.encode().decode("latin-1") for s in strings])


def _listed(strings: Collection[str], before: Iterable[int] = ()) -> bytes:
    """The data of WORDS, after some other integers."""
    numbers = [*before, *itertools.accumulate(map(len, strings), initial=len(strings) + 1)]
    return array("i", numbers).tobytes() + "".join(strings).encode("utf-32")[4:]


def literal(string: str) -> Expression:
    symbols = string.encode()
    data = array("i", (2, 2 + len(symbols), *symbols)).tobytes()
    return Expression(kinds.WORDS, (), 0, 1, data)


def concat(*parts: Expression) -> Expression:
    if NOTHING in parts:
        return NOTHING
    if BLANK in parts:
        parts = tuple([part for part in parts if part is not BLANK])
    if len(parts) > 1:
        return Expression(kinds.CONCAT, parts)
    return parts[0] if parts else BLANK


def frame(opening: Expression, rest: Expression) -> Expression:
    """A concatenation none of whose texts is the start of another."""
    return NOTHING if rest is NOTHING else Expression(kinds.CONCAT, (opening, rest), kinds.FRAME)


def union(*options: Expression) -> Expression:
    if NOTHING in options:
        options = tuple(option for option in options if option is not NOTHING)
    if len(options) > 1:
        return Expression(kinds.UNION, options)
    return options[0] if options else NOTHING


def optional(body: Expression) -> Expression:
    return union(body, BLANK)


def repeat(body: Expression, low: int = 0, high: int | None = None) -> Expression:
    return _counted(kinds.REPEAT, body, low, high)


def with_length(body: Expression, low: int, high: int | None) -> Expression:
    return _counted(kinds.LENGTH, body, low, high)


def intersection(*operands: Expression) -> Expression:
    if ANY_TEXT in operands:
        operands = tuple(operand for operand in operands if operand is not ANY_TEXT)
    if len(operands) > 1:
        return Expression(kinds.AND, operands)
    return operands[0] if operands else ANY_TEXT


def complement(body: Expression) -> Expression:
    return body.operands[0] if body.kind == kinds.NOT else Expression(kinds.NOT, (body,))


def text(body: Expression, encoding: int = kinds.UTF8) -> Expression:
    return NOTHING if body is NOTHING else Expression(kinds.TEXT, (body,), encoding)


def residue(remainder: int, modulus: int, count: int, point: Expression, places: int) -> Expression:
    """`count` digits with this remainder. The last `places` of them follow `point`."""
    layout = count << kinds.PLACES_BITS | places
    operand = point if places else NOTHING
    return Expression(kinds.RESIDUE, (operand,), remainder | layout << EXTRA_SHIFT, modulus)


class Member(NamedTuple):
    """A distinct entry is a concatenation whose first or second operand is the `TEXT`."""

    entry: Expression
    low: int = 0
    high: int | None = None
    flags: int = 0


def unordered(
    members: Sequence[Member], separator: Expression, close: Expression, low: int, high: int | None
) -> Expression:
    """One member or more, with a separator between them, and then `close`."""
    chain = BLANK
    for entry, least, most, flags in reversed(members):
        least, most = _counts(least, most)
        chain = Expression(kinds.MEMBER, (entry, chain), least | flags << EXTRA_SHIFT, most)
    if high is not None and low > high:
        return NOTHING
    seen = Expression(kinds.SEEN, (NOTHING, Expression(kinds.LINK, (separator, close))))
    return Expression(kinds.UNORDERED, (chain, seen), *_counts(low, high))


def links(*parts: Expression) -> Expression:
    return Expression(kinds.LINK, parts)


def items(punctuation: Expression, item: Expression, low: int, high: int | None) -> Expression:
    """`low` to `high` items, where `high` is not 0. `kinds.FIELDS` describes the punctuation."""
    return Expression(kinds.FIELDS, (punctuation, item, NOTHING), *_counts(low, high))


def fields(
    punctuation: Expression,
    values: Mapping[str, Expression],
    required: Container[str],
    item: Expression,
    unnamed: Expression,
) -> Expression:
    """A field for each name, in order, and then any number of items or of fields with other names.

    `unnamed` is the value of those fields. No name may hold a surrogate.
    """
    data = _listed(values, before=map(required.__contains__, values))
    operands = (punctuation, item, unnamed, *values.values())
    return Expression(kinds.FIELDS, operands, 0, UNBOUNDED, data)


def rule() -> Expression:
    """A reference to an expression that `define` supplies later."""
    return Expression(kinds.RULE, (NOTHING,))


def define(reference: Expression, body: Expression) -> None:
    reference.operands = (body,)


def _counted(kind: int, body: Expression, low: int, high: int | None) -> Expression:
    if high is not None and low > high:
        return NOTHING
    return Expression(kind, (body,), *_counts(low, high))


def _counts(low: int, high: int | None) -> tuple[int, int]:
    if low >= UNBOUNDED:
        raise LimitError(
            f"a minimum count of {low} is too large", hint=f"the limit is {UNBOUNDED - 1}"
        )
    return low, UNBOUNDED if high is None else min(high, UNBOUNDED - 1)


ANY_CHAR = chars(charset.EVERYTHING)
ANY_TEXT = repeat(ANY_CHAR)
