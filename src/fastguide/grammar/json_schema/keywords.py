"""Reading the keywords of one schema object into a shape, and checking their values."""

import json
import math
from collections.abc import Callable
from typing import Any

from fastguide.errors import GrammarError, UnsupportedError
from fastguide.grammar.json_schema import shapes
from fastguide.grammar.json_schema.options import Options
from fastguide.grammar.json_schema.references import Place
from fastguide.grammar.json_schema.shapes import Bound, Schema, Shape, identity
from fastguide.grammar.regex import ecma

_TYPES = {
    "null": shapes.NULL,
    "boolean": shapes.BOOLEAN,
    "integer": shapes.INTEGER,
    "number": shapes.NUMBER,
    "string": shapes.STRING,
    "array": shapes.ARRAY,
    "object": shapes.OBJECT,
}
_COUNTS = {
    "minLength": "min_length",
    "maxLength": "max_length",
    "minItems": "min_items",
    "maxItems": "max_items",
}
_UNSUPPORTED = """
    allOf oneOf not if dependencies dependentRequired dependentSchemas patternProperties
    propertyNames minProperties maxProperties unevaluatedProperties unevaluatedItems contains
    uniqueItems multipleOf $dynamicRef $recursiveRef
"""
_WITHOUT_EFFECT: dict[str, Any] = {
    "uniqueItems": False,
    "minProperties": 0,
    "patternProperties": {},
}
_STANDARD_FORMATS = {
    *("date-time", "date", "time", "duration", "email", "idn-email", "hostname", "idn-hostname"),
    *("ipv4", "ipv6", "uri", "uri-reference", "iri", "iri-reference", "uuid", "uri-template"),
    *("json-pointer", "relative-json-pointer", "regex"),
}
# Formats of pydantic's own that check nothing. It validates all its others.
_FREE_PYDANTIC_FORMATS = ("password", "path", "binary")

HIDDEN_CHECK = "pydantic"
"""Marks a check that pydantic makes, but that its schema does not express."""


