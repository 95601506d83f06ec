"""What the other styles share: strings that must not hold a marker. And JSON with such strings."""

from collections.abc import Container
from typing import NamedTuple

from fastguide.errors import UnsupportedError
from fastguide.grammar.input.files import Json
from fastguide.grammar.json_schema import syntax
from fastguide.grammar.json_schema.normalise.scalars import needs_no_escapes
from fastguide.grammar.json_schema.styles.embedding import embed
from fastguide.grammar.json_schema.syntax import CONTROLS, QUOTE, UNESCAPED, Gaps, Style, is_text
from fastguide.grammar.markers import avoiding
from fastguide.ir import charset, expression as ex, kinds
from fastguide.ir.expression import Expression

_IN_ESCAPES = '"/bfnrtu0123456789abcdefABCDEF'


def one_of(characters: str) -> Expression:
    return ex.chars(charset.of(characters))


def none_of(characters: str) -> Expression:
    return ex.chars(charset.complement(charset.of(characters)))


def narrowed(values: Expression, others: Expression) -> Expression:
    """Their intersection. A length stays outermost, where masks can be cut to it."""
    if values.kind == kinds.LENGTH:
        high = None if values.high == kinds.UNBOUNDED else values.high
        return ex.with_length(ex.intersection(values.operands[0], others), values.low, high)
    return ex.intersection(values, others)


def _unicode_escapes() -> tuple[Expression, Expression]:
    """What follows the backslash, for a character of the first plane and for a surrogate pair."""
    digit = one_of("0123456789abcdefABCDEF")
    u = one_of("u")
    d = one_of("dD")
    first_two = ex.union(
        ex.concat(one_of("0123456789abcefABCEF"), digit), ex.concat(d, one_of("01234567"))
    )
    high, low = (ex.concat(u, d, one_of(each), digit, digit) for each in ("89abAB", "cdefCDEF"))
    return ex.concat(u, first_two, digit, digit), ex.concat(high, one_of("\\"), low)


def string_body(quote: str, escapes: Expression) -> Expression:
    """The text between two quotes, escapes and all."""
    return ex.repeat(ex.union(none_of(CONTROLS + "\\" + quote), ex.concat(one_of("\\"), escapes)))


UNICODE_ESCAPE, _SURROGATE_PAIR = _unicode_escapes()
_JSON_BODY = string_body('"', ex.union(one_of('"\\/bfnrt'), UNICODE_ESCAPE, _SURROGATE_PAIR))

_IDENTIFIER_START = "_abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
IDENTIFIER = ex.concat(
    one_of(_IDENTIFIER_START), ex.repeat(one_of(_IDENTIFIER_START + "0123456789"))
)
_IN_BARE_KEY = charset.union(
    charset.of(_IDENTIFIER_START + "0123456789-.$@#/+"), charset.between("\xc0", "\u167f")
)
_KEY_CHARACTER = ex.chars(charset.union(_IN_BARE_KEY, charset.between("\u3001", "\ud7ff")))
_BARE_KEY = ex.concat(
    _KEY_CHARACTER, ex.repeat(ex.concat(ex.optional(one_of(" ")), _KEY_CHARACTER))
)


class Settings(NamedTuple):
    gaps: Gaps
    barred: frozenset[str]  # No string or key may hold one of these, as it is written.
    is_xgrammar: bool
    has_both_words: bool = False


class Guarded(Style):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings.gaps)
        self.barred = settings.barred
        self.is_xgrammar = settings.is_xgrammar
        self.unbarred = avoiding(self.barred)

    def embedded(self, grammar: Expression) -> Expression:
        """A string whose value is a text of a grammar."""
        return ex.concat(QUOTE, embed(grammar, self.unbarred, has_escapes=True), QUOTE)

    def is_writable(self, text: str) -> bool:
        return is_text(text) and not any(each in text for each in self.barred)


