"""The strings and the numbers of a shape, as expressions over code points."""

import itertools
from fractions import Fraction

from fastguide.automaton.queries import check_emptiness
from fastguide.caches import memoize
from fastguide.grammar.json_schema.digits import ZEROS, digit
from fastguide.grammar.json_schema.multiples import POINT_ZEROS, Forms, shortest_forms
from fastguide.grammar.json_schema.normalise import shapes
from fastguide.grammar.json_schema.normalise.shapes import Shape
from fastguide.grammar.json_schema.numbers import Bound, common_step, limits_of, number
from fastguide.grammar.json_schema.syntax import UNESCAPED, is_text
from fastguide.ir import expression as ex, kinds
from fastguide.ir.expression import Expression

_ONE = Fraction(1)


def string_values(shape: Shape) -> Expression:
    patterns = shape.patterns
    if shape.excluded and (
        excluded := [value for value in shape.excluded if type(value) is str and is_text(value)]
    ):
        patterns += (ex.complement(ex.words(excluded)),)
    values = ex.intersection(*patterns)
    if shape.min_length or shape.max_length is not None:
        return ex.with_length(values, shape.min_length, shape.max_length)
    return values


@memoize(maxsize=512)
def needs_no_escapes(values: Expression) -> bool:
    if values.kind == kinds.LENGTH and values.operands[0] is ex.ANY_TEXT:
        return False
    return check_emptiness(ex.text(ex.intersection(values, ex.complement(UNESCAPED))))[0]


def number_spellings(shape: Shape, allows_point: bool) -> Expression:
    """Spell a shape's numbers. With `allows_point`, an integer may also be written `1.0`."""
    if shape.is_machine_integer:
        return _machine_integers(shape)
    step, avoided = _steps(shape)
    if not avoided and (step is None or step is _ONE or step == 1):
        is_integer = step is not None
        allows_point = allows_point or bool(shape.types & shapes.FRACTION)
        return ex.union(*[number(*bounds, is_integer, allows_point) for bounds in _ranges(shape)])
    wholes, short_wholes, fractions = number_forms(shape)
    with_point = allows_point or shape.types & shapes.FRACTION
    pointed = ex.concat(short_wholes, POINT_ZEROS) if with_point else ex.NOTHING
    return ex.union(wholes, pointed, ex.concat(fractions, ZEROS))


def _machine_integers(shape: Shape) -> Expression:
    if shape.step or shape.avoided_steps or shape.excluded:
        return number_forms(shape).wholes
    first, last = limits_of(shape.minimums, shape.maximums).whole.multiples(_ONE)
    return ex.union(
        number((*shape.minimums, Bound(1, is_exclusive=False)), shape.maximums, True, False),
        number(shape.minimums, (*shape.maximums, Bound(-1, is_exclusive=False)), True, False),
        digit(0, 0) if first == 0 <= last else ex.NOTHING,
    )


def number_forms(*alternatives: Shape) -> Forms:
    parts = [
        shortest_forms(limits_of(*bounds), *_steps(shape))
        for shape in alternatives
        for bounds in _ranges(shape)
    ]
    return Forms(*(ex.union(*options) for options in zip(*parts, strict=True)))


def _steps(shape: Shape) -> tuple[Fraction | None, tuple[Fraction, ...]]:
    if not shape.types & shapes.FRACTION:
        return (common_step(shape.step, _ONE) if shape.step else _ONE), shape.avoided_steps
    return shape.step, shape.avoided_steps + (() if shape.types & shapes.INTEGER else (_ONE,))


def _ranges(shape: Shape) -> list[tuple[tuple[Bound, ...], tuple[Bound, ...]]]:
    """The bounds, cut at each excluded number."""
    if not shape.excluded:
        return [(shape.minimums, shape.maximums)]
    cuts = sorted(value for value in shape.excluded if not isinstance(value, str))
    edges = [(), *((Bound(cut, is_exclusive=True),) for cut in cuts), ()]
    return [
        (shape.minimums + low, shape.maximums + high) for low, high in itertools.pairwise(edges)
    ]
