"""The tokens as a byte trie."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fastguide.native import I32, I64, U8, Record, Table, kernel, record

ROOT = 0
NO_TOKEN = -1

# What the vocabulary can do with a byte.
IS_TOKEN = 1
IN_TOKEN = 2

_UTF8_BYTES = [*range(0xC0), *range(0xC2, 0xF5)]
_COMMON_BYTES = [*range(0x20, 0x7F), *range(0x80, 0xC0)]


@record
class Trie(Record):
    """Nodes are numbered level by level, so a walk reads each table from front to back.

    The children of node n are `first_child[n]` up to `first_child[n + 1]`.
    """

    longest_token: I64
    row_words: I64  # 32-bit words in a mask.
    is_complete: I64  # Every byte of UTF-8 is a token, so every text can be spelled.
    has_common_bytes: I64  # Printable ASCII and UTF-8's continuation bytes are tokens.
    has_twins: I64
    first_child: Table[I32]
    parent: Table[I32]
    label: Table[U8]  # The byte that leads to each node.
    token: Table[I32]  # A token that ends at each node, or NO_TOKEN.
    place: Table[I32]  # For each bit of a mask, its token's node, or ROOT.
    twin: Table[I32]  # For each token, the next one with the same bytes, or NO_TOKEN.
    token_start: Table[I64]  # Token t is `spelling[token_start[t] : token_start[t + 1]]`.
    spelling: Table[U8]
    byte_use: Table[U8]


@kernel
def twin_of(trie: Trie, token: int) -> int:
    """Return another token with the same bytes, if there is one.

    Most vocabularies have none, and the look-up would miss the CPU's caches.
    """
    return trie.twin[token] if trie.has_twins else NO_TOKEN


def build_trie(tokens: Sequence[bytes | None]) -> Trie:
    spellings = [token or b"" for token in tokens]
    lengths = np.fromiter(map(len, spellings), np.int64, len(spellings))
    starts = np.concatenate(([0], np.cumsum(lengths)))
    spelling = np.frombuffer(b"".join(spellings), np.uint8)
    trie = _trie_of(spelling, starts, np.full(len(tokens), ROOT))
    _note_byte_use(trie)
    return trie


def trie_of_fewer(trie: Trie, is_kept: NDArray[np.bool_], speller: Trie | None = None) -> Trie:
    """The same nodes with only some of the tokens. `speller` has the spellings of those already."""
    fewer = trie.shallow_copy()
    if speller is None:
        lengths = np.diff(trie.arrays["token_start"])
        fewer.store("spelling", trie.arrays["spelling"][is_kept.repeat(lengths)])
        fewer.store("token_start", np.concatenate(([0], np.cumsum(lengths * is_kept))))
        _note_byte_use(fewer)
    else:
        for name in ("spelling", "token_start"):
            fewer.store(name, speller.arrays[name])
    _place_tokens(fewer, np.where(is_kept, trie.arrays["place"][: len(is_kept)], ROOT))
    return fewer


def _note_byte_use(trie: Trie) -> None:
    spelling = trie.arrays["spelling"]
    starts = trie.arrays["token_start"]
    byte_use = np.zeros(256, np.uint8)
    byte_use[spelling] = IN_TOKEN
    byte_use[spelling[starts[:-1][np.diff(starts) == 1]]] |= IS_TOKEN
    trie.store("byte_use", byte_use)
    trie.is_complete = bool((byte_use[_UTF8_BYTES] & IS_TOKEN).all())
    trie.has_common_bytes = bool((byte_use[_COMMON_BYTES] & IS_TOKEN).all())


def build_forest(trie: Trie, roots: NDArray[np.int64]) -> Trie:
    """The same tokens, each below one of the children of the root, which are numbered from 1."""
    return _trie_of(trie.arrays["spelling"], trie.arrays["token_start"], roots)


def _trie_of(
    spelling: NDArray[np.uint8], starts: NDArray[np.int64], roots: NDArray[np.int64]
) -> Trie:
    edges, node_of_token = _grow_levels(spelling, starts, roots)
    trie = Trie()
    trie.longest_token = int(np.diff(starts).max())
    trie.row_words = (len(roots) + 31) // 32
    trie.store("first_child", np.searchsorted(edges >> 8, np.arange(len(edges) + 2)) + 1)
    trie.store("parent", np.concatenate(([ROOT], edges >> 8)))
    trie.store("label", np.concatenate(([0], edges & 0xFF)))
    trie.store("token_start", starts)
    trie.store("spelling", spelling)
    _place_tokens(trie, node_of_token)
    return trie


def _grow_levels(
    spelling: NDArray[np.uint8], starts: NDArray[np.int64], roots: NDArray[np.int64]
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The edge into each node but the root, as `parent << 8 | byte`, and each token's node."""
    lengths = np.diff(starts)
    unfinished = np.arange(len(roots))
    node_of_token = np.where(lengths > 0, roots, ROOT)
    levels = [np.arange(roots.max())]
    node_count = 1 + len(levels[0])
    for depth in range(lengths.max()):
        unfinished = unfinished[lengths[unfinished] > depth]
        edges = node_of_token[unfinished] << 8 | spelling[starts[unfinished] + depth]
        level, position = np.unique(edges, return_inverse=True)
        node_of_token[unfinished] = node_count + position
        node_count += len(level)
        levels.append(level)
    return np.concatenate(levels), node_of_token


def _place_tokens(trie: Trie, node_of_token: NDArray[np.int64]) -> None:
    placed = np.flatnonzero(node_of_token != ROOT)
    token = np.full(trie.label.size, NO_TOKEN, np.int32)
    token[node_of_token[placed]] = placed
    twin = np.full(len(node_of_token), NO_TOKEN, np.int32)
    for displaced in placed[token[node_of_token[placed]] != placed]:
        node = node_of_token[displaced]
        twin[displaced] = token[node]
        token[node] = displaced
    trie.store("place", np.pad(node_of_token, (0, -len(node_of_token) % 32)))
    trie.store("token", token)
    trie.store("twin", twin)
    trie.has_twins = bool((twin != NO_TOKEN).any())
