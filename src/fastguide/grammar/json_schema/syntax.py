"""JSON's punctuation and literals, in each style of whitespace."""

import json
from collections.abc import Callable, Container, Hashable, Iterable
from typing import NamedTuple, TypeVar, cast

from fastguide.grammar.input.files import Json, JsonObject
from fastguide.ir import charset, expression as ex, kinds
from fastguide.ir.expression import Expression, Member

T = TypeVar("T")

MAX_INDENT = 64
_METADATA_KEYS = ("$schema", "$id", "$comment")

CONTROLS = "".join(map(chr, range(32)))
UNESCAPED = ex.repeat(ex.chars(charset.complement(charset.of(CONTROLS + '\\"'))))
QUOTE = ex.literal('"')
NULL = ex.literal("null")
BOOLEAN = ex.literals(["true", "false"])
ANY_STRING = ex.concat(QUOTE, ex.text(ex.ANY_TEXT, kinds.QUOTED))

spell = json.JSONEncoder(ensure_ascii=False).encode
_spell_string = json.encoder.encode_basestring  # The same for a string, in one C call.


def is_text(value: str) -> bool:
    """Whether it has no lone surrogate."""
    return value.isascii() or not any("\ud800" <= character <= "\udfff" for character in value)


def rest_of_key(key: str) -> Expression:
    """The one spelling of a named key, from after its opening quote."""
    return ex.literal(_spell_string(key)[1:]) if is_text(key) else ex.NOTHING


class Gaps(NamedTuple):
    """The whitespace of a style."""

    inside: Expression  # After an opening bracket, and before a closing one.
    after_comma: Expression
    after_colon: Expression


class Style:
    """How values are spelled. This is JSON; `styles/` has the others, which override parts of it.

    The lowering writes no text of its own, so every keyword holds in every style.
    """

    is_xgrammar = False  # Whether scalars are spelled only as XGrammar spells them.
    is_untyped = False  # Whether a string can have the same text as another value.
    has_json_strings = True
    boolean = BOOLEAN
    null = NULL

    def __init__(self, gaps: Gaps) -> None:
        self.shared: dict[Hashable, object] = {}  # See `once_for_each_style`.
        inside, after_comma, after_colon = self.gaps = gaps
        self.open_array = ex.concat(ex.literal("["), inside)
        self.empty_array_end = ex.literal("]")
        self.close_array = ex.concat(inside, self.empty_array_end)
        self.open_object = ex.concat(ex.literal("{"), inside)
        self.empty_object_end = ex.literal("}")
        self.close_object = ex.concat(inside, self.empty_object_end)
        self.comma = ex.concat(ex.literal(","), after_comma)
        self.colon = ex.concat(ex.literal(":"), after_colon)
        self.before_first_key = QUOTE
        self.before_next_key = ex.frame(self.comma, QUOTE)
        # The punctuation of `ex.items` and `ex.fields`.
        self.brackets = ex.links(
            self.open_array, self.empty_array_end, ex.BLANK, ex.BLANK, self.comma, self.close_array
        )
        between = QUOTE, self.colon, self.before_next_key
        self.braces = ex.links(self.open_object, self.empty_object_end, *between, self.close_object)
        names = ex.literals(f'{key}"' for key in _METADATA_KEYS)
        metadata = ex.repeat(ex.concat(names, self.colon, ANY_STRING, self.before_next_key))
        between = ex.concat(QUOTE, metadata), *between[1:]
        self.document_braces = ex.links(
            self.open_object, self.empty_object_end, *between, self.close_object
        )

    def string(self, values: Expression) -> Expression:
        """The strings, in every spelling, whose value matches an expression over code points."""
        if values is ex.ANY_TEXT:
            return ANY_STRING
        return ex.concat(QUOTE, ex.text(values, kinds.QUOTED))

    def verbatim_string(self, texts: Expression) -> Expression:
        """The strings that hold one of these texts as it is, with no escape added."""
        return ex.frame(QUOTE, ex.concat(ex.text(self.comparable(texts)), QUOTE))

    def comparable(self, values: Expression) -> Expression:
        """Those of the values that `captured_string` can spell."""
        return values

    def captured_string(self, values: Expression) -> Expression:
        """A string as the entry of a distinct member, whose `TEXT` is its value."""
        return ex.concat(QUOTE, ex.text(values, kinds.QUOTED))

    def strings(self, values: list[str]) -> Expression:
        """Any one of the strings, each in its usual spelling."""
        spellings = map(_spell_string, values)
        if "".join(values).isascii():
            return ex.words(spellings)
        return ex.literals(filter(is_text, spellings))

    def number(self, text: Expression) -> Expression:
        return text

    def scalars(self, values: list[Json]) -> Expression:
        """Any one of some numbers, booleans and nulls."""
        return ex.literals(map(spell, values))

    def constants(
        self, values: Iterable[Json], is_ordered: bool, allows_point: bool = False
    ) -> Expression:
        """Any one of the values. With `allows_point`, a whole number may be `1` or `1.0`."""
        strings: list[str] = []
        scalars: list[Json] = []
        containers = []
        for value in values:
            if isinstance(value, dict):
                containers.append(self._constant_object(value, is_ordered, allows_point))
            elif isinstance(value, list | tuple):
                items = [self.constants([item], is_ordered, allows_point) for item in value]
                containers.append(self.array(_row(items, self.comma, self.close_array), not items))
            elif isinstance(value, str):
                strings.append(value)
            else:
                scalars += _spelled_both_ways(value) if allows_point else [value]
        return ex.union(self.strings(strings), self.scalars(scalars), *containers)

    def array(self, items: Expression, may_be_empty: bool) -> Expression:
        """Put brackets around `items`, which is one item or more and the closing bracket."""
        ends = ex.union(self.empty_array_end, items) if may_be_empty else items
        return ex.frame(self.open_array, ends)

    def items(self, item: Expression, low: int, high: int | None) -> Expression:
        """An array of `low` to `high` items, where `high` is not 0."""
        return ex.items(self.brackets, item, low, high)

    def object(self, members: Expression, may_be_empty: bool) -> Expression:
        """Put braces around `members`, which is one member or more and the closing brace."""
        ends = ex.union(self.empty_object_end, members) if may_be_empty else members
        return ex.frame(self.open_object, ends)

    def entry(self, key: str, value: Expression) -> Expression:
        """A named member, from after its key's opening quote."""
        return ex.concat(rest_of_key(key), self.colon, value)

    def writable_keys(self, keys: Expression, is_free: bool) -> Expression:
        """Those of the keys that `member` can spell. No keyword speaks of a free key's text."""
        return keys

    def member(self, keys: Expression, value: Expression) -> Expression:
        """A member with any of some keys, from after the opening quote."""
        return ex.concat(ex.text(keys, kinds.QUOTED), self.colon, value)

    def captured_member(self, keys: Expression, value: Expression) -> Expression:
        """The same, as the entry of a distinct member."""
        return self.member(keys, value)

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

    def required_in_order(
        self,
        values: dict[str, Expression],
        required: Container[str],
        in_turn: Container[str],
        other: Expression = ex.NOTHING,
        unnamed: Expression = ex.NOTHING,
    ) -> Expression:
        """As `in_order`, but only some required members keep it, and the rest may stand anywhere.

        Extra members wait for those `in_turn`, which they could otherwise put off for ever.
        """
        if all(map(in_turn.__contains__, values)):
            return self.in_order(values, required, other, unnamed)
        members = [
            Member(
                self.entry(key, value), int(key in required), 1, kinds.IN_TURN * (key in in_turn)
            )
            for key, value in values.items()
        ]
        if (extra := self.extra_member(values, other, unnamed)) is not ex.NOTHING:
            members.append(Member(extra, flags=kinds.IN_TURN))
        may_be_empty = not any(map(required.__contains__, values))
        return self.object(self.any_order(members), may_be_empty)

    def extra_member(
        self, named: Iterable[str], other: Expression, unnamed: Expression
    ) -> Expression:
        """A member that matches `other`, or that has no such name and a value of `unnamed`."""
        if unnamed is ex.NOTHING:
            return other
        keys = self.writable_keys(ex.complement(ex.words(filter(is_text, named))), is_free=True)
        return ex.union(other, self.member(keys, unnamed))

    def open_document(self, values: dict[str, Expression], unnamed: Expression) -> Expression:
        """The outermost object, if it requires no key and admits any other.

        By convention, such a document starts with `$schema` or its kin. As an extra key, that would
        rule out all the named ones.
        """
        is_named = not values.keys().isdisjoint(_METADATA_KEYS)
        if type(self) is not Style or is_named or not values or not is_text("".join(values)):
            return self.in_order(values, (), unnamed=unnamed)
        return ex.fields(self.document_braces, values, (), ex.NOTHING, unnamed)

    def any_order(self, members: list[Member], low: int = 0, high: int | None = None) -> Expression:
        """One of these members or more, and the closing brace."""
        rest = ex.unordered(members, self.before_next_key, self.close_object, low, high)
        return ex.concat(self.before_first_key, rest)

    def _constant_object(
        self, value: JsonObject, is_ordered: bool, allows_point: bool
    ) -> Expression:
        values = {
            str(key): self.constants([member], is_ordered, allows_point)
            for key, member in value.items()
        }
        if is_ordered:
            return self.in_order(values, values)
        entries = [Member(self.entry(key, each), 1, 1) for key, each in values.items()]
        return self.object(self.any_order(entries), not values)


