"""From the shape of an array to an expression."""

import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeAlias

from fastguide.grammar.input.files import Json
from fastguide.grammar.json_schema.lower.context import Context
from fastguide.grammar.json_schema.lower.distinct import distinct_members
from fastguide.grammar.json_schema.lower.listing import list_values
from fastguide.grammar.json_schema.normalise import shapes
from fastguide.grammar.json_schema.normalise.shapes import (
    Schema,
    Shape,
    Tally,
    constant,
    failing,
    intersect,
)
from fastguide.ir import expression as ex, kinds
from fastguide.ir.expression import Expression, Member

_Counts: TypeAlias = tuple[int, ...]
_MAX_LISTED_TUPLES = 1024
_MAX_SPLIT_VALUES = 16


class _Kind(NamedTuple):
    """Some items, and for each tally, whether they count towards it."""

    schema: Schema
    counts: tuple[bool, ...]


def lower_array(context: Context, shape: Shape, depth: int) -> Expression:
    low = shape.min_items
    high = shape.max_items
    if high is not None and low > high:
        return ex.NOTHING
    if shape.unique and (high is None or high > 1):
        if (expression := _unique(context, shape, depth)) is not None:
            return expression
        error = shape.unique.unsupported(
            "these items cannot be compared",
            hint="give them one schema, of scalars or of objects with named properties, or "
            "remove the keyword",
        )
        context.algebra.normaliser.keywords.waive(shape.unique, error)
    if shape.at_least or shape.at_most:
        return _Tallies(context, shape.replace(unique=None), depth).lower() or ex.NOTHING
    return _plain(context, shape, depth)


def _plain(context: Context, shape: Shape, depth: int) -> Expression:
    style = context.style
    low = shape.min_items
    high = shape.max_items
    # The first item is set apart even without a prefix, since no comma comes before it.
    singles = [context.value(item, depth) for item in shape.prefix_items or (shape.items,)]
    other = ex.concat(style.comma, context.value(shape.items, depth))
    if high == 0:
        return style.array(ex.NOTHING, may_be_empty=True)
    count = len(singles) if high is None else min(len(singles), high)
    more = ex.repeat(other, max(low - count, 0), None if high is None else high - count)
    rest = ex.concat(more, style.close_array)
    for index in reversed(range(1, count)):
        rest = ex.concat(style.comma, singles[index], rest)
        if index >= low:
            rest = ex.union(style.close_array, rest)
    return style.array(ex.concat(singles[0], rest), may_be_empty=low == 0)


def _unique(context: Context, shape: Shape, depth: int) -> Expression | None:
    algebra = context.algebra
    if shape.prefix_items and not context.style.is_untyped:
        arrays = list_values(context, [shape.replace(types=shapes.ARRAY)], _MAX_LISTED_TUPLES)
        if arrays is not None:
            return context.constants(arrays, depth + (depth >= 0))
    positions = [shape.item(index) for index in range(_prefix_length(shape) + 1)][: shape.max_items]
    # An item of the prefix cannot repeat if no other position admits its values.
    shared = {
        index
        for pair in itertools.combinations(range(len(positions)), 2)
        if not algebra.emptiness.is_empty(positions[pair[0]] + positions[pair[1]])
        for index in pair
    }
    if not shared:
        return _Tallies(context, shape, depth).lower()
    if shape.at_least or shape.at_most:
        return None
    for index in sorted(shared - {len(shape.prefix_items)}):
        values = list_values(context, algebra.shapes(positions[index]), _MAX_SPLIT_VALUES)
        if values is not None:
            options = [_unique(context, case, depth) for case in _cases(shape, index, values)]
            return None if None in options else ex.union(*filter(None, options))
    return _captured_tuple(context, shape, shared, depth)


def _prefix_length(shape: Shape) -> int:
    """From here on, all positions are alike."""
    return max([len(shape.prefix_items), *(each.start for each in shape.at_least + shape.at_most)])


def _cases(shape: Shape, index: int, values: list[Json]) -> Iterator[Shape]:
    """The arrays that end before a position, and those with each value there and nowhere else."""
    if 0 < index >= shape.min_items:
        yield shape.replace(max_items=index)
    for value in values:
        only = (constant(value),)
        others = (failing(only),)
        prefix = [only if n == index else others for n in range(len(shape.prefix_items))]
        yield intersect(shape, Shape(prefix_items=tuple(prefix), items=others))


