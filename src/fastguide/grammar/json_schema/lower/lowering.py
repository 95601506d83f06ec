"""From schemas to expressions."""

import contextlib
import functools
from collections.abc import Callable, Hashable, Iterator

from fastguide.automaton.queries import check_emptiness
from fastguide.errors import GrammarError, LimitError
from fastguide.grammar.input.files import Json
from fastguide.grammar.json_schema import syntax
from fastguide.grammar.json_schema.lower.alternatives import Alternatives
from fastguide.grammar.json_schema.lower.conditions import ManyConditions
from fastguide.grammar.json_schema.lower.context import NO_DEPTH_LIMIT, Context
from fastguide.grammar.json_schema.lower.objects import Objects
from fastguide.grammar.json_schema.lower.one_line import NotRegularError, json_text
from fastguide.grammar.json_schema.lower.plain import Plain, scalars
from fastguide.grammar.json_schema.normalise import costs, shapes
from fastguide.grammar.json_schema.normalise.algebra import Algebra
from fastguide.grammar.json_schema.normalise.complement import container_shape
from fastguide.grammar.json_schema.normalise.instances import Validator
from fastguide.grammar.json_schema.normalise.normaliser import Normaliser
from fastguide.grammar.json_schema.normalise.shapes import Schema, Shape, place_of
from fastguide.grammar.json_schema.options import Options
from fastguide.grammar.json_schema.resolve.places import Place
from fastguide.grammar.json_schema.resolve.references import Registry
from fastguide.grammar.json_schema.styles import Spelling, spelling_of
from fastguide.ir import expression as ex, kinds
from fastguide.ir.expression import Expression, Member
from fastguide.ir.program import Prelude, flatten

_MAX_STACKED_VALUES = 20  # Deeper values are lowered later, behind a rule, to spare Python's stack.


def lower_schema(value: Json, options: Options) -> tuple[Expression, tuple[str, ...]]:
    """The expression for a schema, and the pointers of the keywords that were left unenforced."""
    lowering = _Lowering(value, options)
    expression = lowering.whole()
    # These refer back to it, which would delay freeing it.
    del lowering.plain, lowering.alternatives, lowering.normaliser.keywords.json_text
    return expression, tuple(lowering.normaliser.keywords.unenforced)


def explain_unsatisfiable(value: Json, options: Options) -> GrammarError:
    """Follow required parts down to the innermost schema that has no value."""
    lowering = _Lowering(value, options)
    place = lowering.registry.root
    culprit: Schema = (place,)
    seen = set()
    with contextlib.suppress(LimitError):  # The place that has been reached is to blame too.
        while (key := lowering.normaliser.simplify(culprit)[0]) not in seen:
            seen.add(key)
            culprit = lowering.first_empty(list(lowering.required_parts(culprit))) or culprit
            place = place_of(culprit) or place
    limit = "" if options.max_depth is None else f" within max_depth={options.max_depth}"
    return GrammarError(
        f"no JSON value{limit} satisfies the schema at {place.pointer}",
        hint="look for keywords that contradict each other, oneOf branches that always match "
        "together, or a $ref that requires itself",
        place=place.pointer,
    )


