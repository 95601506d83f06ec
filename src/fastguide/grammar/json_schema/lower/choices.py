"""Conditions on an object's named keys, and what remains of them as each key comes or does not."""

from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

from fastguide.grammar.json_schema.normalise.algebra import Algebra
from fastguide.grammar.json_schema.normalise.shapes import Schema, Shape


class Demand(NamedTuple):
    key: str
    schema: int  # The number of the schema for its value. 0 is for any value.
    is_needed: bool


Way: TypeAlias = frozenset[Demand]  # One way to meet a condition.
Choice: TypeAlias = frozenset[Way]  # All the ways.
State: TypeAlias = frozenset[Choice]

MET: Choice = frozenset([frozenset()])


class Group(NamedTuple):
    """Some choices, and their keys. No other choice speaks of those."""

    keys: list[str]
    choices: list[Choice]


class Moves(NamedTuple):
    present: list[tuple[frozenset[int], State]]  # With the schemas that the value then satisfies.
    absent: State | None


def groups_of(keys: Iterable[str], choices: list[Choice]) -> list[Group]:
    links: dict[str, str] = {}

    def leader(key: str) -> str:
        while links.setdefault(key, key) != key:
            links[key] = links[links[key]]
            key = links[key]
        return key

    named = [([each.key for way in choice for each in way], choice) for choice in choices]
    for own, _ in named:
        for key in own:
            links[leader(key)] = leader(own[0])
    groups: dict[str, Group] = {}
    for key in filter(links.__contains__, keys):
        groups.setdefault(leader(key), Group([], [])).keys.append(key)
    for own, choice in named:
        if own:
            groups[leader(own[0])].choices.append(choice)
    return [*groups.values()]


class Schemas:
    """Numbers for schemas, so that equal demands meet and have an order."""

    def __init__(self, algebra: Algebra) -> None:
        self._algebra = algebra
        self._numbers: dict[object, int] = {(): 0}
        self._schemas: list[Schema] = [()]

    def way_of(self, shape: Shape) -> Way:
        demands = []
        for key in shape.named_keys():
            member = self._algebra.validator.member(shape, key)
            name, schema = self._algebra.normaliser.simplify(member)
            if name not in self._numbers:
                self._numbers[name] = len(self._schemas)
                self._schemas.append(schema)
            if schema or shape.needs(key):
                demands.append(Demand(key, self._numbers[name], shape.needs(key)))
        return frozenset(demands)

    def all_of(self, numbers: Iterable[int]) -> Schema:
        return tuple(term for number in sorted(numbers) for term in self._schemas[number])


class Step:
    """The moves over one key of a shape."""

    def __init__(self, algebra: Algebra, schemas: Schemas, shape: Shape, key: str) -> None:
        self._algebra = algebra
        self._schemas = schemas
        self._key = key
        self._own = algebra.validator.member(shape, key)
        self._is_needed = shape.needs(key)
        self._rests: dict[Choice, tuple[dict[int, Choice], Choice] | None] = {}
        self._verdicts: dict[frozenset[int], bool] = {}

    def moves(self, state: State) -> Moves:
        charge = self._algebra.normaliser.charge
        charge(40 + len(state))
        touched = {choice: rests for choice in state if (rests := self._rests_of(choice))}
        untouched = state.difference(touched)
        present = {(frozenset[int](), untouched)}
        absent = None if self._is_needed else untouched
        # In a fixed order, since the work that is charged must not depend on hashes.
        for by_schema, without in sorted(touched.values(), key=lambda rests: sorted(rests[0])):
            charge(len(present) * len(by_schema) * (4 + len(state)))
            present = {
                (numbers | {number}, _with(after, rest))
                for numbers, after in present
                for number, rest in by_schema.items()
                if self._has_values(numbers | {number})
            }
            absent = _with(absent, without) if without and absent is not None else None
        return Moves(sorted(present, key=lambda move: sorted(move[0])), absent)

    def _rests_of(self, choice: Choice) -> tuple[dict[int, Choice], Choice] | None:
        """What remains for each schema of the value, and without the key. None if all does."""
        if choice not in self._rests:
            self._algebra.normaliser.charge(10 + 2 * sum(map(len, choice)))
            by_schema: dict[int, set[Way]] = {}
            without = set()
            is_touched = False
            for way in choice:
                demand = next((each for each in way if each.key == self._key), None)
                is_touched |= demand is not None
                by_schema.setdefault(demand.schema if demand else 0, set()).add(way - {demand})
                if not (demand and demand.is_needed):
                    without.add(way - {demand})
            free = by_schema.get(0, set())
            rests = {number: _fewest(ways | free) for number, ways in by_schema.items()}
            rests = {n: rest for n, rest in rests.items() if n == 0 or rest != rests.get(0)}
            self._rests[choice] = (rests, _fewest(without)) if is_touched else None
        return self._rests[choice]

    def _has_values(self, numbers: frozenset[int]) -> bool:
        if numbers not in self._verdicts:
            schema = self._own + self._schemas.all_of(numbers)
            self._verdicts[numbers] = self._algebra.has_values(schema)
        return self._verdicts[numbers]


def _fewest(ways: set[Way]) -> Choice:
    return MET if frozenset() in ways else frozenset(ways)


def _with(state: State, choice: Choice) -> State:
    return state if choice == MET else state | {choice}
