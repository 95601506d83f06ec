"""From subschemas to unions of shapes, so that sibling keywords always combine.

What a value must not satisfy stays in a shape's conditions, for `algebra.py` to work out.
"""

import math
from collections.abc import Callable, Hashable
from typing import ClassVar

from fastguide import limits
from fastguide.errors import LimitError, UnsupportedError
from fastguide.grammar.input.work import combinations_meter
from fastguide.grammar.json_schema.normalise import costs, one_of_patterns
from fastguide.grammar.json_schema.normalise.keywords import OWN_KEYWORDS, KeywordReader, key_list
from fastguide.grammar.json_schema.normalise.shapes import (
    OBJECT,
    Condition,
    Schema,
    Shape,
    Term,
    failing,
    intersect,
    meeting,
)
from fastguide.grammar.json_schema.normalise.tags import possible_overlaps
from fastguide.grammar.json_schema.normalise.unevaluated import UNEVALUATED
from fastguide.grammar.json_schema.normalise.xgrammar import XGrammarReader
from fastguide.grammar.json_schema.options import Options
from fastguide.grammar.json_schema.resolve.keyword_names import UNLESS_NEGATED
from fastguide.grammar.json_schema.resolve.places import Place
from fastguide.grammar.json_schema.resolve.references import Registry

_ANYTHING = [Shape()]
_MAX_REORDERED = 8
_MAX_MULTIPLIED = 512  # More alternatives stay conditions, which may never need multiplying.


