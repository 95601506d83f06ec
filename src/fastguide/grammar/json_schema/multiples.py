"""Numbers that are, or are not, multiples of a step, in exact arithmetic.

None has an exponent, and one with a point has at most 15 significant digits. Such a number
survives the trip through a double, so every parser agrees on what it is a multiple of, and on
which numbers it equals.
"""

from fractions import Fraction
from typing import NamedTuple

from fastguide.caches import memoize
from fastguide.errors import LimitError
from fastguide.grammar.json_schema.digits import MAX_DIGITS, POINT, ZEROS, congruent, digit
from fastguide.grammar.json_schema.numbers import MINUS, Limits, Range, common_step, shortened
from fastguide.ir import expression as ex
from fastguide.ir.expression import Expression
from fastguide.ir.kinds import UNBOUNDED
from fastguide.ir.program import preflatten

_EXACT_IN_A_DOUBLE = 10**15
_FINEST_STEP = Fraction(1, 10**MAX_DIGITS)
_ENDS_IN_NONZERO = ex.concat(ex.ANY_TEXT, digit(1))
POINT_ZEROS = ex.concat(POINT, digit(0, 0), ZEROS)


class Forms(NamedTuple):
    """The shortest spellings of some numbers. Zeros may follow the last two."""

    wholes: Expression
    short_wholes: Expression  # Those of the wholes that may be written `1.0`.
    fractions: Expression


def is_enforceable(step: Fraction) -> bool:
    return _without_tens(step.numerator)[0] < UNBOUNDED


@memoize(maxsize=256)
def shortest_forms(limits: Limits, step: Fraction | None, avoided: tuple[Fraction, ...]) -> Forms:
    """Spell the multiples of a step. Zero has no sign here, so each value has one form."""
    positive = _unsigned(*limits, step, avoided)
    negative = _unsigned(*limits.negated(), step, avoided, lowest=1)
    pairs = zip(positive, negative, strict=True)
    return Forms(*(preflatten(ex.union(plus, ex.concat(MINUS, minus))) for plus, minus in pairs))


def _unsigned(
    whole: Range, real: Range, step: Fraction | None, avoided: tuple[Fraction, ...], lowest: int = 0
) -> Forms:
    first, last = whole.multiples(Fraction(1))
    long_range = max(first, lowest), shortened(first, last, 0)
    first, last = real.multiples(Fraction(1))
    short_range = max(first, lowest), min(last, _EXACT_IN_A_DOUBLE - 1)

    def multiples_of(step: Fraction | None) -> Forms:
        modulus = step.numerator if step else 1
        fractions = _fractions(real, common_step(step or _FINEST_STEP, _FINEST_STEP))
        return Forms(_wholes(*long_range, modulus), _wholes(*short_range, modulus), fractions)

    forms = multiples_of(step)
    for removed in map(multiples_of, avoided):
        forms = Forms(*map(_difference, forms, removed))
    return forms


def _difference(kept: Expression, removed: Expression) -> Expression:
    return kept if removed is ex.NOTHING else ex.intersection(kept, ex.complement(removed))


def _without_tens(number: int) -> tuple[int, int]:
    digits = str(number).rstrip("0")
    return int(digits), len(str(number)) - len(digits)


def _wholes(first: int, last: int, modulus: int) -> Expression:
    modulus, tens = _without_tens(modulus)
    leading = _scaled(max(-(-first // 10**tens), 1), last // 10**tens, 0, modulus)
    zero = digit(0, 0) if first == 0 <= last else ex.NOTHING
    return ex.union(zero, ex.concat(leading, ex.repeat(digit(0, 0), tens, tens)))


def _fractions(allowed: Range, step: Fraction) -> Expression:
    """The multiples that are not whole, with no zero at the end."""
    options = []
    places = 0
    while 10**places % step.denominator:
        places += 1
        first, last = allowed.multiples(Fraction(10**places))
        modulus = (step * 10**places).numerator
        if modulus % 10:
            options.append(_scaled(first, min(last, _EXACT_IN_A_DOUBLE - 1), places, modulus))
    return ex.intersection(ex.union(*options), _ENDS_IN_NONZERO) if options else ex.NOTHING


def _scaled(first: int, last: int, places: int, modulus: int) -> Expression:
    """The multiples in a range, in units of the last of exactly so many places."""
    if modulus >= UNBOUNDED:
        raise LimitError("the multipleOfs that meet here have too large a common multiple")
    options = []
    while first <= last:
        width = max(len(str(first)) - places, 1)
        end = min(last, 10 ** (width + places) - 1)
        options.append(congruent(first, end, width, places, modulus))
        first = end + 1
    return ex.union(*options)
