"""JSON numbers within bounds.

A number is finite as a double. It meets each bound exactly, as the schema wrote it, and also once
a parser has rounded it to a double. Digits are bounded, because models loop on them.
"""

import functools
import math
import sys
from fractions import Fraction
from typing import NamedTuple

from fastguide.grammar.json_schema.shapes import Bound, as_written
from fastguide.ir import charset
from fastguide.ir import expression as ex
from fastguide.ir.expression import Expression
from fastguide.ir.program import preflatten

MAX_DIGITS = 24
"""Before the point, and again after it. A bound that has more digits raises the limit."""

_OVERFLOW = Fraction(2**1024 - 2**970)  # From here on, a number rounds to infinity.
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
def _one_of(characters: str) -> Expression:
    return ex.chars(charset.of(characters))


def _digit(first: int = 0, last: int = 9) -> Expression:
    return _one_of("0123456789"[first : max(last + 1, 0)])


_POINT, _MINUS = _one_of("."), _one_of("-")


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
        forms.append(ex.concat(_decimals(real, 0), _POINT, ex.repeat(_digit(0, 0), 1, MAX_DIGITS)))
    return ex.union(*forms)


def _decimals(allowed: _Range, places: int) -> Expression:
    """Digits and, if `places` is not 0, a point and one to that many more."""
    first, last = allowed.multiples(Fraction(10**places))
    if first > last:
        return ex.NOTHING
    narrowest, widest = (max(len(str(edge)) - places, 1) for edge in (first, last))
    cap = max(MAX_DIGITS, narrowest + 1)
    if widest > cap and allowed.negated_high == _NO_LIMIT:
        widest, last = cap, 10 ** (cap + places) - 1

    def of_width(width: int) -> Expression:
        low = max(first, 10 ** (width - 1 + places) if width > 1 else 0)
        return _between(low, min(last, 10 ** (width + places) - 1), width, places)

    middle = ex.concat(
        _digit(1), ex.repeat(_digit(), narrowest, widest - 2), _any_digits(0, places)
    )
    return ex.union(*map(of_width, sorted({narrowest, widest})), middle)


def _any_digits(width: int, places: int) -> Expression:
    fraction = ex.concat(_POINT, ex.repeat(_digit(), 1, places)) if places else ex.BLANK
    return ex.concat(ex.repeat(_digit(), width, width), fraction) if width else fraction


def _between(first: int, last: int, width: int, places: int) -> Expression:
    """`width` digits, then a point and up to `places` more, from `first` to `last` in those units.

    Digits after the point count as zeros where they are left out.
    """
    if first > last:
        return ex.NOTHING
    if first == 0 and last == 10 ** (width + places) - 1:
        return _any_digits(width, places)
    if width == 0:
        return ex.concat(_POINT, _next_digit(first, last, 0, places))
    return _next_digit(first, last, width, places)


def _fraction_rest(first: int, last: int, places: int) -> Expression:
    if first == 0 and last in (0, 10**places - 1):
        return ex.repeat(_digit(0, 9 if last else 0), 0, places)
    more = _next_digit(first, last, 0, places)
    return ex.optional(more) if first == 0 else more


def _next_digit(first: int, last: int, width: int, places: int) -> Expression:
    """Split a range by its leading digit: the lowest, the highest, and those between."""
    unit = 10 ** (width + places - 1)

    def rest(low: int, high: int) -> Expression:
        return (
            _between(low, high, width - 1, places)
            if width
            else _fraction_rest(low, high, places - 1)
        )

    (lowest, low), (highest, high) = divmod(first, unit), divmod(last, unit)
    if lowest == highest:
        return ex.concat(_digit(lowest, lowest), rest(low, high))
    options = []
    if low > 0:
        options.append(ex.concat(_digit(lowest, lowest), rest(low, unit - 1)))
        lowest += 1
    if high < unit - 1:
        options.append(ex.concat(_digit(highest, highest), rest(0, high)))
        highest -= 1
    return ex.union(*options, ex.concat(_digit(lowest, highest), rest(0, unit - 1)))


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
    return ex.union(_digit(-(-first // unit), last // unit), _between(first, last, 1, MAX_DIGITS))


def _exponent_of(value: Fraction) -> int:
    estimate = len(str(value.numerator)) - len(str(value.denominator))
    return estimate if value >= Fraction(10) ** estimate else estimate - 1


@functools.lru_cache(maxsize=64)
def _exponents(least: int, greatest: int) -> Expression:
    """`e` or `E`, a sign where needed, and up to three digits."""

    def digits(first: int, last: int) -> Expression:
        return ex.union(*(_between(first, min(last, 10**n - 1), n, 0) for n in (1, 2, 3)))

    positive = ex.concat(ex.optional(_one_of("+")), digits(max(least, 0), greatest))
    negative = ex.concat(_MINUS, digits(max(-greatest, 0), -least))
    return ex.concat(_one_of("eE"), ex.union(positive, negative))
