"""From a DFA state to the next, and to its mask. Each returns a negative status if it had to stop.

A *state id* is `2 * (dfa_version << 32 | node) + 1` where the text may end, and one less elsewhere.
It stays meaningful when the arena is cleared: a stale one can be told by its version.
"""

from typing import TypeAlias

from fastguide.automaton.arena import EMPTY, begin
from fastguide.automaton.copying import copy_node
from fastguide.automaton.search import HAS_KNOWN_BYTES, HAS_SINGLE_BYTES, HAS_TOKENS, proved
from fastguide.masks.lexeme.tables import set_bit
from fastguide.masks.locking import DECLINED
from fastguide.masks.state.advance_token import take_token
from fastguide.masks.state.builder import build_sparse_mask
from fastguide.masks.state.sparse_mask import NO_MASK, GuideTables, write_mask
from fastguide.masks.trie.reachability import can_finish, settle_rules
from fastguide.native import I32, OK, Record, Table, Words, entry, kernel, linked, record, words_at

StateId: TypeAlias = int

DEAD_END = 0
VERSION_SHIFT = 32
NODE_BITS = (1 << VERSION_SHIFT) - 1
_FIRST_MASK = 1
NEVER_USED = 0  # As a guide's `lexeme_cache_version`.
OUTDATED = -1


@record
class Stops(Record):
    """The ids that may end a sequence. All lie within the vocabulary."""

    ids: Table[I32]


@kernel
def node_of(state: StateId) -> int:
    return state >> 1 & NODE_BITS


@kernel
def version_of(state: StateId) -> int:
    return state >> 1 >> VERSION_SHIFT


@kernel
def is_accepting(state: StateId) -> bool:
    """Whether the text may end here."""
    return state & 1 != 0


@kernel
def is_current(guide: GuideTables, state: StateId) -> bool:
    return version_of(state) == guide.dfa_version


@kernel
def _state_id(guide: GuideTables, node: int, may_search: bool) -> StateId:
    """Return a node's state.

    DEAD_END if tokens cannot finish the node. Finding that out uses the cache's scratch.
    """
    arena = guide.arena
    cache = guide.cache
    is_settled = cache.trie.is_complete != 0 or node == EMPTY
    if not is_settled and not proved(arena.nodes[node], HAS_TOKENS | HAS_SINGLE_BYTES):
        if not may_search:
            return DECLINED
        if not can_finish(arena, cache.trie, cache.reached, node):
            node = EMPTY
    if arena.status or node == EMPTY:
        return arena.status
    return 2 * (guide.dfa_version << VERSION_SHIFT | node) + (arena.nodes[node].nullable & 1)


@entry
def enter(guide: GuideTables, start: int) -> StateId:
    """Prepare a new arena, and return the state at its start."""
    begin(guide.arena)
    if not guide.cache.trie.is_complete:
        settle_rules(guide.arena, guide.cache.trie, HAS_SINGLE_BYTES)
        settle_rules(guide.arena, guide.cache.trie, HAS_KNOWN_BYTES)
    return _state_id(guide, start, True)


@kernel
def can_recover(guide: GuideTables, state: StateId) -> bool:
    """Whether a state is up to date, or can be copied from the nodes before the last clearing."""
    return is_current(guide, state) or version_of(state) == guide.previous_version


@linked
def recover(guide: GuideTables, state: StateId) -> StateId:
    if is_current(guide, state):
        return state
    begin(guide.arena)
    return _state_id(guide, copy_node(guide.previous, guide.arena, node_of(state)), True)


@linked
def successor(guide: GuideTables, node: int, token: int, may_search: bool) -> StateId:
    """The state after a token of the vocabulary."""
    begin(guide.arena)
    return _state_id(guide, take_token(guide.arena, guide.cache.trie, node, token), may_search)


@kernel
def has_mask(guide: GuideTables, node: int) -> bool:
    is_fresh = guide.lexeme_cache_version == guide.cache.version
    return is_fresh and guide.arena.nodes[node].mask != NO_MASK


@kernel
def _drop_stale_masks(guide: GuideTables) -> None:
    """Forget this guide's masks if the lexeme cache, which they point into, has been cleared."""
    if guide.lexeme_cache_version == guide.cache.version:
        return
    if guide.lexeme_cache_version != NEVER_USED:
        for index in range(guide.arena.nodes.size):
            guide.arena.nodes[index].mask = NO_MASK
            guide.arena.nodes[index].copy = EMPTY
    guide.sparse_masks.size = _FIRST_MASK
    guide.lexeme_cache_version = guide.cache.version


@kernel
def finish_row(row: Words, written: int, words: int, stops: Stops, may_stop: bool) -> None:
    """Clear a bitmask row after its first `written` words, and add the stop tokens."""
    for word in range(written, words):
        row[word] = 0
    if may_stop:
        for position in range(stops.ids.size):
            set_bit(row, stops.ids[position])


@kernel
def make_mask(guide: GuideTables, index: int) -> int:
    """See to it that a node has its sparse mask, and return the status."""
    arena = guide.arena
    cache = guide.cache
    node = guide.arena.nodes[index]
    _drop_stale_masks(guide)
    if node.mask == NO_MASK:
        begin(arena)
        begin(cache.arena)
        build_sparse_mask(guide, index)
        if node.mask == NO_MASK:
            return arena.status if arena.status else cache.arena.status
        cache.masks_made += 1
    return OK


@linked
def fill_row(guide: GuideTables, index: int, stops: Stops, address: int, words: int) -> int:
    """Write the tokens that a node allows to a row of `words` words, which covers them all."""
    cache = guide.cache
    node = guide.arena.nodes[index]
    status = make_mask(guide, index)
    if status != OK:
        return status
    cache.masks_written += 1
    write_mask(guide, node.mask, words_at(address))
    finish_row(words_at(address), cache.trie.row_words, words, stops, node.nullable != 0)
    return OK
