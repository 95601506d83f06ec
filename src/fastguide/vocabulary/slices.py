"""The tokens, sorted by the characters in them, so that a text can admit many at a stroke.

A *slice* has the tokens that consist of characters from one alphabet, perhaps after one leading
byte, as ` word` and `_name` do. The tokens in no slice hold a quote, a backslash, a control
character or part of a character.
"""

import re
from bisect import bisect
from collections.abc import Sequence
from typing import cast

import numpy as np
from numpy.typing import NDArray

from fastguide.ir import charset
from fastguide.native import I32, I64, Record, Table, record
from fastguide.vocabulary.lengths import pack_row
from fastguide.vocabulary.trie import Trie, build_forest, trie_of_fewer

NO_LEAD = 0x80
REST = 1  # The root of the tokens in no slice. That of slice n is `REST + 1 + n`.

_SEPARATORS = "\u2028\u2029"  # A regex's dot may match neither.
_SPACES = "\x85\xa0\u1680\u202f\u205f\u3000\ufeff" + "".join(map(chr, range(0x2000, 0x200B)))
_LOWER_CASE = charset.between("a", "z")
_LETTERS = charset.union(_LOWER_CASE, charset.between("A", "Z"))
_NOT_ASCII = charset.between("\x80", "\U0010ffff")
_ALPHABETS = (  # Each contains those before it.
    _LOWER_CASE,
    _LETTERS,
    charset.union(_LETTERS, charset.difference(_NOT_ASCII, charset.of(_SPACES + _SEPARATORS))),
    charset.difference(charset.between(" ", "\U0010ffff"), charset.of(f'"\\{_SEPARATORS}')),
)
_ANY_SCRIPT = 2
_ORDINARY = 3
_NO_ALPHABET = 4
_OUTSIDE_ORDINARY = re.compile(f"[\ufffd{_SEPARATORS}]")  # The first stands for broken characters.
_OUTSIDE_WORDS = re.compile(f"[\ufffd{_SEPARATORS}{_SPACES}]")

# For each byte. One that is not ASCII counts as a letter, until its character is seen.
_NARROWEST = np.array(
    [sum(bisect(each, byte) % 2 == 0 for each in _ALPHABETS) for byte in range(0x80)]
    + [_ANY_SCRIPT] * 0x80,
    np.uint8,
)

_LONGEST_WORD = 16  # A text that admits words up to this length need not admit longer ones.
_LEAST_SHARE = 400  # A slice with fewer than one token in so many is not worth asking about.
_MAX_SLICES = 60  # A set of roots fits in 63 bits.


@record
class Slice(Record):
    lead: I64  # A byte, or NO_LEAD.
    alphabet: I64  # A number for it.
    first_flip: I64  # Its code points are `flips[first_flip:end_flip]`, as in `ir.charset`.
    end_flip: I64
    longest: I64  # The most characters after the lead.
    covered: I64  # A bit for its root, and for that of each slice that it contains.


@record
class Slices(Record):
    """A slice comes before those that it contains. Its row has their tokens too."""

    forest: Trie
    slices: Table[Slice]
    flips: Table[I32]
    rows: Table[I32]


def build_slices(
    tokens: Sequence[bytes | None], trie: Trie, characters: NDArray[np.int32]
) -> Slices:
    leads, alphabets, is_ordinary = _classify(tokens, trie, characters)
    kinds, counts = np.unique((alphabets << 8 | leads)[alphabets < _ORDINARY], return_counts=True)
    largest = np.argsort(-counts, kind="stable")[: _MAX_SLICES - 1]
    kept = kinds[largest[counts[largest] * _LEAST_SHARE > len(tokens)]].tolist()
    chosen = [divmod(kind, 256) for kind in (_ORDINARY << 8 | NO_LEAD, *sorted(kept)[::-1])]

    roots = np.where(is_ordinary, REST + 1, REST)
    for root, (alphabet, lead) in enumerate(chosen[1:], REST + 2):
        roots[(alphabets == alphabet) & (leads == lead)] = root
    ends = np.cumsum([0, *map(len, _ALPHABETS)]).tolist()
    fields = []
    rows = []
    for alphabet, lead in chosen:
        inner = [n for n, each in enumerate(chosen, REST + 1) if _contains((alphabet, lead), each)]
        longest = trie.longest_token if alphabet == _ORDINARY else _LONGEST_WORD
        flips = ends[alphabet : alphabet + 2]
        covered = sum(1 << root for root in inner)
        fields.append((lead, alphabet, *flips, longest, covered))
        rows.append(pack_row(covered >> roots & 1 != 0))

    slices = Slices()
    slices.link("forest", build_forest(trie, roots))
    slices.store_records("slices", fields)
    slices.store("flips", [flip for alphabet in _ALPHABETS for flip in alphabet])
    slices.store("rows", np.concatenate(rows))
    return slices


def slices_of_fewer(slices: Slices, trie: Trie, is_kept: NDArray[np.bool_]) -> Slices:
    """The same slices with only some of the tokens, which are those of `trie`."""
    fewer = slices.shallow_copy()
    fewer.link("forest", trie_of_fewer(cast(Trie, slices.links["forest"]), is_kept, trie))
    rows = slices.arrays["rows"].reshape(-1, trie.row_words)
    fewer.store("rows", (rows & pack_row(is_kept)).ravel())
    return fewer


def _contains(outer: tuple[int, int], inner: tuple[int, int]) -> bool:
    """Whether one slice holds another. Each is an alphabet and a lead."""
    if outer[0] == _ORDINARY:
        return bool(_NARROWEST[inner[1]] <= _ORDINARY)
    return inner[0] <= outer[0] and inner[1] == outer[1]


def _classify(
    tokens: Sequence[bytes | None], trie: Trie, characters: NDArray[np.int32]
) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.bool_]]:
    """Each token's lead, the narrowest alphabet of what follows, and whether all is ordinary."""
    spelling = np.pad(trie.arrays["spelling"], (0, 1))
    starts = trie.arrays["token_start"]
    lengths = np.diff(starts)
    starts = starts[:-1]
    levels = _NARROWEST[spelling]
    first_levels = levels[starts]
    has_lead = (first_levels > _ANY_SCRIPT) & (lengths > 0)
    levels[starts[has_lead]] = levels[-1] = 0
    alphabets = np.maximum.reduceat(levels, starts).astype(np.int64)
    for number in np.flatnonzero((np.maximum.reduceat(spelling, starts) > 0x7F) & (lengths > 0)):
        text = (tokens[number] or b"").decode(errors="replace")
        if _OUTSIDE_WORDS.search(text):
            is_ordinary = not _OUTSIDE_ORDINARY.search(text)
            alphabets[number] = max(alphabets[number], _ORDINARY if is_ordinary else _NO_ALPHABET)
    alphabets[lengths == 0] = _NO_ALPHABET
    is_ordinary = (alphabets <= _ORDINARY) & (first_levels <= _ORDINARY)
    alphabets[characters - has_lead > _LONGEST_WORD] = _NO_ALPHABET
    return np.where(has_lead, spelling[starts], NO_LEAD), alphabets, is_ordinary
