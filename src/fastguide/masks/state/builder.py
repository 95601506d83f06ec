"""Working out a state's recipe, from each of the ways in which its text can start."""

from fastguide.automaton.arena import EMPTY, EPSILON, push, spend
from fastguide.automaton.derivatives import openings
from fastguide.automaton.nodes import head_and_tail
from fastguide.automaton.search import HAS_SINGLE_BYTES
from fastguide.automaton.set_operations import push_members
from fastguide.ir import kinds
from fastguide.masks.lexeme.tables import NO_ROW, new_row
from fastguide.masks.state.lexeme_tokens import add_lexeme, is_lexeme
from fastguide.masks.state.literals import add_walk, add_words
from fastguide.masks.state.relaxation import needs_exact_check, relax
from fastguide.masks.state.sparse_mask import DENIED, HEADER, GuideTables, add_item, write_mask
from fastguide.masks.trie.reachability import can_finish, has_bytes
from fastguide.masks.trie.walk import read_token, take_named
from fastguide.native import kernel, linked, span
from fastguide.vocabulary.trie import ROOT

_MAX_ITEMS = 2048  # Beyond this, copying a row is quicker than setting bits.


@kernel
def _push_loosened(masks: GuideTables, capture: int, tail: int) -> None:
    arena, trie, sparse_masks = masks.arena, masks.cache.trie, masks.sparse_masks
    relaxed, repeats = relax(arena, capture, tail)
    kept, masks.is_relaxed = sparse_masks.size, 1
    if repeats != EMPTY:
        add_walk(masks, ROOT, repeats)
    for position in range(kept, sparse_masks.size):
        # The text alone settles most, and unlike the whole state, it is mostly as it was before.
        rest = read_token(arena, trie, arena.nodes[capture].left, sparse_masks[position])
        if rest <= EPSILON or not has_bytes(arena, trie, rest, HAS_SINGLE_BYTES):
            sparse_masks[kept] = sparse_masks[position] | DENIED
            kept += 1
    sparse_masks.size = kept
    push_members(arena, openings(arena, relaxed), kinds.UNION)


@kernel
def _is_viable(masks: GuideTables, state: int) -> bool:
    cache = masks.cache
    if cache.trie.is_complete:
        return state != EMPTY
    return can_finish(masks.arena, cache.trie, cache.reached, state)


@kernel
def _review(masks: GuideTables, start: int, state: int) -> None:
    """Of the tokens listed for a state, drop the dead ends and doubt the guesses."""
    sparse_masks, kept = masks.sparse_masks, start
    for position in range(start, sparse_masks.size):
        item = sparse_masks[position]
        if 0 <= item < DENIED:
            successor = read_token(masks.arena, masks.cache.trie, state, item)
            if needs_exact_check(masks.arena, successor):
                item |= DENIED
            elif not _is_viable(masks, successor):
                continue
        sparse_masks[kept] = item
        kept += 1
    sparse_masks.size = kept


@kernel
def _add_opening(masks: GuideTables, state: int) -> None:
    arena, start = masks.arena, masks.sparse_masks.size
    head, tail = head_and_tail(arena, state)
    if arena.nodes[head].kind == kinds.CAPTURE:
        _push_loosened(masks, head, tail)
    elif not is_lexeme(arena.nodes[head]) or not add_lexeme(masks, head, tail):
        if arena.nodes[head].kind == kinds.WORDS:
            add_words(masks, arena.nodes[head], tail)
        elif not masks.cache.arena.status:
            add_walk(masks, ROOT, state)
    if masks.is_relaxed or not masks.cache.trie.is_complete:
        _review(masks, start, state)


@kernel
def _add_openings(masks: GuideTables, state: int) -> None:
    arena, base = masks.arena, masks.arena.stack.size
    masks.is_relaxed = 0
    push_members(arena, openings(arena, state), kinds.UNION)
    while arena.stack.size > base and spend(arena, 1) and not masks.cache.arena.status:
        arena.stack.size -= 1
        _add_opening(masks, arena.stack[arena.stack.size])


@kernel
def _tidy(masks: GuideTables, sparse_mask: int, state: int) -> None:
    """Choose the row to start from, and settle the tokens that are in doubt."""
    arena, sparse_masks = masks.arena, masks.sparse_masks
    kept, base = sparse_mask + HEADER, arena.stack.size
    for position in range(kept, sparse_masks.size):
        item = sparse_masks[position]
        if item < 0 and sparse_masks[sparse_mask + 1] == NO_ROW:
            sparse_masks[sparse_mask + 1] = masks.cache.entries[~item].row
            if sparse_masks[sparse_mask + 1] != NO_ROW:
                continue
        if item >= DENIED:
            if not _is_viable(masks, read_token(arena, masks.cache.trie, state, item - DENIED)):
                push(arena, item)
                continue
            item -= DENIED
        sparse_masks[kept] = item
        kept += 1
    while arena.stack.size > base and not arena.status:
        arena.stack.size -= 1
        sparse_masks[kept] = arena.stack[arena.stack.size]
        kept += 1
    sparse_masks.size = kept
    sparse_masks[sparse_mask] = kept - sparse_mask - HEADER


@linked
def build_sparse_mask(masks: GuideTables, state: int) -> None:
    """Work out a state's mask and store it, unless a status is set."""
    arena, cache, sparse_masks = masks.arena, masks.cache, masks.sparse_masks
    sparse_mask = sparse_masks.size
    add_item(masks, 0)
    add_item(masks, NO_ROW)
    _add_openings(masks, state)
    for position in range(arena.named_tokens.size):
        if _is_viable(masks, take_named(arena, state, arena.named_tokens[position])):
            add_item(masks, arena.named_tokens[position])
    if not arena.status and not cache.arena.status:
        _tidy(masks, sparse_mask, state)
        row = (
            new_row(cache)
            if sparse_masks[sparse_mask] > _MAX_ITEMS and not arena.status
            else NO_ROW
        )
        if row != NO_ROW:
            write_mask(masks, sparse_mask, span(cache.rows, row))
            sparse_masks[sparse_mask], sparse_masks[sparse_mask + 1], sparse_masks.size = (
                0,
                row,
                sparse_mask + HEADER,
            )
    if arena.status or cache.arena.status:
        sparse_masks.size = sparse_mask
    else:
        arena.nodes[state].mask = sparse_mask
