"""The items of an array with `uniqueItems`, as members whose values differ."""

from fastguide.automaton.queries import count_texts
from fastguide.grammar.json_data import Json
from fastguide.grammar.json_schema import syntax
from fastguide.grammar.json_schema.digits import ZEROS
from fastguide.grammar.json_schema.lower.context import Context
from fastguide.grammar.json_schema.multiples import POINT_ZEROS
from fastguide.grammar.json_schema.normalise import shapes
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
        members.append(_pool(ex.union(*strings), kinds.QUOTED))
    return members + _numbers(context, [shape for shape in unlisted if shape.types & shapes.NUMBER])


def _pool(values: Expression, encoding: int = kinds.UTF8, after: Expression = ex.BLANK) -> Member:
    before = syntax.QUOTE if encoding == kinds.QUOTED else ex.BLANK
    count = None if values is ex.ANY_TEXT else count_texts(values)
    return Member(ex.concat(before, ex.text(values, encoding), after), 0, count, kinds.DISTINCT)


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
    members, spellings = [], []
    for value in values.values():
        if isinstance(value, list | tuple | dict):
            members.append(Member(context.constants([value], depth), 0, 1))
        elif syntax.is_text(spelling := syntax.spell(value)):
            spellings.append(spelling)
    if len(spellings) <= few:
        return [*members, *(Member(ex.literal(spelling), 0, 1) for spelling in spellings)]
    return [*members, Member(ex.text(ex.words(spellings)), 0, len(spellings), kinds.DISTINCT)]


def _numbers(context: Context, alternatives: list[Shape]) -> list[Member]:
    """Only a number's shortest form is captured, and not the zeros after it."""
    if not alternatives:
        return []
    wholes, short, fractions = number_forms(*alternatives)
    members = [_pool(fractions, after=ex.text(ZEROS))] if fractions is not ex.NOTHING else []
    is_real = all(shape.types & shapes.FRACTION for shape in alternatives)
    if not (is_real or context.allows_point()):
        return [*members, _pool(wholes)]
    long = ex.intersection(wholes, ex.complement(short))
    return [*members, _pool(short, after=ex.text(ex.optional(POINT_ZEROS))), _pool(long)]
