"""A short way for the subschemas that most schemas consist of. They need no shapes.

`Plain.lower` returns None for anything else, and for anything wrong, which the long way reports.
"""

import itertools
import marshal
from collections.abc import Callable

from fastguide.caches import memoize
from fastguide.errors import GrammarError
from fastguide.grammar.input.files import Json, JsonObject
from fastguide.grammar.json_schema import syntax
from fastguide.grammar.json_schema.lower.context import allows_point, inside, scalar_options
from fastguide.grammar.json_schema.normalise import costs, shapes
from fastguide.grammar.json_schema.normalise.key_order import keys_in_turn
from fastguide.grammar.json_schema.normalise.keywords import TYPES, KeywordReader
from fastguide.grammar.json_schema.normalise.normaliser import IN_PLACE, SIGNIFICANT, Normaliser
from fastguide.grammar.json_schema.normalise.shapes import Schema, Shape
from fastguide.grammar.json_schema.options import Options
from fastguide.grammar.json_schema.resolve.places import Place, Scope
from fastguide.grammar.json_schema.resolve.references import Registry
from fastguide.ir import expression as ex, kinds
from fastguide.ir.expression import Expression

_SCALAR_KEYWORDS = frozenset(
    (
        *("type", "format", "pattern", "minLength", "maxLength", "multipleOf"),
        *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"),
    )
)
_OBJECT_KEYWORDS = frozenset(("type", "properties", "required", "additionalProperties"))
_ARRAY_KEYWORDS = frozenset(("type", "items", "minItems", "maxItems"))
_SCALAR_TYPES = {name: TYPES[name] for name in ("string", "integer", "number", "boolean", "null")}
_EVERY_TYPE = ["string", "number", "boolean", "null", "array", "object"]
_BEYOND_TYPE = SIGNIFICANT - {"type"} | {"nullable"}
_MAX_NESTING = 6  # On one path. Further parts go through `value`, which spares Python's stack.
_MAX_KEPT_BYTES = 1024
_EXACT_MARSHAL = 2  # Later versions write equal values differently, by whether they are shared.


@syntax.once_for_each_style
def scalars(style: syntax.Style) -> dict[bool, dict[str, Expression]]:
    """Each scalar type with no constraint, by whether an integer may have a point."""
    return {
        allows_point: {
            name: scalar_options(Shape(types=types), allows_point, style)[0]
            for name, types in _SCALAR_TYPES.items()
        }
        for allows_point in (False, True)
    }


@memoize(maxsize=1024)
def _read_scalar(
    keywords: bytes, draft: int, allows_point: bool, is_python_type: bool, style: syntax.Style
) -> tuple[Expression | None, int]:
    """The expression for a scalar's keywords, or None, and the work that reading them takes."""
    options = Options("compact", is_python_type=is_python_type)
    schema = Place(marshal.loads(keywords), None, "", Scope(draft, {}, is_foreign=False))
    registry = Registry(True, {})
    try:
        shape = KeywordReader(registry, options).read(schema)
        if shape.types & (shapes.ARRAY | shapes.OBJECT):
            return None, 0
        costs.charge_for_lowering(registry.meter, shape)
        return ex.union(*scalar_options(shape, allows_point, style)), registry.meter.spent
    except GrammarError:
        return None, 0


