"""Reading the keywords of one schema object into a shape, and checking their values.

These are the keywords that test the value itself, or lead into its items and members.
"""

import json
import math
from collections.abc import Callable, Sequence
from typing import ClassVar

from fastguide.caches import memoize
from fastguide.errors import GrammarError, Option, UnsupportedError, with_context, with_option
from fastguide.grammar.input.files import Json, are_strings
from fastguide.grammar.json_schema import formats
from fastguide.grammar.json_schema.multiples import is_enforceable
from fastguide.grammar.json_schema.normalise import costs, shapes
from fastguide.grammar.json_schema.normalise.key_order import keys_in_turn
from fastguide.grammar.json_schema.normalise.scalars import needs_no_escapes, number_spellings
from fastguide.grammar.json_schema.normalise.shapes import (
    NEVER,
    Rule,
    Schema,
    Shape,
    Tally,
    failing,
    identity,
)
from fastguide.grammar.json_schema.numbers import Bound, as_written
from fastguide.grammar.json_schema.options import (
    ANY_ORDER,
    HIDDEN_CHECK,
    JSON_TEXT,
    NUMBER_TEXT,
    Options,
)
from fastguide.grammar.json_schema.resolve.places import UNDECLARED, Place
from fastguide.grammar.json_schema.resolve.references import Registry
from fastguide.grammar.regex import ecma
from fastguide.ir import expression as ex
from fastguide.ir.expression import Expression

_complement = memoize(maxsize=512)(ex.complement)  # One object, so it compares equal.

TYPES = {
    "null": shapes.NULL,
    "boolean": shapes.BOOLEAN,
    "integer": shapes.INTEGER,
    "number": shapes.NUMBER,
    "string": shapes.STRING,
    "array": shapes.ARRAY,
    "object": shapes.OBJECT,
}
_MAX_INTEGER_BITS = 14_000  # Python writes out no integer that is much longer.
_COUNTS = {
    "minLength": "min_length",
    "maxLength": "max_length",
    "minItems": "min_items",
    "maxItems": "max_items",
    "minProperties": "min_properties",
    "maxProperties": "max_properties",
}


