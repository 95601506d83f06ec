"""Giving a type to values that a style writes bare, where `12` may be a number or a string.

As in other readers, a text is a string only if its schema admits no other reading of it.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import regex

from fastguide.grammar.input.files import Json
from fastguide.grammar.json_schema import Options, exact_json
from fastguide.grammar.json_schema.normalise import shapes
from fastguide.grammar.json_schema.normalise.algebra import Algebra
from fastguide.grammar.json_schema.normalise.complement import container_shape
from fastguide.grammar.json_schema.normalise.normaliser import Normaliser
from fastguide.grammar.json_schema.normalise.shapes import Schema, Shape
from fastguide.grammar.json_schema.resolve.references import Registry
from fastguide.grammar.json_schema.styles.braces_reader import (
    ABSENT,
    WORDS,
    json_so_far,
    read_python,
)
from fastguide.grammar.json_schema.styles.cursor import Cursor
from fastguide.grammar.json_schema.styles.markup import Markup

_NO_STRING = regex.compile(rf"\s*(?:[\[{{].*|-?[\d.eE+-]+|{'|'.join(WORDS)})\s*", regex.DOTALL)


class Bare(NamedTuple):
    text: str
    is_closed: bool
    is_string: bool = False  # Whether its markup has said so.


class Children(list[tuple[str, Any]]):
    """The elements within one, each with its key."""


class Types:
    """Where a markup has items, an empty text may be an array or an object."""

    def __init__(self, schema: Json, options: Options, markup: Markup) -> None:
        registry = Registry(schema, {})
        self._algebra = Algebra(Normaliser(registry, options))
        self._validator = self._algebra.validator
        self._root = (registry.root,)
        self._markup = markup
        self._is_nested = bool(markup.item)

    def arguments(self, children: Children) -> Any:
        return self._value(children, self._root)

    def _value(self, written: Bare | Children, schema: Schema) -> Any:
        if isinstance(written, Children):
            readings = list(self._containers(written, schema))
        elif written.is_string:
            return written.text
        elif written.is_closed:
            readings = [*self._other_readings(written.text), written.text]
        else:
            return self._value_so_far(written.text, schema)
        if len(readings) > 1:
            is_valid = self._validator.is_valid
            readings = [each for each in readings if is_valid(each, schema)] or readings
        return readings[0] if readings else ABSENT

    def _other_readings(self, text: str) -> list[Any]:
        if self._is_nested and not text:
            return [[], {}]
        if text.strip() == "None" and not self._markup.has_python_words:
            return []
        if not _NO_STRING.fullmatch(text):
            return []
        try:
            value = read_bare(text, self._markup)
        except (ValueError, SyntaxError, RecursionError):
            return []
        return [] if self._is_nested and isinstance(value, list | dict) else [value]

    def _containers(self, children: Children, schema: Schema) -> Iterator[Any]:
        for shape in self._shapes(schema):
            if shape.types & shapes.ARRAY and children and {key for key, _ in children} == {"item"}:
                items = (self._value(each, shape.item(n)) for n, (_, each) in enumerate(children))
                yield [item for item in items if item is not ABSENT]
            if shape.types & shapes.OBJECT:
                member = self._validator.member
                values = {key: self._value(each, member(shape, key)) for key, each in children}
                yield {key: value for key, value in values.items() if value is not ABSENT}

    def _shapes(self, schema: Schema) -> Iterator[Shape]:
        for shape in self._algebra.shapes(schema):
            if shape.values is None:
                yield shape
                continue
            for value in self._validator.values_of(shape):
                if isinstance(value, dict | list):
                    yield container_shape(value)
                else:
                    yield Shape(types=self._validator.type_of(value))

    def _value_so_far(self, text: str, schema: Schema) -> Any:
        """Read a value that has not ended.

        A text is held back for as long as it may turn out to be of either kind.
        """
        types = {shape.types for shape in self._shapes(schema)}
        if not any(each & shapes.STRING for each in types):
            return WORDS.get(text.strip(), json_so_far(text))
        is_in_doubt = types != {shapes.STRING} and _NO_STRING.fullmatch(text, partial=True)
        return ABSENT if is_in_doubt else text


def read_bare(text: str, markup: Markup) -> Any:
    """The value of an element's whole text, if that is no string."""
    text = text.strip()
    if text in WORDS:
        return WORDS[text]
    try:
        return exact_json.loads(text)
    except ValueError:
        if not (markup.has_python_values and text.startswith(("[", "{"))):
            raise
    cursor = Cursor(text, is_partial=False)
    value = read_python(cursor)
    if cursor.has_failed or not (cursor.is_at_end and text.endswith(("]", "}"))):
        raise ValueError("it is neither JSON nor a value of Python")
    return value
