"""The JSON of a schema's values on one line, as a regular expression over code points.

The engine can capture and compare such a text, or spell it inside a string. Where the text is
canonical, a value has just one, even if it satisfies several schemas. So the schemas that a value
may have at one place, its *alternatives*, are spelled together, and share one order of keys.
"""

import json
import string
from collections.abc import Hashable, Iterable, Sequence
from decimal import Decimal
from typing import NamedTuple

from fastguide.automaton.queries import count_texts
from fastguide.caches import memoize
from fastguide.grammar.input.files import Json
from fastguide.grammar.json_schema import syntax
from fastguide.grammar.json_schema.lower.context import NO_DEPTH_LIMIT, Context, inside
from fastguide.grammar.json_schema.lower.keys import KeyClass, KeyClasses, with_closing
from fastguide.grammar.json_schema.normalise import costs, shapes
from fastguide.grammar.json_schema.normalise.complement import container_shape
from fastguide.grammar.json_schema.normalise.scalars import (
    number_forms,
    number_spellings,
    string_values,
)
from fastguide.grammar.json_schema.normalise.shapes import NEVER, Schema, Shape
from fastguide.grammar.json_schema.styles.guarded import none_of, one_of
from fastguide.grammar.json_schema.syntax import CONTROLS, UNESCAPED
from fastguide.ir import expression as ex
from fastguide.ir.expression import Expression

_MAX_NESTING = 8
_FREE_DEPTH = 3  # Of a value that the schema says nothing about.

_ESCAPES = ex.words(json.dumps(each)[1:-1] for each in CONTROLS + '"\\')
_CHARACTER = ex.union(none_of(CONTROLS + '"\\'), _ESCAPES)
_QUOTE = one_of('"')
_INITIALS = [
    none_of(string.digits + string.ascii_letters),
    *map(one_of, string.digits),
    *(one_of(letter + letter.upper()) for letter in string.ascii_lowercase),
]
_KEYS_BY_INITIAL = [ex.concat(initial, ex.ANY_TEXT) for initial in _INITIALS]


# The fields of a `Shape` that this module spells, or refuses by name. Any other is refused, so that
# a new keyword is never dropped in silence.
_KNOWN_FIELDS = frozenset(
    (
        *("types", "values", "excluded", "min_length", "max_length", "patterns"),
        *("is_unescaped", "escaped_formats"),
        *("minimums", "maximums", "step", "avoided_steps", "is_machine_integer"),
        *("prefix_items", "items", "min_items", "max_items", "at_least", "at_most", "unique"),
        *("properties", "required", "implied", "present", "in_turn", "rules", "witnesses"),
        *("min_properties", "max_properties", "declared_patterns"),
        *("speaks_of_extras", "has_any_order", "conditions", "choices", "sources"),
    )
)


class NotRegularError(Exception):
    """The values are recursive, or have a constraint that needs a memory."""


class Layout(NamedTuple):
    comma: Expression
    colon: Expression


COMPACT = Layout(ex.words([","]), ex.words([":"]))
SPACED = Layout(ex.words([", "]), ex.words([": "]))


class Level(NamedTuple):
    depth: int  # How many more arrays and objects may open.
    has_maps: bool  # Whether keys that the schema does not name are spelled, or are an error.
    nesting: int = 0

    def inner(self) -> "Level":
        if self.nesting == _MAX_NESTING:
            raise NotRegularError
        return Level(inside(self.depth), self.has_maps, self.nesting + 1)


class Slot(NamedTuple):
    entry: Expression
    is_required: bool


