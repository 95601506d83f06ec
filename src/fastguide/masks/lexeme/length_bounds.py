"""The entry for a text with length bounds, cut from that for the same text without them.

A token fits if its own length, plus the shortest rest of the text after it, is within the bound.
"""

from fastguide.automaton import memo_keys
from fastguide.automaton.arena import EMPTY, MISSING, OPAQUE, Node, memo_get, memo_put
from fastguide.automaton.attributes import repeats_one_set
from fastguide.automaton.nodes import text
from fastguide.automaton.search import HAS_SINGLE_BYTES
from fastguide.automaton.tables import longest_rest
from fastguide.ir import kinds
from fastguide.masks.lexeme.builder import build_lexeme_entry
from fastguide.masks.lexeme.tables import (
    FOR_BOUNDS,
    NO_ROW,
    LexemeCache,
    LexemeEntry,
    new_entry,
    new_row,
    set_bit,
    shared_row,
)
from fastguide.masks.trie.reachability import has_bytes
from fastguide.masks.trie.walk import read_token
from fastguide.native import Words, append, count_bits, kernel, linked, lowest_bit, reserve, span

_MAX_LENGTH = 1 << 20  # A memo key has room for it.
_MAX_UNSURE = 2048  # Reading more tokens one by one takes longer than a sweep.
_WORD = 0xFFFFFFFF


@kernel
def _short_tokens(cache: LexemeCache, limit: int) -> Words:
    """Return the bitmask of the tokens with at most `limit` characters."""
    lengths = cache.token_lengths
    limit = max(min(limit, cache.trie.longest_token), 0)
    return span(lengths.rows, lengths.at_most[limit])


@kernel
def _cut_row(cache: LexemeCache, head: int, base: LexemeEntry, limit: int) -> int:
    """Return a new row with the tokens of `base` that fit in `limit` code points.

    Most are decided by their length alone, and the rest are read one by one. The result is NO_ROW
    if those are too many.
    """
    arena = cache.arena
    words = cache.trie.row_words
    inside = span(cache.rows, base.row)
    sure = _short_tokens(cache, limit - base.greatest_rest)
    short = _short_tokens(cache, limit)
    escaping = span(cache.token_lengths.escaping, 0)
    row = new_row(cache)
    if row == NO_ROW:
        return row
    fitting = span(cache.rows, row)
    unsure = 0
    for word in range(words):
        fitting[word] = inside[word] & sure[word]
        unsure += count_bits(inside[word] & (short[word] | escaping[word]) & ~sure[word] & _WORD)
    if unsure > _MAX_UNSURE:
        cache.rows.size = row
        return NO_ROW
    if not unsure:
        return row
    for word in range(words):
        bits = inside[word] & (short[word] | escaping[word]) & ~sure[word] & _WORD
        while bits:
            token = 32 * word + lowest_bit(bits)
            bits &= bits - 1
            if read_token(arena, cache.trie, head, token) != EMPTY:
                set_bit(fitting, token)
    return row


@kernel
def _row_within(
    cache: LexemeCache, head: int, unbounded: int, base: LexemeEntry, limit: int
) -> int:
    """Like `_cut_row`, but reuse the base row or an earlier result where that is possible."""
    if base.row == NO_ROW or limit - base.greatest_rest >= cache.trie.longest_token:
        return base.row
    if limit >= _MAX_LENGTH:
        return NO_ROW
    row = memo_get(cache.arena, unbounded, memo_keys.ROW_WITHIN | limit)
    if row == MISSING:
        row = _cut_row(cache, head, base, limit)
        if row != NO_ROW:
            row = shared_row(cache, row)
            memo_put(cache.arena, unbounded, memo_keys.ROW_WITHIN | limit, row)
    return row


@kernel
def _is_countable(cache: LexemeCache, bounds: Node) -> bool:
    """Whether only the upper bound of a LENGTH can keep a token from staying inside."""
    if bounds.kind != kinds.LENGTH:
        return False
    body = cache.arena.nodes[bounds.left]
    if repeats_one_set(cache.arena, body) and body.low == 0 and body.high == kinds.UNBOUNDED:
        return True
    if bounds.low > 0 or body.traits & OPAQUE:
        return False
    # Rests are the shortest texts, which some vocabularies cannot spell.
    is_free = body.kind == kinds.TABLE and longest_rest(cache.arena, body) == 0
    return is_free or cache.trie.is_complete != 0


@linked
def bounded_entry(cache: LexemeCache, head: int, flags: int) -> int:
    """The entry for a lexeme of the cache's arena, or MISSING if it cannot be cut from another."""
    arena = cache.arena
    node = cache.arena.nodes[head]
    bounds = arena.nodes[node.left]
    if node.kind != kinds.TEXT or not _is_countable(cache, bounds):
        return MISSING
    unbounded = text(arena, bounds.left, node.low)
    number = MISSING if arena.status else build_lexeme_entry(cache, unbounded, flags | FOR_BOUNDS)
    if number == MISSING:
        return MISSING
    base = cache.entries[number]
    row = _row_within(cache, head, unbounded, base, bounds.high)
    is_usable = base.is_usable and has_bytes(arena, cache.trie, head, HAS_SINGLE_BYTES)
    if row == NO_ROW or arena.status or not reserve(arena, cache.entries, 1):
        return MISSING
    entry = new_entry(cache)
    entry.is_usable = is_usable
    entry.row = row
    entry.first_group = base.first_group
    entry.ends = base.ends
    for word in range(4):
        entry.next_bytes[word] = base.next_bytes[word]
    entry.low = bounds.low
    entry.high = bounds.high
    return append(cache.entries)
