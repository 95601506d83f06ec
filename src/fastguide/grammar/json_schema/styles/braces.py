"""Styles that have JSON's brackets, but other strings and keys: Gemma's, and Python's."""

import keyword

from fastguide.errors import UnsupportedError
from fastguide.grammar.input.files import Json
from fastguide.grammar.json_schema.styles.embedding import embed
from fastguide.grammar.json_schema.styles.guarded import (
    IDENTIFIER,
    UNICODE_ESCAPE,
    Settings,
    Unquoted,
    narrowed,
    none_of,
    one_of,
    string_body,
    unreadable_key,
)
from fastguide.grammar.json_schema.syntax import CONTROLS, QUOTE, UNESCAPED, spell
from fastguide.grammar.markers import avoiding, marker
from fastguide.ir import charset, expression as ex, kinds
from fastguide.ir.expression import Expression

GEMMA_QUOTE = '<|"|>'
_APOSTROPHE = ex.literal("'")
_HEX_DIGIT = one_of("0123456789abcdefABCDEF")
_BYTE_ESCAPE = ex.concat(one_of("x"), _HEX_DIGIT, _HEX_DIGIT)
_PYTHON_ESCAPES = ex.union(one_of("\"'\\bfnrt"), UNICODE_ESCAPE, _BYTE_ESCAPE)
_NO_APOSTROPHE = ex.repeat(none_of(CONTROLS + "\\'"))
# Python reads two of JSON's escapes otherwise: that of a slash, and a pair of surrogates.
_SAME_AS_IN_JSON = ex.repeat(
    ex.chars(charset.difference(charset.between("\0", "\uffff"), (47, 48)))
)


class _Braces(Unquoted):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.before_first_key = ex.BLANK
        self.before_next_key = self.comma

    def entry(self, key: str, value: Expression) -> Expression:
        return (
            ex.concat(ex.literal(key), self.colon, value) if self.is_writable(key) else ex.NOTHING
        )

    def member(self, keys: Expression, value: Expression) -> Expression:
        return ex.concat(ex.text(keys), self.colon, value)


class Gemma(_Braces):
    """`{city:<|"|>Oslo<|"|>,days:[1,2]}`. A string has no escapes."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings._replace(barred=settings.barred | {GEMMA_QUOTE}))
        self.quote = marker(GEMMA_QUOTE)
        self._values = avoiding(self.barred, GEMMA_QUOTE)

    def entry(self, key: str, value: Expression) -> Expression:
        if not self.is_xgrammar and (":" in key or key != key.lstrip(" \t\n,}")):
            raise unreadable_key(key)
        return super().entry(key, value)

    def string(self, values: Expression) -> Expression:
        return self.captured_string(self.comparable(values))

    def comparable(self, values: Expression) -> Expression:
        return narrowed(values, self._values)

    def captured_string(self, values: Expression) -> Expression:
        return ex.concat(self.quote, ex.text(values), self.quote)

    def embedded(self, grammar: Expression) -> Expression:
        return ex.concat(self.quote, embed(grammar, self.unbarred, has_escapes=False), self.quote)

    def strings(self, values: list[str]) -> Expression:
        return ex.concat(self.quote, ex.literals(filter(self.is_writable, values)), self.quote)


class Python(_Braces):
    """`{"city": 'Oslo', "exact": True}`, which `ast.literal_eval` reads."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._any_string = ex.union(
            *[self._between(each, string_body(each, _PYTHON_ESCAPES)) for each in "\"'"]
        )

    def string(self, values: Expression) -> Expression:
        if values is ex.ANY_TEXT:
            return self._any_string
        escaped = ex.text(narrowed(narrowed(values, _SAME_AS_IN_JSON), self.unbarred), kinds.QUOTED)
        return ex.union(
            ex.concat(QUOTE, escaped),
            self._between('"', narrowed(values, UNESCAPED)),
            self._between("'", narrowed(values, _NO_APOSTROPHE)),
        )

    def verbatim_string(self, texts: Expression) -> Expression:
        in_apostrophes = self._between("'", narrowed(texts, _NO_APOSTROPHE))
        return ex.union(self._between('"', texts), in_apostrophes)

    def comparable(self, values: Expression) -> Expression:
        return narrowed(values, ex.intersection(UNESCAPED, self.unbarred))

    def captured_string(self, values: Expression) -> Expression:
        return ex.concat(QUOTE, ex.text(values), QUOTE)

    def strings(self, values: list[str]) -> Expression:
        return ex.literals(
            write(each) for each in values if self.is_writable(each) for write in (spell, repr)
        )

    def _spell_scalar(self, value: Json) -> str:
        return repr(value)

    def entry(self, key: str, value: Expression) -> Expression:
        return ex.concat(self.strings([key]), self.colon, value)

    def writable_keys(self, keys: Expression, is_free: bool) -> Expression:
        return self.comparable(keys)

    def member(self, keys: Expression, value: Expression) -> Expression:
        in_apostrophes = self._between("'", narrowed(keys, _NO_APOSTROPHE))
        return ex.concat(ex.union(self.captured_string(keys), in_apostrophes), self.colon, value)

    def captured_member(self, keys: Expression, value: Expression) -> Expression:
        return ex.concat(QUOTE, ex.text(keys), QUOTE, self.colon, value)

    def _between(self, quote: str, body: Expression) -> Expression:
        mark = QUOTE if quote == '"' else _APOSTROPHE
        return ex.concat(mark, ex.text(narrowed(body, self.unbarred)), mark)


class Keywords(_Braces):
    """The arguments of a Python call: `(city='Oslo', exact=True)`."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.open_object = ex.literal("(")
        self.colon = ex.literal("=")
        self.close_object = self.empty_object_end = ex.literal(")")

    def entry(self, key: str, value: Expression) -> Expression:
        if not is_python_name(key):
            raise UnsupportedError(f"{key!r} cannot name an argument in Python", hint="rename it")
        return super().entry(key, value)

    def writable_keys(self, keys: Expression, is_free: bool) -> Expression:
        return ex.intersection(keys, IDENTIFIER, ex.complement(ex.words(keyword.kwlist)))


def is_python_name(name: str) -> bool:
    return name.isidentifier() and not keyword.iskeyword(name)
