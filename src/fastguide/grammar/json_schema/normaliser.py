"""From subschemas to shapes, so that sibling keywords, `$ref` and `anyOf` always combine."""

from collections.abc import Hashable

from fastguide import limits
from fastguide.errors import LimitError, UnsupportedError
from fastguide.grammar.json_schema.keywords import OWN_KEYWORDS, KeywordReader
from fastguide.grammar.json_schema.options import Options
from fastguide.grammar.json_schema.references import Document, Place
from fastguide.grammar.json_schema.shapes import Schema, Shape, intersect

_ANYTHING = [Shape()]


class Normaliser:
    def __init__(self, document: Document, options: Options) -> None:
        self.document = document
        self.keywords = KeywordReader(document.draft, options)
        self._known: dict[int, list[Shape] | None] = {}  # None while it is being worked out.
        self._targets: dict[int, Place] = {}
        self._shapes_made = 0

    def simplify(self, schema: Schema) -> tuple[Hashable, Schema]:
        """A key under which equal schemas meet, and the schema without needless parts."""
        parts = {}
        for place in schema:
            if place.value is not True:
                place = self._skip_references(place)
                parts[id(place.value)] = place
        return tuple(parts), tuple(parts.values())

    def shapes(self, schema: Schema) -> list[Shape]:
        """The alternatives that make up a schema. There are none if it is plainly unsatisfiable."""
        result = _ANYTHING
        for place in schema:
            result = self._product(result, self._shapes_at(place), place)
        return result

    def _skip_references(self, place: Place) -> Place:
        """Step over a `$ref` that has nothing beside it, so that its uses share their work."""
        value = place.value
        if not isinstance(value, dict) or "$ref" not in value:
            return place
        if self.document.draft > 7 and ("anyOf" in value or not OWN_KEYWORDS.isdisjoint(value)):
            return place
        return self._target(place) or place

    def _target(self, place: Place) -> Place | None:
        if id(place.value) not in self._targets:
            try:
                self._targets[id(place.value)] = self.document.resolve(place["$ref"])
            except UnsupportedError as error:
                self.keywords.waive(place["$ref"], error)
        return self._targets.get(id(place.value))

    def _shapes_at(self, place: Place) -> list[Shape]:
        value = place.value
        if isinstance(value, bool):
            return _ANYTHING if value else []
        if not isinstance(value, dict):
            raise place.invalid(f"a schema is an object or a boolean, got {value!r}")
        if "$ref" not in value and "anyOf" not in value:
            return [self.keywords.read(place)]
        if id(value) not in self._known:
            self._known[id(value)] = None
            self._known[id(value)] = self._combine(place)
        if (known := self._known[id(value)]) is None:
            raise place.invalid("it refers to itself without going into an array or an object")
        return known

    def _combine(self, place: Place) -> list[Shape]:
        """The parts combine in the order in which they are written, which orders the keys."""
        value = place.value
        own = "properties" if "properties" in value else None
        parts = [key for key in (*value, None) if key in ("$ref", "anyOf", own)]
        if "$ref" in value and self.document.draft <= 7:  # These drafts ignore its siblings.
            parts = ["$ref"]
        result = _ANYTHING
        for part in parts:
            if part == "$ref":
                target = self._target(place)
                shapes = self._shapes_at(target) if target else _ANYTHING
            else:
                shapes = (
                    self._branches(place[part]) if part == "anyOf" else [self.keywords.read(place)]
                )
            result = self._product(result, shapes, place)
        return result

    def _branches(self, keyword: Place) -> list[Shape]:
        if not isinstance(keyword.value, list | tuple) or not keyword.value:
            raise keyword.invalid("expected an array of at least one schema")
        branches = (self._shapes_at(keyword[index]) for index in range(len(keyword.value)))
        return list({id(shape): shape for branch in branches for shape in branch}.values())

    def _product(self, left: list[Shape], right: list[Shape], place: Place) -> list[Shape]:
        if left is _ANYTHING or right is _ANYTHING:
            return right if left is _ANYTHING else left
        count = len(left) * len(right)
        self._shapes_made += count
        is_product = len(left) > 1 and len(right) > 1
        if (
            is_product and count > limits.SCHEMA_ALTERNATIVES
        ) or self._shapes_made > limits.SCHEMA_SHAPES:
            raise LimitError(
                f"the anyOf branches that meet at {place.pointer} have too many combinations; "
                "merge some of them"
            )
        return [intersect(a, b) for a in left for b in right if a.types & b.types]
