"""Building a state's sparse mask, from each of the ways in which its text can start."""

from fastguide.automaton.arena import (
    EMPTY,
    HOLDS_VALUES,
    MISSING,
    OPENS_WITH_CAPTURE,
    pop,
    push,
    spend,
)
from fastguide.automaton.captures import FORGOTTEN
from fastguide.automaton.copying import copy_node
from fastguide.automaton.derivatives import linear_form
from fastguide.automaton.nodes import head_and_tail, split_off
from fastguide.ir import kinds
from fastguide.masks.budget_bounds.texts import UNKNOWN
from fastguide.masks.lexeme.clamping import KEEP
from fastguide.masks.lexeme.entries import token_set_entry, union_row
from fastguide.masks.lexeme.tables import NO_ROW, has_bit, new_row, set_bit, shared_row
from fastguide.masks.state.corrections import list_corrections
from fastguide.masks.state.counts import list_between, with_clamped_counts
from fastguide.masks.state.lexeme_tokens import add_lexeme, is_lexeme
from fastguide.masks.state.literals import add_branches, add_walk, add_words
from fastguide.masks.state.relaxation import erase_captures, needs_exact_check
from fastguide.masks.state.spaces import push_joined, starts_with_gap
from fastguide.masks.state.sparse_mask import (
    BASE_MASK,
    BASE_ROW,
    DENIED,
    HEADER,
    ITEM_COUNT,
    MAX_TOKENS_TO_FINISH,
    NO_MASK,
    GuideTables,
    add_item,
    write_mask,
)
from fastguide.masks.state.tokens_to_finish import note_successor
from fastguide.masks.trie.reachability import can_finish
from fastguide.masks.trie.walk import read_token, take_named
from fastguide.native import kernel, linked, span
from fastguide.vocabulary.trie import ROOT

_MAX_ITEMS = 2048  # Beyond this, copying a row is quicker than setting bits.
_MAX_LISTED = 256  # With more tokens than this beside the base row, entries share a row.
_WALK_WORK = 60_000  # Once some openings have cost as much as a walk, one walk takes all the rest.
_MAX_JOINED = 64  # Each is a lexeme, which may need a sweep.
_FEWEST_ROUNDS = 2
_MORE_ROUNDS = 8


@linked
def _admit(guide: GuideTables, successor: int) -> bool:
    """Whether tokens can lead from a successor to the end. If so, it is noted for budgets."""
    cache = guide.cache
    is_viable = successor != EMPTY
    if not cache.trie.is_complete:
        is_viable = can_finish(guide.arena, cache.trie, cache.reached, successor)
    if is_viable:
        note_successor(guide, successor)
    return is_viable


@kernel
def _filter_tokens(guide: GuideTables, start: int, state: int) -> None:
    """Drop the dead ends among the tokens listed from `start`, and mark those to check exactly."""
    items = guide.sparse_masks
    kept = start
    for position in range(start, items.size):
        item = items[position]
        if 0 <= item < DENIED:
            successor = read_token(guide.arena, guide.cache.trie, state, item)
            if needs_exact_check(guide.arena, successor):
                item |= DENIED
            elif not _admit(guide, successor):
                continue
        items[kept] = item
        kept += 1
    items.size = kept


@kernel
def _add_opening(guide: GuideTables, state: int) -> None:
    """Add the tokens that one `head . tail` allows, by the quickest method that suits its head."""
    arena = guide.arena
    cache = guide.cache
    start = guide.sparse_masks.size
    head, tail = head_and_tail(arena, state)
    if arena.nodes[head].kind == kinds.TOKEN_SET:
        if _admit(guide, tail):
            add_item(guide, ~token_set_entry(cache, copy_node(arena, cache.arena, head)))
        return
    if not is_lexeme(arena.nodes[head]) or not add_lexeme(guide, head, tail):
        if arena.nodes[head].kind == kinds.WORDS:
            add_words(guide, head, tail)
        elif arena.nodes[head].kind == kinds.TRIE and not guide.has_budgets:
            add_branches(guide, head, tail)
        elif not cache.arena.status:
            add_walk(guide, ROOT, state)
    may_be_wrong = guide.is_relaxed != 0 and arena.nodes[state].traits & HOLDS_VALUES != 0
    if (may_be_wrong or not cache.trie.is_complete) and not cache.arena.status:
        _filter_tokens(guide, start, state)


