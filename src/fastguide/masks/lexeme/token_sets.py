"""The cache entry of a TOKEN_SET, which has a row of its tokens and nothing else."""

from fastguide.automaton import memo_keys
from fastguide.automaton.arena import EMPTY, MISSING, memo_get, memo_put
from fastguide.masks.lexeme.tables import NO_ROW, LexemeCache, new_entry, new_row, set_bit
from fastguide.native import append, linked, reserve, span


@linked
def token_set_entry(cache: LexemeCache, head: int) -> int:
    """Return the entry for a TOKEN_SET of the cache's arena, or MISSING if a status is set."""
    arena = cache.arena
    number = memo_get(arena, head, memo_keys.LEXEME)
    if number != MISSING or head == EMPTY or arena.status or not reserve(arena, cache.entries, 1):
        return number
    entry, flips = new_entry(cache), arena.nodes[arena.nodes[head].left]
    entry.row = new_row(cache)
    if entry.row != NO_ROW:
        for position in range(flips.low, flips.low + flips.high, 2):
            for token in range(arena.data[position], arena.data[position + 1]):
                set_bit(span(cache.rows, entry.row), token)
    memo_put(arena, head, memo_keys.LEXEME, cache.entries.size)
    return MISSING if arena.status else append(cache.entries)
