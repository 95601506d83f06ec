"""Python's dialect. The standard library's own parser reads it, so the syntax is exactly `re`'s.

That parser has no public name, and no other module imports it.
"""

import re
from re import _compiler, _parser  # type: ignore[attr-defined]  # noqa: PLC2701
from typing import Any, TypeAlias

from fastguide.errors import GrammarError, UnsupportedError
from fastguide.grammar.cfg.source import line_and_column
from fastguide.grammar.regex import assertions, unicode
from fastguide.ir import charset
from fastguide.ir import expression as ex
from fastguide.ir.charset import CharSet
from fastguide.ir.expression import Expression
from fastguide.native.caches import memoize

Parsed: TypeAlias = Any
"""A part of the tree that `re` builds. It has no types, and its form depends on the operator."""

parse = _parser.parse

_ONE_CHARACTER = ("LITERAL", "NOT_LITERAL", "IN", "ANY")
_NOT_NEWLINE = charset.complement(charset.of("\n"))
_CLASS_LETTERS = {"DIGIT": "d", "SPACE": "s", "WORD": "w"}
_BLANK_HAS_NON_BOUNDARY = re.match(r"\B", "") is not None  # It has, from Python 3.14 on.

# The parser keeps no positions, so a refused construct is found again by its spelling.
_REFUSALS = {
    "GROUPREF": (r"\\[1-9]|\(\?P=", "a back-reference", "write out the texts it may repeat"),
    "GROUPREF_EXISTS": (r"\(\?\(", "a conditional group", "write its cases as alternatives"),
    "ATOMIC_GROUP": (r"\(\?>", "an atomic group", "use a plain group"),
    "POSSESSIVE_REPEAT": (r"\)(?:[*+?]|\{[\d,]+\})\+", "a possessive group", "drop the last +"),
    "LOOKBEHIND": (
        r"\(\?<[=!](?!(?:\\?.|\[[^\]]+\])\))",
        "a lookbehind for more than one character",
        "use a lookahead at an earlier place",
    ),
}


def lower(pattern: str, flags: int) -> Expression:
    """The texts, as code points, for which `re.fullmatch` succeeds."""
    try:
        parsed = parse(pattern, flags)
    except re.error as error:
        place = line_and_column(pattern, error.pos or 0)
        raise GrammarError(f"invalid regex at {place}: {error.msg}") from None
    except (OverflowError, ValueError) as error:
        raise GrammarError(f"invalid regex: {error}") from None
    lowering = _Lowering(pattern)
    body = lowering.sequence(parsed, parsed.state.flags)
    return lowering.lookbehinds.whole_text(body, is_search=False)


class _Lowering:
    def __init__(self, pattern: str) -> None:
        self.pattern = pattern
        self.lookbehinds = assertions.Lookbehinds()

    def sequence(self, items: Parsed, flags: int) -> Expression:
        return ex.concat(*[self.item(op.name, argument, flags) for op, argument in items])

    def item(self, name: str, argument: Parsed, flags: int) -> Expression:
        if name in _ONE_CHARACTER:
            return _character(name, _frozen(argument), flags)[1]
        match name:
            case "BRANCH":
                return ex.union(*[self.sequence(option, flags) for option in argument[1]])
            case "SUBPATTERN":
                return self.sequence(*group(argument, flags))
            case "MAX_REPEAT" | "MIN_REPEAT":  # Laziness picks among matches, and changes none.
                return ex.repeat(self.sequence(argument[2], flags), *counts(argument))
            case "POSSESSIVE_REPEAT":
                return _possessive(ex.chars(self.single(argument[2], flags, name)), argument)
            case "AT":
                return self.anchor(argument.name, flags)
            case "ASSERT" | "ASSERT_NOT":
                (direction, body), negated = argument, name == "ASSERT_NOT"
                if direction > 0:
                    return assertions.ahead(self.sequence(body, flags), negated)
                return self.lookbehinds.after(self.single(body, flags, "LOOKBEHIND"), negated)
            case "FAILURE":
                return ex.NOTHING
        raise self.refusal(name)

    def single(self, items: Parsed, flags: int, construct: str) -> CharSet:
        """The set that a part matches, where the construct works only on one character."""
        if len(items) == 1 and items[0][0].name == "SUBPATTERN":
            return self.single(*group(items[0][1], flags), construct)
        if len(items) != 1 or items[0][0].name not in _ONE_CHARACTER:
            raise self.refusal(construct)
        return _character(items[0][0].name, _frozen(items[0][1]), flags)[0]

    def anchor(self, name: str, flags: int) -> Expression:
        is_multiline = flags & re.MULTILINE
        if name == "AT_BEGINNING" and is_multiline:
            return self.lookbehinds.after(_NOT_NEWLINE, negated=True)
        if name in ("AT_BEGINNING", "AT_BEGINNING_STRING"):
            return assertions.START
        if name == "AT_END":
            return assertions.LINE_END if is_multiline else assertions.END_OR_LAST_NEWLINE
        if name == "AT_END_STRING":
            return assertions.END
        word = unicode.python_class("w", bool(flags & re.ASCII))
        boundary = self.lookbehinds.word_boundary(word, negated=name == "AT_NON_BOUNDARY")
        if name == "AT_BOUNDARY" or _BLANK_HAS_NON_BOUNDARY:
            return boundary
        has_text = ex.union(
            self.lookbehinds.after(charset.EVERYTHING), assertions.ahead(ex.ANY_CHAR)
        )
        return ex.concat(has_text, boundary)

    def refusal(self, name: str) -> UnsupportedError:
        spelling, what, way_out = _REFUSALS.get(name, ("", name, "rewrite the regex without it"))
        matches = re.finditer(rf"({spelling})|\\.|\[\^?\]?(?:\\.|[^\]\\])*\]", self.pattern)
        position = next((match.start() for match in matches if match[1] is not None), 0)
        place = line_and_column(self.pattern, position)
        return UnsupportedError(
            f"the regex has {what} at {place}, which is not supported; {way_out}"
        )


