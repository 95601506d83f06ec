"""Finding entries of the lexeme cache, and building those that are new.

Lexemes that differ only in counts share one sweep.
"""

from fastguide.automaton import memo_keys
from fastguide.automaton.arena import EMPTY, MISSING, Arena, memo_get, memo_put
from fastguide.automaton.copying import copy_node
from fastguide.automaton.nodes import intern_data
from fastguide.masks.lexeme.builder import build_lexeme_entry
from fastguide.masks.lexeme.clamping import KEEP, clamp_counts
from fastguide.masks.lexeme.length_bounds import bounded_entry
from fastguide.masks.lexeme.tables import (
    NO_ROW,
    LexemeCache,
    add_inside,
    new_entry,
    new_row,
    set_bit,
    shared_row,
)
from fastguide.native import Words, append, linked, reserve, span


@linked
def find_lexeme(cache: LexemeCache, arena: Arena, index: int, flags: int) -> int:
    """Return the number of the entry for a lexeme of a guide's arena, building it if it is new.

    The result is MISSING if a status is set.
    """
    shared = cache.arena
    head = copy_node(arena, shared, index)
    if head == EMPTY:
        return MISSING
    number = memo_get(shared, head, memo_keys.LEXEME | flags)
    cache.lexemes_asked += 1
    if number == MISSING:
        cache.lexemes_made += 1
        number = bounded_entry(cache, head, flags)
        if number == MISSING:
            clamped = clamp_counts(shared, cache.trie, head, False, KEEP)
            number = build_lexeme_entry(cache, clamped, flags)
        memo_put(shared, head, memo_keys.LEXEME | flags, number)
    return number


@linked
def token_set_entry(cache: LexemeCache, head: int) -> int:
    """Return the entry for a TOKEN_SET of the cache's arena, or MISSING if a status is set."""
    arena = cache.arena
    number = memo_get(arena, head, memo_keys.LEXEME)
    if number != MISSING or head == EMPTY or arena.status or not reserve(arena, cache.entries, 1):
        return number
    entry = new_entry(cache)
    flips = arena.nodes[arena.nodes[head].left]
    entry.row = new_row(cache)
    if entry.row != NO_ROW:
        for position in range(flips.low, flips.low + flips.high, 2):
            for token in range(arena.data[position], arena.data[position + 1]):
                set_bit(span(cache.rows, entry.row), token)
    memo_put(arena, head, memo_keys.LEXEME, cache.entries.size)
    return MISSING if arena.status else append(cache.entries)


@linked
def union_row(cache: LexemeCache, numbers: Words, count: int) -> int:
    """Return the row for the entries with these numbers, or NO_ROW if a status is set."""
    arena = cache.arena
    listed = intern_data(arena, numbers, count)
    if listed == EMPTY:
        return NO_ROW
    row = memo_get(arena, listed, memo_keys.UNION_ROW)
    if row == MISSING:
        row = new_row(cache)
        if row != NO_ROW:
            for position in range(count):
                add_inside(cache, cache.entries[numbers[position]], span(cache.rows, row))
            row = shared_row(cache, row)
            memo_put(arena, listed, memo_keys.UNION_ROW, row)
    return row
