"""JSON's punctuation and literals, in each style of whitespace."""

import json
from collections.abc import Iterable
from typing import Any, NamedTuple

from fastguide.ir import charset, kinds
from fastguide.ir import expression as ex
from fastguide.ir.expression import Expression
from fastguide.ir.program import preflatten

MAX_INDENT = 64

QUOTE = ex.literal('"')
NULL = ex.literal("null")
BOOLEAN = ex.literals(["true", "false"])


def string(value: Expression) -> Expression:
    """The JSON strings, in every spelling, whose value matches an expression over code points."""
    return ex.concat(QUOTE, ex.text(value, kinds.QUOTED))


ANY_STRING = preflatten(string(ex.ANY_TEXT))

spell = json.JSONEncoder(ensure_ascii=False).encode


def is_text(value: str) -> bool:
    """Whether it has no lone surrogate."""
    return value.isascii() or not any("\ud800" <= character <= "\udfff" for character in value)


class Style(NamedTuple):
    open_array: Expression
    close_array: Expression
    empty_array_end: Expression
    open_object: Expression
    close_object: Expression
    empty_object_end: Expression
    comma: Expression
    colon: Expression

    def array(self, items: Expression, may_be_empty: bool) -> Expression:
        """`items` is one item or more, and the closing bracket."""
        ends = ex.union(self.empty_array_end, items) if may_be_empty else items
        return ex.concat(self.open_array, ends)

    def object(self, members: Expression, may_be_empty: bool) -> Expression:
        """`members` is one member or more, and the closing brace."""
        ends = ex.union(self.empty_object_end, members) if may_be_empty else members
        return ex.concat(self.open_object, ends)

    def members(self, keys: Expression, value: Expression) -> Expression:
        """One member or more, from after the first key's opening quote, and the closing brace."""
        member = ex.concat(ex.text(keys, kinds.QUOTED), self.colon, value)
        return ex.concat(member, ex.repeat(ex.concat(self.comma, QUOTE, member)), self.close_object)

    def constants(self, values: Iterable[Any]) -> Expression:
        """Any one of the values, with each scalar spelled as `json.dumps` spells it."""
        scalars, containers = [], []
        for value in values:
            if isinstance(value, dict | list | tuple):
                containers.append(self._container(value))
            elif is_text(spelling := spell(value)):
                scalars.append(spelling)
        return ex.union(ex.literals(scalars), *containers)

    def _container(self, value: Any) -> Expression:
        is_object = isinstance(value, dict)
        parts: list[Expression] = []
        for member in value:
            parts += [self.comma] if parts else []
            if is_object:
                parts += [self.constants([str(member)]), self.colon]
            parts.append(self.constants([value[member] if is_object else member]))
        wrap, close = (
            (self.object, self.close_object) if is_object else (self.array, self.close_array)
        )
        return wrap(ex.concat(*parts, close) if parts else ex.NOTHING, not parts)


def _style(inside: Expression, after_comma: Expression, after_colon: Expression) -> Style:
    parts = []
    for opening, closing in ("[]", "{}"):
        end = ex.literal(closing)
        parts += [ex.concat(ex.literal(opening), inside), ex.concat(inside, end), end]
    comma, colon = ex.concat(ex.literal(","), after_comma), ex.concat(ex.literal(":"), after_colon)
    return Style(*map(preflatten, (*parts, comma, colon)))


def _gap() -> Expression:
    """At most one space, then at most one line break with its indentation."""
    space, newline, blank = (ex.chars(charset.of(members)) for members in (" ", "\n", " \t"))
    indented = ex.concat(newline, ex.repeat(blank, 0, MAX_INDENT))
    return ex.text(ex.concat(ex.optional(space), ex.optional(indented)))


_GAP, _SPACE = _gap(), ex.literal(" ")

STYLES = {
    "flexible": _style(_GAP, _GAP, ex.optional(_SPACE)),
    "compact": _style(ex.BLANK, ex.BLANK, ex.BLANK),
    "spaced": _style(ex.BLANK, _SPACE, _SPACE),
}
