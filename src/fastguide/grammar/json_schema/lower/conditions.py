"""An object with many conditions, such as a form of "if yes, give details" rules.

Multiplied out, twelve conditions make 4,096 alternatives. Here each is solved alone, and the object
is written key by key. A state holds what remains of the conditions whose keys have begun.
"""

import itertools
import math
from collections.abc import Sequence

from fastguide.grammar.json_schema.lower.choices import (
    Choice,
    Group,
    Moves,
    Schemas,
    State,
    Step,
    groups_of,
)
from fastguide.grammar.json_schema.lower.context import Context, inside
from fastguide.grammar.json_schema.lower.keys import with_closing
from fastguide.grammar.json_schema.lower.objects import Objects
from fastguide.grammar.json_schema.normalise import shapes
from fastguide.grammar.json_schema.normalise.shapes import Condition, Schema, Shape
from fastguide.ir import expression as ex, kinds
from fastguide.ir.expression import Expression, Member

_FEW_CONDITIONS = 3
_FEW_ALTERNATIVES = 16
_MANY_GROUPS = 11  # So many independent ones are sure to have too many combinations.
_MULTIPLYING_WORK = 60_000
_MAX_STATES = 14_000
_MAX_SHUFFLED_KEYS = 3
_ABOUT_NAMED_KEYS = {
    *("types", "properties", "required", "implied", "present"),
    *("in_turn", "choices", "sources"),
}


class ManyConditions:
    def __init__(self, context: Context, objects: Objects) -> None:
        self._context = context
        self._algebra = context.algebra
        self._objects = objects
        self._normaliser = context.algebra.normaliser
        self._schemas = Schemas(context.algebra)

    def split(self, schema: Schema, depth: int) -> tuple[list[Shape], list[Expression]]:
        """A schema's alternatives, apart from the objects that are lowered here."""
        alternatives = self._normaliser.shapes(schema)
        if depth == 0 or not any(map(_has_many_conditions, alternatives)):
            return self._algebra.shapes(schema), []
        others = []
        lowered = []
        for shape in alternatives:
            if _has_many_conditions(shape) and (objects := self._lower(shape, inside(depth))):
                lowered.append(objects)
                shape = shape.replace(types=shape.types & ~shapes.OBJECT)
            others += self._algebra.solve(shape) if shape.types else []
        return others, lowered

    def _lower(self, shape: Shape, depth: int) -> Expression | None:
        """Lower an object with its conditions. None if they are better multiplied out."""
        declared = {**(shape.properties or {}), **shape.required}
        keys = shape.named_keys()
        choices = []
        others = []
        for condition in shape.conditions:
            ways = self._algebra.solve(Shape(types=shapes.OBJECT, conditions=(condition,)))
            if all(self._is_simple(way, shape) for way in ways):
                choices.append(frozenset(map(self._schemas.way_of, ways)))
                keys.update((key, None) for way in ways for key in way.named_keys())
            else:
                others.append(condition)
        if math.prod(map(len, choices)) <= _FEW_ALTERNATIVES:  # Also if one cannot be met.
            return None
        groups = groups_of([*keys], choices)
        is_ordered = self._objects.key_order(shape) == "schema"
        # Otherwise some order of keys is lost, which multiplying out would keep.
        if not (is_ordered and keys.keys() <= declared.keys()) and len(groups) < _MANY_GROUPS:
            with self._normaliser.combinations.trial(_MULTIPLYING_WORK):
                self._algebra.solve(shape)
                return None
        return self._of_bases(shape, others, [*keys], choices, depth)

    def _of_bases(
        self,
        shape: Shape,
        others: list[Condition],
        keys: list[str],
        choices: list[Choice],
        depth: int,
    ) -> Expression | None:
        bases = self._algebra.solve(shape.replace(types=shapes.OBJECT, conditions=tuple(others)))
        for base in bases:
            is_counted = base.min_properties > 1 or base.max_properties is not None
            if is_counted or base.witnesses or base.values is not None:
                return None
        forms = (_Form(self._context, self._objects, self._schemas, base, depth) for base in bases)
        return ex.union(*[form.lower(keys, choices) for form in forms])

    def _is_simple(self, way: Shape, shape: Shape) -> bool:
        """Where objects are closed, a key that one way declares is allowed only in that way."""
        if not {name for name, value in vars(way).items() if value != ()} <= _ABOUT_NAMED_KEYS:
            return False
        if not self._context.options.closes_objects or shape.speaks_of_extras:
            return True
        if shape.properties is None:
            return way.properties is None
        declared = (*(way.properties or ()), *way.required)
        return all(key in shape.properties or key in shape.required for key in declared)


def _has_many_conditions(shape: Shape) -> bool:
    is_object = shape.types & shapes.OBJECT and shape.values is None
    return bool(is_object) and len(shape.conditions) > _FEW_CONDITIONS


