"""JSON's punctuation and literals, in each style of whitespace."""

import json
from collections.abc import Container, Iterable
from typing import NamedTuple

from fastguide.grammar.json_data import Json, JsonObject
from fastguide.ir import charset, kinds
from fastguide.ir import expression as ex
from fastguide.ir.expression import Expression, Member

MAX_INDENT = 64

QUOTE = ex.literal('"')
NULL = ex.literal("null")
BOOLEAN = ex.literals(["true", "false"])


def string(value: Expression) -> Expression:
    """The JSON strings, in every spelling, whose value matches an expression over code points."""
    return ex.concat(QUOTE, ex.text(value, kinds.QUOTED))


ANY_STRING = string(ex.ANY_TEXT)

spell = json.JSONEncoder(ensure_ascii=False).encode
_spell_string = json.encoder.encode_basestring  # The same for a string, in one C call.


def is_text(value: str) -> bool:
    """Whether it has no lone surrogate."""
    return value.isascii() or not any("\ud800" <= character <= "\udfff" for character in value)


def rest_of_key(key: str) -> Expression:
    """The one spelling of a named key, from after its opening quote."""
    return ex.literal(_spell_string(key)[1:]) if is_text(key) else ex.NOTHING


class Style(NamedTuple):
    open_array: Expression
    close_array: Expression
    empty_array_end: Expression
    open_object: Expression
    close_object: Expression
    empty_object_end: Expression
    comma: Expression
    comma_and_quote: Expression
    colon: Expression
    brackets: Expression  # This and the next are the punctuation of `ex.items` and `ex.fields`.
    braces: Expression

    def array(self, items: Expression, may_be_empty: bool) -> Expression:
        """`items` is one item or more, and the closing bracket."""
        ends = ex.union(self.empty_array_end, items) if may_be_empty else items
        return ex.frame(self.open_array, ends)

    def object(self, members: Expression, may_be_empty: bool) -> Expression:
        """`members` is one member or more, and the closing brace."""
        ends = ex.union(self.empty_object_end, members) if may_be_empty else members
        return ex.frame(self.open_object, ends)

    def member(self, keys: Expression, value: Expression) -> Expression:
        """A member, from after its key's opening quote."""
        return ex.concat(ex.text(keys, kinds.QUOTED), self.colon, value)

    def in_order(
        self,
        values: dict[str, Expression],
        required: Container[str],
        other: Expression = ex.NOTHING,
        unnamed: Expression = ex.NOTHING,
    ) -> Expression:
        """An object with these members, and then any that match `other`, or whose key is none of
        these and whose value matches `unnamed`."""
        if not is_text("".join(values)):
            if any(key in required and not is_text(key) for key in values):
                return ex.NOTHING
            values = {key: value for key, value in values.items() if is_text(key)}
        return ex.fields(self.braces, values, required, other, unnamed)

    def any_order(self, members: list[Member], low: int = 0, high: int | None = None) -> Expression:
        """One of these members or more, and the closing brace."""
        rest = ex.unordered(members, self.comma_and_quote, self.close_object, low, high)
        return ex.concat(QUOTE, rest)

    def constants(self, values: Iterable[Json], is_ordered: bool) -> Expression:
        """Any one of the values, with each scalar spelled as `json.dumps` spells it."""
        scalars, containers = [], []
        for value in values:
            if isinstance(value, dict):
                containers.append(self._constant_object(value, is_ordered))
            elif isinstance(value, list | tuple):
                items = [self.constants([item], is_ordered) for item in value]
                containers.append(self.array(_row(items, self.comma, self.close_array), not items))
            elif is_text(spelling := spell(value)):
                scalars.append(spelling)
        return ex.union(ex.literals(scalars), *containers)

    def strings(self, values: list[str]) -> Expression:
        spellings = map(_spell_string, values)
        if "".join(values).isascii():
            return ex.words(spellings)
        return ex.literals(filter(is_text, spellings))

    def _constant_object(self, value: JsonObject, is_ordered: bool) -> Expression:
        values = {str(key): self.constants([member], is_ordered) for key, member in value.items()}
        if is_ordered:
            return self.in_order(values, values)
        entries = (ex.concat(rest_of_key(key), self.colon, each) for key, each in values.items())
        return self.object(self.any_order([Member(each, 1, 1) for each in entries]), not values)


def _row(parts: list[Expression], separator: Expression, close: Expression) -> Expression:
    separated = [each for part in parts for each in (separator, part)]
    return ex.concat(*separated[1:], close) if parts else ex.NOTHING


def _style(inside: Expression, after_comma: Expression, after_colon: Expression) -> Style:
    def enclosure(opening: str, closing: str) -> tuple[Expression, Expression, Expression]:
        end = ex.literal(closing)
        return ex.concat(ex.literal(opening), inside), ex.concat(inside, end), end

    open_array, close_array, end_array = arrays = enclosure("[", "]")
    open_object, close_object, end_object = objects = enclosure("{", "}")
    comma, colon = ex.concat(ex.literal(","), after_comma), ex.concat(ex.literal(":"), after_colon)
    comma_and_quote = ex.concat(comma, QUOTE)
    brackets = ex.links(open_array, end_array, ex.BLANK, ex.BLANK, comma, close_array)
    braces = ex.links(open_object, end_object, QUOTE, colon, comma_and_quote, close_object)
    return Style(*arrays, *objects, comma, comma_and_quote, colon, brackets, braces)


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
