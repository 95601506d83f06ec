"""From schemas to expressions."""

import functools
from collections.abc import Hashable, Iterator
from typing import Any

from fastguide.automaton.automaton import Automaton
from fastguide.errors import GrammarError, LimitError
from fastguide.grammar.json_schema import plain, shapes, syntax
from fastguide.grammar.json_schema.algebra import Algebra
from fastguide.grammar.json_schema.arrays import lower_array
from fastguide.grammar.json_schema.context import Context
from fastguide.grammar.json_schema.normaliser import Normaliser
from fastguide.grammar.json_schema.objects import Objects
from fastguide.grammar.json_schema.options import Options
from fastguide.grammar.json_schema.places import Place
from fastguide.grammar.json_schema.references import Registry
from fastguide.grammar.json_schema.scalars import number_spellings, string_values
from fastguide.grammar.json_schema.shapes import Schema, Shape, place_of
from fastguide.ir import expression as ex
from fastguide.ir import kinds
from fastguide.ir.expression import Expression, Member
from fastguide.ir.program import flatten, preflatten

_NO_DEPTH_LIMIT = -1
_MAX_STACKED_VALUES = 30  # Deeper values are lowered later, behind a rule, to spare Python's stack.


def lower(value: Any, options: Options) -> tuple[Expression, tuple[str, ...]]:
    """The expression for a schema, and the pointers of the keywords that were left unenforced."""
    lowering = _Lowering(value, options)
    expression = lowering.complete((lowering.registry.root,))
    del lowering.context, lowering.objects  # They refer back to it, which would delay freeing it.
    return expression, tuple(lowering.normaliser.keywords.unenforced)


def explain_unsatisfiable(value: Any, options: Options) -> GrammarError:
    """Follow required parts down to the innermost schema that has no value."""
    lowering = _Lowering(value, options)
    place = lowering.registry.root
    culprit: Schema = (place,)
    seen = set()
    while (key := lowering.normaliser.simplify(culprit)[0]) not in seen:
        seen.add(key)
        parts = lowering.required_parts(culprit)
        empty = (
            part for part in parts if Automaton(flatten(lowering.complete(part))).matches_nothing
        )
        culprit = next(empty, culprit)
        place = place_of(culprit) or place
    limit = "" if options.max_depth is None else f" within max_depth={options.max_depth}"
    return GrammarError(
        f"no JSON value{limit} satisfies the schema at {place.pointer}; look for keywords that "
        "contradict each other, oneOf branches that always match together, or a $ref that "
        "requires itself"
    )


class _Lowering:
    def __init__(self, value: Any, options: Options) -> None:
        self.registry = Registry(value, options.documents or {})
        self.options = options
        self.normaliser = Normaliser(self.registry, options)
        self.algebra = Algebra(self.normaliser)
        self.style = syntax.STYLES[options.whitespace]
        self.context = Context(
            self.algebra, options, self.style, self.value, self.constant, self.allows_point
        )
        self.objects = Objects(self.context)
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
        """Nothing where there are several alternatives, since no one part is then to blame."""
        alternatives = self.normaliser.shapes(schema)
        for shape in alternatives if len(alternatives) == 1 else ():
            if shape.types == shapes.OBJECT:
                members = (self.algebra.validator.member(shape, key) for key in shape.required)
                yield from filter(None, members)
            elif shape.types == shapes.ARRAY:
                count = min(shape.min_items, len(shape.prefix_items) + 1)
                yield from filter(None, map(shape.item, range(count)))

    def allows_point(self) -> bool:
        return not (self.registry.uses_draft_4 or self.options.is_python_type)

    def value(self, schema: Schema, depth: int) -> Expression:
        """`depth` is how many more arrays and objects may open."""
        identity, schema = self.normaliser.simplify(schema) if schema else ((), ())
        only = schema[0] if len(schema) == 1 and type(schema[0]) is Place else None
        if only and (expression := plain.scalar(self.context, only.value)):
            return expression
        if not schema and depth == _NO_DEPTH_LIMIT:
            return _any_json(self.options.whitespace, self.options.key_order)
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
        inner_depth = max(depth - 1, _NO_DEPTH_LIMIT)
        expression = plain.container(self.context, only, inner_depth) if only and depth else None
        expression = expression or self.alternatives(schema, depth)
        self._stacked -= 1
        if recursion := self._lowered[key]:
            ex.define(recursion, expression)
            return recursion
        self._lowered[key] = expression
        return expression

    def alternatives(self, schema: Schema, depth: int) -> Expression:
        try:
            alternatives = self.algebra.shapes(schema)
            if len(schema) > 1:
                self.normaliser.spend(4 * len(alternatives))
            options = [self.shape(shape, depth) for shape in alternatives if shape.values is None]
            if len(options) < len(alternatives):
                values = map(self.algebra.validator.values_of, alternatives)
                options.append(self.constants([value for each in values for value in each], depth))
            return ex.union(*options)
        except LimitError as error:
            raise (place_of(schema) or self.registry.root).locate(error) from None

    def constant(self, value: Any, depth: int) -> Expression:
        return self.constants([value], depth)

    def constants(self, values: list[Any], depth: int) -> Expression:
        if depth != _NO_DEPTH_LIMIT:
            values = [value for value in values if _depth_of(value) <= depth]
        return self.style.constants(values, is_ordered=self.options.key_order == "schema")

    def shape(self, shape: Shape, depth: int) -> Expression:
        if shape.choices:
            self.normaliser.spend(8 + 3 * len(shape.named_keys()))
        types, options = shape.types, []
        if types & shapes.STRING:
            values = string_values(shape)
            options.append(syntax.ANY_STRING if values is ex.ANY_TEXT else syntax.string(values))
        if types & shapes.NUMBER:
            options.append(ex.text(number_spellings(shape, self.allows_point())))
        if types & shapes.BOOLEAN:
            options.append(syntax.BOOLEAN)
        if types & shapes.NULL:
            options.append(syntax.NULL)
        inner_depth = max(depth - 1, _NO_DEPTH_LIMIT)
        if types & shapes.ARRAY and depth != 0:
            options.append(lower_array(self.context, shape, inner_depth))
        if types & shapes.OBJECT and depth != 0:
            options.append(self.objects.lower(shape, inner_depth))
        return ex.union(*options)


@functools.cache
def _any_json(whitespace: str, key_order: str) -> Expression:
    style, value = syntax.STYLES[whitespace], ex.rule()
    items = ex.concat(value, ex.repeat(ex.concat(style.comma, value)), style.close_array)
    member = style.member(ex.ANY_TEXT, value)
    if key_order == "schema":
        members = ex.concat(syntax.QUOTE, style.members(member))
    else:
        members = style.any_order([Member(member, flags=kinds.DISTINCT)])
    scalars = [each for name, each in plain.scalars(True).items() if name != "integer"]
    ex.define(value, ex.union(*scalars, style.array(items, True), style.object(members, True)))
    return preflatten(value)


def _depth_of(value: Any) -> int:
    if not isinstance(value, dict | list | tuple):
        return 0
    return 1 + max(map(_depth_of, value.values() if isinstance(value, dict) else value), default=0)
