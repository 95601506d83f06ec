"""ECMA-262 patterns, as JSON Schema uses them: a search, over code points.

Like browsers, it takes a needless escape of punctuation, and a stray brace, as a literal.
"""

import re

from fastguide.errors import GrammarError, UnsupportedError
from fastguide.grammar.regex import assertions, unicode
from fastguide.ir import charset
from fastguide.ir import expression as ex
from fastguide.ir.charset import CharSet
from fastguide.ir.expression import Expression
from fastguide.ir.program import preflatten
from fastguide.native.caches import memoize

_DIGITS = charset.between("0", "9")
_CLASSES = {
    "d": _DIGITS,
    "w": charset.union(_DIGITS, charset.between("A", "Z"), charset.between("a", "z"), (95, 96)),
    "s": charset.union(
        charset.of("\t\n\v\f\r \xa0\u1680\u2028\u2029\u202f\u205f\u3000\ufeff"),
        charset.between("\u2000", "\u200a"),
    ),
}
_DOT = charset.complement(charset.of("\n\r\u2028\u2029"))
_CONTROLS = {"t": 9, "n": 10, "v": 11, "f": 12, "r": 13}
_SHORT_COUNTS = {"*": (0, None), "+": (1, None), "?": (0, 1)}

_QUANTIFIER = re.compile(r"(?:([*+?])|\{([0-9]{1,30})(,([0-9]{0,30}))?\})\??")
_GROUP_OPENING = re.compile(r"\?(?:(:|<?[=!])|P?<[^\W\d][\w$]*>)")
_SURROGATE_PAIR = re.compile(r"u([dD][89abAB][0-9a-fA-F]{2})\\u([dD][c-fC-F][0-9a-fA-F]{2})")
_HEX_ESCAPE = re.compile(
    r"x([0-9a-fA-F]{2})|u([0-9a-fA-F]{4})|u\{0*((?:10|[0-9a-fA-F])?[0-9a-fA-F]{1,4})\}"
)
_CONTROL_ESCAPE = re.compile(r"c[A-Za-z]|0(?![0-9])")
_PROPERTY = re.compile(r"[pP]\{[\w =-]+\}")
_OPEN_LOW_COUNT = re.compile(r"\{,[0-9]+\}")
_POSIX_CLASS = re.compile(r"\[:\^?[a-z]+:\]")

_chars = memoize(maxsize=4096)(ex.chars)


@memoize(maxsize=512)
def lower(pattern: str, is_pydantic: bool = False) -> Expression:
    r"""The texts that contain a match. For pydantic, `\d`, `\s` and `\w` are Unicode."""
    parser = _Parser(pattern, is_pydantic)
    body = parser.alternatives()
    if parser.position < len(pattern):
        raise parser.invalid("unbalanced parenthesis")
    return preflatten(parser.lookbehinds.whole_text(body, is_search=True))