class _Form:
    """The objects of a shape without conditions that also meet some choices."""

    def __init__(
        self, context: Context, objects: Objects, schemas: Schemas, shape: Shape, depth: int
    ) -> None:
        self._context = context
        self._objects = objects
        self._schemas = schemas
        self._shape = with_closing(shape, context.options)
        self._depth = depth
        self._algebra = context.algebra
        self._style = context.style
        self._entries: dict[tuple[str, frozenset[int]], Expression] = {}

    def lower(self, mentioned: list[str], choices: list[Choice]) -> Expression:
        """The keys of a group come together if no other order has few enough states."""
        shape = self._shape
        style = self._style
        keys = list(shape.named_keys() | dict.fromkeys(mentioned))
        groups = groups_of(keys, choices)
        group_of = {key: group.keys for group in groups for key in group.keys}
        extras = self._objects.other_members(shape, self._depth, keys)
        more = ex.unordered(extras, style.before_next_key, style.close_object, 0, None)
        ends = more if extras else ex.NOTHING, style.close_object
        members = self._in_order(keys, choices, *ends, limit=_MAX_STATES)
        if self._objects.key_order(shape) != "schema":
            entries = self._blocks(keys, groups)
            blocks = ex.unordered(entries + extras, style.before_next_key, ends[1], 0, None)
            members = ex.union(members or ex.NOTHING, blocks)
        elif members is None:
            together = (each for key in keys for each in group_of.get(key, [key]))
            members = self._in_order(list(dict.fromkeys(together)), choices, *ends)
        assert members is not None
        may_be_empty = not shape.min_properties and self._may_lack(keys, choices)
        return style.object(ex.concat(style.before_first_key, members), may_be_empty)

    def _blocks(self, keys: list[str], groups: list[Group]) -> list[Member]:
        """A member for each group, and for each key in none. A group has its first key's turn."""
        members = {
            key: self._objects.named_member(self._shape, key, self._entry(key)) for key in keys
        }
        for group in groups:
            in_turn = [key for key in group.keys if members[key].flags & kinds.IN_TURN]
            leader = (in_turn or group.keys)[0]
            members[leader] = self._block(group, in_turn)
            for key in set(group.keys) - {leader}:
                del members[key]
        return [*members.values()]

    def _block(self, group: Group, in_turn: list[str]) -> Member:
        is_small = len(group.keys) <= _MAX_SHUFFLED_KEYS
        orders = itertools.permutations(group.keys) if is_small else [group.keys]
        entries = (
            self._in_order(keys, group.choices, ex.NOTHING, ex.BLANK)
            for keys in orders
            if [key for key in keys if key in in_turn] == in_turn
        )
        is_needed = not self._may_lack(group.keys, group.choices)
        flags = kinds.IN_TURN if in_turn else 0
        return Member(ex.union(*filter(None, entries)), int(is_needed), 1, flags)

    def _may_lack(self, keys: Sequence[str], choices: list[Choice]) -> bool:
        return not any(map(self._shape.needs, keys)) and all(
            any(not any(demand.is_needed for demand in way) for way in choice) for choice in choices
        )

    def _in_order(
        self,
        keys: Sequence[str],
        choices: list[Choice],
        more: Expression,
        end: Expression,
        limit: float = math.inf,
    ) -> Expression | None:
        """Some members and then `end`, or any members and then `more`. None past `limit` states."""
        position = {key: number for number, key in enumerate(keys)}
        beginning: list[set[Choice]] = [set() for _ in keys]
        for choice in choices:
            if frozenset() not in choice:
                beginning[min(position[each.key] for way in choice for each in way)].add(choice)
        layers: list[dict[State, Moves]] = []
        states: set[State] = {frozenset()}
        for key, begun in zip(keys, beginning, strict=True):
            if (limit := limit - len(states)) < 0:
                return None
            step = Step(self._algebra, self._schemas, self._shape, key)
            layers.append({state: step.moves(state | begun) for state in states})
            states = {after for present, _ in layers[-1].values() for _, after in present}
            states.update(absent for _, absent in layers[-1].values() if absent is not None)
        # From the end backwards: the members from here on, and whether there may be none.
        following: dict[State, tuple[Expression, bool]] = {frozenset(): (more, True)}
        for key, layer in zip(reversed(keys), reversed(layers), strict=True):
            rests = {
                state: ex.union(
                    ex.concat(self._style.before_next_key, members), end if may_end else ex.NOTHING
                )
                for state, (members, may_end) in following.items()
            }
            later = following
            following = {}
            for state, (present, absent) in layer.items():
                members, may_end = (ex.NOTHING, False) if absent is None else later[absent]
                taken = [ex.concat(self._entry(key, each), rests[after]) for each, after in present]
                following[state] = ex.union(*taken, members), may_end
        return following[frozenset()][0]

    def _entry(self, key: str, demanded: frozenset[int] = frozenset()) -> Expression:
        if (key, demanded) not in self._entries:
            schema = self._algebra.validator.member(self._shape, key)
            value = self._context.value(schema + self._schemas.all_of(demanded), self._depth)
            self._entries[key, demanded] = self._style.entry(key, value)
        return self._entries[key, demanded]
