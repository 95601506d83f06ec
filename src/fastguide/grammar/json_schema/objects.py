"""From the shape of an object to an expression."""

from collections.abc import Iterator, Mapping
from typing import TypeAlias

from fastguide.automaton.counting import count_texts
from fastguide.grammar.json_schema import syntax
from fastguide.grammar.json_schema.context import Context
from fastguide.grammar.json_schema.keys import KeyClass, KeyClasses
from fastguide.grammar.json_schema.keywords import unmatched
from fastguide.grammar.json_schema.shapes import NEVER, Rule, Schema, Shape, intersect
from fastguide.ir import expression as ex
from fastguide.ir import kinds
from fastguide.ir.expression import Expression, Member

_Extra: TypeAlias = tuple[int, Schema]
"""An extra member that must be there: the number of its key's class, and more about its value."""


class Objects:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._member = context.algebra.validator.member
        self._is_ordered = context.options.key_order == "schema"
        self._classes = KeyClasses(context.algebra)

    def lower(self, shape: Shape, depth: int) -> Expression:
        is_silent = shape.properties is not None and not shape.speaks_of_extras
        if is_silent and self._context.options.closes_objects:
            declared = {**(shape.properties or {}), **shape.required}
            closing = Rule(unmatched(shape.declared_patterns), declared, NEVER)
            shape = shape.replace(rules=(*shape.rules, closing))
        if not shape.witnesses:
            return self._object(shape, self._classes.of(shape), [], depth)
        classes = self._classes.of(shape)
        cases = self._cases(shape, classes, shape.witnesses, [])
        return ex.union(*[self._object(case, classes, extras, depth) for case, extras in cases])

    def _cases(
        self, shape: Shape, classes: list[KeyClass], rules: tuple[Rule, ...], extras: list[_Extra]
    ) -> Iterator[tuple[Shape, list[_Extra]]]:
        """Each way to pick a member for each witness: a named one, or an extra one, new or not."""
        algebra, keys = self._context.algebra, shape.named_keys()
        algebra.normaliser.spend(4 + len(keys))
        if not rules:  # Each case is followed at every step, so it costs more than its lowering.
            algebra.normaliser.spend(20 * (len(keys) + len(classes) + len(extras)))
            yield shape, extras
            return
        rule, rest = rules[0], rules[1:]
        for key in keys:
            is_covered = algebra.validator.covers(rule, key)
            if is_covered and algebra.has_values(self._member(shape, key) + rule.values):
                chosen = Shape(implied={key: rule.values}, present={key: None})
                yield from self._cases(intersect(shape, chosen), classes, rest, extras)
        for position, (number, values) in enumerate(
            [*extras, *((n, ()) for n in range(len(classes)))]
        ):
            values += rule.values
            if rule in classes[number].witnesses and algebra.has_values(
                classes[number].values + values
            ):
                others = extras[:position] + extras[position + 1 :]
                yield from self._cases(shape, classes, rest, [*others, (number, values)])

    def _object(
        self, shape: Shape, classes: list[KeyClass], extras: list[_Extra], depth: int
    ) -> Expression:
        context, member = self._context, self._member
        named = {key: context.value(member(shape, key), depth) for key in shape.named_keys()}
        needed = {**shape.required, **shape.present}
        declared = (
            len({**(shape.properties or {}), **shape.required})
            if shape.implied or shape.present
            else len(named)
        )
        is_counted = shape.min_properties > len(needed) or shape.max_properties is not None
        has_loose_keys = declared < len(named) and any(
            value is not ex.NOTHING or key in needed
            for key, value in list(named.items())[declared:]
        )
        may_be_empty = not (needed or extras or shape.min_properties)
        if self._is_ordered and not (is_counted or extras or has_loose_keys):
            members = self._in_order(named, needed, self._extra_members(classes, named, depth))
            return context.style.object(ex.concat(syntax.QUOTE, members), may_be_empty)

        in_order = kinds.IN_ORDER if self._is_ordered else 0
        entries = [
            Member(self._entry(key, value), int(key in needed), 1, in_order * (position < declared))
            for position, (key, value) in enumerate(named.items())
        ]
        # A repeated key must not count twice, or replace the value that a witness needs.
        is_distinct = not self._is_ordered or bool(extras) or shape.min_properties > len(needed) + 1
        for number, each in enumerate(classes):
            musts = [values for chosen, values in extras if chosen == number]
            keys = self._classes.without(each.keys, named)
            entries += self._extra_entries(keys, each, musts, is_distinct, depth)
        members = context.style.any_order(entries, shape.min_properties, shape.max_properties)
        return context.style.object(members, may_be_empty)

    def _entry(self, key: str, value: Expression) -> Expression:
        return ex.concat(syntax.rest_of_key(key), self._context.style.colon, value)

    def _extra_entries(
        self, keys: Expression, each: KeyClass, musts: list[Schema], is_distinct: bool, depth: int
    ) -> list[Member]:
        def entry(values: Schema) -> Expression:
            return self._context.style.member(
                keys, self._context.value(each.values + values, depth)
            )

        free = entry(())
        if not is_distinct or (free is ex.NOTHING and not musts):
            return [Member(free)]
        count = None if each.keys is ex.ANY_TEXT else count_texts(keys)
        if count is not None and count < len(musts):
            return [Member(ex.NOTHING, low=1)]
        required = [Member(entry(values), 1, 1, kinds.DISTINCT) for values in musts]
        return [*required, Member(free, 0, count and count - len(musts), kinds.DISTINCT)]

    def _extra_members(
        self, classes: list[KeyClass], named: dict[str, Expression], depth: int
    ) -> Expression:
        style, options = self._context.style, []
        for each in classes:
            if (value := self._context.value(each.values, depth)) is not ex.NOTHING:
                options.append(style.member(self._classes.without(each.keys, named), value))
        return style.members(ex.union(*options)) if options else ex.NOTHING

    def _in_order(
        self, named: dict[str, Expression], needed: Mapping[str, None], members: Expression
    ) -> Expression:
        """Built from the last key to the first, starting with the extra members.

        `members` is what may follow the opening quote of the next key, so that all the keys that
        can come next share that quote. `ending` is the closing brace, while nothing is required.
        """
        style = self._context.style
        ending = style.close_object
        for key, value in reversed(named.items()):
            rest = ex.union(ending, ex.concat(style.comma_and_quote, members))
            member = ex.concat(syntax.rest_of_key(key), style.colon, value, rest)
            if key in needed:
                members, ending = member, ex.NOTHING
            else:
                members = ex.union(member, members)
        return members
