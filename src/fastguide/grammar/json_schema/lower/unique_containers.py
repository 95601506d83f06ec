"""Arrays and objects among unique items, as members whose canonical text the engine compares.

An object is compared up to its first member that has no canonical text, such as a recursive one,
or up to its first extra key. That start is decided by the object's value, so objects whose starts
differ are different. The rest is written as in any other object.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from fastguide.automaton.queries import count_texts
from fastguide.grammar.json_schema import syntax
from fastguide.grammar.json_schema.lower import one_line
from fastguide.grammar.json_schema.lower.context import Context, inside
from fastguide.grammar.json_schema.lower.objects import Objects
from fastguide.grammar.json_schema.lower.one_line import (
    Layout,
    Level,
    NotRegularError,
    OneLine,
    Slot,
)
from fastguide.grammar.json_schema.normalise import costs, shapes
from fastguide.grammar.json_schema.normalise.shapes import NEVER, Schema, Shape
from fastguide.grammar.json_schema.styles.guarded import GuardedJson, one_of
from fastguide.ir import expression as ex, kinds
from fastguide.ir.expression import Expression, Member

_WHOLE, _BEFORE_EXTRAS = range(2)
_CONTAINERS = Shape(types=shapes.CONTAINER)


class _Column(NamedTuple):
    texts: list[Expression]  # Of one key's value, for each alternative.
    is_whole: bool  # Otherwise they are only those of its scalars.


class _Part(NamedTuple):
    cut: Hashable  # Where the text ends: at a key, or one of the above. Other cuts' texts differ.
    text: Expression
    rest: Expression = ex.BLANK


def layouts(context: Context) -> list[Layout]:
    """All the items of one array have the same layout. There is none in styles other than JSON."""
    options = context.options
    if type(context.style) not in (syntax.Style, GuardedJson):
        return []
    if options.whitespace == "compact" or options.max_whitespace == 0:
        return [one_line.COMPACT]
    return [one_line.SPACED] + [one_line.COMPACT] * (options.whitespace == "flexible")


class UniqueContainers:
    def __init__(self, context: Context, layout: Layout, depth: int) -> None:
        self._context = context
        self._depth = depth
        self._line = OneLine(context, layout, is_canonical=True)
        self._objects = Objects(context)
        self._meter = context.algebra.normaliser.registry.meter
        self.narrowing: str | None = None
        """What is left out, where that is likely to get in the model's way."""

    def members(self, positions: list[list[Shape]]) -> list[list[Member]]:
        """Make the members for the alternatives of each position.

        It may raise `NotRegularError`.
        """
        line = self._line
        level = Level(self._depth, has_maps=True)
        arrays, objects = (
            [line.containers(each, kind) for each in positions]
            for kind in (shapes.ARRAY, shapes.OBJECT)
        )
        alternatives = [shape for each in objects for shape in each]
        if not any(shape.properties or shape.required for shape in alternatives):
            wholes = line.of_shapes([a + b for a, b in zip(arrays, objects, strict=True)], level)
            is_all_objects = all(
                shape.types == shapes.OBJECT for each in positions for shape in each
            )
            if is_all_objects and any(map(line.is_map, alternatives)):
                self.narrowing = (
                    "an item's keys must be in alphabetical order, and start with different "
                    "letters; name its properties"
                )
            return [self._pools([_Part(_WHOLE, text)]) for text in wholes]
        parts = iter(self._object_parts(alternatives))
        return [
            self._pools([_Part(_WHOLE, text), *(part for _ in own for part in next(parts))])
            for text, own in zip(line.of_shapes(arrays, level), objects, strict=True)
        ]

    def _object_parts(self, alternatives: list[Shape]) -> list[list[_Part]]:
        columns = self._columns(alternatives)
        return [
            [*self._parts_of(shape, number, columns)] for number, shape in enumerate(alternatives)
        ]

    def _columns(self, alternatives: list[Shape]) -> dict[str, _Column]:
        """The keys in the order in which they are written.

        A member without a text ends the comparison. So it waits for one that has plenty of values.
        """
        columns: dict[str, _Column] = {}
        waiting: dict[str, _Column] = {}
        can_differ = False
        for key in one_line.named_keys(alternatives):
            schemas = [self._line.member_schema(shape, key) for shape in alternatives]
            column = self._column(schemas, Level(inside(self._depth), has_maps=not can_differ))
            can_differ = can_differ or any(map(self._line.has_unlimited_values, column.texts))
            (columns if column.is_whole or can_differ else waiting)[key] = column
            if can_differ:
                columns = columns | waiting
                waiting = {}
        if waiting:
            self.narrowing = (
                f"items cannot differ in {next(iter(waiting))!r} alone; give them a string or a "
                "number that tells them apart"
            )
        return columns | waiting

    def _column(self, schemas: list[Schema], level: Level) -> _Column:
        try:
            return _Column(self._line.texts(schemas, level), is_whole=True)
        except NotRegularError:
            return _Column(self._line.texts(schemas, level._replace(depth=0)), is_whole=False)

    def _parts_of(self, shape: Shape, number: int, columns: dict[str, _Column]) -> Iterator[_Part]:
        line = self._line
        style = self._context.style
        keys = list(columns)
        slots: list[Slot] = []
        may_be_empty = one_line.may_be_empty(shape)

        def start(end: Expression) -> Expression:
            alone = ex.NOTHING if any(slot.is_required for slot in slots) else end
            after_others = line.row(slots, ex.concat(line.layout.comma, end))
            return ex.concat(one_of("{"), ex.union(alone, after_others))

        for position, (key, column) in enumerate(columns.items()):
            if not column.is_whole and (schema := line.member_schema(shape, key)) is not NEVER:
                value = self._context.value((*schema, _CONTAINERS), inside(self._depth))
                later = keys[position + 1 :]
                rest = ex.concat(style.comma, self._members(shape, later, keys))
                if not any(map(shape.needs, later)):
                    rest = ex.union(rest, style.close_object)
                yield _Part(key, start(line.key(key)), ex.concat(value, rest))
            slots.append(Slot(ex.concat(line.key(key), column.texts[number]), shape.needs(key)))
        closing = one_of("}")
        members = ex.union(closing if may_be_empty else ex.NOTHING, line.row(slots, closing))
        yield _Part(_WHOLE, ex.concat(one_of("{"), members))
        yield _Part(_BEFORE_EXTRAS, start(ex.BLANK), self._members(shape, [], keys))

    def _members(self, shape: Shape, later: Sequence[str], named: Sequence[str]) -> Expression:
        """One or more of the later members and of the extra ones, and the closing brace."""
        style = self._context.style
        depth = inside(self._depth)
        self._meter.charge(20 * len(later) + len(named))
        members = []
        for key in later:
            value = self._context.value(self._line.member_schema(shape, key), depth)
            members.append(self._objects.named_member(shape, key, style.entry(key, value)))
        if not one_line.is_full(shape):
            members += self._objects.other_members(shape, depth, named)
        return style.any_order(members) if members else ex.NOTHING

    def _pools(self, parts: list[_Part]) -> list[Member]:
        """A member that could run out of texts has them to itself."""
        by_cut: dict[Hashable, dict[Expression, Expression]] = defaultdict(dict)
        for cut, text, rest in parts:
            if text is not ex.NOTHING and rest is not ex.NOTHING:
                by_cut[cut][rest] = ex.union(by_cut[cut].get(rest, ex.NOTHING), text)
        members = []
        for texts in by_cut.values():
            plentiful = dict.fromkeys(filter(self._line.has_unlimited_values, texts.values()))
            taken = ex.union(*plentiful)
            for rest, text in texts.items():
                own = self._writable(text)
                count = None
                if text not in plentiful:
                    own = own if taken is ex.NOTHING else ex.intersection(own, ex.complement(taken))
                    self._meter.charge(costs.COUNTING_TEXTS * len(texts))
                    count = count_texts(own)
                    taken = ex.union(taken, text)
                members.append(Member(ex.concat(ex.text(own), rest), 0, count, kinds.DISTINCT))
        return members

    def _writable(self, text: Expression) -> Expression:
        style = self._context.style
        if isinstance(style, GuardedJson) and style.barred:
            return ex.intersection(text, style.unbarred)
        return text
