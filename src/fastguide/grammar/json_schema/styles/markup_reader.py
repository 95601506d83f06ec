"""Reading arguments in the styles that write each one as an element."""

from typing import Any

import regex

from fastguide.grammar.json_schema.styles.bare_values import Bare, Children, read_bare
from fastguide.grammar.json_schema.styles.braces_reader import ABSENT, json_so_far
from fastguide.grammar.json_schema.styles.cursor import Cursor
from fastguide.grammar.json_schema.styles.markup import CDATA, ENTITIES, Markup


def read_elements(cursor: Cursor, markup: Markup) -> dict[str, Any] | Children:
    """Where the style names no types, the result is left for a schema to interpret."""
    children = _Reader(cursor, markup).children()
    return dict(children) if "{type}" in markup.head else children


class _Reader:
    def __init__(self, cursor: Cursor, markup: Markup) -> None:
        self._cursor = cursor
        self._markup = markup
        after_key = regex.escape(markup.after_key)
        key = rf"(?P<key>(?:(?!{after_key}).)*+){after_key}" + r"\s*" * markup.has_gap_after_key
        # A closing tag may start as an opening one does.
        self._closing = regex.escape(markup.closing).replace(r"\{key\}", "[^>]*")
        self._closing_start = markup.closing.partition("{key}")[0]
        start = f"(?!{regex.escape(self._closing_start)}){regex.escape(markup.opening)}{key}"
        start += f"|{regex.escape(markup.item)}" * bool(markup.item)
        head = regex.escape(markup.head).replace(r"\{type\}", r"(?P<type>\w+)")
        self._start = rf"\s*(?:{start}){head}"

    def children(self) -> Children:
        children = Children()
        while start := self._cursor.take(self._start):
            key = start["key"] or ""
            for character in reversed(self._markup.entities):
                key = key.replace(ENTITIES[character], character)
            if (value := self._content(start.groupdict().get("type"))) is not ABSENT:
                children.append((key, value))
        return children

    def _content(self, type_name: str | None) -> Any:
        name_of = self._markup.name_of
        if self._markup.item and type_name in (None, name_of("array"), name_of("object")):
            children = self.children()
            if children or type_name:
                self._cursor.need(rf"\s*{self._closing}")
                if type_name is None:
                    return children
                is_array = type_name == name_of("array")
                return [value for _, value in children] if is_array else dict(children)
        if self._markup.has_cdata and self._cursor.take(r"\n?" + regex.escape(CDATA[0])):
            text, _ = self._cursor.take_until(CDATA[1])
            self._text()
            return Bare(text, is_closed=True, is_string=True) if type_name is None else text
        text, is_closed = self._text()
        if type_name is None:
            return Bare(text, is_closed)
        if type_name == name_of("string"):
            return text
        return read_bare(text, self._markup) if is_closed else json_so_far(text)

    def _text(self) -> tuple[str, bool]:
        text, is_closed = self._cursor.take_until(self._closing_start)
        if "{key}" in self._markup.closing:
            self._cursor.need("[^>]*>")
        if "{key}" in self._markup.closing and self._markup.item:
            # The namespace of an element that is not yet open.
            text = text.partition(self._markup.barred[0])[0]
        if self._markup.is_padded:
            text = text.removeprefix("\n").removesuffix("\n")
        return text, is_closed