class OneLine:
    def __init__(self, context: Context, layout: Layout, is_canonical: bool) -> None:
        self.layout = layout
        self._algebra = context.algebra
        self._options = context.options
        self._is_canonical = is_canonical
        self._meter = context.algebra.normaliser.registry.meter
        self._classes = KeyClasses(context.algebra)
        self._known: dict[Hashable, list[Expression] | None] = {}
        self._unlimited: set[Expression] = set()

    def texts(self, alternatives: Sequence[Schema], level: Level) -> list[Expression]:
        simplified = [*map(self._algebra.normaliser.simplify, alternatives)]
        different = dict(simplified)
        self._meter.charge(10 + 3 * len(alternatives))
        if {*different.values()} <= {(), NEVER} and not 0 <= level.depth <= _FREE_DEPTH:
            level = Level(_FREE_DEPTH, level.has_maps)
        key = (*different, level)
        if key not in self._known:
            self._known[key] = None  # It stays so after an error.
            self._known[key] = self.of_shapes(
                [*map(self._algebra.shapes, different.values())], level
            )
        if (known := self._known[key]) is None:
            raise NotRegularError
        by_schema = dict(zip(different, known, strict=True))
        return [by_schema[each] for each, _ in simplified]

    def of_shapes(self, alternatives: list[list[Shape]], level: Level) -> list[Expression]:
        options = [[*map(self._scalars, own_shapes)] for own_shapes in alternatives]
        for kind, spell in ((shapes.ARRAY, self._arrays), (shapes.OBJECT, self._objects)):
            owned = [
                (owner, shape)
                for owner, own_shapes in zip(options, alternatives, strict=True)
                for shape in self.containers(own_shapes, kind)
            ]
            if owned and level.depth != 0:
                texts = spell([shape for _, shape in owned], level.inner())
                for (owner, _), text in zip(owned, texts, strict=True):
                    owner.append(text)
        return [ex.union(*each) for each in options]

    def containers(self, own_shapes: list[Shape], kind: int) -> list[Shape]:
        """A schema's arrays or objects, with a shape for each that is a constant."""
        found = []
        for shape in own_shapes:
            if shape.values is not None:
                listed = self._algebra.validator.values_of(shape)
                found += [container_shape(v) for v in listed if isinstance(v, dict | list | tuple)]
            elif not _KNOWN_FIELDS.issuperset(vars(shape)):
                raise NotRegularError
            elif shape.types & kind:
                found.append(with_closing(shape, self._options).replace(types=kind))
        return [shape for shape in found if shape.types == kind]

    def has_unlimited_values(self, text: Expression) -> bool:
        """Whether it has a part with more values than can ever be used up.

        It may return False for a text that does have enough values.
        """
        pending = [text]
        seen = {text}
        while pending:
            self._meter.charge(1)
            if (part := pending.pop()) in self._unlimited:
                return True
            pending += [each for each in part.operands if each not in seen]
            seen.update(part.operands)
        return False

    def row(self, slots: Sequence[Slot], end: Expression) -> Expression:
        """One or more of these members, in order, and then `end`."""
        self._meter.charge(5 * len(slots))
        members = ex.NOTHING
        rest = end
        may_end = True
        for entry, is_required in reversed(slots):
            taken = ex.concat(entry, rest)
            members = taken if is_required else ex.union(taken, members)
            may_end = may_end and not is_required
            rest = ex.union(ex.concat(self.layout.comma, members), end if may_end else ex.NOTHING)
        return members

    def key(self, name: str) -> Expression:
        spellings = [syntax.spell(name)] if syntax.is_text(name) else []
        return ex.concat(ex.words(spellings), self.layout.colon)

    def member_schema(self, shape: Shape, key: str) -> Schema:
        """Return the schema of a key's value.

        NEVER for a key that only another alternative names, unless the shape is a map.
        """
        is_named = key in (shape.properties or ()) or key in shape.implied or shape.needs(key)
        if (is_full(shape) and not shape.needs(key)) or not (is_named or self.is_map(shape)):
            return NEVER
        return self._algebra.validator.member(shape, key)

    def is_map(self, shape: Shape) -> bool:
        return bool(self._map_classes(shape))

    def _scalars(self, shape: Shape) -> Expression:
        costs.charge_for_lowering(self._meter, shape)
        if shape.values is not None:
            values = self._algebra.validator.values_of(shape)
            texts = (self._scalar(v) for v in values if not isinstance(v, dict | list | tuple))
            return ex.words(filter(syntax.is_text, texts))
        names = ["null"] if shape.types & shapes.NULL else []
        options = [ex.words(names + (["true", "false"] if shape.types & shapes.BOOLEAN else []))]
        if shape.types & shapes.STRING:
            options.append(self._string(shape))
        if shape.types & shapes.NUMBER and self._is_canonical:
            wholes, _, fractions = number_forms(shape)
            options += [self._counted(wholes), self._counted(fractions)]
        elif shape.types & shapes.NUMBER:
            options.append(number_spellings(shape, allows_point=False))
        return ex.union(*options)

    def _scalar(self, value: Json) -> str:
        if type(value) is not float or not self._is_canonical:
            return syntax.spell(value)
        return str(int(value)) if value.is_integer() else f"{Decimal(repr(value)):f}"

    def _string(self, shape: Shape) -> Expression:
        """A shape's strings. With a pattern, only those that need no escape are spelled."""
        if shape.patterns or shape.excluded:
            lengths = shape.min_length, shape.max_length
            body = self._counted(_unescaped(shape.patterns, shape.excluded, *lengths))
            if body is ex.NOTHING and count_texts(string_values(shape)) != 0:
                raise NotRegularError
        else:
            body = ex.repeat(_CHARACTER, shape.min_length, shape.max_length)
            if body is not ex.NOTHING and shape.max_length not in (0, 1):
                self._unlimited.add(body)
        return ex.concat(_QUOTE, body, _QUOTE)

    def _counted(self, text: Expression) -> Expression:
        if text is ex.NOTHING:
            return text
        self._meter.charge_once(text, costs.COUNTING_TEXTS)
        if (count := count_texts(text)) is None:
            self._unlimited.add(text)
        return ex.NOTHING if count == 0 else text

    def _arrays(self, alternatives: list[Shape], level: Level) -> list[Expression]:
        for shape in alternatives:
            if shape.at_least or shape.at_most or (shape.unique and shape.max_items not in (0, 1)):
                raise NotRegularError
        columns = [
            self.texts([_item(shape, index) for shape in alternatives], level)
            for index in range(max(len(shape.prefix_items) for shape in alternatives) + 1)
        ]
        return [*map(self._array, alternatives, zip(*columns, strict=True))]

    def _array(self, shape: Shape, items: Sequence[Expression]) -> Expression:
        """The last of the items stands for all the later ones too."""
        low = shape.min_items
        high = shape.max_items
        comma = self.layout.comma
        if high is not None and low > high:
            return ex.NOTHING
        more = None if high is None else max(high - len(items), 0)
        rest = ex.BLANK
        if items[-1] is not ex.NOTHING:
            rest = ex.repeat(ex.concat(comma, items[-1]), max(low - len(items), 0), more)
        for index in reversed(range(len(items))):
            rest = ex.concat(comma if index else ex.BLANK, items[index], rest)
            rest = ex.optional(rest) if index >= low else rest
        return ex.concat(one_of("["), rest, one_of("]"))

    def _objects(self, alternatives: list[Shape], level: Level) -> list[Expression]:
        keys = named_keys(alternatives)
        slots: list[list[Slot]] = [[] for _ in alternatives]
        for key in keys:
            values = self.texts([self.member_schema(shape, key) for shape in alternatives], level)
            for own, shape, value in zip(slots, alternatives, values, strict=True):
                own.append(Slot(ex.concat(self.key(key), value), shape.needs(key)))
        maps = [*map(self._map_classes, alternatives)]
        if any(maps):
            if not level.has_maps:
                raise NotRegularError
            others = iter(self.texts([each.values for classes in maps for each in classes], level))
            for own, classes in zip(slots, maps, strict=True):
                own += self._map_slots([(each, next(others)) for each in classes], keys)
        texts = []
        closing = one_of("}")
        for shape, own in zip(alternatives, slots, strict=True):
            empty = closing if may_be_empty(shape) else ex.NOTHING
            texts.append(ex.concat(one_of("{"), ex.union(empty, self.row(own, closing))))
        return texts

    def _map_classes(self, shape: Shape) -> list[KeyClass]:
        """The unnamed keys to spell. There are none where those are merely not forbidden."""
        is_empty = self._algebra.emptiness.is_empty
        classes = [each for each in self._classes.of(shape) if not is_empty(each.values)]
        is_map = shape.declared_patterns or not (shape.properties or shape.required)
        return classes if not is_full(shape) and (is_map or any(c.values for c in classes)) else []

    def _has_unescaped(self, keys: Expression) -> bool:
        return self._counted(_unescaped((keys,), frozenset(), 0, None)) is not ex.NOTHING

    def _map_slots(
        self, classes: list[tuple[KeyClass, Expression]], named: Iterable[str]
    ) -> list[Slot]:
        """The unnamed members. Canonical ones differ in their initials, since no regex can sort."""
        self._meter.charge(10 * len(_INITIALS) * len(classes))
        others = [
            (keys, value)
            for each, value in classes
            if (keys := self._classes.without(each.keys, named))
            and (each.keys is ex.ANY_TEXT or self._has_unescaped(keys))
        ]

        def entry(spellings: Expression) -> Expression:
            quoted = (ex.intersection(keys, spellings, UNESCAPED) for keys, _ in others)
            return ex.union(
                *[
                    ex.concat(_QUOTE, keys, _QUOTE, self.layout.colon, value)
                    for keys, (_, value) in zip(quoted, others, strict=True)
                ]
            )

        if self._is_canonical:
            return [Slot(entry(keys), False) for keys in _KEYS_BY_INITIAL]
        member = entry(ex.ANY_TEXT)
        return [Slot(ex.concat(member, ex.repeat(ex.concat(self.layout.comma, member))), False)]


