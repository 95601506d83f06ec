"""Styles that write each argument as an element, with a string's text bare inside it.

An element's closing tag counts as its parent's punctuation, as a comma does in JSON. So the end of
an object is never empty, which members in any order need.
"""

from typing import NamedTuple

from fastguide.errors import UnsupportedError
from fastguide.grammar.input.files import Json
from fastguide.grammar.json_schema.styles.embedding import embed
from fastguide.grammar.json_schema.styles.guarded import (
    Settings,
    Unquoted,
    narrowed,
    none_of,
    unreadable_key,
)
from fastguide.grammar.markers import DSML, MINIMAX, avoiding, with_special_tokens
from fastguide.ir import expression as ex
from fastguide.ir.expression import Expression

TYPES = ("string", "number", "boolean", "null", "array", "object")
CDATA = "<![CDATA[", "]]>"
ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;"}
_NEWLINE = ex.literal("\n")
_NOT_NEWLINE = none_of("\n")
_NO_OUTER_NEWLINE = ex.optional(
    ex.concat(_NOT_NEWLINE, ex.optional(ex.concat(ex.ANY_TEXT, _NOT_NEWLINE)))
)


class Markup(NamedTuple):
    """An argument is `opening`, its key, `after_key`, `head`, its value and `closing`."""

    opening: str
    after_key: str
    closing: str  # Where it has `{key}`, only keys that the schema names can be written.
    barred: tuple[str, ...]  # What XGrammar keeps out of strings, and what we do beside an `item`.
    head: str = ""  # `{type}` stands for the name of the value's type.
    type_names: tuple[str, ...] = TYPES  # Its own name for each of those.
    item: str = ""  # What opens an item of an array. Without it, arrays and objects are in JSON.
    is_padded: bool = False  # A reader drops one line break at each end of a value.
    has_gap_after_key: bool = False
    entities: str = ""  # The characters that a key holds as XML's entities.
    has_python_words: bool = False  # Its chat template writes `True` and `None`.
    has_python_values: bool = False  # It writes arrays and objects as Python prints them.
    has_cdata: bool = False  # A string may stand in XML's `<![CDATA[...]]>`.

    def name_of(self, json_type: str) -> str:
        return self.type_names[TYPES.index(json_type)]


def _dsml(element: str) -> Markup:
    opening = f"<{DSML}{element}"
    closing = f"</{DSML}{element}>"
    names = ("true", *["false"] * 5)
    return Markup(f'{opening} name="', '"', closing, (opening, closing), ' string="{type}">', names)


_QWEN = Markup("<parameter=", ">", "</parameter>", ("<parameter=", "</parameter>"))

MARKUPS = {
    "qwen_xml": _QWEN._replace(is_padded=True, has_python_words=True),
    "mimo_xml": _QWEN,
    "minimax_xml": Markup(
        '<parameter name="', '">', "</parameter>", ("<parameter name=", "</parameter>")
    ),
    "deepseek_xml": _dsml("parameter"),
    "deepseek_v4_1_xml": _dsml(" parameter"),
    "glm_xml": Markup(
        *("<arg_key>", "</arg_key>", "</arg_value>", ("</arg_value>",), "<arg_value>"),
        has_gap_after_key=True,
    ),
    "kimi_k3_xml": Markup(
        *('<|open|>argument key="', '"', "<|close|>argument<|sep|>"),
        barred=("<|close|>argument<|sep|>",),
        head=' type="{type}"<|sep|>',
        entities='&"',
    ),
    "cohere_xml": Markup(
        *('<cofl:value name="', '"', "</cofl:value>", ("</cofl:value>",), ' type="{type}">'),
        type_names=("raw", "json", "json", "json", "list", "dict"),
        item="<cofl:value",
        entities='&<>"',
    ),
    "minimax_m3_xml": Markup(
        f"{MINIMAX}<", ">", f"{MINIMAX}</{{key}}>", (MINIMAX,), item=f"{MINIMAX}<item>"
    ),
}