class _Lowering:
    """Each subschema is lowered once, by the short way if it can be. Cycles become rules."""

    def __init__(self, value: Json, options: Options) -> None:
        self.registry = Registry(value, options.documents or {})
        self.options = options
        self.normaliser = Normaliser(self.registry, options)
        if options.is_python_type:
            self.normaliser.keywords.json_text = self._json_text
        self._json_texts: dict[Hashable, Expression | None] = {}
        self.spelling = spelling_of(options)
        self.plain = Plain(self.normaliser, options, self.spelling.values, self.value)
        self.alternatives: Alternatives | None = None  # Most schemas need none.
        self._lowered: dict[Hashable, Expression | None] = {}  # None while it is being lowered.
        self._postponed: list[tuple[Expression, Schema, int]] = []
        self._stacked = 0

    def whole(self) -> Expression:
        if self.spelling.arguments is None:
            return self.complete((self.registry.root,))
        algebra = Algebra(self.normaliser)
        return self._with_rules(lower_arguments(algebra, self.options, self.spelling, self.value))

    def complete(self, schema: Schema) -> Expression:
        depth = NO_DEPTH_LIMIT if self.options.max_depth is None else self.options.max_depth
        return self._with_rules(self.value(schema, depth))

    def _with_rules(self, expression: Expression) -> Expression:
        while self._postponed:
            rule, schema, depth = self._postponed.pop()
            ex.define(rule, self._either_way(schema, depth))
        return expression

    def required_parts(self, schema: Schema) -> Iterator[Schema]:
        """The schemas of the parts that a value must have. With several alternatives, none."""
        alternatives = self.normaliser.shapes(schema)
        if len(alternatives) != 1:
            return
        (shape,) = alternatives
        if shape.types == shapes.OBJECT:
            validator = Validator(self.normaliser)
            yield from filter(None, (validator.member(shape, key) for key in shape.required))
        elif shape.types == shapes.ARRAY:
            count = min(shape.min_items, len(shape.prefix_items) + 1)
            yield from filter(None, map(shape.item, range(count)))

    def first_empty(self, parts: list[Schema]) -> Schema | None:
        meter = self.registry.meter
        expressions = [self.complete(part) for part in parts]
        if ex.NOTHING in expressions:
            return parts[expressions.index(ex.NOTHING)]
        for part, expression in zip(parts, expressions, strict=True):
            is_empty, work = check_emptiness(expression)
            meter.charge(costs.NEW_AUTOMATON + 4 * flatten(expression).length + (work >> 4))
            if is_empty:
                return part
        return None

    def value(self, schema: Schema, depth: int) -> Expression:
        """Lower a schema. `depth` is how many more arrays and objects may open."""
        identity, schema = self.normaliser.simplify(schema) if schema else ((), ())
        style = self.spelling.values
        if not schema and depth == NO_DEPTH_LIMIT and not style.is_untyped:
            return _any_value(style, self.options.has_distinct_extras)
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

    def _json_text(self, schema: Place) -> Expression:
        if (key := schema.identity) not in self._json_texts:
            self._json_texts[key] = None  # A string within itself has no regular text.
            context = Context(
                Algebra(self.normaliser), self.options, self.spelling.values, self.value
            )
            with contextlib.suppress(NotRegularError):
                self._json_texts[key] = json_text(context, (schema,))
        if (text := self._json_texts[key]) is None:
            raise schema.unsupported(
                "the JSON inside a string cannot be recursive, or hold a set or a dict with a "
                "length",
                hint="use the inner type without Json[...]",
            )
        return text

    def _either_way(self, schema: Schema, depth: int) -> Expression:
        only = schema[0] if len(schema) == 1 and type(schema[0]) is Place else None
        style = self.spelling.values
        if only and not style.is_untyped and (expression := self.plain.lower(only, depth)):
            return expression
        if self.alternatives is None:
            self.alternatives = Alternatives(
                Algebra(self.normaliser), self.options, style, self.value
            )
        return self.alternatives.lower(schema, depth)


@functools.cache
def prelude(whitespace: str, has_distinct_keys: bool) -> Prelude:
    """The parts that nearly every schema has."""
    style = syntax.STYLES[whitespace]
    punctuation = [each for each in vars(style).values() if isinstance(each, Expression)]
    parts = *punctuation, *scalars(style)[True].values(), *scalars(style)[False].values()
    return Prelude(_any_value(style, has_distinct_keys), *parts)


@syntax.once_for_each_style
def _any_value(style: syntax.Style, has_distinct_keys: bool) -> Expression:
    value = ex.rule()
    if has_distinct_keys:
        keys = style.writable_keys(ex.ANY_TEXT, is_free=True)
        member = Member(style.captured_member(keys, value), flags=kinds.DISTINCT)
        objects = style.object(style.any_order([member]), may_be_empty=True)
    else:
        objects = style.in_order({}, (), unnamed=value)
    others = [each for name, each in scalars(style)[True].items() if name != "integer"]
    ex.define(value, ex.union(*others, style.items(value, 0, None), objects))
    return value


def lower_arguments(
    algebra: Algebra,
    options: Options,
    spelling: Spelling,
    value: Callable[[Schema, int], Expression],
) -> Expression:
    """A schema that admits no object is written as one value, with no element around it."""
    assert spelling.arguments is not None
    root: Schema = (algebra.normaliser.registry.root,)
    if spelling.members:
        value = Alternatives(algebra, options, spelling.values, value, spelling.members).lower
    context = Context(algebra, options, spelling.arguments, value)
    lowering = Objects(context)
    alternatives, lowered = ManyConditions(context, lowering).split(root, NO_DEPTH_LIMIT)
    objects: list[Shape] = []
    for shape in alternatives:
        if shape.values is not None:
            listed = algebra.validator.values_of(shape)
            objects += [container_shape(each) for each in listed if isinstance(each, dict)]
        elif shape.types & shapes.OBJECT:
            objects.append(shape)
    if not objects and not lowered:
        return value(root, NO_DEPTH_LIMIT)
    return ex.union(*[lowering.lower(shape, NO_DEPTH_LIMIT) for shape in objects], *lowered)
