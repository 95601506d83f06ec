"""From shapes to expressions."""

import functools
from collections.abc import Hashable, Iterator
from typing import Any

from fastguide.automaton.automaton import Automaton
from fastguide.errors import GrammarError, LimitError
from fastguide.grammar.json_schema import shapes, syntax
from fastguide.grammar.json_schema.instances import Validator
from fastguide.grammar.json_schema.normaliser import Normaliser
from fastguide.grammar.json_schema.numbers import number
from fastguide.grammar.json_schema.options import Options
from fastguide.grammar.json_schema.references import Document, Place
from fastguide.grammar.json_schema.shapes import Schema, Shape
from fastguide.ir import expression as ex
from fastguide.ir.expression import Expression
from fastguide.ir.program import flatten, preflatten

_NO_DEPTH_LIMIT = -1
_MAX_STACKED_VALUES = 40  # Deeper values are lowered later, behind a rule, to spare Python's stack.


def lower(value: Any, options: Options) -> tuple[Expression, tuple[str, ...]]:
    """The expression for a schema, and the pointers of the keywords that were left unenforced."""
    lowering = _Lowering(Document(value), options)
    expression = lowering.complete((lowering.document.root,))
    return expression, tuple(lowering.normaliser.keywords.unenforced)


def explain_unsatisfiable(value: Any, options: Options) -> GrammarError:
    """Follow required parts down to the innermost schema that has no value."""
    lowering = _Lowering(Document(value), options)
    culprit: Schema = (lowering.document.root,)
    seen = set()
    while (key := lowering.normaliser.simplify(culprit)[0]) not in seen:
        seen.add(key)
        parts = lowering.required_parts(culprit)
        empty = (
            part for part in parts if Automaton(flatten(lowering.complete(part))).matches_nothing
        )
        culprit = next(empty, culprit)
    limit = "" if options.max_depth is None else f" within max_depth={options.max_depth}"
    return GrammarError(
        f"no JSON value{limit} satisfies the schema at {culprit[0].pointer}; "
        "look for keywords that contradict each other, or a $ref that requires itself"
    )