class GuardedJson(Guarded):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._any_string = syntax.ANY_STRING
        self._values = self.unbarred
        if self.barred:
            body = ex.text(ex.intersection(_JSON_BODY, self.unbarred))
            self._any_string = ex.concat(QUOTE, body, QUOTE)
        # Otherwise a text can hold a barred string only where its value does.
        self._has_escapes = not any("\\" in each or each[0] in _IN_ESCAPES for each in self.barred)
        if not self._has_escapes:
            self._values = ex.intersection(self.unbarred, UNESCAPED)

    def string(self, values: Expression) -> Expression:
        if values is ex.ANY_TEXT:
            return self._any_string
        if self.is_xgrammar and needs_no_escapes(values):
            return self.verbatim_string(values)
        return self.captured_string(self.comparable(values))

    def comparable(self, values: Expression) -> Expression:
        return narrowed(values, self._values) if self.barred else values

    def captured_string(self, values: Expression) -> Expression:
        return ex.concat(QUOTE, self._rest_of_string(values))

    def strings(self, values: list[str]) -> Expression:
        return super().strings([*filter(self._can_spell, values)] if self.barred else values)

    def entry(self, key: str, value: Expression) -> Expression:
        return super().entry(key, value) if self._can_spell(key) else ex.NOTHING

    def writable_keys(self, keys: Expression, is_free: bool) -> Expression:
        return self.comparable(keys)

    def member(self, keys: Expression, value: Expression) -> Expression:
        return ex.concat(self._rest_of_string(keys), self.colon, value)

    def in_order(
        self,
        values: dict[str, Expression],
        required: Container[str],
        other: Expression = ex.NOTHING,
        unnamed: Expression = ex.NOTHING,
    ) -> Expression:
        if not self.barred:
            return super().in_order(values, required, other, unnamed)
        named = {key: each if self._can_spell(key) else ex.NOTHING for key, each in values.items()}
        return super().in_order(named, required, self.extra_member(values, other, unnamed))

    def _can_spell(self, value: str) -> bool:
        return self.is_writable(syntax.spell(value)[1:-1])

    def _rest_of_string(self, values: Expression) -> Expression:
        if self._has_escapes:
            return ex.text(values, kinds.QUOTED)
        return ex.concat(ex.text(values), QUOTE)


class Unquoted(Guarded):
    """A style whose keys are not JSON strings, so that `ex.fields` cannot spell its objects."""

    has_json_strings = False

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._has_both_words = settings.has_both_words
        self.boolean = Unquoted.scalars(self, [True, False])
        self.null = Unquoted.scalars(self, [None])

    def scalars(self, values: list[Json]) -> Expression:
        writers = (syntax.spell, repr) if self._has_both_words else (self._spell_scalar,)
        return ex.literals({write(each) for each in values for write in writers})

    def _spell_scalar(self, value: Json) -> str:
        return syntax.spell(value)

    def verbatim_string(self, texts: Expression) -> Expression:
        return self.string(texts)

    def writable_keys(self, keys: Expression, is_free: bool) -> Expression:
        names = IDENTIFIER if is_free and self.is_xgrammar else _BARE_KEY
        return ex.intersection(keys, names, self.unbarred)

    def items(self, item: Expression, low: int, high: int | None) -> Expression:
        more = ex.repeat(ex.concat(self.comma, item), max(low - 1, 0), high and high - 1)
        is_possible = high is None or low <= high
        items = ex.concat(item, more, self.close_array) if is_possible else ex.NOTHING
        return self.array(items, may_be_empty=low == 0)

    def in_order(
        self,
        values: dict[str, Expression],
        required: Container[str],
        other: Expression = ex.NOTHING,
        unnamed: Expression = ex.NOTHING,
    ) -> Expression:
        # From the end backwards: the members from here on, and what may follow an earlier one.
        members = ex.NOTHING
        rest = self.close_object
        if (other := self.extra_member(values, other, unnamed)) is not ex.NOTHING:
            rest = ex.concat(ex.repeat(ex.concat(self.before_next_key, other)), rest)
            members = ex.concat(other, rest)
        may_end = True
        for key in reversed(values):
            taken = ex.concat(self.entry(key, values[key]), rest)
            may_end = may_end and key not in required
            members = taken if key in required else ex.union(taken, members)
            rest = ex.concat(self.before_next_key, members)
            rest = ex.union(rest, self.close_object) if may_end else rest
        return self.object(ex.concat(self.before_first_key, members), may_end)


def unreadable_key(key: str) -> UnsupportedError:
    return UnsupportedError(
        f"in this format, a reader cannot tell where {key!r} ends", hint="rename it"
    )
