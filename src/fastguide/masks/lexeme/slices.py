"""Finding the slices of the vocabulary that a text admits whole, which then need no sweep."""

from fastguide.automaton import memo_keys
from fastguide.automaton.arena import EMPTY, MISSING, Arena, memo_get, memo_put, push, spend
from fastguide.automaton.derivatives import derive
from fastguide.automaton.emptiness import is_live
from fastguide.automaton.nodes import text
from fastguide.automaton.search import HAS_SINGLE_BYTES
from fastguide.automaton.symbols import ASCII_END, context_after, run_end, wide_sets
from fastguide.automaton.transitions import try_step
from fastguide.ir import kinds
from fastguide.masks.lexeme.tables import NO_ROW, LexemeCache, LexemeEntry, add_row, new_row
from fastguide.masks.trie.reachability import has_bytes
from fastguide.native import kernel, linked, span
from fastguide.vocabulary.slices import NO_LEAD, REST, Slice

_REFUSED = -2
_MAX_WORK = 60_000  # About what a sweep of a whole large vocabulary costs.


@kernel
def _push_if_new(arena: Arena, state: int, stamp: int) -> None:
    if arena.nodes[state].stamp != stamp:
        arena.nodes[state].stamp = stamp
        push(arena, state)


@kernel
def _push_successor(cache: LexemeCache, state: int, symbol: int, encoding: int, stamp: int) -> bool:
    arena = cache.arena
    successor = derive(cache.arena, state, symbol)
    if not is_live(arena, successor) or arena.status:
        return False
    if not has_bytes(arena, cache.trie, text(arena, successor, encoding), HAS_SINGLE_BYTES):
        return False
    _push_if_new(arena, successor, stamp)
    return True


@kernel
def _push_successors(
    cache: LexemeCache, part: Slice, state: int, encoding: int, stamp: int
) -> bool:
    """Push the states after each character of a slice's alphabet. Return False at a dead end."""
    arena = cache.arena
    flips = cache.slices.flips
    symbol = 0
    # A class such as `\d` has a hundred runs, but few derivatives.
    sets = MISSING
    tried = 0
    for position in range(part.first_flip, part.end_flip, 2):
        symbol = max(symbol, flips[position])
        while symbol < flips[position + 1] and spend(arena, 1):
            if symbol >= ASCII_END and sets == MISSING:
                sets = wide_sets(arena, state)
            kind = 1 << context_after(arena, sets, symbol) if sets > EMPTY else 0
            if not tried & kind and not _push_successor(cache, state, symbol, encoding, stamp):
                return False
            symbol = run_end(arena, state, symbol)
            tried = tried | kind
    return not arena.status


@kernel
def _search(cache: LexemeCache, part: Slice, lexeme: int) -> int:
    """Search, breadth first, the states that a slice's alphabet leads to from a TEXT.

    Return the greatest `min_length` among them, or _REFUSED at a dead end or after too much work.
    """
    arena = cache.arena
    stack = cache.arena.stack
    arena.searches += 1
    stamp = arena.searches
    encoding = arena.nodes[lexeme].low
    least_work = arena.work_left - _MAX_WORK
    position = base = stack.size
    _push_if_new(arena, arena.nodes[lexeme].left, stamp)
    level_end = stack.size
    depth = 0
    rest = 0
    while position < stack.size and rest != _REFUSED:
        state = stack[position]
        rest = max(rest, arena.nodes[state].min_length)
        is_open = depth >= part.longest or _push_successors(cache, part, state, encoding, stamp)
        if not is_open or arena.work_left < least_work:
            rest = _REFUSED
        position += 1
        if position == level_end:
            level_end = stack.size
            depth = depth + 1
    stack.size = base
    return rest


@kernel
def _slice_rest(cache: LexemeCache, part: Slice, head: int) -> int:
    """Return the most code points that the text may still need after a token of the slice.

    The result is _REFUSED unless every token of the slice stays inside the text.
    """
    arena = cache.arena
    lexeme = head if part.lead == NO_LEAD else try_step(arena, head, part.lead)
    if lexeme == EMPTY or arena.nodes[lexeme].kind != kinds.TEXT:
        return _REFUSED
    rest = memo_get(arena, lexeme, memo_keys.ALPHABET | part.alphabet)
    if rest == MISSING:
        is_spellable = has_bytes(arena, cache.trie, lexeme, HAS_SINGLE_BYTES)
        rest = _search(cache, part, lexeme) if is_spellable else _REFUSED
        memo_put(arena, lexeme, memo_keys.ALPHABET | part.alphabet, rest)
    return rest


@linked
def admit_slices(cache: LexemeCache, head: int, entry: LexemeEntry) -> int:
    """Add to a new entry the slices that it admits whole. Returns a bit for each of their roots."""
    slices = cache.slices
    admitted = 0
    for number in range(slices.slices.size):
        part = slices.slices[number]
        rest = _REFUSED
        if not admitted >> (REST + 1 + number) & 1:  # No larger slice has covered it.
            rest = _slice_rest(cache, part, head)
        if rest != _REFUSED and entry.row == NO_ROW:
            entry.row = new_row(cache)
        if rest != _REFUSED and entry.row != NO_ROW:
            words = cache.trie.row_words
            add_row(span(cache.rows, entry.row), span(slices.rows, number * words), words)
            entry.greatest_rest = max(entry.greatest_rest, rest)
            admitted |= part.covered
    return admitted