def characters(name: str, argument: Parsed, flags: int) -> CharSet | None:
    """The set that an item of a parsed regex stands for, if it stands for one character."""
    return _character(name, _frozen(argument), flags)[0] if name in _ONE_CHARACTER else None


def group(argument: Parsed, flags: int) -> tuple[Parsed, int]:
    """The body of a group, and the flags within it."""
    _, added, removed, body = argument
    return body, _compiler._combine_flags(flags, added, removed)  # noqa: SLF001  (no public name)


def counts(repeat: Parsed) -> tuple[int, int | None]:
    low, high, _ = repeat
    return low, None if high == _parser.MAXREPEAT else high


def _possessive(character: Expression, repeat: Parsed) -> Expression:
    """It stops only at its maximum, or where it cannot go on."""
    low, high = counts(repeat)
    stuck = ex.concat(ex.repeat(character, low, high), assertions.ahead(character, negated=True))
    return stuck if high is None else ex.union(stuck, ex.repeat(character, high, high))


def _frozen(argument: Parsed) -> Parsed:
    return tuple(argument) if isinstance(argument, list) else argument


@memoize(maxsize=4096)
def _character(name: str, argument: Parsed, flags: int) -> tuple[CharSet, Expression]:
    members = _exact_case_members(name, argument, flags)
    if flags & re.IGNORECASE and name != "ANY":
        # `re` folds case in its own way, so it is asked about each character that has a case.
        item = _parser.SubPattern(_parser.State(), [(getattr(_parser, name), argument)])
        cased, cased_set = unicode.cased_characters()
        matching = charset.of(_compiler.compile(item, flags).findall(cased))
        members = charset.union(charset.difference(members, cased_set), matching)
    return members, ex.chars(members)


def _exact_case_members(name: str, argument: Parsed, flags: int) -> CharSet:
    match name:
        case "LITERAL":
            return charset.of(chr(argument))
        case "NOT_LITERAL":
            return charset.complement(charset.of(chr(argument)))
        case "ANY":
            return charset.EVERYTHING if flags & re.DOTALL else _NOT_NEWLINE
        case "RANGE":
            return charset.between(*map(chr, argument))
        case "CATEGORY":
            letter = _CLASS_LETTERS[argument.name.rpartition("_")[2]]
            letter = letter.upper() if "_NOT_" in argument.name else letter
            return unicode.python_class(letter, bool(flags & re.ASCII))
    is_negated = argument[0][0].name == "NEGATE"
    parts = (_exact_case_members(op.name, part, flags) for op, part in argument[is_negated:])
    members = charset.union(*parts)
    return charset.complement(members) if is_negated else members