class KeywordReader:
    def __init__(self, registry: Registry, options: Options) -> None:
        self._keyword = registry.keyword
        self._meter = registry.meter
        self._options = options
        self.unenforced: dict[str, None] = {}
        self.json_text: Callable[[Place], Expression] | None = None
        """The texts of a schema's values, for Python types. Only the lowering can write them."""

    def read(self, schema: Place) -> Shape:
        shape = Shape()
        self._meter.charge(12 + 2 * len(schema.keywords))
        for name in schema.keywords:
            if (handler := self.HANDLERS.get(name)) and (keyword := self._keyword(schema, name)):
                self._check_size(keyword)
                try:
                    handler(self, shape, keyword, schema)
                except UnsupportedError as error:
                    self.waive(keyword, error)
                    if schema.scope.is_wide:  # So that its negation, too, forbids nothing.
                        return Shape(types=0)
        return shape

    def _check_size(self, keyword: Place) -> None:
        value = keyword.value
        if type(value) is dict or type(value) is list or type(value) is tuple:
            self._meter.charge(len(value))
        elif type(value) is int and value.bit_length() > _MAX_INTEGER_BITS:
            raise keyword.invalid("the number has too many digits")

    def waive(self, keyword: Place, error: UnsupportedError) -> None:
        if self._options.strict:
            lenient = Option("strict", False)
            raise with_option(error, f"pass {lenient} to leave it unenforced", lenient) from None
        self.unenforced[keyword.pointer] = None

    def regex(self, pattern: Json, place: Place) -> Expression:
        if not isinstance(pattern, str):
            raise place.invalid("expected a string")
        self._meter.charge_once(pattern, costs.of_pattern(pattern))
        try:
            return ecma.lower(pattern, self._options.is_python_type)
        except UnsupportedError as error:
            raise place.refusing(error) from None
        except GrammarError as error:
            raise with_context(error, f"at {place.pointer}", place.pointer) from None

    def key_patterns(self, schema: Place) -> list[tuple[Expression, Place]]:
        """The patterns of `patternProperties`, each with its subschema."""
        if "patternProperties" not in schema.keywords:
            return []
        found = []
        for pattern, place in schema["patternProperties"].members().items():
            self._meter.charge(4)
            try:
                found.append((self.regex(pattern, place), place))
            except UnsupportedError as error:
                self.waive(place, error)
                found.append((ex.ANY_TEXT, Place(True, schema, place.key, place.scope)))
        return found

    def _type(self, shape: Shape, keyword: Place, schema: Place) -> None:
        names = keyword.value
        types = 0
        for name in names if isinstance(names, list | tuple) else (names,):
            if not isinstance(name, str) or name not in TYPES:
                raise keyword.invalid(_not_a_type(name))
            types |= TYPES[name]
        if "nullable" in schema.keywords and schema.scope.draft == UNDECLARED:
            types |= shapes.NULL if _flag(schema["nullable"]) else 0
        shape.types &= types

    def _values(self, shape: Shape, keyword: Place, schema: Place) -> None:
        values = [keyword.value] if keyword.key == "const" else keyword.value
        if not isinstance(values, list | tuple):
            raise keyword.invalid("expected an array")
        if not are_strings(values):
            try:
                json.dumps(values, allow_nan=False)
            except (TypeError, ValueError) as error:
                raise keyword.invalid(f"expected JSON values ({error})") from None
        self._meter.charge(costs.of_values(values))
        known = shape.values
        shape.values = {}
        for value in values:
            if known is None or identity(value) in known:
                shape.values.setdefault(identity(value), value)

    def _count(self, shape: Shape, keyword: Place, schema: Place) -> None:
        name = _COUNTS[str(keyword.key)]
        count = _count(keyword)
        known = getattr(shape, name)  # A format may have set a length.
        setattr(shape, name, min(count, known) if known else count)

    def _bound(self, shape: Shape, keyword: Place, schema: Place) -> None:
        name = str(keyword.key)
        value = keyword.value
        is_exclusive = name.startswith("exclusive")
        if is_exclusive and isinstance(value, bool):  # Draft 4: it qualifies its sibling.
            return
        if type(value) is not int and (type(value) is not float or math.isnan(value)):
            raise keyword.invalid(f"expected a number, got {value!r}")
        is_exclusive = is_exclusive or schema.keywords.get("exclusive" + name.title()) is True
        if name.endswith("inimum"):
            shape.minimums += (Bound(value, is_exclusive),)
        else:
            shape.maximums += (Bound(value, is_exclusive),)

    def _multiple_of(self, shape: Shape, keyword: Place, schema: Place) -> None:
        value = keyword.value
        if (type(value) is not int and type(value) is not float) or not 0 < value < math.inf:
            raise keyword.invalid(f"expected a number above 0, got {value!r}")
        if not is_enforceable(as_written(value)):
            raise keyword.unsupported("it has too many significant digits", hint="use up to nine")
        shape.step = as_written(value)

    def _pattern(self, shape: Shape, keyword: Place, schema: Place) -> None:
        shape.patterns += (self.regex(keyword.value, keyword),)
        # Python types state their formats as patterns.
        if self._options.is_python_type and needs_no_escapes(shape.patterns[-1]):
            shape.is_unescaped = True

    def _format(self, shape: Shape, keyword: Place, schema: Place) -> None:
        if not isinstance(keyword.value, str):
            raise keyword.invalid("expected a string")
        if known := formats.FORMATS.get(keyword.value):
            is_wide = schema.scope.is_wide
            shape.patterns += (formats.lower(known.wide if is_wide else known.narrow),)
            if known.has_escapes and not is_wide:
                shape.escaped_formats += (known.narrow,)
            elif not is_wide:
                shape.is_unescaped = True
            if known.max_length and not is_wide:
                own = shape.max_length
                shape.max_length = known.max_length if own is None else min(own, known.max_length)
        elif keyword.value in formats.INTEGER_FORMATS and not schema.scope.is_wide:
            low, high = formats.INTEGER_FORMATS[keyword.value]
            shape.types &= ~shapes.FRACTION
            shape.minimums += (Bound(low, is_exclusive=False),)
            shape.maximums += (Bound(high, is_exclusive=False),)
            shape.is_machine_integer = True

    def _hidden_check(self, shape: Shape, keyword: Place, schema: Place) -> None:
        if self._options.is_python_type:
            raise keyword.unsupported(f"pydantic checks {keyword.value}", hint="use a plainer type")

    def _number_text(self, shape: Shape, keyword: Place, schema: Place) -> None:
        if self._options.is_python_type:
            shape.patterns += (number_spellings(self.read(keyword), allows_point=False),)
            shape.is_unescaped = True

    def _json_text(self, shape: Shape, keyword: Place, schema: Place) -> None:
        if self.json_text:
            shape.patterns += (self.json_text(keyword),)

    def _any_order(self, shape: Shape, keyword: Place, schema: Place) -> None:
        shape.has_any_order = True

    def _prefix_items(self, shape: Shape, keyword: Place, schema: Place) -> None:
        # Before 2020-12, `items` covers these positions too.
        others = schema.keywords.get("items")
        if isinstance(others, list | tuple):
            raise keyword.invalid("it cannot stand beside a list of items")
        is_shared = others is not None and schema.scope.draft < 2020
        shared: Schema = (schema["items"],) if is_shared else ()
        shape.prefix_items = tuple((item, *shared) for item in keyword.elements())

    def _items(self, shape: Shape, keyword: Place, schema: Place) -> None:
        if not isinstance(keyword.value, list | tuple):
            shape.items = (keyword,)
            return
        shape.prefix_items = tuple((item,) for item in keyword.elements())
        if "additionalItems" in schema.keywords:
            shape.items = (schema["additionalItems"],)

    def _contains(self, shape: Shape, keyword: Place, schema: Place) -> None:
        least, most = (
            self._keyword(schema, name) if name in schema.keywords else None
            for name in ("minContains", "maxContains")
        )
        # Where validators ignore a `minContains` of 0, they still want one such item.
        is_ignored = least is not None and least.scope.is_foreign and not keyword.scope.is_foreign
        if count := max(_count(least), is_ignored) if least else 1:
            shape.at_least = (Tally((keyword,), count),)
        if most:
            shape.at_most = (Tally((keyword.opposite(),), _count(most)),)

    def _unique_items(self, shape: Shape, keyword: Place, schema: Place) -> None:
        if _flag(keyword):
            shape.unique = keyword

    def _properties(self, shape: Shape, keyword: Place, schema: Place) -> None:
        shape.properties = {key: (place,) for key, place in keyword.members().items()}

    def _required(self, shape: Shape, keyword: Place, schema: Place) -> None:
        shape.required = key_list(keyword)
        shape.in_turn = dict.fromkeys(keys_in_turn(schema, shape.required))

    def _pattern_properties(self, shape: Shape, keyword: Place, schema: Place) -> None:
        found = self.key_patterns(schema)
        shape.declared_patterns = tuple(pattern for pattern, _ in found)
        shape.rules += tuple(
            Rule((Shape(patterns=(pattern,)),), (), (place,))
            for pattern, place in found
            if place.value is not True and place.value != {}
        )

    def _additional_properties(self, shape: Shape, keyword: Place, schema: Place) -> None:
        shape.speaks_of_extras = True
        if keyword.value is not True:
            names = schema.keywords.get("properties", ())
            keys = unmatched([pattern for pattern, _ in self.key_patterns(schema)])
            shape.rules += (Rule(keys, names, (keyword,)),)

    def _property_names(self, shape: Shape, keyword: Place, schema: Place) -> None:
        shape.rules += (Rule((failing((keyword,)),), (), NEVER),)

    HANDLERS: ClassVar[dict[str, Callable[["KeywordReader", Shape, Place, Place], None]]] = {
        "type": _type,
        "enum": _values,
        "const": _values,
        "multipleOf": _multiple_of,
        "pattern": _pattern,
        "format": _format,
        HIDDEN_CHECK: _hidden_check,
        NUMBER_TEXT: _number_text,
        JSON_TEXT: _json_text,
        ANY_ORDER: _any_order,
        "prefixItems": _prefix_items,
        "items": _items,
        "contains": _contains,
        "uniqueItems": _unique_items,
        "properties": _properties,
        "required": _required,
        "patternProperties": _pattern_properties,
        "additionalProperties": _additional_properties,
        "propertyNames": _property_names,
        **dict.fromkeys(_COUNTS, _count),
        **dict.fromkeys(("minimum", "exclusiveMinimum"), _bound),
        **dict.fromkeys(("maximum", "exclusiveMaximum"), _bound),
    }


