"""The items of an array with `uniqueItems`, as members whose values differ."""

from fastguide.automaton.queries import count_texts
from fastguide.errors import warn
from fastguide.grammar.input.files import Json
from fastguide.grammar.json_schema import syntax
from fastguide.grammar.json_schema.digits import ZEROS
from fastguide.grammar.json_schema.lower.context import Context
from fastguide.grammar.json_schema.lower.listing import list_values
from fastguide.grammar.json_schema.lower.lookalikes import without_lookalikes
from fastguide.grammar.json_schema.lower.one_line import NotRegularError
from fastguide.grammar.json_schema.lower.unique_containers import UniqueContainers, layouts
from fastguide.grammar.json_schema.multiples import POINT_ZEROS
from fastguide.grammar.json_schema.normalise import costs, shapes
from fastguide.grammar.json_schema.normalise.scalars import number_forms, string_values
from fastguide.grammar.json_schema.normalise.shapes import Schema, Shape, constant, identity
from fastguide.grammar.json_schema.resolve.places import Place
from fastguide.ir import expression as ex, kinds
from fastguide.ir.expression import Expression, Member

_FEW_SCALARS = 12
_FEW_CONTAINERS = 64


def distinct_members(
    context: Context, schemas: list[Schema], depth: int, keyword: Place, is_tallied: bool
) -> list[list[list[Member]]] | None:
    """For each layout, the members for each schema. None if there is no way to compare them.

    No value belongs to two members of one schema. Distinct members of several schemas capture equal
    values as equal texts, apart from those of an `enum`.
    """
    positions = [context.algebra.shapes(schema) for schema in schemas]
    if context.style.is_untyped:
        validator = context.algebra.validator
        positions = [without_lookalikes(each, validator, False, True) for each in positions]
    if len(schemas) == 1:
        positions = [_with_few_listed(context, positions[0])]
    unlisted = [shape for each in positions for shape in each if shape.values is None]
    are_compared = depth != 0 and any(shape.types & shapes.CONTAINER for shape in unlisted)
    few = 0 if is_tallied else _FEW_SCALARS
    scalars = [_members(context, each, 0 if are_compared else depth, few) for each in positions]
    if not are_compared:
        return [scalars]
    writers = [UniqueContainers(context, each, depth) for each in layouts(context)]
    if is_tallied or not writers:
        return None
    try:
        compared = [writer.members(positions) for writer in writers]
    except NotRegularError:
        return None
    if cause := writers[0].narrowing:
        warn(f"the schema is narrowed to enforce {keyword.pointer}: {cause}")
    return [[a + b for a, b in zip(scalars, each, strict=True)] for each in compared]


def _with_few_listed(context: Context, alternatives: list[Shape]) -> list[Shape]:
    """List the values of the alternatives that have few.

    Listed arrays and objects are a member each, and so keep every spelling.
    """
    unlisted = [shape for shape in alternatives if shape.values is None]
    containers = [shape.replace(types=shape.types & shapes.CONTAINER) for shape in unlisted]
    if not any(shape.types for shape in containers):
        return alternatives
    if (values := list_values(context, containers, _FEW_CONTAINERS)) is None:
        return alternatives
    scalars = [shape.replace(types=shape.types & ~shapes.CONTAINER) for shape in unlisted]
    return [
        *(each for each in alternatives if each.values is not None),
        *scalars,
        constant(*values),
    ]


def _members(context: Context, alternatives: list[Shape], depth: int, few: int) -> list[Member]:
    """Make the members for the listed values, and for the other scalars."""
    unlisted = [shape for shape in alternatives if shape.values is None]
    members = _listed(context, alternatives, unlisted, depth, few)
    if strings := [string_values(shape) for shape in unlisted if shape.types & shapes.STRING]:
        members.append(_strings(context, ex.union(*strings)))
    members += _numbers(context, [shape for shape in unlisted if shape.types & shapes.NUMBER])
    return [member for member in members if member.entry is not ex.NOTHING and member.high != 0]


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
    """Make the members for the listed values.

    A `few` scalars are a member each. That needs no captures, so an FSM can hold them.
    """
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
    """Make the members for numbers. Only the shortest form is captured, and no zeros after it."""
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
