"""The mask of a state, as a recipe: some entries of the lexeme cache, and a short list of tokens.

A recipe is the count of its items, the row to start from (or NO_ROW), and the items. An item is a
token, `~number` for the tokens inside an entry or, last of all, `DENIED | token` to take a token
out. A recipe holds no stop token.
"""

from fastguide.automaton.arena import (
    Arena,
)
from fastguide.masks.cache import (
    NO_ROW,
    Lexeme,
    Lexemes,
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
class Masks(Record):
    """One guide's masks. Its table reports to the status of the guide's arena."""

    arena: Arena
    cache: Lexemes
    generation: I64  # Rises when the arena starts afresh.
    is_busy: I64  # The holder of the lock is using the arena.
    epoch: I64  # The cache's epoch that the recipes, and the nodes' copies, belong to.
    is_loose: I64  # The recipe being made has a state from `loosen`.
    recipes: Table[I32]  # Position 0 is unused, since it stands for no mask.


@kernel
def add_item(masks: Masks, item: int) -> None:
    if reserve(masks.arena, masks.recipes, 1):
        masks.recipes[append(masks.recipes)] = item


@kernel
def _add_inside(cache: Lexemes, lexeme: Lexeme, target: Words) -> None:
    if lexeme.row != NO_ROW:
        add_row(target, span(cache.rows, lexeme.row), cache.trie.row_words)
    tokens = span(cache.tokens, 0)
    for position in range(lexeme.first_token, lexeme.end_token):
        set_bit(target, tokens[position])


@kernel
def write_mask(masks: Masks, recipe: int, target: Words) -> None:
    rows, words = masks.cache.rows, masks.cache.trie.row_words
    fields = span(masks.recipes, recipe)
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