class Elements(Unquoted):
    """A value as the content of an element, with the attribute that names its type."""

    def __init__(self, settings: Settings, markup: Markup, has_gaps: bool) -> None:
        super().__init__(settings)
        self.markup = markup
        self.is_untyped = "{type}" not in markup.head
        # Chat templates break lines between elements, whatever they do within JSON.
        self.gap = settings.gaps.inside
        if self.gap is ex.BLANK and has_gaps:
            self.gap = ex.optional(_NEWLINE)
        self._padding = ex.optional(_NEWLINE) if markup.is_padded and has_gaps else ex.BLANK
        self._heads = {
            name: with_special_tokens(markup.head.format(type=markup.name_of(name)))
            for name in TYPES
        }
        self._values = avoiding(self.barred, markup.closing.partition("{")[0])
        self._any_string = ex.concat(self._heads["string"], ex.text(self._values))
        self.boolean = self.typed("boolean", self.boolean)
        self.null = self.typed("null", self.null)
        if markup.has_cdata:
            self._allow_cdata()

        before_name, repeats_key, after_name = markup.closing.partition("{key}")
        self._before_repeated_key = with_special_tokens(before_name) if repeats_key else None
        closing = with_special_tokens(after_name if repeats_key else markup.closing)
        opening = with_special_tokens(markup.opening)
        self.colon = with_special_tokens(markup.after_key)
        self.colon = ex.concat(self.colon, self.gap) if markup.has_gap_after_key else self.colon
        self.before_first_key = ex.concat(self.gap, opening)
        self.before_next_key = ex.concat(closing, self.before_first_key)
        self.close_object = ex.concat(closing, self.gap)
        self._before_item = with_special_tokens(markup.item)
        self.close_array = with_special_tokens(markup.closing.format(key="item"))
        self.comma = ex.concat(self.close_array, self._before_item)

    def typed(self, name: str, content: Expression) -> Expression:
        return ex.concat(self._heads[name], self._padding, content, self._padding)

    def string(self, values: Expression) -> Expression:
        if values is ex.ANY_TEXT:
            return self._any_string
        values = self.comparable(values)
        if not self.markup.is_padded:
            return self.captured_string(values)
        # A line break at an end of the value survives only beside that of the padding.
        inner = self.typed("string", ex.text(narrowed(values, _NO_OUTER_NEWLINE)))
        return ex.union(inner, self._padded(ex.text(values)))

    def comparable(self, values: Expression) -> Expression:
        return narrowed(values, self._values)

    def captured_string(self, values: Expression) -> Expression:
        return ex.concat(self._heads["string"], ex.text(values))

    def embedded(self, grammar: Expression) -> Expression:
        content = embed(grammar, self.unbarred, has_escapes=False)
        return self._padded(content) if self.markup.is_padded else self.typed("string", content)

    def strings(self, values: list[str]) -> Expression:
        values = [*filter(self.is_writable, values)]
        outer = [each for each in values if self.markup.is_padded and each != each.strip("\n")]
        inner = self.typed("string", ex.literals(set(values).difference(outer)))
        return ex.union(inner, self._padded(ex.literals(outer)))

    def number(self, text: Expression) -> Expression:
        return self.typed("number", text)

    def scalars(self, values: list[Json]) -> Expression:
        by_type: dict[str, list[Json]] = {}
        for value in values:
            name = "null" if value is None else "boolean" if type(value) is bool else "number"
            by_type.setdefault(name, []).append(value)
        spell = super().scalars
        return ex.union(*[self.typed(name, spell(each)) for name, each in by_type.items()])

    def array(self, items: Expression, may_be_empty: bool) -> Expression:
        items = ex.concat(self._before_item, items)
        return self.typed("array", ex.optional(items) if may_be_empty else items)

    def object(self, members: Expression, may_be_empty: bool) -> Expression:
        return self.typed("object", ex.optional(members) if may_be_empty else members)

    def entry(self, key: str, value: Expression) -> Expression:
        if not self.is_writable(key):
            return ex.NOTHING
        for character in self.markup.entities:
            key = key.replace(character, ENTITIES[character])
        if self.markup.after_key in key and not self.is_xgrammar:
            raise unreadable_key(key)
        name = ex.literal(key)
        if self._before_repeated_key:
            return ex.concat(name, self.colon, value, self._before_repeated_key, name)
        return ex.concat(name, self.colon, value)

    def member(self, keys: Expression, value: Expression) -> Expression:
        if self._before_repeated_key and value is not ex.NOTHING:
            raise UnsupportedError(
                "this style repeats each key in a closing tag, so every object must list its "
                "properties and allow no others"
            )
        return ex.concat(ex.text(keys), self.colon, value)

    def _allow_cdata(self) -> None:
        opening, closing = CDATA
        self._values = ex.intersection(self._values, avoiding(frozenset({opening})))
        content = ex.text(avoiding(frozenset({closing}), closing))
        section = ex.concat(ex.literal(opening), content, ex.literal(closing))
        self._any_string = self.typed("string", ex.union(ex.text(self._values), section))

    def _padded(self, content: Expression) -> Expression:
        return ex.concat(self._heads["string"], _NEWLINE, content, _NEWLINE)


class Parameters(Elements):
    """The outermost object, which is in no element."""

    def object(self, members: Expression, may_be_empty: bool) -> Expression:
        empty = ex.BLANK if self._before_repeated_key else self.gap  # As XGrammar has it.
        return ex.union(members, empty) if may_be_empty else members
