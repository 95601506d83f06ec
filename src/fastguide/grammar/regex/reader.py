"""From the text of a regex, in any dialect, to its tree."""

import re
from typing import NamedTuple

from fastguide.grammar.input.work import spend
from fastguide.grammar.regex import tree
from fastguide.grammar.regex.back_references import Group, NotFiniteError, Reference, written_out
from fastguide.grammar.regex.classes import (
    ASCII,
    DOTALL,
    IGNORECASE,
    MULTILINE,
    SPACE,
    SURROGATE_PAIR,
    VERBOSE,
    ClassReader,
    character_of,
)
from fastguide.grammar.regex.dialects import Dialect
from fastguide.grammar.regex.tree import Node
from fastguide.ir import charset

_LITERALS = re.compile(r"(?:[^\\()\[.^$|*+?{]|\\[^\w<>])++")
_VERBOSE_LITERALS = re.compile(r"(?:[^\\()\[.^$|*+?{# \t\n\r\v\f]|\\[^\w<>])++")
_ESCAPED = re.compile(r"\\(.)", re.DOTALL)
_QUOTED = re.compile(r"\\Q(.*?)(?:\\E|\Z)", re.DOTALL)
_COUNT = re.compile(r"[*+?]|\{(?!\})([0-9]{0,30})(,([0-9]{0,30}))?\}")
_SHORT_COUNTS = {"*": (0, None), "+": (1, None), "?": (0, 1)}
_NAME = r"((?:[^\W\d]|\$)[\w$]*)"
_OPENING = re.compile(rf"\?(?:(:|<?[=!])|P?<{_NAME}>|'{_NAME}')")
_FLAGS = re.compile(r"\(\?(?=[a-zA-Z-])([a-zA-Z]*)(?:-([a-zA-Z]+))?([:)])")
_FLAG_BITS = {"a": ASCII, "i": IGNORECASE, "m": MULTILINE, "s": DOTALL, "x": VERBOSE}
_COMMENT = re.compile(r"\(\?#(?:[^)\\]|\\.)*\)", re.DOTALL)
_REFERENCE = re.compile(rf"\\(?![0-7]{{3}})([1-9][0-9]?)|\\k[<{{']{_NAME}[>}}']|\(\?P={_NAME}\)")
_ANCHORS = {r"\A": tree.START, r"\Z": tree.END, r"\z": tree.END}
_REFUSED_GROUPS = {
    "?(": ("a conditional group", "write its cases as alternatives"),
    "?>": ("an atomic group", "use a plain group"),
}
_BLANK_HAS_NON_BOUNDARY = re.match(r"\B", "") is not None  # It has, from Python 3.14 on.
_ITEM_WORK = 3
_LONGEST_LOOKBEHIND = 1_000


class Regex(NamedTuple):
    tree: Node
    warnings: tuple[str, ...]
    """What is valid, but is unlikely to be what was meant. Each goes on from "the regex"."""


def read(pattern: str, dialect: Dialect, flags: int = 0) -> Regex:
    reader = _Reader(pattern, dialect, flags)
    return Regex(_whole(reader), tuple(dict.fromkeys(reader.warnings)))


def read_with_groups(pattern: str, dialect: Dialect, flags: int) -> tuple[Node, dict[int, str]]:
    """A tree that has a `Group` for each named group, and their names by number."""
    reader = _Reader(pattern, dialect, flags, keeps_names=True)
    return _whole(reader), reader.names


def _whole(reader: "_Reader") -> Node:
    node = reader.alternatives()
    if reader.position < len(reader.pattern):
        raise reader.invalid(reader.position, "unbalanced parenthesis")
    if reader.references:
        try:
            node = written_out(node, reader.dialect.unset_group)
        except NotFiniteError as error:
            what = "a back-reference"
            way_out = f"{error}, so write out the texts it may repeat"
            raise reader.unsupported(reader.references[0], what, way_out) from None
    return node


