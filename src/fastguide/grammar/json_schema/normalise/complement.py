"""The ways in which a value can fail a shape. Each is a small shape of its own.

Only shapes that come straight from keywords are negated, so the constraints that negation itself
makes, such as witnesses and excluded values, need no opposite.
"""

from collections.abc import Callable, Hashable, Iterator

from fastguide.grammar.input.files import JsonArray, JsonObject
from fastguide.grammar.json_schema.normalise import shapes
from fastguide.grammar.json_schema.normalise.emptiness import Emptiness
from fastguide.grammar.json_schema.normalise.shapes import (
    NEVER,
    Condition,
    Rule,
    Schema,
    Shape,
    Tally,
    Term,
    constant,
    failing,
)
from fastguide.grammar.json_schema.numbers import Bound
from fastguide.grammar.json_schema.resolve.places import Place
from fastguide.ir import expression as ex


class Complement:
    def __init__(self, emptiness: Emptiness, has_values: Callable[[Schema], bool]) -> None:
        self._normaliser = emptiness.normaliser
        self._validator = emptiness.validator
        self._is_empty = emptiness.is_empty
        self._has_values = has_values
        self._negations: dict[Hashable, Schema] = {}
        self._failures: dict[Hashable, Shape] = {}

    def negate(self, schema: Schema, given: Schema = ()) -> Schema:
        """What fails `schema`, among the values that satisfy `given`.

        Each negation is made once, so a recursive schema leads to only finitely many.
        """
        known = set(map(_in_any_reading, self._normaliser.simplify(given)[1]))
        terms = self._normaliser.simplify(schema)[1]
        terms = tuple(term for term in terms if _in_any_reading(term) not in known)
        key = tuple(term.identity for term in terms)
        if key not in self._negations:
            self._negations[key] = (failing(terms),) if terms else NEVER
        return self._negations[key]

    def failures(self, shape: Shape, kind: int, given: Shape) -> Iterator[Shape]:
        """How a value of `given` and of one type can fail `shape`, apart from its conditions."""
        ways: Callable[[Shape, Shape], Iterator[dict[str, object]]] = {
            shapes.NUMBER: _number_failures,
            shapes.STRING: _string_failures,
            shapes.ARRAY: self._array_failures,
            shapes.OBJECT: self._object_failures,
        }[kind]
        for constraints in ways(shape, given):
            # Equal failures are one object, so that a shape's choices show what it implies.
            key = tuple((name, _hashable(value)) for name, value in constraints.items())
            if key not in self._failures:
                self._failures[key] = Shape(types=kind, **constraints)
            yield self._failures[key]

    def violation(self, condition: Condition) -> Shape:
        test, then, countertest, otherwise = condition
        opposite = Condition(countertest, self.negate(then), test, self.negate(otherwise))
        return Shape(conditions=(opposite,))

    def _failing_part(self, schema: Schema, given: Schema) -> Schema:
        """Like `negate`, but NEVER or empty where no value of `given` fails, or all do."""
        self._normaliser.spend(4)
        self._normaliser.charge(25 + len(schema) + len(given))
        other = self.negate(schema, given)
        if other is NEVER or not self._has_values(given + other):
            return NEVER
        return () if self._is_empty(given + schema) else other

    def _array_failures(self, shape: Shape, given: Shape) -> Iterator[dict[str, object]]:
        yield from _count_failures(shape, "items")
        for index, item in enumerate(shape.prefix_items):
            if (other := self._failing_part(item, given.item(index))) is not NEVER:
                yield {"prefix_items": (*[()] * index, other), "min_items": index + 1}
        start = len(shape.prefix_items)
        others = {
            self._failing_part(shape.items, item)
            for item in (*given.prefix_items[start:], given.items)
        }
        if others == {()}:
            yield {"min_items": start + 1}
        elif others != {NEVER}:
            yield {"at_least": (Tally(self.negate(shape.items), 1, start),)}
        for tally in shape.at_least:
            yield {"at_most": (tally._replace(limit=tally.limit - 1),)}
        for tally in shape.at_most:
            yield {"at_least": (tally._replace(limit=tally.limit + 1),)}

    def _object_failures(self, shape: Shape, given: Shape) -> Iterator[dict[str, object]]:
        yield from _count_failures(shape, "properties")
        member = self._validator.member
        named = shape.named_keys() | (given.named_keys() if shape.rules else {})
        for key in named:
            other = self._failing_part(member(shape, key), member(given, key))
            if shape.needs(key) and not given.needs(key):  # It is missing, or its value is wrong.
                yield {"implied": {key: other}}
            elif other is not NEVER:
                yield {"implied": {key: other}, "present": {key: None}}
        for rule in shape.rules:
            alike = (each for each in given.rules if not each.keys or _same_keys(each, rule))
            extras = tuple(term for each in alike for term in each.values)
            if (other := self._failing_part(rule.values, extras)) is not NEVER:
                witness = Rule(rule.keys, frozenset(named), other)
                yield {"witnesses": (witness,), "implied": dict.fromkeys(named, ())}


def _same_keys(first: Rule, second: Rule) -> bool:
    """Whether two rules plainly cover the same unnamed keys."""
    a, b = (
        [vars(term) for term in rule.keys if isinstance(term, Shape)] for rule in (first, second)
    )
    return a == b


def _number_failures(shape: Shape, given: Shape) -> Iterator[dict[str, object]]:
    for value, is_exclusive in shape.minimums:
        yield {"maximums": (Bound(value, not is_exclusive),)}
    for value, is_exclusive in shape.maximums:
        yield {"minimums": (Bound(value, not is_exclusive),)}
    if shape.step is not None:
        yield {"avoided_steps": (shape.step,)}


def _string_failures(shape: Shape, given: Shape) -> Iterator[dict[str, object]]:
    yield from _count_failures(shape, "length")
    for pattern in shape.patterns:
        if pattern not in given.patterns:
            yield {"patterns": (ex.complement(pattern),)}


def _count_failures(shape: Shape, counted: str) -> Iterator[dict[str, object]]:
    least = f"min_{counted}"
    most = f"max_{counted}"
    if getattr(shape, least):
        yield {most: getattr(shape, least) - 1}
    if getattr(shape, most) is not None:
        yield {least: getattr(shape, most) + 1}


def container_shape(value: JsonArray | JsonObject) -> Shape:
    """The shape of one array or object, in terms of its parts."""
    if isinstance(value, dict):
        members = {key: (constant(member),) for key, member in value.items()}
        keys = dict.fromkeys(value)
        return Shape(
            types=shapes.OBJECT,
            properties=members,
            required=keys,
            in_turn=keys,
            max_properties=len(value),
        )
    items = tuple((constant(item),) for item in value)
    return Shape(types=shapes.ARRAY, prefix_items=items, min_items=len(value), max_items=len(value))


def _in_any_reading(term: Term) -> Hashable:
    if isinstance(term, Place) and term.scope.is_wide:
        return term.opposite().identity
    return term.identity


def _hashable(constraint: object) -> object:
    return tuple(constraint.items()) if isinstance(constraint, dict) else constraint