@kernel
def _add_joining_gaps(guide: GuideTables, opening: int) -> None:
    """Add an opening, or those that `spaces.py` makes of it. They can start with gaps again."""
    arena = guide.arena
    base = guide.arena.stack.size
    most = _MAX_JOINED
    push(arena, opening)
    while arena.stack.size > base:
        opening = pop(arena)
        most = most - 1
        if not starts_with_gap(arena, opening) or not push_joined(guide, opening, most):
            _add_opening(guide, opening)


@kernel
def _add_openings(guide: GuideTables, state: int) -> None:
    """Add the tokens of each opening of a state, and those that the grammar names."""
    arena = guide.arena
    rest = linear_form(guide.arena, state)
    floor = arena.work_left - _WALK_WORK
    while rest != MISSING and spend(arena, 1) and not guide.cache.arena.status:
        if arena.work_left < floor and not arena.named_tokens.size:  # A walk reads only bytes.
            opening = rest
            rest = MISSING
        else:
            opening, rest = split_off(arena, rest, kinds.UNION)
        _add_joining_gaps(guide, opening)
    for position in range(arena.named_tokens.size):
        if _admit(guide, take_named(arena, state, arena.named_tokens[position])):
            add_item(guide, arena.named_tokens[position])


@kernel
def _drop_repeated_checks(guide: GuideTables, start: int) -> None:
    """Keep one check for each token.

    Several openings can list the same token. `passed` is all zeros before and after.
    """
    items = guide.sparse_masks
    starts = guide.cache.trie.token_start
    kept = start
    passed = span(guide.cache.passed, 0)
    for position in range(start, items.size):
        item = items[position]
        if item >= DENIED:
            if has_bit(passed, starts[item - DENIED]):
                continue
            set_bit(passed, starts[item - DENIED])
        items[kept] = item
        kept += 1
    items.size = kept
    for position in range(start, kept):
        if items[position] >= DENIED:
            passed[starts[items[position] - DENIED] >> 5] = 0


@kernel
def _choose_base_row(guide: GuideTables, offset: int) -> None:
    """Replace some of a mask's entries with a base row, or all of them if they are slow to add."""
    arena = guide.arena
    cache = guide.cache
    items = guide.sparse_masks
    base = guide.arena.stack.size
    row = NO_ROW
    listed = 0
    for position in range(offset + HEADER, items.size):
        if items[position] < 0:
            entry = cache.entries[~items[position]]
            row = entry.row if row == NO_ROW else row
            listed += entry.end_token - entry.first_token
            listed += 0 if entry.row == NO_ROW or entry.row == row else _MAX_LISTED + 1
            push(arena, ~items[position])
    count = arena.stack.size - base
    arena.stack.size = base
    is_merged = listed > _MAX_LISTED and not arena.status
    if is_merged:
        row = union_row(cache, span(arena.stack, base), count)
    items[offset + BASE_ROW] = row
    kept = offset + HEADER
    for position in range(kept, items.size):
        item = items[position]
        if item >= 0 or not (is_merged or cache.entries[~item].row == row != NO_ROW):
            items[kept] = item
            kept += 1
    items.size = kept


@kernel
def _check_exactly(guide: GuideTables, offset: int, state: int) -> None:
    """Run the exact checks, and push the removals."""
    arena = guide.arena
    items = guide.sparse_masks
    kept = offset + HEADER
    for position in range(kept, items.size):
        item = items[position]
        if item >= DENIED:
            successor = read_token(arena, guide.cache.trie, state, item - DENIED)
            if needs_exact_check(arena, successor) or not _admit(guide, successor):
                push(arena, item)
                continue
            item -= DENIED
        items[kept] = item
        kept += 1
    items.size = kept


