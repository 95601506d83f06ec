"""Working out a schema's conditions, which leaves a union of shapes that can be lowered.

A complement is taken of values, not of their text, so the order of keys plays no part.
"""

from collections.abc import Hashable, Iterable, Iterator

from fastguide.errors import LimitError
from fastguide.grammar.json_schema.normalise import shapes
from fastguide.grammar.json_schema.normalise.complement import Complement, container_shape
from fastguide.grammar.json_schema.normalise.emptiness import Emptiness
from fastguide.grammar.json_schema.normalise.instances import Validator
from fastguide.grammar.json_schema.normalise.normaliser import Normaliser
from fastguide.grammar.json_schema.normalise.scalars import string_values
from fastguide.grammar.json_schema.normalise.shapes import (
    NEVER,
    Condition,
    Schema,
    Shape,
    constant,
    identity,
    place_of,
)
from fastguide.grammar.json_schema.syntax import is_text
from fastguide.ir import expression as ex
from fastguide.ir.expression import Expression
from fastguide.lazy import cached_property

_CONSTRAINED_TYPES = (shapes.NUMBER, shapes.STRING, shapes.ARRAY, shapes.OBJECT)
# Beyond these, a part is taken to have values, and is worked out only if it is lowered.
_MAX_NESTING = 6
_TRIAL_WORK = 2_000
_STRING_WORK = 200


