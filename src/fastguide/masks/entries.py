"""The kernels that Python calls for a guide. Each returns a negative status if it had to stop.

They keep the GIL, so none overlaps another, and a step can try one without taking the lock. It
takes the lock only after a stop, and then passes `has_lock`.
"""

from fastguide.automaton.arena import EMPTY, begin
from fastguide.automaton.search import HAS_KNOWN_BYTES, HAS_SINGLE_BYTES
from fastguide.masks.cache import set_bit
from fastguide.masks.recipes import Masks, new_recipe, write_mask
from fastguide.masks.spelling import can_finish, settle_rules
from fastguide.masks.walk import read_token
from fastguide.native import I32, OK, Matrix, Record, Table, entry, kernel, linked, record, words_at

DECLINED = -4


@record
class Stops(Record):
    """The ids that may end a sequence. All lie within the vocabulary."""

    ids: Table[I32]


@kernel
def _arrival(masks: Masks, state: int) -> int:
    """`2 * state + 1` if the text may end there, `2 * state` if not, and 0 for a dead end."""
    arena, cache = masks.arena, masks.cache
    if not cache.trie.is_complete and not can_finish(arena, cache.trie, cache.reached, state):
        state = EMPTY
    return arena.status if arena.status else 2 * state + (arena.nodes[state].nullable & 1)


@entry
def enter(masks: Masks, start: int, has_lock: bool) -> int:
    """Prepare a new guide, and return the arrival at its start."""
    if not has_lock:
        return DECLINED
    begin(masks.arena)
    if not masks.cache.trie.is_complete:
        settle_rules(masks.arena, masks.cache.trie, HAS_SINGLE_BYTES)
        settle_rules(masks.arena, masks.cache.trie, HAS_KNOWN_BYTES)
    return _arrival(masks, start)


@entry
def advance(masks: Masks, state: int, token: int, has_lock: bool) -> int:
    """The arrival after a token of the vocabulary."""
    if masks.cache.is_held and not has_lock:
        return DECLINED
    begin(masks.arena)
    return _arrival(masks, read_token(masks.arena, masks.cache.trie, state, token))


@linked
def fill_row(masks: Masks, state: int, stops: Stops, address: int, words: int) -> int:
    """Write a state's mask to a row of `words` words, which covers the vocabulary."""
    arena, cache = masks.arena, masks.cache
    if masks.epoch != cache.epoch:
        for index in range(arena.nodes.size):
            arena.nodes[index].mask = arena.nodes[index].copy = 0
        masks.epoch, masks.recipes.size = cache.epoch, 1
    node = arena.nodes[state]
    if node.mask == 0:
        begin(arena)
        begin(cache.arena)
        new_recipe(masks, state)
        if node.mask == 0:
            return arena.status if arena.status else cache.arena.status
    row = words_at(address)
    write_mask(masks, node.mask, row)
    for word in range(cache.trie.row_words, words):
        row[word] = 0
    for position in range(stops.ids.size if node.nullable else 0):
        set_bit(row, stops.ids[position])
    return OK


@entry
def fill_address(
    masks: Masks, state: int, stops: Stops, address: int, words: int, has_lock: bool
) -> int:
    if masks.cache.is_held and not has_lock:
        return DECLINED
    return fill_row(masks, state, stops, address, words)


@entry
def fill_array(masks: Masks, state: int, stops: Stops, bitmask: Matrix, row: int) -> int:
    """Only for use without the lock. It also declines an array that has no such row."""
    count, words = bitmask.shape
    if masks.cache.is_held or not 0 <= row < count or words < masks.cache.trie.row_words:
        return DECLINED
    return fill_row(masks, state, stops, bitmask.ctypes.data + 4 * row * words, words)
