"""JSON numbers within bounds.

A number is finite as a double. It meets each bound exactly, as the schema wrote it, and also once
a parser has rounded it to a double. Digits are bounded, because models loop on them.
"""

import functools
import math
import sys
from fractions import Fraction
from typing import NamedTuple

from fastguide.automaton.queries import check_emptiness
from fastguide.caches import memoize
from fastguide.grammar.json_schema.digits import (
    MAX_DIGITS,
    POINT,
    any_digits,
    between,
    digit,
    one_of,
)
from fastguide.grammar.regex import python
from fastguide.ir import expression as ex
from fastguide.ir.expression import Expression
from fastguide.ir.program import preflatten

_OVERFLOW = Fraction(2**1024 - 2**970)  # From here on, a number rounds to infinity.
_SPARE_DIGITS = 16  # How far an upper bound may raise it: enough for 128-bit integers.
_MAX_WHOLE_DIGITS = 64  # Of digits alone, which parsers may read exactly.
MINUS = one_of("-")
_MIN_EXPONENT = -999
_SAFE_EXPONENT = 308 - MAX_DIGITS


class Bound(NamedTuple):
    value: int | float
    is_exclusive: bool


def as_written(number: int | float) -> Fraction:
    """The decimal that a number was written as: `0.1` is a tenth, though no double is."""
    return Fraction(repr(number)) if isinstance(number, float) else Fraction(number)


def common_step(a: Fraction, b: Fraction) -> Fraction:
    return Fraction(math.lcm(a.numerator, b.numerator), math.gcd(a.denominator, b.denominator))


class _Limit(NamedTuple):
    """The least value allowed or, if `is_open`, the greatest value below those."""

    value: Fraction
    is_open: bool

    def first_multiple(self, scale: Fraction) -> int:
        scaled = self.value * scale
        return math.floor(scaled) + 1 if self.is_open else math.ceil(scaled)


class Range(NamedTuple):
    """The upper limit is kept as the lower limit of the negated numbers."""

    low: _Limit
    negated_high: _Limit

    def multiples(self, scale: Fraction) -> tuple[int, int]:
        """The first and last n, from 0 up, for which `n / scale` lies in the range."""
        return max(self.low.first_multiple(scale), 0), -self.negated_high.first_multiple(scale)

    def negated(self) -> "Range":
        return Range(self.negated_high, self.low)


class Limits(NamedTuple):
    whole: Range  # For digits alone, which parsers may read exactly.
    real: Range  # For other spellings.

    def negated(self) -> "Limits":
        return Limits(self.whole.negated(), self.real.negated())


_NO_LIMIT = _Limit(-_OVERFLOW, True)
_NO_LIMITS = Limits(Range(_NO_LIMIT, _NO_LIMIT), Range(_NO_LIMIT, _NO_LIMIT))


def limits_of(minimums: tuple[Bound, ...], maximums: tuple[Bound, ...]) -> Limits:
    if not minimums and not maximums:
        return _NO_LIMITS
    negated = tuple(Bound(-value, is_exclusive) for value, is_exclusive in maximums)
    return Limits(*map(Range, _limits(minimums), _limits(negated)))


def number(
    minimums: tuple[Bound, ...], maximums: tuple[Bound, ...], is_integer: bool, allows_point: bool
) -> Expression:
    """The numbers within bounds. With `allows_point`, an integer may also be written `1.0`."""
    floats = tuple(isinstance(bound.value, float) for bound in minimums + maximums)
    return _number(minimums, maximums, is_integer, allows_point, floats)


@memoize(maxsize=256)
def short_decimals(spellings: Expression, may_be_finer: bool) -> Expression:
    """Those with no exponent, no sign on zero and at most six places, unless there are none."""
    short = ex.intersection(spellings, _short_decimals())
    return spellings if may_be_finer and check_emptiness(ex.text(short))[0] else short


@functools.cache
def _short_decimals() -> Expression:
    small = "|".join(f"0{{{zeros}}}[1-9][0-9]{{0,{5 - zeros}}}" for zeros in range(6))
    return preflatten(python.lower(rf"(0|-?[1-9][0-9]*)(\.[0-9]{{1,6}})?|-0\.({small})", 0))


@memoize(maxsize=256)
def _number(
    minimums: tuple[Bound, ...],
    maximums: tuple[Bound, ...],
    is_integer: bool,
    allows_point: bool,
    floats: tuple[bool, ...],  # A float may equal an int, yet be written as another decimal.
) -> Expression:
    limits = limits_of(minimums, maximums)
    positive = negative = _magnitudes(*limits, is_integer, allows_point)
    if limits != limits.negated():
        negative = _magnitudes(*limits.negated(), is_integer, allows_point)
    return preflatten(ex.union(positive, ex.concat(MINUS, negative)))


def _limits(bounds: tuple[Bound, ...]) -> tuple[_Limit, _Limit]:
    whole = real = _NO_LIMIT
    for value, is_exclusive in bounds:
        if value > sys.float_info.max or (value == sys.float_info.max and is_exclusive):
            return _Limit(_OVERFLOW, True), _Limit(_OVERFLOW, True)
        if value >= -sys.float_info.max:
            written = _Limit(as_written(value), is_exclusive)
            rounded = _rounding_limit(value, is_exclusive)
            whole = max(whole, written, rounded if is_exclusive else _Limit(Fraction(value), False))
            real = max(real, written, rounded)
    return whole, real


