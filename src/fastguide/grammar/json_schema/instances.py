"""Testing a value against a schema, to find the `enum` members that its other keywords allow."""

from typing import Any

from fastguide.automaton.automaton import Automaton
from fastguide.grammar.json_schema import shapes
from fastguide.grammar.json_schema.normaliser import Normaliser
from fastguide.grammar.json_schema.shapes import Bound, Schema, Shape, identity
from fastguide.ir import expression as ex
from fastguide.ir.expression import Expression
from fastguide.ir.program import flatten


class Validator:
    def __init__(self, normaliser: Normaliser) -> None:
        self._normaliser = normaliser
        self._automata: dict[Expression, Automaton] = {}

    def fits(self, value: Any, shape: Shape) -> bool:
        if not shape.types & self._type_of(value):
            return False
        if shape.values is not None and identity(value) not in shape.values:
            return False
        if isinstance(value, str):
            if not _within(len(value), shape.min_length, shape.max_length):
                return False
            return all(self._matches(pattern, value) for pattern in shape.patterns)
        if isinstance(value, list | tuple):
            if not _within(len(value), shape.min_items, shape.max_items):
                return False
            return all(self._is_valid(item, shape.item(i)) for i, item in enumerate(value))
        if isinstance(value, dict):
            if not shape.required.keys() <= value.keys():
                return False
            return all(self._is_valid(member, shape.member(key)) for key, member in value.items())
        if value is None or isinstance(value, bool):
            return True
        return all(_is_above(value, bound) for bound in shape.minimums) and all(
            _is_above(-value, Bound(-bound.value, bound.is_exclusive)) for bound in shape.maximums
        )

    def _is_valid(self, value: Any, schema: Schema) -> bool:
        return any(self.fits(value, shape) for shape in self._normaliser.shapes(schema))

    def _matches(self, pattern: Expression, value: str) -> bool:
        if pattern not in self._automata:
            self._automata[pattern] = Automaton(flatten(ex.text(pattern)))
        return self._automata[pattern].accepts(value)

    def _type_of(self, value: Any) -> int:
        if isinstance(value, float):
            is_integer = value.is_integer() and self._normaliser.document.draft > 4
            return shapes.INTEGER if is_integer else shapes.FRACTION
        return _TYPES[type(value)]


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


def _is_above(value: float, bound: Bound) -> bool:
    return value > bound.value if bound.is_exclusive else value >= bound.value
