"""The entry for a text with length bounds, cut from that for the same text without them.

A token fits if its own length, and the shortest rest that it leaves owing, are within the bound.
"""

from fastguide.automaton.arena import ANY_TEXT, EPSILON, MISSING, OPAQUE, Node, recall, remember
from fastguide.automaton.encodings import COMPLETE, read_byte
from fastguide.automaton.facts import greater, lesser, repeats_one_set
from fastguide.automaton.nodes import text
from fastguide.automaton.search import HAS_SINGLE_BYTES
from fastguide.automaton.tables import accepts_every_prefix
from fastguide.ir import kinds
from fastguide.ir.kinds import UNBOUNDED
from fastguide.masks.cache import FOR_BOUNDS, NO_ROW, Lexeme, Lexemes, new_entry, new_row, set_bit
from fastguide.masks.scan import walk_lexeme
from fastguide.masks.spelling import has_bytes
from fastguide.masks.walk import read_token
from fastguide.native import (
    Halfwords,
    append,
    count_bits,
    halfwords_at,
    kernel,
    linked,
    lowest_bit,
    reserve,
    span,
)

_ROW_QUESTION = 1 << 28
_SHORT_QUESTION = 3 << 27
_MAX_LENGTH = 0x7FFF
_MAX_DOUBTS = 2048  # Reading more tokens one by one takes longer than a sweep.
_WORD = 0xFFFFFFFF


@kernel
def _token_lengths(cache: Lexemes, encoding: int) -> Halfwords:
    """The code points that each token begins, if it can be read from the start of one."""
    trie = cache.trie
    lengths = halfwords_at(cache.token_lengths.data + 2 * encoding * 32 * trie.row_words)
    for token in range(0 if cache.counted_encodings >> encoding & 1 else trie.twin.size):
        length = phase = value = 0
        for position in range(trie.token_start[token], trie.token_start[token + 1]):
            length += phase == COMPLETE
            value = value if phase > COMPLETE else 0
            phase, value = read_byte(
                encoding, greater(phase, COMPLETE), value, trie.spelling[position]
            )
        lengths[token] = lesser(length, _MAX_LENGTH)
    cache.counted_encodings |= 1 << encoding
    return lengths


@linked
def _short_tokens(cache: Lexemes, encoding: int, limit: int) -> int:
    """The row of the tokens that begin at most `limit` code points."""
    arena, limit = cache.arena, greater(lesser(limit, cache.trie.longest_token), 0)
    any_text = text(arena, ANY_TEXT, encoding)
    row = NO_ROW if arena.status else recall(arena, any_text, _SHORT_QUESTION | limit)
    if row == MISSING and not arena.status:
        row, lengths = new_row(cache), _token_lengths(cache, encoding)
        words = span(cache.rows, row)
        for word in range(0 if row == NO_ROW else cache.trie.row_words):
            bits = 0
            for bit in range(32):
                bits |= (lengths[32 * word + bit] <= limit) << bit
            words[word] = bits
        remember(arena, any_text, _SHORT_QUESTION | limit, row)
    return row


@kernel
def _cut_row(cache: Lexemes, head: int, base: Lexeme, limit: int) -> int:
    """The tokens of `base` that fit, or NO_ROW if too many depend on what they leave owing."""
    arena, encoding, words = cache.arena, cache.arena.nodes[head].low, cache.trie.row_words
    inside = span(cache.rows, base.row)
    sure = span(cache.rows, _short_tokens(cache, encoding, limit - base.greatest_rest))
    possible, doubts = span(cache.rows, _short_tokens(cache, encoding, limit)), 0
    for word in range(0 if arena.status else words):
        doubts += count_bits(inside[word] & possible[word] & ~sure[word] & _WORD)
    row = NO_ROW if arena.status or doubts > _MAX_DOUBTS else new_row(cache)
    fitting = span(cache.rows, row)
    for word in range(0 if row == NO_ROW else words):
        fitting[word] = inside[word] & sure[word]
    for word in range(0 if row == NO_ROW or not doubts else words):
        bits = inside[word] & possible[word] & ~sure[word] & _WORD
        while bits:
            token, bits = 32 * word + lowest_bit(bits), bits & bits - 1
            if read_token(arena, cache.trie, head, token) > EPSILON:
                set_bit(fitting, token)
    return row


@kernel
def _row_within(cache: Lexemes, head: int, unbounded: int, base: Lexeme, limit: int) -> int:
    if base.row == NO_ROW or limit - base.greatest_rest >= cache.trie.longest_token:
        return base.row
    if limit >= _MAX_LENGTH:
        return NO_ROW
    row = recall(cache.arena, unbounded, _ROW_QUESTION | limit)
    if row == MISSING:
        row = _cut_row(cache, head, base, limit)
        if row != NO_ROW:
            remember(cache.arena, unbounded, _ROW_QUESTION | limit, row)
    return row


@kernel
def _is_countable(cache: Lexemes, bounds: Node) -> bool:
    """Whether only the upper bound of a LENGTH can keep a token from staying inside."""
    if bounds.kind != kinds.LENGTH:
        return False
    body = cache.arena.nodes[bounds.left]
    if repeats_one_set(cache.arena, body) and body.low == 0 and body.high == UNBOUNDED:
        return True
    if bounds.low > 0 or body.traits & OPAQUE:
        return False
    # Rests are the shortest texts, which some vocabularies cannot spell.
    is_free = body.kind == kinds.TABLE and accepts_every_prefix(cache.arena, body)
    return is_free or cache.trie.is_complete != 0


@linked
def bounded_entry(cache: Lexemes, head: int, wanted: int) -> int:
    """The entry for a lexeme of the cache's arena, or MISSING if it cannot be cut from another."""
    arena, node = cache.arena, cache.arena.nodes[head]
    bounds = arena.nodes[node.left]
    if node.kind != kinds.TEXT or not _is_countable(cache, bounds):
        return MISSING
    unbounded = text(arena, bounds.left, node.low)
    number = MISSING if arena.status else walk_lexeme(cache, unbounded, wanted | FOR_BOUNDS)
    if number == MISSING:
        return MISSING
    base = cache.entries[number]
    row = _row_within(cache, head, unbounded, base, bounds.high)
    is_usable = base.is_usable and has_bytes(arena, cache.trie, head, HAS_SINGLE_BYTES)
    if row == NO_ROW or arena.status or not reserve(arena, cache.entries, 1):
        return MISSING
    lexeme = new_entry(cache)
    lexeme.is_usable, lexeme.row = is_usable, row
    lexeme.first_group, lexeme.ends = base.first_group, base.ends
    for word in range(4):
        lexeme.next_bytes[word] = base.next_bytes[word]
    lexeme.low, lexeme.high = bounds.low, bounds.high
    return append(cache.entries)
