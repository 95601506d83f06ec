"""Adding to a sparse mask the tokens that cross from a lexeme into a distinct text."""

from fastguide.automaton.arena import ANY_TEXT, EMPTY, EPSILON, MISSING, Node
from fastguide.automaton.captures import is_forgotten, member_parts
from fastguide.automaton.copying import copy_node
from fastguide.automaton.nodes import concat, head_and_tail, text
from fastguide.automaton.search import HAS_SINGLE_BYTES
from fastguide.ir import kinds
from fastguide.masks.lexeme.crossings import (
    crossings_with_byte,
    next_crossing_byte,
    next_lexeme_entry,
)
from fastguide.masks.lexeme.tables import TOKEN_END, LexemeEntry
from fastguide.masks.state.relaxation import has_room
from fastguide.masks.state.shared_strings import shared_lexeme
from fastguide.masks.state.sparse_mask import DENIED, GuideTables, add_item
from fastguide.masks.state.tokens_to_finish import note_within_capture
from fastguide.masks.trie.reachability import has_bytes
from fastguide.masks.trie.walk import read_bytes
from fastguide.native import kernel, linked

_MAX_EXPLORED_WEIGHT = 256  # The bound of a larger text is quicker to find token by token.


@kernel
def _list_closings(guide: GuideTables, entry: LexemeEntry, capture: Node) -> None:
    """List, for an exact check, the tokens that close a distinct text and might be allowed."""
    arena = guide.arena
    cache = guide.cache
    for position in range(cache.groups[entry.ends].start, cache.groups[entry.ends].end):
        crossing = cache.crossings[position]
        rest = read_bytes(arena, cache.trie, capture.left, crossing.start, crossing.position)
        if rest != EPSILON or is_forgotten(arena, capture):
            add_item(guide, crossing.token | DENIED)
    after = member_parts(arena, arena.nodes[capture.extra].extra)[2]
    following = arena.nodes[concat(arena, after, capture.extra)]
    byte = next_crossing_byte(entry, following, 0)
    while byte != TOKEN_END:
        group = crossings_with_byte(cache, entry, byte)
        for position in range(group.start, group.end):
            add_item(guide, cache.crossings[position].token | DENIED)
        byte = next_crossing_byte(entry, following, byte + 1)


@linked
def add_capture(guide: GuideTables, earlier: int, opening: int) -> bool:
    """Add the tokens that cross from an entry into a distinct text, if the cache can tell them."""
    arena = guide.arena
    cache = guide.cache
    head = head_and_tail(arena, opening)[0]
    if arena.nodes[head].kind != kinds.CAPTURE or not cache.trie.has_common_bytes:
        return False
    lexeme = arena.nodes[head].left
    is_cofinite = has_room(arena, head)
    if not is_cofinite and (is_forgotten(arena, arena.nodes[head]) or arena.nodes[lexeme].nullable):
        return False
    if not is_cofinite and guide.has_budgets and arena.nodes[lexeme].weight > _MAX_EXPLORED_WEIGHT:
        return False
    if not has_bytes(arena, cache.trie, opening, HAS_SINGLE_BYTES):
        return False
    if is_cofinite:
        shared = text(arena, ANY_TEXT, kinds.QUOTED)
    else:
        shared = shared_lexeme(arena, cache.trie, lexeme, cache.entries[earlier].reach)
    number = next_lexeme_entry(cache, earlier, copy_node(arena, cache.arena, shared))
    if number == MISSING or not cache.entries[number].is_usable:
        return False
    add_item(guide, ~number)
    note_within_capture(guide, opening, EMPTY if is_cofinite else lexeme)
    _list_closings(guide, cache.entries[number], arena.nodes[head])
    return True
