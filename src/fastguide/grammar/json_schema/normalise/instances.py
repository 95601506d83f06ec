"""Testing a value against a schema: an `enum` member, or a key that a schema names."""

from collections.abc import Callable

from fastguide.automaton.queries import matcher_of
from fastguide.grammar.input.files import Json, JsonArray, JsonObject
from fastguide.grammar.json_schema.normalise import costs, shapes
from fastguide.grammar.json_schema.normalise.normaliser import Normaliser
from fastguide.grammar.json_schema.normalise.shapes import (
    Condition,
    Rule,
    Schema,
    Shape,
    Tally,
    identity,
)
from fastguide.grammar.json_schema.numbers import Bound, as_written
from fastguide.ir.expression import Expression

_LISTING = {"types", "values"}
_MAX_MATCHERS = 128  # Each holds an automaton.


class Validator:
    def __init__(self, normaliser: Normaliser) -> None:
        self._normaliser = normaliser
        self._charge = normaliser.charge
        self._matchers: dict[Expression, Callable[[str], bool]] = {}
        self._verdicts: dict[tuple[Expression, str], bool] = {}

    def is_valid(self, value: Json, schema: Schema) -> bool:
        for term in schema:
            if not any(self.fits(value, shape) for shape in self._normaliser.shapes((term,))):
                return False
        return True

    def values_of(self, shape: Shape) -> list[Json]:
        """The `enum` members that the shape's other constraints allow."""
        values = (shape.values or {}).values()
        self._charge(costs.of_values(values))
        if vars(shape).keys() <= _LISTING:
            return [value for value in values if shape.types & self.type_of(value)]
        return [value for value in values if self.fits(value, shape)]

    def member(self, shape: Shape, key: str) -> Schema:
        """What the value under a key must satisfy."""
        schema = shape.properties.get(key, ()) if shape.properties else ()
        if shape.implied:
            schema += shape.implied.get(key, ())
        for rule in shape.rules:
            if self.covers(rule, key):
                schema += rule.values
        return schema

    def covers(self, rule: Rule, key: str) -> bool:
        self._charge(1)
        return key not in rule.exempt and self.is_valid(key, rule.keys)

    def fits(self, value: Json, shape: Shape) -> bool:
        self._charge(4 + len(shape.minimums) + len(shape.maximums) + (len(shape.required) >> 3))
        kind = self.type_of(value)
        if not shape.types & kind:
            return False
        if shape.values is not None and identity(value) not in shape.values:
            return False
        if type(value) is str:
            fits = self._string_fits(value, shape)
        elif type(value) is list or type(value) is tuple:
            fits = self._array_fits(value, shape)
        elif type(value) is dict:
            fits = self._object_fits(value, shape)
        elif type(value) is int or type(value) is float:
            fits = _number_fits(value, shape)
        else:
            fits = True
        return fits and all(self._meets(value, condition) for condition in shape.conditions)

    def matches(self, pattern: Expression, value: str) -> bool:
        self._charge(1)
        if (pattern, value) not in self._verdicts:
            self._charge(20 + len(value))
            if pattern not in self._matchers:
                self._charge(costs.NEW_AUTOMATON)
                if len(self._matchers) == _MAX_MATCHERS:
                    del self._matchers[next(iter(self._matchers))]
                self._matchers[pattern] = matcher_of(pattern)
            self._verdicts[pattern, value] = self._matchers[pattern](value)
        return self._verdicts[pattern, value]

    def type_of(self, value: Json) -> int:
        if isinstance(value, float):
            is_integer = value.is_integer() and self._normaliser.registry.root.scope.draft > 4
            return shapes.INTEGER if is_integer else shapes.FRACTION
        return _TYPES[type(value)]

    def _meets(self, value: Json, condition: Condition) -> bool:
        self._normaliser.spend(1)
        if self.is_valid(value, condition.test) and self.is_valid(value, condition.then):
            return True
        fails = not self.is_valid(value, condition.countertest)
        return fails and self.is_valid(value, condition.otherwise)

    def _string_fits(self, value: str, shape: Shape) -> bool:
        if not _within(len(value), shape.min_length, shape.max_length) or value in shape.excluded:
            return False
        return all(self.matches(pattern, value) for pattern in shape.patterns)

    def _array_fits(self, items: JsonArray, shape: Shape) -> bool:
        def count(tally: Tally) -> int:
            return sum(self.is_valid(item, tally.schema) for item in items[tally.start :])

        self._charge(len(items))
        return (
            _within(len(items), shape.min_items, shape.max_items)
            and (not shape.unique or len(set(map(identity, items))) == len(items))
            and all(self.is_valid(item, shape.item(i)) for i, item in enumerate(items))
            and all(count(tally) >= tally.limit for tally in shape.at_least)
            and all(count(tally) <= tally.limit for tally in shape.at_most)
        )

    def _object_fits(self, members: JsonObject, shape: Shape) -> bool:
        def is_witnessed(rule: Rule) -> bool:
            keys = (key for key in members if self.covers(rule, key))
            return any(self.is_valid(members[key], rule.values) for key in keys)

        return (
            _within(len(members), shape.min_properties, shape.max_properties)
            and all(key in members for key in (*shape.required, *shape.present))
            and all(self.is_valid(value, self.member(shape, key)) for key, value in members.items())
            and all(map(is_witnessed, shape.witnesses))
        )


_TYPES = {
    type(None): shapes.NULL,
    bool: shapes.BOOLEAN,
    int: shapes.INTEGER,
    str: shapes.STRING,
    list: shapes.ARRAY,
    tuple: shapes.ARRAY,
    dict: shapes.OBJECT,
}


def _within(count: int, low: int, high: int | None) -> bool:
    return low <= count and (high is None or count <= high)


def _number_fits(value: float, shape: Shape) -> bool:
    return (
        value not in shape.excluded
        and all(_is_above(value, bound) for bound in shape.minimums)
        and all(_is_above(-value, Bound(-limit, is_open)) for limit, is_open in shape.maximums)
        and (shape.step is None or as_written(value) % shape.step == 0)
        and all(as_written(value) % step != 0 for step in shape.avoided_steps)
    )


def _is_above(value: float, bound: Bound) -> bool:
    return value > bound.value if bound.is_exclusive else value >= bound.value
