"""A state's *sparse mask*: a base row from the lexeme cache, with tokens to add and to remove.

It is a run of `GuideTables.sparse_masks`: a header, and then the items. An item is a token to add,
`~number` to add the tokens inside a cache entry, or `DENIED | token` to remove a token. Removals
come last. A sparse mask holds no stop token.
"""

from fastguide.automaton.arena import Arena
from fastguide.masks.lexeme.tables import NO_ROW, LexemeCache, add_inside, clear_bit, set_bit
from fastguide.native import (
    I32,
    I64,
    Record,
    Table,
    Words,
    append,
    clear_words,
    copy_words,
    kernel,
    record,
    reserve,
    span,
)

# The fields before the items.
ITEM_COUNT = 0
BASE_ROW = 1  # Or NO_ROW.
BASE_MASK = 2  # Or NO_MASK. It takes the place of the row, and has no base mask of its own.
MAX_TOKENS_TO_FINISH = (
    3  # The most tokens that finishing takes after any of these, the stop token included.
)
HEADER = 4

NO_MASK = 0

DENIED = 1 << 30  # While a mask is being built, it only marks a token that needs an exact check.


@record
class GuideTables(Record):
    """One guide's masks. Its table reports to the status of the guide's arena."""

    arena: Arena
    cache: LexemeCache
    previous: Arena  # The nodes from before the arena was last cleared, if there are any.
    dfa_version: I64  # Rises when the arena is cleared.
    previous_version: I64  # The `dfa_version` of `previous`, or MISSING.
    is_busy: I64  # The holder of the lock is using the arena.
    lexeme_cache_version: I64  # The sparse masks, and the nodes' copies, belong to it.
    has_budgets: I64  # Each mask gets its `MAX_TOKENS_TO_FINISH`.
    is_relaxed: I64  # The mask being made is that of a relaxed state.
    max_tokens_to_finish: I64  # So far, for the mask being made, without the stop token.
    budget_masks: I64  # The address of a ring of masks that budgets have narrowed.
    budget_mask_capacity: I64
    budget_masks_made: I64
    sparse_masks: Table[I32]  # Position 0 is unused, since it is NO_MASK.


@kernel
def add_item(guide: GuideTables, item: int) -> None:
    """Append an item to the sparse mask that is being built."""
    if reserve(guide.arena, guide.sparse_masks, 1):
        guide.sparse_masks[append(guide.sparse_masks)] = item


@kernel
def _apply_items(guide: GuideTables, offset: int, target: Words) -> None:
    fields = span(guide.sparse_masks, offset)
    for position in range(HEADER, HEADER + fields[ITEM_COUNT]):
        item = fields[position]
        if 0 <= item < DENIED:
            set_bit(target, item)
        elif item >= 0:
            clear_bit(target, item - DENIED)
        else:
            add_inside(guide.cache, guide.cache.entries[~item], target)


@kernel
def write_mask(guide: GuideTables, offset: int, target: Words) -> None:
    """Expand the sparse mask at `offset` into the bitmask row `target`."""
    masks = guide.sparse_masks
    words = guide.cache.trie.row_words
    first = offset if masks[offset + BASE_MASK] == NO_MASK else masks[offset + BASE_MASK]
    if masks[first + BASE_ROW] == NO_ROW:
        clear_words(target, words)
    else:
        copy_words(target, span(guide.cache.rows, masks[first + BASE_ROW]), words)
    _apply_items(guide, first, target)
    if first != offset:
        _apply_items(guide, offset, target)
