"""Reading the parts of a regex that stand for one character: escapes and bracketed classes."""

import re
import unicodedata
from collections.abc import Callable

from fastguide.errors import GrammarError, UnsupportedError, with_context
from fastguide.grammar.input.hints import line_and_column
from fastguide.grammar.input.work import spend
from fastguide.grammar.regex import tree, unicode
from fastguide.grammar.regex.dialects import Dialect
from fastguide.ir import charset
from fastguide.ir.charset import CharSet
from fastguide.ir.kinds import UNICODE_END

# Plain integers, since testing a `re.RegexFlag` is slow.
ASCII, DOTALL, IGNORECASE, MULTILINE, VERBOSE = map(int, (re.A, re.S, re.I, re.M, re.X))

SURROGATE_PAIR = re.compile(r"\\u(d[89ab][0-9a-f]{2})\\u(d[c-f][0-9a-f]{2})", re.I)
SPACE = re.compile(r"(?:[ \t\n\r\v\f]|#[^\n]*)*+")

_CONTROLS = dict(zip("abefnrtv", b"\a\b\x1b\f\n\r\t\v", strict=True))
_HEX = re.compile(
    r"x([0-9a-fA-F]{2})|u([0-9a-fA-F]{4})|U([0-9a-fA-F]{8})|[xuU]\{0*([0-9a-fA-F]{1,6})\}"
)
_OCTAL = re.compile(r"[0-7]{1,3}")
_CONTROL = re.compile(r"c([A-Za-z])|0(?![0-9])")
_NAMED = re.compile(r"N\{([^}]*)\}")
_PROPERTY = re.compile(r"([pP])(?:\{(\^?)([\w &=:.-]+)\}|([A-Z]))")
_POSIX_CLASS = re.compile(r"\[:(\^?)([a-z]+):\]")
_OPERATIONS: dict[str, Callable[[CharSet, CharSet], CharSet]] = {
    "&&": charset.intersection,
    "--": charset.difference,
    "~~": lambda a, b: charset.union(charset.difference(a, b), charset.difference(b, a)),
}
_MEMBER_WORK = 4
# Before Python 3.13, such a capital matches nothing as one of several members of a class.
_LOSES_ASTRAL_CAPITALS = re.fullmatch("(?i)[a\U00010400]", "\U00010400") is None