def _captured_tuple(
    context: Context, shape: Shape, shared: set[int], depth: int
) -> Expression | None:
    """Lower a tuple whose items must differ.

    The `shared` positions have values in common, so their items are captured like later ones.
    Each of those has plenty of values, so that earlier items cannot use them up.
    """
    assert shape.unique is not None
    length = len(shape.prefix_items)
    style = context.style
    schemas = [shape.item(index) for index in range(length + 1)][: shape.max_items]
    alternatives = [each for index in shared for each in context.algebra.shapes(schemas[index])]
    if any(each.values is not None for each in alternatives):
        return None
    if (layouts := distinct_members(context, schemas, depth, shape.unique, False)) is None:
        return None
    options = []
    for members in layouts:
        for pool in (pool for index in shared - {length} for pool in members[index]):
            if not pool.flags & kinds.DISTINCT or (pool.high is not None and pool.high <= length):
                return None
        for count in range(max(min(shape.min_items, length), 1), min(len(members), length) + 1):
            rest = [_less(pool, length) for pools in members[length:] for pool in pools]
            for pools in itertools.product(*members[:count]):
                context.algebra.normaliser.spend(8 * (count + len(rest)))
                chain = [Member(each.entry, 1, 1, each.flags | kinds.IN_ORDER) for each in pools]
                chain += rest if count == length else []
                counts = shape.min_items, shape.max_items
                options.append(ex.unordered(chain, style.comma, style.close_array, *counts))
    return style.array(ex.union(*options), may_be_empty=shape.min_items == 0)


def _less(pool: Member, used: int) -> Member:
    """A distinct member, when other members may have taken some of its values."""
    is_limited = pool.flags & kinds.DISTINCT and pool.high is not None
    return pool._replace(high=max((pool.high or 0) - used, 0)) if is_limited else pool


def _without_needless_tallies(context: Context, shape: Shape) -> Shape:
    """Keep the strictest of those on one schema, and move a limit of 0 into the items."""
    algebra = context.algebra

    def strictest(tallies: Iterable[Tally]) -> tuple[Tally, ...]:
        simplify = algebra.normaliser.simplify
        return tuple({(simplify(each.schema)[0], each.start): each for each in tallies}.values())

    at_least = strictest(sorted(shape.at_least, key=lambda tally: tally.limit))
    at_most = strictest(sorted(shape.at_most, key=lambda tally: -tally.limit))
    for tally in at_most:
        if tally.limit == 0:
            others = algebra.complement.negate(tally.schema)
            shape = intersect(shape, Shape(prefix_items=((),) * tally.start, items=others))
    return shape.replace(at_least=at_least, at_most=tuple(t for t in at_most if t.limit))


