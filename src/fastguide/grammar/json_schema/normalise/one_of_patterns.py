"""A `oneOf` of string patterns, as one pattern.

Denying every other branch in each branch would take n² negations, and the engine would follow them
all at each step. Here the branches are halved again and again. One half is denied in the other only
if they share a string, so patterns that exclude each other become a plain union.
"""

from typing import NamedTuple

from fastguide.automaton.queries import check_emptiness
from fastguide.errors import LimitError
from fastguide.grammar.input.work import WorkMeter
from fastguide.grammar.json_schema.normalise import costs, shapes
from fastguide.grammar.json_schema.normalise.scalars import string_values
from fastguide.grammar.json_schema.normalise.shapes import Shape
from fastguide.ir import expression as ex
from fastguide.ir.expression import Expression

_OF_STRINGS = {"types", "patterns", "min_length", "max_length", "is_unescaped", "escaped_formats"}
_FEW_BRANCHES = 2
_MAX_SEARCH = 200_000


class _Half(NamedTuple):
    only_one: Expression  # The strings that match one of its branches, and no other.
    denied: Expression  # Those that match any, in the reading for what is negated.
    size: int


def are_patterns(branches: list[list[Shape]]) -> bool:
    return len(branches) > _FEW_BRANCHES and all(
        shape.patterns and vars(shape).keys() <= _OF_STRINGS for each in branches for shape in each
    )


def exactly_one(
    kept: list[list[Shape]], denied: list[list[Shape]], meter: WorkMeter
) -> list[Shape]:
    """Return the shapes of the values that match exactly one branch.

    `kept` and `denied` are the branches in opposite readings, and both `are_patterns`.
    """
    halves = [_Half(_strings(a), _strings(b), 1) for a, b in zip(kept, denied, strict=True)]
    while len(halves) > 1:
        joined = [_join(a, b, meter) for a, b in zip(halves[::2], halves[1::2], strict=False)]
        halves = joined + halves[2 * len(joined) :]
    is_unescaped = all(shape.is_unescaped for branch in kept for shape in branch)
    strings = Shape(types=shapes.STRING, patterns=(halves[0].only_one,), is_unescaped=is_unescaped)
    types = seen = 0  # Of other types, a branch has all the values or none.
    for ours, theirs in zip(map(_types, kept), map(_types, denied), strict=True):
        types = (types & ~theirs) | (ours & ~seen)
        seen = seen | theirs
    return [strings, Shape(types=types)] if types else [strings]


def _types(branch: list[Shape]) -> int:
    types = 0
    for shape in branch:
        types |= shape.types
    return types & ~shapes.STRING


def _strings(branch: list[Shape]) -> Expression:
    return ex.union(*[string_values(shape) for shape in branch if shape.types & shapes.STRING])


def _join(a: _Half, b: _Half, meter: WorkMeter) -> _Half:
    size = a.size + b.size
    meter.charge(costs.NEW_AUTOMATON + 30 * size)
    both_ways = (ex.intersection(a.only_one, b.denied), ex.intersection(b.only_one, a.denied))
    try:
        are_apart, work = check_emptiness(ex.text(ex.union(*both_ways)), _MAX_SEARCH)
    except LimitError:
        are_apart = False
        work = _MAX_SEARCH
    meter.charge(work >> 4)
    options = [
        one.only_one if are_apart else ex.intersection(one.only_one, ex.complement(other.denied))
        for one, other in ((a, b), (b, a))
    ]
    return _Half(ex.union(*options), ex.union(a.denied, b.denied), size)
