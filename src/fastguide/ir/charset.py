"""Sets of code points. Surrogates are never members, since no UTF-8 text holds one."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from typing import TypeAlias

from fastguide.ir.kinds import SURROGATES_END, SURROGATES_START, UNICODE_END

CharSet: TypeAlias = tuple[int, ...]
"""The sorted points at which membership flips: (start, end, start, end, ...), ends excluded."""

EVERYTHING: CharSet = (0, SURROGATES_START, SURROGATES_END, UNICODE_END)


def from_ranges(spans: Iterable[tuple[int, int]]) -> CharSet:
    """The set that covers each (start, end), ends excluded."""
    flips: list[int] = []
    for start, end in sorted(_without_surrogates(spans)):
        if flips and start <= flips[-1]:
            flips[-1] = max(flips[-1], end)
        else:
            flips += (start, end)
    return tuple(flips)


def of(characters: Iterable[str]) -> CharSet:
    flips: list[int] = []
    for point in sorted(set(map(ord, characters))):
        if SURROGATES_START <= point < SURROGATES_END:
            continue
        if flips and flips[-1] == point:
            flips[-1] += 1
        else:
            flips += (point, point + 1)
    return tuple(flips)


def between(first: str, last: str) -> CharSet:
    return from_ranges([(ord(first), ord(last) + 1)])


def ranges(members: CharSet) -> Iterator[tuple[int, int]]:
    return zip(members[::2], members[1::2], strict=True)


def union(*sets: CharSet) -> CharSet:
    largest = max(sets, key=len, default=())
    others = [members for members in sets if members is not largest]
    if sum(map(len, others)) > len(largest):
        return from_ranges(span for members in sets for span in ranges(members))
    flips = list(largest)
    for members in others:
        for start, end in ranges(members):
            # An odd count of flips before a point means that the point is covered already.
            low = bisect_left(flips, start)
            high = bisect_right(flips, end)
            flips[low:high] = (start, end)[low % 2 : 2 - high % 2]
    return tuple(flips) if others else largest


def complement(members: CharSet) -> CharSet:
    flips = list(members)
    for point in EVERYTHING:
        index = bisect_left(flips, point)
        if flips[index : index + 1] == [point]:
            del flips[index]
        else:
            flips.insert(index, point)
    return tuple(flips)


def intersection(first: CharSet, second: CharSet) -> CharSet:
    return difference(first, complement(second))


def difference(members: CharSet, removed: CharSet) -> CharSet:
    return complement(union(complement(members), removed))


def contains(members: CharSet, point: int) -> bool:
    return bisect_right(members, point) % 2 == 1


def overlap(first: CharSet, second: CharSet) -> bool:
    small, large = (first, second) if len(first) < len(second) else (second, first)
    for start, end in ranges(small):
        index = bisect_right(large, start)
        if index % 2 or (index < len(large) and large[index] < end):
            return True
    return False


def is_subset(members: CharSet, of: CharSet) -> bool:
    return not overlap(members, complement(of))


def _without_surrogates(spans: Iterable[tuple[int, int]]) -> Iterator[tuple[int, int]]:
    for start, end in spans:
        if start < min(end, SURROGATES_START):
            yield start, min(end, SURROGATES_START)
        if max(start, SURROGATES_END) < end:
            yield max(start, SURROGATES_END), end