def json_text(context: Context, schema: Schema) -> Expression:
    """What a string holds if it is a JSON document of this schema."""
    level = Level(NO_DEPTH_LIMIT, has_maps=True)
    writers = (OneLine(context, layout, is_canonical=False) for layout in (COMPACT, SPACED))
    return ex.union(*[writer.texts([schema], level)[0] for writer in writers])


def named_keys(alternatives: Iterable[Shape]) -> list[str]:
    return list({key: None for shape in alternatives for key in shape.named_keys()})


def is_full(shape: Shape) -> bool:
    """Whether the members that an object needs are all that it may have."""
    if shape.max_properties is None:
        return False
    if shape.max_properties != len({*shape.required, *shape.present}):
        raise NotRegularError
    return True


def may_be_empty(shape: Shape) -> bool:
    needed = len({*shape.required, *shape.present})
    if shape.witnesses or shape.min_properties > max(needed, not is_full(shape)):
        raise NotRegularError
    return not needed and not shape.min_properties


@memoize(maxsize=512)
def _unescaped(
    patterns: tuple[Expression, ...], excluded: frozenset[str | float], low: int, high: int | None
) -> Expression:
    """The intersection also keeps a lookahead in a pattern from seeing past the string."""
    shape = Shape(patterns=patterns, excluded=excluded, min_length=low, max_length=high)
    return ex.intersection(string_values(shape), UNESCAPED)


def _item(shape: Shape, index: int) -> Schema:
    return NEVER if shape.max_items is not None and index >= shape.max_items else shape.item(index)
