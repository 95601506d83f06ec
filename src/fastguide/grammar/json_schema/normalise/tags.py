"""Telling the branches of a `oneOf` apart by their constants, without comparing every pair."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator
from typing import TypeAlias

from fastguide.grammar.input.files import Json
from fastguide.grammar.json_schema.normalise.shapes import OBJECT, Shape, identity
from fastguide.grammar.json_schema.resolve.places import Place

_Tags: TypeAlias = dict[str | None, set[Hashable]]
"""The constants that a required member is one of. Under None, those of the value itself."""


def possible_overlaps(branches: list[list[Shape]], context: Shape) -> Iterator[Iterable[int]]:
    """For each branch, the others that a value of `context` might match as well."""
    tags = [_common([_tags_of(shape, context) for shape in shapes]) for shapes in branches]
    uses = Counter(key for each in tags for key in each)
    key = uses.most_common(1)[0][0] if uses else None
    untagged = [number for number, each in enumerate(tags) if key not in each]
    by_tag = defaultdict(list)
    for number, each in enumerate(tags):
        for tag in each.get(key, ()):
            by_tag[tag].append(number)

    def others(number: int) -> Iterable[int]:
        if key not in tags[number]:
            return [other for other in range(len(tags)) if other != number]
        alike = {other for tag in tags[number][key] for other in by_tag[tag]}
        return sorted(alike.union(untagged) - {number})

    return map(others, range(len(tags)))


def _common(alternatives: list[_Tags]) -> _Tags:
    keys = alternatives[0] if alternatives else {}
    return {
        key: set().union(*(tags[key] for tags in alternatives))
        for key in keys
        if all(key in tags for tags in alternatives)
    }


def _tags_of(shape: Shape, context: Shape) -> _Tags:
    if shape.values is not None:
        return {None: set(shape.values)}
    tags: _Tags = {}
    if shape.types & context.types == OBJECT and shape.properties:
        for key in (*shape.required, *context.required):
            for term in shape.properties.get(key, ()):
                if isinstance(term, Place) and (constants := _constants(term)) is not None:
                    tags[key] = set(map(identity, constants))
    return tags


def _constants(schema: Place) -> list[Json] | None:
    """List a schema's constants.

    Only those that stand right here: following a reference could lead back to the `oneOf`.
    """
    value = schema.value
    if type(value) is not dict or "$ref" in value or "$schema" in value:
        return None
    if "const" in value and schema.scope.draft > 4:
        return [value["const"]]
    return listed if type(listed := value.get("enum")) is list else None
