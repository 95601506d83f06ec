"""Schemas in normal form: a union of shapes, each with one constraint of each kind."""

import operator
from collections.abc import Callable, Collection, Hashable, Mapping
from fractions import Fraction
from types import MappingProxyType
from typing import NamedTuple, Never, TypeAlias, TypeVar

from fastguide.grammar.input.files import Json
from fastguide.grammar.json_schema.numbers import Bound, common_step
from fastguide.grammar.json_schema.resolve.places import Place
from fastguide.ir.expression import Expression

T = TypeVar("T")
Term: TypeAlias = "Place | Shape"
Schema: TypeAlias = tuple[Term, ...]
"""What a value must all satisfy. Empty for any value.

Subschemas are only listed together, and combined when they are reached, so recursion is safe.
"""

# `number` is both of its two kinds.
NULL, BOOLEAN, INTEGER, FRACTION, STRING, ARRAY, OBJECT = (1 << bit for bit in range(7))
NUMBER = INTEGER | FRACTION
CONTAINER = ARRAY | OBJECT
ANY_TYPE = 2 * OBJECT - 1

_FEW = 16
_NO_KEYS: Mapping[str, Never] = MappingProxyType({})


class Tally(NamedTuple):
    """A limit on how many of the items from `start` on satisfy a schema."""

    schema: Schema
    limit: int
    start: int = 0


class Rule(NamedTuple):
    """About the members whose key satisfies `keys` and is not exempt. Exempt keys are named."""

    keys: Schema
    exempt: Collection[str]
    values: Schema


class Condition(NamedTuple):
    """A value satisfies `test` and `then`, or it fails `countertest` and satisfies `otherwise`.

    The two tests are one schema, in opposite readings.
    """

    test: Schema
    then: Schema
    countertest: Schema
    otherwise: Schema


class Shape:
    """Each constraint applies only to values of its own type. A shape stores only those it has."""

    types: int = ANY_TYPE
    values: dict[Hashable, Json] | None = None  # `enum` and `const`, by `identity`.
    excluded: frozenset[str | float] = frozenset()  # Strings and numbers.

    minimums: tuple[Bound, ...] = ()
    maximums: tuple[Bound, ...] = ()
    step: Fraction | None = None  # `multipleOf`
    avoided_steps: tuple[Fraction, ...] = ()
    is_machine_integer: bool = False  # Its reader takes digits alone, and no `1.0` or `-0`.

    min_length: int = 0
    max_length: int | None = None
    patterns: tuple[Expression, ...] = ()
    # A formatted string takes no needless escape, since one would let a model evade its format.
    is_unescaped: bool = False  # One of the patterns is a format, and admits nothing to escape.
    escaped_formats: tuple[str, ...] = ()  # The patterns of the other formats.

    prefix_items: tuple[Schema, ...] = ()
    items: Schema = ()
    min_items: int = 0
    max_items: int | None = None
    at_least: tuple[Tally, ...] = ()
    at_most: tuple[Tally, ...] = ()
    unique: Place | None = None  # The keyword, for errors.

    properties: Mapping[str, Schema] | None = None
    required: Mapping[str, None] = _NO_KEYS
    # The same for keys that only a negated schema names. They have no place in the key order.
    implied: Mapping[str, Schema] = _NO_KEYS
    present: Mapping[str, None] = _NO_KEYS
    in_turn: Mapping[str, None] = _NO_KEYS  # The required keys that keep their order by default.
    rules: tuple[Rule, ...] = ()  # Every such member has such a value.
    witnesses: tuple[Rule, ...] = ()  # Some such member has such a value.
    min_properties: int = 0
    max_properties: int | None = None
    declared_patterns: tuple[Expression, ...] = ()  # Those of `patternProperties`.
    speaks_of_extras: bool = False
    has_any_order: bool = False  # Whatever the options say.

    conditions: tuple[Condition, ...] = ()  # Left for last, when most are decided by the rest.
    choices: frozenset[Hashable] = frozenset()  # How they were met. More choices, fewer values.
    sources: tuple[Place, ...] = ()  # The schemas that apply, where `unevaluated*` must know.

    def __init__(self, **constraints: object) -> None:
        self.__dict__ = constraints

    @property
    def identity(self) -> Hashable:
        return self

    def replace(self, **constraints: object) -> "Shape":
        return Shape(**self.__dict__ | constraints)

    def item(self, index: int) -> Schema:
        return self.prefix_items[index] if index < len(self.prefix_items) else self.items

    def named_keys(self) -> dict[str, object]:
        """The keys that the shape names, in the order in which they are written."""
        return {**(self.properties or _NO_KEYS), **self.required, **self.implied, **self.present}

    def needs(self, key: str) -> bool:
        return key in self.required or key in self.present