class _Lowering:
    def __init__(self, document: Document, options: Options) -> None:
        self.document = document
        self.options = options
        self.normaliser = Normaliser(document, options)
        self.validator = Validator(self.normaliser)
        self.style = syntax.STYLES[options.whitespace]
        self._lowered: dict[Hashable, Expression | None] = {}  # None while it is being lowered.
        self._postponed: list[tuple[Expression, Schema, int]] = []
        self._stacked = 0

    def complete(self, schema: Schema) -> Expression:
        max_depth = self.options.max_depth
        expression = self.value(schema, _NO_DEPTH_LIMIT if max_depth is None else max_depth)
        while self._postponed:
            rule, schema, depth = self._postponed.pop()
            ex.define(rule, self.alternatives(schema, depth))
        return expression

    def required_parts(self, schema: Schema) -> Iterator[Schema]:
        for shape in self.normaliser.shapes(schema):
            if shape.types == shapes.OBJECT:
                yield from filter(None, map(shape.member, shape.required))
            elif shape.types == shapes.ARRAY:
                count = min(shape.min_items, len(shape.prefix_items) + 1)
                yield from filter(None, map(shape.item, range(count)))

    def value(self, schema: Schema, depth: int) -> Expression:
        """`depth` is how many more arrays and objects may open."""
        identity, schema = self.normaliser.simplify(schema)
        if not schema and depth == _NO_DEPTH_LIMIT:
            return _any_json(self.options.whitespace)
        key = (identity, depth)
        if key in self._lowered:
            known = self._lowered[key] = self._lowered[key] or ex.rule()
            return known
        if self._stacked == _MAX_STACKED_VALUES:
            rule = self._lowered[key] = ex.rule()
            self._postponed.append((rule, schema, depth))
            return rule
        self._lowered[key] = None
        self._stacked += 1
        expression = self.alternatives(schema, depth)
        self._stacked -= 1
        if recursion := self._lowered[key]:
            ex.define(recursion, expression)
            return recursion
        self._lowered[key] = expression
        return expression

    def alternatives(self, schema: Schema, depth: int) -> Expression:
        try:
            return ex.union(*[self.shape(shape, depth) for shape in self.normaliser.shapes(schema)])
        except LimitError as error:
            raise _placed(error, schema[0] if schema else self.document.root) from None

    def shape(self, shape: Shape, depth: int) -> Expression:
        if shape.values is not None:
            values = [value for value in shape.values.values() if self.validator.fits(value, shape)]
            if depth != _NO_DEPTH_LIMIT:
                values = [value for value in values if _depth_of(value) <= depth]
            return self.style.constants(values)
        types, options = shape.types, []
        if types & shapes.STRING:
            options.append(_string(shape))
        if types & shapes.NUMBER:
            is_integer = not types & shapes.FRACTION
            allows_point = self.document.draft > 4 and not self.options.is_python_type
            options.append(number(shape.minimums, shape.maximums, is_integer, allows_point))
        if types & shapes.BOOLEAN:
            options.append(syntax.BOOLEAN)
        if types & shapes.NULL:
            options.append(syntax.NULL)
        inner_depth = max(depth - 1, _NO_DEPTH_LIMIT)
        if types & shapes.ARRAY and depth != 0:
            options.append(self.array(shape, inner_depth))
        if types & shapes.OBJECT and depth != 0:
            options.append(self.object(shape, inner_depth))
        return ex.union(*options)

    def array(self, shape: Shape, depth: int) -> Expression:
        style, low, high = self.style, shape.min_items, shape.max_items
        # The first item is set apart even without a prefix, since no comma comes before it.
        singles = [self.value(item, depth) for item in shape.prefix_items or (shape.items,)]
        other = ex.concat(style.comma, self.value(shape.items, depth))
        if high is not None and (high == 0 or low > high):
            return style.array(ex.NOTHING, may_be_empty=low == 0)
        count = len(singles) if high is None else min(len(singles), high)
        more = ex.repeat(other, max(low - count, 0), None if high is None else high - count)
        rest = ex.concat(more, style.close_array)
        for index in reversed(range(1, count)):
            rest = ex.concat(style.comma, singles[index], rest)
            if index >= low:
                rest = ex.union(style.close_array, rest)
        return style.array(ex.concat(singles[0], rest), may_be_empty=low == 0)

    def object(self, shape: Shape, depth: int) -> Expression:
        """Built from the last key to the first.

        `members` is what may follow the opening quote of the next key, so that all the keys that
        can come next share that quote. `ending` is the closing brace, while nothing is required.
        """
        style = self.style
        keys = (dict.fromkeys(shape.properties) if shape.properties else {}) | shape.required
        values = [self.value(shape.member(key), depth) for key in keys]
        members = self.extra_members(shape, keys, depth)
        ending = style.close_object
        for key, value in zip(reversed(keys), reversed(values), strict=True):
            name = ex.literal(syntax.spell(key)[1:]) if syntax.is_text(key) else ex.NOTHING
            rest = ex.union(ending, ex.concat(style.comma, syntax.QUOTE, members))
            member = ex.concat(name, style.colon, value, rest)
            if key in shape.required:
                members, ending = member, ex.NOTHING
            else:
                members = ex.union(member, members)
        return style.object(ex.concat(syntax.QUOTE, members), may_be_empty=not shape.required)

    def extra_members(self, shape: Shape, declared: dict[str, None], depth: int) -> Expression:
        is_silent = shape.properties is not None and not shape.other_properties
        if is_silent and self.options.closes_objects:
            return ex.NOTHING
        value = self.value(shape.other_properties, depth)
        if value is ex.NOTHING:
            return ex.NOTHING
        return self.style.members(ex.complement(ex.words(filter(syntax.is_text, declared))), value)


@functools.cache
def _any_json(whitespace: str) -> Expression:
    style, value = syntax.STYLES[whitespace], ex.rule()
    items = ex.concat(value, ex.repeat(ex.concat(style.comma, value)), style.close_array)
    members = ex.concat(syntax.QUOTE, style.members(ex.ANY_TEXT, value))
    scalars = syntax.ANY_STRING, number((), (), False, False), syntax.BOOLEAN, syntax.NULL
    ex.define(value, ex.union(*scalars, style.array(items, True), style.object(members, True)))
    return preflatten(value)


def _string(shape: Shape) -> Expression:
    value = ex.intersection(*shape.patterns)
    if shape.min_length or shape.max_length is not None:
        value = ex.with_length(value, shape.min_length, shape.max_length)
    return syntax.ANY_STRING if value is ex.ANY_TEXT else syntax.string(value)


def _depth_of(value: Any) -> int:
    if not isinstance(value, dict | list | tuple):
        return 0
    return 1 + max(map(_depth_of, value.values() if isinstance(value, dict) else value), default=0)


def _placed(error: LimitError, place: Place) -> LimitError:
    return error if "at #" in str(error) else LimitError(f"at {place.pointer}: {error}")