def once_for_each_style(make: Callable[..., T]) -> Callable[..., T]:
    """A cache that lasts as long as the style that is its first argument.

    A prelude knows its parts by identity, so they must never be made again.
    """

    def shared(style: Style, *others: Hashable) -> T:
        if (known := style.shared.get((make, others))) is None:
            known = style.shared.setdefault((make, others), make(style, *others))
        return cast(T, known)

    return shared


def _spelled_both_ways(value: Json) -> list[Json]:
    if (type(value) is int or type(value) is float) and abs(value) <= 2**53 and value % 1 == 0:
        return [value, int(value), float(value)]
    return [value]


def _row(parts: list[Expression], separator: Expression, close: Expression) -> Expression:
    separated = [each for part in parts for each in (separator, part)]
    return ex.concat(*separated[1:], close) if parts else ex.NOTHING


def _gap() -> Expression:
    """At most one space, then at most one line break with its indentation."""
    space, newline, blank = (ex.chars(charset.of(members)) for members in (" ", "\n", " \t"))
    indented = ex.concat(newline, ex.repeat(blank, 0, MAX_INDENT))
    return ex.concat(ex.optional(space), ex.optional(indented))


def flexible(longest: int | None = None) -> Gaps:
    """Compact, spaced or indented, with at most `longest` characters in a run."""
    gap = ex.text(_gap() if longest is None else ex.with_length(_gap(), 0, longest))
    return Gaps(gap, gap, ex.optional(_SPACE))


_SPACE = ex.literal(" ")

STYLES = {
    "flexible": Style(flexible()),
    "compact": Style(Gaps(ex.BLANK, ex.BLANK, ex.BLANK)),
    "spaced": Style(Gaps(ex.BLANK, _SPACE, _SPACE)),
}
