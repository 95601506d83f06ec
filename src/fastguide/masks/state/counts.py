"""Masks for states that differ only in a count, such as the words that a text has left.

With only two words left, a state would allow fewer tokens, and with no limit it would allow more.
Both those masks serve every count. Few tokens lie between them, and only those need be read.
"""

from fastguide.automaton.arena import MISSING, spend
from fastguide.automaton.nodes import head_and_tail, pair, split_off
from fastguide.automaton.set_operations import join_union, push_members
from fastguide.ir import kinds
from fastguide.masks.lexeme.clamping import clamp_counts
from fastguide.masks.lexeme.tables import NO_ROW, new_row
from fastguide.masks.state.sparse_mask import DENIED, GuideTables, add_item, write_mask
from fastguide.native import count_bits, linked, lowest_bit, span

_MAX_BETWEEN = 1024  # Reading more tokens one by one takes longer than a sweep.
_WORD = 0xFFFFFFFF


@linked
def with_clamped_counts(guide: GuideTables, state: int, rounds: int) -> int:
    """Return a state with `clamp_counts` applied to each text that it starts with."""
    arena = guide.arena
    rest = state
    base = arena.stack.size
    has_changed = False
    while rest != MISSING and spend(arena, 1):
        member, rest = split_off(arena, rest, kinds.UNION)
        head, tail = head_and_tail(arena, member)
        if arena.nodes[head].kind == kinds.TEXT:
            clamped = clamp_counts(arena, guide.cache.trie, head, True, rounds)
            if clamped != head:
                member = pair(arena, clamped, tail)
                has_changed = True
        push_members(arena, member, kinds.UNION)
    if has_changed:
        return join_union(arena, base)
    arena.stack.size = base
    return state


@linked
def list_between(guide: GuideTables, inner_mask: int, outer_mask: int) -> bool:
    """List, for an exact check, the tokens that only the outer mask has, unless they are many."""
    cache = guide.cache
    words = guide.cache.trie.row_words
    rows_before = guide.cache.rows.size
    first = new_row(cache)
    second = new_row(cache)
    count = 0
    cache.rows.size = rows_before  # They are scratch.
    if second == NO_ROW:
        return False
    inner = span(cache.rows, first)
    between = span(cache.rows, second)
    write_mask(guide, inner_mask, inner)
    write_mask(guide, outer_mask, between)
    for word in range(words):
        between[word] &= ~inner[word]
        count += count_bits(between[word] & _WORD)
    if count > _MAX_BETWEEN:
        return False
    for word in range(words):
        bits = between[word] & _WORD
        while bits:
            add_item(guide, 32 * word + lowest_bit(bits) | DENIED)
            bits &= bits - 1
    return True
