"""Building a state's sparse mask, from each of the ways in which its text can start."""

from fastguide.automaton.arena import EMPTY, EPSILON, pop, push, spend
from fastguide.automaton.derivatives import openings
from fastguide.automaton.nodes import head_and_tail
from fastguide.automaton.search import HAS_SINGLE_BYTES
from fastguide.automaton.set_operations import push_members
from fastguide.ir import kinds
from fastguide.masks.lexeme.tables import NO_ROW, new_row
from fastguide.masks.state.lexeme_tokens import add_lexeme, is_lexeme
from fastguide.masks.state.literals import add_walk, add_words
from fastguide.masks.state.relaxation import needs_exact_check, relax
from fastguide.masks.state.sparse_mask import (
    BASE_ROW,
    DENIED,
    HEADER,
    ITEM_COUNT,
    GuideTables,
    add_item,
    write_mask,
)
from fastguide.masks.trie.reachability import can_finish, has_bytes
from fastguide.masks.trie.walk import read_token, take_named
from fastguide.native import kernel, linked, span
from fastguide.vocabulary.trie import ROOT

_MAX_ITEMS = 2048  # Beyond this, copying a row is quicker than setting bits.


@kernel
def _push_relaxed(guide: GuideTables, capture: int, tail: int) -> None:
    """Push the openings of a CAPTURE's relaxed state, to be added in its place.

    The tokens that might repeat a captured value are listed for an exact check.
    """
    arena, trie, items = guide.arena, guide.cache.trie, guide.sparse_masks
    relaxed, repeats = relax(arena, capture, tail)
    guide.is_relaxed = 1
    kept = items.size
    if repeats != EMPTY:
        add_walk(guide, ROOT, repeats)
    for position in range(kept, items.size):
        # The text alone settles most tokens, and unlike the whole state, it has memos already.
        rest = read_token(arena, trie, arena.nodes[capture].left, items[position])
        if rest <= EPSILON or not has_bytes(arena, trie, rest, HAS_SINGLE_BYTES):
            items[kept] = items[position] | DENIED
            kept += 1
    items.size = kept
    push_members(arena, openings(arena, relaxed), kinds.UNION)


@kernel
def _is_viable(guide: GuideTables, state: int) -> bool:
    """Whether the vocabulary's tokens can lead from a state to the end of the text."""
    cache = guide.cache
    if cache.trie.is_complete:
        return state != EMPTY
    return can_finish(guide.arena, cache.trie, cache.reached, state)


@kernel
def _filter_tokens(guide: GuideTables, start: int, state: int) -> None:
    """Drop the dead ends among the tokens listed from `start`, and mark those to check exactly."""
    items, kept = guide.sparse_masks, start
    for position in range(start, items.size):
        item = items[position]
        if 0 <= item < DENIED:
            successor = read_token(guide.arena, guide.cache.trie, state, item)
            if needs_exact_check(guide.arena, successor):
                item |= DENIED
            elif not _is_viable(guide, successor):
                continue
        items[kept] = item
        kept += 1
    items.size = kept


@kernel
def _add_opening(guide: GuideTables, state: int) -> None:
    """Add the tokens that one `head . tail` allows, by the quickest method that suits its head."""
    arena, start = guide.arena, guide.sparse_masks.size
    head, tail = head_and_tail(arena, state)
    if arena.nodes[head].kind == kinds.CAPTURE:
        _push_relaxed(guide, head, tail)
    elif not is_lexeme(arena.nodes[head]) or not add_lexeme(guide, head, tail):
        if arena.nodes[head].kind == kinds.WORDS:
            add_words(guide, arena.nodes[head], tail)
        elif not guide.cache.arena.status:
            add_walk(guide, ROOT, state)
    if guide.is_relaxed or not guide.cache.trie.is_complete:
        _filter_tokens(guide, start, state)


@kernel
def _add_openings(guide: GuideTables, state: int) -> None:
    """Add the tokens of each opening of a state. A CAPTURE pushes further openings."""
    arena, base = guide.arena, guide.arena.stack.size
    guide.is_relaxed = 0
    push_members(arena, openings(arena, state), kinds.UNION)
    while arena.stack.size > base and spend(arena, 1) and not guide.cache.arena.status:
        _add_opening(guide, pop(arena))


@kernel
def _finish_mask(guide: GuideTables, offset: int, state: int) -> None:
    """Choose the base row, run the exact checks, and move the removals to the end."""
    arena, items = guide.arena, guide.sparse_masks
    kept, base = offset + HEADER, arena.stack.size
    for position in range(kept, items.size):
        item = items[position]
        if item < 0 and items[offset + BASE_ROW] == NO_ROW:
            items[offset + BASE_ROW] = guide.cache.entries[~item].row
            if items[offset + BASE_ROW] != NO_ROW:
                continue
        if item >= DENIED:
            if not _is_viable(guide, read_token(arena, guide.cache.trie, state, item - DENIED)):
                push(arena, item)
                continue
            item -= DENIED
        items[kept] = item
        kept += 1
    while arena.stack.size > base and not arena.status:
        items[kept] = pop(arena)
        kept += 1
    items.size = kept
    items[offset + ITEM_COUNT] = kept - offset - HEADER


@linked
def build_sparse_mask(guide: GuideTables, state: int) -> None:
    """Build a state's sparse mask and set its node's `mask`, unless a status is set."""
    arena, cache, items = guide.arena, guide.cache, guide.sparse_masks
    offset = items.size
    add_item(guide, 0)  # ITEM_COUNT
    add_item(guide, NO_ROW)  # BASE_ROW
    _add_openings(guide, state)
    for position in range(arena.named_tokens.size):
        if _is_viable(guide, take_named(arena, state, arena.named_tokens[position])):
            add_item(guide, arena.named_tokens[position])
    if not arena.status and not cache.arena.status:
        _finish_mask(guide, offset, state)
        is_long = items[offset + ITEM_COUNT] > _MAX_ITEMS and not arena.status
        row = new_row(cache) if is_long else NO_ROW
        if row != NO_ROW:  # Replace the items with a row.
            write_mask(guide, offset, span(cache.rows, row))
            items[offset + ITEM_COUNT] = 0
            items[offset + BASE_ROW] = row
            items.size = offset + HEADER
    if arena.status or cache.arena.status:
        items.size = offset
    else:
        arena.nodes[state].mask = offset
