"""Splitting a word as a BPE tokenizer would. A token's id stands for the rank of its merge."""

from fastguide.automaton.arena import MISSING
from fastguide.masks.trie.walk import child_of
from fastguide.native import Words, kernel, linked
from fastguide.vocabulary.trie import NO_TOKEN, ROOT, Trie

LONGEST_WORD = 16
"""In bytes. More seldom changes the first token."""
SCRATCH_WORDS = 3 * LONGEST_WORD

_ENDS, _MERGED = LONGEST_WORD, 2 * LONGEST_WORD  # In the scratch, by the start of each piece.


@linked
def _token_of(trie: Trie, word: Words, start: int, end: int) -> int:
    node = ROOT
    for position in range(start, end):
        node = child_of(trie, node, word[position])
        if node == MISSING:
            return NO_TOKEN
    return trie.token[node]


@kernel
def _note_merge(trie: Trie, word: Words, length: int, start: int) -> None:
    """Find the token that the piece at `start` makes with the next one."""
    end = word[_ENDS + start]
    merged = _token_of(trie, word, start, word[_ENDS + end]) if end < length else NO_TOKEN
    word[_MERGED + start] = merged


@linked
def first_token(trie: Trie, word: Words, length: int) -> int:
    """Return the first token of the way in which some bytes are likeliest to be split.

    `word` has SCRATCH_WORDS places, and starts with the bytes. The result may be NO_TOKEN.
    """
    whole = _token_of(trie, word, 0, length)
    if whole != NO_TOKEN:
        return whole
    for start in range(length - 1, -1, -1):
        word[_ENDS + start] = start + 1
        _note_merge(trie, word, length, start)
    while True:
        best = before_best = before = MISSING
        start = 0
        while start < length:
            merged = word[_MERGED + start]
            if merged != NO_TOKEN and (best == MISSING or merged < word[_MERGED + best]):
                best = start
                before_best = before
            before = start
            start = word[_ENDS + start]
        if best == MISSING:
            return _token_of(trie, word, 0, word[_ENDS])
        word[_ENDS + best] = word[_ENDS + word[_ENDS + best]]
        _note_merge(trie, word, length, best)
        if before_best != MISSING:
            _note_merge(trie, word, length, before_best)
