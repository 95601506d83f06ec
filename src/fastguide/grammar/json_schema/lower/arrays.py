"""From the shape of an array to an expression."""

import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeAlias

from fastguide.grammar.json_data import Json
from fastguide.grammar.json_schema.lower.context import Context
from fastguide.grammar.json_schema.lower.distinct import distinct_members
from fastguide.grammar.json_schema.normalise import shapes
from fastguide.grammar.json_schema.normalise.shapes import Schema, Shape, Tally, constant, intersect
from fastguide.ir import expression as ex
from fastguide.ir.expression import Expression, Member

_Counts: TypeAlias = tuple[int, ...]
_MAX_LISTED_TUPLES = 1024


class _Kind(NamedTuple):
    """Some items, and for each tally, whether they count towards it."""

    schema: Schema
    counts: tuple[bool, ...]


def lower_array(context: Context, shape: Shape, depth: int) -> Expression:
    low, high = shape.min_items, shape.max_items
    if high is not None and low > high:
        return ex.NOTHING
    if shape.unique and (high is None or high > 1):
        if (expression := _unique(context, shape, depth)) is not None:
            return expression
        error = shape.unique.unsupported(
            "items can be told apart if they are scalars or enum members, and all have one "
            "schema; remove the keyword"
        )
        context.algebra.normaliser.keywords.waive(shape.unique, error)
    if shape.at_least or shape.at_most:
        return _Tallies(context, shape.replace(unique=None), depth).lower() or ex.NOTHING
    return _plain(context, shape, depth)


def _plain(context: Context, shape: Shape, depth: int) -> Expression:
    style, low, high = context.style, shape.min_items, shape.max_items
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
    positions = [shape.item(index) for index in range(_prefix_length(shape) + 1)][: shape.max_items]
    if shape.prefix_items and (listed := _listed_tuples(context, shape)) is not None:
        return context.constants(listed, depth + (depth >= 0))
    # An item of the prefix cannot repeat if no other position admits its values.
    pairs = itertools.combinations(positions, 2)
    if not all(algebra.emptiness.is_empty(first + second) for first, second in pairs):
        return None
    return _Tallies(context, shape, depth).lower()


def _prefix_length(shape: Shape) -> int:
    """From here on, all positions are alike."""
    return max([len(shape.prefix_items), *(each.start for each in shape.at_least + shape.at_most)])


def _listed_tuples(context: Context, shape: Shape) -> list[Json] | None:
    """All the arrays of a shape, if it is a tuple of enums with few of them."""
    algebra, length = context.algebra, len(shape.prefix_items)
    if algebra.has_values(shape.items) and (shape.max_items is None or shape.max_items > length):
        return None
    arrays: list[tuple[Json, ...]] = [()]
    longest = arrays.copy()
    for position, item in enumerate(shape.prefix_items):
        values: list[Json] = []
        for alternative in algebra.shapes(item):
            if alternative.values is None and alternative.types & ~(shapes.NULL | shapes.BOOLEAN):
                return None
            values += (alternative.values or constant(None, True, False).values or {}).values()
        if len(longest) * len(values) > _MAX_LISTED_TUPLES:
            return None
        algebra.normaliser.charge(len(longest) * len(values) * position)
        longest = [(*start, value) for start in longest for value in values]
        arrays += longest
    return [array for array in arrays if algebra.validator.fits(array, shape)]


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
        self.context, self.shape, self.depth = context, shape, depth
        self.tallies = shape.at_least + shape.at_most
        self.prefix_length = _prefix_length(shape)
        self.spend = context.algebra.normaliser.spend

    def lower(self) -> Expression | None:
        """None if the items must differ, but cannot be compared."""
        style, shape = self.context.style, self.shape
        members = []
        for schema, counts in self.kinds_at(self.prefix_length):
            pools: list[Member] | None = [Member(self.context.value(schema, self.depth))]
            if shape.unique and (
                shape.max_items is None or shape.max_items > self.prefix_length + 1
            ):
                pools = distinct_members(self.context, schema, self.depth, bool(self.tallies))
            if pools is None:
                return None
            members += [(pool, counts) for pool in pools if pool.entry is not ex.NOTHING]

        start = tuple(tally.limit for tally in self.tallies)
        layers, steps = [{start}], []
        for position in range(self.prefix_length):
            kinds = self.kinds_at(position)
            steps.append({left: list(self.steps(left, kinds)) for left in layers[-1]})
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
        kinds = [_Kind(self.shape.item(position), ())]
        # Otherwise an item that could count may as well not, and nothing needs to be negated.
        are_apart = bool(self.shape.unique or self.shape.at_most)
        for tally in self.tallies:
            options: list[tuple[Schema, bool]] = [((), False)]
            if position >= tally.start:
                outside = algebra.complement.negate(tally.schema) if are_apart else ()
                options = [(tally.schema, True), (outside, False)]
            self.spend(4 * len(kinds))
            kinds = [
                _Kind(schema + more, (*counts, does_count))
                for schema, counts in kinds
                for more, does_count in options
                if algebra.has_values(schema + more)
            ]
        return kinds

    def steps(self, left: _Counts, kinds: list[_Kind]) -> Iterator[tuple[Expression, _Counts]]:
        lower_limits = len(self.shape.at_least)
        for schema, counts in kinds:
            self.spend(2)
            self.context.algebra.normaliser.charge(15)
            after = [limit - does_count for limit, does_count in zip(left, counts, strict=True)]
            if min(after[lower_limits:], default=0) >= 0:
                yield self.context.value(schema, self.depth), tuple(max(n, 0) for n in after)

    def other_items(
        self, members: list[tuple[Member, tuple[bool, ...]]], left: _Counts
    ) -> Expression:
        """The union over each way to share the limits out among the members."""
        shape, style = self.shape, self.context.style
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
