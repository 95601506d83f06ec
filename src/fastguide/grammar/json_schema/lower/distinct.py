"""The items of an array with `uniqueItems`, as members whose values differ."""

from fastguide.automaton.queries import count_texts
from fastguide.grammar.json_data import Json
from fastguide.grammar.json_schema import syntax
from fastguide.grammar.json_schema.digits import ZEROS
from fastguide.grammar.json_schema.lower.context import Context
from fastguide.grammar.json_schema.multiples import POINT_ZEROS
from fastguide.grammar.json_schema.normalise import costs, shapes
from fastguide.grammar.json_schema.normalise.scalars import number_forms, string_values
from fastguide.grammar.json_schema.normalise.shapes import Schema, Shape, identity
from fastguide.ir import expression as ex
from fastguide.ir import kinds
from fastguide.ir.expression import Expression, Member

_CONTAINERS = shapes.ARRAY | shapes.OBJECT
_FEW_VALUES = 12


def distinct_members(
    context: Context, schema: Schema, depth: int, is_tallied: bool
) -> list[Member] | None:
    """No value belongs to two of the members. None if there are arrays or objects to compare."""
    alternatives = context.algebra.shapes(schema)
    unlisted = [shape for shape in alternatives if shape.values is None]
    if depth != 0 and any(shape.types & _CONTAINERS for shape in unlisted):
        return None
    members = _listed(context, alternatives, unlisted, depth, 0 if is_tallied else _FEW_VALUES)
    if strings := [string_values(shape) for shape in unlisted if shape.types & shapes.STRING]:
        members.append(_strings(context, ex.union(*strings)))
    return members + _numbers(context, [shape for shape in unlisted if shape.types & shapes.NUMBER])


def _strings(context: Context, values: Expression) -> Member:
    values = context.style.comparable(values)
    count = None if values is ex.ANY_TEXT else _count(context, values)
    return Member(context.style.captured_string(values), 0, count, kinds.DISTINCT)


def _pool(context: Context, numbers: Expression, after: Expression = ex.BLANK) -> Member:
    entry = context.style.number(ex.concat(ex.text(numbers), after))
    return Member(entry, 0, _count(context, numbers), kinds.DISTINCT)


def _count(context: Context, values: Expression) -> int | None:
    context.algebra.normaliser.registry.meter.charge_once(values, costs.COUNTING_TEXTS)
    return count_texts(values)


def _listed(
    context: Context, alternatives: list[Shape], unlisted: list[Shape], depth: int, few: int
) -> list[Member]:
    """A `few` scalars are a member each. That needs no captures, so an FSM can hold them."""
    validator = context.algebra.validator
    values: dict[object, Json] = {}
    for shape in alternatives:
        for value in (None, True, False) if shape.values is None else shape.values.values():
            is_scalar = type(value) in (int, float, str)
            is_covered = is_scalar and any(validator.fits(value, other) for other in unlisted)
            if not is_covered and validator.fits(value, shape):
                values.setdefault(identity(value), value)
    strings = [each for each in values.values() if type(each) is str and syntax.is_text(each)]
    numbers = [each for each in values.values() if type(each) in (int, float)]
    if len(strings) + len(numbers) <= few:
        return [Member(context.constants([each], depth), 0, 1) for each in values.values()]
    others = (each for each in values.values() if type(each) not in (str, int, float))
    members = [Member(context.constants([each], depth), 0, 1) for each in others]
    if type(context.style) is syntax.Style:  # One pool, in which each has its usual spelling.
        spellings = [*map(syntax.spell, strings + numbers)]
        return [*members, Member(ex.text(ex.words(spellings)), 0, len(spellings), kinds.DISTINCT)]
    pools = _strings(context, ex.words(strings)), _pool(context, ex.words(map(repr, numbers)))
    return [*members, *pools]


def _numbers(context: Context, alternatives: list[Shape]) -> list[Member]:
    """Only a number's shortest form is captured, and not the zeros after it."""
    if not alternatives:
        return []
    wholes, short, fractions = number_forms(*alternatives)
    members = (
        [_pool(context, fractions, after=ex.text(ZEROS))] if fractions is not ex.NOTHING else []
    )
    is_real = all(shape.types & shapes.FRACTION for shape in alternatives)
    is_bare = any(shape.is_machine_integer for shape in alternatives)
    if is_bare or not (is_real or context.allows_point()):
        return [*members, _pool(context, wholes)]
    long = ex.intersection(wholes, ex.complement(short))
    return [
        *members,
        _pool(context, short, after=ex.text(ex.optional(POINT_ZEROS))),
        _pool(context, long),
    ]
