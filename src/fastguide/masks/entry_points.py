"""The kernels that Python calls for a guide. Each returns a negative status if it had to stop.

Those named `try_` need no lock. They keep the GIL, so none overlaps another, and they decline where
they could overlap the holder of the lock. The rest are for that holder, and let other threads run.
"""

from fastguide.automaton.arena import EMPTY, EPSILON, begin
from fastguide.automaton.search import HAS_KNOWN_BYTES, HAS_SINGLE_BYTES
from fastguide.masks.lexeme.tables import FREE, MOVING, set_bit
from fastguide.masks.state.builder import build_sparse_mask
from fastguide.masks.state.literals import take_token
from fastguide.masks.state.sparse_mask import GuideTables, write_mask
from fastguide.masks.trie.reachability import can_finish, settle_rules
from fastguide.native import (
    I32,
    OK,
    ArrayObject,
    Record,
    Table,
    entry,
    kernel,
    linked,
    long_entry,
    longs_at,
    record,
    words_at,
)

DECLINED = -4
GENERATION_SHIFT = 32
STATE_MASK = (1 << GENERATION_SHIFT) - 1
STOPPED = 2 * EPSILON + 1  # The arrival that allows only stop tokens.
_C_ARRAY = 0x501  # numpy's flags for contiguous, aligned and writable.


@record
class Stops(Record):
    """The ids that may end a sequence. All lie within the vocabulary."""

    ids: Table[I32]


@kernel
def _arrival(masks: GuideTables, node: int) -> int:
    """`2 * state + 1` if the text may end there, `2 * state` if not, and 0 for a dead end."""
    arena, cache = masks.arena, masks.cache
    if not cache.trie.is_complete and not can_finish(arena, cache.trie, cache.reached, node):
        node = EMPTY
    if arena.status or node == EMPTY:
        return arena.status
    return 2 * (masks.dfa_version << GENERATION_SHIFT | node) + (arena.nodes[node].nullable & 1)


@kernel
def _state_at(position: int) -> int:
    """A position is an arrival, or its negative."""
    return (position if position > 0 else -position) >> 1


@kernel
def _may_try(masks: GuideTables, state: int) -> bool:
    is_current = state >> GENERATION_SHIFT == masks.dfa_version or state == EPSILON
    return is_current and not masks.is_busy and masks.cache.access != MOVING


@entry
def enter(masks: GuideTables, start: int) -> int:
    """Prepare a new arena, and return the arrival at its start."""
    begin(masks.arena)
    if not masks.cache.trie.is_complete:
        settle_rules(masks.arena, masks.cache.trie, HAS_SINGLE_BYTES)
        settle_rules(masks.arena, masks.cache.trie, HAS_KNOWN_BYTES)
    return _arrival(masks, start)


@linked
def _advance(masks: GuideTables, node: int, token: int) -> int:
    begin(masks.arena)
    return _arrival(masks, take_token(masks.arena, masks.cache.trie, node, token))


@long_entry
def advance(masks: GuideTables, node: int, token: int) -> int:
    """The arrival after a token of the vocabulary."""
    return _advance(masks, node, token)


@kernel
def advance_without_lock(masks: GuideTables, position: int, token: int) -> int:
    state, needs_scratch = _state_at(position), not masks.cache.trie.is_complete
    if not _may_try(masks, state) or (needs_scratch and masks.cache.access != FREE):
        return DECLINED
    return _advance(masks, state & STATE_MASK, token)


@entry
def try_advance(masks: GuideTables, position: int, token: int) -> int:
    return advance_without_lock(masks, position, token)


@linked
def fill_row(masks: GuideTables, index: int, stops: Stops, address: int, words: int) -> int:
    """Write a node's mask to a row of `words` words, which covers the vocabulary."""
    arena, cache, node = masks.arena, masks.cache, masks.arena.nodes[index]
    if masks.lexeme_cache_version != cache.version:
        for each in range(arena.nodes.size if masks.lexeme_cache_version else 0):
            arena.nodes[each].mask = arena.nodes[each].copy = 0
        masks.lexeme_cache_version, masks.sparse_masks.size = cache.version, 1
    if node.mask == 0:
        begin(arena)
        begin(cache.arena)
        build_sparse_mask(masks, index)
        if node.mask == 0:
            return arena.status if arena.status else cache.arena.status
        cache.masks_made += 1
    cache.masks_written += 1
    row = words_at(address)
    write_mask(masks, node.mask, row)
    for word in range(cache.trie.row_words, words):
        row[word] = 0
    for position in range(stops.ids.size if node.nullable else 0):
        set_bit(row, stops.ids[position])
    return OK


@long_entry
def fill(masks: GuideTables, node: int, stops: Stops, address: int, words: int) -> int:
    return fill_row(masks, node, stops, address, words)


@kernel
def fill_without_lock(
    masks: GuideTables, position: int, stops: Stops, address: int, words: int
) -> int:
    """A known mask only reads the cache, so it need not wait for a kernel that adds to it."""
    state = _state_at(position)
    if not _may_try(masks, state):
        return DECLINED
    node = state & STATE_MASK
    is_known = (
        masks.lexeme_cache_version == masks.cache.version and masks.arena.nodes[node].mask != 0
    )
    if not is_known and masks.cache.access != FREE:
        return DECLINED
    return fill_row(masks, node, stops, address, words)


@entry
def try_fill_address(
    masks: GuideTables, position: int, stops: Stops, address: int, words: int
) -> int:
    return fill_without_lock(masks, position, stops, address, words)


@entry
def try_fill_array(
    masks: GuideTables, position: int, stops: Stops, array: ArrayObject, row: int
) -> int:
    """It also declines an array of int32 that has no such row to write to."""
    if array.dimensions != 2 or array.flags & _C_ARRAY != _C_ARRAY:
        return DECLINED
    count, words = longs_at(array.shape)[0], longs_at(array.shape)[1]
    if not 0 <= row < count or words < masks.cache.trie.row_words:
        return DECLINED
    return fill_without_lock(masks, position, stops, array.address + 4 * row * words, words)