class _Tallies:
    """An array whose items are counted, or must differ.

    The prefix is followed item by item. The other items are members in any order, with counts that
    meet what remains of the tallies.
    """

    def __init__(self, context: Context, shape: Shape, depth: int) -> None:
        shape = _without_needless_tallies(context, shape)
        self.context = context
        self.shape = shape
        self.depth = depth
        self.tallies = shape.at_least + shape.at_most
        self.prefix_length = _prefix_length(shape)
        self.spend = context.algebra.normaliser.spend

    def lower(self) -> Expression | None:
        """Lower the array. None if the items must differ, but cannot be compared."""
        shape = self.shape
        others = self.kinds_at(self.prefix_length)
        if not shape.unique or shape.max_items in range(self.prefix_length + 2):
            value = self.context.value
            return self.of_members([(Member(value(s, self.depth)), counts) for s, counts in others])
        layouts: list[list[tuple[Member, tuple[bool, ...]]]] = [[]]
        for schema, counts in others:
            is_tallied = bool(self.tallies)
            found = distinct_members(self.context, [schema], self.depth, shape.unique, is_tallied)
            if found is None:
                return None
            own = [[(pool, counts) for pool in pools] for (pools,) in found]
            layouts = [known + each for known in layouts for each in own]
        return ex.union(*map(self.of_members, layouts))

    def of_members(self, members: list[tuple[Member, tuple[bool, ...]]]) -> Expression:
        style = self.context.style
        shape = self.shape
        members = [(member, counts) for member, counts in members if member.entry is not ex.NOTHING]
        start = tuple(tally.limit for tally in self.tallies)
        layers = [{start}]
        steps = []
        for position in range(self.prefix_length):
            options = self.kinds_at(position)
            steps.append({left: list(self.steps(left, options)) for left in layers[-1]})
            layers.append({after for ways in steps[-1].values() for _, after in ways})
        # From each position, with so much left of the tallies: an item, and all that follows it.
        items = {left: self.other_items(members, left) for left in sorted(layers[-1])}
        for position in reversed(range(self.prefix_length)):
            rests = {
                left: ex.union(
                    style.close_array if self.may_end(position + 1, left) else ex.NOTHING,
                    ex.concat(style.comma, following),
                )
                for left, following in items.items()
            }
            is_allowed = shape.max_items is None or position < shape.max_items
            items = {
                left: ex.union(
                    *[ex.concat(item, rests[after]) for item, after in ways if is_allowed]
                )
                for left, ways in sorted(steps[position].items())
            }
        return style.array(items[start], self.may_end(0, start))

    def may_end(self, length: int, left: _Counts) -> bool:
        return length >= self.shape.min_items and not any(left[: len(self.shape.at_least)])

    def kinds_at(self, position: int) -> list[_Kind]:
        algebra = self.context.algebra
        found = [_Kind(self.shape.item(position), ())]
        # Otherwise an item that could count may as well not, and nothing needs to be negated.
        are_apart = bool(self.shape.unique or self.shape.at_most)
        for tally in self.tallies:
            options: list[tuple[Schema, bool]] = [((), False)]
            if position >= tally.start:
                outside = algebra.complement.negate(tally.schema) if are_apart else ()
                options = [(tally.schema, True), (outside, False)]
            self.spend(4 * len(found))
            found = [
                _Kind(schema + more, (*counts, does_count))
                for schema, counts in found
                for more, does_count in options
                if algebra.has_values(schema + more)
            ]
        return found

    def steps(self, left: _Counts, options: list[_Kind]) -> Iterator[tuple[Expression, _Counts]]:
        lower_limits = len(self.shape.at_least)
        for schema, counts in options:
            self.spend(2)
            self.context.algebra.normaliser.charge(15)
            after = [limit - does_count for limit, does_count in zip(left, counts, strict=True)]
            if min(after[lower_limits:], default=0) >= 0:
                yield self.context.value(schema, self.depth), tuple(max(n, 0) for n in after)

    def other_items(
        self, members: list[tuple[Member, tuple[bool, ...]]], left: _Counts
    ) -> Expression:
        """The union over each way to share the limits out among the members."""
        shape = self.shape
        style = self.context.style
        bounds = {(tuple(0 for _ in members), tuple(member.high for member, _ in members))}
        for number, limit in enumerate(left):
            counted = [index for index, (_, counts) in enumerate(members) if counts[number]]
            shared = set()
            for lows, highs in bounds:
                is_lower = number < len(shape.at_least)
                owed = limit - sum(lows[index] for index in counted)
                if not is_lower and not counted:
                    shared.add((lows, highs))
                elif owed >= 0 or is_lower:
                    for more in self.shares(max(owed, 0), counted, lows):
                        shared.add(
                            (more, highs) if is_lower else (lows, _capped(highs, more, counted))
                        )
            bounds = shared
        low = max(shape.min_items - self.prefix_length, 0)
        high = None if shape.max_items is None else max(shape.max_items - self.prefix_length, 0)
        options = []
        for lows, highs in sorted(bounds, key=repr):
            self.spend(8 * len(members) + len(bounds))
            counts = zip(members, lows, highs, strict=True)
            chosen = [Member(member.entry, a, b, member.flags) for (member, _), a, b in counts]
            options.append(ex.unordered(chosen, style.comma, style.close_array, low, high))
        return ex.union(*options)

    def shares(self, total: int, among: list[int], start: _Counts) -> Iterator[_Counts]:
        """`start`, with `total` added to some of its counts in each possible way."""
        self.spend(2 + len(start))
        if total == 0:
            yield start
        elif among:
            first = among[0]
            for part in range(total + 1) if len(among) > 1 else (total,):
                more = (*start[:first], start[first] + part, *start[first + 1 :])
                yield from self.shares(total - part, among[1:], more)


def _capped(
    highs: tuple[int | None, ...], caps: _Counts, among: list[int]
) -> tuple[int | None, ...]:
    capped = list(highs)
    for index in among:
        high = highs[index]
        capped[index] = caps[index] if high is None else min(high, caps[index])
    return tuple(capped)