class _Reader(ClassReader):
    def __init__(
        self, pattern: str, dialect: Dialect, flags: int, keeps_names: bool = False
    ) -> None:
        super().__init__(pattern, dialect, flags)
        self.names: dict[int, str] = {}
        self._keeps_names = keeps_names
        self.references: list[int] = []  # Their positions.
        self._keeps_groups = _REFERENCE.search(pattern) is not None
        self._group_count = 0
        self._group_numbers: dict[str, int] = {}

    def alternatives(self) -> Node:
        options = [self._sequence()]
        while self.take("|"):
            options.append(self._sequence())
        return tree.choice(options)

    def _sequence(self) -> Node:
        items: list[Node | str] = []  # A string is a literal, whose end a count may yet take.
        is_counted = False
        while True:
            spend(_ITEM_WORK)
            if self.flags & VERBOSE:
                self.take_match(SPACE)
            character = self.peek()
            if character in "|)":
                return tree.sequence([self._as_node(item) for item in items if item != ""])
            if character in "*+?{" and (count := self.take_match(_COUNT)):
                if is_counted or not items:
                    cause = "this repeats a count" if items else "there is nothing to repeat"
                    raise self.invalid(count.start(), cause)
                last = items.pop()
                if isinstance(last, str):
                    items.append(last[:-1])
                    last = last[-1]
                items.append(self._repeated(self._as_node(last), count))
                is_counted = True
            elif item := self._item(character):
                is_folded = isinstance(item, str) and self.flags & IGNORECASE
                items += map(self._folded_character, str(item)) if is_folded else [item]
                is_counted = False

    def _as_node(self, item: Node | str) -> Node:
        return tree.text(item) if isinstance(item, str) else item

    def _folded_character(self, character: str) -> Node:
        spend(2 * _ITEM_WORK)
        return tree.Chars(self.folded(charset.of(character)))

    def _repeated(self, body: Node, count: re.Match[str]) -> Node:
        low, high = _SHORT_COUNTS.get(count[0]) or self._range(count)
        if not (self.dialect.is_python and self.take("+")):
            return tree.Repeat(body, low, high, is_lazy=self.take("?"))
        if not isinstance(body, tree.Chars):
            raise self.unsupported(count.start(), "a possessive group", "drop the last +")
        # A possessive repeat stops only at its maximum, or where it cannot go on.
        stuck = tree.Sequence([tree.Repeat(body, low, high), tree.not_ahead(body)])
        return stuck if high is None else tree.Choice([tree.Repeat(body, high, high), stuck])

    def _range(self, count: re.Match[str]) -> tuple[int, int | None]:
        if not count[1] and not self.dialect.has_open_minimum:
            way_out = "validators read it differently, so write the 0"
            raise self.unsupported(count.start(), "a count with no minimum", way_out)
        low = int(count[1] or 0)
        high = low if not count[2] else int(count[3]) if count[3] else None
        if high is not None and low > high:
            raise self.invalid(count.start(), "the minimum count exceeds the maximum")
        return low, high

    def _item(self, character: str) -> Node | str:
        """What a count could follow, or an empty string for a comment or a change of flags."""
        if match := self.take_match(_VERBOSE_LITERALS if self.flags & VERBOSE else _LITERALS):
            spend(match[0].count("\\"))
            return _ESCAPED.sub(lambda each: each[1], match[0]) if "\\" in match[0] else match[0]
        if character == "[":
            return tree.Chars(self.bracket())
        if self._keeps_groups and (match := self.take_match(_REFERENCE)):
            return self._reference(match)
        if character == "\\":
            return self._escaped_item()
        if character == "(":
            return "" if self.take_match(_COMMENT) else self._group()
        self.position += 1
        if character == ".":
            return tree.ANY if self.flags & DOTALL else self.dialect.dot
        if character == "^":
            return tree.LINE_START if self.flags & MULTILINE else tree.START
        if character == "$":
            return tree.LINE_END if self.flags & MULTILINE else self.dialect.dollar
        return character

    def _escaped_item(self) -> Node | str:
        if (escape := self.peek(2)) in _ANCHORS:
            self.position += 2
            return _ANCHORS[escape]
        if escape in (r"\b", r"\B"):
            self.position += 2
            boundary = tree.word_boundary(tree.Chars(self.shorthand("w")), escape == r"\B")
            if escape == r"\b" or _BLANK_HAS_NON_BOUNDARY or not self.dialect.is_python:
                return boundary
            has_text = tree.Choice([tree.Look(tree.ANY, False), tree.Look(tree.ANY, True)])
            return tree.Sequence([has_text, boundary])
        if match := self.take_match(_QUOTED):
            return match[1]
        if match := self.take_match(SURROGATE_PAIR):
            return character_of(match)
        found = self.escape()
        return chr(found) if isinstance(found, int) else tree.Chars(found)

    def _reference(self, match: re.Match[str]) -> Node:
        number = int(match[1]) if match[1] else self._group_numbers.get(match[2] or match[3], 0)
        if not 0 < number <= self._group_count:
            raise self.unsupported(match.start(), "a back-reference to no earlier group")
        self.references.append(match.start())
        return Reference(number, ClassReader("", self.dialect, self.flags).folded)

    def _group(self) -> Node | str:
        start = self.position
        outer_flags = self.flags
        kind = ":"
        number = 0
        if change := self.take_match(_FLAGS):
            self._change_flags(change)
            if change[3] == ")":  # They hold to the end of the group around them.
                return ""
        else:
            kind, number = self._opening()
        body = self.alternatives()
        self.flags = outer_flags
        if not self.take(")"):
            raise self.invalid(start, "missing ), so this group is not closed")
        if kind in ("=", "!"):
            return tree.Look(body, is_ahead=True, is_negated=kind == "!")
        if kind in ("<=", "<!"):
            return self._lookbehind(start, body, is_negated=kind == "<!")
        is_kept = self._keeps_groups or (self._keeps_names and number in self.names)
        return Group(number, body) if number and is_kept else body

    def _opening(self) -> tuple[str, int]:
        """What follows `(?`, and the group's number if it captures."""
        start = self.position
        self.position += 1
        opening = self.take_match(_OPENING)
        if not opening and self.peek() == "?":
            unknown = (f"the group ({self.peek(2)}", "rewrite it without that")
            raise self.unsupported(start, *_REFUSED_GROUPS.get(self.peek(2), unknown))
        if opening and opening[1]:
            return opening[1], 0
        self._group_count += 1
        if opening:
            self._group_numbers[opening[2] or opening[3]] = self._group_count
            self.names[self._group_count] = opening[2] or opening[3]
        return "", self._group_count

    def _change_flags(self, change: re.Match[str]) -> None:
        for letters, is_on in ((change[1], True), (change[2] or "", False)):
            for letter in letters:
                if letter not in _FLAG_BITS and letter != "u":
                    raise self.unsupported(change.start(), f"the inline flag {letter}")
                bit = _FLAG_BITS.get(letter, ASCII)  # `u` is the opposite of `a`.
                self.flags = self.flags | bit if is_on != (letter == "u") else self.flags & ~bit

    def _lookbehind(self, start: int, body: Node, is_negated: bool) -> Node:
        if isinstance(body, tree.Choice):
            parts = [self._lookbehind(start, option, is_negated) for option in body.children]
            return tree.Sequence(parts) if is_negated else tree.Choice(parts)
        if body.longest == 0:
            return tree.Look(body, is_ahead=True, is_negated=is_negated)
        if body.has_looks or body.longest > _LONGEST_LOOKBEHIND:
            what = "a lookbehind for other than fixed texts"
            raise self.unsupported(start, what, "use a lookahead at an earlier place")
        return tree.Look(body, is_ahead=False, is_negated=is_negated)
