"""Sets of code points. Surrogates are never members, since no UTF-8 text holds one."""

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
    return from_ranges((ord(character), ord(character) + 1) for character in characters)


def between(first: str, last: str) -> CharSet:
    return from_ranges([(ord(first), ord(last) + 1)])


def ranges(members: CharSet) -> Iterator[tuple[int, int]]:
    return zip(members[::2], members[1::2], strict=True)


def union(*sets: CharSet) -> CharSet:
    return from_ranges(span for members in sets for span in ranges(members))


def complement(members: CharSet) -> CharSet:
    return from_ranges(ranges((0, *members, UNICODE_END)))


def difference(members: CharSet, removed: CharSet) -> CharSet:
    return complement(union(complement(members), removed))


def _without_surrogates(spans: Iterable[tuple[int, int]]) -> Iterator[tuple[int, int]]:
    for start, end in spans:
        if start < min(end, SURROGATES_START):
            yield start, min(end, SURROGATES_START)
        if max(start, SURROGATES_END) < end:
            yield max(start, SURROGATES_END), end