NEVER: Schema = (Shape(types=0),)


def failing(schema: Schema) -> Shape:
    """The values that fail a schema."""
    return Shape(conditions=(Condition(NEVER, NEVER, schema, ()),))


def meeting(schema: Schema) -> Shape:
    """The values that satisfy a schema, which is left to be worked out with the conditions."""
    return Shape(conditions=(Condition(schema, (), (), NEVER),))


def constant(*values: Json) -> Shape:
    return Shape(values={identity(value): value for value in values})


def intersect(a: Shape, b: Shape) -> Shape:
    ours = a.__dict__
    merged = ours | b.__dict__
    for name, theirs in b.__dict__.items():
        if ours.get(name) is not None and name != "prefix_items":
            merged[name] = ours[name] if theirs is None else _MERGES[name](ours[name], theirs)
    if length := max(len(a.prefix_items), len(b.prefix_items)):
        merged["prefix_items"] = tuple(
            _joined(a.item(index), b.item(index)) for index in range(length)
        )
    return Shape(**merged)


def _joined(a: tuple[T, ...], b: tuple[T, ...]) -> tuple[T, ...]:
    """A part that is reached in several ways must not double with each of them."""
    both = a + b
    return both if len(both) < _FEW else tuple({id(each): each for each in both}.values())


def _common_values(a: dict[Hashable, Json], b: dict[Hashable, Json]) -> dict[Hashable, Json]:
    return {key: value for key, value in a.items() if key in b}


def _joined_members(a: Mapping[str, Schema], b: Mapping[str, Schema]) -> Mapping[str, Schema]:
    return {**a, **{key: _joined(a.get(key, ()), schema) for key, schema in b.items()}}


_LISTS = """
    minimums maximums avoided_steps patterns items at_least at_most rules witnesses
    declared_patterns conditions sources escaped_formats
"""
_MERGES: dict[str, Callable[..., object]] = {
    "types": operator.and_,
    "values": _common_values,
    "step": common_step,
    "unique": lambda first, _: first,
    **dict.fromkeys(_LISTS.split(), _joined),
    **dict.fromkeys(("excluded", "required", "present", "in_turn", "choices"), operator.or_),
    **dict.fromkeys(("speaks_of_extras", "has_any_order", "is_machine_integer"), operator.or_),
    "is_unescaped": operator.or_,
    **dict.fromkeys(("properties", "implied"), _joined_members),
    **dict.fromkeys(("min_length", "min_items", "min_properties"), max),
    **dict.fromkeys(("max_length", "max_items", "max_properties"), min),
}


def identity(value: Json) -> Hashable:
    """A key that is equal for equal JSON values: `1` equals `1.0`, but not `true`."""
    if isinstance(value, bool):
        return bool, value
    if isinstance(value, list | tuple):
        return list, *map(identity, value)
    if isinstance(value, dict):
        return frozenset((key, identity(member)) for key, member in value.items())
    return value


def place_of(schema: Schema) -> Place | None:
    return next((term for term in schema if isinstance(term, Place)), None)
