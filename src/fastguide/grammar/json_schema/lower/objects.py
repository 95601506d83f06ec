"""From the shape of an object to an expression."""

from collections.abc import Iterable, Iterator
from typing import TypeAlias

from fastguide.automaton.queries import count_texts
from fastguide.grammar.json_schema.lower.context import Context
from fastguide.grammar.json_schema.lower.keys import KeyClass, KeyClasses, with_closing
from fastguide.grammar.json_schema.normalise.shapes import Rule, Schema, Shape, intersect
from fastguide.ir import expression as ex, kinds
from fastguide.ir.expression import Expression, Member

_Extra: TypeAlias = tuple[int, Schema]
"""An extra member that must be there: the number of its key's class, and more about its value."""


class Objects:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._member = context.algebra.validator.member
        self._classes = KeyClasses(context.algebra)

    def lower(self, shape: Shape, depth: int, is_root: bool = False) -> Expression:
        shape = with_closing(shape, self._context.options)
        if not shape.witnesses:
            return self._object(shape, self._classes.of(shape), [], depth, is_root)
        classes = self._classes.of(shape)
        cases = self._cases(shape, classes, shape.witnesses, [])
        return ex.union(*[self._object(case, classes, extras, depth) for case, extras in cases])

    def key_order(self, shape: Shape) -> str:
        return "any" if shape.has_any_order else self._context.options.key_order

    def named_member(self, shape: Shape, key: str, entry: Expression) -> Member:
        """The member for a key that the shape names, with its place in the order."""
        key_order = self.key_order(shape)
        flags = 0
        if key_order == "schema" and _is_declared(shape, key):
            flags = kinds.IN_ORDER
        elif key_order == "required" and key in shape.in_turn:
            flags = kinds.IN_TURN
        return Member(entry, int(shape.needs(key)), 1, flags)

    def other_members(self, shape: Shape, depth: int, named: Iterable[str]) -> list[Member]:
        """The members under other keys, for a shape that is closed already and has no witness."""
        members = []
        for each in self._classes.of(shape):
            keys = self._other_keys(each, named)
            members += self._extra_entries(keys, each, [], self.key_order(shape) == "any", depth)
        return [member for member in members if member.entry is not ex.NOTHING]

    def _cases(
        self, shape: Shape, classes: list[KeyClass], rules: tuple[Rule, ...], extras: list[_Extra]
    ) -> Iterator[tuple[Shape, list[_Extra]]]:
        """Each way to pick a member for each witness: a named one, or an extra one, new or not."""
        algebra = self._context.algebra
        keys = shape.named_keys()
        algebra.normaliser.spend(4 + len(keys))
        if not rules:  # Each case is followed at every step, so it costs more than its lowering.
            algebra.normaliser.spend(20 * (len(keys) + len(classes) + len(extras)))
            yield shape, extras
            return
        rule = rules[0]
        rest = rules[1:]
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
        self,
        shape: Shape,
        classes: list[KeyClass],
        extras: list[_Extra],
        depth: int,
        is_root: bool = False,
    ) -> Expression:
        value = self._context.value
        member = self._member
        style = self._context.style
        named = {key: value(member(shape, key), depth) for key in shape.named_keys()}
        needed = {**shape.required, **shape.present}
        is_counted = shape.min_properties > len(needed) or shape.max_properties is not None
        key_order = self.key_order(shape)
        is_simple = not (is_counted or extras or _has_loose_keys(shape, named))
        if is_simple and key_order == "schema":
            if is_root and not needed and not shape.rules:
                return style.open_document(named, value((), depth))
            return style.in_order(named, needed, self._extra_member(classes, named, depth))
        if is_simple and key_order == "required":
            extra = self._extra_member(classes, named, depth)
            return style.required_in_order(named, needed, shape.in_turn, extra)

        entries = [
            self.named_member(shape, key, style.entry(key, each)) for key, each in named.items()
        ]
        # A repeated key must not count twice, or replace the value that a witness needs.
        is_distinct = key_order == "any" or bool(extras) or shape.min_properties > len(needed) + 1
        for number, key_class in enumerate(classes):
            musts = [values for chosen, values in extras if chosen == number]
            keys = self._other_keys(key_class, named)
            entries += self._extra_entries(keys, key_class, musts, is_distinct, depth)
        members = style.any_order(entries, shape.min_properties, shape.max_properties)
        return style.object(members, may_be_empty=not (needed or extras or shape.min_properties))

    def _other_keys(self, each: KeyClass, named: Iterable[str]) -> Expression:
        keys = self._classes.without(each.keys, named)
        return self._context.style.writable_keys(keys, is_free=each.keys is ex.ANY_TEXT)

    def _extra_entries(
        self, keys: Expression, each: KeyClass, musts: list[Schema], is_distinct: bool, depth: int
    ) -> list[Member]:
        style = self._context.style

        def entry(values: Schema) -> Expression:
            member = style.captured_member if is_distinct else style.member
            return member(keys, self._context.value(each.values + values, depth))

        free = entry(())
        if not is_distinct or (free is ex.NOTHING and not musts):
            return [Member(free, flags=kinds.IN_TURN)]
        count = None if each.keys is ex.ANY_TEXT else count_texts(keys)
        if count is not None and count < len(musts):
            return [Member(ex.NOTHING, low=1)]
        required = [Member(entry(values), 1, 1, kinds.DISTINCT) for values in musts]
        flags = kinds.DISTINCT | kinds.IN_TURN
        return [*required, Member(free, 0, count and count - len(musts), flags)]

    def _extra_member(
        self, classes: list[KeyClass], named: dict[str, Expression], depth: int
    ) -> Expression:
        style = self._context.style
        options = []
        for each in classes:
            if (value := self._context.value(each.values, depth)) is not ex.NOTHING:
                options.append(style.member(self._other_keys(each, named), value))
        return ex.union(*options)


def _is_declared(shape: Shape, key: str) -> bool:
    return key in shape.required or key in (shape.properties or ())


def _has_loose_keys(shape: Shape, values: dict[str, Expression]) -> bool:
    """Whether some key may come that is named, but has no place in the order."""
    if not shape.implied and not shape.present:
        return False
    loose = (key for key in values if not _is_declared(shape, key))
    return any(values[key] is not ex.NOTHING for key in loose)
