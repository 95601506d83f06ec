"""JSON numbers within bounds.

A number is finite as a double. It meets each bound exactly, as the schema wrote it, and also once
a parser has rounded it to a double. Digits are bounded, because models loop on them.
"""

import functools
import math
import sys
from fractions import Fraction
from typing import NamedTuple

from fastguide.grammar.json_schema.digits import POINT, any_digits, between, digit, one_of
from fastguide.grammar.json_schema.shapes import Bound, as_written
from fastguide.ir import expression as ex
from fastguide.ir.expression import Expression
from fastguide.ir.program import preflatten

MAX_DIGITS = 24
"""Before the point, and again after it. A lower bound with more digits raises the limit."""

_OVERFLOW = Fraction(2**1024 - 2**970)  # From here on, a number rounds to infinity.
_SPARE_DIGITS = 16  # How far an upper bound may raise it: enough for 128-bit integers.
_MINUS = one_of("-")
_MIN_EXPONENT = -999
_SAFE_EXPONENT = 308 - MAX_DIGITS


class _Limit(NamedTuple):
    """The least value allowed or, if `is_open`, the greatest value below those."""

    value: Fraction
    is_open: bool

    def first_multiple(self, scale: Fraction) -> int:
        scaled = self.value * scale
        return math.floor(scaled) + 1 if self.is_open else math.ceil(scaled)


class _Range(NamedTuple):
    """The upper limit is kept as the lower limit of the negated numbers."""

    low: _Limit
    negated_high: _Limit

    def multiples(self, scale: Fraction) -> tuple[int, int]:
        """The first and last n, from 0 up, for which `n / scale` lies in the range."""
        return max(self.low.first_multiple(scale), 0), -self.negated_high.first_multiple(scale)

    def negated(self) -> "_Range":
        return _Range(self.negated_high, self.low)


@functools.cache
def _unbounded(is_integer: bool, allows_point: bool) -> Expression:
    return _number((_NO_LIMIT, _NO_LIMIT), (_NO_LIMIT, _NO_LIMIT), is_integer, allows_point)


def number(
    minimums: tuple[Bound, ...], maximums: tuple[Bound, ...], is_integer: bool, allows_point: bool
) -> Expression:
    """The numbers within bounds. With `allows_point`, an integer may also be written `1.0`."""
    if not minimums and not maximums:
        return _unbounded(is_integer, allows_point)
    negated = tuple(Bound(-value, is_exclusive) for value, is_exclusive in maximums)
    return _number(_limits(minimums), _limits(negated), is_integer, allows_point)


@functools.lru_cache(maxsize=256)
def _number(
    lows: tuple[_Limit, _Limit], highs: tuple[_Limit, _Limit], is_integer: bool, allows_point: bool
) -> Expression:
    whole, real = _Range(lows[0], highs[0]), _Range(lows[1], highs[1])
    positive = _magnitudes(whole, real, is_integer, allows_point)
    negative = positive
    if lows != highs:
        negative = _magnitudes(whole.negated(), real.negated(), is_integer, allows_point)
    return preflatten(ex.text(ex.union(positive, ex.concat(_MINUS, negative))))


_NO_LIMIT = _Limit(-_OVERFLOW, True)


def _limits(bounds: tuple[Bound, ...]) -> tuple[_Limit, _Limit]:
    """The lower limit for digits alone, which parsers may read exactly, and for other spellings."""
    whole = real = _NO_LIMIT
    for value, is_exclusive in bounds:
        if value > sys.float_info.max or (value == sys.float_info.max and is_exclusive):
            return _Limit(_OVERFLOW, True), _Limit(_OVERFLOW, True)
        if value >= -sys.float_info.max:
            written, rounded = (
                _Limit(as_written(value), is_exclusive),
                _rounding_limit(value, is_exclusive),
            )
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