def unmatched(patterns: Sequence[Expression]) -> Schema:
    """The keys that match none of the patterns."""
    return (Shape(patterns=tuple(map(_complement, patterns))),) if patterns else ()


def key_list(keyword: Place) -> dict[str, None]:
    keys = keyword.value
    if not isinstance(keys, list | tuple) or not are_strings(keys):
        raise keyword.invalid("expected an array of property names")
    return dict.fromkeys(keys)


def _not_a_type(name: Json) -> str:
    if isinstance(name, dict):
        return 'expected the name of a type; a field that is called "type" belongs in "properties"'
    if name is None:
        return 'expected the name of a type; write "null" in quotes, or leave the keyword out'
    advice = f'; write "type": "string", "format": "{name}"' if name in [*formats.FORMATS] else ""
    return f"{name!r} is not one of {', '.join(TYPES)}{advice}"


def _count(keyword: Place) -> int:
    count = keyword.value
    if (type(count) is int or (type(count) is float and count.is_integer())) and count >= 0:
        return int(count)
    raise keyword.invalid(f"expected an integer from 0, got {count!r}")


def _flag(keyword: Place) -> bool:
    if not isinstance(keyword.value, bool):
        raise keyword.invalid(f"expected true or false, got {keyword.value!r}")
    return keyword.value


OWN_KEYWORDS = frozenset(KeywordReader.HANDLERS)