class Plain:
    """`value` lowers any schema. Parts that cannot be on a cycle need not go through it."""

    def __init__(
        self,
        normaliser: Normaliser,
        options: Options,
        style: syntax.Style,
        value: Callable[[Schema, int], Expression],
    ) -> None:
        self._normaliser = normaliser
        self._options = options
        self._value = value
        self._registry = normaliser.registry
        self._style = style
        self._scalars = scalars(style)
        self._scalars_read: dict[tuple[bytes, int, bool], Expression | None] = {}
        self._charge = normaliser.charge
        self._nesting = 0
        self._parts: dict[tuple[int, Scope, int], Expression] = {}

    def lower(self, place: Place, depth: int) -> Expression | None:
        """Lower a schema, or return None. `depth` is how many more arrays and objects may open."""
        value = place.value
        if type(value) is not dict or "nullable" in value:
            return None
        if "$id" in value and place.parent:
            place = self._registry.enter(place)
        self._charge(12 + (len(value) >> 3))
        name = value.get("type")
        keywords = SIGNIFICANT.intersection(value)
        if depth and name == "object" and keywords <= _OBJECT_KEYWORDS:
            return self._object(place, inside(depth)) if self._has_plain_members(value) else None
        if depth and name == "array" and keywords <= _ARRAY_KEYWORDS:
            return self._array(place, inside(depth)) if _has_plain_items(value) else None
        if not keywords:
            return self._value((), depth)
        if "enum" in keywords:
            is_bare = len(keywords) == (2 if name == "string" else 1)
            listed = place.keywords["enum"]
            is_plain = is_bare and type(listed) is list and {*map(type, listed)} == {str}
            if not is_plain:
                return None
            self._charge(len(listed) + (sum(map(len, listed)) >> 4))
            return self._style.strings(listed)
        if "anyOf" in keywords:
            return self._any_of(place, depth) if len(keywords) == 1 else None
        if self._options.is_xgrammar and (not name or "pattern" in keywords):
            return None  # It reads these otherwise.
        if name and keywords <= _SCALAR_KEYWORDS and (scalar := self._scalar(place, keywords)):
            return scalar
        return self._several_types(place, keywords, depth) if depth else None

    def _part(self, value: Json, parent: Place, key: str, depth: int) -> Expression:
        name = value.get("type") if type(value) is dict and _BEYOND_TYPE.isdisjoint(value) else None
        if type(name) is str and name in _SCALAR_TYPES:
            with_point = name != "integer" or allows_point(self._registry, self._options)
            return self._scalars[with_point][name]
        if known := self._parts.get(identity := (id(value), parent.scope, depth)):
            return known  # A schema that was built in Python can hold one dict many times.
        place = Place(value, parent, key, parent.scope)
        expression = None
        if self._nesting < _MAX_NESTING and type(value) is dict and "$ref" not in value:
            self._nesting += 1
            expression = self.lower(place, depth)
            self._nesting -= 1
        self._parts[identity] = expression = expression or self._value((place,), depth)
        return expression

    def _scalar(self, place: Place, keywords: frozenset[str]) -> Expression | None:
        packed = marshal.dumps({name: place.keywords[name] for name in keywords}, _EXACT_MARSHAL)
        if place.scope.is_wide or len(packed) > _MAX_KEPT_BYTES:
            return None
        with_point = allows_point(self._registry, self._options)
        key = (packed, place.scope.draft, with_point)
        if key not in self._scalars_read:
            is_python_type = self._options.is_python_type
            self._scalars_read[key], work = _read_scalar(*key, is_python_type, self._style)
            self._charge(work)
        return self._scalars_read[key]

    def _any_of(self, place: Place, depth: int) -> Expression | None:
        """A branch that applies other schemas in place could be on a cycle that is an error."""
        if type(place.keywords["anyOf"]) is not list or not place.keywords["anyOf"]:
            return None
        self._charge(6 * len(place.keywords["anyOf"]))
        branches = [self._normaliser.simplify((each,))[1] for each in place["anyOf"].elements()]
        for term in itertools.chain(*branches):
            if type(term) is not Place or type(term.value) is not dict:
                return None
            if not IN_PLACE.isdisjoint(term.value):
                return None
        return ex.union(*[self._value(branch, depth) for branch in branches])

    def _several_types(
        self, place: Place, keywords: frozenset[str], depth: int
    ) -> Expression | None:
        names = place.keywords.get("type", _EVERY_TYPE)
        if type(names) is not list or {*map(type, names)} != {str} or set(names) - TYPES.keys():
            return None
        if "object" in names:
            keywords -= _OBJECT_KEYWORDS
        if keywords - (_ARRAY_KEYWORDS if "array" in names else {"type"}):
            return None
        if not self._has_plain_members(place.keywords) or not _has_plain_items(place.keywords):
            return None
        bare = self._scalars[allows_point(self._registry, self._options)]
        options = [bare[name] for name in names if name in bare]
        options += [self._array(place, inside(depth))] if "array" in names else []
        options += [self._object(place, inside(depth))] if "object" in names else []
        return ex.union(*options)

    def _array(self, place: Place, depth: int) -> Expression:
        value = place.keywords
        item = self._part(value.get("items", True), place, "items", depth)
        return self._style.items(item, value.get("minItems", 0), value.get("maxItems"))

    def _has_plain_members(self, value: JsonObject) -> bool:
        properties = value.get("properties", {})
        required = value.get("required", [])
        if type(properties) is not dict or type(required) is not list:
            return False
        if not {*map(type, properties), *map(type, required)} <= {str}:
            return False
        return self._options.key_order != "any" and properties.keys() >= set(required)

    def _object(self, place: Place, depth: int) -> Expression:
        value = place.keywords
        part = self._part
        parent = Place(value.get("properties", {}), place, "properties", place.scope)
        self._charge(5 * len(parent.keywords) + (sum(map(len, parent.keywords)) >> 4))
        named = {key: part(each, parent, key, depth) for key, each in parent.keywords.items()}
        is_closed = "properties" in value and self._options.closes_objects
        if type(extras := value.get("additionalProperties", not is_closed)) is bool:
            unnamed = self._value((), depth) if extras else ex.NOTHING
        else:
            unnamed = part(extras, place, "additionalProperties", depth)
        required = set(listed := value.get("required", ()))
        if self._options.key_order == "required":
            in_turn = set(keys_in_turn(place, listed)) if listed else required
            return self._style.required_in_order(named, required, in_turn, unnamed=unnamed)
        if extras is True and place.parent is None and not required:
            return self._style.open_document(named, unnamed)
        return self._style.in_order(named, required, unnamed=unnamed)


def _has_plain_items(value: JsonObject) -> bool:
    low = value.get("minItems", 0)
    high = value.get("maxItems", kinds.UNBOUNDED)
    if type(low) is not int or type(high) is not int or not 0 <= low < kinds.UNBOUNDED:
        return False
    return high >= max(low, 1) and type(value.get("items", True)) in (dict, bool)