def _magnitudes(whole: _Range, real: _Range, is_integer: bool, allows_point: bool) -> Expression:
    """The spellings without a sign whose value lies in the range."""
    forms = [_decimals(whole, 0)]
    if not is_integer:
        forms += [_decimals(real, MAX_DIGITS), _scientific(real)]
    elif allows_point:
        forms.append(ex.concat(_decimals(real, 0), POINT, ex.repeat(digit(0, 0), 1, MAX_DIGITS)))
    return ex.union(*forms)


def _decimals(allowed: _Range, places: int) -> Expression:
    """Digits and, if `places` is not 0, a point and one to that many more."""
    first, last = allowed.multiples(Fraction(10**places))
    if first > last:
        return ex.NOTHING
    narrowest, widest = (max(len(str(edge)) - places, 1) for edge in (first, last))
    cap = max(MAX_DIGITS, narrowest + 1)
    if widest > cap + _SPARE_DIGITS:
        widest, last = cap, 10 ** (cap + places) - 1

    def of_width(width: int) -> Expression:
        low = max(first, 10 ** (width - 1 + places) if width > 1 else 0)
        return between(low, min(last, 10 ** (width + places) - 1), width, places)

    middle = ex.concat(digit(1), ex.repeat(digit(), narrowest, widest - 2), any_digits(0, places))
    return ex.union(*map(of_width, sorted({narrowest, widest})), middle)


def _scientific(allowed: _Range) -> Expression:
    """One digit from 1 to 9 before the point, as JSON writers do, or zero, and an exponent."""
    low, high = max(allowed.low.value, Fraction(0)), -allowed.negated_high.value
    if low > high:
        return ex.NOTHING
    options = []
    if allowed.multiples(Fraction(1))[0] == 0 <= allowed.multiples(Fraction(1))[1]:
        options.append(ex.concat(_mantissas(0, 0), _exponents(_MIN_EXPONENT, _SAFE_EXPONENT)))
    if high > 0:
        least, greatest = (_exponent_of(low) if low else _MIN_EXPONENT), _exponent_of(high)
        unit = 10**MAX_DIGITS
        for exponent in sorted({least, greatest}):
            first, last = allowed.multiples(Fraction(10) ** (MAX_DIGITS - exponent))
            mantissas = _mantissas(max(first, unit), min(last, 10 * unit - 1))
            options.append(ex.concat(mantissas, _exponents(exponent, exponent)))
        options.append(
            ex.concat(_mantissas(unit, 10 * unit - 1), _exponents(least + 1, greatest - 1))
        )
    if (
        options
        and low == 0
        and allowed.negated_high == _NO_LIMIT
        and allowed.low <= _Limit(low, False)
    ):
        # Without bounds, any mantissa is safe below this exponent.
        mantissas = ex.union(_decimals(allowed, 0), _decimals(allowed, MAX_DIGITS))
        options.append(ex.concat(mantissas, _exponents(_MIN_EXPONENT, _SAFE_EXPONENT)))
    return ex.union(*options)


def _mantissas(first: int, last: int) -> Expression:
    unit = 10**MAX_DIGITS
    return ex.union(digit(-(-first // unit), last // unit), between(first, last, 1, MAX_DIGITS))


def _exponent_of(value: Fraction) -> int:
    estimate = len(str(value.numerator)) - len(str(value.denominator))
    return estimate if value >= Fraction(10) ** estimate else estimate - 1


@functools.lru_cache(maxsize=64)
def _exponents(least: int, greatest: int) -> Expression:
    """`e` or `E`, a sign where needed, and up to three digits."""

    def digits(first: int, last: int) -> Expression:
        return ex.union(*(between(first, min(last, 10**n - 1), n, 0) for n in (1, 2, 3)))

    positive = ex.concat(ex.optional(one_of("+")), digits(max(least, 0), greatest))
    negative = ex.concat(_MINUS, digits(max(-greatest, 0), -least))
    return ex.concat(one_of("eE"), ex.union(positive, negative))
