"""Proving that a shape has no value, where that is plain to see. It never errs towards yes."""

from collections.abc import Hashable
from fractions import Fraction

from fastguide.grammar.json_schema.normalise import shapes
from fastguide.grammar.json_schema.normalise.instances import Validator
from fastguide.grammar.json_schema.normalise.normaliser import Normaliser
from fastguide.grammar.json_schema.normalise.shapes import Schema, Shape

_DEPTH = 4  # How far down required members are followed.


class Emptiness:
    def __init__(self, normaliser: Normaliser, validator: Validator) -> None:
        self.normaliser = normaliser
        self.validator = validator
        self._known: dict[Hashable, bool] = {}

    def possible_types(self, shape: Shape, depth: int = _DEPTH) -> int:
        """The types of which the shape may have a value."""
        types = shape.types
        self.normaliser.charge(3 + len(shape.minimums) * len(shape.maximums))
        if shape.values is not None:
            return sum(set(map(self.validator.type_of, self.validator.values_of(shape))))
        if types & shapes.NUMBER and (_bounds_cross(shape) or _avoids_every_step(shape)):
            types &= ~shapes.NUMBER
        if _exceeds(shape.min_length, shape.max_length):
            types &= ~shapes.STRING
        if types & shapes.ARRAY and self._has_no_array(shape, depth):
            types &= ~shapes.ARRAY
        if types & shapes.OBJECT and self._has_no_object(shape, depth):
            types &= ~shapes.OBJECT
        return types

    def is_empty(self, schema: Schema, depth: int = _DEPTH) -> bool:
        if not schema or depth == 0:
            return False
        self.normaliser.charge(2 + len(schema))
        identity, schema = self.normaliser.simplify(schema)
        key = (identity, depth)
        if key not in self._known:
            alternatives = self.normaliser.shapes(schema)
            self._known[key] = not any(self.possible_types(s, depth - 1) for s in alternatives)
        return self._known[key]

    def _has_no_array(self, shape: Shape, depth: int) -> bool:
        least = max([shape.min_items, *(tally.start + tally.limit for tally in shape.at_least)])
        if _exceeds(least, shape.max_items):
            return True
        positions = range(min(least, len(shape.prefix_items) + 1))
        return any(self.is_empty(shape.item(index), depth) for index in positions)

    def _has_no_object(self, shape: Shape, depth: int) -> bool:
        keys = {**shape.present, **shape.required}
        if _exceeds(max(len(keys), shape.min_properties), shape.max_properties):
            return True
        self.normaliser.spend(len(keys))
        return any(self.is_empty(self.validator.member(shape, key), depth) for key in keys)


def _exceeds(least: int, most: int | None) -> bool:
    return most is not None and least > most


def _avoids_every_step(shape: Shape) -> bool:
    if not shape.avoided_steps:
        return False
    step = shape.step
    if not shape.types & shapes.FRACTION:
        step = Fraction(step.numerator if step else 1)
    return step is not None and any(step % avoided == 0 for avoided in shape.avoided_steps)


def _bounds_cross(shape: Shape) -> bool:
    return any(
        low.value > high.value
        or (low.value == high.value and (low.is_exclusive or high.is_exclusive))
        for low in shape.minimums
        for high in shape.maximums
    )
