"""All the values of a schema that has only a few."""

import itertools
import math
from collections.abc import Hashable, Iterator

from fastguide.grammar.input.files import Json
from fastguide.grammar.json_schema.lower.context import Context
from fastguide.grammar.json_schema.lower.keys import KeyClasses, with_closing
from fastguide.grammar.json_schema.normalise import costs, shapes
from fastguide.grammar.json_schema.normalise.shapes import Schema, Shape, identity

_MAX_NESTING = 4


class _TooManyError(Exception):
    pass


def list_values(context: Context, alternatives: list[Shape], limit: int) -> list[Json] | None:
    """List every value of the alternatives. None if there may be more than `limit`."""
    try:
        return _Listing(context, limit).of_shapes(alternatives, _MAX_NESTING)
    except _TooManyError:
        return None


class _Listing:
    def __init__(self, context: Context, limit: int) -> None:
        self._algebra = context.algebra
        self._options = context.options
        self._limit = limit
        self._charge = context.algebra.normaliser.charge

    def of_shapes(self, alternatives: list[Shape], nesting: int) -> list[Json]:
        values: dict[Hashable, Json] = {}
        for shape in alternatives:
            for value in self._candidates(shape, nesting):
                self._charge(costs.of_values([value]))
                if self._algebra.validator.fits(value, shape):
                    values.setdefault(identity(value), value)
            self._allow(len(values))
        return [*values.values()]

    def _of(self, schema: Schema, nesting: int) -> list[Json]:
        return self.of_shapes(self._algebra.shapes(schema), nesting - 1)

    def _allow(self, count: float) -> None:
        if count > self._limit:
            raise _TooManyError

    def _candidates(self, shape: Shape, nesting: int) -> Iterator[Json]:
        if shape.values is not None:
            yield from shape.values.values()
            return
        if shape.types & (shapes.STRING | shapes.FRACTION | (0 if nesting else shapes.CONTAINER)):
            raise _TooManyError
        yield from (None, True, False)
        if shape.types & shapes.INTEGER:
            low = max((bound.value for bound in shape.minimums), default=-math.inf)
            high = min((bound.value for bound in shape.maximums), default=math.inf)
            self._allow(high - low if low > -(2**53) and high < 2**53 else math.inf)
            yield from range(math.ceil(low), math.floor(high) + 1) if low <= high else ()
        if shape.types & shapes.ARRAY:
            yield from self._arrays(shape, nesting)
        if shape.types & shapes.OBJECT:
            yield from self._objects(with_closing(shape, self._options), nesting)

    def _arrays(self, shape: Shape, nesting: int) -> Iterator[Json]:
        arrays: list[tuple[Json, ...]] = [()]
        for length in itertools.count():
            yield from arrays if length >= shape.min_items else ()
            if not arrays or length == shape.max_items:
                return
            items = self._of(shape.item(length), nesting)
            self._allow(max(len(arrays) * len(items), length - len(shape.prefix_items)))
            self._charge(len(arrays) * len(items) * (length + 1))
            arrays = [(*start, item) for start in arrays for item in items]
            if shape.unique:
                arrays = [each for each in arrays if len({*map(identity, each)}) == len(each)]

    def _objects(self, shape: Shape, nesting: int) -> Iterator[Json]:
        classes = KeyClasses(self._algebra).of(shape)
        if any(self._algebra.has_values(each.values) for each in classes):
            raise _TooManyError
        objects: list[dict[str, Json]] = [{}]
        for key in shape.named_keys():
            values = self._of(self._algebra.validator.member(shape, key), nesting)
            without = [] if shape.needs(key) else objects
            self._allow(len(objects) * len(values) + len(without))
            self._charge(len(values) * sum(map(len, objects)))
            objects = [start | {key: value} for start in objects for value in values] + without
        yield from objects
