"""The mask of a state, as a recipe: some entries of the lexeme cache, and a short list of tokens.

A recipe is the count of its items, the row to start from (or NO_ROW), and the items. An item is a
token, `~number` for the tokens inside an entry or, last of all, `DENIED | token` to take a token
out. A recipe holds no stop token.
"""

from fastguide.automaton.arena import Arena
from fastguide.masks.lexeme.tables import (
    NO_ROW,
    LexemeCache,
    LexemeEntry,
    add_row,
    clear_bit,
    set_bit,
)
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

HEADER = 2
DENIED = 1 << 30  # While a recipe is being made, it marks a token that is only in doubt.


@record
class GuideTables(Record):
    """One guide's masks. Its table reports to the status of the guide's arena."""

    arena: Arena
    cache: LexemeCache
    dfa_version: I64  # Rises when the arena starts afresh.
    is_busy: I64  # The holder of the lock is using the arena.
    lexeme_cache_version: I64  # The sparse masks, and the nodes' copies, belong to it.
    is_relaxed: I64  # The recipe being made has a state from `relax`.
    sparse_masks: Table[I32]  # Position 0 is unused, since it stands for no mask.


@kernel
def add_item(masks: GuideTables, item: int) -> None:
    if reserve(masks.arena, masks.sparse_masks, 1):
        masks.sparse_masks[append(masks.sparse_masks)] = item


@kernel
def _add_inside(cache: LexemeCache, lexeme: LexemeEntry, target: Words) -> None:
    if lexeme.row != NO_ROW:
        add_row(target, span(cache.rows, lexeme.row), cache.trie.row_words)
    tokens = span(cache.tokens, 0)
    for position in range(lexeme.first_token, lexeme.end_token):
        set_bit(target, tokens[position])


@kernel
def write_mask(masks: GuideTables, sparse_mask: int, target: Words) -> None:
    rows, words = masks.cache.rows, masks.cache.trie.row_words
    fields = span(masks.sparse_masks, sparse_mask)
    if fields[1] == NO_ROW:
        clear_words(target, words)
    else:
        copy_words(target, span(rows, fields[1]), words)
    for position in range(HEADER, HEADER + fields[0]):
        item = fields[position]
        if 0 <= item < DENIED:
            set_bit(target, item)
        elif item >= 0:
            clear_bit(target, item - DENIED)
        else:
            _add_inside(masks.cache, masks.cache.entries[~item], target)
