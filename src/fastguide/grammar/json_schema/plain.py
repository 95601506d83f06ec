"""A short way for the subschemas that most schemas consist of. They need no shapes.

Each function returns None for anything else, and for anything wrong, which the long way reports.
"""

import functools
from typing import Any

from fastguide.grammar.json_schema import shapes, syntax
from fastguide.grammar.json_schema.context import Context
from fastguide.grammar.json_schema.normaliser import SIGNIFICANT
from fastguide.grammar.json_schema.places import Place
from fastguide.grammar.json_schema.scalars import number_spellings
from fastguide.grammar.json_schema.shapes import Shape
from fastguide.ir import expression as ex
from fastguide.ir.expression import Expression

_OBJECT_KEYWORDS = frozenset(("type", "properties", "required", "additionalProperties"))
_ARRAY_KEYWORDS = frozenset(("type", "items"))


@functools.cache
def scalars(allows_point: bool) -> dict[str, Expression]:
    integers, numbers = (Shape(types=types) for types in (shapes.INTEGER, shapes.NUMBER))
    return {
        "string": syntax.ANY_STRING,
        "integer": ex.text(number_spellings(integers, allows_point)),
        "number": ex.text(number_spellings(numbers, allows_point=True)),
        "boolean": syntax.BOOLEAN,
        "null": syntax.NULL,
    }


def scalar(context: Context, value: Any) -> Expression | None:
    """One scalar type, or a list of strings."""
    if type(value) is not dict or type(name := value.get("type")) is not str or "nullable" in value:
        return None
    count = len(SIGNIFICANT.intersection(value))
    if count == 1:
        return syntax.ANY_STRING if name == "string" else scalars(context.allows_point()).get(name)
    strings = value.get("enum") if name == "string" and count == 2 else None
    if type(strings) is list and set(map(type, strings)) == {str}:
        return context.style.strings(strings)
    return None


def container(context: Context, place: Place, depth: int) -> Expression | None:
    """An object with only its properties listed, or an array with only its items described.

    `depth` is that of its parts.
    """
    value = place.value
    if type(value) is not dict or "nullable" in value:
        return None
    name, keywords = value.get("type"), SIGNIFICANT.intersection(value)
    if "$id" in value and place.parent:
        place = context.algebra.normaliser.registry.enter(place)
    if name == "object" and keywords <= _OBJECT_KEYWORDS and context.options.key_order == "schema":
        return _object(context, place, depth)
    if name == "array" and keywords == _ARRAY_KEYWORDS and type(value["items"]) is dict:
        item = scalar(context, value["items"]) or context.value((place["items"],), depth)
        style = context.style
        more = ex.repeat(ex.concat(style.comma, item))
        return style.array(ex.concat(item, more, style.close_array), may_be_empty=True)
    return None


def _object(context: Context, place: Place, depth: int) -> Expression | None:
    value, style = place.value, context.style
    properties, required = value.get("properties"), value.get("required", [])
    is_open = value.get("additionalProperties", not context.options.closes_objects)
    if type(properties) is not dict or type(required) is not list or type(is_open) is not bool:
        return None
    if not {*map(type, properties), *map(type, required)} <= {str}:
        return None
    if not (needed := set(required)) <= properties.keys():
        return None
    parent, others = place["properties"], ex.NOTHING
    named = {
        key: scalar(context, each) or context.value((Place(each, parent, key, place.scope),), depth)
        for key, each in properties.items()
    }
    if is_open:
        keys = ex.complement(ex.words(filter(syntax.is_text, named)))
        others = style.members(style.member(keys, context.value((), depth)))
    return style.object(style.in_order(named, needed, others), not needed)
