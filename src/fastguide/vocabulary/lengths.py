"""The tokens by their length in characters, for texts whose length is bounded."""

import numpy as np
from numpy.typing import NDArray

from fastguide.native import I32, Record, Table, record
from fastguide.vocabulary.trie import Trie

_BACKSLASH = 0x5C


@record
class Lengths(Record):
    """A token's length is the count of the UTF-8 characters that it begins."""

    rows: Table[I32]
    at_most: Table[I32]  # For each length up to the longest token's, where its row starts.
    escaping: Table[I32]  # A row of those with a backslash, which are shorter in a quoted text.


def _count_bytes(trie: Trie, flags: NDArray[np.bool_]) -> NDArray[np.int32]:
    """For each token, how many of its bytes in `trie.spelling` have a flag."""
    totals = np.concatenate(([0], flags.cumsum(dtype=np.int32)))
    return np.diff(totals[trie.arrays["token_start"]])


def pack_row(flags: NDArray[np.bool_]) -> NDArray[np.int32]:
    return np.packbits(np.pad(flags, (0, -len(flags) % 32)), bitorder="little").view("<i4")


def character_counts(trie: Trie) -> NDArray[np.int32]:
    return _count_bytes(trie, trie.arrays["spelling"] >> 6 != 2)


def build_lengths(trie: Trie, counts: NDArray[np.int32]) -> Lengths:
    distinct = np.union1d(counts, [0])
    lengths = Lengths()
    numbers = np.searchsorted(distinct, np.arange(trie.longest_token + 1), side="right") - 1
    lengths.store("rows", np.concatenate([pack_row(counts <= each) for each in distinct.tolist()]))
    lengths.store("at_most", numbers * trie.row_words)
    lengths.store(
        "escaping", pack_row(_count_bytes(trie, trie.arrays["spelling"] == _BACKSLASH) > 0)
    )
    return lengths