class Normaliser:
    """Where `is_tracked`, shapes list their `sources`, since an `unevaluated*` will ask."""

    def __init__(self, registry: Registry, options: Options) -> None:
        self.registry = registry
        self.keywords = (XGrammarReader if options.is_xgrammar else KeywordReader)(
            registry, options
        )
        self._known: dict[Hashable, list[Shape] | None] = {}  # None while it is being worked out.
        self._targets: dict[Hashable, Place | None] = {}
        self._is_ordered = options.key_order != "any"
        self.combinations = combinations_meter()
        self.spend = self.combinations.charge
        self.charge = registry.meter.charge

    def simplify(self, schema: Schema) -> tuple[Hashable, Schema]:
        """A key under which equal schemas meet, and the schema without needless parts."""
        parts: dict[Hashable, Term] = {}
        for term in schema:
            if type(term) is Place:
                value = term.value
                if value is True:
                    continue
                if type(value) is dict and "$ref" in value:
                    term = self._skip_reference(term)
            parts[term.identity] = term
        return tuple(parts), tuple(parts.values())

    def shapes(self, schema: Schema, is_tracked: bool = False) -> list[Shape]:
        """The alternatives that make up a schema. There are none if it is plainly unsatisfiable."""
        result = _ANYTHING
        self.charge(1 + len(schema))
        parts = [self._shapes_at(t, is_tracked) if isinstance(t, Place) else [t] for t in schema]
        if len(parts) > 1 and not is_tracked and math.prod(map(len, parts)) > _MAX_MULTIPLIED:
            pairs = zip(schema, parts, strict=True)
            parts = [[meeting((term,))] if len(part) > 1 else part for term, part in pairs]
        for shapes in parts:
            result = shapes if result is _ANYTHING else self._product(result, shapes)
        return result

    def check_alternatives(self, count: int) -> None:
        if count > limits.SCHEMA_ALTERNATIVES:
            raise self.combinations.error()

    def intersect(self, a: Shape, b: Shape) -> Shape:
        """The values of both shapes, at a price that grows with their sizes."""
        shared_items = len(a.prefix_items) * len(b.items) + len(b.prefix_items) * len(a.items)
        self.charge(costs.of_merging(a) + costs.of_merging(b) + shared_items)
        return intersect(a, b)

    def _skip_reference(self, place: Place) -> Place:
        """Step over a `$ref` that has nothing beside it, so that its uses share their work."""
        value = place.keywords
        if place.scope.draft > 7 and (len(SIGNIFICANT.intersection(value)) > 1 or "$id" in value):
            return place
        return self._target(place["$ref"]) or place

    def _target(self, reference: Place) -> Place | None:
        assert reference.parent is not None
        key = (id(reference.parent.value), reference.scope, reference.key)
        if key not in self._targets:
            try:
                self._targets[key] = self.registry.resolve(reference)
            except UnsupportedError as error:
                self.keywords.waive(reference, error)
                self._targets[key] = None
        return self._targets[key]

    def _shapes_at(self, place: Place, is_tracked: bool) -> list[Shape]:
        value = place.value
        if type(value) is not dict:
            if not isinstance(value, bool):
                raise place.invalid(f"a schema is an object or a boolean, got {value!r}")
            return _ANYTHING if value else []
        key = (id(value), place.scope, is_tracked)
        if key not in self._known:
            if "$id" in value and place.parent:
                place = self.registry.enter(place)
            if not is_tracked and IN_PLACE.isdisjoint(value):
                self._known[key] = shapes = [self.keywords.read(place)]
                return shapes
            self._known[key] = None
            try:
                self._known[key] = self._combine(place, is_tracked)
            except LimitError as error:
                raise place.locate(error) from None
            finally:
                if self._known[key] is None:  # A trial gave up, so this is no cycle.
                    del self._known[key]
        if (known := self._known[key]) is None:
            raise place.invalid("it refers to itself without going into an array or an object")
        return known

    def _combine(self, place: Place, is_tracked: bool) -> list[Shape]:
        """The parts combine in the order in which they are written, which orders the keys."""
        value = place.keywords
        self.charge(10 + len(value))
        if "$ref" in value and place.scope.draft <= 7:  # These drafts ignore its siblings.
            return self._reference(place["$ref"], is_tracked)
        keyword_of = self.registry.keyword
        unevaluated = [keyword_of(place, name) for name in UNEVALUATED if name in value]
        is_tracked = is_tracked or any(unevaluated)
        own = "properties" if "properties" in value else None
        result = _ANYTHING
        for name in (*value, None):
            if name == own:
                shape = self.keywords.read(place)
                shapes = [shape.replace(sources=(place,)) if is_tracked else shape]
            elif name in self.APPLICATORS and (keyword := keyword_of(place, name)):
                shapes = self.APPLICATORS[name](self, keyword, is_tracked)
            else:
                continue
            result = self._product(result, shapes)
        if own and self._is_ordered and len(result) in range(2, _MAX_REORDERED + 1):
            result = result + _reordered(result, list(value[own]))
        for keyword in filter(None, unevaluated):
            rest = UNEVALUATED[str(keyword.key)]
            self.charge(sum(len(shape.sources) + len(shape.properties or ()) for shape in result))
            result = [
                self.intersect(shape, rest(keyword, shape, self.keywords)) for shape in result
            ]
        return result

    def _reference(self, keyword: Place, is_tracked: bool) -> list[Shape]:
        if target := self._target(keyword):
            return self._shapes_at(target, is_tracked)
        return [] if keyword.scope.is_wide else _ANYTHING

    def _all_of(self, keyword: Place, is_tracked: bool) -> list[Shape]:
        return self.shapes(tuple(_branches(keyword)), is_tracked)

    def _unless_negated(self, keyword: Place, is_tracked: bool) -> list[Shape]:
        return _ANYTHING if keyword.scope.is_wide else self._shapes_at(keyword, False)

    def _any_of(self, keyword: Place, is_tracked: bool) -> list[Shape]:
        result: list[Shape] = []
        for branch in _branches(keyword):
            shapes = self._shapes_at(branch, is_tracked)
            if is_tracked:  # Every branch that a value meets evaluates its parts.
                result += self._product(result, shapes) if shapes is not _ANYTHING else []
                self.check_alternatives(len(result))
                self.spend(len(result))
            self.charge(3 + (len(shapes) >> 3))
            result += shapes
        return list(dict.fromkeys(result))

    def _one_of(self, keyword: Place, is_tracked: bool) -> list[Shape]:
        branches = _branches(keyword)
        assert keyword.parent is not None
        self.charge(30 * len(branches))
        kept = [self._shapes_at(branch, is_tracked) for branch in branches]
        if one_of_patterns.are_patterns(kept):
            opposites = [self._shapes_at(branch.opposite(), False) for branch in branches]
            if one_of_patterns.are_patterns(opposites):
                return one_of_patterns.exactly_one(kept, opposites, self.registry.meter)
        denials = [self._denial(branch).conditions[0] for branch in branches]
        # Only the wide reading is sure to cover both what is kept and what is denied.
        wide = [branch if branch.scope.is_wide else branch.opposite() for branch in branches]
        readings = [self._shapes_at(branch, False) for branch in wide]
        self.charge(sum(costs.of_merging(shape) for shapes in readings for shape in shapes))
        overlaps = possible_overlaps(readings, self.keywords.read(keyword.parent))
        result = []
        for shapes, others in zip(kept, overlaps, strict=True):
            denied = Shape(conditions=tuple(denials[other] for other in others))
            self.spend(len(denied.conditions) >> 3)
            self.charge(len(denied.conditions) >> 2)
            result += (
                [self.intersect(shape, denied) for shape in shapes] if denied.conditions else shapes
            )
        return result

    def _not(self, keyword: Place, is_tracked: bool) -> list[Shape]:
        return [self._denial(keyword)]

    def _denial(self, place: Place) -> Shape:
        return failing(self._checked(place.opposite()))

    def _checked(self, place: Place) -> Schema:
        """A part of a condition is read at once, so that a cycle through it is an error."""
        self._shapes_at(place, False)
        return (place,)

    def _if(self, keyword: Place, is_tracked: bool) -> list[Shape]:
        assert keyword.parent is not None
        schema = keyword.parent.within(keyword.scope)
        then, otherwise = (
            self._checked(schema[name]) if name in schema.keywords else ()
            for name in ("then", "else")
        )
        if not then and not otherwise and not is_tracked:
            return _ANYTHING
        test = self._checked(keyword)
        countertest = self._checked(keyword.opposite())
        return self._conditional(Condition(test, then, countertest, otherwise), is_tracked)

    def _dependencies(self, keyword: Place, is_tracked: bool) -> list[Shape]:
        result = _ANYTHING
        for key, place in keyword.members().items():
            is_list = isinstance(place.value, list | tuple) and keyword.key != "dependentSchemas"
            if is_list or keyword.key == "dependentRequired":
                then: Schema = (Shape(present=key_list(place)),)
            else:
                then = self._checked(place)
            test = (Shape(types=OBJECT, present={key: None}),)
            shapes = self._conditional(Condition(test, then, test, ()), is_tracked and not is_list)
            result = self._product(result, shapes)
        return result

    def _conditional(self, condition: Condition, is_tracked: bool) -> list[Shape]:
        if not is_tracked:
            return [Shape(conditions=(condition,))]
        passed = self.shapes(condition.test + condition.then, True)
        return passed + self.shapes((failing(condition.countertest), *condition.otherwise), True)

    def _product(self, left: list[Shape], right: list[Shape]) -> list[Shape]:
        if left is _ANYTHING or right is _ANYTHING:
            return right if left is _ANYTHING else left
        count = len(left) * len(right)
        if min(len(left), len(right)) > 1:
            self.check_alternatives(count)
            self.spend(count * (2 + _size(left[0]) + _size(right[0])))
        elif count > 1:
            self.spend(count)
        return [self.intersect(a, b) for a in left for b in right if a.types & b.types]

    APPLICATORS: ClassVar[dict[str, Callable[["Normaliser", Place, bool], list[Shape]]]] = {
        "allOf": _all_of,
        UNLESS_NEGATED: _unless_negated,
        "anyOf": _any_of,
        "oneOf": _one_of,
        "not": _not,
        "if": _if,
        **dict.fromkeys(("$ref", "$dynamicRef", "$recursiveRef"), _reference),
        **dict.fromkeys(("dependencies", "dependentRequired", "dependentSchemas"), _dependencies),
    }


def _reordered(branches: list[Shape], keys: list[str]) -> list[Shape]:
    """Give branches a second order of their keys.

    Branches that only refine the `properties` after them also admit the order of those.
    """
    return [
        shape.replace(properties={key: shape.properties[key] for key in keys})
        for shape in branches
        if shape.properties and len(shape.properties) == len(keys) and [*shape.properties] != keys
    ]


def _size(shape: Shape) -> int:
    return len(shape.properties or shape.required)


def _branches(keyword: Place) -> list[Place]:
    if not isinstance(keyword.value, list | tuple) or not keyword.value:
        raise keyword.invalid("expected an array of at least one schema")
    return keyword.elements()


IN_PLACE = frozenset((*Normaliser.APPLICATORS, *UNEVALUATED))
SIGNIFICANT = IN_PLACE | OWN_KEYWORDS
