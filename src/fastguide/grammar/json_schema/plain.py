"""A short way for the subschemas that most schemas consist of. They need no shapes.

Each method returns None for anything else, and for anything wrong, which the long way reports.
"""

import functools
import marshal
from collections.abc import Callable
from typing import Any

from fastguide.errors import GrammarError
from fastguide.grammar.json_schema import shapes, syntax
from fastguide.grammar.json_schema.context import allows_point
from fastguide.grammar.json_schema.keywords import KeywordReader
from fastguide.grammar.json_schema.normaliser import SIGNIFICANT
from fastguide.grammar.json_schema.options import Options
from fastguide.grammar.json_schema.places import Place, Scope
from fastguide.grammar.json_schema.references import Registry
from fastguide.grammar.json_schema.scalars import scalar_options
from fastguide.grammar.json_schema.shapes import Schema, Shape
from fastguide.ir import expression as ex
from fastguide.ir import kinds
from fastguide.ir.expression import Expression

_SCALAR_KEYWORDS = frozenset(
    (
        *("type", "format", "pattern", "minLength", "maxLength", "multipleOf"),
        *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"),
    )
)
_OBJECT_KEYWORDS = frozenset(("type", "properties", "required", "additionalProperties"))
_ARRAY_KEYWORDS = frozenset(("type", "items", "minItems", "maxItems"))
_SCALAR_TYPES = {
    "string": shapes.STRING,
    "integer": shapes.INTEGER,
    "number": shapes.NUMBER,
    "boolean": shapes.BOOLEAN,
    "null": shapes.NULL,
}
_MAX_KEPT_BYTES = 1024
_EXACT_MARSHAL = 2  # Later versions write equal values differently, by whether they are shared.


@functools.cache
def scalars(allows_point: bool) -> dict[str, Expression]:
    return {
        name: scalar_options(Shape(types=types), allows_point)[0]
        for name, types in _SCALAR_TYPES.items()
    }


@functools.lru_cache(maxsize=1024)
def _constrained_scalar(
    keywords: bytes, draft: int, allows_point: bool, is_python_type: bool
) -> Expression | None:
    options = Options("compact", None, "schema", None, True, is_python_type)
    schema = Place(marshal.loads(keywords), None, "", Scope(draft, {}, is_foreign=False))
    try:
        shape = KeywordReader(Registry(True, {}), options).read(schema)
        if shape.types & (shapes.ARRAY | shapes.OBJECT):
            return None
        return ex.union(*scalar_options(shape, allows_point))
    except GrammarError:
        return None


class Plain:
    def __init__(
        self, registry: Registry, options: Options, value: Callable[[Schema, int], Expression]
    ) -> None:
        self._registry, self._options, self._value = registry, options, value
        self._style = syntax.STYLES[options.whitespace]

    def scalar(self, value: Any, scope: Scope) -> Expression | None:
        """Scalar types with their constraints, or a list of strings."""
        if type(value) is not dict or "nullable" in value:
            return None
        name, keywords = value.get("type"), SIGNIFICANT.intersection(value)
        if name == "object" or name == "array":
            return None
        if name == "string" and len(keywords) == 1:
            return syntax.ANY_STRING
        if "enum" in keywords:
            is_bare = len(keywords) == (2 if name == "string" else 1)
            if is_bare and type(listed := value["enum"]) is list and {*map(type, listed)} == {str}:
                return self._style.strings(listed)
        if not name or not keywords <= _SCALAR_KEYWORDS:
            return None
        with_point = allows_point(self._registry, self._options)
        if len(keywords) == 1 and type(name) is str:
            return scalars(with_point).get(name)
        packed = marshal.dumps({each: value[each] for each in keywords}, _EXACT_MARSHAL)
        if scope.is_wide or len(packed) > _MAX_KEPT_BYTES:
            return None
        return _constrained_scalar(packed, scope.draft, with_point, self._options.is_python_type)

    def container(self, place: Place, depth: int) -> Expression | None:
        """An object with only its properties listed, or an array with one schema for its items.

        `depth` is that of its parts.
        """
        value = place.value
        if type(value) is not dict or "nullable" in value:
            return None
        name, keywords = value.get("type"), SIGNIFICANT.intersection(value)
        if "$id" in value and place.parent:
            place = self._registry.enter(place)
        if name == "object" and keywords <= _OBJECT_KEYWORDS:
            return self._object(place, depth)
        if name == "array" and keywords <= _ARRAY_KEYWORDS:
            return self._array(place, depth)
        return None

    def _array(self, place: Place, depth: int) -> Expression | None:
        value = place.value
        items, low, high = value.get("items"), value.get("minItems", 0), value.get("maxItems")
        if type(low) is not int or not 0 <= low < kinds.UNBOUNDED:
            return None
        if "maxItems" in value and (type(high) is not int or high < max(low, 1)):
            return None
        if "items" not in value:
            return ex.items(self._style.brackets, self._value((), depth), low, high)
        if type(items) is not dict:
            return None
        item = self.scalar(items, place.scope) or self._value((place["items"],), depth)
        return ex.items(self._style.brackets, item, low, high)

    def _object(self, place: Place, depth: int) -> Expression | None:
        value, scope, options = place.value, place.scope, self._options
        properties, required = value.get("properties", {}), value.get("required", [])
        if type(properties) is not dict or type(required) is not list:
            return None
        if options.key_order != "schema" or {*map(type, properties), *map(type, required)} - {str}:
            return None
        if not (needed := set(required)) <= properties.keys():
            return None
        is_closed = "properties" in value and options.closes_objects
        extras = value.get("additionalProperties", not is_closed)
        if type(extras) is not bool and type(extras) is not dict:
            return None
        parent, scalar = Place(properties, place, "properties", scope), self.scalar
        named = {
            key: scalar(each, scope) or self._value((Place(each, parent, key, scope),), depth)
            for key, each in properties.items()
        }
        unnamed = ex.NOTHING
        if extras is not False:
            unnamed = self._value(() if extras is True else (place["additionalProperties"],), depth)
        return self._style.in_order(named, needed, unnamed=unnamed)
