"""Looking a lexeme up in the cache. Lexemes that differ only in counts share one sweep."""

from fastguide.automaton import memo_keys
from fastguide.automaton.arena import EMPTY, MISSING, Arena, memo_get, memo_put
from fastguide.automaton.copying import copy_node
from fastguide.masks.lexeme.builder import build_lexeme_entry
from fastguide.masks.lexeme.clamping import KEEP, clamp_counts
from fastguide.masks.lexeme.length_bounds import bounded_entry
from fastguide.masks.lexeme.tables import LexemeCache
from fastguide.native import linked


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
