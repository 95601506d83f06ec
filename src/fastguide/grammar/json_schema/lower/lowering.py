"""From schemas to expressions."""

import functools
from collections.abc import Hashable, Iterator

from fastguide.automaton.queries import check_emptiness
from fastguide.errors import GrammarError
from fastguide.grammar.json_data import Json
from fastguide.grammar.json_schema import syntax
from fastguide.grammar.json_schema.lower.alternatives import Alternatives
from fastguide.grammar.json_schema.lower.context import NO_DEPTH_LIMIT
from fastguide.grammar.json_schema.lower.plain import Plain, scalars
from fastguide.grammar.json_schema.normalise import shapes
from fastguide.grammar.json_schema.normalise.instances import Validator
from fastguide.grammar.json_schema.normalise.normaliser import Normaliser
from fastguide.grammar.json_schema.normalise.shapes import Schema, place_of
from fastguide.grammar.json_schema.options import Options
from fastguide.grammar.json_schema.resolve.places import Place
from fastguide.grammar.json_schema.resolve.references import Registry
from fastguide.ir import expression as ex
from fastguide.ir import kinds
from fastguide.ir.expression import Expression, Member
from fastguide.ir.program import Prelude

_MAX_STACKED_VALUES = 20  # Deeper values are lowered later, behind a rule, to spare Python's stack.


def lower_schema(value: Json, options: Options) -> tuple[Expression, tuple[str, ...]]:
    """The expression for a schema, and the pointers of the keywords that were left unenforced."""
    lowering = _Lowering(value, options)
    expression = lowering.complete((lowering.registry.root,))
    # These refer back to it, which would delay freeing it.
    del lowering.plain, lowering.alternatives
    return expression, tuple(lowering.normaliser.keywords.unenforced)


def explain_unsatisfiable(value: Json, options: Options) -> GrammarError:
    """Follow required parts down to the innermost schema that has no value."""
    lowering = _Lowering(value, options)
    place = lowering.registry.root
    culprit: Schema = (place,)
    seen = set()
    while (key := lowering.normaliser.simplify(culprit)[0]) not in seen:
        seen.add(key)
        parts = lowering.required_parts(culprit)
        empty = (part for part in parts if check_emptiness(lowering.complete(part))[0])
        culprit = next(empty, culprit)
        place = place_of(culprit) or place
    limit = "" if options.max_depth is None else f" within max_depth={options.max_depth}"
    return GrammarError(
        f"no JSON value{limit} satisfies the schema at {place.pointer}; look for keywords that "
        "contradict each other, oneOf branches that always match together, or a $ref that "
        "requires itself"
    )


class _Lowering:
    """Each subschema is lowered once, by the short way if it can be. Cycles become rules."""

    def __init__(self, value: Json, options: Options) -> None:
        self.registry = Registry(value, options.documents or {})
        self.options = options
        self.normaliser = Normaliser(self.registry, options)
        self.plain = Plain(self.normaliser, options, self.value)
        self.alternatives: Alternatives | None = None  # Most schemas need none.
        self._lowered: dict[Hashable, Expression | None] = {}  # None while it is being lowered.
        self._postponed: list[tuple[Expression, Schema, int]] = []
        self._stacked = 0

    def complete(self, schema: Schema) -> Expression:
        max_depth = self.options.max_depth
        expression = self.value(schema, NO_DEPTH_LIMIT if max_depth is None else max_depth)
        while self._postponed:
            rule, schema, depth = self._postponed.pop()
            ex.define(rule, self._either_way(schema, depth))
        return expression

    def required_parts(self, schema: Schema) -> Iterator[Schema]:
        """Nothing where there are several alternatives, since no one part is then to blame."""
        alternatives, validator = self.normaliser.shapes(schema), Validator(self.normaliser)
        for shape in alternatives if len(alternatives) == 1 else ():
            if shape.types == shapes.OBJECT:
                yield from filter(None, (validator.member(shape, key) for key in shape.required))
            elif shape.types == shapes.ARRAY:
                count = min(shape.min_items, len(shape.prefix_items) + 1)
                yield from filter(None, map(shape.item, range(count)))

    def value(self, schema: Schema, depth: int) -> Expression:
        """`depth` is how many more arrays and objects may open."""
        identity, schema = self.normaliser.simplify(schema) if schema else ((), ())
        if not schema and depth == NO_DEPTH_LIMIT:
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
        expression = self._either_way(schema, depth)
        self._stacked -= 1
        if recursion := self._lowered[key]:
            ex.define(recursion, expression)
            return recursion
        self._lowered[key] = expression
        return expression

    def _either_way(self, schema: Schema, depth: int) -> Expression:
        only = schema[0] if len(schema) == 1 and type(schema[0]) is Place else None
        if only and (expression := self.plain.lower(only, depth)):
            return expression
        if self.alternatives is None:
            self.alternatives = Alternatives(self.normaliser, self.options, self.value)
        return self.alternatives.lower(schema, depth)


@functools.cache
def prelude(whitespace: str, key_order: str) -> Prelude:
    """The parts that nearly every schema has."""
    parts = *syntax.STYLES[whitespace], *scalars(True).values(), *scalars(False).values()
    return Prelude(_any_json(whitespace, key_order), *parts)


@functools.cache
def _any_json(whitespace: str, key_order: str) -> Expression:
    style, value = syntax.STYLES[whitespace], ex.rule()
    if key_order == "schema":
        objects = style.in_order({}, (), unnamed=value)
    else:
        member = Member(style.member(ex.ANY_TEXT, value), flags=kinds.DISTINCT)
        objects = style.object(style.any_order([member]), may_be_empty=True)
    others = [each for name, each in scalars(True).items() if name != "integer"]
    ex.define(value, ex.union(*others, ex.items(style.brackets, value, 0, None), objects))
    return value