class KeywordReader:
    def __init__(self, draft: int, options: Options) -> None:
        self._draft = draft
        self._options = options
        self.unenforced: dict[str, None] = {}

    def read(self, schema: Place) -> Shape:
        """The shape of a schema's own keywords, which are all but `$ref` and `anyOf`."""
        shape = Shape()
        for keyword in schema.value:
            if handler := _HANDLERS.get(keyword):
                try:
                    handler(self, shape, schema[keyword], schema)
                except UnsupportedError as error:
                    self.waive(schema[keyword], error)
        return shape

    def waive(self, keyword: Place, error: UnsupportedError) -> None:
        if self._options.strict:
            raise UnsupportedError(
                f"{error}, or pass strict=False to leave it unenforced"
            ) from None
        self.unenforced[keyword.pointer] = None

    def _type(self, shape: Shape, keyword: Place, schema: Place) -> None:
        names = keyword.value
        shape.types = 0
        for name in names if isinstance(names, list | tuple) else (names,):
            if not isinstance(name, str) or name not in _TYPES:
                raise keyword.invalid(f"{name!r} is not one of {', '.join(_TYPES)}")
            shape.types |= _TYPES[name]

    def _values(self, shape: Shape, keyword: Place, schema: Place) -> None:
        values = [keyword.value] if keyword.key == "const" else _array(keyword)
        if not all(type(value) is str for value in values):
            try:
                json.dumps(values, allow_nan=False)
            except (TypeError, ValueError) as error:
                raise keyword.invalid(f"expected JSON values ({error})") from None
        known = shape.values
        shape.values = {}
        for value in values:
            if known is None or identity(value) in known:
                shape.values.setdefault(identity(value), value)

    def _count(self, shape: Shape, keyword: Place, schema: Place) -> None:
        count = keyword.value
        is_integer = type(count) is int or (type(count) is float and count.is_integer())
        if not is_integer or count < 0:
            raise keyword.invalid(f"expected an integer from 0, got {count!r}")
        setattr(shape, _COUNTS[str(keyword.key)], int(count))

    def _bound(self, shape: Shape, keyword: Place, schema: Place) -> None:
        name, value = str(keyword.key), keyword.value
        is_exclusive = name.startswith("exclusive")
        if is_exclusive and isinstance(value, bool):  # Draft 4: it qualifies its sibling.
            return
        if type(value) is not int and (type(value) is not float or math.isnan(value)):
            raise keyword.invalid(f"expected a number, got {value!r}")
        is_exclusive = is_exclusive or schema.value.get("exclusive" + name.title()) is True
        if name.endswith("inimum"):
            shape.minimums += (Bound(value, is_exclusive),)
        else:
            shape.maximums += (Bound(value, is_exclusive),)

    def _pattern(self, shape: Shape, keyword: Place, schema: Place) -> None:
        if not isinstance(keyword.value, str):
            raise keyword.invalid("expected a string")
        try:
            shape.patterns += (ecma.lower(keyword.value, self._options.is_python_type),)
        except UnsupportedError as error:
            raise keyword.unsupported(str(error)) from None
        except GrammarError as error:
            raise type(error)(f"at {keyword.pointer}: {error}") from None

    def _format(self, shape: Shape, keyword: Place, schema: Place) -> None:
        name = keyword.value
        if not isinstance(name, str):
            raise keyword.invalid("expected a string")
        is_checked = self._options.is_python_type and name not in _FREE_PYDANTIC_FORMATS
        if name in _STANDARD_FORMATS or is_checked:
            raise keyword.unsupported(f"the format {name!r} is not supported; use a pattern")

    def _hidden_check(self, shape: Shape, keyword: Place, schema: Place) -> None:
        if self._options.is_python_type:
            raise keyword.unsupported(f"pydantic checks {keyword.value}; use a plainer type")

    def _prefix_items(self, shape: Shape, keyword: Place, schema: Place) -> None:
        # Before 2020-12, and where `items` is a list, `items` covers these positions too.
        others = schema.value.get("items")
        if isinstance(others, list | tuple) and keyword.key != "items":
            raise keyword.invalid("it cannot stand beside a list of items")
        shared: Schema = (schema["items"],) if others is not None and self._draft < 2020 else ()
        shape.prefix_items = tuple((keyword[i], *shared) for i in range(len(_array(keyword))))

    def _items(self, shape: Shape, keyword: Place, schema: Place) -> None:
        if not isinstance(keyword.value, list | tuple):
            shape.items = (keyword,)
            return
        shape.prefix_items = tuple((keyword[index],) for index in range(len(keyword.value)))
        if "additionalItems" in schema.value:
            shape.items = (schema["additionalItems"],)

    def _properties(self, shape: Shape, keyword: Place, schema: Place) -> None:
        if not isinstance(keyword.value, dict) or not _all_strings(keyword.value):
            raise keyword.invalid("expected an object of schemas")
        shape.properties = {key: (keyword[key],) for key in keyword.value}

    def _required(self, shape: Shape, keyword: Place, schema: Place) -> None:
        if not isinstance(keyword.value, list | tuple) or not _all_strings(keyword.value):
            raise keyword.invalid("expected an array of property names")
        shape.required = dict.fromkeys(keyword.value)

    def _additional_properties(self, shape: Shape, keyword: Place, schema: Place) -> None:
        shape.other_properties = (keyword,)

    def _unsupported(self, shape: Shape, keyword: Place, schema: Place) -> None:
        name = str(keyword.key)
        if name not in _WITHOUT_EFFECT or keyword.value != _WITHOUT_EFFECT[name]:
            raise keyword.unsupported(f"the keyword {name} is not supported; remove it")


def _array(keyword: Place) -> list[Any] | tuple[Any, ...]:
    if not isinstance(keyword.value, list | tuple):
        raise keyword.invalid("expected an array")
    return keyword.value


def _all_strings(names: Any) -> bool:
    return all(type(name) is str for name in names)


_HANDLERS: dict[str, Callable[[KeywordReader, Shape, Place, Place], None]] = {
    "type": KeywordReader._type,
    "enum": KeywordReader._values,
    "const": KeywordReader._values,
    "pattern": KeywordReader._pattern,
    "format": KeywordReader._format,
    HIDDEN_CHECK: KeywordReader._hidden_check,
    "prefixItems": KeywordReader._prefix_items,
    "items": KeywordReader._items,
    "properties": KeywordReader._properties,
    "required": KeywordReader._required,
    "additionalProperties": KeywordReader._additional_properties,
    **dict.fromkeys(_COUNTS, KeywordReader._count),
    **dict.fromkeys(("minimum", "exclusiveMinimum"), KeywordReader._bound),
    **dict.fromkeys(("maximum", "exclusiveMaximum"), KeywordReader._bound),
    **dict.fromkeys(_UNSUPPORTED.split(), KeywordReader._unsupported),
}
OWN_KEYWORDS = _HANDLERS.keys()