class _Parser:
    def __init__(self, pattern: str, is_pydantic: bool) -> None:
        self.pattern = pattern
        self.position = 0
        self.is_pydantic = is_pydantic
        self.lookbehinds = assertions.Lookbehinds()

    def peek(self, count: int = 1) -> str:
        return self.pattern[self.position : self.position + count]

    def take(self, text: str) -> bool:
        found = self.pattern.startswith(text, self.position)
        self.position += len(text) if found else 0
        return found

    def take_match(self, syntax: re.Pattern[str]) -> re.Match[str] | None:
        match = syntax.match(self.pattern, self.position)
        self.position = match.end() if match else self.position
        return match

    def take_character(self) -> str:
        if not (character := self.peek()):
            raise self.invalid("it ends too early")
        self.position += 1
        return character

    def invalid(self, cause: str) -> GrammarError:
        return GrammarError(f"invalid pattern at column {self.position + 1}: {cause}")

    def unsupported(self, what: str) -> UnsupportedError:
        return UnsupportedError(
            f"the pattern has {what} at column {self.position + 1}; rewrite it without that"
        )

    def alternatives(self) -> Expression:
        options = [self.sequence()]
        while self.take("|"):
            options.append(self.sequence())
        return ex.union(*options)

    def sequence(self) -> Expression:
        parts = []
        while self.peek() not in ("", "|", ")"):
            parts.append(self.quantified(self.atom()))
        return ex.concat(*parts)

    def quantified(self, body: Expression) -> Expression:
        if not (match := self.take_match(_QUANTIFIER)):
            return body
        if match[1]:
            return ex.repeat(body, *_SHORT_COUNTS[match[1]])
        low = int(match[2])
        high = low if not match[3] else int(match[4]) if match[4] else None
        if high is not None and low > high:
            raise self.invalid("the minimum count exceeds the maximum")
        return ex.repeat(body, low, high)

    def atom(self) -> Expression:
        if self.take("("):
            return self.group()
        if self.take("^"):
            return assertions.START
        if self.take("$"):
            return assertions.END
        if self.take(r"\b") or self.take(r"\B"):
            negated = self.pattern[self.position - 1] == "B"
            return self.lookbehinds.word_boundary(self.shorthand("w"), negated)
        return _chars(self.one_character())

    def one_character(self) -> CharSet:
        if _QUANTIFIER.match(self.pattern, self.position):
            raise self.invalid("there is nothing to repeat")
        if _OPEN_LOW_COUNT.match(self.pattern, self.position):
            raise self.unsupported("a count with no minimum, which validators read differently,")
        character = self.take_character()
        if character == "[":
            return self.bracket()
        if character == ".":
            return _DOT
        return self.as_set(self.escape() if character == "\\" else ord(character))

    def group(self) -> Expression:
        opening = self.take_match(_GROUP_OPENING)
        if not opening and self.peek() == "?":
            raise self.unsupported("an inline flag or a group that ECMA-262 lacks")
        kind = opening and opening[1]
        if kind in ("<=", "<!"):
            is_simple = self.peek() not in "()^$|" and self.peek(2) not in (r"\b", r"\B")
            members = self.one_character() if is_simple else None
            if members is None or self.peek() != ")":
                raise self.unsupported("a lookbehind for other than one character")
            body = self.lookbehinds.after(members, negated=kind == "<!")
        else:
            body = self.alternatives()
        if not self.take(")"):
            raise self.invalid("missing )")
        return assertions.ahead(body, negated=kind == "!") if kind in ("=", "!") else body

    def bracket(self) -> CharSet:
        is_negated = self.take("^")
        if self.is_pydantic and self.peek() == "]":
            raise self.unsupported("an unescaped ] that opens a class")
        parts = []
        while not self.take("]"):
            first = self.bracket_member()
            if self.peek() != "-" or self.peek(2) == "-]":
                parts.append(self.as_set(first))
                continue
            if self.is_pydantic and self.peek(2) == "--":
                raise self.unsupported("an operation on classes")
            self.take("-")
            last = self.bracket_member()
            if isinstance(first, tuple) or isinstance(last, tuple):
                parts += [self.as_set(first), charset.of("-"), self.as_set(last)]
            elif first > last:
                raise self.invalid("the range is out of order")
            else:
                parts.append(self.as_set(first, last))
        members = charset.union(*parts)
        return charset.complement(members) if is_negated else members

    def bracket_member(self) -> int | CharSet:
        if _POSIX_CLASS.match(self.pattern, self.position):
            raise self.unsupported("a POSIX class")
        if self.is_pydantic and (self.peek() == "[" or self.peek(2) in ("&&", "~~", "--")):
            raise self.unsupported("an operation on classes")
        if self.take(r"\b"):
            return 8
        character = self.take_character()
        return self.escape() if character == "\\" else ord(character)

    def as_set(self, first: int | CharSet, last: int | None = None) -> CharSet:
        if isinstance(first, tuple):
            return first
        return charset.from_ranges([(first, (first if last is None else last) + 1)])

    def escape(self) -> int | CharSet:
        """The code point or the class that follows a backslash."""
        if match := self.take_match(_SURROGATE_PAIR):
            return ord(bytes.fromhex(match[1] + match[2]).decode("utf-16-be"))
        if match := self.take_match(_HEX_ESCAPE):
            return int(match[1] or match[2] or match[3], 16)
        if match := self.take_match(_CONTROL_ESCAPE):
            return 0 if match[0] == "0" else ord(match[0][1]) % 32
        if match := self.take_match(_PROPERTY):
            if (members := unicode.standard_class("\\" + match[0])) is None:
                raise self.invalid(f"unknown Unicode property \\{match[0]}")
            return members
        character = self.take_character()
        if character in "dswDSW":
            return self.shorthand(character)
        if character in _CONTROLS:
            return _CONTROLS[character]
        if (character.isascii() and character.isalnum()) or (
            self.is_pydantic and character in "<>"
        ):
            self.position -= 2
            is_reference = character in "123456789k"
            raise self.unsupported(
                "a back-reference" if is_reference else f"the escape \\{character}"
            )
        return ord(character)

    def shorthand(self, letter: str) -> CharSet:
        if self.is_pydantic:
            return unicode.standard_class("\\" + letter) or ()
        members = _CLASSES[letter.lower()]
        return charset.complement(members) if letter.isupper() else members