class Algebra:
    def __init__(self, normaliser: Normaliser) -> None:
        self.normaliser = normaliser
        self._intersect = normaliser.intersect
        self.validator = Validator(normaliser)
        self.emptiness = Emptiness(normaliser, self.validator)
        self._solved: dict[Hashable, list[Shape]] = {}
        self._parts: dict[Shape, list[Shape]] = {}
        self._too_costly: set[Hashable] = set()
        self._open: set[Hashable] = set()

    @cached_property
    def complement(self) -> Complement:
        return Complement(self.emptiness, self.has_values)

    def shapes(self, schema: Schema) -> list[Shape]:
        """The alternatives of a schema. Only those that list their values keep conditions."""
        alternatives = self.normaliser.shapes(schema)
        self.normaliser.charge(len(alternatives) >> 3)
        for shape in alternatives:
            if shape.conditions:
                break
        else:
            return alternatives
        key = self.normaliser.simplify(schema)[0]
        if key not in self._solved:
            self._open.add(key)
            try:
                self._solved[key] = [part for shape in alternatives for part in self.solve(shape)]
            except LimitError as error:
                raise place.locate(error) if (place := place_of(schema)) else error from None
            finally:
                self._open.discard(key)
        return self._solved[key]

    def has_values(self, schema: Schema) -> bool:
        """Whether a schema may have a value.

        No means that leaving the schema out loses nothing. Yes may be wrong.
        """
        if self.emptiness.is_empty(schema):
            return False
        key, schema = self.normaliser.simplify(schema)
        if key in self._open or len(self._open) > _MAX_NESTING:
            return True
        if key not in self._too_costly:
            with self.normaliser.combinations.trial(_TRIAL_WORK):
                return bool(self.shapes(schema))
            self._too_costly.add(key)
        return True

    def solve(self, shape: Shape) -> list[Shape]:
        """The alternatives of one shape."""
        if not shape.conditions:
            return [shape]
        if shape not in self._parts:
            self._parts[shape] = self._solve(shape)
        return self._parts[shape]

    def _solve(self, shape: Shape) -> list[Shape]:
        """Multiply out a shape's conditions.

        Strings need not be multiplied out, since the engine can combine their patterns.
        """
        if shape.types != shapes.STRING or shape.values is not None:
            return self._settle(shape)
        with self.normaliser.combinations.trial(_STRING_WORK):
            return self._settle(shape)
        patterns = (self._strings(shape),)
        return [Shape(types=shapes.STRING, patterns=patterns, is_unescaped=shape.is_unescaped)]

    def strings(self, schema: Schema) -> Expression:
        """The strings that satisfy a schema, as an expression over code points."""
        options = self.normaliser.shapes(schema)
        return ex.union(*[self._strings(shape) for shape in options if shape.types & shapes.STRING])

    def _strings(self, shape: Shape) -> Expression:
        self.normaliser.spend(4)
        if shape.values is not None:
            values = self.validator.values_of(shape)
            return ex.words(value for value in values if type(value) is str and is_text(value))
        parts = [string_values(shape)]
        for test, then, countertest, otherwise in shape.conditions:
            failed = ex.intersection(
                ex.complement(self.strings(countertest)), self.strings(otherwise)
            )
            parts.append(ex.union(self.strings(test + then), failed))
        return ex.intersection(*parts)

    def _settle(self, shape: Shape) -> list[Shape]:
        if shape.values is not None:
            return [shape] if self.validator.values_of(shape) else []
        parts = [shape.replace(conditions=())]
        for condition in shape.conditions:
            parts = self._fewest(met for part in parts for met in self._meet(part, condition))
        return parts

    def _meet(self, shape: Shape, condition: Condition) -> list[Shape]:
        if shape.values is not None:
            return self._settle(self._intersect(shape, Shape(conditions=(condition,))))
        test, then, countertest, otherwise = condition
        failed = [] if otherwise is NEVER else self._subtract_all(shape, countertest)
        parts = [part for failure in failed for part in self._conjoin(failure, otherwise)]
        return (
            parts
            if then is NEVER or failed == [shape]
            else self._conjoin(shape, test + then) + parts
        )

    def _conjoin(self, shape: Shape, schema: Schema) -> list[Shape]:
        if not schema:
            return [shape]
        alternatives = self.normaliser.shapes(schema)
        return [part for other in alternatives for part in self._choose(shape, other)]

    def _choose(self, shape: Shape, choice: Shape) -> list[Shape]:
        self.normaliser.spend(4)
        both = self._intersect(shape, choice)
        both.choices = shape.choices | {choice}
        both.types = self.emptiness.possible_types(both)
        return self._settle(both) if both.types else []

    def _subtract_all(self, shape: Shape, schema: Schema) -> list[Shape]:
        parts = [shape]
        for other in self.normaliser.shapes(schema):
            parts = self._fewest(rest for part in parts for rest in self._subtract(part, other))
        return parts

    def _subtract(self, shape: Shape, other: Shape) -> list[Shape]:
        if not shape.types & other.types:
            return [shape]
        if shape.values is not None:
            values = self.validator.values_of(shape)
            kept = constant(*(value for value in values if not self.validator.fits(value, other)))
            return self._choose(shape, kept)
        self.normaliser.spend(4)
        both = self._intersect(shape, other)
        shared = self.emptiness.possible_types(both)
        if not shared:
            return [shape]
        parts = []
        if shape.types & ~shared:
            parts = self._choose(shape, Shape(types=~shared))
        shape = shape.replace(types=shared, choices=shape.choices | {shared})
        if other.values is not None:
            return parts + self._without_values(shape, both)
        for failure in self._failures(shape, other):
            parts += self._choose(shape, failure)
        return parts

    def _failures(self, shape: Shape, other: Shape) -> Iterator[Shape]:
        for kind in _CONSTRAINED_TYPES:
            if shape.types & kind:
                yield from self.complement.failures(other, kind, shape)
        if other.unique and shape.types & shapes.ARRAY and self._may_repeat(shape, other):
            error = other.unique.unsupported("a repeat cannot be demanded", hint="do not negate it")
            self.normaliser.keywords.waive(other.unique, error)
            yield Shape(types=shapes.ARRAY, min_items=2)
        yield from map(self.complement.violation, other.conditions)

    def _may_repeat(self, shape: Shape, other: Shape) -> bool:
        """Whether some array fails `other` only by repeating an item."""
        both = self._intersect(
            self._intersect(shape, other), Shape(types=shapes.ARRAY, min_items=2)
        )
        return not shape.unique and self.emptiness.possible_types(both) != 0

    def _without_values(self, shape: Shape, removed: Shape) -> list[Shape]:
        values = self.validator.values_of(removed)
        identities = set(map(identity, values))
        parts = []
        if shape.types & shapes.BOOLEAN:
            kept = (flag for flag in (True, False) if identity(flag) not in identities)
            parts += self._choose(shape, constant(*kept))
        if shape.types & (shapes.NUMBER | shapes.STRING):
            scalars = frozenset(value for value in values if type(value) in (int, float, str))
            parts += self._choose(
                shape, Shape(types=shapes.NUMBER | shapes.STRING, excluded=scalars)
            )
        containers = [value for value in values if isinstance(value, list | tuple | dict)]
        rest = self._choose(shape, Shape(types=shapes.ARRAY | shapes.OBJECT)) if containers else []
        for other in map(container_shape, containers):
            rest = self._fewest(left for part in rest for left in self._subtract(part, other))
        return parts + rest

    def _fewest(self, alternatives: Iterable[Shape]) -> list[Shape]:
        """Drop each alternative that made all the choices of another, and so lies within it."""
        parts = list(alternatives)
        if len(parts) < 2:
            return parts
        self.normaliser.check_alternatives(len(parts))
        self.normaliser.spend(len(parts) ** 2 >> 5)
        self.normaliser.charge(len(parts) ** 2 >> 4)
        kept: list[Shape] = []
        for part in sorted(parts, key=lambda shape: len(shape.choices)):
            if not any(other.choices <= part.choices for other in kept):
                kept.append(part)
        return kept