class ClassReader:
    """A place in a pattern, and the flags that hold there."""

    def __init__(self, pattern: str, dialect: Dialect, flags: int) -> None:
        self.pattern = pattern
        self.dialect = dialect
        self.flags = flags
        self.position = 0
        self.warnings: list[str] = []  # What is valid, but is unlikely to be what was meant.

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

    def invalid(self, position: int, cause: str) -> GrammarError:
        if self.dialect.subject is None:
            return GrammarError(f"it is not a valid regex: {cause}")
        place = line_and_column(self.pattern, position)
        return with_context(
            GrammarError(cause), f"invalid {self.dialect.subject} at {place}", place
        )

    def unsupported(
        self, position: int, what: str, hint: str = "rewrite it without that"
    ) -> UnsupportedError:
        if self.dialect.subject is None:
            return UnsupportedError(f"it has {what}, which is not supported", hint=hint)
        place = line_and_column(self.pattern, position)
        cause = f"the {self.dialect.subject} has {what} at {place}, which is not supported"
        return UnsupportedError(cause, place=place, hint=hint)

    def folded(self, members: CharSet) -> CharSet:
        if not self.flags & IGNORECASE:
            return members
        return unicode.with_other_cases(members, bool(self.flags & ASCII), self.dialect.is_python)

    def shorthand(self, letter: str) -> CharSet:
        name = letter.lower()
        if name == "s" and self.dialect.spaces:
            members = self.dialect.spaces
        elif self.flags & ASCII:
            members = unicode.ASCII_CLASSES[name]
        else:
            members = self.dialect.shorthand(name)
        return _negated(members, letter.isupper())

    def escape(self) -> int | CharSet:
        """The code point or the class that a backslash starts. A class has its case folded."""
        start = self.position
        letter = self.peek(2)[1:]
        self.position += 1
        if (special := self._longer_escape(start)) is not None:
            return special
        self.position += 1
        if not letter:
            raise self.invalid(start, "it ends with a lone backslash")
        if letter in "dswDSW":
            return self.shorthand(letter)
        if letter in _CONTROLS:
            return _CONTROLS[letter]
        is_rust_boundary = letter in "<>" and self.dialect.has_class_operations is not False
        if is_rust_boundary or (letter.isascii() and letter.isalnum()):
            raise self.unsupported(start, f"the escape \\{letter}")
        return ord(letter)

    def _longer_escape(self, start: int) -> int | CharSet | None:
        if match := self.take_match(_HEX):
            if (point := int(match[match.lastindex or 0], 16)) >= UNICODE_END:
                raise self.invalid(start, f"\\{match[0]} is not a character")
            return point
        if self.dialect.is_python and (match := self.take_match(_OCTAL)):
            return int(match[0], 8)
        if match := self.take_match(_CONTROL):
            return ord(match[1] or "\0") % 32
        if match := self.take_match(_NAMED):
            try:
                return ord(unicodedata.lookup(match[1]))
            except (KeyError, TypeError, UnicodeError):
                raise self.invalid(start, f"no character is named {match[1]!r}") from None
        if match := self.take_match(_PROPERTY):
            if (members := self.dialect.named_class(f"\\p{{{match[3] or match[4]}}}")) is None:
                raise self.invalid(start, f"unknown Unicode property \\{match[0]}")
            return _negated(self.folded(members), (match[1] == "P") != bool(match[2]))
        return None

    def bracket(self) -> CharSet:
        start = self.position
        if self.dialect.has_full_class and self.take("[^]"):
            return charset.complement(())
        if (match := _POSIX_CLASS.match(self.pattern, start)) and match[2] in unicode.POSIX_CLASSES:
            self.warnings.append(f"has {match[0]}, which is a class of letters; write [{match[0]}]")
        self.position += 1
        is_negated = self.take("^")
        members = self._members(start, is_first=True)
        while not self.take("]"):
            operation = _OPERATIONS[self.peek(2)]
            self.position += 2
            others = self._members(start, is_first=False)
            spend(len(members) + len(others))
            members = operation(members, others)
        return _negated(members, is_negated)

    def _members(self, start: int, is_first: bool) -> CharSet:
        """The members up to the end of a class, or up to an operator in it."""
        spans: list[tuple[int, int]] = []
        classes: list[CharSet] = []
        while not self._is_at_end(start, is_first and not spans and not classes):
            place = self.position
            first = self._member(start)
            if self.peek() != "-" or self.peek(2) == "-]" or self._is_at_operator():
                parts = [first]
            else:
                self.position += 1
                last = self._member(start)
                if isinstance(first, int) and isinstance(last, int):
                    if first > last:
                        written = self.pattern[place : self.position]
                        raise self.invalid(place, f"bad character range {written}")
                    spans.append((first, last + 1))
                    continue
                parts = [first, ord("-"), last]  # As in `[\w-.]`.
            spans += [(part, part + 1) for part in parts if isinstance(part, int)]
            classes += [part for part in parts if not isinstance(part, int)]
        if self.flags & IGNORECASE and self.dialect.is_python and len(spans) + len(classes) > 1:
            spans = [span for span in spans if not _is_lost_by_re(*span)]
        return tree.unite([self.folded(charset.from_ranges(spans)), *classes])

    def _is_at_end(self, start: int, is_first: bool) -> bool:
        spend(_MEMBER_WORK)
        if self.flags & VERBOSE and self.dialect.has_class_operations:
            self.take_match(SPACE)
        if self.peek() == "]":
            return not is_first or self.dialect.has_empty_class
        return not is_first and self._is_at_operator()

    def _is_at_operator(self) -> bool:
        return self.peek(2) in _OPERATIONS and self._has_operation()

    def _has_operation(self) -> bool:
        """Whether what stands here is an operator or an inner class, as it would be in Rust."""
        if self.dialect.has_class_operations is None:
            raise self.unsupported(self.position, "an operation on classes")
        if self.dialect.is_python and (self.peek(2) == "&&" or self.peek(3) == "--["):
            self.warnings.append(
                f"has {self.peek(2)} in a class, where Python reads it as those characters, and "
                "not as an operation; use a lookahead, or escape them"
            )
        return self.dialect.has_class_operations

    def _member(self, start: int) -> int | CharSet:
        character = self.peek()
        if not character:
            raise self.invalid(start, "this class is not closed")
        if character == "\\":
            pair = not self.dialect.is_python and self.take_match(SURROGATE_PAIR)
            return ord(character_of(pair)) if pair else self.escape()
        if character == "[":
            if match := self.take_match(_POSIX_CLASS):
                if match[2] not in unicode.POSIX_CLASSES:
                    raise self.invalid(match.start(), f"unknown POSIX class {match[0]}")
                return _negated(self.folded(unicode.POSIX_CLASSES[match[2]]), bool(match[1]))
            if self._has_operation():
                return self.bracket()
        self.position += 1
        return ord(character)


def character_of(surrogate_pair: re.Match[str]) -> str:
    return bytes.fromhex(surrogate_pair[1] + surrogate_pair[2]).decode("utf-16-be")


def _negated(members: CharSet, is_negated: bool) -> CharSet:
    spend(len(members) // 32)
    return charset.complement(members) if is_negated else members


def _is_lost_by_re(start: int, end: int) -> bool:
    return _LOSES_ASTRAL_CAPITALS and 0xFFFF < start == end - 1 and chr(start).lower() != chr(start)
