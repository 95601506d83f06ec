"""Strings of digits whose value lies in a range."""

import functools
import itertools

from fastguide.caches import memoize
from fastguide.ir import charset, expression as ex
from fastguide.ir.expression import Expression

MAX_DIGITS = 24
"""Before the point, and again after it. A lower bound with more digits raises the limit."""


@functools.cache
def one_of(characters: str) -> Expression:
    return ex.chars(charset.of(characters))


def digit(first: int = 0, last: int = 9) -> Expression:
    return one_of("0123456789"[first : max(last + 1, 0)])


POINT = one_of(".")
ZEROS = ex.repeat(digit(0, 0), 0, MAX_DIGITS - 1)


@functools.cache
def _up_to(count: int) -> Expression:
    return ex.repeat(digit(), 0, count)


@functools.cache
def any_digits(width: int, places: int) -> Expression:
    """`width` digits and, if `places` is not 0, a point and one to that many more."""
    fraction = ex.concat(POINT, ex.repeat(digit(), 1, places)) if places else ex.BLANK
    return ex.concat(ex.repeat(digit(), width, width), fraction) if width else fraction


@memoize(maxsize=1024)
def between(first: int, last: int, width: int, places: int) -> Expression:
    """Those of `any_digits` from `first` to `last`, in units of the last place."""
    if first > last:
        return ex.NOTHING
    digits = _Positions(width, places)
    low, high = (list(map(int, str(edge).zfill(width + places))) for edge in (first, last))
    if first == last:
        shared = width + places
        rest = ex.BLANK
    else:
        shared = next(i for i in range(width + places) if low[i] != high[i])
        least = low[shared]
        greatest = high[shared]
        edges = []
        if any(low[shared + 1 :]):
            edges.append(digits.step(shared, least, least, digits.at_least(low, shared + 1)))
            least += 1
        if set(high[shared + 1 :]) - {9}:
            edges.append(digits.step(shared, greatest, greatest, digits.at_most(high, shared + 1)))
            greatest -= 1
        rest = ex.union(*edges, digits.step(shared, least, greatest, digits.free(shared + 1)))
    for position in reversed(range(shared)):
        if position >= width and not any(low[position + 1 :]):
            rest = ex.optional(rest)
        rest = digits.step(position, low[position], low[position], rest)
    return rest


@memoize(maxsize=1024)
def congruent(first: int, last: int, width: int, places: int, modulus: int) -> Expression:
    """The multiples from `first` to `last`, in `width` digits and exactly `places` more.

    The range is cut into blocks, in each of which a prefix is fixed and the other digits are free.
    """
    length = width + places
    blocks = []
    while first <= last:
        free = 0
        while (
            free < length and first % 10 ** (free + 1) == 0 and first + 10 ** (free + 1) <= last + 1
        ):
            free += 1
        prefix = str(first).zfill(length)[: length - free]
        if free < places:
            prefix = f"{prefix[:width]}.{prefix[width:]}"
        blocks.append((free, -first % modulus, prefix))
        first += 10**free
    options = []
    for (free, remainder), group in itertools.groupby(sorted(blocks), lambda block: block[:2]):
        if remainder < 10**free:
            rest = ex.residue(remainder, modulus, free, POINT, places if free >= places else 0)
            options.append(ex.concat(ex.words(prefix for *_, prefix in group), rest))
    return ex.union(*options)


class _Positions:
    """Builds from the last digit to the first. Digits left out after the point count as zeros."""

    def __init__(self, width: int, places: int) -> None:
        self.width = width
        self.places = places

    def step(self, position: int, first: int, last: int, rest: Expression) -> Expression:
        return ex.concat(POINT if position == self.width else ex.BLANK, digit(first, last), rest)

    def free(self, position: int) -> Expression:
        if position <= self.width:
            return any_digits(self.width - position, self.places)
        return _up_to(self.width + self.places - position)

    def at_least(self, edge: list[int], start: int) -> Expression:
        end = _without_trailing(edge, 0, start)
        rest = self.free(end)
        for position in reversed(range(start, end)):
            above = self.step(position, edge[position] + 1, 9, self.free(position + 1))
            rest = ex.union(self.step(position, edge[position], edge[position], rest), above)
        return rest

    def at_most(self, edge: list[int], start: int) -> Expression:
        end = _without_trailing(edge, 9, start)
        rest = self.free(end)
        if (zeros := _without_trailing(edge, 0, max(start, self.width + 1))) < len(edge):
            end = zeros
            rest = ex.repeat(digit(0, 0), 0, len(edge) - zeros)
        for position in reversed(range(start, end)):
            below = self.step(position, 0, edge[position] - 1, self.free(position + 1))
            rest = ex.union(self.step(position, edge[position], edge[position], rest), below)
            if position > self.width:
                rest = ex.optional(rest)
        return rest


def _without_trailing(digits: list[int], value: int, least: int) -> int:
    end = len(digits)
    while end > least and digits[end - 1] == value:
        end -= 1
    return end
