"""Schemas in normal form: a union of shapes, each of which has no `anyOf` or `$ref` on top."""

from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, NamedTuple, TypeAlias

from fastguide.grammar.json_schema.references import Place
from fastguide.ir.expression import Expression

Schema: TypeAlias = tuple[Place, ...]
"""The subschemas that a value must all satisfy. Empty for any value."""

# `number` is both of its two kinds.
NULL, BOOLEAN, INTEGER, FRACTION, STRING, ARRAY, OBJECT = (1 << bit for bit in range(7))
NUMBER = INTEGER | FRACTION
ANY_TYPE = 2 * OBJECT - 1


class Bound(NamedTuple):
    value: int | float
    is_exclusive: bool


@dataclass(slots=True)
class Shape:
    """One constraint of each kind. Each applies only to values of its own type."""

    types: int = ANY_TYPE
    values: dict[Any, Any] | None = None  # `enum` and `const`, by `identity`.
    minimums: tuple[Bound, ...] = ()
    maximums: tuple[Bound, ...] = ()
    min_length: int = 0
    max_length: int | None = None
    patterns: tuple[Expression, ...] = ()
    prefix_items: tuple[Schema, ...] = ()
    items: Schema = ()
    min_items: int = 0
    max_items: int | None = None
    properties: dict[str, Schema] | None = None
    required: dict[str, None] = field(default_factory=dict)
    other_properties: Schema = ()

    def item(self, index: int) -> Schema:
        return self.prefix_items[index] if index < len(self.prefix_items) else self.items

    def member(self, key: str) -> Schema:
        return (
            self.properties.get(key, self.other_properties)
            if self.properties
            else self.other_properties
        )


def intersect(a: Shape, b: Shape) -> Shape:
    """Subschemas are only listed together, and combined when reached, so recursion is safe."""
    values = b.values if a.values is None else a.values
    if a.values is not None and b.values is not None:
        values = {key: value for key, value in a.values.items() if key in b.values}
    properties = None
    if a.properties is not None or b.properties is not None:
        keys = [*(a.properties or ()), *(b.properties or ())]
        properties = {key: a.member(key) + b.member(key) for key in keys}
    prefix_length = max(len(a.prefix_items), len(b.prefix_items))
    return Shape(
        types=a.types & b.types,
        values=values,
        minimums=a.minimums + b.minimums,
        maximums=a.maximums + b.maximums,
        min_length=max(a.min_length, b.min_length),
        max_length=_least(a.max_length, b.max_length),
        patterns=a.patterns + b.patterns,
        prefix_items=tuple(a.item(index) + b.item(index) for index in range(prefix_length)),
        items=a.items + b.items,
        min_items=max(a.min_items, b.min_items),
        max_items=_least(a.max_items, b.max_items),
        properties=properties,
        required=a.required | b.required,
        other_properties=a.other_properties + b.other_properties,
    )


def _least(a: int | None, b: int | None) -> int | None:
    return b if a is None else a if b is None else min(a, b)


def identity(value: Any) -> Any:
    """A key that is equal for equal JSON values: `1` equals `1.0`, but not `true`."""
    if isinstance(value, bool):
        return bool, value
    if isinstance(value, list | tuple):
        return list, *map(identity, value)
    if isinstance(value, dict):
        return frozenset((key, identity(member)) for key, member in value.items())
    return value


def as_written(number: int | float) -> Fraction:
    """The decimal that a number was written as: `0.1` is a tenth, though no double is."""
    return Fraction(repr(number)) if isinstance(number, float) else Fraction(number)