@kernel
def _finish_mask(guide: GuideTables, offset: int, state: int) -> None:
    arena = guide.arena
    cache = guide.cache
    items = guide.sparse_masks
    base = guide.arena.stack.size
    _choose_base_row(guide, offset)
    _check_exactly(guide, offset, state)
    items[offset + ITEM_COUNT] = items.size - offset - HEADER
    is_long = items[offset + ITEM_COUNT] > _MAX_ITEMS and not arena.status
    row = new_row(cache) if is_long else NO_ROW
    if row != NO_ROW:  # Replace the items with a row.
        write_mask(guide, offset, span(cache.rows, row))
        items[offset + BASE_ROW] = shared_row(cache, row)
        items[offset + BASE_MASK] = NO_MASK
        items.size = offset + HEADER
    while arena.stack.size > base:
        add_item(guide, pop(arena))
    items[offset + ITEM_COUNT] = items.size - offset - HEADER
    items[offset + MAX_TOKENS_TO_FINISH] = (
        min(guide.max_tokens_to_finish + 1, UNKNOWN) if guide.has_budgets else UNKNOWN
    )


@kernel
def _open_mask(guide: GuideTables, base_mask: int) -> int:
    """Append a header, and return its offset."""
    items = guide.sparse_masks
    offset = items.size
    add_item(guide, 0)  # ITEM_COUNT
    add_item(guide, NO_ROW)  # BASE_ROW
    add_item(guide, base_mask)  # BASE_MASK
    add_item(guide, 0)  # MAX_TOKENS_TO_FINISH
    guide.max_tokens_to_finish = (
        -1 if base_mask == NO_MASK else items[base_mask + MAX_TOKENS_TO_FINISH] - 1
    )
    return offset


@linked
def _close_mask(guide: GuideTables, offset: int, state: int) -> None:
    """Make it the state's mask, or drop it if a status is set."""
    if not guide.arena.status and not guide.cache.arena.status:
        _finish_mask(guide, offset, state)
    if guide.arena.status or guide.cache.arena.status:
        guide.sparse_masks.size = offset
    else:
        guide.arena.nodes[state].mask = offset


@linked
def _direct_mask(guide: GuideTables, state: int) -> int:
    """Return a state's mask, built from its openings if it has none. NO_MASK after a status."""
    if guide.arena.nodes[state].mask == NO_MASK and not guide.arena.status:
        offset = _open_mask(guide, NO_MASK)
        _add_openings(guide, state)
        if not guide.arena.status:
            _drop_repeated_checks(guide, offset + HEADER)
        _close_mask(guide, offset, state)
    return NO_MASK if guide.arena.status else guide.arena.nodes[state].mask


@kernel
def _build_between(guide: GuideTables, state: int, rounds: int) -> bool:
    """Try to build a mask as `counts.py` describes. Return whether more rounds might serve."""
    fewer = with_clamped_counts(guide, state, rounds)
    items = guide.sparse_masks
    if fewer == state:
        return False
    inner = _direct_mask(guide, fewer)
    outer = _direct_mask(guide, with_clamped_counts(guide, state, kinds.UNBOUNDED))
    if inner == NO_MASK or outer == NO_MASK:
        return False
    inner = inner if items[inner + BASE_MASK] == NO_MASK else items[inner + BASE_MASK]
    offset = _open_mask(guide, inner)
    if list_between(guide, inner, outer):
        _close_mask(guide, offset, state)
        return False
    items.size = offset
    return True


@linked
def build_sparse_mask(guide: GuideTables, state: int) -> None:
    """Set a state's `mask`, unless a status is set. Many states share the mask of a simpler one."""
    arena = guide.arena
    is_relaxed = arena.nodes[state].traits & OPENS_WITH_CAPTURE != 0
    guide.is_relaxed = is_relaxed
    simpler = erase_captures(arena, state, FORGOTTEN)[0] if is_relaxed else state
    simpler = with_clamped_counts(guide, simpler, KEEP)
    if not is_relaxed and arena.nodes[simpler].mask == NO_MASK:
        rounds = _FEWEST_ROUNDS
        while _build_between(guide, simpler, rounds):
            rounds *= _MORE_ROUNDS
    mask = _direct_mask(guide, simpler)
    if is_relaxed and mask != NO_MASK:
        offset = _open_mask(guide, mask)
        list_corrections(guide, state, mask)
        _close_mask(guide, offset, state)
    else:
        arena.nodes[state].mask = mask
