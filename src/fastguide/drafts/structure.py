"""Telling a text's structure from its values, for a memory that must not learn the values.

Structure is JSON's punctuation and white space, and the keys that a guide lists. Such a memory sees
HIDDEN in place of any other token. It sees a key only together with the key's own guide.
"""

import numpy as np
from numpy.typing import NDArray

from fastguide.native import I32, I64, Record, kernel, record
from fastguide.vocabulary.trie import Trie

HIDDEN = -2

# Where a token stands. A memory that learns values has only the first zone.
ANYWHERE, OUTSIDE, BETWEEN, IN_KEY, IN_VALUE = range(5)

# What a token is made of.
_ONLY_PUNCTUATION, _HAS_QUOTE, _HAS_OPENER, _STARTS_WITH_QUOTE = 1, 2, 4, 8

_QUOTE, _BACKSLASH, _COMMA, _COLON = b'"\\,:'
_OPEN_OBJECT, _CLOSE_OBJECT, _OPEN_ARRAY, _CLOSE_ARRAY = b"{}[]"
_MAX_DEPTH = 62


@record
class Nesting(Record):
    """Where a text has got to, if it is read as JSON. Any other text is OUTSIDE."""

    objects: I64  # A bit for each open bracket, the innermost lowest, which is set for an object.
    depth: I32
    zone: I32
    is_escaped: I32
    expects_key: I32


def token_traits(trie: Trie) -> NDArray[np.uint8]:
    starts = trie.arrays["token_start"]
    spelling = trie.arrays["spelling"]

    def counts(members: bytes) -> NDArray[np.int64]:
        totals = np.pad(np.isin(spelling, list(members)).cumsum(), (1, 0))
        return np.diff(totals[starts])

    lengths = np.diff(starts)
    firsts = np.pad(spelling, (0, 1))[starts[:-1]]
    traits = (
        _ONLY_PUNCTUATION * ((counts(b'{}[]",: \t\r\n') == lengths) & (lengths > 0))
        + _HAS_QUOTE * (counts(b'"') > 0)
        + _HAS_OPENER * (counts(b"{[") > 0)
        + _STARTS_WITH_QUOTE * ((firsts == _QUOTE) & (lengths > 0))
    )
    return np.asarray(traits, np.uint8)


@kernel
def start_nesting(nesting: Nesting) -> None:
    nesting.objects = nesting.depth = nesting.is_escaped = nesting.expects_key = 0
    nesting.zone = OUTSIDE


@kernel
def read_byte(nesting: Nesting, byte: int) -> None:
    if nesting.zone >= IN_KEY:
        if byte == _QUOTE and not nesting.is_escaped:
            nesting.zone = BETWEEN
        nesting.is_escaped = byte == _BACKSLASH and not nesting.is_escaped
    elif byte == _OPEN_OBJECT or byte == _OPEN_ARRAY:
        nesting.expects_key = byte == _OPEN_OBJECT
        nesting.objects = (nesting.objects & ((1 << _MAX_DEPTH) - 1)) << 1 | nesting.expects_key
        nesting.depth += 1
        nesting.zone = BETWEEN
    elif nesting.zone == OUTSIDE:
        return
    elif byte == _CLOSE_OBJECT or byte == _CLOSE_ARRAY:
        nesting.objects >>= 1
        nesting.depth -= 1
        nesting.zone = BETWEEN if nesting.depth else OUTSIDE
    elif byte == _COMMA:
        nesting.expects_key = nesting.objects & 1
    elif byte == _COLON:
        nesting.expects_key = False
    elif byte == _QUOTE:
        nesting.zone = IN_KEY if nesting.expects_key else IN_VALUE


@kernel
def is_punctuation(zone: int, traits: int) -> bool:
    """Whether a token with these traits is structure that any guide may learn from."""
    if zone == ANYWHERE:
        return True
    if not traits & _ONLY_PUNCTUATION:
        return False
    if zone == OUTSIDE:
        return traits & _HAS_OPENER != 0
    return zone == BETWEEN or traits & _STARTS_WITH_QUOTE != 0


@kernel
def is_structure(zone: int, traits: int) -> bool:
    return is_punctuation(zone, traits) or (zone == IN_KEY and not traits & _HAS_QUOTE)