def _rounding_limit(bound: float, is_exclusive: bool) -> _Limit:
    """The limit from which a number rounds to a double that meets the bound."""
    double = float(bound)
    if double < bound or (double == bound and is_exclusive):
        double = math.nextafter(double, math.inf)
    if double == -sys.float_info.max:
        return _NO_LIMIT
    midpoint = (Fraction(double) + Fraction(math.nextafter(double, -math.inf))) / 2
    return _Limit(midpoint, is_open=float(midpoint) != double)


def _magnitudes(whole: Range, real: Range, is_integer: bool, allows_point: bool) -> Expression:
    """The spellings without a sign whose value lies in the range."""
    forms = [_decimals(whole, 0, _MAX_WHOLE_DIGITS)]
    if not is_integer and real.negated_high == _NO_LIMIT and real.low <= _Limit(Fraction(0), False):
        # Without bounds, any mantissa is safe up to this exponent.
        ends = any_digits(0, MAX_DIGITS), _exponents(_MIN_EXPONENT, _SAFE_EXPONENT)
        forms.append(ex.concat(_decimals(real, 0), *map(ex.optional, ends)))
        huge = _Limit(Fraction(10) ** (_SAFE_EXPONENT + 1), False)
        forms.append(_scientific(real._replace(low=huge)))
    elif not is_integer:
        forms += [_decimals(real, MAX_DIGITS), _scientific(real)]
    elif allows_point:
        zeros = ex.concat(POINT, ex.repeat(digit(0, 0), 1, MAX_DIGITS))
        first, last = real.multiples(Fraction(1))
        if whole.multiples(Fraction(1)) == (first, shortened(first, last, 0)):
            return ex.concat(forms[0], ex.optional(zeros))
        forms.append(ex.concat(_decimals(real, 0), zeros))
    return ex.union(*forms)


def _width(scaled: int, places: int) -> int:
    return max(len(str(scaled)) - places, 1)


def shortened(first: int, last: int, places: int, digits: int = MAX_DIGITS) -> int:
    """The end of a range, once the digits before the point are bounded."""
    cap = max(digits, _width(first, places) + 1)
    is_too_long = last > 0 and _width(last, places) > cap + _SPARE_DIGITS
    return 10 ** (cap + places) - 1 if is_too_long else last


def _decimals(allowed: Range, places: int, digits: int = MAX_DIGITS) -> Expression:
    """Digits and, if `places` is not 0, a point and one to that many more."""
    first, last = allowed.multiples(Fraction(10**places))
    last = shortened(first, last, places, digits)
    if first > last:
        return ex.NOTHING
    narrowest = _width(first, places)
    widest = _width(last, places)

    def of_width(width: int) -> Expression:
        low = max(first, 10 ** (width - 1 + places) if width > 1 else 0)
        return between(low, min(last, 10 ** (width + places) - 1), width, places)

    # The widths that the range has in full make one alternative.
    shortest = narrowest + (first > 10 ** (narrowest - 1 + places))
    longest = widest - (last < 10 ** (widest + places) - 1)
    partial = {narrowest, widest} - {*range(shortest, longest + 1)}
    edges = list(map(of_width, sorted(partial)))
    if shortest == 1 <= longest:
        edges.append(between(first, 10**places - 1, 1, places))
    more = ex.repeat(digit(), shortest - 1, longest - 1)
    return ex.union(*edges, ex.concat(digit(1), more, any_digits(0, places)))


def _scientific(allowed: Range) -> Expression:
    """One digit from 1 to 9 before the point, as JSON writers do, or zero, and an exponent."""
    low = max(allowed.low.value, Fraction(0))
    high = -allowed.negated_high.value
    if low > high:
        return ex.NOTHING
    options = []
    if allowed.multiples(Fraction(1))[0] == 0 <= allowed.multiples(Fraction(1))[1]:
        options.append(ex.concat(_mantissas(0, 0), _exponents(_MIN_EXPONENT, _SAFE_EXPONENT)))
    if high > 0:
        least = _exponent_of(low) if low else _MIN_EXPONENT
        greatest = _exponent_of(high)
        unit = 10**MAX_DIGITS
        full = range(least, greatest)
        if low > Fraction(10) ** least or allowed.low == _Limit(Fraction(10) ** least, True):
            full = full[1:]
        for exponent in sorted(each for each in {least, greatest} if each not in full):
            first, last = allowed.multiples(Fraction(10) ** (MAX_DIGITS - exponent))
            mantissas = _mantissas(max(first, unit), min(last, 10 * unit - 1))
            options.append(ex.concat(mantissas, _exponents(exponent, exponent)))
        exponents = _exponents(full.start, full.stop - 1)
        options.append(ex.concat(_mantissas(unit, 10 * unit - 1), exponents))
    return ex.union(*options)


def _mantissas(first: int, last: int) -> Expression:
    unit = 10**MAX_DIGITS
    return ex.union(digit(-(-first // unit), last // unit), between(first, last, 1, MAX_DIGITS))


def _exponent_of(value: Fraction) -> int:
    estimate = len(str(value.numerator)) - len(str(value.denominator))
    return estimate if value >= Fraction(10) ** estimate else estimate - 1


@memoize(maxsize=64)
def _exponents(least: int, greatest: int) -> Expression:
    """`e` or `E`, a sign where needed, and up to three digits."""

    def digits(first: int, last: int) -> Expression:
        return ex.union(*(between(first, min(last, 10**n - 1), n, 0) for n in (1, 2, 3)))

    positive = ex.concat(ex.optional(one_of("+")), digits(max(least, 0), greatest))
    negative = ex.concat(MINUS, digits(max(-greatest, 0), -least))
    return ex.concat(one_of("eE"), ex.union(positive, negative))
