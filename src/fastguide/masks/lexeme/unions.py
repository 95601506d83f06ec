"""One row for the tokens inside several entries, so that a step need not combine them each time."""

from fastguide.automaton import memo_keys
from fastguide.automaton.arena import EMPTY, MISSING, memo_get, memo_put
from fastguide.automaton.nodes import intern_data
from fastguide.masks.lexeme.tables import NO_ROW, LexemeCache, add_inside, new_row, shared_row
from fastguide.native import Words, linked, span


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
